"""How far subtypes can be trusted: under resampling, and over the smoother's uncertainty."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score, silhouette_score

from treatwise.core.arrays import Floats, Ints
from treatwise.inference.clustering import (
    Assign,
    best_count,
    best_overlaps,
    k_means,
    resampling_stability,
)
from treatwise.inference.smoothing import GaussianSmoother
from treatwise.inference.subtypes import CurveSubtypes
from treatwise.inference.trajectories import Trajectories

N_DRAWS = 50


@dataclass(frozen=True, eq=False)
class Stability:
    """The autoencoder's subtypes, beside the baseline of k-means on the curves themselves.

    by_subtype  `resampling`, the mean Jaccard overlap over bootstrap refits; `smoothing`, the
                share of members' plausible curves that stay; `baseline`, the overlap with it
    by_method   the same on average, the `count` that each would choose, and the `silhouette` of
                its groups among the curves
    agreement   the adjusted Rand index between the two
    """

    by_subtype: pd.DataFrame
    by_method: pd.DataFrame
    agreement: float


def group_shares(
    smoother: GaussianSmoother, records: Trajectories, assign: Assign, n_groups: int
) -> Floats:
    """The share of each patient's plausible curves that falls in each group."""
    shares = np.ones((len(records), n_groups))
    if n_groups > 1:
        for patients, draws in smoother.draws(records, N_DRAWS):
            labels = assign(draws.reshape(-1, draws.shape[-1])).reshape(-1, N_DRAWS, 1)
            shares[patients] = (labels == np.arange(n_groups)).mean(axis=1)
    return shares


def measure_stability(
    smoother: GaussianSmoother,
    subtypes: CurveSubtypes,
    records: Trajectories,
    rng: np.random.Generator,
) -> Stability:
    """Judge two or more fitted subtypes on `records`. Each resample trains a new autoencoder."""
    curves, count = smoother.transform(records), subtypes.n_subtypes_
    standard = subtypes.standardise(curves)

    def refit(sample: Floats) -> Assign:
        network = clone(subtypes.autoencoder_).set_params(random_state=rng.integers(2**31))
        groups = k_means(network.fit_transform(sample), count, rng)
        return lambda points: groups.predict(network.transform(points))

    def refit_baseline(sample: Floats) -> Assign:
        return k_means(sample, count, rng).predict

    def baseline(points: Floats) -> Ints:
        return subtypes.baseline_.predict(subtypes.standardise(points))

    tables, summaries = [], {}
    for name, assign, fit, counts in [
        ("autoencoder", subtypes.predict, refit, subtypes.counts_),
        ("baseline", baseline, refit_baseline, subtypes.baseline_counts_),
    ]:
        labels = assign(curves)
        kept = group_shares(smoother, records, assign, count)[np.arange(len(labels)), labels]
        table = pd.Series(kept).groupby(labels).mean().to_frame("smoothing")
        tables.append(table.assign(resampling=resampling_stability(standard, labels, fit, rng)))
        summaries[name] = {
            "count": best_count(counts),
            "silhouette": silhouette_score(standard, labels) if len(table) > 1 else np.nan,
            **tables[-1].mean(),
        }
    ours, theirs = subtypes.predict(curves), baseline(curves)
    return Stability(
        by_subtype=tables[0].assign(baseline=best_overlaps(ours, theirs)).reindex(range(count)),
        by_method=pd.DataFrame.from_dict(summaries, orient="index"),
        agreement=float(adjusted_rand_score(ours, theirs)),
    )
