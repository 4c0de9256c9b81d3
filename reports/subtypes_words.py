"""What an exploration of scores found, in sentences for its page and for the terminal."""

from treatwise.inference.lags import MOST_LAG
from treatwise.reports.numbers import counted, listed, number, span
from treatwise.studies.subtypes import Exploration

STABLE = 0.75
CONFIDENT = 0.6


def headline(found: Exploration) -> str:
    name = found.settings.score[0]
    if found.grouping is None:
        return f"Too few records to look for subtypes of {name}"
    if found.n_subtypes == found.grouping.supported > 1:
        return f"{name} follows {found.n_subtypes} distinct courses"
    if found.grouping.supported == 1:
        return f"No real subtypes of {name}"
    return f"{name} cut into {counted(found.n_subtypes, 'group')}, as asked"


def on_subtypes(found: Exploration) -> str:
    if found.grouping is None:
        return found.skipped["Subtypes"]
    supported = found.grouping.supported
    patients = counted(len(found.labels), "patient")
    if len(found.labels) < len(found.patients):
        patients = f"the {patients} (of {len(found.patients):,}) with enough visits"
    if supported == 1:
        text = (
            f"The curves of {patients} differ by degree: no number of groups is clearly tighter "
            "than cuts in one cloud. Few or noisy visits can hide a faint subtype."
        )
        if found.n_subtypes == 1:
            return f"{text} All are put in one group."
        return (
            f"{text} The {found.n_subtypes} groups that were asked for are cuts, not discoveries."
        )
    basis = "level and shape"
    if found.grouping.model.subtypes.compare_ == "change":
        basis = "shape, with each patient's own average taken out"
    text = f"The curves of {patients}, compared by {basis}, fall into {supported} subtypes."
    if supported != found.n_subtypes:
        text += f" They are shown in {counted(found.n_subtypes, 'group')}, as asked."
    return text


def on_lead(found: Exploration) -> str | None:
    lags, names = found.lags, found.settings.score
    if lags is None:
        return None
    if not lags.linked:
        return (
            f"No lead: beyond any common trend, {listed(names)} are not clearly more alike than in "
            f"patients paired at random (p = {number(lags.p_value, 3)})."
        )
    way = "together" if lags.by_lag.pooled[lags.lag] > 0 else "in opposite directions"
    if lags.lead is None:
        return f"{listed(names)} move {way}, and neither clearly leads."
    ahead, behind = names if lags.lead < 0 else names[::-1]
    periods, (low, high) = abs(lags.lead), sorted(map(abs, lags.interval))
    size = f"{counted(periods, 'period')} of {found.window.step:,.10g}"
    size += ", or more" if periods == MOST_LAG else ""
    size += f" (95% interval {span(low, high, 0)} periods)" if high > low else ""
    return f"{ahead} leads {behind} by {size}, and they move {way}. A lead is not a cause."


def cautions(found: Exploration) -> list[str]:
    if found.grouping is None or found.grouping.stability is None:
        return []
    table, labels = found.grouping.stability.by_subtype, found.grouping.model.labels
    doubts = {
        "Not stable when patients are resampled": ~(table.resampling >= STABLE),
        "Too few or too noisy visits to be sure who belongs": ~(table.smoothing >= CONFIDENT),
    }
    return [
        f"{doubt}: {listed(labels[position] for position in table.index[marked])}."
        for doubt, marked in doubts.items()
        if marked.any()
    ]


def summary(found: Exploration) -> str:
    """The findings, for a terminal."""
    lines = [str(found.account), f"{headline(found)}. {on_subtypes(found)}"]
    if found.grouping and found.n_subtypes > 1:
        sizes, model = found.patients["subtype"].value_counts(), found.grouping.model
        lines += [
            f"  {label}: {words} ({counted(sizes[label], 'patient')})"
            for label, words in zip(model.labels, model.descriptions, strict=True)
        ]
    lines += [*cautions(found), *filter(None, [on_lead(found)])]
    lines += [f"Records too short for this: {name}. {why}" for name, why in found.skipped.items()]
    return "\n".join(lines)
