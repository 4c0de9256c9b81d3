"""The peer for `em.py`: time dynamax's EM in float64, and print one line of JSON.

python benchmarks/dynamax_em.py W1 SEED ITERATIONS
"""

import json
import sys
import time
import timeit

import jax
import jax.numpy as jnp
import workloads
from dynamax.hidden_markov_model import CategoricalHMM


def measure(workload: str, seed: int, iterations: int) -> dict[str, float]:
    jax.config.update("jax_enable_x64", True)
    symbols = jnp.asarray(workloads.hmm_cohort(workload, seed).symbols[..., None])
    # Concentrations of 1 turn dynamax's MAP updates into maximum likelihood.
    model = CategoricalHMM(
        3,
        1,
        3,
        initial_probs_concentration=1.0,
        transition_matrix_concentration=1.0,
        emission_prior_concentration=1.0,
    )
    start, properties = model.initialize(
        initial_probs=jnp.asarray(workloads.EM_START),
        transition_matrix=jnp.asarray(workloads.EM_TRANSITION),
        emission_probs=jnp.asarray(workloads.EM_EMISSION[:, None, :]),
    )

    def fit(parameters: object, data: jax.Array) -> object:
        return model.fit_em(parameters, properties, data, num_iters=iterations, verbose=False)[0]

    # fit_em compiles afresh on every call; an outer jit pays for that once.
    began = time.process_time()
    compiled = jax.jit(fit).lower(start, symbols).compile()
    set_up = time.process_time() - began

    # The process clock lags for work on other threads, so short calls are timed in bulk.
    timer = timeit.Timer(
        lambda: jax.block_until_ready(compiled(start, symbols)), timer=time.process_time
    )
    calls, seconds = timer.autorange()
    by_patient = jax.vmap(model.marginal_log_prob, (None, 0))(compiled(start, symbols), symbols)
    return {
        "iteration": min(seconds, *timer.repeat(2, calls)) / calls / iterations,
        "set_up": set_up,
        "log_likelihood": float(by_patient.sum()),
    }


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))))
