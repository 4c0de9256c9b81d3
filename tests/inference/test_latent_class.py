import warnings
from dataclasses import replace

import numpy as np
import pytest
from hmmlearn.hmm import CategoricalHMM, GaussianHMM
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV

from treatwise import BaumWelch, Cohort, CollaborativeEM, InputError, LatentClassEM
from treatwise.core.covariates import CovariateSchema
from treatwise.core.simulation import random_world, simulate
from treatwise.inference import selection
from treatwise.inference.climbing import best_of, climb
from treatwise.inference.estimator import SurplusClassWarning

unconverged = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def rich_cohort(seed):
    """Scores, gaps, dropout, switching, and both kinds of covariate with holes."""
    world = replace(
        random_world(2, 3, 2, n_features=1, hidden=True, seed=seed),
        covariates=CovariateSchema(("age",), {"sex": ("f", "m")}),
        level_probability=np.array([[[0.3, 0.7], [0.6, 0.4]]]),
        score_mean=np.array([[2.0, 7, 14]]),
        score_sd=np.array([[2.0, 2, 3]]),
    )
    cohort = simulate(
        world, 80, 6, switching=0.3, missed=0.2, dropout=0.05, cuts=(5, 10), seed=seed
    ).cohort
    cohort.outcome[cohort.offsets[:3]], cohort.score[cohort.offsets[:3]] = -1, np.nan
    cohort.covariates.numeric[::7], cohort.covariates.categorical[::5] = np.nan, -1
    return cohort


@unconverged
@pytest.mark.filterwarnings("ignore::treatwise.inference.estimator.SurplusClassWarning")
@pytest.mark.parametrize("smoothing", [0.0, 2.0])
@pytest.mark.parametrize(
    "estimator",
    [
        LatentClassEM(3),
        LatentClassEM(2, first_state="shared"),
        LatentClassEM(2, first_state="given"),
        LatentClassEM(2, first_state="given", gaps="skip"),
        LatentClassEM(1),
        LatentClassEM(2, hidden=True),
        LatentClassEM(2, hidden=True, n_states=2, emission_by_class=True),
        LatentClassEM(2, hidden=True, n_states=4, emission="score"),
        LatentClassEM(2, hidden=True, impossible=[("state 1", "state 3")]),
        BaumWelch(),
        BaumWelch(per_patient=True),
        CollaborativeEM(similarity=0),
        CollaborativeEM(similarity=0.3, first_state="shared"),
        CollaborativeEM(similarity=30, emission_by_basis=True),
        CollaborativeEM(2, similarity=1, hidden=False),
        CollaborativeEM(2, similarity=0.1, n_states=2, emission="score"),
    ],
    ids=lambda estimator: " ".join(repr(estimator).split()),
)
def test_em_never_lowers_its_objective(estimator, smoothing):
    for seed in range(3):
        settings = {"smoothing": smoothing, "n_init": 1, "max_iter": 40, "random_state": seed}
        fit = clone(estimator).set_params(**settings).fit(rich_cohort(seed))
        assert fit.ending_ != "objective fell"
        assert np.diff(fit.objective_).min() > -1e-8
        assert fit.objective_[-1] > fit.objective_[0]
        assert all(np.isfinite(array).all() for array in fit.draws.arrays.values())


@unconverged
@pytest.mark.parametrize("emission", ["bands", "score"])
def test_baum_welch_takes_hmmlearns_steps(emission):
    world = random_world(1, 3, 1, hidden=True, seed=0)
    settings = {"n_iter": 5, "tol": -np.inf, "init_params": ""}
    if emission == "score":
        world = replace(world, score_mean=np.array([[0.0, 3, 6]]), score_sd=np.ones((1, 3)))
        peer = GaussianHMM(3, covars_prior=0, **settings)
        peer.means_, peer.covars_ = world.score_mean.T, world.score_sd.T**2
    else:
        peer = CategoricalHMM(3, **settings)
        peer.emissionprob_ = world.emission[0, 0]
    peer.startprob_, peer.transmat_ = world.start[0, 0], world.transition[0, 0, 0]
    cohort = simulate(world, 70, 9, cuts=(1.5, 4.5), seed=1).cohort.until(np.arange(70) % 9)
    seen = (cohort.score if emission == "score" else cohort.outcome.astype(int))[:, None]

    fit = BaumWelch(emission=emission, smoothing=0, max_iter=5).fit(cohort, start=world)
    peer.fit(seen, cohort.lengths)

    assert fit.log_likelihood_ == pytest.approx(peer.score(seen, cohort.lengths), rel=1e-9)
    np.testing.assert_allclose(fit.draws.transition[0, 0, 0], peer.transmat_, atol=1e-8)


@unconverged
def test_each_patients_own_model_is_the_fit_to_their_record_alone():
    cohort = simulate(random_world(1, 2, 1, hidden=True, seed=2), 5, 60, seed=0).cohort
    settings = {"smoothing": 0, "max_iter": 8, "tol": -1, "random_state": 0}
    fit = BaumWelch(per_patient=True, **settings).fit(cohort)
    for number in range(5):
        alone = BaumWelch(**settings).fit(cohort[number], start=fit.draws).draws
        np.testing.assert_allclose(fit.patient_draws_[number].transition, alone.transition)
        np.testing.assert_allclose(fit.patient_draws_[number].emission, alone.emission)


@pytest.mark.parametrize("hidden", [False, True])
def test_the_truth_is_recovered_from_a_large_cohort(hidden):
    world = random_world(2, 3, 2, n_features=2, likeness=3, hidden=hidden, seed=4)
    cohort = simulate(world, 4000, 10, switching=0.2, missed=0.1, seed=0).cohort
    fit = LatentClassEM(2, hidden=hidden, n_init=2, tol=1e-6, random_state=0).fit(cohort)

    order = np.argsort(-world.weight[0])
    trusted = fit.support_.to_numpy().reshape(2, 2, 3) > 500
    assert np.abs(fit.draws.transition[0] - world.transition[0, order])[trusted].max() < 0.06
    np.testing.assert_allclose(fit.draws.weight, world.weight[:, order], atol=0.03)
    np.testing.assert_allclose(fit.draws.feature_mean, world.feature_mean[:, order], atol=0.08)


def test_a_large_cohort_is_searched_on_a_sample_but_fitted_whole(monkeypatch):
    cohort = simulate(random_world(2, 3, 1, likeness=2, seed=4), 900, 10, seed=0).cohort
    whole = LatentClassEM(2, n_init=5, random_state=0).fit(cohort)
    monkeypatch.setattr(selection, "MOST_PATIENTS", 300)
    searched = LatentClassEM(2, n_init=5, random_state=0).fit(cohort)
    assert searched.log_likelihood_ == pytest.approx(whole.log_likelihood_, abs=0.01)


@pytest.mark.parametrize("n_classes", [1, 2, 3])
def test_auto_finds_the_number_of_classes(n_classes):
    cohort = simulate(random_world(n_classes, 3, 2, likeness=2, seed=1), 800, 12, seed=0).cohort
    assert LatentClassEM("auto", n_init=3, random_state=0).fit(cohort).n_classes_ == n_classes


def test_class_weights_are_the_mean_responsibility():
    cohort = Cohort.from_arrays([[0, 1], [1, 0]])
    with pytest.warns(UserWarning, match="less than one|still improving"):
        fit = LatentClassEM(2, max_iter=0).fit(cohort, membership=[[0.9, 0.1], [0.5, 0.5]])
    # The start adds half a patient to each class.
    np.testing.assert_allclose(fit.draws.weight[0] * 3 - 0.5, [0.7 * 2, 0.3 * 2])


def test_the_shortcut_adds_one_count_spread_over_each_row():
    cohort = Cohort.from_arrays([[0, 0, 0]], states=["a", "b", "c"])
    rows = LatentClassEM(1).fit(cohort).dirichlet_draws(cohort, 20_000).transition[:, 0, 0]
    expected = [[7 / 9, 1 / 9, 1 / 9], [1 / 3] * 3, [1 / 3] * 3]
    np.testing.assert_allclose(rows.mean(axis=0), expected, atol=0.01)


@pytest.mark.parametrize("smoothing", [0, 1e-4])
def test_a_state_that_nobody_leaves_has_a_distribution_and_no_support(smoothing):
    cohort = Cohort.from_arrays([[0, 0, 1], [0, 0, 0]], states=["well", "ill", "unseen"])
    fit = LatentClassEM(1, smoothing=smoothing).fit(cohort)
    np.testing.assert_allclose(fit.draws.transition[0, 0, 0, 1:], 1 / 3)
    assert fit.support_[1, "0"].to_dict() == {"well": 4, "ill": 0, "unseen": 0}


def test_a_declared_state_that_training_never_saw_can_be_scored():
    states = ["well", "ill", "unseen"]
    fit = LatentClassEM(1).fit(Cohort.from_arrays([[0, 0, 1], [0, 1, 0]], states=states))
    assert np.isfinite(fit.score(Cohort.from_arrays([[2, 0, 2]], states=states)))


def test_many_starts_are_counted_and_a_seed_repeats():
    cohort = rich_cohort(0)
    fits = [LatentClassEM(3, n_init=30, random_state=seed).fit(cohort) for seed in (1, 1)]
    np.testing.assert_array_equal(fits[0].draws.transition, fits[1].draws.transition)
    singles = [LatentClassEM(3, n_init=1, random_state=seed).fit(cohort) for seed in range(5)]
    assert fits[0].log_likelihood_ > np.median([fit.log_likelihood_ for fit in singles])
    assert 1 <= fits[0].n_best_ < 30


def test_a_start_that_breaks_down_never_wins():
    def step(values, numbers):
        return values, values, values

    runs = climb(step, np.array([np.nan, -3.0, -2.0]), 10, 1e-6)
    assert [run.ending for run in runs] == ["objective fell", "tolerance", "tolerance"]
    assert best_of(runs) is runs[2]


def test_the_three_endings_are_told_apart():
    cohort = rich_cohort(1)
    assert LatentClassEM(2, n_init=2, random_state=0).fit(cohort).ending_ == "tolerance"
    with pytest.warns(ConvergenceWarning, match="after 3 iterations"):
        capped = LatentClassEM(2, max_iter=3, random_state=0).fit(cohort)
    assert (capped.ending_, capped.converged_, capped.n_iter_) == ("max_iter", False, 3)
    (fallen,) = climb(lambda values, _: (values - 1, values, values), np.zeros(1), 10, 1e-6)
    with pytest.warns(ConvergenceWarning, match="fell"):
        fallen.warn_unless_converged()


@unconverged
@pytest.mark.parametrize("n_patients", [2, 40])
def test_surplus_classes_give_a_finite_fit_that_says_so(n_patients):
    cohort = Cohort.from_arrays(np.tile([0, 1, 1, 0], (n_patients, 1)))
    with pytest.warns(SurplusClassWarning, match="2 would fit as well"):
        fit = LatentClassEM(3, random_state=0).fit(cohort)
    assert fit.log_likelihood_ == pytest.approx(LatentClassEM(1).fit(cohort).log_likelihood_, 1e-3)


@pytest.mark.parametrize(
    "estimator", [LatentClassEM(2, n_init=3), CollaborativeEM(2, similarity=1)]
)
def test_a_change_of_units_changes_no_prediction(estimator):
    cohort = rich_cohort(2)
    in_days = replace(cohort.covariates, numeric=cohort.covariates.numeric * 3650 + 2e4)
    shares = [
        clone(estimator).set_params(random_state=0).fit(patients[:60]).predict_proba(patients[60:])
        for patients in (cohort, replace(cohort, covariates=in_days))
    ]
    np.testing.assert_allclose(*shares, atol=1e-6)


def test_observed_rewards_are_estimated_for_each_class():
    world = random_world(2, 2, 2, n_features=1, likeness=20, seed=3)
    means = np.random.default_rng(0).normal(size=(1, 2, 2, 2))
    world = replace(world, reward_mean=means, reward_sd=np.full((1, 2, 2), 0.5))
    world = replace(world, feature_mean=np.array([[[-1.0], [1.0]]]))
    cohort = simulate(world, 4000, 6, switching=0.3, seed=0).cohort
    fit = LatentClassEM(2, n_init=3, tol=1e-6, random_state=0).fit(cohort)

    order = np.argsort(fit.draws.feature_mean[0, :, 0])
    np.testing.assert_allclose(fit.draws.reward_mean[:, order], means, atol=0.15)
    drawn = fit.dirichlet_draws(cohort, 200).reward_mean
    np.testing.assert_allclose(drawn.mean(axis=0), fit.draws.reward_mean[0], atol=0.02)
    assert drawn.std(axis=0).min() > 0.003


@unconverged
@pytest.mark.parametrize(
    ("estimator", "setting"),
    [
        (LatentClassEM(n_init=2), "n_classes"),
        (CollaborativeEM(similarity=1, hidden=False, n_init=1, max_iter=60), "n_bases"),
    ],
)
def test_a_grid_search_prefers_the_true_two_classes(estimator, setting):
    cohort = simulate(random_world(2, 3, 1, likeness=2, seed=1), 300, 10, seed=0).cohort
    search = GridSearchCV(estimator, {setting: [1, 2], "random_state": [0]}, error_score="raise")
    assert search.fit(cohort).best_params_[setting] == 2
    assert search.predict_proba(cohort).shape == (300, 2)
    with pytest.raises(NotFittedError):
        clone(search.best_estimator_).predict(cohort)


def test_refitting_forgets_the_earlier_fit():
    fit = LatentClassEM("auto", max_classes=2, n_init=2, random_state=0).fit(rich_cohort(0))
    assert not hasattr(fit.set_params(n_classes=1).fit(rich_cohort(0)), "class_scores_")


@pytest.mark.parametrize(
    ("estimator", "arguments", "message"),
    [
        (LatentClassEM(0), {}, "number of classes"),
        (LatentClassEM("many"), {}, "number of classes"),
        (LatentClassEM(10**6), {}, "limit"),
        (LatentClassEM(n_init=0), {}, "`n_init` is 0"),
        (LatentClassEM(smoothing=-1), {}, "`smoothing`"),
        (LatentClassEM(n_states=2), {}, "`hidden`"),
        (LatentClassEM(absorbing=["dead"]), {}, "'dead' is not a state"),
        (LatentClassEM(absorbing=["state 1"]), {}, "rules out"),
        (LatentClassEM(), {"membership": np.ones((3, 2))}, "shape"),
        (LatentClassEM(), {"membership": np.full((80, 2), np.nan)}, "missing share"),
        (LatentClassEM(3), {"start": random_world(seed=0)}, "`weight` of `start`"),
        (BaumWelch(per_patient=True, emission="score"), {}, "bands"),
        (CollaborativeEM(similarity=-1), {}, "`similarity`"),
        (CollaborativeEM(), {"graph": -np.ones((80, 80))}, "`graph`"),
    ],
)
def test_bad_settings_are_refused(estimator, arguments, message):
    with pytest.raises(InputError, match=message):
        estimator.fit(rich_cohort(0), **arguments)


def test_a_cohort_without_moves_is_refused():
    with warnings.catch_warnings(action="error"), pytest.raises(InputError, match="two visits"):
        LatentClassEM().fit(Cohort.from_arrays([[0, -1], [-1, 1]]))
