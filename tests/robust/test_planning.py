import itertools

import numpy as np
import pytest

from treatwise.core.conditioning import condition
from treatwise.core.errors import InputError
from treatwise.core.rewards import Rewards
from treatwise.core.simulation import random_world, simulate
from treatwise.robust import graphs
from treatwise.robust.clinical_limits import Limits
from treatwise.robust.evaluation import evaluate, node_values, values
from treatwise.robust.planning import best_sequence, choosing_draws, plan
from treatwise.robust.policy import Policy, standing


def optimum(world, limits, mass, band, current, steps):
    """The best return under the `priced` rewards, by searching the whole tree of histories."""
    if steps == 0 or mass.sum() == 0:
        return 0.0
    options = []
    for given in np.flatnonzero(limits.allowed[band, current]):
        moved = np.einsum("ks,kst->kt", mass, world.transition[0, :, given])
        price = 0.4 * (given == 0) + 0.2 * (current not in (-1, given))
        rest = sum(
            optimum(
                world, limits, moved * world.band_probability[0, ..., seen], seen, given, steps - 1
            )
            for seen in range(3)
        )
        options.append(moved.sum(axis=0) @ [10, 6, 1] - price * mass.sum() + rest / 1.05)
    return max(options)


@pytest.mark.parametrize("hidden", [False, True])
@pytest.mark.parametrize("limited", [False, True])
@pytest.mark.parametrize("seed", range(2))
def test_in_a_known_world_every_patient_gets_nearly_the_optimum(
    some_limits, priced, hidden, limited, seed
):
    world = random_world(3, 3, 3, n_features=2, likeness=2, hidden=hidden, seed=seed)
    limits = some_limits if limited else Limits.of(world.bands, world.treatments)
    cohort = simulate(world, 6, 30, switching=0.2, seed=seed).cohort
    policy = plan(world, priced, horizon=4, limits=limits, cohort=cohort)
    patients = cohort.until(np.array([0, 0, 1, 3, 10, 29]))
    nodes, beliefs = policy.first_nodes(patients), condition(world, patients).belief[0]
    worth = (node_values(policy, world, priced, nodes)[0] * beliefs).sum(axis=(1, 2))
    for node, value, belief, band, current in zip(
        nodes, worth, beliefs, *standing(patients), strict=True
    ):
        value -= 0.2 * (current not in (-1, policy.treatment[node]))
        best = optimum(world, limits, belief, band, current, 4)
        assert best - 0.002 * abs(best) <= value <= best + 1e-9


@pytest.mark.parametrize("options", [{}, {"hidden": True}, {"mixed": True}])
def test_no_edge_or_first_step_breaks_the_limits(some_limits, scattered, priced, options):
    draws = scattered(40, 2, 3, 3, **options)
    limits = some_limits
    policy = plan(draws, priced, horizon=5, limits=limits)
    inner = policy.steps_left > 1
    following = policy.treatment[policy.successor[inner]]
    assert limits.allowed[np.arange(3), policy.treatment[inner, None], following].all()
    patients = simulate(draws, 200, 3, missed=0.3, seed=0).cohort
    assert limits.allowed[*standing(patients), policy.treatment[policy.first_nodes(patients)]].all()


def test_a_cautious_plan_gives_up_mean_for_a_better_percentile(gamble):
    draws, rewards = gamble
    bold = evaluate(plan(draws, rewards, horizon=4, risk=None), draws, rewards)
    cautious = evaluate(plan(draws, rewards, horizon=4, risk=0.1), draws, rewards)
    assert bold.mean == pytest.approx(4 * 0.6, abs=4 * 4 * 0.2 / np.sqrt(200))
    assert cautious.draws == pytest.approx(2)
    assert bold.percentile(0.1) < 2


@pytest.mark.parametrize("seed", range(3))
def test_no_fixed_treatment_has_a_better_percentile_where_the_choice_was_made(
    scattered, priced, seed
):
    draws = scattered(100, 2, 3, 3, strength=5, seed=seed)
    policies = [
        plan(draws, priced, horizon=6),
        *(graphs.fixed(draws, t, 6) for t in draws.treatments),
    ]
    percentiles = np.quantile(values(policies, choosing_draws(draws), priced), 0.1, axis=1)
    assert percentiles[0] >= percentiles.max() - 1e-9


@pytest.mark.parametrize("seed", range(8))
def test_the_best_sequence_is_the_best_of_all_sequences(priced, seed):
    world = random_world(2, 3, 3, likeness=1, seed=seed)
    limits = Limits.of(world.bands, world.treatments, no_switch=[("treatment 1", "treatment 2")])
    sequences = [
        graphs.sequence(world, steps)
        for steps in itertools.product(world.treatments, repeat=4)
        if ("treatment 1", "treatment 2") not in itertools.pairwise(steps)
    ]
    found = best_sequence(world, priced, horizon=4, limits=limits)
    assert evaluate(found, world, priced).mean == pytest.approx(
        values(sequences, world, priced).max()
    )


def test_a_saved_policy_advises_and_scores_the_same(scattered, priced):
    draws = scattered(40, 2, 3, 3, n_features=1)
    cohort = simulate(draws, 60, 4, switching=0.3, seed=0).cohort
    for policy in (
        plan(draws, priced, horizon=4, cohort=cohort),
        graphs.fixed(draws, "treatment 2", 4),
    ):
        loaded = Policy.from_json(policy.to_json())
        assert (loaded.first_nodes(cohort) == policy.first_nodes(cohort)).all()
        assert (
            evaluate(loaded, draws, priced).draws == evaluate(policy, draws, priced).draws
        ).all()
    with pytest.raises(InputError, match="not a saved policy"):
        Policy.from_json("[1, 2]")


def test_the_same_seed_gives_the_same_policy(scattered, priced):
    draws = scattered(40, 2, 3, 2)
    assert plan(draws, priced, horizon=5).to_json() == plan(draws, priced, horizon=5).to_json()


def test_one_class_treatment_and_step_need_no_special_care(scattered, priced):
    draws = scattered(1, 1, 3, 1)
    expected = draws.start[0, 0] @ draws.transition[0, 0, 0] @ [10, 6, 1] - 0.4
    assert evaluate(plan(draws, priced, horizon=1), draws, priced).mean == pytest.approx(expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"horizon": 0}, "horizon"),
        ({"horizon": 2.5}, "horizon"),
        ({"horizon": 2, "risk": 10}, "risk"),
    ],
)
def test_bad_settings_are_refused(priced, options, message):
    with pytest.raises(InputError, match=message):
        plan(random_world(seed=0), priced, **options)


def test_a_plan_too_large_to_hold_is_refused_at_once():
    with pytest.raises(InputError, match="horizon 5,000, treatments 10 and states 50"):
        plan(random_world(1, 50, 10, seed=0), Rewards(utility=[0.5] * 50), horizon=5000)
