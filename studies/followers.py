"""A policy's value without the model, from the patients whose treatment happened to follow it.

A patient who departs from the policy, or drops out, passes their weight to those like them who go
on: in the same band, and due the same treatment. That is inverse probability weighting, with a
separate probability at each step. It assumes neither classes, nor a Markov chain, nor that steps
are alike; only that nothing but the last band and treatment drove treatment and attendance.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse

from treatwise.core.arrays import Bools, Floats, Ints, Seed
from treatwise.core.cohort import Cohort
from treatwise.core.draws import Draws
from treatwise.core.rewards import Rewards
from treatwise.robust.evaluation import values
from treatwise.robust.policy import END, Policy
from treatwise.robust.population import Population
from treatwise.studies.visit_grid import Grid, band_worth, places_of

RESAMPLES = 60
FEWEST_FOLLOWERS = 15
MOST_LOST = 0.1
"""The share of patients for whom no follower may be left to stand."""


@dataclass(frozen=True, eq=False)
class Followed:
    """What a policy's followers earned, for as many steps as there were enough of them.

    rewards    (step, 1 + resample), discounted: the estimate, and then its Bayesian bootstrap
    followers  (step,) how many were seen
    """

    rewards: Floats
    followers: Ints


def against_followers(
    policies: Mapping[str, Policy],
    draws: Draws,
    rewards: Rewards,
    cohort: Cohort,
    population: Population | None = None,
    seed: Seed = 0,
) -> pd.DataFrame:
    """Each policy's `modelled` value beside the `observed` one, over the same first `steps`.

    A policy that too few followed, or for much less long than the others, is left out.
    """
    rewards, rng = rewards.certain(), np.random.default_rng(seed)
    weights = np.column_stack(
        [np.ones(len(cohort)), rng.exponential(size=(len(cohort), RESAMPLES))]
    )
    found = {
        name: follow(policy, rewards, cohort, weights, _final_bands(draws))
        for name, policy in policies.items()
    }
    lengths = np.array([len(each.rewards) for each in found.values()])
    # More policies are worth more than more steps: the point is to compare them.
    steps = int(max(lengths, key=lambda length: length * (lengths >= length).sum() ** 2))
    if not steps:
        return pd.DataFrame()
    found = {name: each for name, each in found.items() if len(each.rewards) >= steps}
    totals = np.array([each.rewards[:steps].sum(axis=0) for each in found.values()])
    if draws.emission is not None:
        # Followers show only their bands, so those are what the model must price.
        draws = replace(draws, meaning=np.einsum("dk,dksb->dsb", draws.weight, draws.emission))
    shortened = [_first_steps(policies[name], steps) for name in found]
    modelled = values(shortened, draws, rewards, population or cohort)
    counts = [each.followers[:steps] for each in found.values()]
    columns = {
        "steps": steps,
        "followers": [seen[seen > 0][-1] if seen.any() else 0 for seen in counts],
        "modelled": modelled.mean(axis=1),
        "modelled_se": modelled.std(axis=1),
        "observed": totals[:, 0],
        "observed_se": totals[:, 1:].std(axis=1, ddof=1),
    }
    return pd.DataFrame(columns, pd.Index(list(found), name="strategy"))


def follow(
    policy: Policy, rewards: Rewards, cohort: Cohort, weights: Floats, final: Bools
) -> Followed:
    """Walk the records down the policy. `weights` is (patient, resample).

    Across an unseen step the policy acts on the band last seen, and the reward is interpolated.
    A record that ends in a `final` band, such as death, follows every policy from there on.
    """
    grid, last_visit = Grid.of(cohort), cohort.last_visit
    seen, band = grid.outcome >= 0, grid.last_band
    ended = final[band] & (band >= 0)
    earned = np.where(ended & ~seen, band_worth(cohort, rewards)[band], _earned(cohort, rewards))
    treated = np.append(rewards.treated(cohort.states), 1.0)[band]
    in_policy = np.array([policy.treatments.index(name) for name in cohort.treatments])
    given, n_treatments = in_policy[grid.treatment], len(policy.treatments)
    prices = np.array([rewards.cost.get(name, 0.0) for name in policy.treatments])

    who, node = np.arange(len(cohort)), policy.first_nodes(cohort.until(0))
    health = {0: _mean(earned[seen[:, 0], 0], weights[seen[:, 0]])} if seen[:, 0].any() else {}
    costs, followers, kept = [], [], 1.0
    for step in range(1, min(policy.horizon or 0, seen.shape[1] - 1) + 1):
        due = policy.treatment[node]
        change = (step > 1) & (due != given[who, step - 2]) & ~ended[who, step - 1]
        standing = (band[who, step - 1] + 1) * 2 + seen[who, step - 1]
        goes_on = (given[who, step - 1] == due) & (last_visit[who] >= step)
        n_following = goes_on.sum()
        goes_on |= ended[who, step - 1]
        weights, share = _passed_on(weights, (standing * n_treatments + due) * 2 + change, goes_on)
        kept *= share
        if kept < 1 - MOST_LOST or n_following < FEWEST_FOLLOWERS:
            break
        spent = prices[due] * treated[who, step - 1] + rewards.switch_cost * change
        costs.append(_mean(spent[goes_on], weights))
        who, node, standing = who[goes_on], node[goes_on], standing[goes_on]
        here = seen[who, step]
        followers.append(here.sum() * (here.sum() >= FEWEST_FOLLOWERS))
        if followers[-1]:
            here = here | ended[who, step]
            health[step] = _mean(earned[who[here], step], _passed_on(weights, standing, here)[0])
        node = policy.successor[node, band[who, step].clip(0)]

    steps = max(health, default=0)
    if not steps:
        return Followed(np.zeros((0, weights.shape[1])), np.zeros(0, int))
    known = np.array(list(health.values()))
    curve = np.column_stack([np.interp(range(steps + 1), list(health), each) for each in known.T])
    by_step = (curve[1:] + curve[:-1]) / 2 if rewards.half_cycle else curve[1:]
    discount = (1 + rewards.discount) ** (-np.arange(steps) / rewards.steps_per_year)
    return Followed(discount[:, None] * (by_step - costs[:steps]), np.array(followers[:steps]))


def _final_bands(draws: Draws) -> Bools:
    """The bands that the model lets nobody leave."""
    if draws.states != draws.bands:
        return np.zeros(len(draws.bands), bool)
    return np.asarray((np.diagonal(draws.transition, 0, -2, -1) > 1 - 1e-12).all(axis=(0, 1, 2)))


def _earned(cohort: Cohort, rewards: Rewards) -> Floats:
    """What each visit was worth, before the cost of treatment: (patient, step)."""
    band = cohort.outcome.clip(0)
    earned = band_worth(cohort, rewards)[band]
    if rewards.utility is None and cohort.reward is not None:
        spent = np.asarray(rewards.state_cost or np.zeros(len(cohort.states)))[band]
        earned = np.where(np.isnan(cohort.reward), earned, rewards.price * cohort.reward - spent)
    return earned[places_of(cohort)[0]]


def _passed_on(weights: Floats, stratum: Ints, stays: Bools) -> tuple[Floats, float]:
    """The weights of those who stay, raised to their stratum's total; and the share so kept."""
    if stays.all():
        return weights, 1.0
    members = sparse.csc_array((np.ones(len(stratum)), stratum, np.arange(len(stratum) + 1)))
    total, staying = members @ weights, members[:, stays] @ weights[stays]
    raised = weights[stays] * (total / np.where(staying > 0, staying, 1))[stratum[stays]]
    return raised, float(raised[:, 0].sum() / weights[:, 0].sum())


def _mean(values: Floats, weights: Floats) -> Floats:
    return np.asarray(values @ weights / weights.sum(axis=0))


def _first_steps(policy: Policy, steps: int) -> Policy:
    assert policy.steps_left is not None
    assert policy.horizon is not None
    left = policy.steps_left - (policy.horizon - steps)
    successor = np.where(left[:, None] > 1, policy.successor, END)
    return replace(policy, steps_left=left, successor=successor).trimmed()
