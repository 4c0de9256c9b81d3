import numpy as np
import pandas as pd
import pytest

from treatwise.cli import main
from treatwise.core.building import load_cohort
from treatwise.core.drafting import Answers, gather_answers
from treatwise.core.errors import InputError
from treatwise.core.guessing import guess_columns
from treatwise.core.study import read_study
from treatwise.core.tables import read_table


@pytest.fixture
def visits(tmp_path):
    rng = np.random.default_rng(0)
    patient, visit = np.divmod(np.arange(120), 4)
    frame = pd.DataFrame(
        {
            "age": rng.integers(20, 70, size=30)[patient],
            "Subject ID": patient,
            "Visit date": pd.Timestamp("2024-01-01") + pd.to_timedelta(patient + 14 * visit, "D"),
            "Arm": np.where(patient % 2, "drug", "placebo"),
            'PHQ-9 "total"': rng.integers(28, size=120),
        }
    )
    frame.to_csv(tmp_path / "visits.csv", index=False)
    return tmp_path / "visits.csv"


def init(table, out, *options):
    return main(["init", str(table), "--out", str(out), *options])


def test_a_draft_with_both_answers_is_ready_to_run(visits, tmp_path):
    out = tmp_path / "studies" / "study.toml"
    assert init(visits, out, "--best", "high", "--randomised", "yes") == 0
    study = read_study(out)
    cohort, _ = load_cohort(study)
    assert (len(cohort), cohort.transition_counts().sum()) == (30, 90)
    assert cohort.treatments == ("drug", "placebo")
    assert study.data.randomised
    assert study.decision.utility == (0, 0.5, 1)
    assert study.decision.steps_per_year == pytest.approx(365.25 / 14, abs=0.01)


def test_a_draft_without_answers_cannot_be_run_and_is_not_replaced_once_edited(
    visits, tmp_path, capsys
):
    out = tmp_path / "study.toml"
    assert init(visits, out) == 0
    assert "Fill in randomised, utility" in capsys.readouterr().out
    with pytest.raises(InputError, match="which end is good"):
        read_study(out)
    out.write_text(edited := out.read_text() + "# mine\n")
    assert init(visits, out) == 2
    assert out.read_text() == edited


def test_a_wide_table_is_put_in_order_and_its_questions_are_asked_until_answered():
    frame = pd.DataFrame(
        {"R10": ["ill", "well"], "R2": ["well", "ill"], "arm": [1, 2], "Freq": [3, 4]}
    )
    guess = guess_columns(read_table(frame))
    assert (list(guess.outcome.items()), guess.count) == ([("R2", 2), ("R10", 10)], "Freq")
    replies = iter(["low", "Well", "no"])
    assert gather_answers(guess, None, None, lambda _: next(replies)) == Answers(
        ["well", "ill"], False
    )


@pytest.mark.parametrize(
    ("name", "outcome", "treatment"),
    [
        ("antidepressant", "HAMDTL17", "THERAPY"),
        ("btheb", {"bdi.pre": 0, "bdi.2m": 2, "bdi.3m": 3, "bdi.5m": 5, "bdi.8m": 8}, "treatment"),
        ("respiratory", "status", "treatment"),
        ("ctn0027_weekly", "urine", "treatment"),
    ],
)
def test_the_columns_of_public_trials_are_recognised(shared, name, outcome, treatment):
    guess = guess_columns(read_table(shared / "data" / f"{name}.csv"))
    assert (guess.outcome, guess.treatment) == (outcome, treatment)
