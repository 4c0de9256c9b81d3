"""The two predictions that any model should beat: "no change", and one chain for everyone."""

from dataclasses import replace

import numpy as np

from treatwise.core.arrays import Seed, dirichlet, normalised
from treatwise.core.cohort import Cohort
from treatwise.core.draws import Draws
from treatwise.inference.climbing import climb_classes
from treatwise.inference.counts import expected_counts
from treatwise.inference.maximisation import PseudoCounts
from treatwise.inference.starts import random_starts
from treatwise.inference.structure import Structure

NO_CHANGE, ONE_CHAIN = "no change", "one-class chain"


def no_change(cohort: Cohort, n_draws: int, seed: Seed = 0) -> Draws:
    """Patients stay where they were last seen, but for one chance per step of going anywhere.

    The draws are from that chance's exact posterior, under a flat prior.
    """
    seen = np.flatnonzero(cohort.outcome >= 0)
    same_patient = np.diff(cohort.owners(seen)) == 0
    gaps, kind = np.unique(np.diff(seen)[same_patient], return_inverse=True)
    moved = np.diff(cohort.outcome[seen])[same_patient] != 0
    n_bands = len(cohort.states)

    edges = np.sin(np.linspace(0, np.pi / 2, 4001)) ** 2
    kept = (edges[1:] + edges[:-1]) / 2
    leaves = (1 - kept[:, None] ** gaps) * (1 - 1 / n_bands)
    log_posterior = np.log(np.diff(edges)) + np.log1p(-leaves) @ np.bincount(kind, ~moved)
    log_posterior += np.log(leaves + 1e-300) @ np.bincount(kind, moved)
    posterior = normalised(np.exp(log_posterior - log_posterior.max()))
    drawn = np.random.default_rng(seed).choice(kept, (n_draws, 1, 1, 1, 1), p=posterior)
    rows = drawn * np.eye(n_bands) + (1 - drawn) / n_bands
    return Draws(
        states=cohort.states,
        bands=cohort.states,
        treatments=cohort.treatments,
        weight=np.ones((n_draws, 1)),
        start=np.full((n_draws, 1, n_bands), 1 / n_bands),
        transition=rows.repeat(len(cohort.treatments), axis=2),
    )


def one_chain(cohort: Cohort, n_draws: int, seed: Seed = 0) -> Draws:
    """One matrix for each treatment, drawn from its conjugate posterior.

    Moves across missed visits count as their expectations, from EM.
    """
    rng, structure = np.random.default_rng(seed), Structure(n_classes=1, covariates=False)
    records, pseudo = structure.records(cohort), PseudoCounts.pooled(structure, cohort)
    start = random_starts(structure, records, 1, rng)
    estimate = climb_classes(structure, records, start, pseudo, max_iter=100, tol=1e-5)[0]
    rows = expected_counts(records, estimate.parameters)[0].transition + pseudo.transition
    copies = estimate.parameters[np.zeros(n_draws, int)]
    return replace(copies, transition=dirichlet(rng, rows.repeat(n_draws, axis=0)), serial=None)
