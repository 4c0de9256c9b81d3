"""Conditional draws of each patient's class, a block of patients at a time."""

import math
from typing import NamedTuple, Self

import numpy as np

from treatwise.bayes.problem import Problem
from treatwise.core.arrays import Floats, Ints
from treatwise.core.compiling import inner, uniform
from treatwise.core.filtering import WIDTH
from treatwise.core.records import DesignLanes


class Assignment(NamedTuple):
    """The design of `Records`, and where its patients stand.

    table    (column, class) log-probabilities
    odds     (class, column): the same less the first class's
    extra    (patient, class) further log-probabilities, or no rows
    classes  (patient,); -1 before the first draw
    totals   (class, column), the design summed over each class
    joint, sums, picks
             room for a block: (class, lane), and three rows of lanes each
    """

    design: DesignLanes
    table: Floats
    odds: Floats
    extra: Floats
    classes: Ints
    totals: Floats
    joint: Floats
    sums: Floats
    picks: Ints

    @classmethod
    def of(cls, problem: Problem) -> Self:
        records, n_classes = problem.records, problem.structure.n_classes
        n_patients, n_columns = records.design.shape
        totals, classes = np.zeros((n_classes, n_columns)), np.full(n_patients, -1, np.int8)
        if n_classes == 1:
            totals[0], classes[:] = records.totals, 0
        return cls(
            records.design_lanes if n_classes > 1 else DesignLanes.of(records.design[:0]),
            np.zeros((n_columns, n_classes)),
            np.zeros((n_classes, n_columns)),
            np.zeros((n_patients * ("pull" in problem.dims), n_classes)),
            classes,
            totals,
            np.empty((n_classes, WIDTH)),
            np.empty((3, WIDTH)),
            np.empty((3, WIDTH), np.int32),
        )


@inner
def _exp(power: float) -> float:
    """Of a power up to 0, to twelve digits where it matters. Unlike `math.exp`, it vectorises."""
    small, result = max(power, -700.0) / 1024, 1.0
    for term in range(7, 0, -1):
        result = 1 + result * small * (1 / term)
    for _ in range(10):
        result *= result
    return result


@inner
def _weigh_classes(patients: Assignment, block: int, n_used: int) -> float:
    """Fill `joint` with running totals of the classes' odds; return the log of their product."""
    design, joint, peak, total = patients.design, patients.joint, patients.sums[0], patients.sums[1]
    joint.fill(0.0)
    for k in range(1, len(joint)):
        odds, sums = patients.odds[k], joint[k]
        for row in range(design.block_rows[block], design.block_rows[block + 1]):
            columns, values = design.column[row], design.value[row]
            for lane in range(WIDTH):
                sums[lane] += values[lane] * odds[columns[lane]]
    for k in range(len(joint) if len(patients.extra) else 0):
        for lane in range(WIDTH):
            joint[k, lane] += patients.extra[design.patient[block, lane], k]
    for lane in range(WIDTH):
        peak[lane], total[lane] = -np.inf, 0.0
    for sums in joint:
        for lane in range(WIDTH):
            peak[lane] = max(peak[lane], sums[lane])
    for k in range(len(joint)):
        sums = joint[k]
        for lane in range(WIDTH):
            total[lane] += _exp(sums[lane] - peak[lane])
            sums[lane] = total[lane]
    peaks, product = 0.0, 1.0
    for lane in range(n_used):
        peaks, product = peaks + peak[lane], product * total[lane]
    return peaks + math.log(product)


@inner
def _pick_classes(patients: Assignment, block: int, relax: bool, key: np.uint64) -> None:
    joint, total = patients.joint, patients.joint[len(patients.joint) - 1]
    low, high, point = patients.sums[0], patients.sums[1], patients.sums[2]
    before, after = patients.picks[0], patients.picks[1]
    for lane in range(WIDTH):
        before[lane] = patients.classes[patients.design.patient[block, lane]]
    for lane in range(WIDTH):
        low[lane], high[lane], after[lane] = 0.0, total[lane] * (not relax), 0
    for k in range(len(joint) if relax else 0):
        running = joint[k]
        for lane in range(WIDTH):
            low[lane] += running[lane] * (before[lane] == k + 1)
            high[lane] += running[lane] * (before[lane] == k)
    for lane in range(WIDTH):
        # Lay the classes round a circle. A relaxed draw goes from its own to the opposite side.
        place = low[lane] + (high[lane] - low[lane]) * uniform(key, block * WIDTH + lane)
        point[lane] = place + total[lane] * (0.5 - (2 * place >= total[lane]))
    for k in range(len(joint) - 1):
        running = joint[k]
        for lane in range(WIDTH):
            after[lane] += point[lane] >= running[lane]


@inner
def _move_patients(patients: Assignment, block: int, n_used: int) -> None:
    design, totals = patients.design, patients.totals
    before, after, movers = patients.picks[0], patients.picks[1], patients.picks[2]
    n_movers = 0
    for place in range(n_used):
        movers[n_movers] = place
        n_movers += after[place] != before[place]
    for mover in range(n_movers):
        lane = np.uint32(movers[mover])
        patients.classes[design.patient[block, lane]] = after[lane]
        joined, left, was_placed = totals[after[lane]], totals[before[lane]], before[lane] >= 0
        for row in range(design.block_rows[block], design.block_rows[block + 1]):
            column, value = design.column[row, lane], design.value[row, lane]
            joined[column] += value
            left[column] -= value * was_placed


@inner
def draw_classes(patients: Assignment, relax: bool, key: np.uint64) -> float:
    """Draw each patient's class, keep the totals in step, and return the log-likelihood."""
    table, totals, log_likelihood = patients.table, patients.totals, 0.0
    for k in range(1, len(totals)):
        for column in range(len(table)):
            patients.odds[k, column] = table[column, k] - table[column, 0]
    for block in range(len(patients.design.patient)):
        n_used = min(WIDTH, len(patients.classes) - block * WIDTH)
        log_likelihood += _weigh_classes(patients, block, n_used)
        _pick_classes(patients, block, relax, key)
        _move_patients(patients, block, n_used)
    for k in range(len(totals)):
        for column in range(len(table)):
            log_likelihood += table[column, 0] * totals[k, column]
    return log_likelihood
