"""POMDPs whose numbers are uncertain: known by Dirichlet parameters, or by draws."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from treatwise.core.arrays import Bools, Floats, normalised
from treatwise.core.draws import Draws, Fit
from treatwise.core.errors import InputError
from treatwise.core.rewards import Rewards
from treatwise.robust.percentiles import Worlds
from treatwise.robust.planning import Problem, planning_states
from treatwise.robust.point_backup import Score
from treatwise.robust.pomdp import Pomdp, place, shaped
from treatwise.robust.quantiles import dirichlet_quantiles


@dataclass(frozen=True, eq=False, kw_only=True)
class Uncertain:
    """A family of POMDPs round a central `model`, which lends it labels, start and discount.

    origin  the decision on a fit that the family came from, if it did
    """

    model: Pomdp
    origin: Problem | None = None

    @property
    def can_emit(self) -> Bools:
        """Whether any member gives each (treatment, next_state, observation) a chance."""
        return self.model.emission > 0


@dataclass(frozen=True, eq=False, kw_only=True)
class DirichletPomdp(Uncertain):
    """Each transition row has its own Dirichlet distribution (Gong 2019, eq. 4.24).

    concentration  (treatment, state, next_state); a zero rules a move out
    """

    concentration: Floats

    @classmethod
    def of(cls, model: Pomdp, concentration: ArrayLike) -> Self:
        """`model`, with its transitions replaced by Dirichlet rows."""
        axes = {"treatment": model.treatments, "state": model.states, "next_state": model.states}
        counts = shaped("concentration", concentration, axes)
        for row in np.argwhere((counts.min(axis=-1) < 0) | (counts.sum(axis=-1) == 0)):
            raise InputError(
                f"`concentration`{place(row, axes)} is {counts[*row].tolist()}; "
                "give numbers of 0 or more, at least one of them above 0."
            )
        return cls(model=replace(model, transition=normalised(counts)), concentration=counts)

    def score(self, risk: float) -> Score:
        """Eq. 4.26: each row's quantile at `risk`."""

        def quantiles(ahead: Floats) -> Floats:
            alpha = np.empty((*ahead.shape[:3], ahead.shape[-1]))
            for treatment, rows in enumerate(self.concentration):
                arrival = np.einsum(
                    "pos,so->ps", ahead[0, treatment], self.model.emission[treatment]
                )
                distinct, kind = np.unique(arrival, axis=0, return_inverse=True)
                alpha[0, treatment] = dirichlet_quantiles(distinct[:, None], rows, risk)[kind]
            return self.model.reward[:, None] + self.model.discount * alpha

        return quantiles


@dataclass(frozen=True, eq=False, kw_only=True)
class SampledPomdp(Uncertain):
    """Equally likely models. Transitions, emissions and rewards may all vary, and vary together."""

    draws: tuple[Pomdp, ...]

    @classmethod
    def of(cls, draws: Sequence[Pomdp]) -> Self:
        if not len(draws):
            raise InputError("There are no draws. Give at least one `Pomdp`.")
        shared = {
            (each.states, each.treatments, each.observations, each.discount) for each in draws
        }
        if len(shared) > 1:
            raise InputError("The draws must all have the same labels and the same discount.")
        varying = ("transition", "emission", "reward", "terminal", "start")
        means: dict[str, Any] = {
            name: np.mean([getattr(each, name) for each in draws], axis=0) for name in varying
        }
        return cls(model=replace(draws[0], **means), draws=tuple(draws))

    @classmethod
    def from_posterior(cls, fit: Fit, rewards: Rewards) -> Self:
        """The draws on which `plan` would choose, each as a POMDP over (class, state)."""
        origin = Problem.of(fit, rewards, 1, None, None, 0)
        return replace(cls.of(as_pomdps(origin.types, rewards)), origin=origin)

    def score(self, risk: float) -> Score:
        """Eq. 4.26, with the percentile at `risk` taken over the draws."""
        return partial(Worlds.from_pomdps(self.model, self.draws).score, level=risk)


def as_pomdps(draws: Draws, rewards: Rewards) -> list[Pomdp]:
    """Each latent-class draw as a POMDP over (class, state). The price of a switch is left out."""
    payoff = rewards.payoff(draws)
    reward, count = payoff.expected(draws.transition), len(draws.treatments)
    states, same_class = planning_states(draws), np.eye(draws.n_classes)
    return [
        Pomdp.from_arrays(
            np.einsum("kast,kl->akslt", moves, same_class).reshape(count, len(states), -1),
            draws.band_probability[draw].reshape(len(states), -1),
            reward[draw].swapaxes(0, 1).reshape(count, -1),
            discount=payoff.discount,
            start=(draws.weight[draw, :, None] * draws.start[draw]).ravel(),
            states=states,
            treatments=draws.treatments,
            observations=draws.bands,
        )
        for draw, moves in enumerate(draws.transition)
    ]
