"""From posterior draws to a decision: which treatment leads, and does personalising help?"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Literal, NamedTuple, Self

import numpy as np
import pandas as pd
import xarray as xr

from treatwise.core.arrays import Floats
from treatwise.core.cohort import Cohort
from treatwise.core.draws import Draws
from treatwise.core.mixtures import as_classes
from treatwise.core.rewards import Part, Rewards
from treatwise.core.study import Study
from treatwise.inference.breaks import check_breaks
from treatwise.robust import graphs
from treatwise.robust.clinical_limits import Limits
from treatwise.robust.evaluation import held_out, values
from treatwise.robust.planning import best_sequence, plan
from treatwise.robust.policy import Policy
from treatwise.robust.population import Population
from treatwise.robust.rules import Rule, observed_practice
from treatwise.robust.simplify import SimpleRule, simplest_rule
from treatwise.studies.ranking import Comparison, has_converged, interval, summarised

type Kind = Literal["treatment", "sequence", "policy", "rule", "practice"]

SHOWN_DRAWS = 1000
MATERIAL = 1e-3
"""A gain counts only beyond this share of the gap between the best and the worst course."""


@dataclass(frozen=True)
class Settings:
    """How far ahead to look and what may be advised. These are a study's keys of the same names.

    derived  for each treatment with no records, the one that it is defined from
    """

    horizon: int
    risk: float | None = 0.1
    forbidden: Mapping[str, Sequence[str]] = field(default_factory=dict)
    forbidden_switches: Sequence[tuple[str, str]] = ()
    min_outcomes: int = 5
    unseen_switches: bool = False
    adaptive: bool = False
    derived: Mapping[str, str] = field(default_factory=dict)
    seed: int = 0

    @classmethod
    def of(cls, study: Study) -> Self:
        given = study.decision.model_dump(include={each.name for each in fields(cls)})
        derived = {name: new.base for name, new in study.derived.items()}
        return cls(**given, derived=derived, seed=study.model.seed)

    def limits(
        self, states: Sequence[str], treatments: Sequence[str], cohort: Cohort | None = None
    ) -> Limits:
        """The study's own rules and, given `cohort`, the safe defaults that its records imply."""
        barred: dict[str, list[str]] = {}
        for treatment, where in self.forbidden.items():
            for state in where:
                barred.setdefault(state, []).append(treatment)
        return Limits.of(
            states,
            treatments,
            forbidden=barred,
            no_switch=self.forbidden_switches,
            cohort=cohort,
            min_outcomes=self.min_outcomes,
            unseen_switches=self.unseen_switches,
            derived=self.derived,
        )


def check_decidable(study: Study, cohort: Cohort) -> None:
    """Raise whatever is wrong with the prices, rules or breaks, before the long wait for a fit."""
    treatments = (*cohort.treatments, *study.derived)
    study.rewards().inputs(cohort.states, treatments)
    Settings.of(study).limits(cohort.states, treatments)
    if study.model.breaks != "auto":
        check_breaks(study.model.breaks, cohort, len(treatments))


class Strategy(NamedTuple):
    name: str
    kind: Kind
    policy: Policy | Rule


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Decision:
    """What the draws say. Every figure comes from `draws`, which took no part in planning.

    fixed          a policy for always giving each treatment, as far as the study's own rules allow
    policy         the adaptive policy; `policy_values` is its value in each draw
    sequence       the best sequence of treatments that ignores the patient
    gain           (draw,) of the policy over that sequence
    pairing_gains  the same gain under each other way to pair classes across arms
    dropout, dropout_gain
                   the comparison and the gain with dropouts in the worst state, if anyone left
    as_seen        if anyone left, the comparison in one chain of the visits that were made
    """

    cohort: Cohort
    all_draws: Draws
    draws: Draws
    rewards: Rewards
    settings: Settings
    limits: Limits
    population: Population
    fixed: tuple[Policy, ...]
    policy: Policy
    sequence: Policy
    comparison: Comparison
    policy_values: Floats
    gain: Floats
    pairing_gains: list[Floats]
    dropout: Comparison | None
    dropout_gain: Floats | None
    as_seen: Comparison | None = None

    def __repr__(self) -> str:
        return f"Decision({self.leader!r}, clear={self.clear}, personalise={self.personalise})"

    @property
    def leader(self) -> str:
        return self.comparison.leader

    @property
    def clear(self) -> bool:
        """Whether the leader is clear, also with dropouts in the worst state."""
        second = self.dropout or self.comparison
        return (
            self.comparison.clear
            and second.clear
            and second.leader == self.leader
            and not self.rests_on_filling_in
        )

    @property
    def rests_on_filling_in(self) -> bool:
        """Whether the winner leads only once classes stand in for the visits of those who left."""
        winner = self.comparison.winner
        return self.as_seen is not None and winner not in (None, self.as_seen.leader)

    @property
    def hinges_on_dropout(self) -> bool:
        """Whether one handling of dropouts gives a winner that the other does not."""
        disagree = self.dropout is not None and self.dropout.winner != self.comparison.winner
        return disagree or self.rests_on_filling_in

    @cached_property
    def personalise(self) -> bool:
        """Whether the policy's gain is established, however the classes are paired."""
        return self.gain_converged and all(map(self.is_material, [self.gain, *self.pairing_gains]))

    @cached_property
    def gain_converged(self) -> bool:
        return has_converged(self.gain, self.draws.chain)

    def is_material(self, gain: Floats) -> bool:
        """Whether the lower end of a gain is above zero by more than a trifle."""
        draws = as_classes(self.draws.thinned(100))
        payoff = self.rewards.payoff(draws)
        stakes = (
            np.ptp((payoff.leaving + payoff.arriving).mean(axis=(0, 1))) * self.settings.horizon
        )
        rounding = 1e-9 * np.abs(self.policy_values).max()
        return bool(interval(gain)["lower"] > max(MATERIAL * stakes, rounding))

    @cached_property
    def advised(self) -> Policy:
        """What patients are advised: the leader within the limits, unless personalising is."""
        if self.personalise or self.settings.adaptive:
            return self.policy
        return graphs.fixed(self.draws, self.leader, self.settings.horizon, self.limits)

    @cached_property
    def simple_rule(self) -> SimpleRule:
        return simplest_rule(self.policy, self.all_draws, self.rewards, cohort=self.population)

    @cached_property
    def strategies(self) -> tuple[Strategy, ...]:
        """Each fixed treatment, under its own name, and then the ways of changing treatment."""
        treatments = self.draws.treatments
        practice = observed_practice(self.draws, self.cohort, self.settings.horizon)
        others = [
            Strategy("best sequence", "sequence", self.sequence),
            Strategy("adaptive policy", "policy", self.policy),
            Strategy("simplest rule", "rule", self.simple_rule.policy),
            Strategy("observed practice", "practice", practice),
        ]
        return (
            *(
                Strategy(name, "treatment", rule)
                for name, rule in zip(treatments, self.fixed, strict=True)
            ),
            *(other._replace(name=_unlike(treatments, other.name)) for other in others),
        )

    def name_of(self, kind: Kind) -> str:
        return next(strategy.name for strategy in self.strategies if strategy.kind == kind)

    @cached_property
    def values(self) -> xr.DataArray:
        """The value of every strategy: (draw, strategy)."""
        *_, rule, practice = self.strategies
        rest = values([rule.policy, practice.policy], self.draws, self.rewards, self.population)
        known = [self.comparison.values.to_numpy().T, self.policy_values - self.gain]
        return self._labelled(np.vstack([*known, self.policy_values, rest]))

    def evaluate(
        self, draws: Draws | None = None, rewards: Rewards | None = None, part: Part = "value"
    ) -> xr.DataArray:
        """`values` again for the same strategies, in other draws or at other prices."""
        policies = [strategy.policy for strategy in self.strategies]
        draws = self.draws if draws is None else draws
        return self._labelled(
            values(policies, draws, rewards or self.rewards, self.population, part)
        )

    def table(self) -> pd.DataFrame:
        """By strategy: its kind, mean and 90% interval, and a fixed treatment's `prob_best`."""
        table = summarised(self.values).assign(prob_best=self.comparison.prob_best)
        table.insert(0, "kind", [strategy.kind for strategy in self.strategies])
        return table

    def _labelled(self, by_strategy: Floats) -> xr.DataArray:
        names = [strategy.name for strategy in self.strategies]
        return xr.DataArray(by_strategy.T, {"strategy": names}, ("draw", "strategy"), name="value")


def decide(
    cohort: Cohort,
    draws: Draws,
    rewards: Rewards,
    settings: Settings,
    *,
    pairings: Sequence[Draws] = (),
    dropout: Draws | None = None,
    as_seen: Draws | None = None,
) -> Decision:
    """Plan, and compare the plan with the fixed treatments on held-out draws.

    pairings  draws with classes swapped within one arm, that fit the data nearly as well
    dropout   draws fitted with dropouts placed in the worst state
    as_seen   draws of one class, where dropouts left unseen say nothing through their class
    """
    horizon, labels = settings.horizon, (draws.bands, draws.treatments)
    limits, population = settings.limits(*labels, cohort), Population.of(draws, cohort)
    policy = plan(
        draws,
        rewards,
        horizon=horizon,
        risk=settings.risk,
        limits=limits,
        cohort=population,
        seed=settings.seed,
    )
    sequence = best_sequence(draws, rewards, horizon=horizon, limits=limits, cohort=population)
    own_rules = settings.limits(*labels)
    fixed = tuple(graphs.fixed(draws, name, horizon, own_rules) for name in draws.treatments)

    def compare(world: Draws) -> tuple[Comparison, Floats, Floats]:
        *always, planned, blind = values([*fixed, policy, sequence], world, rewards, population)
        coords = {"treatment": list(draws.treatments)}
        by_treatment = xr.DataArray(np.transpose(always), coords, ("draw", "treatment"))
        return Comparison(by_treatment, limits.can_lead, world.chain), planned, planned - blind

    def gain_in(world: Draws) -> Floats:
        planned, blind = values([policy, sequence], world.thinned(SHOWN_DRAWS), rewards, population)
        return np.asarray(planned - blind)

    shown = held_out(policy, draws).thinned(SHOWN_DRAWS)
    comparison, policy_values, gain = compare(shown)
    pessimistic, _, dropout_gain = (
        (None, None, None) if dropout is None else compare(dropout.thinned(SHOWN_DRAWS))
    )
    return Decision(
        cohort=cohort,
        all_draws=draws,
        draws=shown,
        rewards=rewards,
        settings=settings,
        limits=limits,
        population=population,
        fixed=fixed,
        policy=policy,
        sequence=sequence,
        comparison=comparison,
        policy_values=policy_values,
        gain=gain,
        pairing_gains=[gain_in(world) for world in pairings],
        dropout=pessimistic,
        dropout_gain=dropout_gain,
        as_seen=None if as_seen is None else compare(as_seen)[0],
    )


def _unlike(taken: Sequence[str], name: str) -> str:
    return _unlike(taken, f"{name} (strategy)") if name in taken else name
