"""Chance-constrained scores from posterior draws (Gong 2019, eq. 4.26, with draws for Dirichlets).

A score takes a percentile for each class, state and step on its own. That is not a percentile of
the return, and may lie on either side of it: it serves to propose policies, never to report on one.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from treatwise.core.arrays import Floats, Ints
from treatwise.core.draws import Draws
from treatwise.core.rewards import Payoff
from treatwise.robust.pomdp import Pomdp
from treatwise.robust.population import class_mean


@dataclass(frozen=True, eq=False)
class Worlds:
    """A mean model over (class, state), and sampled ones that scatter round it.

    transition  (class, treatment, state, next_state)
    emission    (class, treatment or 1, next_state, observation); None where states are observed
    reward      (class, treatment, state)
    sampled_*   the same, with a last axis of draws
    """

    transition: Floats
    emission: Floats | None
    reward: Floats
    sampled_transition: Floats
    sampled_emission: Floats | None
    sampled_reward: Floats
    discount: float

    @classmethod
    def from_draws(cls, draws: Draws, payoff: Payoff, at_most: int) -> Self:
        # A class's percentile counts each draw as often as it fills that class.
        edges = (draws.weight + 1e-12).cumsum(axis=0)
        size = min(at_most, len(draws))
        marks = (np.arange(size) + 0.5) / size
        picks = np.array([np.searchsorted(column, marks * column[-1]) for column in edges.T])

        def sampled(values: Floats) -> Floats:
            chosen = values[picks, np.arange(draws.n_classes)[:, None]]
            # Centred on the mean of all the draws, which takes much of the noise out of a few.
            chosen += (class_mean(values, draws.weight) - chosen.mean(axis=1))[:, None]
            return np.ascontiguousarray(np.moveaxis(chosen, 1, -1))

        reward = payoff.expected(draws.transition)
        emission = None if draws.emission is None else draws.emission[:, :, None]
        return cls(
            transition=class_mean(draws.transition, draws.weight),
            emission=None if emission is None else class_mean(emission, draws.weight),
            reward=class_mean(reward, draws.weight),
            sampled_transition=sampled(draws.transition),
            sampled_emission=None if emission is None else sampled(emission),
            sampled_reward=sampled(reward),
            discount=payoff.discount,
        )

    @classmethod
    def from_pomdps(cls, mean: Pomdp, sampled: Sequence[Pomdp]) -> Self:
        """One class, whose states are hidden."""

        def stacked(name: str) -> Floats:
            return np.stack([getattr(model, name) for model in sampled], axis=-1)[None]

        return cls(
            transition=mean.transition[None],
            emission=mean.emission[None],
            reward=mean.reward[None],
            sampled_transition=stacked("transition"),
            sampled_emission=stacked("emission"),
            sampled_reward=stacked("reward"),
            discount=mean.discount,
        )

    @property
    def n_groups(self) -> int:
        return int(self.transition.shape[-1]) if self.emission is None else 1

    def predict(self, beliefs: Floats, groups: Ints) -> Floats:
        """A `Predict` in the mean model."""
        if self.emission is None:
            return np.asarray(self.transition.transpose(1, 2, 3, 0)[:, groups] * beliefs[:, None])
        n_classes, n_treatments, n_states, _ = self.transition.shape
        by_class = beliefs.reshape(len(beliefs), n_classes, n_states).swapaxes(0, 1)
        moved = by_class[:, None] @ self.transition
        joint = moved[:, :, :, None] * self.emission.swapaxes(2, 3)[:, :, None]
        return np.moveaxis(joint, 0, 3).reshape(n_treatments, len(beliefs), -1, beliefs.shape[1])

    def score(self, ahead: Floats, level: float | None) -> Floats:
        """A `Score`: the percentile at `level`, or the mean for None."""
        if self.emission is None:
            return self._observed(ahead, level)
        n_classes, n_treatments, n_states, _ = self.transition.shape
        shape = (n_treatments, ahead.shape[2], ahead.shape[3], n_classes, n_states)
        # (class, treatment, next_state, proposal, observation)
        ahead = self.discount * ahead.reshape(shape).transpose(3, 0, 4, 1, 2)
        arrival = (ahead @ self.emission[..., None])[..., 0]
        alpha = self.reward[..., None] + self.transition @ arrival
        if level is not None and self.sampled_emission is not None:
            for treatment in range(n_treatments):
                emission = self.sampled_emission[:, treatment % self.emission.shape[1]]
                arrivals = np.moveaxis(ahead[:, treatment] @ emission, -1, 1)
                moved = (
                    np.moveaxis(self.sampled_transition[:, treatment], -1, 1).copy()
                    @ arrivals.copy()
                )
                totals = np.moveaxis(moved, 1, -1) + self.sampled_reward[:, treatment, :, None]
                alpha[:, treatment] = _percentile(np.ascontiguousarray(totals), level)
        return alpha.transpose(1, 3, 0, 2).reshape(1, n_treatments, shape[1], -1)

    def _observed(self, ahead: Floats, level: float | None) -> Floats:
        # (class, treatment, state, proposal, next_state)
        ahead = np.multiply(ahead.transpose(4, 1, 0, 2, 3), self.discount, order="C")
        alpha = self.reward[..., None] + (ahead @ self.transition[..., None])[..., 0]
        if level is not None:
            for each, vectors in enumerate(ahead):
                totals = vectors @ self.sampled_transition[each]
                totals += self.sampled_reward[each, :, :, None]
                alpha[each] = _percentile(totals, level)
        return np.asarray(alpha.transpose(2, 1, 3, 0))


def _percentile(totals: Floats, level: float) -> Floats:
    """`np.quantile` along the last axis, several times faster. Sorts `totals` in place."""
    count = totals.shape[-1]
    totals.sort(axis=-1)
    below, fraction = divmod(level * (count - 1), 1)
    lower, upper = totals[..., int(below)], totals[..., min(int(below) + 1, count - 1)]
    return np.asarray(lower + fraction * (upper - lower))
