"""One look for every figure: size, type, colours, and the `Plot` that carries its sentence."""

import io
import re
import textwrap
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
import numpy as np
import xarray as xr
from arviz_plots import PlotCollection
from markupsafe import Markup, escape
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import TightLayoutEngine
from matplotlib.lines import Line2D
from matplotlib.rcsetup import cycler
from matplotlib.ticker import FuncFormatter, MaxNLocator

INK, MUTED, RULE, ACCENT = "#1d2733", "#5b6675", "#d9dee5", "#1f5c8b"
WIDTH = 4.8
"""Inches. Two such figures fit side by side on a desktop, and one is legible on a phone."""

# Okabe and Ito's colours without their yellow, then Paul Tol's muted scheme.
PALETTE = (
    *("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00"),
    *("#332288", "#999933", "#882255", "#44aa99", "#661100", "#888888"),
)
# No twelve colours can be told apart by everyone, so shapes carry the same meaning.
MARKERS = ("o", "s", "^", "D", "v", "P", "X", "<", ">", "*", "h")
STATE_RAMP = "cividis"

SETTINGS: dict[Any, Any] = {
    # Lay text out in the widths that a browser will give it, where such a font is installed.
    "font.family": "sans-serif",
    "font.sans-serif": ["Arial", "Liberation Sans", "DejaVu Sans"],
    "font.size": 8.5,
    "text.color": INK,
    "text.parse_math": False,
    "text.usetex": False,
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "figure.facecolor": "white",
    "axes.facecolor": "white",
    "axes.edgecolor": "#9aa4b1",
    "axes.labelcolor": MUTED,
    "axes.labelsize": 8.5,
    "axes.titlesize": 9,
    "axes.titlelocation": "left",
    "axes.titley": 1.0,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.grid": False,
    "axes.formatter.use_mathtext": False,
    "axes.prop_cycle": cycler(color=PALETTE),
    "grid.color": "#e9ecf0",
    "lines.linewidth": 1.6,
    "lines.markersize": 4.5,
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    **{f"{axis}tick.color": "#9aa4b1" for axis in "xy"},
    **{f"{axis}tick.labelcolor": INK for axis in "xy"},
    **{f"{axis}tick.labelsize": 8.5 for axis in "xy"},
    "savefig.bbox": None,
    "svg.fonttype": "none",
    "svg.hashsalt": "treatwise",
}


@contextmanager
def styled() -> Iterator[None]:
    """Draw in our style, and restore the user's afterwards. Also works as ``@styled()``."""
    with mpl.rc_context(SETTINGS), warnings.catch_warnings():
        # Pages hold text as text, so the reader's fonts supply any script that ours lacks.
        warnings.filterwarnings("ignore", message="Glyph .* missing from")
        yield


def colours(names: Sequence[str]) -> dict[str, str]:
    """A colour for each name. Pass *all* the treatments in order, so that each keeps its own."""
    return {name: PALETTE[i % len(PALETTE)] for i, name in enumerate(names)}


def markers(names: Sequence[str]) -> dict[str, str]:
    """A shape for each name, to go with its colour."""
    return {name: MARKERS[i % len(MARKERS)] for i, name in enumerate(names)}


def state_colours(states: Sequence[str], ramp: str = STATE_RAMP) -> dict[str, str]:
    """Ordered shades for ordered states, unlike any treatment's colour."""
    ends = (0.8, 0.15) if len(states) <= 4 else (0.95, 0.0)
    shades = mpl.colormaps[ramp](np.linspace(*ends, len(states)))
    return {state: mpl.colors.to_hex(shade) for state, shade in zip(states, shades, strict=True)}


def wrapped(label: object, width: int = 30) -> str:
    """Break a long label into lines, so that it leaves room for the data."""
    return "\n".join(textwrap.fill(line, width) for line in str(label).split("\n"))


def canvas(
    height: float = 2.9, rows: int = 1, columns: int = 1, *, width: float = WIDTH, **subplots: Any
) -> tuple[Figure, Any]:
    """A figure and its axes, as from ``plt.subplots`` but unknown to pyplot. Sizes in inches."""
    figure = Figure(figsize=(width, height))
    return figure, figure.subplots(rows, columns, **subplots)


def name_rows(axes: Axes, names: Sequence[object]) -> None:
    """Label rows 0, 1, ... from the top down."""
    axes.set_yticks(range(len(names)), [wrapped(name) for name in names])
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    axes.grid(axis="x")


def rows_height(names: Sequence[object]) -> float:
    """The height of a figure with one row for each name."""
    lines = max(wrapped(name).count("\n") + 1 for name in names)
    return 0.8 + len(names) * (0.13 + 0.15 * lines)


def plain_ticks(axis: Any, *, percent: bool = False, integer: bool = False, most: int = 5) -> None:
    """A few ticks on ``axes.xaxis`` or ``axes.yaxis``, written out in full."""
    steps = [1, 2, 5, 10] if integer else [1, 2, 2.5, 5, 10]
    axis.set_major_locator(MaxNLocator(most, steps=steps, integer=integer))
    scale, unit = (100, "%") if percent else (1, "")
    axis.set_major_formatter(
        FuncFormatter(lambda x, _: f"{round(x * scale, 10) + 0:,.10g}{unit}".replace("-", "−"))
    )


def key(colour: str, marker: str = "", linestyle: Any = "-") -> Line2D:
    """An entry for a `Plot`'s legend."""
    return Line2D([], [], color=colour, marker=marker, linestyle=linestyle)


class Plot(PlotCollection):
    """An ArviZ ``PlotCollection`` with a title, and a sentence computed from its numbers.

    Make it inside `styled`. It lays the figure out once, with `legend` (label: artist) beneath.
    """

    def __init__(
        self,
        figure: Figure,
        title: str,
        sentence: str,
        *,
        legend: Mapping[str, Any] | None = None,
        data: xr.Dataset | None = None,
    ) -> None:
        self.figure, self.title, self.sentence = figure, title, sentence
        floor = _add_legend(figure, legend) if legend else 0.0
        TightLayoutEngine(pad=0.6, h_pad=1.2, w_pad=1.2, rect=(0, floor, 1, 1)).execute(figure)
        panels = np.array(figure.axes, dtype=object)
        viz = {
            "figure": ((), np.array(figure, dtype=object)),
            "plot": ((), panels.reshape(())) if len(panels) == 1 else ("panel", panels),
        }
        super().__init__(data or xr.Dataset(), xr.DataTree(xr.Dataset(viz)), backend="matplotlib")

    @property
    def wide(self) -> bool:
        return bool(self.figure.get_figwidth() > 1.25 * WIDTH)

    def svg(self) -> Markup:
        """The figure as an element for a page. The same figure gives the same bytes."""
        buffer = io.StringIO()
        with styled():
            self.figure.savefig(buffer, format="svg", metadata={"Date": None})
        body = buffer.getvalue().partition("</metadata>")[2]
        body = re.sub(r"<[^>]+>", _slimmed, re.sub(r"<style.*?</style>|\n *(?=<)", "", body))
        width, height = self.figure.get_size_inches() * 72
        return Markup(
            f'<svg viewBox="0 0 {width:.1f} {height:.1f}" width="{width * 4 / 3:.0f}" role="img" '
            f'aria-label="{escape(self.title)}" stroke-linejoin="round" '
            f'font-family="Arial,Helvetica,sans-serif" style="max-width:100%">{body}'
        )

    def savefig(self, filename: Any, **kwargs: Any) -> None:
        with styled():
            super().savefig(filename, **{"dpi": 200, **kwargs})

    def show(self) -> None:
        import matplotlib.pyplot as plt

        plt.figure(self.figure)
        super().show()

    def _repr_html_(self) -> str:
        caption = Markup("<p><b>{}.</b> {}</p>").format(self.title, self.sentence)
        return str(self.svg() + caption)


def _add_legend(figure: Figure, entries: Mapping[str, Any]) -> float:
    """Grow the figure by a legend, and return the share of its height that this takes."""
    labels = [wrapped(label, 48) for label in entries]
    longest = max(len(line) for label in labels for line in label.split("\n"))
    width, height = figure.get_size_inches()
    columns = max(1, int(width / (0.55 + 0.068 * longest)))
    legend = figure.legend(
        list(entries.values()),
        labels,
        loc="lower center",
        ncols=columns,
        borderaxespad=0.1,
        columnspacing=1.4,
        handlelength=1.8,
        handletextpad=0.5,
    )
    needed = legend.get_window_extent().height / figure.dpi + 0.04
    figure.set_figheight(height + needed)
    return float(needed / (height + needed))


def _slimmed(tag: re.Match[str]) -> str:
    """Drop spare digits and names from a tag. Users' text lies between tags, and is untouched."""
    text = re.sub(r'(?<=<g) id="[^"]*"|font-family: [^;"]*;? ?', "", tag[0])
    if "scale(" not in text and "matrix(" not in text:
        text = re.sub(r"(?<=\.\d\d)\d+", "", text)
    return re.sub(r"\s+", " ", text)
