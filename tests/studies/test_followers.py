from dataclasses import replace

import numpy as np
import pytest

from treatwise.core.cohort import MISSED, UNPLANNED
from treatwise.core.rewards import Rewards
from treatwise.core.simulation import random_world, simulate
from treatwise.robust import graphs
from treatwise.studies.followers import against_followers

REWARDS = Rewards(utility=[1.0, 0.5, 0.0])
FIRST, SECOND = "treatment 1", "treatment 2"


def test_in_a_complete_trial_the_estimate_is_the_arm_mean_given_equal_baselines():
    world = replace(random_world(2, seed=0), start=np.tile([0.0, 1.0, 0.0], (1, 2, 1)))
    cohort = simulate(world, 600, 5, seed=0).cohort
    returns = np.array(REWARDS.utility)[cohort.outcome.reshape(-1, 5)[:, 1:4]].sum(axis=1)
    arm = returns[cohort.treatment[::5] == 0]
    policies = {"one": graphs.fixed(world, FIRST, 3)}
    found = against_followers(policies, world, REWARDS, cohort).loc["one"]
    assert (found.steps, found.followers) == (3, len(arm))
    assert found.observed == pytest.approx(arm.mean())
    assert found.observed_se == pytest.approx(arm.std() / np.sqrt(len(arm)), rel=0.3)


@pytest.mark.parametrize("hidden", [False, True])
def test_an_adaptive_rule_is_recovered_though_doctors_and_dropout_follow_the_state(hidden):
    def doctor(visit, band, treatment, rng):
        return (rng.random(len(band)) < np.array([0.2, 0.5, 0.4])[band]).astype(int)

    world = random_world(2, hidden=hidden, seed=1)
    cohort = simulate(world, 30_000, 5, prescriber=doctor, seed=1).cohort
    outcome = cohort.outcome.reshape(-1, 5).copy()
    leaves = (outcome == 2) & (np.random.default_rng(1).random(outcome.shape) < 0.4)
    outcome[:, 1:][leaves[:, :-1].cumsum(axis=1) > 0] = MISSED
    rewards = replace(
        REWARDS,
        cost={SECOND: 2.0},
        state_cost=[0, 1, 3],
        switch_cost=1.5,
        willingness_to_pay=10,
        discount=0.1,
        half_cycle=not hidden,
    )
    rule = {"rule": graphs.threshold(world, "state 2", FIRST, SECOND, 8)}
    found = against_followers(rule, world, rewards, replace(cohort, outcome=outcome.ravel()))
    found = found.loc["rule"]
    assert found.steps == 4
    assert found.observed_se < 0.3
    assert found.observed == pytest.approx(found.modelled, abs=3 * found.observed_se)


def test_steps_between_visits_are_interpolated():
    world = replace(random_world(1, n_treatments=1, seed=2), start=np.array([[[1.0, 0, 0]]]))
    cohort = simulate(world, 200, 3, seed=2).cohort
    outcome = cohort.outcome.reshape(-1, 3).copy()
    outcome[:, 1] = UNPLANNED
    cohort, last = replace(cohort, outcome=outcome.ravel()), 1 - outcome[:, 2].mean() / 2
    found = against_followers({"one": graphs.fixed(world, FIRST, 2)}, world, REWARDS, cohort)
    assert found.observed.item() == pytest.approx((1 + last) / 2 + last)


def test_a_policy_that_nobody_followed_is_left_out():
    world = random_world(2, seed=3)
    policies = {
        "one": graphs.fixed(world, FIRST, 6),
        "switch": graphs.switch_at(world, FIRST, SECOND, 2, 6),
    }
    cohort = simulate(world, 300, 7, seed=3).cohort
    assert list(against_followers(policies, world, REWARDS, cohort).index) == ["one"]
    assert against_followers(policies, world, REWARDS, cohort[:10]).empty


def test_the_dead_are_not_taken_for_dropouts():
    dying = np.array([[0.7, 0.2, 0.1], [0.1, 0.7, 0.2], [0, 0, 1]])
    world = random_world(1, 3, 1, seed=0)
    world = replace(world, start=np.array([[[1.0, 0, 0]]]), transition=dying[None, None, None])
    cohort = simulate(world, 500, 5, seed=0).cohort
    states = cohort.outcome.reshape(-1, 5)
    returns = 10 * np.array(REWARDS.utility)[states[:, 1:]] - 3 * (states[:, :-1] != 2)
    rewards = replace(REWARDS, cost={FIRST: 3}, dead=["state 3"], willingness_to_pay=10)
    until_death = cohort.until((states != 2).sum(axis=1))
    policies = {"one": graphs.fixed(world, FIRST, 4)}
    found = against_followers(policies, world, rewards, until_death).loc["one"]
    assert found.steps == 4
    assert found.observed == pytest.approx(returns.sum(axis=1).mean())
    assert abs(found.observed - found.modelled) < 3 * found.observed_se
