"""Array types, and the few array operations that every layer needs."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Ints = NDArray[np.signedinteger[Any]]
type Bools = NDArray[np.bool_]
type Seed = int | np.random.Generator | np.random.SeedSequence | None


def normalised(masses: Floats) -> Floats:
    """Scale the last axis to sum to one. A row with no mass becomes uniform."""
    totals = np.add.reduce(masses, axis=-1, keepdims=True)
    if np.count_nonzero(totals) == totals.size:
        return masses / totals
    uniform = np.full(masses.shape, 1 / max(masses.shape[-1], 1))
    return np.divide(masses, totals, out=uniform, where=totals > 0)


def choose(rng: np.random.Generator, probabilities: Floats) -> Ints:
    """Draw one category from each distribution along the last axis."""
    edges = probabilities.cumsum(axis=-1)
    points = rng.random((*edges.shape[:-1], 1)) * edges[..., -1:]
    return np.asarray((points >= edges[..., :-1]).sum(axis=-1))


def dirichlet(rng: np.random.Generator, concentration: Floats) -> Floats:
    """Draw one Dirichlet vector along the last axis. A zero concentration gives a zero."""
    # On the log scale, because small concentrations underflow a plain gamma draw.
    with np.errstate(divide="ignore"):
        boost = np.log(rng.random(concentration.shape)) / concentration
    logs = np.log(rng.standard_gamma(concentration + 1)) + boost
    return normalised(np.exp(logs - logs.max(axis=-1, keepdims=True)))


def ranges(starts: Ints, lengths: Ints) -> Ints:
    """Join ``arange(start, start + length)`` for each pair."""
    ends = np.cumsum(lengths)
    return np.repeat(starts - (ends - lengths), lengths) + np.arange(ends[-1] if len(ends) else 0)


def offsets_of(lengths: Ints) -> Ints:
    """Where each run begins in a flat array, followed by the array's length."""
    return np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64)
