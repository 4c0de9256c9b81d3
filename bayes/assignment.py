"""Conditional draws of each patient's class, and of what says who is in which."""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy.random import Generator

from treatwise.bayes.problem import Problem, Values
from treatwise.bayes.variates import draw_dirichlet, draw_normals
from treatwise.core.arrays import Floats, Ints
from treatwise.core.compiling import inner, uniform


class Assignment(NamedTuple):
    """The design of `Records` in compressed rows, and where its patients stand.

    table    (column, class) log-probabilities
    odds     (pair, column, 2): the same less the first class's, for the other classes in pairs
    extra    (patient, class) further log-probabilities, or no rows
    classes  (patient,); -1 before the first draw
    totals   (class, column), the design summed over each class
    joint    room for one patient's row of sums over the table
    """

    rows: Ints
    columns: Ints
    values: Floats
    table: Floats
    odds: Floats
    extra: Floats
    classes: Ints
    totals: Floats
    joint: Floats

    @classmethod
    def of(cls, problem: Problem) -> Self:
        design, n_classes = problem.records.design, problem.structure.n_classes
        n_patients, n_columns = design.shape
        totals, classes = np.zeros((n_classes, n_columns)), np.full(n_patients, -1)
        if n_classes == 1:
            totals[0], classes[:] = problem.records.totals, 0
        return cls(
            # Unsigned indices spare the kernel a check for negative ones.
            design.indptr.astype(np.uint64),
            design.indices.astype(np.int32, copy=False).view(np.uint32),
            design.data,
            np.zeros((n_columns, n_classes)),
            np.zeros((n_classes // 2, n_columns, 2)),
            np.zeros((n_patients * ("pull" in problem.dims), n_classes)),
            classes,
            totals,
            np.empty(n_classes + 1),
        )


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


@inner
def draw_classes(patients: Assignment, relax: bool, key: np.uint64) -> float:
    """Draw each patient's class, keep the totals in step, and return the log-likelihood."""
    rows, columns, values, table, odds, extra, classes, totals, joint = patients
    n_classes = len(totals)
    log_likelihood, likelihood = 0.0, 1.0
    for column in range(len(table)):
        for k in range(1, n_classes):
            odds[(k - 1) // 2, column, (k - 1) % 2] = table[column, k] - table[column, 0]
    for patient in range(len(classes) if n_classes > 1 else 0):
        first, last = rows[patient], rows[patient + 1]
        joint[0] = 0.0
        for pair in range(len(odds)):
            # Two running sums stay in registers, which an array of them would not.
            one = other = 0.0
            for entry in range(first, last):
                one += values[entry] * odds[pair, columns[entry], 0]
                other += values[entry] * odds[pair, columns[entry], 1]
            joint[2 * pair + 1], joint[2 * pair + 2] = one, other
        peak = -np.inf
        for k in range(n_classes):
            if len(extra):
                joint[k] += extra[patient, k]
            peak = max(peak, joint[k])
        total = 0.0
        for k in range(n_classes):
            total += math.exp(joint[k] - peak) if joint[k] < peak else 1.0
            joint[k] = total
        log_likelihood += peak
        likelihood *= total
        if likelihood > 1e200:
            log_likelihood, likelihood = log_likelihood + math.log(likelihood), 1.0

        before, after, point = classes[patient], 0, uniform(key, patient) * total
        if relax:
            # Lay the classes round a circle, and go to the opposite side.
            low = joint[before - 1] if before else 0.0
            point = low + (joint[before] - low) * uniform(key, patient) + total / 2
            point -= total if point >= total else 0.0
        for k in range(n_classes - 1):
            after += point >= joint[k]
        if after != before:
            classes[patient] = after
            for entry in range(first, last):
                totals[after, columns[entry]] += values[entry]
                if before >= 0:
                    totals[before, columns[entry]] -= values[entry]
    for k in range(n_classes):
        for column in range(len(table)):
            log_likelihood += table[column, 0] * totals[k, column]
    return log_likelihood + math.log(likelihood)
