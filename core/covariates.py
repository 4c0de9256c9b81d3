"""What is known about each patient before treatment."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from treatwise.core.arrays import Floats, Ints, offsets_of


@dataclass(frozen=True)
class CovariateSchema:
    """The names of the numeric covariates, and the levels of each categorical one."""

    numeric: tuple[str, ...] = ()
    categorical: dict[str, tuple[str, ...]] = field(default_factory=dict)

    @property
    def level_names(self) -> tuple[str, ...]:
        """Every level of every categorical covariate, along the one axis that models use."""
        return tuple(
            f"{name} = {level}" for name, levels in self.categorical.items() for level in levels
        )

    @property
    def level_offsets(self) -> Ints:
        """Where each categorical covariate begins in `level_names`."""
        return offsets_of(np.array([len(levels) for levels in self.categorical.values()], int))


@dataclass(frozen=True, eq=False)
class Covariates:
    """Baseline values in the user's own units.

    numeric      (patient, numeric covariate); NaN where unknown
    categorical  (patient, categorical covariate); a level's position, or -1 where unknown
    """

    schema: CovariateSchema
    numeric: Floats
    categorical: Ints

    @classmethod
    def unknown(cls, n_patients: int, schema: CovariateSchema | None = None) -> Self:
        """Patients about whom nothing is known."""
        schema = schema or CovariateSchema()
        return cls(
            schema,
            np.full((n_patients, len(schema.numeric)), np.nan),
            np.full((n_patients, len(schema.categorical)), -1, np.int16),
        )

    def take(self, patients: Ints) -> Self:
        return replace(self, numeric=self.numeric[patients], categorical=self.categorical[patients])

    def described_by(self, schema: CovariateSchema) -> Self:
        """The same patients in another schema's terms. What they do not have is unknown."""
        if schema == self.schema and list(schema.categorical) == list(self.schema.categorical):
            return self
        described = self.unknown(len(self.numeric), schema)
        for column, name in enumerate(schema.numeric):
            if name in self.schema.numeric:
                described.numeric[:, column] = self.numeric[:, self.schema.numeric.index(name)]
        own_columns = dict(zip(self.schema.categorical, self.categorical.T, strict=True))
        for column, (name, levels) in enumerate(schema.categorical.items()):
            if name in own_columns:
                own = self.schema.categorical[name]
                places = [levels.index(level) if level in levels else -1 for level in own]
                described.categorical[:, column] = np.array([*places, -1])[own_columns[name]]
        return described
