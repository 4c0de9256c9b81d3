"""The parts of the report that say what was asked, and what the records can bear."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from treatwise.reports.numbers import number, percent, places
from treatwise.reports.page import Section
from treatwise.reports.terms import Terms
from treatwise.studies import description

if TYPE_CHECKING:
    from treatwise.studies.analysis import Analysis

FEW_OUTCOMES = 20
MOST_PATIENT_ROWS = 500
MOST_LEVELS = 12
MOST_STEPS = 30


def question(analysis: "Analysis") -> Section:
    cohort = analysis.cohort
    context = {
        "terms": Terms.of(analysis),
        "study": analysis.study,
        "rewards": analysis.rewards,
        "account": analysis.account,
        "states": cohort.states,
        "n_patients": len(cohort),
        "followed": int(cohort.last_visit.max()),
        "left": int(analysis.dropouts.sum()),
    }
    return Section("The question", "analysis_question.html", context)


def data_flow(analysis: "Analysis") -> Section:
    terms, cohort, account = Terms.of(analysis), analysis.cohort, analysis.account
    missed = description.missed_visits(cohort)
    totals = missed["treatment"]
    by_arm = pd.DataFrame(
        {
            "Planned visits": totals["planned"],
            "Missed": _shares(totals["missed"], totals["planned"]),
            "Patients who left early": totals["dropped_out"],
        }
    )
    flow = {
        "Rows read": account.rows_read,
        **{f"Dropped: {reason}": rows for reason, rows in account.dropped.items()},
        "Rows used": account.rows_used,
        "Patients": len(cohort),
        "Patients with an outcome after their start": int((cohort.last_visit > 0).sum()),
    }
    context = {
        "terms": terms,
        "flow": pd.DataFrame({"Number": flow}),
        "notes": account.notes,
        "baseline": _baseline(description.baseline(cohort)),
        "any_missed": bool(totals["missed"].any()),
        "by_arm": by_arm.rename_axis("Treatment"),
        "by_step": _missed(_in_periods(missed["step"]), terms.step.capitalize()),
        "by_state": _missed(missed["previous_state"], "State last seen"),
        "missed_state": analysis.study.states.missed_state is not None
        and analysis.study.states.missed,
    }
    return Section("The data", "analysis_data.html", context)


def causes(analysis: "Analysis") -> Section | None:
    terms, support = Terms.of(analysis), analysis.support
    if len(terms.treatments) < 2:
        return None
    shares = support.div(support.sum(axis=1), axis=0)
    seen = shares[support.sum(axis=1) >= FEW_OUTCOMES]
    varied = (seen.max() - seen.min()).idxmax() if len(seen) > 1 else None
    cells = [
        [
            f"{count:,} ({percent(share)})" + (" †" if count < FEW_OUTCOMES else "")
            for count, share in zip(*row, strict=True)
        ]
        for row in zip(support.to_numpy(), shares.to_numpy(), strict=True)
    ]
    behind = analysis.patients["support"].to_numpy()
    context = {
        "terms": terms,
        "study": analysis.study,
        "support": pd.DataFrame(cells, support.index.rename("State"), support.columns),
        "varied": varied,
        "shares": None if varied is None else seen[varied],
        "switchers": description.switchers(analysis.cohort),
        "few": FEW_OUTCOMES,
        "on_few": float(np.mean(behind < FEW_OUTCOMES)),
        "on_none": float(np.mean(behind == 0)),
    }
    return Section("Causal status and support", "analysis_causes.html", context)


def patients(analysis: "Analysis") -> Section | None:
    if not analysis.study.report.patients:
        return None
    advice = analysis.patients[:MOST_PATIENT_ROWS].set_index("patient")
    names = {
        "treatment": "Advice",
        "prob_best": "Chance it is best",
        "expected": "Expected",
        "outcome_low": "80% range from",
        "outcome_high": "to",
    }
    advice = advice.assign(prob_best=advice["prob_best"].map(percent))[list(names)]
    context = {
        "terms": Terms.of(analysis),
        "advice": advice.rename(columns=names).rename_axis("Patient"),
        "n_patients": len(analysis.cohort),
    }
    return Section("Advice for each patient", "analysis_patients.html", context)


def _baseline(table: pd.DataFrame) -> pd.DataFrame:
    sizes = table.iloc[0]
    rows = {"Patients": sizes.map("{:,.0f}".format)}
    for name, group in table.iloc[1:].groupby(level=0, sort=False):
        group = group.droplevel(0)
        if list(group.index[:2]) == ["mean", "sd"]:
            decimals = max(places(group[:2]), 0)
            rows[f"{name}, mean (SD)"] = [
                "–" if np.isnan(mean) else f"{number(mean, decimals)} ({number(sd, decimals)})"
                for mean, sd in group[:2].T.to_numpy()
            ]
            group = group[2:]
        elif len(group) > MOST_LEVELS and name != "First state":
            common = group.sum(axis=1).nlargest(MOST_LEVELS - 1).index
            rest = group.drop(common)
            group = group.drop(rest.index)
            group.loc[f"{len(rest)} others"] = rest.sum(min_count=1)
        rows |= {f"{name}: {level}": _shares(row, sizes) for level, row in group.iterrows()}
    return pd.DataFrame([list(row) for row in rows.values()], list(rows), table.columns)


def _in_periods(by_step: pd.DataFrame) -> pd.DataFrame:
    """Join neighbouring steps where there are too many to list."""
    steps = by_step.index.get_level_values("step")
    if steps.nunique() <= MOST_STEPS:
        return by_step
    length = -(-steps.max() // MOST_STEPS)
    periods = [f"{first} to {first + length - 1}" for first in (steps - 1) // length * length + 1]
    order = pd.Categorical(periods, dict.fromkeys(periods))
    return by_step.groupby([order, "treatment"], observed=True).sum()


def _missed(counts: pd.DataFrame, heading: str) -> pd.DataFrame:
    cells = pd.Series(_shares(counts["missed"], counts["planned"]), counts.index)
    return cells.unstack(fill_value="–").rename_axis(heading)


def _shares(counts: pd.Series, totals: pd.Series) -> list[str]:
    return [
        "–" if np.isnan(count) else f"{count:,.0f} ({percent(count / total)})"
        for count, total in zip(counts, totals, strict=True)
    ]
