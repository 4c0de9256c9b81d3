"""Fit the model that a study asks for, carrying doubt about the number of classes."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from treatwise.bayes.pairing import rival_pairings
from treatwise.bayes.posterior import Posterior
from treatwise.bayes.prior import Prior
from treatwise.bayes.runners import Runner, run_gibbs, run_nuts, run_shortcut
from treatwise.bayes.sampling import sample_model
from treatwise.core.arrays import normalised
from treatwise.core.cohort import Cohort
from treatwise.core.draws import Draws
from treatwise.core.effects import with_derived_treatment
from treatwise.core.mixtures import stack
from treatwise.core.study import Model, Study
from treatwise.inference.periods import Breaks, Periods
from treatwise.inference.selection import ClassScores, cross_validate
from treatwise.inference.structure import Structure

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

    from treatwise.studies.subtypes_classes import SubtypeShares

LEAST_WEIGHT = 0.2
"""Another number of classes joins the draws once it has this much of the weight."""
FEW_OUTCOMES, ENOUGH_CLASSES = 5000, 4
"""With fewer outcomes, held-out scores often miss real classes, which makes ranges too narrow."""
RUNNERS: dict[str, Runner] = {"gibbs": run_gibbs, "nuts": run_nuts, "em": run_shortcut}


@dataclass(frozen=True, eq=False)
class StudyFit:
    """The posteriors behind a decision. The first is of the classes that the report describes.

    posteriors, weights  by number of classes
    scores               of each number of classes on held-out patients, if they were compared
    breaks               between periods, as asked for; `periods` has those in force
    """

    study: Study
    posteriors: dict[int, Posterior]
    weights: dict[int, float]
    scores: ClassScores | None
    subtypes: "SubtypeShares | None"
    breaks: Breaks

    @property
    def posterior(self) -> Posterior:
        return next(iter(self.posteriors.values()))

    @property
    def cohort(self) -> Cohort:
        return self.posterior.cohort

    @cached_property
    def described(self) -> Draws:
        """The draws of the chosen number of classes alone."""
        return with_derived(self.posterior.draws, self.study)

    @cached_property
    def draws(self) -> Draws:
        """What decisions rest on: each number of classes by its weight, and any periods."""
        return self._completed(self._pooled)

    @cached_property
    def periods(self) -> Periods | None:
        """How moves change over follow-up; None if they are constant."""
        seed, n_derived = self.study.model.seed, len(self.study.derived)
        return Periods.of(self._pooled, self.cohort, self.breaks, seed, n_derived)

    @cached_property
    def pairings(self) -> list[Draws]:
        """`draws` with two classes swapped within one arm, where that fits about as well."""
        own = {n: posterior.draws for n, posterior in self.posteriors.items()}
        return [
            self._completed(self._stacked(own | {n: rival}))
            for n, posterior in self.posteriors.items()
            for rival in rival_pairings(posterior.problem.structure, self.cohort, posterior.draws)
        ]

    @property
    def idata(self) -> "xr.DataTree":
        return self.posterior.idata

    @property
    def class_scores(self) -> "pd.DataFrame | None":
        """By number of classes: `log_score`, the `gain` over one class, its `se`, `weight`."""
        if self.scores is None:
            return None
        weights = [self.weights.get(n, 0.0) for n in self.scores.candidates]
        return self.scores.to_frame().assign(weight=weights)

    @cached_property
    def class_names(self) -> tuple[str, ...]:
        if self.subtypes is None:
            return tuple(f"Class {number}" for number in self.described.coords["class"])
        return self.subtypes.name_classes(self.cohort, self.posterior.membership)

    @property
    def classes_are_real(self) -> bool:
        return self.scores is not None and self.scores.clearly_beats_one(self.described.n_classes)

    @property
    def max_rhat(self) -> float:
        return max(posterior.convergence.max_rhat for posterior in self.posteriors.values())

    @property
    def min_ess(self) -> float:
        return min(posterior.convergence.min_ess for posterior in self.posteriors.values())

    @property
    def converged(self) -> bool:
        return all(posterior.converged for posterior in self.posteriors.values())

    @cached_property
    def _pooled(self) -> Draws:
        return self._stacked({n: posterior.draws for n, posterior in self.posteriors.items()})

    def _stacked(self, models: dict[int, Draws]) -> Draws:
        return stack(list(models.values()), [self.weights[n] for n in models])

    def _completed(self, draws: Draws) -> Draws:
        if self.periods is not None:
            draws = self.periods.applied(draws, self.study.model.seed)
        return with_derived(draws, self.study)


def with_derived(draws: Draws, study: Study) -> Draws:
    """Add the study's treatments that have no records."""
    if not study.derived:
        return draws
    worth = np.asarray(study.decision.utility)
    if study.decision.utility is None and draws.reward_mean is not None:
        worth = draws.reward_mean.mean(axis=(0, 1, 2))
    by_state = worth if draws.meaning is None else draws.meaning.mean(axis=0) @ worth
    for number, (name, new) in enumerate(study.derived.items()):
        draws = with_derived_treatment(
            draws,
            name,
            base=new.base,
            factor=new.factor,
            factor_se=new.factor_se,
            impossible=study.model.prior.impossible,
            order=np.argsort(-by_state, kind="stable").tolist(),
            seed=np.random.SeedSequence([study.model.seed, number]),
        )
    return draws


def fit_study(
    cohort: Cohort,
    study: Study,
    like: StudyFit | None = None,
    *,
    run: Runner | None = None,
) -> StudyFit:
    """Choose the number of classes, and sample each number that deserves weight.

    like  an earlier fit whose numbers of classes and periods to keep, as for filled-in dropouts
    run   in place of the study's sampler
    """
    model = study.model
    structure, rng = structure_of(model), np.random.default_rng(model.seed)
    subtypes = _subtypes(study, cohort)
    if like is not None:
        # A dropout is moved straight to the worst state, whatever real patients can do.
        structure, scores = replace(structure, impossible=()), None
        weights = {n_classes: weight for n_classes, weight in like.weights.items() if weight}
    elif model.classes == 1:
        scores, weights = None, {1: 1.0}
    else:
        candidates = range(1, model.max_classes + 1) if model.classes == "auto" else [model.classes]
        scores = cross_validate(structure, cohort, candidates, rng)
        weights = _weights(scores, model, cohort, rng)
    posteriors = {
        n_classes: sample_model(
            cohort,
            replace(structure, n_classes=n_classes),
            Prior(rows=model.prior.rows, pseudo_counts=model.prior.pseudo_counts),
            run or RUNNERS[model.sampler],
            **model.model_dump(include={"draws", "chains", "cores"}, exclude_none=True),
            start=subtypes.membership(cohort, n_classes)
            if subtypes and 1 < n_classes <= len(subtypes)
            else None,
            rng=rng,
        )
        for n_classes in weights
    }
    breaks = model.breaks if like is None else like.draws.breaks
    return StudyFit(study, posteriors, weights, scores, subtypes, breaks)


def structure_of(model: Model) -> Structure:
    """The shape of a study's model, with its number of classes still to be set."""
    return Structure(
        mixed=model.membership == "mixed",
        hidden=model.hidden,
        n_states=model.hidden_states,
        emission=model.emission,
        emission_by_class=model.emission_by_class,
        impossible=model.prior.impossible,
        absorbing=model.prior.absorbing,
    )


def _subtypes(study: Study, cohort: Cohort) -> "SubtypeShares | None":
    if study.model.subtypes is None:
        return None
    from treatwise.studies.subtypes_classes import SubtypeShares

    subtypes = SubtypeShares.read(study.folder / study.model.subtypes)
    subtypes.membership(cohort)  # a mismatch should fail before the wait, not after it
    return subtypes


def _weights(
    scores: ClassScores, model: Model, cohort: Cohort, rng: np.random.Generator
) -> dict[int, float]:
    """Pseudo-Bayesian model averaging, over the sampling error of the held-out scores.

    The chosen number comes first. One that the study names keeps at least half of the weight.
    """
    chosen = scores.chosen if model.classes == "auto" else model.classes
    if (cohort.outcome >= 0).sum() < FEW_OUTCOMES:
        # Spare classes carry the doubt instead: the prior lets them coincide, or stay empty.
        return {chosen: 0.0} | {max(chosen, min(ENOUGH_CLASSES, scores.candidates[-1])): 1.0}
    gains = scores.scores - scores.scores[0]
    spread = np.atleast_2d(np.cov(gains, bias=True)) * gains.shape[1]
    totals = rng.multivariate_normal(gains.sum(axis=1), spread, 2000, check_valid="ignore")
    shares = normalised(np.exp(totals - totals.max(axis=1, keepdims=True))).mean(axis=0)
    weights = dict(zip(scores.candidates, shares.tolist(), strict=True))
    if model.classes != "auto":
        weights[chosen] = max(weights[chosen], weights[1])
    least = min(LEAST_WEIGHT, max(weights.values()))
    kept = {chosen: weights[chosen]} | {n: w for n, w in weights.items() if w >= least}
    return {n: weight / sum(kept.values()) for n, weight in kept.items()}
