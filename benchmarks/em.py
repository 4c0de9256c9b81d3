"""CPU time per EM iteration beside dynamax, from the same start to the same log-likelihood.

    TREATWISE_PEER_PYTHON=path/to/python python benchmarks/em.py

That interpreter needs dynamax. Each side runs on one thread, and takes its best of three timings
for each seed. The exit status is 1 if the median ratio misses the target.
"""

import json
import os
import subprocess
import sys
import time
import timeit
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import workloads
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from treatwise import BaumWelch, Cohort, Draws

TARGET = 5.0
SEEDS = range(5)
ITERATIONS = {"W1": (10, 500), "W1L": (2, 20)}
"""How many both sides make before they are compared, and how many of ours are timed."""


def ours(workload: str, seed: int) -> dict[str, float]:
    cohort = Cohort.from_arrays(workloads.hmm_cohort(workload, seed).symbols)
    start = Draws(
        states=cohort.states,
        bands=cohort.states,
        treatments=cohort.treatments,
        weight=np.ones((1, 1)),
        start=workloads.EM_START[None, None],
        transition=workloads.EM_TRANSITION[None, None, None],
        emission=workloads.EM_EMISSION[None, None],
    )

    def fit(iterations: int) -> BaumWelch:
        return BaumWelch(smoothing=0, max_iter=iterations, tol=-np.inf).fit(cohort, start=start)

    def seconds(iterations: int) -> float:
        return min(
            timeit.repeat(lambda: fit(iterations), timer=time.process_time, number=1, repeat=3)
        )

    compared, timed = ITERATIONS[workload]
    log_likelihood, set_up = fit(compared).log_likelihood_, seconds(0)
    iteration = (seconds(timed) - set_up) / timed
    return {"iteration": iteration, "set_up": set_up, "log_likelihood": log_likelihood}


def theirs(workload: str, seed: int) -> dict[str, float]:
    python = os.environ.get("TREATWISE_PEER_PYTHON", sys.executable)
    script = Path(__file__).with_name("dynamax_em.py")
    command = [python, str(script), workload, str(seed), str(ITERATIONS[workload][0])]
    return json.loads(subprocess.check_output(command, env=os.environ | workloads.ONE_THREAD))


def side_by_side(workload: str, seed: int) -> dict[str, str | float]:
    peer, own = theirs(workload, seed), ours(workload, seed)
    np.testing.assert_allclose(own["log_likelihood"], peer["log_likelihood"], rtol=1e-10)
    return {
        "workload": workload,
        "treatwise ms": 1e3 * own["iteration"],
        "dynamax ms": 1e3 * peer["iteration"],
        "ratio": peer["iteration"] / own["iteration"],
        "treatwise set-up ms": 1e3 * own["set_up"],
        "dynamax set-up ms": 1e3 * peer["set_up"],
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore", ConvergenceWarning)
    with threadpool_limits(1):
        runs = pd.DataFrame([side_by_side(name, seed) for name in ITERATIONS for seed in SEEDS])
    medians = runs.groupby("workload").median()
    print(runs.round(3).to_string(), f"\nMedians; the target ratio is {TARGET:g}", sep="\n")
    print(medians.round(3).to_string())
    sys.exit(int(medians["ratio"].min() < TARGET))
