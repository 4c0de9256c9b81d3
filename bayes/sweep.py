"""The Gibbs sweep: draw what is latent given the parameters, then the parameters given that."""

import math
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from numpy.random import Generator

from treatwise.bayes import assignment, blends, hierarchy, paths, variates
from treatwise.bayes.assignment import (
    Assignment,
    Profiles,
    draw_classes,
    draw_profiles,
    tabulate_profiles,
)
from treatwise.bayes.blends import Blends, draw_memberships, exchange_shares, tabulate_pull
from treatwise.bayes.hierarchy import Hierarchy, draw_rows
from treatwise.bayes.paths import Emissions, Paths, draw_emissions, draw_paths
from treatwise.bayes.variates import draw_dirichlet, new_key
from treatwise.core import filtering
from treatwise.core.arrays import Floats
from treatwise.core.filtering import filter_into, inner, kernel

RELAXED_RUN = 5
"""The most sweeps in a row that relax the transition rows, and so leave their parents be."""


class Classes(NamedTuple):
    """The class weights and starts, and where their columns begin in the design.

    start_tables  how many different starts are learned: none, one for all, or one for each class
    """

    weight: Floats
    weight_prior: float
    start: Floats
    start_counts: Floats
    start_tables: int
    first_start: int
    first_move: int
    first_stretch: int


@inner
def _tabulate_moves(classes: Classes, rows: Floats, table: Floats) -> None:
    n_moves, flat = classes.first_stretch - classes.first_move, rows.reshape(-1)
    for k in range(len(classes.weight)):
        for state in range(classes.first_move - classes.first_start):
            table[classes.first_start + state, k] = math.log(classes.start[k, state])
        for move in range(n_moves):
            table[classes.first_move + move, k] = math.log(flat[k * n_moves + move] + 1e-300)


@inner
def _count_moves(classes: Classes, totals: Floats, counts: Floats) -> None:
    """Begin the counts with the starts and moves that were seen outright."""
    n_moves, flat = classes.first_stretch - classes.first_move, counts.reshape(-1)
    counts.fill(0.0)
    classes.start_counts.fill(0.0)
    for k in range(len(totals)):
        for state in range(classes.first_move - classes.first_start):
            classes.start_counts[k, state] = totals[k, classes.first_start + state]
        for move in range(n_moves):
            flat[k * n_moves + move] = totals[k, classes.first_move + move]


@inner
def _add_starts(classes: Classes, counts: Floats) -> None:
    for k in range(len(counts)):
        for state in range(counts.shape[1]):
            classes.start_counts[k, state] += counts[k, state]


@inner
def _draw_starts(classes: Classes, relax: bool, rng: Generator) -> None:
    start, counts, n_tables = classes.start, classes.start_counts, classes.start_tables
    if not n_tables:
        return
    for k in range(len(start)):
        for state in range(start.shape[1]):
            counts[k % n_tables, state] += 1.0 if k < n_tables else counts[k, state]
    for k in range(len(start)):
        if k < n_tables:
            draw_dirichlet(start[k], counts[k], relax, rng)
        for state in range(start.shape[1]):
            start[k, state] = start[k % n_tables, state]


@inner
def _tabulate_stretches(unseen: Paths, first_column: int, table: Floats) -> None:
    of_stretches = unseen.log_likelihood
    filter_into(
        unseen.distinct, unseen.bases, unseen.one_basis, unseen.scratch, of_stretches, unseen.belief
    )
    for k in range(len(of_stretches)):
        for stretch in range(of_stretches.shape[1]):
            table[first_column + stretch, k] = max(of_stretches[k, stretch], -1e9)


def _compile(sources: int) -> Callable[..., float]:
    @kernel
    def sweep(
        n_sweeps: int,
        tuning: bool,
        classes: Classes,
        patients: Assignment,
        profiles: Profiles,
        prior: Hierarchy,
        unseen: Paths | None,
        emissions: Emissions | None,
        mixed: Blends | None,
        rng: Generator,
    ) -> float:
        """Sweep in place, and return the last log-likelihood. What is None is never compiled."""
        weight, totals, table = classes.weight, patients.totals, patients.table
        n_classes, log_likelihood = len(weight), 0.0 * sources
        for number in range(n_sweeps):
            # The first classes are drawn afresh, since a swap may have left the last ones behind.
            # So are the last parameters, so that recorded draws differ in spread as well as sign.
            left = n_sweeps - 1 - number
            relax_classes, relax = number > 0, left > 0
            tabulate_profiles(profiles, weight, table)
            if mixed is None:
                _tabulate_moves(classes, prior.rows, table)
                if unseen is not None and n_classes > 1:
                    _tabulate_stretches(unseen, classes.first_stretch, table)
                log_likelihood = draw_classes(patients, relax_classes, new_key(rng))
                for k in range(n_classes):
                    patients.joint[k] = classes.weight_prior + totals[k, 0]
                draw_dirichlet(weight, patients.joint[:n_classes], relax, rng)
            _count_moves(classes, totals, prior.counts)

            if unseen is not None:
                if mixed is None:
                    for stretch in range(len(unseen.owner)):
                        unseen.mixture.first[stretch] = patients.classes[unseen.owner[stretch]]
                if mixed is not None and (number > 0 or not len(patients.extra)):
                    exchange_shares(mixed, unseen, patients.classes, new_key(rng))
                of_paths = draw_paths(unseen, rng)
                _add_starts(classes, unseen.counts.start)
                if emissions is not None:
                    draw_emissions(emissions, unseen, relax, rng)
                if n_classes == 1:
                    log_likelihood += of_paths
                if mixed is not None:
                    log_likelihood, usage = of_paths, unseen.usage
                    if len(patients.extra):
                        tabulate_pull(mixed.sizes, usage, patients.extra)
                        draw_classes(patients, relax_classes, new_key(rng))
                    shares = unseen.mixture.shares
                    draw_memberships(mixed, usage, patients.classes, totals, shares, rng)
                    for k in range(n_classes):
                        weight[k] = mixed.sizes[k]

            rest = left % (RELAXED_RUN + 1) if len(prior.strengths) else left
            draw_rows(prior, tuning, rest > 0, rng)
            _draw_starts(classes, relax, rng)
            draw_profiles(profiles, totals, relax, rng)
        return log_likelihood

    return sweep


# Numba's cache notices changes to this file and to a closure, but not to the files that it calls.
_CALLED = (assignment, blends, filtering, hierarchy, paths, variates)
sweep = _compile(zlib.crc32(b"".join(Path(str(m.__file__)).read_bytes() for m in _CALLED)))
