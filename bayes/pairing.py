"""Which class in one arm of a trial is which class in another?

When nobody switches treatment, swapping two classes within one arm hardly changes the likelihood,
yet it turns "the same treatment for all" into "a different one for each class".
"""

import itertools
from dataclasses import replace

import numpy as np
from scipy import sparse

from treatwise.core.arrays import Floats, Ints
from treatwise.core.cohort import Cohort
from treatwise.core.draws import Draws, joined
from treatwise.inference.climbing import climb_classes
from treatwise.inference.maximisation import PseudoCounts
from treatwise.inference.selection import manageable
from treatwise.inference.structure import Structure

NEAR_TIE = 3.0
"""Pairings within this much log-likelihood of the fitted one are rivals to it."""


def arms(cohort: Cohort) -> list[Ints]:
    """Groups of treatments that hardly any patient moves between; none if all are linked."""
    acting = np.ones(len(cohort.treatment), bool)
    acting[cohort.offsets[1:] - 1] = False
    acting[1:] &= (cohort.treatment[1:] != cohort.treatment[:-1]) | ~acting[:-1]
    steps = np.flatnonzero(acting)
    had = np.zeros((len(cohort), len(cohort.treatments)), np.float32)
    had[cohort.owners(steps), cohort.treatment[steps]] = 1
    both = had.T @ had
    linked = both > 0.05 * np.maximum.outer(both.diagonal(), both.diagonal())
    n_arms, arm = sparse.csgraph.connected_components(linked)
    return [np.flatnonzero(arm == number) for number in range(n_arms if n_arms > 1 else 0)]


def swapped(rows: Floats, pair: tuple[int, int], arm: Ints) -> Floats:
    """(draw, class, treatment, ...) with two classes exchanged under the treatments of one arm."""
    result, (one, other) = rows.copy(), pair
    result[:, one, arm], result[:, other, arm] = rows[:, other, arm], rows[:, one, arm]
    return result


def rival_pairings(structure: Structure, cohort: Cohort, draws: Draws) -> list[Draws]:
    """`draws` under each other pairing that the records, without the prior, fit about as well."""
    groups = arms(cohort)
    # Of two arms, a swap in one is a swap in the other with the classes renamed.
    groups = groups[:1] if len(groups) == 2 and draws.n_classes == 2 else groups
    swaps = list(itertools.product(itertools.combinations(range(draws.n_classes), 2), groups))
    if not swaps:
        return []
    cohort, structure = (
        manageable(cohort, np.random.default_rng(0)),
        replace(structure, mixed=False),
    )
    centre = replace(draws.mean(), concentration=None, pull=None)
    starts = [centre, *(replace(centre, transition=swapped(centre.transition, *s)) for s in swaps)]
    records, pseudo = structure.records(cohort), PseudoCounts.pooled(structure, cohort)
    fitted, *others = climb_classes(
        structure, records, joined(starts), pseudo, max_iter=50, tol=1e-5
    )

    def stayed_swapped(start: Draws, end: Draws) -> bool:
        away = np.abs(end.transition - fitted.parameters.transition).sum()
        return bool(away > np.abs(start.transition - centre.transition).sum() / 2)

    return [
        replace(draws, transition=swapped(draws.transition, *swap))
        for swap, start, run in zip(swaps, starts[1:], others, strict=True)
        if run.log_likelihood > fitted.log_likelihood - NEAR_TIE
        and stayed_swapped(start, run.parameters)
    ]
