from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from treatwise.core.cohort import Cohort
from treatwise.core.conditioning import memberships
from treatwise.core.rewards import Rewards
from treatwise.core.simulation import simulate
from treatwise.robust import advice, graphs
from treatwise.robust.advice import advise
from treatwise.robust.forecasting import forecast
from treatwise.robust.planning import plan

FAMILIES = [{"hidden": h, "mixed": m} for h in (False, True) for m in (False, True)]


@pytest.fixture(params=FAMILIES, ids=str)
def case(request, scattered, priced):
    draws = scattered(40, 2, 3, 3, n_features=1, **request.param)
    patients = simulate(draws, 60, 5, missed=0.3, switching=0.3, seed=0).cohort
    patients.outcome[:5] = -1
    patients.covariates.numeric[20:] = np.nan
    return plan(draws, priced, horizon=4), draws, priced, patients


def test_advice_depends_on_nobody_else_in_the_table(case, monkeypatch):
    *setting, patients = case
    together = advise(*setting, patients)
    alone = pd.concat([advise(*setting, patients[[i]]) for i in (0, 7, 33)])
    pd.testing.assert_frame_equal(alone.set_axis([0, 7, 33]), together.loc[[0, 7, 33]])
    monkeypatch.setattr(advice, "PATIENTS_AT_ONCE", 25)
    order = np.random.default_rng(0).permutation(len(patients))
    pd.testing.assert_frame_equal(
        advise(*setting, patients[order]).set_axis(order), together.loc[order]
    )


def test_later_visits_leave_earlier_advice_as_it_was(case):
    *setting, patients = case
    later = np.tile(np.arange(5) >= 3, len(patients))
    next_treatment = np.roll(later, -1)
    changed = replace(
        patients,
        outcome=np.where(later, np.int8(-1), patients.outcome),
        treatment=np.where(later | next_treatment, np.int8(2), patients.treatment),
    )
    pd.testing.assert_frame_equal(advise(*setting, changed), advise(*setting, patients.until(2)))


def test_advice_agrees_with_the_forecast_and_the_memberships(case):
    policy, draws, _, patients = case
    advised = advise(*case)
    outlook = forecast(*case, rollouts=advice.ROLLOUTS, returns=True)
    ranges = ["outcome_low", "outcome_high"]
    np.testing.assert_allclose(advised[ranges], outlook.table[ranges])
    error = outlook.returns.std(axis=1) / np.sqrt(advice.ROLLOUTS)
    assert (abs(advised["expected"] - outlook.returns.mean(axis=1)) < 4 * error).all()
    shares = memberships(advice.held_out(policy, draws), patients)
    np.testing.assert_allclose(advised[["class_1", "class_2"]], shares, atol=1e-6)


def test_one_step_advice_has_its_closed_form(scattered):
    draws, utility = scattered(200, 1, 3, 3, strength=3), np.array([1.0, 0.6, 0.1])
    patients = Cohort.from_arrays(
        [[0], [1], [2], [1]], states=draws.bands, treatments=draws.treatments
    )
    policy = graphs.fixed(draws, "treatment 2", 1)
    advised = advise(policy, draws, Rewards(utility=utility), patients)
    worth = (draws.transition[:, 0] @ utility)[..., [0, 1, 2, 1]]
    assert list(advised["treatment"]) == ["treatment 2"] * 4
    np.testing.assert_allclose(advised["expected"], worth[:, 1].mean(axis=0))
    np.testing.assert_allclose(advised["prob_best"], (worth.argmax(axis=1) == 1).mean(axis=0))
