"""The report of an analysis: the verdict first, and then all that a reviewer will ask."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from treatwise.reports import decision_sections as deciding
from treatwise.reports import evidence_sections as evidence
from treatwise.reports import model_sections as modelling
from treatwise.reports.checks_section import checks_section
from treatwise.reports.numbers import counted
from treatwise.reports.page import Section, page

if TYPE_CHECKING:
    from treatwise.studies.analysis import Analysis

SECTIONS: list[Callable[["Analysis"], Section | None]] = [
    evidence.question,
    deciding.strategies,
    deciding.policy,
    modelling.transitions,
    deciding.outcomes,
    deciding.economics,
    evidence.data_flow,
    evidence.causes,
    modelling.classes,
    checks_section,
    modelling.computation,
    evidence.patients,
]
"""In the order of the page. A section that does not apply to a study returns None."""


def analysis_page(analysis: "Analysis") -> str:
    """One self-contained HTML page. It holds no patient's row unless the study asks."""
    study = analysis.study
    design = "randomised" if study.data.randomised else "not marked as randomised"
    sizes = [
        counted(len(analysis.cohort), "patient"),
        counted(len(analysis.draws.treatments), "treatment"),
    ]
    return page(
        study.report.title or f"Analysis of {analysis.account.source}",
        deciding.verdict(analysis),
        [section for make in SECTIONS if (section := make(analysis))],
        subtitle=" · ".join([*sizes, design]),
    )
