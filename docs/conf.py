"""Sphinx settings. `make docs` builds from the repository's root, to take in `notebooks/` too."""

import re
from functools import cached_property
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
# scikit-learn adds a method to every estimator for each of these.
ROUTING = ("fit", "inverse_transform", "predict", "predict_proba", "score", "transform")
autodoc_default_options = {
    "members": True,
    "exclude-members": ", ".join(f"set_{method}_request" for method in ROUTING),
}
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
html_static_path = ["manual.css"]
html_css_files = ["manual.css"]

ALIGNED = re.compile(r"^(\S.*?)(?: {2,}|\n +)", re.MULTILINE)


def list_aligned_names(
    app: Sphinx, what: str, name: str, obj: Any, options: Any, lines: list[str]
) -> None:
    """Docstrings describe names in two aligned columns, which reST would run together."""
    rules = [place for place, line in enumerate(lines) if line.startswith("---")]
    end = rules[0] - 1 if rules else len(lines)
    text = ALIGNED.sub(r"* **\1** -- ", "\n".join(lines[:end]))
    lines[:end] = re.sub(r"(?m)^ +", "  ", text).split("\n")
    if what == "property" and lines[0]:
        # Napoleon reads whatever comes before a property's first colon as its type.
        lines[0] = f": {lines[0]}"


def keep_properties(
    app: Sphinx, what: str, name: str, obj: Any, skip: bool, options: Any
) -> bool | None:
    """A property whose name says it all has no docstring, but is listed all the same."""
    return False if isinstance(obj, property | cached_property) and name[0] != "_" else None


def setup(app: Sphinx) -> None:
    # Before Napoleon, which takes over from the first underlined heading.
    app.connect("autodoc-process-docstring", list_aligned_names, priority=400)
    app.connect("autodoc-skip-member", keep_properties)
