"""Exact solving by incremental pruning (Cassandra, Littman and Zhang, 1997)."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from treatwise.core.arrays import Floats, Ints
from treatwise.core.limits import EXACT_VECTORS
from treatwise.robust.backward import Layer, backward
from treatwise.robust.controllers import GrowingGraph, evaluated
from treatwise.robust.policy import Policy
from treatwise.robust.problem import Problem
from treatwise.robust.pruning import envelope

NAME = "exact"
_BLOCK_CELLS = 2_000_000


def solve_finite(problem: Problem, horizon: int, precision: float) -> Policy:
    """Each pruning may lose a tenth of `precision`.

    Probabilities printed to six digits give rise to thousands of vectors that lead by less.
    """
    tolerance = precision / 10

    def backup(following: Layer, _steps_left: int) -> Layer:
        return exact_backup(problem, following, tolerance)

    layers = backward(backup, problem.model.terminal, horizon)
    lost = sum(_pruning_loss(problem, layer, tolerance) for layer in layers)
    return problem.finite_policy(layers, NAME, problem.value(layers[-1]) + lost)


def solve_infinite(problem: Problem, precision: float) -> Policy:
    """Back up until no belief has more than `precision` to gain, against the largest value.

    Between backups the layer is closed on itself, as in Hansen's policy iteration (1998). That
    takes tens of backups where value iteration takes hundreds or thousands.
    """
    graph = GrowingGraph(problem)
    allowance = max(precision * (1 - problem.carry[1]) / 2, 1e-12)
    tolerance = allowance / (4 * len(problem.model.observations))
    while True:
        before = graph.live
        layer = exact_backup(problem, before, tolerance)
        graph.add_backup(layer)
        controller = evaluated(problem, _closed(problem, layer, before))
        graph.add_controller(controller)
        # The backup is at least as good as the nodes before it, at every belief.
        graph.keep(np.arange(len(before), len(graph.live)))
        graph.keep(_needed(problem, graph.live, tolerance))
        residual = allowance * _size(layer)
        if _covers(problem, before, layer, residual):
            break
    lost = _pruning_loss(problem, layer, tolerance)
    upper = problem.value(layer) + lost + problem.remainder(residual + lost)[1]
    if not _covers(problem, controller, graph.live, precision * _size(layer) / 10):
        return graph.policy(NAME, upper)
    roots = _needed(problem, controller, precision / 10)
    policy = problem.cyclic_policy(controller, NAME, upper)
    return replace(policy, roots=roots, alpha=controller.alpha[roots]).trimmed()


def exact_backup(problem: Problem, following: Layer, tolerance: float) -> Layer:
    """Every node that is best at some belief, one step before `following` (thesis, eq. 4.6).

    Plans gain one observation at a time and are pruned after each, so the full product is never
    formed.
    """
    model, arrays = problem.model, problem.arrays
    layers = []
    for treatment, moves in enumerate(model.transition):
        alpha, successor = np.zeros((1, len(moves))), np.zeros((1, 0), np.int64)
        for chances, tolls in zip(arrays.emission[treatment], arrays.toll[treatment], strict=True):
            toll = tolls[following.treatment]
            nodes, states = (toll > -np.inf).nonzero()[0], chances.nonzero()[0]
            arriving = (following.alpha[nodes][:, states] + toll[nodes, None]) * chances[states]
            projected = model.discount * arriving @ moves[:, states].T
            useful = envelope(projected, tolerance, problem.budget.require)
            alpha, plan, choice = _cross_sum(problem, alpha, projected[useful], tolerance)
            successor = np.column_stack([successor[plan], nodes[useful[choice]]])
        # Only now, for a huge penalty would have coarsened the pruning.
        alpha += model.reward[treatment]
        layers.append(Layer(np.full(len(alpha), treatment), successor, alpha))
    layer = _joined(layers)
    return layer if problem.remembers else layer[_needed(problem, layer, tolerance)]


def _cross_sum(
    problem: Problem, left: Floats, right: Floats, tolerance: float
) -> tuple[Floats, Ints, Ints]:
    """The envelope of all sums from two envelopes, and the two terms of each."""
    problem.budget.require()
    total = len(left) * len(right)
    kept, done = np.arange(0), 0
    if 1 in (len(left), len(right)):
        kept, done = np.arange(total), total
    while done < total:
        pairs = np.append(kept, np.arange(done, min(done + _BLOCK_CELLS // left.shape[1], total)))
        done = pairs[-1] + 1
        sums = left[pairs // len(right)] + right[pairs % len(right)]
        kept = pairs[envelope(sums, tolerance, problem.budget.require)]
        EXACT_VECTORS.check(
            len(kept), "The exact solution needs", "Shorten the horizon, or use method `point`."
        )
    first, second = np.divmod(kept, len(right))
    return left[first] + right[second], first, second


def _joined(layers: Sequence[Layer]) -> Layer:
    return Layer(
        np.concatenate([layer.treatment for layer in layers]),
        np.concatenate([layer.successor for layer in layers]),
        np.concatenate([layer.alpha for layer in layers]),
    )


def _needed(problem: Problem, layer: Layer, tolerance: float) -> Ints:
    """The nodes that are best among their rivals at some belief."""
    groups, pause = problem.rivals(layer), problem.budget.require
    return np.concatenate([at[envelope(layer.alpha[at], tolerance, pause)] for at in groups])


def _covers(problem: Problem, rival: Layer, layer: Layer, slack: float) -> bool:
    """Whether `rival` comes within `slack` of `layer` at every belief."""
    ceiling = replace(rival, alpha=rival.alpha + slack)
    return bool(_needed(problem, _joined([ceiling, layer]), 1e-13).max() < len(rival))


def _closed(problem: Problem, layer: Layer, following: Layer) -> Layer:
    """A controller: each link into `following` goes to the node that least falls short of it."""
    stand_in = np.zeros(len(following), np.int64)
    for node in np.unique(layer.successor):
        shortfall = (following.alpha[node] - layer.alpha).max(axis=1)
        if problem.remembers:
            shortfall[layer.treatment != following.treatment[node]] = np.inf
        stand_in[node] = shortfall.argmin()
    return replace(layer, successor=stand_in[layer.successor])


def _size(layer: Layer) -> float:
    return float(abs(layer.alpha.max(axis=0)).max() or abs(layer.alpha).max())


def _pruning_loss(problem: Problem, layer: Layer, tolerance: float) -> float:
    """What the prunings of one backup may have cost between them."""
    return (2 * len(problem.model.observations) + 1) * tolerance * _size(layer)
