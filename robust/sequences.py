"""A search for the best sequence of treatments that ignores the patient."""

import numpy as np

from treatwise.core.arrays import Floats, Ints
from treatwise.robust.percentiles import Worlds

MAX_ROUNDS = 20


def good_sequences(worlds: Worlds, start: Floats, surcharge: Floats, horizon: int) -> Ints:
    """Each fixed treatment, and where improving it in the mean model ends: (sequence, step).

    Each round follows the sequences forwards, then rebuilds them backwards at all the occupancies
    met, so that every search can borrow the others' endings.

    start      (class, state)
    surcharge  (current + 1, treatment): the price of a switch, or -inf if barred
    """
    openers = np.flatnonzero(np.isfinite(surcharge[-1]))
    constant = sequences = np.repeat(openers[:, None], horizon, axis=1)
    for _ in range(MAX_ROUNDS):
        occupancy = [np.broadcast_to(start, (len(sequences), *start.shape))]
        for given in sequences.T[:-1]:
            occupancy.append(np.einsum("nks,knst->nkt", occupancy[-1], worlds.transition[:, given]))
        improved = _rebuilt(worlds, occupancy, surcharge, openers)
        if np.array_equal(improved, sequences):
            break
        sequences = improved
    return np.vstack([constant, sequences])


def _rebuilt(worlds: Worlds, occupancy: list[Floats], surcharge: Floats, usable: Ints) -> Ints:
    """The best sequence that begins with each usable treatment."""
    transition, reward = worlds.transition[:, usable], worlds.reward[:, usable]
    endings, alpha = usable[:, None], reward.swapaxes(0, 1)
    for shares in occupancy[-2::-1]:
        added = surcharge[np.ix_(usable, endings[:, 0])]
        # (class, treatment, state, ending)
        options = reward[..., None] + worlds.discount * (
            transition @ alpha.transpose(1, 2, 0)[:, None]
        )
        worth = np.tensordot(shares, options, ([1, 2], [0, 2])) + worlds.discount * added
        kept = np.zeros(added.shape, bool)
        kept[np.arange(len(usable)), worth.argmax(axis=-1)] = True
        first, ending = np.nonzero(kept)
        alpha = options[:, first, :, ending] + worlds.discount * added[kept][:, None, None]
        endings = np.column_stack([usable[first], endings[ending]])
    return np.unique(endings, axis=0)
