"""Exact evaluation: the expected return of a policy in every draw."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from treatwise.core.arrays import Floats, Ints
from treatwise.core.cohort import Cohort
from treatwise.core.conditioning import BLOCK_SIZE
from treatwise.core.draws import Draws, Fit
from treatwise.core.errors import InputError
from treatwise.core.mixtures import as_classes
from treatwise.core.rewards import Part, Rewards
from treatwise.robust.policy import Policy
from treatwise.robust.population import Population
from treatwise.robust.recursion import Positions, Unrolled, in_blocks
from treatwise.robust.rule_values import rule_values
from treatwise.robust.rules import Rule


@dataclass(frozen=True, eq=False)
class PolicyValue:
    """A policy's expected return per patient in each draw: (draw,).

    Its spread is our doubt about that expectation, not the range of one patient's outcomes.
    """

    name: str
    units: str
    draws: Floats

    def __repr__(self) -> str:
        lower, upper = self.interval()
        return (
            f"PolicyValue({self.name!r}: {self.mean:,.6g} {self.units}, "
            f"90% interval {lower:,.6g} to {upper:,.6g}, from {len(self.draws):,} draws)"
        )

    @property
    def mean(self) -> float:
        return float(self.draws.mean())

    def percentile(self, risk: float = 0.1) -> float:
        """The value that the truth falls below with probability `risk`."""
        return float(np.quantile(self.draws, risk))

    def cvar(self, risk: float = 0.1) -> float:
        """The mean of the worst `risk` share of draws."""
        return float(tail_weights(self.draws, risk) @ self.draws)

    def interval(self, prob: float = 0.9) -> tuple[float, float]:
        return self.percentile((1 - prob) / 2), self.percentile((1 + prob) / 2)


def evaluate(
    policy: Policy | Rule,
    fit: Fit,
    rewards: Rewards,
    *,
    cohort: Cohort | Population | None = None,
    part: Part = "value",
) -> PolicyValue:
    """The exact value of `policy` for newcomers, in each draw that took no part in choosing it.

    Newcomers are like `cohort` at baseline. It defaults to the fit's own; bare draws use their
    start distribution. `part` picks the whole value, or its health or cost alone. A rule that
    reads beliefs or calls a function is simulated, so its values carry a little noise.
    """
    population = Population.of(fit, cohort)
    per_draw = values([policy], held_out(policy, fit.draws), rewards, population, part)[0]
    return PolicyValue(policy.name, rewards.units_of(part), per_draw)


def values(
    policies: Sequence[Policy | Rule],
    draws: Draws,
    rewards: Rewards,
    cohort: Cohort | Population | None = None,
    part: Part = "value",
) -> Floats:
    """Evaluate several policies in the same draws, all of those given: (policy, draw)."""
    population = Population.of(draws, cohort)
    draws = as_classes(draws)
    switch, band = rewards.payoff(draws[0], part).switch, population.patients.outcome[:, None]
    patient, state = np.nonzero(draws.hidden | (band < 0) | (band == np.arange(len(draws.states))))
    result, unrolled = np.empty((len(policies), len(draws))), []
    for value, policy in zip(result, policies, strict=True):
        if isinstance(policy, Rule):
            value[:] = rule_values(policy, draws, rewards, population, part)
        else:
            nodes = policy.first_nodes(population.patients)[patient]
            starts = Positions(draws.clock(0), nodes, state)
            unrolled.append((value, Unrolled.of(policy, draws, switch, starts)))
    size = max(1, BLOCK_SIZE // (len(band) * draws.start[0].size))
    for begin in range(0, len(draws) if unrolled else 0, size):
        some = draws[begin : begin + size]
        mass = population.mass(some)[:, patient, :, state]
        for block in in_blocks(some, rewards.payoff(some, part)):
            shares = mass[:, block.draws].reshape(len(patient), -1)
            for value, sums in unrolled:
                by_class = np.einsum("ic,ic->c", sums.run(block), shares)
                by_draw = by_class.reshape(-1, some.n_classes).sum(axis=1)
                value[begin : begin + size][block.draws] = by_draw
    return result


def node_values(
    policy: Policy, draws: Draws, rewards: Rewards, nodes: Ints, part: Part = "value"
) -> Floats:
    """What `nodes` of one layer are worth to a newcomer: (draw, node, class, state)."""
    draws = as_classes(draws)
    n_states = len(draws.states)
    pairs = np.repeat(nodes, n_states), np.tile(np.arange(n_states), len(nodes))
    flat = position_values(policy, draws, rewards, Positions(draws.clock(0), *pairs), part)
    return flat.reshape(len(nodes), n_states, len(draws), -1).transpose(2, 0, 3, 1)


def position_values(
    policy: Policy, draws: Draws, rewards: Rewards, starts: Positions, part: Part
) -> Floats:
    """The value of each of `starts`: (position, draw, class)."""
    payoff = rewards.payoff(draws, part)
    sums = Unrolled.of(policy, draws, payoff.switch, starts)
    result = np.empty((len(starts.node), len(draws), draws.n_classes))
    for block in in_blocks(draws, payoff):
        result[:, block.draws] = sums.run(block).reshape(len(result), -1, draws.n_classes)
    return result


def fingerprints(draws: Draws) -> Ints:
    """A number for each draw that survives selecting, saving and relabelling."""
    digits = np.ascontiguousarray(draws.transition, float).view(np.int64)
    return np.asarray(digits.reshape(len(draws), -1).sum(axis=1))


def held_out(policy: Policy | Rule, draws: Draws) -> Draws:
    """The draws that took no part in choosing `policy`; all of them if it leaves none."""
    if isinstance(policy, Rule):
        return draws
    fresh = ~np.isin(fingerprints(draws), policy.seen)
    return draws[fresh] if 0 < fresh.sum() < len(draws) else draws


def tail_weights(per_draw: Floats, risk: float) -> Floats:
    """Weights that average the worst `risk` share of draws."""
    require_risk(risk)
    ranks = per_draw.argsort().argsort()
    return np.asarray(np.clip(risk * len(per_draw) - ranks, 0, 1) / (risk * len(per_draw)))


def require_risk(risk: float | None, *, or_mean: bool = False) -> None:
    if not ((risk is None and or_mean) or (isinstance(risk, float | np.floating) and 0 < risk < 1)):
        raise InputError(
            f"`risk` is {risk!r}; give a probability between 0 and 1, such as 0.1 for the "
            f"10th percentile{', or None for the mean' * or_mean}."
        )
