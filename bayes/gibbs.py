"""One chain of the conjugate Gibbs sampler, for every model in the family."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from treatwise.bayes import kernels
from treatwise.bayes.hierarchy import Hierarchy, draw_rows
from treatwise.bayes.pairing import arms, swapped
from treatwise.bayes.problem import Problem, Values
from treatwise.core.arrays import Floats, Ints
from treatwise.core.draws import Draws
from treatwise.core.filtering import Bases, Mixture, sample_records
from treatwise.inference.counts import Counts
from treatwise.inference.maximisation import by_covariate

SWAP_EVERY = 10
"""Sweeps between attempts to swap two classes within one arm."""


class Chain:
    """Alternate between what is latent (classes, paths, the basis of each step) and `values`."""

    def __init__(self, problem: Problem, values: Values) -> None:
        self.problem, self.values = problem, dict(values)
        self.structure, self.records = problem.structure, problem.records
        self.hierarchy = Hierarchy(problem)
        n_classes, design = self.structure.n_classes, self.records.design
        # Unsigned indices spare the kernel a check for negative ones.
        self.design = (
            design.indptr.astype(np.uint64),
            design.indices.astype(np.int32, copy=False).view(np.uint32),
            design.data,
        )
        self.classes = np.full(len(self.records), -1)
        self.totals = np.zeros((n_classes, design.shape[1]))
        self.table = np.zeros((design.shape[1], n_classes + -n_classes % kernels.CLASSES_AT_ONCE))
        self.arms = arms(problem.cohort) if n_classes > 1 and not self.structure.mixed else []
        self.n_sweeps = 0

    def advance(self, n_sweeps: int, tuning: bool, rng: Generator) -> float:
        """Sweep, and return the log-likelihood met on the last one."""
        for _ in range(n_sweeps):
            self.n_sweeps += 1
            if self.arms and self.n_sweeps % SWAP_EVERY == 0:
                self._try_swap(rng)
            draws = self._draws()
            impute = self._impute_mixed if self.structure.mixed else self._impute_classes
            in_stretches, log_likelihood = impute(draws, rng)
            counts = Counts.of(self.records, draws, self.totals[None], in_stretches)
            self._draw_parameters(counts, tuning, rng)
        return log_likelihood

    def _draws(self) -> Draws:
        return self.problem.draws({name: value[None] for name, value in self.values.items()})

    def _draw_classes(self, table: Floats, extra: Floats, rng: Generator) -> float:
        self.table[:, : len(table)] = table.T
        uniforms = rng.random(len(self.classes))
        return float(
            kernels.draw_classes(
                *self.design, self.table, extra, uniforms, self.classes, self.totals
            )
        )

    def _sample_stretches(
        self, draws: Draws, mixture: Mixture, rng: Generator
    ) -> tuple[Bases, Ints, float]:
        bases = self.records.bases(draws)
        if not self.structure.emission_by_class:
            bases = bases._replace(evidence=bases.evidence[:1])
        return sample_records(self.records.stretches.lanes, bases, mixture, rng)

    def _impute_classes(self, draws: Draws, rng: Generator) -> tuple[Bases | None, float]:
        records, owners = self.records, self.records.stretches.owner
        if draws.n_classes > 1:
            log_likelihood = self._draw_classes(records.log_table(draws), np.empty((0, 0)), rng)
        else:
            self.classes[:], self.totals[0] = 0, records.totals
            log_likelihood = records.log_table(draws, np.zeros(1))[0] @ records.totals
        if not len(owners):
            return None, log_likelihood
        mixture = Mixture(self.classes[owners], np.ones((len(owners), 1)))
        counts, _, of_stretches = self._sample_stretches(draws, mixture, rng)
        return counts, log_likelihood + (of_stretches if draws.n_classes == 1 else 0)

    def _impute_mixed(self, draws: Draws, rng: Generator) -> tuple[Bases, float]:
        """Draw paths and bases; then, with memberships integrated out, their prior; then them."""
        values, prior, n_classes = self.values, self.problem.prior, draws.n_classes
        mixture = Mixture(np.zeros(len(self.classes), np.int64), values["membership"])
        counts, usage, log_likelihood = self._sample_stretches(draws, mixture, rng)

        assert draws.concentration is not None and draws.pull is not None  # noqa: PT018
        sizes = np.append(draws.concentration * draws.weight[0], draws.pull)
        if "pull" in values:
            uses = np.arange(usage.max())[:, None] + sizes[:-1]
            gains = np.vstack([np.zeros(n_classes), np.log1p(sizes[-1] / uses).cumsum(axis=0)])
            table = self.records.log_table(draws, np.zeros(1))
            self._draw_classes(table, gains[usage, np.arange(n_classes)], rng)
        learned = np.flatnonzero(["weight" in values] * n_classes + ["pull" in values])
        if len(learned):
            # A fixed concentration never moves, so any prior serves for it.
            total = prior.concentration if "weight" in values else (1.0, 1.0)
            weights = prior.class_weight + self.totals[:, 0]
            settings = np.concatenate([total, prior.pull, weights])  # type: ignore[arg-type]
            kernels.draw_membership_prior(usage, self.classes, sizes, learned, settings, rng)
        base, pull = sizes[:-1], sizes[-1]
        drawn = {"weight": base / base.sum(), "concentration": base.sum(), "pull": pull}
        values |= {name: np.asarray(value) for name, value in drawn.items() if name in values}
        concentration = usage + base
        if "pull" in values:
            concentration[np.arange(len(usage)), self.classes] += pull
        values["membership"] = draw_rows(rng, concentration)
        return counts, log_likelihood

    def _draw_parameters(self, counts: Counts, tuning: bool, rng: Generator) -> None:
        values, problem, records = self.values, self.problem, self.records

        def draw_shared_or_not(name: str, by_class: Floats, pseudo: Floats | float) -> None:
            shared = values[name].ndim < by_class.ndim
            values[name] = draw_rows(rng, pseudo + (by_class.sum(axis=0) if shared else by_class))

        self.hierarchy.update(values, counts.transition[0], tuning, rng)
        if "weight" in values and not self.structure.mixed:
            values["weight"] = draw_rows(rng, problem.prior.class_weight + counts.patients[0])
        if "start" in values:
            draw_shared_or_not("start", counts.start[0], 1.0)
        if "emission" in values and counts.symbol is not None:
            draw_shared_or_not("emission", counts.symbol[0].swapaxes(1, 2), problem.emission_counts)
        if "level_probability" in values:
            values["level_probability"] = by_covariate(
                rng.standard_gamma(1 + counts.level[0]), records
            )
        if "feature_mean" in values:
            self._draw_normals("feature", counts.moments[0], records.centre, records.spread, rng)
        if "score_mean" in values:
            moments = counts.score_moments(records.standard_scores)
            scale = np.outer(records.score_scale, np.ones(moments.shape[-1]))
            self._draw_normals("score", moments, scale[0], scale[1], rng)

    def _draw_normals(
        self, kind: str, moments: Floats, centre: Floats, spread: Floats, rng: Generator
    ) -> None:
        """The moments are of standardised values, so draw on that scale."""
        location, scale, least = self.problem.prior.normal(centre, spread)
        prior = np.array([location - centre, scale, least]) / spread
        means = (self.values[f"{kind}_mean"] - centre) / spread
        sds = self.values[f"{kind}_sd"] / spread
        kernels.draw_normals(moments, prior, np.atleast_2d(means), np.atleast_2d(sds), rng)
        self.values[f"{kind}_mean"], self.values[f"{kind}_sd"] = (
            centre + spread * means,
            spread * sds,
        )

    def _try_swap(self, rng: Generator) -> None:
        """A Metropolis move with the classes summed out; plain sweeps never change the pairing."""
        draws = self._draws()
        one, other = rng.permutation(draws.n_classes)[:2]
        proposal = swapped(draws.transition, (one, other), self.arms[rng.integers(len(self.arms))])
        rows = np.concatenate([draws.transition, proposal])
        _, log_likelihood = self.records.classify(replace(draws[[0, 0]], transition=rows))
        log_prior = self.hierarchy.concentration(self.values) * np.log(rows + 1e-300)
        before, after = log_likelihood.sum(axis=0) + log_prior.sum(axis=(1, 2, 3, 4))
        if np.log(rng.random()) < after - before:
            self.values["transition"] = proposal[0]
