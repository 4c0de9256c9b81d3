"""The steps of follow-up at which patients begin to move differently."""

from collections.abc import Sequence

import numpy as np

from treatwise.core.arrays import Floats, Ints, ranges
from treatwise.core.cohort import Cohort
from treatwise.core.draws import Draws
from treatwise.core.errors import InputError
from treatwise.core.limits import TIMED_TREATMENTS
from treatwise.inference.tilts import STRENGTHS, Moves, evidence_of_tilt

BREAK_COST = 5.0
"""The log Bayes factor that a break must earn."""
MOST_PERIODS, MOST_SLICES = 12, 64
MOST_CELLS = 40_000_000
"""Transition probabilities over all draws and periods. A larger model gets fewer periods."""
LAST_SHARE = 0.25
"""The last period is carried on for ever, so it must hold this share of the moves."""


def check_breaks(breaks: Sequence[int], cohort: Cohort, n_treatments: int) -> None:
    TIMED_TREATMENTS.check(n_treatments * (len(breaks) + 1), "`breaks` makes", "Give fewer.")
    last = int(cohort.last_visit.max(initial=0))
    if [step for step in range(1, last) if step in breaks] != list(breaks):
        raise InputError(
            f"`breaks` is {list(breaks)}, and the last visit is at step {last}. Give whole model "
            "steps in rising order, after the first visit (step 0) and before the last."
        )


def find_breaks(draws: Draws, cohort: Cohort, n_treatments: int) -> tuple[int, ...]:
    """The breaks with the best evidence; none unless moves clearly change over follow-up."""
    most = min(MOST_PERIODS, MOST_CELLS // draws.transition.size)
    candidates = _candidates(cohort, n_treatments)
    if most < 2 or not len(candidates):
        return ()
    moves = Moves.of(draws, cohort, tuple(candidates.tolist()))
    seen, average = (each.sum(axis=(0, 2)) for each in (moves.seen, moves.average))
    # The evidence for one period from each slice up to each later one: (strength, first, end).
    spans = np.full((len(STRENGTHS), len(seen), len(seen) + 1), -np.inf)
    for first in range(len(seen)):
        totals = (each[first:].cumsum(axis=0) for each in (seen, average))
        spans[:, first, first + 1 :] = evidence_of_tilt(*totals)
    evidence, firsts = max(_best_partition(each, most) for each in spans)
    return tuple(candidates[np.array(firsts[1:], int) - 1].tolist()) if evidence > 0 else ()


def _candidates(cohort: Cohort, n_treatments: int) -> Ints:
    """The steps at which a period may begin: all, or else the first and an even spread."""
    steps = ranges(np.zeros(len(cohort), int), np.maximum(cohort.last_visit, 0))
    slices = min(MOST_SLICES, TIMED_TREATMENTS.most // n_treatments)
    if not steps.any() or slices < 2:
        return np.zeros(0, int)
    last = int(np.quantile(steps, 1 - LAST_SHARE, method="lower"))
    return np.unique(np.linspace(1, last, min(last, slices - 1)).round().astype(int))


def _best_partition(spans: Floats, most: int) -> tuple[float, tuple[int, ...]]:
    """The evidence for the best `most` periods or fewer, and the slice that begins each."""
    best, firsts = spans[0], [(0,)] * spans.shape[1]
    found = [(float(best[-1]), firsts[-1])]
    for _ in range(1, most):
        options = best[:-1, None] + spans - BREAK_COST
        best = options.max(axis=0)
        firsts = [(*firsts[last], last) for last in options.argmax(axis=0).tolist()]
        found.append((float(best[-1]), firsts[-1]))
    return max(found)
