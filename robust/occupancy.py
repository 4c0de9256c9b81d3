"""Where patients go under a policy: the chance of each node, class and state at each step."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from treatwise.core.arrays import Floats, Ints
from treatwise.core.cohort import Cohort
from treatwise.core.draws import Draws, Fit
from treatwise.core.mixtures import as_classes
from treatwise.robust.policy import END, Policy
from treatwise.robust.population import Population, typical
from treatwise.robust.recursion import treatments_in


@dataclass(frozen=True, eq=False)
class Flows:
    """The share of patients on each treatment, in the posterior mean model.

    share  (step, treatment)
    moves  (step - 1, treatment, next treatment)
    """

    treatments: tuple[str, ...]
    share: Floats
    moves: Floats

    @property
    def switches(self) -> float:
        """The number of changes of treatment that a patient can expect."""
        return float(self.moves.sum() - np.einsum("taa->", self.moves))


def flows(policy: Policy, fit: Fit, cohort: Cohort | Population | None = None) -> Flows:
    """Follow newcomers through `policy`."""
    population = Population.of(fit, cohort)
    model = typical(as_classes(fit.draws.thinned(500)))
    given, count = treatments_in(model, policy), len(model.treatments)
    share, moves = [], []
    visits = occupancies(policy, model, *at_roots(policy, model, population))
    for step, (nodes, mass) in enumerate(visits):
        share.append(np.bincount(given[nodes], mass.sum(axis=(1, 2, 3)), count))
        arrived = moved(model.transition_at(step), given[nodes], mass)
        seen = np.einsum("ndks,dkso->no", arrived, model.band_probability)
        cells = given[nodes, None] * count + given[policy.successor[nodes]]
        moves.append(np.bincount(cells.ravel(), seen.ravel(), count**2).reshape(count, count))
    return Flows(model.treatments, np.array(share), np.array(moves)[:-1])


def at_roots(policy: Policy, draws: Draws, population: Population) -> tuple[Ints, Floats]:
    """The nodes where newcomers begin, and their mass: (node, draw, class, state)."""
    return _pooled(policy.first_nodes(population.patients), population.mass(draws).swapaxes(0, 1))


def occupancies(
    policy: Policy, draws: Draws, nodes: Ints, mass: Floats, at_most: int | None = None
) -> Iterator[tuple[Ints, Floats]]:
    """For each step, the nodes reached and their mass: (node, draw, class, state).

    With `at_most`, only that many of the fullest nodes are followed at each step.
    """
    given = treatments_in(draws, policy)
    for step in itertools.count():
        fullest = np.argsort(-mass.sum(axis=(1, 2, 3)), kind="stable")[:at_most]
        nodes, mass = nodes[fullest], mass[fullest]
        yield nodes, mass
        if policy.successor[nodes[0], 0] == END:
            return
        arrived = moved(draws.transition_at(step), given[nodes], mass)
        children = policy.successor[nodes]
        nodes = np.unique(children)
        mass = np.zeros((len(nodes), *mass.shape[1:]))
        for band, child in enumerate(children.T):
            states = slice(None) if draws.hidden else slice(band, band + 1)
            reached, shares = _pooled(child, arrived[..., states])
            shares *= draws.band_probability[:, :, states, band]
            mass[np.searchsorted(nodes, reached), ..., states] += shares


def moved(transition: Floats, given: Ints, mass: Floats) -> Floats:
    """Each node's `mass` after one step of its treatment: (node, draw, class, next_state)."""
    arrived = np.empty(mass.shape)
    for treatment in np.unique(given):
        rows = given == treatment
        by_class = np.ascontiguousarray(np.moveaxis(mass[rows], 0, 2))
        arrived[rows] = np.moveaxis(by_class @ transition[:, :, treatment], 2, 0)
    return arrived


def _pooled(nodes: Ints, mass: Floats) -> tuple[Ints, Floats]:
    """Add up the rows of `mass` that belong to the same node."""
    distinct, row = np.unique(nodes, return_inverse=True)
    adder = sparse.csr_array((np.ones(len(row)), (row, np.arange(len(row)))))
    return distinct, (adder @ mass.reshape(len(row), -1)).reshape(-1, *mass.shape[1:])
