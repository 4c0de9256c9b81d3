from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy.special import expit

from treatwise.bayes.runners import run_gibbs_alone
from treatwise.core.arrays import choose
from treatwise.core.building import load_cohort
from treatwise.core.cohort import MISSED, Cohort
from treatwise.core.rewards import Rewards
from treatwise.core.simulation import random_world, simulate
from treatwise.core.study import Study, read_study
from treatwise.robust.forecasting import forecast
from treatwise.robust.graphs import fixed
from treatwise.studies.analysis import Analysis
from treatwise.studies.checks import MOST_PATIENTS
from treatwise.studies.decision import Settings, decide
from treatwise.studies.fitting import fit_study
from treatwise.studies.held_out import HeldOut
from treatwise.studies.sensitivity import rebinned

TREATMENTS = ("treatment 1", "treatment 2")


def analysed(cohort, horizon, utility=(1, 0.6, 0), more=None, **model):
    settings = {
        "data": {"file": "unused.csv", "patient": "id", "time": "t", "outcome": "y"},
        "states": {"names": cohort.states},
        "decision": {"horizon": horizon, "steps_per_year": 1, "utility": utility},
        "model": {"classes": 1, "draws": 100} | model,
    }
    study = Study.checked(settings | (more or {}))
    fit = fit_study(cohort, study, run=None if "sampler" in model else run_gibbs_alone)
    decision = decide(cohort, fit.draws, study.rewards(), Settings.of(study))
    return Analysis(study, cohort, None, fit, decision)


def two_states(chance_of_well, size, steps, seed=0):
    """A trial in which the chance of being well is a function of (step, arm, well before)."""
    rng = np.random.default_rng(seed)
    arm, bands = rng.integers(2, size=size), np.ones((size, steps + 1), int)
    for step in range(1, steps + 1):
        well = chance_of_well(step, arm, bands[:, step - 1] == 0)
        bands[:, step] = choose(rng, np.column_stack([well, 1 - well]))
    return Cohort.from_arrays(bands, arm[:, None], states=["well", "ill"], treatments=TREATMENTS)


@pytest.mark.parametrize("model", [{}, {"sampler": "em"}])
def test_the_right_model_passes_and_adds_no_caveat(model):
    world = random_world(2, n_features=2, likeness=2, seed=1)
    cohort = simulate(world, 400, 8, missed=0.1, seed=1).cohort
    checks = analysed(cohort, 7, classes=2, **model).checks
    assert set(checks.to_frame().status) == {"passed"}, checks
    assert checks.caveats == ()
    assert checks.refitted == bool(model)
    assert "better than a one-class chain" in checks["score"].sentence
    assert sorted(checks["classes"].table.share) == pytest.approx(sorted(world.weight[0]), abs=0.07)


def test_an_effect_that_wears_off_reaches_the_verdict():
    def chance(step, arm, well):
        return 0.3 + 0.2 * well + np.where(step <= 2, 0.4 * arm, 0.25 * (1 - arm))

    analysis = analysed(two_states(chance, 1500, 10), horizon=2, utility=(1, 0))
    assert analysis.verdict.leader == "treatment 1"
    assert all(analysis.checks[name].failed for name in ("time", "shares", "followers"))
    assert "change over time" in analysis.verdict.caveats[0]
    assert 'Without the model, "treatment 2" leads instead' in analysis.verdict.text


def test_a_failure_that_the_followers_rule_out_stays_out_of_the_verdict():
    cohort = two_states(lambda step, arm, well: 0.2 + 0.3 * arm + 0.03 * step, 600, 8)
    checks = analysed(cohort, horizon=8, utility=(1, 0), breaks=[]).checks
    assert checks["time"].failed
    assert checks.caveats == ()


@pytest.mark.parametrize("model", [{}, {"sampler": "em"}])
def test_a_change_that_the_arms_share_is_modelled_and_passes(model):
    cohort = two_states(lambda step, arm, well: expit(arm - 2 * (step <= 3)), 600, 8)
    analysis = analysed(cohort, horizon=3, utility=(1, 0), **model)
    assert analysis.draws.breaks == (3,)
    assert analysis.to_frame()["mean"][list(TREATMENTS)].tolist() == pytest.approx(
        3 * expit([-2, -1]), abs=0.1
    )
    assert not any(check.failed for check in analysis.checks.by_name.values()), analysis.checks


def test_ranges_that_miss_hidden_kinds_of_patient_are_reported():
    frail = np.random.default_rng(1).random(500) < 0.5
    cohort = two_states(lambda step, arm, well: np.where(frail, 0.2, 0.8), 500, 20)
    checks = analysed(cohort, horizon=20, utility=(1, 0)).checks
    assert checks["markov"].failed
    assert "too narrow" in checks["coverage"].sentence
    assert any("80% ranges" in caveat for caveat in checks.caveats)


def test_a_leader_that_depends_on_the_cut_is_reported():
    rng = np.random.default_rng(0)
    arm = rng.integers(2, size=(600, 1))
    # The second treatment leaves many patients just on the good side of the cut.
    score = np.where(
        arm, rng.choice([4, 9, 15], (600, 5), p=[0.3, 0.4, 0.3]), rng.choice([4, 15], (600, 5))
    )
    cohort = Cohort.from_arrays(score >= 10, arm, states=["well", "ill"], treatments=TREATMENTS)
    cohort = replace(cohort, score=score.ravel().astype(float), cuts=(10.0,))
    analysis = analysed(cohort, horizon=4, utility=(1, 0))
    table = analysis.checks["sensitivity"].table
    assert table.lead["as fitted"] == pytest.approx(4 * 0.2, abs=0.2)
    assert table.lead["cuts at 9"] == pytest.approx(-4 * 0.2, abs=0.2)
    assert 'with cuts at 9, "treatment 1" leads instead' in analysis.verdict.caveats[0]


def test_moving_cuts_leaves_visits_without_a_score_alone():
    cohort = Cohort.from_arrays([[0, 1, MISSED, 2]], states=["low", "high", "absent"])
    cohort = replace(cohort, score=np.array([3, 7, np.nan, np.nan]), cuts=(5.0,))
    assert rebinned(cohort, (8.0,)).outcome.tolist() == [0, 0, MISSED, 2]


def test_a_tiny_study_says_what_cannot_be_checked():
    world = random_world(1, n_treatments=1, seed=0)
    checks = analysed(simulate(world, 4, 2, seed=0).cohort, 3).checks
    assert list(checks.to_frame().query("status != 'not possible'").index) == ["score"]


def test_a_large_cohort_with_a_derived_treatment_is_checked_on_a_sample():
    cohort = simulate(random_world(1, seed=2), 2 * MOST_PATIENTS, 4, seed=2).cohort
    derived = {"derived": {"new": {"base": "treatment 1", "factor": 0.3}}}
    checks = analysed(cohort, 3, more=derived).checks
    assert checks.patients == MOST_PATIENTS
    assert set(checks["sensitivity"].table.leader) == {"new"}
    assert "new" not in checks["followers"].table.index
    assert not any(check.failed for check in checks.by_name.values()), checks


@pytest.fixture(scope="module")
def held_out_in(shared, request):
    """Each third of a real study, with the default fit to the other two."""

    @cache
    def thirds(trial):
        path = request.path.with_name("trials") / f"{trial}.toml"
        study = read_study(path, folder=shared / "data")
        cohort, _ = load_cohort(study)
        fold = np.random.default_rng(0).permutation(len(cohort)) % 3
        fits = [fit_study(cohort[fold != f], study, run=run_gibbs_alone) for f in range(3)]
        return [(fit.draws, cohort[fold == f]) for f, fit in enumerate(fits)]

    return thirds


def covered(ranks, where):
    share = np.mean(abs(np.concatenate(ranks) - 0.5) < 0.4)
    print(f"{where}: {share:.1%} of {sum(map(len, ranks))}")
    return share


def in_first_state(draws):
    """A reward for each negative week, or each month employed."""
    return Rewards(utility=np.eye(len(draws.bands))[0].tolist())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("trial", "steps"),
    [("ctn0027_missed", 12), ("ctn0027_missed", 23), ("mvad", 12), ("mvad", 24), ("mvad", 69)],
)
def test_ranges_cover_held_out_patients_of_real_studies(held_out_in, trial, steps):
    rng = np.random.default_rng(0)
    ranks = [
        HeldOut.of_new(draws, patients).ranks(in_first_state(draws), steps, rng)
        for draws, patients in held_out_in(trial)
    ]
    assert 0.75 <= covered(ranks, f"{trial}, {steps} steps from baseline") <= 0.85


@pytest.mark.slow
@pytest.mark.parametrize("steps", [12, 24])
def test_ranges_cover_real_patients_from_any_point_in_their_history(held_out_in, steps):
    rng, ranks = np.random.default_rng(0), []
    for draws, patients in held_out_in("mvad"):
        now = rng.integers(patients.lengths - steps)
        ahead = patients.since(now + 1).until(steps - 1)
        actual = (ahead.outcome.reshape(-1, steps) == 0).sum(axis=1, keepdims=True)
        policy = fixed(draws, draws.treatments[0], steps)
        told = forecast(policy, draws, in_first_state(draws), patients.until(now), returns=True)
        ties = (told.returns == actual).mean(axis=1) * rng.random(len(now))
        ranks.append((told.returns < actual).mean(axis=1) + ties)
    assert 0.75 <= covered(ranks, f"mvad, {steps} steps from a random month") <= 0.85
