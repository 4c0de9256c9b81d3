import numpy as np
import pytest
from scipy import stats

from treatwise.core.draws import Draws
from treatwise.core.rewards import Rewards
from treatwise.robust import graphs
from treatwise.robust.evaluation import values
from treatwise.studies.economics import Economics
from treatwise.studies.leverage import information, tornado

# Everyone starts ill, and the well stay well. Two steps of half a year, with no discounting.
CURE = {"old": [0.2, 0.4], "new": [0.6, 0.3]}
REWARDS = Rewards(
    utility=[1.0, 0.5],
    steps_per_year=2,
    cost={"new": 300},
    state_cost=[0, 100],
    willingness_to_pay=10_000,
)
TWO_DRAWS = Draws(
    states=("well", "ill"),
    bands=("well", "ill"),
    treatments=tuple(CURE),
    weight=np.ones((2, 1)),
    start=np.tile([0.0, 1.0], (2, 1, 1)),
    transition=np.array(
        [[[[[1, 0], [cure[draw], 1 - cure[draw]]] for cure in CURE.values()]] for draw in (0, 1)]
    ),
)


def evaluated(rewards, part="value"):
    policies = [graphs.fixed(TWO_DRAWS, name, 2) for name in CURE]
    return values(policies, TWO_DRAWS, rewards, part=part).T


@pytest.fixture(scope="module")
def small():
    return Economics(tuple(CURE), evaluated(REWARDS, "health"), evaluated(REWARDS, "cost"), 10_000)


def test_costs_and_qalys_equal_those_worked_by_hand(small):
    # Steps ended ill: old 0.8 + 0.64 and 0.6 + 0.36; new 0.4 + 0.16 and 0.7 + 0.49.
    # Each costs 100, and takes 0.25 from the 1 QALY of a year spent well.
    eff, cost = small.to_bcea()
    assert list(eff) == list(cost) == ["old", "new"]
    assert eff.to_numpy() == pytest.approx(np.array([[0.64, 0.86], [0.76, 0.7025]]))
    assert cost.to_numpy() == pytest.approx(np.array([[144, 656], [96, 719]]))
    new = small.to_frame().loc["new"]
    assert new["extra_cost"] == pytest.approx(567.5)
    assert new["extra_health"] == pytest.approx(0.08125)
    assert new["ratio"] == pytest.approx(6984.615, abs=1e-3)
    assert new["net_benefit"] == pytest.approx(7125)


def test_acceptability_frontier_and_evpi_equal_those_worked_by_hand(small):
    # New gains 0.22 QALYs for 512 in one draw, and loses 0.0575 for 623 in the other.
    prices = [2000, 5000, 10_000]
    assert small.acceptability(prices)["new"].tolist() == [0, 0.5, 0.5]
    frontier = small.frontier(prices)
    assert frontier["strategy"].tolist() == ["old", "old", "new"]
    assert frontier["prob_best"].tolist() == [1, 0.5, 0.5]
    assert frontier["evpi"].tolist() == pytest.approx([0, 588 / 2, 1198 / 2])


def test_dominance_and_ratios_along_the_frontier():
    health, cost = np.array([[3, 1, 1.5, 1.8, 4, 2]]), np.array([[300, 0, 400, 150, 900, 250]])
    table = Economics(tuple("abcdef"), health, cost, 200).to_frame()
    assert table["status"].to_dict() == {
        "b": "efficient",
        "d": "extendedly dominated",
        "f": "extendedly dominated",
        "a": "efficient",
        "c": "dominated",
        "e": "efficient",
    }
    assert table["ratio"].dropna().to_dict() == {"a": 150, "e": 600}


def test_equal_costs_share_the_lead_when_health_is_worth_nothing():
    equal = Economics(("a", "b"), np.array([[1.0, 2.0]]), np.array([[5.0, 5.0]]), 10)
    assert equal.acceptability([0, 1]).to_numpy().tolist() == [[0.5, 0.5], [0, 1]]


def test_tornado_equals_one_way_changes_worked_by_hand():
    def reprice(rewards):
        return float(np.diff(evaluated(rewards)).mean())

    bars = tornado(np.diff(evaluated(REWARDS))[:, 0], reprice, REWARDS, TWO_DRAWS, {})
    # New avoids 0.325 steps of illness, and is ahead by 812.5 - 567.5 = 245.
    expected = {
        "Willingness to pay": [245 - 406.25, 245 + 406.25],
        "Cost of new": [245 + 120, 245 - 120],
        "Utility of ill": [245 + 81.25, 245 - 81.25],
        "Utility of well": [245 - 81.25, 245],
        "Cost of state ill": [245 - 6.5, 245 + 6.5],
        "Half-cycle correction": [245, 245 - 2600 * 0.175 / 2],
    }
    for name, ends in expected.items():
        assert bars.loc[name, ["at_low", "at_high"]].tolist() == pytest.approx(ends)
    assert bars.index[0] == "Willingness to pay"


def test_partial_information_matches_the_normal_loss_integral():
    rng = np.random.default_rng(0)
    old, new, cost = rng.normal([[0], [1], [0]], [[1], [2], [3]], (3, 40_000))
    at_means = np.column_stack([old, new])
    benefit = at_means - np.outer(cost, [0, 1])
    found = information(benefit, at_means, {"old": old, "new": new}, {"Costs": cost[:, None]})

    def loss(sd):
        return sd * stats.norm.pdf(1 / sd) - stats.norm.sf(1 / sd)

    spread = {
        "Everything": 14**0.5,
        "The fitted model": 5**0.5,
        "Costs": 3,
        "Response to old": 1,
        "Response to new": 2,
    }
    for name, sd in spread.items():
        assert found[name] == pytest.approx(loss(sd), abs=3 * sd / 40_000**0.5)
