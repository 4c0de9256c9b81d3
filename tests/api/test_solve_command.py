import json
import subprocess
import sys

import pytest

from treatwise.cli import main

MODEL = """discount: 0.5 values: cost states: 2 actions: cheap dear observations: 1
T: * identity O: * uniform
R: cheap : * : * : * 1
R: dear : * : * : * 2
"""


@pytest.fixture
def path(tmp_path):
    (tmp_path / "m.pomdp").write_text(MODEL)
    return tmp_path / "m.pomdp"


@pytest.mark.parametrize("method", ["point", "exact"])
@pytest.mark.parametrize(("horizon", "value"), [(["--horizon", "2"], -1.5), ([], -2)])
def test_json_gives_minus_the_least_cost(path, capsys, method, horizon, value):
    assert main(["solve", str(path), *horizon, "--method", method, "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["value"], result["upper"]) == pytest.approx((value, value), abs=1e-5)
    assert (result["vectors"], result["first_action"]) == (1, "cheap")
    assert result["seconds"] > 0


def test_the_policy_is_written_but_never_over_a_strangers_file(path, capsys):
    command = ["solve", str(path), "--out", str(path.with_name("plan"))]
    assert main(command) == 0
    assert path.with_name("plan.pg").read_text().split() == ["0", "0", "0"]
    path.with_name("plan.alpha").write_text("mine")
    assert main(command) == 2
    assert path.with_name("plan.alpha").read_text() == "mine"


def test_a_faulty_model_exits_with_its_line(path, capsys):
    path.write_text(MODEL.replace("R: dear", "R: deer"))
    assert main(["solve", str(path)]) == 2
    assert "m.pomdp, line 4" in capsys.readouterr().err


def test_a_fresh_process_loads_no_fitting_library_and_compiles_before_the_clock_starts():
    script = """
import sys
from treatwise import solve_command
from treatwise.robust import kernels, pruning
solve_command.compile_kernels("exact", time_limit=True)
assert kernels.sawtooth_backup.signatures and kernels.advance.signatures
assert pruning._lark.signatures
assert not {"pymc", "pandas"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
