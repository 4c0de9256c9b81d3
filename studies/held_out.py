"""How well a model predicts a patient who took no part in the fit.

A patient is taken out either by refitting without them, or by weighting each draw by the inverse
of its likelihood for their later visits. Both come down to a weight for each draw and patient.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import logsumexp

from treatwise.core.arrays import Bools, Floats, Ints, Seed, choose, normalised
from treatwise.core.cohort import UNPLANNED, Cohort
from treatwise.core.conditioning import blocks, condition, log_score
from treatwise.core.draws import Draws, joined
from treatwise.core.mixtures import as_classes
from treatwise.core.rewards import Rewards
from treatwise.robust.forecasting import forecast
from treatwise.robust.graphs import fixed
from treatwise.studies.visit_grid import Grid, places_of

LEVEL = 0.8
FOLDS = 5
ROLLOUTS = 1000


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Patients, and draws that know nothing of their later visits once weighted.

    log_weight  (draw, patient), normalised over draws
    """

    draws: Draws
    patients: Cohort
    log_weight: Floats

    @classmethod
    def of_new(cls, draws: Draws, patients: Cohort) -> Self:
        """For patients who were not in the fit."""
        return cls(draws, patients, np.full((len(draws), len(patients)), -np.log(len(draws))))

    @classmethod
    def by_weighting(cls, draws: Draws, patients: Cohort) -> Self:
        """For patients who were, by truncated importance sampling."""
        ratios = -fitted_likelihood(draws, patients)
        ratios = np.minimum(ratios, logsumexp(ratios, axis=0) - np.log(len(draws)) / 2)
        return cls(draws, patients, ratios - logsumexp(ratios, axis=0))

    @classmethod
    def by_folds(cls, fit: Callable[[Cohort], Draws], cohort: Cohort, seed: Seed) -> Self:
        """For all of `cohort`, by fitting it again without each fold."""
        fold = np.random.default_rng(seed).permutation(len(cohort)) % FOLDS
        fits = [fit(cohort[fold != number]) for number in range(FOLDS)]
        sizes = [len(each) for each in fits]
        own = np.repeat(range(FOLDS), sizes)[:, None] == fold
        return cls(joined(fits), cohort, np.where(own, -np.log(sizes)[fold], -np.inf))

    @cached_property
    def scores(self) -> Floats:
        """Each patient's held-out log score."""
        return np.asarray(logsumexp(self.log_weight + log_score(self.draws, self.patients), axis=0))

    def ranks(self, rewards: Rewards, steps: int, seed: Seed = 0) -> Floats:
        """Where each patient's return falls in their forecast from baseline: 0 to 1.

        The return is over `steps` of their first treatment, and ties are broken at random, so
        ranks are uniform if the forecasts are calibrated. Patients with no such visit get NaN.
        """
        rng, rewards = np.random.default_rng(seed), rewards.certain()
        actual = completed_returns(self.draws, self.patients, rewards, steps, rng)[:, None]
        ranks = np.full(len(self.patients), np.nan)
        for who, treatment in self._arms(steps):
            policy, baseline = fixed(self.draws, treatment, steps), self.patients[who].until(0)
            luck = int(rng.integers(2**31))
            returns = forecast(
                policy,
                self.draws,
                rewards,
                baseline,
                rollouts=self._rollouts,
                returns=True,
                seed=luck,
            ).returns
            assert returns is not None
            excess, tie = returns - actual[who], 1e-9 * np.abs(returns).max()
            share = (excess < -tie) + (np.abs(excess) <= tie) * rng.random((len(who), 1))
            ranks[who] = np.einsum("pr,pr->p", share, self._rollout_weights(who))
        return ranks

    def losses(self, worth: Floats, level: float, seed: int = 0) -> Floats:
        """Each patient's `interval_loss`; NaN for those with no visit to score.

        The return adds up the `worth` (step, band) of the bands seen on the first treatment, and
        the forecast is of the same visits. So every model is judged against the same number.
        """
        grid, steps = Grid.of(self.patients, len(worth)), len(worth)
        seen, band = grid.seen_in_arm[:, 1 : steps + 1], grid.outcome[:, 1 : steps + 1]
        actual = (worth[np.arange(steps), band.clip(0)] * seen).sum(axis=1)
        losses = np.full(len(self.patients), np.nan)
        unpriced = Rewards(utility=np.zeros(len(self.draws.bands)).tolist())
        for everyone, treatment in self._arms(steps):
            policy = fixed(self.draws, treatment, steps)
            for who in np.array_split(everyone, 1 + len(everyone) * steps // 4000):
                paths = forecast(
                    policy,
                    self.draws,
                    unpriced,
                    self.patients[who].until(0),
                    rollouts=self._rollouts,
                    paths=True,
                    seed=seed,
                ).paths
                assert paths is not None
                returns = np.einsum("prs,ps->pr", worth[np.arange(steps), paths.band], seen[who])
                ends = _quantiles(returns, self._rollout_weights(who), (1 - level) / 2)
                losses[who] = interval_loss(*ends, actual[who], 1 - level)
        return losses

    @property
    def _rollouts(self) -> int:
        return -(-ROLLOUTS // len(self.draws)) * len(self.draws)

    def _rollout_weights(self, who: Ints) -> Floats:
        """Rollouts take the draws in turn: (patient, rollout)."""
        turns = self._rollouts // len(self.draws)
        return np.tile(np.exp(self.log_weight[:, who].T) / turns, turns)

    def _arms(self, steps: int) -> list[tuple[Ints, str]]:
        grid = Grid.of(self.patients)
        arm = np.where(grid.seen_in_arm[:, 1 : steps + 1].any(axis=1), grid.treatment[:, 0], -1)
        names = self.patients.treatments
        return [(np.flatnonzero(arm == a), names[a]) for a in np.unique(arm[arm >= 0])]


def interval_loss(lower: Floats, upper: Floats, actual: Floats, alpha: float) -> Floats:
    """The loss of Marivate et al., eq. 1: alpha/2 times the width, plus the distance of a miss."""
    miss = np.maximum(lower - actual, 0) + np.maximum(actual - upper, 0)
    return np.asarray(alpha / 2 * (upper - lower) + miss)


def window(cohort: Cohort, horizon: int) -> tuple[int, float]:
    """How many steps of a return can be checked, and the share of their visits that were seen.

    It is the longest stretch, up to `horizon`, in which most planned visits were made on the
    first treatment; or else up to the first such visit. It is 0 if there is none.
    """
    grid = Grid.of(cohort)
    seen = grid.seen_in_arm[:, 1 : horizon + 1].sum(axis=0)
    if not seen.any():
        return 0, 0.0
    planned = (grid.outcome[:, 1 : horizon + 1] != UNPLANNED).sum(axis=0)
    share = seen.cumsum() / planned.cumsum().clip(1)
    ends = np.flatnonzero((seen > 0) & (share >= 0.6))
    last = ends[-1] if len(ends) else np.flatnonzero(seen)[0]
    return int(last + 1), float(share[last])


def fitted_likelihood(draws: Draws, patients: Cohort) -> Floats:
    """Like `log_score`, but of the raw scores where those are what the model was fitted to."""
    if draws.score_mean is None:
        return log_score(draws, patients)
    classes, parts = as_classes(draws), []
    for block in blocks(classes, patients):
        some = patients[block]
        at_first = condition(classes, some.until(some.first_visit)).log_likelihood
        parts.append(condition(classes, some).log_likelihood - at_first)
    return np.concatenate(parts, axis=1)


def completed_returns(
    draws: Draws, cohort: Cohort, rewards: Rewards, steps: int, rng: np.random.Generator
) -> Floats:
    """Each patient's return over `steps` of their first treatment.

    What was not seen is drawn once from the model, given what was. Keeping only complete records
    instead would favour the patients who did well enough to stay.
    """
    draws, grid = as_classes(draws.thinned(20)), Grid.of(cohort, steps)
    each, arm, seen = np.arange(len(cohort)), grid.treatment[:, 0], grid.seen_in_arm
    draw = rng.integers(len(draws), size=len(cohort))
    belief = condition(draws, cohort.until(0)).belief[draw, each]
    moves = [draws.transition_at(first)[draw, :, arm] for first in (0, *draws.breaks)]
    shown, period = draws.band_probability, draws.period(np.arange(steps))
    # What the visits from each step on say of its state: (step, patient, class, state).
    ahead, later = np.empty((steps + 1, *belief.shape)), np.ones(belief.shape)
    for step in range(steps, 0, -1):
        evidence = shown[draw, :, :, grid.outcome[:, step].clip(0)]
        ahead[step] = later * np.where(seen[:, step, None, None], evidence, 1)
        later = np.einsum("pkst,pkt->pks", moves[period[step - 1]], ahead[step])
        later /= later.max(axis=(1, 2), keepdims=True) + 1e-300
    joint = (belief * later).reshape(len(cohort), -1)
    group, state = np.divmod(choose(rng, joint), len(draws.states))

    payoff, total = rewards.payoff(draws), np.zeros(len(cohort))
    surplus = _observed_surplus(draws, cohort, rewards, seen, (draw, group, arm))
    for step in range(1, steps + 1):
        reward = payoff.leaving[draw, group, arm, state]
        state = choose(rng, moves[period[step - 1]][each, group, state] * ahead[step, each, group])
        reward += payoff.arriving[draw, group, arm, state]
        noise = payoff.noise[draw, group, state] * rng.normal(size=len(cohort))
        reward += np.where(np.isnan(surplus[:, step]), noise, surplus[:, step])
        total += payoff.discount ** (step - 1) * reward
    return total


def _observed_surplus(
    draws: Draws, cohort: Cohort, rewards: Rewards, seen: Bools, whose: tuple[Ints, Ints, Ints]
) -> Floats:
    """By how much each recorded reward beat the model's mean, or NaN: (patient, step)."""
    if rewards.utility is not None or cohort.reward is None or draws.reward_mean is None:
        return np.full(seen.shape, np.nan)
    places = places_of(cohort, seen.shape[1] - 1)[0]
    mean = np.take_along_axis(draws.reward_mean[whose], cohort.outcome[places].clip(0), axis=1)
    return np.where(seen, rewards.price * (cohort.reward[places] - mean), np.nan)


def _quantiles(returns: Floats, weights: Floats, tail: float) -> tuple[Floats, Floats]:
    """The ends of the range of each row that leaves `tail` of its weight on either side."""
    order = returns.argsort(axis=1)
    below = normalised(np.take_along_axis(weights, order, axis=1)).cumsum(axis=1)
    each = np.arange(len(returns))
    lower, upper = ((below < p).sum(axis=1) for p in (tail, 1 - tail))
    return returns[each, order[each, lower]], returns[each, order[each, upper]]
