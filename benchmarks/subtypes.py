"""Speed of the smoother, cost of the whole command, and how often its claims are right.

    python benchmarks/subtypes.py smoothing
    python benchmarks/subtypes.py command --patients 100000
    python benchmarks/subtypes.py claims --replicates 20

Every cohort is simulated. Set OMP_NUM_THREADS=1, since the times are CPU times.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, RationalQuadratic
from sklearn.metrics import adjusted_rand_score

from treatwise.inference.lags import analyse_lags
from treatwise.inference.smoothing import GaussianSmoother, Kernel
from treatwise.inference.subtypes import CurveSubtypes
from treatwise.inference.trajectories import Trajectories
from treatwise.inference.trajectory_simulation import simulate_trajectories

GRID = 14.0 * np.arange(20)
SCORES = ("mood", "ideation")
SHAPES = {
    "five shapes": {},
    "five shapes, wide levels": {"spread": 3.0, "noise": 1.5},
    "five shapes, noisy and sparse": {"noise": 3.0, "visits": (6, 10)},
}
# Scores with no subtypes, from a patient's own level and slope, the visit's time, and noise.
CLOUDS = {
    "pure noise": lambda level, slope, time, noise: 12 + 4 * noise,
    "levels and slopes": lambda level, slope, time, noise: (
        18 + 3 * level + (5 * slope - 10) * time + 2 * noise
    ),
    "skewed, with a floor": lambda level, slope, time, noise: (
        (8 + 11 * level + 5 * noise).round().clip(0)
    ),
}


def records_of(table: pd.DataFrame, score: str) -> Trajectories:
    return Trajectories.from_visits(table.patient, table.day, table[score])


def one_by_one(records: Trajectories, kernel: Kernel) -> np.ndarray:
    covariance = ConstantKernel(kernel.variance) * RationalQuadratic(*kernel[1:3])
    results = []
    for begin, end in zip(records.offsets[:-1], records.offsets[1:], strict=True):
        peer = GaussianProcessRegressor(covariance, alpha=kernel.noise, optimizer=None)
        peer.fit(records.time[begin:end, None], records.score[begin:end])
        results.append(peer.predict(GRID[:, None], return_std=True))
    return np.swapaxes(results, 0, 1)


def together(records: Trajectories, kernel: Kernel) -> np.ndarray:
    return np.array(GaussianSmoother(GRID, kernel=kernel, mean=0).fit(records).predict(records))


def best_time(work: Callable[..., np.ndarray], *arguments: object) -> tuple[float, np.ndarray]:
    times = []
    for _ in range(3):
        start = time.process_time()
        result = work(*arguments)
        times.append(time.process_time() - start)
    return min(times), result


def smoothing() -> None:
    for n_patients in (610, 10_000):
        records = records_of(simulate_trajectories(n_patients), "mood")
        kernel = GaussianSmoother(GRID).fit(records).kernel_
        ours, curves = best_time(together, records, kernel)
        theirs, expected = best_time(one_by_one, records, kernel)
        print(
            f"{n_patients:>6} patients: treatwise {ours:.4f} s, scikit-learn {theirs:.3f} s, "
            f"{theirs / ours:.0f}x; largest difference {np.abs(curves - expected).max():.1e}"
        )


def command(n_patients: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        table = simulate_trajectories(n_patients)
        table.to_csv(Path(folder, "visits.csv"), index=False)
        options = "--patient patient --time day --score mood --score ideation --step 14 --out out"
        program = Path(sys.executable).with_name("treatwise")
        run = subprocess.Popen([program, "subtypes", "visits.csv", *options.split()], cwd=folder)
        usage = os.wait4(run.pid, 0)[2]
        found = pd.read_csv(Path(folder, "out", "patients.csv"))
    agreement = adjusted_rand_score(table.groupby("patient")["shape"].first(), found.subtype)
    print(
        f"{usage.ru_utime + usage.ru_stime:.1f} CPU s, peak {usage.ru_maxrss / 1e6:.2f} GB, "
        f"adjusted Rand index {agreement:.2f}"
    )


def simulated(world: str, seed: int) -> pd.DataFrame:
    table = simulate_trajectories(seed=seed, **SHAPES.get(world, {}))
    rng = np.random.default_rng([seed, 1])
    for score in SCORES if world in CLOUDS else ():
        level, slope = rng.normal(size=(2, table.patient.max() + 1))[:, table.patient]
        table[score] = CLOUDS[world](
            level, slope, table.day / GRID[-1], rng.normal(size=len(table))
        )
    return table


def trial(world: str, seed: int) -> dict[str, object]:
    table = simulated(world, seed)
    first, second = (records_of(table, score) for score in SCORES)
    smoothers = GaussianSmoother(GRID).fit(first), GaussianSmoother(GRID).fit(second)
    rng = np.random.default_rng(seed)
    curves, unrounded = map(smoothers[0].transform, (first, first.unrounded(rng)))
    subtypes = CurveSubtypes().fit(curves, unrounded=unrounded)
    lags = analyse_lags(smoothers, (first, second), rng)
    truth = table.groupby("patient")["shape"].first()
    return {
        "right count": subtypes.n_subtypes_ == (5 if world in SHAPES else 1),
        "right lead": lags.lead == (-2 if world in SHAPES else None),
        "own peak right": lags.by_lag["mean"].idxmax() == -2,
        "rand": adjusted_rand_score(truth, subtypes.labels_),
        "baseline rand": adjusted_rand_score(truth, subtypes.baseline_.labels_),
    }


def claims(worlds: list[str], replicates: int) -> None:
    for world in worlds:
        trials = pd.DataFrame([trial(world, seed) for seed in range(replicates)]).astype(float)
        print(world, trials.agg(["mean", "min"]).round(2).to_string(), sep="\n", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["smoothing", "command", "claims"])
    parser.add_argument("--patients", type=int, default=100_000)
    parser.add_argument("--replicates", type=int, default=20)
    parser.add_argument("--world", action="append", choices=[*SHAPES, *CLOUDS])
    chosen = parser.parse_args()
    if chosen.part == "smoothing":
        smoothing()
    elif chosen.part == "command":
        command(chosen.patients)
    else:
        claims(chosen.world or [*SHAPES, *CLOUDS], chosen.replicates)
