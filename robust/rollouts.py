"""One simulator for every strategy: many runs at once, each in its own draw and class."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtri

from treatwise.core.arrays import Floats, Ints
from treatwise.core.cohort import Cohort
from treatwise.core.conditioning import blocks
from treatwise.core.draws import Draws
from treatwise.core.errors import InputError
from treatwise.core.rewards import Payoff
from treatwise.robust.policy import Policy
from treatwise.robust.rules import Clinician, Rule, Situation

RUNS_AT_ONCE = 16_384
"""Few enough that a step's arrays stay in cache."""
RETURNS_AT_ONCE = 1_000_000
_START, _CHOICE, _MOVE, _SEEN, _NOISE = range(5)


class Runs(NamedTuple):
    """Where each run starts: (run,). Its `rollout` number decides its draw and its luck."""

    rollout: Ints
    clock: Ints
    group: Ints
    state: Ints
    band: Ints
    current: Ints


class Step(NamedTuple):
    """What each run was given, where that led, and the discounted reward: (run,)."""

    treatment: Ints
    state: Ints
    band: Ints
    reward: Floats


@dataclass(frozen=True, eq=False)
class Simulator:
    """Latent-class draws, and the luck of `rollouts` futures. Rollout ``m`` is in draw ``m % n``.

    The luck is the same for every patient and strategy (common random numbers). So a forecast
    does not depend on who else is forecast, and differences between strategies are not noise.
    """

    draws: Draws
    payoff: Payoff
    rollouts: int
    seed: int
    moves: "_Categorical"
    emissions: "_Categorical | None"

    @classmethod
    def of(cls, draws: Draws, payoff: Payoff, rollouts: int, seed: int) -> Self:
        """Each draw gets equally many rollouts, so there may be more than were asked for."""
        emissions = None if draws.emission is None else _Categorical.of(draws.emission)
        rollouts = -(-rollouts // len(draws)) * len(draws)
        moves = _Categorical.of(draws.timed_transition)
        return cls(draws, payoff, rollouts, seed, moves, emissions)

    def blocks(self, patients: Cohort) -> Iterator[slice]:
        """Slices of patients whose beliefs and returns are small enough to hold at once."""
        conditioned = next(blocks(self.draws, patients), slice(1)).stop
        size = min(conditioned, max(1, RETURNS_AT_ONCE // self.rollouts))
        return (slice(first, first + size) for first in range(0, len(patients), size))

    def luck(self, step: int, purpose: int) -> Floats:
        """A uniform number for each rollout, one from each equal slice of the unit interval."""
        rng = np.random.default_rng([self.seed, step, purpose])
        return (rng.permutation(self.rollouts) + rng.random(self.rollouts)) / self.rollouts

    def starts(self, belief: Floats) -> Ints:
        """Draw from each patient's belief (draw, patient, category): (patient, rollout)."""
        n_draws, n_patients, n_categories = belief.shape
        points = self.luck(0, _START).reshape(-1, n_draws)
        chosen = np.zeros((n_patients, *points.shape), np.int16)
        edge = np.zeros((n_patients, 1, n_draws))
        for category in range(n_categories - 1):
            edge[:, 0] += belief[..., category].T
            chosen += points >= edge
        return chosen.reshape(n_patients, -1)

    def steps(self, clinician: Clinician, runs: Runs, horizon: int) -> Iterator[Step]:
        """Follow `runs` for `horizon` steps, asking `clinician` before each."""
        _, n_classes, n_treatments, n_states, _ = self.draws.transition.shape
        payoff, rollout = self.payoff, runs.rollout
        world = rollout % len(self.draws) * n_classes + runs.group
        leaving, arriving, noise = (
            a.ravel() for a in (payoff.leaving, payoff.arriving, payoff.noise)
        )
        noisy, timed = noise.any(), world * self.draws.timed_transition.shape[2]
        state, band, current = runs.state, runs.band, runs.current
        for step in range(horizon):
            given = clinician(Situation(step, band, current, self.luck(step, _CHOICE)[rollout]))
            treated = (world * n_treatments + given) * n_states
            row = treated + state
            reward = leaving[row]
            if self.draws.breaks:
                row = (timed + self.draws.timed(given, runs.clock + step)) * n_states + state
            band = state = self.moves.draw(row, self.luck(step, _MOVE)[rollout])
            reward += arriving[treated + state]
            if self.emissions is not None:
                band = self.emissions.draw(
                    world * n_states + state, self.luck(step, _SEEN)[rollout]
                )
            if noisy:
                reward += noise[world * n_states + state] * ndtri(self.luck(step, _NOISE))[rollout]
            if payoff.switch:
                reward += payoff.switch * ((current >= 0) & (current != given))
            current = given
            yield Step(given, state, band, payoff.discount**step * reward)


def following(policy: Policy, nodes: Ints) -> Clinician:
    """Follow a policy graph, with each run starting at its own one of `nodes`."""
    successor, n_bands = policy.successor.ravel(), len(policy.observations)

    def choose(now: Situation) -> Ints:
        nonlocal nodes
        if now.step:
            nodes = successor[nodes * n_bands + now.band]
        return policy.treatment[nodes]

    return choose


def require_same_labels(strategy: Policy | Rule, draws: Draws) -> None:
    ours, theirs = (strategy.observations, strategy.treatments), (draws.bands, draws.treatments)
    if ours != theirs:
        raise InputError(
            f"{strategy.name!r} is for states {list(ours[0])} and treatments {list(ours[1])}, but "
            f"the fit has {list(theirs[0])} and {list(theirs[1])}."
        )


@dataclass(frozen=True, eq=False)
class _Categorical:
    """Many distributions as cumulative rows, padded to a power of two for a binary search."""

    edges: Floats
    width: int

    @classmethod
    def of(cls, probabilities: Floats) -> Self:
        size = probabilities.shape[-1]
        rows = probabilities.reshape(-1, size)
        edges = np.full((len(rows), 1 << (size - 1).bit_length()), np.inf)
        edges[:, 1:size] = rows[:, :-1].cumsum(axis=1)
        return cls(edges.ravel(), edges.shape[1])

    def draw(self, rows: Ints, points: Floats) -> Ints:
        place, stride = rows * self.width, self.width // 2
        while stride:
            place += stride * (self.edges[stride:][place] <= points)
            stride //= 2
        return place & (self.width - 1)
