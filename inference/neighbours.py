"""The similarity penalty of Gong (2019, eq. 3.2a): like patients should have like memberships."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from treatwise.core.arrays import Floats, normalised
from treatwise.core.covariates import Covariates
from treatwise.core.errors import InputError
from treatwise.core.records import centre_and_spread

BANDWIDTH = 10.0
"""The squared distance at which similarity has fallen to 1/e (eq. B.32)."""


def profiles(covariates: Covariates) -> Floats:
    """Patients as points: numbers standardised, levels as indicators, and gaps at the mean."""
    centre, spread = centre_and_spread(covariates.numeric)
    parts = [np.nan_to_num((covariates.numeric - centre) / spread)]
    for levels, codes in zip(
        covariates.schema.categorical.values(), covariates.categorical.T, strict=True
    ):
        marks = codes[:, None] == np.arange(len(levels))
        parts.append(np.where(codes[:, None] >= 0, marks, normalised(1.0 * marks.sum(axis=0))))
    return np.hstack(parts)


@dataclass(frozen=True, eq=False)
class Neighbours:
    """A sparse, symmetric matrix of similarities between patients."""

    weights: sparse.csr_array

    @classmethod
    def nearest(cls, points: Floats, n_neighbours: int, rng: np.random.Generator) -> Self:
        """Join each patient to those nearest, choosing at random among equals.

        So without covariates the graph is random, and draws everyone towards the cohort's mean.
        """
        from sklearn.neighbors import kneighbors_graph

        if len(points) == 1:
            return cls.none(1)
        untied = np.hstack([points, 1e-3 * rng.random((len(points), 3))])
        distances = kneighbors_graph(untied, min(n_neighbours, len(points) - 1), mode="distance")
        weights = sparse.csr_array(distances)
        weights.data = np.exp(-(weights.data**2) / BANDWIDTH)
        return cls(weights.maximum(weights.T))

    @classmethod
    def none(cls, n_patients: int) -> Self:
        return cls(sparse.csr_array((n_patients, n_patients)))

    @classmethod
    def given(cls, graph: Any, n_patients: int) -> Self:
        weights = sparse.csr_array(graph, dtype=float)
        if weights.shape != (n_patients, n_patients) or not (
            np.isfinite(weights.data).all() and (weights.data >= 0).all()
        ):
            raise InputError(
                f"`graph` must hold a similarity of 0 or more for each pair of the {n_patients} "
                f"patients; its shape is {weights.shape}."
            )
        return cls((weights + weights.T) / 2 - sparse.diags_array(weights.diagonal()))

    @cached_property
    def degree(self) -> Floats:
        return np.asarray(self.weights.sum(axis=1))[:, None]

    def improve(self, shares: Floats, usage: Floats, similarity: float) -> tuple[Floats, float]:
        """Better memberships than `shares` (patient, basis), and the penalty on `shares`.

        usage  (patient, basis): how many of a patient's events each basis explains

        The thesis's eq. 3.10 leaves the simplex. Here a quadratic in each patient's own shares
        bounds the penalty from above, so all patients move at once and the objective cannot fall.
        """
        if not similarity:
            return normalised(np.where(usage.any(axis=1, keepdims=True), usage, shares)), 0.0
        own, theirs = self.degree * shares, self.weights @ shares
        penalty = similarity * float(np.vdot(shares, own - theirs))
        improved = _on_simplex(
            np.ascontiguousarray(usage.T),
            2 * similarity * self.degree.T,
            np.ascontiguousarray(2 * similarity * (own + theirs).T),
        )
        return normalised(np.ascontiguousarray(improved.T)), penalty


def _on_simplex(usage: Floats, stiffness: Floats, pull: Floats) -> Floats:
    """Maximise ``sum(usage * log(c) + pull * c - stiffness * c**2)`` over shares (basis, patient).

    The shares' sum is convex and falling in the Lagrange multiplier, so Newton's method climbs to
    the root from any multiplier at which one share is already 1.
    """
    usage, stiffness = usage + 1e-100, stiffness + 1e-100
    multiplier = (usage + pull).max(axis=0) - 2 * stiffness
    for _ in range(50):
        slack = multiplier - pull
        root = np.sqrt(slack**2 + 8 * stiffness * usage)
        # The same root of a quadratic, in whichever form does not cancel.
        total = root + np.abs(slack)
        shares = np.where(slack > 0, 2 * usage / total, total / (4 * stiffness))
        excess = shares.sum(axis=0) - 1
        if excess.max() < 1e-11:
            break
        multiplier += excess / (shares / root).sum(axis=0)
    return shares
