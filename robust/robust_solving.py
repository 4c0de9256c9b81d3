"""Solving POMDPs whose numbers are uncertain, over a finite horizon (Gong 2019, chapter 4)."""

import math
from dataclasses import replace
from typing import Literal

import numpy as np

from treatwise.core.arrays import Seed
from treatwise.core.errors import InputError
from treatwise.robust.backward import linked, require_horizon
from treatwise.robust.clinical_limits import Limits
from treatwise.robust.enumeration import ExactBackup
from treatwise.robust.evaluation import require_risk
from treatwise.robust.intervals import IntervalPomdp
from treatwise.robust.percentiles import Worlds
from treatwise.robust.point_backup import (
    PointBackup,
    Score,
    SearchingBackup,
    spread_out,
    surcharges,
    visited_beliefs,
)
from treatwise.robust.policy import Policy
from treatwise.robust.pomdp import Pomdp
from treatwise.robust.uncertain import DirichletPomdp, SampledPomdp, Uncertain

type Method = Literal["point", "exact"]

POINTS = 128
MOST_CORNERS = 64


def solve_intervals(
    model: IntervalPomdp,
    horizon: int,
    *,
    optimistic: bool = False,
    method: Method = "point",
    limits: Limits | None = None,
    switch_cost: float | None = None,
    seed: Seed = 0,
) -> Policy:
    """The policy with the best worst case within the bounds, or the best best case (LC-POMDP).

    By either method, the policy earns at least its pessimistic `value()` in every model within the
    bounds. "exact" finds the best such policy, for small problems; "point" approximates it.
    `limits` and `switch_cost` default to none, or to those of the posterior behind `model`.
    """
    if not isinstance(model, IntervalPomdp):
        raise InputError("Give an `IntervalPomdp`; `IntervalPomdp.of(model, ...)` makes one.")
    score = model.score(optimistic)
    policy = _solved(model, score, horizon, method, optimistic, limits, switch_cost, seed)
    return policy.renamed("optimistic" if optimistic else "pessimistic")


def solve_chance_constrained(
    model: DirichletPomdp | SampledPomdp,
    horizon: int,
    *,
    risk: float = 0.1,
    method: Method = "point",
    limits: Limits | None = None,
    switch_cost: float | None = None,
    seed: Seed = 0,
) -> Policy:
    """The policy with the best score when each step takes its percentile at `risk` (CC-POMDP).

    Its `value()` is that nested score, which is not a percentile of the return and can lie on
    either side of it. For the true one, evaluate the policy in each draw. The other arguments are
    those of `solve_intervals`.
    """
    if not isinstance(model, DirichletPomdp | SampledPomdp):
        raise InputError("Give a `DirichletPomdp` or a `SampledPomdp`; their `of` makes one.")
    require_risk(risk)
    policy = _solved(model, model.score(risk), horizon, method, False, limits, switch_cost, seed)
    return policy.renamed(f"level {risk:.2g}")


def _solved(
    family: Uncertain,
    score: Score,
    horizon: int,
    method: Method,
    convex: bool,
    limits: Limits | None,
    switch_cost: float | None,
    seed: Seed,
) -> Policy:
    require_horizon(horizon)
    if method not in ("point", "exact"):
        raise InputError(f"There is no method {method!r}. Choose from ['point', 'exact'].")
    if not 0 <= (switch_cost or 0) < math.inf:
        raise InputError(f"`switch_cost` is {switch_cost}; give a finite cost, 0 or more.")
    model, origin = family.model, family.origin
    limits = limits or (
        origin.limits if origin else Limits.of(model.observations, model.treatments)
    )
    limits.require_labels(model.observations, model.treatments)
    switch = (origin.switch if origin else 0.0) if switch_cost is None else -switch_cost

    if method == "exact":
        exact = ExactBackup(score, family.can_emit, surcharges(limits, switch)[:-1], convex)
        layers = exact.layers(model.terminal, horizon)
    else:
        layers = _at_points(model, horizon, limits, switch, seed).layers(
            score, model.terminal, horizon
        )
    policy = linked(
        layers,
        states=model.states,
        treatments=model.treatments,
        observations=model.observations,
        name=method,
    )
    policy = replace(policy, start=model.start, limits=limits, switch=switch)
    return origin.signed(replace(policy, model=origin.model)) if origin else policy


def _at_points(
    model: Pomdp, horizon: int, limits: Limits, switch: float, seed: Seed
) -> PointBackup:
    rng, predict = np.random.default_rng(seed), Worlds.from_pomdps(model, [model]).predict
    starts = np.tile(model.start, (POINTS, 1))
    pool = visited_beliefs(starts, np.zeros(POINTS, int), predict, 1, min(horizon, 24), rng)
    required = model.start[None]
    if (n_states := len(model.states)) <= MOST_CORNERS:
        # The uncertain rows can carry a belief where the central model never would.
        required = np.vstack([required, np.eye(n_states)])
        pool = np.vstack([pool, rng.dirichlet(np.ones(n_states), POINTS)])
    points = spread_out(required, pool, len(required) + POINTS, rng)
    return SearchingBackup(**vars(PointBackup.at(points, predict, 1, limits, switch)), rng=rng)
