"""What the papers' experiments share: a posterior of fixed cost, and policies' true values."""

import numpy as np

from treatwise.bayes.posterior import Posterior
from treatwise.bayes.prior import Prior
from treatwise.bayes.runners import run_gibbs_alone
from treatwise.bayes.sampling import sample_model
from treatwise.core.arrays import Floats
from treatwise.core.cohort import Cohort
from treatwise.core.conditioning import condition
from treatwise.core.draws import Draws
from treatwise.core.mixtures import as_classes
from treatwise.core.rewards import Rewards
from treatwise.inference.structure import Structure
from treatwise.robust.policy import Policy
from treatwise.robust.pomdp import Pomdp
from treatwise.robust.uncertain import as_pomdps

MIXED = Structure(n_classes=3, mixed=True, hidden=True)


def posterior_of(cohort: Cohort, structure: Structure, rng: np.random.Generator) -> Posterior:
    """The default model and prior, in two chains that are not lengthened to pass a diagnostic."""
    thin = 8 if structure.mixed else 1
    return sample_model(
        cohort, structure, Prior(), run_gibbs_alone, draws=200, chains=2, thin=thin, rng=rng
    )


def from_health(own: Draws, rewards: Rewards) -> list[Pomdp]:
    """Each one-class draw as the problem of a patient who starts in the best state."""
    healthy = np.zeros(own.start.shape)
    healthy[..., 0] = 1
    return as_pomdps(own.with_arrays({"start": healthy}), rewards)


def healthy_beliefs(policy: Policy, draws: Draws, records: Cohort) -> tuple[Draws, Floats]:
    """A model, and its beliefs (patient, class, state) of patients with `records` who are now well.

    It is the policy's own, or the mean of `draws` where a fixed treatment was the best plan.
    """
    model = policy.model or as_classes(draws.mean())
    classes = condition(model, records).class_probability[0]
    return model, classes[..., None] * np.eye(len(model.states))[0]


def true_values(policy: Policy, truth: Pomdp) -> Floats:
    """The expected return from the start of `truth`, beginning at each node: (node,)."""
    assert policy.steps_left is not None
    # The spare last row is where the successors of the last step, at -1, find the terminal reward.
    values = np.tile(truth.terminal, (len(policy) + 1, 1))
    for steps_left in range(1, policy.steps_left.max() + 1):
        nodes = np.flatnonzero(policy.steps_left == steps_left)
        given = policy.treatment[nodes]
        arriving = np.einsum("nso,nos->ns", truth.emission[given], values[policy.successor[nodes]])
        ahead = np.einsum("nst,nt->ns", truth.transition[given], arriving)
        values[nodes] = truth.reward[given] + truth.discount * ahead
    return values[:-1] @ truth.start


def true_value(policy: Policy, truth: Pomdp) -> float:
    """The expected return in `truth` of a policy that was solved for a model with its states."""
    return float(true_values(policy, truth)[policy.first_node(truth.start)[0]])
