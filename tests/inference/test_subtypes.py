import numpy as np
import pytest
from scipy import stats
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline

from treatwise.core.errors import InputError
from treatwise.inference.clustering import (
    best_count,
    compare_counts,
    k_means,
    resampling_stability,
    single_peaked,
)
from treatwise.inference.smoothing import GaussianSmoother
from treatwise.inference.subtypes import CurveSubtypes
from treatwise.inference.trajectories import Trajectories
from treatwise.inference.trajectory_simulation import simulate_trajectories


def blobs(count, rng):
    labels = np.arange(240) % count
    return 8 * np.eye(4)[labels] + rng.normal(size=(240, 4)), labels


def test_separate_groups_are_counted():
    rng = np.random.default_rng(0)
    assert best_count(compare_counts(blobs(3, rng)[0], 5, rng)) == 3


@pytest.mark.parametrize("shape", [stats.norm, stats.uniform, stats.lognorm(1), stats.t(3)])
def test_one_cloud_of_any_shape_is_one_group(shape):
    rng = np.random.default_rng(1)
    points = shape.rvs(size=(300, 3), random_state=rng) * [5, 2, 1]
    assert best_count(compare_counts(points, 4, rng)) == 1


@pytest.mark.parametrize("seed", range(4))
def test_chance_clumps_in_a_small_sample_are_not_groups(seed):
    rng = np.random.default_rng(seed)
    assert best_count(compare_counts(rng.normal(size=(40, 2)) * [10, 1], 4, rng)) == 1


def test_the_reference_fills_a_valley_and_keeps_a_skew():
    skewed = stats.lognorm(0.5).ppf(np.linspace(0.001, 0.999, 200))
    assert single_peaked(skewed) == pytest.approx(skewed - skewed[0], abs=0.01)
    apart = np.concatenate([np.linspace(0, 1, 100), np.linspace(9, 10, 100)])
    assert np.mean(np.abs(single_peaked(apart) - 5) < 3) > 0.25


def test_real_groups_are_stable_and_slices_of_a_ball_are_not():
    rng = np.random.default_rng(2)

    def stability(points):
        def fit(sample):
            return k_means(sample, 3, rng).predict

        return resampling_stability(points, fit(points)(points), fit, rng)

    assert stability(blobs(3, rng)[0]) == pytest.approx(1)
    assert stability(rng.normal(size=(240, 4))).max() < 0.7


def test_a_pipeline_finds_shapes_under_large_differences_in_level():
    table = simulate_trajectories(900, spread=4, noise=1.5)
    records = Trajectories.from_visits(table.patient, table.day, table.mood)
    truth = table.groupby("patient")["shape"].first()
    pipeline = clone(make_pipeline(GaussianSmoother(14 * np.arange(20)), CurveSubtypes()))
    subtypes = pipeline.fit(records[:610])[-1]
    assert (subtypes.n_subtypes_, subtypes.compare_) == (5, "change")
    assert adjusted_rand_score(truth[610:], pipeline.predict(records[610:])) > 0.8


@pytest.mark.parametrize(
    ("size", "settings", "message"),
    [
        (10, {}, "30 or more patients"),
        (40, {"n_subtypes": 5}, "allow 1 to 4 subtypes"),
        (40, {"compare": "shape"}, "compare"),
        (40, {}, "identical"),
    ],
)
def test_what_cannot_be_grouped_is_refused(size, settings, message):
    with pytest.raises(InputError, match=message):
        CurveSubtypes(**settings).fit(np.ones((size, 5)))
