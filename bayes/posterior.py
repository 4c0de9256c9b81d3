"""A sampled posterior: its PyMC model, its ArviZ tree and its `Draws`."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from treatwise.bayes.diagnostics import Convergence, convergence, label_free
from treatwise.bayes.problem import Problem, Values
from treatwise.bayes.runners import MOST_PATIENT_DRAWS, Trace
from treatwise.core.arrays import Floats, Seed
from treatwise.core.cohort import Cohort
from treatwise.core.conditioning import log_score, memberships
from treatwise.core.draws import Draws
from treatwise.core.errors import InputError
from treatwise.inference.labels import class_order, reordered, state_order
from treatwise.inference.observed_rewards import with_observed_rewards

if TYPE_CHECKING:
    import pymc as pm
    import xarray as xr


@dataclass(frozen=True, eq=False)
class Posterior:
    """Relabelled draws of one model. `thin` is the number of sweeps behind each."""

    problem: Problem
    trace: Trace
    convergence: Convergence
    thin: int

    @classmethod
    def of(cls, problem: Problem, trace: Trace, thin: int = 1) -> Self:
        """Relabel a trace, and diagnose it."""
        values = flattened(trace.values)
        states = state_order(problem.structure, problem.cohort, problem.draws(values))
        if states is not None:
            values = reordered(values, problem.dims, {"state": states, "next_state": states})
        if problem.structure.n_classes > 1:
            values = reordered(values, problem.dims, {"class": class_order(problem.draws(values))})
        values = {name: values[name].reshape(array.shape) for name, array in trace.values.items()}
        return cls(
            problem, Trace(values, trace.stats), convergence(label_free(problem, values)), thin
        )

    def with_samples(self, tree: "xr.DataTree") -> Self:
        """The posterior that `pm.sample` drew from an extended `model`, ready for `plan`."""
        trace = Trace.of(tree, self.problem)
        if missing := self.problem.dims.keys() - trace.values.keys() - {"membership"}:
            raise InputError(f"The samples lack {sorted(missing)}. Sample a copy of `model`.")
        return self.of(self.problem, trace)

    def __repr__(self) -> str:
        return (
            f"Posterior({self.draws!r}, max R-hat {self.convergence.max_rhat:.3f}, "
            f"min ESS {self.convergence.min_ess:.0f})"
        )

    @property
    def cohort(self) -> Cohort:
        return self.problem.cohort

    @property
    def converged(self) -> bool:
        return self.convergence.reached

    @cached_property
    def model(self) -> "pm.Model":
        """The model, ready for NUTS. Extend a copy, `pm.sample` it, and see `with_samples`."""
        from treatwise.bayes.model import build_model

        return build_model(self.problem)

    @cached_property
    def draws(self) -> Draws:
        """Every draw, chain after chain."""
        n_chains, n_draws = self.trace.values["transition"].shape[:2]
        draws = self.problem.draws(flattened(self.trace.values))
        draws = replace(draws, chain=np.arange(n_chains).repeat(n_draws))
        return with_observed_rewards(draws, self.cohort)

    @cached_property
    def idata(self) -> "xr.DataTree":
        """The tree that ArviZ reads. Small cohorts have a `log_likelihood` group from the start."""
        import xarray as xr

        stats = {name: (("chain", "draw"), stat) for name, stat in self.trace.stats.items()}
        posterior = labelled(self.problem, self.trace.values)
        groups = {"posterior": posterior, "sample_stats": xr.Dataset(stats, _front(posterior))}
        if len(self.draws) * len(self.cohort) <= MOST_PATIENT_DRAWS:
            groups["log_likelihood"] = self.log_likelihood()
        return xr.DataTree.from_dict(groups)

    @cached_property
    def membership(self) -> Floats:
        """Each patient's class probabilities, or their mean mixed membership: (patient, class)."""
        if "membership" in self.trace.values:
            return np.asarray(self.trace.values["membership"].mean(axis=(0, 1)))
        return memberships(self.draws.thinned(200), self.cohort)

    def log_likelihood(self) -> "xr.Dataset":
        """Of each patient's later visits, given their covariates and first visit, for `az.loo`."""
        import xarray as xr

        front = self.trace.values["transition"].shape[:2]
        scores = log_score(self.draws, self.cohort).reshape(*front, -1)
        coords = {"chain": np.arange(front[0]), "draw": np.arange(front[1])}
        return xr.Dataset(
            {"visits": (("chain", "draw", "patient"), scores)},
            coords | {"patient": np.asarray(self.cohort.patients)},
        )

    def predictive(self, n_draws: int = 100, seed: Seed = 0) -> "xr.DataTree":
        """Add the `prior`, `prior_predictive`, `posterior_predictive` and `observed_data` groups.

        Each draw replays the cohort's visits and treatments with new outcomes. Returns `idata`.
        """
        from treatwise.bayes.predictive import predictive_groups

        for name, group in predictive_groups(self, n_draws, np.random.default_rng(seed)).items():
            self.idata[name] = group
        return self.idata


def flattened(values: Values) -> Values:
    """Join the chain and draw axes."""
    return {name: array.reshape(-1, *array.shape[2:]) for name, array in values.items()}


def labelled(problem: Problem, values: Values) -> "xr.Dataset":
    """Name the axes of (chain, draw, ...) variables."""
    import xarray as xr

    variables = {name: (("chain", "draw", *problem.dims[name]), a) for name, a in values.items()}
    used = {dim for dims, _ in variables.values() for dim in dims}
    n_chains, n_draws = values["transition"].shape[:2]
    coords = {"chain": np.arange(n_chains), "draw": np.arange(n_draws)} | problem.coords
    return xr.Dataset(variables, {dim: labels for dim, labels in coords.items() if dim in used})


def _front(dataset: "xr.Dataset") -> dict[str, "xr.DataArray"]:
    return {dim: dataset[dim] for dim in ("chain", "draw")}
