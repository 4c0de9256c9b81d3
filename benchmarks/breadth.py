"""Every command and public function: first run and warm, small and large, with peak memory.

    python benchmarks/breadth.py

Small is 200 simulated patients of 8 visits, or a POMDP of 3 states; large is 5,000 of 12, or 20
states. Commands and functions each begin with empty caches and run in order, so a first run pays
for whatever nothing above it has compiled. A function's peak memory is what it adds to its
process, and needs Linux.
"""

import os
import re
import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from commands import TREATWISE, clinic, cost_of, write_study

import treatwise as tw

SIZES = {"small": (200, 8, 3), "large": (5_000, 12, 20)}
RUNS = {"first": "small", "warm": "small", "large": "large"}
COMMANDS = [
    "--help",
    "init {in}/scores.csv --out {out}.toml --outcome mood --best low --randomised no",
    "analyze {in}/study.toml --out {in}/results",
    "recommend {in}/results {in}/visits.csv --out {out}.csv",
    "demo --out {out}",
    "compare {in}/study.toml --out {out}",
    "solve {in}/model.pomdp --horizon 24",
    "subtypes {in}/scores.csv --patient patient --time day --score mood --score ideation "
    "--step 14 --out {in}/subtypes",
    "assign {in}/subtypes {in}/scores.csv --out {out}.csv",
    "experiment types --quick --out {out}",
]
# Each is run as written, so that the table shows the very call.
CALLS = """
cohort = Cohort.from_frame(frame, **layout)
simulate(random_world(seed=0), len(cohort), 12)
em = LatentClassEM(2, random_state=0).fit(cohort)
BaumWelch(random_state=0).fit(cohort)
pocm = CollaborativeEM(2, similarity=0.1, random_state=0).fit(cohort)
fine_tune(pocm, cohort, n_draws=100).posterior
state_probabilities(pocm, cohort)
most_likely_path(pocm, cohort)
posterior = sample(cohort, 2, cores=1)
stack([posterior.draws, em.draws], [1, 1])
with_derived_treatment(posterior.draws, "new", base="treatment 1", factor=0.8)
policy = plan(posterior, rewards, horizon=12)
evaluate(policy, posterior, rewards)
evaluate(observed_practice(posterior, cohort, 12), posterior, rewards)
best_sequence(posterior, rewards, horizon=12)
improve(policy, posterior, rewards)
frontier(posterior, rewards, horizon=12)
simplest_rule(policy, posterior, rewards)
plot_policy(flows(merged(policy), posterior)).svg()
forecast(policy, posterior, rewards, cohort)
advise(policy, posterior, rewards, cohort)
variance_split(policy, posterior, rewards, cohort[:200])
decide(cohort, posterior.draws, rewards, Settings(12)).table()
analysis = analyze(folder / "study.toml", quiet=True)
analysis.economics, analysis.information, analysis.tornado
analysis.save(folder / "saved")
saved = load(folder / "saved")
outlook(saved, cohort[:1])._repr_html_()
model = read_pomdp(folder / "model.pomdp")
write_pomdp(model, folder / "copy.pomdp")
solve(model, 24)
solve(model, 3, method="exact")
solve_intervals(IntervalPomdp.of(model, transition=0.05), 12)
solve_chance_constrained(DirichletPomdp.of(model, 50 * model.transition), 6)
subtypes(folder / "scores.csv", patient="patient", time="day", score="mood", step=14)
""".strip().splitlines()


def write_inputs(folder: Path, n_patients: int, n_visits: int, n_states: int) -> None:
    write_study(clinic(n_patients, n_visits), folder)
    tw.simulate_trajectories(n_patients).to_csv(folder / "scores.csv", index=False)
    world = tw.random_world(1, n_states, 3, hidden=True, likeness=30.0, seed=0)
    reward = np.linspace(1, 0, n_states) - np.array([[0.0], [0.02], [0.04]])
    model = tw.Pomdp.from_arrays(
        world.transition[0, 0], world.emission[0, 0], reward, discount=0.95
    )
    tw.write_pomdp(model, folder / "model.pomdp")


def time_commands(root: Path) -> Iterator[dict[str, object]]:
    for command in COMMANDS:
        name = command.split()[0]
        for run, size in RUNS.items():
            if run != "large" or "{in}" in command:
                paths = {"in": root / size, "out": root / f"{name}-{run}"}
                words = [word.format(**paths) for word in command.split()]
                seconds, peak, _ = cost_of([*TREATWISE, *words], root / "command caches")
                yield {"what": f"treatwise {name}", "run": run, "seconds": seconds, "GB": peak}


def peak_gb() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1e6


def time_calls(root: Path) -> None:
    """Print a line for each call. It runs in a process of its own, with empty caches."""
    warnings.simplefilter("ignore")
    names = {name: getattr(tw, name) for name in tw.__all__}
    for run, size in RUNS.items():
        names |= {
            "folder": root / size,
            "frame": pd.read_csv(root / size / "visits.csv"),
            "rewards": tw.Rewards(utility=[0.95, 0.6, 0.3], steps_per_year=12),
            "layout": {"patient": "patient", "time": "step", "outcome": "state"}
            | {"treatment": "treatment", "covariates": ["x1", "x2"]}
            | {"states": ["state 1", "state 2", "state 3"]},
        }
        for call in CALLS:
            Path("/proc/self/clear_refs").write_text("5")  # resets the peak
            began, held = sum(os.times()[:4]), peak_gb()
            exec(call, names)
            seconds, added = sum(os.times()[:4]) - began, peak_gb() - held
            print(re.sub(r"^\w+ = ", "", call), run, seconds, added, sep="\t", flush=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        for size, shape in SIZES.items():
            write_inputs(root / size, *shape)
        rows = pd.DataFrame(time_commands(root))
        lines = cost_of([sys.executable, __file__, root], root / "function caches").output
    calls = pd.DataFrame([line.split("\t") for line in lines.splitlines()], columns=rows.columns)
    rows = pd.concat([rows, calls.astype({"seconds": float, "GB": float})])
    print("| | First, s | Warm, s | Peak GB | Large, s | Peak GB |\n|---|--:|--:|--:|--:|--:|")
    for what, runs in rows.groupby("what", sort=False):
        by_run = runs.set_index("run").reindex(list(RUNS))
        cells = [by_run.loc["first", "seconds"], *by_run.iloc[1:][["seconds", "GB"]].values.flat]
        print(f"| `{what}` |", " | ".join(f"{cell:.2f}".replace("nan", "") for cell in cells), "|")


if __name__ == "__main__":
    time_calls(Path(sys.argv[1])) if sys.argv[1:] else main()
