"""The range of one patient's outcomes, by LSU rollouts (Marivate et al. 2014).

Each rollout takes a posterior draw, then a class and state given the patient's record in that
draw, and then lets chance run its course. So the range carries all three kinds of uncertainty.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from treatwise.core.arrays import Floats, Ints
from treatwise.core.cohort import Cohort
from treatwise.core.conditioning import Beliefs, condition
from treatwise.core.draws import Fit
from treatwise.core.errors import InputError
from treatwise.core.limits import Limit
from treatwise.core.mixtures import as_classes
from treatwise.core.rewards import Part, Rewards
from treatwise.robust.action_values import openings
from treatwise.robust.clinical_limits import position
from treatwise.robust.evaluation import held_out
from treatwise.robust.policy import END, Policy, standing
from treatwise.robust.recursion import Positions
from treatwise.robust.rollouts import (
    RUNS_AT_ONCE,
    Runs,
    Simulator,
    Step,
    following,
    require_same_labels,
)
from treatwise.robust.rules import Rule

KEPT = Limit(400_000_000, "simulated numbers")
REMEMBERED = 40_000_000
"""How many returns `GraphReturns` keeps before it starts afresh."""


@dataclass(frozen=True, eq=False)
class Paths:
    """Each rollout step by step: (patient, rollout, step).

    treatment, state, band  positions in the fit's labels: what was given, and where it led
    reward                  discounted; it sums over steps to the return
    """

    treatment: Ints
    state: Ints
    band: Ints
    reward: Floats


@dataclass(frozen=True, eq=False)
class Forecast:
    """Equally likely futures for each patient, from the step after their last visit.

    table    by patient: `expected`, and `outcome_low` to `outcome_high`, the central `level`
    returns  (patient, rollout), if they were kept
    paths    if they were kept
    """

    level: float
    units: str
    table: pd.DataFrame
    returns: Floats | None
    paths: Paths | None

    def __repr__(self) -> str:
        return f"Forecast in {self.units}, with {self.level:.0%} ranges:\n{self.table}"

    def _repr_html_(self) -> str:
        return str(self.table.to_html(max_rows=20))

    def to_frame(self) -> pd.DataFrame:
        return self.table.copy()


def forecast(
    policy: Policy | Rule,
    fit: Fit,
    rewards: Rewards,
    patients: Cohort,
    level: float = 0.8,
    *,
    first: str | None = None,
    horizon: int | None = None,
    rollouts: int = 2000,
    returns: bool = False,
    paths: bool = False,
    part: Part = "value",
    seed: int = 0,
) -> Forecast:
    """Forecast each patient's return under `policy`, from their covariates and past visits.

    first     a treatment for the first step, before the policy takes over
    horizon   how many of the policy's steps to follow; all of them by default
    rollouts  per patient; rounded up so that every draw has equally many
    returns   keep each rollout's return
    paths     keep each rollout's steps, and its return
    """
    if not 0 < level < 1:
        raise InputError(f"`level` is {level!r}. Give a probability, such as 0.8.")
    if rollouts < 1:
        raise InputError(f"`rollouts` is {rollouts}. Give 1 or more.")
    horizon = _steps_to_follow(policy, horizon)
    draws = as_classes(held_out(policy, fit.draws).thinned(rollouts))
    require_same_labels(policy, draws)
    simulator = Simulator.of(draws, rewards.payoff(draws, part), rollouts, seed)
    shape = (len(patients), simulator.rollouts)
    KEPT.check(
        shape[0] * shape[1] * (horizon if paths else returns),
        "This forecast would keep",
        "Forecast fewer patients at a time.",
    )
    kept = np.empty(shape) if returns or paths else None
    trails = _empty_paths((*shape, horizon)) if paths else None
    nodes = _first_nodes(policy, patients, first)
    summary = np.empty((len(patients), 3))
    remembered = GraphReturns(policy, simulator, horizon) if isinstance(policy, Policy) else None

    for block in simulator.blocks(patients):
        some = patients[block]
        beliefs = condition(draws, some)
        if remembered is not None and trails is None:
            totals = remembered.of(some, beliefs, nodes[block])
        else:
            totals = np.zeros((len(some), simulator.rollouts))
            steps = _every_step(policy, nodes[block], simulator, some, beliefs, horizon)
            for who, number, step in steps:
                totals[who] += step.reward.reshape(-1, simulator.rollouts)
                for name, values in step._asdict().items() if trails else ():
                    getattr(trails, name)[block][who, :, number] = values.reshape(-1, shape[1])
        if kept is not None:
            kept[block] = totals
        summary[block] = np.column_stack([totals.mean(axis=1), *central(totals, level)])

    index = pd.Index(patients.patients, name="patient")
    table = pd.DataFrame(summary, index, ["expected", "outcome_low", "outcome_high"])
    return Forecast(level, rewards.units_of(part), table, kept, trails)


def central(returns: Floats, level: float) -> tuple[Floats, Floats]:
    """The ends of the central `level` of each row. They are returns that occurred."""
    ordered = np.sort(returns, axis=1)
    outside = int((1 - level) / 2 * returns.shape[1] + 1e-9)
    return ordered[:, outside], ordered[:, -1 - outside]


class GraphReturns:
    """Returns under a policy graph, each simulated at most once however many patients need it.

    With common luck, a return depends only on the rollout's number, the class and the first
    position. A patient's record merely decides which of those their rollouts pick.
    """

    def __init__(self, policy: Policy, simulator: Simulator, horizon: int) -> None:
        self.policy, self.simulator, self.horizon = policy, simulator, horizon
        self._forget()

    def of(self, patients: Cohort, beliefs: Beliefs, nodes: Ints) -> Floats:
        """The returns of patients who begin at `nodes`: (patient, rollout)."""
        draws, rollouts = self.simulator.draws, self.simulator.rollouts
        band, current = standing(patients)
        group, state = _starts(self.simulator, beliefs, band)
        if len(self._returns) > REMEMBERED:
            self._forget()
        clock = draws.clock(patients.last_visit)[:, None]
        if state.shape[1] == 1:
            slot = self._slots(Positions(clock, nodes[:, None], state))
        else:
            states = np.arange(len(draws.states))
            every_state = self._slots(Positions(clock, nodes[:, None], states))
            slot = np.take_along_axis(every_state, state, axis=1)
        places = group * np.int64(rollouts)
        places += slot * (draws.n_classes * rollouts)
        places += np.arange(rollouts)
        returns = self._returns[places]
        if (unknown := np.isnan(returns)).any():
            wanted = np.zeros(len(self._returns), bool)
            wanted[places[unknown]] = True
            self._simulate(np.flatnonzero(wanted))
            returns = self._returns[places]
        if switch := self.simulator.payoff.switch:
            returns += (
                switch * ((current >= 0) & (current != self.policy.treatment[nodes]))[:, None]
            )
        return returns

    def _forget(self) -> None:
        self._slot_of: dict[tuple[int, ...], int] = {}
        self._returns = np.empty(0)

    def _slots(self, starts: Positions) -> Ints:
        """Find, or make, room for the returns from each of `starts`."""
        distinct, which = starts.distinct()
        keys = map(tuple, np.transpose(distinct).tolist())
        slots = [self._slot_of.setdefault(key, len(self._slot_of)) for key in keys]
        needed = len(self._slot_of) * self.simulator.draws.n_classes * self.simulator.rollouts
        if (short := needed - len(self._returns)) > 0:
            self._returns = np.append(self._returns, np.full(short + needed // 4, np.nan))
        return np.array(slots)[which]

    def _simulate(self, places: Ints) -> None:
        draws, rollouts = self.simulator.draws, self.simulator.rollouts
        starts = np.array(list(self._slot_of)).T
        shape = (len(self._slot_of), draws.n_classes, rollouts)
        # Runs in the same draw read the same matrices.
        places = places[np.argsort((places % len(draws)).astype(np.uint16), kind="stable")]
        for begin in range(0, len(places), RUNS_AT_ONCE):
            some = places[begin : begin + RUNS_AT_ONCE]
            slot, group, rollout = np.unravel_index(some, shape)
            clock, node, state = starts.take(slot, axis=1)
            unknown = np.full(len(some), -1)
            runs = Runs(rollout, clock, group, state, band=unknown, current=unknown)
            steps = self.simulator.steps(following(self.policy, node), runs, self.horizon)
            self._returns[some] = sum(step.reward for step in steps)


def _starts(simulator: Simulator, beliefs: Beliefs, band: Ints) -> tuple[Ints, Ints]:
    """Each rollout's class and state: (patient, rollout), or (patient, 1) for known states."""
    if not simulator.draws.hidden and (band >= 0).all():
        return simulator.starts(beliefs.class_probability), band[:, None].astype(int)
    joint = beliefs.belief
    return np.divmod(simulator.starts(joint.reshape(*joint.shape[:2], -1)), joint.shape[-1])


def _every_step(
    policy: Policy | Rule,
    nodes: Ints,
    simulator: Simulator,
    patients: Cohort,
    beliefs: Beliefs,
    horizon: int,
) -> Iterator[tuple[slice, int, Step]]:
    """Simulate all the rollouts of a few patients at a time, and yield each step of theirs."""
    band, current = standing(patients)
    clock = simulator.draws.clock(patients.last_visit)
    group, state = np.broadcast_arrays(*_starts(simulator, beliefs, band))
    size = max(1, RUNS_AT_ONCE // simulator.rollouts)
    for begin in range(0, len(patients), size):
        some = slice(begin, begin + size)
        who, rollout = np.indices(group[some].shape).reshape(2, -1)
        runs = Runs(
            rollout,
            clock[some][who],
            group[some].ravel(),
            state[some].ravel(),
            band[some][who],
            current[some][who],
        )
        if isinstance(policy, Rule):
            clinician = policy.clinician(patients[some], who)
        else:
            clinician = following(policy, nodes[some][who])
        for number, step in enumerate(simulator.steps(clinician, runs, horizon)):
            yield some, number, step


def _first_nodes(policy: Policy | Rule, patients: Cohort, first: str | None) -> Ints:
    if isinstance(policy, Rule):
        if first is not None:
            raise InputError(f"`first` needs a policy graph, and {policy.name!r} is a rule.")
        return np.full(len(patients), END)
    if first is None:
        return policy.first_nodes(patients)
    nodes = openings(policy, patients)[:, position(first, policy.treatments)]
    if len(barred := patients.patients[nodes == END]):
        raise InputError(f"The limits do not allow {first!r} next for patient {barred[0]}.")
    return nodes


def _empty_paths(shape: tuple[int, ...]) -> Paths:
    positions: NDArray[Any] = np.empty((3, *shape), np.int8)
    return Paths(positions[0], positions[1], positions[2], np.empty(shape))


def _steps_to_follow(policy: Policy | Rule, horizon: int | None) -> int:
    steps = policy.horizon if horizon is None else horizon
    if steps is None:
        raise InputError(f"{policy.name!r} never ends. Give the `horizon` to forecast over.")
    if not 1 <= steps <= (policy.horizon or steps):
        raise InputError(f"`horizon` is {steps}, but {policy.name!r} has {policy.horizon} steps.")
    return steps
