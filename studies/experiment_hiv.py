"""The study of Marivate et al. (2014), on a simulated cohort of the size and shape of theirs.

We do not have their EuResist records. Here three classes are planted, and so is the reversal that
they found: the second policy suits the largest class, and the first suits the others.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from treatwise.core.arrays import Floats, Ints, choose, dirichlet, normalised
from treatwise.core.cohort import Cohort
from treatwise.core.conditioning import condition, log_score
from treatwise.core.covariates import CovariateSchema
from treatwise.core.draws import Draws
from treatwise.core.rewards import Rewards
from treatwise.core.simulation import simulate
from treatwise.inference.latent_class import LatentClassEM
from treatwise.inference.structure import Structure
from treatwise.robust.forecasting import forecast
from treatwise.robust.graphs import by_band
from treatwise.studies.experiment_tools import posterior_of
from treatwise.studies.held_out import interval_loss
from treatwise.studies.runner import SimulationStudy

LOADS = {"under 50": 1.4, "50-100": 1.85, "100-1K": 2.5, "1K-100K": 4.0, "over 100K": 5.3}
"""Bands of viral load in copies/mL, and the log10 load that each stands for."""
FEATURES = ("viral load", "CD4 count", "CD4 share", "age", "earlier treatments")
CLASS_WEIGHTS = np.array([0.62, 0.24, 0.14])
N_THERAPIES, MONTHS, LEVEL = 10, 24, 0.8
POLICIES = {"policy 1": (0, 1), "policy 2": (2, 3)}
"""The therapy of each stage. A patient enters the second stage when their therapy is changed."""
REWARDS = Rewards(utility=[-load for load in LOADS.values()] * 2)
PAPER, POSTERIOR, TRUTH = "LSU, 3 classes", "posterior, 3 classes", "true model"

type Rows = list[dict[str, Any]]


@dataclass(frozen=True, eq=False)
class Trial:
    """`followers` are new patients on each policy; `shown` have only a first visit, at 50-100."""

    truth: Draws
    training: Cohort
    followers: dict[str, Cohort]
    shown: Cohort


def study(quick: bool, seed: int) -> SimulationStudy:
    methods: dict[str, Any] = {
        f"LSU, {n} {'class' if n == 1 else 'classes'}": partial(_lsu, n)
        for n in ((1, 3) if quick else range(1, 7))
    }
    methods |= {POSTERIOR: _posterior, TRUTH: _truth}
    sizes, replicates = [300 if quick else 6552], 1 if quick else 3
    return SimulationStudy({"simulated HIV": _trial}, sizes, methods, replicates, seed)


def _world(rng: np.random.Generator) -> Draws:
    """Each month the load drifts, by class and therapy; the higher it is, the likelier a change."""
    n_loads = len(LOADS)
    drift = np.array([[-0.3], [0.0], [0.1]]) + rng.normal(0, 0.15, (3, N_THERAPIES))
    drift[:, POLICIES["policy 1"]] = np.array([[-0.1], [-0.35], [-0.3]])
    drift[:, POLICIES["policy 2"]] = np.array([[-0.6], [0.15], [0.25]])
    distance = np.arange(n_loads) - np.arange(n_loads)[:, None] - drift[..., None, None]
    loads = dirichlet(rng, 0.1 + 200 * normalised(np.exp(-2 * np.abs(distance))))
    change = np.linspace(0.01, 0.09, n_loads)[:, None]
    states = tuple(f"{load}, stage {stage}" for stage in (1, 2) for load in LOADS)
    first = np.concatenate([[0.2, 0.15, 0.2, 0.3, 0.15], np.zeros(n_loads)])
    return Draws(
        states=states,
        bands=states,
        treatments=tuple(f"therapy {number + 1}" for number in range(N_THERAPIES)),
        covariates=CovariateSchema(FEATURES),
        weight=CLASS_WEIGHTS[None],
        start=np.tile(first, (1, 3, 1)),
        transition=np.block([[(1 - change) * loads, change * loads], [0 * loads, loads]])[None],
        feature_mean=rng.normal(0, 0.7, (1, 3, len(FEATURES))),
        feature_sd=np.ones((1, 3, len(FEATURES))),
    )


def _trial(size: int, rng: np.random.Generator) -> Trial:
    truth = _world(rng)

    def treated(therapies: Ints) -> Cohort:
        def prescribe(visit: int, bands: Ints, given: Ints, rng: np.random.Generator) -> Ints:
            return therapies[np.arange(len(therapies)), bands // len(LOADS)]

        return simulate(truth, len(therapies), MONTHS + 1, prescriber=prescribe, seed=rng).cohort

    popularity = normalised(1 / np.arange(2.0, 2 + N_THERAPIES))
    training = treated(choose(rng, np.tile(popularity, (size, 2, 1))))
    followers = {name: treated(np.tile(pair, (100, 1))) for name, pair in POLICIES.items()}
    newcomers = treated(np.zeros((3000, 2), int)).until(0)
    return Trial(truth, training, followers, newcomers[newcomers.outcome == 1][:200])


def _lsu(n_classes: int, trial: Trial, rng: np.random.Generator) -> Rows:
    fit = LatentClassEM(n_classes, smoothing=1, n_init=5, tol=1e-5, random_state=rng)
    return _assess(fit.fit(trial.training).dirichlet_draws(trial.training, 400, rng), trial)


def _posterior(trial: Trial, rng: np.random.Generator) -> Rows:
    return _assess(posterior_of(trial.training, Structure(n_classes=3), rng).draws, trial)


def _truth(trial: Trial, rng: np.random.Generator) -> Rows:
    return _assess(trial.truth, trial)


def _assess(draws: Draws, trial: Trial) -> Rows:
    """One row of validation for each policy and, with three classes, one for each patient shown."""
    rows: Rows = []
    in_largest = condition(draws, trial.shown).class_probability[..., 0].mean(axis=0)
    for name, cohort in trial.followers.items():
        therapies = np.array(draws.treatments)[np.repeat(POLICIES[name], len(LOADS))]
        policy = by_band(draws, dict(zip(draws.bands, therapies, strict=True)), MONTHS)
        common = {"classes": draws.n_classes, "policy": name}

        def ranges(patients: Cohort, policy: Any = policy) -> Floats:
            table = forecast(policy, draws, REWARDS, patients.until(0), LEVEL).table
            return table[["outcome_low", "outcome_high"]].to_numpy().T

        low, high = ranges(cohort)
        months = cohort.outcome.reshape(len(cohort), -1)[:, 1:]
        actual = np.array(REWARDS.utility)[months].sum(axis=1)
        validation = {
            "log_score": log_score(draws.mean(), cohort).mean(),
            "interval_loss": interval_loss(low, high, actual, 1 - LEVEL).mean(),
            "coverage": ((low <= actual) & (actual <= high)).mean(),
        }
        rows.append(common | validation)
        if draws.n_classes == 3:
            rows += [
                common | {"in_largest": share, "low": low, "high": high}
                for share, low, high in zip(in_largest, *ranges(trial.shown), strict=True)
            ]
    return rows
