"""One patient's page: the advice, how sure it is, and the record and futures behind it."""

import hashlib
import re
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from treatwise.reports import patient_plots
from treatwise.reports.numbers import number, places, span
from treatwise.reports.page import Section, page
from treatwise.reports.terms import short_of_clear
from treatwise.robust.policy import standing
from treatwise.studies.ranking import CLEAR
from treatwise.studies.uncertainty import SOURCES

if TYPE_CHECKING:
    from treatwise.studies.outlook import Outlook
    from treatwise.studies.verdict import Verdict


def patient_page(outlook: "Outlook", verdict: "Verdict", *, classes_are_real: bool) -> str:
    """One self-contained HTML page. `verdict` is the study's, whose caveats bear on the patient."""
    terms, advice, record = patient_plots.terms_of(outlook), outlook.advice, outlook.record
    options, current = outlook.options, standing(record)[1][0]
    widths = options["upper"] - options["lower"]
    decimals = places(widths, 2) if widths.any() else places(options["mean"])
    table = pd.DataFrame(
        {
            "Expected (90% interval)": [
                f"{number(row.mean, decimals)} ({span(row.lower, row.upper, decimals)})"
                for row in options.itertuples()
            ],
            "Chance of best": options["prob_best"].map(short_of_clear) if len(options) > 1 else "–",
            "Outcomes behind it": options["support"],
        }
    ).rename_axis("Next treatment")
    verb = "start" if current < 0 else "switch to"
    if current >= 0 and record.treatments[current] == advice["treatment"]:
        verb = "continue"
    shared = {"terms": terms, "advice": advice, "verdict": verdict, "options": options}
    lead = shared | {
        "decimals": decimals,
        "prob_best": short_of_clear(advice["prob_best"]),
        "variance": outlook.variance[list(SOURCES)] / (outlook.variance["total"] or 1),
        "state": record.states[band] if (band := standing(record)[0][0]) >= 0 else None,
        "unseen": len(record.outcome) - 1 - max(int(record.last_visit[0]), 0),
    }
    past = [patient_plots.plot_history(outlook)]
    past += [patient_plots.plot_classes(outlook)] if classes_are_real else []
    past += [patient_plots.plot_belief(outlook)] if outlook.advisor.draws.hidden else []
    history = {"plots": past, "known": _covariates(outlook), "real": classes_are_real}
    choices = shared | {
        "table_": table,
        "barred": [terms.named(name) for name in terms.treatments if name not in options.index],
    }
    futures = {"plots": [patient_plots.plot_fans(outlook), patient_plots.plot_course(outlook)]}
    doubt = ", but it is not clearly best" if advice["prob_best"] < CLEAR else ""
    headline = f"The advice is to {verb} {terms.named(advice['treatment'])}{doubt}."
    return page(
        f"Patient {outlook.patient}",
        Section(headline, "patient_lead.html", lead),
        [
            Section("The choices now", "patient_choices.html", choices),
            Section("What the record shows", "patient_history.html", history),
            Section("What may follow", "figures.html", futures),
        ],
        subtitle=terms.study.report.title or f"From the study of {outlook.advisor.account.source}",
    )


def page_name(patient: str) -> str:
    """A file name that is safe anywhere, and that differs even where case is ignored."""
    plain = re.sub(r"[^A-Za-z0-9_-]+", "_", patient)[:60]
    if plain.lower() != patient:
        plain += "." + hashlib.sha256(patient.encode()).hexdigest()[:8]
    return f"patient-{plain}.html"


def _covariates(outlook: "Outlook") -> dict[str, str]:
    known, schema = outlook.record.covariates, outlook.record.covariates.schema
    numeric = zip(schema.numeric, known.numeric[0], strict=True)
    categorical = zip(schema.categorical.items(), known.categorical[0], strict=True)
    return {name: "not known" if np.isnan(value) else f"{value:g}" for name, value in numeric} | {
        name: (*levels, "not known")[level] for (name, levels), level in categorical
    }
