"""Which model of the family is being fitted, whatever the method."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, Self

import numpy as np

from treatwise.core import limits
from treatwise.core.arrays import Bools, Floats, normalised
from treatwise.core.cohort import Cohort
from treatwise.core.covariates import Covariates
from treatwise.core.draws import Draws
from treatwise.core.errors import InputError
from treatwise.core.records import Gaps, Records

type Emission = Literal["bands", "score"]
type FirstState = Literal["class", "shared", "given"]

SMALLEST_SD = 0.1
"""Of a class's covariate or a state's score, relative to the cohort's: ties would make it 0."""


@dataclass(frozen=True, kw_only=True)
class Structure:
    """The shape of a model.

    mixed              patients blend the classes, rather than belonging to one
    hidden             visits only hint at the state
    n_states           of hidden states; by default, one for each band
    emission           whether hidden states emit bands, or raw scores from normal distributions
    emission_by_class  each class has its own chances of each band
    first_state        "class": it informs the class; "shared": classes start alike;
                       "given": it is left out of the likelihood
    gaps               "sum" over unseen steps, or "skip" all but neighbouring visits
    covariates         whether they inform the class
    impossible         (from, to) moves that cannot happen
    absorbing          states that cannot be left, and are recognised without error
    """

    n_classes: int = 2
    mixed: bool = False
    hidden: bool = False
    n_states: int | None = None
    emission: Emission = "bands"
    emission_by_class: bool = False
    first_state: FirstState = "class"
    gaps: Gaps = "sum"
    covariates: bool = True
    impossible: Sequence[Sequence[str]] = ()
    absorbing: Sequence[str] = ()

    def __post_init__(self) -> None:
        choices = {
            "emission": ("bands", "score"),
            "first_state": ("class", "shared", "given"),
            "gaps": ("sum", "skip"),
        }
        for name, options in choices.items():
            if getattr(self, name) not in options:
                raise InputError(f"`{name}` is {getattr(self, name)!r}; choose from {options}.")
        if not isinstance(self.n_classes, int | np.integer) or self.n_classes < 1:
            raise InputError(f"The number of classes is {self.n_classes!r}; it must be 1 or more.")
        if self.n_states is not None:
            if not isinstance(self.n_states, int | np.integer) or self.n_states < 1:
                raise InputError(f"`n_states` is {self.n_states!r}; it must be 1 or more.")
            limits.STATES.check(self.n_states, "`n_states` asks for", "")
        if not self.hidden and (self.n_states or self.scored or self.emission_by_class):
            raise InputError("Emissions and a number of hidden states need `hidden` to be true.")
        if self.scored and self.emission_by_class:
            raise InputError("Only band emissions can differ by class; all classes share scores.")
        if self.whole and (self.first_state == "given" or self.gaps == "skip"):
            raise InputError("Only observed latent classes can skip gaps or the first state.")

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> Self:
        """Take the settings that describe a structure, and pass over the rest."""
        return cls(**{f.name: settings[f.name] for f in fields(cls) if f.name in settings})

    @property
    def whole(self) -> bool:
        """Whether records need the forward pass from end to end."""
        return self.hidden or self.mixed

    @property
    def scored(self) -> bool:
        return self.emission == "score"

    def states_are_bands(self, cohort: Cohort) -> bool:
        """Whether each state stands for one band, and so takes its name and its utility."""
        return not self.scored and self.n_states in (None, len(cohort.states))

    def states(self, cohort: Cohort) -> tuple[str, ...]:
        if self.states_are_bands(cohort):
            return cohort.states
        return tuple(f"hidden {n + 1}" for n in range(self.n_states or len(cohort.states)))

    def overlap(self, cohort: Cohort) -> Floats:
        """How much of each state lies in each band, were both spread evenly: (state, band)."""
        states = np.linspace(0, 1, len(self.states(cohort)) + 1)[:, None]
        bands = np.linspace(0, 1, len(cohort.states) + 1)
        shared = np.minimum(states[1:], bands[1:]) - np.maximum(states[:-1], bands[:-1])
        return normalised(np.maximum(shared, 0))

    def possible_moves(self, cohort: Cohort) -> Bools:
        """(state, next_state)"""
        possible = np.ones((len(self.states(cohort)),) * 2, bool)
        for state in self.absorbing:
            position = self._position(state, cohort)
            possible[position] = np.arange(len(possible)) == position
        for origin, target in self.impossible:
            possible[self._position(origin, cohort), self._position(target, cohort)] = False
        if not possible.any(axis=1).all():
            stuck = cohort.states[possible.any(axis=1).argmin()]
            raise InputError(f"Every move from {stuck!r} is impossible, even staying. Allow one.")
        return possible

    def possible_bands(self, cohort: Cohort) -> Bools:
        """(state, band)"""
        possible = np.ones((len(self.states(cohort)), len(cohort.states)), bool)
        for state in self.absorbing:
            position = self._position(state, cohort)
            possible[position] = possible[:, position] = False
            possible[position, position] = True
        return possible

    def records(self, cohort: Cohort) -> Records:
        """Reduce `cohort` for this model, refusing records that it rules out."""
        if self.scored and (cohort.score is None or cohort.cuts is None):
            raise InputError('`emission = "score"` needs a numeric outcome, with `cuts`.')
        if not self.covariates:
            cohort = replace(cohort, covariates=Covariates.unknown(len(cohort)))
        records = Records.of(
            cohort,
            whole=self.whole,
            scores=self.scored,
            first_state=self.first_state != "given",
            gaps=self.gaps,
        )
        if self.impossible or self.absorbing:
            self._refuse_impossible(cohort)
        return records

    def draws(self, cohort: Cohort, **arrays: Any) -> Draws:
        """Label a fit's arrays, and add what follows from them."""
        if self.scored:
            from scipy.special import ndtr

            edges = np.array([-np.inf, *(cohort.cuts or ()), np.inf])
            below = ndtr((edges - arrays["score_mean"][..., None]) / arrays["score_sd"][..., None])
            chances = normalised(np.diff(below) + 1e-12)
            arrays["emission"] = chances[:, None].repeat(self.n_classes, axis=1)
        if not self.states_are_bands(cohort):
            arrays["meaning"] = np.einsum("dk,dksb->dsb", arrays["weight"], arrays["emission"])
        return Draws(
            states=self.states(cohort),
            bands=cohort.states,
            treatments=cohort.treatments,
            covariates=cohort.covariates.schema,
            **arrays,
        )

    def _position(self, state: str, cohort: Cohort) -> int:
        if not self.states_are_bands(cohort):
            raise InputError("`impossible` and `absorbing` need one hidden state for each band.")
        if state not in cohort.states:
            raise InputError(f"{state!r} is not a state; choose from {list(cohort.states)}.")
        return cohort.states.index(state)

    def _refuse_impossible(self, cohort: Cohort) -> None:
        from treatwise.core.conditioning import memberships

        moves = normalised(self.possible_moves(cohort).astype(float))
        bands = normalised(self.possible_bands(cohort).astype(float))
        anything_possible = self.draws(
            replace(cohort, covariates=Covariates.unknown(len(cohort))),
            weight=np.ones((1, 1)),
            start=normalised(np.ones((1, 1, len(moves)))),
            transition=np.tile(moves, (1, 1, len(cohort.treatments), 1, 1)),
            emission=bands[None, None] if self.hidden else None,
        )
        memberships(anything_possible, cohort)
