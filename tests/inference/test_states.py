import itertools
from dataclasses import replace

import numpy as np
import pytest
from hmmlearn.hmm import CategoricalHMM
from scipy import stats

from treatwise import most_likely_path, state_probabilities
from treatwise.core.conditioning import condition
from treatwise.core.draws import joined
from treatwise.core.mixtures import as_classes
from treatwise.core.simulation import random_world, simulate


def joint_of_class_and_path(world, patient):
    """By brute force: (class, state at step 0, state at step 1, ...)."""
    n_steps = len(patient.outcome)
    joint = np.empty((world.n_classes, *[3] * n_steps))
    for k, path in itertools.product(range(world.n_classes), np.ndindex(joint.shape[1:])):
        chance = world.weight[0, k] * world.start[0, k, path[0]]
        chance *= stats.norm.pdf(patient.covariates.numeric.item(), world.feature_mean[0, k, 0])
        chance *= world.transition[0, k, patient.treatment[:-1], path[:-1], path[1:]].prod()
        for step in np.flatnonzero(patient.outcome >= 0):
            if world.score_mean is None:
                chance *= world.band_probability[0, k, path[step], patient.outcome[step]]
            else:
                chance *= stats.norm.pdf(patient.score[step], world.score_mean[0, path[step]])
        joint[k, *path] = chance
    return joint / joint.sum()


def marginal(joint, step):
    return np.moveaxis(joint, step + 1, 0).reshape(3, -1).sum(axis=1)


@pytest.mark.parametrize("kind", ["observed", "hidden", "scores"])
def test_states_equal_the_enumeration_of_classes_and_paths(kind):
    world = random_world(2, 3, 2, n_features=1, hidden=kind != "observed", seed=0)
    if kind == "scores":
        world = replace(world, score_mean=np.array([[0.0, 1, 2]]), score_sd=np.ones((1, 3)))
    cohort = simulate(world, 6, 4, switching=0.5, missed=0.3, cuts=(0.5, 1.5), seed=1).cohort
    table, paths = state_probabilities(world, cohort), most_likely_path(world, cohort)

    for number, name in enumerate(cohort.patients):
        patient = cohort[number].until(cohort.last_visit[number])
        joint = joint_of_class_and_path(world, patient)
        for step in range(len(patient.outcome)):
            so_far = joint_of_class_and_path(world, patient.until(step))
            row = table.loc[name, step]
            np.testing.assert_allclose(row["filtered"], marginal(so_far, step), atol=1e-10)
            np.testing.assert_allclose(row["smoothed"], marginal(joint, step), atol=1e-10)
        path = paths.loc[name, "state"].cat.codes
        assert joint[:, *path].max() == pytest.approx(joint.max())
        assert paths.loc[name, "observed"].cat.codes.tolist() == patient.outcome.tolist()


def test_ten_thousand_steps_match_hmmlearn():
    world = random_world(1, 3, 1, hidden=True, seed=1)
    cohort = simulate(world, 1, 10_000, seed=0).cohort
    peer = CategoricalHMM(3)
    peer.startprob_, peer.transmat_ = world.start[0, 0], world.transition[0, 0, 0]
    peer.emissionprob_ = world.emission[0, 0]
    symbols = cohort.outcome[:, None].astype(int)

    smoothed = state_probabilities(world, cohort)["smoothed"]
    np.testing.assert_allclose(smoothed, peer.predict_proba(symbols), atol=1e-9)
    assert (most_likely_path(world, cohort)["state"].cat.codes == peer.predict(symbols)).all()


def test_filtering_in_mixed_draws_does_not_look_ahead():
    draws = joined([random_world(2, 3, 1, hidden=True, mixed=True, seed=seed) for seed in (0, 1)])
    cohort = simulate(draws, 30, 6, seed=0).cohort
    at_three = state_probabilities(draws, cohort).xs(3, level="step")
    known_then = condition(as_classes(draws), cohort.until(3)).belief.sum(axis=2).mean(axis=0)
    np.testing.assert_allclose(at_three["filtered"], known_then, atol=1e-10)
    assert np.abs(at_three["smoothed"] - known_then).max(axis=None) > 0.05
