"""Gong (2019, figure 3.2): how near each estimator comes to each patient's own matrices."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from treatwise.core.arrays import Floats
from treatwise.core.covariates import Covariates, CovariateSchema
from treatwise.core.draws import Draws
from treatwise.core.simulation import Simulated
from treatwise.inference.baum_welch import BaumWelch
from treatwise.inference.collaborative import CollaborativeEM
from treatwise.inference.fine_tuning import fine_tune, mean_transitions, personal
from treatwise.inference.neighbours import BANDWIDTH
from treatwise.studies import depression
from treatwise.studies.experiment_tools import MIXED, posterior_of
from treatwise.studies.runner import Method, SimulationStudy

SETTINGS = ((125, 3), (5, 3), (25, 3), (625, 3), (125, 2), (125, 4), (125, 5))
"""Zeta squared, and the number of states."""
POSTERIOR, POOLED, PER_PATIENT = "posterior mean", "one HMM for all", "an HMM for each patient"

type Rows = list[dict[str, Any]]
type Matrices = tuple[Floats, Floats]
"""Transitions under treatment I, and emissions: for each patient, or one for all."""


@dataclass(frozen=True, eq=False)
class Trial:
    structure: float
    truth: Draws
    training: Simulated
    new: Simulated

    def scored(self, training: Matrices, new: Matrices) -> Rows:
        return [
            {
                "structure": self.structure,
                "states": len(self.truth.states),
                "stage": stage,
                "transition_error": depression.distances(
                    transition, patients.membership, self.truth.transition[0, :, 0]
                ).mean(),
                "emission_error": depression.distances(
                    emission, patients.membership, self.truth.band_probability[0]
                ).mean(),
            }
            for stage, patients, (transition, emission) in [
                ("learning", self.training, training),
                ("fine-tuning", self.new, new),
            ]
        ]


def study(quick: bool, seed: int) -> SimulationStudy:
    worlds = {
        f"structure {structure}, {n_states} states": partial(_trial, structure, n_states)
        for structure, n_states in ((SETTINGS[0], SETTINGS[4]) if quick else SETTINGS)
    }
    methods: dict[str, Method] = {
        POSTERIOR: _posterior,
        "POCM, penalty chosen": partial(_pocm, "auto"),
        "POCM, no penalty": partial(_pocm, 0.0),
        "POCM, oracle-assisted": _oracle_assisted,
        POOLED: _pooled,
        PER_PATIENT: _per_patient,
    }
    return SimulationStudy(worlds, [40 if quick else 800], methods, 1 if quick else 2, seed)


def _trial(structure: float, n_states: int, size: int, rng: np.random.Generator) -> Trial:
    usual, both = depression.world(None, n_states=n_states), depression.world(n_states=n_states)
    training = depression.patients(size, structure, truth=usual, seed=rng)
    new = depression.patients(size // 4, structure, truth=both, periods=(10, 10), seed=rng)
    return Trial(structure, usual, training, new)


def _matrices(own: Draws) -> Matrices:
    return own.transition[:, 0, 0], own.band_probability[:, 0]


def _pooled(trial: Trial, rng: np.random.Generator) -> Rows:
    everyone = _matrices(BaumWelch(random_state=rng).fit(trial.training.cohort).draws)
    return trial.scored(everyone, everyone)


def _per_patient(trial: Trial, rng: np.random.Generator) -> Rows:
    estimator = BaumWelch(per_patient=True, tol=1e-6, random_state=rng)
    cohorts = trial.training.cohort, trial.new.cohort
    return trial.scored(*(_matrices(estimator.fit(cohort).patient_draws_) for cohort in cohorts))


def _pocm(similarity: Any, trial: Trial, rng: np.random.Generator, graph: Any = None) -> Rows:
    fit = CollaborativeEM(similarity=similarity, n_init=1, random_state=rng)
    fit.fit(trial.training.cohort, graph=graph)
    tuned = fine_tune(depression.with_treatment_two(fit.draws), trial.new.cohort)
    shares = fit.membership_, tuned.estimate.to_numpy()
    return trial.scored(*(_matrices(personal(fit.draws, each)) for each in shares))


def _oracle_assisted(trial: Trial, rng: np.random.Generator) -> Rows:
    """POCM with the covariates of B.5.3, whose covariance is the true memberships' correlation.

    The thesis gives neither their number, nor their noise, nor its penalty; these are our choices.
    """
    membership = trial.training.membership
    centred = membership - membership.mean(axis=1, keepdims=True)
    leaked = centred / np.linalg.norm(centred, axis=1, keepdims=True) @ rng.normal(size=(3, 20))
    leaked += rng.normal(0, 0.1, leaked.shape)
    schema = CovariateSchema(tuple(f"z{number}" for number in range(leaked.shape[1])))
    covariates = replace(Covariates.unknown(len(leaked), schema), numeric=leaked)
    training = replace(trial.training, cohort=replace(trial.training.cohort, covariates=covariates))
    graph = np.exp(-cdist(leaked, leaked, "sqeuclidean") / BANDWIDTH)
    return _pocm(0.1, replace(trial, training=training), rng, graph)


def _posterior(trial: Trial, rng: np.random.Generator) -> Rows:
    posterior = posterior_of(trial.training.cohort, MIXED, rng)
    draws, shares = posterior.draws, np.concatenate(posterior.trace.values["membership"])
    tuned = fine_tune(depression.with_treatment_two(draws), trial.new.cohort, n_draws=200, seed=rng)
    emission = draws.band_probability.mean(axis=(0, 1))
    return trial.scored(
        (mean_transitions(draws, shares)[:, 0], emission), (tuned.transitions[:, 0], emission)
    )
