"""Progress bars for long work. They show only on a terminal."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager


def track[T](items: Iterable[T], description: str, total: int | None = None) -> Iterable[T]:
    """Yield `items` under a bar that vanishes when they end."""
    from rich.console import Console
    from rich.progress import track as rich_track

    console = Console(stderr=True)
    return rich_track(
        items, description, total, console=console, transient=True, disable=not console.is_terminal
    )


@contextmanager
def working_on(description: str) -> Iterator[None]:
    """Show a spinner round work that has no steps to count."""
    from rich.console import Console

    with Console(stderr=True).status(description):
        yield
