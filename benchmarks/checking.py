"""CPU time and peak memory of the checks inside `analyze`.

    python benchmarks/checking.py [PATIENTS ...]

The cohorts are simulated at the shape of W3: 3 classes, 10 states, 10 treatments and 24 visits.
The draws come from EM and the paper's shortcut, since the checks cost the same for any draws.
"""

import sys
import time
import tracemalloc
from types import SimpleNamespace

import numpy as np
from threadpoolctl import threadpool_limits

import treatwise as tw
from treatwise.core.study import Study
from treatwise.studies.checks import check


def measure(n_patients: int) -> str:
    world = tw.random_world(3, 10, 10, n_features=5, likeness=30, seed=0)
    cohort = tw.simulate(world, n_patients, 24, switching=0.04, seed=0).cohort
    utility = np.linspace(1, 0.2, 10).tolist()
    study = Study.checked(
        {
            "data": {"file": "simulated.csv", "patient": "id", "time": "t", "outcome": "state"},
            "states": {"names": world.states},
            "decision": {"horizon": 24, "steps_per_year": 12, "utility": utility},
        }
    )
    draws = tw.LatentClassEM(3, tol=1e-4).fit(cohort, start=world).dirichlet_draws(cohort, 2000)
    decision = tw.decide(cohort, draws, study.rewards(), tw.Settings.of(study))
    fit, seconds = SimpleNamespace(study=study, draws=draws, described=draws), []
    for _ in range(3):
        began = time.process_time()
        check(fit, decision)
        seconds.append(time.process_time() - began)
    tracemalloc.start()
    check(fit, decision)
    peak = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    return f"{n_patients:>9,} patients: {min(seconds):.2f} CPU s, peak {peak:.0f} MB"


if __name__ == "__main__":
    with threadpool_limits(1):
        for size in sys.argv[1:] or [6552, 1_000_000]:
            print(measure(int(size)), flush=True)
