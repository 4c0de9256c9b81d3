"""The forward pass, and smoothing back from it.

Records run side by side in blocks of `WIDTH` lanes, so that the innermost loops vectorise. The
kernels see symbols and a table of evidence, never an emission model. Each record follows an
average of consecutive bases, which covers one class (one share) and mixed membership alike.
"""

from typing import NamedTuple

import numpy as np

from treatwise.core.arrays import Bools, Floats, Ints
from treatwise.core.compiling import inner, kernel

WIDTH = 64
FEW_SYMBOLS = 8
"""Up to here, testing all lanes for each symbol in turn beats looking each lane's symbol up."""


class Lanes(NamedTuple):
    """Records in blocks. Block ``b`` owns rows ``block_rows[b]:block_rows[b + 1]``, one per step.

    symbol     (row, lane); negative where nothing was seen
    treatment  (row, lane): what acts on the way to the next row; negative once a record has ended
    record     (block, lane): which record a lane holds; the last block repeats its last record
    opens      (record,): whether it begins at the patient's first step, where `start` applies
    """

    symbol: Ints
    treatment: Ints
    block_rows: Ints
    record: Ints
    opens: Bools


class Bases(NamedTuple):
    """Parameters by basis, or counts of the same shape.

    start       (basis, state)
    transition  (basis, treatment, state, next_state)
    evidence    (basis, symbol, state); a single table serves every basis
    """

    start: Floats
    transition: Floats
    evidence: Floats


class Mixture(NamedTuple):
    """Record ``r`` follows bases ``first[r] + j`` with weights ``shares[r, j]``."""

    first: Ints
    shares: Floats


class Scratch(NamedTuple):
    belief: Floats  # (step, state, lane), filtered
    evidence: Floats  # (step, state, lane)
    rescale: Floats  # (step, lane)
    matrix: Floats  # (state, next_state, lane), of the treatment in `loaded`
    loaded: Ints  # (lane,)
    first: Ints  # (lane,)
    shares: Floats  # (share, lane)
    log_likelihood: Floats  # (lane,)
    likelihood: Floats  # (lane,), the part not yet moved to `log_likelihood`


def scratch_for(lanes: Lanes, bases: Bases, mixture: Mixture) -> Scratch:
    n_steps, n_states = lanes.block_rows[1], bases.start.shape[1]  # the first block is the longest
    return Scratch(
        np.empty((n_steps, n_states, WIDTH)),
        np.empty((n_steps, n_states, WIDTH)),
        np.empty((n_steps, WIDTH)),
        np.empty((n_states, n_states, WIDTH)),
        np.empty(WIDTH, np.int8),
        np.empty(WIDTH, np.int64),
        np.empty((mixture.shares.shape[1], WIDTH)),
        np.empty(WIDTH),
        np.empty(WIDTH),
    )


def filter_records(
    lanes: Lanes, bases: Bases, mixture: Mixture, n_passes: int = 1
) -> tuple[Floats, Floats]:
    """Each record's log-likelihood (pass, record) and last belief (pass, record, state).

    Pass ``p`` shifts every record on by ``p`` bases, which tries each class of each draw in turn.
    """
    log_likelihood = np.empty((n_passes, len(lanes.opens)))
    belief = np.empty((*log_likelihood.shape, bases.start.shape[1]))
    filter_into(lanes, bases, mixture, scratch_for(lanes, bases, mixture), log_likelihood, belief)
    return log_likelihood, belief


class Smoothed(NamedTuple):
    """What the backward pass expects, given whole records.

    log_likelihood  (pass, record)
    usage           (record, share): how many starts, moves and emissions each basis explains
    filtered, smoothed
                    (row, state, lane) in the last pass, if asked for
    """

    counts: Bases
    log_likelihood: Floats
    usage: Floats
    filtered: Floats
    smoothed: Floats


def smooth_records(
    lanes: Lanes, bases: Bases, mixture: Mixture, weights: Floats, keep_steps: bool = False
) -> Smoothed:
    """Forward-backward, with each record counted ``weights[pass, record]`` times."""
    steps = (len(lanes.symbol) if keep_steps else 0, bases.start.shape[1], WIDTH)
    result = Smoothed(
        no_counts(bases),
        np.empty(weights.shape),
        np.zeros(mixture.shares.shape),
        np.empty(steps),
        np.empty(steps),
    )
    _smooth(lanes, bases, mixture, scratch_for(lanes, bases, mixture), weights, result)
    return result


def no_counts(bases: Bases) -> Bases:
    return Bases(*[np.zeros(array.shape) for array in bases])


@inner
def _changes(treatments: Ints, loaded: Ints) -> bool:
    """Whether any lane changes treatment: seldom, and far quicker to ask of all lanes at once."""
    differences = 0
    for lane in range(WIDTH):
        differences |= treatments[lane] ^ loaded[lane]
    return differences != 0


@inner
def _alike(values: Ints) -> bool:
    """Whether all lanes agree. Then they look up one number, and their loop vectorises."""
    differences = 0
    for lane in range(WIDTH):
        differences |= values[lane] ^ values[0]
    return differences == 0


@inner
def _blend(table: Floats, shares: Floats, blended: Floats) -> None:
    """Average a (share, cell) table in each lane: (cell, lane)."""
    for cell in range(len(blended)):
        chances = blended[cell]
        for lane in range(WIDTH):
            chances[lane] = 0.0
        for j in range(len(shares)):
            chance, share = table[j, cell], shares[j]
            for lane in range(WIDTH):
                chances[lane] += share[lane] * chance


@inner
def _share_out(table: Floats, shares: Floats, slopes: Floats, counts: Floats, uses: Floats) -> None:
    """Undo `_blend`: turn (cell, lane) events over their chance into (share, cell) counts."""
    for j in range(len(shares)):
        share, used = shares[j], uses[j]
        for cell in range(len(slopes)):
            chance, slope, total = table[j, cell], slopes[cell], 0.0
            for lane in range(WIDTH):
                events = share[lane] * chance * slope[lane]
                used[lane] += events
                total += events
            counts[j, cell] += total


@inner
def load_mixture(records: Ints, mixture: Mixture, shift: int, work: Scratch) -> None:
    for lane in range(WIDTH):
        work.first[lane] = mixture.first[records[lane]] + shift
    for j in range(len(work.shares)):
        for lane in range(WIDTH):
            work.shares[j, lane] = mixture.shares[records[lane], j]


@inner
def follow_treatments(treatments: Ints, transition: Floats, work: Scratch) -> None:
    """Refresh the lanes whose treatment has changed. An ended record stays where it is."""
    if not _changes(treatments, work.loaded):
        return
    matrix, loaded, first, shares = work.matrix, work.loaded, work.first, work.shares
    n_states = len(matrix)
    if treatments[0] >= 0 and _alike(treatments) and _alike(first):
        for state in range(n_states):
            _blend(transition[first[0] :, treatments[0], state], shares, matrix[state])
        for lane in range(WIDTH):
            loaded[lane] = treatments[lane]
        return
    for lane in range(WIDTH):
        treatment = treatments[lane]
        if treatment == loaded[lane]:
            continue
        loaded[lane] = treatment
        for state in range(n_states):
            for target in range(n_states):
                if treatment < 0:
                    chance = 1.0 if state == target else 0.0
                else:
                    chance = shares[0, lane] * transition[first[lane], treatment, state, target]
                    for j in range(1, len(shares)):
                        basis = first[lane] + j
                        chance += shares[j, lane] * transition[basis, treatment, state, target]
                matrix[state, target, lane] = chance


@inner
def _load_evidence(symbols: Ints, tables: Floats, work: Scratch, step: int) -> None:
    evidence, first, shares = work.evidence, work.first, work.shares
    for state in range(evidence.shape[1]):
        if len(tables) == 1 and tables.shape[1] <= FEW_SYMBOLS:
            seen, first_chance = evidence[step, state], tables[0, 0, state]
            for lane in range(WIDTH):
                seen[lane] = first_chance if symbols[lane] == 0 else 1.0
            for symbol in range(1, tables.shape[1]):
                chance = tables[0, symbol, state]
                for lane in range(WIDTH):
                    seen[lane] = chance if symbols[lane] == symbol else seen[lane]
            continue
        if len(tables) == 1:
            for lane in range(WIDTH):
                chance = tables[0, max(symbols[lane], 0), state]
                evidence[step, state, lane] = chance if symbols[lane] >= 0 else 1.0
            continue
        for lane in range(WIDTH):
            symbol = max(symbols[lane], 0)
            chance = shares[0, lane] * tables[first[lane], symbol, state]
            for j in range(1, len(shares)):
                chance += shares[j, lane] * tables[first[lane] + j, symbol, state]
            evidence[step, state, lane] = chance if symbols[lane] >= 0 else 1.0


@inner
def forward(
    lanes: Lanes, block: int, bases: Bases, mixture: Mixture, shift: int, work: Scratch
) -> int:
    """Filter one block into `work`, by the scaled forward pass, and return its number of steps."""
    belief, evidence, rescale, matrix = work.belief, work.evidence, work.rescale, work.matrix
    likelihood, log_likelihood = work.likelihood, work.log_likelihood
    top, n_states = lanes.block_rows[block], len(matrix)
    n_steps = lanes.block_rows[block + 1] - top
    records, first, shares, opens = lanes.record[block], work.first, work.shares, True
    load_mixture(records, mixture, shift, work)
    for lane in range(WIDTH):
        opens &= lanes.opens[records[lane]]
    for lane in range(WIDTH):
        work.loaded[lane], likelihood[lane], log_likelihood[lane] = -2, 1.0, 0.0
    if opens and _alike(first):
        _blend(bases.start[first[0] :], shares, belief[0])
    else:
        for lane in range(WIDTH):
            for state in range(n_states):
                chance = 0.0
                for j in range(len(shares)):
                    chance += shares[j, lane] * bases.start[first[lane] + j, state]
                belief[0, state, lane] = chance if lanes.opens[records[lane]] else 1.0

    for step in range(n_steps):
        if step > 0:
            follow_treatments(lanes.treatment[top + step - 1], bases.transition, work)
            for target in range(n_states):
                after = belief[step, target]
                for lane in range(WIDTH):
                    after[lane] = belief[step - 1, 0, lane] * matrix[0, target, lane]
                for state in range(1, n_states):
                    before, chances = belief[step - 1, state], matrix[state, target]
                    for lane in range(WIDTH):
                        after[lane] += before[lane] * chances[lane]
        _load_evidence(lanes.symbol[top + step], bases.evidence, work, step)
        mass = rescale[step]
        for lane in range(WIDTH):
            mass[lane] = 0.0
        for state in range(n_states):
            now, seen = belief[step, state], evidence[step, state]
            for lane in range(WIDTH):
                now[lane] *= seen[lane]
                mass[lane] += now[lane]
        extreme = 0
        for lane in range(WIDTH):
            likelihood[lane] *= mass[lane]
            extreme += (likelihood[lane] < 1e-100) | (likelihood[lane] > 1e100)
            mass[lane] = 1 / mass[lane] if mass[lane] > 1e-300 else 0.0
        for state in range(n_states):
            now = belief[step, state]
            for lane in range(WIDTH):
                now[lane] *= mass[lane]
        # A logarithm costs as much as a whole step, so take one only before the product underflows.
        if extreme or step == n_steps - 1:
            for lane in range(WIDTH):
                log_likelihood[lane] += np.log(likelihood[lane])
                likelihood[lane] = 1.0
    return n_steps


@kernel
def filter_into(
    lanes: Lanes,
    bases: Bases,
    mixture: Mixture,
    work: Scratch,
    log_likelihood: Floats,
    belief: Floats,
) -> None:
    for shift in range(len(log_likelihood)):
        for block in range(len(lanes.record)):
            last = forward(lanes, block, bases, mixture, shift, work) - 1
            for lane in range(WIDTH):
                record = lanes.record[block, lane]
                log_likelihood[shift, record] = work.log_likelihood[lane]
                for state in range(belief.shape[2]):
                    belief[shift, record, state] = work.belief[last, state, lane]


@inner
def _bank_moves(
    treatments: Ints, transition: Floats, work: Scratch, flow: Floats, counts: Floats, uses: Floats
) -> None:
    """Share out among the bases the moves gathered in lanes whose treatment is about to change."""
    loaded, first, shares = work.loaded, work.first, work.shares
    if loaded[0] >= 0 and _alike(loaded) and _alike(first):
        basis, treatment = first[0], loaded[0]
        for state in range(len(flow)):
            rows, row_counts = (
                transition[basis:, treatment, state],
                counts[basis:, treatment, state],
            )
            _share_out(rows, shares, flow[state], row_counts, uses)
        flow.fill(0.0)
        return
    for lane in range(WIDTH):
        treatment = loaded[lane]
        if treatment == treatments[lane]:
            continue
        for j in range(len(shares) if treatment >= 0 else 0):
            basis, total = first[lane] + j, 0.0
            for state in range(len(flow)):
                for target in range(len(flow)):
                    moves = shares[j, lane] * flow[state, target, lane]
                    moves *= transition[basis, treatment, state, target]
                    counts[basis, treatment, state, target] += moves
                    total += moves
            uses[j, lane] += total
        for state in range(len(flow)):
            for target in range(len(flow)):
                flow[state, target, lane] = 0.0


@inner
def _bank_emissions(
    symbols: Ints,
    tables: Floats,
    work: Scratch,
    step: int,
    later: Floats,
    counts: Floats,
    uses: Floats,
) -> None:
    belief, evidence, first, shares = work.belief, work.evidence, work.first, work.shares
    if len(tables) == 1 and tables.shape[1] <= FEW_SYMBOLS:
        for state in range(len(later)):
            now, message = belief[step, state], later[state]
            for symbol in range(tables.shape[1]):
                total = 0.0
                for lane in range(WIDTH):
                    total += now[lane] * message[lane] * (symbols[lane] == symbol)
                counts[0, symbol, state] += total
        return
    for lane in range(WIDTH):
        symbol = symbols[lane]
        if symbol < 0:
            continue
        for state in range(len(later)):
            visits = belief[step, state, lane] * later[state, lane]
            if len(tables) == 1:
                counts[0, symbol, state] += visits
            elif visits > 0:
                for j in range(len(shares)):
                    basis = first[lane] + j
                    part = shares[j, lane] * tables[basis, symbol, state]
                    part *= visits / evidence[step, state, lane]
                    counts[basis, symbol, state] += part
                    uses[j, lane] += part


@inner
def _bank_starts(
    opens: Bools,
    records: Ints,
    start: Floats,
    work: Scratch,
    later: Floats,
    counts: Floats,
    uses: Floats,
) -> None:
    """Share out the first states. It spends `later`, the backward message at the first step."""
    first, shares, rescale = work.first, work.shares, work.rescale[0]
    for lane in range(WIDTH):
        if not opens[records[lane]]:
            rescale[lane] = 0.0
    for state in range(len(later)):
        slope, seen = later[state], work.evidence[0, state]
        for lane in range(WIDTH):
            slope[lane] *= seen[lane] * rescale[lane]
    if _alike(first):
        _share_out(start[first[0] :], shares, later, counts[first[0] :], uses)
        return
    for lane in range(WIDTH):
        for j in range(len(shares)):
            for state in range(len(later)):
                starts = later[state, lane] * shares[j, lane] * start[first[lane] + j, state]
                counts[first[lane] + j, state] += starts
                uses[j, lane] += starts


@kernel
def _smooth(
    lanes: Lanes, bases: Bases, mixture: Mixture, work: Scratch, weights: Floats, result: Smoothed
) -> None:
    belief, matrix, shares, counts = work.belief, work.matrix, work.shares, result.counts
    n_states, n_records = len(matrix), len(lanes.opens)
    later = np.empty((n_states, WIDTH))  # the backward message, times the record's weight
    arriving = np.empty((n_states, WIDTH))
    flow = np.zeros((n_states, n_states, WIDTH))  # expected moves, over their probability
    uses = np.empty((len(shares), WIDTH))
    ended = np.full(WIDTH, -2, np.int8)
    for shift in range(len(weights)):
        for block in range(len(lanes.record)):
            top, n_used = lanes.block_rows[block], min(WIDTH, n_records - block * WIDTH)
            n_steps = forward(lanes, block, bases, mixture, shift, work)
            uses.fill(0.0)
            later.fill(0.0)
            for lane in range(n_used):
                record = lanes.record[block, lane]
                result.log_likelihood[shift, record] = work.log_likelihood[lane]
                for state in range(n_states):
                    later[state, lane] = weights[shift, record]

            for step in range(n_steps - 1, -1, -1):
                row = top + step
                symbols = lanes.symbol[row]
                _bank_emissions(symbols, bases.evidence, work, step, later, counts.evidence, uses)
                for state in range(n_states if len(result.smoothed) else 0):
                    for lane in range(WIDTH):
                        now = belief[step, state, lane]
                        result.filtered[row, state, lane] = now
                        result.smoothed[row, state, lane] = now * later[state, lane]
                given = lanes.treatment[row - 1] if step > 0 else ended
                if _changes(given, work.loaded):
                    _bank_moves(given, bases.transition, work, flow, counts.transition, uses)
                    if step > 0:
                        follow_treatments(given, bases.transition, work)
                if step == 0:
                    break
                rescale = work.rescale[step]
                for state in range(n_states):
                    message, arrival = later[state], arriving[state]
                    seen = work.evidence[step, state]
                    for lane in range(WIDTH):
                        arrival[lane] = message[lane] * seen[lane] * rescale[lane]
                        message[lane] = 0.0
                for state in range(n_states):
                    before, message = belief[step - 1, state], later[state]
                    for target in range(n_states):
                        moves, chances = flow[state, target], matrix[state, target]
                        arrival = arriving[target]
                        for lane in range(WIDTH):
                            moves[lane] += before[lane] * arrival[lane]
                            message[lane] += chances[lane] * arrival[lane]

            records = lanes.record[block]
            _bank_starts(lanes.opens, records, bases.start, work, later, counts.start, uses)
            for j in range(len(shares)):
                for lane in range(n_used):
                    result.usage[records[lane], j] += uses[j, lane]
