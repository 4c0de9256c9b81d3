"""Where one patient's outlook meets its page."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from treatwise.core.cohort import Cohort
from treatwise.core.errors import InputError
from treatwise.core.limits import Limit
from treatwise.core.progress import track
from treatwise.core.tables import Source
from treatwise.core.writing import writing_file, writing_folder
from treatwise.reports.patient_page import page_name, patient_page
from treatwise.studies.analysis import Analysis
from treatwise.studies.outlook import Outlook, find_patients
from treatwise.studies.saving import SavedAnalysis, framed

PAGES = Limit(500, "patient pages")


@dataclass(frozen=True, eq=False, repr=False)
class ReportedOutlook(Outlook):
    """An `Outlook` that can be saved as a page, and that displays it in a notebook."""

    results: Analysis | SavedAnalysis

    @cached_property
    def report(self) -> str:
        """The page, as self-contained HTML."""
        real = self.results.summary()["model"]["classes_are_real"]
        return patient_page(self, self.results.verdict, classes_are_real=real)

    def save(self, path: str | Path) -> Path:
        with writing_file(path) as draft:
            draft.write_text(self.report, "utf-8")
        return Path(path)

    def _repr_html_(self) -> str:
        return framed(self.report)


def outlook(
    results: Analysis | SavedAnalysis, patients: Source | Cohort, patient: object = None
) -> ReportedOutlook:
    """One `patient` of a file, DataFrame or cohort, in full. A table of one needs no name."""
    advisor = results.advisor if isinstance(results, Analysis) else results
    cohort = patients if isinstance(patients, Cohort) else advisor.read(patients)[0]
    if patient is None and len(cohort) != 1:
        raise InputError(f"There are {len(cohort):,} patients. Say which with `patient`.")
    chosen = cohort if patient is None else cohort[find_patients(cohort, [patient])]
    return ReportedOutlook(advisor, chosen, results)


def write_pages(
    results: SavedAnalysis, patients: Cohort, folder: Path, only: Sequence[str] | None
) -> int:
    """Write a page for each patient, or `only` those named: all of them or none."""
    chosen = patients[find_patients(patients, only)] if only else patients
    PAGES.check(len(chosen), "This would write", "Choose some with `--patient`.")
    names = [page_name(patient) for patient in chosen.patients]
    with writing_folder(folder, names) as draft:
        for place in track(range(len(chosen)), "Drawing patient pages"):
            (draft / names[place]).write_text(outlook(results, chosen[place]).report, "utf-8")
    return len(chosen)
