"""Users' names for things: how they are spelled, matched, ordered and quoted in messages."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from treatwise.core.arrays import Ints

# Written for both Python's and Arrow's regular expressions.
_SPACES = "[\\s\u00a0\u2007\u2009\u202f]+"
_INVISIBLE = "[\u200b\ufeff]"
_REWRITES = (
    (_INVISIBLE, ""),
    (_SPACES, " "),
    (r"^ | $", ""),
    (r'^"([^"]*)"$', r"\1"),
    (r"^'([=+@-])", r"\1"),  # the mark that keeps a label from being run as a formula
    (r"^(-?[0-9]+)[.,]0{1,2}$", r"\1"),
    (r"^(-?[0-9]+)\.0{4,}$", r"\1"),
)


def as_label(value: object) -> str:
    """The text that names a value: ``1``, ``1.0`` and ``" 1 "`` are all ``"1"``."""
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    text = unicodedata.normalize("NFC", str(value))
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text)
    return text


def as_labels(values: pd.Index) -> pd.Index:
    """`as_label` for many values, sparing the plain ones that need no work."""
    if values.dtype == object:
        return pd.Index([as_label(value) for value in values], dtype="string[pyarrow]")
    text = values.astype("string[pyarrow]")
    plain = text.str.fullmatch(r"[A-Za-z0-9_:/-]*|-?[0-9]*\.[0-9]*[1-9][0-9]*")
    odd = ~np.asarray(plain, bool)
    if not odd.any():
        return text
    labels = text.array.copy()
    labels[odd] = [as_label(value) for value in text[odd].tolist()]
    return pd.Index(labels)


def find_label(label: str, known: Sequence[str]) -> int | None:
    """Where `label` stands in `known`: as spelled, or else as the only one like it."""
    if label in known:
        return known.index(label)
    alike = [place for place, name in enumerate(known) if loosely(name) == loosely(label)]
    return alike[0] if len(alike) == 1 else None


def loosely(label: str) -> str:
    """What is left of a label when case and the spelling of a number are set aside."""
    if re.fullmatch(r"-?[0-9]{1,9}([.,][0-9]{1,6})?", label):
        return repr(float(label.replace(",", ".")))
    return label.casefold()


def natural_order(labels: pd.Index) -> Ints:
    """The order that puts "dose 2" before "dose 10", whatever order the labels came in."""
    padded = labels.str.lower().str.replace(r"([0-9]+)", "0" * 20 + r"\1", regex=True)
    keys = padded.str.replace(r"0*([0-9]{20,})", r"\1", regex=True)
    return np.asarray(
        pd.DataFrame({"key": keys, "label": labels}).sort_values(["key", "label"]).index
    )


def listed(labels: Iterable[object], most: int = 8) -> str:
    """Quote the first few labels, and count the rest."""
    shown = [quoted(label) for label in labels]
    rest = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


def quoted(label: object) -> str:
    text = "".join(letter if letter.isprintable() else " " for letter in str(label)[:61])
    return f'"{text[:57]}..."' if len(text) > 60 else f'"{text}"'


def counted(count: float, singular: str, plural: str | None = None) -> str:
    """1 patient, 1,200 patients."""
    return f"{count:,.0f} {singular if count == 1 else plural or singular + 's'}"


def did_you_mean(label: str, known: Sequence[str]) -> str:
    """A sentence that offers the nearest known label, or else lists them."""
    spellings = {name.casefold(): name for name in known}
    nearest = difflib.get_close_matches(label.casefold(), spellings, n=1)
    if nearest:
        return f"Did you mean {quoted(spellings[nearest[0]])}?"
    return f"The choices are {listed(known, 20)}." if known else "There are none."
