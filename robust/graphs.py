"""Simple rules as policy graphs, so that they are evaluated exactly like a planned policy."""

from collections.abc import Mapping, Sequence

import numpy as np

from treatwise.core.arrays import Ints
from treatwise.core.draws import Fit
from treatwise.core.errors import InputError
from treatwise.robust.backward import require_horizon
from treatwise.robust.clinical_limits import Limits, position
from treatwise.robust.policy import END, Policy
from treatwise.robust.pomdp import Pomdp

type Labelled = Fit | Pomdp | Policy
"""Anything that names the bands and the treatments."""


def fixed(labels: Labelled, treatment: str, horizon: int, limits: Limits | None = None) -> Policy:
    """Always give `treatment`."""
    require_horizon(horizon)
    return sequence(labels, [treatment] * horizon, limits, name=f"always {treatment}")


def switch_at(
    labels: Labelled, first: str, then: str, step: int, horizon: int, limits: Limits | None = None
) -> Policy:
    """Give `first`, and `then` from `step` on. Steps count from 1."""
    require_horizon(horizon)
    if not 1 <= step <= horizon:
        raise InputError(f"`step` is {step}; give a step from 1 to the horizon, {horizon}.")
    steps = [first] * (step - 1) + [then] * (horizon - step + 1)
    return sequence(labels, steps, limits, name=f"{first}, then {then} from step {step}")


def sequence(
    labels: Labelled, steps: Sequence[str], limits: Limits | None = None, *, name: str = "sequence"
) -> Policy:
    """Give one named treatment at each step, whatever happens."""
    treatments = _names(labels)[1]
    wanted = np.array([position(treatment, treatments) for treatment in steps], int)
    return from_table(labels, wanted[:, None, None], len(steps), limits, name=name)


def by_band(
    labels: Labelled, rule: Mapping[str, str], horizon: int, limits: Limits | None = None
) -> Policy:
    """Give the treatment that `rule` names for the band last seen.

    A patient not yet seen is given the one for the middle band.
    """
    bands, treatments = _names(labels)
    named = {bands[position(band, bands, "state")]: given for band, given in rule.items()}
    if missing := [band for band in bands if band not in named]:
        raise InputError(f"The rule gives no treatment for state {missing[0]!r}. Name one.")
    wanted = np.array([position(named[band], treatments) for band in bands])
    wanted = np.append(wanted, wanted[len(bands) // 2])
    return from_table(labels, wanted[:, None], horizon, limits, name="rule by state")


def threshold(
    labels: Labelled, band: str, below: str, above: str, horizon: int, limits: Limits | None = None
) -> Policy:
    """Give `above` in `band` and the bands listed after it, and `below` in those before it."""
    bands = _names(labels)[0]
    cut = position(band, bands, "state")
    rule = {name: above if at >= cut else below for at, name in enumerate(bands)}
    return by_band(labels, rule, horizon, limits).renamed(f"{above} from {band}, else {below}")


def from_table(
    labels: Labelled, wanted: Ints, horizon: int, limits: Limits | None = None, *, name: str
) -> Policy:
    """The graph of a rule that looks only at the step, the band and the current treatment.

    `wanted` broadcasts to (step, band + 1, current + 1), the last two as in `Limits.allowed`.
    Where `limits` bar it, the patient continues, or failing that takes the first treatment allowed.
    The graph has a node for each step and treatment, so it can also begin with any treatment.
    """
    require_horizon(horizon)
    bands, treatments = _names(labels)
    count = len(treatments)
    table = np.broadcast_to(wanted, (horizon, len(bands) + 1, count + 1))
    if limits is not None:
        limits.require_labels(bands, treatments)
        table = within(limits, table)
    nodes = table + count * np.arange(horizon)[:, None, None]
    links = nodes[1:, :-1, :-1].swapaxes(1, 2).reshape(-1, len(bands))
    return Policy(
        name=name,
        treatments=treatments,
        observations=bands,
        treatment=np.tile(np.arange(count), horizon),
        successor=np.concatenate([links, np.full((count, len(bands)), END)]),
        steps_left=np.repeat(np.arange(horizon, 0, -1), count),
        roots=np.arange(count),
        entry=nodes[:1],
        limits=limits,
    )


def within(limits: Limits, wanted: Ints) -> Ints:
    """`wanted` (..., band + 1, current + 1) if allowed; else the current one; else the first."""
    count = len(limits.treatments)
    merit = 1 + np.eye(count + 1, count) + 2 * (wanted[..., None] == np.arange(count))
    return np.asarray((merit * limits.allowed).argmax(axis=-1))


def _names(labels: Labelled) -> tuple[tuple[str, ...], tuple[str, ...]]:
    if isinstance(labels, Pomdp | Policy):
        return labels.observations, labels.treatments
    return labels.draws.bands, labels.draws.treatments
