"""Convergence, judged on quantities that do not depend on how classes are numbered."""

from typing import NamedTuple

import numpy as np

from treatwise.bayes.problem import Problem, Values
from treatwise.core.arrays import Floats

MOST_RHAT, LEAST_ESS = 1.01, 400
N_SUSPECTS = 12
"""How many quantities each quick screen hands on to ArviZ, which takes them one at a time."""


class Convergence(NamedTuple):
    """The largest rank-normalised R-hat and the smallest bulk effective sample size."""

    max_rhat: float
    min_ess: float

    @property
    def reached(self) -> bool:
        return self.max_rhat < MOST_RHAT and self.min_ess >= LEAST_ESS


def label_free(problem: Problem, values: Values) -> Floats:
    """The shared parameters, and the mean and spread over patients of the others.

    (chain, draw, quantity). Left out are the levels of the prior, which matter only through these.
    """
    front = values["transition"].shape[:2]
    n_classes = problem.structure.n_classes
    weight = values.get("weight", np.full((*front, n_classes), 1 / n_classes))[:, :, None]
    known = problem.constants | values
    pull = known.get("pull", np.zeros(()))[..., None]
    total = known.get("concentration", np.zeros(()))[..., None] + pull
    # Blending realises only part of the spread between classes, and only that part is identified.
    realised = (1 + pull**2 / np.maximum(total, 1e-300)) / (1 + total)
    quantities = []
    for name in ("start", "transition", "emission", "score_mean", "score_sd", "feature_mean"):
        if name in values and problem.dims[name][0] != "class":
            quantities.append(values[name].reshape(*front, -1))
        elif name in values:
            by_class = values[name].reshape(*front, n_classes, -1)
            quantities.append(mean := (weight @ by_class)[:, :, 0])
            if n_classes > 1:
                variance = (weight @ (by_class - mean[:, :, None]) ** 2)[:, :, 0]
                quantities.append(np.sqrt(variance * realised))
    return np.concatenate(quantities, axis=2)


def convergence(quantities: Floats) -> Convergence:
    """Diagnose (chain, draw, quantity). Those that never vary have nothing to converge to."""
    from arviz_stats.base import array_stats

    varied = quantities[..., np.ptp(quantities, axis=(0, 1)) > 1e-12]
    if not varied.shape[2]:
        return Convergence(1.0, float(quantities.shape[0] * quantities.shape[1]))
    if varied.shape[1] < 8:
        return Convergence(np.inf, 0.0)
    suspects = varied[..., _suspects(varied)]
    # R-hat needs two chains, so a lone one is cut in half.
    half = suspects.shape[1] // 2
    chains = suspects if len(suspects) > 1 else suspects[0, : 2 * half].reshape(2, half, -1)
    return Convergence(
        float(np.max(array_stats.rhat(chains, chain_axis=0, draw_axis=1))),
        float(np.min(array_stats.ess(suspects, chain_axis=0, draw_axis=1, method="bulk"))),
    )


def _suspects(quantities: Floats) -> list[int]:
    """The quantities whose ranks, or their distances from the median, vary most between batches."""
    n_chains, n_draws, n_quantities = quantities.shape
    by_quantity = np.ascontiguousarray(quantities.reshape(-1, n_quantities).T, np.float32)
    ranks = np.empty(by_quantity.shape, np.float32)
    grid = np.linspace(-1, 1, ranks.shape[1], dtype=np.float32)
    np.put_along_axis(ranks, by_quantity.argsort(axis=1), grid[None], axis=1)
    ranks = ranks.reshape(n_quantities, n_chains, n_draws)
    suspects: set[int] = set()
    for series, n_batches in ((ranks, 2), (np.abs(ranks), 2), (ranks, max(n_draws // 20, 2))):
        kept = series[..., : n_draws - n_draws % n_batches]
        means = kept.reshape(n_quantities, n_chains * n_batches, -1).mean(axis=2)
        suspects.update(np.argsort(-means.var(axis=1))[:N_SUSPECTS].tolist())
    return sorted(suspects)
