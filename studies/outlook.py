"""One patient in full: what their visits have taught, the choices now, and the futures of each."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from treatwise.core.arrays import Ints
from treatwise.core.cohort import Cohort
from treatwise.core.conditioning import condition
from treatwise.core.draws import Draws
from treatwise.core.errors import InputError
from treatwise.core.labels import as_label, counted, quoted
from treatwise.robust import graphs
from treatwise.robust.action_values import ActionValues
from treatwise.robust.advice import LEVEL, ROLLOUTS, advising_draws
from treatwise.robust.forecasting import Paths, central, forecast
from treatwise.robust.policy import Policy, standing
from treatwise.studies.advisor import Advisor
from treatwise.studies.economics import share_best
from treatwise.studies.ranking import interval
from treatwise.studies.uncertainty import variance_split

MOST_LOOKS = 200
"""At most this many of a record's visits are revisited, to show how belief moved."""


@dataclass(frozen=True, eq=False, repr=False)
class Outlook:
    """`record` is a cohort of one."""

    advisor: Advisor
    record: Cohort

    def __repr__(self) -> str:
        return f"Patient {self.patient}: {self.advice['treatment']}\n\n{self.options}"

    def _repr_html_(self) -> str:
        return str(self.options.to_html())

    def to_frame(self) -> pd.DataFrame:
        return self.options.copy()

    @property
    def patient(self) -> str:
        return str(self.record.patients[0])

    @cached_property
    def advice(self) -> pd.Series:
        """The patient's row of `recommend`."""
        return self.advisor.recommend(self.record).iloc[0]

    @cached_property
    def options(self) -> pd.DataFrame:
        """Each treatment allowed next, with the advised policy after it; best first.

        `lower` to `upper` is the 90% interval of the expected value, `mean`.
        """
        advisor, draws = self.advisor, self._draws
        actions = ActionValues.of(advisor.policy, draws, advisor.study.rewards(), self.record)
        values = actions.at(slice(None), condition(draws, self.record))[0]
        allowed = np.isfinite(values).all(axis=1)
        names = pd.Index(draws.treatments, name="treatment")[allowed]
        band = standing(self.record)[0][0]
        return (
            pd.DataFrame([interval(row) for row in values[allowed]], names)
            .assign(
                prob_best=share_best(values[allowed].T),
                support=advisor.support.iloc[band] if band >= 0 else advisor.support.sum(),
            )
            .sort_values("mean", ascending=False, kind="stable")
        )

    @cached_property
    def beliefs(self) -> pd.DataFrame:
        """By step, as known then: the chance of each ("class", n) and ("state", name)."""
        steps = np.union1d(0, np.flatnonzero(self.record.outcome >= 0))
        steps = steps[np.unique(np.linspace(0, len(steps) - 1, MOST_LOOKS).round().astype(int))]
        draws = self._draws
        beliefs = condition(draws, self.record[np.zeros(len(steps), int)].until(steps))
        shares = beliefs.class_probability
        classes = (shares if draws.blend is None else shares @ draws.blend).mean(axis=0)
        parts = {
            "class": pd.DataFrame(classes, steps, draws.coords["basis"]),
            "state": pd.DataFrame(beliefs.belief.sum(axis=2).mean(axis=0), steps, draws.states),
        }
        return pd.concat(parts, axis=1).rename_axis("step")

    @cached_property
    def fan(self) -> pd.DataFrame:
        """The running total under the advice, by step ahead: its median, central 50% and 80%."""
        return _fan(self._paths)

    @cached_property
    def fans(self) -> dict[str, pd.DataFrame]:
        """The same for staying on each treatment of `options`, as far as the limits allow."""
        horizon, limits = self.advisor.study.decision.horizon, self.advisor.policy.limits
        return {
            name: _fan(self._simulated(graphs.fixed(self._draws, name, horizon, limits)))
            for name in self.options.index
        }

    @cached_property
    def course(self) -> pd.DataFrame:
        """The chance of each band at each step ahead, under the advice."""
        bands, seen = self._draws.bands, self._paths.band[0].T
        shares = [np.bincount(step, minlength=len(bands)) / len(step) for step in seen]
        return pd.DataFrame(shares, pd.RangeIndex(1, len(seen) + 1, name="step"), bands)

    @cached_property
    def variance(self) -> pd.Series:
        """The variance of the outcome under the advice, by source."""
        rewards = self.advisor.study.rewards()
        return variance_split(self.advisor.policy, self._draws, rewards, self.record).iloc[0]

    @cached_property
    def _draws(self) -> Draws:
        return advising_draws(self.advisor.policy, self.advisor.draws)

    @cached_property
    def _paths(self) -> Paths:
        return self._simulated(self.advisor.policy)

    def _simulated(self, policy: Policy) -> Paths:
        study = self.advisor.study
        luck: dict[str, Any] = {"rollouts": ROLLOUTS, "seed": study.model.seed}
        paths = forecast(
            policy, self._draws, study.rewards(), self.record, paths=True, **luck
        ).paths
        assert paths is not None
        return paths


def find_patients(patients: Cohort, names: Iterable[object]) -> Ints:
    """Where each named patient stands in the cohort."""
    labels = list(dict.fromkeys(map(as_label, names)))
    places = pd.Index(patients.patients).get_indexer(labels)
    if (places < 0).any():
        raise InputError(
            f"There is no patient {quoted(labels[places.argmin()])} among the "
            f"{counted(len(patients), 'patient')} read. Give an identifier as it is in the table."
        )
    return np.asarray(places)


def _fan(paths: Paths) -> pd.DataFrame:
    totals = np.pad(paths.reward[0].cumsum(axis=1).T, [(1, 0), (0, 0)])
    (low, high), (lower, upper) = central(totals, LEVEL), central(totals, 0.5)
    columns = {
        "10%": low,
        "25%": lower,
        "50%": np.median(totals, axis=1),
        "75%": upper,
        "90%": high,
    }
    return pd.DataFrame(columns).rename_axis("step")
