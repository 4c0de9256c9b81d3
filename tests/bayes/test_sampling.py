from dataclasses import replace

import arviz as az
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

from treatwise.bayes.diagnostics import Convergence, convergence
from treatwise.bayes.gibbs import Chain
from treatwise.bayes.model import FREE, build_model
from treatwise.bayes.pacing import longer_thin
from treatwise.bayes.pairing import arms, rival_pairings, swapped
from treatwise.bayes.posterior import flattened
from treatwise.bayes.predictive import prior_values
from treatwise.bayes.prior import Prior
from treatwise.bayes.problem import Problem
from treatwise.bayes.runners import Schedule, run_gibbs, run_gibbs_alone
from treatwise.bayes.sampling import sample, sample_model
from treatwise.bayes.starts import chain_starts
from treatwise.core.conditioning import condition
from treatwise.core.errors import InputError
from treatwise.core.mixtures import take_classes
from treatwise.core.simulation import random_world, simulate
from treatwise.inference.counts import expected_counts
from treatwise.inference.labels import class_order
from treatwise.inference.structure import Structure


def problem_of(cohort, prior=None, **shape):
    structure = Structure(**shape)
    return Problem(structure, prior or Prior(), structure.records(cohort))


def fit(cohort, prior=None, thin=None, **shape):
    rng = np.random.default_rng(0)
    return sample_model(
        cohort, Structure(**shape), prior or Prior(), run_gibbs_alone, thin=thin, rng=rng
    )


@pytest.fixture(scope="module")
def two_classes():
    world = random_world(2, 3, 2, n_features=1, likeness=2.0, seed=0)
    cohort = simulate(world, 600, 8, switching=0.2, missed=0.1, seed=1).cohort
    return world, cohort, sample(cohort, 2, draws=250, seed=2)


def test_one_class_with_flat_rows_gives_the_closed_form_dirichlet():
    cohort = simulate(random_world(1, 3, 2, seed=0), 30, 5, seed=0).cohort
    extra = np.arange(9.0).reshape(3, 3)
    prior = Prior(rows="flat", pseudo_counts={"treatment 2": extra})
    rows = sample(cohort, 1, prior=prior, draws=1000).draws.transition[:, 0]

    sizes = 1 + cohort.transition_counts() + np.array([0 * extra, extra])
    ranks = stats.beta.cdf(rows, sizes, sizes.sum(axis=-1, keepdims=True) - sizes)
    assert stats.kstest(ranks, "uniform", axis=0).pvalue.min() > 0.01 / sizes.size


def test_the_posterior_finds_the_simulated_truth(two_classes):
    world, _, posterior = two_classes
    truth = take_classes(world, np.argsort(-world.weight[0]))
    assert posterior.converged
    for name in ("weight", "transition", "feature_mean", "feature_sd"):
        drawn, true = getattr(posterior.draws, name), getattr(truth, name)[0]
        assert (np.abs(drawn.mean(axis=0) - true) < 4 * drawn.std(axis=0) + 0.005).all()


def test_arviz_reads_the_tree(two_classes):
    _, cohort, posterior = two_classes
    tree = posterior.predictive(n_draws=10)
    assert tree.posterior["transition"].dims[2:] == ("class", "treatment", "state", "next_state")
    assert az.loo(tree, pointwise=True).elpd_i.shape == (len(cohort),)
    observed = tree.observed_data["visits"].mean().item()
    assert tree.posterior_predictive["visits"].mean().item() == pytest.approx(observed, abs=0.05)
    spreads = [
        tree[g]["visits"].mean("visit").std() for g in ("prior_predictive", "posterior_predictive")
    ]
    assert spreads[0] > 3 * spreads[1]


def test_draws_depend_on_the_seed_but_not_on_how_chains_are_run(two_classes):
    problem = two_classes[2].problem
    starts = chain_starts(problem, 2, np.random.default_rng(0))
    alone = run_gibbs_alone(problem, starts, Schedule(20, 10, 2), seed=5).values
    for cores in (1, 2):
        under_pymc = run_gibbs(problem, starts, Schedule(20, 10, 2, cores), seed=5).values
        for name, values in alone.items():
            np.testing.assert_allclose(under_pymc[name], values, rtol=1e-12)
    other = run_gibbs_alone(problem, starts, Schedule(20, 10, 2), seed=6).values
    assert not np.allclose(other["weight"], alone["weight"])


@pytest.mark.parametrize("hidden", [False, True])
def test_the_sweep_the_model_and_the_filter_share_one_likelihood(hidden):
    world = random_world(2, 3, 2, n_features=2, hidden=hidden, seed=3)
    cohort = simulate(world, 40, 5, switching=0.3, missed=0.3, seed=3).cohort
    cohort.covariates.numeric[::4, 0] = np.nan
    problem, rng = problem_of(cohort, hidden=hidden), np.random.default_rng(0)
    start = chain_starts(problem, 1, rng)[0]

    draws = problem.draws({name: value[None] for name, value in start.items()})
    expected = condition(draws, cohort).log_likelihood.sum()
    model = build_model(problem, transformed=False)
    point = {rv: start[rv.name.removesuffix(FREE)] for rv in model.free_RVs}
    in_pymc = model["records"].eval(point, on_unused_input="ignore", mode="FAST_COMPILE")

    assert Chain(problem, start).advance(1, False, rng) == pytest.approx(expected)
    assert in_pymc == pytest.approx(expected)


@pytest.mark.parametrize("n_patients", [30, 3000])
def test_states_drawn_for_missed_visits_average_to_the_expected_counts(n_patients):
    world = random_world(1, 3, 2, seed=4)
    cohort = simulate(world, n_patients, 6, switching=0.3, missed=0.3, seed=4).cohort
    cohort.outcome[cohort.offsets[:-1:5]] = -1
    problem, rng = problem_of(cohort, Prior(rows="flat"), n_classes=1), np.random.default_rng(0)
    truth = {"start": world.start[0], "transition": world.transition[0]}
    expected = expected_counts(problem.records, world)[0]

    drawn = []
    for _ in range(300):
        chain = Chain(problem, truth)
        chain.advance(1, False, rng)
        # The sweep leaves the flat prior's one pseudo-count in each cell.
        drawn.append(np.append(chain.classes.start_counts, chain.prior.counts) - 1)
    error = np.std(drawn, axis=0) / np.sqrt(len(drawn)) + 1e-2
    misses = np.mean(drawn, axis=0) - np.append(expected.start, expected.transition)
    assert (np.abs(misses) < 4 * error).all()


@pytest.mark.parametrize("n_classes", [1, 2])
@pytest.mark.parametrize("absorbing", [(), ("state 3",)])
def test_the_sweep_and_the_model_share_one_prior_on_the_rows(n_classes, absorbing):
    cohort = simulate(random_world(2, 3, 2, seed=3), 40, 1, seed=3).cohort
    problem = problem_of(cohort, n_classes=n_classes, absorbing=absorbing)
    model = build_model(problem, transformed=False)
    drawn = prior_values(problem, model, 1, np.random.default_rng(0))
    chain = Chain(problem, {name: value[0] for name, value in drawn.items()})
    rows = model["transition" + FREE * bool(absorbing)]
    point = {model[name]: value[0] for name, value in drawn.items()}
    sizes = rows.owner.inputs[-1].eval(point, on_unused_input="ignore", mode="FAST_COMPILE")

    free = 3 - len(absorbing)
    pairs = zip(
        *(a[:, :, :free].reshape(-1, 3) for a in (drawn["transition"][0], sizes)), strict=True
    )
    expected = sum(stats.dirichlet.logpdf(row, size) for row, size in pairs)
    assert chain.prior.log_density() == pytest.approx(expected)


def test_a_consistent_effect_is_pooled_across_states():
    rows = np.full((2, 6, 6), 0.1) + 0.4 * np.eye(6)
    rows[1] = 0.85 * rows[1] + 0.15 * np.eye(6)[0]
    world = replace(random_world(1, 6, 2, seed=0), transition=rows[None, None])
    cohort = simulate(world, 120, 6, seed=0).cohort

    def error(prior):
        found = fit(cohort, prior, thin=10, n_classes=1).draws.transition.mean(axis=(0, 1))
        return np.linalg.norm(np.diff(found - rows, axis=0))

    assert error(Prior()) < 0.7 * error(Prior(drift_strength=None))


def test_impossible_moves_never_happen_and_unseen_ones_may():
    world = random_world(1, 3, 2, seed=0)
    world.transition[..., 2, :] = [0, 0, 1]
    world.transition[..., 0, :] = [0.7, 0.3, 0]
    world.transition[..., 1, :] = [0, 0.8, 0.2]
    cohort = simulate(world, 80, 6, missed=0.2, seed=0).cohort
    limits = {"absorbing": ["state 3"], "impossible": [("state 1", "state 3")]}
    rows = sample(cohort, 2, draws=30, thin=1, **limits).draws.transition

    assert (rows[..., 2, 2] == 1).all()
    assert (rows[..., 0, 2] == 0).all()
    assert (rows[..., 1, 0] > 0).all()
    with pytest.raises(InputError, match="rules out"):
        sample(cohort, 2, absorbing=["state 1"])


def test_relabelling_undoes_any_shuffle_of_the_classes(two_classes):
    draws = two_classes[2].draws
    shuffle = np.random.default_rng(0).permuted(np.tile([0, 1], (len(draws), 1)), axis=1)
    shuffled = take_classes(draws, shuffle)
    np.testing.assert_array_equal(
        take_classes(shuffled, class_order(shuffled)).weight, draws.weight
    )


def parallel_trial(switching=0.0):
    """Two equal classes that do alike under both treatments, and that nothing else tells apart."""
    rows = np.array([[[0.9, 0.1], [0.6, 0.4]], [[0.5, 0.5], [0.15, 0.85]]])
    world = replace(
        random_world(2, 2, 2, seed=0),
        weight=np.full((1, 2), 0.5),
        start=np.full((1, 2, 2), 0.5),
        transition=np.stack([rows, rows], axis=1)[None],
    )
    return world, simulate(world, 500, 15, switching=switching, seed=4).cohort


def test_a_chain_started_in_the_wrong_pairing_leaves_it():
    world, cohort = parallel_trial()
    problem = problem_of(cohort, n_classes=2)
    wrong = replace(world, transition=swapped(world.transition, (0, 1), arms(cohort)[0]))
    trace = run_gibbs_alone(
        problem, [problem.values_near(wrong)] * 4, Schedule(200, 100, 20), seed=0
    )

    stays_well = flattened(trace.values)["transition"][..., 0, 0]
    contrast = stays_well[:, 0] - stays_well[:, 1]
    assert (contrast[:, 0] * contrast[:, 1] > 0).mean() > 0.9


@pytest.mark.parametrize(("switching", "n_rivals"), [(0.0, 1), (0.3, 0)])
def test_a_rival_pairing_exists_only_where_nobody_switches(switching, n_rivals):
    _, cohort = parallel_trial(switching)
    posterior = fit(cohort, thin=5, n_classes=2)
    assert len(rival_pairings(posterior.problem.structure, cohort, posterior.draws)) == n_rivals


def test_screening_finds_the_one_quantity_that_has_not_converged():
    quantities = np.random.default_rng(0).normal(size=(4, 500, 300))
    assert convergence(quantities).reached
    quantities[0, :, 123] += 0.6
    exact = az.rhat(quantities[..., 123], chain_axis=0, draw_axis=1)
    assert convergence(quantities).max_rhat == pytest.approx(float(exact))
    assert not convergence(quantities).reached


def test_a_slow_fit_samples_longer_by_itself():
    cohort = simulate(random_world(1, 3, 1, hidden=True, seed=1), 400, 6, seed=1).cohort
    assert not fit(cohort, thin=1, n_classes=1, hidden=True).converged
    assert fit(cohort, n_classes=1, hidden=True).converged


def test_the_model_can_be_extended(two_classes):
    model = two_classes[2].model.copy()
    with model:
        pm.Deterministic("recovery", model["transition"][..., 2, 0])
    point = model.initial_point()
    assert np.isfinite(model.compile_logp(mode="FAST_COMPILE")(point))
    assert pm.draw(model["recovery"], random_seed=0, mode="FAST_COMPILE").shape == (2, 2)


@pytest.mark.parametrize("emission", ["bands", "score"])
def test_hidden_states_may_be_fewer_than_the_bands(emission):
    world = replace(
        random_world(1, 2, 1, seed=2),
        bands=("low", "middle", "high"),
        transition=np.array([[[[[0.9, 0.1], [0.2, 0.8]]]]]),
        score_mean=np.array([[5.0, 15.0]]),
        score_sd=np.array([[2.0, 3.0]]),
    )
    cohort = simulate(world, 300, 8, cuts=[7, 13], seed=0).cohort
    draws = fit(cohort, thin=4, n_classes=1, hidden=True, n_states=2, emission=emission).draws

    below = stats.norm.cdf([-np.inf, 7, 13, np.inf], world.score_mean.T, world.score_sd.T)
    np.testing.assert_allclose(draws.meaning.mean(axis=0), np.diff(below), atol=0.04)
    np.testing.assert_allclose(draws.transition.mean(axis=0), world.transition[0], atol=0.04)


def test_mixed_memberships_follow_the_truth_and_the_covariates():
    world = random_world(2, 3, 1, n_features=1, likeness=1.0, mixed=True, seed=5)
    world = replace(world, feature_mean=np.array([[[-1.0], [1.0]]]), pull=np.array([3.0]))
    simulated = simulate(world, 300, 12, seed=0)
    posterior = fit(simulated.cohort, thin=2, n_classes=2, mixed=True)

    assert abs(np.corrcoef(posterior.membership[:, 0], simulated.membership[:, 0])[0, 1]) > 0.75
    assert np.median(posterior.draws.pull) > 1
    assert posterior.idata.posterior["membership"].dims == ("chain", "draw", "patient", "class")


def test_samples_from_an_extended_model_come_back_as_draws(two_classes):
    posterior = two_classes[2]
    flipped = posterior.idata.posterior.to_dataset().isel({"class": [1, 0]})
    tree = xr.DataTree.from_dict(
        {"posterior": flipped.assign(mine=flipped["weight"]), "sample_stats": xr.Dataset()}
    )
    returned = posterior.with_samples(tree)
    np.testing.assert_array_equal(returned.draws.transition, posterior.draws.transition)


def test_a_short_run_is_not_lengthened_in_vain():
    too_few_to_tell = Convergence(max_rhat=1.03, min_ess=220)
    assert longer_thin(10, too_few_to_tell, n_draws=500, seconds_per_thin=0.01) == 10
    assert longer_thin(10, too_few_to_tell, n_draws=2000, seconds_per_thin=0.01) > 10
