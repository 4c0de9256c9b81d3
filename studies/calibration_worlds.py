"""Kinds of simulated world to test calibration in. Only "alike" resembles the prior.

Each has three states from best to worst, three treatments of which one is rarely given, one
covariate and eight monthly visits.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from treatwise.core.arrays import Floats, dirichlet, normalised
from treatwise.core.cohort import Cohort
from treatwise.core.draws import Draws
from treatwise.core.simulation import random_world, simulate

N_VISITS, SHARES, SWITCHING = 8, (0.46, 0.46, 0.08), 0.15


def _world(n_classes: int, rng: Generator, likeness: float = 10.0) -> Draws:
    return random_world(n_classes, 3, 3, n_features=1, likeness=likeness, seed=rng)


def _tilted(rows: Floats, benefit: Floats) -> Floats:
    """Multiply the odds of each better state by exp(benefit), by (class, treatment)."""
    return normalised(rows * np.exp(-benefit[..., None, None] * np.arange(3)))


def _common(rng: Generator) -> Floats:
    return dirichlet(rng, 4 + 8 * np.eye(3))


def alike(rng: Generator) -> Draws:
    """Two classes, with every row scattered round a common matrix."""
    return _world(2, rng)


def sparse(rng: Generator) -> Draws:
    """Two classes, with unrelated rows in which some moves hardly ever happen."""
    world = _world(2, rng)
    return replace(world, transition=dirichlet(rng, np.full(world.transition.shape, 0.3)))


def crossed(rng: Generator) -> Draws:
    """Two classes, each helped a great deal by the treatment that harms the other."""
    benefit = np.array([[0.8, -0.8, 0.0], [-0.8, 0.8, 0.0]]) + rng.normal(0, 0.15, (2, 3))
    return replace(
        _world(2, rng),
        transition=_tilted(_common(rng), benefit)[None],
        feature_mean=np.array([[[-0.5], [0.5]]]),
    )


def no_classes(rng: Generator) -> Draws:
    """One kind of patient, and treatments that differ a little."""
    return _world(1, rng, likeness=30.0)


def equal(rng: Generator) -> Draws:
    """Two classes, and treatments that are identical."""
    world = _world(2, rng)
    return replace(world, transition=world.transition[:, :, [0, 0, 0]])


def one_winner(rng: Generator) -> Draws:
    """Two classes, and one treatment that is much the best for both."""
    benefit = np.array([[0.4], [-0.4]]) + np.array([0.0, 0.8, 0.0])
    return replace(_world(2, rng), transition=_tilted(_common(rng), benefit)[None])


def three_classes(rng: Generator) -> Draws:
    """Three classes that are well apart."""
    benefit = np.array([[1.2], [0.0], [-1.2]]) + rng.normal(0, 0.3, (3, 3))
    return replace(
        _world(3, rng),
        transition=_tilted(_common(rng), benefit)[None],
        feature_mean=np.array([[[-1.5], [0.0], [1.5]]]),
    )


KINDS: dict[str, Callable[[Generator], Draws]] = {
    kind.__name__.replace("_", " "): kind
    for kind in (alike, sparse, crossed, no_classes, equal, one_winner, three_classes)
}


def trial(kind: str, size: int, rng: Generator) -> tuple[Draws, Cohort]:
    """A world of this kind, and a cohort simulated in it."""
    world = KINDS[kind](rng)
    return world, simulate(
        world, size, N_VISITS, shares=SHARES, switching=SWITCHING, seed=rng
    ).cohort
