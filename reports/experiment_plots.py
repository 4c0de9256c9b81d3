"""The kinds of figure in the papers' experiments. Axes are named after the tables' own labels."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from treatwise.reports import style


@style.styled()
def plot_lines(table: pd.DataFrame, measure: str, title: str, sentence: str) -> style.Plot:
    """A line for each column, over the rows at even spacing."""
    figure, axes = style.canvas()
    legend = _keys(table.columns)
    for name, key in legend.items():
        axes.plot(table[name].to_numpy(), color=key.get_color(), marker=key.get_marker())
    axes.set_xticks(range(len(table)), [f"{label:g}" for label in table.index])
    axes.set(xlabel=table.index.name, ylabel=measure)
    axes.grid(axis="y")
    style.plain_ticks(axes.yaxis)
    return style.Plot(figure, title, sentence, legend=legend if len(legend) > 1 else None)


@style.styled()
def plot_points(
    x: "pd.Series[Any]", y: "pd.Series[Any]", title: str, sentence: str, *, percent: bool = False
) -> style.Plot:
    """A point for each row, coloured by its label in the index."""
    figure, axes = style.canvas()
    legend = _keys(x.index.unique(), linestyle="")
    for name, key in legend.items():
        axes.scatter(x[[name]], y[[name]], 26, key.get_color(), marker=key.get_marker(), lw=0)
    axes.set(xlabel=x.name, ylabel=y.name)
    axes.grid()
    style.plain_ticks(axes.xaxis, percent=percent)
    style.plain_ticks(axes.yaxis)
    return style.Plot(figure, title, sentence, legend=legend)


@style.styled()
def plot_boxes(values: "pd.Series[Any]", title: str, sentence: str) -> style.Plot:
    """The least, quartiles and greatest of the values with each label in the index."""
    names = values.index.unique().tolist()
    figure, axes = style.canvas(style.rows_height(names))
    line = {"color": style.ACCENT}
    axes.boxplot(
        [values[[name]].dropna() for name in names],
        positions=range(len(names)),
        orientation="horizontal",
        whis=(0, 100),
        widths=0.55,
        showfliers=False,
        boxprops=line,
        whiskerprops=line,
        capprops=line,
        medianprops={"color": style.INK, "linewidth": 2},
    )
    style.name_rows(axes, names)
    style.plain_ticks(axes.xaxis)
    axes.set_xlabel(str(values.name))
    return style.Plot(figure, title, sentence)


@style.styled()
def plot_standing(
    rivals: "pd.Series[Any]", marks: "pd.Series[Any]", title: str, sentence: str
) -> style.Plot:
    """The cumulative distribution of `rivals`, with each of `marks` in a row of its own below."""
    heights = [1.3, style.rows_height(marks.index.tolist()) - 0.8]
    figure, (above, below) = style.canvas(sum(heights) + 0.5, 2, sharex=True, height_ratios=heights)
    above.ecdf(rivals, color=style.MUTED)
    above.set_ylabel("Share of estimates")
    above.grid()
    style.plain_ticks(above.yaxis, percent=True, most=2)
    below.scatter(marks, range(len(marks)), 26, style.ACCENT)
    style.name_rows(below, marks.index.tolist())
    style.plain_ticks(below.xaxis)
    below.set_xlabel(str(marks.name))
    return style.Plot(figure, title, sentence)


@style.styled()
def plot_ranges(ranges: pd.DataFrame, limits: Any, title: str, sentence: str) -> style.Plot:
    """Figure 2 of Marivate et al.: each patient's range under each policy, by class probability."""
    figure, axes = style.canvas()
    legend = _keys(ranges["policy"].unique(), marked=False)
    for name, key in legend.items():
        _draw_ranges(axes, ranges[ranges["policy"] == name], key.get_color())
    axes.set(xlabel="Chance of being in the largest class", ylabel="Return (80% range)")
    axes.set(xlim=(-0.02, 1.02), ylim=limits)
    style.plain_ticks(axes.xaxis, percent=True)
    style.plain_ticks(axes.yaxis)
    return style.Plot(figure, title, sentence, legend=legend)


def _draw_ranges(axes: Axes, ranges: pd.DataFrame, colour: Any) -> None:
    share, low, high = ranges.sort_values("in_largest")[["in_largest", "low", "high"]].to_numpy().T
    axes.fill_between(share, low, high, color=colour, alpha=0.18, lw=0)
    axes.scatter(np.tile(share, 2), np.concatenate([low, high]), 5, colour, lw=0)


def _keys(names: Any, linestyle: str = "-", marked: bool = True) -> Mapping[str, Any]:
    colours, markers = style.colours(list(names)), style.markers(list(names))
    return {
        name: style.key(colours[name], markers[name] if marked else "", linestyle) for name in names
    }
