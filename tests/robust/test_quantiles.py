import numpy as np
import pytest
from scipy import integrate, stats

from treatwise.core.errors import InputError
from treatwise.robust.quantiles import dirichlet_quantiles


def imhof_cdf(values, concentration, x):
    """Imhof's integral, over log u so that slow tails are short."""
    gap = values - x

    def integrand(log_u):
        u = np.exp(log_u)
        fading = np.exp(-concentration @ np.log1p((gap * u) ** 2) / 2)
        return np.sin(concentration @ np.arctan(gap * u)) * fading

    pieces = np.linspace(-40, 120, 33)
    return (
        0.5
        - sum(integrate.quad(integrand, a, a + 5, epsabs=1e-13, limit=500)[0] for a in pieces)
        / np.pi
    )


@pytest.mark.parametrize(
    ("level", "expected"), [(0.01, 0.3268419967), (0.1, 0.4586783423), (0.5, 0.6240849146)]
)
def test_worked_case(level, expected):
    assert dirichlet_quantiles([0, 0.4, 1], [2, 3, 5], level) == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize("level", [1e-6, 0.01, 0.25, 0.5, 0.9, 0.999])
def test_two_values_give_a_beta_quantile_at_any_concentration(level):
    sizes = [0.001, 0.02, 0.3, 1, 2, 17, 1000, 1e5]
    pairs = np.array([(a, b) for a in sizes for b in sizes])
    expected = 2 + 3 * stats.beta.ppf(level, pairs[:, 0], pairs[:, 1])
    assert dirichlet_quantiles([5, 2], pairs, level) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("seed", range(25))
def test_the_quantile_is_within_1e_9_by_imhofs_integral(seed):
    rng = np.random.default_rng(seed)
    size = rng.integers(3, 9)
    values, concentration = rng.random(size), np.exp(rng.uniform(-2.5, 6, size))
    level = rng.uniform(0.01, 0.99)
    x = dirichlet_quantiles(values, concentration, level)
    assert imhof_cdf(values, concentration, x - 1e-9) < level
    assert imhof_cdf(values, concentration, x + 1e-9) > level


def test_a_spike_at_the_mean_does_not_stall_the_search():
    values, concentration = np.array([0, 0.5, 1]), np.array([0.1, 50, 0.1])
    assert dirichlet_quantiles(values, concentration, 0.5) == pytest.approx(0.5, abs=1e-9)
    x = dirichlet_quantiles(values, concentration, 0.2)
    assert imhof_cdf(values, concentration, x) == pytest.approx(0.2, abs=1e-8)


def test_degenerate_cases():
    assert dirichlet_quantiles([7, 7, -100], [1, 2, 0], 0.3) == 7
    assert dirichlet_quantiles([5, 2, 5, 99], [1, 1, 1, 0], 0.25) == pytest.approx(3.5)
    assert dirichlet_quantiles([5, 2, 99], [1, 1, 0], 0) == 2
    assert dirichlet_quantiles([5, 2, 99], [1, 1, 0], 1) == 5


def test_leading_axes_broadcast():
    rng = np.random.default_rng(0)
    values, concentration = rng.random((4, 1, 3)), rng.random((5, 3)) + 1
    together = dirichlet_quantiles(values, concentration, 0.1)
    assert together.shape == (4, 5)
    assert together[2, 3] == dirichlet_quantiles(values[2, 0], concentration[3], 0.1)


@pytest.mark.parametrize(
    "arguments",
    [([0, 1], [1, 1], 1.5), ([0, 1], [0, 0], 0.5), ([0, 1], [-1, 1], 0.5), ([np.nan], [1], 0.5)],
)
def test_bad_arguments_are_refused(arguments):
    with pytest.raises(InputError):
        dirichlet_quantiles(*arguments)
