from dataclasses import replace

import numpy as np
import pytest

import treatwise as tw
from treatwise.core.arrays import normalised

WORSE = np.exp(np.arange(3.0))


def changing(world, breaks, strengths):
    """Odds of worse states that change by period: `strengths` is (period,) or (class, period)."""
    rows = normalised(
        world.transition[:, :, None] * WORSE ** np.array(strengths)[..., None, None, None]
    )
    return replace(world, breaks=breaks, period_transition=rows)


def fitted(cohort, n_classes=1, **options):
    em = tw.LatentClassEM(n_classes, n_init=4, smoothing=1, random_state=0, **options)
    return em.fit(cohort).dirichlet_draws(cohort, 100, 0)


def error(draws, world, classes=slice(None)):
    steps = [draws.transition_at(s)[:, classes] - world.transition_at(s) for s in range(8)]
    return abs(np.mean(steps, axis=1)).mean()


@pytest.mark.parametrize("missed", [0, 0.3])
def test_planted_periods_are_recovered(missed):
    world = changing(tw.random_world(1, likeness=30, seed=0), (2, 6), [-1, 0.7, 0])
    cohort = tw.simulate(world, 3000, 12, missed=missed, switching=0.2, seed=0).cohort
    draws = tw.with_periods(fitted(cohort), cohort)
    assert draws.breaks == (2, 6)
    assert error(draws, world) < 0.012
    assert error(fitted(cohort), world) > 0.05


def test_a_class_may_change_in_its_own_way():
    world = tw.random_world(2, n_features=1, likeness=30, seed=1)
    world = changing(world, (4,), [[-0.8, 0.8], [0, 0]])
    world = replace(world, feature_mean=np.array([[[-3.0], [3.0]]]))
    cohort = tw.simulate(world, 3000, 9, seed=0).cohort
    draws = tw.with_periods(fitted(cohort, 2), cohort)
    assert error(draws, world, draws.feature_mean[0, :, 0].argsort()) < 0.015


def test_periods_average_to_each_draws_own_matrices():
    world = changing(tw.random_world(1, likeness=30, seed=0), (2,), [-1.5, 1.5])
    cohort = tw.simulate(world, 3000, 5, seed=0).cohort
    draws = tw.with_periods(fitted(cohort), cohort)
    parts = cohort.until(2), cohort.since(np.full(3000, 2))
    shares = normalised(np.stack([part.transition_counts().sum(axis=-1) for part in parts], -1))
    average = np.einsum("dkpast,asp->dkast", draws.period_transition, shares)
    assert average == pytest.approx(draws.transition, abs=0.002)


@pytest.mark.parametrize("seed", range(5))
def test_a_changing_mix_of_patients_and_treatments_is_no_change_in_time(seed):
    def switch_when_ill(step, band, given, rng):
        return np.where(band == 2, 1, given * (step > 0))

    world = tw.random_world(2, likeness=2, n_features=1, seed=seed)
    cohort = tw.simulate(world, 2000, 10, prescriber=switch_when_ill, seed=seed).cohort
    assert tw.with_periods(fitted(cohort, 2), cohort).breaks == ()


def test_an_odd_last_visit_is_not_carried_on_for_ever():
    world = changing(tw.random_world(1, seed=0), (11,), [0, 2])
    cohort = tw.simulate(world, 2000, 13, seed=0).cohort
    assert tw.with_periods(fitted(cohort), cohort).breaks[-1] <= 9


def test_nobody_leaves_an_absorbing_state_in_any_period():
    world = tw.random_world(1, likeness=30, seed=0)
    world.transition[..., 2, :] = [0, 0, 1]
    cohort = tw.simulate(changing(world, (2,), [-1, 0.5]), 1000, 8, seed=0).cohort
    draws = tw.with_periods(fitted(cohort, absorbing=["state 3"]), cohort)
    assert draws.breaks == (2,)
    assert (draws.timed_transition[..., 2, 2] == 1).all()


def test_a_periods_doubt_is_that_of_its_own_moves():
    world = changing(tw.random_world(1, 3, 1, likeness=30, seed=0), (1,), [-1, 0.5])
    cohort = tw.simulate(world, 1500, 10, seed=0).cohort
    em = tw.LatentClassEM(1).fit(cohort)
    draws = tw.with_periods(em.dirichlet_draws(cohort, 2000, 0), cohort, [1])
    counts = cohort.until(1).transition_counts()[0]
    shares = normalised(counts * 1.0)
    binomial = np.sqrt(shares * (1 - shares) / counts.sum(axis=1, keepdims=True))
    spread = draws.transition_at(0)[:, 0, 0].std(axis=0)
    assert spread[counts > 20] == pytest.approx(binomial[counts > 20], rel=0.15)


def test_new_patients_of_a_mixed_model_are_read_in_their_periods():
    world = changing(tw.random_world(2, mixed=True, likeness=1, seed=0), (20,), [-1, 1])
    simulated = tw.simulate(world, 40, 60, seed=0)

    def miss(model):
        tuned = tw.fine_tune(model, simulated.cohort, n_draws=40)
        return [
            abs(each - simulated.membership).mean(axis=None)
            for each in (tuned.mean, tuned.estimate)
        ]

    assert np.less(miss(world), miss(replace(world, breaks=(), period_transition=None))).all()


@pytest.mark.parametrize("breaks", [[0], [3, 2], [2, 2], [1.5], [7]])
def test_breaks_that_leave_a_period_without_moves_are_refused(breaks):
    world = tw.random_world(1, seed=0)
    with pytest.raises(tw.InputError, match="the last visit is at step 7"):
        tw.with_periods(world, tw.simulate(world, 10, 8, seed=0).cohort, breaks)


def test_more_treatments_and_periods_than_a_record_can_name_are_refused():
    world = tw.random_world(1, 3, 63, seed=0)
    cohort = tw.simulate(world, 50, 4, seed=0).cohort
    timed = tw.with_periods(world, cohort, [1])
    timed = tw.with_derived_treatment(timed, "new", base="treatment 1", factor=0.9)
    with pytest.raises(tw.InputError, match="128 treatments times periods"):
        tw.state_probabilities(timed, cohort)
