"""The parameters that EM starts from."""

from dataclasses import replace

import numpy as np

from treatwise.core.arrays import Floats, dirichlet, normalised
from treatwise.core.cohort import Cohort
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
    shares = checked_membership(membership, len(records), structure.n_classes)[..., None]
    rough = random_starts(structure, records, 1, rng)
    pooled = np.broadcast_to(pooled_rows(structure, records.cohort), rough.transition.shape)
    counts = counts_given(records, replace(rough, transition=pooled.copy()), shares)
    return maximise(structure, records, counts, PseudoCounts.pooled(structure, records.cohort))


def checked_membership(membership: Floats, n_patients: int, n_classes: int) -> Floats:
    """A user's shares (patient, class), scaled to sum to one."""
    shares = np.asarray(membership, float)
    if shares.shape != (n_patients, n_classes):
        raise InputError(
            f"`membership` has shape {shares.shape}, but there are {n_patients} patients "
            f"and {n_classes} classes."
        )
    if not (np.isfinite(shares) & (shares >= 0)).all():
        raise InputError("`membership` holds a negative or missing share. Give 0 or more.")
    return normalised(shares)


def checked_start(structure: Structure, records: Records, start: Draws) -> Draws:
    """A user's start, with whatever it leaves out (such as covariates) from a random one."""
    usual = random_starts(structure, records, len(start), np.random.default_rng(0))
    arrays = {name: array for name, array in start.arrays.items() if name in usual.arrays}
    for name, array in arrays.items():
        if array.shape != usual.arrays[name].shape:
            raise InputError(
                f"The `{name}` of `start` has shape {array.shape[1:]}, but this model and cohort "
                f"need {usual.arrays[name].shape[1:]}."
            )
    return usual.with_arrays(arrays)


def clustered(cohort: Cohort, points: Floats, n_classes: int, rng: np.random.Generator) -> Floats:
    """Soft memberships from k-means on the patients' moves and their covariate `points`."""
    from treatwise.inference.clustering import k_means

    n_moves = len(cohort.states) ** 2
    patient, cell = cohort.moves()
    tally = np.bincount(patient.astype(int) * n_moves + cell % n_moves, None, len(cohort) * n_moves)
    moves = np.sqrt(normalised(tally.reshape(-1, n_moves).astype(float)))
    # Covariates count for less, because they may have nothing to do with the dynamics.
    scale = np.sqrt(moves.var(axis=0).sum() / max(4 * points.var(axis=0).sum(), 1e-12))
    traits = np.hstack([moves, min(scale, 1) * points, 1e-3 * rng.random((len(cohort), 1))])
    groups = k_means(traits, min(n_classes, len(cohort)), rng).labels_
    # EM could never raise a share from zero.
    return 0.7 * np.eye(n_classes)[groups] + 0.3 / n_classes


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
