"""The mean reward of each class, where the study records a reward at each visit."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from treatwise.core.arrays import Floats, Seed
from treatwise.core.cohort import Cohort
from treatwise.core.conditioning import memberships
from treatwise.core.draws import Draws

SHRINKAGE = 2.0
"""How many visits' worth a class's mean is drawn towards that of its band."""
N_BAGS = 1000
"""The most units that the bootstrap resamples; larger cohorts are bagged first."""


def with_observed_rewards(
    draws: Draws, cohort: Cohort, seed: Seed = 0, shares: Floats | None = None
) -> Draws:
    """Add the reward of arriving in each band, by class and treatment.

    Rewards are regressed on the patients' class `shares`; means weighted by them would blur the
    classes together. Many draws get a Bayesian bootstrap over patients, which allows for one
    patient's rewards being alike.
    """
    if cohort.reward is None:
        return draws
    rng = np.random.default_rng(seed)
    shares = memberships(draws.thinned(50), cohort) if shares is None else shares
    n_classes, n_bands = shares.shape[1], len(draws.bands)
    n_cells, n_bags = len(draws.treatments) * n_bands, min(len(cohort), N_BAGS)

    rewarded = ~np.isnan(cohort.reward) & (cohort.outcome >= 0)
    rewarded[cohort.offsets[:-1]] = False
    steps = np.flatnonzero(rewarded)
    patient = cohort.owners(steps)
    reward, band = cohort.reward[steps], cohort.outcome[steps]
    n_seen = np.bincount(band, minlength=n_bands)
    overall_mean, overall_variance = (reward.mean(), reward.var()) if len(reward) else (0.0, 0.0)
    band_mean = np.where(n_seen, np.bincount(band, reward, n_bands) / n_seen.clip(1), overall_mean)
    excess = reward - band_mean[band]
    variance = np.bincount(band, excess**2, n_bands) / n_seen.clip(1)
    variance = np.where(n_seen > 1, variance, overall_variance)

    rows = (patient % n_bags) * n_cells + cohort.treatment[steps - 1].astype(int) * n_bands + band

    def by_bag(per_visit: Floats, per_patient: Floats) -> Floats:
        totals = sparse.csr_array((per_visit, (rows, patient)), (n_bags * n_cells, len(cohort)))
        return np.asarray(totals @ per_patient.reshape(len(cohort), -1)).reshape(n_bags, -1)

    point = len(draws) == 1
    weights = np.ones((1, n_bags)) if point else rng.exponential(size=(len(draws), n_bags))
    cells = (len(draws), -1, n_bands, n_classes)
    products = weights @ by_bag(np.ones(len(steps)), shares[:, :, None] * shares[:, None])
    products = products.reshape(*cells, n_classes)
    moments = (weights @ by_bag(excess, shares)).reshape(cells)
    if not point:
        moments += rng.normal(size=moments.shape) * np.sqrt(SHRINKAGE * variance)[:, None]
    effect = np.linalg.solve(products + SHRINKAGE * np.eye(n_classes), moments[..., None])[..., 0]

    explained = (products.sum(axis=-1) * effect**2).sum(axis=(1, 3)) / n_seen.clip(1)
    sd = np.sqrt(np.maximum(variance - explained, 0))
    return replace(
        draws,
        reward_mean=band_mean + np.moveaxis(effect, 3, 1),
        reward_sd=sd[:, None].repeat(n_classes, axis=1),
    )
