"""One hidden Markov model for everyone, or one for each patient: the baselines of Gong (2019)."""

from dataclasses import replace
from typing import Self

import numpy as np

from treatwise.core.arrays import Floats, Ints, Seed
from treatwise.core.cohort import Cohort
from treatwise.core.draws import Draws
from treatwise.core.errors import InputError
from treatwise.core.filtering import Mixture, smooth_records
from treatwise.core.mixtures import take_classes
from treatwise.inference.climbing import climb
from treatwise.inference.counts import Counts
from treatwise.inference.estimator import Estimator
from treatwise.inference.labels import with_ordered_states
from treatwise.inference.latent_class import LatentClassEM
from treatwise.inference.maximisation import PseudoCounts, maximise
from treatwise.inference.structure import Emission, Structure


class BaumWelch(Estimator):
    """A hidden Markov model with a transition matrix for each treatment (B.2.4).

    Parameters
    ----------
    per_patient
        Go on from the pooled fit to fit each patient's record alone. A short record is overfitted
        so badly that the pooled fit is nearer the truth; this is a baseline to compare with.
    n_states, emission, smoothing, n_init, max_iter, tol
        As in `LatentClassEM`.

    Attributes
    ----------
    draws
        The pooled fit, which is all that is known of a new patient.
    patient_draws_
        With `per_patient`, one draw for each patient. The account of the fit is then theirs.

    `Estimator` has the rest.
    """

    def __init__(
        self,
        *,
        per_patient: bool = False,
        n_states: int | None = None,
        emission: Emission = "bands",
        smoothing: float = 1e-4,
        n_init: int = 5,
        max_iter: int = 2000,
        tol: float = 1e-7,
        random_state: Seed = None,
    ) -> None:
        self.per_patient = per_patient
        self.n_states = n_states
        self.emission = emission
        self.smoothing = smoothing
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

    def fit(self, cohort: Cohort, y: None = None, *, start: Draws | None = None) -> Self:
        """Fit from random starts, or else from `start`."""
        self._begin(cohort)
        settings = self.get_params()
        if settings.pop("per_patient") and self.emission != "bands":
            raise InputError("A model for each patient needs emissions of bands, not scores.")
        pooled = LatentClassEM(1, hidden=True, covariates=False, **settings)
        pooled.fit(cohort, start=start)
        for name, value in vars(pooled).items():
            if name.endswith("_"):
                setattr(self, name, value)
        if self.per_patient:
            self.patient_draws_ = self._fit_each(pooled.structure_, cohort)
        return self

    def _fit_each(self, structure: Structure, cohort: Cohort) -> Draws:
        """All patients climb in one pass of the kernel, each as a class that nobody shares."""
        n_patients, pooled, records = len(cohort), self.draws_, structure.records(cohort)
        each = replace(structure, n_classes=n_patients, emission_by_class=True)
        own = Mixture(np.arange(n_patients), np.ones((n_patients, 1)))
        totals = np.ones((1, n_patients, 1))
        # A row that the record never reaches keeps the pooled values.
        pseudo = PseudoCounts(
            self.smoothing * pooled.transition[0, 0],
            self.smoothing * pooled.band_probability[0, 0],
            self.smoothing / len(pooled.states),
        )

        def step(draws: Draws, numbers: Ints) -> tuple[Draws, Floats, Floats]:
            result = smooth_records(
                records.stretches.lanes, records.bases(draws), own, totals[..., 0]
            )
            log_likelihood = result.log_likelihood.sum(axis=1)
            counts = Counts.of(records, draws, totals, result.counts)
            objective = log_likelihood + pseudo.log_prior(each, draws)
            return maximise(each, records, counts, pseudo), log_likelihood, objective

        start = take_classes(pooled, np.zeros(n_patients, int))
        start = replace(start, weight=start.weight / n_patients)
        fitted = self._keep_best(climb(step, start, self.max_iter, self.tol * n_patients))
        arrays = {
            name: getattr(fitted, name).swapaxes(0, 1)
            for name in ("start", "transition", "emission")
        }
        alone = structure.draws(records.cohort, weight=np.ones((n_patients, 1)), **arrays)
        return with_ordered_states(structure, cohort, alone)
