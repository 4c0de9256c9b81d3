from dataclasses import replace

import numpy as np
import pytest

from treatwise.core.effects import improved, with_derived_treatment
from treatwise.core.errors import InputError
from treatwise.core.simulation import random_world


def test_one_factor_moves_a_share_to_the_best_state():
    np.testing.assert_allclose(improved(np.array([0.2, 0.7, 0.1]), 0.2), [0.84, 0.14, 0.02])


def test_a_factor_per_state_scales_each_tail():
    row = improved(np.array([0.2, 0.7, 0.1]), np.array([0.5, 0.8, 1.0]))
    np.testing.assert_allclose(row, [1 - 0.5 * 0.8, 0.4 - 0.08, 0.8 * 0.1])


def test_the_best_state_may_come_last_and_the_dead_stay_dead():
    rows = np.array([[1.0, 0.0, 0.0], [0.1, 0.7, 0.2], [0.0, 0.5, 0.5]])
    world = replace(random_world(1, 3, 1, seed=0), transition=rows[None, None, None])
    draws = with_derived_treatment(world, "new", base="treatment 1", factor=0.2, order=[2, 1, 0])
    expected = [[1, 0, 0], [0.02, 0.14, 0.84], [0, 0.1, 0.9]]
    np.testing.assert_allclose(draws.transition[0, 0, 1], expected, atol=1e-12)


def test_an_uncertain_factor_reaches_the_draws_with_its_mean_and_spread():
    world = random_world(1, 3, 1, seed=0)[np.zeros(20_000, int)]
    draws = with_derived_treatment(world, "new", base="treatment 1", factor=0.3, factor_se=0.1)
    factors = draws.transition[:, 0, 1, 1, 2] / draws.transition[:, 0, 0, 1, 2]
    assert (factors.mean(), factors.std()) == pytest.approx((0.3, 0.1), abs=0.003)


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"factor": 1.2}, "from 0 to 1"), ({"factor": 0.5, "factor_se": 0.6}, "No Beta")],
)
def test_an_impossible_factor_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        with_derived_treatment(random_world(seed=0), "new", base="treatment 1", **settings)


def test_a_derived_treatment_slows_a_disease_that_cannot_be_reversed():
    rows = np.array([[0.7, 0.3, 0.0], [0.0, 0.6, 0.4], [0.0, 0.0, 1.0]])
    world = replace(random_world(1, 3, 1, seed=0), transition=rows[None, None, None])
    well, ill, _ = world.states
    draws = with_derived_treatment(
        world, "new", base="treatment 1", factor=0.5, impossible=[(ill, well)]
    )
    expected = [[0.85, 0.15, 0], [0, 0.8, 0.2], [0, 0, 1]]
    np.testing.assert_allclose(draws.transition[0, 0, 1], expected, atol=1e-12)
