"""Reading a column for the part that it plays: outcomes, treatments, or one value per patient."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

from treatwise.core.account import Account
from treatwise.core.arrays import Floats, Ints
from treatwise.core.cohort import MISSED
from treatwise.core.labels import as_label, did_you_mean, find_label, listed, loosely, quoted
from treatwise.core.layout import States
from treatwise.core.limits import Limit
from treatwise.core.tables import Labelled, Table

USUAL_MISSING_CODES = [
    sign * (10**n - less) for sign in (1, -1) for n in (2, 3, 4) for less in (1, 2)
]


def read_outcomes(
    table: Table, column: str, states: States, missing: Sequence[str]
) -> tuple[Ints, Floats | None]:
    """Each row's state or `MISSED`, and its score where states are bands."""
    if states.cuts is None:
        remedy = "Add it to `names` or to `missing`, or give `cuts` if the outcome is a score."
        places = read_known(table, column, states.names, missing, "a state", remedy)
        return places.astype(np.int8), None
    scores = table.numbers(column, missing)
    if states.range is None:
        check_for_missing_codes(table, column, scores, [0, *states.cuts], "give the true `range`")
    else:
        low, high = states.range
        table.refuse(
            column,
            (scores < low) | (scores > high),
            f"but scores run from {as_label(low)} to {as_label(high)}",
            'Correct it, or add it to `missing` if it means "not measured".',
        )
    return band_of(scores, states.cuts), scores


def band_of(scores: Floats, cuts: Sequence[float]) -> Ints:
    # A score of 7.1 kept in single precision, as Stata keeps it, must still reach a cut at 7.1.
    edges = np.asarray(cuts) - np.where(np.mod(cuts, 1), 1e-7 * np.abs(cuts), 0)
    bands = np.searchsorted(edges, scores, side="right").astype(np.int8)
    bands[np.isnan(scores)] = MISSED
    return bands


def describe_bins(states: States) -> dict[str, str]:
    if states.cuts is None:
        return {}
    cuts = [as_label(cut) for cut in states.cuts]
    between = [f"{low} to below {high}" for low, high in pairwise(cuts)]
    spans = [f"below {cuts[0]}", *between, f"{cuts[-1]} or more"]
    return dict(zip(states.names, spans, strict=False))


def check_for_missing_codes(
    table: Table, column: str, values: Floats, plausible: Sequence[float], otherwise: str
) -> None:
    """Refuse a 999 or a -9 that stands far from every other value, and from `plausible` ones."""
    is_code = np.isin(values, [-9, *USUAL_MISSING_CODES])
    if not is_code.any():
        return
    others = np.append(values[~is_code & np.isfinite(values)], plausible)
    low, high = others.min(), others.max()
    lone = (values > high + (high - low)) | (values < (0 if low >= 0 else low - (high - low)))
    why = 'which is far from the other values and looks like a code for "not measured"'
    table.refuse(column, is_code & lone, why, f"Add it to `missing`. If it is real, {otherwise}.")


def read_known(
    table: Table, column: str, known: Sequence[str], missing: Sequence[str], noun: str, remedy: str
) -> Ints:
    """Each row's position in `known`, or -1 where it is empty. Any other label is refused."""
    found = table.labels(column, missing, known)
    places = []
    for code, label in enumerate(found.names):
        if (place := find_label(label, known)) is None:
            advice = f"{did_you_mean(label, known)} {remedy}"
            table.refuse(column, found.codes == code, f"which is not {noun}", advice)
        places.append(place)
    return np.array([*places, -1], np.int16)[found.codes]


def read_levels(
    table: Table,
    column: str,
    missing: Sequence[str],
    declared: Sequence[str],
    limit: Limit,
    account: Account,
) -> Labelled:
    """Read labels that are not all known beforehand, joining those that differ only in case.

    A `declared` spelling is kept as it is. Otherwise the commonest spelling stands for the rest.
    """
    found = table.labels(column, missing, declared)
    limit.check(
        len(found.names), f"{table.name}: column {quoted(column)} has", "Is it the right one?"
    )
    uses = np.bincount(found.codes + 1, minlength=len(found.names) + 1)[1:]
    commonest = {
        loosely(found.names[code]): found.names[code] for code in uses.argsort(kind="stable")
    }
    spelled = []
    for label in found.names:
        place = find_label(label, declared)
        spelled.append(commonest[loosely(label)] if place is None else declared[place])
    if respelled := [old for old, new in zip(found.names, spelled, strict=True) if old != new]:
        account.notes.append(
            f"In {quoted(column)}, read as other spellings of the same label: {listed(respelled)}."
        )
    places, names = pd.Index(spelled, dtype=object).factorize()
    return Labelled(np.append(places, -1).astype(np.int16)[found.codes], names)


def one_per_patient(
    table: Table, column: str, values: np.ndarray, patients: Labelled, remedy: str
) -> np.ndarray:
    """The value that each patient's rows agree on. Empty cells, NaN or -1, agree with anything."""
    is_number = values.dtype.kind == "f"
    given = (~np.isnan(values) if is_number else values >= 0) & (patients.codes >= 0)
    owners = patients.codes[given]
    agreed = np.full(len(patients.names), np.nan if is_number else -1, values.dtype)
    agreed[owners[::-1]] = values[given][::-1]
    differs = given & (values != agreed[patients.codes])
    if differs.any():
        owner = patients.codes[differs.argmax()]
        first = int((given & (patients.codes == owner)).argmax())
        why = (
            f"but patient {quoted(patients.names[owner])} has "
            f"{quoted(table.cell(column, first))} in row {table.rows[first]}"
        )
        table.refuse(column, differs, why, remedy)
    return agreed
