"""The command line. Commands import what they need when they run, so ``--help`` stays quick."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from cyclopts import App, CycloptsError, Parameter

from treatwise import __version__
from treatwise.core.errors import InputError

BAD_INPUT = 2
INTERRUPTED = 130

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


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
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
