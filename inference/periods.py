"""Periods of follow-up in which patients move differently, in every class and arm alike.

A fit gives each move's chance on average over time. A period multiplies its odds by a *tilt*. The
prior on a period's moves is Dirichlet round what the average predicts for the patients who are
there at the time, so a changing mix of classes or treatments is not taken for a change in time.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np
from scipy.special import gammaln

from treatwise.core.arrays import Floats, Ints, Seed, normalised, ranges
from treatwise.core.cohort import Cohort
from treatwise.core.conditioning import records_for
from treatwise.core.draws import Draws, Fit
from treatwise.core.errors import InputError
from treatwise.core.limits import TIMED_TREATMENTS
from treatwise.core.mixtures import as_classes
from treatwise.core.records import Records
from treatwise.inference.counts import expected_counts
from treatwise.inference.selection import manageable

type Breaks = Sequence[int] | Literal["auto"]

STRENGTHS = (10.0, 30.0, 100.0, 300.0, 1000.0)
"""How many moves from each state the average may be worth to a period. The evidence picks one."""
BREAK_COST = 5.0
"""The log Bayes factor that a break must earn."""
MOST_PERIODS, MOST_SLICES = 12, 64
MOST_CELLS = 40_000_000
"""Transition probabilities over all draws and periods. A larger model gets fewer periods."""
LAST_SHARE = 0.25
"""The last period is carried on for ever, so it must hold this share of the moves."""
CLASS_DRAWS = 32
"""Moves are counted in about this many classes of a few draws."""
ROUNDS, TOLERANCE, RAKED = 40, 0.02, 1e-3
FEW_MOVES = 10
TINY = 1e-9


def with_periods(fit: Fit, cohort: Cohort, breaks: Breaks = "auto", *, seed: Seed = 0) -> Draws:
    """The draws of `fit`, with moves that change over follow-up as they do in `cohort`.

    breaks  the steps at which a new period begins; "auto" finds any that the records show clearly
    """
    draws, rng = replace(fit.draws, breaks=(), period_transition=None), np.random.default_rng(seed)
    if breaks != "auto":
        check_breaks(breaks, cohort, len(draws.treatments))
    periods = Periods.of(draws, cohort, breaks, rng)
    return draws if periods is None else periods.applied(draws, rng)


def check_breaks(breaks: Sequence[int], cohort: Cohort, n_treatments: int) -> None:
    TIMED_TREATMENTS.check(n_treatments * (len(breaks) + 1), "`breaks` makes", "Give fewer.")
    last = int(cohort.last_visit.max())
    if [step for step in range(1, last) if step in breaks] != list(breaks):
        raise InputError(
            f"`breaks` is {list(breaks)}, and the last visit is at step {last}. Give whole model "
            "steps in rising order, after the first visit (step 0) and before the last."
        )


@dataclass(frozen=True, eq=False)
class Periods:
    """The `breaks` between periods. Arrays broadcast against a draw's `period_transition`.

    tilt    what each period multiplies the odds of each move by
    shares  of the moves from each row, the share that each period holds
    moves   (period, state, next_state): how many were made, with unseen ones as expectations
    counts  the moves, with the prior's, behind the tilt that classes share and behind their own
    """

    breaks: tuple[int, ...]
    tilt: Floats
    shares: Floats
    moves: Floats
    counts: tuple[Floats, ...]

    @classmethod
    def of(cls, draws: Draws, cohort: Cohort, breaks: Breaks, seed: Seed = 0) -> Self | None:
        """Estimate the tilts by EM, holding `draws` as they are. None if there is one period.

        Each latent class departs from a shared tilt as far as the evidence supports.
        """
        cohort = manageable(cohort, np.random.default_rng(seed))
        breaks = tuple(map(int, find_breaks(draws, cohort) if breaks == "auto" else breaks))
        if not breaks:
            return None
        moves = _Moves.of(draws, cohort, breaks)
        shared = own = np.ones((1, len(breaks) + 1, 1, *draws.transition.shape[-2:]))
        before = average = moves.under(shared)
        for _ in range(ROUNDS):
            counts = [_shrunk(_pooled(moves.seen), _pooled(average))]
            shared = _nudged(shared, counts[0], _pooled(moves.under(shared)))
            if draws.n_classes > 1 and not draws.mixed:
                counts.append(_shrunk(moves.seen, moves.under(shared)))
                own = _nudged(own, counts[1], moves.under(shared * own))
            moves = moves.recounted(shared * own)
            average, fitted = moves.under(np.ones(shared.shape)), moves.under(shared * own)
            if np.abs(np.sqrt(fitted) - np.sqrt(before)).max() < TOLERANCE:
                break
            before = fitted
        return cls(breaks, shared * own, moves.shares, moves.seen.sum(axis=(0, 2)), tuple(counts))

    @property
    def leaving(self) -> Floats:
        """The share of moves from each state that left it, or NaN if few: (period, state)."""
        shares = 1 - np.diagonal(normalised(self.moves), axis1=1, axis2=2)
        return np.where(self.moves.sum(axis=-1) < FEW_MOVES, np.nan, shares)

    def applied(self, draws: Draws, seed: Seed = 0) -> Draws:
        """Give each draw periods of its own, whose tilts are as unsure as their moves are few."""
        rng, tilt = np.random.default_rng(seed), self.tilt
        for counts in self.counts:
            # One move more keeps a rare move from being all but ruled out in any period.
            tilt = tilt * rng.gamma(counts + 1, 1 / (counts + 1), (len(draws), *counts.shape))
        return _spread(replace(draws, breaks=self.breaks), tilt, self.shares)


@dataclass(frozen=True, eq=False)
class _Moves:
    """The moves to expect in `records`, averaged over a few `draws`.

    made  (draw, class, period, treatment, state, next_state), in the classes of `as_classes`
    """

    draws: Draws
    records: Records
    made: Floats

    @classmethod
    def of(cls, draws: Draws, cohort: Cohort, breaks: tuple[int, ...]) -> Self:
        """As expected if the periods did not differ."""
        few = draws.thinned(max(CLASS_DRAWS // as_classes(draws[0]).n_classes, 2))
        alike = few.transition[:, :, None].repeat(len(breaks) + 1, axis=2)
        few = replace(few, breaks=breaks, period_transition=alike)
        return cls._counted(few, records_for(as_classes(few), cohort))

    @classmethod
    def _counted(cls, draws: Draws, records: Records) -> Self:
        classes = as_classes(draws)
        counts = expected_counts(records, classes)[0].transition / len(draws)
        by_period = (*classes.weight.shape, -1, *draws.transition.shape[2:])
        return cls(draws, records, counts.reshape(by_period))

    def recounted(self, tilt: Floats) -> Self:
        return self._counted(_spread(self.draws, tilt, self.shares), self.records)

    @cached_property
    def seen(self) -> Floats:
        """(class, period, 1, state, next_state)"""
        return np.asarray(self.made.sum(axis=0).sum(axis=2, keepdims=True))

    @cached_property
    def shares(self) -> Floats:
        """As in `Periods`. A row with no moves takes the shares of all rows together."""
        present = self.made.sum(axis=0).sum(axis=-1, keepdims=True)
        present = _pooled(present) if self.draws.mixed else present
        present = present + present.sum(axis=(0, 2, 3), keepdims=True) / present.sum()
        return np.asarray(present / present.sum(axis=1, keepdims=True))

    def under(self, tilt: Floats) -> Floats:
        """The moves that the same patients would make under `tilt`, shaped like `seen`."""
        chances = as_classes(_spread(self.draws, tilt, self.shares)).period_transition
        assert chances is not None
        return np.asarray(np.einsum("dkpas,dkpast->kpst", self.made.sum(-1), chances)[:, :, None])


def _spread(draws: Draws, tilt: Floats, shares: Floats) -> Draws:
    """Tilt each period's odds, and rake the rows until they average to `transition` again.

    Tilting alone would shrink the differences between treatments and between classes.
    """
    wanted = draws.transition[:, :, None]
    rows = normalised(wanted * tilt)
    for _ in range(ROUNDS):
        excess = ((rows * shares).sum(axis=2, keepdims=True) + TINY) / (wanted + TINY)
        if np.abs(excess - 1).max() < RAKED:
            break
        rows = normalised(rows / excess)
    return replace(draws, period_transition=rows)


def find_breaks(draws: Draws, cohort: Cohort) -> tuple[int, ...]:
    """The breaks with the best evidence; none unless moves clearly change over follow-up."""
    most = min(MOST_PERIODS, MOST_CELLS // draws.transition.size)
    candidates = _candidates(cohort, draws)
    if most < 2 or not len(candidates):
        return ()
    moves = _Moves.of(draws, cohort, tuple(candidates.tolist()))
    seen, average = (each.sum(axis=(0, 2)) for each in (moves.seen, moves.under(np.ones(1))))
    # The evidence for one period from each slice up to each later one: (strength, first, end).
    spans = np.full((len(STRENGTHS), len(seen), len(seen) + 1), -np.inf)
    for first in range(len(seen)):
        totals = (each[first:].cumsum(axis=0) for each in (seen, average))
        spans[:, first, first + 1 :] = _evidence(*totals)
    evidence, firsts = max(_best_partition(each, most) for each in spans)
    return tuple(candidates[np.array(firsts[1:], int) - 1].tolist()) if evidence > 0 else ()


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


def _nudged(tilt: Floats, wanted: Floats, predicted: Floats) -> Floats:
    """One step of proportional fitting. What all periods have in common is raked away anyway."""
    logs = np.log(tilt * (normalised(wanted) + TINY) / (normalised(predicted) + TINY))
    return np.asarray(np.exp(logs - logs.mean(axis=1, keepdims=True)))


def _pooled(by_class: Floats) -> Floats:
    return np.asarray(by_class.sum(axis=0, keepdims=True))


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
