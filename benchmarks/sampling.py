"""Smallest effective sample size per CPU second, beside the best hand-written NUTS model.

    TREATWISE_PEER_PYTHON=path/to/python python benchmarks/sampling.py [WORKLOAD ...] [--seeds N]

That interpreter needs nutpie and NumPyro. Each side runs on one thread, with the same priors, and
is judged on the same quantities. Neither is charged for compiling, relabelling or diagnosing. We
are charged for all else in `sample`, EM starts included, and the whole call's figure is shown too.
The default prior is timed too, with every setting at its default.
The exit status is 1 if a median ratio misses its target.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import pandas as pd
import posterior as by_hand
import workloads
from commands import w3
from threadpoolctl import threadpool_limits

import treatwise as tw

TARGETS = {"W3": 50.0, "W2": 10.0, "W4": 3.0, "W1": 2.0}
PEERS = {
    "W1": ["numpyro_by_hand.py"],
    "W2": ["pymc_by_hand.py", "--tune", "400", "--draws", "1000"],
    "W3": ["pymc_by_hand.py"],
    "W4": ["numpyro_by_hand.py"],
}
MODELS: dict[str, dict[str, Any]] = {
    "W1": {"n_classes": 1, "hidden": True},
    "W2": {"n_classes": 3, "hidden": True, "membership": "mixed"},
    "W3": {"n_classes": 3},
    "W4": {"n_classes": 3, "hidden": True},
}
PEERS_PRIOR = tw.Prior(rows="flat", class_weight=1.0, concentration=0.3, standardise=False)
RUNS = {"W1": (1000, 16), "W2": (1000, 20), "W3": (2500, 1), "W4": (1000, 12)}
"""Draws in each of two chains, and sweeps per draw, with the peers' prior."""


def cohort_of(workload: str) -> tw.Cohort:
    return (
        w3() if workload == "W3" else tw.Cohort.from_arrays(workloads.hmm_cohort(workload).symbols)
    )


def ours(workload: str, **settings: Any) -> dict[str, float]:
    cohort = cohort_of(workload)
    tw.sample(cohort, **MODELS[workload], **settings | {"draws": 10, "thin": 1}, cores=1)
    began = time.process_time()
    fit = tw.sample(cohort, **MODELS[workload], **settings, cores=1)
    seconds = time.process_time() - began
    tw.Posterior.of(fit.problem, fit.trace)
    diagnosing = time.process_time() - began - seconds

    values = {name.removeprefix("feature_"): array for name, array in fit.trace.values.items()}
    front = values["transition"].shape[:2]
    if workload == "W3":
        values = {name: values[name] for name in ("weight", "mean", "sd", "transition")}
    else:
        values["transition"] = values["transition"].squeeze()
        values["start"] = fit.draws.start.mean(axis=1).reshape(*front, -1)
    nothing = values["transition"][:0]
    summary = by_hand.summarise(
        workload, values, values["transition"], nothing, seconds - diagnosing
    )
    return summary["population"] | {"seconds": seconds, "own_rhat": fit.convergence.max_rhat}


def theirs(workload: str, seed: int) -> dict[str, float]:
    script, *options = PEERS[workload]
    python = os.environ.get("TREATWISE_PEER_PYTHON", sys.executable)
    command = [python, str(Path(__file__).with_name(script)), workload, "--seed", str(seed)]
    output = subprocess.check_output([*command, *options], env=os.environ | workloads.ONE_THREAD)
    return json.loads(output)["population"]


def same_prior(workload: str, seed: int) -> dict[str, float]:
    draws, thin = RUNS[workload]
    first_state = "given" if workload == "W3" else "shared"
    settings = {"prior": PEERS_PRIOR, "first_state": first_state, "chains": 2}
    return ours(workload, **settings, draws=draws, thin=thin, seed=seed)


def side_by_side(workload: str, seed: int) -> dict[str, str | float]:
    peer, own = theirs(workload, seed), same_prior(workload, seed)
    row = {
        "workload": workload,
        "peer ESS/s": peer["min_ess_per_s"],
        "treatwise ESS/s": own["min_ess_per_s"],
        "whole call ESS/s": own["min_ess"] / own["seconds"],
        "ratio": own["min_ess_per_s"] / peer["min_ess_per_s"],
    }
    print(row, file=sys.stderr)
    return row


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(TARGETS))
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    with threadpool_limits(1):
        seeds = range(1, options.seeds + 1)
        runs = pd.DataFrame([side_by_side(w, seed) for w in options.workloads for seed in seeds])
        defaults = pd.DataFrame({workload: ours(workload) for workload in options.workloads}).T
    medians = runs.groupby("workload").median().assign(target=pd.Series(TARGETS))
    print("Medians, with the peers' priors", medians.round(1).to_string(), sep="\n")
    print("With all defaults", defaults.round(3).to_string(), sep="\n")
    sys.exit(int((medians["ratio"] < medians["target"]).any()))
