"""Which visits were expected but never made.

A schedule says so outright. Without one, a short record is a dropout only where the records show
a common plan: a run of visits that many patients finish and few go beyond.
"""

from dataclasses import dataclass

import numpy as np

from treatwise.core.arrays import Bools, Ints
from treatwise.core.timeline import nearest_of
from treatwise.core.visits import Visits

# A trial has a plan even if most patients leave it. A clinic's records merely stop.
_FINISHING_A_TRIAL = 0.2
_FINISHING_OTHERWISE = 0.5
_FEWEST_FINISHING = 3
_GOING_BEYOND = 0.25


@dataclass(frozen=True, eq=False)
class Plan:
    """The `steps` at which visits were planned, and who is `absent`: (patient, planned visit)."""

    steps: Ints
    absent: Bools


def declared_plan(steps: Ints, n_patients: int) -> Plan:
    """Everyone is expected at every step; a visit that was made is written over the absence."""
    return Plan(steps, np.broadcast_to(True, (n_patients, len(steps))))


def apparent_plan(visits: Visits, step: Ints, randomised: bool) -> Plan | None:
    """The plan that the records share, if they share one. Patients are numbered without gaps."""
    n_visits = np.bincount(visits.patient)
    enough = len(n_visits) * (_FINISHING_A_TRIAL if randomised else _FINISHING_OTHERWISE)
    if len(n_visits) < (enough := max(enough, _FEWEST_FINISHING)):
        return None
    steps = _common_steps(visits, step, enough)
    if steps is None:
        steps = _typical_steps(visits, step, n_visits, enough)
    if steps is None or len(steps) < 2:
        return None
    absent = np.ones((len(n_visits), len(steps)), bool)
    absent[visits.patient, nearest_of(step, steps)] = False
    # Whoever made as many visits as were planned missed none, however early or late they came.
    absent[n_visits >= len(steps)] = False
    # An arm in which nobody finishes was planned to be shorter.
    arm = visits.treatment[visits.is_first]
    shorter = np.bincount(arm, ~absent[:, -1]) == 0
    if (np.bincount(arm)[shorter] >= max(enough / 2, _FEWEST_FINISHING)).any():
        return None
    return Plan(steps, absent)


def _common_steps(visits: Visits, step: Ints, enough: float) -> Ints | None:
    """The steps that most patients still in follow-up attend, where visits keep to them."""
    attending = np.bincount(step)
    remaining = _at_least(step[visits.is_last])
    steps = np.flatnonzero((attending >= remaining[:-1] / 2) & (remaining[:-1] >= enough))
    end = steps[-1]
    keep_to_them = attending[steps].sum() >= 0.95 * len(step)
    return steps if keep_to_them and remaining[end + 1] <= _GOING_BEYOND * remaining[end] else None


def _typical_steps(visits: Visits, step: Ints, n_visits: Ints, enough: float) -> Ints | None:
    """The median step of the first, second, ... visit, for visits that come early or late."""
    making = _at_least(n_visits)
    full = np.flatnonzero(making >= enough)[-1]
    if making[full + 1] > _GOING_BEYOND * making[full]:
        return None
    complete = step[(n_visits == full)[visits.patient]].reshape(-1, full)
    return np.asarray(np.quantile(complete, 0.5, axis=0, method="lower"))


def _at_least(values: Ints) -> Ints:
    """How many of `values` are at least 0, 1, ..., up to one past the largest."""
    return np.append(np.bincount(values)[::-1].cumsum()[::-1], 0)
