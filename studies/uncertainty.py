"""Where the doubt about one patient's outcome comes from, and how much of it visits remove."""

import numpy as np
import pandas as pd

from treatwise.core.arrays import Floats, Ints
from treatwise.core.cohort import Cohort
from treatwise.core.conditioning import blocks, condition
from treatwise.core.draws import Draws, Fit
from treatwise.core.errors import InputError
from treatwise.core.mixtures import as_classes
from treatwise.core.rewards import Payoff, Rewards
from treatwise.robust.evaluation import held_out
from treatwise.robust.forecasting import forecast
from treatwise.robust.policy import Policy

SOURCES = ("limited data", "unknown class", "chance")
DRAWS = 64


def variance_split(policy: Policy, fit: Fit, rewards: Rewards, patients: Cohort) -> pd.DataFrame:
    """Split the variance of each patient's outcome into the three sources of Marivate et al.

    By the law of total variance, without simulation:

    limited data   between draws, of the patient's expected outcome; uncertain prices count here
    unknown class  between the classes that the patient may belong to, within a draw
    chance         of the outcome itself, given the draw and the class
    """
    draws = as_classes(fit.draws)
    roots, root_of = np.unique(policy.first_nodes(patients), return_inverse=True)
    clocks, clock_of = np.unique(draws.clock(patients.last_visit), return_inverse=True)
    payoff = rewards.payoff(draws)
    moments = [_moments(policy, draws, payoff, roots, clock) for clock in clocks.tolist()]
    means, squares = np.stack(moments, axis=2)
    parts = np.empty((len(patients), 3))
    for block in blocks(draws, patients):
        beliefs = condition(draws, patients[block])
        share = beliefs.class_probability
        mean, square = (
            (beliefs.belief * moment[:, clock_of[block], root_of[block]]).sum(axis=-1)
            for moment in (means, squares)
        )
        between = np.divide(mean**2, share, out=np.zeros(share.shape), where=share > 0).sum(axis=-1)
        expected = mean.sum(axis=-1)
        parts[block, 0] = expected.var(axis=0)
        parts[block, 1] = (between - expected**2).mean(axis=0)
        parts[block, 2] = (square.sum(axis=-1) - between).mean(axis=0)
    frame = pd.DataFrame(parts.clip(0), pd.Index(patients.patients, name="patient"), SOURCES)
    return frame.assign(total=frame.sum(axis=1))


def _moments(
    policy: Policy, draws: Draws, payoff: Payoff, roots: Ints, clock: int
) -> tuple[Floats, Floats]:
    """The return's mean and mean square from each root at `clock`: (draw, root, class, state)."""
    if policy.horizon is None:
        raise InputError("The variance of an outcome needs a policy with a horizon.")
    layers = [roots]
    for _ in range(policy.horizon - 1):
        layers.append(np.unique(policy.successor[layers[-1]]))
    # Inside the loop, axes are (draw, class, node, state).
    mean = square = np.zeros((*draws.weight.shape, 1, len(draws.states)))
    for step, nodes in reversed(list(enumerate(layers))):
        given = policy.treatment[nodes]
        arriving, leaving = payoff.arriving[:, :, given], payoff.leaving[:, :, given]
        if step + 1 < len(layers):
            following = layers[step + 1]
            child = np.searchsorted(following, policy.successor[nodes])
            switch = payoff.switch * (policy.treatment[following][child] != given[:, None])
            mean, square = _after_the_visit(draws, mean, square, child, switch)
        mean, square = _plus(arriving, payoff.discount * mean, payoff.discount**2 * square)
        square += payoff.noise[:, :, None] ** 2
        for treatment in np.unique(given):
            backwards = draws.transition_at(clock + step)[:, :, treatment].swapaxes(-1, -2)
            for moment in (mean, square):
                moment[:, :, given == treatment] = moment[:, :, given == treatment] @ backwards
        mean, square = _plus(leaving, mean, square)
    return mean.swapaxes(1, 2), square.swapaxes(1, 2)


def _after_the_visit(
    draws: Draws, mean: Floats, square: Floats, child: Ints, switch: Floats
) -> tuple[Floats, Floats]:
    """Average the children's moments over the band seen. `child` and `switch` are (node, band)."""
    if draws.emission is None:
        own = np.arange(len(draws.states))
        return _plus(switch, mean[:, :, child, own], square[:, :, child, own])
    moments = _plus(switch[..., None], mean[:, :, child], square[:, :, child])
    first, second = (np.einsum("dcnbs,dcsb->dcns", each, draws.emission) for each in moments)
    return first, second


def _plus(constant: Floats, mean: Floats, square: Floats) -> tuple[Floats, Floats]:
    return constant + mean, constant**2 + 2 * constant * mean + square


def narrowing(
    policy: Policy,
    fit: Fit,
    rewards: Rewards,
    cohort: Cohort,
    *,
    patients: int = 60,
    seed: int = 0,
) -> pd.DataFrame:
    """The three variances and the `width` of the 80% range, by the steps of history known.

    Each row averages the same sample of `patients`, and looks the policy's whole horizon ahead.
    So the range does not shrink merely because less time is left.
    """
    last = cohort.last_visit
    followed = max(int(np.quantile(last, 0.5, method="higher")), 0)
    eligible = np.flatnonzero(last >= followed)
    rng = np.random.default_rng(seed)
    sample = cohort[np.sort(rng.permutation(eligible)[:patients])]
    # Early visits teach the most, so they are looked at more closely.
    seen = np.unique(sample.steps[sample.outcome >= 0])
    seen = np.union1d(0, seen[seen <= followed])
    steps = seen[np.unique(np.geomspace(1, len(seen), 7).round().astype(int)) - 1]
    histories = sample[np.tile(np.arange(len(sample)), len(steps))].until(steps.repeat(len(sample)))
    draws = held_out(policy, fit.draws).thinned(DRAWS)
    outcomes = forecast(policy, draws, rewards, histories, rollouts=5 * DRAWS, seed=seed).table
    split = variance_split(policy, draws, rewards, histories)
    split["width"] = (outcomes["outcome_high"] - outcomes["outcome_low"]).to_numpy()
    return split.groupby(steps.repeat(len(sample))).mean().rename_axis("step")
