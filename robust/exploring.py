"""Finding the beliefs that are worth planning for, by simulating patients."""

from collections.abc import Iterable, Iterator

import numpy as np

from treatwise.core.arrays import Floats
from treatwise.robust import kernels
from treatwise.robust.backward import Layer
from treatwise.robust.problem import Problem

_RANDOM_STEPS = (0, 0.2, 0.6)
_GUIDED_PATIENTS = 0.4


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
    start = problem.model.start
    beliefs = np.tile(start, (n_patients, 1))
    state = rng.choice(len(start), n_patients, p=start / start.sum())
    toll = np.tile(problem.opening, (n_patients, 1))
    # Some never stray, for a long path to a reward may not forgive one wrong step.
    straying = np.resize(_RANDOM_STEPS, n_patients)
    for layer, planes in steps:
        problem.budget.require()
        guided = n_patients if layer is None else int(_GUIDED_PATIENTS * n_patients)
        merit = beliefs @ planes.T
        merit[: guided // 2] = planes.T[state[: guided // 2]]
        treatment = (merit + toll).argmax(axis=1)
        if layer is not None:
            problem.budget.effort += n_patients * layer.alpha.size / 2
            for first in range(guided, n_patients, 1024):
                rows = slice(first, first + 1024)
                scores = beliefs[rows] @ layer.alpha.T
                if problem.remembers:
                    scores += toll[rows, layer.treatment]
                treatment[rows] = layer.treatment[scores.argmax(axis=1)]
        uniforms = rng.random((n_patients, 4))
        kernels.advance(problem.arrays, treatment, straying, uniforms, beliefs, state, toll)
        yield beliefs.copy()


def distinct(beliefs: Floats, resolution: float) -> Floats:
    """The beliefs without their near copies, in order.

    They are compared by their square roots, which keeps small probabilities apart.
    """
    return beliefs[kernels.first_of_each((np.sqrt(beliefs) * resolution + 0.5).astype(np.int64))]
