"""Gong (2019, 4.6 and 4.7): robust policies against those of mistaken models.

The thesis ranks noisy means of 100 rollouts. Here every policy is evaluated exactly.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from treatwise.core.arrays import Floats, normalised
from treatwise.core.cohort import Cohort
from treatwise.core.conditioning import records_for
from treatwise.core.draws import Draws
from treatwise.core.rewards import Rewards
from treatwise.inference.counts import expected_counts
from treatwise.inference.fine_tuning import fine_tune, personal
from treatwise.inference.matching import matched_population
from treatwise.robust.intervals import IntervalPomdp
from treatwise.robust.planning import plan
from treatwise.robust.policy import Policy
from treatwise.robust.pomdp import Pomdp
from treatwise.robust.robust_solving import solve_chance_constrained, solve_intervals
from treatwise.robust.solving import solve
from treatwise.robust.uncertain import DirichletPomdp
from treatwise.studies import depression
from treatwise.studies.depression import HORIZON
from treatwise.studies.experiment_tools import (
    MIXED,
    from_health,
    healthy_beliefs,
    true_value,
    true_values,
)
from treatwise.studies.runner import SimulationStudy

TRUE, BIASED, OURS, BASE = "true model", "mistaken model", "treatwise", "base case"
AT_TRUTH, AT_MISTAKE = "the true model", "a mistaken model"
RISKS = (0.5, 0.1, 0.01)
EPOCHS, MARGIN, REWARD_MARGIN = 5, 0.1, 0.5
STRENGTH = 75.0
"""The thesis gives no Dirichlet total; this one spreads a chance of 1/2 as much as the margin."""
TYPES = {
    "high risk": (0.8, 0.1, 0.1),
    "low risk": (0.1, 0.8, 0.1),
    "stable": (0.1, 0.1, 0.8),
    "mixed": (1 / 3, 1 / 3, 1 / 3),
}

type Rows = list[dict[str, Any]]


def instances(quick: bool, seed: int) -> SimulationStudy:
    """The size is the number of mistaken models round each instance."""
    worlds, methods = {"random": _instance}, {"all policies": _compare_on_instance}
    return SimulationStudy(worlds, [8 if quick else 100], methods, 3 if quick else 20, seed)


def patient_types(quick: bool, seed: int) -> SimulationStudy:
    """The size is the number of trial records of each type. Methods are the reward settings."""
    worlds = {name: partial(_records, shares) for name, shares in TYPES.items()}
    settings = {BASE: depression.REWARDS} | ({} if quick else depression.OTHER_REWARDS)
    methods = {name: partial(_compare_on_type, rewards) for name, rewards in settings.items()}
    return SimulationStudy(worlds, [3 if quick else 100], methods, 1, seed)


def _ranked(policy: str, values: Any, biased: Floats, best: float) -> dict[str, Any]:
    """Where the `values` of a policy stand among the mistaken models' policies."""
    values, tie = np.atleast_1d(values), 1e-6 * abs(best)
    margins, spread = values[:, None] - biased, np.ptp(biased)
    return {
        "policy": policy,
        "value": values.mean(),
        "regret": best - values.mean(),
        "beats": (margins > tie).mean(),
        "ties": (np.abs(margins) <= tie).mean(),
        # Eq. 4.32 is undefined where every mistaken model leads to the same policy.
        "relative": (values.mean() - biased.min()) / spread if spread > tie else None,
    }


def _by_bounds(model: IntervalPomdp, horizon: int) -> dict[str, Policy]:
    return {
        f"LC, {name}": solve_intervals(model, horizon, optimistic=optimistic)
        for name, optimistic in [("upper bound", True), ("lower bound", False)]
    }


def _by_chance(model: DirichletPomdp, horizon: int) -> dict[str, Policy]:
    return {f"CC, {risk}": solve_chance_constrained(model, horizon, risk=risk) for risk in RISKS}


def _instance(size: int, rng: np.random.Generator) -> tuple[Pomdp, list[Pomdp]]:
    """Eq. 4.31, and models drawn evenly from within its margins."""
    transition, emission = normalised(rng.random((2, 2, 2, 2)))
    truth = Pomdp.from_arrays(transition, emission, rng.uniform(0, 4, (2, 2)))

    def mistaken(rows: Floats) -> Floats:
        first = rng.uniform(*np.clip([rows[..., 0] - MARGIN, rows[..., 0] + MARGIN], 0, 1))
        return np.stack([first, 1 - first], axis=-1)

    return truth, [
        replace(
            truth,
            transition=mistaken(transition),
            emission=mistaken(emission),
            reward=truth.reward + rng.uniform(-REWARD_MARGIN, REWARD_MARGIN, (2, 2)),
        )
        for _ in range(size)
    ]


def _compare_on_instance(instance: tuple[Pomdp, list[Pomdp]], rng: np.random.Generator) -> Rows:
    """The thesis centres its robust models on the truth, which no analyst has. Try both."""
    truth, mistakes = instance
    best, *others = (
        true_value(solve(m, EPOCHS, method="exact"), truth) for m in [truth, *mistakes]
    )
    biased = np.array(others)

    def robust_values(centre: Pomdp) -> dict[str, float]:
        bounds = IntervalPomdp.of(centre, transition=MARGIN, emission=MARGIN, reward=REWARD_MARGIN)
        chances = DirichletPomdp.of(centre, STRENGTH * centre.transition)
        policies = _by_bounds(bounds, EPOCHS) | _by_chance(chances, EPOCHS)
        return {name: true_value(policy, truth) for name, policy in policies.items()}

    fair = [robust_values(mistake) for mistake in mistakes]
    values: dict[str, dict[str, Any]] = {
        AT_TRUTH: {TRUE: best, **robust_values(truth)},
        AT_MISTAKE: {BIASED: biased, **{name: [each[name] for each in fair] for name in fair[0]}},
    }
    return [
        {"centre": centre, **_ranked(name, value, biased, best)}
        for centre, by_policy in values.items()
        for name, value in by_policy.items()
    ]


@dataclass(frozen=True, eq=False)
class TrialRecords:
    """Many trial periods of one patient, and the true bases in the thesis's population."""

    truth: Draws
    records: Cohort
    population: Draws


def _records(shares: tuple[float, ...], size: int, rng: np.random.Generator) -> TrialRecords:
    bases, everyone = depression.world(), depression.patients(5000, periods=(1, 1), seed=rng)
    # The patient's type is set by hand, so their sex and age must not be taken to hint at it.
    structure = replace(MIXED, covariates=False)
    records = structure.records(everyone.cohort)
    population = matched_population(structure, records, bases, everyone.membership)
    membership = np.tile(shares, (size, 1))
    cohort = depression.patients(size, periods=(10, 10), membership=membership, seed=rng).cohort
    return TrialRecords(personal(bases, membership[:1]), cohort, population)


def _compare_on_type(rewards: Rewards, trial: TrialRecords, rng: np.random.Generator) -> Rows:
    """A row for each policy, and one more for each value behind the mistaken models' curve."""
    (truth,), records = from_health(trial.truth, rewards), trial.records
    estimates = personal(trial.population, fine_tune(trial.population, records).estimate.to_numpy())
    mistakes = from_health(estimates, rewards)
    best, *others = (true_value(solve(model, HORIZON), truth) for model in [truth, *mistakes])
    biased = np.array(others)
    values: dict[str, Any] = {TRUE: best, BIASED: biased}

    # As in the thesis, one robust model is made from all the records, which flatters it.
    moves, (centre,) = estimates.transition[:, 0], from_health(estimates.mean(), rewards)
    bounds = IntervalPomdp.of(centre, transition=(moves.min(axis=0), moves.max(axis=0)))
    own_record = np.eye(len(records))
    counts, _ = expected_counts(records_for(estimates, records), estimates, own_record)
    per_record = counts.transition[:, 0].mean(axis=0)
    chances = DirichletPomdp.of(centre, per_record + centre.transition)
    robust = _by_bounds(bounds, HORIZON) | _by_chance(chances, HORIZON)
    values |= {name: true_value(policy, truth) for name, policy in robust.items()}

    adaptive = plan(trial.population, rewards, horizon=HORIZON, risk=None, seed=rng)
    beliefs = healthy_beliefs(adaptive, trial.population, records)[1].reshape(len(records), -1)
    values[OURS] = true_values(adaptive, truth)[adaptive.first_node(beliefs)]
    rows = [_ranked(name, value, biased, best) for name, value in values.items()]
    return [*rows, *({"policy": None, "value": value} for value in biased)]
