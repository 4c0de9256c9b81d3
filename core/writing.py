"""Writing results so that nothing is lost: whole or not at all, and never over a stranger's file.

Each output folder has a hidden ``.treatwise`` folder. It holds a receipt for each file written,
which is how treatwise knows its own, and new files until all of them are complete.
"""

import hashlib
import os
import shutil
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from treatwise.core.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

_LEDGER = ".treatwise"
_ABANDONED_AFTER_SECONDS = 24 * 3600


def check_writable(folder: str | Path, names: Iterable[str]) -> None:
    """Refuse, before any long work, if these files could not be written to `folder`."""
    folder = Path(folder)
    with _worded(folder):
        existing = next(place for place in (folder, *folder.absolute().parents) if place.exists())
        if not existing.is_dir():
            raise InputError(f"{existing} is a file, so it cannot hold the results. Name a folder.")
        if not os.access(existing, os.W_OK | os.X_OK):
            raise InputError(f"You may not write to {existing}. Name another folder.")
        finish_writing(folder)
        for name in names:
            if not _may_replace(folder / name):
                raise InputError(
                    f"{folder / name} exists, and treatwise did not write it or it has "
                    "been changed since. Move it away, or write somewhere else."
                )


@contextmanager
def writing_folder(folder: str | Path, names: Iterable[str] = ()) -> Iterator[Path]:
    """Give an empty folder to write files in, and move them all to `folder` if all goes well.

    `names` are checked before the work begins. Any of them that an earlier run wrote and this
    one does not are removed, so that old results are not mistaken for new.
    """
    folder, names = Path(folder), list(names)
    check_writable(folder, names)
    ledger = folder / _LEDGER
    created = [place for place in (ledger, *ledger.parents) if not place.exists()]
    draft = ledger / f"{uuid.uuid4().hex}.draft"
    try:
        with _worded(folder):
            _discard_abandoned(ledger)
            draft.mkdir(parents=True)
            yield draft
            written = sorted(file.name for file in draft.iterdir())
            check_writable(folder, written)
            for name in written:
                _vouch_for(draft / name, folder / name)
            # From this rename on, the new results stand: the next reader finishes moving them.
            draft.rename(draft.with_suffix(".ready"))
            for name in set(names) - set(written):
                (folder / name).unlink(missing_ok=True)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
        finish_writing(folder)
        for place in created:
            with suppress(OSError):
                place.rmdir()


@contextmanager
def writing_file(path: str | Path) -> Iterator[Path]:
    """Give a path to write to, and move that file to `path` if all goes well."""
    path = Path(path)
    with writing_folder(path.parent, [path.name]) as draft:
        yield draft / path.name


def finish_writing(folder: str | Path) -> None:
    """Move in a complete set of files whose writer was killed. Call it before reading results."""
    for ready in Path(folder, _LEDGER).glob("*.ready"):
        # Another process may be finishing the same set.
        with _worded(Path(folder)), suppress(FileNotFoundError):
            for file in ready.iterdir():
                file.replace(Path(folder, file.name))
            ready.rmdir()


def write_csv(frame: "pd.DataFrame", path: str | Path) -> None:
    """Write a table whose text a spreadsheet will not run. Use a path from `writing_file`."""
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.csv

    def as_text(labels: pa.Array) -> pa.Array:
        return pc.replace_substring_regex(labels, r"^(\s*[=+@-]|[\t\r])", r"'\1")

    header = as_text(pa.array([str(name) for name in frame.columns], pa.string()))
    columns, texts = [], [header]
    for _, values in frame.items():
        if values.dtype.kind in "biufmM":
            columns.append(pa.array(values, from_pandas=True))
        else:
            texts.append(as_text(pa.array(values.astype("string[pyarrow]"))))
            columns.append(texts[-1])
    with open(path, "wb") as file:
        # Excel reads a file without this mark in a regional encoding.
        if any(pc.all(pc.string_is_ascii(text)).as_py() is False for text in texts):
            file.write("\ufeff".encode())
        options = pyarrow.csv.WriteOptions(quoting_style="needed")
        pyarrow.csv.write_csv(pa.table(columns, names=header.to_pylist()), file, options)


@contextmanager
def _worded(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Could not write to {folder}: {error.strerror or error}. Earlier results are unharmed."
        ) from error


def _receipt(path: Path) -> Path:
    return path.parent / _LEDGER / f"{path.name}.sha256"


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _may_replace(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return not os.path.lexists(path)
    if path.stat().st_size == 0:
        return True
    return _receipt(path).is_file() and _digest(path) in _receipt(path).read_text().split()


def _vouch_for(new: Path, destination: Path) -> None:
    """Flush a new file to disk, and record it beside the one that it may yet fail to replace."""
    with new.open("rb+") as file:
        os.fsync(file.fileno())
    if destination.exists():
        shutil.copymode(destination, new)
    receipt = new.with_name(_receipt(destination).name)
    receipt.write_text("\n".join(_digest(file) for file in (new, destination) if file.exists()))
    receipt.replace(_receipt(destination))


def _discard_abandoned(ledger: Path) -> None:
    for draft in ledger.glob("*.draft"):
        with suppress(FileNotFoundError):
            if time.time() - draft.stat().st_mtime > _ABANDONED_AFTER_SECONDS:
                shutil.rmtree(draft, ignore_errors=True)
