"""The parts of the report that describe the fitted model, and how it was computed."""

import json
import platform
from importlib.metadata import version
from itertools import pairwise
from pathlib import PureWindowsPath
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from treatwise.bayes.runners import Trace
from treatwise.bayes.starts import leaders_of
from treatwise.core.arrays import Floats
from treatwise.reports.model_plots import mean_transitions, plot_chains
from treatwise.reports.numbers import listed, number, percent, places
from treatwise.reports.page import Section
from treatwise.reports.terms import Terms
from treatwise.robust.population import class_mean
from treatwise.studies.appraisal import by_chain, precision

if TYPE_CHECKING:
    from treatwise.studies.analysis import Analysis

MOST_CELLS = 60_000
"""Of all the transition tables together: beyond this a page is too heavy to open."""
OPEN_CELLS = 400
MOST_LEVELS = 24
LIBRARIES = ("treatwise", "pymc", "arviz", "numpy", "numba")


def transitions(analysis: "Analysis") -> Section:
    terms, draws, matrices = Terms.of(analysis), analysis.fit.described, mean_transitions(analysis)
    ranking = analysis.decision.comparison.ranking
    order = [*ranking, *(name for name in terms.treatments if name not in ranking)]
    per_treatment = len(matrices) * len(draws.states) ** 2
    shown = order[: max(MOST_CELLS // per_treatment, 1)]
    own_bands = draws.states == draws.bands
    percents = {
        name: {
            group: np.rint(100 * rows[terms.treatments.index(name)]).astype(int).tolist()
            for group, rows in matrices.items()
        }
        for name in shown
    }
    emission = None
    if draws.emission is not None:
        pooled = np.einsum("dk,dksb->sb", draws.weight, draws.emission) / len(draws)
        emission = pd.DataFrame(pooled, pd.Index(draws.states, name="True state"), draws.bands).map(
            percent
        )
    context = {
        "terms": terms,
        "states": draws.states,
        "numbered": len(draws.states) > 5,
        "percents": percents,
        "support": analysis.support.to_dict("list") if own_bands else None,
        "n_open": max(OPEN_CELLS // per_treatment, 1),
        "n_classes": draws.n_classes,
        "by_class": len(matrices) > 1,
        "emission": emission,
        "periods": _leaving_by_period(analysis),
    }
    return Section("How patients move", "analysis_transitions.html", context)


def classes(analysis: "Analysis") -> Section:
    fit, scores = analysis.fit, analysis.fit.class_scores
    if scores is not None:
        scores = pd.DataFrame(
            {
                "Held-out log score": scores["log_score"].map(lambda x: number(x, 1)),
                "Gain over one class": scores["gain"].map(lambda x: number(x, 1, signed=True)),
                "Standard error": scores["se"].map(lambda x: number(x, 1)),
                "Weight in the decision": scores["weight"].map(percent),
            }
        ).rename_axis("Classes")
    context = {
        "model": analysis.study.model,
        "n_classes": fit.described.n_classes,
        "pooled": len(fit.weights) > 1,
        "real": fit.classes_are_real,
        "scores": scores,
        "profile": _profile(analysis) if fit.classes_are_real else None,
        "pairings": len(fit.pairings),
        "has_arms": len(analysis.cohort.treatments) > 1,
    }
    return Section("Kinds of patient", "analysis_classes.html", context)


def computation(analysis: "Analysis") -> Section:
    fit, model = analysis.fit, analysis.study.model
    quantities = by_chain(analysis.decision) if model.sampler != "em" else None
    table = None
    if quantities is not None and quantities.sizes["draw"] >= 8:
        found = precision(quantities)
        decimals = places(found["mcse_mean"], 2)
        table = pd.DataFrame(
            {
                "Mean": [number(mean, decimals) for mean in found["mean"]],
                "Monte Carlo error": [number(error, decimals) for error in found["mcse_mean"]],
                "Bulk ESS": [number(size, 0) for size in found["ess_bulk"]],
                "Tail ESS": [number(size, 0) for size in found["ess_tail"]],
                "R-hat": [number(rhat, 3) for rhat in found["r_hat"]],
            },
            found.index.rename("Quantity"),
        )
    stats = fit.posterior.trace.stats
    versions = [f"{name} {version(name)}" for name in LIBRARIES]
    context = {
        "terms": Terms.of(analysis),
        "fit": fit,
        "model": model,
        "precision": table,
        "plot": None if table is None else plot_chains(analysis),
        "n_draws": len(analysis.draws),
        "n_chains": 1 if analysis.draws.chain is None else len(np.unique(analysis.draws.chain)),
        "divergences": int(stats["diverging"].sum()) if "diverging" in stats else None,
        "stability": _stability(fit.posterior.trace),
        "versions": ", ".join([*versions, f"Python {platform.python_version()}"]),
        "settings": _settings(analysis),
    }
    return Section("Computation and settings", "analysis_computation.html", context)


def class_sketches(analysis: "Analysis") -> list[str]:
    """For each class, the two things known at the first visit that set it most apart."""
    draws = analysis.fit.described
    traits: list[tuple[Floats, list[str]]] = []

    def add(means: Floats, spread: Floats, words: list[str]) -> None:
        traits.append(((means - draws.weight.mean(axis=0) @ means) / spread, words))

    if draws.feature_mean is not None and draws.feature_sd is not None:
        means, spreads = class_mean(draws.feature_mean, draws.weight), draws.feature_sd.mean((0, 1))
        for name, row, spread in zip(draws.covariates.numeric, means.T, spreads, strict=True):
            words = [f"{name} about {number(mean, places(row, 2))}" for mean in row]
            add(row, spread, words)
            add(-row, spread, words)
    levels = {f"first state {state}": draws.start[..., at] for at, state in enumerate(draws.states)}
    if draws.level_probability is not None:
        by_level = np.moveaxis(draws.level_probability, -1, 0)
        levels |= dict(zip(draws.covariates.level_names, by_level, strict=True))
    for name, per_draw in levels.items():
        shares = class_mean(per_draw, draws.weight)
        add(shares, np.array(0.5), [f"{name} in {percent(share)}" for share in shares])
    return [
        f"{name} has "
        + listed(words[kind] for _, words in sorted(traits, key=lambda t: -t[0][kind])[:2])
        + "."
        for kind, name in enumerate(analysis.fit.class_names)
    ]


def _leaving_by_period(analysis: "Analysis") -> pd.DataFrame | None:
    if (periods := analysis.fit.periods) is None:
        return None
    firsts = [0, *periods.breaks]
    spans = [*(f"{first} to {end}" for first, end in pairwise(firsts)), f"{firsts[-1]} onwards"]
    index = pd.Index(spans, name=Terms.of(analysis).step.capitalize())
    return pd.DataFrame(periods.leaving, index, analysis.draws.states).map(percent)


def _stability(trace: Trace) -> str:
    """Whether chains that began apart found fits that are equally good."""
    if not trace.stats:
        return "The best of several EM fits from different starts"
    leaders = leaders_of(trace)
    agreeing = sum(leader == chain for chain, leader in enumerate(leaders))
    return (
        f"Chains begin at the best of several EM fits from different starts; {agreeing} of "
        f"{len(leaders)} reached the best likelihood, to within its noise"
    )


def _profile(analysis: "Analysis") -> pd.DataFrame:
    draws = analysis.fit.described
    names = list(analysis.fit.class_names)
    low, high = np.quantile(draws.weight, [0.05, 0.95], axis=0)
    rows = {
        "Share of patients": list(map(percent, draws.weight.mean(axis=0))),
        "90% interval": [f"{percent(a)} to {percent(b)}" for a, b in zip(low, high, strict=True)],
    }
    if draws.chain is not None and analysis.study.model.sampler != "em":
        by_chain = pd.DataFrame(draws.weight).groupby(draws.chain).mean()
        rows["Share, from chain to chain"] = [
            f"{shares.min():.1%} to {shares.max():.1%}" for _, shares in by_chain.items()
        ]
    membership = analysis.patients.filter(regex=r"^class_\d+$").to_numpy()
    if not draws.mixed and membership.shape[1] == draws.n_classes:
        certainty = pd.Series(membership.max(axis=1)).groupby(membership.argmax(axis=1)).mean()
        rows["Mean certainty of those assigned"] = list(
            certainty.reindex(range(len(names))).map(percent)
        )
    if draws.feature_mean is not None:
        means = class_mean(draws.feature_mean, draws.weight).T
        for name, row in zip(draws.covariates.numeric, means, strict=True):
            rows[f"{name}, mean"] = [number(mean, places(row)) for mean in row]
    if draws.level_probability is not None:
        shares = class_mean(draws.level_probability, draws.weight).T
        for level in np.sort(np.argsort(-np.ptp(shares, axis=1), kind="stable")[:MOST_LEVELS]):
            rows[draws.covariates.level_names[level]] = list(map(percent, shares[level]))
    for state, row in zip(draws.states, class_mean(draws.start, draws.weight).T, strict=True):
        rows[f"First state: {state}"] = list(map(percent, row))
    return pd.DataFrame(list(rows.values()), list(rows), names)


def _settings(analysis: "Analysis") -> dict[str, str]:
    """Each key in force, by section. A file is named without its folder, which may be private."""
    study = analysis.study.model_dump(mode="json", exclude={"report"}, exclude_none=True)
    for section, key in (("data", "file"), ("data", "covariate_file"), ("model", "subtypes")):
        if key in study[section]:
            study[section][key] = PureWindowsPath(study[section][key]).name
    return {
        f"[{section}]": "; ".join(
            f"{key} = {json.dumps(value, ensure_ascii=False)}"
            for key, value in keys.items()
            if value not in ([], {})
        )
        for section, keys in study.items()
        if keys
    }
