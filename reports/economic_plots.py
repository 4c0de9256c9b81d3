"""Figures of costs against health, and of what moves the decision."""

from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from treatwise.core.errors import InputError
from treatwise.reports import style
from treatwise.reports.numbers import chance, listed, number, places, span
from treatwise.reports.terms import Terms
from treatwise.studies.appraisal import contenders
from treatwise.studies.economics import Economics

if TYPE_CHECKING:
    from treatwise.studies.analysis import Analysis

POINTS = 1200
"""How many draws the plane shows, over all strategies."""


@style.styled()
def plot_plane(analysis: "Analysis", *, reference: str | None = None) -> style.Plot:
    """The cost-effectiveness plane: each strategy against `reference`, by default the cheapest."""
    terms, economics = Terms.of(analysis), _with_costs(analysis)
    reference = economics.cheapest if reference is None else reference
    health, cost = economics.increments(reference)
    others = [name for name in economics.strategies if name != reference]
    shown = np.linspace(0, len(health) - 1, min(400, POINTS // len(others), len(health)), dtype=int)
    figure, axes = style.canvas(3.1)
    axes.axhline(0, color=style.RULE, linewidth=1)
    axes.axvline(0, color=style.RULE, linewidth=1)
    for name in others:
        x, y = (part[:, economics.strategies.index(name)] for part in (health, cost))
        look = {"color": terms.colours[name], "linestyle": ""}
        axes.plot(x[shown], y[shown], marker="o", ms=2.6, mew=0, alpha=0.35, **look)
        axes.plot(
            x.mean(), y.mean(), marker=terms.markers[name], ms=8, mec="white", zorder=3, **look
        )
    axes.margins(0.08, 0.15)
    axes.set(xlim=axes.get_xlim(), ylim=axes.get_ylim())
    line = axes.axline((0, 0), slope=economics.willingness_to_pay, color=style.INK, ls="--", lw=1)
    axes.set(xlabel=f"Extra {terms.health}", ylabel=f"Extra cost{terms.in_currency}")
    style.plain_ticks(axes.xaxis)
    style.plain_ticks(axes.yaxis)

    gain = economics.willingness_to_pay * health - cost
    best = max(others, key=lambda name: gain[:, economics.strategies.index(name)].mean())
    column = economics.strategies.index(best)
    sentence = (
        f"Each dot is one posterior draw, set against {terms.named(reference)}; dots below the "
        f"dashed line are worth their cost. On average {terms.named(best)} changes "
        f"{terms.health} by "
        f"{number(health[:, column].mean(), signed=True)} and cost by "
        f"{number(cost[:, column].mean(), signed=True)}. It is below the line with probability "
        f"{chance((gain[:, column] > 0).mean())}."
    )
    legend = terms.legend(others, linestyle="") | {terms.price(economics.willingness_to_pay): line}
    return style.Plot(figure, "Cost-effectiveness plane", sentence, legend=legend)


@style.styled()
def plot_acceptability(analysis: "Analysis", *, prices: ArrayLike | None = None) -> style.Plot:
    """Acceptability curves, with the frontier: the strategy with the highest mean net benefit."""
    terms, economics = Terms.of(analysis), _with_costs(analysis)
    curves, frontier = economics.acceptability(prices), economics.frontier(prices)
    figure, axes = _by_price(terms, economics)
    (halo,) = axes.plot(frontier["prob_best"], color=style.RULE, linewidth=7)
    for place, name in enumerate(economics.strategies):
        colour, marker, marked = terms.colours[name], terms.markers[name], 2 * place % len(curves)
        axes.plot(curves[name], color=colour, marker=marker, markevery=(marked, 20))
    axes.set(ylim=(-0.03, 1.03), ylabel="Probability of being best")
    style.plain_ticks(axes.yaxis, percent=True)

    own = economics.frontier([economics.willingness_to_pay]).iloc[0]
    sentence = (
        f"At {terms.price(economics.willingness_to_pay)} (dashed), {terms.named(own['strategy'])} "
        "has the highest mean net benefit, and is best with probability "
        f"{chance(own['prob_best'])}. " + _turning_points(frontier["strategy"].map(terms.named))
    )
    legend = terms.legend(economics.strategies) | {"frontier: the one to choose": halo}
    return style.Plot(figure, "Acceptability curves and frontier", sentence, legend=legend)


@style.styled()
def plot_evpi(analysis: "Analysis", *, prices: ArrayLike | None = None) -> style.Plot:
    """The expected value of perfect information per patient, by willingness to pay."""
    terms, economics = Terms.of(analysis), _with_costs(analysis)
    curve = economics.frontier(prices)["evpi"]
    figure, axes = _by_price(terms, economics)
    axes.fill_between(curve.index, curve, color=style.ACCENT, alpha=0.1, linewidth=0)
    axes.plot(curve, color=style.ACCENT)
    axes.set(ylim=(0, 1.08 * curve.max() or 1), ylabel=f"EVPI per patient{terms.in_currency}")
    style.plain_ticks(axes.yaxis)
    own = economics.frontier([economics.willingness_to_pay])["evpi"].iloc[0]
    sentence = (
        f"At {terms.price(economics.willingness_to_pay)} (dashed), removing all doubt about the "
        f"parameters would be worth {terms.money(own)} per patient. Over the range shown it is "
        f"highest, {terms.money(curve.max())}, at {number(curve.idxmax())}."
    )
    return style.Plot(figure, "Value of perfect information", sentence)


@style.styled()
def plot_information(analysis: "Analysis", *, most: int = 8) -> style.Plot:
    """What it would be worth to learn each group of parameters exactly (partial EVPI)."""
    terms = Terms.of(analysis)
    worth = analysis.information.sort_values(ascending=False, kind="stable")[:most]
    figure, axes = style.canvas(style.rows_height(worth.index))
    decimals = places(worth, 2)
    shades = [style.INK if name == "Everything" else style.ACCENT for name in worth.index]
    bars = axes.barh(range(len(worth)), worth, height=0.55, color=shades)
    axes.bar_label(bars, [number(value, decimals) for value in worth], padding=3)
    style.name_rows(axes, worth.index)
    axes.set(xlim=(0, 1.22 * worth.max() or 1), xlabel=f"Gain per patient, {terms.unit}")
    style.plain_ticks(axes.xaxis, most=4)
    parts = worth.drop(["Everything", "The fitted model"], errors="ignore")
    if worth.max() == 0:
        sentence = "The same strategy is best in every draw, so no information changes the choice."
    else:
        total = terms.amount(worth["Everything"], decimals)
        sentence = f"Knowing everything would gain {total} per patient."
        if round(parts.max(), decimals) > 0:
            sentence += (
                f" The most useful thing to learn, worth {terms.amount(parts.max(), decimals)}, "
                f"is the {_in_a_sentence(parts.idxmax())}. The parts need not add up."
            )
    return style.Plot(figure, "What further research is worth", sentence)


@style.styled()
def plot_tornado(analysis: "Analysis", *, most: int = 8) -> style.Plot:
    """The advised strategy's advantage over its nearest rival, as each input moves alone."""
    terms, bars = Terms.of(analysis), analysis.tornado
    advised, rival = map(terms.named, contenders(analysis.decision)[:2])
    base, shown = bars["base"].iloc[0], bars[:most]
    names = [f"{name}{_moved(name, row)}" for name, row in shown.iterrows()]
    figure, axes = style.canvas(style.rows_height(names))
    legend = {}
    for end, colour, offset in (("low", "#9db7cc", -0.17), ("high", style.ACCENT, 0.17)):
        rows = np.arange(len(shown)) + offset
        axes.barh(rows, shown[f"at_{end}"] - base, 0.34, left=base, color=colour)
        legend[f"input {end}"] = style.key(colour, "s", "")
    axes.axvline(base, color=style.MUTED, linewidth=0.8)
    legend["no difference"] = axes.axvline(0, color=style.INK, linestyle="--", linewidth=1)
    style.name_rows(axes, names)
    axes.use_sticky_edges = False
    axes.margins(x=0.05)
    axes.set_xlabel(f"Advantage, {terms.unit}")
    style.plain_ticks(axes.xaxis, most=4)
    reversing = _reversing(bars)
    sentence = (
        f"The mean advantage of {advised} over {rival} is {terms.amount(base)}. It depends most on "
        f"the {_in_a_sentence(bars.index[0])}. "
        + (
            f"The order is reversed within the range of the {_some_of(reversing)}."
            if reversing
            else "No single change reverses the order."
        )
    )
    return style.Plot(figure, "One input at a time", sentence, legend=legend)


def reversal(analysis: "Analysis") -> str:
    """A sentence on the user's own figures that could reverse the advice, if any could."""
    names = [name for name in _reversing(analysis.tornado) if not name.startswith("response to")]
    return f"A plausible change in the {_some_of(names)} would reverse the order." if names else ""


def _reversing(bars: pd.DataFrame) -> list[str]:
    crosses = bars[["at_low", "at_high"]].mul(bars["base"], axis=0).lt(0).any(axis=1)
    return [_in_a_sentence(name) for name in bars.index[crosses]]


def _some_of(names: list[str]) -> str:
    return listed(
        names if len(names) <= 3 else [*names[:2], f"{len(names) - 2} other inputs"], "or"
    )


def _with_costs(analysis: "Analysis") -> Economics:
    if not analysis.rewards.has_costs or len(analysis.economics.strategies) < 2:
        raise InputError(
            "This figure needs two strategies, and a `cost` in the study's [decision]."
        )
    return analysis.economics


def _by_price(terms: Terms, economics: Economics) -> tuple[Figure, Axes]:
    figure, axes = style.canvas(3.1)
    axes.axvline(economics.willingness_to_pay, color=style.INK, linestyle="--", linewidth=1)
    axes.set_xlabel(f"Willingness to pay per {terms.one_health}{terms.in_currency}")
    axes.margins(x=0)
    axes.grid(axis="y")
    style.plain_ticks(axes.xaxis)
    return figure, axes


def _turning_points(choice: pd.Series) -> str:
    runs = [(name, next(run)[0]) for name, run in groupby(choice.items(), lambda item: item[1])]
    if len(runs) == 1:
        return "The choice is the same over the whole range."
    later = [f"{name} from {number(price)}" for name, price in runs[1:]]
    return f"The choice is {runs[0][0]} at the lowest prices, then {listed(later)}."


def _moved(name: str, row: pd.Series) -> str:
    if name.startswith("Response to"):
        return "\n5th to 95th percentile"
    if name == "Half-cycle correction":
        return "\noff to on"
    if name == "Discount rate":
        return f"\n{row['low']:.0%} to {row['high']:.0%}"
    decimals = 2 if name.startswith("Utility") and abs(row["high"]) < 10 else None
    return f"\n{span(row['low'], row['high'], decimals)}"


def _in_a_sentence(name: str) -> str:
    return name[0].lower() + name[1:]
