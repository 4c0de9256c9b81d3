from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize, stats

from treatwise import BaumWelch, Cohort, CollaborativeEM, InputError, fine_tune
from treatwise.core.arrays import normalised
from treatwise.core.conditioning import condition, memberships
from treatwise.core.covariates import Covariates, CovariateSchema
from treatwise.core.mixtures import as_classes, take_classes
from treatwise.core.records import Records
from treatwise.core.simulation import random_world, simulate
from treatwise.inference.blending import Blend
from treatwise.inference.fine_tuning import personal
from treatwise.inference.matching import matched_population
from treatwise.inference.neighbours import Neighbours, profiles
from treatwise.inference.states import state_probabilities
from treatwise.inference.structure import Structure
from treatwise.robust.evaluation import evaluate
from treatwise.robust.forecasting import forecast
from treatwise.robust.planning import plan
from treatwise.studies import depression

THESIS = depression.world(None)
WORSENING = Cohort.from_arrays([[0, 1, 2]], states=THESIS.bands, treatments=THESIS.treatments)
LOW_RISK = replace(take_classes(THESIS, np.array([1])), weight=np.ones((1, 1)))


def test_the_bases_share_one_start_two_moves_and_three_emissions():
    blend = Blend(THESIS, np.full((1, 3), 1 / 3))
    usage = blend.smooth(Records.of(WORSENING, whole=True), emission_by_basis=True).usage
    np.testing.assert_allclose(usage, [[2.5062189622, 1.9933177473, 1.5004632905]], atol=1e-9)


def test_the_penalised_update_of_a_worked_case():
    pair = Neighbours.given([[0, 1], [1, 0]], 2)
    shares, penalty = pair.improve(np.array([[0.8, 0.2], [0.2, 0.8]]), np.array([[1.0, 5]] * 2), 1)
    np.testing.assert_allclose(shares[0], [0.2304055636, 0.7695944364], atol=1e-9)
    assert penalty == pytest.approx(2 * 0.6**2)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_the_emission_update_of_a_worked_case():
    fit = BaumWelch(smoothing=0, max_iter=1).fit(WORSENING, start=LOW_RISK)
    expected = [0.9827799116, 0.0097016115, 0.0075184768]
    np.testing.assert_allclose(fit.draws.emission[0, 0, 0], expected, atol=1e-9)


def test_forward_backward_of_a_worked_case():
    assert np.exp(condition(LOW_RISK, WORSENING).log_likelihood) == pytest.approx(0.02555711997)
    first = state_probabilities(LOW_RISK, WORSENING)["smoothed"].iloc[0]
    np.testing.assert_allclose(first, [0.9293849083, 0.0640413944, 0.0065736973], atol=1e-9)


def test_other_bases_give_the_same_patients():
    def blend(stays, share):
        rows = np.array([[[[[stay, 1 - stay]] * 2] for stay in stays]])
        world = replace(random_world(2, 2, 1, seed=0), transition=rows, start=rows[:, :, 0, 0])
        return Blend(world, np.column_stack([share, 1 - share]))

    share = np.linspace(0, 1, 11)
    one, other = blend((0.8, 0.4), share), blend((0.9, 0.1), share / 2 + 3 / 8)
    records = Records.of(simulate(one.draw, 11, 6, seed=0).cohort, whole=True)
    np.testing.assert_allclose(one.log_likelihoods(records), other.log_likelihoods(records))
    np.testing.assert_allclose(
        personal(other.draw, other.shares).transition[5, 0, 0, 0], [0.6, 0.4]
    )


@pytest.mark.parametrize("similarity", [1e-6, 0.5, 300])
def test_repeated_updates_reach_the_penalised_maximum(similarity):
    rng = np.random.default_rng(0)
    weights, usage = rng.random((4, 4)), rng.random((4, 3)) * 5
    weights[3], weights[:, 3], usage[0, 0] = 0, 0, 0
    graph = Neighbours.given(weights, 4)

    def loss(shares):
        gaps = ((shares[:, None] - shares) ** 2).sum(axis=-1)
        return similarity / 2 * (weights * gaps).sum() - (usage * np.log(shares + 1e-300)).sum()

    shares = np.full((4, 3), 1 / 3)
    for _ in range(1500 if similarity > 1 else 100):
        shares, _ = graph.improve(shares, usage, similarity)
    peer = optimize.minimize(lambda x: loss(normalised(x.reshape(4, 3) ** 2)), np.ones(12))
    assert loss(shares) == pytest.approx(peer.fun, abs=1e-4)


def test_neighbours_are_sparse_alike_and_chosen_evenly_among_ties():
    points = profiles(depression.patients(800).cohort.covariates)
    weights = Neighbours.nearest(points, 10, np.random.default_rng(0)).weights
    one, other = weights.nonzero()
    assert (points[one] == points[other]).all()
    assert abs(weights - weights.T).max() == 0
    assert 10 <= np.bincount(one).min() <= np.bincount(one).max() < 30


def test_the_objective_is_the_likelihood_less_the_penalty():
    cohort = depression.patients(40).cohort
    graph = np.random.default_rng(0).random((40, 40))
    fit = CollaborativeEM(similarity=0.05, smoothing=0, random_state=0).fit(cohort, graph=graph)

    own = personal(fit.draws, fit.membership_)
    log_likelihood = sum(condition(own[n], cohort[n]).log_likelihood.item() for n in range(40))
    gaps = ((fit.membership_[:, None] - fit.membership_) ** 2).sum(axis=-1)
    assert fit.log_likelihood_ == pytest.approx(log_likelihood)
    assert fit.objective_[-1] == pytest.approx(log_likelihood - 0.05 / 2 * (graph * gaps).sum())


def test_one_basis_is_baum_welch():
    cohort = depression.patients(200).cohort
    single = CollaborativeEM(1, similarity=1, tol=1e-8, random_state=0).fit(cohort)
    pooled = BaumWelch(random_state=0).fit(cohort)
    assert single.log_likelihood_ == pytest.approx(pooled.log_likelihood_, abs=0.01)
    assert single.score(cohort) == pytest.approx(pooled.score(cohort), abs=1e-3)


def test_long_records_recover_each_patients_matrix():
    truth = depression.patients(60, periods=(250, 0))
    fit = CollaborativeEM(similarity=0.01, n_init=1, tol=1e-4, random_state=0).fit(truth.cohort)
    pooled = BaumWelch(n_init=1, random_state=0).fit(truth.cohort).draws.transition[0, 0, 0]
    error = depression.distances(fit.patient_transitions_[:, 0], truth.membership).mean()
    assert error < 0.5 * depression.distances(pooled, truth.membership).mean()


def test_the_chosen_penalty_saves_short_records_from_overfitting():
    truth = depression.patients(300)
    errors = [
        depression.distances(fit.fit(truth.cohort).patient_transitions_[:, 0], truth.membership)
        for fit in [CollaborativeEM(similarity=mu, n_init=1, random_state=0) for mu in ("auto", 0)]
    ]
    assert errors[0].mean() < 0.6 * errors[1].mean()


def test_a_given_membership_keeps_its_order():
    truth = depression.patients(100, periods=(60, 0))
    fit = CollaborativeEM(similarity=0).fit(truth.cohort, membership=truth.membership)
    assert np.corrcoef(fit.membership_.T, truth.membership.T)[3:, :3].argmax(axis=0).tolist() == [
        0,
        1,
        2,
    ]


def test_the_population_has_the_memberships_moments():
    world = replace(
        random_world(3, 3, 1, n_features=1, mixed=True, seed=0),
        covariates=CovariateSchema(("age",), {"sex": ("f", "m")}),
        level_probability=np.array([[[0.2, 0.8], [0.7, 0.3], [0.5, 0.5]]]),
    )
    truth = simulate(world, 40_000, 2, seed=0)
    structure = Structure(n_classes=3, mixed=True)
    matched = matched_population(
        structure, structure.records(truth.cohort), world, truth.membership
    )

    def moments(simulated):
        covariates = simulated.cohort.covariates
        joint = np.cov(
            np.hstack([simulated.membership, covariates.numeric, covariates.categorical]).T
        )
        return [*simulated.membership.mean(axis=0), np.trace(joint[:3, :3]), *joint[:3, 3:].ravel()]

    np.testing.assert_allclose(
        moments(simulate(matched, 40_000, 2, seed=1)), moments(truth), atol=0.01
    )


def test_a_fit_can_be_planned_on_and_forecast_from():
    cohort = depression.patients(200).cohort
    draws = depression.with_treatment_two(
        CollaborativeEM(similarity=1, random_state=0).fit(cohort).draws
    )
    policy = plan(draws, depression.REWARDS, horizon=6, risk=None)
    ranges = forecast(policy, draws, depression.REWARDS, cohort.until(0))
    value = evaluate(policy, draws, depression.REWARDS, cohort=cohort)
    assert ranges.to_frame()["expected"].mean() == pytest.approx(value.mean, rel=0.03)


@pytest.fixture
def two_bases():
    """A world with a covariate, patients of it, and their likelihoods on a grid of shares."""
    world = random_world(2, 3, 2, n_features=1, likeness=2, hidden=True, mixed=True, seed=5)
    world = replace(world, concentration=np.array([2.5]), pull=np.array([2.0]))
    cohort = simulate(world, 12, 15, switching=0.3, missed=0.1, seed=0).cohort
    grid = (np.arange(2000) + 0.5) / 2000
    on_grid = personal(world, np.column_stack([grid, 1 - grid]))
    return world, cohort, grid, condition(on_grid, cohort).log_likelihood


def test_the_fine_tuned_estimate_is_the_likeliest_membership(two_bases):
    world, cohort, grid, log_likelihood = two_bases
    tuned = fine_tune(world, cohort)
    np.testing.assert_allclose(tuned.estimate[1], grid[log_likelihood.argmax(axis=0)], atol=0.01)
    own = tuned.draws_for("3", point=True)
    assert condition(own, cohort[2]).log_likelihood == pytest.approx(
        log_likelihood[:, 2].max(), 1e-3
    )


def test_the_fine_tuned_posterior_matches_quadrature(two_bases):
    world, cohort, grid, log_likelihood = two_bases
    shapes = 2.5 * world.weight + 2 * np.eye(2)
    own = world.weight * stats.norm.pdf(cohort.covariates.numeric, world.feature_mean[0].T)
    prior = own @ stats.beta.pdf(grid, shapes[:, :1], shapes[:, 1:])
    density = normalised(prior * np.exp(log_likelihood.T))
    mean = density @ grid

    tuned = fine_tune(world, cohort, n_draws=1500)
    np.testing.assert_allclose(tuned.mean[1], mean, atol=0.03)
    spread = tuned.posterior.sel(basis=1).std("draw")
    np.testing.assert_allclose(spread, np.sqrt(density @ grid**2 - mean**2), atol=0.02)
    np.testing.assert_allclose(memberships(as_classes(world, 100), cohort)[:, 0], mean, atol=0.02)
    assert len(tuned.draws_for("1")) == 1500


def test_a_patient_without_visits_keeps_the_prior(two_bases):
    world = two_bases[0]
    unseen = Cohort.from_arrays(
        [[-1]] * 50,
        states=world.bands,
        treatments=world.treatments,
        covariates=Covariates.unknown(50),
    )
    tuned = fine_tune(world, unseen, n_draws=100)
    np.testing.assert_allclose(tuned.estimate.iloc[0], world.weight[0])
    np.testing.assert_allclose(tuned.mean.mean(), world.weight[0], atol=0.02)


def test_fine_tuning_refuses_latent_classes_and_strangers(two_bases):
    with pytest.raises(InputError, match="mixed membership"):
        fine_tune(THESIS, WORSENING)
    with pytest.raises(InputError, match="Patient 99"):
        fine_tune(*two_bases[:2]).draws_for("99")
