"""Stretches of records that need the forward pass, and their layout for it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from treatwise.core.arrays import Bools, Floats, Ints, offsets_of, ranges

if TYPE_CHECKING:
    from treatwise.core.filtering import Lanes


@dataclass(frozen=True, eq=False)
class Stretches:
    """Runs of consecutive steps in a cohort's flat `symbol` and `treatment` arrays.

    owner  (stretch,) the patient
    opens  (stretch,) whether it begins at their first step
    """

    symbol: Ints
    treatment: Ints
    starts: Ints
    lengths: Ints
    owner: Ints
    opens: Bools

    def __len__(self) -> int:
        return len(self.starts)

    def distinct(self) -> tuple[Self, Ints]:
        """One of each kind of stretch, and the kind of every stretch."""
        kind, examples = np.empty(len(self), np.int64), [np.empty(0, np.int64)]
        by_length = np.argsort(self.lengths, kind="stable")
        breaks = np.flatnonzero(np.diff(self.lengths[by_length])) + 1
        found = 0
        for members in np.split(by_length, breaks) if len(self) else []:
            steps = self.starts[members, None] + np.arange(self.lengths[members[0]])
            parts = [self.opens[members, None], self.symbol[steps], self.treatment[steps[:, :-1]]]
            content = np.hstack(parts)
            keys = content.view(f"V{content[0].nbytes}")[:, 0]
            _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
            kind[members] = found + inverse
            examples.append(members[first])
            found += len(first)
        kept = np.concatenate(examples)
        fields = {
            name: getattr(self, name)[kept] for name in ("starts", "lengths", "owner", "opens")
        }
        return replace(self, **fields), kind

    @cached_property
    def lanes(self) -> "Lanes":
        """The stretches side by side, longest first, so that little of a block is padding."""
        from treatwise.core.filtering import WIDTH, Lanes

        order = np.argsort(-self.lengths, kind="stable")
        record = np.pad(order, (0, -len(order) % WIDTH), mode="edge").reshape(-1, WIDTH)
        block_rows = offsets_of(self.lengths[record[:, 0]])
        symbol = np.full((block_rows[-1], WIDTH), -1, np.int32)
        treatment = np.full(symbol.shape, -1, np.int8)
        for lane, held in enumerate(record.T):
            lengths, starts = self.lengths[held], self.starts[held]
            symbol[ranges(block_rows[:-1], lengths), lane] = self.symbol[ranges(starts, lengths)]
            moves = self.treatment[ranges(starts, lengths - 1)]
            treatment[ranges(block_rows[:-1], lengths - 1), lane] = moves
        return Lanes(symbol, treatment, block_rows, record, self.opens)

    def by_step(self, by_lane: Floats) -> Floats:
        """Turn (row, state, lane) values into (step, state), stretch after stretch."""
        place = np.unique(self.lanes.record, return_index=True)[1]
        block, lane = np.divmod(place, by_lane.shape[-1])
        rows = ranges(self.lanes.block_rows[block], self.lengths)
        return by_lane[rows, :, np.repeat(lane, self.lengths)]
