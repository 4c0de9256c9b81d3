import html
import re
from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from arviz_plots import PlotCollection

import treatwise as tw
from treatwise.bayes.runners import Trace
from treatwise.cli import main
from treatwise.reports.analysis_page import analysis_page
from treatwise.reports.evidence_sections import patients
from treatwise.reports.model_sections import _stability, class_sketches
from treatwise.reports.patient_page import page_name
from treatwise.studies import description
from treatwise.studies.uncertainty import SOURCES

OF_ANALYSIS = "acceptability best chains evpi information outcomes plane strategies tornado"
OF_PATIENT = "belief classes course fans history"


@pytest.fixture(scope="module")
def saved(awkward, tmp_path_factory):
    return awkward.save(tmp_path_factory.mktemp("saved") / "out").parent


@pytest.fixture(scope="module")
def outlook(awkward):
    return tw.outlook(awkward, awkward.cohort[1])


def words(page):
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", page)).split())


def test_the_first_screen_holds_the_whole_verdict(awkward):
    first = words(awkward.report.partition("</header>")[0]).translate(str.maketrans("“”−", '""-'))
    for paragraph in awkward.verdict.paragraphs:
        assert paragraph.replace("`", "").replace(" ", "") in first.replace(" ", "")


def test_the_page_is_the_same_each_time_and_opens_no_window(awkward):
    before = plt.get_fignums()
    assert analysis_page(awkward) == awkward.report
    assert plt.get_fignums() == before


def test_patients_appear_only_when_asked_for(awkward):
    assert "secret/" not in awkward.report
    assert str(awkward.study.folder) not in awkward.report
    report = awkward.study.report.model_copy(update={"patients": True})
    asking = replace(awkward, study=awkward.study.model_copy(update={"report": report}))
    assert awkward.cohort.patients[0] in patients(asking).html


def test_the_baseline_table_agrees_with_pandas(awkward, awkward_visits):
    first = awkward_visits.sort_values("month").groupby("patient").first().groupby("treatment")
    table = description.baseline(awkward.cohort)
    assert table.loc["Patients", ""].to_dict() == first.size().to_dict()
    assert table.loc["age", "sd"].to_dict() == pytest.approx(first["age"].std().to_dict())
    anxious = first["anxiety"].agg(lambda answers: (answers == "yes").sum())
    assert table.loc["anxiety", "yes"].to_dict() == anxious.to_dict()


def test_classes_are_sketched_by_what_separates_them_in_the_simulation(awkward):
    # The simulated classes differ in age and anxiety, and hardly in their first state.
    sketches = class_sketches(awkward)
    assert all("age about" in sketch and "anxiety = " in sketch for sketch in sketches)
    assert sum("anxiety = yes" in sketch for sketch in sketches) == 1


def test_a_tiny_arm_is_counted_but_not_described(awkward):
    table = description.baseline(awkward.cohort[:3])
    assert table.iloc[0].sum() == 3
    assert table.iloc[1:].isna().all(axis=None)


def test_only_switches_that_lead_to_an_outcome_are_counted():
    outcomes, given = [[0, 1, 1], [0, 1, 1], [0, 1, -1]], [[0, 1, 1], [0, 0, 1], [0, 1, 1]]
    assert description.switchers(tw.Cohort.from_arrays(outcomes, given)) == 1


def test_exported_draws_are_the_costs_and_health_behind_the_verdict(awkward, saved):
    eff, cost = (pd.read_csv(saved / f"bcea-{part}.csv") for part in ("eff", "cost"))
    for frame, part in ((eff, "health"), (cost, "cost")):
        direct = awkward.evaluate(part=part).sel(strategy=list(frame))
        assert frame.to_numpy() == pytest.approx(direct.to_numpy())


def test_the_value_of_learning_a_cost_matches_nested_expectations(awkward):
    """Only one cost is uncertain, and it is paid for a number of steps that varies little."""
    economics, rewards = awkward.economics, awkward.rewards
    (item,) = [
        each
        for each in rewards.inputs(awkward.draws.bands, awkward.draws.treatments)
        if each.se and each.field == "cost"
    ]
    unit = replace(rewards.certain(), cost={item.label: 1})
    steps = awkward.evaluate(rewards=unit, part="cost").sel(strategy=list(economics.strategies))
    change = item.drawn(awkward.decision.draws.serials)
    given = economics.net_benefit().mean(axis=0) - np.outer(
        change - change.mean(), steps.mean("draw")
    )
    expected = given.max(axis=1).mean() - given.mean(axis=0).max()
    found = awkward.information
    assert found["Treatment costs"] == pytest.approx(expected, abs=0.1 * found["Everything"] + 1e-6)


def test_visits_shrink_the_doubt_about_the_class(awkward):
    table = awkward.narrowing
    assert table[list(SOURCES)].sum(axis=1).to_numpy() == pytest.approx(table["total"].to_numpy())
    assert table["unknown class"].iloc[-1] < table["unknown class"].iloc[0]


def test_the_exact_variance_agrees_with_rollouts(awkward):
    given = (
        awkward.policy,
        awkward.decision.draws.thinned(50),
        awkward.rewards,
        awkward.cohort[:3],
    )
    returns = tw.forecast(*given, rollouts=20_000, returns=True).returns
    squares = (returns - returns.mean(axis=1, keepdims=True)) ** 2
    errors = (tw.variance_split(*given)["total"] - squares.mean(axis=1)) / squares.std(axis=1)
    assert errors.abs().max() < 4 / 20_000**0.5


@pytest.mark.parametrize("name", f"{OF_ANALYSIS} transitions uncertainty {OF_PATIENT}".split())
def test_each_figure_is_a_public_plot_with_a_sentence(name, awkward, outlook):
    plot = getattr(tw, f"plot_{name}")(outlook if name in OF_PATIENT.split() else awkward)
    assert isinstance(plot, PlotCollection)
    assert re.search(r"\d", plot.sentence)
    assert not re.search(r"\bnan\b", plot.sentence)


def test_a_patients_page_agrees_with_their_row_of_advice(awkward, outlook):
    row = awkward.patients.iloc[1]
    option = outlook.options.loc[row["treatment"]]
    assert option[["mean", "prob_best"]].tolist() == pytest.approx(
        [row["expected"], row["prob_best"]]
    )
    assert outlook.fan.iloc[-1][["10%", "90%"]].tolist() == pytest.approx(
        [row["outcome_low"], row["outcome_high"]]
    )
    assert outlook.beliefs["class"].iloc[-1, 0] == pytest.approx(row["class_1"])


def test_beliefs_on_the_page_never_look_ahead(awkward, outlook):
    earlier = tw.outlook(awkward, outlook.record.until(3)).beliefs
    pd.testing.assert_frame_equal(earlier, outlook.beliefs.loc[:3])


def test_recommend_writes_pages_for_the_patients_named(saved, awkward_visits, tmp_path, capsys):
    first = awkward_visits[awkward_visits["month"] == 0][:3]
    first.assign(treatment="").to_csv(tmp_path / "new.csv", index=False)
    command = ["recommend", saved, tmp_path / "new.csv", "--out", tmp_path / "advice.csv"]
    command = [*map(str, command), "--pages", str(tmp_path / "pages"), "--patient"]

    assert main([*command, "nobody"]) == 2
    assert '"nobody"' in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["new.csv"]

    assert main([*command, first["patient"].iloc[0]]) == 0
    (page,) = (tmp_path / "pages").glob("*.html")
    advised = pd.read_csv(tmp_path / "advice.csv", index_col="patient")["treatment"]
    assert f"advice is to start “{advised[first['patient'].iloc[0]]}”" in words(
        page.read_text("utf-8")
    )
    assert first["patient"].iloc[1] not in page.read_text("utf-8")


def test_page_names_stay_in_the_folder_and_apart():
    names = [page_name(patient) for patient in ("a/b", "a_b", "A_b", "../a", "患者", "病人")]
    assert len({name.lower() for name in names}) == len(names)
    assert all(re.fullmatch(r"patient-[\w-]*(\.\w+)+", name, re.ASCII) for name in names)


def test_the_report_says_how_many_chains_found_the_best_fit(awkward):
    assert "4 of 4 reached the best likelihood" in words(awkward.report)
    fits = np.random.default_rng(0).normal(size=(4, 100)) - [[0], [0], [50], [0]]
    assert "3 of 4 reached" in _stability(Trace({}, {"log_likelihood": fits}))
