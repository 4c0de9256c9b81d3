"""Observed against predicted shares of each state, by step and arm."""

import numpy as np
import pandas as pd
from scipy.special import ndtri

from treatwise.core.arrays import Floats, Ints, normalised
from treatwise.core.cohort import Cohort
from treatwise.core.conditioning import blocks, condition
from treatwise.core.draws import Draws
from treatwise.core.mixtures import as_classes
from treatwise.studies.visit_grid import Grid

FEWEST = 5
"""A step at which fewer of an arm were seen is not shown."""


def state_shares(draws: Draws, cohort: Cohort, prob: float = 0.9) -> pd.DataFrame:
    """Each state's share among the patients seen on their first treatment, and the model's.

    The model predicts from baseline alone. Its patients then miss visits and switch as the real
    ones did after each state, so that both shares are of the same kind of patient. `lower` to
    `upper` should hold the observed share with probability `prob`, and `z` is the miss in
    standard deviations.
    """
    draws, grid = as_classes(draws), Grid.of(cohort)
    n_arms, n_bands, n_steps = len(draws.treatments), len(draws.bands), grid.outcome.shape[1]
    arm, seen = grid.treatment[:, 0], grid.seen_in_arm
    # A patient's standing is the band last seen, and whether they missed their arm's last visit.
    standing, n_standings = np.where(seen[:, 0], grid.outcome[:, 0], n_bands), 2 * n_bands
    mass = _at_baseline(draws, cohort, arm * n_standings + standing, n_arms * n_standings)
    mass = mass.reshape(*mass.shape[:2], n_arms, n_standings, -1)
    shown = draws.band_probability.swapaxes(2, 3)[:, :, None]
    observed = np.zeros((n_arms, n_steps, n_bands))
    predicted = np.zeros((len(draws), *observed.shape))
    for step in range(1, n_steps):
        mass = mass @ draws.transition_at(step - 1)
        here, cell = seen[:, step], arm * n_standings + standing
        if not here.any():
            continue
        np.add.at(observed[:, step], (arm[here], grid.outcome[here, step]), 1)
        came, due = (
            np.bincount(cells, minlength=n_arms * n_standings).reshape(n_arms, -1)
            for cells in (cell[here], cell)
        )
        overall = came.sum(axis=1, keepdims=True) / due.sum(axis=1, keepdims=True).clip(1)
        attends = np.where(due > 0, came / due.clip(1), overall)
        arrived = (attends[:, None] @ mass) * shown
        predicted[:, :, step] = np.einsum("dkabs->dab", arrived)
        mass *= 1 - attends[..., None]
        mass[..., n_bands:, :] += mass[..., :n_bands, :]
        mass[..., :n_bands, :] = arrived
        standing = np.where(here, grid.outcome[:, step], standing % n_bands + n_bands)
    return _table(draws, observed, normalised(predicted), prob)


def _at_baseline(draws: Draws, cohort: Cohort, group: Ints, n_groups: int) -> Floats:
    """The patients expected in each class and state: (draw, class, group, state)."""
    baseline, members = cohort.until(0), np.eye(n_groups)
    mass = np.zeros((len(draws), draws.n_classes, n_groups, len(draws.states)))
    for block in blocks(draws, baseline):
        belief = condition(draws, baseline[block]).belief
        totals = members[group[block]].T @ belief.reshape(*belief.shape[:2], -1)
        mass += totals.reshape(len(draws), n_groups, draws.n_classes, -1).swapaxes(1, 2)
    return mass


def _table(draws: Draws, counts: Floats, predicted: Floats, prob: float) -> pd.DataFrame:
    patients = np.broadcast_to(counts.sum(axis=-1, keepdims=True), counts.shape)
    cells = arm, step, band = np.nonzero(patients >= FEWEST)
    n, observed, predicted = (
        patients[cells],
        normalised(counts)[cells],
        predicted[:, arm, step, band],
    )
    # On the arcsine scale a share's variance is 1/4n, whatever the share.
    mean = predicted.mean(axis=0)
    centre = _angle(mean)
    spread = np.sqrt(_angle(predicted).var(axis=0) + 1 / (4 * n))
    reach = ndtri((1 + prob) / 2) * spread
    # Half a patient towards the prediction, because a count is whole.
    nearest = observed + np.clip(mean - observed, -0.5 / n, 0.5 / n)
    return pd.DataFrame(
        {
            "treatment": pd.Categorical.from_codes(arm, draws.treatments),
            "step": step,
            "state": pd.Categorical.from_codes(band, draws.bands),
            "patients": n.astype(int),
            "observed": observed,
            "predicted": mean,
            "lower": np.sin(np.maximum(centre - reach, 0)) ** 2,
            "upper": np.sin(np.minimum(centre + reach, np.pi / 2)) ** 2,
            "z": (_angle(nearest) - centre) / spread,
        }
    )


def _angle(share: Floats) -> Floats:
    return np.arcsin(np.sqrt(share.clip(0, 1)))
