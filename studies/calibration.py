"""Does uncertainty reach the decision intact? Analyse cohorts from worlds whose truth is known."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator

from treatwise.bayes.runners import run_gibbs_alone
from treatwise.core.cohort import Cohort
from treatwise.core.draws import Draws
from treatwise.core.simulation import simulate
from treatwise.core.study import Study
from treatwise.inference.latent_class import LatentClassEM
from treatwise.robust.evaluation import values
from treatwise.robust.forecasting import forecast
from treatwise.robust.planning import plan
from treatwise.robust.policy import Policy
from treatwise.studies.calibration_worlds import KINDS, trial
from treatwise.studies.decision import Decision, Settings, decide
from treatwise.studies.fitting import fit_study
from treatwise.studies.runner import SimulationStudy

HORIZON, UTILITY, LEVEL = 12, (1.0, 0.6, 0.2), 0.8
N_NEW_PATIENTS = 60
REGRET_SIZES = (60, 2000)


def calibration_study(
    sizes: Sequence[int] = (60, 100, 200, 2000), replicates: int = 45, seed: int = 0, **model: Any
) -> SimulationStudy:
    """Every kind of world in `KINDS`, with any `[model]` keys. See `judged` for the rows."""
    worlds = {kind: partial(trial, kind) for kind in KINDS}
    return SimulationStudy(worlds, sizes, {"treatwise": partial(judged, **model)}, replicates, seed)


def judged(
    simulated: tuple[Draws, Cohort], rng: Generator, **model: Any
) -> dict[str, float | bool | str]:
    """Analyse a cohort, and hold what was said against its world.

    coverage          the share of new patients' outcomes within their 80% ranges
    advised_short     whether the advised policy's true value is below its stated 10th percentile
    adaptive_short    the same of the adaptive policy, advised or not
    regret            of planning for the mean, against planning with the world known; beside it,
                      `plug_in_regret` and `plug_in_short` of taking the EM estimate as true
    """
    world, cohort = simulated
    study = Study.checked(
        {
            "data": {"file": "simulated", "patient": "id", "time": "month", "outcome": "state"},
            "states": {"names": cohort.states},
            "model": {"seed": int(rng.integers(2**31)), "cores": 1, **model},
            "decision": {"horizon": HORIZON, "steps_per_year": 12, "utility": UTILITY},
        }
    )
    fit = fit_study(cohort, study, run=run_gibbs_alone)
    decision = decide(cohort, fit.draws, study.rewards(), Settings.of(study), pairings=fit.pairings)
    policies = [decision.advised, decision.policy]
    stated = np.quantile(
        values(policies, decision.draws, decision.rewards, decision.population), 0.1, axis=1
    )
    advised_short, adaptive_short = (_true_values(policies, world, decision) < stated).tolist()
    row: dict[str, float | bool | str] = {
        "classes": fit.described.n_classes,
        "periods": len(fit.draws.breaks) + 1,
        "converged": fit.converged,
        "leader": decision.leader,
        "clear": decision.clear,
        "personalise": decision.personalise,
        "coverage": _coverage(world, decision, rng),
        "advised_short": advised_short,
        "adaptive_short": adaptive_short,
    }
    return row | _regrets(world, decision, rng) if len(cohort) in REGRET_SIZES else row


def _true_values(policies: list[Policy], world: Draws, decision: Decision) -> np.ndarray:
    return values(policies, world, decision.rewards, decision.population)[:, 0]


def _coverage(world: Draws, decision: Decision, rng: Generator) -> float:
    """Returns are discrete, so a tie counts by the share of its ranks within the range."""
    newcomers = simulate(world, N_NEW_PATIENTS, 1, seed=rng).cohort
    newcomers = replace(newcomers, treatment=np.full_like(newcomers.treatment, -1))

    def returns(draws: Draws) -> np.ndarray:
        seed = int(rng.integers(2**31))
        made = forecast(
            decision.advised, draws, decision.rewards, newcomers, returns=True, seed=seed
        )
        return np.asarray(made.returns)

    tail, covered = (1 - LEVEL) / 2, []
    for told, real in zip(np.sort(returns(decision.draws)), returns(world), strict=True):
        low = np.searchsorted(told, real - 1e-9) / len(told)
        width = np.maximum(np.searchsorted(told, real + 1e-9) / len(told) - low, 1e-12)
        covered.append(((1 - tail - low) / width).clip(0, 1) - ((tail - low) / width).clip(0, 1))
    return float(np.mean(covered))


def _regrets(world: Draws, decision: Decision, rng: Generator) -> dict[str, float | bool | str]:
    with warnings.catch_warnings(action="ignore"):
        estimate = LatentClassEM("auto", random_state=rng).fit(decision.cohort).draws
    rewards, population = decision.rewards, decision.population
    planned = partial(plan, rewards=rewards, horizon=HORIZON, risk=None, cohort=population)
    ours, plug_in = (planned(fit, limits=decision.limits) for fit in (decision.all_draws, estimate))
    best = planned(world, limits=Settings(HORIZON).limits(world.bands, world.treatments))
    of_best, of_ours, of_plug_in = _true_values([best, ours, plug_in], world, decision).tolist()
    return {
        "regret": of_best - of_ours,
        "plug_in_regret": of_best - of_plug_in,
        "plug_in_short": bool(of_plug_in < _true_values([plug_in], estimate, decision)[0]),
    }
