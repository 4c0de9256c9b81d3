from dataclasses import replace

import numpy as np
import pytest

from treatwise.core.arrays import dirichlet
from treatwise.core.rewards import Rewards
from treatwise.core.simulation import random_world
from treatwise.robust.clinical_limits import Limits


@pytest.fixture
def scattered():
    """Makes draws that scatter round a random world, as a posterior would."""

    def make(n_draws, *shape, strength=40, seed=0, **options):
        rng = np.random.default_rng(seed)
        draws = random_world(*shape, seed=seed, **options)[np.zeros(n_draws, int)]
        names = {"weight", "start", "transition", "emission"} & set(draws.arrays)
        noisy = {
            name: dirichlet(rng, strength * draws.arrays[name] + 0.1) for name in sorted(names)
        }
        return replace(draws, serial=None, **noisy)

    return make


@pytest.fixture
def priced():
    """Rewards for three states, with a cost, a price on switching and a discount."""
    return Rewards(
        utility=[1.0, 0.6, 0.1],
        cost={"treatment 1": 0.4},
        switch_cost=0.2,
        willingness_to_pay=10,
        discount=0.05,
    )


@pytest.fixture
def gamble():
    """Treatment 1 surely cures half. Treatment 2 cures 0.6, give or take 0.2."""
    world = random_world(1, 2, 2, seed=0)[np.zeros(400, int)]
    cure = np.column_stack([np.full(400, 0.5), np.random.default_rng(0).beta(3, 2, 400)])
    rows = np.stack([cure, 1 - cure], axis=-1)[:, None, :, None].repeat(2, axis=3)
    return replace(world, transition=rows, serial=None), Rewards(utility=[1, 0])


@pytest.fixture
def some_limits():
    """One rule of each kind, for a random world of three states and three treatments."""
    world = random_world(1, 3, 3)
    return Limits.of(
        world.bands,
        world.treatments,
        forbidden={"state 3": ["treatment 2"]},
        no_start={"state 1": ["treatment 3"]},
        no_switch=[("treatment 1", "treatment 2")],
    )
