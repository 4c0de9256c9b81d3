"""Two scores side by side: which leads, how their changes agree, and when they part ways."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from treatwise.core.arrays import Floats, Ints
from treatwise.inference import changes
from treatwise.inference.lags import LAGS, LagAnalysis, analyse_lags
from treatwise.inference.smoothing import GaussianSmoother
from treatwise.inference.subtypes import LEAST_PATIENTS
from treatwise.inference.trajectories import Trajectories
from treatwise.studies.subtypes_reading import Scores, Settings
from treatwise.studies.subtypes_window import Window

LAG_VISITS = 5
"""With fewer visits than this, a curve's turning points are the smoother's, not the patient's."""


class TooShortError(Exception):
    """The records cannot support an analysis. The message says what it would take."""


@dataclass(frozen=True, eq=False)
class OppositeChanges:
    """Patients whose scores moved in opposite directions between neighbouring visits.

    counts     (threshold of the first score, pattern), as in table 2.3 of Gong (2019)
    reference  (low and high, threshold, pattern): the same with patients paired at random
    tests      homogeneity of the patterns across each group, at each threshold (table 2.4)
    """

    second_threshold: float
    counts: pd.DataFrame
    reference: Floats
    tests: pd.DataFrame


def varies(records: Trajectories) -> np.ndarray:
    """Which patients' scores ever change."""
    moved = records.score != records.score[records.offsets[records.owner]]
    return np.bincount(records.owner[moved], minlength=len(records)) > 0


def study_lags(
    scores: Scores,
    smoothers: list[GaussianSmoother],
    window: Window,
    rng: np.random.Generator,
) -> LagAnalysis:
    if window.periods <= len(LAGS):
        raise TooShortError(
            f"Lags of up to {LAGS[-1]} periods need records of {len(LAGS) + 1} periods, and these "
            f"have {window.periods}."
        )
    first, second = scores.records(0), scores.records(1)
    visits = max(window.min_visits, LAG_VISITS)
    usable = (np.minimum(first.lengths, second.lengths) >= visits) & varies(first) & varies(second)
    if usable.sum() < LEAST_PATIENTS or len(smoothers) < 2:
        raise TooShortError(
            f"It needs {LEAST_PATIENTS} patients with {visits} or more visits, and some change, in "
            f"both scores. There are {usable.sum():,}."
        )
    return analyse_lags((smoothers[0], smoothers[1]), (first[usable], second[usable]), rng)


def study_opposites(
    scores: Scores, settings: Settings, rng: np.random.Generator
) -> OppositeChanges:
    """As in the thesis, patients whose second score never changes are left out."""
    first, second = scores.records(0, 1), scores.records(1, 0)
    usable = varies(second)
    if usable.sum() < changes.LEAST_PAIRS:
        raise TooShortError(
            f"It needs {changes.LEAST_PAIRS} patients whose second score changes between visits "
            f"that have both. There are {usable.sum():,}."
        )
    first, second = first[usable], second[usable]
    thresholds = sorted(set(settings.thresholds or usual_thresholds(first)))
    second_threshold = settings.second_threshold or usual_thresholds(second)[0]
    patterns, reference = changes.opposite_changes(first, second, thresholds, second_threshold, rng)
    index = pd.Index(thresholds, name="threshold")
    return OppositeChanges(
        second_threshold=second_threshold,
        counts=pd.DataFrame(changes.pattern_counts(patterns), index, list(changes.PATTERNS)),
        reference=reference,
        tests=across_groups(
            dict(zip(thresholds, patterns, strict=True)), scores.groups, usable, rng
        ),
    )


def usual_thresholds(records: Trajectories) -> list[float]:
    """A half, three quarters and all of the deviation of change from one visit to the next.

    For PHQ-8 that is about the thesis's 2, 3 and 4 points, and for item 9 its one point.
    """
    moves = np.diff(records.score)[changes.neighbours(records)]
    sizes = (moves.std() or 1) * np.array([0.5, 0.75, 1])
    if (moves % 1 == 0).all():
        return [float(size) for size in np.rint(sizes).clip(1)]
    return [float(f"{size:.2g}") for size in sizes]


def across_groups[Key](
    kinds: dict[Key, Ints], groups: pd.DataFrame, patients: np.ndarray, rng: np.random.Generator
) -> pd.DataFrame:
    """Test each way of sorting the marked `patients` into kinds against each group column."""
    rows = []
    for name, group in groups.items():
        levels = group.cat.codes.to_numpy()[patients]
        for key, kind in kinds.items():
            table = pd.crosstab(kind[levels >= 0], levels[levels >= 0]).to_numpy()
            if test := changes.homogeneity(table, rng):
                rows.append({"group": name, "of": key, **vars(test)})
    return pd.DataFrame(rows)
