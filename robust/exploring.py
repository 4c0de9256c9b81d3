"""Finding the beliefs that are worth planning for, by simulating patients."""

from collections.abc import Iterable, Iterator
from functools import cache

import numpy as np

from treatwise.core.arrays import Floats, Ints
from treatwise.robust import kernels
from treatwise.robust.backward import Layer
from treatwise.robust.problem import Problem

_RANDOM_STEPS = 0.1
_GUIDED_PATIENTS = 0.25


def walk(
    problem: Problem,
    steps: Iterable[tuple[Layer | None, Floats]],
    n_patients: int,
    rng: np.random.Generator,
) -> Iterator[Floats]:
    """Yield the patients' beliefs after each step, given its policy and its upper planes.

    Most patients follow the policy so far, if there is one. The others find what it overlooks:
    half are treated as if their state were known, and half by the upper bound at their belief.
    """
    start, n_treatments = problem.model.start, len(problem.model.treatments)
    beliefs = np.tile(start, (n_patients, 1))
    state = rng.choice(len(start), n_patients, p=start / start.sum())
    toll = np.tile(problem.opening, (n_patients, 1))
    seen = np.empty(n_patients, int)
    for layer, planes in steps:
        problem.budget.require()
        problem.budget.effort += 0 if layer is None else n_patients * layer.alpha.size / 2
        guided = n_patients if layer is None else int(_GUIDED_PATIENTS * n_patients)
        uniforms = rng.random((4, n_patients))
        merit = beliefs @ planes.T
        merit[: guided // 2] = planes.T[state[: guided // 2]]
        straying = uniforms[2] < _RANDOM_STEPS
        merit[straying, (uniforms[3, straying] * n_treatments).astype(int)] = 1e300
        treatment = (merit + toll).argmax(axis=1)
        if layer is not None:
            scores = beliefs[guided:] @ layer.alpha.T
            if problem.remembers:
                scores += toll[guided:, layer.treatment]
            planned = layer.treatment[scores.argmax(axis=1)]
            np.copyto(treatment[guided:], planned, where=~straying[guided:])
        kernels.advance(problem.arrays, beliefs, state, treatment, uniforms, seen)
        toll = problem.arrays.toll[treatment, seen, :-1]
        yield beliefs.copy()


def distinct(beliefs: Floats, resolution: float) -> Floats:
    """The beliefs without their near copies, in order.

    They are compared by their square roots, which keeps small probabilities apart.
    """
    first = first_of_each(np.rint(np.sqrt(beliefs) * resolution).astype(np.int64))
    return beliefs[first]


def first_of_each(rows: Ints) -> Ints:
    """Where each different row first stands. A hash tells them apart."""
    keys = rows @ _multipliers(rows.shape[1])
    return np.sort(np.unique(keys, return_index=True)[1])


@cache
def _multipliers(count: int) -> Ints:
    return np.random.default_rng(0).integers(2**63, size=count)
