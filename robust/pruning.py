"""Discarding value vectors that no belief needs.

`envelope` is exact for ordinary and optimistic backups. Between pessimistic or chance-constrained
backups only `undominated` is safe: a flat vector that is best at no belief can still have the best
worst case.
"""

from collections.abc import Callable

import numpy as np
from numba import njit

from treatwise.core.arrays import Bools, Floats, Ints

TOLERANCE = 1e-10
_WITNESS, _COVERED, _UNDECIDED = 0, 1, 2


def envelope(
    vectors: Floats, tolerance: float = TOLERANCE, pause: Callable[[], None] = lambda: None
) -> Ints:
    """Indices, in order, of the vectors (vector, state) that are best at some belief.

    This is Lark's filter (thesis, algorithm B.1). A vector goes only on proof that a mixture of
    kept ones comes within `tolerance` of it in every state, relative to the size of the best
    values. So rounding can keep a needless vector, but never loses a useful one. `pause` is called
    every few milliseconds of a long run, and may raise.
    """
    if len(vectors) < 2:
        return np.arange(len(vectors))
    best, worst = vectors.max(axis=0), vectors.min(axis=0)
    # Shifting or stretching a state's axis changes no vector's place on the envelope. Separate
    # units stop one catastrophic state from coarsening all the others.
    size = np.abs(best)
    unit = np.maximum(size, np.sort(size)[(len(size) - 1) // 2] or size.max() or -worst.min() or 1)
    differs = best - worst > tolerance * unit / 2
    if not differs.any():
        return np.arange(1)
    columns = np.ascontiguousarray(((vectors - best) / unit).T[differs])
    kept, keep = np.empty(columns.shape), np.zeros(len(vectors), np.bool_)
    waiting = np.arange(len(vectors))
    while n_waiting := _lark(columns, waiting, kept, keep, tolerance / 2):
        waiting = waiting[:n_waiting]
        pause()
    return keep.nonzero()[0]


def undominated(vectors: Floats) -> Ints:
    """Indices, in order, of the vectors that no other matches or beats in every state.

    Of equal vectors the first is kept.
    """
    # A vector can be dominated only by one that comes before it in this order.
    order = np.lexsort(-vectors.T)
    keep = np.zeros(len(vectors), np.bool_)
    _sweep(np.ascontiguousarray(vectors[order], dtype=float), keep)
    return np.sort(order[keep])


@njit(cache=True)
def _sweep(vectors: Floats, keep: Bools) -> None:
    """Mark the rows that no earlier row dominates, gathering them at the front."""
    count = 0
    for row in range(len(vectors)):
        for other in range(count - 1, -1, -1):
            state = 0
            while state < vectors.shape[1] and vectors[other, state] >= vectors[row, state]:
                state += 1
            if state == vectors.shape[1]:
                break
        else:
            keep[row] = True
            for state in range(vectors.shape[1]):
                vectors[count, state] = vectors[row, state]
            count += 1


@njit(cache=True, error_model="numpy")
def _lark(vectors: Floats, waiting: Ints, kept: Floats, keep: Bools, tolerance: float) -> int:
    """Sift the first columns of `vectors` (state, vector) for a while; return how many still wait.

    `waiting` holds their original numbers. Those on the envelope are marked in `keep`, and copied
    to the first columns of `kept`.
    """
    n_states, n_vectors = vectors.shape
    scores, candidate = np.empty(n_vectors), np.empty(n_states)
    belief, leaning = np.empty(n_states), np.empty(n_states)
    work = np.empty((2 * n_states + 4, n_states + 1))
    n_waiting, count, effort = len(waiting), 0, 0
    for marked in keep:
        count += marked
    while n_waiting and effort < 100_000_000:
        effort += (count + n_states) * n_states**2
        for s in range(n_states):
            candidate[s] = vectors[s, n_waiting - 1] - tolerance
        verdict, margin = _find_witness(candidate, kept, count, tolerance, belief, scores, work)
        n_waiting -= 1
        if verdict == _COVERED:
            continue
        chosen = n_waiting
        if verdict == _WITNESS:
            # Witnesses lie on faces of the simplex, where many vectors tie. A step inwards, too
            # small to cost the candidate its lead, finds one that is best on an open set.
            inwards = min(margin, 1e-4) / n_states
            for s in range(n_states):
                leaning[s] = belief[s] + inwards * (0.5 + (s * 0.6180339887) % 1)
            chosen = _best(leaning, vectors, n_waiting + 1, scores)
        # Unless it was chosen itself, the candidate takes the chosen one's place and waits again.
        keep[waiting[chosen]] = True
        waiting[chosen] = waiting[n_waiting]
        for s in range(n_states):
            kept[s, count] = vectors[s, chosen]
            vectors[s, chosen] = vectors[s, n_waiting]
        count += 1
        effort += n_waiting * n_states
    return n_waiting


@njit(cache=True, error_model="numpy", fastmath={"contract"})
def _best(belief: Floats, vectors: Floats, count: int, scores: Floats) -> int:
    """The best of the first `count` columns at a belief. Their values are left in `scores`."""
    for k in range(count):
        scores[k] = 0.0
    for s in range(len(belief)):
        weight = belief[s]
        if weight > 0:
            for k in range(count):
                scores[k] += weight * vectors[s, k]
    best, top = 0, -np.inf
    for k in range(count):
        if scores[k] > top:
            best, top = k, scores[k]
    return best


@njit(cache=True, error_model="numpy", fastmath={"contract"})
def _find_witness(
    candidate: Floats,
    kept: Floats,
    count: int,
    tolerance: float,
    belief: Floats,
    scores: Floats,
    work: Floats,
) -> tuple[int, float]:
    """Look for a `belief` at which the candidate beats the first `count` kept columns.

    The revised simplex method runs on the dual problem, which has only states + 1 rows: mix the
    kept vectors so that the mixture's largest shortfall below the candidate is least. The prices
    of the rows are a belief. Returns the verdict, and the candidate's lead at a witness.
    """
    n = len(candidate)
    if count == 0:
        for s in range(n):
            belief[s] = 1 / n
        return _WITNESS, 1.0
    # Start from the single vector that comes nearest to covering the candidate.
    for k in range(count):
        scores[k] = np.inf
    for s in range(n):
        level = candidate[s]
        for k in range(count):
            excess = kept[s, k] - level
            scores[k] = excess if excess < scores[k] else scores[k]
    entering = 0
    for k in range(count):
        if scores[k] >= 0:
            return _COVERED, 0.0
        if scores[k] > scores[entering]:
            entering = k

    # The inverse's last column is the basic solution. A basic vector's column ends with the factor
    # that scaled it, and a slack's with zero. The shortfall stays basic in row `goal`.
    inverse, basis, column, direction = work[: n + 1], work[n + 1 : -2], work[-2], work[-1]
    factor = _difference(kept, entering, candidate, column)
    goal = 0
    for s in range(n):
        if column[s] < column[goal]:
            goal = s
    for row in range(n + 1):
        for s in range(n + 1):
            inverse[row, s] = 0.0
        basis[row, n] = 0.0
        basis[n, row] = column[row]
    for s in range(n):
        inverse[s, s], inverse[s, goal], inverse[s, n] = -1.0, 1.0, column[s] - column[goal]
    inverse[goal, n], inverse[n, n], basis[n, n] = -column[goal], 1.0, factor

    for _ in range(50 + 20 * n):
        if inverse[goal, n] <= 1e-14:
            break
        cheapest = 0
        for s in range(n):
            if inverse[goal, s] < inverse[goal, cheapest]:
                cheapest = s
        if inverse[goal, cheapest] < -1e-13:
            factor = 0.0
            for row in range(n + 1):
                direction[row] = -inverse[row, cheapest]
        else:
            lead = 0.0
            for s in range(n):
                belief[s] = max(inverse[goal, s], 0.0)
                lead += belief[s] * candidate[s]
            entering = _best(belief, kept, count, scores)
            lead -= scores[entering]
            if lead > -tolerance / 2:
                return _WITNESS, lead + tolerance
            factor = _difference(kept, entering, candidate, column)
            for row in range(n + 1):
                total = 0.0
                for s in range(n + 1):
                    total += inverse[row, s] * column[s]
                direction[row] = total
        leaving = _pivot(inverse, direction, goal)
        if leaving < 0:
            break
        for s in range(n):
            basis[leaving, s] = column[s]
        basis[leaving, n] = factor

    # Nearly parallel vectors spoil the inverse, so check the mixture itself.
    for s in range(n + 1):
        column[s] = 0.0
    for row in range(n + 1):
        if basis[row, n] > 0 and inverse[row, n] > 0:
            for s in range(n + 1):
                column[s] += inverse[row, n] * basis[row, s]
    for s in range(n):
        if not column[s] > -tolerance * column[n]:
            return _UNDECIDED, 0.0
    return _COVERED, 0.0


@njit(cache=True, error_model="numpy")
def _difference(kept: Floats, k: int, candidate: Floats, column: Floats) -> float:
    """Fill `column` with kept vector k less the candidate, scaled to size one; give the factor."""
    n, size = len(candidate), 1e-300
    for s in range(n):
        column[s] = kept[s, k] - candidate[s]
        size = max(size, abs(column[s]))
    factor = 1 / size
    for s in range(n):
        column[s] *= factor
    column[n] = 1.0
    return factor


@njit(cache=True, error_model="numpy", fastmath={"contract"})
def _pivot(inverse: Floats, direction: Floats, goal: int) -> int:
    """Bring a column into the basis, and return its row, or -1 if none can leave.

    Harris's ratio test: among rows that nearly tie, the largest pivot is the steadiest.
    """
    n = len(direction) - 1
    reach = np.inf
    for row in range(n + 1):
        if row != goal and direction[row] > 1e-12:
            reach = min(reach, (max(inverse[row, n], 0.0) + 1e-14) / direction[row])
    leaving, pivot = -1, 1e-12
    for row in range(n + 1):
        if row != goal and direction[row] > pivot and inverse[row, n] <= reach * direction[row]:
            leaving, pivot = row, direction[row]
    if leaving >= 0:
        for s in range(n + 1):
            inverse[leaving, s] /= pivot
        for row in range(n + 1):
            multiple = direction[row]
            if row != leaving and multiple != 0:
                for s in range(n + 1):
                    inverse[row, s] -= multiple * inverse[leaving, s]
    return leaving
