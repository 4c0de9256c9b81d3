"""What is believed before the data are seen."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from treatwise.core.arrays import Floats
from treatwise.core.cohort import Cohort
from treatwise.core.errors import InputError
from treatwise.inference.structure import SMALLEST_SD, Structure

type LogNormal = tuple[float, float]
"""A log-normal prior: its median, and the standard deviation of its logarithm."""


ROW_FLOOR, PARENT_FLOOR, POOLED_ROW, TREATMENT_DRIFT = 0.05, 0.1, 0.5, 1.0
"""Pseudo-counts that every possible move has at each level of the shared prior."""
NORMAL_SCALE = 2.5
"""Of the Normal prior on a mean, and the half-Normal on a standard deviation."""


@dataclass(frozen=True, kw_only=True)
class Prior:
    """The prior, in pseudo-counts wherever it can be.

    rows             "shared": each transition row is Dirichlet around what its class does under all
                     treatments and what its treatment does in all classes, and both are around the
                     state's pooled row. "flat": independent Dirichlet(1) rows.
    pseudo_counts    moves to count as already seen: a (state, next_state) matrix, or one for each
                     treatment by name
    class_strength   how many moves a class's row is worth to each of its treatments. It is learned,
                     and the wide default gives real weight to "these treatments do not differ".
    treatment_strength, parent_strength
                     the same, of a treatment's row to each class, and of the pooled row to both
    drift_strength   as a multiple of `class_strength`: the worth of where a treatment takes a class
                     from any state, which pools a consistent effect. None leaves it out.
    class_weight     pseudo-patients in each class
    emission         pseudo-visits at which a hidden state shows its own band, beside one in each
    concentration    of mixed memberships: learned from this prior, or a number that is fixed for
                     each class, as in Dirichlet(0.3)
    pull             how far covariates move a mixed membership towards their class; learned
    standardise      whether the priors on covariates refer to their standardised values
    """

    rows: Literal["shared", "flat"] = "shared"
    pseudo_counts: ArrayLike | Mapping[str, ArrayLike] | None = None
    class_strength: LogNormal = (100.0, 3.5)
    treatment_strength: LogNormal = (3.0, 1.5)
    parent_strength: LogNormal = (3.0, 0.8)
    drift_strength: LogNormal | None = (0.05, 2.5)
    class_weight: float = 2.0
    emission: float = 9.0
    concentration: LogNormal | float = (1.5, 0.75)
    pull: LogNormal = (1.0, 1.0)
    standardise: bool = True

    def __post_init__(self) -> None:
        if self.rows not in ("shared", "flat"):
            raise InputError(f'`rows` is {self.rows!r}; choose "shared" or "flat".')

    def row_strengths(self, structure: Structure, cohort: Cohort) -> list[LogNormal]:
        """The prior on the strength of each row that a transition row is drawn around.

        With one class or one treatment, the pooled row is the only parent worth having.
        """
        shared = self.rows == "shared"
        across_treatments = [self.class_strength] * (shared and len(cohort.treatments) > 1)
        return across_treatments + [self.treatment_strength] * (shared and structure.n_classes > 1)

    def fixed_counts(self, structure: Structure, cohort: Cohort) -> Floats:
        """The part of each row's concentration that is not learned: (treatment, state, next)."""
        possible = structure.possible_moves(cohort)
        base = 1.0 if self.rows == "flat" else POOLED_ROW
        counts = np.full(
            (len(cohort.treatments), *possible.shape),
            ROW_FLOOR if self.row_strengths(structure, cohort) else base,
        )
        given = self.pseudo_counts
        if not isinstance(given, Mapping):
            given = {} if given is None else dict.fromkeys(cohort.treatments, given)
        for treatment, values in given.items():
            matrix = np.asarray(values, float)
            if treatment not in cohort.treatments:
                raise InputError(
                    f"`pseudo_counts` names {treatment!r}; choose from {list(cohort.treatments)}."
                )
            if matrix.shape != possible.shape or not (matrix >= 0).all():
                raise InputError(
                    f"`pseudo_counts` needs {len(possible)} rows of {len(possible)} numbers, "
                    "none below zero."
                )
            counts[cohort.treatments.index(treatment)] += matrix
        return counts * possible

    def emission_counts(self, structure: Structure, cohort: Cohort) -> Floats:
        """(state, band)"""
        return (1 + self.emission * structure.overlap(cohort)) * structure.possible_bands(cohort)

    def normal(self, centre: Floats, spread: Floats) -> tuple[Floats, Floats, Floats]:
        """The prior's location, its scale and the least standard deviation, in the user's units."""
        if self.standardise:
            return centre, NORMAL_SCALE * spread, SMALLEST_SD * spread
        return np.zeros_like(centre), np.full_like(centre, NORMAL_SCALE), np.zeros_like(centre)

    def standard_normal(self, centre: Floats, spread: Floats) -> Floats:
        """The same three, for values standardised by `centre` and `spread`: (3, variable)."""
        location, scale, least = self.normal(centre, spread)
        return np.array([location - centre, scale, least]) / spread
