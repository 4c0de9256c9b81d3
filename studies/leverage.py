"""Which inputs move the decision: the value of learning each, and one-way changes to each."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from treatwise.core.arrays import Floats
from treatwise.core.draws import Draws
from treatwise.core.rewards import Input, Rewards
from treatwise.studies.economics import evpi

GROUPS = {"utility": "Utilities", "cost": "Treatment costs", "state_cost": "State costs"}
NAMES = {"utility": "Utility of {}", "cost": "Cost of {}", "state_cost": "Cost of state {}"}
CURVED = "Discount rate"
"""Values are linear in every other input, so one more evaluation gives both ends of its bar."""
TAILS = (0.05, 0.95)
UTILITY_SHIFT, COST_SHIFT = 0.05, 0.2
"""How far a figure with no standard error is moved: by this amount, and by this share."""


def information(
    benefit: Floats, at_means: Floats, responses: Mapping[str, Floats], inputs: Mapping[str, Floats]
) -> pd.Series:
    """The expected value of perfect information per patient, in all and for groups of parameters.

    benefit    (draw, strategy)
    at_means   the same with utilities and costs at their means
    responses  for each treatment, its expected outcome in each draw
    inputs     for each uncertain group of utilities or costs, its (draw, figure) values

    Net benefit is linear in utilities and costs, which are independent of the fitted model. So
    `at_means` is exactly the expectation given the model, and a linear regression gives the one
    given a group of inputs. One treatment's response takes a cubic regression.
    """
    given = {"Everything": benefit}
    if inputs:
        given["The fitted model"] = at_means
    for name, figures in inputs.items():
        centred = figures - figures.mean(axis=0)
        slopes = np.linalg.lstsq(centred, benefit - at_means)[0]
        given[name] = benefit.mean(axis=0) + centred @ slopes
    for name, response in responses.items():
        given[f"Response to {name}"] = _regressed(at_means, response, response)
    # Estimates of a part can pass the whole by Monte Carlo error alone.
    values = {name: min(evpi(expected), evpi(benefit)) for name, expected in given.items()}
    return pd.Series(values, name="evpi").rename_axis("learning")


def uncertain_inputs(rewards: Rewards, draws: Draws) -> dict[str, Floats]:
    """The utilities and costs that have standard errors, by group: (draw, figure)."""
    groups: dict[str, list[Floats]] = {}
    for item in rewards.inputs(draws.bands, draws.treatments):
        if item.se:
            groups.setdefault(GROUPS[item.field], []).append(item.drawn(draws.serials))
    return {name: np.stack(figures, axis=1) for name, figures in groups.items()}


def tornado(
    advantage: Floats,
    reprice: Callable[[Rewards], float],
    rewards: Rewards,
    draws: Draws,
    responses: Mapping[str, Floats],
) -> pd.DataFrame:
    """The mean advantage of one strategy over another as each input moves alone; widest first.

    advantage  (draw,) under `rewards`
    reprice    the mean advantage under other rewards. Only its changes are used, so it may rest
               on a few draws.

    Uncertain inputs move between their 5th and 95th percentiles. Strategies are not replanned.
    """
    base, rows = float(advantage.mean()), {}
    unchanged = reprice(rewards.certain())
    for name, now, ends, changed in _changes(rewards, draws):
        if name == CURVED:
            shifts = [0.0 if end == now else reprice(changed(end)) - unchanged for end in ends]
        else:
            farthest = max(ends, key=lambda end: abs(end - now))
            slope = (reprice(changed(farthest)) - unchanged) / (farthest - now or 1)
            shifts = [slope * (end - now) for end in ends]
        rows[name] = (*ends, *(base + shift for shift in shifts))
    for name, response in responses.items():
        tails = np.quantile(response, TAILS)
        rows[f"Response to {name}"] = (*tails, *_regressed(advantage, response, tails))
    frame = pd.DataFrame.from_dict(rows, "index", columns=["low", "high", "at_low", "at_high"])
    swing = (frame["at_high"] - frame["at_low"]).abs().sort_values(ascending=False, kind="stable")
    return frame.loc[swing.index].assign(base=base).rename_axis("input")


def _changes(
    rewards: Rewards, draws: Draws
) -> Iterator[tuple[str, float, tuple[float, float], Callable[[float], Rewards]]]:
    """Each input's name, its present, low and high values, and how to put one in its place."""
    certain = rewards.certain()

    def setter(field: str, label: str | None = None) -> Callable[[float], Rewards]:
        def changed(value: float) -> Rewards:
            new = getattr(certain, field)
            if label is None:
                new = value
            elif field == "cost":
                new = {**new, label: value}
            else:
                new = np.where(np.array(draws.bands) == label, value, new)
            return replace(certain, **{field: new})

        return changed

    for item in rewards.inputs(draws.bands, draws.treatments):
        if item.mean or item.field == "utility":
            name = NAMES[item.field].format(item.label)
            yield name, item.mean, _ends(item), setter(item.field, item.label)
    if rewards.switch_cost:
        ends = _either_side(rewards.switch_cost)
        yield "Cost of a switch", rewards.switch_cost, ends, setter("switch_cost")
    if rewards.has_costs:
        ends = (0.5 * rewards.price, 1.5 * rewards.price)
        yield "Willingness to pay", rewards.price, ends, setter("willingness_to_pay")
    if rewards.utility is not None or rewards.discount:
        ends = (0.0, max(0.05, 2 * rewards.discount))
        yield CURVED, rewards.discount, ends, setter("discount")
    yield "Half-cycle correction", rewards.half_cycle, (0.0, 1.0), setter("half_cycle")


def _ends(item: Input) -> tuple[float, float]:
    if item.se:
        low, high = np.quantile(item.drawn(np.arange(20_000)), TAILS)
        return float(low), float(high)
    if item.field != "utility":
        return _either_side(item.mean)
    high = item.mean + UTILITY_SHIFT
    return item.mean - UTILITY_SHIFT, min(high, 1.0) if item.mean <= 1 else high


def _either_side(cost: float) -> tuple[float, float]:
    return cost - COST_SHIFT * abs(cost), cost + COST_SHIFT * abs(cost)


def _regressed(values: Floats, on: Floats, at: Floats) -> Floats:
    """The mean of `values` (draw, ...) where `on` (draw,) equals each of `at`."""

    def powers(points: Floats) -> Floats:
        return np.vander((points - on.mean()) / (on.std() or 1.0), 4)

    return np.asarray(powers(at) @ np.linalg.lstsq(powers(on), values)[0])
