"""The EM loop: many starts climb side by side, and each stops in its own time."""

import os
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Literal, Protocol, Self

import numpy as np

from treatwise.core.arrays import Floats, Ints
from treatwise.core.draws import Draws
from treatwise.core.records import Records
from treatwise.inference.counts import expected_counts
from treatwise.inference.maximisation import PseudoCounts, maximise
from treatwise.inference.structure import Structure

type Ending = Literal["tolerance", "max_iter", "objective fell"]

BATCH_SIZE = 20_000_000
"""About how many numbers the starts that climb together may hold."""


class Starts(Protocol):
    """Parameters with a leading axis of starts, such as `Draws`."""

    def __len__(self) -> int: ...
    def __getitem__(self, starts: Ints) -> Self: ...


@dataclass(frozen=True, eq=False)
class Run[P]:
    """Where one start ended. `objective` holds the start's own, then one for each iteration."""

    parameters: P
    log_likelihood: float
    objective: list[float]
    ending: Ending

    def warn_unless_converged(self) -> None:
        from sklearn.exceptions import ConvergenceWarning

        reasons = {
            "max_iter": f"was still improving after {len(self.objective) - 1} iterations; "
            "raise max_iter",
            "objective fell": "stopped because its objective fell; the fit may be degenerate",
        }
        if self.ending in reasons:
            warnings.warn(f"EM {reasons[self.ending]}.", ConvergenceWarning, stacklevel=4)


def climb[P: Starts](
    step: Callable[[P, Ints], tuple[P, Floats, Floats]], starts: P, max_iter: int, tolerance: float
) -> list[Run[P]]:
    """Iterate each start until its objective gains less than `tolerance`.

    `step` takes the parameters still climbing and their numbers. It returns improved ones, and the
    log-likelihood and objective of those that it was given.
    """
    runs: dict[int, Run[P]] = {}
    history: list[list[float]] = [[] for _ in range(len(starts))]
    current, numbers = starts, np.arange(len(starts))
    for iteration in range(max_iter + 1):
        improved, log_likelihoods, objectives = step(current, numbers)
        going = []
        for place, (number, objective) in enumerate(
            zip(numbers.tolist(), objectives.tolist(), strict=True)
        ):
            gain = objective - history[number][-1] if iteration else np.inf
            history[number].append(objective)
            if gain >= tolerance and iteration < max_iter:
                going.append(place)
                continue
            ending: Ending = "max_iter" if gain >= tolerance else "tolerance"
            if not gain > -1e-9 * abs(objective) - 1e-9:
                ending = "objective fell"
            parameters = current[np.array([place])]
            runs[number] = Run(parameters, float(log_likelihoods[place]), history[number], ending)
        if not going:
            break
        current = improved if len(going) == len(numbers) else improved[np.array(going)]
        numbers = numbers[going]
    return [runs[number] for number in range(len(starts))]


def best_of[P](runs: list[Run[P]]) -> Run[P]:
    """The highest run. One that broke down never wins."""
    return max(runs, key=lambda run: np.nan_to_num(run.objective[-1], nan=-np.inf))


def n_near_best[P](runs: list[Run[P]]) -> int:
    """How many runs came within 0.01 of the highest."""
    highest = best_of(runs).objective[-1]
    return sum(run.objective[-1] > highest - 0.01 for run in runs)


def climb_classes(
    structure: Structure,
    records: Records,
    starts: Draws,
    pseudo: PseudoCounts,
    *,
    max_iter: int,
    tol: float,
    included: Floats | None = None,
) -> list[Run[Draws]]:
    """Run latent-class EM from each start, on all cores. `tol` is the gain per patient.

    included  (patient, start): 1 for the patients that each start is fitted to; by default, all
    """

    def climb_batch(batch: Ints) -> list[Run[Draws]]:
        def step(draws: Draws, numbers: Ints) -> tuple[Draws, Floats, Floats]:
            fitted = None if included is None else included[:, batch[numbers]]
            counts, log_likelihood = expected_counts(records, draws, fitted)
            objective = log_likelihood + pseudo.log_prior(structure, draws)
            return maximise(structure, records, counts, pseudo), log_likelihood, objective

        return climb(step, starts[batch], max_iter, tol * len(records))

    size = starts.weight.size * (len(records) + records.design.shape[1] * starts.start.shape[-1])
    # Threads only pay once the arithmetic outweighs the interpreter.
    n_threads = (os.cpu_count() or 1) if starts.weight.size * len(records) > 100_000 else 1
    n_batches = min(max(-(-size // BATCH_SIZE), n_threads), len(starts))
    batches = np.array_split(np.arange(len(starts)), n_batches)
    if n_batches == 1:
        return climb_batch(batches[0])
    with ThreadPoolExecutor(n_threads) as pool:
        return [run for runs in pool.map(climb_batch, batches) for run in runs]
