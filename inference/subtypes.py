"""Subtypes of smoothed curves: k-means on an autoencoder's activations (Gong 2019, 2.3.3)."""

from typing import Literal, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClusterMixin, TransformerMixin
from sklearn.metrics import pairwise_distances_argmin
from sklearn.utils.validation import check_is_fitted, validate_data

from treatwise.core.arrays import Floats, Ints
from treatwise.core.errors import InputError
from treatwise.inference.autoencoder import SparseAutoencoder, cross_validate
from treatwise.inference.clustering import best_count, compare_counts, k_means
from treatwise.inference.trajectories import at_most

Compare = Literal["auto", "level", "change"]

LEAST_PATIENTS = 30
PATIENTS_PER_SUBTYPE = 10
MOST_SUBTYPES = 12
SAMPLE = 1_500
"""The network and the number of subtypes are learned from at most this many patients."""
HIDDEN_SIZES = (5, 10, 25)
DECAYS = (1.0, 4.0, 16.0)


class CurveSubtypes(ClusterMixin, TransformerMixin, BaseEstimator):
    """Group curves (patient, time) into subtypes, numbered from the largest.

    n_subtypes  "auto" takes the number from the gap statistic, and 1 if there are no real groups
    compare     "level" groups the curves as they are; "change" first removes each patient's own
                average; "auto" takes whichever gives the clearer groups

    After `fit`, `counts_` holds the elbow, silhouette and gap by number of groups, `validation_`
    the autoencoder's cross-validation, and `baseline_counts_` and `baseline_` the results of
    k-means on the curves themselves.
    """

    def __init__(
        self,
        n_subtypes: int | Literal["auto"] = "auto",
        *,
        compare: Compare = "auto",
        random_state: int = 0,
    ) -> None:
        self.n_subtypes = n_subtypes
        self.compare = compare
        self.random_state = random_state

    def fit(self, X: Floats, y: None = None, *, unrounded: Floats | None = None) -> Self:
        """Learn the subtypes of the curves `X`.

        A coarse scale allows only a few curves, which would pass for tight groups. For one, also
        give the curves of `Trajectories.unrounded`, and the groups are counted among those.
        """
        curves = validate_data(self, X, dtype=np.float64)
        most = self._most_groups(curves)
        rng = np.random.default_rng(self.random_state)
        self.sample_ = at_most(SAMPLE, len(curves), rng)
        counted = (curves if unrounded is None else unrounded)[self.sample_]
        self.compare_, self.baseline_counts_ = self._choose_view(counted, curves, most, rng)

        # One scale for all times and patients. Scaling each patient would blow a steady record's
        # noise up into a shape.
        viewed = view(curves, self.compare_)
        self.centre_, self.scale_ = viewed.mean(axis=0), float(np.sqrt(viewed.var(axis=0).mean()))
        standard = self.standardise(curves)
        self.validation_ = cross_validate(
            standard[self.sample_], HIDDEN_SIZES, DECAYS, self.random_state
        )
        size, decay = self.validation_.loc[self.validation_.chosen.idxmax(), ["n_hidden", "decay"]]
        self.autoencoder_ = SparseAutoencoder(
            int(size), decay=float(decay), random_state=self.random_state
        ).fit(standard[self.sample_])

        activations = self.autoencoder_.transform(standard)
        self.counts_ = compare_counts(
            self.standardise(counted), most, rng, self.autoencoder_.transform
        )
        self.counts_["real"] &= self.baseline_counts_.real.any()
        asked = self.n_subtypes
        self.n_subtypes_ = best_count(self.counts_) if asked == "auto" else asked
        if (kinds := distinct(standard[self.sample_])) < self.n_subtypes_:
            raise InputError(f"There are only {kinds} different curves. Ask for fewer subtypes.")
        groups = k_means(activations, self.n_subtypes_, rng, n_init=10)
        sizes = np.bincount(groups.labels_, minlength=self.n_subtypes_)
        self.centres_ = groups.cluster_centers_[np.argsort(-sizes, kind="stable")]
        self.labels_ = self.predict(curves)
        self.baseline_ = k_means(standard, self.n_subtypes_, rng, n_init=10)
        return self

    def transform(self, X: Floats) -> Floats:
        """The activations: (patient, hidden)."""
        check_is_fitted(self)
        return self.autoencoder_.transform(self.standardise(validate_data(self, X, reset=False)))

    def predict(self, X: Floats) -> Ints:
        """Assign curves, new or old, to the nearest subtype."""
        return np.asarray(pairwise_distances_argmin(self.transform(X), self.centres_))

    def standardise(self, curves: Floats) -> Floats:
        return np.asarray((view(curves, self.compare_) - self.centre_) / self.scale_)

    def _most_groups(self, curves: Floats) -> int:
        if len(curves) < LEAST_PATIENTS:
            raise InputError(
                f"Subtypes need {LEAST_PATIENTS} or more patients, and there are {len(curves)}."
            )
        if self.compare not in ("auto", "level", "change"):
            raise InputError(f'compare is "{self.compare}"; use "auto", "level" or "change".')
        limit = min(MOST_SUBTYPES, len(curves) // PATIENTS_PER_SUBTYPE)
        if self.n_subtypes == "auto":
            return min(8, limit)
        if self.n_subtypes not in range(1, limit + 1):
            raise InputError(
                f"{len(curves):,} patients allow 1 to {limit} subtypes, not {self.n_subtypes}."
            )
        return max(min(8, limit), self.n_subtypes)

    def _choose_view(
        self, counted: Floats, curves: Floats, most: int, rng: np.random.Generator
    ) -> tuple[Compare, pd.DataFrame]:
        names: list[Compare] = ["level", "change"] if self.compare == "auto" else [self.compare]
        tables = {
            name: compare_counts(view(counted, name), most, rng)
            for name in names
            if distinct(view(counted, name)) > most
            and distinct(view(curves[self.sample_], name)) > 1
        }
        if not tables:
            raise InputError("The patients' curves are nearly all identical, so cannot be grouped.")
        best = max(tables, key=lambda name: (tables[name].gap * tables[name].real).max())
        return best, tables[best]


def distinct(curves: Floats) -> int:
    return len(np.unique((curves / (np.abs(curves).max() or 1)).round(9), axis=0))


def view(curves: Floats, compare: Compare) -> Floats:
    return curves - curves.mean(axis=1, keepdims=True) if compare == "change" else curves
