"""Progress bars for long work. They show only on a terminal."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console


def track[T](items: Iterable[T], description: str, total: int | None = None) -> Iterable[T]:
    """Yield `items` under a bar that vanishes when they end."""
    from rich.progress import track as rich_track

    console = _console()
    return rich_track(
        items, description, total, console=console, transient=True, disable=not console.is_terminal
    )


@contextmanager
def working_on(description: str) -> Iterator[None]:
    """Show a spinner round work that has no steps to count."""
    with _console().status(description):
        yield


def _console() -> "Console":
    from rich.console import Console

    # In a notebook, Rich would ask for ipywidgets and leave empty outputs behind.
    return Console(stderr=True, force_jupyter=False, force_terminal=sys.stderr.isatty())
