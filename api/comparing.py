"""Comparing models from Python, and saving what was found."""

import json
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from treatwise.core.building import load_cohort
from treatwise.core.errors import InputError
from treatwise.core.study import Study, read_study
from treatwise.core.writing import check_writable, write_csv, writing_folder
from treatwise.studies.candidates import Membership, Rows, States, grid
from treatwise.studies.model_comparison import ModelComparison
from treatwise.studies.saving import PATIENTS, REPORT, framed

MODELS, SUMMARY, STACK = "models.csv", "comparison.json", "stack.nc"
FILES = (REPORT, MODELS, SUMMARY, STACK)


class ReportedComparison(ModelComparison):
    """A `ModelComparison` that can be saved, and that displays its report in a notebook."""

    @cached_property
    def report(self) -> str:
        """The report, as one self-contained HTML page."""
        from treatwise.reports.comparison_page import comparison_page

        return comparison_page(self)

    def save(self, folder: str | Path) -> Path:
        """Write the results, all of them or none, and return the path of the report."""
        check_folder(folder)
        with writing_folder(folder, FILES) as draft:
            (draft / REPORT).write_text(self.report, "utf-8")
            (draft / SUMMARY).write_text(json.dumps(self.summary(), indent=2), "utf-8")
            write_csv(self.to_frame().reset_index(), draft / MODELS)
            self.draws.to_dataset().to_netcdf(draft / STACK, engine="h5netcdf")
        return Path(folder, REPORT)

    def _repr_html_(self) -> str:
        return framed(self.report)


def check_folder(folder: str | Path) -> None:
    """Refuse a folder that cannot take the results, or whose report belongs to other results."""
    check_writable(folder, FILES)
    if Path(folder, REPORT).exists() and Path(folder, PATIENTS).exists():
        raise InputError(
            f"{folder} holds an analysis, whose report this would replace. Name another folder."
        )


def compare(
    study: Study | str | Path,
    *,
    classes: Sequence[int] | None = None,
    membership: Sequence[Membership] | None = None,
    states: Sequence[States] | None = None,
    prior: Sequence[Rows] | None = None,
    quiet: bool = False,
) -> ReportedComparison:
    """Score a grid of models on held-out patients, stack them, and decide under the stack.

    By default the grid is the study's model with up to four classes, and with the other
    membership, states and prior in turn. Given any choices, it is every combination of them.
    The one-class chain and "no change" are always included.

    Parameters
    ----------
    classes
        Numbers of classes.
    membership
        "class", "mixed" or both.
    states
        "observed", "hidden" or both.
    prior
        "shared", "flat" or both.
    quiet
        Do not print the account of the table's rows.
    """
    if not isinstance(study, Study):
        study = read_study(study)
    candidates = grid(study, classes, membership, states, prior)
    cohort, account = load_cohort(study)
    if not quiet:
        print(account, flush=True)
    return ReportedComparison.of(study, cohort, account, candidates)
