"""Quantiles of a weighted sum of Dirichlet probabilities (thesis, eq. 4.27-4.30).

For p ~ Dirichlet(phi), the event ``values @ p > x`` is ``sum(gap * G) > 0``, where
``gap = values - x`` and the G are independent Gamma(phi). That sum has the moment generating
function ``M(z) = prod((1 - z * gap) ** -phi)``, which is inverted along a vertical line through a
saddle point. There the integrand barely oscillates, unlike Imhof's, which the thesis uses.
"""

import math
from statistics import NormalDist

import numpy as np
from numba import njit
from numpy.typing import ArrayLike

from treatwise.core.arrays import Floats
from treatwise.core.errors import InputError

_STEP = 0.15  # of the trapezoid rule, unless the integrand turns too fast for it
_NEGLIGIBLE = 1e-13  # of the integrand, against its peak
_LOGIT_RANGE = 30.0  # a quantile is placed to 1e-13 of the range of the values


def dirichlet_quantiles(values: ArrayLike, concentration: ArrayLike, level: float) -> Floats:
    """The `level` quantile of ``values @ p``, where p ~ Dirichlet(concentration).

    The last axis holds the categories, and the others broadcast. A category with zero
    concentration cannot occur.
    """
    values, concentration = np.broadcast_arrays(
        np.asarray(values, float), np.asarray(concentration, float)
    )
    if not 0 <= level <= 1:
        raise InputError(f"The level of a quantile must lie between 0 and 1, not {level}.")
    if not (np.isfinite(values).all() and np.isfinite(concentration).all()):
        raise InputError("The values and the concentrations of a Dirichlet must be finite.")
    if (concentration < 0).any() or not concentration.any(axis=-1).all():
        raise InputError("A Dirichlet needs one positive concentration, and none that is negative.")

    possible = concentration > 0
    low = np.where(possible, values, np.inf).min(axis=-1)
    high = np.where(possible, values, -np.inf).max(axis=-1)
    if level in (0, 1):
        return np.asarray(high if level else low)
    varies = high > low
    shares = np.zeros(low.shape)
    scaled = (values[varies] - low[varies][:, None]) / (high - low)[varies][:, None]
    found = np.empty(len(scaled))
    _quantiles(scaled, concentration[varies], float(level), NormalDist().inv_cdf(level), found)
    shares[varies] = found
    return np.asarray(low + (high - low) * shares)


@njit(cache=True, error_model="numpy")
def _quantiles(
    values: Floats, concentration: Floats, level: float, normal_score: float, found: Floats
) -> None:
    """Newton's method on each row, whose values span [0, 1].

    It works on the logits of both x and its probability, where either tail is a straight line.
    """
    gap, phi = np.empty(values.shape[1]), np.empty(values.shape[1])
    target = math.log(level / (1 - level))
    for row in range(len(values)):
        total = first = second = 0.0
        for j in range(values.shape[1]):
            total += concentration[row, j]
            first += concentration[row, j] * values[row, j]
            second += concentration[row, j] * values[row, j] ** 2
        mean = min(max(first / total, 1e-12), 1 - 1e-12)
        spread = math.sqrt(max(second / total - mean**2, 0.0) / (total + 1))
        left, right = -_LOGIT_RANGE, _LOGIT_RANGE
        logit = math.log(mean / (1 - mean)) + normal_score * spread / (mean * (1 - mean))
        logit = min(max(logit, left), right)
        last_miss = np.inf
        for _ in range(200):
            x = 1 / (1 + math.exp(-logit))
            side = 1.0 if x > mean else -1.0  # the smaller tail is the accurate one
            size = 0
            for j in range(values.shape[1]):
                if concentration[row, j] > 0:
                    gap[size], phi[size] = side * (values[row, j] - x), concentration[row, j]
                    size += 1
            tail, density = _upper_tail(gap[:size], phi[:size])
            tail = min(max(tail, 1e-300), 1 - 1e-16)
            miss = side * math.log((1 - tail) / tail) - target
            if miss > 0:
                right = logit
            else:
                left = logit
            step = -miss * tail * (1 - tail) / (density * x * (1 - x))
            if abs(miss) < 1e-6 and abs(step) < 1e-6:
                logit += step
                break
            if left < logit + step < right and abs(miss) < 0.7 * last_miss:
                logit, last_miss = logit + step, abs(miss)
            else:
                logit, last_miss = (left + right) / 2, np.inf
            if 1 / (1 + math.exp(-right)) - 1 / (1 + math.exp(-left)) < 1e-12:
                break
        found[row] = 1 / (1 + math.exp(-logit))


@njit(cache=True, error_model="numpy")
def _saddle(gap: Floats, phi: Floats) -> tuple[float, float]:
    """Roughly where M(z) / z is least on the positive axis, and the width of its peak there."""
    largest = 0.0
    for j in range(len(gap)):
        largest = max(largest, gap[j])
    pole = 1 / largest
    left, right, centre, width = 0.0, pole, pole / 2, pole / 2
    for _ in range(100):
        slope, curvature = -1 / centre, 1 / centre**2
        for j in range(len(gap)):
            tilted = gap[j] / (1 - centre * gap[j])
            slope += phi[j] * tilted
            curvature += phi[j] * tilted**2
        # A weak pole hardly shows in the curvature, yet the nodes must resolve it.
        width = min(1 / math.sqrt(curvature), pole - centre)
        if abs(slope) * width < 0.05:
            break
        if slope > 0:
            right = centre
        else:
            left = centre
        centre -= slope / curvature
        if not left < centre < right:
            centre = (left + right) / 2
    return centre, width


@njit(cache=True, error_model="numpy")
def _upper_tail(gap: Floats, phi: Floats) -> tuple[float, float]:
    """P(gap @ p > 0) and the density there, along ``z = centre + i * width * sinh(t)``."""
    centre, width = _saddle(gap, phi)
    log_peak, decay, nearest = 0.0, 0.0, np.inf
    for j in range(len(gap)):
        log_peak -= phi[j] * math.log1p(-centre * gap[j])
        if gap[j] != 0:
            decay += phi[j]
            nearest = min(nearest, abs(gap[j] / (1 - centre * gap[j])))

    step, node = _STEP, 0
    tail = density = last_phase = 0.0
    while True:
        growth = math.exp(node * step)
        height = width * (growth - 1 / growth) / 2
        log_modulus = phase = real = imaginary = 0.0
        for j in range(len(gap)):
            inverse = 1 / (1 - centre * gap[j])
            slant = height * gap[j] * inverse
            log_modulus -= phi[j] * math.log1p(slant**2) / 2
            phase += phi[j] * math.atan(slant)
            share = phi[j] * inverse / (1 + slant**2)
            real += share
            imaginary += share * slant
        weight = math.exp(log_modulus) * width * (growth + 1 / growth) / (2 if node else 4)
        radius = centre**2 + height**2
        if node and weight**2 < _NEGLIGIBLE**2 * radius:
            break
        if abs(phase - last_phase) > 3:
            # One dominant category makes the integrand spin long before it fades.
            step, node = step / 2, 0
            tail = density = last_phase = 0.0
            continue
        # Far enough out the terms are a geometric series, however slowly they fall.
        far = height * nearest > 1e17
        if far:
            weight /= -math.expm1(-step * decay)
        cosine, sine = math.cos(phase), math.sin(phase)
        tail += weight * (cosine * centre + sine * height) / radius
        density += weight * (cosine * real - sine * imaginary)
        if far:
            break
        node, last_phase = node + 1, phase
    scale = math.exp(log_peak) * step / math.pi
    return scale * tail, scale * density
