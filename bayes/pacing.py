"""How many sweeps to put behind each draw, and when to give up on more.

Costs are estimated from the model's size. Timing them would make draws depend on the machine.
"""

import math

from treatwise.bayes.diagnostics import LEAST_ESS, MOST_RHAT, Convergence
from treatwise.bayes.problem import Problem

HOPEFUL, HOPELESS = 12.0, 4.0
"""Roughly the most CPU seconds for a longer run: if it should then converge, and if not."""
SLOW_MIXER = 15
"""How many times longer a model with hidden states or mixed membership may take."""
MOST_THIN = 400
NEARLY_RHAT = 1.03
CLASS_THIN, HIDDEN_THIN = 3, 18
"""With fewer sweeps to a draw, a small class's own rows seldom converge. Several classes always
get the first; hidden states get the second where it is affordable."""


def seconds_per_sweep(problem: Problem) -> float:
    records, n_classes = problem.records, problem.structure.n_classes
    n_entries, n_states = records.design.nnz * (n_classes > 1), problem.fixed_counts.shape[-1]
    if problem.structure.whole:
        per_class = n_entries + 2 * n_states**2 * int(records.stretches.lengths.sum())
    else:
        per_class = n_entries + 12 * n_states**2 * int(records.distinct.lengths.sum())
    return 2e-5 + 0.6e-9 * n_classes * per_class + 1e-7 * n_classes * problem.fixed_counts.size


def patience(problem: Problem) -> int:
    return SLOW_MIXER if problem.structure.whole else 1


def first_thin(problem: Problem, seconds_per_thin: float) -> int:
    """Enough sweeps to outweigh the cost of recording a draw, and more where mixing is slow."""
    structure = problem.structure
    if structure.n_classes == 1 and not len(problem.records.stretches):
        wanted = 24 if problem.n_parents else 1
    else:
        wanted = max(int(4e-4 / seconds_per_sweep(problem)), HIDDEN_THIN * structure.hidden)
    affordable = int(patience(problem) * HOPELESS / seconds_per_thin)
    return max(min(wanted, affordable), CLASS_THIN if structure.n_classes > 1 else 1)


def longer_thin(
    thin: int, state: Convergence, n_draws: int, seconds_per_thin: float, patience: int = 1
) -> int:
    """The sweeps per draw for another run; `thin` itself where another is not worth making."""
    wanted_ess = 2.5 * LEAST_ESS
    # A few draws cannot show convergence even when independent, so more sweeps would not help.
    if state.reached or (n_draws < wanted_ess and state.min_ess > 0.3 * n_draws):
        return thin
    for_ess = min(wanted_ess, n_draws) / max(state.min_ess, 1)
    needed = thin * max(for_ess, (state.max_rhat - 1) / (MOST_RHAT - 1), 2)
    # A near miss is always worth one more run, however large the cohort.
    if needed <= 3 or needed <= min(patience * HOPEFUL / seconds_per_thin, MOST_THIN):
        return math.ceil(needed)
    # Either the chains are in separate modes, or this run was too short to tell.
    affordable = min(int(patience * HOPELESS / seconds_per_thin), MOST_THIN, 10 * thin)
    return affordable if affordable >= 2 * thin else thin
