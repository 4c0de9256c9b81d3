"""The frame of every page: one HTML file that needs nothing else."""

import re
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
from markupsafe import Markup, escape

from treatwise.reports import numbers

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Section:
    """A titled part of a page: a template in ``reports/templates``, and the values it shows."""

    title: str
    template: str
    values: dict[str, Any] = field(default_factory=dict)

    @property
    def anchor(self) -> str:
        return re.sub(r"\W+", "-", self.title.lower()).strip("-")

    @property
    def html(self) -> Markup:
        return render(self.template, **self.values)


def render(template: str, **values: Any) -> Markup:
    """Fill a template. Every value is escaped, and a missing one is an error."""
    return Markup(_environment().get_template(template).render(**values))


def page(title: str, lead: Section, sections: list[Section], *, subtitle: str = "") -> str:
    """A whole page. `lead` is its first screen, and its title is the page's headline."""
    return str(render("page.html", title=title, subtitle=subtitle, lead=lead, sections=sections))


def _prose(sentence: str) -> Markup:
    """Set the study's keys, which messages for the terminal put in backticks, as code."""
    return Markup(re.sub(r"(?<= )`([a-z_]+)`", r"<code>\1</code>", str(escape(sentence))))


def _columns(frame: "pd.DataFrame") -> list[dict[str, Any]]:
    """Each column as text, with its numbers written to the same places."""
    columns = []
    for name, column in frame.items():
        decimals = numbers.places(column) if column.dtype.kind == "f" else None
        cells = [numbers.number(value, decimals) for value in column]
        # Figures align right even when they arrive as text, such as "0.3 to 0.5" or "12%".
        words = any(cell[:1].isalpha() and len(cell) > 24 for cell in cells)
        columns.append({"name": name, "cells": cells, "words": words})
    return columns


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    for name in ("number", "percent", "chance", "listed", "counted"):
        environment.filters[name] = getattr(numbers, name)
    environment.filters["prose"] = _prose
    environment.globals.update(
        span=numbers.span, columns_of=_columns, version=version("treatwise"), zip=zip
    )
    parts = environment.get_template("parts.html").module
    for name in ("figure", "table", "facts", "swatch"):
        environment.globals[name] = getattr(parts, name)
    return environment
