"""A decision seen as a health economist and a statistician would: prices, leverage, precision."""

import numpy as np
import pandas as pd
import xarray as xr

from treatwise.core.arrays import Floats
from treatwise.core.draws import Draws
from treatwise.core.errors import InputError
from treatwise.core.rewards import Part, Rewards
from treatwise.robust.evaluation import values
from treatwise.studies import leverage
from treatwise.studies.decision import Decision
from treatwise.studies.economics import Economics

REPRICING_DRAWS = 32


def contenders(decision: Decision) -> list[str]:
    """The strategies that could be advised: the one that is, then the others from the best down."""
    adaptive = decision.advised is decision.policy
    return [decision.name_of("policy")] * adaptive + decision.comparison.ranking


def economics(decision: Decision) -> Economics:
    """The health and the cost of each of the `contenders`, in the draws behind the verdict."""
    rewards, chosen = decision.rewards, contenders(decision)
    names = [strategy.name for strategy in decision.strategies if strategy.name in chosen]
    value = decision.values.sel(strategy=names).to_numpy()
    cost = _values(decision, names, rewards, "cost") if rewards.has_costs else np.zeros(value.shape)
    if rewards.price:
        health = (value + cost) / rewards.price
    else:
        health = _values(decision, names, rewards, "health")
    return Economics(tuple(names), health, cost, rewards.price, rewards.health_units)


def information(decision: Decision) -> pd.Series:
    """The value per patient of perfect information, in all and on each group of parameters."""
    names = contenders(decision)
    benefit = decision.values.sel(strategy=names).to_numpy()
    inputs = leverage.uncertain_inputs(decision.rewards, decision.draws)
    at_means = _values(decision, names, decision.rewards.certain()) if inputs else benefit
    return leverage.information(benefit, at_means, _responses(decision, names, at_means), inputs)


def tornado(decision: Decision) -> pd.DataFrame:
    """The advantage of the advised strategy over its nearest rival, as each input moves alone."""
    names, rewards = contenders(decision), decision.rewards
    if len(names) < 2:
        raise InputError(f"Only {names[0]!r} can be advised, so it has no advantage to vary.")
    few = decision.draws.thinned(REPRICING_DRAWS)

    def reprice(other: Rewards) -> float:
        return float((_values(decision, names[:2], other, draws=few) @ [1, -1]).mean())

    advantage = decision.values.sel(strategy=names[:2]).to_numpy() @ [1, -1]
    # An adaptive policy may use any treatment; two fixed ones use only their own.
    involved = names if decision.advised is decision.policy else names[:2]
    if leverage.uncertain_inputs(rewards, decision.draws):
        at_means = _values(decision, involved, rewards.certain())
    else:
        at_means = decision.values.sel(strategy=involved).to_numpy()
    responses = _responses(decision, involved, at_means)
    return leverage.tornado(advantage, reprice, rewards, decision.draws, responses)


def by_chain(decision: Decision) -> xr.DataArray | None:
    """The quantities that the verdict rests on: (chain, draw, quantity). None without chains."""
    if (chain := decision.draws.chain) is None:
        return None
    leader, *rivals = decision.comparison.ranking
    quantities = {f"value of {leader}": decision.values.sel(strategy=leader).to_numpy()}
    if rivals:
        quantities[f"lead over {rivals[0]}"] = decision.comparison.lead_over(rivals[0])
    if np.ptp(decision.gain) > 1e-9 * np.abs(decision.policy_values).max():
        quantities["gain from personalising"] = decision.gain
    rows = [np.flatnonzero(chain == number) for number in np.unique(chain)]
    even = np.array([each[: min(map(len, rows))] for each in rows])
    return xr.DataArray(
        np.column_stack(list(quantities.values()))[even],
        {"chain": np.unique(chain), "draw": np.arange(even.shape[1]), "quantity": list(quantities)},
    )


def precision(quantities: xr.DataArray) -> pd.DataFrame:
    """ArviZ's diagnostics for each quantity of `by_chain`."""
    from arviz_stats.base import array_stats as stats

    chains = quantities.transpose("quantity", "chain", "draw").to_numpy()
    columns = {
        "mean": chains.mean(axis=(1, 2)),
        "mcse_mean": stats.mcse(chains, method="mean"),
        "ess_bulk": stats.ess(chains, method="bulk"),
        "ess_tail": stats.ess(chains, method="tail", prob=(0.05, 0.95)),
        "r_hat": stats.rhat(chains) if chains.shape[1] > 1 else np.nan,
    }
    return pd.DataFrame(columns, quantities.get_index("quantity"))


def _values(
    decision: Decision,
    names: list[str],
    rewards: Rewards,
    part: Part = "value",
    draws: Draws | None = None,
) -> Floats:
    """(draw, strategy)"""
    policies = {strategy.name: strategy.policy for strategy in decision.strategies}
    draws = decision.draws if draws is None else draws
    return values([policies[name] for name in names], draws, rewards, decision.population, part).T


def _responses(decision: Decision, names: list[str], at_means: Floats) -> dict[str, Floats]:
    columns = zip(names, at_means.T, strict=True)
    return {name: column for name, column in columns if name in decision.draws.treatments}
