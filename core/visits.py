"""A long or wide table as one flat list of visits, in order of patient and time."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
import pandas as pd

from treatwise.core.account import Account
from treatwise.core.arrays import Bools, Floats, Ints
from treatwise.core.cohort import MISSED, UNTREATED
from treatwise.core.columns import one_per_patient, read_outcomes
from treatwise.core.errors import InputError
from treatwise.core.labels import quoted
from treatwise.core.layout import Layout, States
from treatwise.core.tables import Labelled, Table


@dataclass(frozen=True, eq=False)
class Visits:
    """One entry for each visit in every array. `row` is where in the table it came from."""

    patient: Ints
    time: Floats
    outcome: Ints
    treatment: Ints
    row: Ints
    score: Floats | None = None
    reward: Floats | None = None

    def __len__(self) -> int:
        return len(self.patient)

    def take(self, chosen: Bools | Ints) -> Self:
        if chosen.dtype == bool and chosen.all():
            return self
        arrays = {field.name: getattr(self, field.name) for field in fields(self)}
        return replace(self, **{k: v[chosen] for k, v in arrays.items() if v is not None})

    @property
    def is_first(self) -> Bools:
        """Which visits open a patient's record."""
        return opens_run(self.patient)

    @property
    def is_last(self) -> Bools:
        return np.roll(self.is_first, -1)

    @property
    def outcomes_left(self) -> Ints:
        """How many outcomes each visit's patient has at that visit or later."""
        seen = self.outcome >= 0
        so_far = np.cumsum(seen, dtype=np.int32)
        ends = np.flatnonzero(self.is_last)
        return np.repeat(so_far[ends], np.diff(ends, prepend=-1)) - so_far + seen

    @property
    def is_latest_outcome(self) -> Bools:
        return (self.outcome >= 0) & (self.outcomes_left == 1)


@dataclass(eq=False)
class Ledger:
    """Why rows were left out. A row counts as dropped only if none of its visits is used."""

    table: Table
    patients: Labelled
    account: Account

    def __post_init__(self) -> None:
        self._reasons: dict[str, list[Ints]] = {}

    def drop(self, rows: Ints, reason: str) -> None:
        self._reasons.setdefault(reason, []).append(rows)

    def keep(self, visits: Visits, kept: Bools, reason: str) -> Visits:
        """Keep some visits, and record why the others went."""
        self.drop(visits.row[~kept], reason)
        return visits.take(kept)

    def close(self, used: Ints) -> None:
        """Enter each row that is not among those `used` in the account, under its first reason."""
        unexplained = np.ones(len(self.table), bool)
        unexplained[used] = False
        for reason, groups in self._reasons.items():
            rows = np.unique(np.concatenate(groups))
            self.account.drop(reason, unexplained[rows].sum())
            unexplained[rows] = False

    def fault(self, visits: Visits, faulty: Bools, found: str, remedy: str) -> InputError:
        patient = quoted(self.patients.names[visits.patient[faulty.argmax()]])
        return self.table.fault(pd.unique(visits.row[faulty]), f"patient {patient} {found}", remedy)


def opens_run(*keys: np.ndarray) -> Bools:
    """Which entries differ from the one before in any of `keys`."""
    opens = np.zeros(len(keys[0]), bool)
    opens[:1] = True
    for key in keys:
        opens[1:] |= key[1:] != key[:-1]
    return opens


def read_visits(
    ledger: Ledger, layout: Layout, states: States, treatment: Ints, is_new: bool
) -> Visits:
    """List the visits. A baseline column gives the first, and dates become days since the first."""
    table, patients = ledger.table, ledger.patients
    rows = np.arange(len(table), dtype=np.int32)

    def from_column(column: str, time: Floats | float) -> Visits:
        outcome, score = _outcomes(table, column, layout, states)
        return Visits(
            patients.codes, np.broadcast_to(time, len(rows)), outcome, treatment, rows, score
        )

    are_dates = False
    if isinstance(layout.outcome, dict):
        in_order = sorted(layout.outcome.items(), key=lambda column: column[1])
        parts = [from_column(column, time) for column, time in in_order]
    elif layout.time in table:
        times, are_dates = table.times(str(layout.time), layout.date_format)
        if are_dates and layout.step >= 1 and (layout.schedule or layout.spacing == "visits"):
            times = np.floor(times)  # the hour of a visit does not put it off the schedule
        if is_new:
            is_only_row = np.bincount(patients.codes + 1)[patients.codes + 1] == 1
            times[is_only_row & np.isnan(times)] = _opening_time(layout)
        parts = [replace(from_column(layout.outcome, times), reward=_rewards(table, layout))]
    else:
        parts = [from_column(layout.outcome, _opening_time(layout))]
    if layout.baseline in table:
        if are_dates:
            raise InputError(
                f"`baseline` has no date, but {quoted(layout.time)} holds dates. Give the baseline "
                "a row of its own, or give times as days since baseline."
            )
        parts.insert(
            0, _baselines(ledger, from_column(str(layout.baseline), layout.baseline_time), layout)
        )
    visits = _in_order(_with_identity(ledger, _joined(parts), layout))
    if layout.baseline in table:
        visits = ledger.keep(visits, visits.time >= layout.baseline_time, "before the baseline")
        visits = _with_baseline_treatment(visits)
    if are_dates:
        visits = replace(visits, time=since_first(visits, visits.time) + _opening_time(layout))
    return visits


def since_first(visits: Visits, values: np.ndarray) -> np.ndarray:
    """`values` less that of the same patient's first visit."""
    starts = np.flatnonzero(visits.is_first)
    return values - np.repeat(values[starts], np.diff(starts, append=len(visits)))


def _opening_time(layout: Layout) -> float:
    if layout.baseline:
        return layout.baseline_time
    return layout.schedule[0] if layout.schedule else 0.0


def _outcomes(
    table: Table, column: str, layout: Layout, states: States
) -> tuple[Ints, Floats | None]:
    if column in table:
        return read_outcomes(table, column, states, layout.missing_codes(column))
    scores = None if states.cuts is None else np.full(len(table), np.nan)
    return np.full(len(table), MISSED, np.int8), scores


def _rewards(table: Table, layout: Layout) -> Floats | None:
    if layout.reward is None or layout.reward not in table:
        return None
    return table.numbers(layout.reward, layout.missing_codes(layout.reward))


def _baselines(ledger: Ledger, cells: Visits, layout: Layout) -> Visits:
    """One visit for each patient, from the first of their rows that gives the baseline."""
    values = cells.outcome if cells.score is None else cells.score
    remedy = "A patient has one baseline."
    one_per_patient(ledger.table, str(layout.baseline), values, ledger.patients, remedy)
    chosen = np.full(len(ledger.patients.names) + 1, -1)
    for rows in (cells.row, cells.row[cells.outcome >= 0]):
        chosen[cells.patient[rows[::-1]]] = rows[::-1]
    visits = cells.take(chosen[:-1])
    return replace(visits, treatment=np.full(len(visits), UNTREATED, np.int8))


def _with_baseline_treatment(visits: Visits) -> Visits:
    """Give each baseline the treatment and the row of the visit that follows it."""
    followed = np.flatnonzero(visits.is_first & ~visits.is_last)
    treatment, row = visits.treatment.copy(), visits.row.copy()
    treatment[followed], row[followed] = treatment[followed + 1], row[followed + 1]
    return replace(visits, treatment=treatment, row=row)


def _joined(parts: Sequence[Visits]) -> Visits:
    if len(parts) == 1:
        return parts[0]

    def join(name: str) -> np.ndarray:
        arrays = [getattr(part, name) for part in parts]
        return np.concatenate(
            [
                np.full(len(p), np.nan) if a is None else a
                for p, a in zip(parts, arrays, strict=True)
            ]
        )

    names = [field.name for field in fields(Visits) if getattr(parts[-1], field.name) is not None]
    return Visits(**{name: join(name) for name in names})


def _with_identity(ledger: Ledger, visits: Visits, layout: Layout) -> Visits:
    """Leave out footnotes and the like. An outcome that cannot be placed is a fault."""
    for column, absent, noun in (
        (layout.patient, visits.patient < 0, "patient"),
        (layout.time, np.isnan(visits.time), "time"),
    ):
        if (stray := absent & (visits.outcome >= 0)).any():
            raise ledger.table.fault(
                np.unique(visits.row[stray]),
                f"there is an outcome, but no {noun} in column {quoted(column)}",
                "Fill it in on every row, or remove the row.",
            )
    visits = ledger.keep(visits, visits.patient >= 0, "no patient and no outcome")
    return ledger.keep(visits, ~np.isnan(visits.time), "no time and no outcome")


def _in_order(visits: Visits) -> Visits:
    ranks, times = pd.factorize(visits.time, sort=True)
    keys = visits.patient * np.int64(len(times)) + ranks
    return visits if (keys[1:] >= keys[:-1]).all() else visits.take(keys.argsort(kind="stable"))
