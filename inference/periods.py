"""Periods of follow-up in which patients move differently, in every class and arm alike.

A fit gives each move's chance on average over time. A period multiplies its odds by a *tilt*. The
prior on a period's moves is Dirichlet round what the average predicts for the patients who are
there at the time, so a changing mix of classes or treatments is not taken for a change in time.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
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
ROUNDS, TOLERANCE = 50, 1e-3
TINY = 1e-9


@dataclass(frozen=True, eq=False)
class Periods:
    """The `breaks` between periods, and their `tilt`: (class, period, state, next_state).

    counts  the moves, with the prior's, behind the part that classes share and behind their own
    """

    breaks: tuple[int, ...]
    tilt: Floats
    counts: tuple[Floats, ...]

    @classmethod
    def of(cls, draws: Draws, cohort: Cohort, breaks: Sequence[int]) -> Self:
        """Estimate the tilts by EM, holding `draws` as they are.

        Each latent class departs from a shared tilt as far as the evidence supports.
        """
        few = replace(_few(draws), breaks=tuple(breaks))
        records, by_class = records_for(few, cohort), draws.n_classes > 1 and not draws.mixed
        shared = own = np.ones((1, len(breaks) + 1, *draws.transition.shape[-2:]))
        for _ in range(ROUNDS):
            moves = _Moves.of(few, records, shared * own)
            pooled = [each.sum(axis=0, keepdims=True) for each in (moves.seen, moves.under(1.0))]
            counts = [_shrunk(*pooled)]
            steps = [_ratio(counts[0], moves.under(shared).sum(axis=0))]
            shared = shared * steps[0]
            if by_class:
                counts.append(_shrunk(moves.seen, moves.under(shared)))
                steps.append(_ratio(counts[1], moves.under(shared * own)))
                own = own * steps[1]
            if all(
                (np.log(s) ** 2 * n).max() < TOLERANCE for s, n in zip(steps, counts, strict=True)
            ):
                break
        return cls(tuple(breaks), shared * own, tuple(counts))

    def applied(self, draws: Draws, seed: Seed = 0) -> Draws:
        """Give each draw tilts of its own.

        The draws already doubt how common a move is over all. What is drawn here is how it is
        shared out between the periods.
        """
        rng = np.random.default_rng(seed)
        tilt = self.tilt * np.ones((*draws.weight.shape, 1, 1, 1))
        for counts in self.counts:
            # Half a move more keeps a rare move from being ruled out in any period.
            by_period = np.moveaxis(counts + 0.5, 1, -1)
            shares = dirichlet(rng, np.broadcast_to(by_period, (len(draws), *by_period.shape)))
            tilt *= np.moveaxis(shares / normalised(by_period), -1, 2)
        return replace(draws, breaks=self.breaks, tilt=tilt)


@dataclass(frozen=True, eq=False)
class _Moves:
    """The expected moves in a cohort's records, averaged over a few `draws`.

    made  (draw, class, period, treatment, state, next_state)
    """

    draws: Draws
    made: Floats

    @classmethod
    def of(cls, draws: Draws, records: Records, tilt: Floats | float) -> Self:
        counts = expected_counts(records, _tilted(draws, tilt))[0].transition
        by_period = (*draws.weight.shape, -1, *draws.transition.shape[2:])
        return cls(draws, counts.reshape(by_period) / len(draws))

    @cached_property
    def seen(self) -> Floats:
        """(class, period, state, next_state)"""
        return np.asarray(self.made.sum(axis=(0, 3)))

    def under(self, tilt: Floats | float) -> Floats:
        """The moves that the same patients would make under `tilt`, shaped like `seen`."""
        chances = _tilted(self.draws, tilt).timed_transition.reshape(self.made.shape)
        return np.asarray(np.einsum("dkpas,dkpast->kpst", self.made.sum(axis=-1), chances))


def find_breaks(draws: Draws, cohort: Cohort) -> tuple[int, ...]:
    """The breaks with the best evidence; none unless moves clearly change over follow-up."""
    few = _few(draws)
    most = min(MOST_PERIODS, POSTERIOR.most // (len(draws) * few.transition[0].size))
    candidates = _candidates(cohort, few)
    if most < 2 or not len(candidates):
        return ()
    sliced = replace(few, breaks=tuple(candidates.tolist()))
    moves = _Moves.of(sliced, records_for(sliced, cohort), 1.0)
    seen, average = moves.seen.sum(axis=0), moves.under(1.0).sum(axis=0)
    # The evidence for one period from each slice up to each later one: (strength, first, end).
    spans = np.full((len(STRENGTHS), len(seen), len(seen) + 1), -np.inf)
    for first in range(len(seen)):
        totals = (each[first:].cumsum(axis=0) for each in (seen, average))
        spans[:, first, first + 1 :] = _evidence(*totals)
    evidence, firsts = max(_best_partition(each, most) for each in spans)
    return tuple(candidates[np.array(firsts[1:], int) - 1].tolist()) if evidence > 0 else ()


def _few(draws: Draws) -> Draws:
    n_classes = as_classes(draws[0]).n_classes
    return as_classes(draws.thinned(max(CLASS_DRAWS // n_classes, 2)))


def _tilted(draws: Draws, tilt: Floats | float) -> Draws:
    shape = (*draws.weight.shape, len(draws.breaks) + 1, *draws.transition.shape[-2:])
    return replace(draws, tilt=np.broadcast_to(tilt, shape))


def _candidates(cohort: Cohort, draws: Draws) -> Ints:
    """The steps at which a period may begin: all, or else the first and an even spread."""
    steps = ranges(np.zeros(len(cohort), int), np.maximum(cohort.last_visit, 0))
    slices = min(MOST_SLICES, TIMED_TREATMENTS.most // len(draws.treatments))
    if not steps.any() or slices < 2:
        return np.zeros(0, int)
    last = int(np.quantile(steps, 1 - LAST_SHARE, method="lower"))
    return np.unique(np.linspace(1, last, min(last, slices - 1)).round().astype(int))


def _shrunk(seen: Floats, predicted: Floats) -> Floats:
    """Add to `seen` as many moves like `predicted` as the evidence favours."""
    rows = (each.reshape(1, -1, seen.shape[-1]) for each in (seen, predicted))
    return seen + STRENGTHS[_evidence(*rows).argmax()] * normalised(predicted)


def _ratio(wanted: Floats, present: Floats) -> Floats:
    return (normalised(wanted) + TINY) / (normalised(present) + TINY)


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
