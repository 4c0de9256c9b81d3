"""How numbers and dates are written in tables. Where two readings fit, neither is taken."""

import re
from collections.abc import Iterator
from itertools import product

import numpy as np
import pandas as pd

from treatwise.core.arrays import Bools, Floats

_NUMBER = r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?"
_THOUSANDS = r"[+-]?[1-9][0-9]{0,2}(MARK[0-9]{3})+"
_ISO_DATE = r"[0-9]{4}[-/.][0-9]{1,2}[-/.][0-9]{1,2}([T ].*)?"
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")


class AmbiguousCellError(Exception):
    """The value at `place` can be read in two ways. `readings` says how."""

    def __init__(self, place: int, readings: str, remedy: str) -> None:
        self.place, self.readings, self.remedy = place, readings, remedy


def parse_numbers(text: pd.Index, decimal: str | None, commas_may_be_decimal: bool) -> Floats:
    """Read numbers, with NaN for anything else. The decimal mark is the column's own."""
    sound = _matches(text, _NUMBER)
    if decimal == "," or commas_may_be_decimal or not (sound | (text == "")).all():
        text = _with_plain_points(text, decimal, commas_may_be_decimal)
        sound = _matches(text, _NUMBER)
    numbers = np.full(len(text), np.nan)
    numbers[sound] = text[sound].astype("float64[pyarrow]").to_numpy(float)
    return numbers


def parse_numbered_visits(text: pd.Index) -> Floats | None:
    """Read "week 0", "week 4" and the like, where all differ only in their number."""
    parts = text.str.lower().str.extract(r"^([a-z]+)[ _]?([0-9]+(?:\.[0-9]+)?)$")
    if parts[0].isna().any() or parts[0].nunique() != 1:
        return None
    return np.asarray(parts[1].astype(float))


def parse_dates(text: pd.Index, date_format: str | None) -> Floats:
    """Read dates as days, with NaN for anything else."""
    if date_format is not None:
        return _days(text, date_format)
    is_iso = _matches(text, _ISO_DATE)
    days = np.full(len(text), np.nan)
    days[is_iso] = _days(text[is_iso].str.replace(" UTC", "Z"), "ISO8601")
    if is_iso.all():
        return days
    rest = text[~is_iso]
    samples = rest[:: max(len(rest) // 20, 1)]
    fitting = [form for form in _date_formats(samples) if np.isfinite(_days(samples, form)).any()]
    readings = {form: _days(rest, form) for form in fitting}
    if not readings:
        return days
    n_read = {form: np.isfinite(reading).sum() for form, reading in readings.items()}
    first, *rivals = [form for form in readings if n_read[form] == max(n_read.values())]
    for rival in rivals:
        if (differ := np.abs(readings[first] - readings[rival]) > 0).any():
            raise AmbiguousCellError(
                int(np.flatnonzero(~is_iso)[differ.argmax()]),
                "a date whose day, month and year could be in more than one order",
                f'Set `date_format` to "{first}" or "{rival}", or write dates as 2024-01-31.',
            )
    days[~is_iso] = readings[first]
    return days


def days_of(moments: pd.Index) -> Floats:
    """Days since 1970 by the clock on the wall, so that summer time moves no visit."""
    since = pd.DatetimeIndex(moments).tz_localize(None) - pd.Timestamp(0, unit="s")
    return np.asarray(since / pd.Timedelta(days=1).as_unit("s"), float)


def _days(text: pd.Index, form: str) -> Floats:
    return days_of(pd.to_datetime(text, format=form, errors="coerce", utc=True))


def _date_formats(samples: pd.Index) -> Iterator[str]:
    joined = " ".join(samples)
    if re.search(r"[A-Za-z]{3}", joined):
        orders = ["%d_%b_%Y", "%d_%B_%Y", "%d_%b_%y", "%b_%d,_%Y", "%B_%d,_%Y", "%b_%d_%Y"]
        orders += ["%A,_%B_%d,_%Y", "%A,_%d_%B_%Y"]
    else:
        orders = ["%d_%m_%Y", "%m_%d_%Y", "%d_%m_%y", "%m_%d_%y", "%y_%m_%d"]
    marks = [mark for mark in "/-. " if mark in joined]
    for order, mark, clock in product(orders, marks, _CLOCKS if ":" in joined else [""]):
        # With points between them, the day always comes before the month.
        if not (mark == "." and order.startswith(("%m", "%y"))):
            yield order.replace("_", mark) + clock
    yield "%d%b%Y"


def _with_plain_points(
    text: pd.Index, decimal: str | None, commas_may_be_decimal: bool
) -> pd.Index:
    text = text.str.replace("\u2212", "-").str.replace(
        r"([0-9])[ '’]([0-9]{3})", r"\1\2", regex=True
    )
    decimal = decimal or _decimal_mark(text, commas_may_be_decimal)
    grouping = "." if decimal == "," else ","
    grouped = _matches(text, _thousands(grouping) + rf"(\{decimal}[0-9]*)?")
    if grouped.any():
        text = text.where(~grouped, text.str.replace(grouping, ""))
    if decimal == ",":
        text = text.str.replace(".", "?").str.replace(",", ".")
    return text


def _decimal_mark(text: pd.Index, commas_may_be_decimal: bool) -> str:
    if not commas_may_be_decimal and not text.str.contains(",", regex=False).any():
        return "."
    either = {
        mark: _matches(text, r"[+-]?[1-9][0-9]{0,2}\M[0-9]{3}".replace("M", mark)) for mark in ".,"
    }
    votes = {}
    for mark, other in (".,", ",."):
        fraction = _matches(text, rf"[+-]?[0-9{other}]*\{mark}[0-9]+([eE][+-]?[0-9]+)?")
        grouped = _matches(text, _thousands(other))
        votes[mark] = (fraction & ~either[mark]).sum() + (grouped & ~either[other]).sum()
    unclear = either["."] | either[","]
    if unclear.any() and not any(votes.values()):
        raise AmbiguousCellError(
            int(unclear.argmax()),
            "which could be in thousands or have three decimals",
            'Set `decimal` to "." or ",", whichever is the decimal mark.',
        )
    return max(votes, key=lambda mark: votes[mark])


def _thousands(mark: str) -> str:
    return _THOUSANDS.replace("MARK", re.escape(mark))


def _matches(text: pd.Index, pattern: str) -> Bools:
    return np.asarray(text.str.fullmatch(pattern), bool)
