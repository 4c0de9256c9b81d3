"""Moves by period of follow-up, against what a fit's average matrices predict.

A period multiplies the odds of each move by a *tilt*. The prior on its moves is Dirichlet round
what the average predicts for the patients who are there at the time. So a changing mix of classes
or treatments is not taken for a change in time.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import gammaln

from treatwise.core.arrays import Floats, normalised
from treatwise.core.cohort import Cohort
from treatwise.core.conditioning import records_for
from treatwise.core.draws import Draws
from treatwise.core.mixtures import as_classes
from treatwise.core.records import Records
from treatwise.inference.counts import expected_counts

STRENGTHS = (10.0, 30.0, 100.0, 300.0, 1000.0)
"""How many moves from each state the average may be worth to a period. The evidence picks one."""
CLASS_DRAWS = 32
"""Moves are counted in about this many classes of a few draws."""
RAKING_ROUNDS, RAKED = 40, 1e-3
TINY = 1e-9


@dataclass(frozen=True, eq=False)
class Moves:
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
        return self._counted(spread(self.draws, tilt, self.shares), self.records)

    @cached_property
    def seen(self) -> Floats:
        """(class, period, 1, state, next_state)"""
        return np.asarray(self.made.sum(axis=0).sum(axis=2, keepdims=True))

    @cached_property
    def shares(self) -> Floats:
        """Each period's share of the moves from each row; of all moves, for a row with none."""
        present = self.made.sum(axis=0).sum(axis=-1, keepdims=True)
        present = pooled(present) if self.draws.mixed else present
        present = present + present.sum(axis=(0, 2, 3), keepdims=True) / present.sum()
        return np.asarray(present / present.sum(axis=1, keepdims=True))

    @cached_property
    def average(self) -> Floats:
        """The moves that the same patients would make if the periods did not differ."""
        present, chances = self.made.sum(axis=-1), as_classes(self.draws).transition
        return np.asarray(np.einsum("dkpas,dkast->kpst", present, chances)[:, :, None])

    def under(self, tilt: Floats) -> Floats:
        """Those that they would make under `tilt`."""
        chances = as_classes(spread(self.draws, tilt, self.shares)).period_transition
        assert chances is not None
        return np.asarray(np.einsum("dkpas,dkpast->kpst", self.made.sum(-1), chances)[:, :, None])


def spread(draws: Draws, tilt: Floats, shares: Floats) -> Draws:
    """Tilt each period's odds, and rake the rows until they average to `transition` again.

    Tilting alone would shrink the differences between treatments and between classes.
    """
    # With states ahead of periods and treatments, a round is two matrix products.
    wanted = draws.transition.swapaxes(2, 3).copy()
    tilts = tilt[..., 0, :, :].swapaxes(-2, -3).copy()
    odds, shares = wanted.copy(), shares[..., 0].swapaxes(1, 3)
    for _ in range(RAKING_ROUNDS):
        excess = odds * (shares / (odds @ tilts.swapaxes(-1, -2)) @ tilts)
        excess = (excess + TINY) / (wanted + TINY)
        if np.abs(excess - 1).max() < RAKED:
            break
        odds /= excess
    rows = np.multiply(odds.swapaxes(2, 3)[:, :, None], tilt, order="C")
    rows /= rows.sum(axis=-1, keepdims=True)
    return replace(draws, period_transition=rows)


def evidence_of_tilt(seen: Floats, average: Floats) -> Floats:
    """The log Bayes factor for a tilt, against none: (strength, period)."""
    chances, strength = normalised(average) + TINY, np.array(STRENGTHS)[:, None, None]
    prior = strength[..., None] * chances
    by_move = gammaln(prior + seen) - gammaln(prior) - seen * np.log(chances)
    by_state = gammaln(strength) - gammaln(strength + seen.sum(axis=-1))
    return np.asarray(by_move.sum(axis=(2, 3)) + by_state.sum(axis=2))


def pooled(by_class: Floats) -> Floats:
    return np.asarray(by_class.sum(axis=0, keepdims=True))
