"""How a table is laid out and what its outcomes mean: a study's [data] and [states]."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import Discriminator, Tag, model_validator

from treatwise.core import limits
from treatwise.core.errors import InputError
from treatwise.core.labels import as_label
from treatwise.core.sections import (
    Label,
    Labels,
    NotNegative,
    Number,
    Numbers,
    Positive,
    Section,
    require,
    require_distinct,
    require_known,
)


def _form(value: Any) -> str:
    return "table" if isinstance(value, Mapping) else "plain"


type Outcome = Annotated[
    Annotated[Label, Tag("plain")] | Annotated[dict[Label, Number], Tag("table")],
    Discriminator(_form),
]
type MissingCodes = Annotated[
    Annotated[Labels, Tag("plain")] | Annotated[dict[Label, Labels], Tag("table")],
    Discriminator(_form),
]


class Layout(Section):
    """Which column holds what, and how times become model steps."""

    patient: Label | None = None
    time: Label | None = None
    outcome: Outcome
    treatment: Label | None = None
    randomised: bool = False
    covariates: Labels = ()
    categorical: Labels = ()
    step: Positive = 1.0
    time_unit: str | None = None
    baseline: Label | None = None
    baseline_time: Number = 0.0
    schedule: Numbers | None = None
    window: NotNegative = 0.0
    spacing: Literal["time", "visits"] = "time"
    count: Label | None = None
    repeated: Literal["first", "last", "mean"] | None = None
    reward: Label | None = None
    missing: MissingCodes = ()
    date_format: str | None = None
    decimal: Literal[".", ","] | None = None

    @property
    def is_wide(self) -> bool:
        return isinstance(self.outcome, dict)

    @property
    def outcome_columns(self) -> list[str]:
        return [self.outcome] if isinstance(self.outcome, str) else list(self.outcome)

    @property
    def visit_columns(self) -> list[str]:
        """Every column that is named, other than the covariates."""
        roles = (self.patient, self.time, self.treatment, self.baseline, self.count, self.reward)
        return [*self.outcome_columns, *filter(None, roles)]

    def missing_codes(self, column: str) -> tuple[str, ...]:
        return self.missing.get(column, ()) if isinstance(self.missing, dict) else self.missing

    @model_validator(mode="after")
    def _columns_fit_the_shape(self) -> Self:
        if isinstance(self.outcome, dict):
            require(len(self.outcome) > 1, "`outcome` needs two or more columns, each with a time.")
            require_distinct(self.outcome.values(), "`outcome`, as a time,")
            require(not self.time, "`time` has no use in a wide table: `outcome` gives the times.")
            require(not self.reward, "`reward` needs a long table, with one row for each visit.")
        else:
            require(
                self.patient and self.time,
                "A long table needs `patient` and `time`. For a wide table, give each column its "
                "time: outcome = { before = 0, after = 6 }.",
            )
        require_distinct(self.visit_columns, "The choice of columns")
        require_distinct(self.covariates, "`covariates`")
        for name in self.covariates:
            require(
                name == self.baseline or name not in self.visit_columns,
                f'`covariates` has "{name}", which already has another part to play.',
            )
        require_known(self.categorical, self.covariates, "`categorical`", "one of `covariates`")
        if isinstance(self.missing, dict):
            named = [*self.visit_columns, *self.covariates]
            require_known(self.missing, named, "`missing`", "a column that the study reads")
        return self

    @model_validator(mode="after")
    def _schedule_rises(self) -> Self:
        require(self.schedule or not self.window, "`window` needs a `schedule`.")
        if isinstance(self.outcome, dict):
            times = self.outcome.values()
            require(
                set(times) <= set(self.schedule or times), "`schedule` lacks a time in `outcome`."
            )
            require(
                not self.baseline or self.baseline_time < min(times),
                "`baseline_time` must come before every time in `outcome`.",
            )
        if self.schedule is not None:
            require(self.schedule and _rises(self.schedule), "`schedule` must list rising times.")
            require(
                not self.baseline or self.baseline_time <= self.schedule[0],
                "`schedule` starts before `baseline_time`.",
            )
        return self


class Data(Layout):
    """A layout, and the files that it describes."""

    file: str
    sheet: Label | None = None
    encoding: str | None = None
    covariate_file: str | None = None

    @model_validator(mode="after")
    def _tables_can_be_joined(self) -> Self:
        if self.covariate_file is not None:
            require(self.covariates, "`covariate_file` needs `covariates`, the columns to read.")
        return self


class States(Section):
    """The health states, and how an outcome is placed in one."""

    names: Labels
    cuts: Numbers | None = None
    range: Numbers | None = None
    missed: Label = "ignorable"

    @property
    def missed_state(self) -> int | None:
        """The position of the state that a missed visit counts as, if there is one."""
        return None if self.missed == "ignorable" else self.names.index(self.missed)

    @model_validator(mode="after")
    def _bands_are_sound(self) -> Self:
        require(len(self.names) > 1, "`names` needs two or more states.")
        limits.STATES.check(len(self.names), "`names` has", "Join some of them.")
        require_distinct(self.names, "`names`")
        require_known([self.missed], [*self.names, "ignorable"], "`missed`", "a state")
        if self.cuts is None:
            require(self.range is None, "`range` needs `cuts`.")
            return self
        require(
            self.cuts and _rises(self.cuts),
            "`cuts` must rise. List `names` from the lowest scores to the highest, whichever end "
            "is good.",
        )
        # A state for missed visits may stand last, beyond the bands of the score.
        n_bands = len(self.cuts) + 1
        require(
            len(self.names) == n_bands or self.names[n_bands:] == (self.missed,),
            f"`cuts` makes {n_bands} bands, but `names` has {len(self.names)} states. Give one "
            "name for each band; a state only for `missed` visits goes last.",
        )
        if self.range is not None:
            require(
                len(self.range) == 2
                and self.range[0] < self.cuts[0] <= self.cuts[-1] <= self.range[1],
                "`range` must be the lowest and the highest possible score, on either side of "
                f"the cuts {', '.join(map(as_label, self.cuts))}.",
            )
        return self


def _rises(values: tuple[float, ...]) -> bool:
    return all(low < high for low, high in pairwise(values))


def check_together(layout: Layout, states: States) -> None:
    if layout.repeated == "mean" and states.cuts is None:
        raise InputError('`repeated = "mean"` needs scores, with `cuts`. Use "first" or "last".')
