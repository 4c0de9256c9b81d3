"""The pages hold up for studies of every shape."""

import re

import pytest

import treatwise as tw
from treatwise.core.study import Study
from treatwise.studies.demos import clinic_visits

VISITS = clinic_visits(120).query("month <= 5")
PRICED = {"cost": {"therapy": 70}, "willingness_to_pay": 20_000}
SHAPES = {
    "one treatment": ({"data": {"treatment": None}}, "No choice to make"),
    "one step": ({"decision": {"horizon": 1, **PRICED}}, "Acceptability curves"),
    "hidden": ({"model": {"hidden": True, "classes": 2}}, "What a visit shows"),
    "mixed": (
        {"model": {"membership": "mixed", "classes": 2, "sampler": "gibbs", "cores": 1}},
        "Membership is mixed",
    ),
    "observed reward": (
        {"data": {"reward": "days well"}, "decision": {"utility": None}},
        "The total of days well",
    ),
    "derived": ({"derived": {"new": {"base": "therapy", "factor": 0.5}}}, "“new” has no records"),
    "one allowed": (
        {"decision": {"forbidden": dict.fromkeys(["therapy", "medication"], ("mild", "severe"))}},
        "cannot lead",
    ),
}


# Mixed membership has a sampler of its own to compile.
@pytest.mark.parametrize(
    "shape",
    [pytest.param(name, marks=[pytest.mark.slow] if name == "mixed" else []) for name in SHAPES],
)
def test_pages_say_what_is_special_about_a_study(shape, tmp_path):
    VISITS.assign(**{"days well": 30 - VISITS["phq9"]}).to_csv(tmp_path / "visits.csv", index=False)
    columns = {"patient": "patient", "time": "month", "outcome": "phq9", "treatment": "treatment"}
    settings = {
        "data": {"file": "visits.csv", **columns},
        "states": {"names": ["remission", "mild", "severe"], "cuts": [5, 15]},
        "model": {"classes": 1, "sampler": "em", "draws": 100},
        "decision": {"horizon": 4, "steps_per_year": 12, "utility": [0.85, 0.65, 0.4]},
    }
    changes, expected = SHAPES[shape]
    for section, keys in changes.items():
        settings[section] = settings.get(section, {}) | keys
    analysis = tw.analyze(Study.checked(settings | {"folder": tmp_path}), quiet=True)
    assert expected in analysis.report
    for page in (analysis.report, tw.outlook(analysis, analysis.cohort[0].until(1)).report):
        assert not re.search(r"\b(nan|inf|None|np\.\w+)\b(?!\.)", re.sub(r"<[^>]+>", " ", page))
