"""A user's table, whose columns can be had as labels, numbers or times.

Each column is factorised once, and only its distinct values are converted.
"""

import datetime
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from treatwise.core import spellings
from treatwise.core.arrays import Bools, Floats, Ints
from treatwise.core.errors import InputError
from treatwise.core.formats import read_sheet, sheet_of
from treatwise.core.headers import place_columns
from treatwise.core.labels import (
    as_label,
    as_labels,
    counted,
    did_you_mean,
    loosely,
    natural_order,
    quoted,
)

type Source = str | Path | pd.DataFrame

_LARGEST_NUMBER = 1e100  # its square is still finite
_LONG_COLUMN = 100_000
_EMPTY_MARKS = ("", "na", "n/a", "#n/a", "nan", "<na>", "null", "#null!", ".")


class Labelled(NamedTuple):
    """Each row's position in `names`, or -1 where it is empty. Names are in natural order."""

    codes: Ints
    names: pd.Index


class Times(NamedTuple):
    """Each row's time, in days if they are dates; NaN where it is empty."""

    values: Floats
    are_dates: bool


@dataclass(frozen=True, eq=False)
class Column:
    """Each row's position among the column's distinct `values`, or -1 where it holds nothing."""

    codes: Ints
    values: pd.Index
    value_labels: dict[object, str] = field(default_factory=dict)

    @cached_property
    def text(self) -> pd.Index:
        return as_labels(self.values)

    @property
    def is_numeric(self) -> bool:
        return self.values.dtype.kind in "iuf"

    def are_stored_as(self, kind: type) -> Bools:
        """Which values, in a column that mixes types, have this one."""
        if self.values.dtype != object:
            return np.zeros(len(self.values), bool)
        return np.array([isinstance(value, kind) for value in self.values], bool)

    def words(self) -> pd.Index:
        """The values as text, with a Stata or SPSS file's labels in place of its codes."""
        if not self.value_labels:
            return self.text
        return as_labels(pd.Index([self.value_labels.get(v, v) for v in self.values], dtype=object))

    def holds(self, labels: Sequence[str]) -> Bools:
        """Which of the distinct values are among `labels`, whatever their case."""
        keys = [loosely(label) for label in labels]
        if self.is_numeric and not self.value_labels:
            return np.asarray(self.values.isin(pd.to_numeric(pd.Index(keys), errors="coerce")))
        spelled = [*keys, *(label.lower() for label in labels)]
        held = self.text.str.lower().isin(spelled)
        return np.asarray(
            held | self.words().str.lower().isin(spelled) if self.value_labels else held
        )

    def spread(self, of_values: np.ndarray, empty: object) -> np.ndarray:
        """Give each row what `of_values` gives its value."""
        return np.append(of_values, np.array(empty, of_values.dtype))[self.codes]


@dataclass(frozen=True, eq=False)
class Table:
    """The rows that hold anything, in the columns that were asked for.

    rows     (row,) the number that a spreadsheet shows beside each
    skipped  how many rows were empty, or repeated the header
    """

    name: str
    header: list[str]
    columns: dict[str, Column]
    rows: Ints
    skipped: int = 0
    decimal: str | None = None
    commas_may_be_decimal: bool = False

    def __len__(self) -> int:
        return len(self.rows)

    def __contains__(self, column: object) -> bool:
        return column in self.columns

    @property
    def other_columns(self) -> list[str]:
        """The names in the header that were not asked for."""
        taken = place_columns(self.header, list(self.columns), self.name).values()
        return [name for place, name in enumerate(self.header) if name and place not in taken]

    def require(self, columns: Sequence[str]) -> None:
        for column in columns:
            if column not in self:
                advice = did_you_mean(column, [name for name in self.header if name])
                raise InputError(f"{self.name} has no column {quoted(column)}. {advice}")

    def labels(
        self, column: str, missing: Sequence[str] = (), known: Sequence[str] = ()
    ) -> Labelled:
        """Read a column as text. A `known` label such as "NA" is not taken for an empty cell."""
        found = self.columns[column]
        text = found.words()
        if found.value_labels and found.text.isin(known).sum() > text.isin(known).sum():
            text = found.text
        marks = [mark for mark in _EMPTY_MARKS if mark not in map(str.lower, known)]
        present = ~found.holds([*marks, *missing])
        codes, names = text[present].factorize()
        order = natural_order(names)
        places = np.full(len(text), -1, np.int32)
        places[present] = np.argsort(order)[codes]
        return Labelled(found.spread(places, -1), names[order])

    def numbers(self, column: str, missing: Sequence[str] = ()) -> Floats:
        """Read a column as numbers, with NaN for empty cells and `missing` codes."""
        numbers, unread = self.distinct_numbers(column, missing)
        remedy = 'Correct it, or add it to `missing` if it means "not measured".'
        self._refuse(column, unread, "which is not a number", remedy)
        return self.columns[column].spread(numbers, np.nan)

    def distinct_numbers(self, column: str, missing: Sequence[str] = ()) -> tuple[Floats, Bools]:
        """A column's distinct values as numbers, and which of them are neither that nor empty."""
        found = self.columns[column]
        empty = found.holds([*_EMPTY_MARKS, *missing])
        if found.is_numeric:
            numbers = found.values.to_numpy(float, copy=True)
        else:
            # A workbook's number cells are numbers already, whatever the marks in its text.
            stored = found.are_stored_as(float)
            try:
                numbers = spellings.parse_numbers(
                    found.text.where(~(empty | stored), ""),
                    self.decimal,
                    self.commas_may_be_decimal,
                )
            except spellings.AmbiguousCellError as error:
                raise self._ambiguous(column, error) from None
            numbers[stored] = found.values[stored].tolist()
        empty = empty | np.isin(numbers, pd.to_numeric(pd.Index(missing), errors="coerce").dropna())
        unread = ~empty & ~(np.abs(numbers) < _LARGEST_NUMBER)
        return np.where(empty | unread, np.nan, numbers), unread

    def times(self, column: str, date_format: str | None = None) -> Times:
        """Read a column of numbers, durations, dates, or numbered visits such as "week 4"."""
        found = self.columns[column]
        if found.values.dtype.kind == "M":
            return Times(found.spread(spellings.days_of(found.values), np.nan), True)
        if found.values.dtype.kind == "m":
            days = np.asarray(found.values / pd.Timedelta(days=1), float)
            return Times(found.spread(days, np.nan), False)
        present = ~found.holds(_EMPTY_MARKS)
        if date_format is None:
            numbers, unread = self.distinct_numbers(column)
            if np.isin(numbers[present] // 10_000, range(1900, 2200)).all() and present.any():
                date_format = "%Y%m%d"
            elif unread.sum() <= present.sum() / 2:
                self._refuse(column, unread, "which is not a number", "Give the visit's time.")
                return Times(found.spread(numbers, np.nan), False)
            elif (visits := spellings.parse_numbered_visits(found.text[present])) is not None:
                numbers[present] = visits
                return Times(found.spread(numbers, np.nan), False)
        return Times(found.spread(self._days(column, present, date_format), np.nan), True)

    def cell(self, column: str, row: int) -> str:
        found = self.columns[column]
        return "" if found.codes[row] < 0 else as_label(found.values[found.codes[row]])

    def fault(self, rows: Bools | Ints, found: str, remedy: str) -> InputError:
        """An error about the first of `rows`, a mask or positions, that counts the others."""
        places = np.flatnonzero(rows) if rows.dtype == bool else rows
        more = f" ({counted(len(places) - 1, 'more row')} like it)" if len(places) > 1 else ""
        return InputError(f"{self.name}, row {self.rows[places[0]]}: {found}{more}. {remedy}")

    def refuse(self, column: str, rows: Bools, why: str, remedy: str) -> None:
        """Raise an error that quotes the first of `rows`, if there is any."""
        if rows.any():
            value = quoted(self.cell(column, int(rows.argmax())))
            raise self.fault(rows, f"column {quoted(column)} has {value}, {why}", remedy)

    def _refuse(self, column: str, values: Bools, why: str, remedy: str) -> None:
        if values.any():
            self.refuse(column, self.columns[column].spread(values, False), why, remedy)

    def _ambiguous(self, column: str, error: spellings.AmbiguousCellError) -> InputError:
        row = np.flatnonzero(self.columns[column].codes == error.place)[:1]
        value = quoted(self.cell(column, row[0]))
        return self.fault(
            row, f"column {quoted(column)} has {value}, {error.readings}", error.remedy
        )

    def _days(self, column: str, present: Bools, date_format: str | None) -> Floats:
        found = self.columns[column]
        # A workbook's date cells are dates already, whatever `date_format` says of its text.
        stored = found.are_stored_as(datetime.date)
        days = np.full(len(present), np.nan)
        days[stored] = spellings.parse_dates(found.text[stored], None)
        written = np.flatnonzero(present & ~stored)
        try:
            days[written] = spellings.parse_dates(found.text[written], date_format)
        except spellings.AmbiguousCellError as error:
            error.place = written[error.place]
            raise self._ambiguous(column, error) from None
        except (ValueError, re.error):
            raise InputError(
                f'`date_format` is {quoted(date_format)}, which is not a format like "%d/%m/%Y".'
            ) from None
        why = f"which is not a date like {quoted(date_format)}"
        remedy = "Correct the value, or `date_format`."
        if date_format is None:
            why = "which is not a number, nor a date like the others"
            remedy = 'Write dates as 2024-01-31, or give a `date_format` such as "%d/%m/%Y".'
        self._refuse(column, present & np.isnan(days), why, remedy)
        return days


def read_table(
    source: Source,
    columns: Sequence[str] | None = None,
    *,
    optional: Sequence[str] = (),
    sheet: str | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
) -> Table:
    """Read `columns`, and the `optional` ones that are there; or else every column."""
    wanted = None if columns is None else list(dict.fromkeys([*columns, *optional]))
    if isinstance(source, pd.DataFrame):
        name, found = "The table", sheet_of(source, wanted, "The table")
    elif isinstance(source, str | Path):
        name, found = Path(source).name, read_sheet(Path(source), wanted, sheet, encoding)
    else:
        raise InputError(
            f"Give a pandas DataFrame or a file's path, not a {type(source).__name__}."
        )
    if not any(found.header):
        raise InputError(f"{name} is empty.")
    # Each column's cells are let go as soon as it is factorised, which halves the peak in memory.
    factorised = {
        key: _factorised(found.cells.pop(key), found.value_labels.get(key, {}), key, name)
        for key in list(found.cells)
    }
    pa.default_memory_pool().release_unused()
    rows = np.arange(max((len(c.codes) for c in factorised.values()), default=0), dtype=np.int32)
    table = Table(
        name,
        found.header,
        factorised,
        rows + found.first_row,
        0,
        decimal,
        found.commas_may_be_decimal,
    )
    table.require(columns or ())
    table = _without_filler(table)
    if factorised and not len(table):
        raise InputError(f"{name} has a header, but no rows.")
    return table


def _factorised(cells: pd.Series, value_labels: dict[object, str], key: str, source: str) -> Column:
    try:
        codes, values = _listed(cells) if _are_measurements(cells) else cells.factorize()
    except TypeError:
        raise InputError(
            f"{source}: column {quoted(key)} holds lists or the like. Give one value in each cell."
        ) from None
    if isinstance(values, pd.CategoricalIndex):
        values = values.astype(values.categories.dtype)
    if isinstance(values, pd.PeriodIndex):
        values = values.to_timestamp()
    return Column(codes.astype(np.int32), values, value_labels)


def _are_measurements(cells: pd.Series) -> bool:
    """Whether a long column holds fractions that hardly repeat, which factorising cannot shrink."""
    if len(cells) < _LONG_COLUMN:
        return False
    sample = as_labels(pd.Index(cells.iloc[:: len(cells) // 10_000].dropna()).unique())
    return bool(sample.str.fullmatch(r"-?[0-9]+[.,][0-9]{5,}").sum() > 5_000)


def _listed(cells: pd.Series) -> tuple[Ints, pd.Index]:
    given = cells.notna().to_numpy()
    return np.where(given, np.cumsum(given, dtype=np.int32) - 1, -1), pd.Index(cells.dropna())


def _without_filler(table: Table) -> Table:
    """Leave out empty rows, and the headers that come of pasting files together."""
    empty, heading = np.ones((2, len(table)), bool)
    for name, column in table.columns.items():
        empty &= column.spread(column.holds([""]), True)
        heading &= column.spread(column.holds([name]), False)
    kept = ~(empty | heading)
    if kept.all():
        return table
    columns = {}
    for name, column in table.columns.items():
        codes = column.codes[kept]
        used = np.bincount(codes + 1, minlength=len(column.values) + 1)[1:] > 0
        renumbered = np.append(np.cumsum(used, dtype=np.int32) - 1, np.int32(-1))[codes]
        columns[name] = replace(column, codes=renumbered, values=column.values[used])
    return replace(table, columns=columns, rows=table.rows[kept], skipped=int((~kept).sum()))
