"""What caution costs: the mean of each candidate policy against its percentile."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from treatwise.core.arrays import Bools, Floats, Seed
from treatwise.core.cohort import Cohort
from treatwise.core.draws import Fit
from treatwise.core.rewards import Rewards
from treatwise.robust.clinical_limits import Limits
from treatwise.robust.evaluation import held_out, require_risk, values
from treatwise.robust.planning import Problem
from treatwise.robust.policy import Policy
from treatwise.robust.population import Population

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class Frontier:
    """Policies and their `values` (policy, draw), in draws that took no part in making them."""

    policies: tuple[Policy, ...]
    values: Floats
    risk: float
    units: str

    def __repr__(self) -> str:
        return repr(self.table())

    @property
    def mean(self) -> Floats:
        return np.asarray(self.values.mean(axis=1))

    @property
    def percentile(self) -> Floats:
        return np.asarray(np.quantile(self.values, self.risk, axis=1))

    @property
    def efficient(self) -> Bools:
        """Whether no other policy is as good on both counts and better on one."""
        both = np.column_stack([self.mean, self.percentile])
        lead = both[:, None] - both
        return np.asarray(~((lead >= 0).all(axis=2) & (lead > 0).any(axis=2)).any(axis=0))

    def table(self) -> "pd.DataFrame":
        import pandas as pd

        columns = {"mean": self.mean, "percentile": self.percentile, "efficient": self.efficient}
        return pd.DataFrame(columns, pd.Index([each.name for each in self.policies], name="policy"))


def frontier(
    fit: Fit,
    rewards: Rewards,
    *,
    horizon: int,
    risk: float = 0.1,
    levels: Sequence[float] = (0.4, 0.3, 0.2, 0.1, 0.05, 0.02),
    limits: Limits | None = None,
    cohort: Cohort | Population | None = None,
    seed: Seed = 0,
) -> Frontier:
    """Evaluate the fixed treatments, and the backups for the mean and at each of `levels`."""
    for level in (risk, *levels):
        require_risk(level)
    problem = Problem.of(fit, rewards, horizon, limits, cohort, seed)
    policies = tuple(map(problem.signed, problem.candidates(levels)))
    per_draw = values(policies, held_out(policies[0], fit.draws), rewards, problem.population)
    return Frontier(policies, per_draw, risk, rewards.units)
