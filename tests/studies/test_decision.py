"""The verdict's safe defaults, on posteriors that are built to have a known answer."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from treatwise.core.arrays import dirichlet
from treatwise.core.effects import with_derived_treatment
from treatwise.core.simulation import random_world, simulate
from treatwise.core.study import Study
from treatwise.robust.advice import advise
from treatwise.studies.decision import Settings, decide
from treatwise.studies.verdict import verdict_on

GOOD, POOR = [[0.9, 0.1], [0.6, 0.4]], [[0.6, 0.4], [0.2, 0.8]]
A_WINS, B_WINS, TIE = [[GOOD, POOR]], [[POOR, GOOD]], [[POOR, POOR]]
EACH_THEIR_OWN = [[GOOD, POOR], [POOR, GOOD]]


def posterior(rows, names="AB", strength=400, n_draws=400):
    """Draws round the matrices `rows` (class, treatment), in four chains."""
    rows, rng = np.array(rows), np.random.default_rng(0)
    world = random_world(len(rows), 2, len(names), seed=0)[np.zeros(n_draws, int)]
    return replace(
        world,
        treatments=tuple(names),
        weight=np.full(world.weight.shape, 1 / len(rows)),
        start=np.full(world.start.shape, 0.5),
        transition=dirichlet(rng, np.broadcast_to(strength * rows, (n_draws, *rows.shape))),
        chain=np.arange(n_draws) * 4 // n_draws,
        serial=None,
    )


def judge(draws, *, cohort=None, randomised=True, derived=None, keys=None, **alternatives):
    study = Study.checked(
        {
            "data": {"file": "-", "outcome": {"a": 0, "b": 1}, "randomised": randomised},
            "states": {"names": draws.bands},
            "decision": {"horizon": 8, "utility": [1, 0], "steps_per_year": 1, **(keys or {})},
            "derived": derived or {},
        }
    )
    cohort = cohort or simulate(draws, 200, 9, switching=0.3, dropout=0.02, seed=0).cohort
    decision = decide(cohort, draws, study.rewards(), Settings.of(study), **alternatives)
    return decision, verdict_on(decision, study)


def advice_for(decision, patients):
    return advise(decision.advised, decision.draws, decision.rewards, patients)


def test_a_treatment_that_is_better_for_everyone_wins_and_is_advised():
    decision, verdict = judge(posterior(B_WINS))
    assert (verdict.leader, verdict.clear, verdict.personalise) == ("B", True, False)
    assert verdict.headline == '"B" is the clear winner.'
    assert set(advice_for(decision, decision.cohort)["treatment"]) == {"B"}


def test_values_equal_powers_of_the_transition_matrix():
    decision, _ = judge(posterior(A_WINS))
    start = np.bincount(decision.cohort.until(0).outcome) / len(decision.cohort)
    moves = decision.draws.transition[:, 0]
    by_hand = sum((start @ np.linalg.matrix_power(moves, n))[..., 0] for n in range(1, 9))
    np.testing.assert_allclose(decision.values.sel(strategy=["A", "B"]), by_hand)
    np.testing.assert_allclose(decision.evaluate(), decision.values)


def test_equal_treatments_have_no_clear_winner_and_no_gain():
    _, verdict = judge(posterior(TIE))
    assert not verdict.clear
    assert not verdict.personalise
    assert "No clear winner" in verdict.text
    assert "no evidence that personalising helps" in verdict.text


@pytest.mark.parametrize(
    ("main", "pessimistic", "clear", "named"),
    [
        (A_WINS, A_WINS, True, False),
        (A_WINS, TIE, False, True),
        (A_WINS, B_WINS, False, True),
        (TIE, B_WINS, False, True),
        (TIE, TIE, False, False),
    ],
)
def test_a_winner_must_be_clear_however_dropouts_are_handled(main, pessimistic, clear, named):
    _, verdict = judge(posterior(main), dropout=posterior(pessimistic))
    assert verdict.clear == clear
    assert ("dropout" in verdict.headline) == ("dropout" in verdict.text) == named
    assert "left early" in verdict.text


def test_personalising_is_claimed_only_if_it_survives_the_other_pairing():
    decision, verdict = judge(posterior(EACH_THEIR_OWN))
    assert verdict.personalise
    assert set(advice_for(decision, decision.cohort)["treatment"]) == {"A", "B"}

    swapped = posterior([[GOOD, GOOD], [POOR, POOR]])
    decision, verdict = judge(posterior(EACH_THEIR_OWN), pairings=[swapped])
    assert not verdict.personalise
    assert "paired across arms" in verdict.text
    assert set(advice_for(decision, decision.cohort)["treatment"]) == {verdict.leader}

    decision, verdict = judge(
        posterior(EACH_THEIR_OWN), pairings=[swapped], keys={"adaptive": True}
    )
    assert not verdict.personalise
    assert decision.advised is decision.policy


def test_a_certain_but_trifling_gain_is_not_claimed():
    nearly = [[0.6003, 0.3997], [0.1997, 0.8003]]
    decision, verdict = judge(posterior([[nearly, POOR]], strength=1e12))
    assert decision.gain.min() > 0
    assert not verdict.personalise


def test_claims_are_withheld_where_their_chains_disagree():
    draws = posterior([[GOOD, POOR]])
    draws.transition[:100, 0, 0, 1] = [0.8, 0.2]
    assert judge(draws)[1].clear, "the chains differ, but far less than the lead"
    draws.transition[:100] = 0.1 * draws.transition[:100] + 0.9 * np.array(POOR)
    decision, verdict = judge(draws)
    assert decision.comparison.prob_best["A"] == 1
    assert not verdict.clear
    assert "has not converged" in verdict.sureness

    draws = posterior(EACH_THEIR_OWN)
    draws.transition[:100] = 0.2 * draws.transition[:100] + 0.8 * np.array(POOR)
    decision, verdict = judge(draws)
    assert decision.is_material(decision.gain)
    assert not verdict.personalise
    assert "has not converged" in verdict.personalising


def test_a_point_estimate_supports_no_claim():
    _, verdict = judge(posterior([[GOOD, POOR], [GOOD, POOR], [POOR, GOOD]], n_draws=1))
    assert (verdict.leader, verdict.clear, verdict.personalise) == ("A", False, False)


def test_without_randomisation_the_verdict_speaks_of_associations():
    verdict = judge(posterior(A_WINS), randomised=False)[1]
    assert "associated" in verdict.headline
    assert "associat" not in judge(posterior(A_WINS))[1].text


def test_a_treatment_that_hardly_anyone_had_cannot_lead():
    draws = posterior(B_WINS)
    given = np.zeros((100, 1), int)
    given[0] = 1
    cohort = simulate(draws, 100, 4, prescriber=lambda *_: given[:, 0], seed=0).cohort
    decision, verdict = judge(draws, cohort=cohort)
    assert (verdict.leader, verdict.clear) == ("A", False)
    assert '"B" cannot lead' in verdict.text
    assert set(advice_for(decision, cohort.until(0))["treatment"]) == {"A"}
    assert judge(draws, cohort=cohort, keys={"min_outcomes": 0})[1].leader == "B"


def test_nobody_is_advised_a_switch_that_nobody_made():
    draws = posterior(A_WINS)
    trial = simulate(draws, 100, 4, seed=0).cohort
    decision, verdict = judge(draws, cohort=trial)
    arms = np.take(trial.treatments, trial.until(0).treatment)
    assert list(advice_for(decision, trial)["treatment"]) == list(arms)
    assert "not advised a switch" in verdict.text
    decision, _ = judge(draws, cohort=trial, keys={"unseen_switches": True})
    assert set(advice_for(decision, trial)["treatment"]) == {"A"}


def test_a_forbidden_treatment_is_never_advised_in_that_state():
    decision, _ = judge(posterior(A_WINS), keys={"forbidden": {"A": ["state 1"]}})
    newcomers = decision.cohort.until(0)
    advised = advice_for(decision, newcomers)["treatment"]
    assert set(advised[newcomers.outcome == 0]) == {"B"}


def test_one_treatment_is_not_a_winner():
    _, verdict = judge(posterior([[GOOD]], "A"))
    assert (verdict.leader, verdict.clear, verdict.personalise) == ("A", False, False)
    assert "nothing to compare" in verdict.headline


def test_a_derived_treatment_wins_only_on_its_assumption():
    recorded = posterior(A_WINS)
    cohort = simulate(recorded, 200, 9, seed=0).cohort
    draws = with_derived_treatment(recorded, "C", base="A", factor=0.5)
    _, verdict = judge(draws, cohort=cohort, derived={"C": {"base": "A", "factor": 0.5}})
    assert verdict.leader == "C"
    assert "assumed effect" in verdict.headline


def test_a_treatment_may_share_a_strategys_name():
    decision, _ = judge(posterior(A_WINS, ["adaptive policy", "B"]))
    assert decision.table().index.is_unique
    assert decision.table().loc["adaptive policy", "kind"] == "treatment"


def test_deciding_does_not_import_pymc():
    code = "import sys, treatwise.studies.decision; sys.exit('pymc' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize(("as_seen", "clear"), [(A_WINS, True), (B_WINS, False)])
def test_a_winner_must_also_lead_on_the_visits_that_were_made(as_seen, clear):
    _, verdict = judge(posterior(A_WINS), dropout=posterior(A_WINS), as_seen=posterior(as_seen))
    assert verdict.clear == clear
    assert ("dropout" in verdict.headline) == ("visits that were made" in verdict.text) != clear
