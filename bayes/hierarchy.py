"""Conditional draws of the transition rows, and of the rows that they are drawn around."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.random import Generator
from scipy.special import gammaln

from treatwise.bayes.prior import PARENT_FLOOR, POOLED_ROW, TREATMENT_DRIFT
from treatwise.bayes.problem import Problem, Values
from treatwise.bayes.variates import draw_dirichlet
from treatwise.core.arrays import Floats, Ints
from treatwise.core.compiling import inner, new_key, uniform


class Hierarchy(NamedTuple):
    """Every row of the shared prior in one table, each Dirichlet(fixed + strength x parent + ...).

    The transitions come first, then the rows between if there are any, then the pooled rows and the
    treatments' drifts. A row's parents always come after it.

    rows, fixed, counts  (row, next_state); a parent's counts are what its children tell it
    parents              (row, parent)
    levels               (level + 1, 2): where each level's rows begin, and its strengths
    priors               (strength, 2): each one's median, and the spread of its logarithm
    strides              (strength,) of its Metropolis steps
    relative             which strength is a multiple of the first, or -1
    """

    rows: Floats
    fixed: Floats
    counts: Floats
    parents: Ints
    levels: Ints
    strengths: Floats
    priors: Floats
    strides: Floats
    relative: int

    @classmethod
    def of(cls, problem: Problem, values: Values) -> Self:
        """Lay out `values`, which become views of the table."""
        n_states, possible = len(problem.drifts), problem.fixed_counts[0] > 0
        floors: dict[str, Any] = {
            "transition": problem.fixed_counts,
            "class_row": PARENT_FLOOR * possible,
            "treatment_row": PARENT_FLOOR * possible,
            "drift": PARENT_FLOOR,
            "pooled_row": POOLED_ROW * possible,
            "treatment_drift": TREATMENT_DRIFT,
        }
        floors = {name: floor for name, floor in floors.items() if name in values}
        fixed = [np.broadcast_to(floor, values[name].shape) for name, floor in floors.items()]
        rows = _packed(values, list(floors)).reshape(-1, n_states)
        names = [n for n in ("row_strength", "drift_strength", "parent_strength") if n in values]
        strengths = _packed(values, names)

        at, end = {}, 0
        for name in floors:
            at[name] = end + np.arange(values[name][..., 0].size).reshape(values[name].shape[:-1])
            end += at[name].size
        parents, moves = np.zeros((len(rows), 3), np.int64), at["transition"]
        has_drift = "drift_strength" in values
        levels = [(0, 0), (moves.size, problem.n_parents + has_drift)]
        if problem.n_parents == 1:
            parents[moves, 0] = at["pooled_row"]
        elif problem.n_parents == 2:
            parents[moves, 0], parents[moves, 1] = at["class_row"][:, None], at["treatment_row"]
            parents[at["class_row"], 0] = parents[at["treatment_row"], 0] = at["pooled_row"]
            levels.append((at["pooled_row"][0], len(strengths)))
        if has_drift:
            drift = at.get("drift", at["treatment_drift"])
            parents[drift, 0] = at["treatment_drift"]
            own = parents[moves, 0]
            parents[moves, problem.n_parents] = np.where(problem.drifts, drift[..., None], own)
        return cls(
            rows,
            np.concatenate([part.reshape(-1, n_states) for part in fixed]),
            np.zeros(rows.shape),
            parents,
            np.array([*levels, (len(rows), len(strengths))]),
            strengths,
            np.vstack([np.empty((0, 2)), *map(problem.log_normal, names)]),
            np.ones(len(strengths)),
            problem.n_parents if has_drift else -1,
        )

    def log_density(self) -> float:
        """Of the transition rows, given their parents."""
        n_moves, n_parents = self.levels[1]
        strengths = self.strengths[:n_parents].copy()
        strengths[np.arange(n_parents) == self.relative] *= self.strengths[:1]
        sizes = self.fixed[:n_moves] + strengths @ self.rows[self.parents[:n_moves, :n_parents]]
        possible = sizes > 0
        cells = (sizes[possible] - 1) * np.log(self.rows[:n_moves][possible] + 1e-300)
        return float((cells - gammaln(sizes[possible])).sum() + gammaln(sizes.sum(axis=1)).sum())


def _packed(values: Values, names: Sequence[str]) -> Floats:
    packed = np.concatenate([[], *(values[name].ravel() for name in names)])
    end = 0
    for name in names:
        start, end = end, end + values[name].size
        values[name] = packed[start:end].reshape(values[name].shape)
    return packed


@inner
def _strength(prior: Hierarchy, which: int) -> float:
    return float(prior.strengths[which] * (prior.strengths[0] if which == prior.relative else 1.0))


@inner
def _size(prior: Hierarchy, level: int, row: int, cell: int) -> float:
    size, first = prior.fixed[row, cell], prior.levels[level, 1]
    for which in range(first, prior.levels[level + 1, 1]):
        size += _strength(prior, which) * prior.rows[prior.parents[row, which - first], cell]
    return float(size)


@inner
def _evidence(prior: Hierarchy, level: int) -> float:
    """The log-probability of a level's counts, with its own rows integrated out."""
    evidence = 0.0
    for row in range(prior.levels[level, 0], prior.levels[level + 1, 0]):
        row_size, row_count, ratio = 0.0, 0.0, 1.0
        for cell in range(prior.rows.shape[1]):
            size, count = _size(prior, level, row, cell), prior.counts[row, cell]
            row_size, row_count = row_size + size, row_count + count
            if count > 8 or ratio > 1e200 or ratio < 1e-200:
                evidence += math.lgamma(size + count) - math.lgamma(size) if count > 0 else 0.0
                continue
            for seated in range(int(count)):
                ratio *= size + seated
        if row_count > 0:
            evidence += math.log(ratio) + math.lgamma(row_size) - math.lgamma(row_size + row_count)
    return evidence


@inner
def _draw_strengths(prior: Hierarchy, level: int, tuning: bool, rng: Generator) -> None:
    evidence = _evidence(prior, level)
    for which in range(prior.levels[level, 1], prior.levels[level + 1, 1]):
        before = prior.strengths[which]
        distance = math.log(before / prior.priors[which, 0])
        # Far out the likelihood is flat, and only leaps as wide as the prior get across.
        wide = rng.random() < 0.3
        stride = 2 * prior.priors[which, 1] if wide else prior.strides[which]
        leap = stride * (2 * rng.random() - 1)
        prior.strengths[which] = before * math.exp(leap)
        proposed = _evidence(prior, level)
        gain = proposed - evidence - leap * (distance + leap / 2) / prior.priors[which, 1] ** 2
        accepted = -rng.standard_exponential() < gain
        if accepted:
            evidence = proposed
        else:
            prior.strengths[which] = before
        if tuning and not wide:
            prior.strides[which] *= 1.15 if accepted else 0.9


@inner
def _tell_parents(prior: Hierarchy, level: int, key: np.uint64) -> None:
    """Seat each count in a Chinese restaurant: every table that a parent opens counts for it."""
    first, n_parents = prior.levels[level, 1], prior.levels[level + 1, 1] - prior.levels[level, 1]
    used = 0
    for row in range(prior.levels[level, 0], prior.levels[level + 1, 0]):
        one, two, three = prior.parents[row, 0], prior.parents[row, 1], prior.parents[row, 2]
        for cell in range(prior.rows.shape[1]):
            size, count = _size(prior, level, row, cell), prior.counts[row, cell]
            of_one = of_two = of_three = prior.strengths[first] * prior.rows[one, cell]
            if n_parents > 1:
                of_two = of_three = of_one + _strength(prior, first + 1) * prior.rows[two, cell]
            if n_parents > 2:
                of_three += _strength(prior, first + 2) * prior.rows[three, cell]
            early = int(min(count, 32 + 64 * size))
            to_one = to_two = to_three = 0
            for customer in range(early):
                point = uniform(key, used + customer) * (size + customer)
                to_one += point < of_one
                to_two += point < of_two
                to_three += point < of_three
            used += early
            # Once new tables are rare, leap to the next customer who might open one.
            seated = float(early)
            while seated < count:
                bound = size / (size + seated)
                seated += math.floor(math.log1p(-uniform(key, used)) / math.log1p(-bound))
                point = uniform(key, used + 1) * (size + seated) * bound
                to_one += (seated < count) & (point < of_one)
                to_two += (seated < count) & (point < of_two)
                to_three += (seated < count) & (point < of_three)
                used, seated = used + 2, seated + 1
            prior.counts[one, cell] += to_one
            prior.counts[two, cell] += to_two - to_one
            prior.counts[three, cell] += to_three - to_two


@inner
def _parents_dominate(prior: Hierarchy) -> bool:
    """Whether a transition row's parents are worth more moves than it has counts, on average."""
    n_rows, excess = prior.levels[1, 0], 0.0
    for which in range(prior.levels[1, 1]):
        excess += n_rows * _strength(prior, which)
    for row in range(n_rows):
        for cell in range(prior.rows.shape[1]):
            excess -= prior.counts[row, cell]
    return excess > 0


@inner
def draw_rows(prior: Hierarchy, tuning: bool, relax: bool, rng: Generator) -> None:
    """Given the counts of moves, draw strengths going up the levels, and rows coming down.

    Going up integrates a level's rows out, which leaves none to relax from. So a relaxed draw holds
    the strengths, and relaxes one level: the transition rows, or their parents if those dominate.
    """
    top = int(_parents_dominate(prior)) if relax else len(prior.levels) - 2
    for row in range(prior.levels[1, 0], len(prior.rows)):
        for cell in range(prior.rows.shape[1]):
            prior.counts[row, cell] = 0.0
    for level in range(top):
        if prior.levels[level + 1, 1] > prior.levels[level, 1]:
            if not relax:
                _draw_strengths(prior, level, tuning, rng)
            _tell_parents(prior, level, new_key(rng))
    for level in range(top, -1, -1):
        for row in range(prior.levels[level, 0], prior.levels[level + 1, 0]):
            for cell in range(prior.rows.shape[1]):
                prior.counts[row, cell] += _size(prior, level, row, cell)
            draw_dirichlet(prior.rows[row], prior.counts[row], relax and level == top, rng)
