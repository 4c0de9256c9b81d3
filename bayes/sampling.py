"""From a cohort to its posterior: start well, sample, relabel, and go on until it has converged."""

import math
import os
import sys
import warnings
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from treatwise.bayes.diagnostics import LEAST_ESS, MOST_RHAT, Convergence, convergence, label_free
from treatwise.bayes.posterior import Posterior, flattened
from treatwise.bayes.prior import Prior
from treatwise.bayes.problem import Problem, Values
from treatwise.bayes.runners import Runner, Schedule, Trace, run_gibbs, run_nuts
from treatwise.core.arrays import Floats, Seed, normalised
from treatwise.core.cohort import Cohort
from treatwise.core.conditioning import memberships
from treatwise.core.draws import joined
from treatwise.core.errors import InputError
from treatwise.inference.climbing import climb_classes
from treatwise.inference.labels import class_order, reordered, state_order
from treatwise.inference.maximisation import PseudoCounts
from treatwise.inference.selection import cross_validate, manageable
from treatwise.inference.starts import starting_points
from treatwise.inference.structure import Structure

N_STARTS = 20
STRAGGLER = 4.0
"""A start or a chain this much log-likelihood below the best is in a mode that hardly matters."""
PATIENCE = 20.0
"""Roughly the most CPU seconds that one longer run may take."""
MOST_THIN = 200


def sample(
    cohort: Cohort,
    n_classes: int | Literal["auto"] = 2,
    *,
    membership: Literal["class", "mixed"] = "class",
    hidden: bool = False,
    prior: Prior | None = None,
    sampler: Literal["gibbs", "nuts"] = "gibbs",
    draws: int = 500,
    chains: int = 4,
    cores: int | None = None,
    thin: int | None = None,
    start: Floats | None = None,
    seed: Seed = 0,
    **shape: Any,
) -> Posterior:
    """Sample the posterior of a latent-class or mixed-membership model, observed or hidden.

    Parameters
    ----------
    n_classes
        A number, or "auto" to choose up to four by cross-validated likelihood.
    draws, chains, cores
        Kept draws in each chain, chains, and processes; by default all cores, where that pays.
    thin
        Sweeps per kept draw. By default the run repeats with more, for up to a few minutes, until
        R-hat is below 1.01 and the effective sample size is 400. If it cannot, it warns.
    start
        Memberships (patient, class) to start from, beside the random starts.
    **shape
        `n_states`, `emission`, `emission_by_class`, `first_state`, `covariates`, `impossible` and
        `absorbing`; see `Structure`.
    """
    if membership not in ("class", "mixed") or sampler not in ("gibbs", "nuts"):
        raise InputError('`membership` is "class" or "mixed", and `sampler` is "gibbs" or "nuts".')
    if min(draws, chains, cores or 1, thin or 1) < 1:
        raise InputError("`draws`, `chains`, `cores` and `thin` must each be 1 or more.")
    rng = np.random.default_rng(seed)
    structure = Structure(mixed=membership == "mixed", hidden=hidden, **shape)
    if n_classes == "auto":
        n_classes = cross_validate(structure, cohort, range(1, 5), rng).chosen
    posterior = sample_model(
        cohort,
        replace(structure, n_classes=n_classes),
        prior or Prior(),
        run_nuts if sampler == "nuts" else run_gibbs,
        draws=draws,
        chains=chains,
        cores=cores,
        thin=thin,
        start=start,
        rng=rng,
    )
    if not posterior.converged and thin is None:
        warnings.warn(
            f"The chains have not converged: R-hat {posterior.convergence.max_rhat:.3f}, effective "
            f"sample size {posterior.convergence.min_ess:.0f}. Try fewer classes, or more draws.",
            stacklevel=2,
        )
    return posterior


def sample_model(
    cohort: Cohort,
    structure: Structure,
    prior: Prior,
    run: Runner,
    *,
    draws: int = 500,
    chains: int = 4,
    cores: int | None = None,
    thin: int | None = None,
    start: Floats | None = None,
    rng: np.random.Generator,
) -> Posterior:
    """`sample`, for a model that is already specified."""
    if structure.n_classes == 1:
        structure = replace(structure, mixed=False)
    problem = Problem(structure, prior, structure.records(cohort))
    starts = chain_starts(problem, chains, rng, start)
    nuts = run is run_nuts
    tune = 500 if nuts else max(draws // 10, 50)
    per_thin = _seconds_per_sweep(problem) * chains * (draws + tune) * (100 if nuts else 1)
    most_thin = thin or int(min(max(PATIENCE / per_thin, 1), MOST_THIN))
    sweeps = thin or min(1 if nuts else _first_thin(problem), most_thin)
    restarted = False
    while True:
        slow = per_thin * sweeps > 2
        n_cores = cores or (min(os.cpu_count() or 1, chains) if slow else 1)
        schedule = Schedule(draws, tune, sweeps, n_cores, slow and sys.stderr.isatty())
        trace = _relabelled(problem, run(problem, starts, schedule, int(rng.integers(2**63))))
        state = convergence(label_free(problem, trace.values))
        leaders = _leaders(trace)
        # Too few draws can never show convergence, however long the chains run.
        done = state.reached or sweeps >= most_thin or state.min_ess > 0.7 * draws * chains < 1000
        if done and (restarted or leaders == list(range(chains))):
            return Posterior(problem, trace, state, sweeps)
        starts = [starts[leader] | trace.last(leader) for leader in leaders]
        restarted = done
        sweeps = min(math.ceil(sweeps * _shortfall(state, draws * chains)), most_thin)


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


def _first_thin(problem: Problem) -> int:
    """Enough sweeps to outweigh the cost of recording a draw, and more where states are hidden."""
    structure = problem.structure
    if structure.n_classes == 1 and not len(problem.records.stretches):
        return 36 if problem.n_parents else 1
    return max(int(3e-4 / _seconds_per_sweep(problem)), 4 ** (structure.hidden + structure.mixed))


def _seconds_per_sweep(problem: Problem) -> float:
    """A rough cost. Timing the run instead would make its draws depend on the machine."""
    records, n_states = problem.records, problem.fixed_counts.shape[-1]
    n_entries = records.design.nnz * (problem.structure.n_classes > 1)
    per_class = n_entries + 2 * n_states**2 * int(records.stretches.lengths.sum())
    return 2e-5 + 0.6e-9 * problem.structure.n_classes * per_class


def _shortfall(state: Convergence, n_draws: int) -> float:
    """How many times longer the next run should be."""
    needed = max(
        min(2.5 * LEAST_ESS, n_draws) / max(state.min_ess, 1),
        (state.max_rhat - 1) / (MOST_RHAT - 1),
    )
    return float(np.clip(needed, 2, 10))


def _leaders(trace: Trace) -> list[int]:
    """The chain that each should go on from: itself, or the best one if it is a straggler."""
    fits = trace.stats.get("log_likelihood", trace.stats.get("logp"))
    if fits is None:
        return list(range(len(trace.values["transition"])))
    means, best = fits.mean(axis=1), int(fits.mean(axis=1).argmax())
    # Where the likelihood wanders slowly, a chain's mean is itself uncertain.
    wander = np.std([part.mean() for part in np.array_split(fits[best], min(fits.shape[1], 4))])
    floor = means[best] - STRAGGLER - 3 * wander
    return [chain if mean > floor else best for chain, mean in enumerate(means)]


def _relabelled(problem: Problem, trace: Trace) -> Trace:
    values = flattened(trace.values)
    if (
        states := state_order(problem.structure, problem.cohort, problem.draws(values))
    ) is not None:
        values = reordered(values, problem.dims, {"state": states, "next_state": states})
    if problem.structure.n_classes > 1:
        values = reordered(values, problem.dims, {"class": class_order(problem.draws(values))})
    return replace(
        trace, values={name: values[name].reshape(a.shape) for name, a in trace.values.items()}
    )
