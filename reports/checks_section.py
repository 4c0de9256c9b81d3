"""The checks of a fit against the user's own data, as figures and a section of the report."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib.patches import Patch

from treatwise.core.errors import InputError
from treatwise.reports import style
from treatwise.reports.numbers import listed, number, places
from treatwise.reports.page import Section
from treatwise.reports.terms import Terms

if TYPE_CHECKING:
    from treatwise.studies.analysis import Analysis
    from treatwise.studies.checks import Check


def checks_section(analysis: "Analysis") -> Section:
    checks, terms = analysis.checks, Terms.of(analysis)
    plots = {"shares": plot_shares, "coverage": plot_coverage}
    values = {
        "checks": checks,
        "terms": terms,
        "failed": [check for check in checks.by_name.values() if check.failed],
        "plots": [plot(analysis) for name, plot in plots.items() if len(checks[name].table)],
        "followers": _followers(checks["followers"].table),
        "variants": _variants(checks["sensitivity"].table, analysis.decision.leader),
    }
    return Section("Does the model fit?", "analysis_checks.html", values)


@style.styled()
def plot_shares(analysis: "Analysis", *, most: int = 4) -> style.Plot:
    """Observed and predicted state shares, for the `most` arms and states that fit least well."""
    terms, table = Terms.of(analysis), _made(analysis.checks["shares"])
    arms, states = (_worst(table, column, most) for column in ("treatment", "state"))
    columns = min(len(arms), 2)
    rows = -(-len(arms) // columns)
    figure, panels = style.canvas(
        0.9 + 1.7 * rows**0.7, rows, columns, sharex=True, sharey=True, squeeze=False
    )
    colours, markers = style.state_colours(states), style.markers(states)
    for axes, arm in zip(panels.flat, arms, strict=False):
        for state in states:
            part, colour = table[(table.treatment == arm) & (table.state == state)], colours[state]
            step = part.step.to_numpy()
            if len(step) > 1:
                axes.fill_between(step, part.lower, part.upper, color=colour, alpha=0.2, lw=0)
                axes.plot(step, part.predicted.to_numpy(), color=colour, lw=1.2)
            else:
                axes.vlines(step, part.lower, part.upper, color=colour, alpha=0.4, lw=5)
            size = 4.5 if len(step) < 13 else 2.8
            axes.plot(step, part.observed.to_numpy(), markers[state], color=colour, ms=size)
        if len(terms.treatments) > 1:
            axes.set_title(style.wrapped(arm))
    for axes in panels.flat[len(arms) :]:
        axes.set_visible(False)
    for axes in panels[-1]:
        axes.set_xlabel(terms.step.capitalize())
    panels[0, 0].set_ylim(bottom=0)
    style.plain_ticks(panels[0, 0].xaxis, integer=True)
    style.plain_ticks(panels[0, 0].yaxis, percent=True, most=4)

    sentence = (
        "Points are the patients seen on their first treatment. Lines are predicted from baseline, "
        "and at least nine points in ten should fall in the bands."
    )
    totals = {"arms": (arms, table.treatment), "states": (states, table.state)}
    cut = [
        f"{len(shown)} of {every.nunique()} {name}"
        for name, (shown, every) in totals.items()
        if len(shown) < every.nunique()
    ]
    if cut:
        sentence += f" Shown are the {listed(cut)} that fit least well."
    legend = {state: style.key(colours[state], markers[state]) for state in states}
    return style.Plot(figure, "Observed against predicted", sentence, legend=legend)


@style.styled()
def plot_coverage(analysis: "Analysis") -> style.Plot:
    """Where held-out patients' outcomes fell within their forecasts, by tenths."""
    counts = _made(analysis.checks["coverage"]).patients.to_numpy()
    shares, reach = counts / counts.sum(), 1.645 * np.sqrt(0.09 / counts.sum())
    figure, axes = style.canvas(2.6)
    inside, outside = "#8fb2cd", style.ACCENT
    axes.bar(np.arange(10) / 10 + 0.05, shares, 0.088, color=[outside, *[inside] * 8, outside])
    axes.axhline(0.1, color=style.INK, linewidth=1)
    axes.hlines([max(0.1 - reach, 0), 0.1 + reach], 0, 1, style.MUTED, ":", linewidth=1)
    axes.set(xlim=(0, 1), xlabel="Percentile of the forecast", ylabel="Patients")
    style.plain_ticks(axes.xaxis, percent=True)
    style.plain_ticks(axes.yaxis, percent=True, most=4)
    sentence = (
        "If forecasts are right, each bar holds a tenth of the held-out patients, and nine bars in "
        f"ten end between the dotted lines. The 80% ranges held {shares[1:-1].sum():.0%}."
    )
    legend = {"within the range": Patch(color=inside), "outside it": Patch(color=outside)}
    return style.Plot(figure, "Outcomes against their forecasts", sentence, legend=legend)


def _made(check: "Check") -> pd.DataFrame:
    if check.table.empty:
        raise InputError(f"There is nothing to plot. {check.sentence}")
    return check.table


def _worst(table: pd.DataFrame, column: str, most: int) -> list[str]:
    misfit = (table.z**2).groupby(table[column], observed=True).mean()
    return [name for name in misfit.index if name in misfit.nlargest(most).index]


def _followers(table: pd.DataFrame) -> pd.DataFrame | None:
    if table.empty:
        return None
    decimals = min(places(table.observed_se, 2), places(table.observed, 6))

    def with_error(name: str) -> list[str]:
        pairs = zip(table[name], table[f"{name}_se"], strict=True)
        return [f"{number(mean, decimals)} ± {number(error, decimals)}" for mean, error in pairs]

    columns = {
        "Followers": table.followers,
        "Model": with_error("modelled"),
        "Without it": with_error("observed"),
    }
    return pd.DataFrame(columns).rename_axis("Strategy")


def _variants(table: pd.DataFrame, leader: str) -> pd.DataFrame | None:
    if table.empty:
        return None
    decimals = places(table.lead, 2)
    leads = table.lead.map(lambda lead: number(lead, decimals, signed=True))
    return pd.DataFrame({"Leader": table.leader, f"Lead of {leader}": leads}).rename_axis("Model")
