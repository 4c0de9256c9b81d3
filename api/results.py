"""Where an analysis meets its report: running a study, saving it and showing it."""

from functools import cached_property
from pathlib import Path

from treatwise.core.building import load_cohort
from treatwise.core.progress import working_on
from treatwise.core.study import Study, read_study
from treatwise.core.writing import writing_folder
from treatwise.studies.analysis import Analysis
from treatwise.studies.saving import FILES, REPORT, framed, write_results


class ReportedAnalysis(Analysis):
    """An `Analysis` that can be saved, and that displays its report in a notebook."""

    @cached_property
    def report(self) -> str:
        """The report, as one self-contained HTML page."""
        from treatwise.reports.analysis_page import analysis_page

        with working_on("Drawing the report"):
            return analysis_page(self)

    def save(self, folder: str | Path) -> Path:
        """Write the results, all of them or none, and return the path of the report."""
        with writing_folder(folder, FILES) as draft:
            write_results(self, draft)
            (draft / REPORT).write_text(self.report, "utf-8")
        return Path(folder, REPORT)

    def _repr_html_(self) -> str:
        return framed(self.report)


def analyze(study: Study | str | Path, *, quiet: bool = False) -> ReportedAnalysis:
    """Do the whole job for a study, or the path of a study file: read, fit, plan and judge.

    The account of the table's rows is printed before fitting begins, unless `quiet`.
    """
    if not isinstance(study, Study):
        study = read_study(study)
    cohort, account = load_cohort(study)
    if not quiet:
        print(account, flush=True)
    return ReportedAnalysis.of(study, cohort, account)
