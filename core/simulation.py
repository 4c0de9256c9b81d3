"""Simulated cohorts, drawn from a world whose truth is known."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from treatwise.core.arrays import Floats, Ints, Seed, choose, dirichlet, normalised
from treatwise.core.cohort import MISSED, Cohort
from treatwise.core.covariates import Covariates, CovariateSchema
from treatwise.core.draws import Draws

type Prescriber = Callable[[int, Ints, Ints, np.random.Generator], Ints]
"""Given the step, each patient's band and their treatment so far, the next treatments."""


@dataclass(frozen=True, eq=False)
class Simulated:
    """A simulated cohort and the truth behind it.

    membership  (patient, class); one-hot in a latent-class world
    states      (patient, visit), including the visits that were missed
    """

    cohort: Cohort
    membership: Floats
    states: Ints


def random_world(
    n_classes: int = 2,
    n_states: int = 3,
    n_treatments: int = 2,
    *,
    n_features: int = 0,
    likeness: float = 5.0,
    hidden: bool = False,
    mixed: bool = False,
    seed: Seed = None,
) -> Draws:
    """One world whose rows scatter round a common matrix; more tightly as `likeness` grows."""
    rng = np.random.default_rng(seed)
    states = tuple(f"state {number + 1}" for number in range(n_states))
    common = dirichlet(rng, 2 + 2 * n_states * np.eye(n_states))
    rows = np.broadcast_to(likeness * common, (1, n_classes, n_treatments, n_states, n_states))
    emission = dirichlet(rng, 1 + 10 * n_states * np.eye(n_states))
    features = (1, n_classes, n_features)
    return Draws(
        states=states,
        bands=states,
        treatments=tuple(f"treatment {number + 1}" for number in range(n_treatments)),
        covariates=CovariateSchema(tuple(f"x{number + 1}" for number in range(n_features))),
        weight=dirichlet(rng, np.full((1, n_classes), 8.0)),
        start=dirichlet(rng, np.full((1, n_classes, n_states), 8.0)),
        transition=dirichlet(rng, rows),
        emission=np.tile(emission, (1, n_classes, 1, 1)) if hidden else None,
        feature_mean=rng.normal(size=features) if n_features else None,
        feature_sd=np.ones(features) if n_features else None,
        concentration=np.array([1.0]) if mixed else None,
        pull=np.array([1.0]) if mixed else None,
    )


def simulate(
    world: Draws,
    n_patients: int,
    n_visits: int,
    *,
    shares: Sequence[float] | None = None,
    switching: float = 0.0,
    prescriber: Prescriber | None = None,
    missed: float = 0.0,
    dropout: float = 0.0,
    membership: Floats | None = None,
    cuts: Sequence[float] | None = None,
    seed: Seed = None,
) -> Simulated:
    """Simulate patients in the first draw of `world`.

    shares      the chance of being randomised to each treatment; equal by default
    switching   the chance at each visit of being randomised afresh
    prescriber  chooses treatments in place of randomisation
    missed      the chance of missing each visit after the first
    dropout     the chance at each visit after the first of leaving for good
    membership  (patient, class), in place of the world's own distribution
    cuts        the scores between bands, where the world's states emit raw scores
    """
    rng = np.random.default_rng(seed)
    classes = rng.choice(world.n_classes, n_patients, p=world.weight[0])
    if membership is None:
        membership = _draw_membership(world, classes, rng)
    arms = normalised(np.array(shares or np.ones(len(world.treatments)), float))

    states, bands, given = np.empty((3, n_patients, n_visits), np.int8)
    scores = None if world.score_mean is None or cuts is None else np.empty(states.shape)
    rewards = None if world.reward_mean is None else np.full(states.shape, np.nan)
    state = choose(rng, membership @ world.start[0])
    treatment = rng.choice(len(arms), n_patients, p=arms)
    for visit in range(n_visits):
        if visit:
            # Following a basis drawn afresh at each step is following their average.
            moves = world.transition_at(visit - 1)[0]
            state = choose(rng, moves[choose(rng, membership), treatment, state])
        band = state
        if scores is not None and world.score_mean is not None and world.score_sd is not None:
            scores[:, visit] = rng.normal(world.score_mean[0, state], world.score_sd[0, state])
            band = np.digitize(scores[:, visit], np.asarray(cuts))
        elif world.emission is not None:
            band = choose(rng, world.emission[0, choose(rng, membership), state])
        if visit and rewards is not None and world.reward_mean is not None:
            spread = 0.0 if world.reward_sd is None else world.reward_sd[0, classes, band]
            rewards[:, visit] = rng.normal(world.reward_mean[0, classes, treatment, band], spread)
        if prescriber is not None:
            treatment = prescriber(visit, band, treatment, rng)
        elif visit and switching:
            afresh = rng.choice(len(arms), n_patients, p=arms)
            treatment = np.where(rng.random(n_patients) < switching, afresh, treatment)
        states[:, visit], bands[:, visit], given[:, visit] = state, band, treatment

    absent = np.zeros(states.shape, bool)
    later = absent[:, 1:].shape
    absent[:, 1:] = (rng.random(later) < missed) | (rng.random(later) < dropout).cumsum(1).astype(
        bool
    )
    cohort = Cohort.from_arrays(
        np.where(absent, MISSED, bands),
        given,
        states=world.bands,
        treatments=world.treatments,
        covariates=_draw_covariates(world, classes, rng),
    )
    cohort = replace(
        cohort,
        score=None if scores is None else np.where(absent, np.nan, scores).ravel(),
        cuts=None if cuts is None else tuple(cuts),
        reward=None if rewards is None else np.where(absent, np.nan, rewards).ravel(),
    )
    return Simulated(cohort, membership, states)


def _draw_membership(world: Draws, classes: Ints, rng: np.random.Generator) -> Floats:
    own = np.eye(world.n_classes)[classes]
    if world.concentration is None or world.pull is None:
        return own
    return dirichlet(rng, world.concentration[0] * world.weight[0] + world.pull[0] * own)


def _draw_covariates(world: Draws, classes: Ints, rng: np.random.Generator) -> Covariates:
    covariates = Covariates.unknown(len(classes), world.covariates)
    if world.feature_mean is not None and world.feature_sd is not None:
        covariates.numeric[:] = rng.normal(
            world.feature_mean[0, classes], world.feature_sd[0, classes]
        )
    if world.level_probability is not None:
        blocks = np.split(world.level_probability[0], world.covariates.level_offsets[1:-1], axis=1)
        for column, levels in enumerate(blocks):
            covariates.categorical[:, column] = choose(rng, levels[classes])
    return covariates
