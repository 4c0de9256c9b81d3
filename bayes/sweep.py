"""The Gibbs sweep: draw what is latent given the parameters, then the parameters given that."""

import math
from collections.abc import Callable
from typing import NamedTuple

from numpy.random import Generator

from treatwise.bayes.assignment import Assignment, draw_classes
from treatwise.bayes.blends import Blends, draw_memberships, offer_exchanges, tabulate_pull
from treatwise.bayes.emissions import Emissions, draw_emissions
from treatwise.bayes.hierarchy import Hierarchy, draw_rows
from treatwise.bayes.kinds import Kinds, draw_gaps, tabulate_kinds
from treatwise.bayes.profiles import Profiles, draw_profiles, tabulate_profiles
from treatwise.bayes.variates import draw_dirichlet
from treatwise.core.arrays import Floats
from treatwise.core.compiling import inner, kernel, new_key, version_of
from treatwise.core.events import Events, draw_bases, draw_paths
from treatwise.core.filtering import forward

MIXED_ROUNDS = 3
"""A mixed model's bases and shares are slow and cheap, so a sweep draws them this many times.
It is odd because two relaxed draws from much the same counts undo each other."""
RELAXED_RUN = 5
"""The most sweeps in a row that relax the transition rows, and so leave their parents be."""


class Classes(NamedTuple):
    """The class weights and starts, and where their columns begin in the design.

    start_tables  how many different starts are learned: none, one for all, or one for each class
    """

    weight: Floats
    weight_prior: float
    sizes: Floats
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


def _compile(version: int) -> Callable[..., float]:
    @kernel
    def sweep(
        n_sweeps: int,
        tuning: bool,
        classes: Classes,
        patients: Assignment,
        profiles: Profiles,
        prior: Hierarchy,
        kinds: Kinds | None,
        events: Events | None,
        emissions: Emissions | None,
        mixed: Blends | None,
        rng: Generator,
    ) -> float:
        """Sweep in place, and return the last log-likelihood. What is None is never compiled."""
        weight, totals, table = classes.weight, patients.totals, patients.table
        n_classes, log_likelihood = len(weight), 0.0 * version
        n_rounds = 1 if mixed is None else MIXED_ROUNDS
        for number in range(n_sweeps * n_rounds):
            # The first classes are drawn afresh, since a swap may have left the last ones behind.
            # So are the last parameters, so that recorded draws differ in spread as well as sign.
            left = n_sweeps * n_rounds - 1 - number
            relax_classes, relax = number >= n_rounds, left > 0
            opens, closes = number % n_rounds == 0, left % n_rounds == 0
            if mixed is None:
                tabulate_profiles(profiles, weight, table)
                _tabulate_moves(classes, prior.rows, table)
                # With one class, whole records get their likelihood as their paths are drawn.
                if kinds is not None and (events is None or n_classes > 1):
                    tabulate_kinds(kinds, table)
                log_likelihood = draw_classes(patients, relax_classes, new_key(rng))
                for k in range(n_classes):
                    classes.sizes[k] = classes.weight_prior + totals[k, 0]
                draw_dirichlet(weight, classes.sizes, relax, rng)
            _count_moves(classes, totals, prior.counts)

            if events is None:
                if kinds is not None:
                    draw_gaps(kinds, totals, rng)
            else:
                if mixed is None:
                    for patient in range(len(patients.classes)):
                        events.mixture.first[patient] = patients.classes[patient]
                elif patients.classes[0] >= 0 or not len(patients.extra):
                    offer_exchanges(mixed, events, patients.classes, new_key(rng))
                if opens:
                    of_paths = draw_paths(events, new_key(rng))
                    if n_classes == 1:
                        log_likelihood += of_paths
                    if mixed is not None:
                        log_likelihood = of_paths
                draw_bases(events, new_key(rng))
                if emissions is not None and closes:
                    counts, evidence = events.counts.evidence, events.bases.evidence
                    draw_emissions(emissions, counts, evidence, relax, rng)
                if mixed is not None and closes:
                    if len(patients.extra):
                        tabulate_profiles(profiles, weight, table)
                        tabulate_pull(mixed.sizes, events.usage, patients.extra)
                        draw_classes(patients, relax_classes, new_key(rng))
                    shares = events.mixture.shares
                    draw_memberships(mixed, events.usage, patients.classes, totals, shares, rng)
                    for k in range(n_classes):
                        weight[k] = mixed.sizes[k]

            rest = left % (RELAXED_RUN + 1) if len(prior.strengths) else left
            draw_rows(prior, tuning, rest > 0, rng)
            _draw_starts(classes, relax, rng)
            if closes:
                draw_profiles(profiles, totals, relax, rng)
        return log_likelihood

    return sweep


sweep = _compile(
    version_of(
        *(draw_bases, draw_classes, draw_dirichlet, draw_emissions, draw_gaps),
        *(draw_memberships, draw_profiles, draw_rows, forward, new_key),
    )
)
