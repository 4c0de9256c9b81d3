"""The LC-POMDP: every number lies within bounds, and each row may obey linear constraints."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from treatwise.core.arrays import Bools, Floats
from treatwise.core.draws import Fit
from treatwise.core.errors import InputError
from treatwise.core.rewards import Rewards
from treatwise.robust.clinical_limits import position
from treatwise.robust.point_backup import Score
from treatwise.robust.pomdp import ROUNDING, Axes, Pomdp, numbers, place, shaped
from treatwise.robust.uncertain import SampledPomdp, Uncertain

type Width = float | tuple[ArrayLike, ArrayLike]
"""A margin on either side of the model's numbers, or the (lower, upper) bounds themselves."""


@dataclass(frozen=True)
class Constraint:
    """``coefficients @ row <= at_most``, for the transition or emission row of a state."""

    treatment: str
    state: str
    coefficients: Sequence[float]
    at_most: float
    on: Literal["transition", "emission"] = "transition"


@dataclass(frozen=True, eq=False)
class Rows:
    """The distributions allowed for each (treatment, state).

    lower, upper  (treatment, state, outcome)
    constraints   for some (treatment, state): one row of coefficients each, ending in its limit
    """

    lower: Floats
    upper: Floats
    constraints: dict[tuple[int, int], Floats] = field(default_factory=dict)

    def least(self, treatment: int, state: int, values: Floats) -> Floats:
        """For each row of `values` (n, outcome), the allowed distribution with the least mean."""
        lower, upper = self.lower[treatment, state], self.upper[treatment, state]
        found = fill_cheapest(values, lower, upper)
        if (rules := self.constraints.get((treatment, state))) is not None:
            broken = (found @ rules[:, :-1].T > rules[:, -1]).any(axis=1)
            if broken.any():
                distinct, kind = np.unique(values[broken], axis=0, return_inverse=True)
                found[broken] = _programmes(distinct, lower, upper, rules)[kind]
        return found


@dataclass(frozen=True, eq=False, kw_only=True)
class IntervalPomdp(Uncertain):
    """All the POMDPs within some bounds (Gong 2019, section 4.4).

    reward  (2, treatment, state): lower and upper
    """

    transition: Rows
    emission: Rows
    reward: Floats

    @classmethod
    def of(
        cls,
        model: Pomdp,
        *,
        transition: Width = 0.0,
        emission: Width = 0.0,
        reward: Width = 0.0,
        constraints: Sequence[Constraint] = (),
    ) -> Self:
        """Widen `model`. A margin also opens the moves that it gives no chance."""
        steps = {"treatment": model.treatments, "state": model.states}
        if strays := [each.on for each in constraints if each.on not in ("transition", "emission")]:
            raise InputError(f"A constraint is on {strays[0]!r}; give 'transition' or 'emission'.")
        moves = _rows(
            "transition",
            model.transition,
            transition,
            {**steps, "next_state": model.states},
            constraints,
        )
        signals = _rows(
            "emission",
            model.emission,
            emission,
            {**steps, "observation": model.observations},
            constraints,
        )
        return cls(
            model=replace(
                model,
                transition=_inside(moves, model.transition),
                emission=_inside(signals, model.emission),
            ),
            transition=moves,
            emission=signals,
            reward=_bounds("reward", model.reward, reward, steps),
        )

    @classmethod
    def from_posterior(cls, fit: Fit, rewards: Rewards, prob: float = 0.9) -> Self:
        """Each number's central credible interval, over (class, state).

        Each interval holds with probability `prob`; all of them at once hold far less often.
        """
        if not 0 < prob <= 1:
            raise InputError(f"`prob` is {prob}; give a probability above 0, such as 0.9.")
        sampled = SampledPomdp.from_posterior(fit, rewards)

        def credible(name: str) -> tuple[Floats, Floats]:
            draws, mean = (
                [getattr(each, name) for each in sampled.draws],
                getattr(sampled.model, name),
            )
            lower, upper = np.quantile(draws, [(1 - prob) / 2, (1 + prob) / 2], axis=0)
            # Holding the mean ensures that each row can sum to one.
            return np.minimum(lower, mean), np.maximum(upper, mean)

        bounded = cls.of(
            sampled.model,
            transition=credible("transition"),
            emission=credible("emission"),
            reward=credible("reward"),
        )
        return replace(bounded, origin=sampled.origin)

    @property
    def can_emit(self) -> Bools:
        return self.emission.upper > 0

    def score(self, optimistic: bool) -> Score:
        """Eq. 4.20: the worst case of each state's step, or its best."""
        sign, reward = (-1, self.reward[1]) if optimistic else (1, self.reward[0])

        def extremes(ahead: Floats) -> Floats:
            alpha = np.empty((*ahead.shape[:3], ahead.shape[-1]))
            arrival = np.empty(alpha.shape[2:])
            for treatment, vectors in enumerate(sign * ahead[0]):
                for state in range(arrival.shape[1]):
                    values = vectors[..., state]
                    arrival[:, state] = np.vecdot(
                        self.emission.least(treatment, state, values), values
                    )
                for state in range(arrival.shape[1]):
                    row = self.transition.least(treatment, state, arrival)
                    alpha[0, treatment, :, state] = np.vecdot(row, arrival)
            return np.asarray(reward[:, None] + sign * self.model.discount * alpha)

        return extremes


def fill_cheapest(values: Floats, lower: Floats, upper: Floats) -> Floats:
    """The distributions within the bounds that minimise each row of `values`.

    Start at `lower`, and hand the rest to the outcomes in order of value. This replaces lemma 4.1
    of Gong (2019), whose solution can leave the bounds.
    """
    found = np.tile(lower, (len(values), 1))
    free = np.flatnonzero(upper > lower)
    order = free[values[:, free].argsort(axis=1)]
    room = (upper - lower)[order]
    left = 1 - lower.sum() - (room.cumsum(axis=1) - room)
    np.put_along_axis(found, order, lower[order] + np.clip(left, 0, room), axis=1)
    return found


def _programmes(values: Floats, lower: Floats, upper: Floats, rules: Floats) -> Floats:
    """Solve one linear programme for each row of `values`, many to a call; NaN if there is none."""
    from scipy import sparse
    from scipy.optimize import linprog

    # The solver's tolerances are absolute, so give every objective the same spread.
    values = values - values.min(axis=1, keepdims=True)
    values /= np.maximum(values.max(axis=1, keepdims=True), 1e-300)
    found = []
    for batch in np.array_split(values, -(-len(values) // 500)):
        each = sparse.eye_array(len(batch))
        result = linprog(
            batch.ravel(),
            A_ub=sparse.kron(each, rules[:, :-1]),
            b_ub=np.tile(rules[:, -1], len(batch)),
            A_eq=sparse.kron(each, np.ones((1, len(lower)))),
            b_eq=np.full(len(batch), np.clip(1, lower.sum(), upper.sum())),
            bounds=np.tile(np.column_stack([lower, upper]), (len(batch), 1)),
        )
        found.append(result.x.reshape(batch.shape) if result.success else batch * np.nan)
    return np.concatenate(found)


def _bounds(name: str, centre: Floats, width: Width, axes: Axes) -> Floats:
    if isinstance(width, tuple | list) and len(width) == 2:
        bounds = np.stack([shaped(name, bound, axes) for bound in width])
    elif (margin := numbers(name, width)).ndim == 0:
        bounds = np.stack([centre - margin, centre + margin])
    else:
        raise InputError(f"`{name}` must be one number, or a pair (lower, upper).")
    for cell in np.argwhere(bounds[0] > bounds[1]):
        raise InputError(f"`{name}`{place(cell, axes)} has its lower bound above its upper one.")
    return bounds


def _rows(
    name: str, centre: Floats, width: Width, axes: Axes, constraints: Sequence[Constraint]
) -> Rows:
    rows = Rows(*np.clip(_bounds(name, centre, width, axes), 0, 1))
    least, most = rows.lower.sum(axis=-1), rows.upper.sum(axis=-1)
    for row in np.argwhere((least > 1 + ROUNDING) | (most < 1 - ROUNDING)):
        raise InputError(
            f"`{name}`{place(row, axes)} cannot sum to 1: its lower bounds sum to "
            f"{least[*row]:g} and its upper ones to {most[*row]:g}. Widen them."
        )
    for each in (each for each in constraints if each.on == name):
        key = (
            position(each.treatment, axes["treatment"]),
            position(each.state, axes["state"], "state"),
        )
        rule = np.append(
            numbers("coefficients", each.coefficients), numbers("at_most", each.at_most)
        )
        if len(rule) != centre.shape[-1] + 1:
            raise InputError(
                f"A constraint on `{name}`{place(key, axes)} has {len(rule) - 1} coefficients; "
                f"give {centre.shape[-1]}."
            )
        rows.constraints[key] = np.vstack([*rows.constraints.get(key, ()), rule])
        if np.isnan(rows.least(*key, centre[key][None])).any():
            raise InputError(
                f"No row of `{name}`{place(key, axes)} meets its bounds and constraints. Relax one."
            )
    return rows


def _inside(rows: Rows, centre: Floats) -> Floats:
    """`centre`, with each row that is not allowed replaced by the mean of some allowed extremes."""
    outside = ((centre < rows.lower) | (centre > rows.upper)).any(axis=-1)
    for key, rules in rows.constraints.items():
        outside[key] |= (rules[:, :-1] @ centre[key] > rules[:, -1]).any()
    inside, directions = centre.copy(), np.eye(centre.shape[-1])
    for treatment, state in np.argwhere(outside).tolist():
        inside[treatment, state] = rows.least(treatment, state, -directions).mean(axis=0)
    return inside
