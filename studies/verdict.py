"""A decision in plain words: what to do, how sure that is, and what could overturn it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from treatwise.core.arrays import Floats
from treatwise.core.cohort import UNTREATED
from treatwise.core.dropout import dropouts, worst_state
from treatwise.core.labels import counted
from treatwise.core.study import Study
from treatwise.studies.ranking import CLEAR, Comparison, interval

if TYPE_CHECKING:
    from treatwise.studies.decision import Decision


@dataclass(frozen=True)
class Verdict:
    """Three claims, and the sentences that state them.

    leader       the fixed treatment with the highest mean, among those with the records to lead
    clear        its chance of being best is 95% or more, and nothing overturns that
    personalise  the adaptive policy is shown to beat every sequence that ignores the patient
    """

    leader: str
    clear: bool
    personalise: bool
    headline: str
    sureness: str
    personalising: str
    caveats: tuple[str, ...]

    @property
    def paragraphs(self) -> list[str]:
        findings = [self.sureness, self.personalising]
        parts = (self.headline, *(findings[::-1] if self.personalise else findings), *self.caveats)
        return [part for part in parts if part]

    @property
    def text(self) -> str:
        return " ".join(self.paragraphs)

    def __str__(self) -> str:
        return self.text


def verdict_on(decision: "Decision", study: Study, *, converged: bool = True) -> Verdict:
    """Put `decision` into words. `converged` speaks of the fit as a whole."""
    wording = _Wording(decision, study)
    return Verdict(
        decision.leader,
        decision.clear,
        decision.personalise,
        wording.headline(),
        wording.sureness(),
        wording.personalising(),
        tuple(wording.caveats(converged)),
    )


@dataclass(frozen=True)
class _Wording:
    decision: "Decision"
    study: Study

    @property
    def has_choice(self) -> bool:
        return len(self.decision.draws.treatments) > 1

    def headline(self) -> str:
        decision, randomised = self.decision, self.study.data.randomised
        leader = _named(decision.leader)
        if not self.has_choice:
            return f"There is only one treatment, {leader}, so there is nothing to compare."
        if decision.personalise:
            pays = "pays" if randomised else "is associated with better outcomes"
            return f"Personalising {pays}: no single treatment suits every patient."
        if decision.clear and decision.leader in self.study.derived:
            return f"{leader} is the clear winner, if its assumed effect is real."
        if decision.clear and randomised:
            return f"{leader} is the clear winner."
        if decision.clear:
            return f"{leader} is clearly associated with the best outcomes."
        if decision.hinges_on_dropout:
            return "No clear winner: the answer depends on dropout."
        return f"No clear winner, though {leader} leads."

    def sureness(self) -> str:
        decision, comparison = self.decision, self.decision.comparison
        leader, rivals = _named(comparison.leader), comparison.ranking[1:]
        if not rivals:
            value = self.amount(comparison.values.sel(treatment=comparison.leader).to_numpy())
            alone = "Only this treatment can be started widely enough to lead. " * self.has_choice
            return f"{alone}Over {self.span}, a patient on {leader} can expect {value}."
        opening = ""
        if decision.personalise:
            standing = (
                f"{leader} is clearly ahead" if decision.clear else "there is no clear winner"
            )
            opening = f"Among fixed treatments, {standing}. "
        lead = f"Over {self.span}, {leader} leads {_named(rivals[0])} by "
        lead += f"{self.amount(comparison.lead_over(rivals[0]))}."
        if not comparison.converged:
            return (
                f"{opening}{lead} The sampler has not converged on this difference, so no winner "
                "is claimed. Raise [model] `draws`."
            )
        short = "" if comparison.clear else f", short of the {CLEAR:.0%} that would make it clear"
        return f"{opening}{lead} Its chance of being best is {_chance(comparison)}{short}."

    def personalising(self) -> str:
        decision = self.decision
        if not self.has_choice:
            return ""
        gain = (
            f"The adaptive policy gains {self.amount(decision.gain)} over the best sequence of "
            "treatments that ignores the patient."
        )
        if decision.personalise:
            return f"{gain} Patients are advised by that policy."
        if not decision.is_material(decision.gain):
            finding = "There is no evidence that personalising helps."
        elif not decision.gain_converged:
            finding = f"{gain} The sampler has not converged on that gain, so it is not claimed."
        else:
            finding = (
                f"{gain} That gain is not claimed: it rests on how classes are paired across "
                "arms, and another pairing fits nearly as well."
            )
        if decision.settings.adaptive:
            return f"{finding} Patients are advised by the adaptive policy, as the study asks."
        return f"{finding} {self.advice()}"

    def advice(self) -> str:
        decision = self.decision
        advice = f"The advice is {_named(decision.leader)}"
        position = decision.draws.treatments.index(decision.leader)
        allowed = decision.limits.allowed[:-1, :, position]
        if not allowed[:, UNTREATED].all():
            advice += ", in the states where the records and the study's rules let it be started"
        if allowed.any(axis=0).all():
            return f"{advice}."
        barred = "nobody made or that the study forbids"
        if not decision.settings.forbidden_switches:
            barred = "nobody in the data made"
        return f"{advice}. Patients on another treatment are not advised a switch that {barred}."

    def caveats(self, converged: bool) -> Iterator[str]:
        decision, study = self.decision, self.study
        if decision.dropout is not None and len(decision.comparison.ranking) > 1:
            yield self.on_dropout(decision.dropout)
        if self.has_choice and not study.data.randomised:
            yield (
                "Treatment is not marked as randomised, so these are associations: whatever led "
                "to each patient's treatment may explain them."
            )
        for name, new in study.derived.items():
            yield (
                f"{_named(name)} has no records. Its value follows from an assumed effect on "
                f"{_named(new.base)}."
            )
        for name, eligible in zip(decision.draws.treatments, decision.limits.can_lead, strict=True):
            if not eligible:
                yield (
                    f"{_named(name)} cannot lead: in the states where most patients begin, it "
                    "has too few outcomes or is forbidden."
                )
        if decision.settings.horizon > (followed := int(decision.cohort.last_visit.max())):
            yield (
                f"Nobody was followed beyond {counted(followed, 'step')}, so the rest of the "
                f"horizon of {decision.settings.horizon} is extrapolated"
                f"{' from the last period' * bool(decision.draws.breaks)}."
            )
        if not converged:
            yield (
                "Parts of the fit have not converged. Each claim was checked on its own quantity, "
                "but treat the description of classes with care."
            )
        if study.decision.illustrative:
            figures = "utilities and costs" if decision.rewards.has_costs else "utilities"
            yield f"The {figures} are illustrative."

    def on_dropout(self, pessimistic: Comparison) -> str:
        decision, cohort = self.decision, self.decision.cohort
        worst = cohort.states[worst_state(cohort, self.study.decision.utility)]
        same = pessimistic.leader == decision.leader
        finding = (
            f"With the {counted(int(dropouts(cohort).sum()), 'patient')} who left early placed in "
            f"the worst state, {_named(worst)}, {_named(pessimistic.leader)} "
            f"{'still ' * same}has the highest mean, and its chance of being best is "
            f"{_chance(pessimistic)}."
        )
        if not pessimistic.converged:
            finding += " The sampler has not converged on that comparison."
        gain = decision.dropout_gain
        if decision.personalise and gain is not None and not decision.is_material(gain):
            finding += " The gain from personalising is then in doubt."
        if decision.as_seen is not None and decision.rests_on_filling_in:
            finding += (
                f" But on the visits that were made, {_named(decision.as_seen.leader)} leads: "
                f"{_named(decision.leader)} is ahead only once those who left are assumed to fare "
                "like others of their class, or worse."
            )
        if decision.hinges_on_dropout:
            return f"How dropout is handled decides whether there is a winner. {finding}"
        return finding

    @property
    def span(self) -> str:
        data, horizon = self.study.data, self.decision.settings.horizon
        length = horizon * data.step
        if data.time_unit is None or data.spacing == "visits" or not float(length).is_integer():
            return counted(horizon, "step")
        return counted(int(length), data.time_unit.removesuffix("s"))

    def amount(self, per_draw: Floats) -> str:
        """A mean and its interval, to the digits that the interval's width supports."""
        summary, rewards = interval(per_draw), self.decision.rewards
        width = (summary["upper"] - summary["lower"]) or abs(summary["mean"]) or 1
        digits = min(max(1 - math.floor(math.log10(width)), 0), 8)
        mean, lower, upper = (f"{value:z,.{digits}f}" for value in summary.values())
        units = f"in {rewards.units}" if rewards.units != "QALYs" else rewards.units
        if rewards.has_costs and self.study.decision.currency:
            units = f"{self.study.decision.currency} {units}"
        return f"{mean} {units} (90% interval {lower} to {upper})"


def _named(label: str) -> str:
    return f'"{label}"'


def _chance(comparison: Comparison) -> str:
    """The leader's chance. A near miss is never rounded up to read as clear."""
    chance = comparison.prob_best[comparison.leader]
    percent = round(100 * (chance if chance >= CLEAR else min(chance, CLEAR - 0.01)))
    return "over 99%" if percent >= 100 else f"{percent}%"
