import re
from dataclasses import replace

import numpy as np
import pytest

from treatwise.core.cohort import UNTREATED
from treatwise.core.conditioning import condition
from treatwise.core.rewards import Rewards
from treatwise.core.simulation import random_world, simulate
from treatwise.robust import graphs
from treatwise.robust.clauses import Clause, ClauseList
from treatwise.robust.clinical_limits import Limits
from treatwise.robust.evaluation import evaluate
from treatwise.robust.merging import from_start, merged
from treatwise.robust.occupancy import flows
from treatwise.robust.planning import plan
from treatwise.robust.policy import Policy
from treatwise.robust.simplify import simplest_rule


def follow(rule, step, band, current, kind=0):
    """Do as a clinician would, who has only the lines and the limits. Everything counts from 0."""
    for patient, condition_, action in rule.lines:
        if current == UNTREATED:
            applies = "new patient" in patient.lower() and (
                "class" not in patient or patient.endswith(f"class {kind + 1}")
            )
        else:
            applies = (
                patient in (f"On treatment {current + 1}", "On any treatment")
                or "in treatment" in patient
            )
        applies |= patient in ("Every patient", "Any other patient")
        bands = [int(number) - 1 for number in re.findall(r"state (\d)", condition_)]
        begins = int((re.findall(r"from step (\d+)", condition_) or [1])[0]) - 1
        if applies and (not bands or band in bands) and step >= begins:
            given = int((re.findall(r"treatment (\d)", action) or [current + 1])[0]) - 1
            if (
                "if the limits allow" not in action
                or rule.policy.limits.allowed[band, current, given]
            ):
                return given
            if "or else continue" in action:
                return current
    raise AssertionError("no line applies")


def assert_lines_describe_the_graph(rule):
    policy = rule.policy
    for (kind, band), node in np.ndenumerate(policy.entry[:, :-1, UNTREATED]):
        assert follow(rule, 0, band, UNTREATED, kind) == policy.treatment[node]
    for node in np.flatnonzero(policy.steps_left > 1):
        step, current = policy.horizon - policy.steps_left[node] + 1, policy.treatment[node]
        for band, child in enumerate(policy.successor[node]):
            assert follow(rule, step, band, current) == policy.treatment[child]


@pytest.mark.parametrize("limited", [False, True])
@pytest.mark.parametrize("seed", range(12))
def test_following_the_lines_is_following_the_rule_that_was_evaluated(
    some_limits, scattered, priced, limited, seed
):
    draws = scattered(20, 2, 3, 3, n_features=2 * (seed % 2), hidden=seed % 3 == 0, seed=seed)
    cohort = simulate(draws, 50, 2, seed=0).cohort
    limits = some_limits if limited else Limits.of(draws.bands, draws.treatments)
    policy = plan(draws, priced, horizon=6, limits=limits, cohort=cohort)
    rule = simplest_rule(policy, draws, priced, cohort=cohort, keep=0.99)
    assert_lines_describe_the_graph(rule)
    full, simple = (
        evaluate(each, draws, priced, cohort=cohort).draws for each in (policy, rule.policy)
    )
    assert rule.loss == pytest.approx(full - simple)


@pytest.mark.parametrize("best", range(3))
def test_a_fixed_treatment_is_stated_with_what_the_limits_force(some_limits, best):
    world = random_world(1, 3, 3, seed=0)
    world.transition[0, 0, best] = [0.9, 0.05, 0.05]
    rewards, name = Rewards(utility=[1, 0.5, 0]), world.treatments[best]
    free = simplest_rule(graphs.fixed(world, name, 4), world, rewards)
    assert free.sentences == [f"Every patient: give {name} throughout."]
    assert free.kept == 1
    assert_lines_describe_the_graph(
        simplest_rule(graphs.fixed(world, name, 4, some_limits), world, rewards)
    )


def test_a_start_that_a_clause_has_wholly_replaced_is_not_mentioned(some_limits):
    rule = ClauseList.plain(some_limits, 1, 1, 3).plus(Clause(0, UNTREATED, 0, 2))
    starts = [str(line) for line in rule.lines() if "start" in line.action]
    assert starts == ["New patient: start with treatment 1."]


@pytest.fixture
def responders():
    """Each class does well on its own treatment, and badly on the other."""
    good, bad = [[0.95, 0.05]] * 2, [[0.05, 0.95]] * 2
    world = random_world(2, 2, 2, n_features=1, seed=0)
    return replace(
        world,
        weight=np.array([[0.6, 0.4]]),
        start=np.full((1, 2, 2), 0.5),
        transition=np.array([[[good, bad], [bad, good]]]),
        feature_mean=np.array([[[-3.0], [3.0]]]),
    )


def test_the_rule_for_responders_is_to_switch_after_a_bad_visit(responders):
    rewards = Rewards(utility=[1, 0])
    rule = simplest_rule(plan(responders, rewards, horizon=8), responders, rewards, keep=0.8)
    assert set(rule.sentences) == {
        "New patient: start with treatment 1.",
        "On treatment 1, if the state is state 2: switch to treatment 2.",
        "On treatment 2, if the state is state 2: switch to treatment 1.",
        "Any other patient in treatment: continue the same treatment.",
    }
    assert 0.8 <= rule.kept < 1
    assert f"keeps {rule.kept:.0%}" in rule.summary


def test_telling_covariates_choose_the_first_treatment(responders):
    rewards, cohort = (
        Rewards(utility=[1, 0]),
        simulate(responders, 100, 9, switching=0.5, seed=0).cohort,
    )
    rule = simplest_rule(
        plan(responders, rewards, horizon=8, cohort=cohort), responders, rewards, cohort=cohort
    )
    assert len(rule.table) == 3
    assert "most like class" in rule.sentences[0]
    policy, baseline = Policy.from_json(rule.policy.to_json()), cohort.until(0)
    likeliest = condition(responders, baseline).class_probability[0].argmax(axis=1)
    assert (policy.treatment[policy.first_nodes(baseline)] == likeliest).all()


def test_merging_finds_the_smallest_cyclic_graph():
    # Six nodes that count the first observation modulo two.
    successor = np.array([[(node + 1) % 6, node] for node in range(6)])
    policy = Policy(
        treatments=("a", "b"),
        observations=("x", "y"),
        treatment=np.arange(6) % 2,
        successor=successor,
        steps_left=None,
        roots=np.array([0]),
    )
    assert merged(policy).successor.tolist() == [[1, 0], [0, 1]]
    assert len(merged(replace(policy, treatment=np.array([0, 0, 0, 0, 0, 1])))) == 6


def test_merging_shrinks_a_plan_and_changes_no_value(scattered, priced):
    draws = scattered(20, 2, 3, 3)
    policy = plan(draws, priced, horizon=6)
    assert len(from_start(policy, band=0)) < len(merged(policy)) < len(policy)
    assert evaluate(merged(policy), draws, priced).draws == pytest.approx(
        evaluate(policy, draws, priced).draws
    )


@pytest.mark.parametrize("hidden", [False, True])
def test_flows_going_forwards_price_a_policy_as_evaluation_does_going_backwards(priced, hidden):
    world, rewards = random_world(2, 3, 3, hidden=hidden, seed=1), replace(priced, discount=0)
    policy = plan(world, rewards, horizon=5)
    flow = flows(policy, world)
    assert flow.switches > 0
    assert flow.moves.sum(axis=1) == pytest.approx(flow.share[1:])
    cost = evaluate(policy, world, rewards, part="cost").mean
    assert 0.4 * flow.share[:, 0].sum() + 0.2 * flow.switches == pytest.approx(cost)
