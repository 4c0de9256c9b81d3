"""Conditional draws of each class's covariates."""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy.random import Generator

from treatwise.bayes.problem import Problem, Values
from treatwise.bayes.variates import draw_dirichlet, draw_normals
from treatwise.core.arrays import Floats, Ints
from treatwise.core.compiling import inner


class Profiles(NamedTuple):
    """Each class's covariates, numeric ones standardised: (class, feature) and (class, level).

    prior, moments  (3, feature), as `draw_normals` takes them
    edges           where each categorical covariate's columns begin, and where the last ends
    """

    means: Floats
    sds: Floats
    spread: Floats
    prior: Floats
    levels: Floats
    edges: Ints
    moments: Floats
    level_counts: Floats

    @classmethod
    def of(cls, problem: Problem, values: Values) -> Self:
        records, nothing = problem.records, np.empty((problem.structure.n_classes, 0))
        return cls(
            (values.get("feature_mean", nothing) - records.centre) / records.spread,
            values.get("feature_sd", nothing) / records.spread,
            records.spread,
            problem.prior.standard_normal(records.centre, records.spread),
            values.get("level_probability", nothing),
            records.columns["level"].start + problem.cohort.covariates.schema.level_offsets,
            np.empty((3, len(records.spread))),
            np.empty(len(problem.cohort.covariates.schema.level_names)),
        )


@inner
def tabulate_profiles(profiles: Profiles, weight: Floats, table: Floats) -> None:
    """Fill the covariates' part of the table, as `Records.log_table` does."""
    n_features = len(profiles.spread)
    for k in range(len(weight)):
        table[0, k] = math.log(weight[k])
        for feature in range(n_features):
            mean, sd = profiles.means[k, feature], profiles.sds[k, feature]
            cost = math.log(sd * profiles.spread[feature] * math.sqrt(2 * math.pi))
            cost += (mean / sd) ** 2 / 2
            table[0, k] -= cost
            table[1 + feature, k] = cost
            table[1 + n_features + feature, k] = mean / sd**2
            table[1 + 2 * n_features + feature, k] = -0.5 / sd**2
        for level in range(profiles.levels.shape[1]):
            table[profiles.edges[0] + level, k] = math.log(profiles.levels[k, level])


@inner
def draw_profiles(profiles: Profiles, totals: Floats, relax: bool, rng: Generator) -> None:
    n_features, edges = len(profiles.spread), profiles.edges
    moments = profiles.moments
    for k in range(len(totals)):
        for feature in range(n_features):
            moments[0, feature] = totals[k, 0] - totals[k, 1 + feature]
            moments[1, feature] = totals[k, 1 + n_features + feature]
            moments[2, feature] = totals[k, 1 + 2 * n_features + feature]
        draw_normals(moments, profiles.prior, profiles.means[k], profiles.sds[k], relax, rng)
        levels, sizes = profiles.levels[k], profiles.level_counts
        for level in range(len(levels)):
            sizes[level] = 1 + totals[k, edges[0] + level]
        for covariate in range(len(edges) - 1):
            first, last = edges[covariate] - edges[0], edges[covariate + 1] - edges[0]
            draw_dirichlet(levels[first:last], sizes[first:last], relax, rng)
