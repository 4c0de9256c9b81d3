import itertools
from dataclasses import replace

import numpy as np
import pytest

from treatwise.core.cohort import Cohort
from treatwise.core.conditioning import condition
from treatwise.core.errors import InputError
from treatwise.core.mixtures import as_classes
from treatwise.core.rewards import Rewards
from treatwise.core.simulation import random_world, simulate
from treatwise.robust import forecasting, graphs
from treatwise.robust.clinical_limits import Limits
from treatwise.robust.evaluation import evaluate, held_out
from treatwise.robust.forecasting import forecast
from treatwise.robust.planning import plan

HEALTH = Rewards(utility=[1.0, 0.6, 0.1])
FAMILIES = [{"hidden": h, "mixed": m} for h in (False, True) for m in (False, True)]


@pytest.mark.parametrize("family", FAMILIES, ids=str)
@pytest.mark.parametrize("half_cycle", [False, True])
def test_rollouts_agree_with_exact_evaluation(scattered, priced, family, half_cycle):
    draws, rewards = scattered(20, 2, 3, 3, **family), replace(priced, half_cycle=half_cycle)
    newcomers = simulate(draws, 6, 1, seed=0).cohort
    policy = plan(draws, rewards, horizon=6)
    returns = forecast(policy, draws, rewards, newcomers, rollouts=20_000, returns=True).returns
    exact = evaluate(policy, draws, rewards, cohort=newcomers).mean
    assert returns.mean() == pytest.approx(exact, abs=4 * returns.std() / np.sqrt(20_000))


@pytest.mark.parametrize("hidden", [False, True])
def test_returns_have_the_distribution_of_all_paths_in_all_draws(scattered, hidden):
    draws = scattered(3, 2, 3, 2, hidden=hidden, strength=3)
    patient = Cohort.from_arrays([[2, -1, 1]], 1, states=draws.bands, treatments=draws.treatments)
    belief = condition(draws, patient).belief[:, 0] / len(draws)
    outcomes, chances = [], []
    for (draw, kind, start), weight in np.ndenumerate(belief):
        for path in itertools.product(range(3), repeat=3):
            moves = draws.transition[draw, kind, 0, (start, *path[:-1]), path]
            outcomes.append(np.take(HEALTH.utility, path).sum())
            chances.append(weight * moves.prod())
    policy = graphs.fixed(draws, "treatment 1", 3)
    returns = forecast(policy, draws, HEALTH, patient, rollouts=30_000, returns=True).returns[0]
    for cut in np.unique(np.round(outcomes, 6)) + 1e-3:
        expected = np.dot(np.less(outcomes, cut), chances)
        assert (returns < cut).mean() == pytest.approx(expected, abs=2 / np.sqrt(30_000))


@pytest.mark.parametrize("hidden", [False, True])
def test_ranges_cover_what_happens_next_to_patients_part_way(hidden):
    world = random_world(2, 3, 1, n_features=1, likeness=2, hidden=hidden, seed=3)
    truth = simulate(world, 3000, 20, seed=1)
    policy = graphs.fixed(world, "treatment 1", 16)
    utility = [1.0, 0.583, 0.071]
    table = forecast(policy, world, Rewards(utility=utility), truth.cohort.until(3)).table
    happened = np.take(utility, truth.states[:, 4:]).sum(axis=1)
    low, high = table["outcome_low"], table["outcome_high"]
    # Returns are discrete, so 80% lies between the open and the closed range's coverage.
    assert ((happened > low + 1e-9) & (happened < high - 1e-9)).mean() < 0.83
    assert ((happened > low - 1e-9) & (happened < high + 1e-9)).mean() > 0.77


def test_an_observed_reward_adds_its_noise():
    world = random_world(1, 3, 1, seed=0)
    world = replace(
        world, reward_mean=np.full((1, 1, 1, 3), 5.0), reward_sd=np.full((1, 1, 3), 2.0)
    )
    patient = simulate(world, 1, 1, seed=0).cohort
    policy = graphs.fixed(world, "treatment 1", 4)
    row = forecast(policy, world, Rewards(), patient, rollouts=20_000).table.iloc[0]
    assert list(row) == pytest.approx([20, 20 - 1.2816 * 4, 20 + 1.2816 * 4], abs=0.2)


@pytest.mark.parametrize("family", FAMILIES, ids=str)
def test_paths_add_up_to_the_remembered_returns(scattered, priced, family, monkeypatch):
    draws = scattered(10, 2, 3, 3, **family)
    patients = simulate(draws, 12, 4, missed=0.3, switching=0.5, seed=2).cohort
    patients.outcome[:4] = -1
    policy = plan(draws, priced, horizon=4)
    stepwise = forecast(policy, draws, priced, patients, rollouts=200, paths=True)
    monkeypatch.setattr(forecasting, "REMEMBERED", 1)
    monkeypatch.setattr("treatwise.robust.rollouts.RETURNS_AT_ONCE", 1000)
    remembered = forecast(policy, draws, priced, patients, rollouts=200, returns=True)
    np.testing.assert_allclose(stepwise.paths.reward.sum(axis=-1), remembered.returns)
    np.testing.assert_allclose(stepwise.table, remembered.table)
    assert (stepwise.paths.band == stepwise.paths.state).all() != family["hidden"]


def test_a_first_treatment_is_followed_by_the_policy_within_its_limits(scattered):
    draws = scattered(5, 2, 3, 3)
    limits = Limits.of(draws.bands, draws.treatments, no_switch=[("treatment 1", "treatment 2")])
    policy = graphs.fixed(draws, "treatment 3", 3, limits)
    patient = Cohort.from_arrays([[2, 1]], 0, states=draws.bands, treatments=draws.treatments)
    given = forecast(
        policy, draws, HEALTH, patient, first="treatment 1", paths=True
    ).paths.treatment
    assert (given == [0, 2, 2]).all()
    with pytest.raises(InputError, match="do not allow 'treatment 2'"):
        forecast(policy, draws, HEALTH, patient, first="treatment 2")


def test_a_forecast_ignores_the_draws_that_chose_the_policy(scattered):
    draws = scattered(40, 2, 3, 2, strength=2)
    policy, patient = plan(draws, HEALTH, horizon=3), simulate(draws, 1, 2, seed=0).cohort
    unseen = as_classes(held_out(policy, draws))
    assert len(unseen) == 20
    tables = [forecast(policy, fit, HEALTH, patient).table for fit in (draws, unseen)]
    assert tables[0].equals(tables[1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"level": 80}, "`level` is 80"),
        ({"horizon": 9}, "has 3 steps"),
        ({"rollouts": 0}, "`rollouts` is 0"),
        ({"rollouts": 10**8, "paths": True}, "the limit is"),
    ],
)
def test_bad_options_are_refused(options, message):
    world = random_world(seed=0)
    policy, patients = graphs.fixed(world, "treatment 1", 3), simulate(world, 9, 2).cohort
    with pytest.raises(InputError, match=message):
        forecast(policy, world, HEALTH, patients, **options)
