"""Reading baseline covariates, from the table of visits or from a second table."""

import numpy as np
import pandas as pd

from treatwise.core import limits
from treatwise.core.account import Account
from treatwise.core.columns import (
    check_for_missing_codes,
    one_per_patient,
    read_known,
    read_levels,
)
from treatwise.core.covariates import Covariates, CovariateSchema
from treatwise.core.errors import InputError
from treatwise.core.hindsight import refuse_subtypes
from treatwise.core.labels import listed, quoted
from treatwise.core.layout import Layout
from treatwise.core.tables import Labelled, Source, Table, read_table

_QUANTITY = r"-?[$€£]? ?[0-9][0-9.,/: -]*(%|[$€£]|[A-Za-z/]{1,6})?"
_MOST_BANDS = 10
_NOT_BASELINE = (
    "A covariate must be fixed before treatment. Use its baseline value, or take it out of "
    "`covariates`."
)


def read_second_table(
    source: Source | None, layout: Layout, encoding: str | None = None
) -> Table | None:
    if source is None:
        return None
    if layout.patient is None:
        raise InputError("A second table of covariates needs `patient`, to match the two tables.")
    return read_table(
        source,
        [layout.patient],
        optional=layout.covariates,
        encoding=encoding,
        decimal=layout.decimal,
    )


def read_covariates(
    table: Table,
    second: Table | None,
    patients: Labelled,
    layout: Layout,
    schema: CovariateSchema | None,
    account: Account,
) -> Covariates:
    """Read each covariate from the `second` table if it is there, and else from `table`.

    With a `schema`, that of an earlier cohort, a covariate in neither table is unknown.
    """
    sources = [(table, patients)]
    if second is not None:
        sources.insert(0, (second, _matched(second, patients, layout, account)))
    values, levels = {}, {}
    cells: np.ndarray
    for name in layout.covariates:
        source, owners = next((pair for pair in sources if name in pair[0]), sources[0])
        if name not in source and schema is not None:
            account.notes.append(f"There is no column {quoted(name)}, so it is taken as unknown.")
            continue
        source.require([name])
        refuse_subtypes(source, name)
        missing = layout.missing_codes(name)
        if schema is not None and name in schema.categorical:
            noun, remedy = "a level that the model has seen", "Leave the cell empty for unknown."
            cells = read_known(source, name, schema.categorical[name], missing, noun, remedy)
        elif schema is not None:
            cells = source.numbers(name, missing)
        elif name in layout.categorical or not holds_numbers(source, name, missing):
            as_given = source.labels(name, missing).names if name in layout.categorical else []
            declared = list(as_given[: limits.LEVELS.most])
            cells, names = read_levels(source, name, missing, declared, limits.LEVELS, account)
            levels[name] = tuple(names)
            if name not in layout.categorical:
                _check_is_no_quantity(source, name, names)
        else:
            cells = source.numbers(name, missing)
            _check_for_codes(source, name, cells)
        values[name] = one_per_patient(source, name, cells, owners, _NOT_BASELINE)
        unknown = np.isnan(values[name]) if cells.dtype.kind == "f" else values[name] < 0
        if unknown.all() and schema is None:
            raise InputError(
                f"{source.name}: column {quoted(name)} is empty. Take it out of `covariates`."
            )
        account.note(f"Patients with no value for {quoted(name)}", unknown.sum())
    if levels:
        account.notes.append(f"Covariates read as categories: {listed(levels, 20)}.")
    schema = schema or CovariateSchema(tuple(n for n in values if n not in levels), levels)
    covariates = Covariates.unknown(len(patients.names), schema)
    for block, kind in (
        (covariates.numeric, schema.numeric),
        (covariates.categorical, schema.categorical),
    ):
        for place, name in enumerate(kind):
            block[:, place] = values.get(name, block[:, place])
    return covariates


def holds_numbers(table: Table, column: str, missing: tuple[str, ...] = ()) -> bool:
    """Whether a column is meant as numbers: mostly numbers, and not codes such as "007" or 0/1."""
    found = table.columns[column]
    numbers, unread = table.distinct_numbers(column, missing)
    read = np.isfinite(numbers)
    # A normal density on two values can be made as sharp as it likes, and would rule the classes.
    if len(np.unique(numbers[read])) <= 2 and len(table) >= 10:
        return False
    if found.value_labels and found.values[read].isin(list(found.value_labels)).all():
        return False
    if not found.is_numeric and found.text.str.fullmatch("0[0-9]+").any():
        return False
    return bool(read.sum() > unread.sum())


def _check_is_no_quantity(table: Table, column: str, levels: pd.Index) -> None:
    """Many labels such as "71 kg", "$1,200" or dates are a quantity, and not categories."""
    quantities = levels[levels.str.fullmatch(_QUANTITY) & ~levels.str.isdigit()]
    if len(quantities) > max(len(levels) / 2, _MOST_BANDS):
        raise InputError(
            f"{table.name}: column {quoted(column)} has {listed(quantities, 3)}, which are not "
            "plain numbers. Give numbers with no units, or list it in `categorical`."
        )


def _check_for_codes(table: Table, column: str, values: np.ndarray) -> None:
    # An age of 99 is plausible whatever the other ages are.
    otherwise = "change the column's units, or list it in `categorical`"
    check_for_missing_codes(table, column, values, [0, 99], otherwise)


def _matched(second: Table, patients: Labelled, layout: Layout, account: Account) -> Labelled:
    """Whose each row of the second table is, by position among `patients`."""
    theirs = second.labels(str(layout.patient))
    places = patients.names.get_indexer(theirs.names)
    # A spreadsheet may have stripped the leading zeros from one of the two tables.
    ours, bare = _unpadded(patients.names), _unpadded(theirs.names)
    if (places < 0).any() and ours.is_unique and bare.is_unique:
        places = ours.get_indexer(bare)
    if not (places >= 0).any():
        raise InputError(
            f"{second.name} has none of the patients in {account.source}. Its patients are "
            f"{listed(theirs.names[:3])}, and the others {listed(patients.names[:3])}."
        )
    owners = np.append(places, -1)[theirs.codes]
    account.note(f"Rows of {second.name} that match no patient with visits", (owners < 0).sum())
    return Labelled(owners, patients.names)


def _unpadded(labels: pd.Index) -> pd.Index:
    return labels.str.lstrip("0")
