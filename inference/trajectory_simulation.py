"""Simulated visits with known subtypes and a known lag, to try the methods on."""

import numpy as np
import pandas as pd
from scipy.special import expit

from treatwise.core.arrays import Floats, Seed


def five_shapes(progress: Floats) -> Floats:
    """Shapes like those of Gong (2019, section 2.3.3), for progress from 0 to 1: (shape, ...).

    Three fall (early, late and throughout), one rises and then falls, and one is steady.
    """
    return np.array(
        [
            6 + 13 * expit(-14 * (progress - 0.22)),
            7 + 12 * expit(-14 * (progress - 0.75)),
            12 - 9 * progress,
            7 + 11 * np.exp(-(((progress - 0.5) / 0.25) ** 2)),
            np.full_like(progress, 16.0),
        ]
    )


def simulate_trajectories(
    n_patients: int = 610,
    *,
    periods: int = 20,
    visits: tuple[int, int] = (6, 14),
    lag: int = 2,
    noise: float = 2.0,
    spread: float = 1.0,
    seed: Seed = 0,
) -> pd.DataFrame:
    """A simulated table of `patient`, `day`, `mood`, `ideation` and the true `shape`.

    Each patient is seen in a random choice of two-week periods, between `visits` of them. Mood is
    their shape, plus their own level (deviation `spread`), plus `noise` at each visit. Ideation
    follows mood by `lag` periods, on an eighth of the scale, with noise of its own.
    """
    rng = np.random.default_rng(seed)
    counts = rng.integers(*visits, size=(n_patients, 1), endpoint=True)
    patient, period = np.nonzero(rng.permuted(np.arange(periods) < counts, axis=1))
    shape = rng.integers(5, size=n_patients)[patient]
    level = rng.normal(0, spread, n_patients)[patient]

    def measured(at: Floats) -> Floats:
        truth = np.choose(shape, five_shapes(at / (periods - 1))) + level
        return np.asarray(truth + rng.normal(0, noise, len(at)))

    day = 14 * period + np.where(period > 0, rng.integers(-3, 4, len(period)), 0)
    return pd.DataFrame(
        {
            "patient": patient + 1,
            "day": day,
            "mood": measured(day / 14).round(1),
            "ideation": (measured(day / 14 - lag) / 8).round(2),
            "shape": shape + 1,
        }
    )
