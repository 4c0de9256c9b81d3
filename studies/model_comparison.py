"""Try a grid of models on held-out patients, stack the good ones, and decide under the stack."""

import warnings
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from treatwise.bayes.posterior import Posterior
from treatwise.bayes.prior import Prior
from treatwise.bayes.runners import run_gibbs_alone
from treatwise.bayes.sampling import sample_model
from treatwise.core.account import Account
from treatwise.core.arrays import normalised
from treatwise.core.cohort import Cohort
from treatwise.core.draws import Draws
from treatwise.core.progress import track, working_on
from treatwise.core.study import Study
from treatwise.inference.collaborative import CollaborativeEM
from treatwise.inference.latent_class import LatentClassEM
from treatwise.inference.observed_rewards import with_observed_rewards
from treatwise.inference.selection import manageable
from treatwise.inference.structure import Structure
from treatwise.robust.evaluation import values
from treatwise.studies.candidates import Candidate
from treatwise.studies.decision import Decision, check_decidable
from treatwise.studies.fitting import StudyFit, structure_of, with_derived
from treatwise.studies.held_out import FOLDS, LEVEL
from treatwise.studies.ranking import Comparison
from treatwise.studies.safeguards import decide_safely
from treatwise.studies.scoring import Examination, Marks
from treatwise.studies.verdict import Verdict, verdict_on
from treatwise.studies.yardsticks import NO_CHANGE, ONE_CHAIN, no_change

type Method = Literal["posterior", "em"]

LEAST_WEIGHT = 0.05
"""A model with less of the stacking weight than this is left out of the stack."""
THIN = 3
"""Sweeps per draw, doubled for hidden classes. Predictions settle long before labels do."""


@dataclass(frozen=True, eq=False, repr=False)
class ModelComparison:
    """Models side by side, and the decision under their stack.

    It serves as a fit wherever one is wanted: in `plan`, `evaluate` and `forecast`.

    marks     each patient's held-out results, by (method, model)
    loo       the table of `az.compare`, for the posteriors and "no change"
    refitted  by model, how many patients had a bad Pareto k and were left out by refitting
    weights   of the models in the stack
    fits      each model's own draws, a few hundred of them
    """

    study: Study
    cohort: Cohort
    account: Account
    candidates: tuple[Candidate, ...]
    examination: Examination
    marks: dict[tuple[Method, str], Marks]
    loo: pd.DataFrame
    refitted: dict[str, int]
    max_rhat: dict[str, float]
    weights: pd.Series
    fits: dict[str, Draws]
    decision: Decision
    verdict: Verdict

    @classmethod
    def of(
        cls, study: Study, cohort: Cohort, account: Account, candidates: Sequence[Candidate]
    ) -> Self:
        check_decidable(study, cohort)
        seed = study.model.seed
        sample = manageable(cohort, np.random.default_rng(seed))
        exam = Examination.of(sample, study.rewards(), study.decision.horizon, seed)
        _structure(study, candidates[0]).records(cohort)

        marks: dict[tuple[Method, str], Marks] = {}
        elpds, refitted, posteriors = {}, {}, {}
        for candidate in track(candidates, "Fitting models"):
            name = candidate.name
            posteriors[name] = _sampled(study, candidate, sample)
            marks["posterior", name], elpds[name], refitted[name] = exam.one_at_a_time(
                posteriors[name].draws, partial(_refitted, study, candidate)
            )
            if ("em", name := candidate.without_prior.name) not in marks:
                marks["em", name] = exam.by_folds(partial(_estimated, study, candidate), FOLDS)
        weights = _stacking_weights(elpds)
        stay = partial(_staying, seed=seed)
        marks["posterior", NO_CHANGE], elpds[NO_CHANGE], _ = exam.one_at_a_time(stay(sample), stay)

        stacked = {c: weights[c.name] for c in candidates if c.name in weights}
        with working_on("Fitting the stack"):
            fit = _stack(study, cohort, stacked, posteriors if sample is cohort else {})
        decision = decide_safely(
            study,
            cohort,
            fit,
            lambda filled: _stack(_without_impossible(study), filled, stacked, {}),
        )
        return cls(
            study=study,
            cohort=cohort,
            account=account,
            candidates=tuple(candidates),
            examination=exam,
            marks=marks,
            loo=_compared(elpds).drop(columns="weight"),
            refitted=refitted,
            max_rhat={name: each.convergence.max_rhat for name, each in posteriors.items()},
            weights=weights,
            fits={
                name: with_derived(p.draws.thinned(400), study) for name, p in posteriors.items()
            },
            decision=decision,
            verdict=verdict_on(decision, study),
        )

    def __repr__(self) -> str:
        shown = self.to_frame().loc["posterior", ["gain", "gain_se", "loss", "coverage", "weight"]]
        return f"{self.finding}\n\n{shown.to_string(float_format='{:.3g}'.format, na_rep='')}"

    @property
    def draws(self) -> Draws:
        """The stack: each draw comes from one model, in proportion to `weights`."""
        return self.decision.all_draws

    @property
    def best(self) -> str:
        """The posterior with the highest held-out log score."""
        return str(self.loo.index.drop(NO_CHANGE)[0])

    def to_frame(self) -> pd.DataFrame:
        """By method and model: held-out `log_score`, interval `loss` and `coverage`, and more.

        `gain` and `loss_change` are against the same method's one-class chain, paired by patient.
        """
        return self._table.copy()

    @cached_property
    def alone(self) -> dict[str, Comparison]:
        """The fixed treatments compared in each model by itself."""
        decision, found = self.decision, {}
        for name, draws in self.fits.items():
            worth = values(decision.fixed, draws, decision.rewards, decision.population)
            labelled = decision.comparison.values[np.zeros(len(draws), int)].copy(data=worth.T)
            found[name] = Comparison(labelled, decision.comparison.eligible, draws.chain)
        return found

    @cached_property
    def leaders(self) -> pd.DataFrame:
        """By model: its `leader`, and its `prob_best` for the leader under the stack."""
        rows = [(own.leader, own.prob_best[self.decision.leader]) for own in self.alone.values()]
        return pd.DataFrame(rows, pd.Index(list(self.alone), name="model"), ["leader", "prob_best"])

    @cached_property
    def clearly_beats_one_chain(self) -> bool:
        row = self._table.loc["posterior", self.best]
        return bool(row.gain > max(2 * row.gain_se, 2))

    @property
    def finding(self) -> str:
        """The comparison in a sentence or two."""
        table = self._table.loc["posterior"]
        best = table.loc[self.best]
        gain = f"{best.gain:,.1f} in log score (standard error {best.gain_se:,.1f})"
        if self.best == ONE_CHAIN:
            finding = "No model predicts held-out patients better than the one-class chain."
        else:
            finding = (
                f'"{self.best}" predicts held-out patients best, and beats the one-class chain'
            )
            finding += f" by {gain}"
            finding += "." if self.clearly_beats_one_chain else ", which could be chance."
        behind = self.loo.drop(index=NO_CHANGE)
        close = behind.index[behind.elpd_diff.max() - behind.elpd_diff <= behind.dse]
        simplest = table.classes[close].idxmin()
        if self.clearly_beats_one_chain and table.classes[simplest] < best.classes:
            finding += f' With fewer classes, "{simplest}" is within one standard error of it.'
        most = table.classes.max()
        if self.clearly_beats_one_chain and most > 1 and table.classes[simplest] == most:
            finding += " More classes than were tried may do better still."
        if table.log_score[NO_CHANGE] > best.log_score:
            finding += ' Predicting "no change" scores higher than any of them.'
        if breaks := self.draws.breaks:
            finding += (
                " These models are scored as constant in time. The stack adds "
                f"{len(breaks) + 1} periods of follow-up, in which moves differ."
            )
        return finding

    def summary(self) -> dict[str, Any]:
        """The findings as plain data, as in ``comparison.json``."""
        table = self._table.reset_index().astype(object)
        return {
            "best": self.best,
            "text": self.finding,
            "patients_scored": len(self.examination.scored),
            "steps_forecast": len(self.examination.worth),
            "models": table.where(table.notna(), None).to_dict("records"),
            "stack": self.weights.to_dict(),
            "units": self.decision.rewards.units,
            "treatments": self.decision.comparison.table().to_dict("index"),
            "verdict": {**asdict(self.verdict), "text": self.verdict.text},
        }

    @cached_property
    def _table(self) -> pd.DataFrame:
        shapes = {c.name: c for each in self.candidates for c in (each, each.without_prior)}
        rows = []
        for (method, name), marks in self.marks.items():
            chain = self.marks[method, ONE_CHAIN]
            gain, change = marks.log_score - chain.log_score, pd.Series(marks.loss - chain.loss)
            ranks = pd.Series(marks.rank).dropna()
            row = {
                "method": method,
                "model": name,
                **(asdict(shapes[name]) if name in shapes else {}),
            }
            row |= {
                "log_score": marks.log_score.sum(),
                "gain": gain.sum(),
                "gain_se": gain.std() * np.sqrt(len(gain)),
                "loss": pd.Series(marks.loss).mean(),
                "loss_change": change.mean(),
                "loss_change_se": change.sem(),
                "coverage": ((ranks - 0.5).abs() < LEVEL / 2).mean(),
            }
            if method == "em":
                row["prior"] = None
            elif name != NO_CHANGE:
                row |= {"refitted": self.refitted[name], "max_rhat": self.max_rhat[name]}
                row |= {"weight": self.weights.get(name, 0.0), **self.leaders.loc[name]}
            rows.append(row)
        table = pd.DataFrame(rows).astype({"classes": "Int64", "refitted": "Int64"})
        table = table.sort_values(["method", "log_score"], ascending=False, kind="stable")
        return table.set_index(["method", "model"])


def _structure(study: Study, candidate: Candidate) -> Structure:
    return replace(structure_of(candidate.within(study)), n_classes=candidate.classes)


def _sampled(study: Study, candidate: Candidate, cohort: Cohort, draws: int = 500) -> Posterior:
    """A run of fixed length, seeded by name so that the rest of the grid makes no difference."""
    model, structure = candidate.within(study), _structure(study, candidate)
    return sample_model(
        cohort,
        structure,
        Prior(rows=model.prior.rows, pseudo_counts=model.prior.pseudo_counts),
        run_gibbs_alone,
        draws=model.draws or draws,
        chains=model.chains or 4,
        thin=THIN * (1 + (structure.hidden and not structure.mixed)),
        cores=model.cores,
        rng=np.random.default_rng([model.seed, *candidate.name.encode()]),
    )


def _refitted(study: Study, candidate: Candidate, cohort: Cohort) -> Draws:
    return _sampled(study, candidate, cohort, draws=100).draws


def _estimated(study: Study, candidate: Candidate, cohort: Cohort) -> tuple[Draws, Draws]:
    """The EM estimate, and the draws that Marivate et al. forecast with."""
    structure, seed = _structure(study, candidate), study.model.seed
    shared = ("hidden", "n_states", "emission", "impossible", "absorbing")
    settings = {name: getattr(structure, name) for name in shared}
    # One pseudo-count in each row: without it, one unseen move would decide the score.
    settings |= {"smoothing": 1.0, "tol": 1e-4, "max_iter": 200, "random_state": seed}
    with warnings.catch_warnings():
        # Too many classes for the data are what a comparison expects to meet.
        warnings.simplefilter("ignore", UserWarning)
        if structure.mixed:
            bases = CollaborativeEM(
                structure.n_classes,
                similarity=0.1,
                emission_by_basis=structure.emission_by_class,
                n_init=1,
                **settings,
            ).fit(cohort)
            return bases.draws, bases.draws
        classes = LatentClassEM(
            structure.n_classes, emission_by_class=structure.emission_by_class, n_init=8, **settings
        ).fit(cohort)
    return classes.draws, classes.dirichlet_draws(cohort, 200, seed)


def _staying(cohort: Cohort, seed: int) -> Draws:
    return with_observed_rewards(no_change(cohort, 1000, seed), cohort, seed)


def _compared(elpds: dict[str, Any]) -> pd.DataFrame:
    import arviz_stats as az

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return az.compare(elpds, method="stacking", round_to="none")


def _stacking_weights(elpds: dict[str, Any]) -> pd.Series:
    if len(elpds) == 1:
        return pd.Series(1.0, list(elpds), name="weight")
    # Stacking works on likelihoods, and a long record's would underflow.
    peak = np.max([each.elpd_i for each in elpds.values()], axis=0)
    shifted = {name: replace(each, elpd_i=each.elpd_i - peak) for name, each in elpds.items()}
    weights = _compared(shifted).weight.sort_values(ascending=False, kind="stable")
    kept = weights[weights >= min(LEAST_WEIGHT, weights.max())]
    return pd.Series(normalised(kept.to_numpy(float)), kept.index, name="weight")


def _stack(
    study: Study, cohort: Cohort, weights: dict[Candidate, float], ready: dict[str, Posterior]
) -> StudyFit:
    posteriors = [ready.get(each.name) or _sampled(study, each, cohort) for each in weights]
    shares = dict(enumerate(weights.values()))
    return StudyFit(study, dict(enumerate(posteriors)), shares, None, None, study.model.breaks)


def _without_impossible(study: Study) -> Study:
    """A dropout is moved straight to the worst state, whatever real patients can do."""
    prior = study.model.prior.model_copy(update={"impossible": ()})
    return study.model_copy(update={"model": study.model.model_copy(update={"prior": prior})})
