from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from treatwise import InputError, experiment, sample, solve
from treatwise.cli import main
from treatwise.inference.fine_tuning import mean_transitions, personal
from treatwise.robust.graphs import fixed
from treatwise.studies import depression, experiment_policies, experiment_robust
from treatwise.studies.experiment_tools import from_health, true_value


@pytest.mark.parametrize(("structure", "own_share"), [(125, 0.767), (5, 0.487)])
def test_the_population_follows_the_thesis(structure, own_share):
    patients = depression.patients(40_000, structure, periods=(1, 1))
    courses = np.array([0.385, 0.380, 0.235])
    expected = own_share * courses + (1 - own_share) / 2 * (1 - courses)
    np.testing.assert_allclose(patients.membership.mean(axis=0), expected, atol=0.006)
    np.testing.assert_allclose(depression.world().weight[0], courses)
    np.testing.assert_allclose(depression.world().transition[0, 0, 1, 0], [0.84, 0.14, 0.02])
    assert patients.cohort[0].treatment.tolist() == [0, 1]


@pytest.mark.parametrize("n_states", [2, 4, 5])
def test_other_numbers_of_states_keep_the_courses_in_order(n_states):
    world = depression.world(None, n_states=n_states)
    np.testing.assert_allclose(world.transition.sum(axis=-1), 1)
    assert (np.diff(world.transition[0, :, 0, 0, 0]) > 0).all()


def test_true_values_match_a_worked_case():
    patient = personal(depression.world(), np.array([[0.1, 0.1, 0.8]]))
    (problem,) = from_health(patient, depression.REWARDS)
    # The worked case pays for the state that a month begins in.
    reward = 50_000 / 12 * np.array([1, 0.4, 0.1]) - np.array([[1000], [2000]])
    problem = replace(problem, reward=reward, discount=1 / 1.0025)
    policies = [fixed(problem, "I", 24), fixed(problem, "II", 24), solve(problem, 24)]
    values = [true_value(policy, problem) for policy in policies]
    np.testing.assert_allclose(values, [33_556.83, 48_602.17, 61_423.91], atol=1)


@pytest.mark.parametrize("name", ["learning", "policies", "instances", "types", "hiv"])
def test_each_experiment_is_one_command_that_resumes(name, tmp_path):
    assert main(["experiment", name, "--out", str(tmp_path), "--quick"]) == 0
    page, table = (tmp_path / "report.html").read_text(), pd.read_csv(tmp_path / "results.csv")
    assert page.count("<svg") >= 2
    assert "quick size" in page
    CHECKS[name](table)
    assert len(experiment(name, tmp_path, quick=True)) == len(table)
    assert (tmp_path / "report.html").read_text() == page


def check_learning(table):
    errors = table.query("states == 3").groupby("method")["transition_error"].mean()
    assert errors["posterior mean"] < errors["an HMM for each patient"]


def check_policies(table):
    assert table["regret"].min() > -1
    assert table.query("policy == 'random'")["share_of_two"].mean() == pytest.approx(0.3, abs=0.02)
    # Simulated shortfalls against the true model's policy must agree with the exact ones.
    means = table.dropna(subset="regret").groupby("policy")[["net_benefit", "regret"]].mean()
    shortfall = means.loc["pomdp_true", "net_benefit"] - means["net_benefit"]
    np.testing.assert_allclose(shortfall, means["regret"], atol=250)


def check_nothing_beats_the_truth(table):
    assert (table["regret"] / table["value"].abs()).min() > -1e-4
    assert table.query(f"policy == '{experiment_robust.TRUE}'")["regret"].abs().max() < 1e-9


def check_hiv(table):
    means = table.groupby("method")[["coverage", "log_score"]].mean()
    assert means.loc["true model", "coverage"] == pytest.approx(0.8, abs=0.09)
    assert means["log_score"].idxmax() == "true model"


CHECKS = {
    "learning": check_learning,
    "policies": check_policies,
    "instances": check_nothing_beats_the_truth,
    "types": check_nothing_beats_the_truth,
    "hiv": check_hiv,
}


def test_an_unknown_experiment_writes_nothing(tmp_path):
    with pytest.raises(InputError, match="Choose from learning"):
        experiment("everything", tmp_path / "out")
    assert main(["experiment", "hiv", "--out", str(tmp_path / "out"), "--seed", "-1"]) == 2
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
@pytest.mark.parametrize(("structure", "most"), [(125, 0.26), (5, 0.205)])
def test_the_default_posterior_finds_each_patients_transitions(structure, most):
    errors = []
    for seed in range(3):
        truth = depression.patients(800, structure, seed=seed)
        posterior = sample(truth.cohort, 3, membership="mixed", hidden=True, cores=1, seed=seed)
        shares = np.concatenate(posterior.idata.posterior["membership"].to_numpy())
        estimates = mean_transitions(posterior.draws, shares)[:, 0]
        errors.append(depression.distances(estimates, truth.membership).mean())
    print(f"Transition errors at zeta squared {structure}: {np.round(errors, 4)}")
    assert np.mean(errors) <= most


@pytest.mark.slow
def test_the_adaptive_policy_has_far_less_regret_than_an_estimated_membership():
    regret = experiment_policies.mean_regrets(experiment_policies.study(False, 0).run()).mean()
    print(regret)
    assert regret[experiment_policies.OURS] <= 0.6 * regret[experiment_policies.POCM]
    assert regret[experiment_policies.OURS] <= 0.6 * regret[experiment_policies.SAME_BASES]
