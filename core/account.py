"""The account of what became of every row of a table."""

from dataclasses import asdict, dataclass, field
from typing import Any, Self

import numpy as np

from treatwise.core.labels import counted


@dataclass
class Account:
    """It is filled in as the cohort is built, and names no patient.

    dropped      the number of rows left out, by reason
    notes        sentences on whatever was moved, filled in or assumed
    bins         the scores that each state stands for, where there are cuts
    visit_times  the times that became steps, where each visit is one step and none were planned
    """

    source: str
    rows_read: int
    patients: int = 0
    dropped: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    bins: dict[str, str] = field(default_factory=dict)
    visit_times: list[float] | None = None

    @property
    def rows_used(self) -> int:
        return self.rows_read - sum(self.dropped.values())

    def drop(self, reason: str, n_rows: int | np.integer) -> None:
        if n_rows:
            self.dropped[reason] = self.dropped.get(reason, 0) + int(n_rows)

    def note(self, what: str, number: int | np.integer) -> None:
        if number:
            self.notes.append(f"{what}: {number:,}.")

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Self:
        return cls(**saved)

    def __str__(self) -> str:
        lines = [
            f"{self.source}: {counted(self.patients, 'patient')}; "
            f"{counted(self.rows_read, 'row')} read, {self.rows_used:,} used."
        ]
        lines += [f"Dropped {counted(n, 'row')}: {reason}." for reason, n in self.dropped.items()]
        if self.bins:
            bins = "; ".join(f"{state} = {scores}" for state, scores in self.bins.items())
            lines.append(f"States: {bins}.")
        return "\n  ".join([*lines, *self.notes])
