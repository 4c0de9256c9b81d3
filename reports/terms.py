"""A study's own words, units and colours, so that every table and figure uses the same ones."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from treatwise.core.arrays import Floats
from treatwise.core.study import Study
from treatwise.reports import style
from treatwise.reports.numbers import chance, counted, number, places, span
from treatwise.studies.ranking import CLEAR

if TYPE_CHECKING:
    from treatwise.studies.analysis import Analysis

_LOOK_OF_KIND = {
    "policy": (style.INK, "o"),
    "rule": (style.MUTED, "s"),
    "sequence": (style.MUTED, "^"),
    "practice": ("#9aa4b1", "D"),
}


@dataclass(frozen=True, eq=False)
class Terms:
    """`others` gives the kind of each strategy that is not a fixed treatment."""

    study: Study
    treatments: tuple[str, ...]
    others: Mapping[str, str]

    @classmethod
    def of(cls, analysis: "Analysis") -> Self:
        strategies = analysis.decision.strategies
        others = {name: kind for name, kind, _ in strategies if kind != "treatment"}
        return cls(analysis.study, analysis.draws.treatments, others)

    @cached_property
    def colours(self) -> dict[str, str]:
        others = {name: _LOOK_OF_KIND[kind][0] for name, kind in self.others.items()}
        return style.colours(self.treatments) | others

    @cached_property
    def markers(self) -> dict[str, str]:
        others = {name: _LOOK_OF_KIND[kind][1] for name, kind in self.others.items()}
        return style.markers(self.treatments) | others

    def legend(self, names: Iterable[str], linestyle: str = "-") -> dict[str, Any]:
        return {
            name: style.key(self.colours[name], self.markers[name], linestyle) for name in names
        }

    def named(self, name: str) -> str:
        """A strategy in a sentence. Users' labels are quoted, since one may be "2" or "none"."""
        if name not in self.others:
            return f"“{name}”"
        return name if self.others[name] == "practice" else f"the {name}"

    def typeset(self, sentence: str) -> str:
        """Give a sentence for the terminal the quotation marks and minus signs of the page."""
        for label in (*self.treatments, *self.study.states.names):
            sentence = sentence.replace(f'"{label}"', f"“{label}”")
        return re.sub(
            r"interval -?[\d,.]+ to -?\d", lambda ends: ends[0].replace("-", "−"), sentence
        )

    @property
    def health(self) -> str:
        return self.study.data.reward or "QALYs"

    @property
    def one_health(self) -> str:
        return f"unit of {self.health}" if self.study.data.reward else "QALY"

    @property
    def in_currency(self) -> str:
        """To follow a heading that is about money."""
        currency = self.study.decision.currency
        return f" ({currency})" if currency else ""

    @cached_property
    def has_costs(self) -> bool:
        return self.study.rewards().has_costs

    @property
    def unit(self) -> str:
        """What a value is measured in."""
        return f"net benefit{self.in_currency}" if self.has_costs else self.health

    def money(self, amount: float, decimals: int | None = None) -> str:
        return f"{number(amount, decimals)} {self.study.decision.currency or ''}".rstrip()

    def price(self, amount: float) -> str:
        return f"{self.money(amount, 0 if amount == round(amount) else None)} per {self.one_health}"

    def amount(self, value: float, decimals: int | None = None) -> str:
        """A value with its units."""
        if not self.has_costs:
            return f"{number(value, decimals)} {self.health}"
        return self.money(value, decimals) + " in net benefit" * (not self.in_currency)

    @property
    def step(self) -> str:
        """What one model step is called: "month" where it is one, and otherwise "step"."""
        data = self.study.data
        if data.time_unit and data.step == 1 and data.spacing == "time":
            return data.time_unit.removesuffix("s")
        return "step"

    def steps(self, count: int) -> str:
        return counted(count, self.step)

    @property
    def horizon(self) -> str:
        return self.steps(self.study.decision.horizon)


def supported_places(per_draw: Floats) -> int:
    """The decimals that the spread of some draws (draw, ...) gives meaning to."""
    widths = np.ptp(np.quantile(per_draw, [0.05, 0.95], axis=0), axis=0)
    varies = np.max(widths) > 1e-9 * np.abs(per_draw).max()
    return min(places(widths, 2), places(per_draw, 6)) if varies else places(per_draw)


def estimate(per_draw: Floats, decimals: int, *, signed: bool = False) -> str:
    """A mean and, in brackets, its 90% interval."""
    lower, upper = np.quantile(per_draw, [0.05, 0.95])
    mean = number(per_draw.mean(), decimals, signed=signed)
    return mean if math.isclose(lower, upper) else f"{mean} ({span(lower, upper, decimals)})"


def short_of_clear(probability: float) -> str:
    """As in the verdict, a near miss is never rounded up to a clear win."""
    return chance(probability if probability >= CLEAR else min(probability, CLEAR - 0.01))
