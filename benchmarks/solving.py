"""The POMDP solvers beside pomdp-solve and SARSOP, and the Dirichlet quantile beside SciPy.

    python benchmarks/solving.py FOLDER [exact] [horizon] [infinite] [quantile]

FOLDER holds ``models/``, ``reference.tsv`` and ``horizon24.tsv``. If POMDP_SOLVE or SARSOP names
that peer's program, it runs beside each of our solves. Otherwise its recorded results are used,
with the times scaled by a yardstick. Times are CPU seconds on one thread, for solving only. Every
value is found afresh from the returned graph. The exit status is 1 if a target is missed.
"""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import argparse
import csv
import resource
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
from scipy import integrate, optimize, sparse

from treatwise.core.arrays import Floats
from treatwise.robust.policy import Policy
from treatwise.robust.pomdp import Pomdp
from treatwise.robust.pomdp_reader import read_pomdp
from treatwise.robust.problem import Budget
from treatwise.robust.quantiles import dirichlet_quantiles
from treatwise.robust.solving import compile_kernels, solve

RECORDED_YARDSTICK = 0.15
SARSOP_SECONDS = 10


def timed[T](work: Callable[[], T], runs: int = 1) -> tuple[T, float]:
    times = []
    for _ in range(runs):
        began = time.process_time()
        result = work()
        times.append(time.process_time() - began)
    return result, min(times)


@cache
def slowness() -> float:
    """How long this machine takes, against the one where the peers were recorded."""
    rng = np.random.default_rng(0)
    matrix, vector = rng.standard_normal((300, 300)), rng.standard_normal(300)
    _, seconds = timed(lambda: [np.linalg.solve(matrix, vector) for _ in range(200)], 3)
    return seconds / RECORDED_YARDSTICK


def run_peer(*command: object) -> tuple[str, float]:
    def used() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    with tempfile.TemporaryDirectory() as scratch:
        before = used()
        done = subprocess.run(
            list(map(str, command)), cwd=scratch, capture_output=True, text=True, check=True
        )
        return done.stdout, used() - before


def pomdp_solve_seconds(path: Path, horizon: int, recorded: str, *options: str) -> float:
    if not (program := os.environ.get("POMDP_SOLVE")):
        return float(recorded) * slowness()

    def seconds(steps: int) -> float:
        command = ("-pomdp", path, "-method", "incprune", "-horizon", steps, "-o", "out", *options)
        return min(run_peer(program, *command)[1] for _ in range(2))

    # One step costs next to nothing, so that run stands for starting up and reading the file.
    return seconds(horizon) - seconds(1)


def sarsop_result(path: Path, recorded: str) -> tuple[float, float]:
    """SARSOP's lower bound when it stops, and the seconds that it took."""
    if not (program := os.environ.get("SARSOP")):
        return float(recorded), SARSOP_SECONDS * slowness()
    output, seconds = run_peer(program, "--precision", 0.001, "--timeout", SARSOP_SECONDS, path)
    rows = [words for words in map(str.split, output.splitlines()) if len(words) == 8]
    lower = [float(words[3]) for words in rows if words[1].isdigit()][-1]
    return lower, min(seconds, SARSOP_SECONDS)


def earned(policy: Policy, model: Pomdp) -> float:
    """The return from the start, by pushing probability forwards through the graph.

    Only the graph is used, none of the solver's vectors or code.
    """
    policy = replace(policy, roots=policy.first_node(model.start)).trimmed()
    mass = np.zeros((len(policy), len(model.states)))
    mass[policy.roots[0]] = model.start
    moves = [sparse.csr_array(matrix) for matrix in model.transition]
    # A last row collects the patients who have reached the end.
    gather = []
    for treatment, emission in enumerate(model.emission):
        nodes = np.flatnonzero(policy.treatment == treatment)
        seen, state = np.nonzero(emission.T)
        rows = policy.successor[nodes][:, seen] % (len(policy) + 1) * mass.shape[1] + state
        columns = np.arange(len(nodes))[:, None] * mass.shape[1] + state
        chances = np.tile(emission[state, seen], len(nodes))
        shape = (mass.size + mass.shape[1], len(nodes) * mass.shape[1])
        gather.append((nodes, sparse.csr_array((chances, (rows.ravel(), columns.ravel())), shape)))
    total, reward = 0.0, model.reward[policy.treatment]
    while mass.sum() > 1e-9:
        total += np.vdot(mass, reward)
        after = model.discount * sum(
            routes @ (mass[nodes] @ matrix).ravel()
            for matrix, (nodes, routes) in zip(moves, gather, strict=True)
        ).reshape(-1, mass.shape[1])
        total += after[-1] @ model.terminal
        shrinkage = after[:-1].sum() / mass.sum()
        if abs(after[:-1] - shrinkage * mass).sum() < 1e-11 * mass.sum():
            # The distribution has stopped changing, so the rest is a geometric series.
            return total + np.vdot(after[:-1], reward) / (1 - shrinkage)
        mass = after[:-1]
    return total


def checked_value(policy: Policy, model: Pomdp) -> float:
    value = earned(policy, model)
    if abs(value - policy.value()) > 1e-6 * max(1, abs(value)):
        raise SystemExit(f"A policy claims {policy.value()}, but earns {value}.")
    return value


def models(folder: Path, table: str) -> Iterator[tuple[Path, dict[str, str]]]:
    with (folder / table).open() as file:
        for row in csv.DictReader(file, delimiter="\t"):
            yield folder / "models" / row["model"], row


def exact(folder: Path) -> bool:
    print("model, horizon, pomdp-solve s, treatwise s, ratio, error in the value")
    ratios, errors = [], []
    for path, row in models(folder, "reference.tsv"):
        if float(row["cpu_s"]) < 0.2:
            continue
        model, horizon, expected = read_pomdp(path), int(row["horizon"]), float(row["value"])
        peer = pomdp_solve_seconds(path, horizon, row["cpu_s"])
        policy, ours = timed(partial(solve, model, horizon, method="exact"), 2)
        ratios.append(peer / ours)
        errors.append(abs(checked_value(policy, model) - expected) / max(1, abs(expected)))
        print(
            f"{path.stem:32}{horizon:3} {peer:7.3f} {ours:7.4f} {ratios[-1]:6.1f} {errors[-1]:.0e}"
        )
    mean = statistics.geometric_mean(ratios)
    print(f"Geometric mean {mean:.1f}x (target 10x); least {min(ratios):.1f}x (target 1x).")
    return mean >= 10 and min(ratios) >= 1 and max(errors) <= 1e-6


def horizon(folder: Path) -> bool:
    print("model, short of the reference, gap to our bound, treatwise s, pomdp-solve s, ratio")
    ratios, shortfalls = [], []
    for path, row in models(folder, "horizon24.tsv"):
        model = read_pomdp(path)
        policy, ours = timed(partial(solve, model, 24), 2)
        value = checked_value(policy, model)
        shortfalls.append(float(row["lower"]) - value)
        line = f"{path.stem:32}{shortfalls[-1]:6.2f} {policy.upper - value:6.0f} {ours:7.4f}"
        if row["loose_status"] == "finished" and float(row["loose_cpu_s"]) > 0.05:
            peer = pomdp_solve_seconds(path, 24, row["loose_cpu_s"], "-epsilon", "1")
            ratios.append(peer / ours)
            line += f" {peer:7.3f} {ratios[-1]:6.1f}"
        print(line)
    print(
        f"Worst shortfall {max(shortfalls):.2f} (target 2); least {min(ratios):.1f}x (target 5x)."
    )
    return max(shortfalls) <= 2 and min(ratios) >= 5


def infinite(folder: Path) -> bool:
    print("model, SARSOP's lower bound, its s, our value, our upper bound, our s, nodes")
    met = []
    for path, row in models(folder, "reference.tsv"):
        if row["sarsop_status"] != "timeout":
            continue
        model, (lower, peer) = read_pomdp(path), sarsop_result(path, row["sarsop_lower"])
        policy, ours = timed(partial(solve, model, time_limit=0.48 * peer))
        value = checked_value(policy, model)
        met.append(value >= lower - 1e-3 * abs(lower) and ours <= peer / 2)
        print(
            f"{path.stem:32}{lower:12.7g} {peer:5.1f} {value:12.7g} {policy.upper:12.7g}"
            f" {ours:6.3f} {len(policy):6}{'' if met[-1] else '  missed'}",
            flush=True,
        )
    print(f"Its bound less 0.1%, in half its time, on {sum(met)} of {len(met)} (target 9 in 10).")
    return sum(met) >= 0.9 * len(met)


def quantile_by_quadrature(values: Floats, concentration: Floats, level: float) -> float:
    def excess(x: float) -> float:
        def imhof(u: float) -> float:
            slant = (values - x) * u
            fading = np.exp(-concentration @ np.log1p(slant**2) / 2)
            return np.sin(concentration @ np.arctan(slant)) * fading / u

        return 0.5 - integrate.quad(imhof, 0, np.inf, epsabs=1e-10, epsrel=1e-10)[0] / np.pi - level

    margin = 1e-3 * np.ptp(values)
    return optimize.brentq(excess, values.min() + margin, values.max() - margin, xtol=1e-10)


def quantile(_: Path) -> bool:
    print("categories, SciPy ms, treatwise microseconds in a batch and alone, ratio, difference")
    rng, met = np.random.default_rng(0), []
    for size in (3, 5, 10):
        values, concentration = rng.random((50, size)), rng.uniform(1, 10, (50, size))
        rows = list(zip(values, concentration, strict=True))
        expected, peer = timed(lambda rows=rows: [quantile_by_quadrature(*r, 0.1) for r in rows])
        found, ours = timed(partial(dirichlet_quantiles, values, concentration, 0.1), 5)
        _, alone = timed(lambda rows=rows: [dirichlet_quantiles(*r, 0.1) for r in rows], 3)
        error = abs(found - expected).max()
        met.append(peer / ours >= 500 and error <= 1e-9)
        print(
            f"{size:3} {peer * 20:6.1f} {ours * 2e4:6.1f} {alone * 2e4:6.1f}"
            f" {peer / ours:6.0f} {error:.0e}"
        )
    print("Target 500x, to 1e-9.")
    return all(met)


def main() -> int:
    parts = {part.__name__: part for part in (exact, horizon, infinite, quantile)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", choices=parts)
    arguments = parser.parse_args()
    Budget.clock = time.process_time  # so that a busy machine does not shorten the time limit
    compile_kernels("exact", time_limit=True)
    print(f"The yardstick takes {slowness() * RECORDED_YARDSTICK:.3f} s.")
    missed = False
    for name in arguments.parts or parts:
        print(f"\n{name.upper()}")
        missed |= not parts[name](arguments.folder.absolute())
    return int(missed)


if __name__ == "__main__":
    raise SystemExit(main())
