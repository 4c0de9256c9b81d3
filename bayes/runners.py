"""Ways to run chains from given starts. Each returns variables with (chain, draw) in front."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from joblib import Parallel, delayed

from treatwise.bayes.gibbs import Chain
from treatwise.bayes.problem import Problem, Values
from treatwise.core.draws import DIMS
from treatwise.core.errors import InputError
from treatwise.inference.shortcut import dirichlet_draws

if TYPE_CHECKING:
    import xarray as xr

MOST_PATIENT_DRAWS = 5_000_000
"""Per-patient draws are kept only up to this many numbers; past it they are made on demand."""


@dataclass(frozen=True)
class Schedule:
    """Each chain discards `tune` draws and keeps `draws`; a Gibbs draw is `thin` sweeps."""

    draws: int
    tune: int
    thin: int
    cores: int = 1
    progress: bool = False


@dataclass(frozen=True, eq=False)
class Trace:
    values: Values
    stats: Values = field(default_factory=dict)

    @classmethod
    def of(cls, tree: "xr.DataTree", problem: Problem) -> Self:
        posterior, stats = tree["posterior"].to_dataset(), tree["sample_stats"].to_dataset()
        return cls(
            {name: posterior[name].to_numpy() for name in problem.dims if name in posterior},
            {str(name): stat.to_numpy() for name, stat in stats.items() if stat.ndim == 2},
        )

    def followed_by(self, later: Self, n_draws: int) -> Self:
        """`later`, which carried these chains on, after enough of their draws to make `n_draws`."""
        had, missing = self.n_draws, n_draws - later.n_draws
        kept = np.arange(missing) * had // missing

        def joined(own: Values, others: Values) -> Values:
            both = own.keys() & others.keys()
            return {n: np.hstack([own[n][:, kept], others[n]]) for n in own if n in both}

        return type(self)(joined(self.values, later.values), joined(self.stats, later.stats))

    @property
    def n_draws(self) -> int:
        return int(self.values["transition"].shape[1])

    def last(self, chain: int) -> Values:
        return {name: np.array(array[chain, -1]) for name, array in self.values.items()}


type Runner = Callable[[Problem, list[Values], Schedule, int], Trace]


def recorded(problem: Problem, n_draws: int) -> list[str]:
    large = n_draws * len(problem.records) > MOST_PATIENT_DRAWS
    return [name for name in problem.dims if not (large and name == "membership")]


def run_gibbs(problem: Problem, starts: list[Values], schedule: Schedule, seed: int) -> Trace:
    """The Gibbs step under `pm.sample`."""
    import pymc as pm
    import pytensor

    from treatwise.bayes.model import build_model
    from treatwise.bayes.step import ConjugateGibbs

    if schedule.cores > 1:
        # Compile once here, not once in each worker.
        Chain(problem, starts[0]).advance(1, True, np.random.default_rng(0))
    # PyTensor only copies values here, which is not worth compiling.
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        model = build_model(problem, transformed=False)
        tree = pm.sample(
            step=ConjugateGibbs(problem=problem, thin=schedule.thin, model=model),
            initvals=[_initial_values(model, start) for start in starts],
            var_names=recorded(problem, schedule.draws * len(starts)),
            blas_cores=None,
            **_settings(model, len(starts), schedule, seed),
        )
    return Trace.of(tree, problem)


def run_gibbs_alone(problem: Problem, starts: list[Values], schedule: Schedule, seed: int) -> Trace:
    """The same chains without `pm.sample`, for studies that make many fits."""
    shape = (len(starts), schedule.draws)
    names = recorded(problem, schedule.draws * len(starts))
    values = {name: np.empty((*shape, *starts[0][name].shape)) for name in names}
    log_likelihood = np.empty(shape)

    def run_chain(number: int, rng: np.random.Generator) -> None:
        rng.integers(2**30)  # as `pm.sample` does, so that both give the same draws
        chain = Chain(problem, starts[number])
        for _ in range(schedule.tune):
            chain.advance(schedule.thin, True, rng)
        for draw in range(schedule.draws):
            log_likelihood[number, draw] = chain.advance(schedule.thin, False, rng)
            for name, value in chain.values.items():
                if name in values:
                    values[name][number, draw] = value

    # The sweep releases the interpreter's lock, so threads are enough.
    Parallel(schedule.cores, require="sharedmem")(
        delayed(run_chain)(*each) for each in enumerate(np.random.default_rng(seed).spawn(shape[0]))
    )
    return Trace(values, {"log_likelihood": log_likelihood})


def run_nuts(problem: Problem, starts: list[Values], schedule: Schedule, seed: int) -> Trace:
    """nutpie's NUTS. It takes one start for all chains, and jitters it."""
    import pymc as pm

    from treatwise.bayes.model import build_model

    model = build_model(problem)
    longer = replace(schedule, draws=schedule.draws * schedule.thin)
    inside = {
        name: np.maximum(value, 1e-3) for name, value in starts[0].items() if "_mean" not in name
    }
    for name in inside.keys() - {"feature_sd", "score_sd", "row_strength"}:
        if inside[name].ndim:
            inside[name] /= inside[name].sum(axis=-1, keepdims=True)
    inside |= {name: 1.01 * inside[name] for name in inside.keys() & {"feature_sd", "score_sd"}}
    tree = pm.sample(
        nuts_sampler="nutpie",
        target_accept=0.9,
        initvals=_initial_values(model, starts[0] | inside),
        **_settings(model, len(starts), longer, seed),
    )
    return Trace.of(tree.isel(draw=slice(None, None, schedule.thin)), problem)


def run_shortcut(problem: Problem, starts: list[Values], schedule: Schedule, seed: int) -> Trace:
    """No chains at all: independent Dirichlets from the soft counts of the best EM fit."""
    if problem.structure.mixed:
        raise InputError(
            '`sampler = "em"` is for latent classes. Use "gibbs" for mixed membership.'
        )
    shape = (len(starts), schedule.draws)
    best = {
        name: np.broadcast_to(value, (*shape, *value.shape)) for name, value in starts[0].items()
    }
    estimate = problem.draws({name: value[0, :1] for name, value in best.items()})
    cohort = replace(problem.cohort, reward=None)
    draws = dirichlet_draws(problem.structure, cohort, estimate, math.prod(shape), seed)
    values = {name: value for name, value in best.items() if name in DIMS}
    return Trace(values | {"transition": draws.transition.reshape(best["transition"].shape)})


def _initial_values(model: Any, start: Values) -> Values:
    from treatwise.bayes.model import FREE

    return {rv.name: start[rv.name.removesuffix(FREE)] for rv in model.free_RVs}


def _settings(model: Any, n_chains: int, schedule: Schedule, seed: int) -> dict[str, Any]:
    return {
        "model": model,
        "draws": schedule.draws,
        "tune": schedule.tune,
        "chains": n_chains,
        "cores": schedule.cores,
        "random_seed": seed,
        "quiet": not schedule.progress,
        "compute_convergence_checks": False,
    }
