"""Pictures of policies: who gets what when, the graph, the belief triangle and the frontier."""

import numpy as np
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import ListedColormap

from treatwise.core.arrays import Floats, Ints, normalised
from treatwise.core.errors import InputError
from treatwise.reports import style
from treatwise.reports.numbers import counted, listed, number, percent
from treatwise.robust.clinical_limits import position
from treatwise.robust.frontier import Frontier
from treatwise.robust.occupancy import Flows
from treatwise.robust.policy import END, Policy

MOST_NODES = 200
CORNERS = np.array([[0, 0], [0.5, np.sqrt(0.75)], [1, 0]])


@style.styled()
def plot_policy(flows: Flows) -> style.Plot:
    """The share of patients on each treatment at each step, with ribbons for their moves."""
    colours = np.array(list(style.colours(flows.treatments).values()))
    figure, axes = style.canvas()
    floors = flows.share.cumsum(axis=1) - flows.share
    step, given = np.nonzero(flows.share > 1e-4)
    low, high = floors[step, given], floors[step, given] + flows.share[step, given]
    sides = np.stack([step + 0.76, step + 1.24], axis=1)
    axes.add_collection(_ribbons(sides, low[:, None], high[:, None], colours[given], 1))

    step, before, after = moves = np.nonzero(flows.moves > 0.005)
    leaves = floors[step, before] + (flows.moves.cumsum(axis=2) - flows.moves)[moves]
    arrives = floors[step + 1, after] + (flows.moves.cumsum(axis=1) - flows.moves)[moves]
    along = np.linspace(0, 1, 7)
    low = leaves[:, None] + (arrives - leaves)[:, None] * along**2 * (3 - 2 * along)
    across = step[:, None] + 1.24 + 0.52 * along
    ribbons = _ribbons(across, low, low + flows.moves[moves][:, None], colours[before], 0.4)
    ribbons.set_rasterized(len(step) > 200)
    axes.add_collection(ribbons)

    axes.set(xlim=(0.6, len(flows.share) + 0.4), ylim=(0, 1), xlabel="Step", ylabel="Patients")
    style.plain_ticks(axes.xaxis, integer=True, most=8)
    style.plain_ticks(axes.yaxis, percent=True)
    opener = int(flows.share[0].argmax())
    changes = f"A patient can expect {flows.switches:.1f} changes of treatment."
    return style.Plot(
        figure,
        "Who is given what, step by step",
        f"{percent(flows.share[0, opener])} of patients start on {flows.treatments[opener]}. "
        + (changes if flows.switches > 1e-9 else "Nobody changes treatment."),
        legend=_treatment_keys(flows.treatments, np.unique(given)),
    )


@style.styled()
def plot_graph(policy: Policy) -> style.Plot:
    """The nodes and links of a small policy, such as one from `robust.merging.from_start`."""
    import networkx as nx

    if len(policy) > MOST_NODES:
        raise InputError(
            f"Policy {policy.name!r} has {len(policy):,} nodes, and at most {MOST_NODES} can be "
            "drawn. Draw `from_start(policy)`, a shorter horizon, or the simplest rule."
        )
    node, seen = np.nonzero(policy.successor != END)
    child = policy.successor[node, seen]
    graph = nx.DiGraph(zip(node.tolist(), child.tolist(), strict=True))
    graph.add_nodes_from(range(len(policy)))
    layers = list(nx.bfs_layers(graph, np.unique(policy.roots).tolist()))
    places = np.zeros((len(policy), 2))
    for depth, layer in enumerate(layers):
        order = sorted(layer, key=lambda at: (policy.treatment[at], at))
        places[order, 0], places[order, 1] = depth + 1, (len(layer) - 1) / 2 - np.arange(len(layer))

    tallest = max(map(len, layers))
    width = style.WIDTH * (1 if len(layers) <= 12 else 2)
    figure, axes = style.canvas(float(np.clip(1 + 0.3 * tallest, 2, 7)), width=width)
    shades = style.state_colours(policy.observations)
    bend = 0.3 * (seen - (len(shades) - 1) / 2) / len(shades)
    curves = _curves(places[node], places[child], bend)
    axes.add_collection(
        LineCollection(list(curves), colors=np.array([*shades.values()])[seen], linewidths=1)
    )
    if policy.horizon is None:
        heads = curves[:, 10] - curves[:, 9]
        axes.quiver(
            *curves[:, 9].T,
            *heads.T,
            color=np.array([*shades.values()])[seen],
            angles="xy",
            width=0.003,
            headwidth=6,
            headlength=7,
            headaxislength=6,
            scale=1,
            scale_units="xy",
            minlength=0,
        )
    colours, shapes = style.colours(policy.treatments), style.markers(policy.treatments)
    for at in np.unique(policy.treatment):
        name = policy.treatments[at]
        axes.scatter(
            *places[policy.treatment == at].T,
            60,
            colours[name],
            marker=shapes[name],
            zorder=3,
            edgecolors="white",
        )
    axes.set(yticks=[], xlabel="Step" if policy.horizon else "First reached at step")
    axes.spines["left"].set_visible(False)
    style.plain_ticks(axes.xaxis, integer=True, most=12)
    legend = _treatment_keys(policy.treatments, np.unique(policy.treatment))
    legend |= {f"after seeing {band}": style.key(shade) for band, shade in shades.items()}
    return style.Plot(
        figure,
        "The policy as a graph",
        f"{counted(len(policy), 'node')}. Give a node's treatment, then follow what is seen.",
        legend=legend,
    )


@style.styled()
def plot_belief_triangle(policy: Policy, band: str | None = None) -> style.Plot:
    """The first treatment at every belief over three states; or three classes, given a `band`."""
    corners, spread, seen = policy.states, np.eye(3), -1
    if band is not None and policy.model is not None:
        seen = position(band, policy.observations, "state")
        corners = tuple(f"class {kind}" for kind in policy.model.coords["class"])
        within = normalised(policy.model.start[0] * policy.model.band_probability[0, ..., seen])
        spread = (np.eye(len(corners))[..., None] * within).reshape(len(corners), -1)
    if len(corners) != 3:
        raise InputError(
            f"The triangle needs a planned policy over three states, or one over three classes "
            f"and a `band`; {policy.name!r} has {len(corners)}."
        )
    x, y = np.meshgrid(np.linspace(0, 1, 360), np.linspace(0, CORNERS[1, 1], 312))
    top = y.ravel() / CORNERS[1, 1]
    beliefs = np.column_stack([1 - x.ravel() - top / 2, top, x.ravel() - top / 2])
    first = policy.treatment[policy.first_node(np.maximum(beliefs, 0) @ spread, seen)]

    figure, axes = style.canvas(3.6)
    colours = ListedColormap([*style.colours(policy.treatments).values()])
    extent = (0, 1, 0, CORNERS[1, 1])
    limits = {"vmin": -0.5, "vmax": len(policy.treatments) - 0.5}
    image = axes.imshow(
        first.reshape(x.shape),
        colours,
        origin="lower",
        extent=extent,
        interpolation="nearest",
        **limits,
    )
    (outline,) = axes.fill(*CORNERS.T, facecolor="none", edgecolor=style.INK, linewidth=0.8)
    image.set_clip_path(outline)
    for name, corner, lift in zip(corners, CORNERS, (-10, 8, -10), strict=True):
        axes.annotate(
            style.wrapped(name),
            corner,
            (0, lift),
            textcoords="offset points",
            ha="center",
            va="center",
        )
    axes.set(xlim=(-0.12, 1.12), ylim=(-0.08, 0.94))
    axes.set_axis_off()
    inside = first[(beliefs >= 0).all(axis=1)]
    shares = np.bincount(inside) / len(inside)
    parts = [f"{policy.treatments[at]} on {percent(shares[at])}" for at in np.unique(inside)]
    return style.Plot(
        figure,
        "The first treatment at each belief",
        f"A corner is certainty. The policy begins with {listed(parts)} of the triangle.",
        legend=_treatment_keys(policy.treatments, np.unique(inside)),
    )


@style.styled()
def plot_frontier(frontier: Frontier) -> style.Plot:
    """Each candidate's mean against its percentile, with the efficient ones joined."""
    mean, low, efficient = frontier.mean, frontier.percentile, frontier.efficient
    names = [policy.name for policy in frontier.policies]
    figure, axes = style.canvas()
    joined = np.flatnonzero(efficient)[mean[efficient].argsort()]
    axes.plot(mean[joined], low[joined], color=style.RULE, linewidth=6, solid_capstyle="round")
    legend = {}
    # Fixed treatments far behind would squeeze the frontier into a corner.
    planned = np.array([policy.entry is None for policy in frontier.policies]) | efficient
    reach = 3 * max(np.ptp(mean[planned]), np.ptp(low[planned]))
    near = planned | ((mean >= mean.max() - reach) & (low >= low.max() - reach))
    shown = [name for name, close in zip(names, near, strict=True) if close]
    colours, shapes = style.colours(shown), style.markers(shown)
    for name, x, y in zip(shown, mean[near], low[near], strict=True):
        axes.plot(x, y, color=colours[name], marker=shapes[name], markersize=6)
        legend[name] = style.key(colours[name], shapes[name], "")
    axes.set(xlabel=f"Mean, {frontier.units}", ylabel=f"Percentile at {percent(frontier.risk)}")
    style.plain_ticks(axes.xaxis)
    style.plain_ticks(axes.yaxis)
    safest, boldest = joined[0], joined[-1]
    sentence = f"The policy “{names[boldest]}” is best on both counts."
    if low[safest] > low[boldest]:
        sentence = (
            f"Taking “{names[safest]}” in place of “{names[boldest]}” raises the percentile by "
            f"{number(low[safest] - low[boldest])} and lowers the mean by "
            f"{number(mean[boldest] - mean[safest])}."
        )
    if not near.all():
        sentence += f" Far behind, and not shown: {counted(int((~near).sum()), 'fixed treatment')}."
    return style.Plot(figure, "What caution costs", sentence, legend=legend)


def _ribbons(x: Floats, low: Floats, high: Floats, colours: Floats, alpha: float) -> PolyCollection:
    x, low, high = np.broadcast_arrays(x, low, high)
    outlines = np.stack([np.hstack([x, x[:, ::-1]]), np.hstack([low, high[:, ::-1]])], axis=-1)
    return PolyCollection(list(outlines), facecolors=list(colours), alpha=alpha, linewidths=0)


def _curves(begin: Floats, end: Floats, bend: Floats) -> Floats:
    """Arcs that part where links share both ends, and loops where a node leads to itself."""
    along = np.linspace(0, 1, 17)[:, None]
    span = (end - begin)[:, None]
    bend = (bend + 0.25 * (span[:, 0, 0] <= 0))[:, None, None]
    arcs = (
        begin[:, None] + span * along + 2 * bend * along * (1 - along) * span[..., ::-1] * [-1, 1]
    )
    ring = np.hstack([np.sin(2 * np.pi * along), 1 - np.cos(2 * np.pi * along)])
    return np.where(span.any(axis=2, keepdims=True), arcs, begin[:, None] + 0.35 * bend * ring)


def _treatment_keys(treatments: tuple[str, ...], used: Ints) -> dict[str, object]:
    colours, shapes = style.colours(treatments), style.markers(treatments)
    names = [treatments[at] for at in used]
    return {name: style.key(colours[name], shapes[name], "") for name in names}
