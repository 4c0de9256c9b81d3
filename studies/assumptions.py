"""Score tests of the model's two assumptions: no memory, and no change with time.

Each visit is predicted from the patient's covariates and earlier visits, with their class and
state summed over. If the model is right, the errors are martingale differences, whatever the
classes, and however treatment and attendance depended on what had been seen. So nothing known
beforehand predicts them. Each test asks whether a few such things do.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import numpy as np
from scipy.special import chdtrc

from treatwise.core.arrays import Floats, Ints, normalised
from treatwise.core.cohort import Cohort
from treatwise.core.conditioning import condition
from treatwise.core.draws import Draws
from treatwise.core.labels import quoted
from treatwise.core.mixtures import as_classes
from treatwise.studies.visit_grid import Grid

LEAST_INFORMATION = 0.02
"""Directions that nearly repeat others, leaving less than this much variance, count once."""
ENDINGS = {
    "stay": ("change state more often", "change state less often"),
    "return": ("go straight back less often", "go straight back more often"),
    "worth": ("do worse", "do better"),
}


@dataclass(frozen=True)
class ScoreTest:
    """A chi-squared test. `finding` puts its most discrepant part into words."""

    statistic: float
    degrees: int
    finding: str

    @property
    def p_value(self) -> float:
        return float(chdtrc(self.degrees, self.statistic))


@dataclass(frozen=True, eq=False)
class Predictions:
    """Every visit that follows another, with what was known just before it: (visit,).

    chances  (visit, band), as predicted
    last, earlier
             the two bands seen before it; `earlier` is -1 at a second visit
    """

    chances: Floats
    band: Ints
    step: Ints
    treatment: Ints
    last: Ints
    earlier: Ints

    @classmethod
    def of(cls, draws: Draws, cohort: Cohort) -> Self:
        """Average the predictions of a few `draws`."""
        draws, grid = as_classes(draws), Grid.of(cohort)
        n_patients, n_steps = grid.outcome.shape
        belief = condition(draws, cohort.until(0)).belief.transpose(0, 2, 1, 3).astype(np.float32)
        transition = draws.timed_transition.astype(np.float32)
        shown = draws.band_probability.astype(np.float32)
        chances = np.empty((n_patients, n_steps, len(draws.bands)))
        last_band, earlier = grid.last_band, np.full(grid.outcome.shape, -1)
        for step in range(1, n_steps):
            given, band = draws.timed(grid.treatment[:, step - 1], step - 1), grid.outcome[:, step]
            for treatment in np.unique(given):
                treated = given == treatment
                belief[:, :, treated] = belief[:, :, treated] @ transition[:, :, treatment]
            chances[:, step] = (belief @ shown if draws.hidden else belief).sum(axis=(0, 1))
            evidence = shown.swapaxes(2, 3)[:, :, band.clip(0)]
            evidence[:, :, band < 0] = 1
            belief *= evidence
            belief /= np.einsum("dkps->dp", belief)[:, None, :, None] + 1e-37
            earlier[:, step] = np.where(band >= 0, last_band[:, step - 1], earlier[:, step - 1])
        patient, before = np.nonzero((grid.outcome[:, 1:] >= 0) & (last_band[:, :-1] >= 0))
        return cls(
            normalised(chances[patient, before + 1]),
            grid.outcome[patient, before + 1],
            before + 1,
            grid.treatment[patient, before],
            last_band[patient, before],
            earlier[patient, before],
        )


class Direction(NamedTuple):
    """Something that might predict the errors, and what to say if it does.

    contrast  what is predicted: to "stay", to "return" to the band before last, or its "worth"
    values    (visit,) the predictor; NaN where it does not apply
    finding   how a sentence begins; it ends with `ENDINGS` for the contrast
    """

    contrast: Literal["stay", "return", "worth"]
    values: Floats
    finding: str


def markov_test(visits: Predictions, worth: Floats) -> ScoreTest | None:
    """Does the visit before last predict the next? `worth` (band,) is each band's utility."""
    known, stayed = visits.earlier >= 0, visits.earlier == visits.last
    earlier_worth = np.where(known, worth[visits.earlier], np.nan)
    directions = [
        Direction("stay", np.where(known, stayed, np.nan), "After staying in a state, patients"),
        Direction("return", np.where(known & ~stayed, 1.0, np.nan), "After a move, patients"),
        Direction("worth", earlier_worth, "Patients who were better two visits ago"),
    ]
    return _test(visits, worth, directions)


def time_test(visits: Predictions, worth: Floats, treatments: tuple[str, ...]) -> ScoreTest | None:
    """Do moves change with time: steadily, after the first step, or midway?"""
    if not len(visits.step):
        return None
    time = visits.step / visits.step.max()
    trends = {"Late in follow-up": time, "At the first visit": 1.0 * (time == time.min())}
    midway = -((time - time.mean()) ** 2)
    directions = [
        Direction("stay", midway, "Midway through follow-up, patients"),
        Direction("worth", midway, "Midway through follow-up, patients"),
    ]
    for when, trend in trends.items():
        directions.append(Direction("stay", trend, f"{when}, patients"))
        for position, name in enumerate(treatments):
            in_arm = np.where(visits.treatment == position, trend, np.nan)
            whose = f" on {quoted(name)}" if len(treatments) > 1 else ""
            directions.append(Direction("worth", in_arm, f"{when}, patients{whose}"))
    return _test(visits, worth, directions)


def _test(visits: Predictions, worth: Floats, directions: list[Direction]) -> ScoreTest | None:
    """None if the records leave no direction free to differ."""
    if not len(visits.band):
        return None
    bands, each = np.arange(len(worth)), np.arange(len(visits.band))
    contrasts = {
        "stay": 1.0 * (bands == visits.last[:, None]),
        "return": 1.0 * (bands == visits.earlier[:, None]),
        "worth": np.broadcast_to(worth / (np.ptp(worth) or 1), visits.chances.shape),
    }
    used = sorted({each.contrast for each in directions})
    centred = np.stack([contrasts[name] for name in used], axis=1)
    centred -= centred @ visits.chances[..., None]
    error = centred[each, :, visits.band]
    # Alone, the expected variance overrates a rare event and the observed one its absence.
    expected = (centred * visits.chances[:, None]) @ centred.swapaxes(1, 2)
    variance = (expected + error[:, :, None] * error[:, None]) / 2

    row = visits.treatment * len(bands) + visits.last
    which = np.array([used.index(each.contrast) for each in directions])
    weights = np.empty((len(directions), len(each)))
    for weight, place, (contrast, values, _) in zip(weights, which, directions, strict=True):
        precision = np.where(np.isnan(values), 0, expected[:, place, place])
        weight[:] = np.nan_to_num(values)
        if contrast != "return":
            # What is constant within a row of the transition matrix was fitted, and is no test.
            mean = np.bincount(row, weight * precision) / (np.bincount(row, precision) + 1e-300)
            weight -= mean[row] * ~np.isnan(values)

    total = np.einsum("qv,vq->q", weights, error[:, which])
    covariance = np.empty((len(directions),) * 2)
    for one, other in np.ndindex(len(used), len(used)):
        rows, columns = which == one, which == other
        block = (weights[rows] * variance[:, one, other]) @ weights[columns].T
        covariance[np.ix_(rows, columns)] = block
    free = covariance.diagonal() > 1e-9
    if not free.any():
        return None
    scale = np.sqrt(covariance.diagonal()[free])
    z = total[free] / scale
    spreads, axes = np.linalg.eigh(covariance[np.ix_(free, free)] / np.outer(scale, scale))
    kept = spreads > LEAST_INFORMATION
    largest = np.abs(z).argmax()
    contrast, _, finding = directions[np.flatnonzero(free)[largest]]
    return ScoreTest(
        float(((z @ axes[:, kept]) ** 2 / spreads[kept]).sum()),
        int(kept.sum()),
        f"{finding} {ENDINGS[contrast][int(z[largest] > 0)]} than the model expects",
    )
