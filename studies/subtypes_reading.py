"""The settings of a search for subtypes, and its table of visits as `Trajectories`."""

from dataclasses import dataclass, replace
from typing import Annotated, Literal, Self

import numpy as np
import pandas as pd
from pydantic import Field, model_validator

from treatwise.core import limits
from treatwise.core.account import Account
from treatwise.core.arrays import Bools, offsets_of
from treatwise.core.columns import check_for_missing_codes, one_per_patient, read_levels
from treatwise.core.covariate_columns import holds_numbers
from treatwise.core.errors import InputError
from treatwise.core.labels import quoted
from treatwise.core.sections import (
    Count,
    Label,
    Labels,
    Numbers,
    Positive,
    Section,
    require,
    require_distinct,
)
from treatwise.core.tables import Labelled, Source, Table, read_table
from treatwise.inference.trajectories import Trajectories

VISITS = limits.Limit(1_000, "visits")
GROUP_LEVELS = limits.Limit(50, "levels")
MOST_REPLICATES = 0.02
"""A few scores taken twice are averaged. More suggest the wrong column of patients or times."""
MOST_CODES = 6
"""A numeric group with more distinct values than this is cut at its quartiles."""


class Settings(Section):
    """Every choice of `treatwise.subtypes`, which describes them."""

    patient: Label
    time: Label
    score: Labels
    step: Positive
    group: Labels = ()
    baseline: Label | None = None
    align: Literal["auto", "first", "given"] = "auto"
    periods: Annotated[Count, Field(ge=2)] | None = None
    min_visits: Count | None = None
    n_subtypes: Count | None = None
    compare: Literal["auto", "level", "change"] = "auto"
    thresholds: Numbers | None = None
    second_threshold: Positive | None = None
    missing: Labels = ()
    repeated: Literal["first", "last", "mean"] | None = None
    date_format: str | None = None
    decimal: Literal[".", ","] | None = None
    sheet: Label | None = None
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0

    @property
    def columns(self) -> list[str]:
        return [self.patient, self.time, *self.score, *filter(None, [self.baseline])]

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        require(len(self.score) in (1, 2), "Name one `score`, or two to compare.")
        require_distinct([*self.columns, *self.group], "The choice of columns")
        require(
            len(self.score) == 2 or (self.thresholds, self.second_threshold) == (None, None),
            "Thresholds of opposite change need a second `score`.",
        )
        require(
            self.thresholds is None or min(self.thresholds, default=0) > 0,
            "`thresholds` must be above zero.",
        )
        return self


@dataclass(frozen=True, eq=False)
class Scores:
    """One entry for each visit, in order of patient and time.

    visits  `patient` (a position in `patients`), `time`, `rows` (how many of the table's rows it
            stands for), and each score under its position in the settings, NaN where empty
    groups  (patient, group column) as categories
    """

    patients: pd.Index
    visits: pd.DataFrame
    groups: pd.DataFrame
    are_dates: bool
    account: Account

    def records(self, score: int, *also: int) -> Trajectories:
        """Every patient's visits that have this score, and `also` those."""
        seen = self.visits.dropna(subset=[score, *also])
        lengths = np.bincount(seen["patient"], minlength=len(self.patients))
        time, values = seen["time"].to_numpy(float), seen[score].to_numpy(float)
        return Trajectories(self.patients.to_numpy(), offsets_of(lengths), time, values)

    def keeping(self, kept: Bools, reason: str) -> Self:
        """Keep some visits, and enter the other rows in the account."""
        self.account.drop(reason, self.visits["rows"][~kept].sum())
        return replace(self, visits=self.visits[kept])

    def since_first(self) -> Self:
        first = self.visits.groupby("patient")["time"].transform("first")
        return replace(self, visits=self.visits.assign(time=self.visits["time"] - first))


def read_scores(source: Source, settings: Settings) -> Scores:
    table = read_table(
        source, [*settings.columns, *settings.group], sheet=settings.sheet, decimal=settings.decimal
    )
    account = Account(table.name, len(table))
    patients = table.labels(settings.patient)
    times, are_dates = table.times(settings.time, settings.date_format)
    scores = {i: _numbers(table, name, settings) for i, name in enumerate(settings.score)}
    visits = pd.DataFrame(scores).assign(patient=patients.codes, time=times, rows=1)

    scored = visits[list(scores)].notna().any(axis=1).to_numpy()
    for column, absent in (settings.patient, patients.codes < 0), (settings.time, np.isnan(times)):
        if (scored & absent).any():
            found = f"there is a score, but nothing in column {quoted(column)}"
            raise table.fault(scored & absent, found, "Fill it in, or remove the row.")
    if np.isnan(scores[0]).all():
        raise InputError(f"{table.name}: column {quoted(settings.score[0])} holds no scores.")
    account.drop("no score", (~scored).sum())
    account.patients = len(patients.names)
    visits = visits[scored]
    if settings.baseline:
        visits = pd.concat([_baselines(table, patients, settings, are_dates), visits])
    visits = _one_per_time(table, visits, settings, account)

    counts = visits["patient"].value_counts()
    busiest = f"{table.name}: patient {quoted(patients.names[counts.idxmax()])} has"
    VISITS.check(counts.max(), busiest, "Average the visits over longer periods first.")
    groups = {name: _group(table, name, patients, settings, account) for name in settings.group}
    return Scores(patients.names, visits, pd.DataFrame(groups), are_dates, account)


def _numbers(table: Table, column: str, settings: Settings) -> np.ndarray:
    values = table.numbers(column, settings.missing)
    check_for_missing_codes(table, column, values, [0], "change the column's units")
    table.refuse(column, np.abs(values) > 1e15, "which is too large", "Change the column's units.")
    return values


def _baselines(
    table: Table, patients: Labelled, settings: Settings, are_dates: bool
) -> pd.DataFrame:
    """A visit at time 0 for each patient with a value in the baseline column."""
    if are_dates:
        raise InputError(
            f"`baseline` has no date, but {quoted(settings.time)} holds dates. Give the baseline "
            "a row of its own."
        )
    column = str(settings.baseline)
    values = _numbers(table, column, settings)
    agreed = one_per_patient(table, column, values, patients, "A patient has one baseline.")
    visits = pd.DataFrame({"patient": np.arange(len(agreed)), "time": 0.0, "rows": 0, 0: agreed})
    return visits.dropna().set_axis(np.full(np.isfinite(agreed).sum(), -1))


def _one_per_time(
    table: Table, visits: pd.DataFrame, settings: Settings, account: Account
) -> pd.DataFrame:
    """Sort the visits, and merge those that share a patient and time."""
    keys, scores = ["patient", "time"], list(range(len(settings.score)))
    together = visits.groupby(keys)
    if settings.repeated is None and together.ngroups < len(visits):
        conflict = (together[scores].transform("nunique") > 1).any(axis=1)
        rows = visits.index[conflict.to_numpy() & (visits.index >= 0)].to_numpy()
        account.note(
            "Rows that disagree with another at the same time, and are averaged", len(rows)
        )
        if len(rows) > MOST_REPLICATES * len(visits):
            patient = quoted(table.cell(settings.patient, rows[0]))
            raise table.fault(
                rows,
                f"patient {patient} has different scores at one time",
                'Check `patient` and `time`, or set `repeated` to "first", "last" or "mean".',
            )
    merged = together[scores].agg(settings.repeated or "mean").assign(rows=together["rows"].max())
    account.drop(
        "a repeat of another row's patient and time", visits["rows"].sum() - merged["rows"].sum()
    )
    return merged.reset_index()


def _group(
    table: Table, column: str, patients: Labelled, settings: Settings, account: Account
) -> pd.Categorical:
    remedy = "A group must be the same at all of a patient's visits."
    if holds_numbers(table, column, settings.missing):
        numbers = table.numbers(column, settings.missing)
        if pd.Series(numbers).nunique() > MOST_CODES:
            values = one_per_patient(table, column, numbers, patients, remedy)
            account.notes.append(f"{quoted(column)} is cut into groups at its quartiles.")
            return pd.qcut(values, 4, duplicates="drop")
    codes, names = read_levels(table, column, settings.missing, (), GROUP_LEVELS, account)
    return pd.Categorical.from_codes(one_per_patient(table, column, codes, patients, remedy), names)
