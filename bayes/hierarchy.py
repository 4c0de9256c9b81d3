"""Conditional draws of the transition rows and of the rows that they are drawn around."""

import numpy as np
from numpy.random import Generator

from treatwise.bayes.kernels import draw_strengths
from treatwise.bayes.prior import PARENT_FLOOR, POOLED_ROW
from treatwise.bayes.problem import Problem, Values
from treatwise.core.arrays import Floats


def draw_rows(rng: Generator, concentration: Floats) -> Floats:
    """Dirichlet rows, each with some concentration that is not tiny. No possible entry is zero."""
    masses = rng.standard_gamma(concentration)
    masses += 1e-250 * concentration
    masses /= masses.sum(axis=-1, keepdims=True)
    return masses


class Hierarchy:
    """The shared prior over one chain's transition rows."""

    def __init__(self, problem: Problem) -> None:
        self.prior, self.n_parents = problem.prior, problem.n_parents
        self.n_classes = problem.structure.n_classes
        self.fixed = np.tile(problem.fixed_counts, (self.n_classes, 1, 1, 1))
        self.possible = 1.0 * (self.fixed[0, 0] > 0)
        n_parent_rows = self.n_classes + len(problem.cohort.treatments)
        self.parent_floor = np.tile(PARENT_FLOOR * self.possible, (n_parent_rows, 1, 1))
        self.row_strides, self.parent_stride = np.ones(self.n_parents), np.ones(1)

    def concentration(self, values: Values) -> Floats:
        """Of each row's prior: (class, treatment, state, next_state)."""
        if not self.n_parents:
            return self.fixed
        strengths = values["row_strength"]
        if self.n_parents == 1:
            return self.fixed + strengths[0] * values["pooled_row"]
        by_class = strengths[0] * values["class_row"][:, None]
        return self.fixed + by_class + strengths[1] * values["treatment_row"]

    def update(self, values: Values, counts: Floats, tuning: bool, rng: Generator) -> None:
        """Draw the strengths, the parents and then the rows, given the counts of moves."""
        if self.n_parents:
            self._update_parents(values, counts, tuning, rng)
        values["transition"] = draw_rows(rng, self.concentration(values) + counts)

    def _update_parents(self, values: Values, counts: Floats, tuning: bool, rng: Generator) -> None:
        def tables(
            counts: Floats, fixed: Floats, parents: list[Floats], name: str, strides: Floats
        ) -> Floats:
            n_states = counts.shape[-1]
            spread_out = np.empty((len(parents), *counts.shape))
            for number, parent in enumerate(parents):
                spread_out[number] = parent
            values[name] = values[name].copy()
            return draw_strengths(
                np.ascontiguousarray(counts).reshape(-1, n_states),
                fixed.reshape(-1, n_states),
                spread_out.reshape(len(parents), -1, n_states),
                values[name].reshape(-1),
                tuple(map(float, getattr(self.prior, name))),
                strides,
                tuning,
                rng,
            ).reshape(spread_out.shape)

        pooled = [values["pooled_row"]]
        if self.n_parents == 1:
            told = tables(counts, self.fixed, pooled, "row_strength", self.row_strides)
            values["pooled_row"] = draw_rows(rng, POOLED_ROW * self.possible + told.sum((0, 1, 2)))
            return
        parents = [values["class_row"][:, None], values["treatment_row"]]
        to_class, to_treatment = tables(
            counts, self.fixed, parents, "row_strength", self.row_strides
        )
        to_parents = np.concatenate([to_class.sum(axis=1), to_treatment.sum(axis=0)])
        told = tables(to_parents, self.parent_floor, pooled, "parent_strength", self.parent_stride)
        values["pooled_row"] = draw_rows(rng, POOLED_ROW * self.possible + told.sum(axis=(0, 1)))
        around = self.parent_floor + values["parent_strength"] * values["pooled_row"]
        rows = draw_rows(rng, around + to_parents)
        values["class_row"], values["treatment_row"] = (
            rows[: self.n_classes],
            rows[self.n_classes :],
        )
