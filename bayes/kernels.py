"""The compiled parts of a Gibbs sweep."""

import math

import numpy as np
from numpy.random import Generator

from treatwise.core.arrays import Floats, Ints
from treatwise.core.filtering import kernel

CLASSES_AT_ONCE = 4


@kernel
def draw_classes(
    rows: Ints,
    columns: Ints,
    values: Floats,
    table: Floats,
    extra: Floats,
    uniforms: Floats,
    classes: Ints,
    totals: Floats,
) -> float:
    """Draw each patient's class, keep `totals` in step, and return the log-likelihood.

    rows, columns, values  the design in compressed rows
    table                  (column, class) log-probabilities, padded to a multiple of 4 classes
    extra                  (patient, class) further log-probabilities, or no rows
    classes                (patient,), updated; -1 before the first draw
    totals                 (class, column), the design summed over each class; updated
    """
    n_classes = len(totals)
    joint = np.empty(table.shape[1])
    log_likelihood, likelihood = 0.0, 1.0
    for patient in range(len(classes)):
        first, last = rows[patient], rows[patient + 1]
        for k in range(0, n_classes, CLASSES_AT_ONCE):
            # Four running sums stay in registers, which an array of them would not.
            a = b = c = d = 0.0
            for entry in range(first, last):
                column, value = columns[entry], values[entry]
                a += value * table[column, k]
                b += value * table[column, k + 1]
                c += value * table[column, k + 2]
                d += value * table[column, k + 3]
            joint[k], joint[k + 1], joint[k + 2], joint[k + 3] = a, b, c, d
        peak = -np.inf
        for k in range(n_classes):
            if len(extra):
                joint[k] += extra[patient, k]
            peak = max(peak, joint[k])
        total = 0.0
        for k in range(n_classes):
            total += math.exp(joint[k] - peak)
            joint[k] = total
        log_likelihood += peak
        likelihood *= total
        if likelihood > 1e200:
            log_likelihood, likelihood = log_likelihood + math.log(likelihood), 1.0

        before, after = classes[patient], 0
        for k in range(n_classes - 1):
            after += uniforms[patient] * total >= joint[k]
        if after != before:
            classes[patient] = after
            for entry in range(first, last):
                totals[after, columns[entry]] += values[entry]
                if before >= 0:
                    totals[before, columns[entry]] -= values[entry]
    return log_likelihood + math.log(likelihood)


@kernel
def _rows_evidence(counts: Floats, fixed: Floats, parents: Floats, strengths: Floats) -> float:
    """The log-probability of `counts`, with their Dirichlet rows integrated out."""
    evidence = 0.0
    for row in range(len(counts)):
        row_size, row_count = 0.0, 0.0
        for cell in range(counts.shape[1]):
            size, count = fixed[row, cell], counts[row, cell]
            for parent in range(len(strengths)):
                size += strengths[parent] * parents[parent, row, cell]
            row_size, row_count = row_size + size, row_count + count
            if count > 0:
                evidence += math.lgamma(size + count) - math.lgamma(size)
        if row_count > 0:
            evidence -= math.lgamma(row_size + row_count) - math.lgamma(row_size)
    return evidence


@kernel
def draw_strengths(
    counts: Floats,
    fixed: Floats,
    parents: Floats,
    strengths: Floats,
    prior: tuple[float, float],
    strides: Floats,
    tuning: bool,
    rng: Generator,
) -> Floats:
    """Update one level of rows, each Dirichlet(fixed + sum of strength x parent row).

    Metropolis steps update `strengths` in place, with the rows integrated out. Chinese-restaurant
    tables then say what `counts` (row, cell) tell each parent: (parent, row, cell).
    """
    centre, precision = math.log(prior[0]), prior[1] ** -2
    evidence = _rows_evidence(counts, fixed, parents, strengths)
    for attempt in range(len(strengths) * min(max(1000 // counts.size, 1), 4)):
        parent = attempt % len(strengths)
        before = math.log(strengths[parent])
        after = before + strides[parent] * (2 * rng.random() - 1)
        strengths[parent] = math.exp(after)
        proposed = _rows_evidence(counts, fixed, parents, strengths)
        gain = (
            proposed - evidence + precision * ((before - centre) ** 2 - (after - centre) ** 2) / 2
        )
        accepted = math.log(rng.random()) < gain
        if accepted:
            evidence = proposed
        else:
            strengths[parent] = math.exp(before)
        if tuning:
            strides[parent] *= 1.1 if accepted else 0.93

    tables = np.zeros(parents.shape)
    for row in range(len(counts)):
        for cell in range(counts.shape[1]):
            size = fixed[row, cell]
            for parent in range(len(strengths)):
                size += strengths[parent] * parents[parent, row, cell]
            seated = 0.0
            while seated < counts[row, cell]:
                # Once new tables are rare, leap to the next customer who might open one.
                reach = size + seated
                if seated > 8 * size:
                    bound = size / reach
                    seated += math.floor(math.log(1 - rng.random()) / math.log1p(-bound))
                    if seated >= counts[row, cell]:
                        break
                    reach = (size + seated) * bound
                point = rng.random() * reach
                seated += 1
                for parent in range(len(strengths)):
                    share = strengths[parent] * parents[parent, row, cell]
                    tables[parent, row, cell] += (point >= 0) & (point < share)
                    point -= share
    return tables


@kernel
def draw_normals(
    moments: Floats, prior: Floats, means: Floats, sds: Floats, rng: Generator
) -> None:
    """Update Normal means, then half-Normal standard deviations, (group, variable) in place.

    moments  (group, 3, variable): the number, sum and sum of squares
    prior    (3, variable): its location, its scale, and the least standard deviation
    """
    for group in range(len(means)):
        for variable in range(means.shape[1]):
            n, total = moments[group, 0, variable], moments[group, 1, variable]
            sd, scale = sds[group, variable], prior[1, variable]
            precision = n / sd**2 + 1 / scale**2
            mean = (total / sd**2 + prior[0, variable] / scale**2) / precision
            mean += rng.standard_normal() / math.sqrt(precision)
            squares = max(moments[group, 2, variable] - 2 * mean * total + n * mean**2, 0.0)
            for _ in range(12):
                leap = 2.5 * (2 * rng.random() - 1) / math.sqrt(n + 1)
                proposal = sd * math.exp(leap)
                gain = (1 - n) * leap + squares * (1 / sd**2 - 1 / proposal**2) / 2
                gain += (sd**2 - proposal**2) / (2 * scale**2)
                if proposal > prior[2, variable] and math.log(rng.random()) < gain:
                    sd = proposal
            means[group, variable], sds[group, variable] = mean, sd


@kernel
def _membership_density(tails: Floats, sizes: Floats, prior: Floats) -> float:
    n_classes = len(sizes) - 1
    pull, concentration = sizes[n_classes], 0.0
    for k in range(n_classes):
        concentration += sizes[k]
    density = -((math.log(concentration / prior[0]) / prior[1]) ** 2) / 2
    if pull > 0:
        density -= (math.log(pull / prior[2]) / prior[3]) ** 2 / 2
    for k in range(n_classes):
        density += prior[4 + k] * math.log(sizes[k] / concentration)
    for use in range(tails.shape[1]):
        density -= tails[2 * n_classes, use] * math.log(concentration + pull + use)
        for k in range(n_classes):
            density += tails[2 * k, use] * math.log(sizes[k] + use)
            if pull > 0:
                density += tails[2 * k + 1, use] * math.log(sizes[k] + pull + use)
    return density


@kernel
def draw_membership_prior(
    usage: Ints, classes: Ints, sizes: Floats, learned: Ints, prior: Floats, rng: Generator
) -> None:
    """Update the Dirichlet that memberships come from, with the memberships integrated out.

    usage    (patient, class): how often each basis was used
    classes  (patient,) the class that gets the pull, or -1
    sizes    each class's concentration, then the pull; those in `learned` are updated in place
    prior    median and sigma of the total concentration, the same of the pull, and then the
             counts in the Dirichlet of the class weights
    """
    n_patients, n_classes = usage.shape
    longest = 0
    for patient in range(n_patients):
        longest = max(longest, usage[patient].sum())
    # The likelihood needs only how many patients used a basis more than 0, 1, 2, ... times.
    tails = np.zeros((2 * n_classes + 1, longest))
    for patient in range(n_patients):
        total = 0
        for k in range(n_classes):
            total += usage[patient, k]
            if usage[patient, k]:
                tails[2 * k + (classes[patient] == k), usage[patient, k] - 1] += 1
        if total:
            tails[2 * n_classes, total - 1] += 1
    for row in range(len(tails)):
        for use in range(longest - 2, -1, -1):
            tails[row, use] += tails[row, use + 1]

    density = _membership_density(tails, sizes, prior)
    for attempt in range(5 * len(learned)):
        which = learned[attempt % len(learned)]
        before = sizes[which]
        sizes[which] *= math.exp(min(6 / math.sqrt(n_patients), 2) * (2 * rng.random() - 1))
        proposed = _membership_density(tails, sizes, prior)
        if math.log(rng.random()) < proposed - density:
            density = proposed
        else:
            sizes[which] = before
