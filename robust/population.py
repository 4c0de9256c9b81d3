"""The newcomers over whom a cohort's value is averaged."""

from dataclasses import dataclass

import numpy as np

from treatwise.core.arrays import Floats, Ints
from treatwise.core.cohort import UNTREATED, Cohort
from treatwise.core.conditioning import blocks, condition
from treatwise.core.covariates import Covariates
from treatwise.core.draws import DIMS, Draws, Fit
from treatwise.core.mixtures import as_classes
from treatwise.robust.signatures import signatures

REPRESENTATIVES = 256


@dataclass(frozen=True, eq=False)
class Population:
    """Baseline records that stand for everyone, pooled across arms.

    share  (patient,); None where each draw's own start distribution weighs the records
    """

    patients: Cohort
    share: Floats | None

    @classmethod
    def of(cls, fit: Fit, cohort: "Cohort | Population | None" = None) -> "Population":
        """The population of `cohort`, or of the fit's own cohort, or else of its start states.

        Up to `REPRESENTATIVES` different baseline records are kept exactly. More are replaced by a
        stratified sample, weighted to match the cohort's first bands and classes.
        """
        if isinstance(cohort, Population):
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
        _, first, counts = np.unique(signatures(baseline), return_index=True, return_counts=True)
        # In the cohort's order: that of the signatures would change with a covariate's units.
        order = first.argsort()
        distinct, share = baseline[first[order]], counts[order] / counts.sum()
        if len(distinct) <= REPRESENTATIVES:
            return cls(distinct, share)
        guide = typical(as_classes(draws.thinned(200)))
        classes = [
            condition(guide, distinct[part]).class_probability[0]
            for part in blocks(guide, distinct)
        ]
        # A larger cohort has a tighter posterior, beside which the same error would show.
        count = int(np.clip(4 * np.sqrt(len(given)), REPRESENTATIVES, 4 * REPRESENTATIVES))
        chosen, share = _stratified(distinct, np.concatenate(classes), share, count)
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


def _stratified(
    baseline: Cohort, classes: Floats, share: Floats, count: int
) -> tuple[Ints, Floats]:
    """A patient from the middle of each cell of like ones, weighed to match each band's classes."""
    # Covariates count a little for their own sake: other draws and policies read them otherwise.
    band, covariates = baseline.outcome, baseline.covariates
    raw = np.nan_to_num(np.hstack([covariates.numeric, covariates.categorical]))
    axes = np.random.default_rng(0).normal(size=(raw.shape[1], 2)) / (
        raw.std(axis=0)[:, None] + 1e-12
    )
    traits = np.hstack([classes, (raw - raw.mean(axis=0)) @ axes * 0.02 / np.sqrt(len(axes) + 1)])
    # Rounded, or the last digits would decide which of a cell's two patients is nearer its middle.
    cell, spread = _cells(band, traits.round(6), share, count)
    order = np.lexsort([(spread**2).sum(axis=1), cell])
    chosen = order[np.flatnonzero(np.diff(cell[order], prepend=-1))]
    weights = np.bincount(cell, share)
    for seen in np.unique(band):
        rows, picks = band == seen, band[chosen] == seen
        total, sample = share[rows].sum(), classes[chosen[picks]]
        weight = weights[picks] / total
        missed = share[rows] @ classes[rows] / total - weight @ sample
        sample = sample - weight @ sample
        covariance = sample.T @ (weight[:, None] * sample) + 1e-6 * np.eye(len(missed))
        weight *= np.maximum(1 + sample @ np.linalg.solve(covariance, missed), 0.1)
        weights[picks] = total * weight / weight.sum()
    return chosen, weights


def _cells(band: Ints, traits: Floats, share: Floats, count: int) -> tuple[Ints, Floats]:
    """Halve the most varied cells until there are `count`. Also each patient's offset in theirs."""
    cell = np.unique(band, return_inverse=True)[1]

    def totals(values: Floats) -> Floats:
        return np.column_stack([np.bincount(cell, share * column) for column in values.T])

    while True:
        spread = traits - (totals(traits) / np.bincount(cell, share)[:, None])[cell]
        variation = totals(spread**2)
        widest = variation.max(axis=1)
        halved = np.argsort(-widest)[: max(0, count - len(widest))]
        halved = halved[widest[halved] > max(widest.max() / 8, 1e-18)]
        if not len(halved):
            return cell, spread
        new_number = np.arange(len(widest))
        new_number[halved] = len(widest) + np.arange(len(halved))
        above = spread[np.arange(len(cell)), variation.argmax(axis=1)[cell]] > 0
        cell = np.where(above, new_number[cell], cell)
