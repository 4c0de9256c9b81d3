"""The Gibbs sampler as a PyMC step method."""

from typing import Any

import numpy as np
import pymc as pm
from pymc.step_methods.compound import BlockedStep

from treatwise.bayes.gibbs import Chain
from treatwise.bayes.model import FREE
from treatwise.bayes.problem import Problem, Values


class ConjugateGibbs(BlockedStep):
    """Update every variable of an untransformed `build_model(problem)`, `thin` sweeps per draw."""

    name = "conjugate_gibbs"
    default_blocked = True
    stats_dtypes_shapes: dict[str, Any] = {"log_likelihood": (float, [])}  # noqa: RUF012

    def __init__(self, *, problem: Problem, thin: int = 1, model: Any = None, **_: Any) -> None:
        self.vars = pm.modelcontext(model).value_vars
        self.problem, self.thin = problem, thin
        self.chain: Chain | None = None

    def __getnewargs_ex__(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return (self.vars,), {"model": pm.Model(model=None)}

    def setup_chain(self, rng: np.random.Generator, tune: int, draws: int) -> None:
        self.rng, self.tune, self.chain = rng, tune > 0, None

    def step(self, point: Values) -> tuple[Values, list[dict[str, float]]]:
        if self.chain is None:
            start = {name.removesuffix(FREE): value for name, value in point.items()}
            self.chain = Chain(self.problem, start)
        log_likelihood = self.chain.advance(self.thin, self.tune, self.rng)
        # The trace reads the point by position, so its order must stay.
        values = self.chain.values
        updated = {name: values[name.removesuffix(FREE)] for name in point}
        return updated, [{"log_likelihood": log_likelihood}]
