"""How many groups k-means should make, and whether they are more than cuts in one cloud."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.optimize import isotonic_regression
from sklearn.cluster import KMeans
from sklearn.metrics import pairwise_distances, silhouette_score
from sklearn.metrics.cluster import contingency_matrix

from treatwise.core.arrays import Floats, Ints
from treatwise.inference.threads import one_thread

type Assign = Callable[[Floats], Ints]

N_REFERENCES = 16
N_RESAMPLES = 30
LEAST_GAP = 0.15
"""Real groups are at least this much tighter than the reference's, in log inertia..."""
LEAST_DEVIATIONS = 4.0
"""...and by at least this many of the reference's standard deviations."""
PLATEAU, LEAST_RISE = 0.8, 0.03
"""The gap has levelled off at this share of its peak, if one more group adds less than this."""


def k_means(points: Floats, n_groups: int, rng: np.random.Generator, n_init: int = 3) -> KMeans:
    with one_thread():
        return KMeans(n_groups, n_init=n_init, random_state=rng.integers(2**31)).fit(points)


def single_peaked(values: Floats) -> Floats:
    """Evenly spaced quantiles of the nearest distribution with one mode.

    The gaps between such quantiles shrink up to the mode and grow after it. Skew and long tails
    survive this; a valley between two groups is filled in.
    """
    gaps = np.diff(np.quantile(values, np.linspace(0, 1, min(len(values), 200))))
    candidates = (
        np.concatenate(
            [
                isotonic_regression(gaps[:mode], increasing=False).x,
                isotonic_regression(gaps[mode:]).x,
            ]
        )
        for mode in range(1, len(gaps))
    )
    best = min(candidates, key=lambda fitted: np.sum(np.cumsum(fitted - gaps) ** 2))
    return np.concatenate([[0], np.cumsum(best)])


def clouds(points: Floats, count: int, rng: np.random.Generator) -> list[Floats]:
    """Sets of points with no groups, but the same spread and skew along each principal axis."""
    centre = points.mean(axis=0)
    axes = np.linalg.svd(points - centre, full_matrices=False)[2]
    # Fresh draws, not shuffles, so that the clouds differ as much as samples of this size would.
    drawn = rng.random((len(axes), count, len(points)))
    for along, ranks in zip(axes @ (points - centre).T, drawn, strict=True):
        quantiles = single_peaked(along)
        values = np.interp(ranks, np.linspace(0, 1, len(quantiles)), quantiles)
        ranks[:] = (values - values.mean()) * along.std() / (values.std() or 1)
    return list(centre + np.moveaxis(drawn, 0, -1) @ axes)


def compare_counts(
    points: Floats,
    most: int,
    rng: np.random.Generator,
    encode: Callable[[Floats], Floats] = np.asarray,
) -> pd.DataFrame:
    """The elbow and silhouette for 2 to `most` groups, beside those of clouds with no groups.

    `inertia` is a share of one group's. `gap` is the reference's log inertia less the data's (the
    gap statistic), and `real` says whether it is too large for a single cloud. The clouds pass
    through `encode` as the points do: an encoder bends any cloud, and a bend looks like groups.
    """
    counts = range(2, most + 1)

    def trial(cloud: Floats) -> Floats:
        distances = pairwise_distances(cloud)
        fits = [k_means(cloud, count, rng) for count in counts]
        total = np.sum((cloud - cloud.mean(axis=0)) ** 2)
        return np.array(
            [
                [max(fit.inertia_ / total, 1e-12) for fit in fits],
                [silhouette_score(distances, fit.labels_, metric="precomputed") for fit in fits],
            ]
        )

    inertia, silhouette = trial(encode(points))
    references = np.array([trial(encode(cloud)) for cloud in clouds(points, N_REFERENCES, rng)])
    logs = np.log(references[:, 0])
    table = pd.DataFrame(
        {
            "inertia": inertia,
            "reference_inertia": np.exp(logs.mean(axis=0)),
            "silhouette": silhouette,
            "reference_silhouette": references[:, 1].mean(axis=0),
            "gap": logs.mean(axis=0) - np.log(inertia),
            "gap_needed": np.maximum(LEAST_GAP, LEAST_DEVIATIONS * logs.std(axis=0, ddof=1)),
        },
        index=pd.Index(counts, name="groups"),
    )
    return table.assign(real=table.gap > table.gap_needed)


def resampling_stability(
    points: Floats, labels: Ints, fit: Callable[[Floats], Assign], rng: np.random.Generator
) -> Floats:
    """Each group's mean Jaccard overlap with its best match, over fits to bootstrap samples."""
    overlaps = []
    for _ in range(N_RESAMPLES):
        assign = fit(points[rng.integers(len(points), size=len(points))])
        overlaps.append(best_overlaps(labels, assign(points)))
    return np.asarray(np.mean(overlaps, axis=0))


def best_overlaps(labels: Ints, others: Ints) -> Floats:
    """For each group in `labels`, its greatest Jaccard overlap with a group in `others`."""
    shared = contingency_matrix(labels, others)
    union = shared.sum(axis=1, keepdims=True) + shared.sum(axis=0) - shared
    return np.asarray((shared / union).max(axis=1))


def best_count(counts: pd.DataFrame) -> int:
    """The number of groups at which the gap levels off; 1 if no number of groups is real."""
    gap = counts.gap[counts.real]
    if gap.empty:
        return 1
    rising = gap.diff(-1) < -LEAST_RISE * gap.max()
    return int(((gap >= PLATEAU * gap.max()) & ~rising).idxmax())
