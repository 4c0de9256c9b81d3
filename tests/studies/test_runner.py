import os
import runpy
import signal
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest

from treatwise.core.errors import InputError
from treatwise.studies.journal import fingerprint
from treatwise.studies.runner import SimulationStudy

# A study as a user writes one. Each cell notes which process began it, in a file beside this one.
SCRIPT = """
import os, time
from treatwise.studies.runner import SimulationStudy

def normal(size, rng):
    truth = rng.normal()
    return truth, rng.normal(truth, size=size)

def bootstrap(trial, rng):
    with open(__file__ + ".log", "a") as log:
        print(os.getpid(), file=log)
    time.sleep(0.04)
    truth, sample = trial
    return {"error": rng.choice(sample, len(sample)).mean() - truth}

study = SimulationStudy({"normal": normal}, [5, 50], {"bootstrap": bootstrap}, replicates=15)
"""


def normal(size, rng, spread=1.0):
    truth = rng.normal()
    return truth, rng.normal(truth, spread, size)


def mean(trial, rng):
    return {"truth": trial[0], "estimate": trial[1].mean(), "noise": rng.random()}


def quartiles(trial, rng):
    levels = pd.Index([0.25, 0.75], name="level")
    return pd.DataFrame({"truth": trial[0], "estimate": np.quantile(trial[1], levels)}, levels)


@pytest.fixture
def study():
    worlds = {"narrow": normal, "wide": partial(normal, spread=3.0)}
    return SimulationStudy(worlds, [10, 40], {"mean": mean, "quartiles": quartiles}, replicates=3)


@pytest.fixture
def script(tmp_path):
    path = tmp_path / "study.py"
    path.write_text(SCRIPT)
    return path


def begun(script):
    log = script.with_suffix(".py.log")
    return log.read_text().split() if log.exists() else []


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_all_methods_and_sizes_share_a_truth_and_each_cell_has_its_own_randomness(study):
    table = study.run()
    assert list(table.columns[:4]) == ["world", "size", "replicate", "method"]
    assert table.method.value_counts().to_dict() == {"quartiles": 24, "mean": 12}
    assert set(table.level.dropna()) == {0.25, 0.75}
    assert (table.groupby(["world", "replicate"]).truth.nunique() == 1).all()
    assert table.truth.nunique() == 6
    assert table.noise.nunique() == 12


def test_the_error_of_a_mean_has_its_textbook_variance(study):
    table = replace(study, sizes=[10], methods={"mean": mean}, replicates=150).run()
    squared = ((table.estimate - table.truth) ** 2).groupby(table.world).mean()
    assert squared.to_numpy() == pytest.approx([0.1, 0.9], rel=3 * np.sqrt(2 / 150))


def test_several_processes_give_identical_results(script):
    study = runpy.run_path(str(script))["study"]
    table = study.run(jobs=2)
    assert str(os.getpid()) not in begun(script)
    pd.testing.assert_frame_equal(table, study.run(), check_exact=True)


def test_a_cell_does_not_depend_on_the_other_cells(study):
    whole = study.run()
    part = SimulationStudy({"wide": study.worlds["wide"]}, [40], {"mean": mean}, 2).run()
    assert len(part.merge(whole)) == len(part) == 2


def test_a_study_can_grow_in_its_folder(study, tmp_path):
    replace(study, sizes=[40], methods={"mean": mean}, replicates=1).run(tmp_path)
    assert len(study.finished(tmp_path)) == 2
    pd.testing.assert_frame_equal(study.run(tmp_path), study.run(), check_exact=True)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"seed": 1}, "the seed"),
        ({"worlds": {"wide": partial(normal, spread=4.0)}}, "world 'wide'"),
        ({"methods": {"mean": quartiles}}, "method 'mean'"),
    ],
)
def test_cells_from_other_settings_are_refused(study, tmp_path, change, named):
    before = study.run(tmp_path)
    with pytest.raises(InputError, match=named):
        replace(study, **change).run(tmp_path)
    pd.testing.assert_frame_equal(study.finished(tmp_path), before)


def test_a_fingerprint_follows_constants_and_helpers_but_not_comments():
    def of(source):
        names = {}
        exec(source, names)
        return fingerprint(names["f"])

    source = "N = 3\ndef g(x): return x + 1\ndef f(x): return [g(y) * N for y in f(x)]"
    assert of(source) == of(f"# A comment\n\n{source}\nunused = 1")
    assert of(source) != of(source.replace("N = 3", "N = 4"))
    assert of(source) != of(source.replace("x + 1", "x + 2"))


def test_a_failing_method_names_its_cell_and_can_be_mended(study, tmp_path):
    with pytest.raises(ZeroDivisionError, match=r"size=10, replicate=0, method='new'"):
        replace(study, methods={"mean": mean, "new": lambda trial, rng: 1 / 0}).run(tmp_path)
    assert len(study.finished(tmp_path)) == 1
    assert len(replace(study, methods={"mean": mean, "new": mean}).run(tmp_path)) == 24


@pytest.mark.parametrize("result", [None, [1.0], {"size": 1}, {"value": np.zeros(2)}])
def test_rows_that_would_not_make_a_tidy_table_are_refused(study, result):
    with pytest.raises(InputError, match="A method"):
        replace(study, methods={"odd": lambda trial, rng: result}).run()


def test_another_programs_file_is_left_alone(study, tmp_path):
    path = tmp_path / "cells.sqlite"
    with closing(sqlite3.connect(path)) as database:
        database.execute("CREATE TABLE mine (x)")
    for content in (path.read_bytes(), b"not a database"):
        path.write_bytes(content)
        with pytest.raises(InputError, match=r"cells\.sqlite"):
            study.run(tmp_path)
        assert path.read_bytes() == content


def test_a_killed_study_resumes_without_repeating_a_finished_cell(script, tmp_path):
    program = "import runpy, sys; runpy.run_path(sys.argv[1])['study'].run(sys.argv[2])"
    with subprocess.Popen([sys.executable, "-c", program, script, tmp_path / "out"]) as process:
        wait_until(lambda: len(begun(script)) >= 8)
        process.kill()
    study = runpy.run_path(str(script))["study"]
    before, kept = len(begun(script)), len(study.finished(tmp_path / "out"))
    assert before - 1 <= kept < 30

    resumed = study.run(tmp_path / "out")
    assert len(begun(script)) - before == 30 - kept
    pd.testing.assert_frame_equal(resumed, study.run(), check_exact=True)


def test_a_cluster_that_loses_a_worker_gives_identical_results(script, tmp_path):
    distributed = pytest.importorskip("distributed")
    study = runpy.run_path(str(script))["study"]
    cluster = distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        local_directory=tmp_path,
    )
    with cluster, ThreadPoolExecutor(1) as thread:
        workers = {str(nanny.pid) for nanny in cluster.workers.values()}
        running = thread.submit(study.run, tmp_path / "out", scheduler=cluster.scheduler_address)
        wait_until(lambda: len(begun(script)) >= 6 or running.done())
        assert not running.done(), running.result()
        victim = begun(script)[-1]
        assert victim in workers
        os.kill(int(victim), signal.SIGKILL)
        table = running.result(timeout=120)
    assert set(begun(script)) > {victim}
    pd.testing.assert_frame_equal(table, study.run(), check_exact=True)
