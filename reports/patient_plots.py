"""Figures of one patient's past, and of their possible futures."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from treatwise.core.cohort import MISSED
from treatwise.reports import style
from treatwise.reports.numbers import chance, counted, listed, percent, places, span
from treatwise.reports.terms import Terms

if TYPE_CHECKING:
    from treatwise.studies.outlook import Outlook

MOST_FANS = 12


def terms_of(outlook: "Outlook") -> Terms:
    return Terms(outlook.advisor.study, outlook.advisor.draws.treatments, {})


@style.styled()
def plot_history(outlook: "Outlook") -> style.Plot:
    """The score or state at each visit, over the treatment in force."""
    terms, record = terms_of(outlook), outlook.record
    seen, missed = np.flatnonzero(record.outcome >= 0), np.flatnonzero(record.outcome == MISSED)
    scored = record.score is not None and len(seen) and np.isfinite(record.score[seen]).all()
    figure, axes = style.canvas(2.6 if scored else max(2.2, style.rows_height(record.states)))
    legend = {}
    for given in np.unique(record.treatment[:-1]):
        name, steps = record.treatments[given], np.flatnonzero(record.treatment[:-1] == given)
        legend[name] = axes.broken_barh(
            [(step, 1) for step in steps],
            (0, 1),
            transform=axes.get_xaxis_transform(),
            facecolor=terms.colours[name],
            alpha=0.22,
        )
    if scored and record.score is not None:
        heights, outcome = record.score[seen], terms.study.data.outcome
        for cut in record.cuts or ():
            legend["between states"] = axes.axhline(cut, color=style.MUTED, linestyle=":", lw=0.8)
        axes.set_ylabel(style.wrapped(outcome, 34) if isinstance(outcome, str) else "Score")
        axes.margins(y=0.15)
        style.plain_ticks(axes.yaxis)
    else:
        heights = record.outcome[seen].astype(float)
        style.name_rows(axes, record.states)
    axes.plot(seen, heights, color=style.INK, marker="o", ms=4, linewidth=1)
    if len(missed):
        at_foot = {"transform": axes.get_xaxis_transform(), "color": style.MUTED}
        (legend["missed visit"],) = axes.plot(missed, np.full(len(missed), 0.04), "x", **at_foot)
    _along_the_record(axes, terms, len(record.outcome) - 1)
    states = [f"“{record.states[band]}”" for band in record.outcome[seen]]
    sentence = f"{counted(len(seen), 'visit')} with an outcome"
    sentence += f", and {len(missed)} missed." if len(missed) else "."
    if states:
        sentence += f" The state was {states[0]}"
        sentence += f" at the first and {states[-1]} at the last." if len(states) > 1 else "."
    return style.Plot(figure, "The record so far", sentence, legend=legend)


@style.styled()
def plot_classes(outlook: "Outlook") -> style.Plot:
    """The probability of each class after each visit, from what was known then."""
    shares = outlook.beliefs["class"].rename(columns="Class {}".format)
    return _belief(outlook, shares, "Which kind of patient", "Purples_r")


@style.styled()
def plot_belief(outlook: "Outlook") -> style.Plot:
    """The probability of each hidden state after each visit, from what was known then."""
    return _belief(outlook, outlook.beliefs["state"], "The true state", style.STATE_RAMP)


@style.styled()
def plot_course(outlook: "Outlook") -> style.Plot:
    """The chance of each state at each step ahead, under the advice."""
    terms, course = terms_of(outlook), outlook.course
    figure, axes = style.canvas(2.6)
    legend = _stack(axes, course, style.STATE_RAMP)
    axes.set_xlabel(f"{terms.step.capitalize()}s ahead")
    style.plain_ticks(axes.xaxis, integer=True, most=8)
    last = course.iloc[-1].nlargest(3)
    chances = [f"“{state}” {chance(share)}" for state, share in last.items()]
    sentence = f"After {terms.horizon}, the chances are {listed(chances)}."
    return style.Plot(figure, "The course under the advice", sentence, legend=legend)


@style.styled()
def plot_fans(outlook: "Outlook") -> style.Plot:
    """The running total under the advice, and under staying on each treatment allowed."""
    terms, advised = terms_of(outlook), outlook.fan
    fans = dict(list(outlook.fans.items())[:MOST_FANS])
    panels = [
        (f"Always {name}" + " (as advised)" * fan.equals(advised), terms.colours[name], fan)
        for name, fan in fans.items()
    ]
    if not any(fan.equals(advised) for fan in fans.values()):
        panels.insert(0, ("Following the advice", style.INK, advised))
    columns = 1 if len(panels) == 1 else 2
    rows = -(-len(panels) // columns)
    figure, grid = style.canvas(
        max(2.6, 0.5 + 1.6 * rows), rows, columns, sharex=True, sharey=True, squeeze=False
    )
    for axes in grid.ravel()[len(panels) :]:
        axes.remove()
        grid[-2, -1].tick_params(labelbottom=True)
    for axes, (title, colour, fan) in zip(grid.ravel(), panels, strict=False):
        for low, high in (("10%", "90%"), ("25%", "75%")):
            axes.fill_between(fan.index, fan[low], fan[high], color=colour, alpha=0.22, linewidth=0)
        axes.plot(fan["50%"], color=colour)
        level = axes.axhline(advised["50%"].iloc[-1], color=style.MUTED, linestyle=":", lw=0.9)
        axes.set_title(style.wrapped(title, 27))
        axes.margins(x=0)
        style.plain_ticks(axes.xaxis, integer=True)
        style.plain_ticks(axes.yaxis, most=4)
    grid[-1, 0].set_xlabel(f"{terms.step.capitalize()}s ahead")
    for axes in grid[:, 0]:
        axes.set_ylabel(style.wrapped(terms.unit, 22))
    legend = {
        "median": style.key(style.MUTED),
        "middle 50%": Patch(color=style.MUTED, alpha=0.4, linewidth=0),
        "middle 80%": Patch(color=style.MUTED, alpha=0.22, linewidth=0),
        "where the advice ends": level,
    }
    end = advised.iloc[-1]
    sentence = (
        f"Running totals. Under the advice, four in five of this patient's possible futures end "
        f"with {span(end['10%'], end['90%'], places(end))}, around a median of "
        f"{terms.amount(end['50%'], places(end))}."
    )
    return style.Plot(figure, "The range of futures", sentence, legend=legend)


def _belief(outlook: "Outlook", shares: pd.DataFrame, title: str, ramp: str) -> style.Plot:
    terms = terms_of(outlook)
    figure, axes = style.canvas(2.6)
    legend = _stack(axes, shares, ramp)
    _along_the_record(axes, terms, len(outlook.record.outcome) - 1)
    likeliest = shares.iloc[-1].idxmax()
    sentence = f"“{likeliest}” now stands at {chance(shares[likeliest].iloc[-1])}"
    if len(shares) > 1:
        sentence += f", from {percent(shares[likeliest].iloc[0])} at the start"
    sentence += ". Each bar uses only what was known by then."
    return style.Plot(figure, title, sentence, legend=legend)


def _stack(axes: Axes, shares: pd.DataFrame, ramp: str) -> dict[str, Patch]:
    """Stacked bars at each step, as one artist for each column."""
    edges = (shares.index.to_numpy()[:, None] + [-0.42, 0.42]).ravel()
    tops, shades = shares.cumsum(axis=1), style.state_colours(list(shares), ramp)
    for name, shade in shades.items():
        top, floor = (
            np.repeat(ends.to_numpy(), 2)[:-1] for ends in (tops[name], tops[name] - shares[name])
        )
        top[1::2] = floor[1::2] = np.nan
        axes.stairs(top, edges, baseline=floor, fill=True, color=shade)
    axes.set(ylim=(0, 1), ylabel="Probability")
    style.plain_ticks(axes.yaxis, percent=True)
    return {name: Patch(color=shade) for name, shade in shades.items()}


def _along_the_record(axes: Axes, terms: Terms, last: int) -> None:
    axes.set(xlim=(-0.6, max(last, 3) + 0.6), xlabel=f"{terms.step.capitalize()}s since the start")
    style.plain_ticks(axes.xaxis, integer=True, most=8)
