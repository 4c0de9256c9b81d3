"""The cohort in summary tables, none of which shows a patient."""

import numpy as np
import pandas as pd

from treatwise.core.arrays import Ints, ranges
from treatwise.core.cohort import Cohort
from treatwise.core.dropout import attendance

SMALLEST_GROUP = 5
"""An arm with fewer patients is counted but not described, since that would describe them."""


def baseline(cohort: Cohort) -> pd.DataFrame:
    """Patients at their first step, by first treatment.

    Rows are (characteristic, level). The level of a number is "mean" or "sd"; any other row counts
    patients.
    """
    first = cohort.offsets[:-1]
    arm = pd.Categorical.from_codes(cohort.treatment[first], cohort.treatments)
    sizes = arm.value_counts()
    rows = {}

    def count(name: str, codes: Ints, levels: tuple[str, ...]) -> None:
        width = len(levels) + 1
        cells = (arm.codes.astype(int) * width + np.where(codes < 0, len(levels), codes))[
            arm.codes >= 0
        ]
        counts = np.bincount(cells, minlength=len(sizes) * width).reshape(-1, width).T
        rows.update({(name, level): row for level, row in zip(levels, counts[:-1], strict=True)})
        if counts[-1].any():
            rows[name, "not recorded"] = counts[-1]

    known = cohort.covariates
    count("First state", cohort.outcome[first], cohort.states)
    for name, values in zip(known.schema.numeric, known.numeric.T, strict=True):
        groups = pd.Series(values).groupby(arm, observed=False)
        few = groups.count() < SMALLEST_GROUP
        rows[name, "mean"], rows[name, "sd"] = groups.mean().mask(few), groups.std().mask(few)
        count(name, np.where(np.isnan(values), -1, 0), ("recorded",))
        del rows[name, "recorded"]
    for (name, levels), codes in zip(
        known.schema.categorical.items(), known.categorical.T, strict=True
    ):
        count(name, codes, levels)
    index = pd.MultiIndex.from_tuples([("Patients", ""), *rows], names=["characteristic", "level"])
    table = pd.DataFrame(np.array([sizes, *rows.values()], float), index, list(cohort.treatments))
    table.iloc[1:, sizes.to_numpy() < SMALLEST_GROUP] = np.nan
    return table.loc[:, sizes.to_numpy() > 0]


def missed_visits(cohort: Cohort) -> dict[str, pd.DataFrame]:
    """Planned and missed visits by treatment: in all, by step, and by the state last seen."""
    visits = attendance(cohort)
    counts = ["planned", "missed", "dropped_out"]
    return {
        name: visits.groupby(keys, observed=True)[counts].sum()
        for name, keys in {
            "treatment": ["treatment"],
            "step": ["step", "treatment"],
            "previous_state": ["previous_state", "treatment"],
        }.items()
    }


def switchers(cohort: Cohort) -> int:
    """How many patients changed treatment before their last outcome."""
    total = 0
    for some in cohort.blocks():
        lengths = np.maximum(some.last_visit - 1, 0)
        steps = ranges(some.offsets[:-1], lengths)
        changed = some.treatment[steps] != some.treatment[steps + 1]
        total += len(np.unique(np.repeat(np.arange(len(some)), lengths)[changed]))
    return total
