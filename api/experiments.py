"""Repeating the papers' experiments."""

from pathlib import Path

import pandas as pd

from treatwise.core.errors import InputError
from treatwise.core.writing import check_writable, write_csv, writing_folder
from treatwise.reports.experiment_pages import experiment_page
from treatwise.studies.experiments import STUDIES

FILES = ("report.html", "results.csv")


def experiment(
    name: str,
    out: str | Path,
    *,
    quick: bool = False,
    seed: int = 0,
    jobs: int = 1,
    scheduler: str | None = None,
) -> pd.DataFrame:
    """Run one of the papers' experiments, write its page and table to `out`, and return the table.

    name   "learning", "policies", "instances", "types" or "hiv"
    quick  use a size that takes seconds, and is too small to show anything

    An interrupted run resumes from `out`. `jobs` and `scheduler` are as in `SimulationStudy.run`.
    """
    if name not in STUDIES:
        raise InputError(f"There is no experiment {name!r}. Choose from {', '.join(STUDIES)}.")
    check_writable(out, FILES)
    table = STUDIES[name](quick, seed).run(out, jobs=jobs, scheduler=scheduler)
    with writing_folder(out, FILES) as draft:
        (draft / "report.html").write_text(experiment_page(name, table, quick), encoding="utf-8")
        write_csv(table, draft / "results.csv")
    return table
