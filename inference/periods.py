"""Give a fit's draws their own matrices in each period of follow-up, alike in every arm."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from treatwise.core.arrays import Floats, Seed, normalised
from treatwise.core.cohort import Cohort
from treatwise.core.draws import Draws, Fit
from treatwise.inference.breaks import check_breaks, find_breaks
from treatwise.inference.selection import manageable
from treatwise.inference.tilts import STRENGTHS, TINY, Moves, evidence_of_tilt, pooled, spread

type Breaks = Sequence[int] | Literal["auto"]

ROUNDS, TOLERANCE = 40, 0.02
FEW_MOVES = 10


def with_periods(fit: Fit, cohort: Cohort, breaks: Breaks = "auto", *, seed: Seed = 0) -> Draws:
    """The draws of `fit`, with moves that change over follow-up as they do in `cohort`.

    breaks  the steps at which a new period begins; "auto" finds any that the records show clearly
    """
    draws, rng = replace(fit.draws, breaks=(), period_transition=None), np.random.default_rng(seed)
    if breaks != "auto":
        check_breaks(breaks, cohort, len(draws.treatments))
    periods = Periods.of(draws, cohort, breaks, rng)
    return draws if periods is None else periods.applied(draws, rng)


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
    def of(
        cls, draws: Draws, cohort: Cohort, breaks: Breaks, seed: Seed, n_derived: int = 0
    ) -> Self | None:
        """Estimate the tilts by EM, holding `draws` as they are. None if there is one period.

        Each latent class departs from a shared tilt as far as the evidence supports.

        n_derived  how many treatments are still to be added, which need room in each period
        """
        cohort = manageable(cohort, np.random.default_rng(seed))
        if breaks == "auto":
            breaks = find_breaks(draws, cohort, len(draws.treatments) + n_derived)
        if not (breaks := tuple(map(int, breaks))):
            return None
        moves = Moves.of(draws, cohort, breaks)
        shared = own = np.ones((1, len(breaks) + 1, 1, *draws.transition.shape[-2:]))
        before = moves.average
        for _ in range(ROUNDS):
            counts = [_shrunk(pooled(moves.seen), pooled(moves.average))]
            shared = _nudged(shared, counts[0], pooled(moves.under(shared)))
            if draws.n_classes > 1 and not draws.mixed:
                counts.append(_shrunk(moves.seen, moves.under(shared)))
                own = _nudged(own, counts[1], moves.under(shared * own))
            moves = moves.recounted(shared * own)
            fitted = moves.under(shared * own)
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
        return spread(replace(draws, breaks=self.breaks), tilt, self.shares)


def _shrunk(seen: Floats, predicted: Floats) -> Floats:
    """Add to `seen` as many moves like `predicted` as the evidence favours."""
    rows = (each.reshape(1, -1, seen.shape[-1]) for each in (seen, predicted))
    return seen + STRENGTHS[evidence_of_tilt(*rows).argmax()] * normalised(predicted)


def _nudged(tilt: Floats, wanted: Floats, predicted: Floats) -> Floats:
    """One step of proportional fitting. What all periods have in common is raked away anyway."""
    logs = np.log(tilt * (normalised(wanted) + TINY) / (normalised(predicted) + TINY))
    return np.asarray(np.exp(logs - logs.mean(axis=1, keepdims=True)))
