"""What each treatment is worth to a patient now, if the policy takes over after it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from treatwise.core.arrays import Floats, Ints
from treatwise.core.cohort import Cohort
from treatwise.core.conditioning import Beliefs
from treatwise.core.draws import Draws
from treatwise.core.rewards import Rewards
from treatwise.robust.evaluation import position_values
from treatwise.robust.policy import END, Policy, standing
from treatwise.robust.recursion import Positions


def openings(policy: Policy, patients: Cohort) -> Ints:
    """The node that begins with each treatment, or `END` if it is barred: (patient, treatment)."""
    band, current = standing(patients)
    nodes, _ = policy.openings(policy.beliefs(patients), band, current)
    if policy.limits is not None:
        nodes[~policy.limits.allowed[band, current]] = END
    return nodes


@dataclass(frozen=True, eq=False)
class ActionValues:
    """One backward pass for many patients, to be read a block of them at a time.

    The policy's own reading of a record, the same in every draw, decides what follows a treatment.

    worth  (row, class, draw): the value of a position
    row    (patient, state, treatment): where in `worth` to look; -1 where the state is ruled out
    added  (patient, treatment): the price of a switch, or -inf where the limits bar it
    """

    worth: Floats
    row: Ints
    added: Floats
    hidden: bool

    @classmethod
    def of(cls, policy: Policy, draws: Draws, rewards: Rewards, patients: Cohort) -> Self:
        """Prepare for `patients`, in latent-class draws."""
        band, current = standing(patients)
        nodes, n_states = openings(policy, patients), len(draws.states)
        changed = (current[:, None] >= 0) & (current[:, None] != np.arange(nodes.shape[1]))
        added = np.where(nodes == END, -np.inf, rewards.payoff(draws[0]).switch * changed)
        nodes = np.where(nodes == END, nodes.max(axis=1, keepdims=True), nodes)

        possible = draws.hidden | (band[:, None] < 0) | (band[:, None] == np.arange(n_states))
        patient, state = np.nonzero(possible)
        clock = draws.clock(patients.last_visit)[patient, None]
        starts, index = Positions(clock, nodes[patient], state[:, None]).distinct()
        row = np.full((*possible.shape, nodes.shape[1]), -1, np.int32)
        row[patient, state] = index
        worth = position_values(policy, draws, rewards, starts, "value")
        return cls(np.ascontiguousarray(worth.swapaxes(1, 2)), row, added, draws.hidden)

    def at(self, block: slice, beliefs: Beliefs) -> Floats:
        """The values for a block of patients, given their `beliefs`: (patient, treatment, draw)."""
        row = self.row[block]
        values = np.repeat(self.added[block, :, None], self.worth.shape[-1], axis=2)
        possible = row[..., 0] >= 0
        if not self.hidden and (possible.sum(axis=1) == 1).all():
            terms = [(row[possible], beliefs.class_probability)]
        else:
            terms = list(zip(row.swapaxes(0, 1), np.moveaxis(beliefs.belief, -1, 0), strict=True))
        for rows, shares in terms:
            by_patient = np.ascontiguousarray(shares.transpose(1, 2, 0))
            for treatment, column in enumerate(rows.T):
                values[:, treatment] += np.einsum("pkd,pkd->pd", self.worth[column], by_patient)
        return values
