"""Which state each patient was in at each step, under any fit."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import softmax

from treatwise.core.arrays import Floats, Ints, offsets_of, ranges
from treatwise.core.cohort import Cohort
from treatwise.core.conditioning import BLOCK_SIZE, condition, records_for
from treatwise.core.draws import Draws, Fit
from treatwise.core.errors import InputError
from treatwise.core.filtering import Bases, Mixture, smooth_records
from treatwise.core.mixtures import as_classes
from treatwise.core.records import Records

MOST_DRAWS = 50


def state_probabilities(fit: Fit, cohort: Cohort) -> pd.DataFrame:
    """The chance of each state, by patient and step, up to each patient's last outcome.

    ``table["filtered"]`` uses the visits up to each step, as a decision made then could.
    ``table["smoothed"]`` uses the whole record. Both average over classes and up to 50 draws.
    """
    draws = _as_hidden_classes(fit.draws.thinned(MOST_DRAWS))
    kinds = [["filtered", "smoothed"], draws.states]
    columns = pd.MultiIndex.from_product(kinds, names=[None, "state"])
    parts = []
    for steps in _in_blocks(draws, cohort):
        total = sum(steps.probabilities(draws[number]) for number in range(len(draws)))
        parts.append(pd.DataFrame(total / len(draws), steps.index, columns))
    return pd.concat(parts)


def most_likely_path(fit: Fit, cohort: Cohort) -> pd.DataFrame:
    """The `observed` band and the `state` on the likeliest path, by patient and step (Viterbi).

    The path is the likeliest jointly with the patient's class, in the mean of the draws. It uses
    later visits, so it describes the past and must not feed a decision.
    """
    draw = _as_hidden_classes(fit.draws.mean())
    parts = []
    for steps in _in_blocks(draw, cohort):
        bands = np.maximum(steps.records.cohort.outcome[steps.place], -1)
        columns = {
            "observed": pd.Categorical.from_codes(bands, pd.Index(draw.bands)),
            "state": pd.Categorical.from_codes(steps.best_path(draw), pd.Index(draw.states)),
        }
        parts.append(pd.DataFrame(columns, steps.index))
    return pd.concat(parts)


def _as_hidden_classes(draws: Draws) -> Draws:
    classes = as_classes(draws)
    return replace(classes, emission=classes.band_probability)


def _in_blocks(draws: Draws, cohort: Cohort) -> Iterator["_Steps"]:
    if not len(cohort):
        raise InputError("The cohort has no patients.")
    per_patient = draws.start[0].size * len(draws.states) * cohort.lengths.mean()
    size = max(int(BLOCK_SIZE / per_patient), 64)
    for first in range(0, len(cohort), size):
        patients = cohort[first : first + size]
        condition(draws[0], patients)  # refuses a record that the model rules out
        yield _Steps.of(records_for(draws, patients))


@dataclass(frozen=True, eq=False)
class _Steps:
    """The steps of whole records, end to end.

    first, lengths  (patient,) where each record begins, and how long it is
    owner, place    (step,) the patient, and the position in the cohort's arrays
    """

    records: Records
    first: Ints
    lengths: Ints
    owner: Ints
    place: Ints

    @classmethod
    def of(cls, records: Records) -> Self:
        starts, lengths = records.stretches.starts, records.stretches.lengths
        owner = np.arange(len(records)).repeat(lengths)
        return cls(records, offsets_of(lengths)[:-1], lengths, owner, ranges(starts, lengths))

    @property
    def index(self) -> pd.MultiIndex:
        step = np.arange(len(self.owner)) - self.first[self.owner]
        patients = self.records.cohort.patients[self.owner]
        return pd.MultiIndex.from_arrays([patients, step], names=["patient", "step"])

    def probabilities(self, draw: Draws) -> Floats:
        """Filtered and smoothed probabilities side by side: (step, 2 x state)."""
        stretches, bases = self.records.stretches, self.records.bases(draw)
        everyone, by_class = np.ones((1, len(self.records))), []
        for number in range(draw.n_classes):
            mixture = Mixture(np.full(len(self.records), number), everyone.T.copy())
            result = smooth_records(stretches.lanes, bases, mixture, everyone, keep_steps=True)
            by_class.append([*map(stretches.by_step, (result.filtered, result.smoothed))])
        filtered, smoothed = np.array(by_class).swapaxes(0, 1)

        # Classes are weighed by the visits so far, which needs the chance of each in turn.
        moves = bases.transition[:, stretches.treatment[self.place[:-1]]]
        expected = np.empty(filtered.shape)
        expected[:, 1:] = np.einsum("kts,ktsn->ktn", filtered[:, :-1], moves)
        expected[:, self.first] = bases.start[:, None]
        surprises = np.log((expected * self._evidence(bases)).sum(axis=-1) + 1e-300)
        running = surprises.cumsum(axis=1)
        at_baseline = self._log_prior(draw) - (running - surprises)[:, self.first]
        so_far = softmax(running + at_baseline[:, self.owner], axis=0)[..., None]
        in_the_end = so_far[:, (self.first + self.lengths - 1)[self.owner]]
        return np.hstack([(so_far * filtered).sum(axis=0), (in_the_end * smoothed).sum(axis=0)])

    def best_path(self, draw: Draws) -> Ints:
        """(step,)"""
        bases, given = self.records.bases(draw), self.records.stretches.treatment[self.place]
        with np.errstate(divide="ignore"):
            best, moves = np.log(self._evidence(bases)), np.log(bases.transition)
            best[:, self.first] += np.log(bases.start)[:, None] + self._log_prior(draw)[..., None]
        came_from = np.zeros(best.shape, np.int8)
        for step in range(1, self.lengths.max()):
            now = self.first[self.lengths > step] + step
            routes = best[:, now - 1, :, None] + moves[:, given[now - 1]]
            came_from[:, now] = routes.argmax(axis=2)
            best[:, now] += routes.max(axis=2)

        last, path = self.first + self.lengths - 1, np.empty(len(self.owner), np.int64)
        endings = best[:, last].swapaxes(0, 1).reshape(len(last), -1).argmax(axis=1)
        own_class, path[last] = np.divmod(endings, len(draw.states))
        for step in range(self.lengths.max() - 1, 0, -1):
            now = self.first[self.lengths > step] + step
            path[now - 1] = came_from[own_class[self.owner[now]], now, path[now]]
        return path

    def _evidence(self, bases: Bases) -> Floats:
        """(class, step, state)"""
        symbol = self.records.stretches.symbol[self.place]
        return np.where(symbol[:, None] >= 0, bases.evidence[:, np.maximum(symbol, 0)], 1.0)

    def _log_prior(self, draw: Draws) -> Floats:
        """Of each class, given the covariates: (class, patient)."""
        return np.log(self.records.by_covariates(draw).T + 1e-300)
