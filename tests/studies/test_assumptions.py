from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from treatwise.core.arrays import choose, normalised
from treatwise.core.cohort import MISSED, Cohort
from treatwise.core.conditioning import log_score
from treatwise.core.simulation import random_world, simulate
from treatwise.inference.latent_class import LatentClassEM
from treatwise.studies.assumptions import Predictions, markov_test, time_test
from treatwise.studies.checks import FALSE_ALARMS, check_shares
from treatwise.studies.runner import SimulationStudy
from treatwise.studies.shares import state_shares

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

WORTH = np.array([1.0, 0.6, 0.0])


def trial(size, rng, memory=0.0, drift=0.0, visits=10):
    """Two classes, in which the sick both switch and leave. Either assumption can be broken."""
    world = random_world(2, seed=rng)
    group, given = rng.integers(2, size=(2, size))
    bands, treatments = np.empty((2, size, visits), int)
    bands[:, 0], treatments[:, 0] = rng.integers(3, size=size), given
    for step in range(1, visits):
        rows = world.transition[0, group, given, bands[:, step - 1]]
        rows = rows * np.exp(
            WORTH * (2 * group - 1 + drift * (step / visits - 0.5) * given)[:, None]
        )
        if step > 1:
            rows = (1 - memory) * normalised(rows) + memory * np.eye(3)[bands[:, step - 2]]
        bands[:, step] = choose(rng, rows)
        given = np.where((bands[:, step] == 2) & (rng.random(size) < 0.15), 1 - given, given)
        treatments[:, step] = given
    leaves = (bands == 2) & (rng.random(bands.shape) < 0.15)
    bands[:, 1:][leaves[:, :-1].cumsum(axis=1) > 0] = MISSED
    return Cohort.from_arrays(bands, treatments, states=world.states, treatments=world.treatments)


def verdicts(cohort, rng, n_classes=2):
    em = LatentClassEM(n_classes, n_init=4, tol=1e-5, smoothing=1, random_state=rng).fit(cohort)
    draws = em.dirichlet_draws(cohort, 60, rng)
    visits = Predictions.of(draws.thinned(6), cohort)
    return {
        "markov": markov_test(visits, WORTH).p_value,
        "time": time_test(visits, WORTH, cohort.treatments).p_value,
        "shares": check_shares(draws, cohort).failed,
    }


@pytest.mark.parametrize("kind", [{}, {"hidden": True}, {"mixed": True}])
def test_predictions_multiply_to_the_likelihood(kind):
    world = random_world(2, n_features=1, seed=0, **kind)
    cohort = simulate(world, 40, 8, missed=0.3, switching=0.3, seed=0).cohort
    visits = Predictions.of(world, cohort)
    chances = visits.chances[np.arange(len(visits.band)), visits.band]
    assert np.log(chances).sum() == pytest.approx(log_score(world, cohort).sum(), rel=1e-5)


def test_the_two_earlier_bands_skip_missed_visits():
    world = random_world(1, seed=0)
    record = [[0, MISSED, 2, 1, MISSED, 0]]
    cohort = Cohort.from_arrays(record, states=world.states, treatments=world.treatments)
    visits = Predictions.of(world, cohort)
    found = np.column_stack([visits.step, visits.earlier, visits.last, visits.band])
    assert found.tolist() == [[2, -1, 0, 2], [3, 0, 2, 1], [5, 2, 1, 0]]


def test_classes_are_not_mistaken_for_memory_once_they_are_fitted():
    rng = np.random.default_rng(1)
    cohort = trial(1500, rng)
    assert verdicts(cohort, rng, n_classes=1)["markov"] < 1e-4
    found = verdicts(cohort, rng)
    assert min(found["markov"], found["time"]) > FALSE_ALARMS
    assert not found["shares"]


def test_planted_violations_are_found_and_named():
    rng = np.random.default_rng(0)

    def predictions(cohort):
        return Predictions.of(LatentClassEM(2, n_init=4, random_state=0).fit(cohort).draws, cohort)

    memory = markov_test(predictions(trial(800, rng, memory=0.2)), WORTH)
    assert memory.p_value < 1e-4
    assert memory.finding.startswith(
        ("After a move", "Patients who were better two visits ago do better")
    )
    drifting = trial(1500, rng, drift=4)
    drift = time_test(predictions(drifting), WORTH, drifting.treatments)
    assert drift.p_value < 1e-4
    assert 'Late in follow-up, patients on "treatment 2" do better' in drift.finding
    assert verdicts(drifting, rng)["shares"]


def test_two_visits_allow_neither_test():
    world = random_world(1, seed=0)
    visits = Predictions.of(world, simulate(world, 50, 2, seed=0).cohort)
    assert markov_test(visits, WORTH) is None
    assert time_test(visits, WORTH, world.treatments) is None


def test_predicted_shares_are_powers_of_the_matrix():
    world = random_world(1, seed=2)
    cohort = simulate(world, 200, 5, seed=2).cohort
    table = state_shares(world, cohort).set_index(["treatment", "step"]).loc["treatment 2", 3]
    arm = cohort.outcome.reshape(200, 5)[cohort.treatment[::5] == 1]
    expected = np.linalg.matrix_power(world.transition[0, 0, 1], 3)[arm[:, 0]].mean(axis=0)
    assert table.predicted.to_numpy() == pytest.approx(expected)
    assert table.observed.to_numpy() == pytest.approx(np.bincount(arm[:, 3]) / len(arm))


def test_predicted_shares_allow_for_the_sick_leaving():
    world = random_world(2, hidden=True, seed=3)
    cohort = simulate(world, 20_000, 6, seed=3).cohort
    outcome = cohort.outcome.reshape(-1, 6).copy()
    leaves = (outcome == 2) & (np.random.default_rng(0).random(outcome.shape) < 0.6)
    outcome[:, 1:][leaves[:, :-1].cumsum(axis=1) > 0] = MISSED
    table = state_shares(world, replace(cohort, outcome=outcome.ravel()))
    assert table.z.abs().max() < 3.5
    assert (table.predicted - state_shares(world, cohort).predicted).abs().max() > 0.04


@pytest.mark.slow
def test_the_tests_keep_their_size_and_have_power():
    worlds = {"null": trial, "memory": partial(trial, memory=0.2), "drift": partial(trial, drift=4)}
    table = SimulationStudy(worlds, [100, 1000], {"checks": verdicts}, replicates=100).run()
    table[["markov", "time"]] = table[["markov", "time"]] < FALSE_ALARMS
    failing = table.groupby(["world", "size"])[["markov", "time", "shares"]].mean()
    print(failing)
    assert failing.loc["null"].max(axis=None) <= 0.04
    assert failing.markov["memory", 1000] > 0.9
    assert failing.time["drift", 1000] > 0.9
