"""The inner loops of solving one POMDP. They visit only probabilities that are not zero."""

from typing import Any, NamedTuple, Self

import numpy as np
from numba import njit

from treatwise.core.arrays import Bools, Floats, Ints, offsets_of

_kernel = njit(cache=True, error_model="numpy", fastmath={"contract"})


class SparseRows(NamedTuple):
    """An array (treatment, state, column) in compressed rows, numbered treatment-major."""

    offsets: Ints
    columns: Ints
    values: Floats

    @classmethod
    def of(cls, array: Floats) -> Self:
        matrix = array.reshape(-1, array.shape[-1])
        rows, columns = np.divmod(np.flatnonzero(matrix != 0), matrix.shape[1])
        lengths = np.bincount(rows, minlength=len(matrix))
        # Unsigned indices spare the kernels a test for negative ones.
        return cls(
            offsets_of(lengths).astype(np.uint64), columns.astype(np.uint64), matrix[rows, columns]
        )


class Arrays(NamedTuple):
    """A model as the kernels read it.

    emission  (treatment, observation, next_state); `signals` holds it by next state
    reward    (treatment, state)
    toll      (treatment, observation, next treatment + 1): what following one treatment with
              another adds, which is -inf where that is barred. The last column is for the end.
    """

    moves: SparseRows
    signals: SparseRows
    emission: Floats
    reward: Floats
    toll: Floats
    discount: float


@_kernel
def _predict(
    moves: SparseRows, belief: Floats, treatment: int, chances: Floats, support: Ints
) -> int:
    """Fill in the chances of the next states. List the possible ones, and return their number."""
    n_states = len(belief)
    for s in range(n_states):
        chances[s] = 0.0
    for s in range(n_states):
        if belief[s] > 0:
            row = treatment * n_states + s
            for at in range(moves.offsets[row], moves.offsets[row + 1]):
                chances[moves.columns[at]] += belief[s] * moves.values[at]
    size = 0
    for s in range(n_states):
        if chances[s] > 0:
            support[size] = s
            size += 1
    return size


@_kernel
def choose_successors(
    model: Arrays,
    beliefs: Floats,
    wanted: Bools,
    alpha: Floats,
    gives: Ints,
    successor: Ints,
    value: Floats,
) -> int:
    """Find the best node to go on to, after each treatment and observation from each belief.

    wanted     (belief, treatment): the pairs to work out; the others are worth -inf
    alpha      (state, node) of the next layer, whose treatments are `gives`
    successor  (belief, treatment, observation), filled in
    value      (belief, treatment), filled in

    Returns the number of multiplications, a measure of effort that no clock disturbs.
    """
    n_treatments, n_observations, n_states = model.emission.shape
    n_nodes = len(gives)
    chances, support = np.empty(n_states), np.empty(n_states, np.int64)
    weights, states = np.empty(n_states + 3), np.empty(n_states + 3, np.int64)
    scores, tolls = np.empty(n_nodes), np.empty((n_observations, n_nodes))
    fallback = np.empty(n_observations, np.int64)
    effort = 0
    for a in range(n_treatments):
        for o in range(n_observations):
            for k in range(n_nodes):
                tolls[o, k] = model.toll[a, o, gives[k]]
        # Row -1 is a belief in every state. It decides what follows an observation that another
        # belief rules out, for a node also serves beliefs that it was not made for.
        for i in range(-1, len(beliefs)):
            total = 0.0
            if i < 0:
                size = n_states
                for s in range(n_states):
                    chances[s], support[s] = 1.0, s
            elif wanted[i, a]:
                size = _predict(model.moves, beliefs[i], a, chances, support)
                for s in range(n_states):
                    total += beliefs[i, s] * model.reward[a, s]
            else:
                value[i, a] = -np.inf
                continue
            for o in range(n_observations):
                count, mass = 0, 0.0
                for j in range(size):
                    s = support[j]
                    weight = chances[s] * model.emission[a, o, s]
                    weights[count], states[count] = weight, s
                    count += weight > 0
                    mass += weight
                if count == 0 and i >= 0:
                    successor[i, a, o] = fallback[o]
                    continue
                mass = max(mass, 1e-300)
                for k in range(n_nodes):
                    scores[k] = mass * tolls[o, k]
                # Four states at a time, because the loop is bound by its stores.
                for j in range(count, count + 3):
                    weights[j], states[j] = 0.0, 0
                for j in range(0, count, 4):
                    w0, w1, w2, w3 = weights[j], weights[j + 1], weights[j + 2], weights[j + 3]
                    s0, s1, s2, s3 = states[j], states[j + 1], states[j + 2], states[j + 3]
                    for k in range(n_nodes):
                        pair = w0 * alpha[s0, k] + w1 * alpha[s1, k]
                        scores[k] += pair + w2 * alpha[s2, k] + w3 * alpha[s3, k]
                best, top = 0, -np.inf
                for k in range(n_nodes):
                    if scores[k] > top:
                        best, top = k, scores[k]
                if i < 0:
                    fallback[o] = best
                else:
                    successor[i, a, o] = best
                total += model.discount * top
                effort += (count + 4) * (n_nodes + 32)
            if i >= 0:
                value[i, a] = total
    return effort


@_kernel
def node_vectors(
    model: Arrays, treatment: Ints, successor: Ints, alpha: Floats, gives: Ints, out: Floats
) -> None:
    """Fill `out` (node, state) with each node's value, by eq. 4.12 of the thesis.

    `successor` points into `alpha` (node, state), whose treatments are `gives`.
    """
    _, n_observations, n_states = model.emission.shape
    moves, signals = model.moves, model.signals
    arriving, tolls = np.empty(n_states), np.empty(n_observations)
    dense = len(signals.values) > model.emission.size / 8
    for node in range(len(treatment)):
        a = treatment[node]
        for o in range(n_observations):
            tolls[o] = model.toll[a, o, gives[successor[node, o]]]
        for s in range(n_states):
            arriving[s] = 0.0
        if dense:
            for o in range(n_observations):
                child, toll = successor[node, o], tolls[o]
                for s in range(n_states):
                    arriving[s] += model.emission[a, o, s] * (alpha[child, s] + toll)
        else:
            for s in range(n_states):
                row = np.uint64(a * n_states + s)
                for at in range(signals.offsets[row], signals.offsets[row + np.uint64(1)]):
                    seen = signals.columns[at]
                    worth = alpha[successor[node, seen], s] + tolls[seen]
                    arriving[s] += signals.values[at] * worth
        for s in range(n_states):
            total, row = 0.0, np.uint64(a * n_states + s)
            for at in range(moves.offsets[row], moves.offsets[row + np.uint64(1)]):
                total += moves.values[at] * arriving[moves.columns[at]]
            out[node, s] = model.reward[a, s] + model.discount * total


@_kernel
def _sample(rows: SparseRows, row: int, uniform: float, evenly: bool) -> Any:
    """A column of one row, by its probability or else `evenly` among the possible ones."""
    at, last = np.int64(rows.offsets[row]), np.int64(rows.offsets[row + 1]) - 1
    if evenly:
        at += int(uniform * (last + 1 - at))
    else:
        while at < last and uniform >= rows.values[at]:
            uniform -= rows.values[at]
            at += 1
    return np.int64(rows.columns[at])


@_kernel
def advance(
    model: Arrays,
    treatment: Ints,
    straying: Floats,
    uniforms: Floats,
    beliefs: Floats,
    state: Ints,
    toll: Floats,
) -> None:
    """Move simulated patients on by one step, changing their `beliefs`, `state` and `toll`.

    straying  (patient,): the chance of a random treatment in place of the given one
    uniforms  (patient, 4)
    toll      (patient, treatment): what each treatment would add now
    """
    n_states, n_treatments = beliefs.shape[1], toll.shape[1]
    chances, support = np.empty(n_states), np.empty(n_states, np.int64)
    for i in range(len(beliefs)):
        a = int(uniforms[i, 0] * n_treatments)
        if uniforms[i, 1] >= straying[i] or toll[i, a] == -np.inf:
            a = treatment[i]
        # An event too rare to be drawn may still decide the value, so luck is sometimes suspended.
        evenly = uniforms[i, 1] > 1 - straying[i] / 8
        state[i] = _sample(model.moves, a * n_states + state[i], uniforms[i, 2], evenly)
        seen = _sample(model.signals, a * n_states + state[i], uniforms[i, 3], evenly)
        for then in range(n_treatments):
            toll[i, then] = model.toll[a, seen, then]
        _predict(model.moves, beliefs[i], a, chances, support)
        chances[state[i]] += 1e-12  # in case it was dropped as negligible
        mass = 0.0
        for s in range(n_states):
            chances[s] *= model.emission[a, seen, s]
            mass += chances[s]
        # These beliefs only say where to plan, so they may as well be sparse.
        for s in range(n_states):
            beliefs[i, s] = chances[s] / mass if chances[s] > 1e-7 * mass else 0.0


@_kernel
def first_of_each(rows: Ints) -> Ints:
    """Where each different row first stands. Rows with the same 64-bit hash count as equal."""
    size = 2 * len(rows) + 1
    keys, first, count = np.empty(size, np.uint64), np.empty(len(rows), np.int64), 0
    for unused in range(size):
        keys[unused] = 0
    for row in range(len(rows)):
        key = np.uint64(1)
        for column in range(rows.shape[1]):
            key = (key + np.uint64(rows[row, column])) * np.uint64(0x9E3779B97F4A7C15)
            key ^= key >> np.uint64(29)
        slot = np.int64(key % np.uint64(size))
        while keys[slot] and keys[slot] != key:
            slot = (slot + 1) % size
        if not keys[slot]:
            keys[slot], first[count] = key, row
            count += 1
    return first[:count]


@_kernel
def informed_backup(model: Arrays, planes: Floats, out: Floats) -> None:
    """Fill `out` (treatment, state), choosing among `planes` by both state and observation."""
    n_treatments, n_observations, n_states = model.emission.shape
    moves, signals = model.moves, model.signals
    scores = np.empty((n_observations, len(planes)))
    for a in range(n_treatments):
        for s in range(n_states):
            for o in range(n_observations):
                for plane in range(len(planes)):
                    scores[o, plane] = 0.0
            for move in range(moves.offsets[a * n_states + s], moves.offsets[a * n_states + s + 1]):
                arrival = np.int64(moves.columns[move])
                row = a * n_states + arrival
                for at in range(signals.offsets[row], signals.offsets[row + 1]):
                    chance = moves.values[move] * signals.values[at]
                    for plane in range(len(planes)):
                        scores[signals.columns[at], plane] += chance * planes[plane, arrival]
            out[a, s] = model.reward[a, s]
            for o in range(n_observations):
                best = -np.inf
                for plane in range(len(planes)):
                    best = max(best, scores[o, plane])
                out[a, s] += model.discount * best


@_kernel
def sawtooth_backup(
    model: Arrays,
    beliefs: Floats,
    corners: Floats,
    points: SparseRows,
    dips: Floats,
    planes: Floats,
    out: Floats,
) -> int:
    """Fill `out` with an upper bound at each belief, from one on the next step's value.

    That value is convex. So it lies under the plane through the `corners` (state,), less the
    largest multiple of one of the `points` that fits inside a belief, times that point's dip below
    the plane. The value is also under the highest of the `planes`.

    Returns how many next beliefs it bounded.
    """
    n_treatments, n_observations, n_states = model.emission.shape
    chances, support = np.empty(n_states), np.empty(n_states, np.int64)
    weights, outcomes = np.empty(n_states), 0
    for i in range(len(beliefs)):
        out[i] = -np.inf
        for a in range(n_treatments):
            size = _predict(model.moves, beliefs[i], a, chances, support)
            total = 0.0
            for s in range(n_states):
                total += beliefs[i, s] * model.reward[a, s]
                weights[s] = 0.0
            for o in range(n_observations):
                mass = flat = 0.0
                for s in support[:size]:
                    weights[s] = chances[s] * model.emission[a, o, s]
                    mass += weights[s]
                    flat += weights[s] * corners[s]
                if mass == 0:
                    continue
                outcomes += 1
                highest = -np.inf if len(planes) else flat
                for plane in range(len(planes)):
                    height = 0.0
                    for s in support[:size]:
                        height += weights[s] * planes[plane, s]
                    highest = max(highest, height)
                deepest = max(flat - highest, 0.0)
                for j in range(len(dips)):
                    depth = dips[j] * mass
                    at, end = points.offsets[j], points.offsets[j + 1]
                    while at < end and depth > deepest:
                        depth = min(
                            depth, dips[j] * weights[points.columns[at]] / points.values[at]
                        )
                        at += np.uint64(1)
                    deepest = max(deepest, depth)
                total += model.discount * (flat - deepest)
            out[i] = max(out[i], total)
    return outcomes
