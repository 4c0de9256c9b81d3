import json
import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

import treatwise as tw
from treatwise.cli import main
from treatwise.studies.subtypes_classes import SubtypeShares

COLUMNS = {"patient": "patient", "time": "day", "step": 14}


@pytest.fixture(scope="module")
def visits():
    table = tw.simulate_trajectories()
    return table.assign(clinic=np.where(table["shape"] == 1, "<b>north</b>", "south"))


@pytest.fixture(scope="module")
def found(visits):
    return tw.subtypes(visits, score=["mood", "ideation"], group="clinic", **COLUMNS)


@pytest.fixture(scope="module")
def folder(found, tmp_path_factory):
    folder = tmp_path_factory.mktemp("study") / "subtypes"
    found.save(folder, curves=True)
    return folder


def cohort_of(table, **settings):
    bands = {"states": ["low", "middle", "high"], "cuts": [9, 14]}
    return tw.Cohort.from_frame(table, outcome="mood", **COLUMNS, **bands, **settings)


def commonest(values):
    return values.mode()[0]


def shapes_of(table):
    return table.groupby("patient")["shape"].first()


def test_five_shapes_and_the_planted_lag_are_found(visits, found, folder):
    written = pd.read_csv(folder / "patients.csv")
    assert found.n_subtypes == 5
    assert adjusted_rand_score(shapes_of(visits)[written.patient], written.subtype) >= 0.8
    assert "mood leads ideation by 2 periods of 14" in repr(found)
    assert found.grouping.stability.by_subtype.resampling.min() > 0.9
    assert found.grouping.tests.p_value.item() < 1e-6


def test_subtypes_are_described_by_their_true_shapes(visits, found):
    words = found.patients["shape"].groupby(shapes_of(visits).to_numpy()).agg(commonest)
    openings = ["falls early", "falls late", "falls from 12", "rises to", "steady near 16"]
    assert all(map(str.startswith, words, openings))


def test_confidence_is_the_chance_of_being_right(visits, found):
    truth = shapes_of(visits).reset_index(drop=True)
    right = truth == truth.groupby(found.patients.subtype).transform(commonest)
    assert found.patients.confidence.mean() == pytest.approx(right.mean(), abs=0.06)
    assert found.patients.confidence[~right].mean() < 0.75


def test_pure_noise_earns_no_claim(visits):
    a, b = np.random.default_rng(0).normal(size=(2, len(visits)))
    noise = visits.assign(a=a, b=b)
    found = tw.subtypes(noise, score=["a", "b"], **COLUMNS)
    assert found.patients.subtype.nunique() == 1
    assert "No real subtypes of a" in repr(found)
    assert "No lead" in repr(found)
    with pytest.raises(tw.InputError, match="No real subtypes"):
        found.membership(cohort_of(visits))


def test_a_coarse_scale_is_not_mistaken_for_subtypes():
    patient, period = np.divmod(np.arange(800), 4)
    coin = np.random.default_rng(2).integers(2, size=800)
    table = pd.DataFrame({"patient": patient, "day": 14 * period, "coin": coin})
    assert tw.subtypes(table, score="coin", **COLUMNS).n_subtypes == 1


def test_groups_that_were_asked_for_are_called_cuts(visits):
    few = visits[visits.patient <= 60]
    noise = few.assign(mood=np.random.default_rng(1).normal(size=len(few)))
    found = tw.subtypes(noise, score="mood", n_subtypes=3, **COLUMNS)
    assert found.patients.subtype.nunique() == 3
    assert "cuts, not discoveries" in repr(found)
    assert "to be sure who belongs" in repr(found)


def test_the_page_escapes_labels_and_names_no_patient_unasked(visits, folder):
    assert "Patient " not in (folder / "report.html").read_text()
    few = visits[visits.patient <= 10].rename(columns={"mood": "<script>$x$"})
    page = tw.subtypes(few, score="<script>$x$", **COLUMNS).html(patient_rows=True)
    assert "<script>" not in page
    assert "Too few records to look for subtypes of &lt;script&gt;$x$" in page
    assert "Patient " in page


def test_curves_and_correlations_are_written_for_every_patient(folder):
    curves = pd.read_csv(folder / "curves.csv")
    assert len(curves) == 610 * 2 * 20
    both = curves[curves.patient == 7].pivot(index="time", columns="score", values="mean")
    written = pd.read_csv(folder / "correlations.csv", index_col="patient")
    assert written.lag_0[7] == pytest.approx(both.mood.corr(both.ideation), abs=1e-4)


def test_a_saved_model_assigns_a_few_patients_as_it_did_among_all(visits, found, folder):
    some = visits.loc[visits.patient <= 5, ["patient", "day", "mood"]]
    pd.testing.assert_frame_equal(tw.load_subtypes(folder).assign(some), found.patients[:5])


def test_new_patients_are_assigned_from_the_command_line(folder, tmp_path):
    new = tw.simulate_trajectories(300, seed=9)
    new = new[(new.patient > 1) | (new.index < 2)]
    new.to_csv(tmp_path / "new.csv", index=False)
    out = tmp_path / "assigned.csv"
    assert main(["assign", str(folder), str(tmp_path / "new.csv"), "--out", str(out)]) == 0
    assigned = pd.read_csv(out)
    assert pd.isna(assigned.subtype[0])
    assert assigned["shape"][0] == "too few visits"
    assert adjusted_rand_score(shapes_of(new)[1:], assigned.subtype[1:]) >= 0.8


def test_a_damaged_model_is_refused(folder, tmp_path):
    saved = json.loads((folder / "subtypes.json").read_text())
    (tmp_path / "subtypes.json").write_text(json.dumps(saved | {"centre": [1, 2]}))
    with pytest.raises(tw.InputError, match="damaged"):
        tw.load_subtypes(tmp_path)


def test_a_start_follows_the_cohort_and_gives_strangers_the_average(visits, found):
    stranger = visits[visits.patient == 1].assign(patient=9999)
    cohort = cohort_of(pd.concat([stranger, visits]))[::-1]
    start = pd.DataFrame(found.membership(cohort), cohort.patients)
    shares = found.patients.set_index("patient").filter(like="share")
    assert start.loc["9999"].to_numpy() == pytest.approx(shares.mean())
    assert (
        start.loc[shares.index].to_numpy().argmax(axis=1) == shares.to_numpy().argmax(axis=1)
    ).mean() > 0.99
    assert start.to_numpy().min() > 0


def test_a_saved_start_equals_the_one_in_memory(visits, found, folder):
    cohort = cohort_of(visits)
    assert SubtypeShares.read(folder).membership(cohort) == pytest.approx(found.membership(cohort))


def test_for_fewer_classes_the_most_alike_subtypes_are_joined(visits, found):
    classes = pd.Series(found.membership(cohort_of(visits), 4).argmax(axis=1))
    by_shape = classes.groupby(shapes_of(visits).to_numpy()).agg(commonest)
    assert by_shape[1] == by_shape[3]
    assert by_shape.nunique() == 4


def test_classes_are_named_after_the_subtypes_that_they_hold(visits, found):
    classes = np.select([shapes_of(visits) == 5, shapes_of(visits).isin([1, 2])], [0, 1], 2)
    names = found.name_classes(cohort_of(visits), np.eye(4)[classes])
    assert names[0] == "Class 1 (steady near 16)"
    assert "falls early" in names[1]
    assert "falls late" in names[1]
    assert names[3] == "Class 4"
    at_random = np.eye(2)[np.arange(610) % 2]
    assert found.name_classes(cohort_of(visits), at_random) == ("Class 1", "Class 2")


def test_subtypes_start_the_collaborative_fit(visits, found):
    cohort = cohort_of(visits)
    start = found.membership(cohort, 3)
    fit = tw.CollaborativeEM(n_bases=3, similarity=0).fit(cohort, membership=start)
    assert (fit.membership_.argmax(axis=1) == start.argmax(axis=1)).mean() > 0.6


@pytest.mark.parametrize("column", ["kind", "share_2"])
def test_subtypes_cannot_be_a_covariate_under_any_name(visits, found, column):
    results = found.patients.astype({"patient": int}).assign(kind=found.patients.subtype)
    with pytest.raises(tw.InputError, match="not known at baseline"):
        cohort_of(visits.merge(results, on="patient"), covariates=[column])


@pytest.mark.slow
def test_a_study_starts_from_subtypes_and_names_its_classes(visits, folder, tmp_path):
    shutil.copytree(folder, tmp_path / "found")
    visits.to_csv(tmp_path / "v.csv", index=False)
    (tmp_path / "study.toml").write_text("""
        data = { file = "v.csv", patient = "patient", time = "day", step = 14, outcome = "mood" }
        states = { names = ["low", "middle", "high"], cuts = [9, 14] }
        model = { classes = 3, subtypes = "found", membership = "mixed", draws = 200, cores = 1 }
        decision = { horizon = 3, steps_per_year = 26, utility = [0.9, 0.7, 0.5] }
    """)
    tw.analyze(tmp_path / "study.toml").save(tmp_path / "out")
    assert "steady near 16" in (tmp_path / "out" / "report.html").read_text()


def run(table, out, options):
    return main(["subtypes", str(table), *options.split(), "--step", "7", "--out", str(out)])


def test_pospsy_has_no_subtypes_and_its_scores_mirror_each_other(shared, tmp_path, capsys):
    options = "--patient id --time elapsed.days --score cesdTotal --score ahiTotal"
    assert run(shared / "data" / "pospsy_cesd.csv", tmp_path, options) == 0
    printed = capsys.readouterr().out
    assert "No real subtypes" in printed
    assert "move in opposite directions, and neither clearly leads" in printed
    assert len(pd.read_csv(tmp_path / "patients.csv")) == 295


def test_antidepressant_is_too_short_for_lags_and_long_terms(shared, tmp_path):
    options = "--patient PATIENT --time RELDAYS --score HAMDTL17 --score HAMATOTL"
    assert run(shared / "data" / "antidepressant.csv", tmp_path, options) == 0
    skipped = (tmp_path / "report.html").read_text().partition("too short for")[2]
    assert "Cross-correlation and lags" in skipped
    assert "Change over 18 periods" in skipped


def test_bad_input_exits_with_2_and_writes_nothing(visits, tmp_path, capsys):
    visits.to_csv(tmp_path / "visits.csv", index=False)
    options = "--patient patient --time day --score mod"
    assert run(tmp_path / "visits.csv", tmp_path / "out", options) == 2
    assert 'Did you mean "mood"?' in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
