import itertools
from dataclasses import replace

import numpy as np
import pytest

from treatwise.core.arrays import dirichlet
from treatwise.core.conditioning import condition
from treatwise.core.rewards import Rewards
from treatwise.core.simulation import random_world, simulate
from treatwise.robust import graphs
from treatwise.studies.uncertainty import SOURCES, variance_split

HORIZON = 3
REWARDS = Rewards(
    utility=[0.9, 0.3],
    cost={"treatment 2": 20},
    switch_cost=7,
    willingness_to_pay=100,
    discount=0.1,
)


def case(hidden, n_classes=2, n_draws=3):
    world = random_world(n_classes, 2, 2, hidden=hidden, seed=1)
    draws = world[np.zeros(n_draws, int)]
    rows = dirichlet(np.random.default_rng(0), 1 + 5 * draws.transition)
    policy = graphs.by_band(world, dict(zip(world.bands, world.treatments, strict=True)), HORIZON)
    return policy, replace(draws, transition=rows), simulate(world, 3, 3, seed=2).cohort


def every_future(draws, patient):
    """Rows of (draw, class, probability, return), one for each path of states and bands."""
    belief = condition(draws, patient).belief[:, 0]
    paths = list(itertools.product(range(2), repeat=HORIZON))
    for (draw, kind, start), states, bands in itertools.product(
        np.ndindex(belief.shape), paths, paths
    ):
        given = (patient.outcome[-1], *bands)
        probability, total = belief[draw, kind, start] / len(draws), 0.0
        for step, (before, after) in enumerate(itertools.pairwise((start, *states))):
            probability *= draws.transition[draw, kind, given[step], before, after]
            probability *= draws.band_probability[draw, kind, after, bands[step]]
            switched = step > 0 and given[step] != given[step - 1]
            total += (100 * REWARDS.utility[after] - 20 * given[step] - 7 * switched) / 1.1**step
        yield draw, kind, probability, total


@pytest.mark.parametrize("hidden", [False, True])
def test_the_parts_equal_those_from_every_path_and_add_up_to_the_variance(hidden):
    policy, draws, patients = case(hidden)
    split = variance_split(policy, draws, REWARDS, patients)
    for row in range(len(patients)):
        draw, kind, weight, total = np.array(list(every_future(draws, patients[row]))).T

        def given(group, weight=weight, total=total):
            group = group.astype(int)
            return (np.bincount(group, weight * total) / np.bincount(group, weight))[group]

        stages = [weight @ total, given(draw), given(2 * draw + kind), total]
        parts = [weight @ (finer - coarser) ** 2 for coarser, finer in itertools.pairwise(stages)]
        assert split.iloc[row][list(SOURCES)].tolist() == pytest.approx(parts)
        assert split.iloc[row]["total"] == pytest.approx(weight @ (total - weight @ total) ** 2)


def test_one_draw_of_one_class_leaves_only_chance():
    policy, draws, patients = case(False, n_classes=1, n_draws=1)
    split = variance_split(policy, draws, REWARDS, patients)
    assert split["chance"].to_numpy() == pytest.approx(split["total"].to_numpy())
    assert (split["chance"] > 0).all()
