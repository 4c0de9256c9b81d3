"""Who left early, and the cohort as it would be had they all done badly."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from treatwise.core.arrays import Bools, Ints, ranges
from treatwise.core.cohort import MISSED, UNPLANNED, Cohort


def dropouts(cohort: Cohort) -> Bools:
    """Which patients missed a planned visit after their last outcome: (patient,)."""
    left = np.zeros(len(cohort), bool)
    left[cohort.owners(_steps_after_leaving(cohort))] = True
    return left


def worst_state(cohort: Cohort, utility: Sequence[float] | None) -> int:
    """The state with the lowest utility or, without utilities, the lowest observed reward."""
    if utility is not None or cohort.reward is None:
        return int(np.argmin(np.asarray(utility)))
    seen = cohort.outcome >= 0
    return int(pd.Series(cohort.reward[seen]).groupby(cohort.outcome[seen]).mean().idxmin())


def with_dropouts_in(cohort: Cohort, state: int) -> Cohort:
    """Place dropouts in `state` at every planned visit after they left.

    Visits missed by patients who came back, and steps between planned visits, stay unobserved.
    """
    steps = _steps_after_leaving(cohort)
    outcome, score = cohort.outcome.copy(), cohort.score
    outcome[steps] = state
    if score is not None and cohort.cuts is not None:
        # Borrow the state's own scores in turn: one repeated value would be fitted as a spike.
        typical = score[(cohort.outcome == state) & np.isfinite(score)]
        if not typical.size:
            typical = np.array(
                [cohort.cuts[state - 1] if state else np.nextafter(cohort.cuts[0], -np.inf)]
            )
        score = score.copy()
        score[steps] = np.resize(np.random.default_rng(0).permutation(typical), len(steps))
    return replace(cohort, outcome=outcome, score=score)


def attendance(cohort: Cohort) -> pd.DataFrame:
    """Count follow-up visits by the treatment leading to them, their step and the last known state.

    `planned` visits are either `attended` or `missed`. `dropped_out` counts the first of the
    misses after a patient's last outcome. `previous_state` is empty before any outcome.
    """
    is_first = np.zeros(len(cohort.outcome), bool)
    is_first[cohort.offsets[:-1]] = True
    known = np.flatnonzero(is_first | (cohort.outcome >= 0))
    last_known = np.repeat(cohort.outcome[known], np.diff(known, append=len(is_first)))
    visits = np.flatnonzero(~is_first & (cohort.outcome != UNPLANNED))
    step = cohort.steps[visits]
    kind = (cohort.outcome == MISSED).astype(np.int8)
    gone = _steps_after_leaving(cohort)
    kind[gone[np.diff(cohort.owners(gone), prepend=-1) > 0]] = 2

    shape = (len(cohort.treatments), step.max(initial=0) + 1, len(cohort.states) + 1, 3)
    previous = np.maximum(last_known[visits - 1], -1) + 1
    cells = np.ravel_multi_index(
        (cohort.treatment[visits - 1], step, previous, kind[visits]), shape
    )
    found, times = np.unique(cells, return_counts=True)
    groups, group = np.unique(found // 3, return_inverse=True)
    counts = np.zeros((len(groups), 3), int)
    counts[group, found % 3] = times
    treatment, step, previous = np.unravel_index(groups, shape[:3])
    return pd.DataFrame(
        {
            "treatment": pd.Categorical.from_codes(treatment, cohort.treatments),
            "step": step,
            "previous_state": pd.Categorical.from_codes(previous - 1, cohort.states),
            "planned": counts.sum(axis=1),
            "attended": counts[:, 0],
            "missed": counts[:, 1:].sum(axis=1),
            "dropped_out": counts[:, 2],
        }
    )


def _steps_after_leaving(cohort: Cohort) -> Ints:
    """The planned follow-up visits after each patient's last outcome, as places in the arrays."""
    stayed = np.maximum(cohort.last_visit, 0) + 1
    later = ranges(cohort.offsets[:-1] + stayed, cohort.lengths - stayed)
    return later[cohort.outcome[later] == MISSED]
