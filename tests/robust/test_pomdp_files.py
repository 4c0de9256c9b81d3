import csv
import itertools
import tracemalloc
from contextlib import suppress

import numpy as np
import pytest

from treatwise.core.errors import InputError
from treatwise.robust import pomdp_reader
from treatwise.robust.pomdp import Pomdp
from treatwise.robust.pomdp_reader import parse_pomdp, read_pomdp
from treatwise.robust.pomdp_writer import write_policy, write_pomdp
from treatwise.robust.solving import solve

HEAD = "discount: 0.9\nvalues: reward\nstates: well ill\nactions: wait treat\nobservations: 2\n"
BODY = "T: * identity\nO: * uniform\n"
EVERY_FORM = """
# Keywords in any order, and lines broken anywhere.
values : cost   observations: low high-1
actions: 2 states:
  a b_2 low discount: 5e-1
start exclude: 1
T:* uniform  T:0 identity
T: 1 : a reset
T: 1 : b_2 0.25 0.75 0.
T: 1 : 2 : * 0  T: 1 : low : a 1.
O: * 1 0  0 1  0.5 0.5
O: 1 : a uniform
O: 0 : b_2 : low 0.1   O: 0 : b_2 : high-1 +9E-1
R: * : * : * : * 7
R: 0 : a   0 1  2 3  4 5
R: 1 : a : low - 2 -4
R: 1 : low : a : high-1 1e1
"""


def assert_same_arrays(model, other):
    for name in ("transition", "emission", "reward", "start", "discount"):
        np.testing.assert_allclose(getattr(other, name), getattr(model, name), rtol=1e-14)


def test_every_form_of_statement():
    model = parse_pomdp(EVERY_FORM)
    assert (model.states, model.treatments) == (("a", "b_2", "low"), ("0", "1"))
    assert model.discount == 0.5
    assert model.start.tolist() == [0.5, 0, 0.5]
    assert model.transition[0].tolist() == np.eye(3).tolist()
    assert model.transition[1].tolist() == [[0.5, 0, 0.5], [0.25, 0.75, 0], [1, 0, 0]]
    assert model.emission[0].tolist() == [[1, 0], [0.1, 0.9], [0.5, 0.5]]
    assert model.emission[1].tolist() == [[0.5, 0.5], [0, 1], [0.5, 0.5]]
    # The zero in the matrix replaces the earlier 7.
    assert -model.reward == pytest.approx(np.array([[0, 7, 7], [2, 7, 8.5]]))


@pytest.mark.parametrize(
    ("start", "belief"),
    [
        ("", [0.5, 0.5]),
        ("start: uniform", [0.5, 0.5]),
        ("start: ill", [0, 1]),
        ("start: 0.25 0.75", [0.25, 0.75]),
        ("start include: 0 well", [1, 0]),
        ("start exclude: well", [0, 1]),
    ],
)
def test_start_beliefs(start, belief):
    assert parse_pomdp(f"{HEAD}{start}\n{BODY}").start.tolist() == belief


def test_rewards_built_in_blocks_equal_the_full_table(monkeypatch):
    whole = parse_pomdp(EVERY_FORM)
    monkeypatch.setattr(pomdp_reader, "_REWARD_BLOCK", 1)
    assert_same_arrays(whole, parse_pomdp(EVERY_FORM))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "line 1: expected `discount:` and `values:`.*the file ends"),
        (HEAD.replace("discount: 0.9", "") + BODY, "line 6: expected `discount:` first"),
        (HEAD.replace("0.9", "1.5"), "line 1: .*from 0 to 1"),
        (HEAD.replace("0.9", ".9"), "line 1: .*Write 0.9"),
        (HEAD.replace("reward", "rewards"), "line 2: expected `reward` or `cost`"),
        (HEAD.replace("well", "ill"), "line 3: two states are named 'ill'"),
        (HEAD.replace("treat", "reset"), "line 4: .*not a keyword"),
        (HEAD.replace("2", "0"), "line 5: .*how many"),
        ("states: 2\n" + HEAD, "line 4: `states` is given twice"),
        (HEAD + "start: 0\n" + BODY, "line 6: .*start include"),
        (HEAD + "start: well ill\n" + BODY, "line 6: .*takes one state"),
        (HEAD + "start: 0.5 0.4\n" + BODY, "line 6: .*sum to 0.9,"),
        (HEAD + "start exclude: 0 1\n" + BODY, "line 6: .*no state"),
        (HEAD + BODY + "start: uniform", "line 8: .*before any"),
        (HEAD + BODY + "T: wait : sick : * 0", r"line 8: .*states \(well, ill\).*'sick'"),
        (HEAD + BODY + "T: 2 uniform", "line 8: .*2 actions"),
        (HEAD + BODY + "T: wait\n1 0\n0\nO: * uniform", "line 9: expected 2 x 2 .*found 3"),
        (HEAD + BODY + "T: wait : ill 0 1 0", "line 8: 0 is one number more"),
        (HEAD + BODY + "T: wait : ill -0.5 1.5", "line 8: .*from 0 to 1"),
        (HEAD + BODY + "\nT: treat : ill : 0 0.2\nR: 0:0:0:0 1", "line 9: .*treat : ill.*1.2"),
        (HEAD + BODY + "O: wait identity", "line 8: .*'identity'"),
        (HEAD + BODY + "T: wait reset", "line 8: .*'reset'"),
        (HEAD + BODY + "R: wait 1", "line 8: expected `:`"),
        (HEAD + BODY + "R: * : * : * : * nan", "line 8: expected a reward"),
        (HEAD + BODY + "R: * : * : * : * 1e999", "line 8: .*too large"),
        (HEAD + "T: * identity", "`O: wait : well` is never given"),
    ],
)
def test_errors_name_their_line(text, message):
    with pytest.raises(InputError, match=message):
        parse_pomdp(text)


@pytest.mark.parametrize("states", [1_000_000_000, 9_000, 10**90])
def test_a_huge_model_is_refused_before_any_memory_is_set_aside(states):
    tracemalloc.start()
    with pytest.raises(InputError, match="the limit is"):
        parse_pomdp(HEAD.replace("well ill", str(states)) + BODY)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5e6


def test_endless_overwriting_is_refused():
    text = HEAD.replace("well ill", "1000") + BODY + "R: * : * : 0 : 0 1\n"
    with pytest.raises(InputError, match="assignments"):
        parse_pomdp(text + "R: * : * : * : * 1\n" * 1000)


def test_mangled_files_load_or_are_refused():
    rng = np.random.default_rng(0)
    words = EVERY_FORM.replace(":", " : ").replace("\n", " \n ").split(" ")
    odd = ["1e400", "1e308", "9" * 5000, "-", "٣", "²", "\0", "é", "*", "nan", "0x1", "1_0", ""]
    loaded = 0
    for _ in range(3000):
        mangled = list(words)
        for at in rng.integers(len(words), size=rng.integers(1, 4)):
            pool = odd if rng.random() < 0.3 else words
            mangled[at : at + rng.integers(3)] = [pool[rng.integers(len(pool))]]
        text = " ".join(mangled)
        with suppress(InputError):
            model = parse_pomdp(text[: rng.integers(len(text))] if rng.random() < 0.1 else text)
            assert np.allclose(model.transition.sum(axis=-1), 1, atol=1e-4)
            loaded += 1
    assert 20 < loaded < 2000


def test_missing_and_binary_files_are_refused(tmp_path):
    with pytest.raises(InputError, match="no file"):
        read_pomdp(tmp_path / "absent.pomdp")
    (tmp_path / "noise.pomdp").write_bytes(np.random.default_rng(0).bytes(2000))
    with pytest.raises(InputError):
        read_pomdp(tmp_path / "noise.pomdp")


def test_names_that_the_format_forbids_do_not_spoil_the_file(tmp_path):
    model = Pomdp.from_arrays(
        [np.eye(2)], np.eye(2), [[1e-20, -3]], states=["très\nmal", "T"], treatments=["drug A"]
    )
    write_pomdp(model, tmp_path / "m.pomdp")
    assert_same_arrays(model, read_pomdp(tmp_path / "m.pomdp"))


def test_a_terminal_reward_is_not_silently_left_out(tmp_path):
    model = Pomdp.from_arrays([np.eye(2)], np.eye(2), 0, terminal=[1, 0])
    with pytest.raises(InputError, match="terminal"):
        write_pomdp(model, tmp_path / "m.pomdp")


@pytest.mark.parametrize("horizon", [4, None])
def test_the_written_graph_earns_the_written_vectors(tmp_path, horizon):
    rng = np.random.default_rng(1)
    transition, emission = rng.dirichlet([0.3] * 3, (2, 3)), rng.dirichlet([0.3] * 3, (2, 3))
    emission[0] = [[0.9, 0.1, 0], [0.2, 0.8, 0], [0.5, 0.5, 0]]
    model = Pomdp.from_arrays(transition, emission, [[1, 0, 0], [0, 0.9, 0.3]], discount=0.5)
    write_policy(solve(model, horizon, method="exact"), model, tmp_path / "plan.1")

    rows = [line.split() for line in (tmp_path / "plan.1.pg").read_text().splitlines()]
    assert [int(row[0]) for row in rows] == list(range(len(rows)))
    assert all(row[-1] == "-" for row in rows if row[1] == "0")
    values = np.zeros((len(rows), 3))
    for _, (node, action, *links) in itertools.product(range(60), rows):
        after = np.array([np.zeros(3) if link == "-" else values[int(link)] for link in links])
        a = int(action)
        values[int(node)] = model.reward[a] + 0.5 * transition[a] @ (emission[a] * after.T).sum(1)
    blocks = (tmp_path / "plan.1.alpha").read_text().strip().split("\n\n")
    assert len(blocks) > 1
    for node, block in enumerate(blocks):
        action, *vector = block.split()
        assert action == rows[node][1]
        assert np.array(vector, float) == pytest.approx(values[node])


def test_every_public_model_has_its_reference_value_and_survives_the_writer(shared, tmp_path):
    with (shared / "pomdp" / "reference.tsv").open() as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    assert len(rows) >= 56
    for row in rows:
        model = read_pomdp(shared / "pomdp" / "models" / row["model"])
        value = solve(model, int(row["horizon"]), method="exact").value()
        assert value == pytest.approx(float(row["value"]), rel=1e-6, abs=1e-6), row["model"]
        write_pomdp(model, tmp_path / row["model"])
        again = read_pomdp(tmp_path / row["model"])
        assert_same_arrays(model, again)
        assert again.states == model.states
        assert (again.treatments, again.observations) == (model.treatments, model.observations)
