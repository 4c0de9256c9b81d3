"""From a cohort to its posterior: start well, sample, relabel, and go on until it has converged."""

import os
import sys
import warnings
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from treatwise.bayes.pacing import NEARLY_RHAT, first_thin, longer_thin, patience, seconds_per_sweep
from treatwise.bayes.posterior import Posterior
from treatwise.bayes.prior import Prior
from treatwise.bayes.problem import Problem
from treatwise.bayes.runners import Runner, Schedule, run_gibbs, run_nuts
from treatwise.bayes.starts import chain_starts, leaders_of
from treatwise.core.arrays import Floats, Seed
from treatwise.core.cohort import Cohort
from treatwise.core.errors import InputError
from treatwise.core.limits import AUTO_CLASSES
from treatwise.inference.selection import cross_validate
from treatwise.inference.structure import Structure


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
        A number, or "auto" to choose up to six by cross-validated likelihood.
    draws, chains, cores
        Kept draws in each chain, chains, and processes; by default all cores, where that pays.
    thin
        Sweeps per kept draw. By default the run repeats with more, within a budget, until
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
        n_classes = cross_validate(structure, cohort, range(1, AUTO_CLASSES + 1), rng).chosen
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
    per_thin = seconds_per_sweep(problem) * chains * (draws + tune) * (100 if nuts else 1)
    sweeps, restarted = thin or (1 if nuts else first_thin(problem, per_thin)), False
    earlier, n_kept = None, 0
    while True:
        slow = per_thin * sweeps > 2
        n_cores = cores or (min(os.cpu_count() or 1, chains) if slow else 1)
        if (hours := per_thin * sweeps / n_cores / 3600) > 0.5:
            warnings.warn(
                f"Sampling may take {hours:.1f} hours. Fewer classes or draws, or a longer `step`, "
                "would shorten it.",
                stacklevel=2,
            )
        schedule = Schedule(draws - n_kept, tune, sweeps, n_cores, slow and sys.stderr.isatty())
        trace = run(problem, starts, schedule, int(rng.integers(2**63)))
        if earlier is not None and n_kept:
            trace = earlier.followed_by(trace, draws)
        posterior = Posterior.of(problem, trace, sweeps)
        leaders = leaders_of(trace)
        if leaders != list(range(chains)) and not restarted:
            restarted = True
        else:
            sweeps = thin or longer_thin(
                sweeps, posterior.convergence, draws * chains, per_thin, patience(problem)
            )
            if sweeps == posterior.thin:
                return posterior
        # Chains that nearly agreed were past their warm-up, so their draws count, thinned to match.
        settled = leaders == list(range(chains)) and posterior.convergence.max_rhat < NEARLY_RHAT
        earlier, n_kept = trace, draws * posterior.thin // sweeps if settled else 0
        starts = [starts[leader] | trace.last(leader) for leader in leaders]
