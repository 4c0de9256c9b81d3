"""What a step of treatment is worth: health in QALYs, costs, and net monetary benefit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from treatwise.core.arrays import Floats
from treatwise.core.draws import Draws
from treatwise.core.errors import InputError

type Part = Literal["value", "health", "cost"]


@dataclass(frozen=True, eq=False)
class Payoff:
    """A step's reward in each draw: ``leaving[..., state] + arriving[..., next_state]``.

    leaving, arriving  (draw, class, treatment, state)
    noise              (draw, class, next_state): the standard deviation of an observed reward
    switch             what a change of treatment adds to the step on which it is made
    discount           the factor per step; the first step is not discounted
    """

    leaving: Floats
    arriving: Floats
    noise: Floats
    switch: float
    discount: float

    def expected(self, transition: Floats) -> Floats:
        """The mean reward of a step from each state: (draw, class, treatment, state)."""
        return self.leaving + (transition @ self.arriving[..., None])[..., 0]


@dataclass(frozen=True, kw_only=True)
class Rewards:
    """The user's utilities and costs. A step earns the utility of the state that it ends in.

    utility      per year in each state; None to use the rewards observed in the data
    cost         per step of each treatment
    state_cost   per step that ends in each state
    switch_cost  per change of treatment
    discount     per year
    half_cycle   average the states at both ends of each step
    """

    utility: Sequence[float] | None = None
    steps_per_year: float = 1.0
    cost: Mapping[str, float] = field(default_factory=dict)
    state_cost: Sequence[float] | None = None
    switch_cost: float = 0.0
    willingness_to_pay: float | None = None
    discount: float = 0.0
    half_cycle: bool = False

    def __post_init__(self) -> None:
        if self.has_costs and self.willingness_to_pay is None:
            raise InputError(
                "There are costs but no `willingness_to_pay`. Give the money that one QALY is worth."
            )

    @property
    def has_costs(self) -> bool:
        return bool(self.cost) or self.state_cost is not None or self.switch_cost != 0

    @property
    def units(self) -> str:
        if self.has_costs:
            return "net monetary benefit"
        return "reward" if self.utility is None else "QALYs"

    def payoff(self, draws: Draws, part: Part = "value") -> Payoff:
        """Price each step in `draws`: its whole value, or its health or its cost alone."""
        price = self.willingness_to_pay if self.has_costs and self.willingness_to_pay else 1.0
        per_health, per_cost = {"value": (price, -1.0), "health": (1, 0), "cost": (0, 1)}[part]
        shape = draws.transition.shape[:-1]
        state_cost = np.zeros(len(draws.bands)) if self.state_cost is None else self.state_cost
        of_band = per_health * self._health(draws) + per_cost * np.asarray(state_cost)
        of_state = np.broadcast_to(_by_state(of_band, draws), shape)
        treatment_cost = np.array([self.cost.get(name, 0.0) for name in draws.treatments])
        share_left = 0.5 if self.half_cycle else 0.0
        noise = np.zeros(draws.start.shape)
        if self.utility is None and draws.reward_sd is not None:
            noise = per_health * _by_state(draws.reward_sd[:, :, None], draws)[:, :, 0]
        return Payoff(
            leaving=share_left * of_state + per_cost * treatment_cost[:, None],
            arriving=(1 - share_left) * of_state,
            noise=noise,
            switch=per_cost * self.switch_cost,
            discount=(1 + self.discount) ** (-1 / self.steps_per_year),
        )

    def _health(self, draws: Draws) -> Floats:
        """Health per step, broadcastable to (draw, class, treatment, band)."""
        if self.utility is not None:
            return np.reshape(self.utility, (1, 1, 1, -1)) / self.steps_per_year
        if draws.reward_mean is None:
            raise InputError("Give a `utility` for each state: the data hold no observed rewards.")
        return draws.reward_mean


def _by_state(of_band: Floats, draws: Draws) -> Floats:
    return of_band if draws.meaning is None else of_band @ draws.meaning[:, None].swapaxes(-1, -2)
