"""Strategies that are not graphs: chance, observed practice, beliefs, or a user's function."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from treatwise.core.arrays import Bools, Floats, Ints, normalised, ranges
from treatwise.core.cohort import UNTREATED, Cohort
from treatwise.core.conditioning import condition
from treatwise.core.draws import Draws, Fit
from treatwise.core.errors import InputError
from treatwise.core.mixtures import as_classes
from treatwise.robust.clinical_limits import Limits, position


class Situation(NamedTuple):
    """What is known before a step, in each run. `chance` is a uniform number, for a lottery."""

    step: int
    band: Ints
    current: Ints
    chance: Floats


type Clinician = Callable[[Situation], Ints]
"""Chooses each run's treatment. It is called once per step, in order, so it may remember."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Rule(ABC):
    """A way of choosing treatments that `evaluate` and `forecast` accept in place of a policy.

    Where `limits` bar its choice, the patient continues, or else takes the first one allowed.
    """

    name: str
    treatments: tuple[str, ...]
    observations: tuple[str, ...]
    horizon: int
    limits: Limits | None = None

    def __post_init__(self) -> None:
        if self.horizon < 1:
            raise InputError(f"`horizon` is {self.horizon}. Give one step or more.")
        if self.limits is not None:
            self.limits.require_labels(self.observations, self.treatments)

    def __repr__(self) -> str:
        return f"Rule({self.name!r}, horizon {self.horizon})"

    @abstractmethod
    def clinician(self, patients: Cohort, who: Ints) -> Clinician:
        """Take on runs that start from the last visits of ``patients[who]``."""

    @property
    def allowed(self) -> Bools:
        return (self.limits or Limits.of(self.observations, self.treatments)).allowed

    def _permitted(self) -> Ints:
        """What is given, for each wish: (band + 1, current treatment + 1, wish)."""
        n_treatments = len(self.treatments)
        continuing = np.eye(n_treatments + 1, n_treatments)
        otherwise = (self.allowed * (1 + continuing)).argmax(axis=-1, keepdims=True)
        return np.where(self.allowed, np.arange(n_treatments), otherwise)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Lottery(Rule):
    """Treatment by chance, in proportion to `odds` (band + 1, current treatment + 1, treatment)."""

    odds: Floats

    @property
    def chances(self) -> Floats:
        """The odds among the treatments that the limits allow, as probabilities."""
        odds = self.odds * self.allowed
        instead = np.eye(len(self.treatments))[self._permitted()]
        redirected = np.einsum("bcw,bcwt->bct", self.odds, instead)
        return normalised(np.where(odds.any(axis=-1, keepdims=True), odds, redirected))

    def clinician(self, patients: Cohort, who: Ints) -> Clinician:
        edges = self.chances.cumsum(axis=-1)[..., :-1]
        return lambda now: (now.chance[:, None] >= edges[now.band, now.current]).sum(axis=-1)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class BeliefRule(Rule):
    """Treatment by what `model`, one draw, makes of the record so far.

    wish  from beliefs (run, class, state) to positions in `treatments`
    """

    model: Draws
    wish: Callable[[Floats], Ints]

    def clinician(self, patients: Cohort, who: Ints) -> Clinician:
        belief = condition(self.model, patients).belief[0, who]
        transition, permitted = self.model.timed_transition[0], self._permitted()
        clock = self.model.clock(patients.last_visit)[who]
        evidence = self.model.band_probability[0].transpose(2, 0, 1)

        def choose(now: Situation) -> Ints:
            if now.step:
                given = self.model.timed(now.current, clock + now.step - 1)
                for treatment in np.flatnonzero(np.bincount(given)):
                    runs = given == treatment
                    moved = belief[runs].swapaxes(0, 1) @ transition[:, treatment]
                    belief[runs] = moved.swapaxes(0, 1)
                # The floor lets the belief recover from a visit that the model rules out.
                belief[:] = (belief + 1e-200) * evidence[now.band]
                belief[:] /= belief.sum(axis=(1, 2), keepdims=True)
            return np.asarray(permitted[now.band, now.current, self.wish(belief)])

        return choose


@dataclass(frozen=True)
class Visit:
    """What a user's rule may know, in the study's own labels.

    step      counted from 0 at the start of the forecast
    outcomes  the whole record, oldest first; None at a step with no visit
    given     the treatments between those outcomes
    """

    step: int
    outcomes: tuple[str | None, ...]
    given: tuple[str, ...]
    covariates: Mapping[str, Any]

    @property
    def outcome(self) -> str | None:
        return self.outcomes[-1]

    @property
    def current(self) -> str | None:
        return self.given[-1] if self.given else None


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class FunctionRule(Rule):
    """Treatment by a function, which is asked once for each distinct history."""

    function: Callable[[Visit], str]

    def clinician(self, patients: Cohort, who: Ints) -> Clinician:
        distinct, history = np.unique(who, return_inverse=True)
        visits, permitted = _last_visits(patients[distinct]), self._permitted()

        def choose(now: Situation) -> Ints:
            nonlocal visits, history
            if now.step:
                branch = history * len(self.observations) + now.band
                _, runs, branches = np.unique(branch, return_index=True, return_inverse=True)
                news = zip(history[runs], now.current[runs], now.band[runs], strict=True)
                visits = [self._after(visits[old], given, band) for old, given, band in news]
                history = branches
            wish = np.array([position(self.function(visit), self.treatments) for visit in visits])
            return np.asarray(permitted[now.band, now.current, wish[history]])

        return choose

    def _after(self, visit: Visit, treatment: int, band: int) -> Visit:
        outcomes = (*visit.outcomes, self.observations[band])
        given = (*visit.given, self.treatments[treatment])
        return Visit(visit.step + 1, outcomes, given, visit.covariates)


def at_random(fit: Fit, horizon: int, *, limits: Limits | None = None) -> Lottery:
    """Every allowed treatment is as likely as any other, at every step."""
    draws = fit.draws
    odds = np.ones((len(draws.bands) + 1, len(draws.treatments) + 1, len(draws.treatments)))
    return Lottery(name="at random", odds=odds, **_setting(draws, horizon, limits))


def observed_practice(
    fit: Fit, cohort: Cohort, horizon: int, *, limits: Limits | None = None
) -> Lottery:
    """Treat as `cohort` was treated, by the latest band and the current treatment.

    In a situation that never arose, patients continue, and newcomers are treated like any other.
    """
    draws = fit.draws
    n_treatments = len(draws.treatments)
    places = np.array([position(name, draws.treatments) for name in cohort.treatments])
    counts = np.zeros((len(draws.bands) + 1, n_treatments + 1, n_treatments))
    for block in cohort.blocks():
        steps = ranges(block.offsets[:-1], np.maximum(block.last_visit, 0))
        current = places[np.roll(block.treatment, 1)]
        current[block.offsets[:-1]] = UNTREATED
        where = (
            np.maximum(block.outcome[steps], -1),
            current[steps],
            places[block.treatment[steps]],
        )
        cells = np.ravel_multi_index(where, counts.shape, mode="wrap")
        counts += np.bincount(cells, minlength=counts.size).reshape(counts.shape)
    unseen = np.vstack([np.eye(n_treatments), counts[:, UNTREATED].sum(axis=0) + 1e-9])
    odds = np.where(counts.any(axis=-1, keepdims=True), counts, unseen)
    return Lottery(name="observed practice", odds=odds, **_setting(draws, horizon, limits))


def belief_threshold(
    fit: Fit,
    states: str | Sequence[str],
    threshold: float,
    *,
    below: str,
    above: str,
    horizon: int,
    limits: Limits | None = None,
) -> BeliefRule:
    """Give `above` while the chance of being in one of `states` is at least `threshold`."""
    model = as_classes(fit.draws.mean())
    names = [states] if isinstance(states, str) else states
    watched = [position(name, model.states, "state") for name in names]
    low, high = position(below, model.treatments), position(above, model.treatments)
    return BeliefRule(
        name=f"{above} from a {threshold:.0%} chance of {' or '.join(names)}",
        model=model,
        wish=lambda belief: np.where(belief[..., watched].sum(axis=(1, 2)) >= threshold, high, low),
        **_setting(model, horizon, limits),
    )


def from_function(
    fit: Fit, function: Callable[[Visit], str], horizon: int, *, limits: Limits | None = None
) -> FunctionRule:
    """Give the treatment that `function` names. It must depend on the `Visit` alone."""
    name = getattr(function, "__name__", "rule")
    return FunctionRule(name=name, function=function, **_setting(fit.draws, horizon, limits))


def _setting(draws: Draws, horizon: int, limits: Limits | None) -> dict[str, Any]:
    labels = {"treatments": draws.treatments, "observations": draws.bands}
    return {**labels, "horizon": horizon, "limits": limits}


def _last_visits(patients: Cohort) -> list[Visit]:
    known = patients.covariates
    levels = known.schema.categorical.items()
    ends = patients.offsets[:-1] + np.maximum(patients.last_visit, 0)
    visits = []
    for patient, (first, last) in enumerate(zip(patients.offsets[:-1], ends, strict=True)):
        covariates = dict(zip(known.schema.numeric, known.numeric[patient].tolist(), strict=True))
        for (name, labels), level in zip(levels, known.categorical[patient], strict=True):
            covariates[name] = labels[level] if level >= 0 else None
        bands = patients.outcome[first : last + 1]
        outcomes = tuple(patients.states[band] if band >= 0 else None for band in bands)
        given = tuple(patients.treatments[each] for each in patients.treatment[first:last])
        visits.append(Visit(0, outcomes, given, covariates))
    return visits
