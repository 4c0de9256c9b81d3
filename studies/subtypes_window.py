"""The stretch of time on which patients are compared, and who has enough visits in it."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from treatwise.core.arrays import Bools, Floats
from treatwise.core.errors import InputError
from treatwise.core.labels import as_label, quoted
from treatwise.core.limits import Limit
from treatwise.studies.subtypes_reading import Scores, Settings

PERIODS = Limit(400, "periods")
CURVE_POINTS = Limit(20_000_000, "points on curves")
USUAL_VISITS, FEWEST_VISITS = 6, 3
OUTLYING = 0.1
"""The grid does not stretch to this share of earliest starters and longest stayers."""


@dataclass(frozen=True)
class Window:
    """A grid of `periods` times from `start`; `since_first` counts them from each first visit."""

    since_first: bool
    start: float
    step: float
    periods: int
    min_visits: int

    @classmethod
    def chosen_for(cls, scores: Scores, settings: Settings) -> Self:
        """Follow the settings, and fill in the rest from the first score's visits."""
        spans = _spans(scores, settings)
        # Times that begin all over the place are a calendar, or an age, not a time in care.
        starts = spans["min"].quantile(1 - OUTLYING) - spans["min"].quantile(OUTLYING)
        staggered = scores.are_dates or starts > (spans["max"] - spans["min"]).median()
        since_first = bool(staggered) if settings.align == "auto" else settings.align == "first"
        if since_first:
            spans = _spans(scores.since_first(), settings)

        step, anchor = settings.step, spans["min"].mode().iloc[0]
        start = anchor + step * np.rint((spans["min"].quantile(OUTLYING) - anchor) / step)
        periods = (
            settings.periods or np.rint((spans["max"].quantile(1 - OUTLYING) - start) / step) + 1
        )
        cause, remedy = f"A `step` of {step:g} makes", "Use a longer `step`, or fewer `periods`."
        PERIODS.check(periods, cause, remedy)
        CURVE_POINTS.check(periods * len(scores.patients), cause, remedy)
        if periods < 2:
            raise InputError(
                f"The records are shorter than one `step` of {as_label(step)}. Use a shorter step, "
                f"in the units of {quoted(settings.time)} (days, for dates)."
            )
        draft = cls(since_first, float(start), step, int(periods), 1)
        seen = draft.placed(scores).visits.dropna(subset=[0])
        counts = seen["patient"][draft.holds(seen["time"])].value_counts()
        usual = np.clip(
            counts[counts > 1].median() if counts.max() > 1 else 0, FEWEST_VISITS, USUAL_VISITS
        )
        return cls(since_first, float(start), step, int(periods), settings.min_visits or int(usual))

    @property
    def grid(self) -> Floats:
        return self.start + self.step * np.arange(self.periods, dtype=float)

    @property
    def reach(self) -> tuple[float, float]:
        margin = self.step * max(self.periods // 4, 0.5)
        return self.start - margin, float(self.grid[-1]) + margin

    @property
    def rule(self) -> str:
        first, last = self.reach
        origin = " after their first visit" if self.since_first else ""
        since = f"from time {first:,.10g} " if first > 0 or self.start < 0 else "up "
        return f"{self.min_visits} or more visits {since}to time {last:,.10g}{origin}"

    def holds(self, time: pd.Series) -> Bools:
        """Which times are on the grid, or close enough to tell of its ends."""
        return time.between(*self.reach).to_numpy()

    def placed(self, scores: Scores) -> Scores:
        return scores.since_first() if self.since_first else scores

    def applied(self, scores: Scores) -> Scores:
        """Put the visits on this clock, and leave out, with an account, those beyond the grid."""
        scores = self.placed(scores)
        reason = f"far outside the {self.periods} periods compared"
        return scores.keeping(self.holds(scores.visits["time"]), reason)


def _spans(scores: Scores, settings: Settings) -> pd.DataFrame:
    """The first and last time of each patient who was seen more than once."""
    spans = scores.visits.dropna(subset=[0]).groupby("patient")["time"].agg(["min", "max"])
    spans = spans[spans["max"] > spans["min"]]
    if spans.empty:
        raise InputError(
            f"{scores.account.source}: no patient has {quoted(settings.score[0])} at two times. "
            "Give a long table, with one row for each visit."
        )
    return spans
