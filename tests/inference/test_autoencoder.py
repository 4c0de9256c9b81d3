import numpy as np
import pytest
from scipy.optimize import approx_fprime

from treatwise.inference.autoencoder import Network, SparseAutoencoder, cost, cross_validate


def of_rank(rank, rng):
    curves = rng.normal(size=(200, rank)) @ np.linalg.qr(rng.normal(size=(12, rank)))[0].T
    return curves / curves.std()


def test_cost_is_equation_2_4():
    rng = np.random.default_rng(0)
    curves, flat = rng.normal(size=(7, 4)), rng.normal(size=2 * 3 * 4 + 3 + 4)
    encoder, decoder, bias, output_bias = Network.unpack(flat, 3)
    hidden = [1 / (1 + np.exp(-(encoder @ curve + bias))) for curve in curves]
    errors = [decoder.T @ h + output_bias - m for h, m in zip(hidden, curves, strict=True)]
    used = np.mean(hidden, axis=0)
    expected = (
        np.sum(np.square(errors))
        + 4 * np.sum(encoder**2 + decoder**2)
        + 10 * np.sum(0.2 * np.log(0.2 / used) + 0.8 * np.log(0.8 / (1 - used)))
    )
    assert cost(flat, curves, 3, 4, 10, 0.2)[0] == pytest.approx(expected / 7)


@pytest.mark.parametrize("seed", range(3))
def test_gradient_equals_finite_differences(seed):
    rng = np.random.default_rng(seed)
    flat, settings = rng.normal(size=2 * 3 * 5 + 3 + 5), (rng.normal(size=(9, 5)), 3, 0.7, 5, 0.1)
    expected = approx_fprime(flat, lambda point: cost(point, *settings)[0])
    assert cost(flat, *settings)[1] == pytest.approx(expected, abs=1e-5)


def test_new_curves_of_low_rank_are_reconstructed():
    curves = of_rank(3, np.random.default_rng(1))
    assert SparseAutoencoder(10, decay=0.5).fit(curves[:150]).score(curves[150:]) > -0.02


def test_sparsity_draws_the_activations_to_its_target():
    curves = of_rank(3, np.random.default_rng(2))
    activations = SparseAutoencoder(10, sparsity=20_000, target=0.05).fit_transform(curves)
    assert activations.mean(axis=0) == pytest.approx(0.05, abs=0.02)


def test_cross_validation_rejects_a_narrow_network_and_a_crushing_penalty():
    table = cross_validate(of_rank(4, np.random.default_rng(3)), (2, 8), (0.5, 200), seed=0)
    assert table.loc[table.chosen, ["n_hidden", "decay"]].to_numpy().tolist() == [[8, 0.5]]
