"""Sphinx settings. `make docs` builds from the repository's root, to take in `notebooks/` too."""

import re
from typing import Any

from sphinx.application import Sphinx

import treatwise

project = "treatwise"
release = treatwise.__version__

extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
root_doc = "docs/index"
include_patterns = ["docs/**.md", "notebooks/*.md"]
exclude_patterns = [".*", "build", "docs/_build"]

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3

nb_execution_mode = "cache"
nb_execution_in_temp = True
nb_execution_raise_on_error = True
nb_execution_show_tb = True
nb_execution_timeout = 600
nb_merge_streams = True

default_role = "code"
autodoc_default_options = {"members": True}
autodoc_member_order = "bysource"
autodoc_typehints = "description"
autodoc_typehints_description_target = "documented_params"
python_use_unqualified_type_names = True
toc_object_entries_show_parents = "hide"
napoleon_google_docstring = False
napoleon_use_ivar = True

html_theme = "furo"
html_title = "treatwise"
html_show_copyright = False

ALIGNED = re.compile(r"^(\S.*?)(?: {2,}|\n +)", re.MULTILINE)


def list_aligned_names(
    app: Sphinx, what: str, name: str, obj: Any, options: Any, lines: list[str]
) -> None:
    """Docstrings describe names in two aligned columns, which reST would run together."""
    rules = [place for place, line in enumerate(lines) if line.startswith("---")]
    end = rules[0] - 1 if rules else len(lines)
    text = ALIGNED.sub(r"* **\1** -- ", "\n".join(lines[:end]))
    lines[:end] = re.sub(r"(?m)^ +", "  ", text).split("\n")


def setup(app: Sphinx) -> None:
    # Before Napoleon, which takes over from the first underlined heading.
    app.connect("autodoc-process-docstring", list_aligned_names, priority=400)
