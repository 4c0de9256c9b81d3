"""Policy graphs with cycles, which serve an infinite horizon, and their exact values.

A controller is a `Layer` whose successors are its own nodes.
"""

from dataclasses import replace

import numpy as np
from scipy.sparse.linalg import LinearOperator, bicgstab

from treatwise.core.arrays import Floats, Ints
from treatwise.robust.backward import Layer
from treatwise.robust.policy import Policy
from treatwise.robust.problem import Budget, Problem

ACCURACY = 1e-10
"""Of a controller's values, against the largest."""


class GrowingGraph:
    """A policy graph that starts from `steady`, and grows in two ways.

    A backup adds nodes that lead into it. A controller adds a cycle, which is worth thousands of
    backups when the discount is slight. Nodes never change once added, so every vector is the
    exact value of a policy. Only the `live` nodes keep their vectors, and may gain predecessors.
    """

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        # There must be some policy to return, however short the time.
        unhurried = replace(problem, budget=Budget(np.inf))
        self.live = evaluated(unhurried, steady(problem))
        self._treatment, self._successor = self.live.treatment, self.live.successor
        self._numbers = np.arange(len(self.live))

    def add_backup(self, layer: Layer) -> None:
        """Add nodes whose successors are positions in `live`."""
        self._add(layer, self._numbers[layer.successor])

    def add_controller(self, controller: Layer) -> None:
        self._add(controller, controller.successor + len(self._treatment))

    def keep(self, live: Ints) -> None:
        self.live, self._numbers = self.live[live], self._numbers[live]

    def policy(self, name: str, upper: float) -> Policy:
        policy = self._problem.cyclic_policy(self.live, name, upper)
        return replace(
            policy, treatment=self._treatment, successor=self._successor, roots=self._numbers
        ).trimmed()

    def _add(self, layer: Layer, successor: Ints) -> None:
        if not len(layer):
            return
        self._numbers = np.append(self._numbers, len(self._treatment) + np.arange(len(layer)))
        self._treatment = np.concatenate([self._treatment, layer.treatment])
        self._successor = np.concatenate([self._successor, successor])
        alpha = np.concatenate([self.live.alpha, layer.alpha])
        self.live = Layer(self._treatment[self._numbers], self._successor[self._numbers], alpha)


def steady(problem: Problem) -> Layer:
    """The controller with a node for each treatment, which keeps to it wherever it may.

    Its vectors are only a first guess at its values.
    """
    toll = problem.arrays.toll[..., :-1]
    treatment = np.arange(len(toll))
    successor = (toll + np.eye(len(toll))[:, None]).argmax(axis=-1)
    return Layer(treatment, successor, problem.model.reward)


def swept(problem: Problem, graph: Layer, sweeps: int) -> tuple[Layer, bool]:
    """Bring a controller's vectors nearer to its values, and say whether they have arrived.

    The least and the greatest change in a sweep bracket all later ones (MacQueen's bounds). They
    close as fast as the chain mixes, however slight the discount.
    """
    for _ in range(sweeps):
        problem.budget.require()
        before, graph = graph, problem.layer(graph.treatment, graph.successor, graph)
        change = graph.alpha - before.alpha
        least, most = change.min(), change.max()
        low, high = problem.remainder(least)[0], problem.remainder(most)[1]
        graph.alpha[:] += min(max(low, 0), high)
        size = max(graph.alpha.max(), -graph.alpha.min())
        if high - low <= ACCURACY * size or max(most, -least) <= 1e-14 * size:
            return graph, True
    return graph, False


def evaluated(problem: Problem, graph: Layer) -> Layer:
    """A controller with its exact values, found from the guess in its vectors."""
    graph, arrived = swept(problem, graph, 40)
    while not arrived:
        graph, arrived = swept(problem, _accelerated(problem, graph), 20)
    return graph


def _accelerated(problem: Problem, graph: Layer) -> Layer:
    """Solve for the remaining error by a Krylov method: sweeps crawl if a chain never mixes."""

    def backed_up(alpha: Floats) -> Floats:
        problem.budget.require()
        following = replace(graph, alpha=alpha.reshape(graph.alpha.shape))
        return problem.layer(graph.treatment, graph.successor, following).alpha.ravel()

    guess = graph.alpha.ravel()
    reward, residual = backed_up(np.zeros_like(guess)), backed_up(guess) - guess
    # Enlarged to the size of the values, the error is not lost in rounding beside the rewards.
    scale = abs(residual).max() / max(abs(guess).max(), abs(reward).max())
    if not scale:
        return graph
    system = LinearOperator((len(guess),) * 2, lambda x: x - backed_up(x) + reward, dtype=float)
    with np.errstate(all="ignore"):
        error, _ = bicgstab(system, residual / scale, rtol=min(1e-13 / scale, 0.01), maxiter=200)
        better = guess + scale * error
        if abs(backed_up(better) - better).max() < abs(residual).max():
            return replace(graph, alpha=better.reshape(graph.alpha.shape))
    return graph
