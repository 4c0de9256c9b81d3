"""A treatment with no records, defined by how much it improves on one that has them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from treatwise.core.arrays import Bools, Floats, Seed, normalised
from treatwise.core.draws import Draws
from treatwise.core.errors import InputError


def improved(transition: Floats, factor: Floats) -> Floats:
    """Scale the chance of ending beyond each state, best first (Gong 2019, 3.17 and B.6).

    transition  (..., next_state)
    factor      broadcastable to (..., next_state): entry ``j`` scales the chance of a state worse
                than ``j``. One number for all moves the share ``1 - factor`` to the best state.
    """
    beyond = factor * np.maximum(1 - transition.cumsum(axis=-1), 0)
    beyond[..., -1] = 0
    # Factors that rise steeply would ask for a negative chance.
    return -np.diff(np.minimum.accumulate(beyond, axis=-1), axis=-1, prepend=1.0)


def _improved_within(transition: Floats, factor: Floats, possible: Bools) -> Floats:
    """`improved` among the `possible` next states. Any other move keeps the chance that it has."""
    result, among = transition.copy(), transition[..., possible]
    better = improved(normalised(among), factor[..., possible])
    result[..., possible] = better * among.sum(axis=-1, keepdims=True)
    return result


def with_derived_treatment(
    draws: Draws,
    name: str,
    *,
    base: str,
    factor: float | Sequence[float],
    factor_se: float | None = None,
    order: Sequence[int] | None = None,
    impossible: Sequence[Sequence[str]] = (),
    seed: Seed = 0,
) -> Draws:
    """Add a treatment that scales the chances of worse states under `base` by `factor`.

    factor      one number from 0 to 1, or one for each state; 1 means no effect
    factor_se   its standard error, which gives each draw its own factor from a Beta distribution
    order       the positions of the states from best to worst; by default, as they stand
    impossible  (from, to) moves that it cannot bring about: it stops at the next best state

    Nobody is moved out of a state that cannot be left.
    """
    if name in draws.treatments:
        raise InputError(f"The derived treatment {name!r} needs a name that no other one has.")
    if base not in draws.treatments:
        raise InputError(f"{name!r} derives from {base!r}; choose from {list(draws.treatments)}.")
    n_states, position = len(draws.states), draws.treatments.index(base)
    factors = np.atleast_1d(np.asarray(factor, float))
    if len(factors) not in (1, n_states) or not ((factors >= 0) & (factors <= 1)).all():
        raise InputError(
            f"The factor of {name!r} must be from 0 to 1: one number, or one for each of the "
            f"{n_states} states."
        )
    ranking = np.arange(n_states) if order is None else np.asarray(order)
    factors = np.broadcast_to(factors, (len(draws), n_states))[:, ranking]
    if factor_se:
        factors = _uncertain(factors, factor_se, name, np.random.default_rng(seed))

    possible = _possible(draws.states, impossible)

    def extended(transition: Floats) -> Floats:
        of_base = transition[..., [position], :, :]
        rows = of_base.reshape(len(draws), -1, n_states, n_states)
        derived = np.empty(rows.shape)
        for state in range(n_states):
            derived[:, :, state, ranking] = _improved_within(
                rows[:, :, state, ranking], factors[:, None], possible[state, ranking]
            )
        absorbing = (np.diagonal(rows, axis1=-2, axis2=-1) > 1 - 1e-12).all(axis=(0, 1))
        derived[:, :, absorbing] = rows[:, :, absorbing]
        return np.concatenate([transition, derived.reshape(of_base.shape)], axis=-3)

    rewards, by_period = draws.reward_mean, draws.period_transition
    return replace(
        draws,
        treatments=(*draws.treatments, name),
        transition=extended(draws.transition),
        period_transition=None if by_period is None else extended(by_period),
        reward_mean=None
        if rewards is None
        else np.concatenate([rewards, rewards[:, :, [position]]], 2),
    )


def _possible(states: Sequence[str], impossible: Sequence[Sequence[str]]) -> Bools:
    possible = np.ones((len(states), len(states)), bool)
    for origin, target in impossible:
        if origin not in states or target not in states:
            raise InputError(f"`impossible` has {[origin, target]}; choose from {list(states)}.")
        possible[states.index(origin), states.index(target)] = False
    return possible


def _uncertain(means: Floats, se: float, name: str, rng: np.random.Generator) -> Floats:
    """Beta factors that move together: one quantile per draw serves every state."""
    from scipy.special import betaincinv

    sure = (means == 0) | (means == 1)
    size = means * (1 - means) / se**2 - 1
    if sure.all() or (size[~sure] <= 0).any():
        raise InputError(
            f"No Beta distribution has the factor and `factor_se` of {name!r}: the squared "
            "standard error must be below factor x (1 - factor)."
        )
    drawn = betaincinv(means * size, (1 - means) * size, rng.random((len(means), 1)))
    return np.where(sure, means, drawn)
