"""Where chains start, and restart. One that is stuck in a poor mode is confidently wrong."""

from dataclasses import replace

import numpy as np

from treatwise.bayes.problem import Problem, Values
from treatwise.bayes.runners import Trace
from treatwise.core.arrays import Floats, normalised
from treatwise.core.conditioning import memberships
from treatwise.core.draws import joined
from treatwise.inference.climbing import climb_classes
from treatwise.inference.maximisation import PseudoCounts
from treatwise.inference.selection import manageable
from treatwise.inference.starts import starting_points

N_STARTS = 20
STRAGGLER = 4.0
"""A start or a chain this much log-likelihood below the best is in a mode that hardly matters."""


def chain_starts(
    problem: Problem, n_chains: int, rng: np.random.Generator, membership: Floats | None = None
) -> list[Values]:
    """The best of many EM fits. Near-equal ones go to different chains, for R-hat to compare."""
    structure, cohort = replace(problem.structure, mixed=False), problem.cohort
    if membership is None:
        cohort = manageable(cohort, rng)
    reusable = cohort is problem.cohort and not problem.structure.mixed
    records = problem.records if reusable else structure.records(cohort)
    pseudo = PseudoCounts.pooled(structure, cohort)
    starts = starting_points(structure, records, N_STARTS if structure.n_classes > 1 else 4, rng)
    if membership is not None:
        starts = joined([starting_points(structure, records, 1, rng, membership), starts])
    runs = climb_classes(structure, records, starts, pseudo, max_iter=60, tol=1e-4)
    runs.sort(key=lambda run: -np.nan_to_num(run.objective[-1], nan=-np.inf))
    good = [run.parameters for run in runs if run.objective[-1] > runs[0].objective[-1] - STRAGGLER]
    chosen = [good[chain * len(good) // n_chains] for chain in range(n_chains)]
    if not problem.structure.mixed:
        return [problem.values_near(fit) for fit in chosen]
    return [
        problem.values_near(fit, normalised(memberships(fit, problem.cohort) + 0.1))
        for fit in chosen
    ]


def leaders_of(trace: Trace) -> list[int]:
    """The chain that each should go on from: itself, or the best one if it is a straggler."""
    fits = trace.stats.get("log_likelihood", trace.stats.get("logp"))
    if fits is None:
        return list(range(len(trace.values["transition"])))
    means, best = fits.mean(axis=1), int(fits.mean(axis=1).argmax())
    # Where the likelihood wanders slowly, a chain's mean is itself uncertain.
    wander = np.std([part.mean() for part in np.array_split(fits[best], min(fits.shape[1], 4))])
    floor = means[best] - STRAGGLER - 3 * wander
    return [chain if mean > floor else best for chain, mean in enumerate(means)]
