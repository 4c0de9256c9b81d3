import numpy as np
import pytest
from scipy.optimize import approx_fprime
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, RationalQuadratic

from treatwise.core.errors import InputError
from treatwise.inference.smoothing import GaussianSmoother, Kernel, log_marginal_likelihood
from treatwise.inference.trajectories import Trajectories

GRID = np.arange(20.0)


def drawn_from(kernel, n_patients, rng, mean=np.zeros_like):
    patient = np.repeat(np.arange(n_patients), rng.integers(1, 13, n_patients))
    time = rng.uniform(0, 19, len(patient))
    score = mean(time)
    for one in range(n_patients):
        own = patient == one
        score[own] += np.linalg.cholesky(kernel.of_visits(time[own])) @ rng.normal(size=own.sum())
    return Trajectories.from_visits(patient, time, score)


def test_kernel_is_the_rational_quadratic():
    covariance = Kernel(100, 0.25, 0.12, 25).between(np.zeros(1), np.array([0.0, 1.0]))
    assert covariance[0] == pytest.approx([100, 60.3052366])


def test_one_noisy_visit_is_shrunk_to_the_prior():
    visit = Trajectories.from_visits(["a"], [0], [10])
    smoother = GaussianSmoother([0, 1], kernel=Kernel(100, 0.25, 0.12, 25), mean=0).fit(visit)
    curves, deviations = smoother.predict(visit)
    assert (curves[0, 0], deviations[0, 0] ** 2) == pytest.approx((8, 20))


@pytest.mark.parametrize("kernel", [Kernel(100, 0.25, 0.12, 25), Kernel(9, 4, 2, 0.1)])
def test_smoother_equals_scikit_learn(kernel):
    records = drawn_from(kernel, 40, np.random.default_rng(0))
    smoother = GaussianSmoother(GRID, kernel=kernel, mean=0).fit(records)
    curves, deviations = smoother.predict(records)
    covariance = ConstantKernel(kernel.variance) * RationalQuadratic(*kernel[1:3])
    likelihood = 0
    for one in range(len(records)):
        peer = GaussianProcessRegressor(covariance, alpha=kernel.noise, optimizer=None)
        peer.fit(records[one].time[:, None], records[one].score)
        mean, deviation = peer.predict(GRID[:, None], return_std=True)
        np.testing.assert_allclose(curves[one], mean, rtol=0, atol=1e-8)
        np.testing.assert_allclose(deviations[one], deviation, rtol=0, atol=1e-8)
        likelihood += peer.log_marginal_likelihood_value_
    np.testing.assert_allclose(smoother.transform(records), curves, rtol=0, atol=1e-8)
    assert smoother.score(records) == pytest.approx(likelihood / len(records), abs=1e-8)


def test_likelihood_gradient_equals_finite_differences():
    kernel = Kernel(4, 3, 0.7, 1.5)
    records = drawn_from(kernel, 30, np.random.default_rng(1))
    expected = approx_fprime(
        np.log(kernel), lambda logs: log_marginal_likelihood(Kernel(*np.exp(logs)), records)[0]
    )
    assert log_marginal_likelihood(kernel, records)[1] == pytest.approx(expected, abs=1e-3)


def test_fit_recovers_the_kernel_and_the_mean_curve():
    truth = Kernel(16, 3, 1, 2)
    records = drawn_from(truth, 1500, np.random.default_rng(2), lambda time: 20 - time / 2)
    smoother = GaussianSmoother(GRID).fit(records)
    assert smoother.kernel_ == pytest.approx(truth, rel=0.25)
    assert smoother.prior_mean(GRID) == pytest.approx(20 - GRID / 2, abs=0.5)


def test_bands_cover_the_true_curve_at_their_level():
    rng, kernel = np.random.default_rng(3), Kernel(16, 3, 1, 2)
    truth = rng.multivariate_normal(np.zeros(20), kernel.between(GRID, GRID), 2000)
    patient, period = np.nonzero(rng.random(truth.shape) < 0.4)
    noisy = truth[patient, period] + rng.normal(0, np.sqrt(2), len(period))
    records = Trajectories.from_visits(patient, period, noisy)
    lower, upper = GaussianSmoother(GRID).fit(records).bands(records, 0.8)
    truth = truth[records.patients]
    assert ((lower < truth) & (truth < upper)).mean() == pytest.approx(0.8, abs=0.02)


def test_draws_have_the_posterior_mean_and_spread():
    kernel = Kernel(9, 4, 2, 1)
    records = drawn_from(kernel, 6, np.random.default_rng(4))
    smoother = GaussianSmoother(GRID, kernel=kernel).fit(records)
    curves, deviations = smoother.predict(records)
    for patients, draws in smoother.draws(records, 10_000):
        assert np.abs((draws.mean(axis=1) - curves[patients]) / deviations[patients]).max() < 0.05
        np.testing.assert_allclose(draws.std(axis=1), deviations[patients], rtol=0.04)


def test_a_change_of_units_changes_only_the_units():
    records = drawn_from(Kernel(16, 3, 1, 2), 200, np.random.default_rng(5))
    scaled = Trajectories(records.patients, records.offsets, records.time * 14, records.score * 1e4)
    curves = GaussianSmoother(GRID * 14).fit_transform(scaled) / 1e4
    np.testing.assert_allclose(curves, GaussianSmoother(GRID).fit_transform(records), atol=0.02)


def test_a_patient_with_no_visits_gets_the_prior():
    records = Trajectories.from_visits(["a", "a", "b"], [0, 5, 0], [1, 2, np.nan])
    smoother = GaussianSmoother(GRID, kernel=Kernel(9, 4, 2, 1), mean=7).fit(records)
    curves, deviations = smoother.predict(records)
    assert curves[1] == pytest.approx(7)
    assert deviations[1] == pytest.approx(3)


def test_a_falling_grid_is_refused():
    with pytest.raises(InputError, match="rising order"):
        GaussianSmoother([2, 1]).fit(Trajectories.from_visits([1], [0], [1]))
