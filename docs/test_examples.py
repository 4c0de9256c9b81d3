"""Run the examples in the manual's pages, as a reader would. The build runs the notebooks."""

import re
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest

import treatwise as tw
from treatwise.cli import main

DOCS = Path(__file__).parent
PAGES = [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))]
BLOCK = re.compile(
    r"^(?:<!-- file: (?P<file>\S+) -->\n)?```(?P<language>\w+)\n(?P<text>.*?)^```", re.M | re.S
)


def blocks(page, language=None):
    found = BLOCK.finditer(page.read_text("utf-8"))
    return [block for block in found if language in (None, block["language"])]


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    """The files that the index promises to the examples."""
    folder = tmp_path_factory.mktemp("clinic")
    assert main(["demo", "--out", str(folder / "results")]) == 0
    for name in ("visits.csv", "study.toml"):
        shutil.copy(folder / "results" / name, folder)
    (patients,) = blocks(DOCS / "tutorial.md", "none")
    (folder / patients["file"]).write_text(patients["text"], "utf-8")
    return folder


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name
)
def test_a_pages_python_runs_from_top_to_bottom(page, clinic, tmp_path, monkeypatch):
    shutil.copytree(clinic, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for block in blocks(page, "python"):
        # Blank lines in front make a traceback name the page's own line.
        above = "\n" * block.string.count("\n", 0, block.start("text"))
        exec(compile(above + block["text"], str(page), "exec"), names)


def test_the_tutorial_leads_from_an_empty_folder_to_advice(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for block in blocks(DOCS / "tutorial.md"):
        if block["file"]:
            Path(block["file"]).write_text(block["text"], "utf-8")
        elif block["language"] == "sh":
            for command in block["text"].splitlines():
                assert main(shlex.split(command.removeprefix("treatwise "))) == 0
        elif block["language"] == "text":
            assert block["text"].strip() in capsys.readouterr().out
    assert tw.load("results").verdict.personalise
    advice = pd.read_csv("advice.csv", index_col="patient")["treatment"]
    assert advice.to_dict() == {"A": "medication", "B": "therapy", "C": "therapy"}


def test_the_reference_lists_every_public_name():
    listed = re.findall(r"^\.\. auto\w+:: (\w+)$", (DOCS / "reference.md").read_text("utf-8"), re.M)
    assert sorted(listed) == tw.__all__
