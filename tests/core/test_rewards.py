from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from treatwise.core.draws import Draws
from treatwise.core.errors import InputError
from treatwise.core.rewards import Rewards
from treatwise.robust.evaluation import evaluate
from treatwise.robust.graphs import fixed

# The thesis's three bases (B.5.1), mixed for one patient; treatment II follows eq. 3.17.
BASES = [
    [[0.2, 0.7, 0.1], [0, 0.6, 0.4], [0, 0.22, 0.78]],
    [[0.56, 0.44, 0], [0.12, 0.72, 0.16], [0, 0.27, 0.73]],
    [[0.98, 0.02, 0], [0.02, 0.97, 0.01], [0, 0.3, 0.7]],
]
FIRST = np.tensordot([0.1, 0.1, 0.8], BASES, 1)
SECOND = 0.2 * FIRST + [0.8, 0, 0]
MONTHLY = {"utility": [1, 0.4, 0.1], "steps_per_year": 12, "willingness_to_pay": 50_000}
UNCERTAIN = Rewards(
    utility=[0.9, 0.5, -0.1],
    utility_se=[0.05, 0.1, 0.1],
    cost={"I": 100, "II": -40},
    cost_se={"I": 30, "II": 10},
    state_cost=[0, 10, 50],
    state_cost_se=[0, 0, 20],
    willingness_to_pay=1000,
)


def world(n_draws=1):
    return Draws(
        states=("H", "M", "S"),
        bands=("H", "M", "S"),
        treatments=("I", "II"),
        weight=np.ones((n_draws, 1)),
        start=np.tile([1.0, 0, 0], (n_draws, 1, 1)),
        transition=np.tile([FIRST, SECOND], (n_draws, 1, 1, 1, 1)),
    )


@pytest.mark.parametrize(("treatment", "expected"), [(0, 33_556.83), (1, 48_602.17)])
def test_a_month_earns_a_twelfth_of_a_year_of_health(treatment, expected):
    rewards = Rewards(**MONTHLY, cost={"I": 1000, "II": 2000}, discount=1.0025**12 - 1)
    payoff = rewards.payoff(world())
    # The thesis pays for the state in which a month begins.
    per_state = (payoff.leaving + payoff.arriving)[0, 0, treatment]
    matrix = payoff.discount * [FIRST, SECOND][treatment]
    total = sum(np.linalg.matrix_power(matrix, month) @ per_state for month in range(24))
    assert total[0] == pytest.approx(expected, abs=0.01)


def test_half_cycle_averages_both_ends_of_a_step():
    draws, utility = world(), np.array([1, 0.4, 0.1])
    payoff = Rewards(utility=utility, half_cycle=True).payoff(draws)
    assert payoff.expected(draws.transition)[0, 0, 0] == pytest.approx(
        (utility + FIRST @ utility) / 2
    )


@pytest.mark.parametrize("price", [0, 1000])
def test_value_is_priced_health_less_cost_in_every_draw(price):
    draws = world(20)
    rewards = Rewards(**{**vars(UNCERTAIN), "willingness_to_pay": price})
    value, health, cost = (
        rewards.payoff(draws, part).expected(draws.transition)
        for part in ("value", "health", "cost")
    )
    assert value == pytest.approx(price * health - cost)


def test_uncertain_figures_follow_beta_and_gamma_distributions():
    draws = world(4000)
    health = UNCERTAIN.payoff(draws, "health").arriving[:, 0, 0]
    cost = UNCERTAIN.payoff(draws, "cost")
    cases = [
        (health[:, 0], stats.beta(31.5, 3.5)),
        (health[:, 1], stats.beta(12, 12)),
        (1 - health[:, 2], stats.gamma(121, scale=1 / 110)),
        (cost.leaving[:, 0, 0, 0], stats.gamma(100 / 9, scale=9)),
        (-cost.leaving[:, 0, 1, 0], stats.gamma(16, scale=2.5)),
        (cost.arriving[:, 0, 0, 2], stats.gamma(6.25, scale=8)),
    ]
    for sample, distribution in cases:
        assert stats.kstest(sample, distribution.cdf).pvalue > 0.001
    assert np.abs(np.corrcoef([sample for sample, _ in cases]) - np.eye(6)).max() < 4 / 4000**0.5
    assert (cost.arriving[:, 0, 0, 1] == 10).all()


def test_a_draw_keeps_its_prices_in_any_selection():
    draws = world(50)
    whole, part = UNCERTAIN.payoff(draws), UNCERTAIN.payoff(draws[5:][[20, 3]])
    assert (part.arriving == whole.arriving[[25, 8]]).all()
    assert (part.leaving == whole.leaving[[25, 8]]).all()


def test_a_single_fit_is_priced_at_the_means():
    draws = world(50).mean()
    assert (UNCERTAIN.payoff(draws).arriving == UNCERTAIN.certain().payoff(draws).arriving).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"cost": {"III": 1}}, "'III', which is not a treatment"),
        ({"cost": {"I": 1}, "willingness_to_pay": None}, "willingness_to_pay"),
        ({"utility": [1, 0]}, "'H', 'M', 'S'"),
        ({"utility": [1, np.nan, 0]}, "'M' is nan"),
        ({"utility": None}, "no observed rewards"),
        ({"utility_se": [0.1, 0, 0]}, "below 1"),
        ({"utility_se": [0, 0.5, 0]}, "below 0.49"),
        ({"utility_se": [0, -0.1, 0]}, "0 or more"),
        ({"cost_se": {"I": 5}}, "other than 0"),
        ({"state_cost_se": [1, 1, 1]}, "no `state_cost`"),
        ({"steps_per_year": 0}, "above 0"),
        ({"discount": -0.03}, "0 or more"),
    ],
)
def test_bad_figures_are_named(change, message):
    with pytest.raises(InputError, match=message):
        Rewards(**{**MONTHLY, **change}).payoff(world())


def test_the_dead_pay_for_no_treatment():
    dying = np.array([[0.5, 0, 0.5], [0, 1, 0], [0, 0, 1]])
    draws = replace(world(), transition=np.tile(dying, (1, 1, 2, 1, 1)))
    rewards = Rewards(utility=[1, 0.5, 0], cost={"I": 100}, dead=["S"], willingness_to_pay=1)
    spent = evaluate(fixed(draws, "I", 3), draws, rewards, part="cost")
    assert spent.mean == pytest.approx(100 + 50 + 25)
