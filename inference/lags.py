"""Whether one score leads another (Gong 2019, section 2.2.2).

As in the thesis, a negative lag means that the first score leads.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from treatwise.core.arrays import Floats, Ints
from treatwise.inference.permutation import N_PERMUTATIONS, limits, p_value
from treatwise.inference.smoothing import GaussianSmoother
from treatwise.inference.trajectories import Trajectories

MOST_LAG = 5
LAGS = np.arange(-MOST_LAG, MOST_LAG + 1)
SIGNIFICANCE = 0.01
AGREEMENT = 0.975
"""A lead is claimed only if this share of bootstrap samples put the same score ahead."""


@dataclass(frozen=True, eq=False)
class LagAnalysis:
    """Cross-correlations of two scores, and what they say about a lead.

    correlations  (patient, lag): each patient's cross-correlation
    by_lag        the `mean` cross-correlation, the share of patients who `peak` at the lag, and
                  the `pooled` correlation, each with the `_low` and `_high` of its reference
    lag, interval where the pooled correlation is strongest, and its 95% bootstrap interval
    p_value       of the strongest pooled correlation, against patients paired at random
    """

    correlations: pd.DataFrame
    by_lag: pd.DataFrame
    lag: int
    interval: tuple[int, int]
    p_value: float

    @property
    def linked(self) -> bool:
        return self.p_value <= SIGNIFICANCE

    @property
    def lead(self) -> int | None:
        """The lag, if the scores are linked and one is clearly ahead."""
        return self.lag if self.linked and self.interval[0] * self.interval[1] > 0 else None


def cross_correlation(first: Floats, second: Floats) -> Floats:
    """Equations 2.1 and 2.2 for curves (patient, time), at `LAGS`: (patient, lag).

    Every lag is divided by the full length. The thesis divides by the overlap, which can exceed 1.
    """
    return lagged_products(padded(unit_length(first)), unit_length(second))


def unit_length(curves: Floats) -> Floats:
    centred = curves - curves.mean(axis=1, keepdims=True)
    norms = np.linalg.norm(centred, axis=1, keepdims=True)
    return np.asarray(centred / np.where(norms > 0, norms, np.nan))


def padded(curves: Floats) -> Floats:
    return np.pad(curves, [(0, 0), (MOST_LAG, MOST_LAG)])


def lagged_products(wide: Floats, narrow: Floats) -> Floats:
    """Sum ``wide[t + lag] * narrow[t]`` over t; `wide` runs `MOST_LAG` further at both ends."""
    windows = np.lib.stride_tricks.sliding_window_view(wide, narrow.shape[1], axis=1)
    return np.asarray(np.einsum("plt,pt->pl", windows, narrow))


class Forecast:
    """One score's smoothed curves, set against the other's raw visits at each lag.

    Both are taken less the population's curve and the patient's own average. Unlike a patient's
    cross-correlation, which any steady trend pulls to lag 0, this loses no overlap with the lag.
    """

    def __init__(self, curves: Floats, visits: Trajectories, grid: Floats) -> None:
        steps = np.rint((visits.time - grid[0]) / (grid[1] - grid[0])).astype(int)
        on_grid = (steps >= 0) & (steps < len(grid))
        visits = visits.where(on_grid)
        cells = visits.owner * len(grid) + steps[on_grid]
        centred = visits.score - visits.average(visits.score)[visits.owner]
        shape = (len(visits), len(grid))
        seen = np.bincount(cells, minlength=np.prod(shape)).reshape(shape).astype(float)
        self.curves = curves
        self.visits = np.bincount(cells, centred, np.prod(shape)).reshape(shape)
        self.products = lagged_products(curves, self.visits)
        self.curve_squares = (
            lagged_products(curves**2, seen)
            - lagged_products(curves, seen) ** 2 / visits.lengths.clip(1)[:, None]
        )
        self.visit_squares = np.bincount(visits.owner, centred**2, len(visits))

    def correlation(self, weights: Floats) -> Floats:
        """The pooled correlation at each lag, with patients counted `weights` times."""
        return (weights @ self.products) / self._scale(weights)

    def mismatched(self, order: Ints) -> Floats:
        """The same, with each patient's visits set against the curve of patient `order`."""
        moments = self.curves[order].T @ self.visits
        products = np.array([np.trace(moments, -shift) for shift in range(len(LAGS))])
        return np.asarray(products / self._scale(np.ones(len(order))))

    def _scale(self, weights: Floats) -> Floats:
        squares = (weights @ self.curve_squares) * (weights @ self.visit_squares)
        return np.asarray(np.sqrt(squares.clip(1e-300)))


def analyse_lags(
    smoothers: tuple[GaussianSmoother, GaussianSmoother],
    records: tuple[Trajectories, Trajectories],
    rng: np.random.Generator,
) -> LagAnalysis:
    """Compare two scores of the same patients, all of whom vary in both, on one even grid."""
    grid = smoothers[0].grid_
    size = len(records[0])
    wide = grid[0] + (grid[1] - grid[0]) * np.arange(-MOST_LAG, len(grid) + MOST_LAG)
    departures = [s.departures(r, wide) for s, r in zip(smoothers, records, strict=True)]
    first, second = (
        unit_length(departure[:, MOST_LAG:-MOST_LAG] + smoother.prior_mean(grid))
        for departure, smoother in zip(departures, smoothers, strict=True)
    )
    first = padded(first)
    forward = Forecast(departures[0], smoothers[1].residuals(records[1]), grid)
    backward = Forecast(departures[1], smoothers[0].residuals(records[0]), grid)

    def pooled(weights: Floats) -> Floats:
        return (forward.correlation(weights) + backward.correlation(weights)[::-1]) / 2

    def mismatched(order: Ints) -> list[Floats]:
        correlations = lagged_products(first, second[order])
        both = forward.mismatched(np.argsort(order)) + backward.mismatched(order)[::-1]
        return [correlations.mean(axis=0), peak_shares(correlations, sign), both / 2]

    observed = pooled(np.ones(size))
    strongest = np.abs(observed).argmax()
    sign = float(np.sign(observed[strongest])) or 1.0
    correlations = lagged_products(first, second)
    figures = [correlations.mean(axis=0), peak_shares(correlations, sign), observed]
    references = np.array([mismatched(rng.permutation(size)) for _ in range(N_PERMUTATIONS)])
    by_lag = pd.DataFrame(index=pd.Index(LAGS, name="lag"))
    for position, name in enumerate(["mean", "peak", "pooled"]):
        by_lag[name] = figures[position]
        by_lag[f"{name}_low"], by_lag[f"{name}_high"] = limits(references[:, position])

    resamples = (np.bincount(rng.integers(size, size=size), minlength=size) for _ in range(400))
    peaks = [LAGS[(sign * pooled(weights.astype(float))).argmax()] for weights in resamples]
    low, high = np.quantile(peaks, [1 - AGREEMENT, AGREEMENT], method="nearest")
    return LagAnalysis(
        correlations=pd.DataFrame(
            correlations, pd.Index(records[0].patients, name="patient"), by_lag.index
        ),
        by_lag=by_lag,
        lag=int(LAGS[strongest]),
        interval=(int(low), int(high)),
        p_value=p_value(np.abs(observed).max(), np.abs(references[:, 2]).max(axis=1)),
    )


def peak_shares(correlations: Floats, sign: float) -> Floats:
    """The share of patients whose correlation is strongest, in direction `sign`, at each lag."""
    peaks = (sign * correlations).argmax(axis=1)
    return np.bincount(peaks, minlength=len(LAGS)) / len(correlations)
