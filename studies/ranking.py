"""Fixed treatments side by side, and whether the draws are good enough to rank them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr

from treatwise.core.arrays import Bools, Floats, Ints
from treatwise.studies.economics import share_best

CLEAR = 0.95
INTERVAL = 0.9
MAX_RHAT = 1.05
FEWEST_DRAWS = 50


@dataclass(frozen=True, eq=False)
class Comparison:
    """The value of always giving each treatment.

    values    (draw, treatment)
    eligible  (treatment,): whether it has the records to lead
    chain     (draw,), where the draws come from Markov chains
    """

    values: xr.DataArray
    eligible: Bools
    chain: Ints | None

    @cached_property
    def ranking(self) -> list[str]:
        """The eligible treatments, from the highest mean down."""
        means = self.values.mean("draw").to_pandas()[self.eligible]
        return list(means.sort_values(ascending=False, kind="stable").index)

    @property
    def leader(self) -> str:
        return self.ranking[0]

    @cached_property
    def prob_best(self) -> pd.Series:
        """The share of draws in which each is the best of those eligible."""
        shares = np.zeros(len(self.eligible))
        shares[self.eligible] = share_best(self.values.to_numpy()[:, self.eligible])
        return pd.Series(shares, self.values.get_index("treatment"), name="prob_best")

    def lead_over(self, *rivals: str) -> Floats:
        """How far the leader is ahead of the best of `rivals` in each draw."""
        best = self.values.sel(treatment=list(rivals)).max("treatment")
        return (self.values.sel(treatment=self.leader) - best).to_numpy()

    @cached_property
    def converged(self) -> bool:
        rivals = self.ranking[1:]
        return not rivals or has_converged(self.lead_over(*rivals), self.chain)

    @property
    def winner(self) -> str | None:
        """The leader, if it has rivals and beats them all in nearly every draw."""
        wins = len(self.ranking) > 1 and self.prob_best[self.leader] >= CLEAR
        return self.leader if wins else None

    @property
    def clear(self) -> bool:
        return self.winner is not None and self.converged

    def table(self) -> pd.DataFrame:
        return summarised(self.values).assign(prob_best=self.prob_best)


def interval(per_draw: Floats) -> dict[str, float]:
    """The mean, and the central 90% of the draws."""
    lower, upper = np.quantile(per_draw, [(1 - INTERVAL) / 2, (1 + INTERVAL) / 2])
    return {"mean": float(per_draw.mean()), "lower": float(lower), "upper": float(upper)}


def summarised(values: xr.DataArray) -> pd.DataFrame:
    """The `interval` of each column of values (draw, column)."""
    rows = [interval(column) for column in values.to_numpy().T]
    return pd.DataFrame(rows, values.get_index(values.dims[1]))


def has_converged(per_draw: Floats, chain: Ints | None) -> bool:
    """Whether there are enough draws of a difference, and their chains agree on it.

    They agree if R-hat is low. A claim is about the sign, so they also agree if every draw is on
    one side of zero and the chains' means are nearer to each other than to zero.
    """
    if len(per_draw) < FEWEST_DRAWS:
        return False
    if chain is None or np.ptp(per_draw) <= 1e-9 * np.abs(per_draw).max():
        return True
    from arviz_stats.base import array_stats

    chains = [per_draw[chain == number] for number in np.unique(chain)]
    if len(chains) == 1:
        chains = np.array_split(per_draw, 2)
    means = np.array([each.mean() for each in chains])
    if np.ptp(np.sign(per_draw)) == 0 and np.ptp(means) < np.abs(means).min():
        return True
    shortest = min(map(len, chains))
    return bool(array_stats.rhat(np.array([each[:shortest] for each in chains])) < MAX_RHAT)
