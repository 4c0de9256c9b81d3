"""Rules as short lists of clauses, and how to say them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple, Self

import numpy as np

from treatwise.core.arrays import Bools, Ints
from treatwise.core.cohort import UNTREATED
from treatwise.robust.clinical_limits import Limits
from treatwise.robust.graphs import within

ANYONE = -2
"""In place of a current treatment: whichever it is."""
EVERY_KIND = -1


@dataclass(frozen=True)
class Clause:
    """Give `treatment` in the bands from `low` to `high`, wherever the limits allow it.

    current    the treatment so far: a position, `ANYONE` already treated, or `UNTREATED`
    from_step  counted from 0
    kind       for newcomers, the class that they most resemble
    """

    treatment: int
    current: int
    low: int
    high: int
    from_step: int = 0
    kind: int = EVERY_KIND

    def cells(self, limits: Limits) -> Bools:
        """Where it applies: (band + 1, current + 1)."""
        bands = np.arange(len(limits.bands) + 1)
        everywhere = (self.low, self.high) == (0, len(limits.bands) - 1)
        inside = everywhere | ((self.low <= bands) & (bands <= self.high))
        currents = np.append(np.arange(len(limits.treatments)), UNTREATED)
        whom = currents >= 0 if self.current == ANYONE else currents == self.current
        return np.asarray(inside[:, None] & whom & limits.allowed[..., self.treatment])

    def nudged(self, n_bands: int, horizon: int) -> Iterator["Clause"]:
        """Clauses that differ from this one a little."""
        low, high = self.low, self.high
        for begin, end in (low - 1, high), (low + 1, high), (low, high - 1), (low, high + 1):
            if 0 <= begin <= end < n_bands:
                yield replace(self, low=begin, high=end)
        if self.current >= 0:
            yield replace(self, current=ANYONE)
        if self.kind != EVERY_KIND:
            yield replace(self, kind=EVERY_KIND)
        if self.from_step:
            yield replace(self, from_step=0)
            steps = (self.from_step - 1, self.from_step + 1)
            yield from (replace(self, from_step=step) for step in steps if 1 < step < horizon)


class Line(NamedTuple):
    """One instruction. Of a rule's lines for a patient, the first that applies is followed."""

    patient: str
    condition: str
    action: str

    def __str__(self) -> str:
        return f"{self.patient}{', ' if self.condition else ''}{self.condition}: {self.action}."


@dataclass(frozen=True, eq=False)
class ClauseList:
    """Start with `usual` and continue, except as `clauses` say. A later one overrides an earlier.

    first  (kind, band + 1): what newcomers are given
    table  (step, band + 1, current + 1): what the others are given
    """

    limits: Limits
    usual: int
    clauses: tuple[Clause, ...]
    first: Ints
    table: Ints

    @classmethod
    def plain(cls, limits: Limits, usual: int, n_kinds: int, horizon: int) -> Self:
        wanted = np.append(np.arange(len(limits.treatments)), usual)
        table = within(limits, np.tile(wanted, (len(limits.bands) + 1, 1)))
        first = np.tile(table[:, UNTREATED], (n_kinds, 1))
        return cls(limits, usual, (), first, np.tile(table, (horizon, 1, 1)))

    def plus(self, clause: Clause) -> Self:
        first, table, cells = self.first.copy(), self.table.copy(), clause.cells(self.limits)
        if clause.current == UNTREATED:
            kinds = slice(None) if clause.kind == EVERY_KIND else clause.kind
            first[kinds, cells[:, UNTREATED]] = clause.treatment
        else:
            table[clause.from_step :, cells] = clause.treatment
        return type(self)(self.limits, self.usual, (*self.clauses, clause), first, table)

    @property
    def effort(self) -> float:
        """How much there is to read. A clause that names a step or a class counts half again."""
        return sum(1.5 if each.from_step or each.kind >= 0 else 1 for each in self.clauses)

    def variants(self) -> Iterator[Self]:
        """The rule with one clause left out or nudged."""
        before = self.plain(self.limits, self.usual, len(self.first), len(self.table))
        for at, clause in enumerate(self.clauses):
            after = self.clauses[at + 1 :]
            yield reduce(type(self).plus, after, before)
            for other in clause.nudged(len(self.limits.bands), len(self.table)):
                yield reduce(type(self).plus, (other, *after), before)
            before = before.plus(clause)

    def lines(self) -> list[Line]:
        """The whole rule, with what the limits add to it."""
        names = self.limits.treatments
        plain = self.plain(self.limits, self.usual, 1, 1).table[0, :-1]
        newest_first = [clause for clause in self.clauses[::-1] if self._in_force(clause).any()]
        starts = [self._said(clause) for clause in newest_first if clause.current == UNTREATED]
        # Mention only the bands where some newcomer is left to the plain rule.
        blank = replace(self, first=np.full(self.first.shape, -1))
        left = (reduce(type(self).plus, self.clauses, blank).first[:, :-1] < 0).any(axis=0)
        starts += forced_starts(self.limits, np.where(left, plain[:, UNTREATED], -1), self.usual)
        if self.usual in plain[left, UNTREATED]:
            who = "Any other new patient" if starts else "New patient"
            starts.append(Line(who, "", f"start with {names[self.usual]}"))
        later = [self._said(clause) for clause in newest_first if clause.current != UNTREATED]
        later += forced_switches(self.limits, plain)
        who = "Any other patient in treatment" if later else "Patient in treatment"
        return [*starts, *later, Line(who, "", "continue the same treatment")]

    def _in_force(self, clause: Clause) -> Bools:
        """The bands in which later clauses have not taken over from `clause`."""
        given = self.table[clause.from_step :, :-1]
        if clause.current == UNTREATED:
            given = (self.first if clause.kind < 0 else self.first[[clause.kind]])[:, :-1, None]
        cells = clause.cells(self.limits)[:-1]
        return np.asarray((cells & (given == clause.treatment)).any(axis=(0, 2)))

    def _said(self, clause: Clause) -> Line:
        names, cells = self.limits.treatments, clause.cells(self.limits)[:-1]
        in_force = self._in_force(clause)
        name, where = names[clause.treatment], _where(self.limits.bands, in_force)
        if clause.current == UNTREATED:
            like = "" if clause.kind == EVERY_KIND else f" most like class {clause.kind + 1}"
            return Line(f"New patient{like}", where, f"start with {name}")
        when = f"from step {clause.from_step + 1} on" if clause.from_step else ""
        condition = ", ".join(filter(None, [where, when]))
        if clause.current == ANYONE:
            barred = not cells[in_force, :-1].all()
            return Line("On any treatment", condition, f"give {name}{IF_ALLOWED * barred}")
        verb = "continue" if clause.current == clause.treatment else "switch to"
        return Line(f"On {names[clause.current]}", condition, f"{verb} {name}")


IF_ALLOWED = " if the limits allow that switch"


def fixed_lines(limits: Limits, usual: int) -> list[Line]:
    """What `graphs.fixed` does under `limits`."""
    table = within(limits, np.full(limits.allowed.shape[:2], usual))[:-1]
    name, count = limits.treatments[usual], len(limits.treatments)
    starts = forced_starts(limits, table[:, UNTREATED], usual)
    if not starts and (table[:, usual] == usual).all():
        return [Line("Every patient", "", f"give {name} throughout")]
    continuing = np.where(table == usual, np.arange(count + 1), table)
    return [
        *starts,
        *forced_switches(limits, continuing),
        Line("Any other patient", "", f"give {name}{IF_ALLOWED}, or else continue"),
    ]


def forced_starts(limits: Limits, first: Ints, usual: int) -> list[Line]:
    """Lines for the bands where the limits put another treatment in the place of `usual`."""
    return [
        Line("New patient", _where(limits.bands, first == at), f"start with {name}")
        for at, name in enumerate(limits.treatments)
        if at != usual and at in first
    ]


def forced_switches(limits: Limits, table: Ints) -> list[Line]:
    """Lines for the cells of `table` (band, current + 1) that do not continue."""
    return [
        Line(f"On {before}", _where(limits.bands, table[:, current] == at), f"switch to {name}")
        for current, before in enumerate(limits.treatments)
        for at, name in enumerate(limits.treatments)
        if at != current and at in table[:, current]
    ]


def _where(bands: Sequence[str], chosen: Bools) -> str:
    if chosen.all():
        return ""
    runs = np.flatnonzero(np.diff(chosen, prepend=False, append=False)).reshape(-1, 2)
    parts: list[str] = []
    for begin, end in runs:
        long = end - begin > 3
        parts += [f"anything from {bands[begin]} to {bands[end - 1]}"] if long else bands[begin:end]
    listed = " or ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))
    return f"if the state is {listed}"
