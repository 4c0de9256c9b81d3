"""The whole main job: from a study to a verdict, a policy and advice for each patient."""

from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from treatwise.core.account import Account
from treatwise.core.cohort import Cohort
from treatwise.core.draws import Draws
from treatwise.core.dropout import dropouts
from treatwise.core.rewards import Part, Rewards
from treatwise.core.study import Study
from treatwise.core.tables import Source
from treatwise.robust.clinical_limits import experience
from treatwise.robust.policy import Policy
from treatwise.studies import appraisal
from treatwise.studies.advisor import Advisor
from treatwise.studies.decision import Decision, check_decidable
from treatwise.studies.economics import Economics
from treatwise.studies.ranking import Comparison, interval
from treatwise.studies.typical import typical_outcomes
from treatwise.studies.uncertainty import narrowing
from treatwise.studies.verdict import Verdict, verdict_on

if TYPE_CHECKING:
    from treatwise.studies.checks import Checks
    from treatwise.studies.fitting import StudyFit


@dataclass(frozen=True, eq=False, repr=False)
class Analysis:
    """A study, its fit and the decision that follows. The rest is derived when first asked for.

    It serves as a fit wherever one is wanted: in `plan`, `evaluate` and `forecast`.
    """

    study: Study
    cohort: Cohort
    account: Account
    fit: "StudyFit"
    decision: Decision

    @classmethod
    def of(cls, study: Study, cohort: Cohort, account: Account) -> Self:
        """Fit the model, again with dropouts in the worst state if there are any, and decide."""
        check_decidable(study, cohort)

        from treatwise.studies.fitting import fit_study
        from treatwise.studies.safeguards import decide_safely

        fit = fit_study(cohort, study)
        decision = decide_safely(
            study, cohort, fit, lambda filled: fit_study(filled, study, like=fit)
        )
        return cls(study, cohort, account, fit, decision)

    def __repr__(self) -> str:
        return f"{self.verdict}\n\n{self.to_frame().to_string(na_rep='')}"

    @property
    def draws(self) -> Draws:
        return self.fit.draws

    @property
    def idata(self) -> xr.DataTree:
        return self.fit.idata

    @property
    def rewards(self) -> Rewards:
        return self.decision.rewards

    @property
    def policy(self) -> Policy:
        """The policy that patients are advised by. The adaptive one is `decision.policy`."""
        return self.decision.advised

    @property
    def values(self) -> xr.DataArray:
        """The value of every strategy in each held-out draw: (draw, strategy)."""
        return self.decision.values

    @property
    def dropout(self) -> Comparison | None:
        """The treatments compared with dropouts in the worst state; None if nobody left."""
        return self.decision.dropout

    @cached_property
    def dropouts(self) -> pd.Series:
        """How many patients left early, by their last treatment."""
        cohort = self.cohort
        last = cohort.treatment[cohort.offsets[1:] - 1][dropouts(cohort)]
        counts = np.bincount(last, minlength=len(cohort.treatments))
        return pd.Series(counts, pd.Index(cohort.treatments, name="treatment"), name="dropouts")

    @cached_property
    def verdict(self) -> Verdict:
        verdict = verdict_on(self.decision, self.study, converged=self.fit.converged)
        return replace(verdict, caveats=(*self.checks.caveats, *verdict.caveats))

    @cached_property
    def checks(self) -> "Checks":
        """How well the fit stands up to the study's own data."""
        from treatwise.studies.checks import check

        return check(self.fit, self.decision)

    @cached_property
    def support(self) -> pd.DataFrame:
        """How many recorded outcomes followed each treatment (columns) in each state (rows)."""
        states, treatments = self.draws.bands, self.draws.treatments
        outcomes, _ = experience(self.cohort, states, treatments, {})
        index, columns = pd.Index(states, name="state"), pd.Index(treatments, name="treatment")
        return pd.DataFrame(outcomes, index, columns)

    @cached_property
    def typical(self) -> pd.DataFrame:
        """What a newcomer can expect, by first state and strategy. See `typical_outcomes`."""
        return typical_outcomes(self.decision)

    @cached_property
    def economics(self) -> Economics:
        """Costs against health, for the strategies that could be advised."""
        return appraisal.economics(self.decision)

    @cached_property
    def information(self) -> pd.Series:
        """The value per patient of perfect information: in all, and on groups of parameters."""
        return appraisal.information(self.decision)

    @cached_property
    def tornado(self) -> pd.DataFrame:
        """The advised strategy's advantage over its nearest rival, as each input moves alone."""
        return appraisal.tornado(self.decision)

    @cached_property
    def narrowing(self) -> pd.DataFrame:
        """The sources of doubt about one patient's outcome, by the steps of history known."""
        decision, seed = self.decision, self.study.model.seed
        return narrowing(self.policy, decision.draws, self.rewards, self.cohort, seed=seed)

    @cached_property
    def advisor(self) -> Advisor:
        return Advisor(
            study=self.study,
            account=self.account,
            draws=self.draws,
            policy=self.policy,
            support=self.support,
        )

    @cached_property
    def patients(self) -> pd.DataFrame:
        """Advice for the study's own patients."""
        return self.recommend(self.cohort)

    def recommend(
        self,
        patients: Source | Cohort,
        *,
        covariates: Source | None = None,
        sheet: str | None = None,
    ) -> pd.DataFrame:
        """Advise patients in a file, DataFrame or cohort that is laid out like the study's."""
        return self.advisor.recommend(patients, covariates=covariates, sheet=sheet)

    def evaluate(
        self, draws: Draws | None = None, rewards: Rewards | None = None, part: Part = "value"
    ) -> xr.DataArray:
        """The same strategies in other draws or at other prices: (draw, strategy)."""
        return self.decision.evaluate(draws, rewards, part)

    def to_frame(self) -> pd.DataFrame:
        """Every strategy's mean value and 90% interval."""
        return self.decision.table()

    def summary(self) -> dict[str, Any]:
        """The findings as plain data, as in ``summary.json``."""
        decision, account, risk = self.decision, self.account, self.decision.settings.risk
        transitions = self.cohort.transition_counts().tolist()
        level = 0.1 if risk is None else risk
        return {
            "units": self.rewards.units,
            "data": {
                "patients": len(self.cohort),
                "rows_read": account.rows_read,
                "rows_used": account.rows_used,
                "dropped": account.dropped,
                "dropouts": self.dropouts.to_dict(),
                "transitions": dict(zip(self.cohort.treatments, transitions, strict=True)),
                "support": self.support.to_dict("list"),
            },
            "model": {
                "classes": self.fit.described.n_classes,
                "classes_are_real": bool(self.fit.classes_are_real),
                "membership": self.study.model.membership,
                "hidden": self.study.model.hidden,
                "breaks": list(self.draws.breaks),
                "max_rhat": _finite(self.fit.max_rhat),
                "min_ess": _finite(self.fit.min_ess),
                "converged": bool(self.fit.converged),
            },
            "treatments": _by_treatment(decision.comparison),
            "dropout": None if self.dropout is None else _by_treatment(self.dropout),
            "policy": {
                **interval(decision.policy_values),
                "percentile": float(np.quantile(decision.policy_values, level)),
                "risk": risk,
                "gain": interval(decision.gain),
                "pairing_gains": [interval(gain) for gain in decision.pairing_gains],
                "advised": decision.advised is decision.policy,
            },
            "strategies": self.to_frame().drop(columns="prob_best").to_dict("index"),
            "checks": self.checks.to_dict(),
            "verdict": {**asdict(self.verdict), "text": self.verdict.text},
        }


def _by_treatment(comparison: Comparison) -> dict[Any, Any]:
    return dict(comparison.table().assign(can_lead=comparison.eligible).to_dict("index"))


def _finite(value: float | None) -> float | None:
    """JSON has no NaN, and draws that come from no Markov chain have no diagnostics."""
    return float(value) if value is not None and np.isfinite(value) else None
