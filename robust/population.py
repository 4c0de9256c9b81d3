"""The newcomers over whom a cohort's value is averaged."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from treatwise.core.arrays import Floats, Ints
from treatwise.core.cohort import UNTREATED, Cohort
from treatwise.core.conditioning import blocks, condition
from treatwise.core.covariates import Covariates
from treatwise.core.draws import DIMS, Draws, Fit
from treatwise.core.mixtures import as_classes

REPRESENTATIVES = 256


@dataclass(frozen=True, eq=False)
class Population:
    """Baseline records that stand for everyone, pooled across arms.

    share  (patient,); None where each draw's own start distribution weighs the records
    """

    patients: Cohort
    share: Floats | None

    @classmethod
    def of(cls, fit: Fit, cohort: "Cohort | Self | None" = None) -> Self:
        """The population of `cohort`, or of the fit's own cohort, or else of its start states.

        Up to `REPRESENTATIVES` different baseline records are kept exactly. More are replaced by a
        stratified sample, weighted to match the cohort's first bands and classes.
        """
        if isinstance(cohort, cls):
            return cohort
        draws = fit.draws
        given = getattr(fit, "cohort", None) if cohort is None else cohort
        if given is None:
            one_per_band = Cohort.from_arrays(
                np.arange(len(draws.bands))[:, None],
                UNTREATED,
                states=draws.bands,
                treatments=draws.treatments,
                covariates=Covariates.unknown(len(draws.bands), draws.covariates),
            )
            return cls(one_per_band, None)
        baseline = given.until(0)
        _, first, counts = np.unique(_signatures(baseline), return_index=True, return_counts=True)
        distinct, share = baseline[first], counts / counts.sum()
        if len(distinct) <= REPRESENTATIVES:
            return cls(distinct, share)
        guide = typical(as_classes(draws.thinned(200)))
        classes = [
            condition(guide, distinct[part]).class_probability[0]
            for part in blocks(guide, distinct)
        ]
        chosen, share = _stratified(distinct.outcome, np.concatenate(classes), share)
        return cls(distinct[chosen], share)

    def mass(self, draws: Draws) -> Floats:
        """Each draw's joint distribution of newcomers: (draw, patient, class, state)."""
        if self.share is None:
            prior = draws.weight[..., None] * draws.start
            return np.asarray(prior[:, None] * np.moveaxis(draws.band_probability, -1, 1))
        return condition(draws, self.patients).belief * self.share[:, None, None]


def class_mean(values: Floats, weight: Floats) -> Floats:
    """Average (draw, class, ...) over draws, counting each as often as it fills the class."""
    counts = weight + 1e-12
    return np.asarray(np.einsum("dk,dk...->k...", counts / counts.sum(axis=0), values))


def typical(draws: Draws) -> Draws:
    """One draw for all: what a patient of each class can expect."""
    by_class = {
        name: class_mean(array, draws.weight)[None]
        for name, array in draws.arrays.items()
        if DIMS[name][:1] == ("class",) and name != "weight"
    }
    return draws.mean().with_arrays(by_class)


def _signatures(baseline: Cohort) -> Ints:
    """A number for each record, equal where the records are."""
    columns = [baseline.outcome, *baseline.covariates.numeric.T, *baseline.covariates.categorical.T]
    signature = np.zeros(len(baseline), np.uint64)
    for column in columns if baseline.score is None else [*columns, baseline.score]:
        signature = (signature ^ column.astype(float).view(np.uint64)) * 0x9E3779B97F4A7C15
        signature ^= signature >> 32
    return signature.view(np.int64)


def _stratified(band: Ints, classes: Floats, share: Floats) -> tuple[Ints, Floats]:
    """Sample each band evenly along its class probabilities, then reweigh to match their means."""
    chosen, weights = [], []
    for seen in np.unique(band):
        rows = np.flatnonzero(band == seen)
        rows = rows[np.argsort(classes[rows].argmax(axis=1) + classes[rows].max(axis=1) / 2)]
        total = share[rows].sum()
        size = max(8, round(REPRESENTATIVES * total))
        marks = np.searchsorted(share[rows].cumsum(), total * (np.arange(size) + 0.5) / size)
        sample, counts = np.unique(rows[marks], return_counts=True)
        weight = counts / size
        spread = classes[sample] - weight @ classes[sample]
        missed = share[rows] @ classes[rows] / total - weight @ classes[sample]
        covariance = spread.T @ (weight[:, None] * spread) + 1e-6 * np.eye(len(missed))
        weight = weight * np.maximum(1 + spread @ np.linalg.solve(covariance, missed), 0.1)
        chosen.append(sample)
        weights.append(total * weight / weight.sum())
    return np.concatenate(chosen), np.concatenate(weights)
