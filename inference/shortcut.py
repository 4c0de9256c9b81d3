"""The shortcut of Marivate et al.: a posterior made from EM's soft counts."""

from dataclasses import replace

import numpy as np

from treatwise.core.arrays import Seed, dirichlet
from treatwise.core.cohort import Cohort
from treatwise.core.draws import Draws
from treatwise.inference.counts import expected_counts
from treatwise.inference.maximisation import PseudoCounts
from treatwise.inference.observed_rewards import with_observed_rewards
from treatwise.inference.structure import Structure


def dirichlet_draws(
    structure: Structure, cohort: Cohort, estimate: Draws, n_draws: int, seed: Seed
) -> Draws:
    """Draw each transition row from a Dirichlet of its soft counts, plus one count spread evenly.

    All else stays at `estimate`, and doubt about who is in which class is not carried, so the
    draws are too sure of themselves in small cohorts.
    """
    rng = np.random.default_rng(seed)
    counts, _ = expected_counts(structure.records(cohort), estimate)
    rows = counts.transition + PseudoCounts.even(structure, cohort, 1.0).transition
    copies = estimate[np.zeros(n_draws, int)]
    draws = replace(copies, transition=dirichlet(rng, rows.repeat(n_draws, axis=0)), serial=None)
    return with_observed_rewards(draws, cohort, rng)
