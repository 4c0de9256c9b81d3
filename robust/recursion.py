"""The exact value of a policy graph in many draws at once (Gong 2019, eq. 4.12).

A graph is first unrolled into weighted sums, one for each position that can be reached. One
kernel then runs those sums for a block of draws and classes, which lie along the last axis.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numba import njit

from treatwise.core.arrays import Floats, Ints
from treatwise.core.draws import Draws
from treatwise.core.errors import InputError
from treatwise.core.rewards import Payoff
from treatwise.robust.clinical_limits import position
from treatwise.robust.policy import END, Policy

COLUMNS = 192
"""Draws times classes in a block: enough to fill vector registers, few enough to stay in cache."""


class Positions(NamedTuple):
    """All that a patient's future depends on, beside their class. The arrays broadcast together.

    clock  the step of their record, through `Draws.clock`
    """

    clock: Ints
    node: Ints
    state: Ints

    def distinct(self) -> tuple["Positions", Ints]:
        """Each different position once, and which of them each of these is."""
        n_nodes, n_states = int(self.node.max()) + 1, int(self.state.max()) + 1
        keys = (self.clock * n_nodes + self.node) * n_states + self.state
        keys, which = np.unique(keys, return_inverse=True)
        rest, state = np.divmod(keys, n_states)
        return Positions(*np.divmod(rest, n_nodes), state), which


@dataclass(frozen=True, eq=False)
class Block:
    """Some draws' numbers, a row for each (period, treatment, state), then for each hidden state.

    base    (row, draw x class): the expected reward; zero in a hidden state's row
    weight  (row, term, draw x class): discounted transitions, or that state's emissions
    """

    draws: slice
    base: Floats
    weight: Floats


def in_blocks(draws: Draws, payoff: Payoff) -> Iterator[Block]:
    n_states, n_bands = len(draws.states), len(draws.bands)
    moves = draws.timed_transition.shape[2] * n_states
    rows = moves + n_states * draws.hidden
    reward = payoff.expected_by_period(draws)
    size = max(1, COLUMNS // draws.n_classes)
    for begin in range(0, len(draws), size):
        part = slice(begin, begin + size)
        transition = draws.timed_transition[part].reshape(-1, moves, n_states)
        base = np.zeros((rows, len(transition)))
        base[:moves] = reward[part].reshape(-1, moves).T
        weight = np.zeros((rows, max(n_states, n_bands), len(transition)))
        np.multiply(transition.transpose(1, 2, 0), payoff.discount, out=weight[:moves, :n_states])
        if draws.emission is not None:
            emission = draws.emission[part].reshape(-1, n_states, n_bands)
            weight[moves:, :n_bands] = emission.transpose(1, 2, 0)
        yield Block(part, base, weight)


@dataclass(frozen=True, eq=False)
class Unrolled:
    """The arguments of `_weighted_sums` for one graph, and the slots that hold its `answers`."""

    target: Ints
    row: Ints
    source: Ints
    extra: Floats
    answers: Ints

    @classmethod
    def of(cls, policy: Policy, draws: Draws, switch: float, starts: Positions) -> Self:
        """The sums behind the value of each of `starts`."""
        given = treatments_in(draws, policy)
        n_states, n_bands = len(draws.states), len(draws.bands)
        (clock, node, state), answers = starts.distinct()
        stages = []
        while True:
            row = draws.timed(given[node], clock) * n_states + state
            if policy.successor[node[0], 0] == END:
                stages.append((row, np.full((len(row), 1), END), np.zeros((len(row), 1))))
                return cls._from_stages(stages, max(n_states, n_bands), answers)
            if draws.hidden:
                # First the value of arriving in each state, before its band is seen.
                (clock, node, _), parent = Positions(clock, node, 0 * state).distinct()
                arrivals = parent[:, None] * n_states + np.arange(n_states)
                stages.append((row, arrivals, np.zeros(arrivals.shape)))
                state = np.tile(np.arange(n_states), len(node))
                clock, node = clock.repeat(n_states), node.repeat(n_states)
                row = draws.timed_transition.shape[2] * n_states + state
                next_state = state[:, None]
            else:
                next_state = np.arange(n_states)
            child = policy.successor[node]
            extra = switch * (given[child] != given[node, None])
            following = Positions(draws.clock(clock + 1)[:, None], child, next_state)
            (clock, node, state), source = following.distinct()
            stages.append((row, source, extra))

    @classmethod
    def _from_stages(
        cls, stages: list[tuple[Ints, Ints, Floats]], terms: int, answers: Ints
    ) -> Self:
        # Slot 0 stays zero. Stages take turns in two banks, each reading the other.
        bank, total = max(len(row) for row, _, _ in stages), sum(len(row) for row, _, _ in stages)
        target, rows = np.empty((2, total), np.int64)
        sources, extras = np.zeros((total, terms), np.int64), np.zeros((total, terms))
        for depth, (row, source, extra) in enumerate(stages):
            part = slice(total - len(row), total)
            total -= len(row)
            target[part], rows[part] = 1 + depth % 2 * bank + np.arange(len(row)), row
            below = 1 + (depth + 1) % 2 * bank
            sources[part, : source.shape[1]] = np.where(source == END, 0, source + below)
            extras[part, : extra.shape[1]] = extra
        return cls(target, rows, sources, extras, 1 + answers)

    def run(self, block: Block) -> Floats:
        """The values asked for: (answer, draw x class)."""
        slots = np.empty((self.target.max() + 1, block.base.shape[1]))
        slots[0] = 0
        _weighted_sums(
            self.target, self.row, self.source, self.extra, block.base, block.weight, slots
        )
        return slots[self.answers]


def treatments_in(draws: Draws, policy: Policy) -> Ints:
    """Each node's treatment as a position in `draws`, which must speak of the same bands."""
    if policy.horizon is None:
        raise InputError(f"Policy {policy.name!r} never ends; only a finite one has a value here.")
    if policy.observations != draws.bands:
        raise InputError(
            f"Policy {policy.name!r} is for states {list(policy.observations)}, "
            f"but the fit has {list(draws.bands)}."
        )
    positions = np.array([position(name, draws.treatments) for name in policy.treatments])
    return positions[policy.treatment]


@njit(cache=True, fastmath={"contract"})
def _weighted_sums(
    target: Ints,
    row: Ints,
    source: Ints,
    extra: Floats,
    base: Floats,
    weight: Floats,
    slots: Floats,
) -> None:
    """In turn: ``slots[target] = base[row] + weight[row] @ (slots[source] + extra)``.

    target, row    (sum,)
    source, extra  (sum, term)
    base           (row, column)
    weight         (row, term, column)
    """
    columns = base.shape[1]
    for i in range(len(target)):
        total, reward = slots[target[i]], base[row[i]]
        for column in range(columns):
            total[column] = reward[column]
        for term in range(source.shape[1]):
            share, value, added = weight[row[i], term], slots[source[i, term]], extra[i, term]
            for column in range(columns):
                total[column] += share[column] * (value[column] + added)
