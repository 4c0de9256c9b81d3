"""What a figure would be if nothing linked the two things that it compares."""

import numpy as np

from treatwise.core.arrays import Floats, Ints, offsets_of, ranges

N_PERMUTATIONS = 199


def p_value(observed: float, reference: Floats) -> float:
    """The share of permutations that reach `observed`, counting the data as one of them."""
    return float((1 + np.sum(reference >= observed - 1e-10)) / (1 + len(reference)))


def limits(reference: Floats) -> Floats:
    """The middle 95% of the permutations, which lie along the first axis."""
    return np.quantile(reference, [0.025, 0.975], axis=0)


def shuffled_within(strata: Ints, rng: np.random.Generator) -> Ints:
    """Positions that sort `strata`, in random order within each."""
    return np.argsort(strata + rng.random(len(strata)))


def swapped_records(lengths: Ints, rng: np.random.Generator) -> Ints:
    """Positions that hand each patient the whole record of another, of the same length.

    Shuffling single visits would also break the ties within a record, and narrow the reference.
    """
    donors = np.empty(len(lengths), int)
    donors[np.argsort(lengths, kind="stable")] = shuffled_within(lengths, rng)
    return ranges(offsets_of(lengths)[donors], lengths)
