"""EM for patients who each blend the bases in shares of their own (Gong 2019, 3.3.2)."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from treatwise.core.arrays import Floats, Ints
from treatwise.core.draws import Draws
from treatwise.core.filtering import Bases, Mixture, Smoothed, filter_records, smooth_records
from treatwise.core.records import Records
from treatwise.inference.climbing import Run, climb
from treatwise.inference.counts import Counts
from treatwise.inference.maximisation import PseudoCounts, maximise
from treatwise.inference.neighbours import Neighbours
from treatwise.inference.structure import Structure


@dataclass(frozen=True, eq=False)
class Blend:
    """One draw of bases, and each patient's `shares` (patient, basis) of them."""

    draw: Draws
    shares: Floats

    def __len__(self) -> int:
        return 1

    def __getitem__(self, starts: Ints) -> Self:
        return self

    @property
    def mixture(self) -> Mixture:
        return Mixture(np.zeros(len(self.shares), np.int64), np.ascontiguousarray(self.shares))

    def bases(self, records: Records, emission_by_basis: bool = False) -> Bases:
        """Equal emissions become one table, as crediting them to bases would only slow a fit."""
        bases = records.bases(self.draw)
        shared = not emission_by_basis and (bases.evidence == bases.evidence[0]).all()
        return bases._replace(evidence=bases.evidence[:1]) if shared else bases

    def log_likelihoods(self, records: Records) -> Floats:
        """Of each patient's visits."""
        return filter_records(records.stretches.lanes, self.bases(records), self.mixture)[0][0]

    def smooth(self, records: Records, emission_by_basis: bool = False) -> Smoothed:
        """The E-step."""
        bases, everyone = self.bases(records, emission_by_basis), np.ones((1, len(records)))
        return smooth_records(records.stretches.lanes, bases, self.mixture, everyone)

    def counts(self, records: Records, smoothed: Smoothed) -> Counts:
        """The expected counts of each basis. Class weights play no part, and stay even."""
        totals = np.ones((1, self.draw.n_classes, records.columns["stretch"].start))
        return Counts.of(records, self.draw, totals, smoothed.counts)


def climb_blend(
    structure: Structure,
    records: Records,
    start: Blend,
    pseudo: PseudoCounts,
    neighbours: Neighbours,
    similarity: float,
    *,
    max_iter: int,
    tol: float,
) -> Run[Blend]:
    """Maximise eq. 3.2a over bases and shares. `records` must hold no covariates.

    With the basis behind each event as one more hidden variable, bases and shares have separate
    M-steps, so one E-step serves both.
    """

    def step(blend: Blend, numbers: Ints) -> tuple[Blend, Floats, Floats]:
        smoothed = blend.smooth(records, structure.emission_by_class)
        draw = maximise(structure, records, blend.counts(records, smoothed), pseudo)
        shares, penalty = neighbours.improve(blend.shares, smoothed.usage, similarity)
        log_likelihood = smoothed.log_likelihood.sum(axis=1)
        objective = log_likelihood + pseudo.log_prior(structure, blend.draw) - penalty
        return Blend(draw, shares), log_likelihood, objective

    even = replace(start.draw, weight=np.full((1, structure.n_classes), 1 / structure.n_classes))
    return climb(step, Blend(even, start.shares), max_iter, tol * len(records))[0]


def best_shares(records: Records, draw: Draws, *, max_iter: int, tol: float) -> Run[Blend]:
    """Each patient's most likely shares, with the bases fixed."""
    alone = Neighbours.none(len(records))

    def step(blend: Blend, numbers: Ints) -> tuple[Blend, Floats, Floats]:
        smoothed = blend.smooth(records)
        log_likelihood = smoothed.log_likelihood.sum(axis=1)
        shares, _ = alone.improve(blend.shares, smoothed.usage, 0.0)
        return Blend(draw, shares), log_likelihood, log_likelihood

    start = Blend(draw, draw.weight.repeat(len(records), axis=0))
    return climb(step, start, max_iter, tol * len(records))[0]
