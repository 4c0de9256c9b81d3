"""The page on the curves of irregular scores, their subtypes, and how two scores relate."""

import numpy as np
import pandas as pd

from treatwise.inference.changes import SHORT_TERM, Association
from treatwise.reports import style, subtypes_words
from treatwise.reports import subtypes_figures as figures
from treatwise.reports import subtypes_pair_figures as pair_figures
from treatwise.reports.numbers import counted, listed, number, percent, span
from treatwise.reports.page import Section, page
from treatwise.studies.subtypes import Exploration, Grouping
from treatwise.studies.subtypes_pairs import OppositeChanges

METHODS = {"autoencoder": "k-means on activations", "baseline": "k-means on the curves (baseline)"}


def subtypes_page(found: Exploration, *, patient_rows: bool = False) -> str:
    """The whole page. Only with `patient_rows` does it show, and name, single patients."""
    names = found.settings.score
    lead = Section(
        subtypes_words.headline(found),
        "subtypes_lead.html",
        {
            "lede": subtypes_words.on_subtypes(found),
            "lead": subtypes_words.on_lead(found),
            "cautions": subtypes_words.cautions(found),
            "plots": [figures.plot_subtypes(found, name) for name in found.smoothers],
            "skipped": found.skipped,
        },
    )
    sections = []
    if found.grouping:
        sections.append(_subtypes(found, found.grouping))
    if found.lags:
        plots = (
            pair_figures.plot_lead,
            pair_figures.plot_cross_correlation,
            pair_figures.plot_peaks,
        )
        values = {"plots": [plot(found.lags, names) for plot in plots], "lags": found.lags}
        sections.append(Section("Does one score lead the other?", "subtypes_lags.html", values))
    if any(any(terms.values()) for terms in (found.joint_changes, *found.early_and_late.values())):
        sections.append(_changes(found))
    if found.opposites:
        sections.append(_opposites(found.opposites, names))
    sections.append(_curves(found, patient_rows))
    subtitle = f"{found.account.source}, {counted(found.account.patients, 'patient')}"
    return page(f"Trajectories of {listed(names)}", lead, sections, subtitle=subtitle)


def _subtypes(found: Exploration, grouping: Grouping) -> Section:
    model, stability = grouping.model, grouping.stability
    validation = model.subtypes.validation_
    errors = validation.pivot(index="n_hidden", columns="decay", values="error")
    values = {
        "counts": figures.plot_counts(found),
        "embedding": figures.plot_embedding(found),
        "patterns": figures.plot_patterns(found),
        "validation": errors.rename(columns="λ = {:g}".format).rename_axis("Patterns"),
        "network": model.subtypes.autoencoder_,
        "sample": len(model.subtypes.sample_),
        "tests": _tests(grouping.tests),
        "stability": stability,
    }
    if stability:
        sizes = np.bincount(found.labels, minlength=found.n_subtypes)
        by_subtype, by_method = stability.by_subtype, stability.by_method
        columns = {
            "Shape": model.descriptions,
            "Patients": sizes,
            "Share": [percent(size / sizes.sum()) for size in sizes],
            "Stability: resampling": [number(value, 2) for value in by_subtype.resampling],
            "Stability: smoothing": [percent(value) for value in by_subtype.smoothing],
            "Overlap with baseline": [number(value, 2) for value in by_subtype.baseline],
        }
        values["subtypes"] = pd.DataFrame(columns, pd.Index(model.labels, name="Subtype"))
        values["colours"] = style.colours(model.labels)
        values["methods"] = pd.DataFrame(
            {
                "Would choose": by_method["count"],
                "Silhouette among the curves": [number(value, 2) for value in by_method.silhouette],
                "Stability: resampling": [number(value, 2) for value in by_method.resampling],
                "Stability: smoothing": by_method.smoothing.map(percent),
            }
        ).rename(index=METHODS)
    return Section("The evidence on subtypes", "subtypes_groups.html", values)


def _changes(found: Exploration) -> Section:
    names = found.settings.score
    joint = {_term(steps): pairs for steps, pairs in found.joint_changes.items() if pairs}
    own = {
        f"{name}, {steps} periods": pairs
        for name, terms in found.early_and_late.items()
        for steps, pairs in terms.items()
        if pairs
    }
    shown = list(joint)[:2]
    values = {
        "names": names,
        "joint": _associations(joint),
        "own": _associations(own),
        "plots": [pair_figures.plot_changes(joint[term], names, term) for term in shown],
    }
    return Section("Change in the short and long term", "subtypes_changes.html", values)


def _term(steps: int) -> str:
    if steps == SHORT_TERM:
        return "Rate between close visits"
    return f"Change over {steps} periods"


def _associations(rows: dict[str, Association]) -> pd.DataFrame:
    cells = {
        name: {
            "Pairs": len(pairs.x),
            "Spearman": number(pairs.spearman, 2),
            "Reference": span(*pairs.spearman_reference, 2),
            "Permutation p": number(pairs.permutation_p, 2),
            "Slope": number(pairs.slope),
            "Slope's reference": span(*pairs.slope_reference),
            "R²": number(pairs.r_squared, 2),
        }
        for name, pairs in rows.items()
    }
    return pd.DataFrame.from_dict(cells, orient="index")


def _opposites(opposites: OppositeChanges, names: tuple[str, ...]) -> Section:
    counts = opposites.counts
    total = int(counts.iloc[0].sum())
    cells = {}
    for size, row, lows, highs in zip(
        counts.index, counts.to_numpy(), *opposites.reference, strict=True
    ):
        cells[f"{size:g} or more"] = [f"{count:,} ({percent(count / total)})" for count in row]
        cells[f"{size:g} or more, at random"] = [
            span(*ends, 0) for ends in zip(lows, highs, strict=True)
        ]
    headings = [
        f"Only {names[0]} {way}" for way in (f"up, {names[1]} down", f"down, {names[1]} up")
    ]
    table = pd.DataFrame.from_dict(cells, "index", columns=[*headings, "Both", "Neither"])
    values = {
        "names": names,
        "total": total,
        "second_threshold": f"{opposites.second_threshold:g}",
        "counts": table.rename_axis(f"Change in {names[0]}"),
        "tests": _tests(opposites.tests),
    }
    return Section("When the scores part ways", "subtypes_opposites.html", values)


def _tests(tests: pd.DataFrame) -> pd.DataFrame:
    rows = {
        test.group if test.of == "subtype" else f"{test.group}, threshold {test.of:g}": {
            "χ²": number(test.statistic, 2),
            "Degrees of freedom": test.degrees_of_freedom,
            "p": "<0.001" if test.p_value < 0.001 else number(test.p_value, 3),
            "Test": "permutation" if test.permuted else "χ²",
        }
        for test in tests.itertuples()
    }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("Group")


def _curves(found: Exploration, patient_rows: bool) -> Section:
    account, window = found.account, found.window
    kernels = {
        name: {
            "Curve's deviation σ": number(smoother.kernel_.variance**0.5),
            "Length scale τ": number(smoother.kernel_.length_scale),
            "Mixture α": number(smoother.kernel_.alpha),
            "Deviation of a visit's noise": number(smoother.kernel_.noise**0.5),
            "Typical 90% band": f"±{number(found.typical_band(name))}",
        }
        for name, smoother in found.smoothers.items()
    }
    values = {
        "facts_of_data": {
            "Rows": f"{account.rows_read:,} read, {account.rows_used:,} used",
            **{f"Left out: {reason}": counted(n, "row") for reason, n in account.dropped.items()},
            "Grid": f"{window.periods} periods of {window.step:,.10g} ({found.settings.time})",
            "Enough visits": window.rule,
            "Patients with enough": f"{len(found.labels):,} of {account.patients:,}",
            "Seed": str(found.settings.seed),
        },
        "notes": account.notes,
        "kernels": pd.DataFrame.from_dict(kernels, orient="index"),
        "plots": [figures.plot_patients(found, name) for name in found.smoothers if patient_rows],
    }
    return Section("The visits and their curves", "subtypes_curves.html", values)
