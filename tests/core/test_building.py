import random
import re
import warnings

import numpy as np
import pandas as pd
import pytest

from treatwise.core.building import load_cohort, read_patients
from treatwise.core.cohort import Cohort
from treatwise.core.dropout import attendance, dropouts, with_dropouts_in
from treatwise.core.errors import InputError
from treatwise.core.simulation import random_world, simulate
from treatwise.core.study import Study

HEADER = "id,t,y,arm"
BANDS = {"names": ["a", "b", "c"], "cuts": [5, 10]}
WIDE = {"patient": None, "time": None, "outcome": {"y0": 0, "y1": 1, "y3": 3}}


def records(cohort):
    """Each record as a word: a state's first letter, ? for a missed visit, . for no visit."""
    letters = np.array([*(state[0] for state in cohort.states), ".", "?"])
    return ["".join(part) for part in np.split(letters[cohort.outcome], cohort.offsets[1:-1])]


def given(cohort):
    letters = np.array([*(name[0] for name in cohort.treatments), "-"])
    return ["".join(part) for part in np.split(letters[cohort.treatment], cohort.offsets[1:-1])]


@pytest.fixture
def study_of(tmp_path):
    """Save rows, given with spaces between them, and make a study of them."""

    def make(rows, header=HEADER, states=None, model=None, **data):
        (tmp_path / "visits.csv").write_text("\n".join([header, *rows.split()]) + "\n")
        layout = {"patient": "id", "time": "t", "outcome": "y", "treatment": "arm"} | data
        states = states or {"names": ["a", "b", "c"]}
        utility = None if "reward" in data else list(range(len(states["names"])))
        return Study.checked(
            {
                "folder": tmp_path,
                "data": {"file": "visits.csv", **layout},
                "states": states,
                "model": model or {},
                "decision": {"horizon": 3, "steps_per_year": 12, "utility": utility},
            }
        )

    return make


@pytest.fixture
def build(study_of):
    return lambda *rows, **options: load_cohort(study_of(*rows, **options))


@pytest.fixture
def advise(study_of, tmp_path):
    """Read new patients against a small earlier cohort."""

    def read(
        rows, header=HEADER, trained="1,0,a,X,30,F 1,1,b,Y,30,F 1,3,b,Y,30,F 2,0,a,X,40,M", **data
    ):
        columns = "arm,y0,y1,y3" if "outcome" in data else HEADER
        study = study_of(trained, f"{columns},age,sex", covariates=["age", "sex"], **data)
        cohort, account = load_cohort(study)
        (tmp_path / "new.csv").write_text("\n".join([header, *rows.split()]) + "\n")
        labels = cohort.treatments, cohort.covariates.schema
        return read_patients(tmp_path / "new.csv", study, *labels, visit_times=account.visit_times)

    return read


def test_a_gap_keeps_its_length_and_no_move_joins_two_patients(build):
    cohort, _ = build("1,0,a,X 1,1,,X 1,2,b,X 1,5,c,X 2,7,c,X 2,8,a,X")
    assert records(cohort) == ["a?b..c", "ca"]
    assert np.argwhere(cohort.transition_counts()).tolist() == [[0, 2, 0]]


def test_a_treatment_acts_from_its_row_until_the_next(build):
    cohort, _ = build("1,0,a,X 1,1,b,Y 1,3,c, 1,4,a,X")
    assert given(cohort) == ["XYYYX"]
    assert np.argwhere(cohort.transition_counts()).tolist() == [[0, 0, 1], [1, 2, 0]]


def test_only_a_trial_arm_is_carried_back_to_a_row_before_it(build):
    assert given(build("1,0,a, 1,1,b,X", randomised=True)[0]) == ["XX"]
    with pytest.raises(InputError, match='row 2: patient "1" has a later outcome'):
        build("1,0,a, 1,1,b,X")


def test_a_score_at_a_cut_enters_the_next_state_and_a_missing_one_stays_missing(build):
    rows = "1,0,4.9,X 1,1,5,X 1,2,NA,X 1,3,10,X 1,4,99,X"
    cohort, account = build(rows, states=BANDS, missing=[99])
    assert records(cohort) == ["ab?c?"]
    assert account.bins == {"a": "below 5", "b": "5 to below 10", "c": "10 or more"}


def test_a_single_precision_score_reaches_its_cut():
    frame = pd.DataFrame({"u": np.float32([7.1]), "v": np.float32([7.09])})
    cohort = Cohort.from_frame(frame, outcome={"u": 0, "v": 1}, states=["a", "b"], cuts=[7.1])
    assert records(cohort) == ["ba"]


def test_rows_off_the_schedule_are_counted_but_their_change_of_treatment_holds(build):
    rows = "1,0,a,X 1,2,b,Y 1,6,c,Y 2,1,a,X 2,3.2,b,X 3,4,a,Z"
    cohort, account = build(rows, schedule=[0, 1, 3, 6], window=0.25)
    assert records(cohort) == ["a?.?..c", "?a.b..?"]
    assert given(cohort) == ["XXYYYYY", "XXXXXXX"]
    assert cohort.treatments == ("X", "Y")
    assert (account.rows_read, account.rows_used, account.patients) == (6, 4, 2)
    assert records(build(rows, schedule=[0, 1, 3, 6], spacing="visits")[0]) == ["a??c", "?a??"]


def test_visit_spacing_without_a_schedule_does_not_close_a_gap(build):
    cohort, account = build("1,0,a,X 1,2,b,X 1,9,c,X 2,0,a,X 2,9,b,X", spacing="visits")
    assert records(cohort) == ["abc", "a.b"]
    assert account.visit_times == [0, 2, 9]


def test_dates_count_from_each_patients_first_visit(build):
    rows = "1,2024-02-26,a,X 1,2024-03-05,b,X 2,2023-12-31T16:00,c,X 2,2024-01-14T09:00,a,X"
    assert records(build(rows, step=7)[0]) == ["ab", "c.a"]
    assert records(build(rows, step=7, schedule=[0, 7, 14])[0]) == ["a??", "c?a"]


def test_a_baseline_column_is_a_first_visit_under_the_first_treatment(build):
    rows, header = "1,2,b,Y,a 1,1,c,X, 2,1,a,Y, 2,2,a,Y,", HEADER + ",y0"
    cohort, account = build(rows, header, baseline="y0")
    assert (records(cohort), given(cohort)) == (["acb", "?aa"], ["XXY", "YYY"])
    assert account.rows_used == 4


def test_a_wide_table_takes_its_order_from_the_study_and_its_size_from_the_counts(build):
    cohort, account = build("c,b,a,X,2 ,,c,Y,1 a,a,a,Y,0", "y3,y1,y0,arm,n", count="n", **WIDE)
    assert records(cohort) == ["ab.c", "ab.c", "c?.?"]
    assert cohort.patients.tolist() == ["1#1", "1#2", "2#1"]
    assert account.dropped == {"a count of zero": 1}


@pytest.mark.parametrize(("rule", "score"), [("first", 2), ("last", 12), ("mean", 7)])
def test_conflicting_rows_follow_the_rule(build, rule, score):
    cohort, account = build("1,0,2,X 1,1,3,X 1,0,,X 1,0,12,X", states=BANDS, repeated=rule)
    assert cohort.score.tolist() == [score, 3]
    assert cohort.outcome[0] == score // 5
    assert account.rows_used == 2


def test_copies_of_a_row_need_no_rule_and_the_nearer_visit_takes_a_step(build):
    cohort, account = build("1,0,a,X 1,0,a,X 1,5,b,X 1,7,c,X 1,9,b,Y 1,14,a,Y", step=7)
    assert (records(cohort), given(cohort)) == (["aca"], ["XYY"])
    assert sorted(account.dropped.values()) == [1, 2]


def test_a_missed_visit_can_be_a_state_but_a_step_between_visits_cannot(build):
    states = BANDS | {"names": ["a", "b", "c", "gone"], "missed": "gone"}
    cohort, _ = build("1,0,1,X 1,1,,X 2,0,7,X 2,3,7,X", states=states, schedule=[0, 1, 3])
    assert records(cohort) == ["ag.g", "bg.b"]


def test_labels_that_differ_only_in_case_are_joined_and_reported(build):
    cohort, account = build("1,0,A,Drug 1,1,b,DRUG 2,0,a,Drug 2,1,B,Drug")
    assert (records(cohort), cohort.treatments) == (["ab", "ab"], ("Drug",))
    assert '"DRUG"' in str(account)


def test_covariates_come_from_either_table_with_their_gaps(build, tmp_path):
    (tmp_path / "people.csv").write_text("id,educ,gene\n2,3,Aa\n1,1,AA\n9,2,aa\n")
    cohort, _ = build(
        "01,0,a,X, 01,1,a,X,61.5 02,0,a,X, 03,0,a,X,40",
        HEADER + ",age",
        covariates=["age", "educ", "gene"],
        categorical=["educ", "gene"],
        covariate_file="people.csv",
    )
    first = cohort.to_frame().groupby("patient").first()
    np.testing.assert_array_equal(first["age"], [61.5, np.nan, 40])
    assert first["educ"].tolist()[:2] == ["1", "3"]
    assert first["gene"].tolist()[:2] == ["AA", "Aa"]
    assert first.loc["03", ["educ", "gene"]].isna().all()


def test_a_covariate_of_zeros_and_ones_is_categorical(build):
    rows = " ".join(f"{n},{t},a,X,{n % 2}" for n in range(6) for t in (0, 1))
    cohort, _ = build(rows, HEADER + ",male", covariates=["male"])
    assert cohort.covariates.schema.categorical == {"male": ("0", "1")}


STEADY = " ".join(f"{n},2024-01-0{day},a,X" for n in range(8) for day in (1, 8))
CROWDED = " ".join(f"{n},{t / 4},a,X" for n in range(9) for t in range(5))
DEATH = {"model": {"prior": {"absorbing": ["c"]}}}


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ("1,0,a,X 1,1,d,X", {}, 'row 3: column "y" has "d", which is not a state'),
        ("1,0,a,X 7,1,a,X 7,1,b,X", {}, "rows 3 and 4: one patient has different values"),
        ("1,0,a,X ,1,b,X", {}, "row 3: there is an outcome, but no patient"),
        ("1,0,a,X 1,,b,X", {}, "row 3: there is an outcome, but no time"),
        ("1,0,1,X 1,1,2,X Total,1,3,", {"states": BANDS}, "seems to sum up the others"),
        ("1,0,a,X 2,0,b,X", {}, "No patient in visits.csv has two outcomes"),
        ("1,0,3,X 1,1,999,X", {"states": BANDS}, 'looks like a code for "not measured"'),
        ("1,0,3,X 1,1,-9,X", {"states": BANDS}, 'looks like a code for "not measured"'),
        ("1,0,3,X 1,1,31,X", {"states": BANDS | {"range": [0, 27]}}, "scores run from 0 to 27"),
        ("1,0,a,X 1,1e12,a,X", {}, "the limit is 20,000"),
        (STEADY + " 3,2042-01-15,a,X", {"step": 7}, 'row 18: patient "3" has "2042-01-15"'),
        (STEADY + " 3,2004-01-15,a,X", {"step": 7}, 'row 18: patient "3" has "2004-01-15"'),
        (STEADY + " 3,2024-01-04,a,X", {"spacing": "visits"}, "the common ones are 0, 7"),
        (CROWDED, {}, "Use a shorter `step`"),
        ("1,0,a,X 1,8,a,X", {"schedule": [0, 7]}, "no follow-up visit at a time in `schedule`"),
        ("1,0,a,X 1,1,a,X", {"schedule": [0, 1, 14], "step": 7}, "0 and 1 fall on one step"),
        ("1,0,c,X 1,2,a,X", DEATH, 'patient "1" moves from "c" to "a"'),
        (" ".join(f"1,{n},a,T{n}" for n in range(200)), {}, "200 treatments, but the limit is 100"),
        ("1,0,a,X,3 1,1,a,X,4", {"covariates": ["z"]}, "must be fixed before treatment"),
        (" ".join(f"{n},0,a,X,{n}kg" for n in range(20)), {"covariates": ["z"]}, "with no units"),
        ("1,0,a,X,1e9 1,1,a,X,1e9", {"count": "z"}, "the limit is 10,000,000"),
        ("1,0,a,X,0.5 1,1,a,X,0.5", {"count": "z"}, "not a number of patients"),
        ("1,1,a,X,a 1,2,a,X,b", {"baseline": "z"}, "A patient has one baseline"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_fault_is_refused_with_its_cause(build, rows, options, message):
    with pytest.raises(InputError, match=re.escape(message)):
        build(rows, HEADER + ",z", **options)


def test_nobody_drops_out_of_an_absorbing_state(build):
    cohort, _ = build("1,0,a,X 1,1,c,X 2,0,a,X 2,1,b,X", schedule=[0, 1, 2], **DEATH)
    assert records(cohort) == ["ac", "ab?"]


def cohort_at(times, **options):
    rows = [(patient, time, "a") for patient, record in enumerate(times) for time in record]
    frame = pd.DataFrame(rows, columns=["id", "t", "y"])
    return Cohort.from_frame(
        frame, patient="id", time="t", outcome="y", states=["a", "b"], **options
    )


@pytest.mark.parametrize("randomised", [False, True])
@pytest.mark.parametrize("kind", ["unequal gaps", "jitter", "random gaps", "unequal lengths"])
def test_no_dropout_is_invented(kind, randomised):
    rng, plan = np.random.default_rng(0), np.array([0, 14, 28, 56, 84])
    record = {
        "unequal gaps": lambda: plan,
        "jitter": lambda: plan + rng.integers(-3, 4, size=5),
        "random gaps": lambda: 7 * rng.integers(1, 6, size=5).cumsum(),
        "unequal lengths": lambda: 7 * np.arange(rng.integers(3, 25)),
    }[kind]
    for step in (1, 7):
        cohort = cohort_at([record() for _ in range(200)], step=step, randomised=randomised)
        assert not dropouts(cohort).any()
        assert attendance(cohort)["missed"].sum() == 0


def test_an_arm_that_was_planned_to_be_shorter_has_no_dropouts(build):
    rows = [f"{n},{t},a,{'XY'[n % 2]}" for n in range(20) for t in range(3 + 2 * (n % 2))]
    assert not dropouts(build(" ".join(rows), randomised=True)[0]).any()


def test_a_footnote_is_neither_a_patient_nor_a_treatment(build):
    cohort, account = build("X,a,b,c Source:clinic", "arm,y0,y1,y3", **WIDE)
    assert (len(cohort), cohort.treatments, account.rows_used) == (1, ("X",), 1)


@pytest.mark.parametrize("jitter", [0, 3])
def test_dropouts_from_a_shared_plan_are_found_without_a_schedule(jitter):
    rng, plan = np.random.default_rng(0), np.array([0, 14, 28, 56, 84])
    n_visits = rng.choice([1, 2, 3, 4, 5], size=200, p=[0.1, 0.1, 0.1, 0.1, 0.6])
    cohort = cohort_at([(plan + rng.integers(-jitter, jitter + 1, size=5))[:n] for n in n_visits])
    np.testing.assert_array_equal(dropouts(cohort), n_visits < 5)
    assert attendance(cohort)["missed"].sum() == (5 - n_visits).sum()


def test_dropouts_take_the_worst_state_only_at_planned_visits_after_they_left(build):
    cohort, _ = build("X,1,,6 X,1,, Y,6,12, Y,,,", "arm,y0,y1,y3", states=BANDS, **WIDE)
    worst = with_dropouts_in(cohort, 2)
    assert records(cohort) == ["a?.b", "a?.?", "bc.?", "??.?"]
    assert records(worst) == ["a?.b", "ac.c", "bc.c", "?c.c"]
    assert (worst.score[worst.outcome == 2] >= 10).all()
    assert attendance(cohort).astype(object).fillna("").to_numpy().tolist() == [
        ["X", 1, "a", 2, 0, 2, 1],
        ["X", 3, "a", 2, 1, 1, 0],
        ["Y", 1, "", 1, 0, 1, 1],
        ["Y", 1, "b", 1, 1, 0, 0],
        ["Y", 3, "", 1, 0, 1, 0],
        ["Y", 3, "c", 1, 0, 1, 1],
    ]


def test_a_simulated_cohort_survives_a_trip_through_a_shuffled_table():
    world = random_world(n_treatments=12, n_features=2, seed=0)
    cohort = simulate(world, 120, 6, switching=0.3, missed=0.2, dropout=0.1, seed=0).cohort
    back = Cohort.from_frame(
        cohort.to_frame().sample(frac=1, random_state=0),
        patient="patient",
        time="step",
        outcome="state",
        treatment="treatment",
        covariates=["x1", "x2"],
        states=cohort.states,
    )
    assert back.treatments == cohort.treatments
    for name in ("patients", "offsets", "outcome", "treatment"):
        np.testing.assert_array_equal(getattr(back, name), getattr(cohort, name))
    np.testing.assert_array_equal(back.covariates.numeric, cohort.covariates.numeric)
    assert repr(back).startswith("Cohort of 120 patients")


def test_a_frame_that_loses_rows_says_so():
    with pytest.warns(UserWarning, match="Dropped 1 row: off the schedule"):
        cohort_at([[0, 1, 2]], schedule=[0, 2])


def test_a_new_patients_future_visits_are_not_missed(advise):
    states = {"names": ["a", "b", "gone"], "missed": "gone"}
    cohort, _ = advise("1,0,a,Y 2,0,b,X 2,3,a, 3,0,,", states=states, schedule=[0, 1, 3, 6])
    assert (records(cohort), given(cohort)) == (["a", "bg.a", "?"], ["Y", "XXXX", "-"])


def test_a_new_patient_misses_no_visit_after_death(study_of):
    states = {"names": ["a", "b", "c"], "missed": "b"}
    study = study_of("1,0,a,X 1,1,c,X 1,2,,X", states=states, schedule=[0, 1, 2], **DEATH)
    cohort, _ = load_cohort(study)
    table, schema = study.folder / "visits.csv", cohort.covariates.schema
    new, _ = read_patients(table, study, cohort.treatments, schema, visit_times=None)
    assert records(new) == records(cohort) == ["ac"]


def test_a_model_too_large_to_hold_is_refused_before_fitting(build):
    with pytest.raises(InputError, match="classes 50, treatments 1 and states 3, the model has"):
        build("1,0,a,X 1,1,b,X", model={"classes": 50, "draws": 100_000, "chains": 64})


def test_a_new_patients_latest_outcome_is_never_dropped(advise):
    rows = "1,0,a,X 1,2,b,X 2,0,a,X 2,5,c,X 3,0,a,X 3,1,a,X 3,1.2,c,X"
    assert records(advise(rows, schedule=[0, 1, 3])[0]) == ["a?b", "a?.?.c", "ac"]


def test_a_new_patients_visits_keep_the_steps_of_the_earlier_cohort(advise):
    assert records(advise("1,0,a,X 1,3,b,X", spacing="visits")[0]) == ["a.b"]


def test_a_new_patient_may_have_only_covariates_or_only_a_first_outcome(advise):
    cohort, _ = advise("p,m,55 q,,", "id,sex,age")
    assert (records(cohort), given(cohort)) == (["?", "?"], ["-", "-"])
    assert cohort.covariates.categorical.tolist() == [[1], [-1]]
    assert records(advise("p,c", "id,y")[0]) == ["c"]
    cohort, account = advise("p,,,,55 q,3,b,,", HEADER + ",age", schedule=[0, 1, 3])
    assert (records(cohort), given(cohort), account.dropped) == (["?", "b"], ["-", "-"], {})


def test_a_new_wide_table_may_stop_early(advise):
    cohort, _ = advise("X,a,b ,c,", "Arm,Y0,Y1", trained="X,a,b,c,30,F Y,a,b,c,40,M", **WIDE)
    assert (records(cohort), given(cohort)) == (["ab", "c"], ["XX", "-"])


@pytest.mark.parametrize(
    ("rows", "header", "message"),
    [
        ("1,0,a,Z", HEADER, '"Z", which is not a treatment that the model knows'),
        ("1,0,d,X", HEADER, '"d", which is not a state'),
        ("1,0,a,X,U", HEADER + ",sex", '"U", which is not a level that the model has seen'),
        ("1,0,a,X,old", HEADER + ",age", '"old", which is not a number'),
        ("1,0,a,X,50", HEADER + ",ages", 'no column "age". Did you mean "ages"?'),
        ("1,0,a,X", "id,t,result,arm", 'no column "y"'),
        ("1,a,X 1,b,X", "id,y,arm", 'no column "t"'),
        ("1,0,a 1,1,b", "id,t,y", "no treatment"),
        ("1,2024-01-01,a,X 1,2024-01-31,b,X", HEADER, "Give times as numbers"),
        ("1,2", "other,columns", "has no column"),
    ],
)
def test_a_fault_in_new_patients_is_refused_with_its_cause(advise, rows, header, message):
    with pytest.raises(InputError, match=re.escape(message)):
        advise(rows, header)


ODD_CELLS = [
    "",
    "",
    "NA",
    "0",
    "1",
    "-1",
    "2.5",
    "1e308",
    "-1e99",
    "inf",
    "x",
    "X",
    "é",
    '"',
    "\0",
]
ODD_CELLS += ["2024-01-31", "31/01/2024", "0001-01-01", "1,2", "id", "999", "9" * 30, "week_1"]
ODD_OPTIONS = {
    "schedule": [[0], [0, 1, 3], [1, 2], [0, 1e14]],
    "step": [0.5, 2, 1e-14, 1e14],
    "spacing": ["visits"],
    "repeated": ["first", "last", "mean"],
    "randomised": [True],
    "covariates": [["z"]],
    "baseline": ["z"],
    "count": ["z"],
    "reward": ["z"],
    "missing": [[1], ["x", "X"]],
    "date_format": ["%d/%m/%Y", "%", "%Y%Y", ""],
    "treatment": [None],
    "decimal": [","],
}


def fuzz_once(rng, study_of):
    """Build from a damaged table, and then read it as new patients."""
    rows = [
        [str(n), str(t), str(rng.randrange(15)), "XY"[n % 2], str(n)]
        for n in range(4)
        for t in range(3)
    ]
    rows = rng.choices(rows, k=rng.randrange(1, 14)) if rng.random() < 0.4 else rows
    options = {key: rng.choice(ODD_OPTIONS[key]) for key in rng.sample(sorted(ODD_OPTIONS), 2)}
    if rng.random() < 0.2:
        options |= {"patient": rng.choice(["id", None]), "time": None, "outcome": {"t": 1, "y": 3}}
    states = BANDS | rng.choice([{}, {"missed": "c"}])
    study = study_of("", states=states, **options)
    path = study.folder / study.data.file
    for is_new in (False, True):
        column, cell = rng.randrange(5), rng.choice(ODD_CELLS)
        for row in rng.choices(rows, k=rng.choice([0, 1, 1, 3, 50])):
            row[column] = cell
        path.write_text("\n".join([HEADER + ",z", *map(",".join, rows)]) + "\n")
        if not is_new:
            cohort, account = load_cohort(study)
            assert attendance(cohort)["planned"].sum() > 0
        else:
            labels = cohort.treatments, cohort.covariates.schema
            cohort, account = read_patients(path, study, *labels, visit_times=account.visit_times)
        assert cohort.lengths.min() >= 1
        assert (np.delete(cohort.treatment, cohort.offsets[1:] - 1) >= 0).all()
        assert 0 < account.rows_used <= account.rows_read
        assert len(cohort.to_frame()) >= len(cohort) == account.patients


@pytest.mark.parametrize("n_tables", [250, pytest.param(5000, marks=pytest.mark.slow)])
def test_a_damaged_table_gives_a_sound_cohort_or_an_input_error(study_of, n_tables):
    built = 0
    for seed in range(n_tables):
        try:
            with warnings.catch_warnings(action="error"):
                fuzz_once(random.Random(seed), study_of)
            built += 1
        except InputError:
            pass
    assert built > n_tables / 10


def test_daily_steps_from_dates_are_not_priced_as_months(build):
    rows = "1,2024-01-01,a,x 1,2024-01-31,b,x"
    with pytest.raises(InputError, match="Add `step = 30`"):
        build(rows)
    assert records(build(rows, step=30)[0]) == ["ab"]
