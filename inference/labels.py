"""Classes and hidden states have no order of their own. Give them one before any summary."""

from collections.abc import Mapping

import numpy as np
from scipy.optimize import linear_sum_assignment

from treatwise.core.arrays import Floats, Ints
from treatwise.core.cohort import Cohort
from treatwise.core.draws import DIMS, Draws
from treatwise.inference.structure import Structure


def class_order(draws: Draws) -> Ints:
    """Line up each draw's classes with the other draws', largest first: (draw, class)."""
    n_draws, n_classes = draws.weight.shape
    order = np.tile(np.arange(n_classes), (n_draws, 1))
    each_draw = np.arange(n_draws)[:, None]
    if n_draws > 1 and n_classes > 1:
        traits = _traits(draws)
        reference, precision = traits[-1], np.ones_like(traits[-1])
        sample = slice(None, None, max(n_draws // 200, 1))
        for attempt in range(5):
            cost = traits**2 @ precision.T - 2 * traits @ (precision * reference).T
            before, order = order, np.array([linear_sum_assignment(c.T)[1] for c in cost])
            if attempt and (order == before).all():
                break
            aligned = traits[each_draw[sample], order[sample]]
            reference, precision = aligned.mean(axis=0), 1 / (aligned.var(axis=0) + 1e-4)
    sizes = draws.weight[each_draw, order].mean(axis=0)
    return order[:, np.argsort(-sizes, kind="stable")]


def _traits(draws: Draws) -> Floats:
    """Everything that tells classes apart, on comparable scales: (draw, class, trait)."""
    chances = [draws.weight, draws.start, draws.transition, draws.emission, draws.level_probability]
    traits = [np.sqrt(array, dtype=np.float32) for array in chances if array is not None]
    if draws.feature_mean is not None and draws.feature_sd is not None:
        centred = draws.feature_mean - draws.feature_mean.mean(axis=(0, 1))
        traits.append((centred / (2 * np.median(draws.feature_sd, axis=(0, 1)))).astype(np.float32))
    return np.concatenate([trait.reshape(*draws.weight.shape, -1) for trait in traits], axis=2)


def state_order(structure: Structure, cohort: Cohort, draws: Draws) -> Ints | None:
    """Hidden states in the order of their scores or bands (draw, state); None if already tied."""
    if draws.emission is None or structure.impossible or structure.absorbing:
        return None
    bands = np.einsum("dk,dksb->dsb", draws.weight, draws.emission)
    if structure.states_are_bands(cohort):
        return np.array([linear_sum_assignment(-chances.T)[1] for chances in bands])
    severity = bands @ np.arange(len(draws.bands))
    return np.argsort(severity if draws.score_mean is None else draws.score_mean, axis=1)


def with_ordered_states(structure: Structure, cohort: Cohort, draws: Draws) -> Draws:
    """Renumber hidden states, so that they keep their meaning."""
    order = state_order(structure, cohort, draws)
    if order is None:
        return draws
    return draws.with_arrays(reordered(draws.arrays, DIMS, {"state": order, "next_state": order}))


def reordered(
    arrays: Mapping[str, Floats], dims: Mapping[str, tuple[str, ...]], orders: Mapping[str, Ints]
) -> dict[str, Floats]:
    """Apply (draw, position) `orders` along the named axes, which follow a leading draw axis."""
    result = dict(arrays)
    for name in arrays:
        for axis, dim in enumerate(dims[name], start=1):
            if dim in orders:
                moved = np.moveaxis(result[name], axis, 1)
                moved = moved[np.arange(len(moved))[:, None], orders[dim]]
                result[name] = np.ascontiguousarray(np.moveaxis(moved, 1, axis))
    return result
