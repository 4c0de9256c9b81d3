"""The simulated population of Gong (2019, 3.4.1 and B.5): blends of three courses of depression."""

from dataclasses import replace

import numpy as np

from treatwise.core.arrays import Floats, Ints, Seed, choose, normalised
from treatwise.core.covariates import Covariates, CovariateSchema
from treatwise.core.draws import Draws
from treatwise.core.effects import with_derived_treatment
from treatwise.core.rewards import Rewards
from treatwise.core.simulation import Simulated, simulate

COURSES = ("high risk", "low risk", "stable")
BASES = np.array(
    [
        [[0.20, 0.70, 0.10], [0.00, 0.60, 0.40], [0.00, 0.22, 0.78]],
        [[0.56, 0.44, 0.00], [0.12, 0.72, 0.16], [0.00, 0.27, 0.73]],
        [[0.98, 0.02, 0.00], [0.02, 0.97, 0.01], [0.00, 0.30, 0.70]],
    ]
)
EMISSION = np.array([[0.95, 0.04, 0.01], [0.03, 0.90, 0.07], [0.01, 0.01, 0.98]])
START = np.array([0.3, 0.4, 0.3])

SCHEMA = CovariateSchema(
    categorical={"sex": ("male", "female"), "age": ("18-29", "30-44", "45-60", "60+")}
)
AGE_SHARES = np.array([0.2, 0.2, 0.3, 0.3])
COURSE_SHARES = np.array(  # Table B.1: (sex, age, course)
    [
        [[0.2, 0.3, 0.5], [0.3, 0.3, 0.4], [0.4, 0.4, 0.2], [0.5, 0.4, 0.1]],
        [[0.2, 0.4, 0.4], [0.3, 0.4, 0.3], [0.4, 0.5, 0.1], [0.6, 0.3, 0.1]],
    ]
)

FACTOR = 0.2
HORIZON = 24
REWARDS = Rewards(
    utility=(1.0, 0.4, 0.1),
    steps_per_year=12,
    cost={"I": 1000, "II": 2000},
    willingness_to_pay=50_000,
    discount=0.03,
)
"""A month earns a twelfth of a year's utility; the thesis's eq. 3.1 pays the whole year."""
OTHER_REWARDS = {
    "higher utility when ill": replace(REWARDS, utility=(1.0, 0.8, 0.6)),
    "II costs 1,500": replace(REWARDS, cost={"I": 1000, "II": 1500}),
    "II costs 5,000": replace(REWARDS, cost={"I": 1000, "II": 5000}),
    "10,000 per QALY": replace(REWARDS, willingness_to_pay=10_000),
    "150,000 per QALY": replace(REWARDS, willingness_to_pay=150_000),
}
"""The one-way changes of B.7 and table 4.1."""


def world(factor: float | None = FACTOR, *, n_states: int = 3, blur: float = 0.0) -> Draws:
    """The three courses as the classes of one draw, under treatments I and II (eq. 3.17).

    factor    the effect of treatment II; None leaves that treatment out
    n_states  the thesis prints matrices for 3 states only; others cut the same scale evenly
    blur      how far each course is moved towards their mean, from 0 to 1
    """
    bases = (1 - blur) * BASES + blur * BASES.mean(axis=0)
    start, emission = START, EMISSION
    states: tuple[str, ...] = ("healthy", "mild", "severe")
    if n_states != 3:
        # On a scale cut into 3 x n_states slivers, each lies in one old state and one new.
        slivers = np.arange(3 * n_states)
        overlap = np.eye(3)[slivers // n_states].T @ np.eye(n_states)[slivers // 3]
        bases = normalised(overlap.T) @ bases @ normalised(overlap)
        start = start @ normalised(overlap)
        emission = normalised(0.04 ** np.abs(np.arange(n_states) - np.arange(n_states)[:, None]))
        states = ("healthy", *(f"mild {n}" for n in range(1, n_states - 1)), "severe")
    usual = Draws(
        states=states,
        bands=states,
        treatments=("I",),
        weight=AGE_SHARES[None] @ COURSE_SHARES.mean(axis=0),
        start=np.tile(start, (1, 3, 1)),
        transition=bases[None, :, None],
        emission=np.tile(emission, (1, 3, 1, 1)),
    )
    return usual if factor is None else with_treatment_two(usual, factor)


def with_treatment_two(draws: Draws, factor: float = FACTOR) -> Draws:
    """Add the treatment that no training patient had."""
    return with_derived_treatment(draws, "II", base="I", factor=factor)


def patients(
    n_patients: int = 800,
    structure: float = 125.0,
    *,
    truth: Draws | None = None,
    periods: tuple[int, int] = (10, 0),
    membership: Floats | None = None,
    seed: Seed = 0,
) -> Simulated:
    """Simulate patients, whose covariates are their sex and age band.

    structure   the thesis's zeta squared: the larger, the more one course rules each patient
    truth       a `world`; by default the thesis's, with treatment II only if it is given
    periods     how many visits are made on treatment I, and then on II
    membership  (patient, course), in place of memberships drawn from the population
    """
    rng = np.random.default_rng(seed)
    sex, age = rng.integers(2, size=n_patients), rng.choice(4, n_patients, p=AGE_SHARES)
    if membership is None:
        own = np.eye(3, dtype=bool)[choose(rng, COURSE_SHARES[sex, age])]
        # Eq. B.31 draws signed values, which only their sizes can turn into shares.
        membership = normalised(np.abs(rng.normal(0, np.where(own, np.sqrt(structure), 1))))

    def prescribe(visit: int, bands: Ints, given: Ints, rng: np.random.Generator) -> Ints:
        return np.full(n_patients, int(visit >= periods[0]))

    truth = truth or world(FACTOR if periods[1] else None)
    simulated = simulate(
        truth, n_patients, sum(periods), prescriber=prescribe, membership=membership, seed=rng
    )
    levels = np.column_stack([sex, age]).astype(np.int16)
    covariates = Covariates(SCHEMA, np.empty((n_patients, 0)), levels)
    return replace(simulated, cohort=replace(simulated.cohort, covariates=covariates))


def distances(estimates: Floats, membership: Floats, bases: Floats = BASES) -> Floats:
    """Each patient's Frobenius distance from their true matrix (eq. 3.16).

    estimates   (patient, row, column), or one matrix for everyone
    membership  (patient, course), the true shares of `bases` (course, row, column)
    """
    return np.asarray(np.linalg.norm(estimates - np.tensordot(membership, bases, 1), axis=(1, 2)))
