from functools import partial
from itertools import pairwise

import numpy as np
import pytest
from scipy import stats

from treatwise.inference import changes
from treatwise.inference.permutation import swapped_records
from treatwise.inference.trajectories import Trajectories
from treatwise.inference.trajectory_simulation import simulate_trajectories


@pytest.fixture(scope="module")
def table():
    return simulate_trajectories(300, lag=0).round({"mood": 0, "ideation": 0})


def records_of(table):
    return [
        Trajectories.from_visits(table.patient, table.day, table[c]) for c in table.columns[2:4]
    ]


def test_joint_changes_equal_scipy_on_changes_made_by_hand(table):
    by_patient = table.groupby("patient")[["day", "mood", "ideation"]]
    moves = by_patient.diff().query("7 <= day < 35")
    expected = {2: moves.div(moves.day / 14, axis=0)}
    since = table[["day", "mood", "ideation"]] - by_patient.transform("first")
    for steps in (6, 12, 18):
        expected[steps] = since[(since.day - 14 * steps).abs() <= 21].groupby(table.patient).mean()

    found = changes.joint_changes(*records_of(table), 14, np.random.default_rng(0))
    for steps, pairs in expected.items():
        actual = found[steps]
        np.testing.assert_allclose([actual.x, actual.y], [pairs.mood, pairs.ideation], atol=1e-12)
        line = stats.linregress(pairs.mood, pairs.ideation)
        assert (actual.spearman, actual.p_value) == pytest.approx(
            tuple(stats.spearmanr(pairs.mood, pairs.ideation))
        )
        assert (actual.slope, actual.intercept, actual.r_squared) == pytest.approx(
            (line.slope, line.intercept, line.rvalue**2)
        )
    assert found[12].permutation_p == 0.01


def test_reference_equals_scipy_on_the_shuffled_pairs():
    rng = np.random.default_rng(1)
    x, y, order = rng.integers(5, size=40) / 1, rng.normal(size=40), rng.permutation(40)
    found = changes.associate(x, y, lambda: order)
    assert found.spearman_reference[0] == pytest.approx(stats.spearmanr(x, y[order]).statistic)
    assert found.slope_reference[1] == pytest.approx(stats.linregress(x, y[order]).slope)


def test_too_few_pairs_give_no_figure():
    shuffle = partial(np.arange, 5)
    assert changes.associate(np.arange(5.0), np.arange(5.0), shuffle) is None


def test_a_shared_first_visit_is_not_mistaken_for_early_response(table):
    rng = np.random.default_rng(2)
    noise = Trajectories.from_visits(table.patient, table.day, rng.normal(size=len(table)))
    found = changes.early_and_late(noise, 14, rng)[6]
    assert found.p_value < 1e-6
    assert found.permutation_p > 0.05


def test_steady_individual_slopes_make_early_change_follow_late(table):
    rng = np.random.default_rng(3)
    score = rng.normal(size=301)[table.patient] * table.day / 14 + rng.normal(size=len(table))
    sloping = Trajectories.from_visits(table.patient, table.day, score)
    assert changes.early_and_late(sloping, 14, rng)[6].permutation_p == 0.01


def test_opposite_patterns_equal_a_count_by_hand(table):
    patterns, _ = changes.opposite_changes(*records_of(table), (2, 4), 1, np.random.default_rng(4))
    for row, threshold in zip(patterns, (2, 4), strict=True):
        for position, (_, visits) in zip(row, table.groupby("patient"), strict=True):
            moves = [b - a for a, b in pairwise(visits[["mood", "ideation"]].to_numpy())]
            up = any(first >= threshold and second <= -1 for first, second in moves)
            down = any(first <= -threshold and second >= 1 for first, second in moves)
            assert position == {(1, 0): 0, (0, 1): 1, (1, 1): 2, (0, 0): 3}[up, down]


def test_large_counts_get_the_chi_square_test():
    counts = np.array([[30, 20], [25, 45], [0, 0]])
    found = changes.homogeneity(counts, np.random.default_rng(5))
    expected = stats.chi2_contingency(counts[:2], correction=False)
    assert found == changes.Homogeneity(expected.statistic, 1, expected.pvalue, permuted=False)


def test_small_counts_get_the_exact_p_value():
    # With equal margins, the chi-square statistic orders tables as Fisher's test does.
    counts = np.array([[6, 2], [2, 6]])
    found = changes.homogeneity(counts, np.random.default_rng(6))
    assert found.permuted
    assert found.p_value == pytest.approx(stats.fisher_exact(counts).pvalue, abs=0.012)


def test_one_occupied_row_has_nothing_to_test():
    assert changes.homogeneity(np.array([[3, 4], [0, 0]]), np.random.default_rng(7)) is None


def test_records_are_swapped_whole_and_only_with_their_equals():
    lengths, rng = np.array([2, 1, 0, 2]), np.random.default_rng(8)
    orders = {tuple(swapped_records(lengths, rng)) for _ in range(30)}
    assert orders == {(0, 1, 2, 3, 4), (3, 4, 2, 0, 1)}
