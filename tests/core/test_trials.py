"""Public trials, against counts that were made from the same files without this package."""

from pathlib import Path

import numpy as np
import pytest

from treatwise.core.building import load_cohort, read_patients
from treatwise.core.dropout import dropouts
from treatwise.core.study import read_study

TRIALS = Path(__file__).parents[1] / "studies" / "trials"
MOVES = {
    "antidepressant": {
        "DRUG": [[38, 7, 1], [24, 69, 16], [4, 46, 92]],
        "PLACEBO": [[35, 7, 1], [22, 83, 22], [6, 36, 98]],
    },
    "btheb": {
        "BtheB": [[71, 9, 0], [22, 18, 4], [5, 8, 8]],
        "TAU": [[39, 5, 0], [15, 41, 4], [3, 9, 19]],
    },
    "respiratory": {"placebo": [[100, 26], [27, 75]], "treatment": [[49, 29], [19, 119]]},
    "nimh_schizophrenia": {
        "0": [[1, 2, 0, 1], [5, 37, 11, 2], [3, 23, 36, 16], [2, 9, 19, 88]],
        "1": [[41, 11, 0, 0], [73, 129, 29, 4], [32, 111, 89, 22], [13, 77, 98, 127]],
    },
    "pospsy": {
        "1": [[92, 2, 4], [7, 4, 2], [1, 6, 19]],
        "2": [[102, 11, 6], [15, 23, 5], [5, 9, 15]],
        "3": [[58, 3, 3], [10, 13, 2], [1, 7, 12]],
        "4": [[117, 14, 3], [13, 8, 2], [5, 1, 6]],
    },
    "koch_depression": {"new drug": [[131, 22], [112, 55]], "standard": [[74, 63], [101, 122]]},
    "ctn0027_arm": {
        "Methadone": [[3138, 661], [751, 1937]],
        "Outpatient BUP": [[3282, 570], [614, 1707]],
    },
    "ctn0027_treatment": {
        "buprenorphine_high": [[2774, 451], [491, 1309]],
        "buprenorphine_low": [[505, 116], [122, 390]],
        "methadone_high": [[2369, 493], [566, 1409]],
        "methadone_low": [[769, 168], [185, 527]],
        "none": [[3, 3], [1, 9]],
    },
    "mvad": {
        "usual care": [
            [21801, 44, 56, 143, 9, 49],
            [227, 7732, 54, 73, 8, 33],
            [60, 1, 5787, 11, 0, 3],
            [165, 33, 9, 3705, 2, 33],
            [58, 33, 74, 23, 3875, 12],
            [192, 18, 0, 68, 2, 4735],
        ]
    },
    "ctn0027_missed": {
        "Methadone": [[3138, 661, 900], [751, 1937, 769], [792, 728, 2233]],
        "Outpatient BUP": [[3282, 570, 1049], [614, 1707, 897], [885, 766, 6836]],
    },
}
FIRST_STATES = {
    "antidepressant": [5, 61, 106],
    "btheb": [20, 48, 32],
    "respiratory": [61, 50],
    "nimh_schizophrenia": [1, 54, 122, 257],
    "pospsy": [182, 63, 50],
    "koch_depression": [115, 225],
    "ctn0027_arm": [365, 419],
    "ctn0027_treatment": [365, 419],
    "mvad": [83, 275, 0, 17, 179, 158],
}


def trial(name, shared, **data):
    study = read_study(TRIALS / f"{name}.toml", folder=shared / "data")
    return study.model_copy(update={"data": study.data.model_copy(update=data)})


@pytest.mark.parametrize("name", MOVES)
def test_moves_between_visits_equal_the_independent_counts(name, shared):
    cohort, _ = load_cohort(trial(name, shared, spacing="visits"))
    assert (
        dict(zip(cohort.treatments, cohort.transition_counts().tolist(), strict=True))
        == MOVES[name]
    )
    if name in FIRST_STATES:
        first = cohort.outcome[cohort.offsets[:-1]]
        assert np.bincount(first[first >= 0]).tolist() == FIRST_STATES[name]


@pytest.mark.parametrize("name", ["antidepressant", "pospsy"])
def test_visits_in_common_need_no_schedule(name, shared):
    planned, _ = load_cohort(trial(name, shared))
    cohort, _ = load_cohort(trial(name, shared, spacing="visits", schedule=None))
    np.testing.assert_array_equal(cohort.transition_counts(), planned.transition_counts())
    np.testing.assert_array_equal(dropouts(cohort), dropouts(planned))


@pytest.mark.parametrize(
    ("name", "patients", "dropped", "left"),
    [
        ("antidepressant", 172, 0, 43),
        ("btheb", 100, 0, 48),
        ("respiratory", 111, 0, 0),
        ("nimh_schizophrenia", 437, 34, 102),
        ("koch_depression", 340, 3, 0),
    ],
)
def test_patients_rows_and_dropouts_are_all_accounted_for(name, patients, dropped, left, shared):
    cohort, account = load_cohort(trial(name, shared))
    assert (account.patients, account.rows_read - account.rows_used) == (patients, dropped)
    assert dropouts(cohort).sum() == left


@pytest.mark.parametrize("name", ["antidepressant", "btheb", "ctn0027_treatment"])
def test_a_trial_read_as_new_patients_has_the_same_records(name, shared):
    study = trial(name, shared)
    cohort, account = load_cohort(study)
    labels = cohort.treatments, cohort.covariates.schema
    new, _ = read_patients(
        study.folder / study.data.file, study, *labels, visit_times=account.visit_times
    )
    assert new.until(new.last_visit).to_frame().equals(cohort.until(cohort.last_visit).to_frame())
