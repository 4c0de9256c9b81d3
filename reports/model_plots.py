"""Figures of the fitted model and of the sampler."""

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from arviz_plots import PlotCollection, plot_trace
from matplotlib.colors import LinearSegmentedColormap

from treatwise.core.arrays import Floats
from treatwise.core.errors import InputError
from treatwise.reports import style
from treatwise.reports.numbers import counted, number, percent
from treatwise.reports.terms import Terms
from treatwise.robust.clinical_limits import position
from treatwise.robust.population import class_mean
from treatwise.studies.appraisal import by_chain, precision

if TYPE_CHECKING:
    from treatwise.studies.analysis import Analysis

SHADES = LinearSegmentedColormap.from_list("treatwise", ["white", style.ACCENT])


def mean_transitions(analysis: "Analysis") -> dict[str, Floats]:
    """(treatment, state, next_state) by class, or for everyone unless classes are real."""
    draws = analysis.fit.described
    if not analysis.fit.classes_are_real:
        pooled = np.einsum("dk,dk...->...", draws.weight, draws.transition) / len(draws)
        return {"all patients": pooled}
    by_class = class_mean(draws.transition, draws.weight)
    return dict(zip(analysis.fit.class_names, by_class, strict=True))


@style.styled()
def plot_transitions(analysis: "Analysis", *, treatment: str | None = None) -> style.Plot:
    """Each class's chance of each move under `treatment`, by default the leader."""
    terms, states = Terms.of(analysis), analysis.fit.described.states
    treatment = analysis.decision.leader if treatment is None else treatment
    given = position(treatment, terms.treatments)
    matrices = {name: rows[given] for name, rows in mean_transitions(analysis).items()}
    side, labels = 0.9 + 0.3 * len(states), [style.wrapped(state, 16) for state in states]
    width = max(style.WIDTH, 1.2 + side * len(matrices))
    figure, panels = style.canvas(
        side + 1.1, 1, len(matrices), width=width, sharey=True, squeeze=False
    )
    for axes, (name, matrix) in zip(panels[0], matrices.items(), strict=True):
        axes.imshow(matrix, SHADES, vmin=0, vmax=1, aspect="auto", interpolation="nearest")
        for row, column in np.argwhere(matrix >= 0.005):
            ink = "white" if matrix[row, column] > 0.6 else style.INK
            axes.text(
                column, row, f"{100 * matrix[row, column]:.0f}", color=ink, ha="center", va="center"
            )
        axes.set_xticks(range(len(states)), labels, rotation=45, ha="right")
        axes.set_yticks(range(len(states)), labels)
        axes.set(title=style.wrapped(name, 20), xlabel="To")
    panels[0, 0].set_ylabel("From")
    stays = [np.diag(matrix) for matrix in matrices.values()]
    sentence = (
        f"Percent per {terms.step}. The chance of staying in the same state runs from "
        f"{percent(np.min(stays))} to {percent(np.max(stays))}."
    )
    return style.Plot(figure, f"Moves under {terms.named(treatment)}", sentence)


@style.styled()
def plot_chains(analysis: "Analysis") -> style.Plot:
    """ArviZ's trace plot of the quantity that decides the verdict."""
    terms, quantities = Terms.of(analysis), by_chain(analysis.decision)
    if quantities is None:
        raise InputError("These draws come from no Markov chain, so they have no trace.")
    place = min(2 if analysis.decision.personalise else 1, quantities.sizes["quantity"] - 1)
    name, row = next(precision(quantities[..., [place]]).iterrows())
    figure, axes = style.canvas(2.2)
    data = quantities.isel(quantity=place, drop=True).to_dataset(name="quantity")
    viz = xr.Dataset({"figure": np.array(figure, object), "plot": np.array(axes, object)})
    greys = [style.INK, style.ACCENT, "#7fa6c4", "#9aa4b1"]
    collection = PlotCollection(
        data, xr.DataTree(viz), aes={"color": ["chain"]}, color=greys, backend="matplotlib"
    )
    hidden: dict[Any, bool] = dict.fromkeys(("title", "xlabel", "ticklabels", "divergence"), False)
    plot_trace(
        xr.DataTree.from_dict({"posterior": data}),
        plot_collection=collection,
        visuals={"trace": {"width": 0.6, "alpha": 0.75}, **hidden},
    )
    axes.set(xlabel="Draw", ylabel=style.wrapped(terms.unit))
    style.plain_ticks(axes.yaxis)
    agreement = "" if np.isnan(row["r_hat"]) else f"R-hat is {row['r_hat']:.3f}, and "
    sentence = (
        f"{counted(quantities.sizes['chain'], 'chain')}, which should overlap with no drift. "
        f"{agreement}{'the' if agreement else 'The'} Monte Carlo error of the mean is "
        f"{number(row['mcse_mean'], None)}."
    )
    return style.Plot(figure, f"Trace of the {name}", sentence, data=data)
