"""The finished cells of a simulation study, kept in SQLite so that a kill loses none of them."""

import json
import sqlite3
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import joblib

from treatwise.core.errors import InputError
from treatwise.core.writing import check_writable

_FILE = "cells.sqlite"
_APPLICATION_ID = int.from_bytes(b"twis")
_TABLES = f"""
BEGIN IMMEDIATE;
PRAGMA application_id = {_APPLICATION_ID};
CREATE TABLE IF NOT EXISTS settings (name TEXT PRIMARY KEY, value TEXT);
CREATE TABLE IF NOT EXISTS cells (cell TEXT PRIMARY KEY, rows TEXT);
COMMIT;
"""


class Journal:
    """Cells' rows as JSON, with the settings that made them. Without a folder, nothing is kept."""

    def __init__(self, folder: str | Path | None, settings: Mapping[str, str]) -> None:
        self._settings = settings
        self._path = ":memory:" if folder is None else Path(folder, _FILE)
        if folder is not None:
            check_writable(folder, [])
            Path(folder).mkdir(parents=True, exist_ok=True)
        try:
            self._database = sqlite3.connect(self._path, timeout=60)
            try:
                self._prepare()
            except BaseException:
                self.close()
                raise
        except sqlite3.Error as error:
            raise InputError(f"{self._path} cannot hold the study's cells: {error}.") from None

    def cells(self) -> dict[tuple, str]:
        found = self._database.execute("SELECT cell, rows FROM cells")
        return {tuple(json.loads(cell)): rows for cell, rows in found}

    def record(self, cell: tuple, rows: str, made_with: list[str]) -> None:
        """Keep a cell. From now on, the settings that it was made with may not change."""
        try:
            with self._database as database:
                used = [(name, self._settings[name]) for name in made_with]
                database.executemany("INSERT OR IGNORE INTO settings VALUES (?, ?)", used)
                # Another run may have written to this folder since it was opened.
                self._refuse_changes()
                database.execute(
                    "INSERT OR IGNORE INTO cells VALUES (?, ?)", (json.dumps(cell), rows)
                )
        except sqlite3.Error as error:
            raise InputError(
                f"Could not write to {self._path}: {error}. Earlier cells are unharmed."
            ) from None

    def close(self) -> None:
        self._database.close()

    def _prepare(self) -> None:
        (owner,) = self._database.execute("PRAGMA application_id").fetchone()
        (tables,) = self._database.execute("SELECT count(*) FROM sqlite_master").fetchone()
        if not tables:
            self._database.executescript(_TABLES)
        elif owner != _APPLICATION_ID:
            raise InputError(f"{self._path} was not written by treatwise. Name another folder.")
        self._refuse_changes()

    def _refuse_changes(self) -> None:
        for name, value in self._database.execute("SELECT name, value FROM settings").fetchall():
            if self._settings.get(name, value) != value:
                raise InputError(
                    f"{self._path} holds cells made before {name} changed, and they cannot be "
                    "mixed with new ones. Undo the change, or name another folder."
                )


def fingerprint(function: Any) -> str:
    """A digest of a callable: its code, bound arguments, and the helpers and constants beside it.

    Comments and layout play no part. Nor does code in other modules.
    """
    return joblib.hash(_essence(function, ()))


def _essence(thing: Any, within: tuple[FunctionType, ...]) -> Any:
    match thing:
        case partial():
            return _essence([thing.func, thing.args, thing.keywords], within)
        case MethodType():
            return _essence([thing.__func__, thing.__self__], within)
        case FunctionType() if thing not in within:
            captured = [cell.cell_contents for cell in thing.__closure__ or ()]
            parts = [thing.__code__, thing.__defaults__, thing.__kwdefaults__, captured]
            return _essence([*parts, _neighbours(thing)], (*within, thing))
        case FunctionType() | ModuleType() | type():
            return thing.__name__
        case CodeType():
            return [thing.co_code, thing.co_names, _essence(thing.co_consts, within)]
        case list() | tuple():
            return [_essence(item, within) for item in thing]
        case set() | frozenset():
            return sorted(map(repr, thing))
        case Mapping():
            return {repr(key): _essence(item, within) for key, item in thing.items()}
        case int() | float() | str() | None:
            return repr(thing)
    if is_dataclass(thing):
        state = [getattr(thing, field.name) for field in fields(thing)]
        return _essence([type(thing), state, vars(type(thing)).get("__call__")], within)
    return joblib.hash(thing)


def _neighbours(function: FunctionType) -> dict[str, Any]:
    """The functions of its own module that `function` names, and the constants."""
    names: set[str] = set()
    codes = [function.__code__]
    for code in codes:
        names.update(code.co_names)
        codes.extend(inner for inner in code.co_consts if isinstance(inner, CodeType))
    return {
        name: value
        for name, value in function.__globals__.items()
        if name in names
        and (
            isinstance(value, int | float | str | tuple | partial)
            or (name.isupper() and (isinstance(value, list | dict) or is_dataclass(value)))
            or hasattr(value, "__array_interface__")
            or (isinstance(value, FunctionType) and value.__globals__ is function.__globals__)
        )
    }
