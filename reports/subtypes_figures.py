"""Figures of smoothed curves and their subtypes."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from treatwise.core.errors import InputError
from treatwise.reports import style
from treatwise.reports.numbers import counted, number
from treatwise.studies.subtypes import Exploration, Grouping

REFERENCE = "#b9c1cc"


def grouping_of(found: Exploration) -> Grouping:
    if found.grouping is None:
        raise InputError(f"There are no subtypes. {found.skipped['Subtypes']}")
    return found.grouping


def label_time(axes: Axes, found: Exploration) -> None:
    origin = ", since the first visit" if found.window.since_first else ""
    axes.set_xlabel(style.wrapped(found.settings.time + origin, 60))
    style.plain_ticks(axes.xaxis)
    style.plain_ticks(axes.yaxis)


def subtype_keys(grouping: Grouping) -> dict[str, Any]:
    model = grouping.model
    colours, markers = style.colours(model.labels), style.markers(model.labels)
    return {
        f"{position}: {words}": style.key(colours[label], markers[label])
        for position, (label, words) in enumerate(
            zip(model.labels, model.descriptions, strict=True), 1
        )
    }


@style.styled()
def plot_subtypes(found: Exploration, score: str | None = None) -> style.Plot:
    """Each subtype's mean curve, and the middle half of its members' curves."""
    name = score or found.settings.score[0]
    records, grid = found.records[name], found.window.grid
    seen = records.lengths > 0
    curves, labels = found.smoothers[name].transform(records[seen]), found.labels[seen]
    figure, axes = style.canvas()
    for label in np.unique(labels):
        members, colour = curves[labels == label], style.PALETTE[max(label, 0)]
        edges = np.quantile(members, [0.25, 0.75], axis=0)
        axes.fill_between(grid, *edges, color=colour, alpha=0.15, linewidth=0)
        marker = style.MARKERS[max(label, 0) % len(style.MARKERS)]
        axes.plot(grid, members.mean(axis=0), color=colour, marker=marker, markevery=0.2)
    label_time(axes, found)
    axes.set_ylabel(style.wrapped(name, 40))
    if found.n_subtypes < 2:
        sentence = (
            f"The mean smoothed curve of {counted(len(curves), 'patient')}. The shading holds the "
            "middle half of their curves."
        )
        return style.Plot(figure, f"The course of {name}", sentence)
    sentence = (
        "Each line is a subtype's mean, and its shading holds the middle half of its patients."
    )
    if name != found.settings.score[0]:
        sentence += f" The subtypes were learned from {found.settings.score[0]} alone."
    return style.Plot(
        figure, f"{name} by subtype", sentence, legend=subtype_keys(grouping_of(found))
    )


@style.styled()
def plot_patients(found: Exploration, name: str) -> style.Plot:
    """The visits, curve and 90% band of the patients with the fewest, median and most visits."""
    records, grid = found.records[name], found.window.grid
    ranked = np.argsort(records.lengths, kind="stable")[np.sum(records.lengths == 0) :]
    shown = records[ranked[[0, len(ranked) // 2, -1]]]
    lower, upper = found.smoothers[name].bands(shown, 0.9)
    figure, panels = style.canvas(2.3, columns=3, width=2 * style.WIDTH, sharey=True)
    for one, axes in enumerate(panels):
        axes.fill_between(grid, lower[one], upper[one], color=style.ACCENT, alpha=0.15, linewidth=0)
        axes.plot(grid, (lower[one] + upper[one]) / 2, color=style.ACCENT)
        axes.plot(shown[one].time, shown[one].score, "o", color=style.INK)
        axes.set_title(style.wrapped(f"Patient {shown.patients[one]}", 40))
        label_time(axes, found)
    sentence = "Dots are visits. The shading is the 90% band of the curve beneath them."
    return style.Plot(figure, f"Three patients' {name}", sentence)


@style.styled()
def plot_counts(found: Exploration) -> style.Plot:
    """The elbow, silhouette and gap statistic by number of subtypes."""
    grouping = grouping_of(found)
    counts, baseline = grouping.model.subtypes.counts_, grouping.model.subtypes.baseline_counts_
    figure, panels = style.canvas(2.3, columns=3, width=2 * style.WIDTH)
    titles = {
        "inertia": "Elbow: spread left within groups",
        "silhouette": "Silhouette",
        "gap": "Gap from one cloud",
    }
    for axes, (column, title) in zip(panels, titles.items(), strict=True):
        if column == "gap":
            axes.plot(counts.gap_needed, color=style.INK, linestyle=":")
        else:
            axes.plot(counts[f"reference_{column}"], color=REFERENCE, linestyle="--")
        axes.plot(baseline[column], color=style.PALETTE[1], marker="s")
        axes.plot(counts[column], color=style.ACCENT, marker="o")
        axes.set(title=title, xlabel="Number of groups", xticks=counts.index)
        style.plain_ticks(axes.yaxis, percent=column == "inertia")
    if grouping.supported > 1:
        gap = counts.gap[grouping.supported]
        sentence = (
            f"The gap levels off at {grouping.supported} groups, which leave "
            f"{1 - np.exp(-gap):.0%} less spread than the same number cut from a single cloud."
        )
    else:
        sentence = (
            "k-means cuts any cloud into groups, with a falling elbow and a positive silhouette. "
            "These are not clearly tighter than cuts in a single cloud of the same spread and skew."
        )
    legend = {
        "Activations": style.key(style.ACCENT, "o"),
        "Curves (baseline)": style.key(style.PALETTE[1], "s"),
        "One cloud, as activations": style.key(REFERENCE, linestyle="--"),
        "Gap needed for a claim": style.key(style.INK, linestyle=":"),
    }
    return style.Plot(figure, "How many subtypes", sentence, legend=legend)


@style.styled()
def plot_embedding(found: Exploration) -> style.Plot:
    """The activations in two dimensions, by t-SNE."""
    grouping = grouping_of(found)
    figure, axes = style.canvas(3.1)
    for label, points in grouping.embedding.groupby("subtype"):
        colour, marker = style.PALETTE[label], style.MARKERS[label % len(style.MARKERS)]
        axes.plot(
            points.x, points.y, marker, color=colour, markersize=3, alpha=0.75, rasterized=True
        )
    axes.set_axis_off()
    sentence = (
        f"t-SNE places {counted(len(grouping.embedding), 'patient')} so that like activations lie "
        "together. It is only a picture: it can draw islands in one cloud, and decides nothing."
    )
    legend = subtype_keys(grouping) if found.n_subtypes > 1 else None
    return style.Plot(figure, "Patients by likeness", sentence, legend=legend)


@style.styled()
def plot_patterns(found: Exploration) -> style.Plot:
    """The autoencoder's latent patterns: the rows of its encoder, strongest first."""
    patterns = grouping_of(found).model.subtypes.autoencoder_.network_.encoder
    patterns = patterns[np.argsort(-np.linalg.norm(patterns, axis=1))]
    rows, length = -(-len(patterns) // 5), patterns.shape[1]
    figure, axes = style.canvas(0.3 + 0.7 * rows)
    for position, pattern in enumerate(0.42 * patterns / np.abs(patterns).max()):
        row, column = divmod(position, 5)
        across = column + np.linspace(0, 0.85, length)
        axes.plot(across[[0, -1]], [-row, -row], color=style.RULE, linewidth=1)
        axes.plot(across, pattern - row, color=style.ACCENT)
    axes.set_axis_off()
    sentence = (
        f"The autoencoder describes each curve by its likeness to these {number(len(patterns))} "
        "shapes, each drawn over the whole period and on one scale."
    )
    return style.Plot(figure, "Latent patterns", sentence)
