"""Periods of follow-up in which patients move differently, in every class and arm alike.

A fit gives each move's chance on average over time. A period multiplies its odds by a *tilt*. The
prior on a period's moves is Dirichlet round what the average predicts for the patients who are
there at the time, so a changing mix of classes or treatments is not taken for a change in time.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import gammaln

from treatwise.core.arrays import Floats, Ints, Seed, dirichlet, normalised, ranges
from treatwise.core.cohort import Cohort
from treatwise.core.conditioning import records_for
from treatwise.core.draws import Draws
from treatwise.core.limits import POSTERIOR, TIMED_TREATMENTS
from treatwise.core.mixtures import as_classes
from treatwise.core.records import Records
from treatwise.inference.counts import expected_counts

STRENGTHS = (10.0, 30.0, 100.0, 300.0, 1000.0)
"""How many moves from each state the average may be worth to a period. The evidence picks one."""
BREAK_COST = 5.0
"""The log Bayes factor that a break must earn."""
MOST_PERIODS, MOST_SLICES = 12, 64
LAST_SHARE = 0.25
"""The last period is carried on for ever, so it must hold this share of the moves."""
CLASS_DRAWS = 32
"""Moves are counted in about this many classes of a few draws."""
ROUNDS, TOLERANCE = 50, 0.01
TINY = 1e-9


@dataclass(frozen=True, eq=False)
class Periods:
    """The `breaks` between periods, with each one's tilt: (period, state, next_state).

    counts  the moves behind each tilt, with the prior's
    """

    breaks: tuple[int, ...]
    tilt: Floats
    counts: Floats

    @classmethod
    def of(cls, draws: Draws, cohort: Cohort, breaks: Sequence[int]) -> Self:
        """Estimate the tilts by EM, holding `draws` as they are."""
        few = _untilted(_few(draws), breaks)
        records, tilt = records_for(few, cohort), np.ones(_shape(few))
        for _ in range(ROUNDS):
            tilted = replace(few, tilt=np.broadcast_to(tilt, (len(few), *tilt.shape)))
            seen, average, fitted = _moves(tilted, records)
            evidence = _evidence(seen, average).sum(axis=1)
            counts = seen + STRENGTHS[evidence.argmax()] * normalised(average)
            step = (normalised(counts) + TINY) / (normalised(fitted) + TINY)
            tilt *= step
            if (np.abs(np.log(step)) * np.sqrt(counts)).max() < TOLERANCE:
                break
        return cls(tuple(breaks), tilt, counts)

    def applied(self, draws: Draws, seed: Seed = 0) -> Draws:
        """Give each draw tilts of its own.

        The draws already doubt how common a move is over all. What is drawn here is how it is
        shared out between the periods.
        """
        # Half a move more keeps a rare move from being ruled out in any period.
        counts = np.moveaxis(self.counts + 0.5, 0, -1)
        rng = np.random.default_rng(seed)
        shares = dirichlet(rng, np.broadcast_to(counts, (len(draws), *counts.shape)))
        tilt = self.tilt * np.moveaxis(shares / normalised(counts), -1, 1)
        return replace(draws, breaks=self.breaks, tilt=np.ascontiguousarray(tilt))


def find_breaks(draws: Draws, cohort: Cohort) -> tuple[int, ...]:
    """The breaks with the best evidence; none unless moves clearly change over follow-up."""
    few = _few(draws)
    most = min(MOST_PERIODS, POSTERIOR.most // (len(draws) * few.transition[0].size))
    candidates = _candidates(cohort, few)
    if most < 2 or not len(candidates):
        return ()
    sliced = _untilted(few, candidates.tolist())
    seen, average, _ = _moves(sliced, records_for(sliced, cohort))
    # The evidence for one period from each slice up to each later one: (strength, first, end).
    spans = np.full((len(STRENGTHS), len(seen), len(seen) + 1), -np.inf)
    for first in range(len(seen)):
        totals = (moves[first:].cumsum(axis=0) for moves in (seen, average))
        spans[:, first, first + 1 :] = _evidence(*totals)
    evidence, firsts = max(_best_partition(each, most) for each in spans)
    return tuple(candidates[np.array(firsts[1:], int) - 1].tolist()) if evidence > 0 else ()


def _few(draws: Draws) -> Draws:
    n_classes = as_classes(draws[0]).n_classes
    return as_classes(draws.thinned(max(CLASS_DRAWS // n_classes, 2)))


def _shape(draws: Draws) -> tuple[int, int, int]:
    return len(draws.breaks) + 1, len(draws.states), len(draws.states)


def _untilted(draws: Draws, breaks: Sequence[int]) -> Draws:
    draws = replace(draws, breaks=tuple(breaks))
    return replace(draws, tilt=np.ones((len(draws), *_shape(draws))))


def _candidates(cohort: Cohort, draws: Draws) -> Ints:
    """The steps at which a period may begin: all, or else the first and an even spread."""
    steps = ranges(np.zeros(len(cohort), int), np.maximum(cohort.last_visit, 0))
    slices = min(MOST_SLICES, TIMED_TREATMENTS.most // len(draws.treatments))
    if not steps.any() or slices < 2:
        return np.zeros(0, int)
    last = int(np.quantile(steps, 1 - LAST_SHARE, method="lower"))
    return np.unique(np.linspace(1, last, min(last, slices - 1)).round().astype(int))


def _moves(draws: Draws, records: Records) -> tuple[Floats, Floats, Floats]:
    """The moves made in each period, then those that the average and the tilts predict there."""
    by_period = (*draws.weight.shape, len(draws.breaks) + 1, *draws.transition.shape[2:])
    made = expected_counts(records, draws)[0].transition.reshape(by_period) / len(draws)
    present = made.sum(axis=-1)
    return (
        made.sum(axis=(0, 1, 3)),
        np.einsum("dkpas,dkast->pst", present, draws.transition),
        np.einsum("dkpas,dkpast->pst", present, draws.timed_transition.reshape(by_period)),
    )


def _evidence(seen: Floats, average: Floats) -> Floats:
    """The log Bayes factor for a tilt, against none: (strength, period)."""
    chances, strength = normalised(average) + TINY, np.array(STRENGTHS)[:, None, None]
    prior = strength[..., None] * chances
    by_move = gammaln(prior + seen) - gammaln(prior) - seen * np.log(chances)
    by_state = gammaln(strength) - gammaln(strength + seen.sum(axis=-1))
    return np.asarray(by_move.sum(axis=(2, 3)) + by_state.sum(axis=2))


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
