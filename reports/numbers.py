"""Numbers and lists as a reader would want them written."""

import math
from collections.abc import Iterable
from numbers import Integral, Real

import numpy as np
from numpy.typing import ArrayLike

from treatwise.core.labels import counted as counted


def places(values: ArrayLike, digits: int = 3) -> int:
    """The decimal places that give the largest of `values` this many significant digits."""
    sizes = np.abs(np.asarray(values, dtype=float))
    largest = sizes[np.isfinite(sizes)].max(initial=0)
    return min(max(0, digits - 1 - math.floor(math.log10(largest))), 8) if largest else 0


def number(value: object, decimals: int | None = None, *, signed: bool = False) -> str:
    """1,234 or 0.0123: three significant digits unless told. Text passes through."""
    if not isinstance(value, Real) or isinstance(value, bool):
        return "–" if value is None else str(value)
    if math.isnan(value):
        return "–"
    if decimals is None:
        decimals = 0 if isinstance(value, Integral) else places(float(value))
    sign = "+" if signed and round(float(value), decimals) else ""
    return f"{value:{sign}z,.{decimals}f}".replace("-", "−").replace("inf", "∞")


def span(lower: float, upper: float, decimals: int | None = None) -> str:
    """An interval, with both ends to the same places."""
    decimals = places([lower, upper]) if decimals is None else decimals
    return f"{number(lower, decimals)} to {number(upper, decimals)}"


def percent(share: float) -> str:
    """A share, which rounding never turns into none or all."""
    if math.isnan(share):
        return "–"
    if 1e-9 < share <= 0.005:
        return "<1%"
    return ">99%" if 0.995 <= share < 1 - 1e-9 else f"{share:z.0%}"


def chance(probability: float) -> str:
    """A probability estimated from draws, which cannot show that anything is certain."""
    return percent(float(np.clip(probability, 0.001, 0.999)))


def listed(names: Iterable[object], conjunction: str = "and") -> str:
    """a, b and c."""
    *rest, last = [str(name) for name in names] or [""]
    return f"{', '.join(rest)} {conjunction} {last}" if rest else last
