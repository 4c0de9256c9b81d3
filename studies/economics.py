"""Costs against health, from the same draws as the verdict."""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from treatwise.core.arrays import Floats
from treatwise.robust.clinical_limits import position


class Bcea(NamedTuple):
    """The arguments of ``BCEA::bcea(eff, cost)``: a row per draw and a column per strategy."""

    eff: pd.DataFrame
    cost: pd.DataFrame


@dataclass(frozen=True, eq=False)
class Economics:
    """Discounted totals per patient: `health` and `cost` are (draw, strategy).

    A *price* is a willingness to pay for one unit of health. Methods that take `prices` default
    to a range around the study's own.
    """

    strategies: tuple[str, ...]
    health: Floats
    cost: Floats
    willingness_to_pay: float
    health_units: str = "QALYs"

    def net_benefit(self, price: float | None = None) -> Floats:
        return (self.willingness_to_pay if price is None else price) * self.health - self.cost

    def to_frame(self) -> pd.DataFrame:
        """The fully incremental analysis, from the cheapest strategy to the dearest.

        Each strategy that is not dominated is set against the last such one above it.
        """
        health, cost = self.health.mean(axis=0), self.cost.mean(axis=0)
        status, efficient = _dominance(health, cost)
        extra_cost, extra_health = np.full((2, len(cost)), np.nan)
        for cheaper, dearer in pairwise(efficient):
            extra_cost[dearer] = cost[dearer] - cost[cheaper]
            extra_health[dearer] = health[dearer] - health[cheaper]
        columns = {
            "cost": cost,
            "health": health,
            "extra_cost": extra_cost,
            "extra_health": extra_health,
            "ratio": extra_cost / extra_health,
            "status": status,
            "net_benefit": self.net_benefit().mean(axis=0),
            "prob_best": share_best(self.net_benefit()),
        }
        frame = pd.DataFrame(columns, pd.Index(self.strategies, name="strategy"))
        return frame.iloc[np.lexsort((-health, cost))]

    @property
    def cheapest(self) -> str:
        return str(self.to_frame().index[0])

    def increments(self, reference: str) -> tuple[Floats, Floats]:
        """Extra health and extra cost over `reference`, paired by draw."""
        column = [position(reference, self.strategies, "strategy")]
        return self.health - self.health[:, column], self.cost - self.cost[:, column]

    def acceptability(self, prices: ArrayLike | None = None) -> pd.DataFrame:
        """The chance that each strategy has the highest net benefit, by price."""
        index = self._prices(prices)
        shares = [share_best(self.net_benefit(price)) for price in index]
        return pd.DataFrame(shares, index, list(self.strategies))

    def frontier(self, prices: ArrayLike | None = None) -> pd.DataFrame:
        """By price: the strategy to choose, its chance of being best, and the EVPI per patient.

        The choice has the highest *mean* net benefit, which the likeliest winner may not.
        """
        index, rows = self._prices(prices), []
        for price in index:
            benefit = self.net_benefit(price)
            best = benefit.mean(axis=0).argmax()
            rows.append((self.strategies[best], share_best(benefit)[best], evpi(benefit)))
        return pd.DataFrame(rows, index, ["strategy", "prob_best", "evpi"])

    def to_bcea(self) -> Bcea:
        names = list(self.strategies)
        return Bcea(*(pd.DataFrame(part, columns=names) for part in (self.health, self.cost)))

    def _repr_html_(self) -> str:
        return str(self.to_frame().to_html(na_rep=""))

    def _prices(self, prices: ArrayLike | None) -> pd.Index:
        if prices is None:
            # The choice changes at each ratio, and that is also where information is worth most.
            turns = self.to_frame()["ratio"].dropna().to_numpy() * (1 + 1e-9)
            top = 2.5 * self.willingness_to_pay or 2 * turns.max(initial=0.5)
            prices = np.union1d(np.linspace(0, top, 101), turns[turns < top])
        return pd.Index(np.atleast_1d(prices), name="willingness_to_pay")


def evpi(benefit: Floats) -> float:
    """What it is worth to choose a strategy in each draw, not once: (draw, strategy) in."""
    return float((benefit.max(axis=1) - benefit[:, benefit.mean(axis=0).argmax()]).mean())


def share_best(benefit: Floats) -> Floats:
    """Strategies that tie, as equal costs do at a price of zero, share the draw."""
    best = benefit.max(axis=1, keepdims=True)
    winners = benefit >= best - 1e-10 * np.abs(best)
    return np.asarray((winners / winners.sum(axis=1, keepdims=True)).mean(axis=0))


def _dominance(health: Floats, cost: Floats) -> tuple[list[str], list[int]]:
    """Each strategy's status, and the efficient ones from the cheapest up."""
    status = ["dominated"] * len(cost)
    efficient: list[int] = []

    def ratio(cheaper: int, dearer: int) -> float:
        return float((cost[dearer] - cost[cheaper]) / (health[dearer] - health[cheaper]))

    for new in map(int, np.lexsort((-health, cost))):
        if efficient and health[new] <= health[efficient[-1]]:
            continue
        while len(efficient) > 1 and ratio(*efficient[-2:]) > ratio(efficient[-1], new):
            status[efficient.pop()] = "extendedly dominated"
        status[new] = "efficient"
        efficient.append(new)
    return status, efficient
