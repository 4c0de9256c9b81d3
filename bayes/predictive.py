"""Replicated cohorts, from the prior and from the posterior."""

from typing import TYPE_CHECKING

import numpy as np
import pymc as pm
import xarray as xr

from treatwise.bayes.posterior import labelled
from treatwise.bayes.problem import Problem, Values
from treatwise.core.arrays import Ints
from treatwise.core.cohort import Cohort
from treatwise.core.draws import Draws
from treatwise.core.simulation import simulate

if TYPE_CHECKING:
    from treatwise.bayes.posterior import Posterior


def prior_values(
    problem: Problem, model: pm.Model, n_draws: int, rng: np.random.Generator
) -> Values:
    """Draws of the population's variables from the prior of `model`."""
    names = [name for name in problem.dims if name != "membership"]
    drawn = pm.draw([model[name] for name in names], n_draws, random_seed=rng, mode="FAST_COMPILE")
    return {
        name: np.reshape(
            value, (n_draws, *(len(problem.coords[dim]) for dim in problem.dims[name]))
        )
        for name, value in zip(names, drawn, strict=True)
    }


def predictive_groups(
    posterior: "Posterior", n_draws: int, rng: np.random.Generator
) -> dict[str, xr.Dataset]:
    problem, cohort = posterior.problem, posterior.cohort
    prior = prior_values(problem, posterior.model, n_draws, rng)
    seen = cohort.outcome >= 0
    patient = np.arange(len(cohort)).repeat(cohort.lengths)[seen]
    step = np.flatnonzero(seen) - cohort.offsets[patient]
    coords = {
        "visit": np.arange(len(step)),
        "patient": ("visit", np.asarray(cohort.patients)[patient]),
        "step": ("visit", step),
    }

    def replicated(draws: Draws) -> xr.Dataset:
        bands = [_replay(draws[d], cohort, rng)[patient, step] for d in range(len(draws))]
        front = {"chain": [0], "draw": np.arange(len(draws))}
        return xr.Dataset({"visits": (("chain", "draw", "visit"), [bands])}, coords | front)

    return {
        "prior": labelled(problem, {name: value[None] for name, value in prior.items()}),
        "prior_predictive": replicated(problem.draws(prior)),
        "posterior_predictive": replicated(posterior.draws.thinned(n_draws)),
        "observed_data": xr.Dataset({"visits": ("visit", cohort.outcome[seen])}, coords),
    }


def _replay(world: Draws, cohort: Cohort, rng: np.random.Generator) -> Ints:
    """Bands (patient, step) of new patients who get the cohort's treatments."""

    def as_recorded(step: int, *_: object) -> Ints:
        return cohort.treatment[np.minimum(cohort.offsets[:-1] + step, cohort.offsets[1:] - 1)]

    n_steps = int(cohort.lengths.max())
    simulated = simulate(world, len(cohort), n_steps, prescriber=as_recorded, seed=rng)
    return simulated.cohort.outcome.reshape(len(cohort), n_steps)
