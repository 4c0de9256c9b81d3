import numpy as np
import pytest
from scipy import signal, stats

from treatwise.inference.lags import LAGS, Forecast, analyse_lags, cross_correlation
from treatwise.inference.smoothing import GaussianSmoother
from treatwise.inference.trajectories import Trajectories
from treatwise.inference.trajectory_simulation import simulate_trajectories

GRID = 14.0 * np.arange(20)


def analysed(table):
    records = tuple(
        Trajectories.from_visits(table.patient, table.day, table[name])
        for name in ("mood", "ideation")
    )
    smoothers = tuple(GaussianSmoother(GRID).fit(one) for one in records)
    return analyse_lags(smoothers, records, np.random.default_rng(0))


def test_every_lag_is_divided_by_the_full_length():
    series = np.array([[1.0, 0, 0, 0, -1]])
    assert cross_correlation(series, series)[0, LAGS == 4] == pytest.approx(-0.5)


def test_cross_correlation_equals_scipy():
    x, y = np.random.default_rng(0).normal(size=(2, 20))
    full = signal.correlate(stats.zscore(x), stats.zscore(y)) / 20
    expected = full[np.isin(signal.correlation_lags(20, 20), LAGS)]
    assert cross_correlation(x[None], y[None])[0] == pytest.approx(expected, abs=1e-12)


def test_pooled_correlation_is_pearsons_within_patients():
    table = simulate_trajectories(30)
    curves = np.random.default_rng(1).normal(size=(30, 30))
    forecast = Forecast(
        curves, Trajectories.from_visits(table.patient, table.day, table.mood), GRID
    )
    expected = []
    for lag in LAGS:
        pairs = table.assign(curve=curves[table.patient - 1, (table.day + 7) // 14 + lag + 5])
        pairs -= pairs.groupby("patient").transform("mean")
        expected.append(stats.pearsonr(pairs.curve, pairs.mood).statistic)
    assert forecast.correlation(np.ones(30)) == pytest.approx(expected)
    assert forecast.mismatched(np.arange(30)) == pytest.approx(expected)


@pytest.mark.parametrize("lag", [-3, 1, 2])
def test_a_planted_lag_is_recovered(lag):
    assert analysed(simulate_trajectories(lag=lag, seed=1)).lead == -lag


def test_a_lag_is_recovered_between_scores_that_run_opposite_ways():
    table = simulate_trajectories(lag=2, seed=2)
    assert analysed(table.assign(ideation=-table.ideation)).lead == -2


def test_scores_that_move_together_are_linked_with_no_lead():
    found = analysed(simulate_trajectories(lag=0, seed=3))
    assert (found.linked, found.lead, found.lag) == (True, None, 0)


def test_a_trend_shared_by_everyone_is_no_link():
    table, rng = simulate_trajectories(seed=4), np.random.default_rng(4)
    table[["mood", "ideation"]] = rng.normal(size=(len(table), 2)) - table[["day"]].to_numpy() / 30
    found = analysed(table)
    at_once = found.by_lag.loc[0]
    assert at_once["mean"] > 0.9
    assert at_once["mean"] == pytest.approx(at_once.mean_high, abs=0.01)
    assert not found.linked
