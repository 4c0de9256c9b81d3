"""What a newcomer can expect from each strategy, given only their first state."""

import numpy as np
import pandas as pd

from treatwise.core.cohort import MISSED, UNTREATED, Cohort
from treatwise.core.conditioning import condition
from treatwise.core.covariates import Covariates
from treatwise.core.mixtures import as_classes
from treatwise.robust.advice import DRAWS, LEVEL, ROLLOUTS
from treatwise.robust.evaluation import node_values
from treatwise.robust.forecasting import forecast
from treatwise.robust.policy import Policy
from treatwise.studies.decision import Decision
from treatwise.studies.ranking import interval


def typical_outcomes(decision: Decision) -> pd.DataFrame:
    """A row for each first state in the cohort, under each fixed treatment and the policy.

    `expected_low` to `expected_high` is the 90% interval of the mean, `expected`. One patient's
    outcome falls from `outcome_low` to `outcome_high` four times in five. No real patient is used.
    """
    cohort, rewards = decision.cohort, decision.rewards
    draws = as_classes(decision.draws.thinned(DRAWS))
    first = cohort.outcome[cohort.offsets[:-1]]
    bands = np.unique(first[first >= 0]).tolist() or [MISSED]
    newcomers = Cohort.from_arrays(
        np.array(bands)[:, None],
        UNTREATED,
        states=draws.bands,
        treatments=draws.treatments,
        covariates=Covariates.unknown(len(bands), draws.covariates),
    )
    belief, rows = condition(draws, newcomers).belief, {}
    for name, kind, policy in decision.strategies:
        if kind not in ("treatment", "policy") or not isinstance(policy, Policy):
            continue
        worth = node_values(policy, draws, rewards, policy.first_nodes(newcomers))
        expected = np.einsum("dpks,dpks->pd", belief, worth)
        ranges = forecast(
            policy, draws, rewards, newcomers, LEVEL, rollouts=ROLLOUTS, seed=decision.settings.seed
        ).table[["outcome_low", "outcome_high"]]
        for band, per_draw, ends in zip(bands, expected, ranges.to_numpy(), strict=True):
            rows[band, name] = [*interval(per_draw).values(), *ends]
    order = sorted(rows, key=lambda row: row[0])
    labels = [((*draws.bands, "not yet seen")[band], name) for band, name in order]
    return pd.DataFrame(
        [rows[row] for row in order],
        pd.MultiIndex.from_tuples(labels, names=["state", "strategy"]),
        ["expected", "expected_low", "expected_high", "outcome_low", "outcome_high"],
    )
