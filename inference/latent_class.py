"""The latent class search of Marivate et al., for observed or hidden states."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from treatwise.core.arrays import Floats, Ints, Seed
from treatwise.core.cohort import Cohort
from treatwise.core.conditioning import log_score, memberships
from treatwise.core.draws import Draws
from treatwise.core.mixtures import take_classes
from treatwise.core.records import Gaps
from treatwise.inference.climbing import best_of, climb_classes
from treatwise.inference.labels import class_order, with_ordered_states
from treatwise.inference.maximisation import PseudoCounts
from treatwise.inference.observed_rewards import with_observed_rewards
from treatwise.inference.selection import cross_validate
from treatwise.inference.shortcut import dirichlet_draws
from treatwise.inference.starts import starting_points
from treatwise.inference.structure import Emission, FirstState, Structure


class LatentClassEM(BaseEstimator):
    """Classes of patients who share dynamics (Marivate et al., eq. 4-5).

    With `hidden` it is a mixture of hidden Markov models, and with one class, Baum-Welch.

    Parameters
    ----------
    n_classes
        A number, or "auto" to choose up to `max_classes` by cross-validated likelihood.
    hidden, n_states, emission, emission_by_class, first_state, gaps, covariates, impossible, \
absorbing
        The shape of the model; see `Structure`.
    smoothing
        Pseudo-counts per row of probabilities. The default only keeps them above zero.
    n_init, max_iter, tol
        Each of `n_init` random starts stops when its objective gains less than `tol` per patient.

    Attributes
    ----------
    draws
        The fit as one draw, which `plan` and `forecast` accept.
    log_likelihood_, objective_, n_iter_
        Of the best start. `objective_` includes the smoothing, and has each iteration's value.
    converged_, ending_
        Whether it met `tol`, and why it stopped: "tolerance", "max_iter" or "objective fell".
    n_best_
        How many starts came within 0.01 of the best. If only one did, try more.
    class_scores_
        With "auto", each candidate's held-out score.
    """

    def __init__(
        self,
        n_classes: int | Literal["auto"] = 2,
        *,
        hidden: bool = False,
        n_states: int | None = None,
        emission: Emission = "bands",
        emission_by_class: bool = False,
        first_state: FirstState = "class",
        gaps: Gaps = "sum",
        covariates: bool = True,
        impossible: Sequence[Sequence[str]] = (),
        absorbing: Sequence[str] = (),
        max_classes: int = 4,
        smoothing: float = 1e-4,
        n_init: int = 20,
        max_iter: int = 500,
        tol: float = 1e-8,
        random_state: Seed = None,
    ) -> None:
        self.n_classes = n_classes
        self.hidden = hidden
        self.n_states = n_states
        self.emission = emission
        self.emission_by_class = emission_by_class
        self.first_state = first_state
        self.gaps = gaps
        self.covariates = covariates
        self.impossible = impossible
        self.absorbing = absorbing
        self.max_classes = max_classes
        self.smoothing = smoothing
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

    def fit(
        self,
        cohort: Cohort,
        y: None = None,
        *,
        membership: Floats | None = None,
        start: Draws | None = None,
    ) -> Self:
        """Fit from random starts, or else from a `membership` (patient, class) or a `start`."""
        rng = np.random.default_rng(self.random_state)
        structure = Structure.from_settings(self.get_params() | {"n_classes": 1})
        n_classes = self.n_classes
        if n_classes == "auto":
            scores = cross_validate(structure, cohort, range(1, self.max_classes + 1), rng)
            n_classes, self.class_scores_ = scores.chosen, scores.to_frame()
        self.structure_ = structure = replace(structure, n_classes=n_classes)

        records = structure.records(cohort)
        pseudo = PseudoCounts.even(structure, cohort, self.smoothing)
        starts = start or starting_points(structure, records, self.n_init, rng, membership)
        runs = climb_classes(
            structure, records, starts, pseudo, max_iter=self.max_iter, tol=self.tol
        )
        best = best_of(runs)
        best.warn_unless_converged()

        fitted = with_ordered_states(structure, cohort, best.parameters)
        if membership is None and start is None:
            fitted = take_classes(fitted, class_order(fitted))
        self.draws_ = with_observed_rewards(replace(fitted, serial=None), cohort)
        self.n_classes_, self.log_likelihood_ = n_classes, best.log_likelihood
        self.objective_, self.n_iter_ = np.array(best.objective), len(best.objective) - 1
        self.ending_, self.converged_ = best.ending, best.ending == "tolerance"
        self.n_best_ = sum(run.objective[-1] > best.objective[-1] - 0.01 for run in runs)
        return self

    @property
    def draws(self) -> Draws:
        check_is_fitted(self)
        return self.draws_

    def predict_proba(self, cohort: Cohort) -> Floats:
        """Each patient's class probabilities, given their covariates and visits."""
        return memberships(self.draws, cohort)

    def predict(self, cohort: Cohort) -> Ints:
        """The position of each patient's most likely class."""
        return self.predict_proba(cohort).argmax(axis=1)

    def score_samples(self, cohort: Cohort) -> Floats:
        """Log-probability of each patient's later bands, given their covariates and first visit."""
        return log_score(self.draws, cohort)[0]

    def score(self, cohort: Cohort, y: None = None) -> float:
        """The mean of `score_samples`."""
        return float(self.score_samples(cohort).mean())

    def dirichlet_draws(self, cohort: Cohort, n_draws: int = 1000, seed: Seed = 0) -> Draws:
        """The paper's shortcut to a posterior: Dirichlets from this fit's soft counts."""
        return dirichlet_draws(self.structure_, cohort, self.draws, n_draws, seed)
