"""CPU time to plan and evaluate, and how near the plan comes to the best one.

    python benchmarks/planning.py

Times are the best of three, on one thread, with kernels compiled. The plan's quality is measured in
one known world beside the general solver's upper bound, which no policy can exceed.
"""

import time
import timeit
from dataclasses import replace

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import treatwise as tw
from treatwise.core.arrays import dirichlet
from treatwise.robust.uncertain import as_pomdps

DRAWS = 2000
PROBLEMS = {
    "2 classes, 3 states, 3 treatments, horizon 12": ((2, 3, 3), 300, 12),
    "3 classes, 10 states, 10 treatments, horizon 24": ((3, 10, 10), 6552, 24),
}


def rewards_for(world: tw.Draws) -> tw.Rewards:
    return tw.Rewards(utility=np.linspace(1, 0.2, len(world.states)).tolist(), steps_per_year=12)


def timings(shape: tuple[int, int, int], n_patients: int, horizon: int) -> dict[str, float]:
    world = tw.random_world(*shape, n_features=4, seed=0)
    cohort, rewards = (
        tw.simulate(world, n_patients, 24, switching=0.1, seed=0).cohort,
        rewards_for(world),
    )
    copies = world[np.zeros(DRAWS, int)]
    rows = dirichlet(np.random.default_rng(0), 60 * copies.transition + 0.05)
    draws = replace(copies, transition=rows, serial=None)
    policy = tw.plan(draws, rewards, horizon=horizon, cohort=cohort)
    jobs = {
        "plan": lambda: tw.plan(draws, rewards, horizon=horizon, cohort=cohort),
        "evaluate": lambda: tw.evaluate(policy, draws, rewards, cohort=cohort),
        "simplest_rule": lambda: tw.simplest_rule(policy, draws, rewards, cohort=cohort),
        "improve": lambda: tw.improve(policy, draws, rewards, cohort=cohort),
    }
    return {
        name: min(timeit.repeat(job, timer=time.process_time, number=1, repeat=3))
        for name, job in jobs.items()
    }


def quality(shape: tuple[int, int, int], horizon: int) -> dict[str, float]:
    """The share of the gain over one treatment that `plan` finds, of the solver's and at most."""
    world = tw.random_world(*shape, seed=0)
    rewards = rewards_for(world)
    (model,) = as_pomdps(world, rewards)
    found = bound = 0.0
    for band in np.eye(len(world.bands)):
        joint = model.start * np.tile(band, world.n_classes)
        solved = tw.solve(replace(model, start=joint / joint.sum()), horizon, time_limit=2)
        found, bound = found + joint.sum() * solved.value(), bound + joint.sum() * solved.upper
    planned = tw.evaluate(tw.plan(world, rewards, horizon=horizon), world, rewards).mean
    single = max(
        tw.evaluate(tw.fixed(world, name, horizon), world, rewards).mean
        for name in world.treatments
    )
    return {
        "of the solver's gain": (planned - single) / (found - single),
        "of the bound's": (planned - single) / (bound - single),
    }


if __name__ == "__main__":
    with threadpool_limits(1):
        results = {
            name: timings(shape, n_patients, horizon) | quality(shape, horizon)
            for name, (shape, n_patients, horizon) in PROBLEMS.items()
        }
    print(pd.DataFrame(results).round(3).to_string())
