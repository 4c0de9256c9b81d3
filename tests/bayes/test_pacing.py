import numpy as np
import pytest

from treatwise.bayes.prior import Prior
from treatwise.bayes.sampling import sample_model
from treatwise.core.simulation import random_world, simulate
from treatwise.inference.structure import Structure


def test_a_run_of_hours_is_announced_before_it_starts():
    def interrupt(*_):
        raise InterruptedError

    cohort = simulate(random_world(seed=0), 50, 4, seed=0).cohort
    settings = {"thin": 1_000_000, "cores": 1, "rng": np.random.default_rng(0)}
    with pytest.warns(UserWarning, match="Sampling may take"), pytest.raises(InterruptedError):
        sample_model(cohort, Structure(), Prior(), interrupt, **settings)
