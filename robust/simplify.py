"""The simplest rule that keeps nearly all of a policy's gain, and what it loses."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from treatwise.core.arrays import Bools, Floats
from treatwise.core.cohort import UNTREATED, Cohort
from treatwise.core.draws import Fit
from treatwise.core.errors import InputError
from treatwise.core.rewards import Rewards
from treatwise.robust import graphs
from treatwise.robust.clause_search import ClauseSearch
from treatwise.robust.clauses import ClauseList, Line, fixed_lines
from treatwise.robust.evaluation import held_out, values
from treatwise.robust.occupancy import flows
from treatwise.robust.planning import Problem
from treatwise.robust.policy import Policy
from treatwise.robust.population import Population

if TYPE_CHECKING:
    import pandas as pd

SEARCHES = 3
"""How many of the policy's most used treatments are tried as the one to start with."""
WORD_PRICE = 0.01
"""The share of the gain that a clause must earn to be worth reading."""


@dataclass(frozen=True, eq=False)
class SimpleRule:
    """A rule that a clinician can follow from a card, in place of a policy.

    policy  the rule itself, as a graph
    lines   the first that applies to a patient is followed
    loss    (draw,) the policy's value less the rule's, in draws that chose neither
    gain    (draw,) the policy's value less that of the best single treatment
    """

    policy: Policy
    lines: tuple[Line, ...]
    loss: Floats
    gain: Floats
    units: str

    def __str__(self) -> str:
        return "\n".join([*self.sentences, self.summary])

    @property
    def sentences(self) -> list[str]:
        return list(map(str, self.lines))

    @property
    def table(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(self.lines, pd.RangeIndex(1, len(self.lines) + 1, name="line"))

    @property
    def kept(self) -> float:
        """The share of the mean gain that the rule keeps; 1 where there is none to lose."""
        gain, loss = self.gain.mean(), self.loss.mean()
        return 1.0 if loss <= 0 else float(1 - loss / max(gain, loss))

    @property
    def summary(self) -> str:
        if self.loss.mean() <= 0:
            return "On average this rule loses nothing against the full policy."
        loss, lower, upper = (
            f"{float(f'{figure:.3g}'):,.10g}"
            for figure in (self.loss.mean(), *np.quantile(self.loss, [0.05, 0.95]))
        )
        return (
            f"This rule keeps {self.kept:.0%} of the full policy's gain over the best single "
            f"treatment. Per patient it loses {loss} in {self.units} "
            f"(90% interval {lower} to {upper})."
        )


def simplest_rule(
    policy: Policy,
    fit: Fit,
    rewards: Rewards,
    *,
    cohort: Cohort | Population | None = None,
    keep: float = 0.9,
    max_clauses: int = 6,
) -> SimpleRule:
    """The shortest rule found that keeps `keep` of the policy's gain over one fixed treatment.

    Rules look only at the band, the current treatment, the step and, for the first treatment, the
    class that a newcomer most resembles. They obey the policy's limits, and name only treatments
    that it uses. If none keeps enough, the best is returned; its `kept` says how much.
    """
    if not 0 < keep <= 1:
        raise InputError(f"`keep` is {keep}; give a share above 0 and at most 1, such as 0.9.")
    problem = Problem.behind(policy, fit, rewards, cohort)
    limits, population = problem.limits, problem.population
    use = flows(policy, problem.classes, population).share

    leaders = np.flatnonzero(limits.can_lead)
    fixed = [graphs.fixed(fit, limits.treatments[at], len(use), limits) for at in leaders]
    target, *of_fixed = problem.values([policy, *fixed]).mean(axis=1)
    leader = int(np.argmax(of_fixed))
    enough = target - (1 - keep) * max(target - of_fixed[leader], 0) - 1e-10 * abs(target)
    best, rule, lines = of_fixed[leader], fixed[leader], fixed_lines(limits, leaders[leader])
    if best < enough:
        for graph, clauses in _ever_longer(problem, use, target - best, max_clauses):
            if (value := problem.values([graph]).mean()) > best:
                best, rule, lines = value, graph, clauses.lines()
            if best >= enough:
                break

    rule = problem.signed(replace(rule, name="simple rule", seen=policy.seen))
    full, simple, single = values(
        [policy, rule, fixed[leader]], held_out(rule, fit.draws), rewards, population
    )
    return SimpleRule(rule, tuple(lines), full - simple, full - single, rewards.units)


def _ever_longer(
    problem: Problem, use: Floats, gain: float, most: int
) -> Iterator[tuple[Policy, ClauseList]]:
    """The best rule found with each number of clauses."""
    model, limits = problem.model, problem.limits
    shares = np.eye(model.n_classes) if model.blend is None else model.blend[0]
    resemblance = np.repeat(shares.T, len(model.states), axis=1)
    kind = (problem.newcomers.reshape(len(problem.newcomers), -1) @ resemblance.T).argmax(axis=1)
    newcomers = np.zeros((len(resemblance), len(model.bands) + 1, *model.start.shape[1:]))
    band = np.maximum(problem.population.patients.outcome, -1)
    np.add.at(newcomers, (kind, band), problem.newcomers)
    # Where the first band says all that is known of the class, a rule should name the band.
    if (newcomers.any(axis=(2, 3)).sum(axis=0) <= 1).all():
        newcomers = newcomers.sum(axis=0, keepdims=True)

    usable: Bools = use.max(axis=0) >= 0.01
    search = ClauseSearch(
        problem.worlds,
        model.band_probability[0],
        newcomers,
        problem.switch,
        usable,
        WORD_PRICE * gain,
    )
    favourites = np.argsort(-(use[0] + use.mean(axis=0)))[: min(SEARCHES, usable.sum())]
    plain = [ClauseList.plain(limits, int(at), len(newcomers), len(use)) for at in favourites]
    found = [each for rule in plain for each in search.grown(rule, most)]
    best_by_length = {
        len(each.rule.clauses): each.rule for each in sorted(found, key=lambda each: each.value)
    }
    for _, rule in sorted(best_by_length.items()):
        graph = graphs.from_table(model, rule.table, len(use), limits, name="simple rule")
        entry = np.tile(rule.table[0], (len(rule.first), 1, 1))
        entry[..., UNTREATED] = rule.first
        if (rule.first == rule.first[0]).all():
            yield replace(graph, entry=entry[:1]), rule
        else:
            yield replace(graph, entry=entry, alpha=resemblance, model=model), rule
