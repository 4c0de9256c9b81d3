import csv
import errno
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from treatwise.core.errors import InputError
from treatwise.core.tables import read_table
from treatwise.core.writing import finish_writing, write_csv, writing_file, writing_folder

NAMES = ["a.txt", "b.txt", "c.txt"]
KILLED_AT_A_RENAME = """
import os, pathlib, sys
from treatwise.core.writing import writing_folder

folder, renames_left = sys.argv[1], [int(sys.argv[2])]
def or_die(rename):
    def counted(*paths):
        renames_left[0] -= 1
        return rename(*paths) if renames_left[0] >= 0 else os._exit(9)
    return counted
os.rename, os.replace = or_die(os.rename), or_die(os.replace)
with writing_folder(folder) as draft:
    for name in ("a.txt", "b.txt", "c.txt"):
        (draft / name).write_text("new")
"""


def write(folder, text, names=NAMES, failure=None):
    with writing_folder(folder, NAMES) as draft:
        for name in names:
            (draft / name).write_text(text)
        if failure:
            raise failure


def contents(folder):
    return [file.read_text() for file in sorted(folder.glob("*.txt"))]


@pytest.mark.parametrize(
    ("failure", "raised"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "Disk full"), InputError)],
)
def test_a_failed_write_leaves_what_was_there(tmp_path, failure, raised):
    with pytest.raises(raised):
        write(tmp_path / "new" / "out", "new", failure=failure)
    assert not list(tmp_path.iterdir())
    write(tmp_path, "old")
    with pytest.raises(raised):
        write(tmp_path, "new", failure=failure)
    assert contents(tmp_path) == ["old"] * 3


@pytest.mark.parametrize("renames", range(7))
def test_a_kill_at_any_moment_leaves_one_whole_set_that_can_be_replaced(tmp_path, renames):
    write(tmp_path, "old")
    killed = subprocess.run([sys.executable, "-c", KILLED_AT_A_RENAME, tmp_path, str(renames)])
    assert killed.returncode == 9
    finish_writing(tmp_path)
    assert contents(tmp_path) in (["old"] * 3, ["new"] * 3)
    write(tmp_path, "newer")
    assert contents(tmp_path) == ["newer"] * 3


@pytest.mark.parametrize("was_ours", [False, True])
def test_a_file_that_the_user_wrote_or_edited_is_never_replaced(tmp_path, was_ours):
    if was_ours:
        write(tmp_path, "old")
    (tmp_path / "b.txt").write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(InputError, match="did not write it"):
        write(tmp_path, "new")
    with pytest.raises(InputError, match="did not write it"), writing_file(tmp_path / "b.txt"):
        pass
    assert contents(tmp_path) == before


def test_an_old_result_that_is_not_written_again_is_removed(tmp_path):
    write(tmp_path, "old")
    (tmp_path / "notes.txt").write_text("mine")
    write(tmp_path, "new", names=["a.txt"])
    assert contents(tmp_path) == ["new", "mine"]


def test_a_file_cannot_stand_in_for_the_folder(tmp_path):
    (tmp_path / "out").write_text("mine")
    with pytest.raises(InputError, match="is a file"):
        write(tmp_path / "out", "new")


def test_labels_stay_text_in_a_spreadsheet_and_read_back_unchanged(tmp_path):
    labels = ["=1+1", "+2", "-dose", "@home", 'a "b", c', "é"]
    frame = pd.DataFrame({"=who": labels, "arm": pd.Categorical(labels), "gain": -np.arange(6.0)})
    write_csv(frame, tmp_path / "out.csv")
    with open(tmp_path / "out.csv", encoding="utf-8-sig", newline="") as file:
        rows = list(csv.reader(file))
    assert not any(cell.startswith(tuple("=+-@")) for row in rows for cell in row[:2])
    assert [float(row[2]) for row in rows[1:]] == frame["gain"].tolist()
    found = read_table(tmp_path / "out.csv", ["=who"]).labels("=who")
    assert list(found.names[found.codes]) == labels
