"""Upper bounds on the best value that any policy can reach.

They ignore clinical limits and the cost of switching, which can only lower that value.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from treatwise.core.arrays import Floats
from treatwise.robust import kernels
from treatwise.robust.exploring import distinct
from treatwise.robust.problem import OutOfBudget, Problem

_INFORMED_SHARE = 0.15
_LAST_SHARE = 0.97
_EFFORT_PER_POINT = 30


class _Sawtooth(NamedTuple):
    """Upper bounds at some beliefs, of which the first are the states themselves."""

    beliefs: Floats
    values: Floats


def informed_bound(problem: Problem, horizon: int | None) -> list[Floats]:
    """Hauskrecht's fast informed bound: the value if each state were revealed one step late.

    Returns planes (treatment, state) by steps left, from zero; with no horizon, just one set.
    """
    model, budget = problem.model, problem.budget
    per_backup = 8 * len(problem.arrays.moves.values) * len(model.treatments)

    def backup(planes: Floats) -> Floats:
        out = np.empty(model.reward.shape)
        kernels.informed_backup(problem.arrays, planes, out)
        budget.effort += per_backup * len(problem.arrays.signals.values) / model.reward.size
        return out

    if horizon is not None:
        by_step, rise = [model.terminal[None]], 0.0
        for step in range(horizon):
            if step == 0 or budget.used < _INFORMED_SHARE:
                by_step.append(backup(by_step[-1]))
                rise = (by_step[-1] - by_step[-2]).max()
            else:
                # No step can add more than the one before it did, discounted.
                rise = max(rise * carry for carry in problem.carry)
                by_step.append(by_step[-1] + rise)
        return by_step
    planes = model.reward
    for _ in range(2_000):
        before, planes = planes, backup(planes)
        change = planes - before
        low, high = problem.remainder(change.min())[0], problem.remainder(change.max())[1]
        if high - low <= 1e-7 * abs(planes + high).max() or budget.used > _INFORMED_SHARE:
            break
    return [planes + high]


def finite_upper(
    problem: Problem, planes: Sequence[Floats], reached: Sequence[Floats], rng: np.random.Generator
) -> float:
    """A bound at the start, by backups at some of the beliefs `reached` with 1, 2... steps left."""
    corners = np.eye(len(problem.model.states))
    upper = float((planes[-1] @ problem.model.start).max())
    n_treatments, n_observations, _ = problem.arrays.emission.shape
    per_pair = _EFFORT_PER_POINT * n_treatments * n_observations * len(reached)
    size = max(int(np.sqrt(problem.budget.effort / 10 / per_pair)), 16)
    bound = _Sawtooth(corners, problem.model.terminal)
    with suppress(OutOfBudget):
        for following, beliefs in zip(planes, reached, strict=False):
            points = np.concatenate([corners, _commonest(beliefs, size, rng)])
            bound = _Sawtooth(points, _backup(problem, bound, following, points))
        upper = min(upper, bound.values[-1])
    return upper


def infinite_upper(
    problem: Problem, planes: Floats, reached: Floats, rng: np.random.Generator
) -> float:
    """A bound at the start, by backups at more and more of the beliefs `reached`."""
    start, corners = problem.model.start, np.eye(len(problem.model.states))
    points = np.concatenate([corners, start[None]])
    bound = _Sawtooth(points, (points @ planes.T).max(axis=1))
    affordable = 1.1 * problem.budget.effort + 2e8
    with suppress(OutOfBudget):
        for size in (32, 64, 128, 256, 512, 1024, 2048):
            points = np.concatenate([corners, start[None], _commonest(reached, size, rng)])
            bound = _Sawtooth(points, _backup(problem, bound, planes, points))
            # Without the planes a backup passes on any constant, so MacQueen's bound applies and
            # skips the slow part of convergence. With them it is tighter in sparse models.
            for ceiling in (planes[:0], planes):
                for _ in range(20):
                    values = _backup(problem, bound, ceiling, points)
                    if not len(ceiling):
                        values += problem.remainder((values - bound.values).max())[1]
                    fall = (bound.values - values).max()
                    bound = _Sawtooth(points, np.minimum(values, bound.values))
                    if fall <= 1e-8 * abs(values).max():
                        break
            if problem.budget.effort > affordable:
                break
    return float(bound.values[len(corners)])


def _commonest(beliefs: Floats, size: int, rng: np.random.Generator) -> Floats:
    """Up to `size` different beliefs, with the frequent ones likeliest."""
    return distinct(beliefs[rng.permutation(len(beliefs))[: 8 * size]], 8 * size)[:size]


def _backup(problem: Problem, bound: _Sawtooth, planes: Floats, beliefs: Floats) -> Floats:
    arrays, out = problem.arrays, np.empty(len(beliefs))
    corners = bound.values[: beliefs.shape[1]]
    dips = bound.beliefs @ corners - bound.values
    points, dips = kernels.SparseRows.of(bound.beliefs[dips > 0]), dips[dips > 0]
    for first in range(0, len(beliefs), 64):
        problem.budget.require(_LAST_SHARE)
        rows = slice(first, first + 64)
        outcomes = kernels.sawtooth_backup(
            arrays, beliefs[rows], corners, points, dips, planes, out[rows]
        )
        problem.budget.effort += outcomes * _EFFORT_PER_POINT * (len(dips) + len(corners))
    return out
