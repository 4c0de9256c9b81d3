"""Score one model on patients who took no part in its fit: by folds, or one at a time."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import xarray as xr

from treatwise.core.arrays import Floats, Ints
from treatwise.core.cohort import Cohort
from treatwise.core.conditioning import log_score
from treatwise.core.draws import Draws
from treatwise.core.errors import InputError
from treatwise.core.rewards import Rewards
from treatwise.studies.held_out import LEVEL, HeldOut, fitted_likelihood, window
from treatwise.studies.visit_grid import band_worth

MOST_SCORED, MOST_FORECAST = 5000, 1000
"""Of a larger cohort, random samples of these sizes are given log scores and ranges."""
LOO_DRAWS = 1000
REFITS = 3
"""Patients whose importance weights are unreliable are split into this many folds."""


class Marks(NamedTuple):
    """Each patient's held-out log score, interval loss and rank in their forecast; or NaN."""

    log_score: Floats
    loss: Floats
    rank: Floats


@dataclass(frozen=True, eq=False)
class Examination:
    """The same patients, folds and returns for every model.

    scored  positions in `cohort`, in random order; the first `MOST_FORECAST` also get ranges
    worth   (step, band), discounted, for the steps over which returns are checked
    """

    cohort: Cohort
    rewards: Rewards
    scored: Ints
    worth: Floats
    seed: int

    @classmethod
    def of(cls, cohort: Cohort, rewards: Rewards, horizon: int, seed: int) -> Self:
        followed = np.flatnonzero(cohort.last_visit > cohort.first_visit)
        if len(followed) < 10:
            raise InputError(
                f"Only {len(followed)} patients have two visits. A comparison needs at least 10."
            )
        scored = np.random.default_rng(seed).permutation(followed)[:MOST_SCORED]
        steps = np.arange(window(cohort[scored], horizon)[0])[:, None]
        discount = (1 + rewards.discount) ** (-steps / rewards.steps_per_year)
        return cls(cohort, rewards, scored, discount * band_worth(cohort, rewards), seed)

    def by_folds(
        self, fit: Callable[[Cohort], tuple[Draws, Draws]], folds: int, who: Ints | None = None
    ) -> Marks:
        """Refit without each fold of `who`, who are places in `scored`; by default, everyone.

        `fit` returns the draws to take log scores from, and those to forecast with.
        """
        who = np.arange(len(self.scored)) if who is None else who
        marks = np.full((len(Marks._fields), len(self.scored)), np.nan)
        for fold in range(min(folds, len(who))):
            places = who[fold::folds]
            kept = np.ones(len(self.cohort), bool)
            kept[self.scored[places]] = False
            scoring, forecasting = fit(self.cohort[kept])
            patients = self.cohort[self.scored[places]]
            even = HeldOut.of_new(forecasting, patients).log_weight
            marks[0, places] = HeldOut.of_new(scoring, patients).scores
            marks[1:, places] = self._ranges(forecasting, even, places)
        return Marks(*marks)

    def one_at_a_time(
        self, draws: Draws, refit: Callable[[Cohort], Draws]
    ) -> tuple[Marks, Any, int]:
        """Leave each patient out by importance sampling, or by `refit` where Pareto k is bad.

        Also returns ArviZ's result with the refitted patients mended, and how many they were.
        """
        import arviz_stats as az

        draws, patients = draws.thinned(LOO_DRAWS), self.cohort[self.scored]
        scores = log_score(draws, patients)
        with warnings.catch_warnings():
            # ArviZ warns of the bad weights that are about to be replaced.
            warnings.simplefilter("ignore")
            weights = {}
            if draws.score_mean is not None:
                raw = az.loo(_tree(fitted_likelihood(draws, patients)), pointwise=True, reff=1.0)
                weights = {"log_weights": raw.log_weights, "pareto_k": raw.pareto_k}
            loo = az.loo(_tree(scores), pointwise=True, reff=1.0, **weights)
        log_weight = loo.log_weights.transpose("chain", "draw", "patient").to_numpy()[0]
        everyone = np.arange(len(self.scored))
        marks = np.vstack([loo.elpd_i, *self._ranges(draws, log_weight, everyone)])
        bad = np.flatnonzero(
            ~(loo.pareto_k.to_numpy() <= loo.good_k) & (np.ptp(scores, axis=0) > 1e-9)
        )
        if len(bad):
            refitted = self.by_folds(
                lambda rest: (refit(rest).thinned(LOO_DRAWS),) * 2, REFITS, bad
            )
            marks[:, bad] = np.array(refitted)[:, bad]
        mended = replace(
            loo,
            elpd=marks[0].sum(),
            se=marks[0].std() * np.sqrt(len(everyone)),
            p=loo.p + loo.elpd - marks[0].sum(),
            elpd_i=loo.elpd_i.copy(data=marks[0]),
            pareto_k=loo.pareto_k.where(~np.isin(everyone, bad), 0.0),
            warning=False,
            log_weights=None,
        )
        return Marks(*marks), mended, len(bad)

    def _ranges(self, draws: Draws, log_weight: Floats, places: Ints) -> Floats:
        """The losses and ranks of the patients at `places`: (2, patient)."""
        result, chosen = np.full((2, len(places)), np.nan), places < MOST_FORECAST
        if len(self.worth) and chosen.any():
            held_out = HeldOut(
                draws, self.cohort[self.scored[places[chosen]]], log_weight[:, chosen]
            )
            seed = self.seed + int(places[0])
            result[0, chosen] = held_out.losses(self.worth, LEVEL, seed)
            result[1, chosen] = held_out.ranks(self.rewards, len(self.worth), seed)
        return result


def _tree(log_likelihood: Floats) -> xr.DataTree:
    """Draws thinned from all the chains, laid out as one chain of independent draws."""
    visits = xr.DataArray(log_likelihood[None], dims=("chain", "draw", "patient"))
    visits = visits.assign_coords({dim: np.arange(size) for dim, size in visits.sizes.items()})
    return xr.DataTree.from_dict({"log_likelihood": xr.Dataset({"visits": visits})})
