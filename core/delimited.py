"""Reading CSV and TSV files as people save them. Every cell comes back as text."""

import codecs
import csv
import io
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from treatwise.core.errors import InputError
from treatwise.core.files import encoding_of
from treatwise.core.headers import HEADER_ROWS, Sheet, find_header, place_columns
from treatwise.core.labels import quoted

_SEPARATORS = ",;\t|"
_LINE_ENDS = (b"\n", b"\r")
_HEADER_BYTES = 2**20
_BLOCK_BYTES = 2**24


def read_delimited(path: Path, wanted: Sequence[str] | None, encoding: str | None) -> Sheet:
    """Read the `wanted` columns that the file has, or else all of them."""
    content = _as_utf8(path.read_bytes(), encoding, path.name)
    opening = content[:_HEADER_BYTES].decode(errors="ignore")
    try:
        heads = {mark: list(islice(_rows(opening, mark), HEADER_ROWS)) for mark in _SEPARATORS}
        found = {mark: find_header(rows, wanted) for mark, rows in heads.items()}
        separator = max(found, key=lambda mark: found[mark].merit)
        header = found[separator]
        places = place_columns(header.names, wanted, path.name)
        cells = _read_cells(content, separator, header.row, header.names, places, path.name)
    except (csv.Error, pa.ArrowInvalid):
        raise InputError(
            f"{path.name} cannot be read as a table. Look for an unclosed quotation mark."
        ) from None
    return Sheet(cells, header.names, header.row + 2, commas_may_be_decimal=separator == ";")


def _as_utf8(content: bytes, encoding: str | None, name: str) -> bytes:
    if encoding is None:
        encoding = encoding_of(content, name)
        if encoding == "utf_8":
            return content.removeprefix(codecs.BOM_UTF8)
    try:
        text = content.decode(encoding)
    except (LookupError, ValueError):
        raise InputError(
            f"{name} is not in the encoding {quoted(encoding)}. Correct `encoding`, or remove it."
        ) from None
    del content
    return text.encode().removeprefix(codecs.BOM_UTF8)


def _rows(text: str, separator: str) -> Iterator[list[str]]:
    return csv.reader(io.StringIO(text, newline=""), delimiter=separator)


def _read_cells(
    content: bytes,
    separator: str,
    header_row: int,
    header: list[str],
    places: dict[str, int],
    name: str,
) -> dict[str, pd.Series]:
    # Arrow takes only rows as wide as the header, so the others are set aside and put back.
    ragged: dict[int, list[str]] = {}

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        ragged[row.number - 1] = next(_rows(row.text, separator), [])
        return "skip"

    if not places:
        return {}
    keys = [str(place) for place in range(len(header))]
    table = pyarrow.csv.read_csv(
        pa.BufferReader(content),
        pyarrow.csv.ReadOptions(column_names=keys, use_threads=False, block_size=_BLOCK_BYTES),
        pyarrow.csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(keys, pa.string()),
            include_columns=[keys[place] for place in set(places.values())],
        ),
    )
    n_rows = len(table) + len(ragged)
    is_unfinished = not content.endswith(_LINE_ENDS)
    if n_rows < max(map(content.count, _LINE_ENDS)) + is_unfinished:
        _check_quotes(content, separator, name)
    for row, cells in ragged.items():
        if row > header_row and any(cell.strip() for cell in cells[len(header) :]):
            raise InputError(
                f"{name}, row {row + 1}: there are {len(cells)} cells, but the header has "
                f"{len(header)}. Put quotation marks round any value that holds a "
                f"{quoted(separator)}."
            )
    body = {row: cells for row, cells in ragged.items() if row > header_row}
    short = [row for row, cells in body.items() if 1 < len(cells) < len(header) and any(cells[1:])]
    if is_unfinished and short == [n_rows - 1]:
        raise InputError(
            f"{name}, row {n_rows}: the file stops part of the way through this row, so it may "
            "have been cut short. Copy it again, or complete the row."
        )
    table = table.slice(header_row + 1 - (len(ragged) - len(body)))
    if body:
        table = _with_rows(table, {row - header_row - 1: cells for row, cells in body.items()})
    return {key: table[keys[place]].to_pandas() for key, place in places.items()}


def _with_rows(table: pa.Table, rows: dict[int, list[str]]) -> pa.Table:
    padded = {
        key: ["".join(cells[int(key) : int(key) + 1]) for cells in rows.values()]
        for key in table.column_names
    }
    order = np.insert(
        np.arange(len(table)),
        np.fromiter(rows, int) - np.arange(len(rows)),
        len(table) + np.arange(len(rows)),
    )
    return pa.concat_tables([table, pa.table(padded, schema=table.schema)]).take(order)


def _check_quotes(content: bytes, separator: str, name: str) -> None:
    """Some cell spans lines. Make sure that it is not a stray quote swallowing the rows below."""
    lines = io.TextIOWrapper(io.BytesIO(content), "utf-8", newline="")
    rows_done = 0
    try:
        for _ in csv.reader(lines, delimiter=separator, strict=True):
            rows_done += 1
    except csv.Error:
        raise InputError(
            f"{name}, row {rows_done + 1}: a quotation mark is not closed at the end of its cell, "
            "so the rows below cannot be told apart. Close it or remove it."
        ) from None
