"""A tabular POMDP, and the checks on its arrays."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from treatwise.core.arrays import Floats
from treatwise.core.errors import InputError

ROUNDING = 1e-4
"""How far from one a row of probabilities may sum: published models print few digits."""

type Axes = dict[str, tuple[str, ...]]
"""The name and the labels of each axis of an array."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Pomdp:
    """A decision problem whose state is seen only through observations. See `from_arrays`.

    transition  (treatment, state, next_state)
    emission    (treatment, next_state, observation)
    reward      (treatment, state): the expected reward of a step; the first is not discounted
    terminal    (state,): collected after the last step of a finite horizon
    start       (state,): the belief before the first step
    """

    states: tuple[str, ...]
    treatments: tuple[str, ...]
    observations: tuple[str, ...]
    transition: Floats
    emission: Floats
    reward: Floats
    terminal: Floats
    start: Floats
    discount: float

    @classmethod
    def from_arrays(
        cls,
        transition: ArrayLike,
        emission: ArrayLike,
        reward: ArrayLike,
        *,
        discount: float = 1.0,
        start: ArrayLike | None = None,
        terminal: ArrayLike = 0.0,
        states: Sequence[str] | None = None,
        treatments: Sequence[str] | None = None,
        observations: Sequence[str] | None = None,
    ) -> Self:
        """Check and label a model. An array without a treatment axis serves every treatment."""
        moves, signals = numbers("transition", transition), numbers("emission", emission)
        if moves.ndim != 3 or 0 in moves.shape:
            raise InputError(
                f"`transition` has shape {moves.shape}; give (treatment, state, next_state)."
            )
        if signals.ndim not in (2, 3):
            raise InputError(
                f"`emission` has shape {signals.shape}; give (next_state, observation), "
                "or (treatment, next_state, observation)."
            )
        if not 0 <= discount <= 1:
            raise InputError(f"`discount` is {discount}; give a factor per step, from 0 to 1.")
        treatments = _labels("treatments", treatments, moves.shape[0])
        states = _labels("states", states, moves.shape[1])
        observations = _labels("observations", observations, signals.shape[-1])
        steps = {"treatment": treatments, "state": states}
        belief = np.full(len(states), 1 / len(states)) if start is None else start
        return cls(
            states=states,
            treatments=treatments,
            observations=observations,
            transition=distributions("transition", moves, {**steps, "next_state": states}),
            emission=distributions("emission", signals, {**steps, "observation": observations}),
            reward=shaped("reward", reward, steps),
            terminal=shaped("terminal", terminal, {"state": states}),
            start=distributions("start", belief, {"state": states}),
            discount=float(discount),
        )

    def __repr__(self) -> str:
        return (
            f"Pomdp({len(self.states)} states, {len(self.treatments)} treatments, "
            f"{len(self.observations)} observations, discount {self.discount:g})"
        )


def numbers(name: str, values: ArrayLike) -> Floats:
    """`values` as an array of finite numbers."""
    try:
        array = np.asarray(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"`{name}` must be a rectangular array of numbers.") from error
    if not np.isfinite(array).all():
        raise InputError(f"`{name}` holds a missing or infinite value; give finite numbers.")
    return array


def shaped(name: str, values: ArrayLike, axes: Axes) -> Floats:
    """`values` spread over `axes`."""
    array, shape = numbers(name, values), tuple(map(len, axes.values()))
    try:
        return np.array(np.broadcast_to(array, shape), order="C")
    except ValueError as error:
        raise InputError(
            f"`{name}` has shape {array.shape}; give ({', '.join(axes)}), which is {shape}."
        ) from error


def distributions(name: str, values: ArrayLike, axes: Axes) -> Floats:
    """`values` spread over `axes`, each row checked to be a probability distribution."""
    array = shaped(name, values, axes)
    totals, least = array.sum(axis=-1), array.min(axis=-1)
    faulty = np.argwhere((abs(totals - 1) > ROUNDING) | (least < 0))
    if len(faulty):
        row = tuple(faulty[0])
        fault = f"holds {least[row]:g}" if least[row] < 0 else f"sums to {totals[row]:g}"
        raise InputError(
            f"`{name}`{place(row, axes)} {fault}; probabilities are not negative and sum to 1."
        )
    return array


def place(index: Iterable[int], axes: Axes) -> str:
    """Name a position along the leading axes, for an error message."""
    parts = [f"{axis} {axes[axis][at]!r}" for axis, at in zip(axes, index, strict=False)]
    return f" for {', '.join(parts)}" if parts else ""


def _labels(name: str, labels: Sequence[str] | None, count: int) -> tuple[str, ...]:
    texts = tuple(map(str, range(count) if labels is None else labels))
    if len(set(texts)) != count or len(texts) != count:
        raise InputError(f"`{name}` must be {count} different names, but is {list(texts)}.")
    return texts
