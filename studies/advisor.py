"""All that it takes to advise patients once a study is done. It holds no patient's record."""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd

from treatwise.core.account import Account
from treatwise.core.building import read_patients
from treatwise.core.cohort import Cohort
from treatwise.core.cohort_checks import check_covariates_are_familiar
from treatwise.core.draws import Draws
from treatwise.core.study import Study
from treatwise.core.tables import Source
from treatwise.robust.advice import advise
from treatwise.robust.policy import Policy, standing


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Advisor:
    """The advised `policy` of a study, with the draws that say how sure its advice is.

    account  of the study's own table
    support  (state, treatment): how many recorded outcomes followed each treatment in each state
    """

    study: Study
    account: Account
    draws: Draws
    policy: Policy
    support: pd.DataFrame

    def read(
        self, table: Source, *, covariates: Source | None = None, sheet: str | None = None
    ) -> tuple[Cohort, Account]:
        """Read patients from a file or DataFrame that is laid out like the study's table.

        covariates  a second table, where the study had a `covariate_file`
        sheet       the sheet to read, if a workbook has several
        """
        patients, account = read_patients(
            table,
            self.study,
            self.draws.treatments,
            self.draws.covariates,
            visit_times=self.account.visit_times,
            covariate_table=covariates,
            sheet=sheet,
        )
        check_covariates_are_familiar(patients, self.draws, account)
        return patients, account

    def recommend(
        self,
        patients: Source | Cohort,
        *,
        covariates: Source | None = None,
        sheet: str | None = None,
    ) -> pd.DataFrame:
        """Advise on the step after each patient's last visit, without refitting.

        The columns are those of `advise`, and `support`: the recorded outcomes of that treatment
        from the patient's state, or from any state if they have yet to be seen.
        """
        if not isinstance(patients, Cohort):
            patients, account = self.read(patients, covariates=covariates, sheet=sheet)
            if account.dropped:
                warnings.warn(str(account), stacklevel=2)
        rewards, seed = self.study.rewards(), self.study.model.seed
        advice = advise(self.policy, self.draws, rewards, patients, seed=seed)
        counts = np.vstack([self.support, self.support.sum()])
        chosen = self.support.columns.get_indexer(advice["treatment"])
        return advice.assign(support=counts[standing(patients)[0], chosen])
