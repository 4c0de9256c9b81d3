"""The expected return of a rule that is not a graph, in every draw."""

import numpy as np

from treatwise.core.arrays import Floats, Ints
from treatwise.core.cohort import UNTREATED
from treatwise.core.draws import Draws
from treatwise.core.rewards import Part, Payoff, Rewards
from treatwise.robust.population import Population
from treatwise.robust.rollouts import RUNS_AT_ONCE, Runs, Simulator, require_same_labels
from treatwise.robust.rules import Lottery, Rule

RUNS = 100_000
RUNS_PER_DRAW = 128
"""A rule that must be simulated gets at least this many runs in all, and in each draw."""


def rule_values(
    rule: Rule, draws: Draws, rewards: Rewards, population: Population, part: Part = "value"
) -> Floats:
    """Evaluate `rule` for newcomers in latent-class draws: exactly if it is a lottery."""
    require_same_labels(rule, draws)
    per_draw = max(RUNS_PER_DRAW, RUNS // len(draws))
    size = max(1, RUNS_AT_ONCE // per_draw)
    parts = []
    for begin in range(0, len(draws), size):
        some = draws[begin : begin + size]
        payoff, mass = rewards.payoff(some, part), population.mass(some)
        if isinstance(rule, Lottery):
            parts.append(_exactly(rule, some, payoff, mass, population.patients.outcome))
        else:
            simulator = Simulator.of(some, payoff, per_draw * len(some), seed=begin)
            parts.append(_by_rollouts(rule, simulator, mass, population))
    return np.concatenate(parts)


def _exactly(rule: Lottery, draws: Draws, payoff: Payoff, mass: Floats, band: Ints) -> Floats:
    """Carry the joint distribution of class, treatment and state forwards."""
    chances, reward = rule.chances, payoff.expected_by_period(draws)
    every = np.arange(len(draws.treatments))
    opening = chances[np.maximum(band, -1), UNTREATED]
    treated = np.einsum("dpks,pa->dkas", mass, opening, optimize=True)
    # (draw, class, state, current, treatment), summed over the band that the state shows.
    choice = np.tensordot(draws.band_probability, chances[:-1, :-1], 1)
    changing = 1 - np.diagonal(choice, axis1=-2, axis2=-1)
    total = np.einsum("dkas,dkas->d", treated, reward[:, :, every])
    for step in range(1, rule.horizon):
        moves = draws.transition_at(step - 1)
        arrived = (treated[..., None, :] @ moves)[..., 0, :].swapaxes(-1, -2)
        treated = (arrived[..., None, :] @ choice)[..., 0, :].swapaxes(-1, -2)
        switches = np.einsum("dksa,dksa->d", arrived, changing)
        earned = np.einsum("dkas,dkas->d", treated, reward[:, :, draws.timed(every, step)])
        total += payoff.discount**step * (earned + payoff.switch * switches)
    return np.asarray(total)


def _by_rollouts(rule: Rule, simulator: Simulator, mass: Floats, population: Population) -> Floats:
    """Subtract what each simulated choice loses from the value of choosing with full knowledge.

    The mean is that of plain returns, but most of the luck cancels. That matters because noise
    would be mistaken for doubt about the model.
    """
    draws, payoff = simulator.draws, simulator.payoff
    rollout = np.arange(simulator.rollouts)
    draw = rollout % len(draws)
    # Adding each draw's number lets one search serve every draw's distribution.
    edges = mass.reshape(len(draws), -1).cumsum(axis=1)
    edges = edges / edges[:, -1:] + np.arange(len(draws))[:, None]
    points = draw + np.random.default_rng(simulator.seed).random(len(draw))
    _, who, group, state = np.unravel_index(np.searchsorted(edges.ravel(), points), mass.shape)
    band = np.maximum(population.patients.outcome[who], -1)
    runs = Runs(rollout, draws.clock(0), group, state, band, current=np.full(len(who), UNTREATED))

    reward, best = payoff.expected_by_period(draws), [np.zeros(draws.start.shape)]
    for number in reversed(range(rule.horizon)):
        ahead = (draws.transition_at(number) @ best[-1][:, :, None, :, None])[..., 0]
        earned = reward[:, :, draws.timed(np.arange(len(draws.treatments)), number)]
        best.append((earned + payoff.discount * ahead).max(axis=2))
    gained, current = np.zeros(len(draw)), runs.current
    steps = simulator.steps(rule.clinician(population.patients, who), runs, rule.horizon)
    for number, step in enumerate(steps):
        now, later = best[-1 - number], best[-2 - number]
        taken = draw, group, draws.timed(step.treatment, number), state
        ahead = np.einsum("rs,rs->r", draws.timed_transition[taken], later[draw, group])
        switch = payoff.switch * ((current >= 0) & (current != step.treatment))
        worth = reward[taken] + switch + payoff.discount * ahead
        gained += payoff.discount**number * (worth - now[draw, group, state])
        state, current = step.state, step.treatment
    ideal = np.einsum("dpks,dks->d", mass, best[-1])
    return np.asarray(ideal + gained.reshape(-1, len(draws)).mean(axis=0))
