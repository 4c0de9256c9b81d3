"""The study file: the data, the states, the model and the decision, checked against each other."""

import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Discriminator, Field, Tag, model_validator

from treatwise.core import limits
from treatwise.core.errors import InputError
from treatwise.core.files import read_text
from treatwise.core.layout import Data, States
from treatwise.core.rewards import Rewards
from treatwise.core.sections import (
    Count,
    Label,
    Labels,
    NotNegative,
    Number,
    Numbers,
    Positive,
    Section,
    Whole,
    require,
    require_known,
)


def _form(value: Any) -> str:
    if isinstance(value, Mapping):
        return "table"
    return "list" if isinstance(value, list | tuple) else "plain"


def _classes(value: Any) -> Any:
    if value != "auto" and (type(value) is not int or value < 1):
        raise ValueError('should be "auto" or a whole number from 1')
    return value


def _breaks(value: Any) -> Any:
    if value == "auto":
        return value
    if _form(value) != "list" or any(type(step) is not int or step < 1 for step in value):
        raise ValueError('should be "auto", or a list of steps from 1, such as [1, 6]; [] for none')
    return tuple(sorted(set(value)))


def _risk(value: Any) -> Any:
    if value is None or value == "none":
        return None
    if not isinstance(value, float) or not 0 < value < 1:
        raise ValueError('should be between 0 and 1, or "none" to plan for the mean')
    return value


type Matrix = tuple[tuple[NotNegative, ...], ...]
type PseudoCounts = Annotated[
    Annotated[Matrix, Tag("list")] | Annotated[dict[Label, Matrix], Tag("table")],
    Discriminator(lambda value: "table" if _form(value) == "table" else "list"),
]
type Share = Annotated[Number, Field(ge=0, le=1)]
type Factor = Annotated[
    Annotated[Share, Tag("plain")] | Annotated[tuple[Share, ...], Tag("list")],
    Discriminator(lambda value: "list" if _form(value) == "list" else "plain"),
]


class Prior(Section):
    """What is believed about the transitions before the data are seen."""

    rows: Literal["shared", "flat"] = "shared"
    pseudo_counts: PseudoCounts | None = None
    impossible: tuple[tuple[Label, Label], ...] = ()
    absorbing: Labels = ()


class Model(Section):
    """Which model is fitted, and how."""

    classes: Annotated[int | Literal["auto"], BeforeValidator(_classes)] = "auto"
    max_classes: Count = limits.AUTO_CLASSES
    membership: Literal["class", "mixed"] = "class"
    hidden: bool = False
    hidden_states: Count | None = None
    emission: Literal["bands", "score"] = "bands"
    emission_by_class: bool = False
    breaks: Annotated[tuple[int, ...] | Literal["auto"], BeforeValidator(_breaks)] = "auto"
    sampler: Literal["gibbs", "nuts", "em"] = "gibbs"
    draws: Count | None = None
    chains: Count | None = None
    cores: Count | None = None
    seed: Whole = 0
    subtypes: str | None = None
    prior: Prior = Field(default_factory=Prior)

    @model_validator(mode="after")
    def _is_within_limits(self) -> Self:
        for key, limit in (
            ("classes", limits.CLASSES),
            ("max_classes", limits.CLASSES),
            ("hidden_states", limits.STATES),
            ("draws", limits.DRAWS),
            ("chains", limits.CHAINS),
        ):
            if isinstance(size := getattr(self, key), int):
                limit.check(size, f"`{key}` asks for", "")
        require(
            self.hidden
            or not (self.hidden_states or self.emission_by_class or self.emission == "score"),
            "`hidden_states`, `emission` and `emission_by_class` need `hidden = true`.",
        )
        return self


class Decision(Section):
    """What is at stake, how far ahead to look, and what the policy may do."""

    horizon: Count
    steps_per_year: Positive | None = None
    utility: Numbers | None = None
    utility_se: tuple[NotNegative, ...] | None = None
    cost: dict[Label, Number] = Field(default_factory=dict)
    cost_se: dict[Label, NotNegative] = Field(default_factory=dict)
    state_cost: Numbers | None = None
    state_cost_se: tuple[NotNegative, ...] | None = None
    switch_cost: NotNegative = 0.0
    willingness_to_pay: Positive | None = None
    discount: Annotated[NotNegative, Field(lt=1)] = 0.0
    half_cycle: bool = False
    risk: Annotated[float | None, BeforeValidator(_risk)] = 0.1
    forbidden: dict[Label, Labels] = Field(default_factory=dict)
    forbidden_switches: tuple[tuple[Label, Label], ...] = ()
    min_outcomes: Whole = 5
    unseen_switches: bool = False
    adaptive: bool = False
    currency: str | None = None
    sources: dict[str, str] = Field(default_factory=dict)
    illustrative: bool = False

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        limits.HORIZON.check(self.horizon, "`horizon` looks", "Use a longer `step`.")
        require(
            self.steps_per_year or (self.utility is None and not self.discount),
            "`steps_per_year` is missing. Utilities and discounting are per year, so say how many "
            "model steps make one: 52 for weeks, 12 for months.",
        )
        require(self.utility or not self.utility_se, "`utility_se` needs `utility`.")
        require(self.state_cost or not self.state_cost_se, "`state_cost_se` needs `state_cost`.")
        require_known(self.cost_se, list(self.cost), "`cost_se`", "in `cost`")
        return self


class Derived(Section):
    """A treatment with no records, defined from one that has them."""

    base: Label
    factor: Factor
    factor_se: Positive | None = None


class Report(Section):
    title: str | None = None
    credit: str | None = None
    population: str | None = None
    patients: bool = False


class Study(Section):
    """A whole study. `folder` is where its files are looked for, and is never saved."""

    data: Data
    states: States
    model: Model = Field(default_factory=Model)
    decision: Decision
    derived: dict[Label, Derived] = Field(default_factory=dict)
    report: Report = Field(default_factory=Report)
    folder: Path = Field(default=Path(), exclude=True)

    def to_json(self) -> str:
        return self.model_dump_json(exclude_defaults=True)

    @classmethod
    def from_json(cls, text: str) -> "Study":
        return cls.model_validate_json(text)

    def rewards(self) -> Rewards:
        """The study's prices. A state that cannot be left and is worth nothing counts as death."""
        priced = {field.name for field in fields(Rewards)}
        worth = dict(zip(self.states.names, self.decision.utility or (), strict=False))
        dead = tuple(state for state in self.model.prior.absorbing if worth.get(state) == 0)
        return Rewards(**self.decision.model_dump(include=priced, exclude_defaults=True), dead=dead)

    def named_treatments(self) -> Iterator[tuple[str, str]]:
        """Each treatment that the study mentions, after the key that mentions it."""
        decision, counts = self.decision, self.model.prior.pseudo_counts
        mentions = {
            "[decision] `cost`": list(decision.cost),
            "[decision] `forbidden`": list(decision.forbidden),
            "[decision] `forbidden_switches`": _flat(decision.forbidden_switches),
            "[model.prior] `pseudo_counts`": list(counts) if isinstance(counts, dict) else [],
        }
        yield from ((key, label) for key, labels in mentions.items() for label in labels)
        yield from ((f"[derived.{name}] `base`", new.base) for name, new in self.derived.items())

    def check_treatments(self, recorded: Sequence[str]) -> None:
        """Refuse a treatment that the study mentions but the data do not hold."""
        for name in self.derived:
            if name in recorded:
                raise InputError(f"[derived.{name}] already has records. Give it another name.")
        for key, label in self.named_treatments():
            known = [*recorded, *self.derived] if key.startswith("[decision]") else recorded
            require_known([label], known, key, "a treatment in the data")
        self.rewards().inputs(self.states.names, [*recorded, *self.derived])
        for state in self.states.names:
            if all(state in self.decision.forbidden.get(t, ()) for t in [*recorded, *self.derived]):
                raise InputError(f'[decision] `forbidden` leaves no treatment in "{state}".')

    @model_validator(mode="after")
    def _lists_match_the_states(self) -> Self:
        names, decision = self.states.names, self.decision
        by_state = {
            f"[decision] `{key}`": getattr(decision, key)
            for key in ("utility", "utility_se", "state_cost", "state_cost_se")
        } | {f"[derived.{name}] `factor`": new.factor for name, new in self.derived.items()}
        for key, values in by_state.items():
            if isinstance(values, tuple):
                require(
                    len(values) == len(names),
                    f"{key} needs one number for each of the {len(names)} states, in the order "
                    f"of `names`, but has {len(values)}.",
                )
        for name, new in self.derived.items():
            require(
                not isinstance(new.factor, tuple) or self.model.hidden_states in (None, len(names)),
                f"[derived.{name}] `factor` must be one number, since `hidden_states` makes other "
                "states than those in `names`.",
            )
        barred = _flat(decision.forbidden.values())
        require_known(barred, names, "[decision] `forbidden`", "a state")
        return self

    @model_validator(mode="after")
    def _prior_matches_the_states(self) -> Self:
        names, prior = self.states.names, self.model.prior
        require_known(_flat(prior.impossible), names, "[model.prior] `impossible`", "a state")
        require_known(prior.absorbing, names, "[model.prior] `absorbing`", "a state")
        for state in names:
            exits = [state] if state in prior.absorbing else names
            require(
                any((state, to) not in prior.impossible for to in exits),
                f'[model.prior] `impossible` leaves a patient in "{state}" with nowhere to go.',
            )
        size, counts = self.model.hidden_states or len(names), prior.pseudo_counts
        for matrix in counts.values() if isinstance(counts, dict) else [counts]:
            require(
                matrix is None or [len(row) for row in matrix] == [size] * size,
                f"[model.prior] `pseudo_counts` needs {size} rows of {size} numbers: from each "
                "state, to each state.",
            )
        require(
            self.model.emission != "score" or self.states.cuts,
            '[model] `emission = "score"` needs a numeric outcome, with [states] `cuts`.',
        )
        return self

    @model_validator(mode="after")
    def _has_one_measure_of_benefit(self) -> Self:
        require(
            self.decision.utility is not None or self.data.reward,
            "[decision] `utility` is missing. Give what a year in each state is worth, in the "
            "order of `names`: nothing else says which end is good.",
        )
        require(
            self.decision.utility is None or not self.data.reward,
            "[data] `reward` replaces [decision] `utility`. Give one of them.",
        )
        self.rewards()
        return self


def read_study(path: str | Path, *, folder: str | Path | None = None) -> Study:
    """Read a study file. Its tables are looked for beside it, or else in `folder`."""
    path = Path(path)
    try:
        settings = tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(
            f"{path.name} is not valid TOML: {error}. Text goes in straight quotes, decimals take "
            "a point, and paths take forward slashes."
        ) from None
    return Study.checked(
        settings | {"folder": path.parent if folder is None else folder}, path.name
    )


def _flat(groups: Any) -> list[str]:
    return [label for group in groups for label in group]
