"""The commands that find subtypes of trajectory, and give them to new patients."""

from pathlib import Path
from typing import Literal


def subtypes(
    table: Path,
    /,
    *,
    patient: str,
    time: str,
    score: list[str],
    step: float,
    out: Path,
    group: list[str] | None = None,
    baseline: str | None = None,
    align: Literal["auto", "first", "given"] = "auto",
    periods: int | None = None,
    min_visits: int | None = None,
    n_subtypes: int | None = None,
    compare: Literal["auto", "level", "change"] = "auto",
    thresholds: list[float] | None = None,
    second_threshold: float | None = None,
    missing: list[str] | None = None,
    repeated: Literal["first", "last", "mean"] | None = None,
    date_format: str | None = None,
    decimal: Literal[".", ","] | None = None,
    sheet: str | None = None,
    seed: int = 0,
    curves: bool = False,
    patient_rows: bool = False,
) -> None:
    """Find the shapes that a score takes over time, and whether it leads another.

    Parameters
    ----------
    table
        A file with one row for each visit.
    patient
        The column of patients.
    time
        The column of times: numbers or dates.
    score
        The column to find subtypes of. Give it again for a second score to compare.
    step
        The length of one period, in the units of time; days for dates.
    out
        The folder for report.html and patients.csv.
    group
        A column, such as sex, across which to test the patterns. May be repeated.
    baseline
        A column that holds the first score at time 0, if that visit has no row.
    align
        Count time from each patient's first visit, or take it as given.
    periods
        The length of the grid. By default it covers nine in ten records.
    min_visits
        Visits needed for a subtype. By default 6, or the usual number if lower, but at least 3.
    n_subtypes
        Make this many groups, whatever the data support.
    compare
        Group by level and shape, or by change from each patient's own average.
    thresholds
        A change in the first score that counts as a move. May be repeated.
    second_threshold
        The same for the second score.
    missing
        A code that means "not measured". May be repeated.
    repeated
        What to keep when rows for one patient and time disagree. By default a few are averaged.
    date_format
        How dates are written, such as %d/%m/%Y, if not as 2024-01-31.
    decimal
        The decimal mark, if it is in doubt.
    sheet
        The sheet to read, if a workbook has several.
    seed
        The same seed gives the same results.
    curves
        Also write every smoothed curve and its band to curves.csv.
    patient_rows
        Show three patients' visits and curves in the report.
    """
    settings = {name: value for name, value in locals().items() if value is not None}
    for name in ("out", "curves", "patient_rows"):
        del settings[name]
    from treatwise import subtyping
    from treatwise.core.writing import check_writable

    check_writable(out, subtyping.FILES)
    found = subtyping.subtypes(**settings)
    found.save(out, curves=curves, patient_rows=patient_rows)
    print(f"{found}\nWrote {out / 'report.html'}")


def assign(folder: Path, table: Path, /, *, out: Path) -> None:
    """Give new patients one of the subtypes found earlier, without refitting.

    Parameters
    ----------
    folder
        The folder that `treatwise subtypes` wrote.
    table
        The new patients' visits, with the same columns of patient, time and first score.
    out
        The CSV file to write.
    """
    from treatwise.core.writing import write_csv, writing_file
    from treatwise.studies.subtypes_model import load_subtypes

    with writing_file(out) as file:
        patients, account = load_subtypes(folder).assign_with_account(table)
        write_csv(patients, file)
    print(f"{account}\nWrote {out}")
