"""One score, measured at irregular times."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from treatwise.core.arrays import Bools, Floats, Ints, offsets_of, ranges
from treatwise.core.errors import InputError

CELLS_PER_BLOCK = 1_000_000


@dataclass(frozen=True, eq=False)
class Trajectories:
    """Ragged records: patient ``i`` owns visits ``offsets[i]:offsets[i + 1]``, in time order.

    A patient may have no visits, so that the records of two scores stay aligned.
    """

    patients: NDArray[Any]
    offsets: Ints
    time: Floats
    score: Floats

    @classmethod
    def from_visits(cls, patient: ArrayLike, time: ArrayLike, score: ArrayLike) -> Self:
        """Gather visits given in any order, sorting the patients. A NaN score is no visit."""
        patients, owner = np.unique(np.asarray(patient), return_inverse=True)
        times, scores = np.asarray(time, float), np.asarray(score, float)
        if not owner.shape == times.shape == scores.shape:
            raise InputError("Give one patient, one time and one score for every visit.")
        if not np.isfinite(times).all() or np.isinf(scores).any():
            raise InputError("Every time must be a finite number, and every score one or NaN.")
        order = np.lexsort((times, owner))
        order = order[~np.isnan(scores[order])]
        lengths = np.bincount(owner[order], minlength=len(patients))
        return cls(patients, offsets_of(lengths), times[order], scores[order])

    def __len__(self) -> int:
        return len(self.patients)

    def __getitem__(self, patients: Any) -> Self:
        """Select patients by position, slice or mask, as scikit-learn's splitters do."""
        chosen = np.atleast_1d(np.arange(len(self))[patients])
        lengths = self.lengths[chosen]
        visits = ranges(self.offsets[chosen], lengths)
        return type(self)(
            self.patients[chosen], offsets_of(lengths), self.time[visits], self.score[visits]
        )

    @property
    def shape(self) -> tuple[int]:
        return (len(self),)

    @property
    def lengths(self) -> Ints:
        return np.diff(self.offsets)

    @property
    def owner(self) -> Ints:
        """The position of each visit's patient."""
        return np.repeat(np.arange(len(self)), self.lengths)

    def where(self, visits: Bools) -> Self:
        """Keep the marked visits, and every patient."""
        lengths = np.bincount(self.owner[visits], minlength=len(self))
        return type(self)(self.patients, offsets_of(lengths), self.time[visits], self.score[visits])

    def average(self, values: Floats) -> Floats:
        """Each patient's mean of a figure given per visit; NaN for a patient with no visits."""
        totals = np.bincount(self.owner, values, len(self))
        return totals / np.where(self.lengths > 0, self.lengths, np.nan)

    def unrounded(self, rng: np.random.Generator) -> Self:
        """Spread each score evenly over the step between neighbouring values of its scale."""
        steps = np.diff(np.unique(self.score))
        blur = rng.uniform(-0.5, 0.5, len(self.score)) * (np.median(steps) if len(steps) else 0)
        return type(self)(self.patients, self.offsets, self.time, self.score + blur)

    def blocks(self, width: int = 0) -> Iterator[tuple[Ints, Floats, Floats]]:
        """Yield patients with equally many visits: positions, times and scores (patient, visit).

        A block is small enough for a square matrix per patient over its visits and `width` more.
        """
        lengths = self.lengths
        for length in np.unique(lengths):
            alike = np.flatnonzero(lengths == length)
            size = max(CELLS_PER_BLOCK // max(length + width, 1) ** 2, 1)
            for begin in range(0, len(alike), size):
                patients = alike[begin : begin + size]
                visits = self.offsets[patients, None] + np.arange(length)
                yield patients, self.time[visits], self.score[visits]


def at_most(limit: int, size: int, rng: np.random.Generator) -> Ints:
    """All of `size` positions, or a random `limit` of them, in order."""
    return np.sort(rng.permutation(size)[:limit])
