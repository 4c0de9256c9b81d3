"""The parts of the report that say what to do, and what that is worth."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from treatwise.reports import economic_plots, value_plots
from treatwise.reports.model_sections import class_sketches
from treatwise.reports.numbers import chance, number, places, span
from treatwise.reports.page import Section
from treatwise.reports.policy_figures import plot_policy
from treatwise.reports.terms import Terms, estimate, short_of_clear, supported_places
from treatwise.robust.evaluation import fingerprints
from treatwise.robust.occupancy import flows
from treatwise.robust.simplify import simplest_rule
from treatwise.studies.appraisal import contenders

if TYPE_CHECKING:
    from treatwise.studies.analysis import Analysis

FIRST_SCREEN_ROWS = 6


def verdict(analysis: "Analysis") -> Section:
    terms, decision, plots = Terms.of(analysis), analysis.decision, []
    if len(contenders(decision)) > 1:
        plots.append(value_plots.plot_strategies(analysis, most=FIRST_SCREEN_ROWS))
    if len(decision.comparison.ranking) > 1:
        plots.append(value_plots.plot_best(analysis, most=FIRST_SCREEN_ROWS - 1))
    values = {
        "verdict": analysis.verdict,
        "decision": decision,
        "terms": terms,
        "adaptive": decision.advised is decision.policy,
        "plots": plots,
        "sketches": _classes_named(analysis),
        "reversal": economic_plots.reversal(analysis) if plots else "",
        "prob_best": short_of_clear(decision.comparison.prob_best[decision.leader]),
        "prob_gain": chance((decision.gain > 0).mean()),
    }
    return Section(terms.typeset(analysis.verdict.headline), "analysis_verdict.html", values)


def strategies(analysis: "Analysis") -> Section:
    terms, decision = Terms.of(analysis), analysis.decision
    advised, main, dropout = contenders(decision)[0], decision.comparison, decision.dropout
    values = pd.DataFrame(analysis.values.to_pandas())
    if len(terms.treatments) == 1:
        values = values[[advised]]
    gaps = values.sub(values[advised], axis=0)
    decimals = min(supported_places(gaps.to_numpy()), supported_places(values.to_numpy()) + 1)
    decimals, risk = (
        max(decimals, supported_places(values.to_numpy())),
        decision.settings.risk or 0.1,
    )
    contested = main.ranking if len(main.ranking) > 1 else []
    best = main.prob_best[contested].map(short_of_clear)
    means = values.mean().round(10).sort_values(ascending=False, kind="stable")
    table = pd.DataFrame(
        {
            "Expected value": {name: estimate(values[name], decimals) for name in values},
            f"Difference from {advised}": {
                name: estimate(gaps[name], decimals, signed=True)
                for name in values.drop(columns=advised)
            },
            "Cautious value": values.quantile(risk).map(lambda x: number(x, decimals)),
            "Chance of best": best,
        },
        means.index.rename("Strategy"),
    )
    sensitivity = None
    if dropout is not None:
        lower = pd.DataFrame(dropout.values.to_pandas())
        sensitivity = pd.DataFrame(
            {
                "Left early": analysis.dropouts,
                "Expected value": {name: estimate(lower[name], decimals) for name in lower},
                "Chance of best": dropout.prob_best[contested].map(short_of_clear),
            },
            pd.Index(dropout.ranking, name="Treatment"),
        ).dropna(axis=1, how="all")
    context = {
        "terms": terms,
        "table_": table.dropna(axis=1, how="all").fillna("–"),
        "advised": advised,
        "sensitivity": sensitivity,
        "unfit": [terms.named(name) for name in terms.treatments if name not in main.ranking],
        "risk": f"{100 * risk:g}%",
        "n_draws": len(decision.draws),
        "held_out": not np.isin(fingerprints(decision.draws), decision.policy.seen).any(),
    }
    return Section("Strategies compared", "analysis_strategies.html", context)


def policy(analysis: "Analysis") -> Section | None:
    terms, decision = Terms.of(analysis), analysis.decision
    if len(terms.treatments) < 2:
        return None
    adaptive = decision.advised is decision.policy
    gains = {"As fitted": decision.gain}
    if decision.dropout_gain is not None:
        gains["Dropouts in the worst state"] = decision.dropout_gain
    for place, gain in enumerate(decision.pairing_gains, 1):
        gains[f"Classes paired another way ({place})"] = gain
    decimals = max(supported_places(gain) for gain in gains.values())
    table = pd.DataFrame(
        [
            (estimate(gain, decimals, signed=True), chance((gain > 0).mean()))
            for gain in gains.values()
        ],
        list(gains),
        [f"Gain, {terms.unit}", "Above zero"],
    )
    plot, advice = None, decision.simple_rule
    if adaptive:
        plot = plot_policy(flows(decision.policy, decision.draws, decision.population))
    else:
        advice = simplest_rule(
            decision.advised, decision.all_draws, decision.rewards, cohort=decision.population
        )
    context = {
        "terms": terms,
        "decision": decision,
        "adaptive": adaptive,
        "rule": decision.simple_rule,
        "gains": table,
        "differs": np.abs(decision.gain).max() > 1e-9 * np.abs(decision.policy_values).max(),
        "advice": advice,
        "sketches": _classes_named(analysis),
        "plot": plot,
    }
    return Section("The policy in words", "analysis_policy.html", context)


def outcomes(analysis: "Analysis") -> Section:
    terms, advised = Terms.of(analysis), contenders(analysis.decision)[0]
    typical = analysis.typical.xs(advised, level="strategy")
    decimals = places(typical["outcome_high"])
    table = pd.DataFrame(
        [
            (number(mean, decimals), span(low, high, decimals), span(worst, best, decimals))
            for mean, low, high, worst, best in typical.to_numpy()
        ],
        typical.index.rename("First state"),
        ["Average", "Its 90% interval", "One patient, 80%"],
    )
    plots = [value_plots.plot_outcomes(analysis), value_plots.plot_uncertainty(analysis)]
    context = {"terms": terms, "advised": advised, "ranges": table, "plots": plots}
    return Section("What one patient can expect", "analysis_outcomes.html", context)


def economics(analysis: "Analysis") -> Section:
    terms, rewards, draws = Terms.of(analysis), analysis.rewards, analysis.draws
    plots, compared = [], len(contenders(analysis.decision)) > 1
    if compared and rewards.has_costs:
        plots += [economic_plots.plot_plane(analysis), economic_plots.plot_acceptability(analysis)]
        plots += [economic_plots.plot_evpi(analysis)]
    settled = compared and analysis.information["Everything"] == 0
    if compared and not settled:
        plots += [economic_plots.plot_information(analysis)]
    if compared:
        plots += [economic_plots.plot_tornado(analysis)]
    inputs: dict[str, dict[str, str]] = {}
    for item in rewards.inputs(draws.bands, draws.treatments):
        error = f" (SE {item.se:,.10g})" if item.se else ""
        inputs.setdefault(item.field, {})[item.label] = f"{item.mean:,.10g}{error}"
    per_step = f"Cost per {terms.step}{terms.in_currency}"
    by_state = {"Utility per year": inputs.get("utility"), per_step: inputs.get("state_cost")}
    context = {
        "terms": terms,
        "rewards": rewards,
        "settled": settled,
        "settings": analysis.study.decision,
        "increments": _increments(analysis, terms) if rewards.has_costs else None,
        "plots": plots,
        "states": pd.DataFrame({k: v for k, v in by_state.items() if v}).rename_axis("State"),
        "costs": pd.DataFrame({per_step: inputs["cost"]}).rename_axis("Treatment"),
    }
    title = (
        "What moves the decision" if compared and not rewards.has_costs else "Costs and benefits"
    )
    return Section(title, "analysis_economics.html", context)


def _classes_named(analysis: "Analysis") -> str:
    """What the classes look like, if the short form of the policy asks the reader to judge that."""
    named = any("like class" in line.patient for line in analysis.decision.simple_rule.lines)
    return " ".join(class_sketches(analysis)) if named else ""


def _increments(analysis: "Analysis", terms: Terms) -> pd.DataFrame:
    economics = analysis.economics
    table = economics.to_frame()
    health, cost = economics.increments(economics.cheapest)
    of_health, of_cost = supported_places(health), supported_places(cost)
    rows = []
    for name, row in table.iterrows():
        ratio = row["status"] if row["status"] != "efficient" else row["ratio"]
        column, first = economics.strategies.index(name), name == economics.cheapest
        rows.append(
            {
                f"Cost{terms.in_currency}": number(row["cost"], of_cost),
                terms.health: number(row["health"], of_health),
                "Extra cost": "–" if first else estimate(cost[:, column], of_cost, signed=True),
                f"Extra {terms.health}": "–"
                if first
                else estimate(health[:, column], of_health, signed=True),
                f"Cost per {terms.one_health} gained": number(ratio),
                "Net benefit": number(
                    row["net_benefit"], supported_places(economics.net_benefit())
                ),
                "Best": short_of_clear(row["prob_best"]),
            }
        )
    return pd.DataFrame(rows, table.index.rename("Strategy"))
