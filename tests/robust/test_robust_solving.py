import itertools
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from scipy.optimize import linprog

from treatwise.core.errors import InputError
from treatwise.robust.clinical_limits import Limits
from treatwise.robust.evaluation import evaluate, node_values
from treatwise.robust.intervals import Constraint, IntervalPomdp, fill_cheapest
from treatwise.robust.policy import END
from treatwise.robust.pomdp import Pomdp
from treatwise.robust.quantiles import dirichlet_quantiles
from treatwise.robust.robust_solving import solve_chance_constrained, solve_intervals
from treatwise.robust.solving import solve
from treatwise.robust.uncertain import DirichletPomdp, SampledPomdp, as_pomdps

METHODS = ["exact", "point"]


def tiny(seed, n_states=3, n_treatments=2, n_observations=2):
    """A model in which each treatment suits other states, so that observations matter."""
    rng = np.random.default_rng(seed)
    return Pomdp.from_arrays(
        [[rng.dirichlet(1 + 6 * row) for row in np.eye(n_states)] for _ in range(n_treatments)],
        rng.dirichlet(np.full(n_observations, 0.5), (n_treatments, n_states)),
        rng.normal(size=(n_treatments, n_states)) + 3 * np.eye(n_treatments, n_states),
        terminal=rng.normal(size=n_states),
        discount=0.9,
    )


def all_trees(model, step, horizon, limits=None, switch_cost=0.0):
    """(first treatment, vector) of every policy tree. `step(treatment, ahead)` is one backup."""
    trees = [(None, model.terminal)]
    for _ in range(horizon):
        grown = []
        for given in range(len(model.treatments)):
            options = [
                [
                    vector - switch_cost * (first not in (None, given))
                    for first, vector in trees
                    if first is None or limits is None or limits.allowed[seen, given, first]
                ]
                for seen in range(len(model.observations))
            ]
            grown += [
                (given, step(given, np.array(ahead))) for ahead in itertools.product(*options)
            ]
        trees = grown
    return np.array([vector for _, vector in trees])


def graph_vector(policy, model, step, node):
    if node == END:
        return model.terminal
    ahead = [graph_vector(policy, model, step, child) for child in policy.successor[node]]
    return step(policy.treatment[node], np.array(ahead))


def ordinary_step(model):
    def step(given, ahead):
        arrival = (model.emission[given] * ahead.T).sum(axis=1)
        return model.reward[given] + model.discount * model.transition[given] @ arrival

    return step


def corners(rows, treatment, state):
    """The vertices of a row's polytope, by trying every set of active constraints."""
    lower, upper = rows.lower[treatment, state], rows.upper[treatment, state]
    size = len(lower)
    rules = np.vstack(
        [
            np.column_stack([np.eye(size), upper]),
            -np.column_stack([np.eye(size), lower]),
            *rows.constraints.get((treatment, state), ()),
        ]
    )
    found = []
    for active in itertools.combinations(rules, size - 1):
        system = np.vstack([*active, np.ones(size + 1)])
        if abs(np.linalg.det(system[:, :-1])) > 1e-9:
            found.append(np.linalg.solve(system[:, :-1], system[:, -1]))
    return np.array([row for row in found if (rules[:, :-1] @ row <= rules[:, -1] + 1e-12).all()])


def interval_step(family, optimistic):
    keys = list(np.ndindex(family.model.reward.shape))
    moves = {key: corners(family.transition, *key) for key in keys}
    signals = {key: corners(family.emission, *key) for key in keys}
    extreme, states = (max if optimistic else min), range(len(family.model.states))

    def step(given, ahead):
        arrival = [extreme(signals[given, state] @ ahead[:, state]) for state in states]
        rest = np.array([extreme(moves[given, state] @ arrival) for state in states])
        return family.reward[int(optimistic), given] + family.model.discount * rest

    return step


def assert_best_of(policy, trees, method):
    for belief in np.random.default_rng(0).dirichlet(np.ones(trees.shape[1]), 30):
        best = (trees @ belief).max()
        slack = 1e-7 if method == "exact" else 0.02 * abs(best)
        assert best - slack <= policy.value(belief) <= best + 1e-7


def constrained(seed):
    rules = [
        Constraint("0", "1", [1, -1, 0], 0.0),
        Constraint("0", "0", [0, 1, 1], 0.4),
        Constraint("0", "1", [0, 1, 2], 1.2),
        Constraint("1", "0", [0, 1, 1], 0.3),
        Constraint("1", "2", [1, 1, 0], 0.3),
        Constraint("1", "0", [1, 0], 0.6, on="emission"),
    ]
    return IntervalPomdp.of(tiny(seed), transition=0.3, emission=(0.05, 0.95), constraints=rules)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("optimistic", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_interval_solutions_are_the_best_of_all_policy_trees(seed, optimistic, method):
    family = IntervalPomdp.of(tiny(seed), transition=0.1, emission=0.05, reward=0.2)
    step = interval_step(family, optimistic)
    policy = solve_intervals(family, 3, optimistic=optimistic, method=method)
    assert_best_of(policy, all_trees(family.model, step, 3), method)
    for root, vector in zip(policy.roots[:8], policy.alpha, strict=False):
        assert graph_vector(policy, family.model, step, root) == pytest.approx(vector)


@pytest.mark.parametrize("optimistic", [False, True])
def test_linear_constraints_on_rows_are_obeyed(optimistic):
    family = constrained(0)
    policy = solve_intervals(family, 3, optimistic=optimistic, method="exact")
    assert_best_of(policy, all_trees(family.model, interval_step(family, optimistic), 3), "exact")
    free = IntervalPomdp.of(tiny(0), transition=0.3, emission=(0.05, 0.95))
    loose = solve_intervals(free, 3, optimistic=optimistic, method="exact")
    assert abs(loose.value() - policy.value()) > 1e-3


@pytest.mark.parametrize("method", METHODS)
def test_limits_and_the_price_of_a_switch_bind_robust_solutions(method):
    family = IntervalPomdp.of(tiny(1), transition=0.1)
    limits = Limits.of(("0", "1"), ("0", "1"), no_start={"1": ["0"]})
    policy = solve_intervals(family, 3, method=method, limits=limits, switch_cost=0.1)
    trees = all_trees(family.model, interval_step(family, False), 3, limits, 0.1)
    for belief in np.random.default_rng(0).dirichlet(np.ones(3), 30):
        assert policy.scores(belief[None], 0).max() == pytest.approx(
            (trees @ belief).max(), rel=0.02 if method == "point" else 1e-9
        )


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("seed", range(3))
def test_dirichlet_solutions_are_the_best_of_all_policy_trees(seed, method):
    model = tiny(seed)
    counts = 10 * model.transition

    def step(given, ahead):
        arrival = (model.emission[given] * ahead.T).sum(axis=1)
        return model.reward[given] + 0.9 * dirichlet_quantiles(arrival, counts[given], 0.2)

    policy = solve_chance_constrained(DirichletPomdp.of(model, counts), 3, risk=0.2, method=method)
    assert_best_of(policy, all_trees(model, step, 3), method)


@pytest.mark.parametrize(("method", "scatter"), [("exact", 1), ("exact", 0.2), ("point", 0.2)])
@pytest.mark.parametrize("seed", range(3))
def test_sampled_solutions_are_the_best_of_all_policy_trees(seed, method, scatter):
    centre, parts = tiny(seed), ("transition", "emission", "reward")
    draws = [
        replace(
            centre,
            **{p: (1 - scatter) * getattr(centre, p) + scatter * getattr(other, p) for p in parts},
        )
        for other in (tiny([seed, 1, draw]) for draw in range(9))
    ]
    family, steps = SampledPomdp.of(draws), list(map(ordinary_step, draws))

    def step(given, ahead):
        return np.quantile([each(given, ahead) for each in steps], 0.2, axis=0)

    policy = solve_chance_constrained(family, 3, risk=0.2, method=method)
    assert_best_of(policy, all_trees(family.model, step, 3), method)


@pytest.mark.parametrize("seed", range(3))
def test_without_uncertainty_every_method_gives_the_ordinary_solution(seed):
    model = tiny(seed)
    ordinary = solve(model, 4, method="exact")
    for method in METHODS:
        assert_best_of(
            solve_intervals(IntervalPomdp.of(model), 4, method=method), ordinary.alpha, method
        )
        assert_best_of(
            solve_chance_constrained(SampledPomdp.of([model]), 4, method=method),
            ordinary.alpha,
            method,
        )


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "family", [constrained(1), IntervalPomdp.of(tiny(2), transition=0.1, reward=0.1)]
)
def test_no_model_within_the_bounds_falls_below_the_pessimistic_value(family, method):
    rng, policy = np.random.default_rng(0), solve_intervals(family, 4, method=method)
    root, ceiling = (
        policy.first_node(family.model.start)[0],
        solve_intervals(family, 4, optimistic=True, method="exact").value(),
    )
    vertices = [
        [[corners(rows, a, s) for s in range(3)] for a in range(2)]
        for rows in (family.transition, family.emission)
    ]
    for _ in range(100):
        moves, signals = (
            [[rng.dirichlet(np.full(len(v), 0.1)) @ v for v in by_state] for by_state in part]
            for part in vertices
        )
        model = Pomdp.from_arrays(
            moves,
            signals,
            rng.uniform(*family.reward),
            terminal=family.model.terminal,
            discount=0.9,
        )
        value = family.model.start @ graph_vector(policy, model, ordinary_step(model), root)
        assert policy.value() - 1e-9 <= value <= ceiling + 1e-9


def test_the_greedy_fill_stays_inside_bounds_that_the_thesis_lemma_leaves():
    values, lower, upper = (
        np.array([[3.0, 2, 1]]),
        np.array([0.05, 0, 0.85]),
        np.array([0.25, 0.1, 0.95]),
    )
    assert fill_cheapest(-values, lower, upper)[0] == pytest.approx([0.15, 0, 0.85])
    assert fill_cheapest(values, lower, upper)[0] == pytest.approx([0.05, 0, 0.95])


@pytest.mark.parametrize("seed", range(5))
def test_the_greedy_fill_solves_the_linear_programme(seed):
    rng = np.random.default_rng(seed)
    centre, values = rng.dirichlet(np.ones(7)), rng.normal(size=(1, 7))
    lower, upper = centre * rng.random(7), centre + 0.2 * rng.random(7)
    best = linprog(
        values[0], A_eq=np.ones((1, 7)), b_eq=[1], bounds=np.column_stack([lower, upper])
    )
    assert fill_cheapest(values, lower, upper)[0] @ values[0] == pytest.approx(best.fun)


@pytest.mark.parametrize(
    ("second", "score", "percentile"), [(1, 0.1, 0.2236), (0.02, 0.9948, 0.9635)]
)
def test_the_nested_score_can_lie_on_either_side_of_the_true_percentile(second, score, percentile):
    model = Pomdp.from_arrays([np.eye(2)], np.ones((2, 1)), 0, terminal=[1, 0])
    policy = solve_chance_constrained(DirichletPomdp.of(model, [1, second]), 1, method="exact")
    assert policy.value() == pytest.approx(score, abs=1e-4)
    # The return is the mean of two independent rows' chances of the first state.
    row = stats.beta(1, second)
    other = row.ppf((np.arange(200_000) + 0.5) / 200_000)
    assert row.cdf(2 * percentile - other).mean() == pytest.approx(0.1, abs=2e-4)


def test_a_flat_vector_below_the_envelope_survives_for_its_worst_case():
    model = Pomdp.from_arrays(
        np.full((3, 2, 2), 0.5), np.ones((2, 1)), [[3.5, 0.5], [0.5, 3.5], [1.4, 1.4]]
    )
    bounded, dirichlet = IntervalPomdp.of(model, transition=(0.2, 0.8)), DirichletPomdp.of(model, 1)
    assert solve_intervals(bounded, 2, method="exact").value() == pytest.approx(3.4)
    assert solve_chance_constrained(
        dirichlet, 2, risk=0.2, method="exact"
    ).value() == pytest.approx(3.4)
    assert 3.1 - 1e-9 <= solve_intervals(bounded, 2).value() <= 3.4 + 1e-9


def test_no_one_model_is_always_the_worst_case_even_when_all_is_monotone():
    emission, reward = [[0.9, 0.1], [0.5, 0.5], [0.1, 0.9]], np.array([[20.0, 0, 0], [6, 5, 5]])
    family = IntervalPomdp.of(
        Pomdp.from_arrays(np.full((2, 3, 3), 1 / 3), emission, reward), transition=(0.1, 0.8)
    )
    mixed_plan = family.score(False)(np.broadcast_to(reward, (1, 2, 1, 2, 3)))[0, :, 0] - reward
    assert mixed_plan == pytest.approx(4.31)
    policy = solve_intervals(family, 2, method="exact")
    assert policy.value([0, 1, 0]) == pytest.approx(5 + 5.1)
    assert policy.treatment[policy.successor[policy.first_node([0, 1, 0])]].tolist() == [[1, 1]]


def test_a_backup_weighs_the_vectors_ahead_by_the_next_state():
    moves = [[[0.56, 0.44, 0], [0.12, 0.72, 0.16], [0, 0.27, 0.73]]]
    emission = [[0.95, 0.04, 0.01], [0.03, 0.9, 0.07], [0.01, 0.01, 0.98]]
    model, ahead = Pomdp.from_arrays(moves, emission, 0), np.zeros((1, 1, 2, 3, 3))
    ahead[0, 0, 0, 0] = ahead[0, 0, 1] = [1, 0.4, 0.1]
    expected = np.array([[0.53728, 0.1228, 0.00397], [0.736, 0.424, 0.181]])
    assert IntervalPomdp.of(model).score(False)(ahead)[0, 0] == pytest.approx(expected)
    assert SampledPomdp.of([model]).score(0.1)(ahead)[0, 0] == pytest.approx(expected)


@pytest.mark.parametrize("hidden", [False, True])
def test_intervals_that_hold_a_posterior_bound_its_values(scattered, priced, hidden):
    draws = scattered(40, 2, 3, 2, hidden=hidden)
    family = IntervalPomdp.from_posterior(draws, priced, prob=1)
    policy = solve_intervals(family, 4)
    chosen = family.origin.draws
    floors = (
        node_values(policy, chosen, priced, policy.roots).min(axis=0).reshape(len(policy.roots), -1)
    )
    assert (floors >= policy.alpha - 1e-9).all()
    assert len(evaluate(policy, draws, priced).draws) == 20


def test_a_posteriors_pomdps_value_a_policy_as_the_posterior_does(scattered, priced):
    draws, rewards = scattered(6, 2, 3, 2, hidden=True), replace(priced, switch_cost=0)
    policy = solve_chance_constrained(SampledPomdp.from_posterior(draws, rewards), 3)
    model, root = as_pomdps(draws, rewards)[4], policy.roots[:1]
    expected = graph_vector(policy, model, ordinary_step(model), root[0])
    assert node_values(policy, draws, rewards, root)[4].ravel() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"transition": (0.4, 0.9)}, "treatment '0', state '0' cannot sum to 1"),
        ({"reward": -1}, "lower bound above"),
        ({"emission": np.ones((2, 3, 2))}, "a pair"),
        ({"constraints": [Constraint("0", "1", [1, 1], 0)]}, "2 coefficients; give 3"),
        ({"constraints": [Constraint("0", "1", [1, 1, 1], 0.5)]}, "No row of `transition`"),
    ],
)
def test_impossible_bounds_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        IntervalPomdp.of(tiny(0), **options)


def test_an_exact_solution_too_large_to_enumerate_is_refused():
    family = IntervalPomdp.of(tiny(0, 4, 4, 12), transition=0.05)
    with pytest.raises(InputError, match="use method='point'"):
        solve_intervals(family, 3, method="exact")
