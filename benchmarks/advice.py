"""CPU time and peak memory to advise patients, as the table grows.

    python benchmarks/advice.py [PATIENTS ...]

The world has the shape of W3: 3 classes, 10 states, 10 treatments, 5 covariates and 24 visits.
Every patient is different, so none is merged. Kernels are compiled first.
"""

import resource
import sys
import time
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

import treatwise as tw
from treatwise.core.arrays import dirichlet


def main(sizes: list[int]) -> None:
    world = tw.random_world(3, 10, 10, n_features=5, seed=0)
    copies = world[np.zeros(2000, int)]
    rows = dirichlet(np.random.default_rng(0), 60 * copies.transition + 0.05)
    draws = replace(copies, transition=rows, serial=None)
    rewards = tw.Rewards(utility=np.linspace(1, 0.2, 10).tolist(), steps_per_year=12)
    policy = tw.plan(draws, rewards, horizon=24)
    tw.advise(policy, draws, rewards, tw.simulate(world, 1, 24, seed=0).cohort)

    print("patients   CPU s  microseconds each  peak GB so far")
    for size in sizes:
        patients = tw.simulate(world, size, 24, switching=0.05, seed=0).cohort
        began = time.process_time()
        tw.advise(policy, draws, rewards, patients)
        seconds = time.process_time() - began
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(f"{size:9,} {seconds:6.2f} {1e6 * seconds / size:18,.0f} {peak:15.2f}", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main([int(size) for size in sys.argv[1:]] or [1, 6552, 100_000, 1_000_000])
