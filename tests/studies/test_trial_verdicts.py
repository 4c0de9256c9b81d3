"""Public trials, against the conclusions of conventional analyses of the same tables."""

from pathlib import Path

import pytest

import treatwise as tw
from treatwise.core.study import read_study

TRIALS = Path(__file__).with_name("trials")
LEADERS = {
    "antidepressant": "DRUG",
    "btheb": "BtheB",
    "respiratory": "treatment",
    "nimh_schizophrenia": "1",
    "koch_depression": "new drug",
}
CLEARLY = {"respiratory", "nimh_schizophrenia", "koch_depression"}

pytestmark = pytest.mark.slow


@pytest.fixture
def analysed(shared, tmp_path):
    def run(name, **data):
        study = read_study(TRIALS / f"{name}.toml", folder=shared / "data")
        study = study.model_copy(update={"data": study.data.model_copy(update=data)})
        tw.analyze(study).save(tmp_path)
        return tw.load(tmp_path)

    return run


@pytest.mark.parametrize("spacing", ["time", "visits"])
@pytest.mark.parametrize("name", LEADERS)
def test_trials_with_an_effect_have_the_known_leader(analysed, name, spacing):
    results = analysed(name, spacing=spacing)
    assert results.verdict.leader == LEADERS[name]
    assert results.verdict.clear or name not in CLEARLY
    assert not results.verdict.personalise
    if (name, spacing) == ("btheb", "visits"):
        assert results.summary()["data"]["transitions"] == {
            "BtheB": [[71, 9, 0], [22, 18, 4], [5, 8, 8]],
            "TAU": [[39, 5, 0], [15, 41, 4], [3, 9, 19]],
        }


def test_a_trial_without_an_effect_has_no_clear_winner(analysed):
    verdict = analysed("pospsy").verdict
    assert not verdict.clear
    assert not verdict.personalise


def test_dropout_is_named_where_it_decides_the_answer(analysed):
    results = analysed("ctn0027_arm")
    assert not results.verdict.clear
    assert not results.verdict.personalise
    assert "dropout" in results.verdict.headline
    assert results.summary()["dropout"]["Methadone"]["prob_best"] > 0.99


def test_methadone_wins_when_a_missed_week_is_a_state(analysed):
    verdict = analysed("ctn0027_missed").verdict
    assert (verdict.leader, verdict.clear, verdict.personalise) == ("Methadone", True, False)


def test_doses_chosen_by_clinicians_give_only_associations(analysed):
    verdict = analysed("ctn0027_treatment").verdict
    assert "associations" in verdict.text
    assert verdict.leader != "none"


def test_a_panel_without_treatments_has_nothing_to_compare(analysed):
    assert "nothing to compare" in analysed("mvad").verdict.headline
