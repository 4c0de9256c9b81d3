"""The command line. Commands import what they need when they run, so ``--help`` stays quick."""

import io
import sys
from collections.abc import Sequence

from cyclopts import App, CycloptsError, Parameter

from treatwise import __version__
from treatwise.cli_analysis import analyze, demo, init, recommend
from treatwise.cli_methods import compare, experiment, simulate, solve
from treatwise.cli_subtypes import assign, subtypes
from treatwise.core.errors import InputError

BAD_INPUT = 2
INTERRUPTED = 130
COMMANDS = (init, analyze, recommend, demo, subtypes, assign, solve, compare, simulate, experiment)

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
for command in COMMANDS:
    app.command(command)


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
