"""The long checks: that the Gibbs step samples the posterior of the PyMC model."""

from dataclasses import replace

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import stats

from treatwise.bayes.diagnostics import label_free
from treatwise.bayes.model import build_model
from treatwise.bayes.predictive import prior_values
from treatwise.bayes.prior import Prior
from treatwise.bayes.problem import Problem
from treatwise.bayes.runners import Schedule, run_gibbs_alone
from treatwise.bayes.sampling import sample
from treatwise.core.covariates import CovariateSchema
from treatwise.core.simulation import random_world, simulate
from treatwise.inference.structure import Structure

pytestmark = pytest.mark.slow
FAMILY = pytest.mark.parametrize(
    ("mixed", "hidden"), [(False, False), (False, True), (True, False), (True, True)]
)


def with_covariates(world):
    schema = CovariateSchema(world.covariates.numeric, {"sex": ("female", "male")})
    return replace(world, covariates=schema, level_probability=np.array([[[0.3, 0.7], [0.6, 0.4]]]))


def watched(problem, values):
    """Quantities of every kind that do not depend on labels: (chain, draw, quantity)."""
    front = values["transition"].shape[:2]
    extras = [values[name] for name in ("row_strength", "parent_strength", "pooled_row")]
    extras += [values[name] for name in ("drift_strength", "treatment_drift")]
    extras += [values[name] for name in ("concentration", "pull") if name in values]
    extras += [values[name].max(axis=2) for name in ("weight", "feature_sd", "level_probability")]
    flat = [extra.reshape(*front, -1) for extra in extras]
    return np.concatenate([label_free(problem, values), *flat], axis=2)


@FAMILY
def test_the_truth_has_a_uniform_rank_among_the_draws(mixed, hidden):
    """Simulation-based calibration (Talts et al. 2018), with truths from the PyMC model's prior."""
    n_worlds, n_draws, rng = 400, 39, np.random.default_rng(0)
    structure, prior = Structure(mixed=mixed, hidden=hidden), Prior(standardise=False)

    def problem_in(world):
        cohort = simulate(world, 30, 6, switching=0.01, missed=0.15, seed=rng).cohort
        return Problem(structure, prior, structure.records(cohort))

    template = problem_in(with_covariates(random_world(2, 3, 2, n_features=1, seed=0)))
    truths = prior_values(template, build_model(template), n_worlds, rng)
    ranks = []
    for number in range(n_worlds):
        truth = {name: values[number : number + 1] for name, values in truths.items()}
        problem = problem_in(template.draws(truth))
        # Another world's parameters, so that the start knows nothing of this one's.
        start = {name: values[number - 1] for name, values in truths.items()}
        start |= {"membership": np.full((30, 2), 0.5), "feature_sd": np.full((2, 1), 3.0)}
        start["transition"] = 0.5 * start["transition"] + 0.5 / 3
        trace = run_gibbs_alone(problem, [start], Schedule(n_draws, 20, 100), number)
        true = watched(problem, {name: values[None] for name, values in truth.items()})
        ranks.append((watched(problem, trace.values) < true).sum(axis=1)[0])

    bins = np.array([np.bincount(column // 4, minlength=10) for column in np.transpose(ranks)])
    assert stats.chisquare(bins, axis=1).pvalue.min() > 0.01 / len(bins)


@FAMILY
def test_gibbs_agrees_with_nuts(mixed, hidden):
    world = random_world(2, 2, 2, n_features=1, likeness=3.0, hidden=hidden, mixed=mixed, seed=7)
    world = replace(with_covariates(world), feature_mean=np.array([[[-1.0], [1.0]]]))
    cohort = simulate(world, 60, 6, switching=0.3, missed=0.1, seed=1).cohort
    # NUTS cannot follow the default prior's widest funnels, where all rows are nearly equal.
    prior = Prior(
        drift_strength=(0.3, 0.7),
        class_strength=(10.0, 0.7),
        treatment_strength=(3.0, 0.7),
        concentration=(3.0, 0.4),
    )
    settings = {"membership": "mixed" if mixed else "class", "hidden": hidden, "prior": prior}
    settings["draws"] = 2000 if mixed or hidden else 500

    means, errors = [], []
    for sampler, thin in (("gibbs", 40), ("nuts", 1)):
        posterior = sample(cohort, 2, sampler=sampler, chains=2, cores=1, thin=thin, **settings)
        quantities = watched(posterior.problem, posterior.trace.values)
        means.append(quantities.mean(axis=(0, 1)))
        errors.append(array_stats.mcse(quantities, chain_axis=0, draw_axis=1))
        assert (errors[-1] < 0.15 * quantities.std(axis=(0, 1))).all()
    assert (np.abs(means[0] - means[1]) < 4 * np.hypot(*errors)).all()
