"""The latent class search of Marivate et al., for observed or hidden states."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Literal, Self

import numpy as np

from treatwise.core.arrays import Floats, Seed
from treatwise.core.cohort import Cohort
from treatwise.core.draws import Draws
from treatwise.core.limits import AUTO_CLASSES
from treatwise.core.mixtures import take_classes
from treatwise.core.records import Gaps
from treatwise.inference.climbing import best_of, climb_classes, n_near_best
from treatwise.inference.counts import expected_counts
from treatwise.inference.estimator import Estimator
from treatwise.inference.labels import class_order, with_ordered_states
from treatwise.inference.maximisation import PseudoCounts
from treatwise.inference.observed_rewards import with_observed_rewards
from treatwise.inference.selection import cross_validate, manageable
from treatwise.inference.shortcut import dirichlet_draws
from treatwise.inference.starts import checked_start, starting_points
from treatwise.inference.structure import Emission, FirstState, Structure


class LatentClassEM(Estimator):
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
    n_classes_, class_scores_
        The number of classes and, with "auto", each candidate's held-out score.

    `Estimator` has the rest.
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
        max_classes: int = AUTO_CLASSES,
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
        self._begin(cohort)
        rng = np.random.default_rng(self.random_state)
        structure = Structure.from_settings(self.get_params() | {"n_classes": 1})
        n_classes = self.n_classes
        if n_classes == "auto":
            scores = cross_validate(structure, cohort, range(1, self.max_classes + 1), rng)
            n_classes, self.class_scores_ = scores.chosen, scores.to_frame()
        self.structure_ = structure = replace(structure, n_classes=n_classes)

        records = structure.records(cohort)
        pseudo = PseudoCounts.even(structure, cohort, self.smoothing)
        climb = partial(
            climb_classes, structure, pseudo=pseudo, max_iter=self.max_iter, tol=self.tol
        )
        sample = manageable(cohort, rng) if membership is None and start is None else cohort
        searched = records if sample is cohort else structure.records(sample)
        if start is None:
            search = climb(
                searched, starting_points(structure, searched, self.n_init, rng, membership)
            )
        else:
            search = climb(searched, checked_start(structure, records, start))
        # A large cohort is searched on a sample, and only the winner climbs on everyone.
        runs = search if sample is cohort else climb(records, best_of(search).parameters)

        fitted = with_ordered_states(structure, cohort, self._keep_best(runs))
        if membership is None and start is None:
            fitted = take_classes(fitted, class_order(fitted))
        self.draws_ = with_observed_rewards(replace(fitted, serial=None), cohort)
        self.n_classes_, self.n_best_ = n_classes, n_near_best(search)
        self._describe(expected_counts(records, fitted)[0])
        return self

    def dirichlet_draws(self, cohort: Cohort, n_draws: int = 1000, seed: Seed = 0) -> Draws:
        """The paper's shortcut to a posterior: Dirichlets from this fit's soft counts."""
        return dirichlet_draws(self.structure_, cohort, self.draws, n_draws, seed)
