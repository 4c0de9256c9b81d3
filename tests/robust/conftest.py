from dataclasses import replace

import numpy as np
import pytest

from treatwise.core.arrays import dirichlet
from treatwise.core.rewards import Rewards
from treatwise.core.simulation import random_world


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
