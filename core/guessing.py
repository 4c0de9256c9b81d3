"""Guessing the part that each column of a table plays, as the first draft of a study."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from treatwise.core.arrays import Floats
from treatwise.core.errors import InputError
from treatwise.core.labels import as_label, listed, quoted
from treatwise.core.tables import Labelled, Table

_PATIENT = r"(u?subj(ect)?|patient|pat|pt?|participant|person|record)?[ _.]?(id|no|number)?|who|mrn"
_TIME = r"visit|occasion|wave|week|month|year|day|time|date|step"
_TREATMENT = r"treatment|treat|trt|arm|therapy|intervention|tx|drug|group"
_OUTCOME = r"outcome|state|status|total|score|phq|bdi|hamd|cesd|madrs|severity|response|result"
_COUNT = r"freq|frequency|count|n"
_BASELINE = r"baseline|base|basval|pre|bl"
_MOST_NAMED_STATES = 7


@dataclass(frozen=True, kw_only=True)
class Guess:
    """What a table seems to hold. `changing` and `steady` are the columns that are left over."""

    patient: str | None
    time: str | None
    outcome: str | dict[str, float]
    treatment: str | None
    count: str | None
    baseline: str | None
    changing: list[str]
    steady: list[str]
    states: list[str]
    cuts: list[float] | None


def guess_columns(
    table: Table,
    *,
    patient: str | None = None,
    time: str | None = None,
    outcome: str | None = None,
    treatment: str | None = None,
) -> Guess:
    """Guess from the columns' names and from how they vary, for each part that is not given."""
    given = [name for name in (patient, time, outcome, treatment) if name is not None]
    table.require(given)
    labels = {name: table.labels(name) for name in table.columns}
    free = [name for name in labels if name not in given and len(labels[name].names) > 1]

    def claim(pattern: str, among: Iterable[str], whole: bool = False) -> str | None:
        name = _named_like(pattern, [name for name in among if name in free], whole)
        if name is not None:
            free.remove(name)
        return name

    patient = patient or claim(_PATIENT, free, whole=True)
    is_long = patient is not None and 1.5 * len(labels[patient].names) <= len(table)
    changing = [name for name in free if is_long and _varies(labels[name], labels[str(patient)])]
    fewest_first = sorted(free, key=lambda name: len(labels[name].names))
    treatment = treatment or claim(_TREATMENT, (n for n in free if len(labels[n].names) <= 20))
    chosen: str | dict[str, float] | None
    if is_long:
        time = time or claim(_TIME, (name for name in fewest_first if name in changing))
        changing = [n for n in changing if time is None or _varies(labels[n], labels[time])]
        chosen = (
            outcome
            or claim(_OUTCOME, changing)
            or claim("", (n for n in fewest_first if n in changing))
        )
    else:
        chosen = _wide_outcome(table, free)
        free = [name for name in free if name not in (chosen or ())]
    if not chosen or (is_long and time is None):
        raise InputError(
            f"It is not clear which columns of {table.name} hold the patient, the time and the "
            f"outcome. Name them with --patient, --time and --outcome. The columns are "
            f"{listed(table.columns, 20)}."
        )
    states, cuts = _states(table, [chosen] if isinstance(chosen, str) else list(chosen))
    steady = [n for n in free if not (is_long and _varies(labels[n], labels[str(patient)]))]
    return Guess(
        patient=patient,
        time=time if is_long else None,
        outcome=chosen,
        treatment=treatment,
        count=None if is_long else claim(_COUNT, steady, whole=True),
        baseline=claim(_BASELINE, steady, whole=True) if is_long else None,
        changing=[n for n in changing if n in free and not _named_like(_TIME, [n], whole=False)],
        steady=[name for name in steady if name in free],
        states=states,
        cuts=cuts,
    )


def _named_like(pattern: str, names: list[str], whole: bool) -> str | None:
    """The first name that is one of the pattern's words, or else holds the earliest of them."""
    words = [pattern] if whole else pattern.split("|")
    found = [name for word in words for name in names if re.fullmatch(f"({word})s?", name.lower())]
    if not whole:
        found += [name for word in words for name in names if word in name.lower()]
    return next(iter(found), None)


def _varies(column: Labelled, within: Labelled) -> bool:
    given = (column.codes >= 0) & (within.codes >= 0)
    one_each = np.zeros(len(within.names), column.codes.dtype)
    one_each[within.codes[given]] = column.codes[given]
    return bool((one_each[within.codes[given]] != column.codes[given]).any())


def _wide_outcome(table: Table, names: list[str]) -> dict[str, float] | None:
    """The largest family of columns such as "bdi.pre", "bdi.2m", each with its time."""
    families: dict[str, dict[str, float]] = defaultdict(dict)
    for name in names:
        if match := re.fullmatch(rf"(.*?)([0-9]+|{_BASELINE})[a-z]{{0,6}}", name.lower()):
            stem = re.sub(
                r"[ _.-]*(?<![a-z])(week|wk|w|month|m|day|d|visit|v|t)?[ _.-]*$", "", match[1]
            )
            # Columns of words, such as one for each calendar month, need share no stem.
            family = stem if _scores(table, [name]) is not None else "words"
            families[family][name] = float(match[2]) if match[2].isdigit() else 0.0
    if worded := families.get("words"):
        states = table.labels(list(worded)[-1]).names
        families["words"] = {
            n: t for n, t in worded.items() if table.labels(n).names.isin(states).any()
        }
    times = max(families.values(), key=len, default={})
    if len(set(times.values())) < len(times):
        times = {name: float(place) for place, name in enumerate(times)}
    return dict(sorted(times.items(), key=lambda column: column[1])) if len(times) > 1 else None


def _scores(table: Table, columns: list[str]) -> Floats | None:
    if any(table.distinct_numbers(name)[1].any() for name in columns):
        return None
    scores = np.concatenate([table.numbers(name) for name in columns])
    return scores[np.isfinite(scores)]


def _states(table: Table, columns: list[str]) -> tuple[list[str], list[float] | None]:
    """The outcome's own labels or, for a score, three bands of about equal size."""
    names = list(dict.fromkeys(label for name in columns for label in table.labels(name).names))
    scores = _scores(table, columns)
    if scores is None and len(names) > 3 * _MOST_NAMED_STATES:
        raise InputError(
            f"{table.name}: column {quoted(columns[0])} holds neither numbers alone nor a few "
            "states. Name the outcome with --outcome, or empty its cells that are not numbers."
        )
    if scores is None or any(table.columns[name].value_labels for name in columns):
        return names, None
    if len(names) <= _MOST_NAMED_STATES:
        return [as_label(score) for score in np.unique(scores)], None
    above_least = scores[scores > scores.min()]
    thirds = np.quantile(scores, [1 / 3, 2 / 3], method="lower").clip(above_least.min())
    cuts = sorted({float(f"{cut:.3g}") for cut in thirds})
    return ["low", "middle", "high"] if len(cuts) == 2 else ["low", "high"], cuts
