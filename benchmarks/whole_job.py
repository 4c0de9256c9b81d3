"""The whole of `treatwise analyze`: beside PyMC by hand on W3, and as the cohort grows.

    TREATWISE_PEER_PYTHON=path/to/python python benchmarks/whole_job.py peer
    python benchmarks/whole_job.py scale

The peer is charged only for compiling and sampling; we are charged for the whole process. The exit
status is 1 if a target is missed.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

from commands import TREATWISE, clinic, cost_of, w3, write_study


def beside_peer(folder: Path) -> bool:
    study, met = write_study(w3(), folder, classes=3), True
    python = os.environ.get("TREATWISE_PEER_PYTHON", sys.executable)
    script = Path(__file__).with_name("pymc_by_hand.py")
    for caches in ("empty", "warm"):
        peer = json.loads(cost_of([python, script, "W3"], folder / "peer").output)
        theirs = peer["compile_s"] + peer["sample_s"]
        ours = cost_of([*TREATWISE, "analyze", study, "--out", folder / caches], folder / "ours")
        ess = json.loads((folder / caches / "summary.json").read_text())["model"]["min_ess"]
        print(
            f"{caches} caches: {ours.cpu_seconds:.1f} s, {ours.peak_gb:.2f} GB and ESS {ess:.0f}, "
            f"against {theirs:.1f} s: {ours.cpu_seconds / theirs:.2f} (target 0.5)"
        )
        met &= ours.cpu_seconds <= theirs / 2 and ess >= 400
    return met


def as_the_cohort_grows(folder: Path) -> bool:
    costs = []
    for size in (1_000, 100_000, 1_000_000):  # the first only fills the caches
        here = folder / str(size)
        study = write_study(clinic(size, 24), here)
        analyze = cost_of([*TREATWISE, "analyze", study, "--out", here / "results"])
        advise = ["recommend", here / "results", here / "visits.csv", "--out", here / "advice.csv"]
        recommend = cost_of([*TREATWISE, *advise])
        costs.append([*analyze[:2], *recommend[:2]])
        print(
            size,
            "analyze {:.0f} s, {:.2f} GB; recommend {:.0f} s, {:.2f} GB".format(*costs[-1]),
            flush=True,
        )
    growth = [large / small for small, large in zip(*costs[1:], strict=True)]
    print("Ten times the patients cost", ", ".join(f"{ratio:.1f}x" for ratio in growth))
    return max(growth) <= 12 and costs[-1][1] < 8


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        check = {"peer": beside_peer, "scale": as_the_cohort_grows}[sys.argv[1]]
        sys.exit(not check(Path(scratch)))
