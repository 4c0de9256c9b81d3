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
        from treatwise.core.filtering import Lanes

        record, block_rows = in_blocks(self.lengths)
        layout = record, block_rows, self.starts
        symbol = side_by_side(self.symbol, *layout, self.lengths, np.int32(-1))
        treatment = side_by_side(self.treatment, *layout, self.lengths - 1, np.int8(-1))
        return Lanes(symbol, treatment, block_rows, record, self.opens)

    def by_step(self, by_lane: Floats) -> Floats:
        """Turn (row, state, lane) values into (step, state), stretch after stretch."""
        place = np.unique(self.lanes.record, return_index=True)[1]
        block, lane = np.divmod(place, by_lane.shape[-1])
        rows = ranges(self.lanes.block_rows[block], self.lengths)
        return by_lane[rows, :, np.repeat(lane, self.lengths)]


def in_blocks(lengths: Ints) -> tuple[Ints, Ints]:
    """Which run each (block, lane) holds, and the row at which each block begins.

    The longest come first, so that little of a block is padding. The last one fills the last block.
    """
    from treatwise.core.filtering import WIDTH

    order = np.argsort(-lengths, kind="stable")
    held = np.append(order, order[-1:].repeat(-len(order) % WIDTH)).reshape(-1, WIDTH)
    return held, offsets_of(lengths[held[:, 0]])


def side_by_side(
    flat: np.ndarray, held: Ints, block_rows: Ints, starts: Ints, lengths: Ints, fill: np.generic
) -> np.ndarray:
    """Lay runs of `flat` out as `in_blocks` placed them: (row, lane)."""
    laid = np.full((block_rows[-1], held.shape[1]), fill)
    for lane, runs in enumerate(held.T):
        laid[ranges(block_rows[:-1], lengths[runs]), lane] = flat[
            ranges(starts[runs], lengths[runs])
        ]
    return laid
