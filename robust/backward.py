"""Backward induction: the skeleton that every finite-horizon method fills with its own backup."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from treatwise.core.arrays import Floats, Ints, offsets_of
from treatwise.core.errors import InputError
from treatwise.core.limits import HORIZON
from treatwise.robust.policy import END, Policy


@dataclass(frozen=True, eq=False)
class Layer:
    """The nodes that have the same number of steps left.

    treatment  (node,)
    successor  (node, observation): positions in the layer with one step fewer
    alpha      (node, state): each node's score
    """

    treatment: Ints
    successor: Ints
    alpha: Floats

    @classmethod
    def last(cls, terminal: Floats) -> Self:
        """The one node that stands for the end, worth `terminal`."""
        return cls(np.array([END]), np.zeros((1, 0), int), terminal[None])

    @classmethod
    def joined(cls, layers: Sequence["Layer"]) -> Self:
        """The nodes of all of `layers`, which share the layer that follows."""
        return cls(
            *map(np.concatenate, zip(*(vars(each).values() for each in layers), strict=True))
        )

    def __len__(self) -> int:
        return len(self.treatment)

    def __getitem__(self, nodes: Any) -> Self:
        return replace(self, **{name: array[nodes] for name, array in vars(self).items()})


type Backup = Callable[[Layer, int], Layer]
"""Given the layer that follows and the number of steps left, the layer for this step."""


def backward(backup: Backup, terminal: Floats, horizon: int) -> list[Layer]:
    """Apply `backup` once for each step. The last step's layer comes first."""
    require_horizon(horizon)
    layers = [Layer.last(terminal)]
    for steps_left in range(1, horizon + 1):
        layers.append(backup(layers[-1], steps_left))
    return layers[1:]


def linked(
    layers: Sequence[Layer],
    *,
    states: tuple[str, ...],
    treatments: tuple[str, ...],
    observations: tuple[str, ...],
    name: str,
) -> Policy:
    """Join the layers of `backward` into a graph whose roots are the first step's nodes."""
    sizes = np.array([len(layer) for layer in layers])
    begins = offsets_of(sizes)
    links = [layer.successor + begin for layer, begin in zip(layers[1:], begins, strict=False)]
    return Policy(
        name=name,
        states=states,
        treatments=treatments,
        observations=observations,
        treatment=np.concatenate([layer.treatment for layer in layers]),
        successor=np.concatenate([np.full((sizes[0], len(observations)), END), *links]),
        steps_left=np.repeat(np.arange(1, len(layers) + 1), sizes),
        roots=np.arange(begins[-2], begins[-1]),
        alpha=layers[-1].alpha,
    ).trimmed()


def require_horizon(horizon: int) -> None:
    if not isinstance(horizon, int | np.integer) or not 1 <= horizon <= HORIZON.most:
        raise InputError(
            f"`horizon` is {horizon!r}; give a whole number of steps from 1 to {HORIZON.most:,}."
        )
