"""Advice for each patient: the next treatment, how sure that is, and what to expect."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from treatwise.core.arrays import Floats
from treatwise.core.cohort import PATIENTS_AT_ONCE, Cohort
from treatwise.core.conditioning import condition
from treatwise.core.draws import Draws, Fit
from treatwise.core.mixtures import as_classes
from treatwise.core.progress import track
from treatwise.core.rewards import Rewards
from treatwise.robust.action_values import ActionValues
from treatwise.robust.evaluation import held_out
from treatwise.robust.forecasting import GraphReturns, central
from treatwise.robust.policy import Policy
from treatwise.robust.rollouts import Simulator, require_same_labels
from treatwise.robust.signatures import signatures

DRAWS = 250
ROLLOUTS = 1000
LEVEL = 0.8


def advise(
    policy: Policy, fit: Fit, rewards: Rewards, patients: Cohort, *, seed: int = 0
) -> pd.DataFrame:
    """Advise on the step after each patient's last visit, looking the policy's horizon ahead.

    A row depends on that patient's record alone. Its columns are:

    treatment    the policy's choice
    prob_best    the share of draws in which it, then the policy, beats every other one allowed
    expected     the mean return
    outcome_low, outcome_high
                 the central 80% of the returns that this one patient may get
    class_1...   the chance of each class, or the mean share of each in a mixed model
    options      how many treatments the limits allow; with one, `prob_best` is 1 by default
    """
    draws = advising_draws(policy, fit)
    require_same_labels(policy, draws)
    simulator = Simulator.of(draws, rewards.payoff(draws), ROLLOUTS, seed)
    returns = GraphReturns(policy, simulator, policy.horizon or 0)
    _, examples, kind = np.unique(signatures(patients), return_index=True, return_inverse=True)
    starts = range(0, len(examples), PATIENTS_AT_ONCE)
    rows = [
        block
        for begin in track(starts, "Advising patients")
        for block in _advice(returns, rewards, patients[examples[begin : begin + PATIENTS_AT_ONCE]])
    ]
    classes = [f"class_{number}" for number in draws.coords["basis"]]
    columns = ["treatment", "prob_best", "expected", "outcome_low", "outcome_high", *classes]
    advice = pd.DataFrame(np.concatenate(rows)[kind], columns=[*columns, "options"])
    advice.insert(0, "patient", patients.patients)
    names = pd.array(policy.treatments, dtype="str")
    return advice.assign(
        treatment=names.take(advice["treatment"].to_numpy(int)),
        options=advice["options"].astype(int),
    )


def advising_draws(policy: Policy, fit: Fit) -> Draws:
    """The latent-class draws behind `advise`."""
    return as_classes(held_out(policy, fit.draws).thinned(DRAWS))


def _advice(returns: GraphReturns, rewards: Rewards, patients: Cohort) -> Iterator[Floats]:
    policy, draws = returns.policy, returns.simulator.draws
    nodes = policy.first_nodes(patients)
    actions = ActionValues.of(policy, draws, rewards, patients)
    for block in returns.simulator.blocks(patients):
        some, chosen = patients[block], policy.treatment[nodes[block]]
        beliefs = condition(draws, some)
        values = actions.at(block, beliefs)
        own, best = values[np.arange(len(some)), chosen], values.max(axis=1)
        shares = beliefs.class_probability
        yield np.column_stack(
            [
                chosen,
                (own >= best - 1e-12 * np.abs(best)).mean(axis=1),
                own.mean(axis=1),
                *central(returns.of(some, beliefs, nodes[block]), LEVEL),
                (shares if draws.blend is None else shares @ draws.blend).mean(axis=0),
                np.isfinite(actions.added[block]).sum(axis=1),
            ]
        )
