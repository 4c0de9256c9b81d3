from dataclasses import replace

import numpy as np
import pytest

import treatwise as tw
from treatwise.core.arrays import dirichlet

REWARDS = tw.Rewards(utility=[1, 0.5, 0])


@pytest.fixture(scope="module")
def draws():
    world = tw.random_world(3, 3, 2, seed=0)[np.zeros(40, int)]
    rows = dirichlet(np.random.default_rng(0), 20 * world.transition)
    return replace(world, transition=rows, serial=None, treatments=("<b>a</b>", "$b$"))


def test_the_flow_of_a_planned_switch_is_one_change(draws):
    plot = tw.plot_policy(tw.flows(tw.switch_at(draws, "$b$", "<b>a</b>", 3, 5), draws))
    assert plot.sentence.startswith(
        "100% of patients start on $b$. A patient can expect 1.0 changes"
    )
    assert "<b>" not in plot.svg()
    assert "Nobody changes" in tw.plot_policy(tw.flows(tw.fixed(draws, "$b$", 1), draws)).sentence


def test_the_graph_has_a_mark_for_each_node_and_a_line_for_each_link(draws):
    policy = tw.from_start(tw.plan(draws, REWARDS, horizon=4), band=1)
    lines, *marks = tw.plot_graph(policy).figure.axes[0].collections
    assert sum(len(each.get_offsets()) for each in marks) == len(policy)
    assert len(lines.get_segments()) == 3 * (policy.steps_left > 1).sum()
    with pytest.raises(tw.InputError, match="at most 200"):
        tw.plot_graph(tw.fixed(draws, "$b$", 150))


def test_the_triangle_gives_each_treatment_its_true_area():
    # The first treatment is best where state 0 is more likely than not: a quarter of the triangle.
    model = tw.Pomdp.from_arrays(
        [np.eye(3)] * 2, np.ones((3, 1)), [[1, 0, 0], [0, 1, 1]], treatments="ab"
    )
    policy = tw.solve_intervals(tw.IntervalPomdp.of(model), 1)
    assert "a on 25% and b on 75%" in tw.plot_belief_triangle(policy).sentence


def test_the_triangle_of_a_fit_runs_over_classes_in_a_band(draws):
    policy = tw.plan(draws, REWARDS, horizon=4)
    assert "class 3" in tw.plot_belief_triangle(policy, "state 2").svg()
    with pytest.raises(tw.InputError, match="three states"):
        tw.plot_belief_triangle(policy)


def test_the_frontier_names_the_policy_with_the_best_mean(draws):
    frontier = tw.frontier(draws, REWARDS, horizon=4)
    best = frontier.table().query("`mean` == `mean`.max()").index
    assert any(f"“{name}”" in tw.plot_frontier(frontier).sentence for name in best)
