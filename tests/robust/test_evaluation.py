from dataclasses import replace

import numpy as np
import pytest

from treatwise.core.cohort import Cohort
from treatwise.core.conditioning import condition
from treatwise.core.draws import Draws
from treatwise.core.errors import InputError
from treatwise.core.rewards import Rewards
from treatwise.core.simulation import random_world, simulate
from treatwise.robust import graphs
from treatwise.robust.action_values import ActionValues
from treatwise.robust.clinical_limits import Limits
from treatwise.robust.evaluation import PolicyValue, evaluate, held_out, node_values, values
from treatwise.robust.planning import choosing_draws, plan
from treatwise.robust.policy import END, standing
from treatwise.robust.population import Population


def over_all_paths(policy, draws, draw, kind, node, state, previous=None):
    """The return of a node under the `priced` rewards, by walking every path."""
    if node == END:
        return 0.0
    given = policy.treatment[node]
    total = -0.4 * (given == 0) - 0.2 * (previous not in (None, given))
    for following, chance in enumerate(draws.transition[draw, kind, given, state]):
        total += chance * [10, 6, 1][following]
        for band, share in enumerate(draws.band_probability[draw, kind, following]):
            if share:
                child = policy.successor[node, band]
                rest = over_all_paths(policy, draws, draw, kind, child, following, given)
                total += chance * share * rest / 1.05
    return total


def patient_value(policy, draws, draw, node, belief, previous=None):
    return sum(
        share * over_all_paths(policy, draws, draw, kind, node, state, previous)
        for (kind, state), share in np.ndenumerate(belief)
        if share
    )


@pytest.mark.parametrize("hidden", [False, True])
def test_node_values_equal_the_sum_over_all_paths(scattered, priced, hidden):
    draws = scattered(130, 2, 3, 3, hidden=hidden)
    policy = plan(draws, priced, horizon=3)
    roots = policy.roots[::4]
    actual = node_values(policy, draws, priced, roots)
    for draw in (0, 129):
        for (at, kind, state), value in np.ndenumerate(actual[draw]):
            assert value == pytest.approx(
                over_all_paths(policy, draws, draw, kind, roots[at], state)
            )


@pytest.mark.parametrize("hidden", [False, True])
def test_a_cohorts_value_averages_its_patients_at_baseline(scattered, priced, hidden):
    draws = scattered(4, 2, 3, 2, n_features=1, hidden=hidden)
    cohort = simulate(draws, 12, 3, seed=0).cohort
    cohort.outcome[0] = -1
    policy = plan(
        draws, priced, horizon=3, cohort=cohort, limits=Limits.of(draws.bands, draws.treatments)
    )
    baseline = cohort.until(0)
    patients = zip(policy.first_nodes(baseline), condition(draws, baseline).belief[3], strict=True)
    expected = np.mean([patient_value(policy, draws, 3, node, belief) for node, belief in patients])
    assert values([policy], draws, priced, cohort)[0, 3] == pytest.approx(expected)


@pytest.mark.parametrize("hidden", [False, True])
def test_bare_draws_start_from_their_own_distribution(scattered, priced, hidden):
    draws = scattered(2, 2, 3, 2, hidden=hidden)
    policy = graphs.switch_at(draws, "treatment 1", "treatment 2", 2, 3)
    belief = draws.weight[1, :, None] * draws.start[1]
    expected = patient_value(policy, draws, 1, 0, belief)
    assert evaluate(policy, draws, priced).draws[1] == pytest.approx(expected)


def test_representatives_give_nearly_the_value_of_the_whole_cohort(scattered, priced):
    draws = scattered(20, 3, 3, 2, n_features=2, strength=1000)
    cohort = simulate(draws, 3000, 2, seed=0).cohort
    policy = plan(draws, priced, horizon=6, cohort=cohort)
    everyone = Population(cohort.until(0), np.full(3000, 1 / 3000))
    exact = values([policy], draws, priced, everyone)[0]
    assert len(Population.of(draws, cohort).patients) < 300
    assert abs(values([policy], draws, priced, cohort)[0] - exact).max() < 0.05 * exact.std()


@pytest.mark.parametrize("hidden", [False, True])
@pytest.mark.parametrize("planned", [False, True])
def test_action_values_are_that_treatment_and_then_the_policy(scattered, priced, hidden, planned):
    draws = scattered(4, 2, 3, 3, hidden=hidden)
    limits = Limits.of(draws.bands, draws.treatments, no_switch=[("treatment 1", "treatment 2")])
    policy = graphs.fixed(draws, "treatment 3", 2, limits)
    if planned:
        policy = plan(draws, priced, horizon=2, limits=limits)
    patients = simulate(draws, 8, 4, missed=0.3, seed=1).cohort
    patients.outcome[:4] = -1
    belief = condition(draws, patients).belief
    band, current = standing(patients)
    roots, _ = policy.openings(policy.beliefs(patients), band, current)
    actual = ActionValues.of(policy, draws, priced, patients).at(
        slice(None), condition(draws, patients)
    )[..., 2]
    assert (current == 0).any()
    for (patient, given), value in np.ndenumerate(actual):
        if (current[patient], given) == (0, 1):
            assert value == -np.inf
            continue
        node, previous = roots[patient, given], None if current[patient] < 0 else current[patient]
        assert policy.treatment[node] == given
        assert value == pytest.approx(
            patient_value(policy, draws, 2, node, belief[2, patient], previous)
        )


def test_the_thesis_patient_has_the_corrected_values_of_its_fixed_policies():
    bases = np.array(
        [
            [[0.2, 0.7, 0.1], [0, 0.6, 0.4], [0, 0.22, 0.78]],
            [[0.56, 0.44, 0], [0.12, 0.72, 0.16], [0, 0.27, 0.73]],
            [[0.98, 0.02, 0], [0.02, 0.97, 0.01], [0, 0.3, 0.7]],
        ]
    )
    usual = np.tensordot([0.1, 0.1, 0.8], bases, 1)
    world = Draws(
        states=("H", "M", "S"),
        bands=("H", "M", "S"),
        treatments=("I", "II"),
        weight=np.ones((1, 1)),
        start=np.array([[[1.0, 0, 0]]]),
        transition=np.array([[[usual, 0.2 * usual + [0.8, 0, 0]]]]),
    )
    money = {"steps_per_year": 12, "willingness_to_pay": 50_000, "discount": 1.0025**12 - 1}
    rewards = Rewards(utility=[1, 0.4, 0.1], cost={"I": 1000, "II": 2000}, **money)

    def thesis_value(steps):
        # The thesis pays for the state that a month begins in; we pay for the one it ends in.
        cost = evaluate(graphs.sequence(world, steps), world, rewards, part="cost").mean
        health = evaluate(graphs.sequence(world, steps[:-1]), world, rewards, part="health").mean
        return 50_000 * (1 / 12 + health / 1.0025) - cost

    assert thesis_value(["I"] * 24) == pytest.approx(33_556.83, abs=0.01)
    assert thesis_value(["II"] * 24) == pytest.approx(48_602.17, abs=0.01)
    assert thesis_value(["II"] * 23 + ["I"]) == pytest.approx(49_546.36, abs=0.01)


def test_figures_come_only_from_draws_that_took_no_part_in_the_choice(scattered, priced):
    draws = scattered(200, 2, 3, 2)
    policy = plan(draws, priced, horizon=3)
    rest = held_out(policy, draws)
    assert sorted([*rest.serials, *choosing_draws(draws).serials]) == list(range(200))
    assert evaluate(policy, draws, priced).draws == pytest.approx(values([policy], rest, priced)[0])
    assert len(evaluate(policy, scattered(200, 2, 3, 2, seed=1), priced).draws) == 200


def test_a_policy_can_be_tried_in_a_world_with_other_classes(scattered, priced):
    policy = plan(scattered(20, 3, 3, 2), priced, horizon=3)
    truth = random_world(1, 3, 2, seed=5)
    nodes = policy.first_nodes(
        Cohort.from_arrays([[0], [1], [2]], states=truth.bands, treatments=truth.treatments)
    )
    expected = truth.start[0, 0] @ [
        over_all_paths(policy, truth, 0, 0, nodes[s], s) for s in range(3)
    ]
    assert evaluate(policy, truth, priced).mean == pytest.approx(expected)


def test_summaries_of_a_value():
    value = PolicyValue("a", "QALYs", np.arange(11.0)[::-1])
    assert value.percentile(0.1) == pytest.approx(1)
    assert value.interval(0.8) == pytest.approx((1, 9))
    assert value.cvar(2.5 / 11) == pytest.approx((0 + 1 + 0.5 * 2) / 2.5)


def test_a_policy_for_other_labels_is_refused(priced):
    world = random_world(seed=0)
    policy = graphs.fixed(world, "treatment 1", 2)
    with pytest.raises(InputError, match="is for states"):
        evaluate(replace(policy, observations=("a", "b", "c")), world, priced)
    with pytest.raises(InputError, match="no treatment 'x'"):
        evaluate(replace(policy, treatments=("x", "y")), world, priced)
