"""Gong (2019, figures 3.3 to 3.6 and B.7): ten policies on new patients, and ours beside them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from treatwise.core.arrays import Floats, Ints
from treatwise.core.draws import Draws
from treatwise.core.rewards import Rewards
from treatwise.core.simulation import Simulated, simulate
from treatwise.inference.baum_welch import BaumWelch
from treatwise.inference.collaborative import CollaborativeEM
from treatwise.inference.fine_tuning import fine_tune, personal
from treatwise.robust.planning import plan
from treatwise.robust.policy import Policy
from treatwise.robust.solving import solve
from treatwise.studies import depression
from treatwise.studies.depression import HORIZON, REWARDS
from treatwise.studies.experiment_tools import (
    MIXED,
    from_health,
    healthy_beliefs,
    posterior_of,
    true_value,
    true_values,
)
from treatwise.studies.runner import SimulationStudy

RUNS = 100
"""Simulated courses of each patient under each policy."""
BASE, OURS, TRUE, POCM = "base case", "treatwise", "pomdp_true", "pomdp_pocm"
SAME_BASES = "pomdp_posterior_bases"
"""Like the thesis's policy, on an estimated membership, but with the posterior's better bases."""


@dataclass(frozen=True)
class Setting:
    rewards: Rewards = REWARDS
    factor: float = depression.FACTOR
    periods: int = 10
    n_states: int = 3
    blur: float = 0.0


SETTINGS = {
    BASE: Setting(),
    "weak effect of II": Setting(factor=0.8),
    **{name: Setting(rewards) for name, rewards in depression.OTHER_REWARDS.items()},
    "short trial period": Setting(periods=5),
    "five states": Setting(replace(REWARDS, utility=(1, 0.5, 0.4, 0.3, 0.1)), n_states=5),
    "less distinct bases": Setting(blur=0.5),
}


@dataclass(frozen=True, eq=False)
class Trial:
    setting: Setting
    truth: Draws
    training: Simulated
    new: Simulated


type Chooser = Callable[[int, Ints, Floats], Ints]
"""From the step, the bands seen (patient, run) and beliefs (patient, run, state), treatments."""


@dataclass(frozen=True, eq=False)
class Contender:
    """A way of choosing, and the `model` (one draw, or one per patient) that it believes.

    belief  (patient, class, state) before the first step; by default, sure of the best state
    exact   (patient,) the true expected returns, where the policy is a graph
    """

    choose: Chooser
    model: Draws
    belief: Floats | None = None
    exact: Floats | None = None


def study(quick: bool, seed: int) -> SimulationStudy:
    names = list(SETTINGS)[: 2 if quick else None]
    worlds = {name: partial(_trial, SETTINGS[name]) for name in names}
    return SimulationStudy(worlds, [40 if quick else 800], {"all policies": _compare}, 1, seed)


def mean_regrets(table: pd.DataFrame) -> pd.DataFrame:
    """What each planned policy loses against the true model's: (setting, policy)."""
    planned = table.dropna(subset="regret")
    return planned.pivot_table("regret", "world", "policy", sort=False).drop(columns=TRUE)


def _trial(setting: Setting, size: int, rng: np.random.Generator) -> Trial:
    world = partial(depression.world, n_states=setting.n_states, blur=setting.blur)
    truth, periods = world(setting.factor), (setting.periods, setting.periods)
    training = depression.patients(size, truth=world(None), seed=rng)
    new = depression.patients(size // 4, truth=truth, periods=periods, seed=rng)
    return Trial(setting, truth, training, new)


def _compare(trial: Trial, rng: np.random.Generator) -> pd.DataFrame:
    contenders = _planned(trial, rng)
    contenders |= _heuristics(contenders[POCM].model, rng)
    shares, luck = trial.new.membership, int(rng.integers(2**63))
    subgroup = np.where(shares.max(axis=1) > 0.8, shares.argmax(axis=1), -1)
    best, tables = contenders[TRUE].exact, []
    for name, contender in contenders.items():
        table = pd.DataFrame(_outcomes(trial, contender, luck))
        table.insert(0, "subgroup", np.array([*depression.COURSES, "mixed"])[subgroup])
        table.insert(0, "policy", name)
        regret = None if contender.exact is None or best is None else best - contender.exact
        tables.append(table.assign(regret=regret))
    return pd.concat(tables)


def _planned(trial: Trial, rng: np.random.Generator) -> dict[str, Contender]:
    rewards, records = trial.setting.rewards, trial.new.cohort
    with_two = partial(depression.with_treatment_two, factor=trial.setting.factor)
    pocm = with_two(CollaborativeEM(n_init=1, random_state=rng).fit(trial.training.cohort).draws)
    posterior = with_two(posterior_of(trial.training.cohort, MIXED, rng).draws)
    models = {
        TRUE: personal(trial.truth, trial.new.membership),
        POCM: personal(pocm, fine_tune(pocm, records).estimate.to_numpy()),
        SAME_BASES: personal(posterior.mean(), fine_tune(posterior, records).estimate.to_numpy()),
        "pomdp_hmm": BaumWelch(per_patient=True, random_state=rng).fit(records).patient_draws_,
    }
    truths = from_health(models[TRUE], rewards)

    adaptive = plan(posterior, rewards, horizon=HORIZON, risk=None, seed=rng)
    types, belief = healthy_beliefs(adaptive, posterior, records)
    roots = adaptive.first_node(belief.reshape(len(records), -1))
    exact = [true_values(adaptive, truth)[root] for truth, root in zip(truths, roots, strict=True)]
    contenders = {OURS: Contender(_following([adaptive], roots), types, belief, np.array(exact))}
    for name, model in models.items():
        policies = [solve(problem, HORIZON) for problem in from_health(model, rewards)]
        roots = np.array([policy.first_node(truths[0].start)[0] for policy in policies])
        exact = list(map(true_value, policies, truths))
        contenders[name] = Contender(_following(policies, roots), model, exact=np.array(exact))
    return contenders


def _following(policies: list[Policy], roots: Ints) -> Chooser:
    """Walk one graph for everyone, or one for each patient, from `roots` (patient,)."""
    sizes = np.array([len(policy) for policy in policies])
    first = (sizes.cumsum() - sizes)[:, None]
    treatment = np.concatenate([policy.treatment for policy in policies])
    successor = np.concatenate([policy.successor for policy in policies])
    nodes = roots[:, None].repeat(RUNS, axis=1)

    def choose(step: int, bands: Ints, belief: Floats) -> Ints:
        if step:
            nodes[:] = successor[first + nodes, bands]
        return treatment[first + nodes]

    return choose


def _heuristics(model: Draws, rng: np.random.Generator) -> dict[str, Contender]:
    """Table 3.1's rules, with beliefs by POCM's estimate. A score of 10 is in the top band."""
    top = len(model.bands) - 1
    wants_two: dict[str, Callable[[int, Ints, Floats], np.ndarray]] = {
        "random": lambda step, bands, belief: rng.random(bands.shape) < 0.3,
        "s_0.1": lambda step, bands, belief: belief[..., -1] >= 0.1,
        "s_0.5": lambda step, bands, belief: belief[..., -1] >= 0.5,
        "h_0.9": lambda step, bands, belief: belief[..., 0] <= 0.9,
        "h_0.5": lambda step, bands, belief: belief[..., 0] <= 0.5,
        "o_5": lambda step, bands, belief: bands > 0,
        "o_10": lambda step, bands, belief: bands == top,
    }
    return {name: Contender(rule, model) for name, rule in wants_two.items()}


def _outcomes(trial: Trial, contender: Contender, luck: int) -> dict[str, Floats]:
    """Each patient's means over their runs. Every contender meets the same `luck`."""
    truth, model, n_patients = trial.truth, contender.model, len(trial.new.cohort)
    healthy = np.eye(len(truth.states))[0]
    belief = healthy[None, None] if contender.belief is None else contender.belief
    belief = np.broadcast_to(belief[:, None], (n_patients, RUNS, *belief.shape[1:]))
    own = (np.arange(n_patients) % len(model))[:, None]
    beliefs = []

    def prescribe(step: int, seen: Ints, last: Ints, rng: np.random.Generator) -> Ints:
        nonlocal belief
        bands, given = seen.reshape(n_patients, RUNS), last.reshape(n_patients, RUNS)
        if step:
            belief = np.einsum("prks,prkst->prkt", belief, model.transition[own, :, given])
            # The floor lets a belief recover from a visit that its model rules out.
            belief = (belief + 1e-200) * model.band_probability[own, :, :, bands]
            belief /= belief.sum(axis=(2, 3), keepdims=True)
        beliefs.append(belief.sum(axis=2))
        if step == HORIZON:
            return last
        return contender.choose(step, bands, beliefs[-1]).ravel().astype(int)

    course = simulate(
        replace(truth, start=np.broadcast_to(healthy, truth.start.shape)),
        n_patients * RUNS,
        HORIZON + 1,
        prescriber=prescribe,
        membership=trial.new.membership.repeat(RUNS, axis=0),
        seed=luck,
    )
    states = course.states.reshape(n_patients, RUNS, -1)[..., 1:]
    given = course.cohort.treatment.reshape(n_patients, RUNS, -1)[..., :-1]
    payoff = trial.setting.rewards.payoff(truth)
    earned = payoff.arriving[0, 0, given, states] + payoff.leaving[0, 0, given, 0]
    in_true_state = np.take_along_axis(np.stack(beliefs[1:], axis=2), states[..., None], axis=3)
    by_run = {
        "net_benefit": earned @ payoff.discount ** np.arange(HORIZON),
        "accuracy": in_true_state.mean(axis=(2, 3)),
        "switches": (np.diff(given) != 0).sum(axis=2),
        "share_of_two": given.mean(axis=2),
        "mean_state": states.mean(axis=2),
    }
    return {name: values.mean(axis=1) for name, values in by_run.items()}
