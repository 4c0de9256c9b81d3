"""Conditional draws of how hidden states show themselves."""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy.random import Generator

from treatwise.bayes.problem import Problem, Values
from treatwise.bayes.variates import draw_dirichlet, draw_normals
from treatwise.core.arrays import Floats
from treatwise.core.compiling import inner


class Emissions(NamedTuple):
    """What hidden states emit. Whichever kind the model lacks has no entries.

    bands, band_prior  (class or 1, state, band) and (state, band)
    scores             (symbol,) standardised by `spread`, as are each state's `means` and `sds`
    """

    bands: Floats
    band_prior: Floats
    band_counts: Floats
    scores: Floats
    means: Floats
    sds: Floats
    score_prior: Floats
    moments: Floats
    spread: float

    @classmethod
    def of(cls, problem: Problem, values: Values) -> Self:
        records, scored = problem.records, problem.structure.scored
        centre, spread = records.score_scale if scored else (0.0, 1.0)
        means, sds = values.get("score_mean", np.empty(0)), values.get("score_sd", np.empty(0))
        prior = problem.prior.standard_normal(np.full_like(sds, centre), np.full_like(sds, spread))
        return cls(
            values.get("emission", np.empty(0)).reshape(-1, *problem.emission_counts.shape),
            problem.emission_counts,
            np.empty(len(problem.cohort.states)),
            records.standard_scores if scored else np.empty(0),
            (means - centre) / spread,
            sds / spread,
            prior,
            np.empty(prior.shape),
            spread,
        )


@inner
def draw_emissions(
    emissions: Emissions, counts: Floats, evidence: Floats, relax: bool, rng: Generator
) -> None:
    """Draw the emissions given their counts, and refresh the `evidence` for the forward pass."""
    n_symbols, n_states = evidence.shape[1:]
    for table in range(len(emissions.bands)):
        for state in range(n_states):
            row, sizes = emissions.bands[table, state], emissions.band_counts
            for band in range(n_symbols):
                sizes[band] = emissions.band_prior[state, band] + counts[table, band, state]
            draw_dirichlet(row, sizes, relax, rng)
            for band in range(n_symbols):
                evidence[table, band, state] = row[band]
    if not len(emissions.means):
        return
    moments = emissions.moments
    moments.fill(0.0)
    for symbol in range(n_symbols):
        for state in range(n_states):
            n, score = counts[0, symbol, state], emissions.scores[symbol]
            moments[0, state] += n
            moments[1, state] += n * score
            moments[2, state] += n * score**2
    draw_normals(moments, emissions.score_prior, emissions.means, emissions.sds, relax, rng)
    for state in range(n_states):
        mean, sd = emissions.means[state], emissions.sds[state]
        height = 1 / (sd * emissions.spread * math.sqrt(2 * math.pi))
        for symbol in range(n_symbols):
            distance = (emissions.scores[symbol] - mean) / sd
            evidence[0, symbol, state] = height * math.exp(-min(distance**2 / 2, 200.0))
