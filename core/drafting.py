"""Drafting a commented study file. What only the user can know is asked for, never guessed."""

import json
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from treatwise.core.errors import InputError
from treatwise.core.guessing import Guess
from treatwise.core.labels import as_label, find_label, listed
from treatwise.core.tables import Table

_STEPS_PER_YEAR = {"day": 365.25, "week": 52.0, "month": 12.0, "year": 1.0}


@dataclass(frozen=True)
class Answers:
    """`best_first` holds the states from best to worst. None is a question left open."""

    best_first: list[str] | None
    randomised: bool | None


@dataclass(frozen=True)
class Draft:
    """A study file, and the keys that the user must still fill in."""

    text: str
    open_keys: list[str]


def gather_answers(
    guess: Guess, best: str | None, randomised: bool | None, ask: Callable[[str], str] | None
) -> Answers:
    """Put the open questions through `ask`, if there is someone to ask."""
    best_first = None if best is None else _ranked(guess, best)
    question = f"List the states from best to worst, with commas ({', '.join(guess.states)})"
    if guess.cuts:
        question = "Which end of the score is good, low or high?"
    hint = ""
    while ask and best_first is None and (answer := ask(f"{hint}{question} [Enter to skip] ")):
        try:
            best_first = _ranked(guess, answer)
        except InputError as error:
            hint = f"{error}\n"
    if ask and randomised is None and guess.treatment:
        answer = ask(f'Was "{guess.treatment}" randomised, yes or no? [Enter to skip] ')
        randomised = {"y": True, "n": False}.get(answer.strip().lower()[:1])
    return Answers(best_first, randomised)


def draft_study(
    table: Table, guess: Guess, answers: Answers, source: Path, folder: Path, sheet: str | None
) -> Draft:
    """Write the study for the table at `source`, to be kept in `folder`."""
    step, horizon, unit = _pace(table, guess)
    steps_per_year = round(_STEPS_PER_YEAR[unit] / step, 2) if unit else None
    lines = [
        "# A draft. The columns were guessed from their names, so check each line.",
        "",
        "[data]",
        _line("file", Path(os.path.relpath(source, folder)).as_posix(), "relative to this file"),
        *([_line("sheet", sheet)] if sheet else []),
        *_data_lines(guess, answers),
        _line("step", step, "the time that one model step takes"),
        *([_line("time_unit", unit)] if unit else []),
        "",
        "[states]",
        _line("names", guess.states),
    ]
    if guess.cuts:
        lines.append(_line("cuts", guess.cuts, "equal shares of the scores; use clinical cuts"))
    utility = None
    if answers.best_first is not None:
        worth = np.linspace(1, 0, len(guess.states)).round(2)
        utility = [float(worth[answers.best_first.index(state)]) for state in guess.states]
    lines += [
        "",
        "[decision]",
        _line("horizon", horizon, "how many steps to look ahead"),
        _line("steps_per_year", steps_per_year, "52 if a step is a week, 12 if a month"),
        _line("utility", utility, "a year's worth in each of `names`: it says which end is good"),
        *([_line("illustrative", True, "the utilities are placeholders")] if utility else []),
        '# cost = { "a treatment" = 100 }   # per step',
        "# willingness_to_pay = 50000       # per QALY; needed with costs",
    ]
    needed = {
        "randomised": answers.randomised if guess.treatment else False,
        "steps_per_year": steps_per_year,
        "utility": utility,
    }
    return Draft("\n".join(lines) + "\n", [key for key, value in needed.items() if value is None])


def _ranked(guess: Guess, answer: str) -> list[str]:
    is_ordered = guess.cuts or all(re.fullmatch(r"-?[0-9.]+", state) for state in guess.states)
    end = answer.strip().lower()
    if is_ordered and end in ("low", "high"):
        return guess.states if end == "low" else guess.states[::-1]
    places = [find_label(as_label(name), guess.states) for name in answer.split(",")]
    ranked = list(dict.fromkeys(guess.states[place] for place in places if place is not None))
    rest = [state for state in guess.states if state not in ranked]
    if None in places or len(rest) > 1:
        ends = '"low" or "high", or ' if is_ordered else ""
        raise InputError(
            f"To say what is best, give {ends}the states from best to worst, with commas between "
            f"them. The states are {listed(guess.states, 20)}."
        )
    return ranked + rest


def _data_lines(guess: Guess, answers: Answers) -> Iterator[str]:
    for key, column in (("patient", guess.patient), ("time", guess.time), ("count", guess.count)):
        if column is not None:
            yield _line(key, column)
    if isinstance(guess.outcome, dict):
        yield _line("outcome", guess.outcome, "column = time; check the order and the gaps")
    else:
        others = f"or {listed(guess.changing, 5)}" if guess.changing else ""
        yield _line("outcome", guess.outcome, others)
    if guess.baseline is not None:
        yield "# " + _line("baseline", guess.baseline, "if it is the outcome at time 0")
    if guess.treatment is None:
        yield '# treatment = "arm"                # without it, everyone has the same treatment'
    else:
        yield _line("treatment", guess.treatment, "acts from this row until the next")
        yield _line("randomised", answers.randomised, "true or false")
    if guess.steady:
        yield "# " + _line("covariates", guess.steady, "keep only those known before treatment")
    if guess.time is not None:
        yield "# schedule = [0, 4, 8]             # the planned times, if visits were planned"


def _pace(table: Table, guess: Guess) -> tuple[float, int, str | None]:
    """The model step, the number of steps that the records span, and the unit of time."""
    if isinstance(guess.outcome, dict):
        times = np.array(list(guess.outcome.values()))
        patients, unit = np.zeros(len(times), int), None
    else:
        times, are_dates = table.times(str(guess.time))
        patients = table.labels(str(guess.patient)).codes
        named = (unit for unit in _STEPS_PER_YEAR if unit in str(guess.time).lower())
        unit = "day" if are_dates else next(named, None)
    order = np.lexsort((times, patients))
    gaps, owners = np.diff(times[order]), patients[order]
    within = (owners[1:] == owners[:-1]) & (gaps > 0)
    if not within.any():
        raise InputError(f"No patient in {table.name} has visits at two times. Check --time.")
    gaps, owners = gaps[within], owners[1:][within]
    # Times on a common grid keep its step. Otherwise a step is the usual gap between visits.
    on_grid = len(np.unique(times)) <= 2 * (np.bincount(owners + 1).max() + 1)
    step = float(f"{gaps.min() if on_grid else np.median(gaps):.3g}")
    spans = np.bincount(owners + 1, gaps)
    return step, max(round(np.quantile(spans[spans > 0], 0.9) / step), 1), unit


def _line(key: str, value: object, comment: str = "") -> str:
    """One setting. Without a value it is left as a comment, for the user to finish."""
    if value is None:
        return f"{f'# {key} =':<34} # TO FILL IN: {comment}"
    return f"{f'{key} = {_toml(value)}':<34} # {comment}" if comment else f"{key} = {_toml(value)}"


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return (
            "{ " + ", ".join(f"{_toml(key)} = {_toml(item)}" for key, item in value.items()) + " }"
        )
    if isinstance(value, list):
        return "[" + ", ".join(map(_toml, value)) + "]"
    if isinstance(value, float):
        return as_label(value)
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
