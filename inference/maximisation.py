"""The M-step: parameters from counts."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from treatwise.core.arrays import Floats, normalised
from treatwise.core.cohort import Cohort
from treatwise.core.draws import Draws
from treatwise.core.records import Records
from treatwise.inference.counts import Counts
from treatwise.inference.structure import SMALLEST_SD, Structure


@dataclass(frozen=True, eq=False)
class PseudoCounts:
    """What is added to the counts, so that no possible event gets a probability of zero.

    transition  (state, next_state), or with treatment in front
    emission    (state, band)
    other       each entry of the class weights, the start and the covariates' levels
    """

    transition: Floats
    emission: Floats
    other: float

    @classmethod
    def even(cls, structure: Structure, cohort: Cohort, per_row: float) -> Self:
        moves, bands = structure.possible_moves(cohort), structure.possible_bands(cohort)
        return cls(
            per_row * normalised(moves.astype(float)),
            per_row * normalised(bands.astype(float)),
            per_row / len(moves),
        )

    @classmethod
    def pooled(cls, structure: Structure, cohort: Cohort) -> Self:
        """Shrink rows to the cohort's, and tie states to their bands, much as the prior does."""
        tied = (0.5 + 9 * structure.overlap(cohort)) * structure.possible_bands(cohort)
        return cls(5 * pooled_rows(structure, cohort), tied, 0.5)

    def log_prior(self, structure: Structure, draws: Draws) -> Floats:
        """What the pseudo-counts add to EM's objective, in each draw."""
        starts = draws.start if structure.first_state == "class" else draws.start[:, :1]
        terms: list[tuple[Floats | float, Floats | None]] = [
            (self.transition, draws.transition),
            (self.other, draws.weight),
            (self.other, starts),
            (self.other, draws.level_probability),
        ]
        if draws.emission is not None and not structure.scored:
            terms.append(
                (self.emission, draws.emission[:, : None if structure.emission_by_class else 1])
            )
        logs = [
            (counts * np.log(chances + 1e-300)).reshape(len(chances), -1)
            for counts, chances in terms
            # Where the only chance is 1, or the pseudo-count is 0, there is nothing to add.
            if chances is not None and chances.shape[-1] > 1 and np.count_nonzero(counts)
        ]
        return np.concatenate(logs, axis=1).sum(axis=1) if logs else np.zeros(len(draws))


def pooled_rows(structure: Structure, cohort: Cohort) -> Floats:
    """A rough transition matrix for everyone, from neighbouring visits: (state, next_state)."""
    overlap = structure.overlap(cohort)
    counts = overlap @ cohort.transition_counts().sum(axis=0) @ overlap.T
    return normalised((counts + 0.5 + np.eye(len(counts))) * structure.possible_moves(cohort))


def maximise(structure: Structure, records: Records, counts: Counts, pseudo: PseudoCounts) -> Draws:
    """The parameters that make `counts` most likely."""
    n_classes = structure.n_classes
    sizes = counts.patients
    arrays = {
        "weight": np.ones(sizes.shape) if n_classes == 1 else normalised(sizes + pseudo.other),
        "start": _rows(counts.start, pseudo.other, structure.first_state == "class", n_classes),
        "transition": normalised(counts.transition + pseudo.transition),
        **covariate_parameters(records, counts, pseudo.other),
    }
    if structure.scored:
        mean, sd = _normal(counts.score_moments(records.standard_scores))
        centre, spread = records.score_scale
        arrays["score_mean"], arrays["score_sd"] = centre + spread * mean, spread * sd
    elif counts.symbol is not None:
        bands = counts.symbol.swapaxes(2, 3)
        arrays["emission"] = _rows(bands, pseudo.emission, structure.emission_by_class, n_classes)
    return structure.draws(records.cohort, **arrays)


def covariate_parameters(records: Records, counts: Counts, per_level: float) -> dict[str, Floats]:
    """Each class's distribution of covariates, with `per_level` pseudo-counts."""
    schema, arrays = records.cohort.covariates.schema, {}
    if schema.numeric:
        mean, sd = _normal(counts.moments)
        arrays["feature_mean"] = records.centre + records.spread * mean
        arrays["feature_sd"] = records.spread * sd
    if schema.categorical:
        arrays["level_probability"] = by_covariate(counts.level + per_level, records)
    return arrays


def by_covariate(masses: Floats, records: Records) -> Floats:
    """Scale the levels of each categorical covariate to sum to one."""
    edges = records.cohort.covariates.schema.level_offsets
    masses = masses + 1e-300
    return masses / np.add.reduceat(masses, edges[:-1], axis=-1).repeat(np.diff(edges), axis=-1)


def _rows(counts: Floats, pseudo: Floats | float, by_class: bool, n_classes: int) -> Floats:
    if by_class or n_classes == 1:
        return normalised(counts + pseudo)
    return normalised(counts.sum(axis=1, keepdims=True) + pseudo).repeat(n_classes, axis=1)


def _normal(moments: Floats) -> tuple[Floats, Floats]:
    """Means and standard deviations from (..., 3, variable) moments of standardised values."""
    n = moments[..., 0, :] + 1e-9
    mean = moments[..., 1, :] / n
    return mean, np.sqrt(np.maximum((moments[..., 2, :] + 1e-9) / n - mean**2, SMALLEST_SD**2))
