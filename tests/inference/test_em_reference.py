"""EM on public trials, against maxima from depmixS4, flexmix, hmmlearn and a separate NumPy EM."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from treatwise import BaumWelch, LatentClassEM
from treatwise.core.building import load_cohort
from treatwise.core.study import read_study

TRIALS = Path(__file__).parents[1] / "studies" / "trials"
PLAIN_CHAINS = {"first_state": "given", "gaps": "skip", "covariates": False, "random_state": 0}


def visits(name, shared):
    study = read_study(TRIALS / f"{name}.toml", folder=shared / "data")
    by_visit = study.data.model_copy(update={"spacing": "visits"})
    return load_cohort(study.model_copy(update={"data": by_visit}))[0]


@pytest.mark.parametrize(
    ("name", "maximum", "ignoring_treatment"),
    [
        ("antidepressant", -660.763, -662.429),
        ("btheb", -305.431, -308.552),
        ("respiratory", -297.944, -304.450),
        ("nimh_schizophrenia", -1749.275, -1773.826),
        ("pospsy", -681.543, -687.039),
        ("ctn0027_arm", -7923.104, -7925.034),
    ],
)
def test_two_hidden_states_reach_the_known_maximum(shared, name, maximum, ignoring_treatment):
    cohort = visits(name, shared)
    one_arm = replace(cohort, treatment=np.minimum(cohort.treatment, 0), treatments=("any",))
    for patients, expected in [(cohort, maximum), (one_arm, ignoring_treatment)]:
        fit = BaumWelch(n_states=2, random_state=0).fit(patients)
        assert fit.converged_
        assert fit.log_likelihood_ == pytest.approx(expected, abs=0.01)


def test_the_respiratory_trials_hidden_model_has_the_known_parameters(shared):
    draws = BaumWelch(random_state=0).fit(visits("respiratory", shared)).draws
    order = [draws.states.index("poor"), draws.states.index("good")]
    placebo = draws.transition[0, 0, draws.treatments.index("placebo")][np.ix_(order, order)]
    np.testing.assert_allclose(draws.start[0, 0, order], [0.441, 0.559], atol=0.003)
    np.testing.assert_allclose(draws.emission[0, 0, order, order[1]], [0.069, 0.852], atol=0.003)
    np.testing.assert_allclose(placebo, [[0.966, 0.034], [0.079, 0.921]], atol=0.003)


@pytest.mark.parametrize(("name", "maximum"), [("btheb", -1317.143), ("antidepressant", -2336.141)])
def test_normal_emissions_reach_the_known_maximum(shared, name, maximum):
    fit = BaumWelch(n_states=3, emission="score", random_state=0).fit(visits(name, shared))
    assert fit.log_likelihood_ == pytest.approx(maximum, abs=0.01)
    assert (np.diff(fit.draws.score_mean) > 0).all()


@pytest.mark.parametrize(
    ("name", "n_classes", "maximum"),
    [
        ("btheb", 1, -181.938),
        ("nimh_schizophrenia", 1, -1189.5726),
        ("koch_depression", 2, -414.530),
        ("respiratory", 2, -218.629),
        ("btheb", 2, -166.967),
        ("antidepressant", 2, -452.329),
        ("ctn0027_arm", 2, -5852.088),
        ("ctn0027_treatment", 2, -5839.297),
        ("nimh_schizophrenia", 2, -1173.306),
        ("pospsy", 2, -311.836),
        ("mvad", 2, -7924.207),
        ("mvad", 3, -7869.928),
    ],
)
def test_mixtures_of_chains_reach_the_best_known_maximum(shared, name, n_classes, maximum):
    n_init = 400 if name in ("pospsy", "nimh_schizophrenia") or n_classes == 3 else 60
    fit = LatentClassEM(n_classes, n_init=n_init, **PLAIN_CHAINS).fit(visits(name, shared))
    assert maximum - 0.01 < fit.log_likelihood_ < maximum + (0.01 if n_classes == 1 else 3)
