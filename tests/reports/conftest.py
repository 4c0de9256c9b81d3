import json

import pytest

import treatwise as tw
from treatwise.studies.demos import clinic_visits

TREATMENTS = {
    "medication": "<script>alert(1)</script>",
    "therapy": "$x_$",
    "usual care": "_usual care, with a visit from the community nurse & a leaflet (0.12345)",
}
STATES = ["<i>well</i>", "$\\mild$", "重度"]
STUDY = f"""
[data]
file = "visits.csv"
patient = "patient"
time = "month"
time_unit = "month"
outcome = "phq9"
treatment = "treatment"
randomised = true
covariates = ["age", "anxiety"]

[states]
names = {json.dumps(STATES)}
cuts = [5, 15]

[model]
classes = 2
draws = 150
cores = 1

[decision]
horizon = 6
steps_per_year = 12
utility = [0.85, 0.65, 0.4]
utility_se = [0.03, 0.05, 0.05]
cost = {{ "$x_$" = 70, "<script>alert(1)</script>" = 40 }}
cost_se = {{ "$x_$" = 20 }}
willingness_to_pay = 6000
currency = "$"
discount = 0.035
adaptive = true

[report]
title = "<img src=x onerror=alert(2)>"
"""


@pytest.fixture(scope="session")
def awkward_visits():
    """The simulated clinic, under labels that HTML and mathtext would take for their own."""
    visits = clinic_visits(300)
    return visits.assign(
        treatment=visits["treatment"].map(TREATMENTS),
        patient="secret/" + visits["patient"].astype(str),
    )


@pytest.fixture(scope="session")
def awkward_study(awkward_visits, tmp_path_factory):
    folder = tmp_path_factory.mktemp("awkward")
    awkward_visits.to_csv(folder / "visits.csv", index=False)
    (folder / "study.toml").write_text(STUDY, "utf-8")
    return folder / "study.toml"


@pytest.fixture(scope="session")
def awkward(awkward_study):
    return tw.analyze(awkward_study, quiet=True)
