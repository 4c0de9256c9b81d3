"""Figures of two scores side by side, each with its permutation reference."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from treatwise.inference.changes import Association
from treatwise.inference.lags import LagAnalysis
from treatwise.reports import style
from treatwise.reports.numbers import number, percent, span
from treatwise.reports.subtypes_figures import REFERENCE

MOST_POINTS = 5_000


def _by_lag(table: pd.DataFrame, column: str, label: str, names: tuple[str, ...]) -> Figure:
    figure, axes = style.canvas(2.6)
    edges = table[f"{column}_low"], table[f"{column}_high"]
    axes.fill_between(table.index, *edges, color=REFERENCE, alpha=0.6, linewidth=0)
    axes.plot(table[column], color=style.ACCENT, marker="o")
    axes.axhline(0, color=style.RULE, linewidth=1, zorder=0)
    across = style.wrapped(f"Lag in periods (below 0: {names[0]} leads)", 60)
    axes.set(xticks=table.index, xlabel=across, ylabel=label)
    style.plain_ticks(axes.yaxis, percent=column == "peak")
    return figure


def _legend() -> dict[str, object]:
    return {
        "Observed": style.key(style.ACCENT, "o"),
        "Patients paired at random": Patch(color=REFERENCE, alpha=0.6, linewidth=0),
    }


@style.styled()
def plot_lead(lags: LagAnalysis, names: tuple[str, ...]) -> style.Plot:
    """The pooled correlation by lag, on which any claim of a lead rests."""
    sentence = (
        "Each score's curve is set against the other's raw visits, after taking out the common "
        f"trend and each patient's own average. The correlation is strongest at lag "
        f"{number(lags.lag)} ({number(lags.by_lag.pooled[lags.lag], 2)}; 95% interval of the lag "
        f"{span(*lags.interval, 0)})."
    )
    figure = _by_lag(lags.by_lag, "pooled", "Pooled correlation", names)
    return style.Plot(figure, "Which score leads", sentence, legend=_legend())


@style.styled()
def plot_cross_correlation(lags: LagAnalysis, names: tuple[str, ...]) -> style.Plot:
    """The mean of the patients' own cross-correlations."""
    at_once = lags.by_lag.loc[0]
    sentence = (
        f"At lag 0 the mean is {number(at_once['mean'], 2)}, where smoothing and a common trend "
        f"alone give {span(at_once.mean_low, at_once.mean_high, 2)}."
    )
    figure = _by_lag(lags.by_lag, "mean", "Mean cross-correlation", names)
    return style.Plot(figure, "Patients' own cross-correlations", sentence, legend=_legend())


@style.styled()
def plot_peaks(lags: LagAnalysis, names: tuple[str, ...]) -> style.Plot:
    """Where each patient's cross-correlation is strongest (figure 2.4 of Gong 2019)."""
    peaks = lags.by_lag.peak
    sentence = (
        f"{percent(peaks[0])} of patients peak at lag 0, {percent(peaks.loc[:-1].sum())} with "
        f"{names[0]} ahead and {percent(peaks.loc[1:].sum())} with {names[1]} ahead. A steady "
        "trend draws a patient's peak to 0, whatever the true lag."
    )
    figure = _by_lag(lags.by_lag, "peak", "Share of patients", names)
    return style.Plot(figure, "Where each patient peaks", sentence, legend=_legend())


@style.styled()
def plot_changes(pairs: Association, names: tuple[str, ...], title: str) -> style.Plot:
    """One score's change against the other's, with the least-squares line."""
    figure, axes = style.canvas(2.7)
    every = slice(None, None, -(-len(pairs.x) // MOST_POINTS))
    x, y = pairs.x[every], pairs.y[every]
    alpha = float(np.clip(12 / np.sqrt(len(x)), 0.1, 0.6))
    axes.plot(x, y, "o", color=style.ACCENT, alpha=alpha, markersize=3, mew=0, rasterized=True)
    ends = np.array([x.min(), x.max()])
    axes.plot(ends, pairs.intercept + pairs.slope * ends, color=style.INK)
    across, up = (style.wrapped(f"Change in {name}", 40) for name in names)
    axes.set(xlabel=across, ylabel=up)
    style.plain_ticks(axes.xaxis)
    style.plain_ticks(axes.yaxis)
    sentence = (
        f"Spearman's correlation is {number(pairs.spearman, 2)}, where patients paired at random "
        f"give {span(*pairs.spearman_reference, 2)}."
    )
    return style.Plot(figure, title, sentence)
