"""The partially observable collaborative model (POCM) of Gong (2019, chapter 3)."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from treatwise.core.arrays import Floats, Seed
from treatwise.core.cohort import Cohort
from treatwise.core.errors import InputError
from treatwise.core.mixtures import take_classes
from treatwise.core.records import Records
from treatwise.inference.blending import Blend, climb_blend
from treatwise.inference.climbing import Run
from treatwise.inference.estimator import Estimator
from treatwise.inference.labels import with_ordered_states
from treatwise.inference.matching import matched_population
from treatwise.inference.maximisation import PseudoCounts
from treatwise.inference.neighbours import Neighbours, profiles
from treatwise.inference.observed_rewards import with_observed_rewards
from treatwise.inference.starts import checked_membership, clustered, random_starts, starting_points
from treatwise.inference.structure import Emission, Structure

SIMILARITIES = (30.0, 10.0, 3.0, 1.0, 0.3, 0.1, 0.03, 0.01, 0.0)
"""The penalties that "auto" tries in turn, until three in a row fail to beat an earlier one."""


class CollaborativeEM(Estimator):
    """Each patient follows their own average of a few bases, at every step (eq. 3.2).

    The bases are not identified: others span the same patients equally well. Read
    `patient_transitions_`, not the bases or the memberships alone.

    Parameters
    ----------
    similarity
        The penalty on differences between neighbours' memberships, the thesis's mu. "auto" takes
        the one that best predicts the last third of each record from the rest.
    n_neighbours
        How many of the patients with the nearest covariates are a patient's neighbours.
    hidden, n_states, emission, first_state, covariates, impossible, absorbing
        The shape of the model; see `Structure`.
    emission_by_basis
        Each basis has its own chances of each band, and patients blend those too.
    smoothing
        Pseudo-counts per row of probabilities. The default only keeps them above zero.
    n_init, max_iter, tol
        The first start comes from k-means on covariates and records, and the others are random.
        Each stops when its objective gains less than `tol` per patient.

    Attributes
    ----------
    membership_
        (patient, basis): the shares of the patients that were fitted.
    similarity_, similarity_scores_
        The penalty used and, with "auto", the held-out log score of each one tried.
    draws
        The bases, in a population with the mean and variance of `membership_`.

    `Estimator` has the rest.
    """

    def __init__(
        self,
        n_bases: int = 3,
        *,
        similarity: float | Literal["auto"] = "auto",
        n_neighbours: int = 10,
        hidden: bool = True,
        n_states: int | None = None,
        emission: Emission = "bands",
        emission_by_basis: bool = False,
        first_state: Literal["class", "shared"] = "class",
        covariates: bool = True,
        impossible: Sequence[Sequence[str]] = (),
        absorbing: Sequence[str] = (),
        smoothing: float = 1e-4,
        n_init: int = 3,
        max_iter: int = 2000,
        tol: float = 1e-5,
        random_state: Seed = None,
    ) -> None:
        self.n_bases = n_bases
        self.similarity = similarity
        self.n_neighbours = n_neighbours
        self.hidden = hidden
        self.n_states = n_states
        self.emission = emission
        self.emission_by_basis = emission_by_basis
        self.first_state = first_state
        self.covariates = covariates
        self.impossible = impossible
        self.absorbing = absorbing
        self.smoothing = smoothing
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

    def fit(
        self, cohort: Cohort, y: None = None, *, membership: Floats | None = None, graph: Any = None
    ) -> Self:
        """Learn the bases, and these patients' memberships.

        membership  (patient, basis): the one start, in place of k-means
        graph       (patient, patient) similarities, dense or sparse, in place of the neighbours
        """
        self._begin(cohort)
        given = isinstance(self.similarity, Real) and 0 <= float(self.similarity) < np.inf
        if not given and self.similarity != "auto":
            raise InputError(f'`similarity` is {self.similarity!r}; give "auto", or 0 or more.')
        rng = np.random.default_rng(self.random_state)
        shape = {"n_classes": self.n_bases, "emission_by_class": self.emission_by_basis}
        self.structure_ = Structure.from_settings(self.get_params() | shape | {"mixed": True})
        # Covariates act through the graph alone, until the population is matched at the end.
        structure = replace(self.structure_, covariates=False)
        described, records = self.structure_.records(cohort), structure.records(cohort)
        points = profiles(described.cohort.covariates)
        neighbours = (
            Neighbours.nearest(points, self.n_neighbours, rng)
            if graph is None
            else Neighbours.given(graph, len(cohort))
        )
        pseudo = PseudoCounts.even(structure, cohort, self.smoothing)
        climb = partial(
            climb_blend,
            structure,
            pseudo=pseudo,
            neighbours=neighbours,
            max_iter=self.max_iter,
            tol=self.tol,
        )

        def first_start(records: Records) -> Blend:
            if membership is None:
                shares = clustered(records.cohort, points, self.n_bases, rng)
            else:
                shares = checked_membership(membership, len(cohort), self.n_bases)
            return Blend(starting_points(structure, records, 1, rng, shares), shares)

        if given:
            self.similarity_ = float(self.similarity)
        else:
            self.similarity_scores_ = _held_out_scores(structure, records, first_start, climb)
            self.similarity_ = float(self.similarity_scores_.idxmax())
        starts = [first_start(records)]
        even = np.full((len(cohort), self.n_bases), 1 / self.n_bases)
        for _ in range(self.n_init - 1 if membership is None else 0):
            starts.append(Blend(random_starts(structure, records, 1, rng), even))
        best = self._keep_best([climb(records, s, similarity=self.similarity_) for s in starts])

        sizes = best.shares.sum(axis=0)
        order = np.argsort(-sizes, kind="stable") if membership is None else np.arange(len(sizes))
        self.membership_ = best.shares[:, order]
        bases = with_ordered_states(structure, cohort, take_classes(best.draw, order))
        fitted = matched_population(self.structure_, described, bases, self.membership_)
        self.draws_ = with_observed_rewards(fitted, cohort, shares=self.membership_)
        final = Blend(bases, self.membership_)
        counts = final.counts(records, final.smooth(records, self.emission_by_basis))
        self._describe(counts._replace(patients=sizes[None, order]))
        return self

    @property
    def patient_transitions_(self) -> Floats:
        """Each fitted patient's own matrices: (patient, treatment, state, next_state)."""
        return np.tensordot(self.membership_, self.draws.transition[0], 1)


def _held_out_scores(
    structure: Structure,
    records: Records,
    start_for: Callable[[Records], Blend],
    climb: Callable[..., Run[Blend]],
) -> "pd.Series[Any]":
    """Fit each penalty without the last third of each record, and score it on that third."""
    cohort = records.cohort
    held_out = (cohort.last_visit - cohort.first_visit + 1) // 3
    if not held_out.any():
        raise InputError(
            'No record has three steps, so `similarity="auto"` has none to hold out. Give a number.'
        )
    earlier = structure.records(cohort.until(cohort.last_visit - held_out))
    start, scores = start_for(earlier), []
    for similarity in SIMILARITIES:
        blend = climb(earlier, start, similarity=similarity).parameters
        scores.append((blend.log_likelihoods(records) - blend.log_likelihoods(earlier)).sum())
        if np.argmax(scores) < len(scores) - 3:
            break
    tried = pd.Index(SIMILARITIES[: len(scores)], name="similarity")
    return pd.Series(scores, tried, name="log_score")
