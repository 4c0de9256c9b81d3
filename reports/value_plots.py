"""Figures of what strategies are worth, and of how far one patient's outcome may stray."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.patches import Patch

from treatwise.core.errors import InputError
from treatwise.core.labels import did_you_mean
from treatwise.reports import style
from treatwise.reports.numbers import chance, counted, number, percent, places, span
from treatwise.reports.terms import Terms, short_of_clear, supported_places
from treatwise.studies.appraisal import contenders
from treatwise.studies.ranking import CLEAR
from treatwise.studies.uncertainty import SOURCES

if TYPE_CHECKING:
    from treatwise.studies.analysis import Analysis

SOURCE_COLOURS = dict(zip(SOURCES, (style.INK, "#5f8fb4", style.RULE), strict=True))


@style.styled()
def plot_strategies(
    analysis: "Analysis", *, ci_prob: float = 0.9, most: int | None = None
) -> style.Plot:
    """The `most` best strategies, each less the advised one, paired by draw."""
    if not 0 < ci_prob < 1:
        raise InputError(f"`ci_prob` is {ci_prob!r}. Give a probability, such as 0.9.")
    terms, decision = Terms.of(analysis), analysis.decision
    advised, *rivals = contenders(decision)
    kinds = ("policy", "practice")
    others = [name for name, kind in terms.others.items() if kind in kinds and name != advised]
    gaps = (analysis.values - analysis.values.sel(strategy=advised)).to_pandas()
    shown = gaps[[advised, *rivals[: most and max(most - 1 - len(others), 1)], *others]]
    names = list(shown.mean().sort_values(ascending=False, kind="stable").index)
    tails = [(1 - ci_prob) / 2, (1 + ci_prob) / 2]

    figure, axes = style.canvas(style.rows_height(names))
    rows, colours = np.arange(len(names)), [terms.colours[name] for name in names]
    axes.axvline(0, color=style.MUTED, linewidth=0.8)
    axes.hlines(rows, *gaps[names].quantile(tails).to_numpy(), colors=colours, linewidth=2.2)
    for row, name in enumerate(names):
        look = {"color": terms.colours[name], "marker": terms.markers[name]}
        axes.plot(gaps[name].mean(), row, ms=7.5, mec="white", **look)
    style.name_rows(axes, names)
    axes.set_xlabel(f"Difference per patient, {terms.unit}")
    style.plain_ticks(axes.xaxis)

    sentence = (
        f"Means and {ci_prob:.0%} intervals over {terms.horizon}, set against "
        f"{terms.named(advised)}. Left of the line is worse."
    )
    if rivals:
        gap = gaps[rivals[0]].to_numpy()
        sentence += (
            f" The nearest other treatment, {terms.named(rivals[0])}, is "
            f"{'behind' if gap.mean() <= 0 else 'ahead'} by "
            f"{terms.amount(abs(gap.mean()), supported_places(gap))}, and is the better of the two "
            f"with probability {chance((gap > 0).mean())}."
        )
    if unshown := len(rivals) + len(others) + 1 - len(names):
        sentence += f" Further behind, and not shown: {counted(unshown, 'treatment')}."
    return style.Plot(figure, "The alternatives", sentence, data=analysis.values.to_dataset())


@style.styled()
def plot_best(analysis: "Analysis", *, most: int | None = None) -> style.Plot:
    """Each fixed treatment's chance of being best, also with dropouts in the worst state."""
    terms, main, dropout = Terms.of(analysis), analysis.decision.comparison, analysis.dropout
    comparisons = [main] if dropout is None else [main, dropout]
    likeliest = sorted(main.ranking, key=lambda name: -max(c.prob_best[name] for c in comparisons))
    names = [name for name in main.ranking if name in likeliest[:most]]
    height = style.rows_height(names) + 0.1 * len(names) * (len(comparisons) - 1)
    figure, axes = style.canvas(height)
    colours, thickness = [terms.colours[name] for name in names], 0.5 if dropout is None else 0.34
    for place, comparison in enumerate(comparisons):
        rows = np.arange(len(names)) + (place - (len(comparisons) - 1) / 2) * 0.4
        shares = comparison.prob_best[names]
        bars = axes.barh(rows, shares, thickness, color="white" if place else colours, ec=colours)
        backing = {"facecolor": "white", "edgecolor": "none", "pad": 0.5}
        axes.bar_label(bars, [short_of_clear(share) for share in shares], padding=4, bbox=backing)
    legend = {"clear winner from here": axes.axvline(CLEAR, color=style.MUTED, ls=":", lw=1)}
    style.name_rows(axes, names)
    axes.set(xlim=(0, 1.16), xlabel="Probability of being the best fixed treatment")
    style.plain_ticks(axes.xaxis, percent=True)
    axes.set_xticks(np.linspace(0, 1, 5))
    sentence = (
        f"If everyone must have the same, {terms.named(main.leader)} is best with probability "
        f"{short_of_clear(main.prob_best[main.leader])}."
    )
    if dropout is not None:
        legend = {
            "as observed": Patch(color=style.MUTED),
            "dropouts in worst state": Patch(facecolor="white", edgecolor=style.MUTED),
            **legend,
        }
        sentence += (
            " With dropouts placed in the worst state, that becomes "
            f"{short_of_clear(dropout.prob_best[main.leader])}."
        )
    if len(names) < len(main.ranking):
        sentence += f" The likeliest {len(names)} of {len(main.ranking)} are shown."
    return style.Plot(figure, "Which single treatment is best", sentence, legend=legend)


@style.styled()
def plot_outcomes(analysis: "Analysis", *, state: str | None = None) -> style.Plot:
    """The expected and the actual outcome of a newcomer in `state`, by default the commonest."""
    terms, cohort = Terms.of(analysis), analysis.cohort
    known = list(analysis.typical.index.unique("state"))
    if state is None:
        first = cohort.outcome[cohort.offsets[:-1]]
        state = (
            known[0] if len(known) == 1 else cohort.states[np.bincount(first[first >= 0]).argmax()]
        )
    if state not in known:
        raise InputError(f"Nobody began in state {state!r}. {did_you_mean(state, known)}")
    chosen = contenders(analysis.decision)
    table = analysis.typical.loc[state].loc[chosen]
    figure, axes = style.canvas(style.rows_height(chosen))
    rows, colours = np.arange(len(chosen)), [terms.colours[name] for name in chosen]
    axes.hlines(rows, table["outcome_low"], table["outcome_high"], colours, lw=11, alpha=0.25)
    axes.hlines(rows, table["expected_low"], table["expected_high"], colours, lw=4)
    axes.plot(table["expected"], rows, "|", color=style.INK, ms=11)
    style.name_rows(axes, chosen)
    axes.set_xlabel(f"Total over {terms.horizon}, {terms.unit}")
    style.plain_ticks(axes.xaxis)
    own, decimals = table.iloc[0], places(table["outcome_high"])
    legend = {
        "one patient, 80% range": Patch(color=style.MUTED, alpha=0.25, linewidth=0),
        "the average, 90% interval": style.key(style.MUTED),
    }
    sentence = (
        f"Under {terms.named(chosen[0])}, such patients average "
        f"{terms.amount(own['expected'], decimals)} "
        f"({span(own['expected_low'], own['expected_high'], decimals)}). Four in five of them "
        f"end with {span(own['outcome_low'], own['outcome_high'], decimals)}."
    )
    return style.Plot(figure, f"A patient who begins in “{state}”", sentence, legend=legend)


@style.styled()
def plot_uncertainty(analysis: "Analysis") -> style.Plot:
    """The three sources of a patient's outcome variance, and the range, as visits come in."""
    terms, table = Terms.of(analysis), analysis.narrowing
    first, last = table.iloc[0], table.iloc[-1]
    figure, axes = style.canvas()
    shares = table[list(SOURCES)] / (first["total"] or 1)
    floor, legend = np.zeros(len(table)), {}
    for source, colour in SOURCE_COLOURS.items():
        bars = axes.bar(range(len(table)), shares[source], 0.66, bottom=floor, color=colour)
        floor, legend[source] = floor + shares[source].to_numpy(), Patch(color=colour)
    decimals = places(table["width"])
    axes.bar_label(bars, [number(width, decimals) for width in table["width"]], padding=2)
    axes.set_xticks(range(len(table)), [str(step) for step in table.index])
    axes.set(
        xlim=(-0.6, max(len(table), 3) - 0.4),
        ylim=(0, 1.12 * floor.max() or 1),
        xlabel=f"{terms.step.capitalize()}s of history known",
        ylabel="Variance, against that at the start",
    )
    axes.set_title(
        f"Above each bar: width of the 80% range, {terms.unit}", color=style.MUTED, size=8.5
    )
    style.plain_ticks(axes.yaxis, percent=True)
    data, kind, luck = (percent(share) for share in shares.iloc[0])
    sentence = (
        f"At the first visit, limited data cause {data} of the variance, not knowing the patient's "
        f"class {kind}, and chance {luck}."
    )
    if len(table) > 1 and first["width"] > 0:
        change = last["width"] / first["width"] - 1
        moved = f"{percent(abs(change))} {'narrower' if change < 0 else 'wider'}"
        sentence += (
            f" After {terms.steps(table.index[-1])} the range is "
            f"{'about as wide' if abs(change) < 0.02 else moved}. Each bar looks {terms.horizon} "
            "ahead from the states reached, in a sample of patients followed that long."
        )
    return style.Plot(figure, "Where the uncertainty comes from", sentence, legend=legend)
