"""Any model, or any pool of models, as latent-class draws: the one form that planning needs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from treatwise.core.arrays import Floats, Ints, normalised
from treatwise.core.covariates import CovariateSchema
from treatwise.core.draws import DIMS, Draws
from treatwise.core.errors import InputError

AVERAGED = ("start", "transition", "period_transition", "emission", "reward_mean", "reward_sd")
"""What a patient of mixed membership takes an average of."""


def as_classes(draws: Draws, types_per_class: int = 8) -> Draws:
    """Replace mixed membership by classes of patient, each with one sampled membership.

    The types take the same quantiles in every draw. So a type means the same throughout, and
    the sampling adds no noise to the differences between draws.
    """
    if draws.concentration is None or draws.pull is None:
        return draws
    n_classes = draws.n_classes
    own = np.arange(n_classes).repeat(types_per_class)
    base = draws.concentration[:, None] * draws.weight
    shape = base[:, None] + draws.pull[:, None, None] * np.eye(n_classes)[own]
    if not draws.pull.any() and draws.covariates == CovariateSchema():
        # A Dirichlet is the mixture of itself with one count added to each class in turn, which
        # gives even a rare class its share of the types.
        shape += np.eye(n_classes)[own]
    blend = _quasi_random_shares(shape, types_per_class)
    typed = take_classes(draws, own)
    averaged = {
        name: np.einsum("dtk,dk...->dt...", blend, array, optimize=True)
        for name, array in draws.arrays.items()
        if name in AVERAGED
    }
    weight = typed.weight / types_per_class
    return typed.with_arrays(
        {**averaged, "weight": weight, "blend": blend, "concentration": None, "pull": None}
    )


def _quasi_random_shares(shape: Floats, group_size: int) -> Floats:
    """Dirichlet(shape) quantiles (draw, type, class), with each group's mean made exact."""
    from scipy.special import betaincinv

    n_draws, n_types, n_classes = shape.shape
    rng = np.random.default_rng(0)
    strata = np.tile(np.arange(group_size)[:, None], (n_types // group_size, 1, n_classes))
    quantiles = (rng.permuted(strata, axis=1).reshape(n_types, n_classes) + 0.5) / group_size
    # Break the stick at each type's own class first, since that share varies most.
    order = (np.arange(n_types)[:, None] // group_size + np.arange(n_classes)) % n_classes
    ordered = np.take_along_axis(shape, order[None], axis=-1)
    rest = ordered[..., ::-1].cumsum(axis=-1)[..., ::-1][..., 1:]
    taken = np.ones(shape.shape)
    taken[..., :-1] = betaincinv(ordered[..., :-1], rest, quantiles[:, :-1])
    taken[..., 1:] *= np.cumprod(1 - taken[..., :-1], axis=-1)
    shares = np.empty(shape.shape)
    np.put_along_axis(shares, order[None], taken + 1e-9, axis=-1)

    grouped = shares.reshape(n_draws, -1, group_size, n_classes)
    target = normalised(shape).reshape(grouped.shape)
    for _ in range(20):
        grouped *= target / grouped.mean(axis=2, keepdims=True)
        grouped /= grouped.sum(axis=3, keepdims=True)
    return shares


def take_classes(draws: Draws, classes: Ints) -> Draws:
    """Reorder or repeat classes: the same in every draw (class,), or draw by draw (draw, class)."""
    each_draw = np.arange(len(draws))[:, None]
    by_class = {name for name, dims in DIMS.items() if dims[:1] == ("class",)}
    return draws.with_arrays(
        {
            name: array[each_draw, classes]
            for name, array in draws.arrays.items()
            if name in by_class
        }
    )


def stack(models: Sequence[Draws], weights: Sequence[float], seed: int = 0) -> Draws:
    """Pool models, so that doubt about the model reaches the decision.

    Each draw comes from one model, in proportion to `weights`, and keeps its place in its chain.
    Smaller models are padded with copies of their classes, which changes no prediction. `blend`
    relates the classes to those of the first model, even if it has no weight.
    """
    first, *others = zip(models, weights, strict=True)
    kept = [first, *((model, weight) for model, weight in others if weight > 0)]
    if len(kept) == 1:
        return kept[0][0]
    if len({(model.bands, model.treatments, model.breaks) for model, _ in kept}) > 1:
        raise InputError("Only models of the same states, treatments and periods can be stacked.")
    shares = normalised(np.array([weight for _, weight in kept], float))
    n_draws = max(len(model) for model, _ in kept)
    source = np.searchsorted(shares.cumsum(), (np.arange(n_draws) + 0.5) / n_draws)
    np.random.default_rng(seed).shuffle(source)

    parts = _with_common_states([as_classes(model) for model, _ in kept])
    largest = max(parts, key=lambda part: part.n_classes)
    leading = parts[0]
    pooled: dict[str, Floats] = {}
    for number, part in enumerate(parts):
        places = np.flatnonzero(source == number)
        padded = _padded(_blended(part, leading), largest)[places * len(part) // n_draws]
        for name, array in padded.arrays.items():
            if name in leading.arrays or name == "blend":
                empty = np.zeros((n_draws, *array.shape[1:]), array.dtype)
                pooled.setdefault(name, empty)[places] = array
    chain = max((model for model, _ in kept), key=len).chain
    return leading.with_arrays({**pooled, "chain": chain, "serial": None})


def _distances(draws: Draws, other: Draws) -> Floats:
    """How differently each class of one model moves from each class of the other."""
    rows, other_rows = draws.transition.mean(axis=0), other.transition.mean(axis=0)
    return ((rows[:, None] - other_rows) ** 2).sum(axis=(2, 3, 4))


def _nearest(distances: Floats) -> Ints:
    """A column for each row: a different one as far as they go, and then the closest."""
    from scipy.optimize import linear_sum_assignment

    nearest = distances.argmin(axis=1)
    rows, columns = linear_sum_assignment(distances)
    nearest[rows] = columns
    return np.asarray(nearest)


def _blended(draws: Draws, leading: Draws) -> Draws:
    """Express each class by the leading model's: as the one that it is nearest to."""
    if draws is leading and leading.blend is not None:
        return draws
    bases = np.eye(leading.n_classes) if leading.blend is None else leading.blend.mean(axis=0)
    if draws is leading:
        blend = bases
    elif draws.n_classes == 1:
        blend = leading.weight.mean(axis=0, keepdims=True) @ bases
    else:
        blend = bases[_nearest(_distances(draws, leading))]
    return replace(draws, blend=np.broadcast_to(blend, (len(draws), *blend.shape)))


def _padded(draws: Draws, largest: Draws) -> Draws:
    """Split classes into copies, each in the place of the largest model's class most like it."""
    original = _nearest(_distances(draws, largest).T)
    sizes = largest.weight.mean(axis=0) + 1e-12
    copies = take_classes(draws, original)
    return replace(copies, weight=copies.weight * sizes / np.bincount(original, sizes)[original])


def _with_common_states(parts: list[Draws]) -> list[Draws]:
    """Give models whose states differ the same ones: hidden, emitting bands, and as many."""
    kinds = {(p.states, p.hidden, p.meaning is None, p.score_mean is None) for p in parts}
    if len(kinds) == 1:
        return parts
    states = max((part.states for part in parts), key=len)
    common = []
    for part in parts:
        n_states = len(part.states)
        original = np.arange(len(states)) * n_states // len(states)
        share = 1 / np.bincount(original)[original]
        own_band = np.broadcast_to(np.eye(n_states), (len(part), n_states, n_states))
        meaning = own_band if part.meaning is None else part.meaning
        moves: dict[str, Any] = {
            name: array[..., original, :][..., original] * share
            for name, array in part.arrays.items()
            if DIMS[name][-1:] == ("next_state",)
        }
        common.append(
            replace(
                part,
                states=states,
                start=part.start[..., original] * share,
                **moves,
                emission=part.band_probability[:, :, original],
                meaning=meaning[:, original],
                score_mean=None,
                score_sd=None,
            )
        )
    return common
