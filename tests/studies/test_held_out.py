from dataclasses import replace

import numpy as np
import pytest
from scipy import integrate, stats

from treatwise.core.arrays import dirichlet
from treatwise.core.cohort import MISSED, Cohort
from treatwise.core.rewards import Rewards
from treatwise.core.simulation import random_world, simulate
from treatwise.studies.held_out import HeldOut, completed_returns, interval_loss, window
from treatwise.studies.scoring import Examination
from treatwise.studies.yardsticks import no_change

REWARDS = Rewards(utility=[1.0, 0.6, 0.0], steps_per_year=12, discount=0.3)


def conjugate(cohort, n_draws=2000, seed=0):
    """The exact posterior of one chain, under flat rows."""
    rows = np.tile(cohort.transition_counts() + 1.0, (n_draws, 1, 1, 1, 1))
    shell = random_world(1, len(cohort.states), len(cohort.treatments), seed=0)
    drawn = dirichlet(np.random.default_rng(seed), rows)
    return replace(shell[np.zeros(n_draws, int)], transition=drawn, serial=None)


def exactly_left_out(cohort):
    """Each patient's Dirichlet-multinomial probability, given everyone else."""
    scores = []
    for patient in range(len(cohort)):
        one = cohort[patient]
        counts, score = cohort.transition_counts() - one.transition_counts() + 1.0, 0.0
        for move in zip(one.treatment, one.outcome, one.outcome[1:], strict=False):
            score += np.log(counts[move] / counts[move[:2]].sum())
            counts[move] += 1
        scores.append(score)
    return np.array(scores)


def leaving_when_sick(cohort, seed):
    outcome = cohort.outcome.reshape(len(cohort), -1).copy()
    leaves = (outcome == 2) & (np.random.default_rng(seed).random(outcome.shape) < 0.4)
    outcome[:, 1:][leaves[:, :-1].cumsum(axis=1) > 0] = MISSED
    return replace(cohort, outcome=outcome.ravel())


def test_interval_loss_is_a_tenth_of_the_winkler_score():
    losses = interval_loss(np.full(3, 2.0), np.full(3, 6.0), np.array([4.0, 7.0, 0.0]), 0.2)
    assert losses == pytest.approx([0.4, 1.4, 2.4])


def test_weighting_takes_a_patient_out_of_the_fit():
    cohort = simulate(random_world(1, seed=1), 40, 6, seed=1).cohort
    draws, exact = conjugate(cohort), exactly_left_out(cohort)
    assert HeldOut.by_weighting(draws, cohort).scores.sum() == pytest.approx(exact.sum(), abs=1)
    assert HeldOut.of_new(draws, cohort).scores.sum() > exact.sum() + 5


def test_each_fold_is_scored_by_the_fit_that_lacks_it():
    cohort, fitted = simulate(random_world(1, seed=1), 20, 6, seed=1).cohort, []

    def fit(rest):
        fitted.append((set(rest.patients), conjugate(rest, 30)))
        return fitted[-1][1]

    scores = HeldOut.by_folds(fit, cohort, 0).scores
    for place, patient in enumerate(cohort.patients):
        (without,) = [draws for patients, draws in fitted if patient not in patients]
        assert scores[place] == pytest.approx(HeldOut.of_new(without, cohort[place]).scores[0])


def test_a_patient_with_a_bad_pareto_k_is_left_out_by_refitting():
    world = random_world(1, n_treatments=1, seed=2)
    outcome = np.random.default_rng(0).integers(2, size=(30, 12))
    outcome[7] = 2  # The only patient ever in this state, who alone decides its row.
    cohort = Cohort.from_arrays(outcome, states=world.states, treatments=world.treatments)
    exam = Examination.of(cohort, REWARDS, 3, seed=0)
    marks, loo, refitted = exam.one_at_a_time(conjugate(cohort), conjugate)
    assert refitted == 1
    assert marks.log_score == pytest.approx(exactly_left_out(cohort)[exam.scored], abs=0.5)
    assert loo.elpd == pytest.approx(marks.log_score.sum())


@pytest.mark.parametrize("kind", [{}, {"hidden": True}, {"mixed": True}])
def test_ranks_are_uniform_in_the_true_world_though_the_sick_leave(kind):
    world = random_world(2, n_features=1, seed=3, **kind)
    cohort = simulate(world, 1500, 7, missed=0.1, switching=0.1, seed=3).cohort
    ranks = HeldOut.of_new(world, leaving_when_sick(cohort, 3)).ranks(REWARDS, 6, seed=3)
    assert stats.kstest(ranks[~np.isnan(ranks)], "uniform").statistic < 0.05


def test_ranges_that_ignore_classes_are_too_narrow_and_lose():
    world = random_world(2, n_treatments=1, seed=0)
    apart = np.array([[[[0.9, 0.05, 0.05]] * 3], [[[0.05, 0.05, 0.9]] * 3]])
    world = replace(world, transition=0.5 * apart[None] + 0.5 * world.transition)
    cohort = simulate(world, 400, 21, seed=0).cohort
    true, pooled = (HeldOut.of_new(draws, cohort) for draws in (world, conjugate(cohort, 50)))
    assert np.mean(abs(true.ranks(REWARDS, 20) - 0.5) < 0.4) == pytest.approx(0.8, abs=0.06)
    assert np.mean(abs(pooled.ranks(REWARDS, 20) - 0.5) < 0.4) < 0.72
    worth = np.tile(REWARDS.utility, (20, 1))
    assert true.losses(worth, 0.8).mean() < pooled.losses(worth, 0.8).mean()


def test_the_loss_of_a_binomial_return_comes_from_its_quantiles():
    world = replace(random_world(1, 2, 1, seed=0), transition=np.full((1, 1, 1, 2, 2), 0.5))
    outcome = np.array([[0] * 9, [0] + [1] * 8, [0, 1, 1, 0, 0, 1, MISSED, MISSED, 1]])
    cohort = Cohort.from_arrays(outcome, states=world.states, treatments=world.treatments)
    losses = HeldOut.of_new(world, cohort).losses(np.tile([0.0, 1.0], (8, 1)), 0.6)
    # 60% ranges are 3 to 5 of eight visits, and 2 to 4 of six.
    assert losses == pytest.approx([0.2 * 2 + 3, 0.2 * 2 + 3, 0.2 * 2])


def test_a_complete_record_is_its_own_return():
    world = random_world(2, seed=4)
    cohort = simulate(world, 30, 5, seed=4).cohort
    utility = np.array(REWARDS.utility)[cohort.outcome.reshape(30, 5)[:, 1:]]
    returns = completed_returns(world, cohort, REWARDS, 4, np.random.default_rng(0))
    assert returns == pytest.approx(utility / 12 @ 1.3 ** (-np.arange(4) / 12))


def test_recorded_rewards_are_ranked_as_they_were_recorded():
    means = np.random.default_rng(0).normal(size=(1, 2, 2, 3))
    world = replace(random_world(2, seed=5), reward_mean=means, reward_sd=np.full((1, 2, 3), 2.0))
    cohort = simulate(world, 800, 5, missed=0.1, seed=5).cohort
    ranks = HeldOut.of_new(world, cohort).ranks(Rewards(), 4)
    assert stats.kstest(ranks[~np.isnan(ranks)], "uniform").statistic < 0.06
    higher = HeldOut.of_new(world, replace(cohort, reward=cohort.reward + 2)).ranks(Rewards(), 4)
    assert np.nanmean(higher) > 0.75


def test_the_window_ends_where_most_visits_are_gone():
    outcome = np.zeros((10, 9), int)
    outcome[2:, 3:] = MISSED
    assert window(Cohort.from_arrays(outcome), 8) == (4, 0.6)
    assert window(Cohort.from_arrays(outcome), 1) == (1, 1.0)


def test_no_change_draws_from_its_posterior_across_gaps():
    cohort = Cohort.from_arrays([[0, 0, 0, 1], [1, MISSED, 1, 1], [0, MISSED, MISSED, 1]])

    def density(kept):
        return (1 + kept) ** 3 * (1 - kept) * (1 + kept**2) * (1 - kept**3)

    mean = integrate.quad(lambda x: x * density(x), 0, 1)[0] / integrate.quad(density, 0, 1)[0]
    staying = no_change(cohort, 20_000).transition[:, 0, 0, 0, 0]
    assert staying.mean() == pytest.approx((1 + mean) / 2, abs=0.004)
