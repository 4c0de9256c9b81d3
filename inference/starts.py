"""The parameters that EM starts from."""

from dataclasses import replace

import numpy as np

from treatwise.core.arrays import Floats, dirichlet, normalised
from treatwise.core.draws import Draws
from treatwise.core.errors import InputError
from treatwise.core.records import Records
from treatwise.inference.counts import counts_given
from treatwise.inference.maximisation import PseudoCounts, by_covariate, maximise, pooled_rows
from treatwise.inference.structure import Structure


def starting_points(
    structure: Structure,
    records: Records,
    n_starts: int,
    rng: np.random.Generator,
    membership: Floats | None = None,
) -> Draws:
    """Random starts, or the one start that fits a given `membership` (patient, class)."""
    if membership is None:
        one_maximum = structure.n_classes == 1 and not len(records.distinct)
        return random_starts(structure, records, 1 if one_maximum else n_starts, rng)
    if np.shape(membership) != (len(records), structure.n_classes):
        raise InputError(
            f"`membership` has shape {np.shape(membership)}, but there are {len(records)} patients "
            f"and {structure.n_classes} classes."
        )
    rough = random_starts(structure, records, 1, rng)
    pooled = np.broadcast_to(pooled_rows(structure, records.cohort), rough.transition.shape)
    shares = normalised(np.asarray(membership, float))[..., None]
    counts = counts_given(records, replace(rough, transition=pooled.copy()), shares)
    return maximise(structure, records, counts, PseudoCounts.pooled(structure, records.cohort))


def random_starts(
    structure: Structure, records: Records, n_starts: int, rng: np.random.Generator
) -> Draws:
    """Scatter classes round the pooled fit, each draw being one start."""
    cohort, schema = records.cohort, records.cohort.covariates.schema
    pooled = pooled_rows(structure, cohort)
    classes, n_states = (n_starts, structure.n_classes), len(pooled)
    # Every other start tilts a class alike under all treatments, which pairs the arms of a trial.
    tilt = rng.gamma(1.5, size=(*classes, len(cohort.treatments), n_states, n_states))
    tilt[::2] = tilt[::2, :, :1]
    arrays = {
        "weight": dirichlet(rng, np.full(classes, 5.0)),
        "start": normalised(np.ones((*classes, n_states))),
        "transition": normalised(np.sqrt(pooled) * tilt),
    }
    if schema.numeric:
        nudges = rng.normal(0, 0.3, (*classes, len(schema.numeric)))
        arrays["feature_mean"] = records.centre + records.spread * nudges
        arrays["feature_sd"] = np.tile(records.spread, (*classes, 1))
    if schema.categorical:
        levels = np.ones((*classes, len(schema.level_names)))
        arrays["level_probability"] = by_covariate(levels, records)
    if structure.scored:
        centre, spread = records.score_scale
        means = np.linspace(-1, 1, n_states) + rng.normal(0, 0.3, (n_starts, n_states))
        arrays["score_mean"] = centre + spread * means
        arrays["score_sd"] = np.full(means.shape, 0.7 * spread)
    elif structure.hidden:
        tied = (2 + 20 * structure.overlap(cohort)) * structure.possible_bands(cohort)
        emission = dirichlet(rng, np.tile(tied, (n_starts, 1, 1, 1)))
        arrays["emission"] = emission.repeat(structure.n_classes, axis=1)
    return structure.draws(cohort, **arrays)
