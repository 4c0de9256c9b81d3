"""Smaller graphs that do the same thing."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from treatwise.core.cohort import UNTREATED
from treatwise.core.errors import InputError
from treatwise.robust.point_backup import distinct_rows
from treatwise.robust.policy import END, UNKNOWN, Policy


def merged(policy: Policy) -> Policy:
    """Merge the nodes that give the same treatments after every run of observations.

    This is Moore's algorithm: nodes stay together until their successors tell them apart.
    """
    policy = policy.trimmed()
    steps_left = np.zeros(len(policy), int) if policy.steps_left is None else policy.steps_left
    kept, kind = distinct_rows(np.column_stack([steps_left, policy.treatment]))
    while True:
        count = len(kept)
        kept, kind = distinct_rows(np.column_stack([kind, np.append(kind, END)[policy.successor]]))
        if len(kept) == count:
            return policy.renumbered(kept, kind)


def from_start(policy: Policy, belief: ArrayLike | None = None, band: int = UNKNOWN) -> Policy:
    """The merged graph that one newcomer follows. `belief` defaults to the policy's own start."""
    belief = policy.start if belief is None else belief
    if belief is None and policy.model is not None:
        model = policy.model
        chance = 1.0 if band == UNKNOWN else model.band_probability[0, ..., band]
        belief = (model.weight[0, :, None] * model.start[0] * chance).ravel()
    if belief is None and policy.entry is None:
        raise InputError(f"Policy {policy.name!r} has no start belief. Give one.")
    root = policy.first_node([1.0] if belief is None else belief, band, UNTREATED)
    entry = np.full((1, len(policy.observations) + 1, len(policy.treatments) + 1), root[0])
    return merged(replace(policy, roots=root, entry=entry, alpha=np.zeros((0, 0)), root_band=None))
