"""Which failed checks could overturn a verdict, in a sentence each."""

from typing import TYPE_CHECKING

import numpy as np
from scipy.special import ndtri

from treatwise.core.labels import counted, quoted
from treatwise.studies.decision import Decision
from treatwise.studies.held_out import LEVEL
from treatwise.studies.ranking import CLEAR

if TYPE_CHECKING:
    from treatwise.studies.checks import Check


def caveats_of(checks: dict[str, "Check"], decision: Decision) -> list[str]:
    """A failure counts against the verdict unless something independent of it bears that out."""
    faults = {
        "markov": "moves depend on more than the last state",
        "time": "moves change over time in ways that it misses",
        "shares": "it misses the shares of patients in each state",
        "score": "a simpler model predicts held-out patients better",
        "followers": "its values differ from what patients experienced",
    }
    failed = [fault for name, fault in faults.items() if checks[name].failed]
    second_opinion, borne_out = _without_the_model(checks["followers"], decision)
    caveats = []
    if failed and not borne_out:
        checks_of_fit = f"{counted(len(failed), 'check')} of fit"
        caveats.append(f"The model fails {checks_of_fit}: {'; '.join(failed)}.{second_opinion}")
    if checks["sensitivity"].failed:
        caveats.append(checks["sensitivity"].sentence)
    if (coverage := checks["coverage"]).failed:
        covered = coverage.table.patients[1:-1].sum() / coverage.table.patients.sum()
        caveats.append(
            f"The {LEVEL:.0%} ranges of outcomes hold for {covered:.0%} of held-out patients."
        )
    if checks["classes"].failed and decision.personalise:
        caveats.append("Some classes are small or hard to tell apart, and the policy may use them.")
    return caveats


def _without_the_model(followers: "Check", decision: Decision) -> tuple[str, bool]:
    """Who leads among the followers, and whether that is enough to support the verdict alone."""
    ranking = decision.comparison.ranking
    if len(ranking) < 2 or not set(ranking) <= set(followers.table.index):
        return "", False
    table = followers.table.loc[ranking]
    own, rivals, leader = table.iloc[0], table[1:], table.observed.idxmax()
    sentence = (
        f" Without the model, {quoted(leader)} "
        f"{'still leads' if leader == decision.leader else 'leads instead'} over the first "
        f"{counted(int(own.steps), 'step')}."
    )
    margin = ndtri(CLEAR) * np.hypot(own.observed_se, rivals.observed_se)
    clear = (
        own.observed - rivals.observed > margin
    ).all() and own.steps >= decision.settings.horizon
    return sentence, bool(clear and not followers.failed and not decision.personalise)
