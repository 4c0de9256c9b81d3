"""Improving a policy graph directly on its true percentile, CVaR or mean.

To first order each objective is a weighted mean over draws, with the weight on the draws where the
policy now does badly. So a round weighs the draws, follows the patients forwards, and then works
backwards giving each node its best links under those weights. A round's graph is kept only if its
true objective is better.
"""

from dataclasses import replace
from typing import Literal

import numpy as np

from treatwise.core.arrays import Floats, Ints
from treatwise.core.cohort import Cohort
from treatwise.core.draws import Draws, Fit
from treatwise.core.errors import InputError
from treatwise.core.rewards import Rewards
from treatwise.robust.backward import Layer
from treatwise.robust.clinical_limits import Limits
from treatwise.robust.evaluation import PolicyValue, require_risk, tail_weights
from treatwise.robust.merging import merged
from treatwise.robust.occupancy import at_roots, moved, occupancies
from treatwise.robust.planning import Problem
from treatwise.robust.point_backup import distinct_rows, surcharges
from treatwise.robust.policy import Policy
from treatwise.robust.population import Population, class_mean

type Objective = Literal["percentile", "cvar", "mean"]

FOLLOWED = 64
"""How many of each step's fullest nodes get new links."""
WEIGHED_DRAWS = 200


def improve(
    policy: Policy,
    fit: Fit,
    rewards: Rewards,
    *,
    objective: Objective = "percentile",
    risk: float = 0.1,
    rounds: int = 4,
    cohort: Cohort | Population | None = None,
) -> Policy:
    """A graph whose `objective` is at least that of `policy`, in the draws on which `plan` chooses.

    "cvar" is the mean of the worst `risk` share of draws. The policy's limits stay in force, and
    one that has none is free. `evaluate` reports on the other draws, where a gain is not assured.
    """
    require_risk(risk)
    if objective not in ("percentile", "cvar", "mean"):
        raise InputError(f"`objective` is {objective!r}; give 'percentile', 'cvar' or 'mean'.")
    problem = Problem.behind(policy, fit, rewards, cohort)

    def merit(per_draw: Floats) -> float:
        value = PolicyValue(policy.name, rewards.units, per_draw)
        return {"percentile": value.percentile(risk), "cvar": value.cvar(risk), "mean": value.mean}[
            objective
        ]

    best = latest = policy
    per_draw = problem.values([policy])[0]
    record, weights = merit(per_draw), np.full(len(per_draw), 1 / len(per_draw))
    for done in range(rounds):
        # Averaging the rounds' weights stops the graph from chasing one bad tail after another.
        weights += (_emphasis(per_draw, objective, risk) - weights) / (done + 2)
        latest = _relinked(latest, problem, weights)
        per_draw = problem.values([latest])[0]
        if merit(per_draw) > record:
            best, record = merged(latest), merit(per_draw)
    return problem.signed(replace(best, name=policy.name, seen=policy.seen))


def _emphasis(per_draw: Floats, objective: Objective, risk: float) -> Floats:
    """The gradient of the objective in each draw's value; a percentile's is smoothed."""
    if objective == "cvar":
        return tail_weights(per_draw, risk)
    ranks = (per_draw.argsort().argsort() + 0.5) / len(per_draw)
    width = np.inf if objective == "mean" else max(min(risk, 1 - risk), 1 / len(per_draw))
    weights = np.exp(-0.5 * ((ranks - risk) / width) ** 2)
    return np.asarray(weights / weights.sum())


def _relinked(policy: Policy, problem: Problem, weights: Floats) -> Policy:
    """One round, in draws resampled by `weights`."""
    marks = (np.arange(WEIGHED_DRAWS) + 0.5) / WEIGHED_DRAWS
    picks, counts = np.unique(np.searchsorted(weights.cumsum(), marks), return_counts=True)
    draws = problem.types[picks]
    roots, mass = at_roots(policy, draws, problem.population)
    visits = list(occupancies(policy, draws, roots, mass * counts[:, None, None], FOLLOWED))
    step = _Step(draws, problem.rewards, problem.limits)

    layers: list[Layer] = []
    number = np.zeros(len(policy) + 1, int)
    for steps_left, (visited, mass) in enumerate(visits[::-1], start=1):
        options = [step.best_links(at, mass) for at in range(len(draws.treatments))]
        new_links, merit = map(np.array, zip(*options, strict=True))
        # The old nodes stay, for the patients who differ from those followed here.
        old = np.flatnonzero(policy.steps_left == steps_left)
        links = number[policy.successor[old]]
        own = policy.treatment[visited], np.arange(len(visited))
        links[np.searchsorted(old, visited)] = new_links[own]
        # Each visited node is also offered with its best treatment, and the fullest with all.
        offered = merit == merit.max(axis=0)
        offered[:, 0] = True
        given = np.concatenate([policy.treatment[old], np.nonzero(offered)[0]])
        links = np.concatenate([links, new_links[offered]])
        first, kind = distinct_rows(np.column_stack([given, links]))
        number[old] = kind[: len(old)]
        step.back_to(given[first], links[first])
        alpha = class_mean(step.worth.transpose(2, 3, 0, 1), draws.weight * counts[:, None])
        layers.append(Layer(given[first], links[first], alpha.reshape(-1, len(first)).T))
    return problem.policy_of(layers, policy.name)


class _Step:
    """Walks back through a graph in every draw (Gong 2019, eq. 4.12), holding one layer.

    given  (node,) the layer's treatments
    worth  (state, node, draw, class)
    """

    def __init__(self, draws: Draws, rewards: Rewards, limits: Limits) -> None:
        self.draws, self.payoff = draws, rewards.payoff(draws)
        self.reward = self.payoff.expected(draws.transition)
        self.surcharge = surcharges(limits, self.payoff.switch)
        self.given: Ints = np.zeros(0, int)
        self.worth: Floats = np.zeros(0)
        chance = draws.band_probability.transpose(3, 2, 0, 1)
        self.showing = [np.flatnonzero(of_band.any(axis=(1, 2))) for of_band in chance]
        self.chance = [
            of_band[states] for of_band, states in zip(chance, self.showing, strict=True)
        ]

    def best_links(self, treatment: int, mass: Floats) -> tuple[Ints, Floats]:
        """For nodes of this `mass` that give `treatment`, the best links and what they earn."""
        links = np.zeros((len(mass), len(self.showing)), int)
        earned = mass.reshape(len(mass), -1) @ self.reward[:, :, treatment].ravel()
        given = np.full(len(mass), treatment)
        arrived = moved(self.draws.transition, given, mass).transpose(3, 0, 1, 2)
        for band, states in enumerate(self.showing if len(self.given) else []):
            merit, total = np.zeros((len(mass), len(self.given))), np.full(len(mass), 1e-30)
            for state, chance in zip(states, self.chance[band], strict=True):
                seen = (arrived[state] * chance).reshape(len(mass), -1)
                merit += seen @ self.worth[state].reshape(len(self.given), -1).T
                total += seen.sum(axis=1)
            merit += total[:, None] * self.surcharge[band, treatment, self.given]
            links[:, band] = merit.argmax(axis=1)
            earned += self.payoff.discount * merit.max(axis=1)
        return links, earned

    def back_to(self, given: Ints, links: Ints) -> None:
        """Hold the layer of these nodes, whose `links` lead to the present one."""
        ahead = np.zeros((len(self.draws.states), len(given), *self.draws.weight.shape))
        for band, child in enumerate(links.T if len(self.given) else []):
            added = self.payoff.switch * (given != self.given[child])[:, None, None]
            for state, chance in zip(self.showing[band], self.chance[band], strict=True):
                ahead[state] += chance * (self.worth[state, child] + added)
        for treatment in np.unique(given):
            rows = np.flatnonzero(given == treatment)
            by_class = np.ascontiguousarray(ahead[:, rows].transpose(2, 3, 0, 1))
            total = self.payoff.discount * self.draws.transition[:, :, treatment] @ by_class
            ahead[:, rows] = (total + self.reward[:, :, treatment, :, None]).transpose(2, 3, 0, 1)
        self.given, self.worth = given, ahead
