"""Time and peak memory of building a cohort from a large file, beside merely reading that file.

    python benchmarks/reading.py --patients 1000000

The table is simulated: 24 visits for each patient, with text identifiers, dates and covariates.
Each measurement runs in a process of its own, so that the peaks are its own.
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

from treatwise.core.building import load_cohort
from treatwise.core.study import Study
from treatwise.core.writing import write_csv

VISITS = 24
STUDY = {
    "states": {"names": ["well", "mild", "severe"], "cuts": [5, 10]},
    "decision": {"horizon": VISITS, "steps_per_year": 52, "utility": [0.9, 0.7, 0.5]},
}
LAYOUT = {
    "patient": "id",
    "time": "date",
    "step": 7,
    "outcome": "score",
    "treatment": "drug",
    "covariates": ["age", "sex"],
}


def write_tables(folder: Path, n_patients: int) -> None:
    rng = np.random.default_rng(0)
    patient = np.repeat(np.arange(n_patients), VISITS)
    day = rng.integers(700, size=n_patients)[patient] + 7 * np.tile(np.arange(VISITS), n_patients)
    dates = pd.date_range("2020-01-01", periods=day.max() + 1).strftime("%Y-%m-%d")
    named = pd.Categorical.from_codes
    frame = pd.DataFrame(
        {
            "id": named(patient, [f"P{number}" for number in range(n_patients)]),
            "date": named(day, dates),
            "score": np.where(rng.random(len(day)) < 0.1, np.nan, rng.integers(28, size=len(day))),
            "drug": named(rng.integers(3, size=len(day)), ["sertraline", "bupropion", "none"]),
            "age": rng.integers(18, 90, size=n_patients)[patient],
            "sex": named(rng.integers(2, size=n_patients)[patient], ["F", "M"]),
        }
    )
    write_csv(frame, folder / "visits.csv")
    write_csv(frame.sample(frac=1, random_state=0), folder / "shuffled.csv")
    frame.astype({"id": "string"}).to_parquet(folder / "visits.parquet")


def measure(path: Path, whole_cohort: bool) -> tuple[float, float]:
    """CPU seconds, and the peak in GB."""
    start = time.process_time()
    if whole_cohort:
        load_cohort(Study.checked(STUDY | {"data": LAYOUT | {"file": str(path)}}))
    else:
        (pd.read_csv if path.suffix == ".csv" else pd.read_parquet)(path)
    return time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--patients", type=int, default=100_000)
    n_patients = parser.parse_args().patients
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool,
    ):
        pool.submit(write_tables, Path(folder), n_patients).result()
        print("| file | cohort, CPU s | peak GB | pandas reading alone, CPU s | peak GB |")
        for name in ("visits.csv", "shuffled.csv", "visits.parquet"):
            ours, theirs = (
                pool.submit(measure, Path(folder, name), whole).result() for whole in (True, False)
            )
            figures = " | ".join(f"{figure:.1f}" for figure in (*ours, *theirs))
            print(f"| {name} | {figures} |")


if __name__ == "__main__":
    main()
