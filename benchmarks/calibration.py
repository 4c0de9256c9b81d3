"""Hold the default analysis against simulated truth, in 700 worlds of seven kinds at four sizes.

    python benchmarks/calibration.py FOLDER [--seed N] [--replicates N] [--sizes N ...] [--short]

With --short each fit keeps a quarter of the default draws. It resumes from FOLDER if stopped.
The exit status is 1 if a target is missed, or its size was left out.
"""

import argparse
import sys

import pandas as pd

from treatwise.studies.calibration import calibration_study

REGRETS = ["regret", "plug_in_regret", "plug_in_short"]


def targets(rows: pd.DataFrame) -> dict[str, bool]:
    large = rows[rows["size"] >= 100]
    by_kind = large.groupby(["world", "size"]).mean(numeric_only=True)
    pooled = large.groupby("size").mean(numeric_only=True)
    regrets = rows.groupby("size")[["regret", "plug_in_regret"]].mean()
    ratio = regrets["regret"] / regrets["plug_in_regret"]
    winner = large[large["world"] == "one winner"]
    found = (winner["clear"] & (winner["leader"] == "treatment 2")).mean()
    gained = large.loc[large["world"] == "crossed", "personalise"].mean()
    three = rows[(rows["world"] == "three classes") & (rows["size"] == 2000)]
    short = ["advised_short", "adaptive_short"]
    return {
        "80% ranges cover 77 to 83% in each kind": by_kind["coverage"].between(0.77, 0.83).all(),
        "4 to 13% fall short, pooled": pooled[short].stack().between(0.04, 0.13).all(),
        "at most 18% fall short in any kind": (by_kind[short] <= 0.18).all(axis=None),
        "regret 25% below the plug-in's at 60": ratio.get(60, 1) <= 0.75,
        "regret no higher at 2,000": ratio.get(2000, 2) <= 1,
        "at most 10% false claims": (by_kind.loc["equal", ["clear", "personalise"]] <= 0.1).all(
            axis=None
        ),
        "a planted winner is found in 80%": found >= 0.8,
        "a planted gain is found in 80%": gained >= 0.8,
        "three classes are found in 90%": (three["classes"] == 3).mean() >= 0.9,
    }


def report(rows: pd.DataFrame) -> bool:
    rows = rows.reindex(columns=rows.columns.union(REGRETS, sort=False))
    measures = rows.drop(columns=["replicate", "method", "leader"])
    measures["plug_in_short"] = measures["plug_in_short"].astype(float)
    print(measures.groupby(["world", "size"]).mean().round(3).to_string())
    print(measures.drop(columns="world").groupby("size").mean().round(4).to_string())
    met = targets(rows)
    for target, reached in met.items():
        print("met   " if reached else "MISSED", target)
    return all(met.values())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    for option, default in {"seed": 0, "replicates": 100, "jobs": -1}.items():
        parser.add_argument(f"--{option}", type=int, default=default)
    parser.add_argument("--short", action="store_true")
    parser.add_argument("--sizes", type=int, nargs="+", default=[60, 100, 200, 2000])
    options = parser.parse_args()
    model = {"chains": 2, "draws": 250} if options.short else {}
    study = calibration_study(
        options.sizes, replicates=options.replicates, seed=options.seed, **model
    )
    sys.exit(not report(study.run(options.folder, jobs=options.jobs)))
