"""Exploring irregular scores from Python."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pandas as pd
from markupsafe import escape

from treatwise.core.arrays import Floats
from treatwise.core.cohort import Cohort
from treatwise.core.tables import Source
from treatwise.core.writing import write_csv, writing_folder
from treatwise.reports.subtypes_figures import grouping_of
from treatwise.reports.subtypes_page import subtypes_page
from treatwise.reports.subtypes_words import summary
from treatwise.studies.subtypes import Exploration, explore
from treatwise.studies.subtypes_classes import SubtypeShares
from treatwise.studies.subtypes_model import MODEL_FILE, PATIENTS_FILE, SubtypeModel
from treatwise.studies.subtypes_reading import Settings

FILES = ("report.html", PATIENTS_FILE, MODEL_FILE, "correlations.csv", "curves.csv")


@dataclass(frozen=True, eq=False, repr=False)
class Subtypes(Exploration):
    """What `subtypes` found. It displays its report in a notebook."""

    @property
    def model(self) -> SubtypeModel:
        return grouping_of(self).model

    def assign(self, table: Source) -> pd.DataFrame:
        """Give new patients a subtype, without refitting."""
        return self.model.assign(table)

    def membership(self, cohort: Cohort, n_classes: int | None = None) -> Floats:
        """A start for an estimator's ``fit(cohort, membership=...)``: (patient, class)."""
        return SubtypeShares.of(self.model, self.patients).membership(cohort, n_classes)

    def name_classes(self, cohort: Cohort, memberships: Floats) -> tuple[str, ...]:
        """Name fitted classes after their subtypes, given `memberships` (patient, class)."""
        return SubtypeShares.of(self.model, self.patients).name_classes(cohort, memberships)

    def html(self, *, patient_rows: bool = False) -> str:
        return subtypes_page(self, patient_rows=patient_rows)

    def save(self, folder: str | Path, *, curves: bool = False, patient_rows: bool = False) -> None:
        """Write the report, the patients' subtypes and the model; and, if asked, every curve."""
        with writing_folder(folder, FILES) as draft:
            (draft / "report.html").write_text(self.html(patient_rows=patient_rows), "utf-8")
            write_csv(self.patients, draft / PATIENTS_FILE)
            if self.grouping:
                (draft / MODEL_FILE).write_text(self.model.to_json(), "utf-8")
            if self.lags:
                table = self.lags.correlations.round(4).add_prefix("lag_").reset_index()
                write_csv(table, draft / "correlations.csv")
            if curves:
                write_csv(self.curves(), draft / "curves.csv")

    def __repr__(self) -> str:
        return summary(self)

    def _repr_html_(self) -> str:
        frame = 'style="width:100%;height:720px;border:0" sandbox title="Trajectories"'
        return f'<iframe {frame} srcdoc="{escape(self.html())}"></iframe>'


def subtypes(
    table: Source,
    *,
    patient: str,
    time: str,
    score: str | Sequence[str],
    step: float,
    group: str | Sequence[str] = (),
    baseline: str | None = None,
    align: Literal["auto", "first", "given"] = "auto",
    periods: int | None = None,
    min_visits: int | None = None,
    n_subtypes: int | None = None,
    compare: Literal["auto", "level", "change"] = "auto",
    thresholds: Sequence[float] | None = None,
    second_threshold: float | None = None,
    missing: Sequence[str | float] = (),
    repeated: Literal["first", "last", "mean"] | None = None,
    date_format: str | None = None,
    decimal: Literal[".", ","] | None = None,
    sheet: str | None = None,
    seed: int = 0,
) -> Subtypes:
    """Find the shapes that a score takes over time, and whether it leads a second score.

    `table` is a DataFrame or a file with one row for each visit. Subtypes are learned from the
    first `score`, on a grid with a point every `step` of `time` (days, for dates). The other
    arguments are the options that ``treatwise subtypes --help`` describes.
    """
    settings = {name: value for name, value in locals().items() if name != "table"}
    return Subtypes(**vars(explore(table, Settings.checked(settings))))
