"""The report of a model comparison, with the paper's plots against the number of classes."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from treatwise.core.errors import InputError
from treatwise.reports import style
from treatwise.reports.numbers import counted, number, percent, places
from treatwise.reports.page import Section, page
from treatwise.reports.terms import Terms, estimate, supported_places
from treatwise.reports.value_plots import short_of_clear
from treatwise.studies.yardsticks import NO_CHANGE, ONE_CHAIN

if TYPE_CHECKING:
    from treatwise.studies.candidates import Candidate
    from treatwise.studies.model_comparison import ModelComparison

_METHODS = {"posterior": ("posterior", "-"), "em": ("EM", "--")}


def comparison_page(comparison: "ModelComparison") -> str:
    """One self-contained HTML page. It holds no patient's row."""
    table, terms = comparison.to_frame(), _terms(comparison)
    shared = {"comparison": comparison, "terms": terms, "posteriors": table.loc["posterior"]}
    forecast = table.loss.notna().any()
    plots = [plot_likelihood(comparison), *([plot_loss(comparison)] if forecast else [])]
    scores = {
        "plot": plot_models(comparison),
        "by_posterior": _scores(table.loc["posterior"]),
        "by_em": _scores(table.loc["em"]),
        "forecast": forecast,
    }
    decision = {
        "plot": plot_stack(comparison),
        "treatments": _treatments(comparison),
        "leaders": _leaders(comparison),
    }
    sizes = [counted(len(comparison.cohort), "patient"), counted(len(comparison.fits), "model")]
    return page(
        comparison.study.report.title or f"Models of {comparison.account.source}",
        Section(_headline(comparison), "comparison_lead.html", shared | {"plots": plots}),
        [
            Section("Every model", "comparison_scores.html", shared | scores),
            Section("The decision under the stack", "comparison_decision.html", shared | decision),
            Section("How models were scored", "comparison_method.html", shared),
        ],
        subtitle=" · ".join(sizes),
    )


@style.styled()
def plot_likelihood(comparison: "ModelComparison") -> style.Plot:
    """Held-out log score against the number of classes (Marivate et al., figure 1)."""
    table = comparison.to_frame()
    figure, axes, legend = _against_classes(comparison, table, "log_score", "gain_se")
    axes.set_ylabel("Log score (higher is better)")
    scores = table.log_score["posterior"]
    sentence = (
        f"The best is {scores[comparison.best]:,.0f}, against {scores[ONE_CHAIN]:,.0f} for the "
        f"one-class chain and {scores[NO_CHANGE]:,.0f} for “no change”. Bars are one standard "
        "error of the difference from the chain."
    ).replace(" -", " −")
    return style.Plot(figure, "Held-out likelihood", sentence, legend=legend)


@style.styled()
def plot_loss(comparison: "ModelComparison") -> style.Plot:
    """Held-out interval loss against the number of classes (Marivate et al., figure 1)."""
    table, terms = comparison.to_frame(), _terms(comparison)
    losses = table.loss["posterior"]
    if losses.isna().all():
        raise InputError("There is no loss to plot: nobody was seen again within the horizon.")
    figure, axes, legend = _against_classes(comparison, table, "loss", "loss_change_se")
    axes.set_ylabel(style.wrapped(f"Loss, {terms.unit} (lower is better)", 38))
    lowest, decimals = losses.drop(NO_CHANGE).idxmin(), places(losses)
    sentence = (
        f"A tenth of the width of each 80% range over "
        f"{terms.steps(len(comparison.examination.worth))}, plus the distance of any miss. Among "
        f"posteriors it is lowest for “{lowest}”, at {number(losses[lowest], decimals)}; "
        f"“no change” has {number(losses[NO_CHANGE], decimals)}."
    )
    return style.Plot(figure, "Interval loss", sentence, legend=legend)


@style.styled()
def plot_models(comparison: "ModelComparison") -> style.Plot:
    """Each posterior's leave-one-patient-out score, less the best one's."""
    loo = comparison.loo
    figure, axes = style.canvas(style.rows_height(list(loo.index)))
    rows = np.arange(len(loo))
    colours = [style.ACCENT if name in comparison.weights else "#9aa4b1" for name in loo.index]
    axes.axvline(0, color=style.MUTED, linewidth=0.8)
    axes.hlines(rows, loo.elpd_diff - 2 * loo.dse, loo.elpd_diff + 2 * loo.dse, colors=colours)
    axes.scatter(loo.elpd_diff, rows, c=colours, zorder=3)
    style.name_rows(axes, list(loo.index))
    style.plain_ticks(axes.xaxis)
    axes.set_xlabel("Log score, less the best")
    close = int((-loo.elpd_diff <= 2 * loo.dse)[1:].sum())
    sentence = (
        f"Lines are two standard errors of the difference. {close or 'None'} of the other "
        f"{len(loo) - 1} {'come' if close > 1 else 'comes'} that close to the best."
    )
    legend = {"in the stack": style.key(style.ACCENT, "o"), "left out": style.key("#9aa4b1", "o")}
    return style.Plot(figure, "Leaving one patient out", sentence, legend=legend)


@style.styled()
def plot_stack(comparison: "ModelComparison") -> style.Plot:
    """Each fixed treatment's value under the stack, and under the one-class chain alone."""
    terms = _terms(comparison)
    stacked = comparison.decision.comparison.table().sort_values("mean", ascending=False)
    chain = comparison.alone[ONE_CHAIN].table().loc[stacked.index]
    names, rows = list(stacked.index), np.arange(len(stacked))
    figure, axes = style.canvas(style.rows_height(names) + 0.1 * len(names))
    looks = {
        "the stack": (stacked, -0.14, style.ACCENT, "o"),
        ONE_CHAIN: (chain, 0.14, "#9aa4b1", "s"),
    }
    for table, offset, colour, marker in looks.values():
        axes.hlines(rows + offset, table.lower, table.upper, colors=colour)
        axes.plot(table["mean"].to_numpy(), rows + offset, marker, color=colour)
    style.name_rows(axes, names)
    style.plain_ticks(axes.xaxis, most=4)
    axes.set_xlabel(f"Expected value, {terms.unit}")
    moved = (stacked["mean"] - chain["mean"]).abs().max()
    sentence = (
        f"Means and 90% intervals over {terms.horizon}. From the chain to the stack, no mean moves "
        f"by more than {terms.amount(moved, places(moved, 2))}."
    )
    legend = {name: style.key(colour, marker) for name, (*_, colour, marker) in looks.items()}
    return style.Plot(figure, "What the choice of model changes", sentence, legend=legend)


def _against_classes(
    comparison: "ModelComparison", table: pd.DataFrame, value: str, error: str
) -> tuple[Figure, Axes, dict[str, Any]]:
    """A line for each family of posteriors, and one for EM on the family with most members."""
    families: dict[str, list[Candidate]] = {}
    for candidate in comparison.candidates:
        families.setdefault(candidate.family, []).append(candidate)
    colours, markers = style.colours(list(families)), style.markers(list(families))
    main = max(families, key=lambda family: len(families[family]))
    lines = [("posterior", family) for family in families] + [("em", main)]
    figure, axes = style.canvas()
    legend = {}
    for place, (method, family) in enumerate(lines):
        members, (by, dashes) = families[family], _METHODS[method]
        rows = table.loc[method].loc[
            [c.without_prior.name if by == "EM" else c.name for c in members]
        ]
        nudged = rows.classes.to_numpy(float) + (place - len(lines) / 2 + 0.5) * min(
            0.05, 0.4 / len(lines)
        )
        colour = style.MUTED if by == "EM" else colours[family]
        marker = "x" if by == "EM" else markers[family]
        dashes = dashes if len(rows) > 1 else ""
        axes.errorbar(
            nudged, rows[value], rows[error], color=colour, marker=marker, ls=dashes, elinewidth=0.7
        )
        label = members[0].without_prior.family if by == "EM" else family
        legend[f"{label or 'latent classes'}{', by EM' * (by == 'EM')}"] = style.key(
            colour, marker, dashes
        )
    numbers = sorted({candidate.classes for candidate in comparison.candidates})
    axes.set(xticks=numbers, xlim=(0.6, numbers[-1] + 0.4), xlabel="Number of classes")
    axes.grid(axis="y")
    style.plain_ticks(axes.yaxis)
    return figure, axes, legend


def _terms(comparison: "ModelComparison") -> Terms:
    return Terms(comparison.study, comparison.draws.treatments, {})


def _headline(comparison: "ModelComparison") -> str:
    if comparison.clearly_beats_one_chain:
        return f"The model that predicts best is “{comparison.best}”."
    return "No model is clearly better than one chain for everyone."


def _scores(table: pd.DataFrame) -> pd.DataFrame:
    def with_error(value: str, decimals: int) -> list[str]:
        pairs = zip(table.index, table[value], table[f"{value}_se"], strict=True)
        return [
            "–"
            if name == ONE_CHAIN
            else f"{number(x, decimals, signed=True)} ± {number(se, decimals)}"
            for name, x, se in pairs
        ]

    columns = {
        "Log score": table.log_score.map(lambda score: number(score, 1)),
        "Gain on one chain": with_error("gain", 1),
    }
    if table.loss.notna().any():
        columns["Interval loss"] = table.loss
        columns["Change in loss"] = with_error("loss_change", places(table.loss))
        columns["Coverage"] = table.coverage.map(percent)
    if table.weight.notna().any():
        columns["Refitted"] = table.refitted.astype(float).map(lambda count: number(count, 0))
        columns["R-hat"] = table.max_rhat.map(lambda rhat: number(rhat, 2))
        columns["Weight"] = table.weight.map(percent)
    return pd.DataFrame(columns, table.index).rename_axis("Model")


def _treatments(comparison: "ModelComparison") -> pd.DataFrame:
    decision = comparison.decision
    values, main = decision.comparison.values.to_pandas(), decision.comparison
    decimals = supported_places(values.to_numpy())
    columns = {
        "Expected value": {name: estimate(values[name].to_numpy(), decimals) for name in values},
        "Chance of best": main.prob_best[main.ranking].map(short_of_clear),
    }
    if decision.dropout is not None:
        pessimistic = decision.dropout.prob_best[main.ranking].map(short_of_clear)
        columns["With dropouts in the worst state"] = pessimistic
    order = values.mean().sort_values(ascending=False, kind="stable").index
    return pd.DataFrame(columns, order.rename("Treatment")).fillna("–")


def _leaders(comparison: "ModelComparison") -> pd.DataFrame:
    leaders = comparison.leaders.loc[comparison.loo.index.drop(NO_CHANGE)]
    columns = {
        "Leader": leaders.leader,
        f"Chance that {comparison.decision.leader} is best": leaders.prob_best.map(short_of_clear),
    }
    return pd.DataFrame(columns).rename_axis("Model")
