"""Simulation studies: worlds by sample sizes by methods, on one machine or a Dask cluster."""

import json
import runpy
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import islice, product
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from treatwise.core.errors import InputError
from treatwise.core.files import reading
from treatwise.core.progress import track
from treatwise.studies.journal import Journal, fingerprint

type Rows = Mapping[str, Any] | Iterable[Mapping[str, Any]] | pd.DataFrame
type World = Callable[[int, np.random.Generator], Any]
type Method = Callable[[Any, np.random.Generator], Rows]

# A scheduler slows down when it holds very many tasks, so it is fed as they finish.
_SUBMITTED_AT_ONCE = 2000
# What the journal calls the settings behind a cell.
_SEED, _WORLD, _METHOD = "the seed", "world {!r}".format, "method {!r}".format


class Cell(NamedTuple):
    """One method on one simulated trial. These are the first columns of the results."""

    world: str
    size: int
    replicate: int
    method: str


type _Task = tuple[Cell, World, Method, int]
type _Finished = Generator[tuple[Cell, str]]


@dataclass(frozen=True)
class SimulationStudy:
    """Every method, on `replicates` trials of every size from every kind of world.

    Parameters
    ----------
    worlds
        By name, ``world(size, rng)``. It returns whatever the methods need, usually the truth and
        a cohort. `rng` depends only on the seed, the world's name and the replicate, so all
        methods see the same trial, and a truth that is drawn first is the same at every size.
    sizes
        Numbers of patients.
    methods
        By name, ``method(trial, rng)``. It returns a row (a dict of numbers, text and booleans),
        several rows, or a DataFrame. `rng` is the cell's own.
    """

    worlds: Mapping[str, World]
    sizes: Sequence[int]
    methods: Mapping[str, Method]
    replicates: int = 1
    seed: int = 0

    def __post_init__(self) -> None:
        if not (self.worlds and len(self.sizes) and self.methods and self.replicates >= 1):
            raise InputError("A study needs at least one world, size, method and replicate.")
        if len(set(self.sizes)) < len(self.sizes) or any(n < 1 or n % 1 for n in self.sizes):
            raise InputError(f"Sizes must be distinct positive whole numbers, not {self.sizes}.")
        if not all(isinstance(name, str) for name in (*self.worlds, *self.methods)):
            raise InputError("Name each world and method with text.")
        if self.seed < 0:
            raise InputError(f"The seed must be 0 or more, not {self.seed}.")

    @property
    def cells(self) -> list[Cell]:
        grid = product(self.worlds, map(int, self.sizes), range(self.replicates), self.methods)
        return [Cell(*place) for place in grid]

    def run(
        self, folder: str | Path | None = None, *, jobs: int = 1, scheduler: str | None = None
    ) -> pd.DataFrame:
        """Run the cells that are still to do, and return the rows of all of them.

        Parameters
        ----------
        folder
            Where each cell is kept as it finishes, so that a later call resumes. Worlds, sizes,
            methods and replicates may be added between calls; a changed one is refused.
        jobs
            Processes on this machine; -1 for one per core.
        scheduler
            The address of a Dask scheduler, to run there instead.
        """
        if jobs == 0:
            raise InputError("jobs must be at least 1, or -1 for one per core.")
        with closing(Journal(folder, self._settings())) as journal:
            done = journal.cells()
            # Replicate by replicate, so that a study stopped early is a smaller, balanced one.
            to_do = sorted((c for c in self.cells if c not in done), key=lambda c: c.replicate)
            tasks = [(c, self.worlds[c.world], self.methods[c.method], self.seed) for c in to_do]
            if tasks:
                finished = _on_cluster(tasks, scheduler) if scheduler else _here(tasks, jobs)
                with closing(finished):
                    for cell, rows in track(finished, "Simulating", len(tasks)):
                        journal.record(
                            cell, rows, [_SEED, _WORLD(cell.world), _METHOD(cell.method)]
                        )
                        done[cell] = rows
        return self._table(done)

    def finished(self, folder: str | Path) -> pd.DataFrame:
        """The rows of the cells finished so far. It is safe to call while the study runs."""
        with closing(Journal(folder, self._settings())) as journal:
            return self._table(journal.cells())

    def _settings(self) -> dict[str, str]:
        return {
            _SEED: str(self.seed),
            **{_WORLD(name): fingerprint(world) for name, world in self.worlds.items()},
            **{_METHOD(name): fingerprint(method) for name, method in self.methods.items()},
        }

    def _table(self, done: Mapping[tuple, str]) -> pd.DataFrame:
        rows = [
            cell._asdict() | row for cell in self.cells for row in json.loads(done.get(cell, "[]"))
        ]
        return pd.DataFrame(rows, columns=None if rows else Cell._fields)


def read_simulation(script: Path) -> SimulationStudy:
    """Run a Python file, and take the `study` that it defines."""
    with reading(script):
        # The module is not kept, so workers are sent its functions and need not import it.
        names = runpy.run_path(str(script))
    if not isinstance(names.get("study"), SimulationStudy):
        raise InputError(f"{script} must set `study` to a `treatwise.SimulationStudy`.")
    return names["study"]


def _run_cell(task: _Task) -> tuple[Cell, str]:
    cell, world, method, seed = task
    try:
        # The order of a threaded sum, and so its last digits, depends on the number of threads.
        with threadpool_limits(1):
            trial = world(cell.size, _stream(seed, cell.world, cell.replicate))
            return cell, _as_json(method(trial, _stream(seed, *cell)))
    except Exception as error:
        error.add_note(f"Raised in {cell}.")
        raise


def _stream(seed: int, *names: str | int) -> np.random.Generator:
    """Randomness keyed by names, not positions: adding to a study changes no other cell."""
    key = tuple(json.dumps(names).encode())
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))


def _as_json(result: Rows) -> str:
    if isinstance(result, pd.DataFrame):
        named_index = any(name is not None for name in result.index.names)
        rows = result.reset_index(drop=not named_index).to_dict("records")
    elif isinstance(result, Iterable) and not isinstance(result, Mapping):
        rows = list(result)
    else:
        rows = [result]
    if not all(isinstance(row, Mapping) for row in rows):
        raise InputError("A method must return a dict, a list of dicts or a DataFrame.")
    if taken := sorted({name for row in rows for name in row} & set(Cell._fields)):
        raise InputError(f"A method returned {taken[0]!r}, which names a cell. Use another name.")
    return json.dumps([{name: _plain(name, row[name]) for name in row} for row in rows])


def _plain(name: str, value: Any) -> float | str | None:
    plain = value.item() if getattr(value, "ndim", None) == 0 else value
    if not isinstance(plain, int | float | str | None):
        raise InputError(
            f"A method returned {type(value).__name__} as {name!r}. Return one number or text in "
            "each column, in several rows if need be."
        )
    return plain


def _here(tasks: list[_Task], jobs: int) -> _Finished:
    # In batches, a finished cell would wait for its neighbours, and be lost with them.
    parallel = joblib.Parallel(jobs, return_as="generator_unordered", batch_size=1)
    yield from parallel(joblib.delayed(_run_cell)(task) for task in tasks)


def _on_cluster(tasks: list[_Task], scheduler: str) -> _Finished:
    """Each task carries its own inputs, so the scheduler can repeat it if its worker dies."""
    try:
        from distributed import Client, as_completed
    except ImportError:
        raise InputError("A scheduler needs Dask: pip install 'treatwise[cluster]'.") from None
    try:
        client = Client(scheduler, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {scheduler}: {error}") from None
    with client:
        submissions = (client.submit(_Sealed(task), pure=False) for task in tasks)
        running = as_completed(islice(submissions, _SUBMITTED_AT_ONCE), loop=client.loop)
        for future in running:
            yield future.result()
            running.update(list(islice(submissions, 1)))


@dataclass(frozen=True)
class _Sealed:
    """A task as one callable, because Dask would search a tuple for tasks of its own."""

    task: _Task

    def __call__(self) -> tuple[Cell, str]:
        return _run_cell(self.task)
