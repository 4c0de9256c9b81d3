"""Placing visits on model steps."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from treatwise.core import limits
from treatwise.core.arrays import Bools, Floats, Ints
from treatwise.core.errors import InputError
from treatwise.core.labels import as_label, quoted
from treatwise.core.layout import Layout
from treatwise.core.visits import Ledger, Visits, since_first

_ROUNDING = 1e-6
_LEAST_ATTENDANCE = 0.2


@dataclass(frozen=True, eq=False)
class Timeline:
    """Where each visit falls.

    position  (visit,) in steps from the start of its record, before rounding
    step      (visit,) the step that it is given
    kept      (visit,) False where it is off the schedule
    planned   the steps of the schedule, if there is one
    """

    position: Floats
    step: Ints
    kept: Bools
    planned: Ints | None


def planned_times(layout: Layout) -> Floats | None:
    """The schedule, or a wide table's times, with the baseline's."""
    times = list(layout.outcome.values()) if isinstance(layout.outcome, dict) else None
    if (planned := layout.schedule or times) is None:
        return None
    return np.unique([*planned, *([layout.baseline_time] if layout.baseline else [])])


def place_visits(
    ledger: Ledger,
    visits: Visits,
    layout: Layout,
    visit_times: Sequence[float] | None,
    is_new: bool,
) -> Timeline:
    """Give each visit a step. `visit_times` are those that an earlier cohort's steps stood for."""
    schedule = planned_times(layout)
    if schedule is not None:
        return _on_schedule(ledger, visits, layout, schedule, is_new)
    if layout.spacing == "visits":
        times = _shared_times(ledger, visits) if visit_times is None else np.array(visit_times)
        ledger.account.visit_times = times.tolist()
        position = since_first(visits, _among(visits.time, times))
    else:
        position = since_first(visits, visits.time) / layout.step
    _check_spans(ledger, visits, position, layout)
    step = _nearest(position)
    moved = np.abs(position - step) > _ROUNDING
    ledger.account.note("Visits moved to the nearest step", moved.sum())
    return Timeline(position, step, np.ones(len(visits), bool), None)


def nearest_of(values: np.ndarray, marks: np.ndarray) -> Ints:
    """The position of the nearest of the rising `marks` to each value."""
    return np.searchsorted((marks[1:] + marks[:-1]) / 2, values)


def _on_schedule(
    ledger: Ledger, visits: Visits, layout: Layout, schedule: Floats, is_new: bool
) -> Timeline:
    by_visit = layout.spacing == "visits"
    planned = np.arange(len(schedule)) if by_visit else _planned_steps(ledger, schedule, layout)
    nearest = nearest_of(visits.time, schedule)
    distance = np.abs(visits.time - schedule[nearest])
    kept = distance <= layout.window + _ROUNDING * layout.step
    moved = kept & (distance > _ROUNDING * layout.step)
    ledger.account.note("Visits moved to the nearest planned time", moved.sum())
    position = (
        _among(visits.time, schedule) if by_visit else (visits.time - schedule[0]) / layout.step
    )
    # A change of treatment between planned visits acts from the next step.
    between = np.ceil(np.clip(position, 0, limits.RECORD_STEPS.most) - _ROUNDING)
    step = np.where(kept, planned[nearest], between).astype(np.int32)
    if is_new:
        # Advice must rest on a patient's latest outcome, and may come after the schedule's end.
        extra = ~kept & (visits.is_latest_outcome | (visits.time > schedule[-1]))
        _check_spans(ledger, visits, position, layout)
        ledger.account.note("Visits off the schedule, kept as the latest news", extra.sum())
        if not by_visit:
            step[extra] = _nearest(np.maximum(position[extra], 0))
        kept = kept | extra
    elif not (kept & (visits.time != schedule[0])).any():
        raise InputError(
            f"{ledger.table.name} has no follow-up visit at a time in `schedule`. Its times run "
            f"from {visits.time.min():g} to {visits.time.max():g}. Correct `schedule`, or allow "
            "for early and late visits with `window`."
        )
    return Timeline(position, step, kept, planned)


def _planned_steps(ledger: Ledger, schedule: Floats, layout: Layout) -> Ints:
    position = (schedule - schedule[0]) / layout.step
    limits.RECORD_STEPS.check(position[-1] + 1, "The planned times span", "Use a longer `step`.")
    steps = _nearest(position)
    if (crowded := np.flatnonzero(np.diff(steps) == 0)).size:
        early, late = schedule[crowded[0] : crowded[0] + 2]
        raise InputError(
            f"The planned times {early:g} and {late:g} fall on one step of {layout.step:g}. Use a "
            'shorter `step`, or `spacing = "visits"`.'
        )
    moved = np.abs(position - steps) > _ROUNDING
    ledger.account.note("Planned times moved to the nearest step", moved.sum())
    return steps


def _nearest(position: Floats) -> Ints:
    # Halves always round up: rounding them to even would make equal gaps unequal.
    return np.floor(position + 0.5 + _ROUNDING).astype(np.int32)


def _among(times: Floats, marks: Floats) -> Floats:
    """Positions among `marks`, continued past the last at the pace of the last gap."""
    last_gap = marks[-1] - marks[-2] if len(marks) > 1 else 1.0
    beyond = np.maximum(times - marks[-1], 0) / last_gap
    return np.interp(times, marks, np.arange(len(marks))) + beyond


def _shared_times(ledger: Ledger, visits: Visits) -> Floats:
    """The times at which patients are seen, provided that each is common to many of them."""
    times, attending = np.unique(visits.time, return_counts=True)
    begun = np.searchsorted(np.sort(visits.time[visits.is_first]), times, side="right")
    ended = np.searchsorted(np.sort(visits.time[visits.is_last]), times)
    rare = attending < _LEAST_ATTENDANCE * (begun - ended)
    if rare.any():
        usual = ", ".join(f"{time:g}" for time in times[~rare][:12])
        raise InputError(
            f'`spacing = "visits"` makes a step of every time in {ledger.table.name}, but few '
            f"patients were seen at {times[rare][0]:g}. Give the planned times as `schedule` (the "
            f"common ones are {usual or 'none'}), with a `window` for early and late visits."
        )
    return times


def _check_spans(ledger: Ledger, visits: Visits, position: Floats, layout: Layout) -> None:
    """Refuse a record that is too long, or so much longer than the rest that a time is mistyped."""
    spans = position[visits.is_last]
    most = float(limits.RECORD_STEPS.most - 1)
    if (spans > 0).sum() >= 5:
        usual = np.quantile(spans[spans > 0], 0.99, method="lower")
        most = min(most, max(10 * usual, 200))
    if spans.max() <= most:
        return
    record = np.flatnonzero(visits.patient == visits.patient[visits.is_last][spans.argmax()])
    # The odd time is on the side of the widest gap that has fewer visits.
    gap = np.diff(position[record], prepend=0).argmax()
    row = visits.row[record[gap - 1 if 0 < gap < len(record) - gap else gap]]
    patient = quoted(ledger.patients.names[visits.patient[record[0]]])
    bound = f"the limit is {limits.RECORD_STEPS.most:,}"
    if most < limits.RECORD_STEPS.most - 1:
        bound = f"nearly all others span at most {usual:,.0f}"
    time = quoted(ledger.table.cell(str(layout.time), row))
    raise ledger.table.fault(
        np.array([row]),
        f"patient {patient} has {time} in column {quoted(layout.time)}, which makes their record "
        f"span {spans.max():,.6g} steps of {as_label(layout.step)}; {bound}",
        "Correct the time if it is mistyped, or use a longer `step`.",
    )
