"""Conditional draws of mixed memberships, and of the Dirichlet that they come from."""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy.random import Generator

from treatwise.bayes.problem import Problem, Values
from treatwise.bayes.variates import draw_dirichlet
from treatwise.core.arrays import Floats, Ints
from treatwise.core.compiling import inner, uniform
from treatwise.core.events import Events


class Blends(NamedTuple):
    """Memberships are Dirichlet(sizes), plus the pull for the class behind a patient's covariates.

    sizes    each class's concentration, then the pull; the positions in `learned` are updated
    prior    the total concentration's median and spread, the pull's, and the class weights' count
    tails    room for how many patients used a basis more than 0, 1, 2, ... times, which is all that
             the likelihood needs: two rows a class (other patients, its own), and one for all bases
    """

    sizes: Floats
    learned: Ints
    prior: Floats
    tails: Floats

    @classmethod
    def of(cls, problem: Problem, values: Values) -> Self:
        known, prior = problem.constants | values, problem.prior
        n_classes, longest = problem.structure.n_classes, problem.records.stretches.lengths.max()
        # A fixed concentration never moves, so any prior serves for it.
        total = prior.concentration if isinstance(prior.concentration, tuple) else (1.0, 1.0)
        return cls(
            np.append(known["concentration"] * known["weight"], known["pull"]),
            np.flatnonzero(["weight" in values] * n_classes + ["pull" in values]),
            np.array([*total, *prior.pull, prior.class_weight]),
            np.empty((2 * n_classes + 1, 2 * longest + 1)),
        )


@inner
def offer_exchanges(blends: Blends, events: Events, classes: Ints, key: np.uint64) -> None:
    """Offer each patient an exchange of two shares, to be judged with their bases summed out.

    A membership and the bases drawn from it otherwise hold each other in place for many sweeps.
    """
    shares, offered, sizes = events.mixture.shares, events.offered, blends.sizes
    n_patients, n_classes = shares.shape
    for patient in range(n_patients):
        # Choosing the first by its share is symmetric: the pair's total does not change.
        one, point = 0, uniform(key, 3 * patient)
        for k in range(n_classes):
            offered[patient, k] = shares[patient, k]
            point -= shares[patient, k]
            one += (point >= 0) & (k < n_classes - 1)
        other = one + 1 + int(uniform(key, 3 * patient + 1) * (n_classes - 1))
        other -= n_classes * (other >= n_classes)
        offered[patient, one], offered[patient, other] = (
            shares[patient, other],
            shares[patient, one],
        )
        own = classes[patient]
        excess = sizes[one] - sizes[other]
        excess += sizes[n_classes] * (1.0 * (own == one) - (own == other))
        events.hurdle[patient] = math.log(uniform(key, 3 * patient + 2))
        if excess:
            events.hurdle[patient] += excess * math.log(
                shares[patient, one] / shares[patient, other]
            )


@inner
def tabulate_pull(sizes: Floats, usage: Ints, extra: Floats) -> None:
    """How much likelier each patient's use of the bases is, were they pulled to each class."""
    n_classes = usage.shape[1]
    for k in range(n_classes):
        for patient in range(len(usage)):
            ratio, logarithm = 1.0, 0.0
            for use in range(usage[patient, k]):
                ratio *= 1 + sizes[n_classes] / (sizes[k] + use)
                if ratio > 1e200:
                    ratio, logarithm = 1.0, logarithm + math.log(ratio)
            extra[patient, k] = logarithm + math.log(ratio)


@inner
def _density(blends: Blends, longest: int, totals: Floats) -> float:
    sizes, prior, tails = blends.sizes, blends.prior, blends.tails
    n_classes = len(sizes) - 1
    pull, concentration = sizes[n_classes], 0.0
    for k in range(n_classes):
        concentration += sizes[k]
    density = -((math.log(concentration / prior[0]) / prior[1]) ** 2) / 2
    if pull > 0:
        density -= (math.log(pull / prior[2]) / prior[3]) ** 2 / 2
    for k in range(n_classes):
        density += (prior[4] + totals[k, 0]) * math.log(sizes[k] / concentration)
    for use in range(longest):
        density -= tails[2 * n_classes, use] * math.log(concentration + pull + use)
        for k in range(n_classes):
            density += tails[2 * k, use] * math.log(sizes[k] + use)
            if pull > 0:
                density += tails[2 * k + 1, use] * math.log(sizes[k] + pull + use)
    return float(density)


@inner
def _draw_sizes(blends: Blends, usage: Ints, classes: Ints, totals: Floats, rng: Generator) -> None:
    """Metropolis steps, with the memberships integrated out."""
    sizes, learned, tails = blends.sizes, blends.learned, blends.tails
    n_patients, n_classes = usage.shape
    tails.fill(0.0)
    longest = 0
    for patient in range(n_patients):
        total = 0
        for k in range(n_classes):
            total += usage[patient, k]
            tails[2 * k + (classes[patient] == k), usage[patient, k] - 1] += usage[patient, k] > 0
        tails[2 * n_classes, total - 1] += total > 0
        longest = max(longest, total)
    for row in range(len(tails)):
        for use in range(longest - 2, -1, -1):
            tails[row, use] += tails[row, use + 1]

    density = _density(blends, longest, totals)
    for attempt in range(5 * len(learned)):
        which = learned[attempt % len(learned)]
        before = sizes[which]
        sizes[which] *= math.exp(min(6 / math.sqrt(n_patients), 2.0) * (2 * rng.random() - 1))
        proposed = _density(blends, longest, totals)
        if -rng.standard_exponential() < proposed - density:
            density = proposed
        else:
            sizes[which] = before


@inner
def draw_memberships(
    blends: Blends, usage: Ints, classes: Ints, totals: Floats, shares: Floats, rng: Generator
) -> None:
    if len(blends.learned):
        _draw_sizes(blends, usage, classes, totals, rng)
    sizes, n_classes = blends.sizes, usage.shape[1]
    for patient in range(len(usage)):
        for k in range(n_classes):
            pull = sizes[n_classes] if classes[patient] == k else 0.0
            shares[patient, k] = sizes[k] + pull + usage[patient, k]
        draw_dirichlet(shares[patient], shares[patient], False, rng)
