"""Results saved by each released format, of a simulated cohort. Never write them again."""

from pathlib import Path

import pandas as pd
import pytest

import treatwise as tw

FORMAT_1 = Path(__file__).with_name("format-1")


def test_format_1_opens_whole():
    results = tw.load(FORMAT_1)
    summary = results.summary()

    assert summary["format"] == 1
    assert results.verdict.text == summary["verdict"]["text"]
    assert results.idata.posterior["transition"].shape == (2, 60, 2, 2, 2, 2)
    for name, stated in summary["treatments"].items():
        assert results.values.sel(strategy=name).mean() == pytest.approx(stated["mean"])


def test_format_1_still_gives_the_advice_that_it_gave():
    advice = tw.load(FORMAT_1).recommend(FORMAT_1 / "new-patients.csv")
    saved = pd.read_csv(FORMAT_1 / "advice.csv", dtype={"patient": str})
    exact = ["patient", "treatment", "prob_best", "expected", "class_1", "class_2"]
    pd.testing.assert_frame_equal(advice[exact], saved[exact], check_dtype=False)
