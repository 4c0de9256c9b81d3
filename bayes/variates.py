"""Compiled random draws that every part of a sweep needs.

Where classes or states are uncertain, plain Gibbs draws creep along in a random walk. A *relaxed*
draw lands on the far side of its conditional distribution instead (Adler's over-relaxation), which
leaves the posterior as it is and crosses it several times sooner.
"""

import math

import numpy as np
from numpy.random import Generator

from treatwise.core.arrays import Floats
from treatwise.core.compiling import inner

RELAXATION = -0.95
"""The correlation of a relaxed draw with the last one."""


@inner
def _relaxed_normal(last: float, mean: float, sd: float, rng: Generator) -> float:
    noise = math.sqrt(1 - RELAXATION**2) * rng.standard_normal()
    return mean + RELAXATION * (last - mean) + sd * noise


@inner
def _relaxed_gamma(last: float, size: float, rng: Generator) -> float:
    """The cube root of a gamma is nearly normal: relax that, and let Metropolis mend the rest."""
    before, mean = np.cbrt(last), np.cbrt(size - 1 / 3)
    sd = 1 / (3 * math.sqrt(mean))
    after = _relaxed_normal(before, mean, sd, rng)
    if after <= 0:
        return last
    gain = (3 * size - 1) * math.log(after / before) + last - after**3
    gain += ((after - mean) ** 2 - (before - mean) ** 2) / (2 * sd**2)
    return float(after**3) if -rng.standard_exponential() < gain else last


@inner
def draw_dirichlet(row: Floats, sizes: Floats, relax: bool, rng: Generator) -> None:
    """Update `row` to Dirichlet(`sizes`), which are not all tiny. Only a zero size gives a zero."""
    scale = total = 0.0
    if relax:
        for size in sizes:
            scale += size
        scale = rng.standard_gamma(scale)
    for cell in range(len(row)):
        size = sizes[cell]
        if relax and size > 2 and row[cell] * scale > 1e-6:
            row[cell] = _relaxed_gamma(row[cell] * scale, size, rng)
        elif size > 1:
            row[cell] = rng.standard_gamma(size)
        elif size > 0:
            # Quicker than the generator's own way with small shapes.
            boost = math.exp(-min(rng.standard_exponential() / size, 500.0))
            row[cell] = rng.standard_gamma(size + 1) * boost
        else:
            row[cell] = 0.0
        total += row[cell]
    for cell in range(len(row)):
        row[cell] /= total


@inner
def draw_normals(
    moments: Floats, prior: Floats, means: Floats, sds: Floats, relax: bool, rng: Generator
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
        if relax:
            mean = _relaxed_normal(means[variable], mean, precision**-0.5, rng)
        else:
            mean += rng.standard_normal() * precision**-0.5
        squares = max(moments[2, variable] - 2 * mean * total + n * mean**2, 0.0)
        for _ in range(4 if relax else 12):
            leap = 2.5 * (2 * rng.random() - 1) / math.sqrt(n + 1)
            proposal = sd * math.exp(leap)
            gain = (1 - n) * leap + squares * (1 / sd**2 - 1 / proposal**2) / 2
            gain += (sd**2 - proposal**2) / (2 * scale**2)
            if proposal > prior[2, variable] and -rng.standard_exponential() < gain:
                sd = proposal
        means[variable], sds[variable] = mean, sd
