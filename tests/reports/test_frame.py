import html
import re

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from arviz_plots import PlotCollection

from treatwise.reports import numbers, style
from treatwise.reports.page import render

AWKWARD = ["$x_$", "<script>alert(1)</script>", "_dose 0.12345 mg", "治療"]


@style.styled()
def plot_of(names):
    figure, axes = style.canvas(style.rows_height(names))
    axes.barh(range(len(names)), np.arange(len(names)) * 1e4)
    style.name_rows(axes, names)
    style.plain_ticks(axes.xaxis)
    legend = {name: style.key(colour) for name, colour in style.colours(names).items()}
    return style.Plot(figure, "Title", "A sentence.", legend=legend)


@pytest.mark.filterwarnings("error")
def test_labels_show_as_typed_in_figures():
    svg = str(plot_of(AWKWARD).svg())
    assert "<script" not in svg
    texts = {html.unescape(text) for text in re.findall(r"<text[^>]*>([^<]*)</text>", svg)}
    assert texts >= set(AWKWARD)


def test_a_figure_gives_the_same_bytes_and_leaves_the_settings_alone():
    before = dict(mpl.rcParams.copy())
    assert plot_of(AWKWARD).svg() == plot_of(AWKWARD).svg()
    assert dict(mpl.rcParams.copy()) == before


def test_a_plot_is_an_arviz_collection_that_saves_awkward_labels(tmp_path):
    plot = plot_of(AWKWARD)
    assert isinstance(plot, PlotCollection)
    assert plot.get_viz("plot") is plot.get_viz("figure").axes[0]
    plot.savefig(tmp_path / "plot.png")
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_no_two_of_many_treatments_share_both_colour_and_shape():
    names = [str(i) for i in range(100)]
    looks = zip(style.colours(names).values(), style.markers(names).values(), strict=True)
    assert len(set(looks)) == len(names)


def test_tables_escape_labels_and_align_decimals():
    frame = pd.DataFrame({AWKWARD[1]: [12.3456, -0.5]}, index=AWKWARD[:2])
    text = render("table.html", frame=frame)
    assert "<script" not in text
    assert "<td>12.3</td>" in text
    assert "<td>−0.5</td>" in text


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (numbers.number(12345.6), "12,346"),
        (numbers.number(-0.012345), "−0.0123"),
        (numbers.number(-0.0001, 2), "0.00"),
        (numbers.number(float("nan")), "–"),
        (numbers.number(2.5, 1, signed=True), "+2.5"),
        (numbers.span(-0.004, 1.5), "0.00 to 1.50"),
        (numbers.percent(0.999), ">99%"),
        (numbers.percent(0.005), "<1%"),
        (numbers.percent(1.0), "100%"),
        (numbers.chance(1.0), ">99%"),
        (numbers.chance(0.0), "<1%"),
        (numbers.listed("abc"), "a, b and c"),
    ],
)
def test_numbers_read_well(written, expected):
    assert written == expected
