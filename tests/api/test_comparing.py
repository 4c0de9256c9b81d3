import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import treatwise as tw
from treatwise.cli import main
from treatwise.core.study import read_study
from treatwise.studies.candidates import grid

STUDY = """
[data]
file = "visits.csv"
patient = "patient"
time = "step"
outcome = "state"
treatment = "treatment"
randomised = true

[states]
names = ["state 1", "state 2", "state 3"]

[decision]
horizon = 6
steps_per_year = 12
utility = [1, 0.6, 0.2]

[model]
draws = 60
"""


def study_in(folder, n_classes=2, size=150, text=STUDY):
    world = tw.random_world(n_classes, seed=0)
    pulls = np.eye(3)[[0, 2][:n_classes]][:, None, None]
    world = replace(world, transition=0.6 * world.transition + 0.4 * pulls)
    cohort = tw.simulate(world, size, 9, dropout=0.02, seed=0).cohort
    cohort.to_frame().to_csv(folder / "visits.csv", index=False)
    (folder / "study.toml").write_text(text)
    return folder / "study.toml"


@pytest.fixture(scope="module")
def comparison(tmp_path_factory):
    return tw.compare(study_in(tmp_path_factory.mktemp("two")), classes=[2, 3])


def test_two_planted_classes_beat_both_yardsticks_by_every_measure(comparison):
    table = comparison.to_frame()
    assert set(table.loc["posterior"].index) == {
        "no change",
        "one-class chain",
        "2 classes",
        "3 classes",
    }
    for method in ("posterior", "em"):
        two, chain = table.loc[method, "2 classes"], table.loc[method, "one-class chain"]
        assert two.gain > 3 * two.gain_se
        assert two.loss < chain.loss
        assert two.coverage == pytest.approx(0.8, abs=0.1)
        assert abs(table.gain[method, "3 classes"] - two.gain) < two.gain / 4
    assert table.gain["posterior", "no change"] < 0
    assert comparison.weights.sum() == pytest.approx(1)
    assert comparison.weights.get("one-class chain", 0) < 0.2
    assert comparison.clearly_beats_one_chain


def test_arviz_and_the_table_agree(comparison):
    scores = comparison.to_frame().log_score["posterior"]
    pd.testing.assert_series_equal(comparison.loo.elpd, scores, check_names=False)


def test_the_saved_stack_plans_like_the_comparison(comparison, tmp_path):
    comparison.save(tmp_path)
    stack = tw.Draws.from_dataset(xr.load_dataset(tmp_path / "stack.nc"))
    rewards = comparison.study.rewards()
    values = [
        tw.evaluate(
            tw.plan(fit, rewards, horizon=6, cohort=comparison.cohort),
            fit,
            rewards,
            cohort=comparison.cohort,
        ).mean
        for fit in (stack, comparison)
    ]
    assert (
        values[0] == values[1] == pytest.approx(comparison.decision.policy_values.mean(), rel=0.05)
    )
    summary = json.loads((tmp_path / "comparison.json").read_text(), parse_constant=pytest.fail)
    assert len(summary["models"]) == len(pd.read_csv(tmp_path / "models.csv")) == 7
    assert "left early" in summary["verdict"]["text"]
    assert "Interval loss" in (tmp_path / "report.html").read_text()


def test_the_command_finds_no_classes_where_there_are_none(tmp_path, capsys):
    study, out = str(study_in(tmp_path, n_classes=1, size=80)), tmp_path / "out"
    assert main(["compare", study, "--out", str(out), "--classes", "1", "2"]) == 0
    assert "Under the stack" in capsys.readouterr().out
    assert "No model is clearly better" in (out / "report.html").read_text()


def test_the_grid(tmp_path):
    study = read_study(study_in(tmp_path))
    assert [candidate.name for candidate in grid(study)] == [
        *("one-class chain", "2 classes", "3 classes", "4 classes", "2 classes, mixed"),
        *("1 class, hidden", "2 classes, hidden", "2 classes, flat prior"),
    ]
    chosen = grid(study, classes=[1, 3], membership=["class", "mixed"], prior=["flat"])
    assert [candidate.name for candidate in chosen] == [
        *("one-class chain", "1 class, flat prior"),
        *("3 classes, flat prior", "3 classes, mixed, flat prior"),
    ]


@pytest.mark.parametrize(
    "choice", [{"classes": [0]}, {"classes": []}, {"classes": [999]}, {"states": ["seen"]}]
)
def test_a_bad_grid_is_refused(tmp_path, choice):
    with pytest.raises(tw.InputError, match=next(iter(choice))):
        tw.compare(study_in(tmp_path), **choice)


def test_too_few_patients_and_an_analysis_folder_are_refused(comparison, tmp_path, capsys):
    study, out = str(study_in(tmp_path, size=6)), tmp_path / "out"
    assert main(["compare", study, "--out", str(out)]) == 2
    assert "at least 10" in capsys.readouterr().err
    assert not out.exists()
    comparison.save(out)
    (out / "patients.csv").write_text("patient")
    with pytest.raises(tw.InputError, match="holds an analysis"):
        comparison.save(out)


def test_the_simulate_command_writes_a_tidy_table(tmp_path, capsys):
    script, out = tmp_path / "study.py", tmp_path / "out"
    script.write_text(
        "import treatwise as tw\n"
        "square = lambda n, rng: {'x': n**2}\n"
        "study = tw.SimulationStudy({'w': lambda n, rng: n}, [2, 3], {'m': square})"
    )
    assert main(["simulate", str(script), "--out", str(out)]) == 0
    assert pd.read_csv(out / "results.csv").x.tolist() == [4, 9]
    script.write_text("study = 3")
    assert main(["simulate", str(script), "--out", str(out)]) == 2
    assert "must set `study`" in capsys.readouterr().err


@pytest.mark.slow
def test_the_default_grid_stacks_models_of_every_kind(tmp_path):
    comparison = tw.compare(study_in(tmp_path))
    table = comparison.to_frame().drop(index="no change", level="model")
    assert len(table) == 15
    assert np.isfinite(table[["log_score", "loss", "coverage"]]).all(axis=None)
    assert (table.gain[table.classes > 1] > 0).all()
