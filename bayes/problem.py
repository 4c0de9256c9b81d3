"""A model, its prior and its data: what every sampler starts from."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from treatwise.bayes.prior import Prior
from treatwise.core.arrays import Bools, Floats, normalised
from treatwise.core.cohort import Cohort
from treatwise.core.draws import DIMS, Draws
from treatwise.core.records import Records
from treatwise.inference.structure import Structure

type Values = dict[str, Floats]
"""The model's variables by name."""


@dataclass(frozen=True, eq=False)
class Problem:
    structure: Structure
    prior: Prior
    records: Records

    @property
    def cohort(self) -> Cohort:
        return self.records.cohort

    @cached_property
    def n_parents(self) -> int:
        return len(self.prior.row_strengths(self.structure, self.cohort))

    @cached_property
    def drifts(self) -> Bools:
        """The states whose rows follow their treatment's drift: those that rule out no move."""
        wanted = self.prior.rows == "shared" and self.prior.drift_strength is not None
        possible = (self.fixed_counts[0] > 0).all(axis=1)
        return np.asarray(possible & wanted & (len(self.cohort.treatments) > 1))

    def log_normal(self, name: str) -> Floats:
        """The median and log-scale of a positive variable's prior, along the last axis."""
        if name == "row_strength":
            return np.array(self.prior.row_strengths(self.structure, self.cohort), float)
        return np.array(getattr(self.prior, name), float)

    @cached_property
    def fixed_counts(self) -> Floats:
        return self.prior.fixed_counts(self.structure, self.cohort)

    @cached_property
    def emission_counts(self) -> Floats:
        return self.prior.emission_counts(self.structure, self.cohort)

    @cached_property
    def dims(self) -> dict[str, tuple[str, ...]]:
        """The model's variables, and the axes of each."""
        structure, schema = self.structure, self.cohort.covariates.schema
        learned = isinstance(self.prior.concentration, tuple)
        present = {
            "weight": structure.n_classes > 1 and (learned or not structure.mixed),
            "start": structure.first_state != "given",
            "transition": True,
            "emission": structure.hidden and not structure.scored,
            "score_mean": structure.scored,
            "score_sd": structure.scored,
            "feature_mean": bool(schema.numeric),
            "feature_sd": bool(schema.numeric),
            "level_probability": bool(schema.categorical),
            "concentration": structure.mixed and learned,
            "pull": structure.mixed and bool(schema.numeric or schema.categorical),
        }
        dims = {name: DIMS[name] for name, has in present.items() if has}
        for name, by_class in [
            ("start", structure.first_state == "class"),
            ("emission", structure.emission_by_class),
        ]:
            if name in dims and not by_class:
                dims[name] = dims[name][1:]
        row = ("state", "next_state")
        if self.n_parents:
            dims |= {"pooled_row": row, "row_strength": ("parent",)}
        if self.n_parents == 2:
            dims |= {"class_row": ("class", *row), "treatment_row": ("treatment", *row)}
            dims["parent_strength"] = ()
        if self.drifts.any():
            dims |= {"treatment_drift": ("treatment", "next_state"), "drift_strength": ()}
            if self.n_parents == 2:
                dims["drift"] = ("class", "treatment", "next_state")
        if structure.mixed:
            dims["membership"] = ("patient", "class")
        return dims

    @cached_property
    def constants(self) -> Values:
        """What `Draws` needs and this model does not learn."""
        n_classes, concentration = self.structure.n_classes, self.prior.concentration
        firsts = self.cohort.outcome[self.cohort.offsets[:-1]]
        starts = np.bincount(firsts[firsts >= 0], minlength=len(self.cohort.states)) + 0.5
        constants = {
            "weight": np.full(n_classes, 1 / n_classes),
            "start": np.tile(normalised(starts.astype(float)), (n_classes, 1)),
        }
        if self.structure.mixed:
            constants["pull"] = np.zeros(())
            if not isinstance(concentration, tuple):
                constants["concentration"] = np.array(n_classes * concentration)
        return {name: value for name, value in constants.items() if name not in self.dims}

    @cached_property
    def coords(self) -> dict[str, Any]:
        schema, states = self.cohort.covariates.schema, self.structure.states(self.cohort)
        labels = {
            "class": np.arange(1, self.structure.n_classes + 1),
            "treatment": self.cohort.treatments,
            "state": states,
            "next_state": states,
            "band": self.cohort.states,
            "feature": schema.numeric,
            "level": schema.level_names,
            "parent": ("class", "treatment") if self.n_parents == 2 else ("pooled",),
            "patient": self.cohort.patients,
        }
        used = {dim for dims in self.dims.values() for dim in dims}
        return {dim: np.asarray(values) for dim, values in labels.items() if dim in used}

    @cached_property
    def _shared(self) -> list[str]:
        return [name for name in self.dims.keys() & DIMS.keys() if self.dims[name] != DIMS[name]]

    def draws(self, values: Mapping[str, Any]) -> Draws:
        """`Draws` from variables that have a leading draw axis."""
        n_draws = len(values["transition"])
        arrays = {name: array for name, array in values.items() if name in DIMS}
        for name in self._shared:
            arrays[name] = arrays[name][:, None].repeat(self.structure.n_classes, axis=1)
        for name, value in self.constants.items():
            arrays[name] = value[None].repeat(n_draws, axis=0)
        return self.structure.draws(self.cohort, **arrays)

    def values_near(self, estimate: Draws, shares: Floats | None = None) -> Values:
        """A point to start from, given a latent-class `estimate` and each patient's `shares`."""
        rows = estimate.transition[0]
        known: dict[str, Any] = {name: array[0] for name, array in estimate.arrays.items()}
        known |= {
            "pooled_row": rows.mean(axis=(0, 1)),
            "class_row": rows.mean(axis=1),
            "treatment_row": rows.mean(axis=0),
            "drift": rows.mean(axis=2),
            "treatment_drift": rows.mean(axis=(0, 2)),
            "drift_strength": np.array(0.2),
            # Weak to begin with, so that the first sweeps do not merge the classes.
            "row_strength": np.full(self.n_parents, 3.0),
            "parent_strength": np.array(3.0),
            "concentration": np.array(1.0),
            "pull": np.array(1.0),
            "membership": shares,
        }
        return {
            name: np.array(known[name][0] if name in self._shared else known[name])
            for name in self.dims
        }
