"""Making one visit of several that share a time, or a step."""

from dataclasses import replace

import numpy as np
import pandas as pd

from treatwise.core.arrays import Bools, Floats, Ints
from treatwise.core.columns import band_of
from treatwise.core.errors import InputError
from treatwise.core.labels import as_label, listed
from treatwise.core.layout import Layout, States
from treatwise.core.visits import Ledger, Visits, opens_run

_MOST_LOST_TO_CROWDING = 0.25


def one_per_time(ledger: Ledger, visits: Visits, layout: Layout, states: States) -> Visits:
    """Merge rows for one patient and time. If they disagree, the study must say which holds."""
    opens = opens_run(visits.patient, visits.time)
    if opens.all():
        return visits
    shared = ~(opens & np.roll(opens, -1))
    groups = _frame(visits, shared).groupby(np.cumsum(opens)[shared])
    disagree = groups.transform("nunique") > 1
    if layout.repeated == "mean":
        disagree = disagree[["treatment"]]
    if layout.repeated in (None, "mean") and disagree.any(axis=None):
        conflicting = np.zeros(len(visits), bool)
        conflicting[shared] = disagree.any(axis=1)
        raise _conflict(ledger, visits, conflicting, layout)
    merged = _merged(visits, opens, shared, groups.agg(layout.repeated or "first"), states)
    _enter(ledger, visits, opens, layout, "a repeat of another row's patient and time")
    return merged


def one_per_step(
    ledger: Ledger, visits: Visits, step: Ints, distance: Floats, layout: Layout, states: States
) -> tuple[Visits, Ints]:
    """Where visits fall on one step, keep the nearest outcome, or follow the study's rule.

    The last treatment among them is the one that acts from that step on.
    """
    opens = opens_run(visits.patient, step)
    if opens.all():
        return visits, step
    lost = (~opens).mean()
    if layout.repeated is None and lost > _MOST_LOST_TO_CROWDING and (~opens).sum() > 20:
        raise ledger.fault(
            visits,
            ~opens,
            f"has two visits on one step of {as_label(layout.step)}; {lost:.0%} would be lost",
            'Use a shorter `step`, or set `repeated` to "first", "last" or "mean".',
        )
    shared = ~(opens & np.roll(opens, -1))
    cells, group = _frame(visits, shared), np.cumsum(opens)[shared]
    order = np.arange(len(group)) if layout.repeated else distance[shared].argsort(kind="stable")
    chosen = cells.iloc[order].groupby(group[order]).agg(layout.repeated or "first")
    chosen["treatment"] = cells["treatment"].groupby(group).last()
    _enter(ledger, visits, opens, layout, "on the same step as another visit")
    return _merged(visits, opens, shared, chosen, states), step[opens]


def _frame(visits: Visits, shared: Bools) -> pd.DataFrame:
    """What can differ between the `shared` visits, with NaN for empty so that pandas skips it."""
    positions = {"outcome": visits.outcome[shared], "treatment": visits.treatment[shared]}
    numbers = {"score": visits.score, "reward": visits.reward}
    return pd.DataFrame(
        {name: np.where(values < 0, np.nan, values) for name, values in positions.items()}
        | {name: values[shared] for name, values in numbers.items() if values is not None}
    )


def _merged(
    visits: Visits, opens: Bools, shared: Bools, chosen: pd.DataFrame, states: States
) -> Visits:
    merged = visits.take(opens)
    for name, values in chosen.items():
        is_position = name in ("outcome", "treatment")
        getattr(merged, str(name))[shared[opens]] = values.fillna(-1) if is_position else values
    if merged.score is None or states.cuts is None:
        return merged
    return replace(merged, outcome=band_of(merged.score, states.cuts))


def _enter(ledger: Ledger, visits: Visits, opens: Bools, layout: Layout, reason: str) -> None:
    rule = {None: "", "mean": " (their mean is used)"}.get(
        layout.repeated, f" (the {layout.repeated} is used)"
    )
    ledger.drop(visits.row[~opens], reason + rule)


def _conflict(ledger: Ledger, visits: Visits, conflicting: Bools, layout: Layout) -> InputError:
    first = conflicting.argmax()
    same = (
        conflicting
        & (visits.patient == visits.patient[first])
        & (visits.time == visits.time[first])
    )
    rows = ledger.table.rows[np.unique(visits.row[same])]
    patients = ledger.patients.names[np.unique(visits.patient[conflicting])]
    remedy = 'Correct them, or set `repeated` to "first", "last" or "mean".'
    if layout.repeated == "mean":
        remedy = 'Treatments have no mean: correct them, or set `repeated` to "first" or "last".'
    where = f"rows {rows[0]} and {rows[1]}" if len(rows) > 1 else f"row {rows[0]} and its baseline"
    return InputError(
        f"{ledger.table.name}, {where}: one patient has different values at the same time. "
        f"The patients with such rows are {listed(patients)}. {remedy}"
    )
