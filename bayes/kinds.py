"""Stretches by kind: how likely each is in each class, and what passed during missed visits."""

from typing import NamedTuple, Self

import numpy as np
from numpy.random import Generator

from treatwise.bayes.problem import Problem
from treatwise.core import filtering
from treatwise.core.arrays import Floats, Ints
from treatwise.core.compiling import inner
from treatwise.core.filtering import WIDTH, Bases, Lanes, Mixture, Scratch, filter_into, forward

FEW_COPIES = 6
"""Up to here, drawing a state for each copy is quicker than drawing binomials."""


class Kinds(NamedTuple):
    """The distinct stretches of `Records`, whose columns in the design begin at `first_column`.

    bases, counts           views of the chain's parameters, and of its counts
    log_likelihood, belief  room for the forward pass of each class
    copies, masses          room for one stretch: its copies by state at two steps, and their odds
    """

    lanes: Lanes
    one_basis: Mixture
    first_column: int
    bases: Bases
    counts: Bases
    scratch: Scratch
    log_likelihood: Floats
    belief: Floats
    copies: Ints
    masses: Floats

    @classmethod
    def of(cls, problem: Problem, bases: Bases, counts: Bases) -> Self:
        records, (n_classes, n_states) = problem.records, bases.start.shape
        lanes, n_kinds = records.distinct.lanes, len(records.distinct)
        return cls(
            lanes,
            records.one_basis,
            records.columns["stretch"].start,
            bases,
            counts,
            filtering.scratch_for(lanes, bases, records.one_basis),
            np.empty((n_classes, n_kinds)),
            np.empty((n_classes, n_kinds, n_states)),
            np.empty((2, n_states), np.int64),
            np.empty(n_states),
        )


@inner
def tabulate_kinds(kinds: Kinds, table: Floats) -> None:
    of_kinds = kinds.log_likelihood
    filter_into(kinds.lanes, kinds.bases, kinds.one_basis, kinds.scratch, of_kinds, kinds.belief)
    for k in range(len(of_kinds)):
        for kind in range(of_kinds.shape[1]):
            table[kinds.first_column + kind, k] = max(of_kinds[k, kind], -1e9)


@inner
def _deal(n_copies: int, masses: Floats, rng: Generator) -> None:
    """Replace `masses` by a multinomial draw of `n_copies` in proportion to them."""
    rest = 0.0
    for state in range(len(masses)):
        rest += masses[state]
        masses[state] = masses[state] / rest if rest > 0 else 0.0
    for state in range(len(masses) - 1, -1, -1):
        chance, dealt = masses[state], 0
        if chance > 1 - 1e-15:
            dealt = n_copies
        elif chance > 0 and n_copies > FEW_COPIES:
            dealt = rng.binomial(n_copies, chance)
        elif chance > 0:
            for _ in range(n_copies):
                dealt += rng.random() < chance
        masses[state], n_copies = dealt, n_copies - dealt


@inner
def draw_gaps(kinds: Kinds, totals: Floats, rng: Generator) -> None:
    """Draw the states at missed visits, and count the starts and moves that they imply.

    All copies of a kind in a class go back through it together, so the cost does not grow with the
    cohort.
    """
    lanes, bases, counts, belief = kinds.lanes, kinds.bases, kinds.counts, kinds.scratch.belief
    masses, n_states = kinds.masses, len(kinds.masses)
    for k in range(len(totals)):
        for block in range(len(lanes.record)):
            top = lanes.block_rows[block]
            n_steps = forward(lanes, block, bases, kinds.one_basis, k, kinds.scratch)
            for lane in range(min(WIDTH, len(lanes.opens) - block * WIDTH)):
                kind, now, after = lanes.record[block, lane], kinds.copies[0], kinds.copies[1]
                now.fill(0)
                for step in range(n_steps - 1, -1, -1):
                    seen, given = lanes.symbol[top + step, lane], lanes.treatment[top + step, lane]
                    now, after = after, now
                    now.fill(0)
                    if given < 0:
                        if seen >= 0:
                            now[seen] = int(totals[k, kinds.first_column + kind])
                        continue
                    for target in range(n_states):
                        if not after[target]:
                            continue
                        for state in range(n_states):
                            onward = bases.transition[k, given, state, target]
                            masses[state] = belief[step, state, lane] * onward
                        _deal(after[target], masses, rng)
                        for state in range(n_states):
                            now[state] += int(masses[state])
                            counts.transition[k, given, state, target] += masses[state]
                for state in range(n_states if lanes.opens[kind] else 0):
                    counts.start[k, state] += now[state]
