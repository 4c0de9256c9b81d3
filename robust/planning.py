"""Planning from a fit: percentile backups propose policies, and exact evaluation chooses one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from treatwise.core.arrays import Floats, Seed, choose, normalised
from treatwise.core.cohort import Cohort
from treatwise.core.draws import Draws, Fit
from treatwise.core.limits import check_plan_size
from treatwise.core.mixtures import as_classes
from treatwise.core.rewards import Rewards
from treatwise.robust import graphs
from treatwise.robust.backward import Layer, linked, require_horizon
from treatwise.robust.clinical_limits import Limits
from treatwise.robust.evaluation import fingerprints, require_risk, values
from treatwise.robust.percentiles import Worlds
from treatwise.robust.point_backup import (
    BandLayer,
    PointBackup,
    spread_out,
    surcharges,
    visited_beliefs,
)
from treatwise.robust.policy import Policy
from treatwise.robust.population import Population, typical
from treatwise.robust.recursion import treatments_in
from treatwise.robust.sequences import good_sequences

CHOOSING_DRAWS = 500
BACKUP_DRAWS = 64
PROPOSALS = 10_000
"""A cap on belief points times states times treatments: a step's work grows with its square."""
PLANNING_TYPES = 3
"""Patient types per class on which a mixed-membership model is planned."""


def plan(
    fit: Fit,
    rewards: Rewards,
    *,
    horizon: int,
    risk: float | None = 0.1,
    limits: Limits | None = None,
    cohort: Cohort | Population | None = None,
    seed: Seed = 0,
) -> Policy:
    """The policy whose expected return has the best percentile at `risk`, or the best mean.

    The policy learns a patient's class while it treats. It is chosen on at most half of the draws,
    and `evaluate` reports on the rest.

    limits  default to the safe ones for the cohort, or to none where there is no cohort
    cohort  the newcomers to plan for; defaults to the fit's own
    """
    require_risk(risk, or_mean=True)
    problem = Problem.of(fit, rewards, horizon, limits, cohort, seed)
    ladder = [] if risk is None else np.linspace(0.5, risk, 4)[1:].tolist()
    return problem.best(problem.candidates(ladder), risk).renamed("policy")


def best_sequence(
    fit: Fit,
    rewards: Rewards,
    *,
    horizon: int,
    limits: Limits | None = None,
    cohort: Cohort | Population | None = None,
) -> Policy:
    """The sequence of treatments with the best mean that a search finds, ignoring the patient.

    It is the yardstick for personalising. It uses the treatments that can lead, and any switch
    that the limits allow in some band. It is chosen on the same draws as `plan`'s policy.
    """
    problem = Problem.of(fit, rewards, horizon, limits, cohort, 0)
    surcharge = surcharges(problem.limits, problem.switch)[:-1].max(axis=0)
    surcharge[:, ~problem.limits.can_lead] = -np.inf
    names = np.array(problem.draws.treatments)
    found = good_sequences(problem.worlds, problem.newcomers.sum(axis=0), surcharge, horizon)
    sequences = [graphs.sequence(problem.draws, names[steps].tolist()) for steps in found]
    return problem.best(sequences, None).renamed("best sequence")


def choosing_draws(draws: Draws) -> Draws:
    """The draws on which choices are made: runs spread over the chains, at most half of all."""
    count = max(1, min(CHOOSING_DRAWS, len(draws) // 2))
    # Runs, not every other draw, because neighbours in a chain resemble each other.
    run = max(1, count // 20)
    positions = np.arange(count)
    return draws[(positions - positions % run) * len(draws) // count + positions % run]


def planning_states(draws: Draws) -> tuple[str, ...]:
    """A name for each (class, state)."""
    return tuple(
        f"class {kind}, {state}" for kind in draws.coords["class"] for state in draws.states
    )


@dataclass(frozen=True, eq=False)
class Problem:
    """A decision, and the draws on which it may be made."""

    draws: Draws
    rewards: Rewards
    horizon: int
    limits: Limits
    population: Population
    seed: Seed

    @classmethod
    def of(
        cls,
        fit: Fit,
        rewards: Rewards,
        horizon: int,
        limits: Limits | None,
        cohort: Cohort | Population | None,
        seed: Seed,
    ) -> Self:
        require_horizon(horizon)
        draws = fit.draws
        check_plan_size(horizon, len(draws.treatments), max(len(draws.states), len(draws.bands)))
        if limits is None:
            # The limits rest on the records behind the fit, whoever the newcomers are.
            records = getattr(fit, "cohort", cohort if isinstance(cohort, Cohort) else None)
            limits = Limits.of(draws.bands, draws.treatments, cohort=records)
        limits.require_labels(draws.bands, draws.treatments)
        return cls(
            choosing_draws(draws), rewards, horizon, limits, Population.of(fit, cohort), seed
        )

    @classmethod
    def behind(
        cls, policy: Policy, fit: Fit, rewards: Rewards, cohort: Cohort | Population | None
    ) -> Self:
        """The decision that `policy` answers: over its horizon, and under its limits, if any."""
        treatments_in(fit.draws, policy)
        limits = policy.limits or Limits.of(policy.observations, policy.treatments)
        return cls.of(fit, rewards, policy.horizon or 0, limits, cohort, 0)

    @cached_property
    def classes(self) -> Draws:
        """The draws as policies are evaluated in them."""
        return as_classes(self.draws)

    @cached_property
    def types(self) -> Draws:
        """The draws as policies are planned in them."""
        return as_classes(self.draws, PLANNING_TYPES)

    @cached_property
    def model(self) -> Draws:
        return typical(self.types)

    @cached_property
    def worlds(self) -> Worlds:
        return Worlds.from_draws(self.types, self.rewards.payoff(self.types), BACKUP_DRAWS)

    @cached_property
    def switch(self) -> float:
        return self.rewards.payoff(self.model).switch

    @cached_property
    def newcomers(self) -> Floats:
        """The population in the mean model: (patient, class, state)."""
        return np.asarray(self.population.mass(self.model)[0])

    @cached_property
    def backup(self) -> PointBackup:
        """Belief points for newcomers, for patients with long histories, and for certainty."""
        rng, worlds = np.random.default_rng(self.seed), self.worlds
        starts = self.newcomers[choose(rng, np.tile(self.newcomers.sum(axis=(1, 2)), (96, 1)))]
        if self.model.hidden:
            average, groups = self.newcomers.sum(axis=0).ravel(), np.zeros(len(starts), int)
            starts = normalised(starts.reshape(len(starts), -1))
        else:
            average, groups = self.newcomers.sum(axis=(0, 2)), choose(rng, starts.sum(axis=1))
            starts = normalised(starts.sum(axis=2))
        steps = int(np.clip(self.horizon, 12, 24))
        pool = visited_beliefs(starts, groups, worlds.predict, worlds.n_groups, steps, rng)
        required = np.vstack([np.eye(len(average)), average])
        extra = 96 if self.model.hidden else min(12 * len(average) - 8, 48)
        count = len(required) + min(extra, PROPOSALS // worlds.reward[0].size)
        points = spread_out(required, np.vstack([np.tile(starts, (4, 1)), pool]), count, rng)
        return PointBackup.at(points, worlds.predict, worlds.n_groups, self.limits, self.switch)

    def candidates(self, levels: Sequence[float]) -> list[Policy]:
        """Fixed treatments, which win ties, then backups for the mean and at each of `levels`."""
        names = np.array(self.draws.treatments)[self.limits.can_lead].tolist()
        fixed = [graphs.fixed(self.draws, name, self.horizon, self.limits) for name in names]
        return [*fixed, *map(self.backed_up, [None, *levels] if len(self.draws) > 1 else [None])]

    def backed_up(self, level: float | None) -> Policy:
        """The policy of percentile backups at `level`, or of backups in the mean model."""
        terminal = np.zeros(self.backup.points.shape[1])
        layers = self.backup.layers(partial(self.worlds.score, level=level), terminal, self.horizon)
        return self.policy_of(layers, "mean" if level is None else f"level {level:.2g}")

    def policy_of(self, layers: list[Layer], name: str) -> Policy:
        model, first = self.model, layers[-1]
        policy = linked(
            layers,
            states=planning_states(model),
            treatments=model.treatments,
            observations=model.bands,
            name=name,
        )
        if isinstance(first, BandLayer) and not model.hidden:
            policy = replace(
                policy, alpha=self._in_every_band(first, layers[-2:-1]), root_band=first.group
            )
        return replace(policy, limits=self.limits, switch=self.switch, model=model)

    def _in_every_band(self, first: BandLayer, second: list[Layer]) -> Floats:
        """Extend the roots' vectors to the other bands, for a patient who has not been seen."""
        alpha = self.worlds.reward[:, first.treatment].swapaxes(0, 1).copy()
        for layer in second:
            changed = layer.treatment[first.successor] != first.treatment[:, None]
            ahead = layer.alpha[first.successor] + self.switch * changed[..., None]
            moves = self.worlds.transition[:, first.treatment]
            alpha += self.worlds.discount * np.einsum("knso,nok->nks", moves, ahead)
        alpha[np.arange(len(first)), :, first.group] = first.alpha
        return alpha.reshape(len(first), -1)

    def values(self, policies: Sequence[Policy]) -> Floats:
        return values(policies, self.classes, self.rewards, self.population)

    def best(self, policies: Sequence[Policy], risk: float | None) -> Policy:
        """The first of `policies` with the best true percentile, or mean."""
        per_draw = self.values(policies)
        merit = per_draw.mean(axis=1) if risk is None else np.quantile(per_draw, risk, axis=1)
        as_good = merit >= merit.max() - 1e-12 * abs(merit).max()
        return self.signed(policies[int(as_good.argmax())])

    def signed(self, policy: Policy) -> Policy:
        """Record on `policy` that these draws chose it."""
        seen = [policy.seen, fingerprints(self.draws), fingerprints(self.classes)]
        return replace(policy, seen=np.unique(np.concatenate(seen)))
