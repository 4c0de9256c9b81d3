"""What a patient's covariates and past visits say about their class and state, in each draw."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from treatwise.core.arrays import Floats, normalised
from treatwise.core.cohort import UNTREATED, Cohort
from treatwise.core.draws import Draws
from treatwise.core.errors import InputError
from treatwise.core.limits import TIMED_TREATMENTS
from treatwise.core.mixtures import as_classes
from treatwise.core.records import LOG_OF_ZERO, Records

BLOCK_SIZE = 4_000_000
"""About how many numbers one block of beliefs may hold."""


@dataclass(frozen=True, eq=False)
class Beliefs:
    """Beliefs at each patient's last visit with an outcome, or at their start if they have none.

    class_probability  (draw, patient, class)
    log_likelihood     (draw, patient), of the covariates and every visit
    """

    class_probability: Floats
    log_likelihood: Floats
    _draws: Draws
    _records: Records
    _stretch_belief: Floats | None

    @cached_property
    def belief(self) -> Floats:
        """The joint probability of class and state: (draw, patient, class, state)."""
        return self.class_probability[..., None] * self._state_given_class()

    def _state_given_class(self) -> Floats:
        draws, cohort = self._draws, self._records.cohort
        if self._stretch_belief is not None:
            kind = self._records.design[:, self._records.columns["stretch"]].indices
            by_class = self._stretch_belief.reshape(*draws.weight.shape, -1, len(draws.states))
            return by_class[:, :, kind].swapaxes(1, 2)
        last = cohort.last_visit
        seen = np.eye(len(draws.states))[cohort.outcome[cohort.offsets[:-1] + last]][:, None]
        if (last >= 0).all():
            return seen
        return np.where((last >= 0)[:, None, None], seen, draws.start[:, None])


def condition(draws: Draws, cohort: Cohort) -> Beliefs:
    """Condition latent-class draws on each record. Pass mixed ones through `as_classes` first."""
    if draws.mixed:
        raise ValueError("Mixed-membership draws must go through `as_classes` first.")
    records = records_for(draws, cohort)
    of_stretches, belief = records.filter_stretches(draws) if draws.hidden else (None, None)
    probability, log_likelihood = records.classify(draws, of_stretches)
    impossible = (log_likelihood < LOG_OF_ZERO / 2).any(axis=1)
    if impossible.any():
        raise InputError(
            f"Patient {cohort.patients[impossible][0]} has a record that the model rules out "
            f"({impossible.sum()} in all). Correct it, or lift the `impossible` or `absorbing` "
            "setting that forbids it."
        )
    by_draw = np.ascontiguousarray(probability.transpose(2, 0, 1))
    return Beliefs(by_draw, log_likelihood.T, draws, records, belief)


def records_for(draws: Draws, cohort: Cohort) -> Records:
    """Reduce `cohort` as the model in `draws` needs it, matching their labels by name."""
    unknown = [name for name in cohort.treatments if name not in draws.treatments]
    if cohort.states != draws.bands or unknown:
        raise InputError(
            f"The patients have states {list(cohort.states)} and treatments "
            f"{list(cohort.treatments)}, but the model has {list(draws.bands)} and "
            f"{list(draws.treatments)}. Build their cohort with the model's labels."
        )
    places = np.array([*map(draws.treatments.index, cohort.treatments), UNTREATED], np.int8)
    given = places[cohort.treatment]
    if draws.breaks:
        TIMED_TREATMENTS.check(
            draws.timed_transition.shape[2], "This model has", "Give fewer `breaks`."
        )
        # To the likelihood, a treatment in another period is another treatment.
        np.copyto(given, draws.timed(given, cohort.steps), "unsafe", where=given != UNTREATED)
    cohort = replace(
        cohort,
        treatments=draws.treatments * (len(draws.breaks) + 1),
        treatment=given,
        covariates=cohort.covariates.described_by(draws.covariates),
    )
    scores = draws.score_mean is not None and cohort.score is not None
    return Records.of(cohort, whole=draws.hidden or draws.mixed, scores=scores)


def blocks(draws: Draws, cohort: Cohort) -> Iterator[slice]:
    """Slices of patients that are small enough to condition at once."""
    per_patient = draws.start.size
    if draws.score_mean is not None:
        per_patient *= int(cohort.lengths.mean()) + 1
    size = max(BLOCK_SIZE // per_patient, 64)
    return (slice(first, first + size) for first in range(0, len(cohort), size))


def log_score(draws: Draws, cohort: Cohort) -> Floats:
    """Log-probability of each patient's later bands, given their covariates and first visit.

    Every model is scored on the same bands, with membership integrated out: (draw, patient).
    """
    classes = as_classes(draws).with_arrays({"score_mean": None, "score_sd": None})
    scores = np.empty((len(draws), len(cohort)))
    for block in blocks(classes, cohort):
        patients = cohort[block]
        at_first = condition(classes, patients.until(patients.first_visit)).log_likelihood
        scores[:, block] = condition(classes, patients).log_likelihood - at_first
    return scores


def memberships(draws: Draws, cohort: Cohort) -> Floats:
    """Each patient's class probabilities or mixed membership, over all draws: (patient, class)."""
    classes = as_classes(draws)
    parts = []
    for block in blocks(classes, cohort):
        shares = condition(classes, cohort[block]).class_probability
        parts.append((shares if classes.blend is None else shares @ classes.blend).mean(axis=0))
    return normalised(np.concatenate(parts))
