"""Conditional draws of unseen states, and of how hidden states show themselves."""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy.random import Generator

from treatwise.bayes.problem import Problem, Values
from treatwise.bayes.variates import draw_dirichlet, draw_normals, new_key, uniform
from treatwise.core import filtering
from treatwise.core.arrays import Floats, Ints
from treatwise.core.filtering import Bases, Lanes, Mixture, Scratch, inner, sample_into


class Paths(NamedTuple):
    """The stretches of `Records`, ready for the forward pass.

    lanes, mixture, owner  every patient's stretches
    distinct, one_basis    one of each kind, with room for `log_likelihood` and `belief` by class
    bases, counts          views of the chain's parameters, and what the last paths counted
    """

    lanes: Lanes
    mixture: Mixture
    owner: Ints
    distinct: Lanes
    one_basis: Mixture
    log_likelihood: Floats
    belief: Floats
    bases: Bases
    counts: Bases
    usage: Ints
    uniforms: Floats
    scratch: Scratch

    @classmethod
    def of(cls, problem: Problem, values: Values, start: Floats, move_counts: Floats) -> Self:
        records, structure = problem.records, problem.structure
        stretches, (n_classes, n_states) = records.stretches, start.shape
        draws = problem.draws({name: value[None] for name, value in values.items()})
        evidence = records.bases(draws).evidence[: None if structure.emission_by_class else 1]
        bases = Bases(start, values["transition"], evidence.copy())
        shares = values.get("membership", np.ones((len(stretches), 1)))
        mixture = Mixture(np.zeros(len(stretches), np.int64), shares)
        return cls(
            stretches.lanes,
            mixture,
            stretches.owner,
            (stretches if structure.mixed else records.distinct).lanes,
            records.one_basis,
            np.empty((n_classes, len(records.distinct))),
            np.empty((n_classes, len(records.distinct), n_states)),
            bases,
            filtering.no_counts(bases)._replace(transition=move_counts),
            np.zeros(shares.shape, np.int64),
            np.empty(filtering.uniforms_needed(stretches.lanes, bases, mixture)),
            filtering.scratch_for(stretches.lanes, bases, mixture),
        )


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
def draw_paths(paths: Paths, rng: Generator) -> float:
    """Draw every stretch's states, add their moves to the counts, and return the log-likelihood."""
    paths.counts.start.fill(0.0)
    paths.counts.evidence.fill(0.0)
    key, uniforms = new_key(rng), paths.uniforms.reshape(-1)
    for index in range(len(uniforms)):
        uniforms[index] = uniform(key, index)
    lanes, bases, counts = paths.lanes, paths.bases, paths.counts
    return float(
        sample_into(lanes, bases, paths.mixture, paths.scratch, paths.uniforms, counts, paths.usage)
    )


@inner
def draw_emissions(emissions: Emissions, paths: Paths, relax: bool, rng: Generator) -> None:
    """Draw the emissions given the paths, and refresh the evidence that the forward pass reads."""
    evidence, counts = paths.bases.evidence, paths.counts.evidence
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
