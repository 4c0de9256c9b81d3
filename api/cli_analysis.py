"""The commands of the main job: draft a study, analyse it, and advise new patients."""

import shutil
import sys
import textwrap
from pathlib import Path
from typing import Literal

from treatwise.core.errors import InputError


def analyze(study: Path, /, *, out: Path) -> None:
    """Fit a study, compare its treatments, and write the report and advice for each patient.

    Parameters
    ----------
    study
        The study file, in TOML.
    out
        The folder for the results.
    """
    from treatwise import results
    from treatwise.core.writing import check_writable
    from treatwise.studies.saving import FILES

    check_writable(out, FILES)
    analysis = results.analyze(study)
    report = analysis.save(out)
    width = min(shutil.get_terminal_size().columns, 100) if sys.stdout.isatty() else sys.maxsize
    for paragraph in analysis.verdict.paragraphs:
        print(f"\n{textwrap.fill(paragraph, width)}")
    print(f"\nReport: {report.absolute()}")


def recommend(
    results: Path,
    table: Path,
    /,
    *,
    out: Path,
    covariates: Path | None = None,
    sheet: str | None = None,
    pages: Path | None = None,
    patient: list[str] | None = None,
) -> None:
    """Advise new patients from saved results, without refitting.

    Parameters
    ----------
    results
        The folder that `analyze` wrote.
    table
        The patients, laid out like the study's table. A first visit is enough.
    out
        The CSV file for the advice.
    covariates
        A second table with the patients' covariates, where the study had one.
    sheet
        The sheet to read, if a workbook has several.
    pages
        A folder in which to write a page for each patient.
    patient
        Write a page for this patient only. May be repeated.
    """
    from treatwise.core.labels import counted
    from treatwise.core.writing import write_csv, writing_file
    from treatwise.studies.saving import FILES, load

    inputs = [table, covariates or table, *(results / name for name in FILES)]
    if out.resolve() in {path.resolve() for path in inputs}:
        raise InputError(f"The advice would replace {out}. Give `--out` another name.")
    if patient and pages is None:
        raise InputError("`--patient` chooses pages to write. Add `--pages FOLDER`.")
    saved = load(results)
    with writing_file(out) as draft:
        patients, account = saved.read(table, covariates=covariates, sheet=sheet)
        print(account, flush=True)
        advice = saved.recommend(patients)
        write_csv(advice, draft)
        if pages is not None:
            from treatwise.patient_pages import write_pages

            written = write_pages(saved, patients, pages, patient)
    print(f"\n{saved.verdict.headline}")
    if len(saved.draws.treatments) > 1 and (bound := int((advice["options"] == 1).sum())):
        print(f"For {counted(bound, 'patient')}, the limits on treatment leave only one option.")
    print(f"Advice for {counted(len(patients), 'patient')}: {out}")
    if pages is not None:
        print(f"{counted(written, 'patient page')}: {pages}")


def demo(
    name: Literal["clinic", "btheb"] = "clinic", /, *, out: Path = Path("demo-output")
) -> None:
    """Write an example's table and study file, then analyse them.

    Parameters
    ----------
    name
        A simulated clinic where personalising pays, or the Beating the Blues trial, which needs
        the `examples` extra.
    out
        The folder for the example and its results.
    """
    from treatwise.studies.demos import write_demo

    analyze(write_demo(name, out), out=out)


def init(
    table: Path,
    /,
    *,
    out: Path = Path("study.toml"),
    best: str | None = None,
    randomised: Literal["yes", "no"] | None = None,
    patient: str | None = None,
    time: str | None = None,
    outcome: str | None = None,
    treatment: str | None = None,
    sheet: str | None = None,
) -> None:
    """Draft a study file from a table of visits.

    Parameters
    ----------
    table
        A CSV, Excel, Parquet, Stata, SPSS or SAS file, long or wide.
    out
        Where to write the draft.
    best
        The good end of the score, "low" or "high"; or the states from best to worst, with commas.
    randomised
        Whether the treatment was randomised.
    patient
        The column of patients, if the guess is wrong.
    time
        The column of times, if the guess is wrong.
    outcome
        The column of outcomes, if the guess is wrong.
    treatment
        The column of treatments, if the guess is wrong.
    sheet
        The sheet to read, if a workbook has several.
    """
    from treatwise.core.drafting import draft_study, gather_answers
    from treatwise.core.guessing import guess_columns
    from treatwise.core.tables import read_table
    from treatwise.core.writing import writing_file

    with writing_file(out) as file:
        found = read_table(table, sheet=sheet)
        guess = guess_columns(
            found, patient=patient, time=time, outcome=outcome, treatment=treatment
        )
        was_randomised = None if randomised is None else randomised == "yes"
        answers = gather_answers(guess, best, was_randomised, _ask if sys.stdin.isatty() else None)
        draft = draft_study(found, guess, answers, table, out.parent, sheet)
        file.write_text(draft.text, encoding="utf-8")
    to_do = (
        f"Fill in {', '.join(draft.open_keys)}, check the rest" if draft.open_keys else "Check it"
    )
    print(f"Wrote {out}. {to_do}, then run: treatwise analyze {out} --out results")


def _ask(question: str) -> str:
    try:
        return input(question)
    except EOFError:
        return ""
