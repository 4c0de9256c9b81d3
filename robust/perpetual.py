"""Point-based solving over an infinite horizon.

Each round simulates patients and backs up their beliefs from the last step to the first, which
carries a distant reward all the way to the start. Then it closes a layer on itself. The value of
the graph never falls.
"""

from contextlib import suppress
from dataclasses import replace
from itertools import count, repeat

import numpy as np

from treatwise.core.arrays import Floats
from treatwise.robust.backward import Layer
from treatwise.robust.bounds import infinite_upper, informed_bound
from treatwise.robust.controllers import GrowingGraph, evaluated, swept
from treatwise.robust.exploring import distinct, walk
from treatwise.robust.pointbased import MOST_CELLS, NAME, best_successors, point_backup, settled
from treatwise.robust.policy import Policy
from treatwise.robust.problem import OutOfBudget, Problem

_FIRST_BELIEFS = 192
_GROWTH = 1.25  # in each round, of the patients, the length of their walks, and the grid


def solve_infinite(problem: Problem, precision: float, rng: np.random.Generator) -> Policy:
    start, discount = problem.model.start[None], problem.model.discount
    graph = GrowingGraph(problem)
    compact = graph.live
    [planes] = informed_bound(problem, None)
    upper = float((start @ planes.T).max())
    witnesses = reached = start
    values: list[float] = []
    with suppress(OutOfBudget):
        for rounds in count():
            scale = min(_GROWTH**rounds, (MOST_CELLS / (_FIRST_BELIEFS * start.size)) ** 0.5)
            # By turns, a few patients go far, and many cover the first steps.
            depth = int(min(12 if rounds % 2 else 24 * scale, 1 + 4 / (1 - discount)))
            n_patients = int(_FIRST_BELIEFS * scale**2 / depth)
            steps = repeat((graph.live if rounds else None, planes), depth)
            reached = np.concatenate([start, *walk(problem, steps, n_patients, rng)])
            trail = distinct(reached, 16 * scale)
            margin = precision * (1 - discount) * abs(problem.value(graph.live))
            for beliefs in np.array_split(trail, min(len(trail), depth))[::-1]:
                graph.add_backup(_improvements(problem, graph.live, beliefs, margin))
            beliefs = distinct(np.concatenate([start, witnesses, trail]), 16 * scale)
            _narrow(problem, graph, beliefs)
            controller = _closed(problem, graph.live, beliefs)
            compact = max(controller, compact, key=problem.value)
            graph.add_controller(controller)
            witnesses = _narrow(problem, graph, beliefs)
            values.append(problem.value(graph.live))
            if settled(problem, values, upper, precision, patience=3):
                break
    value = problem.value(graph.live)
    if upper > value + precision * abs(upper):
        upper = infinite_upper(problem, planes, reached, rng)
    if problem.value(compact) >= value - precision * abs(value):
        return problem.cyclic_policy(compact, NAME, upper)
    return graph.policy(NAME, upper)


def _improvements(problem: Problem, live: Layer, beliefs: Floats, margin: float) -> Layer:
    """The nodes of a backup that beat every live node at their own belief."""
    layer, witnesses = point_backup(problem, beliefs, live)
    scores = witnesses @ live.alpha.T
    if problem.remembers:
        scores[layer.treatment[:, None] != live.treatment] = -np.inf
    return layer[np.vecdot(witnesses, layer.alpha) > scores.max(axis=1) + margin]


def _narrow(problem: Problem, graph: GrowingGraph, beliefs: Floats) -> Floats:
    """Keep alive only the nodes that are best at one of the beliefs, and return such beliefs."""
    kept, witnesses = [], []
    for rivals in problem.rivals(graph.live):
        # The newest node wins a tie, so that older cycles can be dropped.
        nodes, best = rivals[::-1], []
        columns = graph.live.alpha[nodes].T
        for block in np.array_split(beliefs, 1 + len(beliefs) // 256):
            problem.budget.require()
            problem.budget.effort += len(block) * columns.size / 2
            best.append((block @ columns).argmax(axis=1))
        winners, where = np.unique(np.concatenate(best), return_index=True)
        kept.append(nodes[winners])
        witnesses.append(where)
    graph.keep(np.sort(np.concatenate(kept)))
    return beliefs[np.unique(np.concatenate(witnesses))]


def _closed(problem: Problem, layer: Layer, beliefs: Floats) -> Layer:
    """A controller for the beliefs, by three steps of policy iteration from `layer`."""
    for _ in range(3):
        layer, witnesses = point_backup(problem, beliefs, layer)
        own = layer.treatment[:, None] == np.arange(len(problem.model.treatments))
        successors, _ = best_successors(problem, witnesses, own, layer)
        layer, _ = swept(problem, replace(layer, successor=successors[own]), 10)
    return evaluated(problem, layer)
