"""Subtypes as a start for the treatment model, and as names for its classes.

A start only says where the search begins, so the fit still rests on the likelihood alone. A
covariate would enter the likelihood, and count each outcome twice.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import cut_tree, linkage

from treatwise.core.arrays import Floats, normalised
from treatwise.core.cohort import Cohort
from treatwise.core.errors import InputError
from treatwise.core.labels import listed
from treatwise.core.tables import read_table
from treatwise.studies.subtypes_model import PATIENTS_FILE, SubtypeModel, load_subtypes

SOFTENING = 0.1
"""A start is moved this far towards the average, since EM can never revive a share of zero."""
LEAST_ENRICHMENT = 1.2


@dataclass(frozen=True, eq=False)
class SubtypeShares:
    """The share of each patient's plausible curves in each subtype: (patient, subtype)."""

    model: SubtypeModel
    shares: pd.DataFrame

    @classmethod
    def of(cls, model: SubtypeModel, patients: pd.DataFrame) -> Self:
        """Take the shares from a table like ``patients.csv``."""
        if len(model.labels) < 2:
            raise InputError(
                "No real subtypes were found, so none can start a fit or name its classes. "
                "Fit without `subtypes`."
            )
        shares = patients.drop_duplicates("patient").set_index("patient")[_columns(model)]
        return cls(model, shares.dropna())

    @classmethod
    def read(cls, folder: str | Path) -> Self:
        model = load_subtypes(folder)
        table = read_table(Path(folder, PATIENTS_FILE), ["patient", *_columns(model)])
        codes, names = table.labels("patient")
        shares = {column: table.numbers(column) for column in _columns(model)}
        return cls.of(model, pd.DataFrame({"patient": names[codes], **shares})[codes >= 0])

    def __len__(self) -> int:
        return self.shares.shape[1]

    def membership(self, cohort: Cohort, n_classes: int | None = None) -> Floats:
        """A start for ``fit(cohort, membership=...)``: (patient, class).

        For fewer classes than subtypes, the most alike are joined. A patient with no subtype
        starts at the average.
        """
        shares = self._aligned(cohort)
        if n_classes not in (None, len(self)):
            if n_classes not in range(1, len(self)):
                raise InputError(f"{len(self)} subtypes cannot start {n_classes} classes.")
            joined = cut_tree(linkage(self.model.subtypes.centres_, "ward"), n_classes).ravel()
            shares = shares @ np.eye(n_classes)[joined]
        average = np.nanmean(shares, axis=0)
        softened = (1 - SOFTENING) * shares + SOFTENING * average
        return normalised(np.where(np.isnan(shares), average, softened))

    def name_classes(self, cohort: Cohort, memberships: Floats) -> tuple[str, ...]:
        """Name each class, given the patients' fitted `memberships` (patient, class).

        A class takes the shape of every subtype that lies mostly in it, and is clearly commoner
        there than elsewhere. A class that matches none keeps its number alone.
        """
        shares = self._aligned(cohort)
        known = ~np.isnan(shares[:, 0])
        classes = np.eye(memberships.shape[1])[memberships[known].argmax(axis=1)]
        where = normalised(shares[known].T @ classes)
        matches = (where > 0.5) & (where > LEAST_ENRICHMENT * classes.mean(axis=0))
        shapes = (" or ".join(np.array(self.model.descriptions)[match]) for match in matches.T)
        return tuple(
            f"Class {number} ({shape})" if shape else f"Class {number}"
            for number, shape in enumerate(shapes, 1)
        )

    def _aligned(self, cohort: Cohort) -> Floats:
        shares = self.shares.reindex(cohort.patients).to_numpy(float)
        if np.isnan(shares).all():
            raise InputError(
                f"None of these patients, such as {listed(cohort.patients[:3])}, has a subtype. "
                f"Those who have are named like {listed(self.shares.index[:3])}."
            )
        return shares


def _columns(model: SubtypeModel) -> list[str]:
    return [f"share_{number}" for number in range(1, len(model.labels) + 1)]
