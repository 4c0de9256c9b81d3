"""How two scores change between raw visits (Gong 2019, section 2.3.2 and appendix A.1.1).

Where a function takes two scores, they hold the same visits of the same patients.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import stats

from treatwise.core.arrays import Bools, Floats, Ints
from treatwise.inference.permutation import (
    N_PERMUTATIONS,
    limits,
    p_value,
    shuffled_within,
    swapped_records,
)
from treatwise.inference.trajectories import Trajectories

SHORT_TERM = 2
"""In steps: the thesis's one month, in periods of two weeks."""
LONG_TERMS = (6, 12, 18)
"""In steps: about the thesis's three, six and nine months."""
LEAST_PAIRS = 20
PATTERNS = ("first up, second down", "first down, second up", "both", "neither")
N_TABLES = 9_999


@dataclass(frozen=True, eq=False)
class Association:
    """Spearman's correlation of pairs, and the least-squares line of `y` on `x`.

    `p_value` is the textbook one, for independent pairs. `permutation_p` and the references (the
    middle 95% of the permutations) allow for the way in which the pairs were made.
    """

    x: Floats
    y: Floats
    spearman: float
    p_value: float
    slope: float
    intercept: float
    r_squared: float
    spearman_reference: tuple[float, float]
    slope_reference: tuple[float, float]
    permutation_p: float


@dataclass(frozen=True)
class Homogeneity:
    """Equation A.1. With any expected count under five, the p-value comes from permutations."""

    statistic: float
    degrees_of_freedom: int
    p_value: float
    permuted: bool


def neighbours(records: Trajectories) -> Bools:
    """Mark each visit but the very last that is followed by one of the same patient."""
    return np.diff(records.owner) == 0


def short_term_rates(records: Trajectories, step: float) -> Trajectories:
    """The change per step between neighbouring visits that are about `SHORT_TERM` steps or less.

    Visits under half a step apart are passed over, since their rate would be all noise.
    """
    gaps = np.diff(records.time) / step
    close = neighbours(records) & (gaps >= 0.5) & (gaps < SHORT_TERM + 0.5)
    rates = np.diff(records.score)[close] / gaps[close]
    return replace(records.where(np.append(close, False)[: len(records.time)]), score=rates)


def change_since_first(records: Trajectories, start: float, stop: float) -> Floats:
    """Each patient's mean score `start` to `stop` after their first visit, less that visit's."""
    first = records.offsets[records.owner]
    elapsed = records.time - records.time[first]
    changes = replace(records, score=records.score - records.score[first])
    window = changes.where((elapsed >= start) & (elapsed <= stop))
    return window.average(window.score)


def long_terms(records: Trajectories, step: float) -> list[int]:
    """`LONG_TERMS`; but where a schedule all but misses one, the best attended time nearby.

    The last may move to any later time.
    """
    elapsed = np.rint((records.time - records.time[records.offsets[records.owner]]) / step)
    attended = np.bincount(elapsed.astype(int), minlength=LONG_TERMS[-1] + 4)
    seen = np.convolve(attended, [1, 1, 1], "same")
    terms = []
    for term in LONG_TERMS:
        nearby = np.arange(term - 2, len(seen) if term == LONG_TERMS[-1] else term + 4)
        best = nearby[seen[nearby].argmax()]
        terms.append(int(best) if seen[best] > max(2 * seen[term], LEAST_PAIRS) else term)
    return terms


def long_term_change(records: Trajectories, step: float, steps: int) -> Floats:
    """The change by `steps` after the first visit, give or take one whole step; NaN if unseen."""
    return change_since_first(records, (steps - 1.5) * step, (steps + 1.5) * step)


def associate(x: Floats, y: Floats, shuffle: Callable[[], Ints]) -> Association | None:
    """Relate `y` to `x`, and to `x` again in orders drawn by `shuffle`. None with too few pairs."""
    if len(x) < LEAST_PAIRS or np.ptp(x) == 0 or np.ptp(y) == 0:
        return None
    spearman, line = stats.spearmanr(x, y), stats.linregress(x, y)
    ranks_x, ranks_y = stats.zscore(stats.rankdata([x, y], axis=1), axis=1) / np.sqrt(len(x))
    leverage = (x - x.mean()) / (len(x) * x.var())
    orders = (shuffle() for _ in range(N_PERMUTATIONS))
    correlations, slopes = np.transpose([(ranks_x @ ranks_y[o], leverage @ y[o]) for o in orders])
    rho = float(spearman.statistic)
    return Association(
        x=x,
        y=y,
        spearman=rho,
        p_value=float(spearman.pvalue),
        slope=float(line.slope),
        intercept=float(line.intercept),
        r_squared=float(line.rvalue**2),
        spearman_reference=tuple(limits(correlations)),
        slope_reference=tuple(limits(slopes)),
        permutation_p=min(2 * p_value(rho, correlations), 2 * p_value(-rho, -correlations), 1.0),
    )


def joint_changes(
    first: Trajectories, second: Trajectories, step: float, rng: np.random.Generator
) -> dict[int, Association | None]:
    """The second score's change against the first's (table 2.2), by the steps that it spans."""
    rates = short_term_rates(first, step), short_term_rates(second, step)
    shuffle = partial(swapped_records, rates[0].lengths, rng)
    found = {SHORT_TERM: associate(rates[0].score, rates[1].score, shuffle)}
    for steps in long_terms(first, step):
        x, y = long_term_change(first, step, steps), long_term_change(second, step, steps)
        seen = ~np.isnan(x)
        found[steps] = associate(x[seen], y[seen], partial(rng.permutation, seen.sum()))
    return found


def early_and_late(
    records: Trajectories, step: float, rng: np.random.Generator
) -> dict[int, Association | None]:
    """One score's short-term change against its long-term change, by the long term's steps.

    Both start from the first visit, whose noise alone correlates them. So the reference swaps
    changes only within fives of patients who started at about the same score.
    """
    early = change_since_first(records, 0.5 * step, (SHORT_TERM + 0.5) * step)
    found = {}
    for steps in long_terms(records, step):
        late = long_term_change(records, step, steps)
        seen = np.flatnonzero(~np.isnan(early + late))
        seen = seen[np.argsort(records.score[records.offsets[seen]], kind="stable")]
        shuffle = partial(shuffled_within, np.arange(len(seen)) // 5, rng)
        found[steps] = associate(late[seen], early[seen], shuffle)
    return found


def opposite_changes(
    first: Trajectories,
    second: Trajectories,
    thresholds: Sequence[float],
    second_threshold: float,
    rng: np.random.Generator,
) -> tuple[Ints, Floats]:
    """Which of `PATTERNS` each patient shows between neighbouring visits (table 2.3).

    Returns positions (threshold, patient), and the reference for the number of patients with each
    pattern (low and high, threshold, pattern). A change counts when it reaches its threshold.
    """
    paired = neighbours(first)
    owner = first.owner[:-1][paired]
    lengths = np.bincount(owner, minlength=len(first))

    def direction(records: Trajectories, threshold: float) -> Ints:
        change = np.diff(records.score)[paired]
        return np.asarray(np.sign(change) * (np.abs(change) >= threshold * (1 - 1e-9)), np.int8)

    def patterns(others: Ints) -> Ints:
        shown = np.zeros((len(thresholds), 2, len(first)), bool)
        for row, moves in zip(shown, firsts, strict=True):
            opposed = np.flatnonzero(moves * others < 0)
            row[(moves[opposed] < 0).astype(int), owner[opposed]] = True
        return np.asarray((shown[:, 0] + 2 * shown[:, 1] - 1) % len(PATTERNS))

    firsts = [direction(first, threshold) for threshold in thresholds]
    seconds = direction(second, second_threshold)
    counts = [
        pattern_counts(patterns(seconds[swapped_records(lengths, rng)]))
        for _ in range(N_PERMUTATIONS)
    ]
    return patterns(seconds), limits(np.array(counts))


def pattern_counts(patterns: Ints) -> Ints:
    """The number of patients with each pattern: (threshold, pattern)."""
    return np.array([np.bincount(row, minlength=len(PATTERNS)) for row in patterns])


def homogeneity(table: Ints, rng: np.random.Generator) -> Homogeneity | None:
    """Test whether a table's rows share one distribution. None if under 2 by 2 is occupied."""
    table = table[table.any(axis=1)][:, table.any(axis=0)]
    if min(table.shape) < 2:
        return None
    test = stats.chi2_contingency(table, correction=False)
    statistic, expected = float(test.statistic), test.expected_freq
    if expected.min() >= 5:
        return Homogeneity(statistic, int(test.dof), float(test.pvalue), permuted=False)
    tables = stats.random_table(table.sum(axis=1), table.sum(axis=0)).rvs(
        N_TABLES, random_state=rng
    )
    reference = ((tables - expected) ** 2 / expected).sum(axis=(1, 2))
    return Homogeneity(statistic, int(test.dof), p_value(statistic, reference), permuted=True)
