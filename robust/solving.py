"""The front door: solve a POMDP by any method, and get a `Policy`."""

import math
import warnings
from dataclasses import replace
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Literal

import numpy as np

from treatwise.core.arrays import Seed
from treatwise.core.errors import InputError
from treatwise.core.limits import POMDP_PLAN_CELLS
from treatwise.robust import exact, perpetual, pointbased
from treatwise.robust.backward import require_horizon
from treatwise.robust.clinical_limits import Limits
from treatwise.robust.policy import Policy
from treatwise.robust.pomdp import Pomdp
from treatwise.robust.pomdp_reader import read_pomdp
from treatwise.robust.problem import Budget, OutOfBudget, Problem

type Method = Literal["point", "exact"]

_PRECISION = {"point": 1e-5, "exact": 1e-6}


def solve(
    model: Pomdp | str | PathLike[str],
    horizon: int | None = None,
    *,
    method: Method = "point",
    time_limit: float | None = None,
    precision: float | None = None,
    limits: Limits | None = None,
    switch_cost: float = 0.0,
    seed: Seed = 0,
) -> Policy:
    """Find a policy for a model, or for the ``.pomdp`` file at a path.

    `policy.value()` is what that policy earns from the model's start belief, and no policy can earn
    more than `policy.upper`.

    horizon      the number of decisions; None for no end, which needs a discount below 1
    method       "point" plans for the beliefs that can be reached from the start. "exact" is
                 optimal at every belief, but its work can grow exponentially with the horizon.
    time_limit   seconds, not counting compilation. An exact search that runs out of time warns,
                 and gives a point-based policy.
    precision    the share of the value that is too small to matter: by default 1e-5 for "point",
                 and 1e-6 for "exact"
    limits       clinical limits, whose bands are the model's observations
    switch_cost  charged at each change of treatment
    """
    if not isinstance(model, Pomdp | str | PathLike):
        raise InputError(
            "Give `solve` a `Pomdp` or a path. An uncertain model goes to `solve_intervals` or "
            "`solve_chance_constrained`."
        )
    if not isinstance(model, Pomdp):
        model = read_pomdp(Path(model))
    if method not in _PRECISION:
        raise InputError(f"There is no method {method!r}. Choose from {list(_PRECISION)}.")
    precision = _PRECISION[method] if precision is None else precision
    if not 0 < precision < 1:
        raise InputError(f"`precision` is {precision}; give a share between 0 and 1, such as 1e-5.")
    if time_limit is not None and not time_limit > 0:
        raise InputError(f"The time limit is {time_limit}; give a number of seconds above 0.")
    if not 0 <= switch_cost < math.inf:
        raise InputError(f"`switch_cost` is {switch_cost}; give a finite cost, 0 or more.")
    if isinstance(seed, int) and seed < 0:
        raise InputError(f"`seed` is {seed}; give a whole number, 0 or more.")
    if limits is not None:
        limits.require_labels(model.observations, model.treatments)
    if time_limit is not None:
        compile_kernels(method, time_limit=True)
    budget = Budget(math.inf if method == "exact" and time_limit is None else time_limit)
    problem = Problem(model, budget, limits, float(switch_cost))
    _require_solvable(problem, horizon)

    if method == "exact":
        try:
            if horizon is None:
                return exact.solve_infinite(problem, precision)
            return exact.solve_finite(problem, horizon, precision)
        except OutOfBudget:
            message = f"No exact solution within {time_limit:g} s; this policy is point-based."
            warnings.warn(message, stacklevel=2)
            problem = replace(problem, budget=budget.remainder())
    rng = np.random.default_rng(seed)
    if horizon is None:
        return perpetual.solve_infinite(problem, precision, rng)
    return pointbased.solve_finite(problem, horizon, precision, rng)


@cache
def compile_kernels(method: Method, *, time_limit: bool) -> None:
    """Compile or load all that a method may run, so that no clock counts it."""
    noisy = np.array([[0.8, 0.2], [0.3, 0.7]])
    toy = Pomdp.from_arrays([noisy, np.eye(2)], noisy, np.eye(2), discount=0.5)
    solve(toy, 3, method=method)
    if method == "exact" and time_limit:
        solve(toy, 3)


def _require_solvable(problem: Problem, horizon: int | None) -> None:
    model = problem.model
    if horizon is not None:
        require_horizon(horizon)
        POMDP_PLAN_CELLS.check(horizon * model.reward.size, "The plan needs", "Shorten it.")
    elif max(model.discount, problem.carry[1]) > 1 - 1e-7:
        raise InputError(
            f"With a discount of {model.discount:.9g} the rewards add up without end. "
            "Give a horizon, or a smaller discount."
        )
    if max(abs(model.reward).max(), abs(model.terminal).max(), problem.switch_cost) > 1e100:
        raise InputError("Rewards beyond 1e100 would overflow. Give them in larger units.")
