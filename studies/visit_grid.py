"""Records laid side by side, and how long each patient kept to their first treatment."""

from typing import NamedTuple, Self

import numpy as np

from treatwise.core.arrays import Bools, Floats, Ints
from treatwise.core.cohort import UNPLANNED, Cohort
from treatwise.core.rewards import Rewards


class Grid(NamedTuple):
    """A cohort as (patient, step) arrays. Short records end in unplanned steps."""

    outcome: Ints
    treatment: Ints

    @classmethod
    def of(cls, cohort: Cohort, until: int = 0) -> Self:
        """The grid reaches the end of the longest record, and at least step `until`."""
        places, within = places_of(cohort, until)
        outcome = np.where(within, cohort.outcome[places], UNPLANNED)
        return cls(outcome.astype(int), cohort.treatment[places].clip(0).astype(int))

    @property
    def last_band(self) -> Ints:
        """The band last seen at or before each step; -1 before any."""
        steps = np.where(self.outcome >= 0, np.arange(self.outcome.shape[1]), 0)
        latest = np.maximum.accumulate(steps, axis=1)
        return np.take_along_axis(self.outcome, latest, axis=1).clip(-1)

    @property
    def on_first_treatment(self) -> Bools:
        """Whether every move up to each step was made under the patient's first treatment."""
        unchanged = np.ones(self.outcome.shape, bool)
        unchanged[:, 1:] = self.treatment[:, :-1] == self.treatment[:, :1]
        return np.logical_and.accumulate(unchanged, axis=1)

    @property
    def seen_in_arm(self) -> Bools:
        """The visits that show what the first treatment alone leads to."""
        return (self.outcome >= 0) & self.on_first_treatment


def places_of(cohort: Cohort, until: int = 0) -> tuple[Ints, Bools]:
    """Each (patient, step) in the cohort's flat arrays, and whether the record reaches it."""
    steps, lengths = np.arange(cohort.lengths.max(initial=until + 1)), cohort.lengths[:, None]
    return cohort.offsets[:-1, None] + np.minimum(steps, lengths - 1), steps < lengths


def followed_up(cohort: Cohort) -> Cohort:
    """The patients who have a later visit to predict."""
    return cohort[cohort.last_visit > cohort.first_visit]


def band_worth(cohort: Cohort, rewards: Rewards) -> Floats:
    """What a step that ends in each band is worth, before the cost of treatment."""
    n_bands = len(cohort.states)
    if rewards.utility is not None or cohort.reward is None:
        health = np.asarray(rewards.utility, float) / rewards.steps_per_year
    else:
        known = (cohort.outcome >= 0) & ~np.isnan(cohort.reward)
        band = cohort.outcome[known]
        visits = np.bincount(band, minlength=n_bands)
        health = np.bincount(band, cohort.reward[known], n_bands) / visits.clip(1)
    spent = 0.0 if rewards.state_cost is None else np.asarray(rewards.state_cost, float)
    return rewards.price * health - spent
