"""Opening the files that users name."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import charset_normalizer

from treatwise.core.errors import InputError


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Word whatever the system says against reading `path` as a fault in the input."""
    try:
        if not path.is_file():
            raise InputError(
                f"{path} is a folder. Name a file."
                if path.is_dir()
                else f"There is no file {path}."
            )
        yield
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}.") from None


def encoding_of(content: bytes, name: str) -> str:
    """The encoding of a file's content, among those that spreadsheets and editors save."""
    matches = charset_normalizer.from_bytes(
        content, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=9, preemptive_behaviour=False
    )
    if not matches:
        raise InputError(f"{name} is not text in a common encoding. Save it again as UTF-8.")
    # Valid UTF-8 is no accident, even where a few rare characters score better as cp1252.
    return max(matches, key=lambda match: match.encoding == "utf_8").encoding


def read_text(path: Path) -> str:
    with reading(path):
        return path.read_text(encoding_of(path.read_bytes(), path.name)).removeprefix("\ufeff")
