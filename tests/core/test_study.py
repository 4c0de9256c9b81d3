import copy
import random
import re
import tomllib

import pytest

from treatwise.core.errors import InputError
from treatwise.core.study import Study, read_study

STUDY = """
[data]
file = "visits.csv"
patient = "id"
time = "day"
outcome = "hamd"
treatment = "arm"
covariates = ["sex", "age"]
schedule = [0, 7, 21]
missing = { hamd = [99] }

[states]
names = ["rémission", 2, "severe"]
cuts = [8, 17]

[model]
classes = 2

[model.prior]
pseudo_counts = { drug = [[1, 1, 0], [1, 1, 1], [0, 1, 1]] }
impossible = [["rémission", "severe"]]

[decision]
horizon = 6
steps_per_year = 52
utility = [0.85, 0.65, 0.45]
utility_se = [0.02, 0.02, 0.02]
cost = { drug = 10, 0 = 0 }
willingness_to_pay = 50000
risk = "none"
forbidden = { drug = [2.0] }

[derived.stronger]
base = "drug"
factor = 0.8
"""


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "study.toml").write_text(text, encoding)
    return read_study(tmp_path / "study.toml")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_study_is_read_with_its_labels_as_text(tmp_path, encoding):
    study = read(tmp_path, STUDY, encoding)
    assert study.states.names == ("rémission", "2", "severe")
    assert study.decision.forbidden == {"drug": ("2",)}
    assert study.decision.risk is None
    assert study.rewards().cost == {"drug": 10, "0": 0}
    assert study.rewards().utility_se == (0.02, 0.02, 0.02)
    assert study.folder == tmp_path


def test_a_saved_study_comes_back_whole_and_without_its_folder(tmp_path):
    study = read(tmp_path, STUDY)
    assert Study.from_json(study.to_json()).model_dump() == study.model_dump()
    assert tmp_path.name not in study.to_json()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("horizon", "horizn", '[decision] "horizn" is not a known key. Did you mean "horizon"?'),
        ("classes = 2", "risk = 0.2", "It belongs under [decision]"),
        ("[states]", "[state]", 'Did you mean "states"?'),
        ("factor = 0.8", "", "[derived.stronger] `factor` is missing"),
        ("horizon = 6", "horizon = true", "should be a number, not true or false"),
        ("horizon = 6", "horizon = 1000000000", "the limit is 5,000"),
        ("classes = 2", "classes = 1000000000", "the limit is 50"),
        ("classes = 2", 'classes = "two"', 'should be "auto" or a whole number'),
        ("classes = 2", "hidden_states = 2", "need `hidden = true`"),
        ("[8, 17]", "[17, 8]", "`cuts` must rise"),
        ("[8, 17]", "[8]", "makes 2 bands, but `names` has 3"),
        ("[0.85, 0.65, 0.45]", "[0.85, nan, 0.45]", "finite"),
        ("[0.85, 0.65, 0.45]", "[0,85, 0,65, 0,45]", "one number for each of the 3 states"),
        ("steps_per_year = 52", "", "`steps_per_year` is missing"),
        ("willingness_to_pay = 50000", "", "`willingness_to_pay`"),
        ('risk = "none"', "risk = 10", "between 0 and 1"),
        ('"severe"]]', '"sever"]]', 'not a state. Did you mean "severe"?'),
        ("[0, 1, 1]]", "[0, 1]]", "3 rows of 3 numbers"),
        ('time = "day"', "", "A long table needs `patient` and `time`"),
        ('"sex", "age"', '"sex", "arm"', "already has another part"),
        ('"hamd"', "{ bdi.pre = 0, bdi.post = 1 }", "Quote a name that has a point"),
        ("horizon = 6", "horizon = six", "line 24"),
    ],
)
def test_a_fault_is_named_in_the_users_words(tmp_path, old, new, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read(tmp_path, STUDY.replace(old, new))


@pytest.mark.parametrize(
    ("recorded", "message"),
    [(["drugs", "0"], 'Did you mean "drugs"'), (["drug", "0", "stronger"], "already has records")],
)
def test_treatments_are_checked_against_the_data(tmp_path, recorded, message):
    study = read(tmp_path, STUDY)
    study.check_treatments(["drug", "0", "other"])
    with pytest.raises(InputError, match=message):
        study.check_treatments(recorded)


def test_no_value_under_any_key_gives_anything_but_a_study_or_an_input_error():
    odd = [0, -1, 2, 0.5, 1e308, 10**30, float("nan"), True, "", "x", "auto", "severe", [], {}]
    odd += [[1], ["x"], [[]], [[1, 2]], [["x", "y", "z"]], {"x": 1}, {"x": {}}, {"drug": []}]
    clean, accepted = tomllib.loads(STUDY), 0
    keys = Study.checked(clean).model_dump()
    paths = [(name,) for name in keys] + [(name, key) for name in keys for key in keys[name]]
    paths += [("model", "prior", key) for key in keys["model"]["prior"]]
    paths += [("derived", "stronger", key) for key in keys["derived"]["stronger"]]
    for *sections, key in paths:
        for value in odd:
            settings = section = copy.deepcopy(clean)
            for name in sections:
                section = section.setdefault(name, {})
            section[key] = value
            try:
                study = Study.checked(settings)
            except InputError:
                continue
            accepted += 1
            assert Study.from_json(study.to_json()) == study
    assert accepted > 50


def test_damaged_text_gives_a_study_or_an_input_error(tmp_path):
    rng, refused = random.Random(0), 0
    for _ in range(300):
        content = bytearray(STUDY.encode())
        place = rng.randrange(len(content))
        content[place : place + rng.randrange(4)] = rng.choices(b'[]{}"=.,-09e\n\0\xff', k=2)
        (tmp_path / "study.toml").write_bytes(content)
        try:
            read_study(tmp_path / "study.toml")
        except InputError:
            refused += 1
    assert 200 < refused < 300


@pytest.mark.parametrize(("utility", "dead"), [("0", ("severe",)), ("0.45", ())])
def test_only_an_absorbing_state_that_is_worth_nothing_is_death(tmp_path, utility, dead):
    text = STUDY.replace("impossible =", 'absorbing = ["severe"]\nimpossible =')
    assert read(tmp_path, text.replace("0.45", utility)).rewards().dead == dead


def test_a_factor_for_each_state_needs_the_states_that_were_named(tmp_path):
    text = STUDY.replace("classes = 2", "hidden = true\nhidden_states = 2")
    with pytest.raises(InputError, match="`factor` must be one number"):
        read(tmp_path, text.replace("factor = 0.8", "factor = [0.8, 0.8, 0.9]"))
