"""Keeping trajectory subtypes out of the baseline covariates.

A subtype sums up a patient's later scores. As a covariate it would let a model see the outcomes
that it is asked to predict, and every held-out check would approve.
"""

import re

from treatwise.core.errors import InputError
from treatwise.core.labels import quoted
from treatwise.core.tables import Table

SUBTYPE_PREFIX = "trajectory-"
_RESULT_COLUMNS = r"subtype|shape|confidence|visits|share_\d+"


def refuse_subtypes(table: Table, column: str) -> None:
    """Refuse a column of subtypes, under any name, and the columns that are written beside one."""
    cells = table.columns[column]
    labelled = not cells.is_numeric and cells.text.str.fullmatch(rf"{SUBTYPE_PREFIX}\d+").any()
    beside = {"subtype", "share_1"} <= set(table.header) and re.fullmatch(_RESULT_COLUMNS, column)
    if labelled or beside:
        raise InputError(
            f"{table.name}: column {quoted(column)} comes from trajectory subtypes, which are "
            "learned from later visits, so it is not known at baseline. Take it out of "
            '`covariates`. To start the fit from subtypes, set `subtypes = "FOLDER"` under [model].'
        )
