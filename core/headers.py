"""Finding a table's header, and the wanted columns in it."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import pandas as pd

from treatwise.core.errors import InputError
from treatwise.core.labels import as_label, quoted

HEADER_ROWS = 50
"""How far down a file its header may be."""


@dataclass(frozen=True, eq=False)
class Sheet:
    """Columns as they came from a file, under the names that were asked for.

    header        every column name in the file
    first_row     the number that a spreadsheet shows beside the first row of data
    value_labels  the words behind a column's codes, in Stata and SPSS files
    """

    cells: dict[str, pd.Series]
    header: list[str]
    first_row: int = 1
    value_labels: dict[str, dict[object, str]] = field(default_factory=dict)
    commas_may_be_decimal: bool = False


class Header(NamedTuple):
    row: int
    names: list[str]
    merit: tuple[int, int]


def find_header(rows: Sequence[Sequence[object]], wanted: Sequence[str] | None) -> Header:
    """The first row with the most `wanted` names; failing that, the first that spans the table."""
    texts = [[as_label(cell) for cell in row] for row in rows] or [[]]
    keys = {_key(name) for name in wanted or ()}
    hits = [len(keys.intersection(map(_key, row))) for row in texts]
    filled = [sum(map(bool, row)) for row in texts]
    usual = Counter(width for width in filled if width).most_common(1) or [(0, 0)]
    width = usual[0][0]
    if max(hits):
        row = hits.index(max(hits))
    else:
        row = next(number for number, cells in enumerate(filled) if cells >= width)
    return Header(row, texts[row], (hits[row], width))


def place_columns(header: list[str], wanted: Sequence[str] | None, source: str) -> dict[str, int]:
    """Where each wanted column stands, whatever its case and spacing. Absent ones are left out."""
    if wanted is None:
        return {name: place for place, name in enumerate(header) if name}
    places, keys = {}, [_key(name) for name in header]
    for name in wanted:
        exact = [place for place, found in enumerate(header) if found == name]
        alike = [
            place
            for place, key in enumerate(keys)
            if key == _key(name) and header[place] not in wanted
        ]
        if len(matches := exact or alike) > 1:
            raise InputError(
                f"{source} has {len(matches)} columns called {quoted(name)}. Rename all but one."
            )
        if matches:
            places[name] = matches[0]
    return places


def _key(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", name).casefold()
