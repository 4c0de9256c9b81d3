"""Gaussian-process smoothing of irregular visits (Gong 2019, appendix A.1.2).

Patients with equally many visits are solved together, as stacks of small matrices.
"""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.interpolate import CubicSpline
from scipy.optimize import minimize
from scipy.special import ndtri
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from treatwise.core.arrays import Floats, Ints, Seed
from treatwise.core.errors import InputError
from treatwise.inference.trajectories import Trajectories

MOST_KNOTS = 12
LIKELIHOOD_CELLS = 400_000
"""Four hyperparameters need no more patients than fill this many covariance entries."""


class Kernel(NamedTuple):
    """The rational quadratic covariance, and the variance of a visit's own noise.

    The thesis's equation A.4 has a stray exponential and no noise; both are corrected here.
    """

    variance: float
    length_scale: float
    alpha: float
    noise: float

    def between(self, first: Floats, second: Floats) -> Floats:
        """The covariance of the noiseless curve: (..., first, second)."""
        return self.variance * (1 + self.distance(first, second)) ** -self.alpha

    def of_visits(self, time: Floats) -> Floats:
        return self.between(time, time) + self.noise * np.eye(time.shape[-1])

    def distance(self, first: Floats, second: Floats) -> Floats:
        gaps = first[..., :, None] - second[..., None, :]
        return gaps**2 / (2 * self.alpha * self.length_scale**2)


def log_marginal_likelihood(kernel: Kernel, residuals: Trajectories) -> tuple[float, Floats]:
    """Equation A.5 summed over patients, and its gradient in the hyperparameters' logarithms."""
    total, gradient = 0.0, np.zeros(4)
    for _, time, residual in residuals.blocks():
        distance = kernel.distance(time, time)
        log_base = np.log1p(distance)
        signal = kernel.variance * np.exp(-kernel.alpha * log_base)
        covariance = signal + kernel.noise * np.eye(time.shape[1])
        precision = np.linalg.inv(covariance)
        weights = precision @ residual[..., None]
        total -= np.vdot(weights, residual) + np.linalg.slogdet(covariance)[1].sum()
        slope = weights * weights.mT - precision
        through_signal = slope * signal
        stretch = kernel.alpha * np.vdot(through_signal, distance / (1 + distance))
        gradient += [
            through_signal.sum(),
            2 * stretch,
            stretch - kernel.alpha * np.vdot(through_signal, log_base),
            kernel.noise * np.einsum("pvv->", slope),
        ]
    return (total - len(residuals.time) * np.log(2 * np.pi)) / 2, gradient / 2


def likeliest_kernel(residuals: Trajectories, step: float, span: float) -> Kernel:
    """Maximise the marginal likelihood, from a rough start and a smooth one."""
    spread = float(np.mean(residuals.score**2)) or 1.0
    # Anything quicker than one step cannot be drawn on the grid, so it counts as noise.
    lowest = [1e-4 * spread, step, 0.02, 1e-4 * spread]
    highest = [100 * spread, 20 * span, 100, 10 * spread]

    def loss(logs: Floats) -> tuple[float, Floats]:
        value, gradient = log_marginal_likelihood(Kernel(*np.exp(logs)), residuals)
        return -value / len(residuals.time), -gradient / len(residuals.time)

    starts = np.log([[spread / 2, scale, 1, spread / 2] for scale in (1.5 * step, span)])
    bounds = np.log([lowest, highest]).T
    runs = [minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds) for start in starts]
    return Kernel(*np.exp(min(runs, key=lambda run: run.fun).x).tolist())


def spline(knots: Floats, heights: Floats, time: Floats) -> Floats:
    """The natural cubic spline through the knots, held level beyond them."""
    return CubicSpline(knots, heights, bc_type="natural")(np.clip(time, knots[0], knots[-1]))


def mean_curve(records: Trajectories, knots: Floats, kernel: Kernel) -> Floats:
    """The heights of the population's curve, by generalised least squares.

    Weighting by the kernel keeps the curve from drifting when high or low scorers drop out.
    """
    centre = records.score.mean()
    information, pull = np.zeros((len(knots), len(knots))), np.zeros(len(knots))
    for _, time, score in records.blocks(len(knots)):
        basis = spline(knots, np.eye(len(knots)), time)
        weighted = np.linalg.solve(kernel.of_visits(time), basis)
        information += np.tensordot(basis, weighted, ([0, 1], [0, 1]))
        pull += np.tensordot(score - centre, weighted, 2)
    # A random-walk prior, as stiff as the evidence likes, bridges times at which nobody was seen.
    steps = np.diff(np.eye(len(knots)), axis=0)
    stiffness = np.logspace(-2, 6, 33) / (kernel.variance + kernel.noise)
    systems = information + stiffness[:, None, None] * (steps.T @ steps)
    heights = np.linalg.solve(systems, pull)
    evidence = heights @ pull - np.linalg.slogdet(systems)[1] + len(steps) * np.log(stiffness)
    return np.asarray(centre + heights[evidence.argmax()])


class GaussianSmoother(TransformerMixin, BaseEstimator):
    """Turn `Trajectories` into curves on `grid`, with hyperparameters shared by all patients.

    kernel  fixed hyperparameters; by default, those of greatest marginal likelihood
    mean    a fixed prior mean; by default the population's curve. Under a constant mean, patients
            who leave early drift back to it, and look like a subtype.
    """

    def __init__(
        self,
        grid: ArrayLike,
        *,
        kernel: Kernel | None = None,
        mean: float | None = None,
        random_state: Seed = 0,
    ) -> None:
        self.grid = grid
        self.kernel = kernel
        self.mean = mean
        self.random_state = random_state

    def fit(self, records: Trajectories, y: None = None) -> Self:
        grid = np.asarray(self.grid, float)
        if len(grid) < 2 or not (np.diff(grid) > 0).all():
            raise InputError("The grid needs two or more times, in rising order.")
        if not len(records.time):
            raise InputError("There are no visits to smooth.")
        self.grid_ = grid
        self.knots_ = np.linspace(grid[0], grid[-1], min(MOST_KNOTS, len(grid)))
        order = np.random.default_rng(self.random_state).permutation(len(records))
        enough = np.searchsorted(np.cumsum(records.lengths[order] ** 2), LIKELIHOOD_CELLS)
        sample = records[np.sort(order[: max(enough, 30)])]

        self.heights_ = self._heights(sample, Kernel(0, 1, 1, float(sample.score.var()) or 1))
        span = grid[-1] - grid[0]
        self.kernel_ = self.kernel or likeliest_kernel(
            self.residuals(sample), span / (len(grid) - 1), span
        )
        self.heights_ = self._heights(records, self.kernel_)
        return self

    def transform(self, records: Trajectories) -> Floats:
        """The posterior mean curves: (patient, grid time)."""
        check_is_fitted(self)
        return self.departures(records, self.grid_) + self.prior_mean(self.grid_)

    def predict(self, records: Trajectories) -> tuple[Floats, Floats]:
        """The curves and their standard deviations, which leave out a visit's own noise."""
        curves, deviations = np.empty((2, len(records), len(self.grid_)))
        for patients, mean, cross, gain in self._posteriors(records):
            curves[patients] = mean
            variance = self.kernel_.variance - np.einsum("pvg,pvg->pg", cross, gain)
            deviations[patients] = np.sqrt(variance.clip(0))
        return curves, deviations

    def bands(self, records: Trajectories, level: float = 0.9) -> tuple[Floats, Floats]:
        """The lower and upper edge of each curve's pointwise band."""
        curves, deviations = self.predict(records)
        reach = ndtri((1 + level) / 2) * deviations
        return curves - reach, curves + reach

    def draws(self, records: Trajectories, n_draws: int) -> Iterator[tuple[Ints, Floats]]:
        """Yield positions and posterior curves (patient, draw, grid time), a block at a time.

        Everyone shares the random numbers, so a patient's draws do not depend on the others.
        """
        size = len(self.grid_)
        normals = np.random.default_rng(self.random_state).standard_normal((n_draws, size))
        prior = self.kernel_.between(self.grid_, self.grid_)
        prior += 1e-8 * self.kernel_.variance * np.eye(size)
        for patients, mean, cross, gain in self._posteriors(records):
            roots = np.linalg.cholesky(prior - cross.mT @ gain)
            yield patients, mean[:, None] + normals @ roots.mT

    def score(self, records: Trajectories, y: None = None) -> float:
        """The log marginal likelihood per patient."""
        return log_marginal_likelihood(self.kernel_, self.residuals(records))[0] / len(records)

    def prior_mean(self, time: Floats) -> Floats:
        return spline(self.knots_, self.heights_, time)

    def residuals(self, records: Trajectories) -> Trajectories:
        """The visits, less the prior mean."""
        residual = records.score - self.prior_mean(records.time)
        return Trajectories(records.patients, records.offsets, records.time, residual)

    def departures(self, records: Trajectories, at: Floats) -> Floats:
        """How far each patient's curve lies above the prior mean, at any times."""
        result = np.empty((len(records), len(at)))
        for patients, time, residual in self.residuals(records).blocks(len(at)):
            weights = np.linalg.solve(self.kernel_.of_visits(time), residual[..., None])
            result[patients] = (self.kernel_.between(at, time) @ weights)[..., 0]
        return result

    def _heights(self, records: Trajectories, kernel: Kernel) -> Floats:
        if self.mean is None:
            return mean_curve(records, self.knots_, kernel)
        return np.full(len(self.knots_), float(self.mean))

    def _posteriors(self, records: Trajectories) -> Iterator[tuple[Ints, Floats, Floats, Floats]]:
        """Yield positions, curves, and the k and K⁻¹k of equation A.3 (patient, visit, grid)."""
        prior_mean = self.prior_mean(self.grid_)
        for patients, time, residual in self.residuals(records).blocks(len(self.grid_)):
            cross = self.kernel_.between(time, self.grid_)
            gain = np.linalg.solve(self.kernel_.of_visits(time), cross)
            yield patients, prior_mean + np.einsum("pv,pvg->pg", residual, gain), cross, gain
