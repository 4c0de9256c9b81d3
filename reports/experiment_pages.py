"""A page for each of the papers' experiments: what the source found, and what this run finds."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import pandas as pd

from treatwise.reports.experiment_plots import (
    plot_boxes,
    plot_lines,
    plot_points,
    plot_ranges,
    plot_standing,
)
from treatwise.reports.numbers import listed, number, percent, span
from treatwise.reports.page import Section, page
from treatwise.reports.style import Plot
from treatwise.studies import experiment_hiv as hiv
from treatwise.studies import experiment_learning as learning
from treatwise.studies import experiment_policies as policies
from treatwise.studies import experiment_robust as robust

QUICK = (
    "This is the quick size, which only shows that the experiment runs. Do not read its figures."
)
COLUMNS = {
    "net_benefit": "Net benefit",
    "accuracy": "Belief in the true state",
    "switches": "Switches",
    "share_of_two": "Share of treatment II",
    "mean_state": "Mean state (0 is healthy)",
    "regret": "Regret",
    "beats": "Share of mistaken models beaten",
    "ties": "Share tied",
    "relative": "Relative reward",
    "log_score": "Log score per patient",
    "interval_loss": "Interval loss",
    "coverage": "Coverage of 80% ranges",
}


class Findings(NamedTuple):
    source: str
    headline: str
    claim: str
    sections: list[Section]


def experiment_page(name: str, table: pd.DataFrame, quick: bool) -> str:
    """The page for the rows that the experiment called `name` gave."""
    found = PAGES[name](table)
    lead = _section(found.headline, found.claim, lede=True, caution=QUICK if quick else "")
    return page(f"Experiment: {name}", lead, found.sections, subtitle=f"Simulated; {found.source}")


def _section(
    title: str,
    text: str = "",
    plots: Sequence[Plot] = (),
    tables: Mapping[str, pd.DataFrame] | None = None,
    *,
    lede: bool = False,
    caution: str = "",
) -> Section:
    shown = {
        caption: frame.rename(columns=COLUMNS).rename_axis(index=None)
        for caption, frame in (tables or {}).items()
    }
    values = {"text": text, "plots": plots, "tables": shown, "lede": lede, "caution": caution}
    strong = (policies.OURS, learning.POSTERIOR, hiv.POSTERIOR)
    return Section(title, "experiment.html", values | {"strong": strong})


def _means(table: pd.DataFrame, value: str, rows: str, columns: str) -> pd.DataFrame:
    return table.pivot_table(value, rows, columns, sort=False)


def _learning(table: pd.DataFrame) -> Findings:
    table = table.assign(per_entry=table["transition_error"] / table["states"] ** 2)
    three, strong = table[table["states"] == 3], table[table["structure"] == 125]
    views = [
        ("Strength of subgroups", three, "structure", "Zeta squared", "transition_error", ""),
        ("Number of states", strong, "states", "States", "per_entry", " per entry"),
    ]
    sections = []
    for title, rows, along, label, error, unit in views:
        plots, tables = [], {}
        for stage, who in [("learning", "Training patients"), ("fine-tuning", "New patients")]:
            staged = rows[rows["stage"] == stage].sort_values(along, kind="stable")
            means = _means(staged, error, along, "method").rename_axis(label)
            sentence = f"Nearest the truth: {listed(means.idxmin(axis=1).unique())}."
            plots.append(plot_lines(means, f"Transition error{unit}", who, sentence))
            for matrix in ("transition", "emission"):
                caption = f"{who}: {matrix} error, by {label.lower()}"
                tables[caption] = _means(staged, f"{matrix}_error", "method", along)
        sections.append(_section(title, plots=plots, tables=tables))
    base = three.query("structure == 125 and stage == 'learning'")
    errors = base.groupby("method")["transition_error"].mean().map(number)
    return Findings(
        "Gong 2019, figure 3.2",
        f"The error in a patient's transitions is {errors[learning.POSTERIOR]} by the posterior, "
        f"{errors[learning.POOLED]} by pooling and {errors['POCM, no penalty']} by plain POCM",
        "The thesis finds that POCM learns patients' matrices better than Baum-Welch, at every "
        "strength of subgroups and more so with more states. The error is the Frobenius distance "
        "from a patient's true matrix under treatment I. The oracle-assisted fit uses the thesis's "
        "covariates, which are drawn from the true memberships; the others see only sex and age.",
        sections,
    )


def _policies(table: pd.DataFrame) -> Findings:
    measures = ["net_benefit", "accuracy", "switches", "share_of_two", "mean_state"]
    base = table[table["world"] == policies.BASE]
    means = base.groupby("policy", sort=False)[measures].mean().rename(columns=COLUMNS)
    benefit, accuracy, switches, share, _ = (means[COLUMNS[name]] for name in measures)
    by_setting = table.groupby(["world", "policy"], sort=False)[measures].mean().droplevel("policy")
    by_setting = by_setting.rename(columns=COLUMNS)
    # Willingness to pay changes the scale of net benefit fifteenfold, which would hide the rest.
    against_best = by_setting["Net benefit"].groupby(level=0).transform(lambda v: v - v.max())
    regrets = policies.mean_regrets(table)
    total = regrets.mean()
    regrets.loc["mean over settings"] = total
    by_subgroup = {
        COLUMNS[name]: _means(base, name, "policy", "subgroup")
        for name in ("net_benefit", "share_of_two", "switches")
    }
    figures = [
        plot_points(
            accuracy,
            benefit,
            "Accuracy and net benefit",
            f"{benefit.idxmax()} earns most, and {accuracy.idxmax()} tracks the state best.",
            percent=True,
        ),
        plot_boxes(
            base.set_index("policy")["switches"].rename("A patient's mean switches in 24 months"),
            "Switches",
            f"{switches.idxmin()} switches least, and {switches.idxmax()} most.",
        ),
    ]
    sensitivity = [
        plot_points(
            by_setting[share.name],
            values,
            title,
            f"Each point is a policy. In the base case {share.idxmax()} gives II most often.",
            percent=True,
        )
        for title, values in [
            (
                "Treatment II and benefit",
                against_best.rename("Net benefit, less the setting's best"),
            ),
            ("Treatment II and health", by_setting[COLUMNS["mean_state"]]),
        ]
    ]
    return Findings(
        "Gong 2019, figures 3.3 to 3.6 and B.3",
        f"Planning from the posterior loses {number(total[policies.OURS])} in net benefit, and "
        f"planning on the estimated membership {number(total[policies.POCM])}",
        "The thesis finds that POMDP policies earn most, switch least and give treatment II most, "
        "with POCM's estimate as good as the truth. Its ten policies keep their names here. "
        f"“{policies.OURS}” is one adaptive policy for everyone, planned for the mean from the "
        f"posterior, and “{policies.SAME_BASES}” fits a membership to that posterior's mean bases. "
        "Losses are means over the settings. A month earns a twelfth of a year's utility.",
        [
            _section("Base case", plots=figures, tables={"Means over new patients": means}),
            _section(
                "Subgroups",
                "A patient belongs to a course if more than 80% of their true membership is in it.",
                tables=by_subgroup,
            ),
            _section(
                "One change at a time",
                "Regret is exact, against the true model's best policy. Net benefit is simulated.",
                sensitivity,
                {
                    "Regret per patient": regrets,
                    "Net benefit": _means(table, "net_benefit", "policy", "world"),
                    "Belief in the true state": _means(table, "accuracy", "policy", "world"),
                },
            ),
        ],
    )


def _instances(table: pd.DataFrame) -> Findings:
    sections, regrets = [], {}
    for centre, rows in table.groupby("centre", sort=False):
        means = rows.groupby("policy", sort=False)[["regret", "beats", "ties"]].mean()
        relative = rows.set_index("policy")["relative"].astype(float).rename("Relative reward")
        differing = rows.dropna(subset="relative")["replicate"].nunique()
        sentence = (
            "0 is the worst policy from a mistaken model, and 1 the best. Those differ in "
            f"only {differing} of {rows['replicate'].nunique()} instances, which are shown."
        )
        plot = plot_boxes(relative, "Relative reward (eq. 4.32)", sentence)
        sections.append(_section(f"Centred on {centre}", "", [plot], {"Over all instances": means}))
        regrets[centre] = means["regret"]
    fair = regrets[robust.AT_MISTAKE]
    plain = fair.pop(robust.BIASED)
    return Findings(
        "Gong 2019, section 4.6",
        f"From the same mistaken model, robust policies lose {span(fair.min(), fair.max())}, and "
        f"the ordinary policy {number(plain)}",
        "The thesis finds that robust policies beat 70 to 80% of the policies of mistaken models, "
        "and that pessimistic ones do best. But it centres their bounds on the true model, which "
        "an analyst never has. The second section gives both sides the same mistaken model.",
        sections,
    )


def _types(table: pd.DataFrame) -> Findings:
    ranked = table.dropna(subset="policy")
    plots = []
    for kind, rows in table[table["method"] == robust.BASE].groupby("world", sort=False):
        marks = rows.dropna(subset="policy").set_index("policy")
        regret = marks["regret"].map(lambda value: number(value, 0))
        plots.append(
            plot_standing(
                rows.loc[rows["policy"].isna(), "value"],
                marks["value"].rename("True net benefit"),
                str(kind).capitalize(),
                f"Above, the policies from estimates, which lose {regret[robust.BIASED]} "
                f"on average. The adaptive policy loses {regret[robust.OURS]}.",
            )
        )
    cases = ranked.assign(
        case=ranked["method"] + ": " + ranked["world"], matched=ranked["beats"] + ranked["ties"]
    )
    regrets = _means(ranked, "regret", "policy", "method")
    regrets["mean"] = regrets.mean(axis=1)
    tables = {
        "Regret, averaged over the four types": regrets,
        "Share of the estimates' policies matched or beaten (table 4.1)": _means(
            cases, "matched", "case", "policy"
        ).drop(columns=robust.BIASED),
    }
    return Findings(
        "Gong 2019, section 4.7",
        f"Trusting an estimated membership loses {number(regrets['mean'][robust.BIASED])} in net "
        f"benefit, and the adaptive policy {number(regrets['mean'][robust.OURS])}",
        "The thesis finds that LC policies, and CC at 0.1, do about as well as the true model's, "
        "and that CC at 0.5 is much worse. The bases are known here, and each estimate comes from "
        "one trial period of 20 months. As in the thesis, the LC and CC models are built from all "
        f"the trial periods at once; “{robust.OURS}”, the adaptive policy, sees only one.",
        [_section("Base case", plots=plots), _section("One change at a time", tables=tables)],
    )


def _hiv(table: pd.DataFrame) -> Findings:
    measures = ["log_score", "interval_loss", "coverage"]
    validation = table.dropna(subset="coverage")
    searched = validation[validation["method"].str.startswith("LSU")]
    curves = searched.groupby("classes")[measures].mean().rename_axis("Classes")
    means = validation.groupby("method", sort=False)[measures].mean()
    shown = table[table["replicate"] == 0].dropna(subset="in_largest")
    limits = shown["low"].min() - 3, shown["high"].max() + 3
    ranges = []
    for method, rows in shown.groupby("method", sort=False):
        middles = rows.assign(middle=rows["low"] + rows["high"]).sort_values("in_largest")
        ends = middles.groupby("policy")["middle"].agg(["first", "last"]).idxmax()
        sentence = (
            f"The range is higher under {ends['first']} for the patient least likely to be in the "
            f"largest class, and under {ends['last']} for the one most likely."
        )
        ranges.append(plot_ranges(rows, limits, str(method), sentence))
    score, loss = curves["log_score"], curves["interval_loss"]
    choice = [
        plot_lines(values.to_frame(), COLUMNS[str(values.name)], title, f"Best at {best} classes.")
        for values, title, best in [
            (score, "Likelihood", score.idxmax()),
            (loss, "Interval loss (eq. 1)", loss.idxmin()),
        ]
    ]
    return Findings(
        "Marivate et al. 2014, figures 1 and 2",
        f"Three classes take the interval loss from {number(loss[1])} to {number(loss[3])}, and "
        f"their 80% ranges cover {percent(curves['coverage'][3])}",
        "The paper finds at least three classes among patients with HIV, and that which of two "
        "policies is better depends on the class. We do not have its records. This cohort has "
        "their size and shape, with three classes and that reversal planted, so it can show only "
        "that the method finds them. A return is minus the sum of 24 monthly log10 viral loads.",
        [
            _section("How many classes", plots=choice, tables={"On new patients": means}),
            _section(
                "Ranges by class probability",
                "New patients with 50 to 100 copies/mL, in the first simulated world.",
                ranges,
            ),
        ],
    )


PAGES: dict[str, Callable[[pd.DataFrame], Findings]] = {
    "learning": _learning,
    "policies": _policies,
    "instances": _instances,
    "types": _types,
    "hiv": _hiv,
}
