"""Building a cohort from a table: the patients of a study, or new ones to advise."""

import difflib
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from treatwise.core import limits
from treatwise.core.account import Account
from treatwise.core.arrays import Ints, ranges
from treatwise.core.assembly import CohortArrays, assemble
from treatwise.core.cohort import MISSED, UNTREATED, Cohort
from treatwise.core.cohort_checks import (
    check_has_moves,
    check_model_size,
    check_moves_are_possible,
    check_step_of_dates,
)
from treatwise.core.columns import describe_bins, one_per_patient, read_known, read_levels
from treatwise.core.covariate_columns import read_covariates, read_second_table
from treatwise.core.covariates import Covariates, CovariateSchema
from treatwise.core.errors import InputError
from treatwise.core.labels import listed, quoted
from treatwise.core.layout import Layout, States, check_together
from treatwise.core.study import Study
from treatwise.core.tables import Labelled, Source, Table, read_table
from treatwise.core.visits import Ledger, read_visits

_TOTALS = ("total", "totals", "grand total", "sum", "mean", "average", "overall")
ONLY_TREATMENT = "usual care"
"""The name of the one treatment in a table that has no column of treatments."""


def load_cohort(study: Study) -> tuple[Cohort, Account]:
    """Read a study's tables, and check the study's labels against them."""
    data = study.data
    table, second = _read_tables(
        study.folder / data.file,
        None if data.covariate_file is None else study.folder / data.covariate_file,
        data,
        data.sheet,
        data.encoding,
    )
    named = list(dict.fromkeys(label for _, label in study.named_treatments()))
    cohort, account = _build(table, second, data, study.states, named, study.model.prior.absorbing)
    study.check_treatments(cohort.treatments)
    check_model_size(cohort, study)
    check_step_of_dates(cohort, study, table, is_new=False)
    check_has_moves(cohort, account)
    check_moves_are_possible(cohort, study, account)
    return cohort, account


def cohort_from_frame(
    frame: Source, second: Source | None, layout: Mapping[str, Any], bands: Mapping[str, Any]
) -> Cohort:
    """The work of `Cohort.from_frame`."""
    given = {key: value for key, value in layout.items() if value is not None}
    checked, states = Layout.checked(given), States.checked(bands)
    cohort, account = _build(*_read_tables(frame, second, checked), checked, states)
    if account.dropped:
        warnings.warn(str(account), stacklevel=3)
    return cohort


def read_patients(
    source: Source,
    study: Study,
    treatments: Sequence[str],
    schema: CovariateSchema,
    *,
    visit_times: Sequence[float] | None,
    covariate_table: Source | None = None,
    sheet: str | None = None,
) -> tuple[Cohort, Account]:
    """Read new patients in the layout and the labels of an earlier cohort.

    A record ends at the patient's last row: later planned visits are still to come, not missed.
    It may hold covariates alone, or a first outcome with no treatment yet. `visit_times` come from
    the earlier cohort's account.
    """
    layout, states = study.data, study.states
    optional = [
        name for name in (*layout.visit_columns, *layout.covariates) if name != layout.count
    ]
    table = read_table(
        source, [], optional=optional, sheet=sheet, encoding=layout.encoding, decimal=layout.decimal
    )
    second = read_second_table(covariate_table, layout, layout.encoding)
    _check_new_columns(table, layout, optional)
    ledger = _open_ledger(table, layout, states)
    if absent := [name for name in optional if name not in table and name not in layout.covariates]:
        ledger.account.notes.append(f"Columns that the table does not have: {listed(absent)}.")
    given = np.full(len(table), UNTREATED if layout.treatment else 0, np.int8)
    if layout.treatment is not None and layout.treatment in table:
        missing, noun = layout.missing_codes(layout.treatment), "a treatment that the model knows"
        given[:] = read_known(table, layout.treatment, treatments, missing, noun, "")
    covariates = read_covariates(table, second, ledger.patients, layout, schema, ledger.account)
    visits = read_visits(ledger, layout, states, given, is_new=True)
    records = assemble(ledger, visits, layout, states, is_new=True, visit_times=visit_times)
    cohort = _cohort(ledger, records, covariates, states, treatments)
    untreated = cohort.treatment[cohort.offsets[:-1]] == UNTREATED
    cohort = cohort.since(np.where(untreated, np.maximum(cohort.last_visit, 0), 0))
    cohort = cohort.until(np.where(untreated, 0, cohort.lengths))
    check_step_of_dates(cohort, study, table, is_new=True)
    cohort = _ended_in(cohort, study.model.prior.absorbing)
    # Someone who has yet to be seen has not missed a visit.
    unseen = np.repeat((cohort.lengths == 1), cohort.lengths)
    cohort = _with_missed_as_state(cohort, states, ledger.account, spared=unseen)
    ledger.account.patients = len(cohort)
    return cohort, ledger.account


def _read_tables(
    source: Source,
    second: Source | None,
    layout: Layout,
    sheet: str | None = None,
    encoding: str | None = None,
) -> tuple[Table, Table | None]:
    table = read_table(
        source,
        layout.visit_columns,
        optional=layout.covariates,
        sheet=sheet,
        encoding=encoding,
        decimal=layout.decimal,
    )
    return table, read_second_table(second, layout, encoding)


def _build(
    table: Table,
    second: Table | None,
    layout: Layout,
    states: States,
    named_treatments: Sequence[str] = (),
    absorbing: Sequence[str] = (),
) -> tuple[Cohort, Account]:
    check_together(layout, states)
    ledger = _open_ledger(table, layout, states)
    account = ledger.account
    given, treatments = np.zeros(len(table), np.int8), [ONLY_TREATMENT]
    if layout.treatment is not None:
        missing = layout.missing_codes(layout.treatment)
        found = read_levels(
            table, layout.treatment, missing, named_treatments, limits.TREATMENTS, account
        )
        given[:], treatments = found.codes, list(found.names)
    covariates = read_covariates(table, second, ledger.patients, layout, None, account)
    copies = _copies(ledger, layout)
    visits = read_visits(ledger, layout, states, given, is_new=False)
    visits = ledger.keep(visits, (copies > 0)[visits.patient], "a count of zero")
    records = assemble(ledger, visits, layout, states, is_new=False)
    cohort = _without_unused_treatments(_cohort(ledger, records, covariates, states, treatments))
    if layout.count is not None:
        cohort = _repeated(cohort, copies[records.patients], table.name)
    cohort = _ended_in(cohort, absorbing)
    account.patients = len(cohort)
    account.note("Patients with no outcome at any visit", (cohort.last_visit < 0).sum())
    return _with_missed_as_state(cohort, states, account), account


def _open_ledger(table: Table, layout: Layout, states: States) -> Ledger:
    account = Account(table.name, len(table), bins=describe_bins(states))
    _refuse_totals(table, layout)
    account.note("Empty rows and repeated headers, passed over", table.skipped)
    if layout.patient is not None and layout.patient in table:
        patients = table.labels(layout.patient)
    else:
        numbers = np.arange(len(table), dtype=np.int32)
        patients = Labelled(numbers, pd.Index(numbers + 1).astype("string[pyarrow]"))
    limits.PATIENTS.check(len(patients.names), f"{table.name} has", "Use a sample of them.")
    if not len(patients.names):
        raise InputError(f"{table.name}: column {quoted(layout.patient)} is empty.")
    return Ledger(table, patients, account)


def _refuse_totals(table: Table, layout: Layout) -> None:
    """A spreadsheet's last row may sum the others, and would pass for one more patient."""
    for column, found in table.columns.items():
        is_name = column in (layout.patient, layout.treatment)
        if is_name and table.cell(column, -1).lower().rstrip(":") in _TOTALS:
            rows = found.codes == found.codes[-1]
            if rows.sum() == 1:
                table.refuse(column, rows, "so it seems to sum up the others", "Remove the row.")


def _cohort(
    ledger: Ledger,
    records: CohortArrays,
    covariates: Covariates,
    states: States,
    treatments: Sequence[str],
) -> Cohort:
    patients = ledger.patients.names[records.patients]
    longest = np.max(patients.str.len())
    limits.IDENTIFIER.check(longest, f"A patient in {ledger.table.name} has", "Is `patient` right?")
    return Cohort(
        patients=patients.to_numpy(object).astype(str),
        offsets=records.offsets,
        outcome=records.outcome,
        treatment=records.treatment,
        states=states.names,
        treatments=tuple(treatments),
        covariates=covariates.take(records.patients),
        score=records.score,
        cuts=states.cuts,
        reward=records.reward,
    )


def _copies(ledger: Ledger, layout: Layout) -> Ints:
    """How many patients each record stands for."""
    table, column = ledger.table, layout.count
    if column is None:
        return np.ones(len(ledger.patients.names), int)
    counts = table.numbers(column)
    unfit = (ledger.patients.codes >= 0) & ~((counts >= 0) & (counts == np.floor(counts)))
    table.refuse(column, unfit, "which is not a number of patients", "Give a whole number from 0.")
    copies = one_per_patient(table, column, counts, ledger.patients, "A record has one count.")
    limits.PATIENTS.check(copies.sum(), f"{table.name}: column {quoted(column)} counts", "")
    return copies.astype(int)


def _repeated(cohort: Cohort, copies: Ints, source: str) -> Cohort:
    limits.COHORT_STEPS.check(copies @ cohort.lengths, f"The records in {source} span", "")
    cohort = cohort[np.repeat(np.arange(len(cohort)), copies)]
    numbers = ranges(np.ones_like(copies), copies).astype(f"U{len(str(copies.max()))}")
    return replace(cohort, patients=np.strings.add(np.strings.add(cohort.patients, "#"), numbers))


def _without_unused_treatments(cohort: Cohort) -> Cohort:
    """Forget treatments that only dropped rows had."""
    used = np.bincount(cohort.treatment, minlength=len(cohort.treatments)) > 0
    return replace(
        cohort,
        treatment=(np.cumsum(used) - 1).astype(np.int8)[cohort.treatment],
        treatments=tuple(name for name, kept in zip(cohort.treatments, used, strict=True) if kept),
    )


def _ended_in(cohort: Cohort, absorbing: Sequence[str]) -> Cohort:
    """Nobody misses a visit after reaching a state that nobody leaves, such as death."""
    if not absorbing:
        return cohort
    last = cohort.last_visit
    ended = np.isin(
        cohort.outcome[cohort.offsets[:-1] + last], [*map(cohort.states.index, absorbing)]
    )
    return cohort.until(np.where(ended & (last >= 0), last, cohort.lengths))


def _with_missed_as_state(
    cohort: Cohort, states: States, account: Account, spared: np.ndarray | bool = False
) -> Cohort:
    missed = (cohort.outcome == MISSED) & np.logical_not(spared)
    if states.missed_state is None:
        account.note("Missed visits, summed over", missed.sum())
        return cohort
    account.note(f"Missed visits, counted as {quoted(states.missed)}", missed.sum())
    return replace(cohort, outcome=np.where(missed, np.int8(states.missed_state), cohort.outcome))


def _check_new_columns(table: Table, layout: Layout, wanted: Sequence[str]) -> None:
    """A column may be absent because it is not yet known, but not because it is misspelt."""
    if not table.columns:
        table.require(wanted)
    strangers = [name.casefold() for name in table.other_columns]
    for name in wanted:
        if name not in table and difflib.get_close_matches(name.casefold(), strangers, cutoff=0.8):
            table.require([name])
    if not layout.is_wide and layout.time in table:
        table.require(
            [str(layout.patient), *([] if layout.baseline in table else layout.outcome_columns)]
        )
    elif layout.patient in table and not layout.is_wide and layout.outcome in table:
        patients = table.labels(str(layout.patient))
        if len(patients.names) < np.count_nonzero(patients.codes >= 0):
            table.require([str(layout.time)])
