"""From a list of visits to records with an entry at every step."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from treatwise.core import limits
from treatwise.core.arrays import Floats, Ints, offsets_of
from treatwise.core.cohort import MISSED, UNPLANNED, UNTREATED
from treatwise.core.errors import InputError
from treatwise.core.follow_up import Plan, apparent_plan, declared_plan
from treatwise.core.labels import listed, quoted
from treatwise.core.layout import Layout, States
from treatwise.core.repeats import one_per_step, one_per_time
from treatwise.core.timeline import place_visits
from treatwise.core.visits import Ledger, Visits


@dataclass(frozen=True, eq=False)
class CohortArrays:
    """A cohort's arrays. `patients` are positions among the table's patients."""

    patients: Ints
    offsets: Ints
    outcome: Ints
    treatment: Ints
    score: Floats | None
    reward: Floats | None


def assemble(
    ledger: Ledger,
    visits: Visits,
    layout: Layout,
    states: States,
    *,
    is_new: bool,
    visit_times: Sequence[float] | None = None,
) -> CohortArrays:
    """Lay visits out step by step. A new patient's record ends today, and not with the study."""
    _require_any(ledger, visits)
    if not is_new and not (visits.outcome >= 0).any():
        raise InputError(f"{ledger.table.name} has no outcome in {listed(layout.outcome_columns)}.")
    visits = one_per_time(ledger, visits, layout, states)
    if is_new and layout.is_wide:
        visits = visits.take(visits.is_first | (visits.outcomes_left > 0))
    visits = _with_treatments(ledger, visits, layout, is_new)
    if not is_new:
        # Such as a footnote in the column of treatments.
        is_studied = np.isin(visits.treatment, np.unique(visits.treatment[visits.outcome >= 0]))
        has_any = np.bincount(visits.patient[is_studied], minlength=len(ledger.patients.names)) > 0
        visits = ledger.keep(visits, has_any[visits.patient], "no outcome under that treatment")
    _require_any(ledger, visits)
    timeline = place_visits(ledger, visits, layout, visit_times, is_new)
    kept, step, planned = timeline.kept, timeline.step, timeline.planned
    distance = np.abs(timeline.position - step)
    if is_new:
        distance[visits.is_latest_outcome] = -1
    del timeline
    changes, change_step = visits.take(~kept), step[~kept]
    visits = ledger.keep(visits, kept, "off the schedule")
    visits, step = one_per_step(ledger, visits, step[kept], distance[kept], layout, states)
    del distance
    ledger.close(visits.row)

    patients = np.arange(len(ledger.patients.names)) if is_new else visits.patient[visits.is_first]
    number = np.full(len(ledger.patients.names), -1, np.int32)
    number[patients] = np.arange(len(patients))
    visits = replace(visits, patient=number[visits.patient])
    lengths = np.ones(len(patients), np.int64)
    lengths[visits.patient[visits.is_last]] = step[visits.is_last] + 1
    _check_size(ledger, lengths)
    plan = None if planned is None else declared_plan(planned, len(patients))
    if not is_new:
        plan = plan or _inferred_plan(ledger, visits, step, layout)
        lengths = _followed_to_the_end(lengths, plan)
        _check_size(ledger, lengths)

    offsets = offsets_of(lengths)
    outcome = _absences(plan, offsets)
    treatment = np.full(len(outcome), UNTREATED, np.int8)
    owners = number[changes.patient]
    within = (owners >= 0) & (change_step < lengths[owners])
    treatment[offsets[owners[within]] + change_step[within]] = changes.treatment[within]
    places = offsets[visits.patient] + step
    outcome[places], treatment[places] = visits.outcome, visits.treatment

    def spread(values: Floats | None) -> Floats | None:
        if values is None:
            return None
        steps = np.full(len(outcome), np.nan)
        steps[places] = values
        return steps

    opens = np.zeros(len(outcome), bool)
    opens[offsets[:-1]] = True
    treatment = _filled_both_ways(treatment, opens)
    return CohortArrays(
        patients, offsets, outcome, treatment, spread(visits.score), spread(visits.reward)
    )


def _require_any(ledger: Ledger, visits: Visits) -> None:
    if not len(visits):
        ledger.close(visits.row)
        reasons = "; ".join(ledger.account.dropped)
        raise InputError(f"{ledger.table.name} has no row that can be used ({reasons}).")


def _check_size(ledger: Ledger, lengths: Ints) -> None:
    remedy = "Use a longer `step`, or fewer patients."
    limits.COHORT_STEPS.check(lengths.sum(), f"The records in {ledger.table.name} span", remedy)


def _with_treatments(ledger: Ledger, visits: Visits, layout: Layout, is_new: bool) -> Visits:
    """Fill empty treatments: each acts until the next, and a trial's arm holds from the start."""
    empty = visits.treatment == UNTREATED
    if not empty.any():
        return visits
    carried = _carried_forward(visits.treatment, visits.is_first)
    filled = _filled_both_ways(visits.treatment, visits.is_first)
    leads_on = (visits.outcome >= 0) & (visits.outcomes_left > 1)
    unknown = leads_on & ((filled if layout.randomised else carried) == UNTREATED)
    if unknown.any():
        raise ledger.fault(
            visits,
            unknown,
            f"has a later outcome, but no treatment in {quoted(layout.treatment)} to lead to it",
            'Fill in the treatment given from this visit on; "none" is a treatment like any other.',
        )
    ledger.account.note(
        "Visits with no treatment, given the patient's previous one or their trial arm",
        (empty & leads_on).sum(),
    )
    visits = replace(visits, treatment=filled)
    if not is_new:
        return ledger.keep(visits, filled != UNTREATED, "no treatment and no follow-up")
    return visits


def _carried_forward(treatment: Ints, opens: np.ndarray) -> Ints:
    sources = np.flatnonzero(opens | (treatment != UNTREATED))
    return np.repeat(treatment[sources], np.diff(sources, append=len(treatment)))


def _filled_both_ways(treatment: Ints, opens: np.ndarray) -> Ints:
    """Carry each treatment forward, and a record's first treatment back to its start."""
    if (treatment != UNTREATED).all():
        return treatment
    carried = _carried_forward(treatment, opens)
    return _carried_forward(carried[::-1], np.roll(opens, -1)[::-1])[::-1].copy()


def _inferred_plan(ledger: Ledger, visits: Visits, step: Ints, layout: Layout) -> Plan | None:
    plan = apparent_plan(visits, step, layout.randomised)
    # A table that gives its missed visits rows of their own has already said which they are.
    if plan is not None and plan.absent.sum() < (visits.outcome == MISSED).sum() / 10:
        return None
    if plan is not None and plan.absent.any():
        ledger.account.notes.append(
            f"There is no `schedule`, but the records share {len(plan.steps)} visits, the last at "
            f"step {plan.steps[-1]}. Those with no row count as missed: {plan.absent.sum():,}."
        )
    elif plan is None and np.ptp(np.bincount(visits.patient)):
        ledger.account.notes.append(
            "There is no `schedule` and the records share no end, so a short record does not count "
            "as a dropout."
        )
    return plan


def _followed_to_the_end(lengths: Ints, plan: Plan | None) -> Ints:
    if plan is None:
        return lengths
    return np.where(plan.absent[:, -1], np.maximum(lengths, plan.steps[-1] + 1), lengths)


def _absences(plan: Plan | None, offsets: Ints) -> Ints:
    outcome = np.full(offsets[-1], UNPLANNED, np.int8)
    outcome[offsets[:-1]] = MISSED
    if plan is not None:
        lengths = np.diff(offsets)
        for step, absent in zip(plan.steps, plan.absent.T, strict=True):
            outcome[offsets[:-1][absent & (step < lengths)] + step] = MISSED
    return outcome
