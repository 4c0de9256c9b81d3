"""One request to solve a POMDP: the model, its clinical limits, and the effort allowed."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from treatwise.core.arrays import Floats, Ints
from treatwise.core.cohort import UNTREATED
from treatwise.robust import kernels
from treatwise.robust.backward import Layer, linked
from treatwise.robust.clinical_limits import Limits
from treatwise.robust.policy import UNKNOWN, Policy
from treatwise.robust.pomdp import Pomdp

DEFAULT_EFFORT = 1e11
"""Multiplications allowed when there is no time limit: some ten seconds' worth."""


SEARCH_SHARE = 0.85
"""Of the budget, for the policy. The rest is for the upper bound."""


class OutOfBudget(Exception):
    """The time or the effort allowed has run out."""


class Budget:
    """A time limit. Without one it counts arithmetic, so that a seed always gives one result."""

    clock = time.perf_counter

    def __init__(self, seconds: float | None) -> None:
        self.seconds, self.effort = seconds, 0.0
        self._began = Budget.clock()

    @property
    def used(self) -> float:
        """The share that is gone."""
        if self.seconds is None:
            return self.effort / DEFAULT_EFFORT
        return (Budget.clock() - self._began) / self.seconds

    def remainder(self) -> "Budget":
        """A fresh budget of the time that is left."""
        return Budget(self.seconds and max(self.seconds * (1 - self.used), 1e-9))

    def require(self, share: float = SEARCH_SHARE) -> None:
        if self.used > share:
            raise OutOfBudget


@dataclass(frozen=True, eq=False)
class Problem:
    """A model, and what may follow what. The limits' bands are the model's observations."""

    model: Pomdp
    budget: Budget
    limits: Limits | None = None
    switch_cost: float = 0.0

    @property
    def remembers(self) -> bool:
        """Whether the last step bears on the next, so that each treatment needs its own nodes."""
        return self.limits is not None or self.switch_cost > 0

    @cached_property
    def arrays(self) -> kernels.Arrays:
        model = self.model
        n_treatments, _, n_observations = model.emission.shape
        toll = np.zeros((n_treatments, n_observations, n_treatments + 1))
        toll[..., :-1] -= self.switch_cost * (1 - np.eye(n_treatments))[:, None]
        if self.limits is not None:
            toll[..., :-1][~self.limits.allowed[:-1, :-1].swapaxes(0, 1)] = -np.inf
        return kernels.Arrays(
            moves=kernels.SparseRows.of(model.transition),
            signals=kernels.SparseRows.of(model.emission),
            emission=np.ascontiguousarray(model.emission.swapaxes(1, 2)),
            reward=np.ascontiguousarray(model.reward),
            toll=toll,
            discount=float(model.discount),
        )

    @cached_property
    def opening(self) -> Floats:
        """For each treatment, 0 if a patient may begin with it and otherwise -inf."""
        if self.limits is None:
            return np.zeros(len(self.model.treatments))
        return np.where(self.limits.allowed[UNKNOWN, UNTREATED], 0, -np.inf)

    @cached_property
    def carry(self) -> tuple[float, float]:
        """The least and the most that one unit is worth a step later; rows only nearly sum to 1."""
        mass = self.model.transition @ self.model.emission.sum(axis=-1, keepdims=True)
        return self.model.discount * mass.min(), self.model.discount * mass.max()

    def remainder(self, change: float) -> tuple[float, float]:
        """Bounds on all that is still to come, after a backup adds `change` to every value."""
        low, high = sorted(change * carry / (1 - carry) for carry in self.carry)
        return low, high

    def rivals(self, layer: Layer) -> list[Ints]:
        """The groups of nodes within which one may stand in for another."""
        if not self.remembers:
            return [np.arange(len(layer))]
        return [np.flatnonzero(layer.treatment == given) for given in np.unique(layer.treatment)]

    def value(self, layer: Layer) -> float:
        """The value of the best node to begin with, at the start belief."""
        return float((layer.alpha @ self.model.start + self.opening[layer.treatment]).max())

    def layer(self, treatment: Ints, successor: Ints, following: Layer) -> Layer:
        """The nodes with these treatments and these successors in `following`, valued."""
        alpha = np.empty((len(treatment), len(self.model.states)))
        kernels.node_vectors(
            self.arrays, treatment, successor, following.alpha, following.treatment, alpha
        )
        self.budget.effort += len(alpha) * self._effort_per_node
        return Layer(treatment, successor, alpha)

    @cached_property
    def _effort_per_node(self) -> float:
        entries = 8 * len(self.arrays.moves.values) + 2 * self.arrays.emission.size
        return entries / len(self.model.treatments)

    def finite_policy(self, layers: Sequence[Layer], name: str, upper: float) -> Policy:
        model = self.model
        policy = linked(
            layers,
            states=model.states,
            treatments=model.treatments,
            observations=model.observations,
            name=name,
        )
        return self._solved(policy, upper)

    def cyclic_policy(self, graph: Layer, name: str, upper: float) -> Policy:
        """The policy of a layer whose successors are its own nodes."""
        policy = Policy(
            name=name,
            states=self.model.states,
            treatments=self.model.treatments,
            observations=self.model.observations,
            treatment=graph.treatment,
            successor=graph.successor,
            steps_left=None,
            roots=np.arange(len(graph)),
            alpha=graph.alpha,
        )
        return self._solved(policy, upper)

    def _solved(self, policy: Policy, upper: float) -> Policy:
        policy = replace(
            policy, limits=self.limits, switch=-self.switch_cost, start=self.model.start
        )
        # Where the bounds meet, rounding may cross them.
        return replace(policy, upper=max(float(upper), policy.value()))
