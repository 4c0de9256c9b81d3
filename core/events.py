"""Backward sampling: a path of states for each record, then a basis for each event on it.

An *event* is a start, a move or, where bases differ in them, an emission. Given its events, a
record's likelihood is a plain product, so bases and shares can be drawn again without filtering.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
from numpy.random import Generator

from treatwise.core.arrays import Floats, Ints
from treatwise.core.compiling import inner, kernel, new_key, uniform, version_of
from treatwise.core.filtering import (
    WIDTH,
    Bases,
    Lanes,
    Mixture,
    Scratch,
    follow_treatments,
    forward,
    load_mixture,
    scratch_for,
)


class Events(NamedTuple):
    """The events of records in lanes, and room to work on them.

    cells            (row x kind, lane): where each event is in `chances`; 0 where there is none
    chances, tally   (basis, cell): nothing, then starts, moves and emissions
    usage            (record, share): how many events each basis explains
    offered, hurdle  shares that a record takes up if they raise its log-likelihood by the hurdle
    """

    lanes: Lanes
    mixture: Mixture
    bases: Bases
    counts: Bases
    cells: Ints
    chances: Floats
    tally: Ints
    usage: Ints
    offered: Floats
    hurdle: Floats
    work: Scratch
    gathered: Floats  # (event, share, lane)
    masses: Floats  # (state or share, lane)
    sums: Floats  # (3, lane)
    picks: Ints  # (2 + share, lane)

    @classmethod
    def of(cls, lanes: Lanes, mixture: Mixture, bases: Bases, counts: Bases) -> Self:
        (n_bases, n_states), n_shares = bases.start.shape, mixture.shares.shape[1]
        n_kinds = 1 + (len(bases.evidence) > 1)
        n_cells = 1 + sum(part[0].size for part in bases[: 1 + n_kinds])
        return cls(
            lanes,
            mixture,
            bases,
            counts,
            np.zeros((len(lanes.symbol) * n_kinds, WIDTH), np.uint32),
            np.ones((n_bases, n_cells)),
            np.zeros((n_bases, n_cells), np.int64),
            np.zeros(mixture.shares.shape, np.int64),
            mixture.shares.copy(),
            np.full(len(mixture.shares), np.inf),
            scratch_for(lanes, bases, mixture),
            np.empty((lanes.block_rows[1] * n_kinds, n_shares, WIDTH)),
            np.empty((max(n_states, n_shares), WIDTH)),
            np.empty((3, WIDTH)),
            np.empty((2 + n_shares, WIDTH), np.uint32),
        )


def _compile(version: int) -> Callable[[Events, Generator], float]:
    @kernel
    def sample_records(events: Events, rng: Generator) -> float:
        """Draw paths and bases into `counts` and `usage`, and return the log-likelihood."""
        log_likelihood = draw_paths(events, new_key(rng)) + 0.0 * version
        draw_bases(events, new_key(rng))
        return float(log_likelihood)

    return sample_records


sample_records = _compile(version_of(forward, new_key))


@inner
def _pick(masses: Floats, key: np.uint64, row: int, picked: Ints) -> None:
    """Draw an option in each lane from (option, lane) masses, which it spends."""
    for option in range(1, len(masses)):
        running, before = masses[option], masses[option - 1]
        for lane in range(WIDTH):
            running[lane] += before[lane]
    point = masses[len(masses) - 1]
    for lane in range(WIDTH):
        point[lane] *= uniform(key, row * WIDTH + lane)
        picked[lane] = 0
    for option in range(len(masses) - 1):
        running = masses[option]
        for lane in range(WIDTH):
            picked[lane] += point[lane] >= running[lane]


@inner
def draw_paths(events: Events, key: np.uint64) -> float:
    """Draw the states, count the emissions that bases share, and return the log-likelihood."""
    lanes, bases, work, emitted = events.lanes, events.bases, events.work, events.counts.evidence
    n_states, n_kinds = len(work.matrix), len(events.cells) // len(lanes.symbol)
    first_move, masses, log_likelihood = 1 + n_states, events.masses[:n_states], 0.0
    first_emission = first_move + bases.transition[0].size
    emitted.fill(0.0)
    for block in range(len(lanes.record)):
        top, n_used = lanes.block_rows[block], min(WIDTH, len(lanes.opens) - block * WIDTH)
        n_steps = forward(lanes, block, bases, events.mixture, 0, work)
        now, after = events.picks[0], events.picks[1]
        for step in range(n_steps - 1, -1, -1):
            row, last = top + step, step == n_steps - 1
            given, symbols = lanes.treatment[row], lanes.symbol[row]
            now, after = after, now
            if not last:
                follow_treatments(given, bases.transition, work)
            for state in range(n_states):
                mass, belief, onward = masses[state], work.belief[step, state], work.matrix[state]
                for lane in range(WIDTH):
                    mass[lane] = belief[lane] * (1.0 if last else onward[after[lane], lane])
            _pick(masses, key, row, now)
            if not last:
                cells = events.cells[(row + 1) * n_kinds]
                for lane in range(n_used):
                    move = (given[lane] * n_states + now[lane]) * n_states + after[lane]
                    cells[lane] = first_move + move if given[lane] >= 0 else 0
            if n_kinds > 1:
                cells = events.cells[row * n_kinds + 1]
                for lane in range(n_used):
                    emission = symbols[lane] * n_states + now[lane]
                    cells[lane] = first_emission + emission if symbols[lane] >= 0 else 0
            else:
                for lane in range(n_used):
                    if symbols[lane] >= 0:
                        emitted[0, np.uint32(symbols[lane]), now[lane]] += 1
        for lane in range(n_used):
            opens = lanes.opens[lanes.record[block, lane]]
            events.cells[top * n_kinds, lane] = 1 + now[lane] if opens else 0
            log_likelihood += work.log_likelihood[lane]
    return log_likelihood


@inner
def _consider_offers(events: Events, records: Ints, n_events: int) -> None:
    """Metropolis in each lane of a block. `gathered` must hold the chances of its events."""
    shares, offered = events.work.shares, events.masses
    before, after, ratio = events.sums[0], events.sums[1], events.sums[2]
    for j in range(len(shares)):
        for lane in range(WIDTH):
            offered[j, lane] = events.offered[records[lane], j]
    gain = events.work.log_likelihood
    for lane in range(WIDTH):
        ratio[lane], gain[lane] = 1.0, 0.0
    for event in range(n_events):
        for lane in range(WIDTH):
            before[lane] = after[lane] = 0.0
        for j in range(len(shares)):
            chance, share, other = events.gathered[event, j], shares[j], offered[j]
            for lane in range(WIDTH):
                before[lane] += share[lane] * chance[lane]
                after[lane] += other[lane] * chance[lane]
        extreme = 0
        for lane in range(WIDTH):
            ratio[lane] *= after[lane] / before[lane]
            extreme += (ratio[lane] < 1e-50) | (ratio[lane] > 1e50)
        if extreme or event == n_events - 1:
            for lane in range(WIDTH):
                gain[lane] += math.log(ratio[lane])
                ratio[lane] = 1.0
    for lane in range(WIDTH):
        ratio[lane] = gain[lane] > events.hurdle[records[lane]]
    for j in range(len(shares)):
        for lane in range(WIDTH):
            shares[j, lane] = offered[j, lane] if ratio[lane] else shares[j, lane]


@inner
def _add_part(tally: Ints, first_cell: int, counts: Floats) -> int:
    flat = counts.reshape(len(counts), -1)
    for basis in range(len(flat)):
        for cell in range(flat.shape[1]):
            flat[basis, cell] += tally[basis, first_cell + cell]
    return int(first_cell + flat.shape[1])


@inner
def _copy_part(part: Floats, first_cell: int, chances: Floats) -> int:
    flat = part.reshape(len(part), -1)
    for basis in range(len(flat)):
        for cell in range(flat.shape[1]):
            chances[basis, first_cell + cell] = flat[basis, cell]
    return int(first_cell + flat.shape[1])


@inner
def _draw_block(events: Events, block: int, cells: Ints, key: np.uint64, first_row: int) -> None:
    records, work = events.lanes.record[block], events.work
    shares, picked, uses = work.shares, events.picks[0], events.picks[2:]
    masses = events.masses[: len(shares)]
    for event in range(len(cells)):
        for j in range(len(shares)):
            chances, gathered, cell = events.chances[j], events.gathered[event, j], cells[event]
            for lane in range(WIDTH):
                gathered[lane] = chances[cell[lane]]
    _consider_offers(events, records, len(cells))
    uses.fill(0)
    for event in range(len(cells)):
        cell = cells[event]
        for j in range(len(shares)):
            mass, share, chance = masses[j], shares[j], events.gathered[event, j]
            for lane in range(WIDTH):
                mass[lane] = share[lane] * chance[lane]
        _pick(masses, key, first_row + event, picked)
        for j in range(len(shares)):
            used = uses[j]
            for lane in range(WIDTH):
                used[lane] += (picked[lane] == j) & (cell[lane] > 0)
        for lane in range(WIDTH):
            events.tally[picked[lane], cell[lane]] += 1
    for j in range(len(shares)):
        for lane in range(min(WIDTH, len(events.usage) - block * WIDTH)):
            events.usage[records[lane], j] = uses[j, lane]
            events.mixture.shares[records[lane], j] = shares[j, lane]


@inner
def draw_bases(events: Events, key: np.uint64) -> None:
    """Settle the offers, draw the basis behind each event, and add the events to `counts`.

    A record follows either one basis, or shares of them all.
    """
    lanes, bases, counts, tally = events.lanes, events.bases, events.counts, events.tally
    n_kinds = len(events.cells) // len(lanes.symbol)
    end = _copy_part(bases.start, 1, events.chances)
    end = _copy_part(bases.transition, end, events.chances)
    if n_kinds > 1:
        _copy_part(bases.evidence, end, events.chances)
    tally.fill(0)
    for block in range(len(lanes.record)):
        top, bottom = lanes.block_rows[block] * n_kinds, lanes.block_rows[block + 1] * n_kinds
        load_mixture(lanes.record[block], events.mixture, 0, events.work)
        if len(events.work.shares) > 1:
            _draw_block(events, block, events.cells[top:bottom], key, top)
            continue
        for row in range(top, bottom):
            for lane in range(WIDTH):
                tally[np.uint32(events.work.first[lane]), events.cells[row, lane]] += 1
    end = _add_part(tally, 1, counts.start)
    end = _add_part(tally, end, counts.transition)
    if n_kinds > 1:
        counts.evidence.fill(0.0)
        _add_part(tally, end, counts.evidence)
