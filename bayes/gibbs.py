"""One chain of the conjugate Gibbs sampler, for every model in the family."""

import numpy as np
from numpy.random import Generator

from treatwise.bayes.assignment import Assignment
from treatwise.bayes.blends import Blends
from treatwise.bayes.emissions import Emissions
from treatwise.bayes.hierarchy import Hierarchy
from treatwise.bayes.kinds import Kinds
from treatwise.bayes.pairing import arms, swapped
from treatwise.bayes.problem import Problem, Values
from treatwise.bayes.profiles import Profiles
from treatwise.bayes.sweep import Classes, sweep
from treatwise.core.events import Events
from treatwise.core.filtering import Bases, Mixture

SWAP_EVERY = 20
"""At least this many sweeps pass between attempts to swap two classes within one arm."""


class Chain:
    """The model's variables, laid out for the compiled sweep, which updates them in place."""

    def __init__(self, problem: Problem, start: Values) -> None:
        self.problem, structure, at = problem, problem.structure, problem.records.columns
        self._values = values = {
            name: np.array(start[name], float, order="C") for name in problem.dims
        }
        known = problem.constants | values
        shape = (structure.n_classes, problem.fixed_counts.shape[-1])
        self.classes = Classes(
            np.array(known["weight"]),
            float(problem.prior.class_weight),
            np.empty(structure.n_classes),
            np.array(np.broadcast_to(known["start"], shape), order="C"),
            np.zeros(shape),
            {"given": 0, "shared": 1, "class": structure.n_classes}[structure.first_state],
            *(at[name].start for name in ("start", "transition", "stretch")),
        )
        self.patients, self.profiles = Assignment.of(problem), Profiles.of(problem, values)
        self.prior = Hierarchy.of(problem, values)
        moves = self.prior.counts[: self.prior.levels[1, 0]].reshape(values["transition"].shape)
        draws = problem.draws({name: value[None] for name, value in values.items()})
        n_tables = structure.n_classes if structure.emission_by_class else 1
        evidence = problem.records.bases(draws).evidence[:n_tables]
        bases = Bases(self.classes.start, values["transition"], evidence.copy())
        counts = Bases(self.classes.start_counts, moves, np.zeros(evidence.shape))
        by_kind = len(problem.records.distinct) > 0 and not structure.mixed
        self.kinds = Kinds.of(problem, bases, counts) if by_kind else None
        self.events = None
        if structure.whole:
            shares = values.get("membership", np.ones((len(problem.records), 1)))
            mixture = Mixture(np.zeros(len(shares), np.int64), shares)
            self.events = Events.of(problem.records.stretches.lanes, mixture, bases, counts)
        self.emissions = Emissions.of(problem, values) if structure.hidden else None
        self.blends = Blends.of(problem, values) if structure.mixed else None
        self.arms = arms(problem.cohort) if structure.n_classes > 1 and not structure.mixed else []
        self.since_swap = 0

    def advance(self, n_sweeps: int, tuning: bool, rng: Generator) -> float:
        """Sweep, and return the log-likelihood met on the last one."""
        self.since_swap += n_sweeps
        if self.arms and self.since_swap >= SWAP_EVERY:
            self.since_swap = 0
            self._try_swap(rng)
        observed = self.classes, self.patients, self.profiles, self.prior
        unseen = self.kinds, self.events, self.emissions, self.blends
        return sweep(n_sweeps, tuning, *observed, *unseen, rng)

    @property
    def values(self) -> Values:
        """The model's variables in the user's units. The next sweep overwrites them."""
        values, records, classes = self._values, self.problem.records, self.classes
        if "weight" in values:
            values["weight"] = classes.weight / classes.weight.sum()
        if "start" in values:
            values["start"] = classes.start if values["start"].ndim == 2 else classes.start[0]
        if "feature_mean" in values:
            values["feature_mean"] = records.centre + records.spread * self.profiles.means
            values["feature_sd"] = records.spread * self.profiles.sds
        if self.emissions is not None and "score_mean" in values:
            centre, spread = records.score_scale
            values["score_mean"] = centre + spread * self.emissions.means
            values["score_sd"] = spread * self.emissions.sds
        if self.blends is not None:
            sizes = {"concentration": self.blends.sizes[:-1].sum(), "pull": self.blends.sizes[-1]}
            values |= {name: np.asarray(size) for name, size in sizes.items() if name in values}
        return values

    def _try_swap(self, rng: Generator) -> None:
        """A Metropolis move with the classes summed out; plain sweeps never change the pairing."""
        values, problem = self.values, self.problem
        both = problem.draws({name: np.array([value] * 2) for name, value in values.items()})
        one, other = rng.permutation(both.n_classes)[:2]
        arm = self.arms[rng.integers(len(self.arms))]

        def swap() -> None:
            for name in values.keys() & {"transition", "drift"}:
                values[name][:] = swapped(values[name][None], (one, other), arm)[0]

        gain = -self.prior.log_density()
        swap()
        both.transition[1] = values["transition"]
        before, after = problem.records.classify(both)[1].sum(axis=0)
        if not -rng.standard_exponential() < gain + self.prior.log_density() + after - before:
            swap()
