"""The command line. Commands import what they need when they run, so ``--help`` stays quick."""

import io
import shutil
import sys
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import App, CycloptsError, Parameter

from treatwise import __version__
from treatwise.core.errors import InputError

BAD_INPUT = 2
INTERRUPTED = 130
_SEVERAL = Parameter(consume_multiple=True)

app = App(
    name="treatwise",
    help="Which treatment, for whom, and how sure can we be?",
    version=__version__,
    default_parameter=Parameter(negative=()),
    result_action="return_none",
    print_error=False,
    exit_on_error=False,
    suppress_keyboard_interrupt=False,
)


@app.command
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


@app.command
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


@app.command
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


@app.command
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


@app.command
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


@app.command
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


def _ask(question: str) -> str:
    try:
        return input(question)
    except EOFError:
        return ""


@app.command
def solve(
    model: Path,
    /,
    *,
    horizon: int | None = None,
    method: Literal["point", "exact"] = "point",
    time_limit: float | None = None,
    precision: float | None = None,
    seed: int = 0,
    out: Path | None = None,
    json: bool = False,
) -> None:
    """Solve a model in the .pomdp format.

    Parameters
    ----------
    model
        The .pomdp file.
    horizon
        The number of decisions. Without it they never end.
    method
        Plan for the beliefs that the start can reach, or exactly for every belief.
    time_limit
        Seconds to spend on solving.
    precision
        The share of the value that is too small to matter: 1e-5, or 1e-6 for an exact solution.
    seed
        For the simulated beliefs.
    out
        Write the policy to OUT.alpha and OUT.pg.
    json
        Print the result as JSON.
    """
    from treatwise.solve_command import run

    options = {"time_limit": time_limit, "precision": precision, "seed": seed}
    print(run(model, horizon, method, options, out, as_json=json))


@app.command
def compare(
    study: Path,
    /,
    *,
    out: Path,
    classes: Annotated[list[int] | None, _SEVERAL] = None,
    membership: Annotated[list[Literal["class", "mixed"]] | None, _SEVERAL] = None,
    states: Annotated[list[Literal["observed", "hidden"]] | None, _SEVERAL] = None,
    prior: Annotated[list[Literal["shared", "flat"]] | None, _SEVERAL] = None,
) -> None:
    """Score a grid of models on held-out patients, and decide under their stack.

    By default the grid is the study's model with up to four classes, and with the other
    membership, states and prior in turn. Given any choices, it is every combination of them.

    Parameters
    ----------
    study
        The study file, in TOML.
    out
        The folder for the results.
    classes
        Numbers of classes, as in --classes 1 2 3.
    membership
        One class for each patient, or a blend of them.
    states
        Whether a visit shows the state, or only hints at it.
    prior
        Whether transition rows share strength.
    """
    from treatwise import comparing

    comparing.check_folder(out)
    found = comparing.compare(
        study, classes=classes, membership=membership, states=states, prior=prior
    )
    report = found.save(out)
    print(f"\n{found}\n\nUnder the stack: {found.verdict}\n\nReport: {report.absolute()}")


@app.command
def simulate(script: Path, /, *, out: Path, jobs: int = 1, scheduler: str | None = None) -> None:
    """Run a simulation study, or resume one that was stopped.

    Parameters
    ----------
    script
        A Python file, which is run. It must set `study` to a `treatwise.SimulationStudy`.
    out
        The folder for results.csv, and for each cell as it finishes.
    jobs
        Processes on this machine; -1 for one per core.
    scheduler
        The address of a Dask scheduler, to run there instead.
    """
    from treatwise.core.writing import check_writable, write_csv, writing_file
    from treatwise.studies.runner import read_simulation

    study, results = read_simulation(script), out / "results.csv"
    check_writable(out, [results.name])
    table = study.run(out, jobs=jobs, scheduler=scheduler)
    with writing_file(results) as file:
        write_csv(table, file)
    print(f"Wrote {len(table):,} rows from {len(study.cells):,} cells to {results}")


@app.command
def experiment(
    name: Literal["learning", "policies", "instances", "types", "hiv"],
    /,
    *,
    out: Path,
    quick: bool = False,
    seed: int = 0,
    jobs: int = 1,
    scheduler: str | None = None,
) -> None:
    """Repeat an experiment from Gong (2019) or Marivate et al. (2014) on simulated patients.

    Parameters
    ----------
    name
        From the thesis: estimators compared (learning), ten policies (policies), and robust
        policies on random POMDPs (instances) or four patients (types). From the paper: hiv.
    out
        The folder for report.html and results.csv. An interrupted run resumes from it.
    quick
        Use a size that takes seconds, and only shows that the experiment runs.
    seed
        The same seed gives the same results.
    jobs
        Processes on this machine; -1 for one per core.
    scheduler
        The address of a Dask scheduler, to run there instead.
    """
    from treatwise import experiments

    experiments.experiment(name, out, quick=quick, seed=seed, jobs=jobs, scheduler=scheduler)
    print(f"Report: {(out / 'report.html').absolute()}")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A label that the terminal cannot show must not cost the user their results.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(sys.argv[1:] if arguments is None else arguments)
    except KeyboardInterrupt:
        return INTERRUPTED
    except CycloptsError as error:
        return _refuse(f"{error} See `treatwise --help`.")
    except InputError as error:
        return _refuse(str(error))
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        return _refuse(f"{where}{error.strerror or error}")
    return 0


def _refuse(message: str) -> int:
    print(f"treatwise: {message}", file=sys.stderr)
    return BAD_INPUT
