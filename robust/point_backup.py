"""The point-based backup for uncertain models, under clinical limits.

A nominal model proposes, for each belief point and treatment, the best next node after each
observation. A `Score` then prices the proposals: by their mean, a percentile or the worst case.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from treatwise.core.arrays import Floats, Ints, choose, normalised
from treatwise.robust.backward import Layer, backward
from treatwise.robust.clinical_limits import Limits

SEARCH_TURNS = 4

type Score = Callable[[Floats], Floats]
"""From what lies ahead of each proposal, (group, treatment, proposal, observation, state), to its
vector, (group, treatment, proposal, state).

Usually there is one group. Where the health state is observed there is one for each band, and
"state" shrinks to the class alone, since that is all that remains unknown.
"""

type Predict = Callable[[Floats, Ints], Floats]
"""From beliefs (n, state) and their groups to chances (treatment, n, observation, state)."""


@dataclass(frozen=True, eq=False)
class BandLayer(Layer):
    """A layer whose nodes each serve one group."""

    group: Ints


@dataclass(frozen=True, eq=False)
class PointBackup:
    """Everything about a backup that is the same at each step and for each `Score`.

    points     (point, state), used in every group
    arrivals   (observation, treatment, group x point, state): the beliefs that follow
    surcharge  (observation, current + 1, treatment): the price of a switch, or -inf if barred
    contexts   (group, context, treatment): the different rows of `surcharge` that a group meets
    """

    points: Floats
    arrivals: Floats
    surcharge: Floats
    contexts: Floats

    @classmethod
    def at(
        cls, points: Floats, predict: Predict, n_groups: int, limits: Limits, switch: float
    ) -> Self:
        groups = np.repeat(np.arange(n_groups), len(points))
        arrivals = normalised(predict(np.tile(points, (n_groups, 1)), groups))
        surcharge = surcharges(limits, switch)[:-1]
        contexts = np.unique(surcharge.reshape(n_groups, -1, surcharge.shape[-1]), axis=1)
        return cls(
            points, np.ascontiguousarray(arrivals.transpose(2, 0, 1, 3)), surcharge, contexts
        )

    def layers(self, score: Score, terminal: Floats, horizon: int) -> list[Layer]:
        """Plan. The first step keeps every treatment, so that advice can compare them."""
        return backward(
            lambda after, steps_left: self._step(after, score, steps_left == horizon),
            terminal,
            horizon,
        )

    def _step(self, after: Layer, score: Score, keep_all: bool) -> BandLayer:
        successor, alpha = self._scored(after, score)
        worth = np.einsum("gaps,ps->gap", alpha, self.points)
        if keep_all:
            kept = np.isfinite(self.contexts).any(axis=1)[..., None] & np.ones(worth.shape, bool)
        else:
            best = (worth.swapaxes(1, 2)[:, None] + self.contexts[:, :, None]).argmax(axis=-1)
            kept = np.zeros(worth.shape, bool)
            np.put_along_axis(kept, best, True, axis=1)
        group, treatment, _ = np.nonzero(kept)
        layer = BandLayer(treatment, successor[kept], alpha[kept], group)
        return layer[distinct_rows(np.column_stack([group, treatment, layer.successor]))[0]]

    def _scored(self, after: Layer, score: Score) -> tuple[Ints, Floats]:
        successor, ahead = self._propose(after)
        return successor, score(ahead)

    def _propose(self, after: Layer) -> tuple[Ints, Floats]:
        """The best next nodes, (group, treatment, point, observation), and their vectors."""
        n_observations, n_treatments = self.arrivals.shape[:2]
        n_groups = len(self.contexts)
        successor = np.zeros(self.arrivals.shape[:-1], int)
        ahead = np.empty(self.arrivals.shape)
        if not isinstance(after, BandLayer):
            ahead[:] = after.alpha[0]
        else:
            treatments = np.arange(n_treatments)[:, None]
            for seen in range(n_observations):
                nodes = np.flatnonzero(after.group == seen % n_groups)
                # Beliefs sum to one, so a surcharge can ride on the vector. A huge one bars it.
                added = np.maximum(self.surcharge[seen, :-1][:, after.treatment[nodes]], -1e200)
                vectors = after.alpha[nodes] + added[..., None]
                best = (self.arrivals[seen] @ vectors.swapaxes(1, 2)).argmax(axis=-1)
                successor[seen], ahead[seen] = nodes[best], vectors[treatments, best]
        shape = (n_observations, n_treatments, n_groups, len(self.points))
        return (
            successor.reshape(shape).transpose(2, 1, 3, 0),
            ahead.reshape(*shape, -1).transpose(2, 1, 3, 0, 4),
        )


@dataclass(frozen=True, eq=False)
class SearchingBackup(PointBackup):
    """A backup that then improves its proposals by their real score, where there is one group.

    The nominal model's best successors may react more sharply than a worst case rewards. So the
    search tries other links, by turns in two ways, and each point keeps its best so far.
    """

    rng: np.random.Generator

    def _scored(self, after: Layer, score: Score) -> tuple[Ints, Floats]:
        successor, ahead = self._propose(after)
        alpha, given = score(ahead), np.arange(successor.shape[1])[:, None]
        for turn in range(SEARCH_TURNS if len(after) > 1 else 0):
            links, tried = self._borrowed(successor, ahead) if turn % 2 else self._hedged(after)
            alpha = np.concatenate([alpha, score(tried)], axis=2)
            best = (alpha[0] @ self.points.T).argmax(axis=1)
            successor = np.concatenate([successor, links], axis=2)[:, given, best]
            ahead = np.concatenate([ahead, tried], axis=2)[:, given, best]
            alpha = alpha[:, given, best]
        return successor, alpha

    def _hedged(self, after: Layer) -> tuple[Ints, Floats]:
        """Proposals for beliefs that are blurred and tilted at random."""
        blur = np.sqrt(self.rng.random((len(self.points), 1)))
        blurred = (1 - blur) * self.arrivals + blur * self.arrivals.mean(axis=0)
        tilted = normalised(blurred * self.rng.lognormal(size=blurred.shape[1:]))
        return replace(self, arrivals=tilted)._propose(after)

    def _borrowed(self, successor: Ints, ahead: Floats) -> tuple[Ints, Floats]:
        """Each proposal with a few links taken from another of the same treatment."""
        n_points, n_observations = successor.shape[2:]
        own, seen = np.arange(n_points)[:, None], np.arange(n_observations)
        borrows = self.rng.random((n_points, n_observations)) < min(0.5, 2 / n_observations)
        lender = np.where(borrows, self.rng.integers(n_points, size=own.shape), own)
        return successor[:, :, lender, seen], ahead[:, :, lender, seen]


def surcharges(limits: Limits, switch: float) -> Floats:
    """What each choice adds, indexed like `Limits.allowed`: 0, the price of a switch, or -inf."""
    count = len(limits.treatments)
    changed = np.vstack([1 - np.eye(count), np.zeros(count)])
    return np.where(limits.allowed, switch * changed, -np.inf)


def distinct_rows(rows: Ints) -> tuple[Ints, Ints]:
    """The first of each different row, and which of those each row equals."""
    packed = np.ascontiguousarray(rows, np.int32).view(f"V{4 * rows.shape[1]}")[:, 0]
    _, first, kind = np.unique(packed, return_index=True, return_inverse=True)
    return first, kind


def visited_beliefs(
    starts: Floats,
    groups: Ints,
    predict: Predict,
    n_groups: int,
    steps: int,
    rng: np.random.Generator,
) -> Floats:
    """The beliefs met by patients who begin at `starts` and change treatment now and then."""
    visited, patients = [starts], np.arange(len(starts))
    treatment = None
    for _ in range(steps):
        futures = predict(visited[-1], groups)
        afresh = rng.integers(len(futures), size=len(starts))
        treatment = (
            afresh
            if treatment is None
            else np.where(rng.random(len(starts)) < 0.3, afresh, treatment)
        )
        future = futures[treatment, patients]
        seen = choose(rng, future.sum(axis=-1))
        visited.append(normalised(future[patients, seen]))
        groups = seen % n_groups
    return np.concatenate(visited)


def spread_out(required: Floats, pool: Floats, count: int, rng: np.random.Generator) -> Floats:
    """`required`, then beliefs of `pool` up to `count`, favouring those far from any so far."""
    points = list(np.unique(required, axis=0))
    lengths = (pool**2).sum(axis=1)
    gaps = (lengths[:, None] - 2 * pool @ required.T + (required**2).sum(axis=1)).min(axis=1)
    while len(points) < count and gaps.max() > 1e-8:
        points.append(point := pool[choose(rng, np.maximum(gaps, 0))])
        gaps = np.minimum(gaps, lengths - 2 * pool @ point + point @ point)
    return np.array(points)
