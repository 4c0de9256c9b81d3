"""The sparse autoencoder of Gong (2019, section 2.2.3), and its cross-validation."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import expit, rel_entr
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.model_selection import KFold, cross_val_score
from sklearn.utils.validation import check_is_fitted, validate_data

from treatwise.core.arrays import Floats
from treatwise.inference.threads import one_thread

NEGLIGIBLE_ERROR = 0.005
"""The share of the curves' variance that a simpler network may give up."""


class Network(NamedTuple):
    """Both weight matrices are (hidden, time); the encoder's rows are the latent patterns."""

    encoder: Floats
    decoder: Floats
    hidden_bias: Floats
    output_bias: Floats

    @classmethod
    def unpack(cls, flat: Floats, n_hidden: int) -> Self:
        n_times = (len(flat) - n_hidden) // (2 * n_hidden + 1)
        encoder, decoder = flat[: 2 * n_hidden * n_times].reshape(2, n_hidden, n_times)
        return cls(encoder, decoder, flat[-n_times - n_hidden : -n_times], flat[-n_times:])

    def encode(self, curves: Floats) -> Floats:
        return np.asarray(expit(curves @ self.encoder.T + self.hidden_bias))

    def decode(self, activations: Floats) -> Floats:
        return activations @ self.decoder + self.output_bias


def cost(
    flat: Floats, curves: Floats, n_hidden: int, decay: float, sparsity: float, target: float
) -> tuple[float, Floats]:
    """Equation 2.4 and its gradient, per patient; the last three arguments are λ, β and η."""
    network = Network.unpack(flat, n_hidden)
    hidden = network.encode(curves)
    error = network.decode(hidden) - curves
    usage = hidden.mean(axis=0).clip(1e-12, 1 - 1e-12)
    value = (
        np.vdot(error, error)
        + decay * (np.sum(network.encoder**2) + np.sum(network.decoder**2))
        + sparsity * np.sum(rel_entr(target, usage) + rel_entr(1 - target, 1 - usage))
    )
    crowding = sparsity * ((1 - target) / (1 - usage) - target / usage) / len(curves)
    back = (error @ (2 * network.decoder.T) + crowding) * hidden * (1 - hidden)
    gradient = Network(
        encoder=back.T @ curves + 2 * decay * network.encoder,
        decoder=2 * (hidden.T @ error + decay * network.decoder),
        hidden_bias=back.sum(axis=0),
        output_bias=2 * error.sum(axis=0),
    )
    return value / len(curves), np.concatenate(gradient, axis=None) / len(curves)


class SparseAutoencoder(TransformerMixin, BaseEstimator):
    """Describe each curve by how strongly it activates `n_hidden` latent patterns.

    `decay` (λ) shrinks the weights, and `sparsity` (β) draws each pattern's mean activation to
    `target` (η). The defaults are the thesis's, and suit curves of about unit variance.
    """

    def __init__(
        self,
        n_hidden: int = 25,
        *,
        decay: float = 4.0,
        sparsity: float = 0.1,
        target: float = 0.5,
        max_iter: int = 500,
        tol: float = 1e-5,
        random_state: int | None = 0,
    ) -> None:
        self.n_hidden = n_hidden
        self.decay = decay
        self.sparsity = sparsity
        self.target = target
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

    def fit(self, X: Floats, y: None = None) -> Self:
        curves = validate_data(self, X, dtype=np.float64)
        n_times = curves.shape[1]
        rng = np.random.default_rng(self.random_state)
        patterns = rng.normal(0, (n_times + self.n_hidden) ** -0.5, (self.n_hidden, n_times))
        start = Network(patterns, patterns, np.zeros(self.n_hidden), -patterns.sum(axis=0) / 2)
        with one_thread():
            run = minimize(
                cost,
                np.concatenate(start, axis=None),
                (curves, self.n_hidden, self.decay, self.sparsity, self.target),
                method="L-BFGS-B",
                jac=True,
                options={"maxiter": self.max_iter, "ftol": self.tol},
            )
        self.network_ = Network.unpack(run.x, self.n_hidden)
        self.n_iter_, self.converged_ = int(run.nit), bool(run.success)
        return self

    def transform(self, X: Floats) -> Floats:
        """The activations of equation 2.3: (patient, hidden)."""
        check_is_fitted(self)
        return self.network_.encode(validate_data(self, X, reset=False))

    def inverse_transform(self, X: Floats) -> Floats:
        return self.network_.decode(X)

    def score(self, X: Floats, y: None = None) -> float:
        """Minus the mean squared error of reconstruction (equation 2.6)."""
        return -float(np.mean((self.inverse_transform(self.transform(X)) - X) ** 2))


def cross_validate(
    curves: Floats, sizes: Sequence[int], decays: Sequence[float], seed: int
) -> pd.DataFrame:
    """Five-fold held-out error of each network; `chosen` marks the simplest that is as good.

    Least error alone would always choose the largest network and the weakest penalty.
    """
    folds = KFold(5, shuffle=True, random_state=seed)
    rows = []
    for size, decay in product(sorted(sizes), sorted(decays, reverse=True)):
        network = SparseAutoencoder(size, decay=decay, tol=1e-4, random_state=seed)
        errors = -cross_val_score(network, curves, cv=folds)
        rows.append((size, decay, errors.mean(), errors.std(ddof=1) / np.sqrt(len(errors))))
    table = pd.DataFrame(rows, columns=["n_hidden", "decay", "error", "standard_error"])
    as_good = table.error <= table.error.min() + NEGLIGIBLE_ERROR * curves.var(axis=0).mean()
    return table.assign(chosen=table.index == as_good.idxmax())
