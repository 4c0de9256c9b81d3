"""A population whose memberships look like fitted ones, for new patients to be drawn from."""

import numpy as np

from treatwise.core.arrays import Floats, normalised
from treatwise.core.draws import Draws
from treatwise.core.records import Records
from treatwise.inference.counts import Counts
from treatwise.inference.maximisation import covariate_parameters
from treatwise.inference.structure import Structure


def matched_population(
    structure: Structure, records: Records, bases: Draws, shares: Floats
) -> Draws:
    """Give `bases` the mixed-membership population that has the moments of `shares`.

    The mean and total variance of the shares are matched, and so is their covariance with each
    covariate, as far as valid distributions of covariates allow.
    """
    weight = normalised(shares.mean(axis=0) + 1e-9)
    # As a fraction of the variance that there would be if every patient followed one basis.
    variety = float(np.clip(shares.var(axis=0).sum() / (1 + 1e-12 - weight @ weight), 1e-4, 0.99))
    arrays = bases.arrays | {"weight": weight[None], "serial": None}
    lean = 0.0  # pull / (concentration + pull): how far a patient's mean is towards their own class
    if records.columns["level"].stop > records.columns["weight"].stop and len(weight) > 1:
        lean, counts = _covariates_by_class(records, bases, shares, weight, variety)
    else:
        counts = _tally(records, bases, shares)
    strength = (1 - lean**2) / (variety - lean**2) - 1
    arrays |= covariate_parameters(records, counts, 0.5)
    arrays["concentration"], arrays["pull"] = strength * np.array([[1 - lean], [lean]])
    return structure.draws(records.cohort, **arrays)


def _covariates_by_class(
    records: Records, bases: Draws, shares: Floats, weight: Floats, variety: float
) -> tuple[float, Counts]:
    """A lean, and the covariates' counts in each patient's own class.

    Shares average ``weight + lean * (own - weight)``, so stretching them by 1 / lean gives unbiased
    indicators of the own class. Too long a stretch asks for negative counts.
    """
    leans = np.sqrt(variety * np.array([0.5, 0.7, 0.9]))
    attempts = [(lean, 1 / lean) for lean in leans]
    attempts += [(leans[-1], stretch) for stretch in np.geomspace(1 / leans[-1], 1, 12)[1:]]
    for lean, stretch in attempts:
        counts = _tally(records, bases, weight + stretch * (shares - weight))
        n, total, squares = np.moveaxis(counts.moments, 2, 0)
        if (counts.level >= 0).all() and ((n >= 0) & (n * squares - total**2 >= n**2 / 20)).all():
            return float(lean), counts
    return float(leans[-1]), counts


def _tally(records: Records, bases: Draws, indicators: Floats) -> Counts:
    return Counts.of(records, bases, (records.transposed @ indicators).T[None], None)
