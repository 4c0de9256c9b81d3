"""A greedy search for the clauses that add most to a rule's value in the mean model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from treatwise.core.arrays import Bools, Floats, Ints
from treatwise.core.cohort import UNTREATED
from treatwise.robust.clauses import ANYONE, EVERY_KIND, Clause, ClauseList
from treatwise.robust.percentiles import Worlds

SHORTLIST = 16
TUNING_ROUNDS = 3


class Priced(NamedTuple):
    """A rule, its value, and that of each (step, treatment, class, state) under it."""

    rule: ClauseList
    value: float
    alpha: Floats


@dataclass(frozen=True, eq=False)
class ClauseSearch:
    """Grows rules in a model.

    emission   (class, state, band)
    newcomers  (kind, band + 1, class, state)
    usable     (treatment,): those that a clause may name
    word_price the value that a unit of `ClauseList.effort` must earn
    """

    worlds: Worlds
    emission: Floats
    newcomers: Floats
    switch: float
    usable: Bools
    word_price: float

    def grown(self, rule: ClauseList, most: int) -> list[Priced]:
        """`rule`, then up to `most` better ones: each adds a clause, and tunes them all."""
        found = [self._best([rule], None)]
        for _ in range(most):
            rule, _, alpha = last = found[-1]
            best = self._best([rule.plus(clause) for clause in self._shortlist(rule, alpha)], last)
            if best is last:
                break
            for _ in range(TUNING_ROUNDS):
                if (tuned := self._best(list(best.rule.variants()), best)) is best:
                    break
                best = tuned
            found.append(best)
        return found

    def _best(self, rules: Sequence[ClauseList], rival: Priced | None) -> Priced:
        """The best of `rules`, unless `rival` is as good for its length."""
        priced = [] if rival is None else [rival]
        if rules:
            alphas = self._alphas(rules)
            priced += map(Priced, rules, map(self._value, rules, alphas), alphas)
        return max(priced, key=lambda each: each.value - self.word_price * each.rule.effort)

    def _alphas(self, rules: Sequence[ClauseList]) -> Floats:
        """The value of a treatment and then the rule: (rule, step, treatment, class, state)."""
        # The rule is the last axis inside the loop, so that a step is one matrix product.
        tables = np.stack([rule.table[:, :-1, :-1].swapaxes(1, 2) for rule in rules], axis=-1)
        horizon, count, n_bands, _ = tables.shape
        reward, moves = self.worlds.reward[..., None], self.worlds.discount * self.worlds.transition
        surcharge = self.switch * (tables != np.arange(count)[:, None, None])
        alphas = np.empty((horizon, *reward.shape[:-1], len(rules)))
        alphas[-1] = reward
        each, bands = np.arange(len(rules)), np.arange(n_bands)[:, None]
        for step in range(horizon - 1, 0, -1):
            if self.worlds.emission is None:
                arrival = alphas[step][:, tables[step], bands, each] + surcharge[step]
            else:
                ahead = alphas[step][:, tables[step], :, each] + surcharge[step, ..., None, None]
                arrival = np.einsum("aorks,kso->kasr", ahead, self.emission, optimize=False)
            alphas[step - 1] = reward + moves @ arrival
        return alphas.transpose(4, 0, 2, 1, 3)

    def _value(self, rule: ClauseList, alpha: Floats) -> float:
        return float((self.newcomers * alpha[0, rule.first]).sum())

    def _shortlist(self, rule: ClauseList, alpha: Floats) -> list[Clause]:
        """The clauses that look best if nothing else changed: one for each pair of treatments."""
        allowed = rule.limits.allowed[:-1] & self.usable
        count = len(self.usable)
        worth = np.einsum("goks,bks->gob", self.newcomers, alpha[0])
        at_first = (worth - np.take_along_axis(worth, rule.first[..., None], -1))[:, :-1]
        at_first = (at_first * allowed[:, UNTREATED]).transpose(0, 2, 1)
        kinds = [*range(len(at_first)), EVERY_KIND] if len(at_first) > 1 else [EVERY_KIND]
        gains, bands = _best_runs(np.concatenate([at_first, at_first.sum(axis=0)[None]]))
        found = [
            (gains[kind, given], Clause(given, UNTREATED, low, high, kind=kind))
            for kind in kinds[::-1]
            for given, (low, high) in enumerate(bands[kind].tolist())
        ]
        if len(alpha) > 1:
            later = self._later_gains(rule, alpha) * allowed[:, :-1].transpose(1, 2, 0)
            later = np.concatenate([later, later.sum(axis=1, keepdims=True)], axis=1)
            gains, bands = _best_runs(later[::-1].cumsum(axis=0)[::-1])
            for (row, given), timed in np.ndenumerate(gains.argmax(axis=0)):
                current = row if row < count else ANYONE
                for step in sorted({0, int(timed)}):
                    low, high = bands[step, row, given].tolist()
                    clause = Clause(given, current, low, high, step + 1 if step else 0)
                    found.append((gains[step, row, given], clause))
        found.sort(key=lambda pair: -pair[0])
        return [clause for gain, clause in found[:SHORTLIST] if gain > 0]

    def _later_gains(self, rule: ClauseList, alpha: Floats) -> Floats:
        """What changing one cell of the table would add: (step - 1, current, treatment, band)."""
        given = np.eye(len(self.usable))
        mass = np.einsum("goks,goa->aks", self.newcomers, given[rule.first])
        gains = []
        for step in range(1, len(alpha)):
            moved = np.einsum("aks,kast->akt", mass, self.worlds.transition) * self.worlds.discount
            seen = moved[None] * self.emission.transpose(2, 0, 1)[:, None]
            worth = np.tensordot(seen, alpha[step], ([2, 3], [1, 2]))
            worth += self.switch * (1 - given) * seen.sum(axis=(2, 3))[..., None]
            table = rule.table[step, :-1, :-1]
            gains.append(worth - np.take_along_axis(worth, table[..., None], -1))
            mass = np.tensordot(given[table], seen, ([0, 1], [0, 1]))
        return np.array(gains).transpose(0, 2, 3, 1)


def _best_runs(gains: Floats) -> tuple[Floats, Ints]:
    """The run of neighbouring bands with the largest total, and its (low, high).

    Of runs that are nearly as good, the longest is taken, since it is the easiest to state.
    """
    low, high = np.triu_indices(gains.shape[-1])
    bands = np.arange(gains.shape[-1])[:, None]
    totals = gains @ ((low <= bands) & (bands <= high)).astype(float)
    best = (totals * (1 + 1e-3 * (high - low))).argmax(axis=-1)
    return np.take_along_axis(totals, best[..., None], -1)[..., 0], np.column_stack([low, high])[
        best
    ]
