"""What the benchmarks of whole commands share: simulated studies on disk, and a stopwatch."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import workloads

import treatwise as tw
from treatwise.core.covariates import Covariates, CovariateSchema

TREATWISE = [sys.executable, "-c", "import sys; from treatwise.cli import main; sys.exit(main())"]


class Cost(NamedTuple):
    cpu_seconds: float
    peak_gb: float
    output: str


def cost_of(command: Sequence[str | Path], caches: Path | None = None) -> Cost:
    """Run a command on one thread a process. With `caches`, it compiles into that folder."""
    environment = os.environ | workloads.ONE_THREAD
    if caches is not None:
        environment |= {
            "NUMBA_CACHE_DIR": str(caches / "numba"),
            "PYTENSOR_FLAGS": f"base_compiledir={caches / 'pytensor'}",
        }
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(status, command)
    return Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e6, output)


def w3() -> tw.Cohort:
    simulated = workloads.mdp_cohort()
    schema = CovariateSchema(tuple(f"x{number}" for number in range(1, 6)))
    covariates = Covariates.unknown(len(simulated.states), schema)
    covariates.numeric[:] = simulated.features
    given = simulated.actions[:, [*range(23), 22]]
    return tw.Cohort.from_arrays(simulated.states, given, covariates=covariates)


def clinic(n_patients: int, n_visits: int) -> tw.Cohort:
    """Two classes, three states, three treatments, two covariates; a tenth of visits missed."""
    world = tw.random_world(2, 3, 3, n_features=2, seed=11)
    cohort = tw.simulate(world, n_patients, n_visits, switching=0.1, missed=0.1, seed=0).cohort
    cohort.covariates.numeric.round(2, out=cohort.covariates.numeric)
    return cohort


def write_study(cohort: tw.Cohort, folder: Path, classes: int | str = "auto") -> Path:
    """Write visits.csv and a study file with costs, and return the path of the study."""
    folder.mkdir(parents=True, exist_ok=True)
    cohort.to_frame().to_csv(folder / "visits.csv", index=False)
    costs = ", ".join(f'"{name}" = {50 + 30 * n}' for n, name in enumerate(cohort.treatments))
    (folder / "study.toml").write_text(f"""
        [data]
        file = "visits.csv"
        patient = "patient"
        time = "step"
        outcome = "state"
        treatment = "treatment"
        covariates = {json.dumps(cohort.covariates.schema.numeric)}
        [states]
        names = {json.dumps(cohort.states)}
        [model]
        classes = {json.dumps(classes)}
        [decision]
        horizon = {cohort.lengths.max()}
        steps_per_year = 12
        utility = {np.linspace(0.95, 0.3, len(cohort.states)).round(2).tolist()}
        willingness_to_pay = 50000
        cost = {{ {costs} }}
    """)
    return folder / "study.toml"
