"""The commands for studying methods: solve a POMDP, compare models, and simulate."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

_SEVERAL = Parameter(consume_multiple=True)


def solve(
    model: Path,
    /,
    *,
    horizon: int | None = None,
    method: Literal["point", "exact"] = "point",
    time_limit: float | None = None,
    precision: float | None = None,
    seed: int = 0,
    out: Path | None = None,
    json: bool = False,
) -> None:
    """Solve a model in the .pomdp format.

    Parameters
    ----------
    model
        The .pomdp file.
    horizon
        The number of decisions. Without it they never end.
    method
        Plan for the beliefs that the start can reach, or exactly for every belief.
    time_limit
        Seconds to spend on solving.
    precision
        The share of the value that is too small to matter: 1e-5, or 1e-6 for an exact solution.
    seed
        For the simulated beliefs.
    out
        Write the policy to OUT.alpha and OUT.pg.
    json
        Print the result as JSON.
    """
    from treatwise.solve_command import run

    options = {"time_limit": time_limit, "precision": precision, "seed": seed}
    print(run(model, horizon, method, options, out, as_json=json))


def compare(
    study: Path,
    /,
    *,
    out: Path,
    classes: Annotated[list[int] | None, _SEVERAL] = None,
    membership: Annotated[list[Literal["class", "mixed"]] | None, _SEVERAL] = None,
    states: Annotated[list[Literal["observed", "hidden"]] | None, _SEVERAL] = None,
    prior: Annotated[list[Literal["shared", "flat"]] | None, _SEVERAL] = None,
) -> None:
    """Score a grid of models on held-out patients, and decide under their stack.

    By default the grid is the study's model with up to four classes, and with the other
    membership, states and prior in turn. Given any choices, it is every combination of them.

    Parameters
    ----------
    study
        The study file, in TOML.
    out
        The folder for the results.
    classes
        Numbers of classes, as in --classes 1 2 3.
    membership
        One class for each patient, or a blend of them.
    states
        Whether a visit shows the state, or only hints at it.
    prior
        Whether transition rows share strength.
    """
    from treatwise import comparing

    comparing.check_folder(out)
    found = comparing.compare(
        study, classes=classes, membership=membership, states=states, prior=prior
    )
    report = found.save(out)
    print(f"\n{found}\n\nUnder the stack: {found.verdict}\n\nReport: {report.absolute()}")


def simulate(script: Path, /, *, out: Path, jobs: int = 1, scheduler: str | None = None) -> None:
    """Run a simulation study, or resume one that was stopped.

    Parameters
    ----------
    script
        A Python file, which is run. It must set `study` to a `treatwise.SimulationStudy`.
    out
        The folder for results.csv, and for each cell as it finishes.
    jobs
        Processes on this machine; -1 for one per core.
    scheduler
        The address of a Dask scheduler, to run there instead.
    """
    from treatwise.core.writing import check_writable, write_csv, writing_file
    from treatwise.studies.runner import read_simulation

    study, results = read_simulation(script), out / "results.csv"
    check_writable(out, [results.name])
    table = study.run(out, jobs=jobs, scheduler=scheduler)
    with writing_file(results) as file:
        write_csv(table, file)
    print(f"Wrote {len(table):,} rows from {len(study.cells):,} cells to {results}")


def experiment(
    name: Literal["learning", "policies", "instances", "types", "hiv"],
    /,
    *,
    out: Path,
    quick: bool = False,
    seed: int = 0,
    jobs: int = 1,
    scheduler: str | None = None,
) -> None:
    """Repeat an experiment from Gong (2019) or Marivate et al. (2014) on simulated patients.

    Parameters
    ----------
    name
        From the thesis: estimators compared (learning), ten policies (policies), and robust
        policies on random POMDPs (instances) or four patients (types). From the paper: hiv.
    out
        The folder for report.html and results.csv. An interrupted run resumes from it.
    quick
        Use a size that takes seconds, and only shows that the experiment runs.
    seed
        The same seed gives the same results.
    jobs
        Processes on this machine; -1 for one per core.
    scheduler
        The address of a Dask scheduler, to run there instead.
    """
    from treatwise import experiments

    experiments.experiment(name, out, quick=quick, seed=seed, jobs=jobs, scheduler=scheduler)
    print(f"Report: {(out / 'report.html').absolute()}")
