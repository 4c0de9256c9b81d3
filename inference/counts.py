"""Sufficient statistics by class: expected ones for EM, and sampled ones for Gibbs."""

from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from treatwise.core.arrays import Floats
from treatwise.core.draws import Draws
from treatwise.core.records import Records

if TYPE_CHECKING:
    from treatwise.core.filtering import Bases


class Counts(NamedTuple):
    """Each has the leading axes (draw, class).

    patients    ()
    moments     (3, feature): the number, sum and sum of squares of standardised values
    level       (level,)
    start       (state,)
    transition  (period x treatment, state, next_state)
    symbol      (symbol, state), for hidden states; emissions that are shared may have one class
    """

    patients: Floats
    moments: Floats
    level: Floats
    start: Floats
    transition: Floats
    symbol: Floats | None

    @classmethod
    def of(
        cls, records: Records, draws: Draws, totals: Floats, in_stretches: "Bases | None"
    ) -> Self:
        """Join the design's totals (draw, class, column) and the counts within stretches."""
        at = records.columns
        patients = totals[..., 0]
        moments = totals[..., at["moments"]].reshape(*patients.shape, 3, -1)
        if moments.size:
            moments = moments.copy()
            moments[:, :, 0] = patients[..., None] - moments[:, :, 0]
        symbol, moves = None, draws.timed_transition.shape
        if in_stretches is None:
            start, transition = np.zeros(draws.start.shape), np.zeros(moves)
        else:
            start = in_stretches.start.reshape(draws.start.shape)
            transition = in_stretches.transition.reshape(moves)
            if draws.hidden:
                symbol = in_stretches.evidence
                symbol = symbol.reshape(len(draws), -1, *symbol.shape[1:])
        if at["start"].stop > at["start"].start:
            start = start + totals[..., at["start"]]
            transition = transition + totals[..., at["transition"]].reshape(transition.shape)
        return cls(patients, moments, totals[..., at["level"]], start, transition, symbol)

    def score_moments(self, standard_scores: Floats) -> Floats:
        """The number, sum and sum of squares of the scores in each state: (draw, 3, state)."""
        assert self.symbol is not None
        return standard_scores ** np.arange(3)[:, None] @ self.symbol.sum(axis=1)


def expected_counts(
    records: Records, draws: Draws, included: Floats | None = None
) -> tuple[Counts, Floats]:
    """The E-step of a latent-class model (Marivate et al., eq. 5), and each draw's log-likelihood.

    included  (patient, draw): 1 for the patients that each draw is fitted to; by default, all
    """
    if draws.n_classes == 1 and included is None:
        # With nothing to classify, the backward pass alone need visit the stretches.
        totals = records.totals[None, None].repeat(len(draws), axis=0)
        in_stretches, of_stretches = _smooth(records, draws, totals)
        if of_stretches is not None and records.columns["stretch"].start == 1:
            log_likelihood = of_stretches @ records.totals[1:]  # there is nothing but stretches
        else:
            log_likelihood = records.log_table(draws, of_stretches) @ records.totals
        return Counts.of(records, draws, totals, in_stretches), log_likelihood

    shares, by_patient = records.classify(draws)
    if included is not None:
        shares *= included[:, None]
        by_patient *= included
    return counts_given(records, draws, shares), by_patient.sum(axis=0)


def counts_given(records: Records, draws: Draws, shares: Floats) -> Counts:
    """The counts to expect when patients have these `shares` (patient, class, draw)."""
    totals = records.transposed @ shares.reshape(len(records), -1)
    totals = np.ascontiguousarray(totals.reshape(-1, draws.n_classes, len(draws)).T)
    return Counts.of(records, draws, totals, _smooth(records, draws, totals)[0])


def _smooth(records: Records, draws: Draws, totals: Floats) -> "tuple[Bases | None, Floats | None]":
    if not len(records.distinct):
        return None, None
    from treatwise.core.filtering import smooth_records

    weights = np.ascontiguousarray(totals[..., records.columns["stretch"]])
    lanes, bases = records.distinct.lanes, records.bases(draws)
    result = smooth_records(lanes, bases, records.one_basis, weights.reshape(draws.weight.size, -1))
    return result.counts, result.log_likelihood
