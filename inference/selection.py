"""How many classes are there? Ask patients who took no part in the fit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from treatwise.core.arrays import Floats, Seed
from treatwise.core.cohort import Cohort
from treatwise.core.conditioning import log_score
from treatwise.core.draws import joined
from treatwise.inference.climbing import best_of, climb_classes
from treatwise.inference.maximisation import PseudoCounts
from treatwise.inference.starts import random_starts
from treatwise.inference.structure import Structure

if TYPE_CHECKING:
    import pandas as pd

MOST_PATIENTS = 20_000
"""Searches for classes use a random sample of a larger cohort."""
N_FOLDS, STARTS_PER_FOLD = 5, 4
CLEARLY = 2.0
"""How many standard errors make a gain in held-out score clear."""


@dataclass(frozen=True, eq=False)
class ClassScores:
    """Held-out log scores of later visits, given covariates and the first: (candidate, patient)."""

    candidates: tuple[int, ...]
    scores: Floats

    def gain(self, n_classes: int, over: int = 1) -> tuple[float, float]:
        """The total gain in score, and its standard error."""
        gains = (
            self.scores[self.candidates.index(n_classes)] - self.scores[self.candidates.index(over)]
        )
        return float(gains.sum()), float(gains.std() * np.sqrt(len(gains)))

    @property
    def chosen(self) -> int:
        """The fewest classes that score within one standard error of the best."""
        best = self.candidates[int(self.scores.sum(axis=1).argmax())]
        return next(n for n in self.candidates if np.less_equal(*self.gain(best, over=n)))

    def clearly_beats_one(self, n_classes: int) -> bool:
        gain, error = self.gain(n_classes)
        return gain > max(CLEARLY * error, 2.0)

    def to_frame(self) -> "pd.DataFrame":
        import pandas as pd

        gains = [self.gain(n_classes) for n_classes in self.candidates]
        frame = pd.DataFrame(gains, pd.Index(self.candidates, name="classes"), ["gain", "se"])
        frame.insert(0, "log_score", self.scores.sum(axis=1))
        return frame


def manageable(cohort: Cohort, rng: np.random.Generator) -> Cohort:
    """The cohort, or a random sample that is large enough to find its classes."""
    return cohort.at_most(MOST_PATIENTS, rng)


def cross_validate(
    structure: Structure, cohort: Cohort, candidates: Sequence[int], seed: Seed = 0
) -> ClassScores:
    """Score one class and each candidate number, by latent-class EM over five folds.

    It stops once two numbers in a row have failed to beat an earlier one.
    """
    rng = np.random.default_rng(seed)
    cohort, structure = manageable(cohort, rng), replace(structure, mixed=False)
    records, pseudo = structure.records(cohort), PseudoCounts.pooled(structure, cohort)
    fold = rng.permutation(len(cohort)) % N_FOLDS
    numbers, scores = sorted({1, *candidates}), []
    for n_classes in numbers:
        model = replace(structure, n_classes=n_classes)
        n_starts = 1 if n_classes == 1 else STARTS_PER_FOLD
        starts = random_starts(model, records, N_FOLDS * n_starts, rng)
        included = 1.0 * (fold[:, None] != np.arange(N_FOLDS).repeat(n_starts))
        runs = climb_classes(
            model, records, starts, pseudo, max_iter=100, tol=1e-4, included=included
        )
        fits = [best_of(runs[first : first + n_starts]) for first in range(0, len(runs), n_starts)]
        held_out = log_score(joined([fit.parameters for fit in fits]), cohort)
        scores.append(held_out[fold, np.arange(len(cohort))])
        if np.sum(scores, axis=1).argmax() < len(scores) - 2:
            break
    return ClassScores(tuple(numbers[: len(scores)]), np.array(scores))
