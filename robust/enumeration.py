"""The exact backup for uncertain models: score every choice of successors, then prune safely.

A worst case or a percentile does not split by observation, so incremental pruning does not apply.
Nor is the upper envelope enough between steps, as algorithms 4.1 and 4.2 of Gong (2019) assume: a
flat vector that is best at no belief can have the best worst case. Only a vector that another
matches in every state may go.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from treatwise.core.arrays import Bools, Floats, Ints
from treatwise.core.limits import Limit
from treatwise.robust.backward import Layer, backward
from treatwise.robust.point_backup import Score
from treatwise.robust.policy import END
from treatwise.robust.pruning import envelope, undominated

CHOICES = Limit(2_000_000, "choices of successors in one step")
BATCH = 2048


@dataclass(frozen=True, eq=False)
class ExactBackup:
    """The best of all policy trees under `score`, which must rise with the vectors ahead.

    can_emit   (treatment, next_state, observation)
    surcharge  (observation, current + 1, treatment): the price of a switch, or -inf if barred
    convex     whether the score is a maximum over models, which makes the envelope enough
    """

    score: Score
    can_emit: Bools
    surcharge: Floats
    convex: bool

    def layers(self, terminal: Floats, horizon: int) -> list[Layer]:
        def backup(after: Layer, steps_left: int) -> Layer:
            return self._step(
                after, envelope if self.convex or steps_left == horizon else undominated
            )

        return backward(backup, terminal, horizon)

    def _step(self, after: Layer, prune: Callable[[Floats], Ints]) -> Layer:
        """Each treatment is pruned apart, since limits and switches set treatments apart."""
        count, n_states, n_observations = self.can_emit.shape
        added = np.zeros((n_observations, count, 1))
        if after.treatment[0] != END:
            added = self.surcharge[:, :-1, after.treatment]
        options = [
            [
                self._worth_trying(after.alpha, added[seen, at], at, seen)
                for seen in range(n_observations)
            ]
            for at in range(count)
        ]
        sizes = [math.prod(map(len, by_observation)) for by_observation in options]
        CHOICES.check(
            sum(sizes), "An exact solution needs", "Shorten the horizon, or use method='point'."
        )

        kept = [
            Layer(np.zeros(0, int), np.zeros((0, n_observations), int), np.zeros((0, n_states)))
        ] * count
        for begin in range(0, max(sizes), BATCH):
            numbers = np.arange(begin, min(begin + BATCH, max(sizes)))
            successor = np.array(
                [_choices(each, numbers % size) for each, size in zip(options, sizes, strict=True)]
            )
            extra = added[np.arange(n_observations), np.arange(count)[:, None, None], successor]
            alpha = self.score((after.alpha[successor] + extra[..., None])[None])[0]
            for at in np.flatnonzero(np.array(sizes) > begin):
                both = Layer.joined(
                    [kept[at], Layer(np.full(len(numbers), at), successor[at], alpha[at])]
                )
                kept[at] = both[undominated(both.alpha)]
        return Layer.joined([layer[prune(layer.alpha)] for layer in kept])

    def _worth_trying(self, alpha: Floats, added: Floats, treatment: int, seen: int) -> Ints:
        """The nodes allowed after `seen`, less those dominated in the states that can show it."""
        nodes, states = np.flatnonzero(np.isfinite(added)), self.can_emit[treatment, :, seen]
        if not states.any():
            return nodes[:1]
        vectors = alpha[nodes][:, states] + added[nodes, None]
        return nodes[(envelope if self.convex else undominated)(vectors)]


def _choices(options: list[Ints], numbers: Ints) -> Ints:
    """The combinations of one node per observation that have these numbers: (n, observation)."""
    columns = []
    for nodes in options:
        numbers, digit = np.divmod(numbers, len(nodes))
        columns.append(nodes[digit])
    return np.column_stack(columns)
