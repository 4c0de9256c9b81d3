"""The whole analysis in simulated worlds whose moves change over follow-up."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from treatwise.core.arrays import normalised
from treatwise.core.simulation import simulate
from treatwise.studies.calibration import judged
from treatwise.studies.calibration_worlds import N_VISITS, SHARES, SWITCHING, alike
from treatwise.studies.runner import SimulationStudy


def early_gains(size, rng):
    """Two classes, in which everyone improves more readily for the first two steps."""
    world = alike(rng)
    early = normalised(world.transition * np.exp(-rng.uniform(0.3, 1) * np.arange(3)))
    rows = np.stack([early, world.transition], axis=2)
    world = replace(world, breaks=(2,), period_transition=rows)
    return world, simulate(
        world, size, N_VISITS, shares=SHARES, switching=SWITCHING, seed=rng
    ).cohort


@pytest.mark.slow
def test_periods_keep_ranges_and_percentiles_honest():
    quickly = partial(judged, classes=2, chains=2, draws=250)
    methods = {"periods": quickly, "constant": partial(quickly, breaks=[])}
    rows = SimulationStudy({"early gains": early_gains}, [200, 1000], methods, replicates=60).run()
    rows["found"] = rows["periods"] > 1
    means = rows.groupby(["method", "size"])[["found", "coverage", "advised_short"]].mean()
    print(means)
    assert means.loc["periods"].coverage.between(0.77, 0.83).all()
    assert means.found["periods", 1000] > 0.9
    assert means.advised_short["periods", 1000] <= 0.2 < means.advised_short["constant", 1000]
