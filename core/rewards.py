"""What a step of treatment is worth: health in QALYs, costs, and net monetary benefit."""

import math
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np

from treatwise.core.arrays import Floats, Ints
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

    def expected_by_period(self, draws: Draws) -> Floats:
        """The same in every period: (draw, class, period x treatment, state)."""
        parts = [self.expected(draws.transition_at(first)) for first in (0, *draws.breaks)]
        return np.concatenate(parts, axis=2)


@dataclass(frozen=True)
class Input:
    """One of the user's figures: the `field` of `Rewards` that holds it, and whose it is."""

    field: str
    label: str
    mean: float
    se: float

    def __post_init__(self) -> None:
        found = f"The `{self.field}` of {self.label!r} is {self.mean:g}"
        if not math.isfinite(self.mean):
            raise InputError(f"{found}. Give a finite number.")
        if self.se == 0:
            return
        found += f" with a standard error of {self.se:g}"
        if not 0 < self.se < math.inf:
            raise InputError(f"{found}. Give a standard error of 0 or more.")
        if self.field != "utility":
            if self.mean == 0:
                raise InputError(f"{found}. An uncertain cost needs a mean other than 0.")
        elif self.mean >= 1:
            raise InputError(f"{found}. An uncertain utility must be below 1 (full health).")
        elif self.mean > 0 and self.se >= (most := math.sqrt(self.mean * (1 - self.mean))):
            raise InputError(f"{found}. A Beta distribution needs one below {most:.3g}.")

    def drawn(self, serials: Ints) -> Floats:
        """The figure in each draw, whichever other draws are asked for with it.

        Draw 0 takes the mean, so that a fit of one draw is priced as the user wrote.
        """
        if self.se == 0:
            return np.full(len(serials), self.mean)
        rng = np.random.default_rng(zlib.crc32(f"{self.field} {self.label}".encode()))
        size = int(serials.max(initial=0))
        if self.field == "utility" and self.mean > 0:
            strength = self.mean * (1 - self.mean) / self.se**2 - 1
            values = rng.beta(self.mean * strength, (1 - self.mean) * strength, size)
        else:
            # A utility of death or worse has no Beta: its distance from full health is a Gamma.
            origin = 1.0 if self.field == "utility" else 0.0
            shape = ((self.mean - origin) / self.se) ** 2
            values = origin + (self.mean - origin) * rng.gamma(shape, 1 / shape, size)
        return np.concatenate([[self.mean], values])[serials]


@dataclass(frozen=True, kw_only=True)
class Rewards:
    """The user's utilities and costs. A step earns the utility of the state that it ends in.

    utility      per year in each state; None to use the rewards observed in the data
    cost         per step of each treatment; a treatment left out costs nothing
    dead         the states in which no treatment is paid for
    state_cost   per step that ends in each state
    utility_se, cost_se, state_cost_se
                 standard errors, which make utilities Beta and costs Gamma distributed
    switch_cost  per change of treatment
    discount     per year
    half_cycle   average the states at both ends of each step
    """

    utility: Sequence[float] | None = None
    utility_se: Sequence[float] | None = None
    steps_per_year: float = 1.0
    cost: Mapping[str, float] = field(default_factory=dict)
    cost_se: Mapping[str, float] = field(default_factory=dict)
    dead: Sequence[str] = ()
    state_cost: Sequence[float] | None = None
    state_cost_se: Sequence[float] | None = None
    switch_cost: float = 0.0
    willingness_to_pay: float | None = None
    discount: float = 0.0
    half_cycle: bool = False

    def __post_init__(self) -> None:
        if self.has_costs and self.willingness_to_pay is None:
            raise InputError(
                "There are costs but no `willingness_to_pay`. Give the money that a QALY is worth."
            )
        for name in ("willingness_to_pay", "discount", "switch_cost"):
            if not 0 <= (value := getattr(self, name) or 0) < math.inf:
                raise InputError(f"`{name}` is {value:g}. Give a number of 0 or more.")
        if not 0 < self.steps_per_year < math.inf:
            raise InputError(f"`steps_per_year` is {self.steps_per_year:g}. It must be above 0.")
        for name in ("utility", "state_cost"):
            if getattr(self, name) is None and getattr(self, f"{name}_se") is not None:
                raise InputError(f"There is a `{name}_se` but no `{name}`. Give the means too.")

    @property
    def has_costs(self) -> bool:
        return bool(self.cost) or self.state_cost is not None or self.switch_cost != 0

    @property
    def health_units(self) -> str:
        return "reward" if self.utility is None else "QALYs"

    @property
    def units(self) -> str:
        return "net monetary benefit" if self.has_costs else self.health_units

    def units_of(self, part: Part) -> str:
        return {"value": self.units, "health": self.health_units, "cost": "cost"}[part]

    @property
    def price(self) -> float:
        """What a unit of health adds to a value."""
        return (self.willingness_to_pay or 0.0) if self.has_costs else 1.0

    def inputs(self, states: Sequence[str], treatments: Sequence[str]) -> list[Input]:
        """Every utility and cost, checked against the labels of a study."""
        for name in ("cost", "cost_se"):
            if unknown := [label for label in getattr(self, name) if label not in treatments]:
                raise InputError(
                    f"`{name}` names {unknown[0]!r}, which is not a treatment. "
                    f"The treatments are {', '.join(map(repr, treatments))}."
                )
        for name in ("utility", "utility_se", "state_cost", "state_cost_se"):
            if (values := getattr(self, name)) is not None and len(values) != len(states):
                raise InputError(
                    f"`{name}` has {len(values)} values. "
                    f"Give one for each of the states {', '.join(map(repr, states))}."
                )
        if unknown := [label for label in self.dead if label not in states]:
            raise InputError(f"`dead` names {unknown[0]!r}. The states are {list(states)}.")
        inputs = [
            Input("cost", name, self.cost.get(name, 0.0), self.cost_se.get(name, 0.0))
            for name in treatments
        ]
        for name in ("utility", "state_cost"):
            if (means := getattr(self, name)) is not None:
                errors = getattr(self, f"{name}_se")
                errors = np.zeros(len(states)) if errors is None else errors
                inputs += [Input(name, *row) for row in zip(states, means, errors, strict=True)]
        return inputs

    def treated(self, states: Sequence[str]) -> Floats:
        """1 for each of `states` in which treatment is paid for, and 0 for the others."""
        return np.array([float(state not in self.dead) for state in states])

    def certain(self) -> Self:
        """The same rewards with every figure at its mean."""
        return replace(self, utility_se=None, cost_se={}, state_cost_se=None)

    def payoff(self, draws: Draws, part: Part = "value") -> Payoff:
        """Price each step in `draws`: its whole value, or its health or its cost alone."""
        per_health, per_cost = {"value": (self.price, -1), "health": (1, 0), "cost": (0, 1)}[part]
        inputs = self.inputs(draws.bands, draws.treatments)

        def drawn(name: str) -> Floats:
            """(draw, 1, 1, band or treatment); zero where the user gave none."""
            columns = [item.drawn(draws.serials) for item in inputs if item.field == name]
            return np.stack(columns or [np.zeros(len(draws))], axis=-1)[:, None, None]

        if self.utility is not None:
            health = drawn("utility") / self.steps_per_year
        elif draws.reward_mean is not None:
            health = draws.reward_mean
        else:
            raise InputError("Give a `utility` for each state: the data hold no observed rewards.")
        of_band = per_health * health + per_cost * drawn("state_cost")
        of_state = np.broadcast_to(_by_state(of_band, draws), draws.transition.shape[:-1])
        share_left = 0.5 if self.half_cycle else 0.0
        noise = np.zeros(draws.start.shape)
        if self.utility is None and draws.reward_sd is not None:
            noise = per_health * _by_state(draws.reward_sd[:, :, None], draws)[:, :, 0]
        treated = _by_state(self.treated(draws.bands)[None, None, None], draws)
        return Payoff(
            leaving=share_left * of_state + per_cost * treated * drawn("cost").swapaxes(-1, -2),
            arriving=(1 - share_left) * of_state,
            noise=noise,
            switch=per_cost * self.switch_cost,
            discount=(1 + self.discount) ** (-1 / self.steps_per_year),
        )


def _by_state(of_band: Floats, draws: Draws) -> Floats:
    return of_band if draws.meaning is None else of_band @ draws.meaning[:, None].swapaxes(-1, -2)
