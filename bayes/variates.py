"""Compiled random draws that every part of a sweep needs."""

import math

import numpy as np
from numpy.random import Generator

from treatwise.core.arrays import Floats
from treatwise.core.filtering import inner


@inner
def new_key(rng: Generator) -> np.uint64:
    return np.uint64(rng.random() * 2.0**53) << np.uint64(11)


@inner
def uniform(key: np.uint64, index: int) -> float:
    """One of a key's uniforms, by SplitMix64: unlike the generator's, a loop of them vectorises."""
    bits = key + np.uint64(index) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float(np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(11))) * 2.0**-53


@inner
def to_dirichlet(row: Floats, rng: Generator) -> None:
    """Replace concentrations, not all tiny, by a Dirichlet draw. Only a zero stays zero."""
    total = 0.0
    for cell in range(len(row)):
        size = row[cell]
        if size > 1:
            row[cell] = rng.standard_gamma(size)
        elif size > 0:
            # Quicker than the generator's own way with small shapes.
            boost = math.exp(-min(rng.standard_exponential() / size, 500.0))
            row[cell] = rng.standard_gamma(size + 1) * boost
        total += row[cell]
    for cell in range(len(row)):
        row[cell] /= total


@inner
def draw_normals(
    moments: Floats, prior: Floats, means: Floats, sds: Floats, rng: Generator
) -> None:
    """Update each variable's Normal mean, then its half-Normal standard deviation, in place.

    moments  (3, variable): the number, sum and sum of squares
    prior    (3, variable): its location, its scale, and the least standard deviation
    """
    for variable in range(len(means)):
        n, total = moments[0, variable], moments[1, variable]
        sd, scale = sds[variable], prior[1, variable]
        precision = n / sd**2 + 1 / scale**2
        mean = (total / sd**2 + prior[0, variable] / scale**2) / precision
        mean += rng.standard_normal() / math.sqrt(precision)
        squares = max(moments[2, variable] - 2 * mean * total + n * mean**2, 0.0)
        for _ in range(12):
            leap = 2.5 * (2 * rng.random() - 1) / math.sqrt(n + 1)
            proposal = sd * math.exp(leap)
            gain = (1 - n) * leap + squares * (1 / sd**2 - 1 / proposal**2) / 2
            gain += (sd**2 - proposal**2) / (2 * scale**2)
            if proposal > prior[2, variable] and -rng.standard_exponential() < gain:
                sd = proposal
        means[variable], sds[variable] = mean, sd
