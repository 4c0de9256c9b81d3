"""Getting columns out of each kind of file, and out of a DataFrame."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pandas as pd

from treatwise.core.delimited import read_delimited
from treatwise.core.errors import InputError
from treatwise.core.files import reading
from treatwise.core.headers import HEADER_ROWS, Sheet, find_header, place_columns
from treatwise.core.labels import as_label, did_you_mean, find_label, listed, quoted

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_PARQUET = (".parquet", ".pq")
_READSTAT = {
    ".dta": "read_dta",
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".por": "read_por",
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
}
_OTHER_FORMATS = (".rds", ".rda", ".rdata", ".pkl", ".json", ".zip", ".gz", ".feather", ".pdf")


def read_sheet(
    path: Path, wanted: Sequence[str] | None, sheet: str | None, encoding: str | None
) -> Sheet:
    """Read a file in the format that its name gives. Any other name is taken for CSV or TSV."""
    suffix = path.suffix.lower()
    with reading(path):
        if suffix in _OTHER_FORMATS:
            raise InputError(
                f"{path.name} is not a kind of table that treatwise reads. Save it as CSV, Excel, "
                "Parquet, Stata, SPSS or SAS."
            )
        if suffix in _WORKBOOKS:
            return _read_workbook(path, wanted, sheet)
        if suffix in _PARQUET:
            return _read_parquet(path, wanted)
        if suffix in _READSTAT:
            return _read_statistical(path, wanted, encoding)
        return read_delimited(path, wanted, encoding)


def sheet_of(frame: pd.DataFrame, wanted: Sequence[str] | None, source: str) -> Sheet:
    """The columns of a DataFrame, and the named levels of its index."""
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(levels) if levels else frame
    header = [as_label(name) for name in frame.columns]
    places = place_columns(header, wanted, source)
    return Sheet({name: frame.iloc[:, place] for name, place in places.items()}, header)


@contextmanager
def _undamaged(path: Path) -> Iterator[None]:
    # Each library has errors of its own for a broken file, with no common base.
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        raise InputError(
            f"{path.name} cannot be read as a {path.suffix} file ({quoted(error)}). It may be "
            "damaged, protected by a password, or in another format."
        ) from None


def _read_workbook(path: Path, wanted: Sequence[str] | None, sheet: str | None) -> Sheet:
    with _undamaged(path):
        book = pd.read_excel(
            path, sheet_name=None, header=None, dtype=object, na_filter=False, engine="calamine"
        )
    titles = list(book)
    if sheet is not None:
        if (place := find_label(sheet, [as_label(title) for title in titles])) is None:
            raise InputError(
                f"{path.name} has no sheet {quoted(sheet)}. {did_you_mean(sheet, titles)}"
            )
        titles = [titles[place]]
    headers = {
        title: find_header(book[title].head(HEADER_ROWS).to_numpy().tolist(), wanted)
        for title in titles
        if not book[title].empty
    }
    if not headers:
        raise InputError(f"{path.name} is empty.")
    hits = {title: header.merit[0] for title, header in headers.items()}
    fitting = [title for title in hits if hits[title] == max(hits.values())]
    # A sheet of one column holds notes.
    fitting = [title for title in fitting if book[title].shape[1] > 1] or fitting
    if len(fitting) > 1 and (wanted is None or hits[fitting[0]]):
        raise InputError(
            f"{path.name} has several sheets that could be the table: {listed(fitting)}. "
            "Name one with `--sheet`, or with `sheet` in a study file."
        )
    header = headers[fitting[0]]
    body = book[fitting[0]].iloc[header.row + 1 :].set_axis(header.names, axis=1)
    return replace(sheet_of(body, wanted, path.name), first_row=header.row + 2)


def _read_parquet(path: Path, wanted: Sequence[str] | None) -> Sheet:
    import pyarrow.parquet

    with _undamaged(path):
        stored = pyarrow.parquet.read_schema(path).names
    header = [as_label(name) for name in stored]
    places = place_columns(header, wanted, path.name)
    with _undamaged(path), pyarrow.parquet.ParquetFile(path) as file:
        # Nulls would turn whole numbers into floats, which cannot hold long identifiers.
        cells = {
            name: file.read([stored[place]])[0].to_pandas(types_mapper=_keep_integers)
            for name, place in places.items()
        }
    return Sheet(cells, header)


def _keep_integers(kind: object) -> pd.Int64Dtype | None:
    return pd.Int64Dtype() if str(kind) == "int64" else None


def _read_statistical(path: Path, wanted: Sequence[str] | None, encoding: str | None) -> Sheet:
    import pyreadstat

    read = getattr(pyreadstat, _READSTAT[path.suffix.lower()])
    with _undamaged(path):
        frame, about = read(str(path), **({"encoding": encoding} if encoding else {}))
    sheet = sheet_of(frame, wanted, path.name)
    words = about.variable_value_labels
    value_labels = {name: words.get(column.name, {}) for name, column in sheet.cells.items()}
    return replace(sheet, value_labels=value_labels)
