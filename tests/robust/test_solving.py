import csv
import itertools
from dataclasses import replace

import numpy as np
import pytest

from treatwise.core.errors import InputError
from treatwise.robust import exact, problem
from treatwise.robust.clinical_limits import Limits
from treatwise.robust.policy import END, Policy
from treatwise.robust.pomdp import Pomdp
from treatwise.robust.solving import solve

METHODS = ["exact", "point"]
TIGER = Pomdp.from_arrays(
    [np.eye(2), np.full((2, 2), 0.5), np.full((2, 2), 0.5)],
    [[[0.85, 0.15], [0.15, 0.85]], np.full((2, 2), 0.5), np.full((2, 2), 0.5)],
    [[-1, -1], [-100, 10], [10, -100]],
    discount=0.95,
)


def random_model(seed, n_states=3, n_treatments=2, n_observations=2, discount=0.9):
    """Each treatment suits some state, so that what is observed matters."""
    rng = np.random.default_rng(seed)
    rows = (n_treatments, n_states)
    return Pomdp.from_arrays(
        0.5 * np.eye(n_states) + 0.5 * rng.dirichlet([0.3] * n_states, rows),
        rng.dirichlet([0.5] * n_observations, rows),
        2 * np.eye(*rows) + rng.normal(-0.5, 0.3, rows),
        discount=discount,
        start=rng.dirichlet([3] * n_states),
        terminal=rng.normal(size=n_states),
    )


def random_limits(model):
    return Limits.of(
        model.observations, model.treatments, forbidden={"1": ["0"]}, no_switch=[("1", "2")]
    )


def all_trees(model, horizon, limits=None, switch_cost=0):
    """The first treatment and the value vector of every lawful policy tree."""
    trees = [(None, model.terminal)]
    for _ in range(horizon):
        grown = []
        for a in range(len(model.treatments)):
            branches = [
                [
                    model.emission[a, :, o] * (vector - switch_cost * (then not in (a, None)))
                    for then, vector in trees
                    if limits is None or then is None or limits.allowed[o, a, then]
                ]
                for o in range(len(model.observations))
            ]
            for chosen in itertools.product(*branches):
                grown.append(
                    (a, model.reward[a] + model.discount * model.transition[a] @ sum(chosen))
                )
        trees = grown
    return trees


def earned(policy, model, switch_cost=0):
    """Each root's value (root, state), from one linear system over nodes and states."""
    n = len(model.states)
    reward = model.reward[policy.treatment].copy()
    flow = np.zeros((len(policy), n, len(policy), n))
    for node, a in enumerate(policy.treatment):
        for o, child in enumerate(policy.successor[node]):
            step = model.discount * model.transition[a] * model.emission[a, :, o]
            if child == END:
                reward[node] += step @ model.terminal
            else:
                flow[node, :, child] += step
                reward[node] -= switch_cost * (policy.treatment[child] != a) * step.sum(axis=1)
    values = np.linalg.solve(np.eye(reward.size) - flow.reshape(reward.size, -1), reward.ravel())
    return values.reshape(-1, n)[policy.roots]


def assert_lawful(policy, limits):
    node, band = np.nonzero(policy.successor != END)
    following = policy.treatment[policy.successor[node, band]]
    assert limits.allowed[band, policy.treatment[node], following].all()
    assert limits.allowed[-1, -1, policy.treatment[policy.first_node(policy.start)]].all()


@pytest.mark.parametrize("seed", range(10))
def test_solutions_equal_a_search_over_all_policy_trees(seed):
    model = random_model(seed, 2 + seed % 3, 2 + seed % 2, discount=[0.9, 1][seed > 6])
    vectors = np.array([vector for _, vector in all_trees(model, 3)])
    beliefs = np.random.default_rng(seed).dirichlet([0.5] * len(model.states), 200)
    everywhere, at_start = solve(model, 3, method="exact"), solve(model, 3)
    assert (beliefs @ everywhere.alpha.T).max(1) == pytest.approx((beliefs @ vectors.T).max(1))
    best = (vectors @ model.start).max()
    for policy in (everywhere, at_start):
        assert policy.value() == pytest.approx(best, abs=1e-9)
        assert best - 1e-12 <= policy.upper <= best + 1e-4
        assert policy.alpha == pytest.approx(earned(policy, model))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("seed", range(5))
def test_limits_and_switch_costs_equal_a_search_over_all_lawful_trees(seed, method):
    model = random_model(seed, n_treatments=3)
    limits = random_limits(model)
    trees = all_trees(model, 3, limits, 0.2)
    best = max(vector @ model.start for first, vector in trees if limits.allowed[-1, -1, first])
    policy = solve(model, 3, method=method, limits=limits, switch_cost=0.2)
    assert policy.value() == pytest.approx(best, abs=1e-9)
    assert best < solve(model, 3).value()
    assert policy.upper >= best - 1e-12
    assert policy.alpha == pytest.approx(earned(policy, model, 0.2))
    assert_lawful(policy, limits)


@pytest.mark.parametrize("limited", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_no_horizon_is_the_limit_of_long_ones(seed, limited):
    model = replace(random_model(seed, n_treatments=3, discount=0.6), terminal=np.zeros(3))
    rules = {"limits": random_limits(model), "switch_cost": 0.2} if limited else {}
    long = solve(model, 35, method="exact", **rules)
    for method in METHODS:
        policy = solve(model, method=method, **rules)
        assert policy.value() == pytest.approx(long.value(), abs=1e-4)
        assert policy.value() - 1e-6 <= long.value() <= policy.upper + 1e-7
        assert policy.alpha == pytest.approx(earned(policy, model, 0.2 * limited))
        if limited:
            assert_lawful(policy, rules["limits"])
        if method == "exact":
            for belief in np.random.default_rng(seed).dirichlet([0.5] * 3, 20):
                assert policy.value(belief) == pytest.approx(long.value(belief), abs=1e-5)


@pytest.mark.parametrize("seed", range(8))
def test_point_based_bounds_bracket_the_optimum(seed):
    model = random_model(seed, 3, 3, 2)
    best, policy = solve(model, 8, method="exact").value(), solve(model, 8)
    assert best - 1e-3 < policy.value() <= best + 1e-6 <= policy.upper + 2e-6


def test_the_tiger_problem_has_its_published_solution():
    converged = solve(TIGER, method="exact")
    assert (len(converged), converged.horizon) == (9, None)
    assert converged.value() == pytest.approx(19.37136837, abs=1e-8)
    reachable = solve(TIGER)
    assert reachable.value() == pytest.approx(19.37136837, abs=1e-8)
    assert reachable.upper == pytest.approx(19.37136837, abs=1e-4)


def test_the_thesis_patient_is_worth_61424_under_the_best_policy():
    bases = [
        [[0.2, 0.7, 0.1], [0, 0.6, 0.4], [0, 0.22, 0.78]],
        [[0.56, 0.44, 0], [0.12, 0.72, 0.16], [0, 0.27, 0.73]],
        [[0.98, 0.02, 0], [0.02, 0.97, 0.01], [0, 0.3, 0.7]],
    ]
    usual = np.tensordot([0.1, 0.1, 0.8], bases, 1)
    model = Pomdp.from_arrays(
        [usual, 0.2 * usual + [0.8, 0, 0]],
        [[0.95, 0.04, 0.01], [0.03, 0.9, 0.07], [0.01, 0.01, 0.98]],
        50_000 * np.array([1, 0.4, 0.1]) / 12 - [[1000], [2000]],
        discount=1 / 1.0025,
        start=[1, 0, 0],
    )
    for method in METHODS:
        assert solve(model, 24, method=method).value() == pytest.approx(61_423.91, abs=1)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("discount", [0, 0.5, 0.999999])
def test_a_chain_that_never_mixes_has_its_geometric_value(method, discount):
    cycle_and_trap = [[0, 1, 0], [1, 0, 0], [0, 0, 1]]
    model = Pomdp.from_arrays([cycle_and_trap], np.ones((3, 1)), [1, 0, -1], discount=discount)
    expected = [1 / (1 - discount**2), discount / (1 - discount**2), -1 / (1 - discount)]
    assert solve(model, method=method).alpha[0] == pytest.approx(expected, rel=1e-7)


def test_a_reward_at_the_end_of_a_long_corridor_is_found():
    length = 60
    forwards = np.eye(length, k=1)
    forwards[-1, 0] = 1
    back_to_start = np.tile(np.eye(length)[0], (length, 1))
    # The way forwards alternates, so no single treatment gets anywhere.
    odd = np.arange(length)[:, None] % 2 == 1
    transition = [np.where(odd, forwards, back_to_start), np.where(odd, back_to_start, forwards)]
    reward = [np.eye(length)[-1], np.zeros(length)]
    model = Pomdp.from_arrays(
        transition, np.ones((length, 1)), reward, discount=0.99, start=np.eye(length)[0]
    )
    assert solve(model).value() == pytest.approx(0.99**59 / (1 - 0.99**60))
    assert solve(model, 60).value() == pytest.approx(0.99**59)


@pytest.mark.parametrize("horizon", [10, None])
def test_a_crisis_too_rare_to_simulate_is_planned_for(horizon):
    # States: well, crisis, dead. Only the costly second treatment ends a crisis.
    well = [1 - 1e-7, 1e-7, 0]
    model = Pomdp.from_arrays(
        [[well, [0, 0, 1], [0, 0, 1]], [well, [1, 0, 0], [0, 0, 1]]],
        np.eye(3),
        [[1, 0, -1e6], [-1e9, -5, -1e9]],
        discount=0.9,
        start=[1, 0, 0],
    )
    best = solve(model, horizon, method="exact").value()
    assert solve(model, horizon).value() == pytest.approx(best, rel=1e-5)


@pytest.mark.parametrize("method", METHODS)
def test_a_huge_penalty_does_not_blur_the_rest(method):
    plain = random_model(0, 3, 3, 2)
    # Nothing leads to the two extra states, where one treatment is ruinous.
    transition = np.tile(np.eye(7), (3, 1, 1))
    transition[:, :3, :3] = plain.transition
    reward = np.pad(plain.reward, [(0, 0), (0, 4)])
    reward[0, 3:] = -1e12
    padded = Pomdp.from_arrays(
        transition,
        np.pad(plain.emission, [(0, 0), (0, 4), (0, 0)], constant_values=0.5),
        reward,
        discount=0.9,
        start=np.pad(plain.start, (0, 4)),
        terminal=np.pad(plain.terminal, (0, 4)),
    )
    expected = max(vector @ plain.start for _, vector in all_trees(plain, 3))
    assert solve(padded, 3, method=method).value() == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("horizon", [2, None])
def test_a_model_with_no_rewards_is_worth_nothing(method, horizon):
    model = replace(TIGER, reward=np.zeros((3, 2)))
    policy = solve(model, horizon, method=method)
    assert (policy.value(), policy.upper) == (0, 0)


@pytest.mark.parametrize("horizon", [12, None])
@pytest.mark.parametrize("effort", [1e-9, 1e4, 1e5, 1e6, 1e7])
def test_a_search_cut_short_anywhere_still_tells_the_truth(monkeypatch, horizon, effort):
    best = solve(TIGER, horizon, method="exact").value()
    monkeypatch.setattr(problem, "DEFAULT_EFFORT", effort)
    policy = solve(TIGER, horizon)
    assert policy.alpha == pytest.approx(earned(policy, TIGER))
    assert policy.value() - 1e-7 <= best <= policy.upper + 1e-7


def test_an_exact_search_out_of_time_says_so():
    with pytest.warns(UserWarning, match="No exact solution"):
        policy = solve(TIGER, 20, method="exact", time_limit=1e-9)
    assert policy.name == "point-based"
    assert policy.value() < 11.8796 < policy.upper


def test_cross_sums_in_blocks_give_the_same_solution(monkeypatch):
    whole = solve(TIGER, 10, method="exact")
    monkeypatch.setattr(exact, "_BLOCK_CELLS", 14)
    assert np.sort(solve(TIGER, 10, method="exact").alpha, axis=0) == pytest.approx(
        np.sort(whole.alpha, axis=0)
    )


def test_a_seed_gives_one_policy_which_can_be_saved():
    model = random_model(0, 5, 3, 3)
    policy = solve(model, precision=1e-3, seed=3)
    assert policy.to_json() == solve(model, precision=1e-3, seed=3).to_json()
    restored = Policy.from_json(policy.to_json())
    assert (restored.value(), restored.upper) == (policy.value(), policy.upper)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"horizon": 0}, "horizon"),
        ({"horizon": 2.5}, "horizon"),
        ({"horizon": 10**9}, "horizon"),
        ({"method": "best"}, "no method"),
        ({"time_limit": 0}, "time limit"),
        ({"time_limit": np.nan}, "time limit"),
        ({"precision": 0}, "precision"),
        ({"switch_cost": -1}, "switch_cost"),
        ({"seed": -1}, "seed"),
        ({"limits": Limits.of(["x"], ["y"])}, "limits are for"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        solve(TIGER, **options)


def test_no_discount_needs_a_horizon():
    with pytest.raises(InputError, match="Give a horizon"):
        solve(replace(TIGER, discount=1.0))


def reference(shared, table):
    with (shared / "pomdp" / table).open() as file:
        for row in csv.DictReader(file, delimiter="\t"):
            yield shared / "pomdp" / "models" / row["model"], row


def test_every_treatment_model_is_solved_to_within_2_over_24_months(shared):
    for path, row in reference(shared, "horizon24.tsv"):
        policy, lower = solve(path, 24), float(row["lower"])
        assert lower - 2 < policy.value() <= float(row["upper"] or np.inf) + 1e-4, path.name
        assert policy.upper >= lower - 1e-4, path.name


def test_bounds_agree_with_sarsop_where_it_converges(shared):
    for path, row in reference(shared, "reference.tsv"):
        if row["sarsop_status"] == "converged":
            policy, lower = solve(path), float(row["sarsop_lower"])
            assert lower - 1e-3 * abs(lower) < policy.value(), path.name
            assert policy.value() <= float(row["sarsop_upper"]) + 1e-6 * abs(lower), path.name
            assert policy.upper >= lower - 1e-6 * abs(lower), path.name
