"""Telling which patients have equal records, so that work on them is done once."""

import numpy as np
import pandas as pd

from treatwise.core.arrays import Ints
from treatwise.core.cohort import Cohort


def signatures(patients: Cohort) -> Ints:
    """A 64-bit hash of all that is known of each patient at their last visit."""
    hashes = []
    for block in patients.blocks():
        some = block.until(block.last_visit)
        treatment = some.treatment.copy()
        treatment[some.offsets[1:] - 1] = 0
        scores = [] if some.score is None else [some.score]
        visits = _hashed([(some.steps * 256 + some.outcome) * 256 + treatment, *scores])
        record = np.add.reduceat(visits, some.offsets[:-1])
        known = some.covariates
        hashes.append(_hashed([record, *known.numeric.T, *known.categorical.T]))
    return np.concatenate(hashes).view(np.int64)


def _hashed(columns: list[np.ndarray]) -> np.ndarray:
    combined = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        combined = pd.util.hash_array(combined + pd.util.hash_array(column))
    return combined
