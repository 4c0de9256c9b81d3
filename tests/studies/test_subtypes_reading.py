import numpy as np
import pandas as pd
import pytest

from treatwise.core.errors import InputError
from treatwise.inference.trajectory_simulation import simulate_trajectories
from treatwise.studies.subtypes import explore
from treatwise.studies.subtypes_reading import Settings, read_scores
from treatwise.studies.subtypes_window import Window

VISITS = simulate_trajectories(25)


def settings(**changes):
    return Settings.checked(
        {"patient": "patient", "time": "day", "score": "mood", "step": 14} | changes
    )


def placed(table, **changes):
    scores = read_scores(table, settings(**changes))
    window = Window.chosen_for(scores, settings(**changes))
    return window, window.applied(scores)


def test_times_with_a_common_origin_are_kept():
    window, scores = placed(VISITS)
    assert (window.since_first, window.start, window.periods, window.min_visits) == (
        False,
        0,
        20,
        6,
    )
    assert scores.records(0).time.tolist() == VISITS.day.tolist()


@pytest.mark.parametrize("as_dates", [False, True])
def test_staggered_entry_is_counted_from_each_first_visit(as_dates):
    day = VISITS.day + 90 * VISITS.patient
    if as_dates:
        day = pd.Timestamp("2020-01-01") + pd.to_timedelta(day, "D")
    since_first = VISITS.day - VISITS.groupby("patient").day.transform("min")
    assert placed(VISITS.assign(day=day))[1].records(0).time.tolist() == since_first.tolist()


def test_row_order_changes_nothing():
    shuffled = explore(VISITS.sample(frac=1, random_state=0), settings())
    pd.testing.assert_frame_equal(shuffled.curves(), explore(VISITS, settings()).curves())


def test_every_row_is_used_or_accounted_for():
    first = VISITS[:1]
    extra = [first.assign(mood=first.mood + 2), first.assign(day=1, mood=-1), first.assign(day=9e3)]
    scores = placed(pd.concat([VISITS, *extra]), missing=[-1])[1]
    assert sorted(scores.account.dropped.values()) == [1, 1, 1]
    assert scores.account.rows_used == len(scores.visits) == len(VISITS)
    assert scores.records(0).score[0] == pytest.approx(VISITS.mood[0] + 1)


def test_two_scores_may_come_on_separate_rows():
    apart = pd.concat([VISITS.drop(columns="mood"), VISITS.drop(columns="ideation")])
    scores = read_scores(apart, settings(score=["mood", "ideation"]))
    assert scores.records(1, 0).score.tolist() == VISITS.ideation.tolist()


def test_a_baseline_column_becomes_the_first_visit():
    table = VISITS.assign(day=VISITS.day + 14, before=VISITS.patient)
    records = placed(table, baseline="before")[1].records(0)
    assert records.score[records.offsets[:-1]].tolist() == list(range(1, 26))
    assert not records.time[records.offsets[:-1]].any()


def test_a_measured_group_is_cut_at_its_quartiles():
    groups = read_scores(VISITS.assign(age=VISITS.patient + 20), settings(group="age")).groups
    assert groups.age.value_counts(sort=False).tolist() == [7, 6, 6, 6]


@pytest.mark.parametrize("second", [0, np.nan])
def test_a_second_score_that_says_nothing_is_skipped(second):
    found = explore(VISITS.assign(ideation=second), settings(score=["mood", "ideation"]))
    assert {"Cross-correlation and lags", "Opposite changes"} <= set(found.skipped)


@pytest.mark.parametrize(
    ("table", "changes", "message"),
    [
        (VISITS.assign(mood=np.nan), {}, "holds no scores"),
        (VISITS.assign(mood=3), {}, "same at every visit"),
        (VISITS.assign(mood=VISITS.mood.mask(VISITS.index == 3, 999)), {}, "row 4.*not measured"),
        (VISITS.assign(day=VISITS.day.mask(VISITS.index == 3)), {}, 'nothing in column "day"'),
        (VISITS.assign(patient=1), {}, "different scores at one time"),
        (VISITS.drop_duplicates("patient"), {}, "at two times"),
        (VISITS, {"step": 0.01}, "limit is 400"),
        (VISITS, {"step": 5000}, "shorter than one"),
        (VISITS, {"step": 0}, "`step`"),
        (VISITS, {"min_visits": 50}, "Lower `min_visits`"),
        (VISITS, {"score": ["mood", "ideation", "shape"]}, "one `score`, or two"),
        (VISITS, {"score": ["mood", "mood"]}, "more than once"),
        (VISITS, {"thresholds": [2]}, "need a second"),
        (VISITS, {"group": "ideation"}, "same at all of a patient's visits"),
    ],
)
def test_bad_input_is_refused_with_a_remedy(table, changes, message):
    with pytest.raises(InputError, match=message):
        explore(table, settings(**changes))
