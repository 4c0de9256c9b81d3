from dataclasses import replace

import numpy as np
import pytest

from treatwise.core.errors import InputError
from treatwise.core.simulation import random_world
from treatwise.robust import graphs
from treatwise.robust.clinical_limits import Limits
from treatwise.robust.evaluation import evaluate
from treatwise.robust.frontier import frontier
from treatwise.robust.improvement import improve
from treatwise.robust.planning import choosing_draws, plan


@pytest.mark.parametrize("options", [{}, {"hidden": True}, {"mixed": True}])
@pytest.mark.parametrize("objective", ["percentile", "cvar", "mean"])
def test_improving_raises_the_objective_within_the_limits(scattered, priced, objective, options):
    gains = []
    for seed in range(3):
        draws = scattered(100, 2, 3, 3, strength=4, seed=seed, **options)
        limits = Limits.of(
            draws.bands, draws.treatments, no_switch=[("treatment 1", "treatment 2")]
        )
        policy = plan(draws, priced, horizon=5, limits=limits)
        better = improve(policy, draws, priced, objective=objective)
        found = (evaluate(each, choosing_draws(draws), priced) for each in (policy, better))
        before, after = (v.mean if objective == "mean" else getattr(v, objective)() for v in found)
        gains.append(after - before)
        on_first = (better.treatment == 0) & (better.steps_left > 1)
        assert (better.treatment[better.successor[on_first]] != 1).all()
        assert len(evaluate(better, draws, priced).draws) == 50
    assert min(gains) >= -1e-9
    assert max(gains) > 0.01


def test_a_fixed_treatment_improves_to_the_optimum_of_a_known_chain(priced):
    world, rewards = random_world(1, 3, 3, seed=2), replace(priced, switch_cost=0)
    moves, value = world.transition[0, 0], np.zeros(3)
    for _ in range(6):
        value = (moves @ ([10, 6, 1] + value / 1.05) - [[0.4], [0], [0]]).max(axis=0)
    better = improve(graphs.fixed(world, "treatment 1", 6), world, rewards)
    assert evaluate(better, world, rewards).mean == pytest.approx(world.start[0, 0] @ value)


def test_improving_the_worst_draws_drops_a_gamble(gamble):
    bold = graphs.fixed(gamble[0], "treatment 2", 4)
    careful = improve(bold, *gamble, objective="cvar")
    assert evaluate(bold, *gamble).cvar() < 1.2
    assert evaluate(careful, *gamble).cvar() == pytest.approx(2)
    with pytest.raises(InputError, match="objective"):
        improve(bold, *gamble, objective="median")


def test_the_frontier_holds_the_sure_thing_and_the_gamble(gamble):
    table = frontier(*gamble, horizon=4).table()
    assert table.loc["always treatment 1"].tolist() == pytest.approx([2, 2, True])
    assert table.loc["level 0.1", "mean"] == pytest.approx(2)
    assert table.loc["mean", "mean"] > 2 > table.loc["mean", "percentile"]
    assert table.loc["always treatment 2", "mean"] == pytest.approx(table.loc["mean", "mean"])


def test_a_policy_worse_on_both_counts_is_not_efficient(scattered, priced):
    table = frontier(scattered(60, 2, 3, 3), priced, horizon=6).table()
    assert table.loc[table["mean"].idxmax(), "efficient"]
    assert not table.filter(like="always", axis=0)["efficient"].any()
