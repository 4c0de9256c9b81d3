"""Point-based solving over a finite horizon: backups at the beliefs that patients reach.

Each round simulates patients under the last round's policy, and plans for their beliefs on a finer
grid. Every vector is the exact value of its node, so the result is a lower bound on the optimum.
"""

from collections.abc import Sequence
from contextlib import suppress
from itertools import count

import numpy as np

from treatwise.core.arrays import Bools, Floats, Ints
from treatwise.robust import kernels
from treatwise.robust.backward import Layer, backward
from treatwise.robust.bounds import finite_upper, informed_bound
from treatwise.robust.controllers import steady
from treatwise.robust.exploring import distinct, walk
from treatwise.robust.policy import Policy
from treatwise.robust.problem import OutOfBudget, Problem

NAME = "point-based"
MOST_CELLS = 15_000_000
"""In the beliefs of one round."""
_FIRST_PATIENTS = 128  # A large model works up to this many, so as to have an early answer.


def solve_finite(
    problem: Problem, horizon: int, precision: float, rng: np.random.Generator
) -> Policy:
    model = problem.model
    planes = informed_bound(problem, horizon)
    upper = float((planes[-1] @ model.start).max())
    # Lists run by steps left, as `backward` does. Witnesses are the beliefs that made the nodes.
    witnesses = [model.start[None][:0]] * horizon
    corners = np.eye(min(len(model.states), 100), len(model.states))
    reached: list[Floats] = []
    best: list[Layer] = []
    values: list[float] = []

    def backup(following: Layer, steps_left: int) -> Layer:
        step = steps_left - 1
        if steps_left < horizon:
            beliefs = [witnesses[step], reached[step]]
        else:
            # More roots than the start needs, for patients who begin elsewhere.
            beliefs = [reached[step], witnesses[step - 1], corners]
        points = distinct(np.concatenate(beliefs), 16 * 2 ** min(len(values), 16))
        layer, witnesses[step] = point_backup(problem, points, following)
        return layer

    most = max(MOST_CELLS // (horizon * len(model.states)), 1)
    fewest = int(np.clip(2e7 / (horizon * problem.arrays.emission.size), 1, _FIRST_PATIENTS))
    layers: Sequence[Layer | None] = [None] * horizon
    with suppress(OutOfBudget):
        for doublings in count():
            n_patients = min(fewest * 2**doublings, most)
            steps = zip(layers[:0:-1], planes[:1:-1], strict=True)
            reached = [model.start[None], *walk(problem, steps, n_patients, rng)][::-1]
            layers = found = backward(backup, model.terminal, horizon)
            values.append(problem.value(found[-1]))
            best = found if values[-1] >= max(values) else best
            patience = 1 if n_patients >= min(2 * _FIRST_PATIENTS, most) else len(values)
            # Halving the grid quarters the loss, so a third of the last gain is still to come.
            if settled(problem, values, upper, 3 * precision, patience):
                break
    if not best:
        return problem.finite_policy(_steady_layers(problem, horizon), NAME, upper)
    if upper > max(values) + precision * abs(upper):
        upper = finite_upper(problem, planes, reached, rng)
    return problem.finite_policy(best, NAME, upper)


def settled(
    problem: Problem, values: Sequence[float], upper: float, precision: float, patience: int
) -> bool:
    """Whether the best value has met the `upper` bound, or `patience` rounds have not raised it.

    Far below the bound a plateau may only mean that no reward has been found yet. So wait longer,
    while that is cheap or nothing at all has been gained.
    """
    best = max(values)
    size = max(abs(best), abs(upper) / 10)
    if upper - best > size / 10 and (problem.budget.effort < 1e9 or best == values[0]):
        patience = 2 * patience + 2
    earlier = max(values[:-patience], default=-np.inf)
    return min(upper - best, best - earlier) <= precision * size


def point_backup(problem: Problem, beliefs: Floats, following: Layer) -> tuple[Layer, Floats]:
    """The different nodes that are best at some beliefs, and a belief where each is best."""
    everything = np.ones((len(beliefs), len(problem.model.treatments)), bool)
    successors, values = best_successors(problem, beliefs, everything, following)
    if problem.remembers:
        belief, treatment = np.divmod(np.arange(everything.size), everything.shape[1])
    else:
        belief, treatment = np.arange(len(beliefs)), values.argmax(axis=1)
    successor = successors[belief, treatment]
    kept = kernels.first_of_each(successor * everything.shape[1] + treatment[:, None])
    return problem.layer(treatment[kept], successor[kept], following), beliefs[belief[kept]]


def best_successors(
    problem: Problem, beliefs: Floats, wanted: Bools, following: Layer
) -> tuple[Ints, Floats]:
    """The best nodes to go on to (belief, treatment, observation), and the values they give."""
    arrays = problem.arrays
    successors = np.empty((*wanted.shape, arrays.emission.shape[1]), np.int64)
    values, columns = np.empty(wanted.shape), np.ascontiguousarray(following.alpha.T)
    # In blocks, so that the time limit and Ctrl-C are heard.
    height = max(int(1e9 / (arrays.emission.size * len(following))), 32)
    for first in range(0, len(beliefs), height):
        problem.budget.require()
        rows = slice(first, first + height)
        problem.budget.effort += kernels.choose_successors(
            arrays,
            beliefs[rows],
            wanted[rows],
            columns,
            following.treatment,
            successors[rows],
            values[rows],
        )
    return successors, values


def _steady_layers(problem: Problem, horizon: int) -> list[Layer]:
    """Keeping to one treatment: the answer when there is no time to plan."""
    graph = steady(problem)

    def backup(following: Layer, steps_left: int) -> Layer:
        return problem.layer(graph.treatment, graph.successor * (steps_left > 1), following)

    return backward(backup, problem.model.terminal, horizon)
