"""Does the leader stay the leader with other bins, priors and numbers of classes?"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from treatwise.bayes.prior import Prior
from treatwise.core.arrays import Floats, Seed
from treatwise.core.cohort import Cohort
from treatwise.core.conditioning import memberships
from treatwise.core.study import Study
from treatwise.inference.climbing import best_of, climb_classes
from treatwise.inference.maximisation import PseudoCounts
from treatwise.inference.observed_rewards import with_observed_rewards
from treatwise.inference.starts import starting_points
from treatwise.inference.structure import Structure
from treatwise.robust.evaluation import values
from treatwise.robust.population import Population
from treatwise.studies.decision import Decision
from treatwise.studies.fitting import StudyFit, structure_of, with_derived

AS_FITTED = "as fitted"
MOVED = 0.05
"""The share of scores that each cut is moved past."""
N_STARTS = 3


class Variant(NamedTuple):
    name: str
    cohort: Cohort
    structure: Structure
    counts: Floats


def sensitivity(fit: StudyFit, sample: Cohort, decision: Decision, seed: Seed = 0) -> pd.DataFrame:
    """By variant: the `leader`, and the `lead` of the study's own leader over its best `rival`.

    Each variant is an EM fit to `sample`. How far it moves each treatment's value from an EM fit
    of the study's own model is added to the posterior mean, so that neither the sampling nor the
    difference between EM and the posterior can change the leader.
    """
    study, described = fit.study, fit.described
    rng, rewards = np.random.default_rng(seed), decision.rewards.certain()
    structure = replace(structure_of(study.model), mixed=False, n_classes=described.n_classes)
    shares = memberships(described.thinned(20), sample)
    # The prior must weigh as little against a sample as it does against the whole cohort.
    scale = len(sample) / len(decision.cohort)

    def valued(variant: Variant) -> Floats:
        _, cohort, model, counts = variant
        records = model.records(cohort)
        pseudo = replace(PseudoCounts.pooled(model, cohort), transition=scale * counts)
        known = shares if model.n_classes == structure.n_classes else None
        starts = starting_points(model, records, N_STARTS, rng, known)
        best = best_of(climb_classes(model, records, starts, pseudo, max_iter=60, tol=3e-4))
        world = with_derived(with_observed_rewards(best.parameters, cohort), study)
        population = (
            decision.population if cohort is sample else _rebinned(decision.population, cohort)
        )
        return values(decision.fixed, world, rewards, population)[:, 0]

    estimates = {each.name: valued(each) for each in _variants(study, sample, structure)}
    posterior = decision.comparison.values.mean("draw").to_pandas()
    moved = pd.DataFrame(estimates, posterior.index).T - estimates[AS_FITTED] + posterior
    eligible = moved[decision.comparison.ranking]
    rivals = eligible.drop(columns=decision.leader)
    columns = {
        "leader": eligible.idxmax(axis=1),
        "rival": rivals.idxmax(axis=1),
        "lead": eligible[decision.leader] - rivals.max(axis=1),
    }
    return pd.DataFrame(columns).rename_axis("variant")


def _variants(study: Study, cohort: Cohort, structure: Structure) -> Iterator[Variant]:
    prior, own = study.model.prior, structure.n_classes
    shared = PseudoCounts.pooled(structure, cohort).transition
    flat = Prior(rows="flat").fixed_counts(structure, cohort)
    added = Prior(rows="flat", pseudo_counts=prior.pseudo_counts).fixed_counts(structure, cohort)
    added -= flat
    rows = flat if prior.rows == "flat" else shared
    fitted = Variant(AS_FITTED, cohort, structure, rows + added)
    yield fitted
    for n_classes in sorted({1, max(own - 1, 1), own + 1} - {own}):
        name = f"{n_classes} classes" if n_classes > 1 else "1 class"
        yield fitted._replace(name=name, structure=replace(structure, n_classes=n_classes))
    if prior.rows == "flat":
        yield fitted._replace(name="shared prior", counts=shared + added)
    else:
        yield fitted._replace(name="flat prior", counts=flat + added)
    yield fitted._replace(name="prior a tenth as strong", counts=fitted.counts / 10)
    yield fitted._replace(name="prior five times as strong", counts=fitted.counts * 5)
    if added.any():
        yield fitted._replace(name="no pseudo-counts", counts=rows)
    # Other cuts can turn a recorded move into one that the study rules out.
    free = replace(structure, impossible=(), absorbing=())
    for cuts in _moved_cuts(cohort):
        name = f"cuts at {', '.join(f'{cut:.4g}' for cut in cuts)}"
        yield Variant(name, rebinned(cohort, cuts), free, fitted.counts + 1e-3)


def _moved_cuts(cohort: Cohort) -> list[tuple[float, ...]]:
    """All the cuts moved down, and all moved up, each past a few scores."""
    if cohort.score is None or not cohort.cuts:
        return []
    scores, times = np.unique(cohort.score[~np.isnan(cohort.score)], return_counts=True)
    if len(scores) <= len(cohort.cuts) + 1:
        return []
    below = np.append(0, times.cumsum() / times.sum())
    at = np.searchsorted(scores, cohort.cuts)
    down = np.searchsorted(below, below[at] - MOVED, side="right") - 1
    up = np.searchsorted(below, below[at] + MOVED)
    places = (moved.clip(1, len(scores) - 1) for moved in (down, up))
    return [tuple(scores[moved].tolist()) for moved in places if (moved != at).any()]


def rebinned(cohort: Cohort, cuts: tuple[float, ...]) -> Cohort:
    """The same scores between other cuts. A visit with no score keeps its state."""
    assert cohort.score is not None
    assert cohort.cuts is not None
    shift = np.digitize(cohort.score, cuts) - np.digitize(cohort.score, cohort.cuts)
    return replace(cohort, outcome=(cohort.outcome + shift).astype(np.int8), cuts=cuts)


def _rebinned(population: Population, like: Cohort) -> Population:
    return replace(population, patients=rebinned(population.patients, like.cuts or ()))
