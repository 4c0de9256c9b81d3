"""Patients' records on a common grid of model steps."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from treatwise.core.arrays import Floats, Ints, offsets_of, ranges
from treatwise.core.covariates import Covariates

if TYPE_CHECKING:
    import pandas as pd

MISSED = -1
"""The outcome at a planned visit that has no result."""
UNPLANNED = -2
"""The outcome at a step that lies between planned visits."""
UNTREATED = -1
"""The treatment at a record's last step, where none has been chosen yet."""
PATIENTS_AT_ONCE = 50_000


@dataclass(frozen=True, eq=False)
class Cohort:
    """Ragged records in flat arrays: patient ``i`` owns steps ``offsets[i]:offsets[i + 1]``.

    patients   (patient,) identifiers, as text. Every patient has at least one step.
    outcome    (step,) int8: a position in `states`, or `MISSED` or `UNPLANNED`
    treatment  (step,) int8: a position in `treatments`; it acts from this step to the next
    score      (step,) the raw score behind each outcome, where states are bands between `cuts`
    reward     (step,) the reward observed at each visit, where the study records one
    """

    patients: NDArray[Any]
    offsets: Ints
    outcome: Ints
    treatment: Ints
    states: tuple[str, ...]
    treatments: tuple[str, ...]
    covariates: Covariates
    score: Floats | None = None
    cuts: tuple[float, ...] | None = None
    reward: Floats | None = None

    @classmethod
    def from_arrays(
        cls,
        outcome: ArrayLike,
        treatment: ArrayLike = 0,
        *,
        states: Sequence[str] | None = None,
        treatments: Sequence[str] | None = None,
        covariates: Covariates | None = None,
    ) -> Self:
        """Build a cohort from positions in (patient, visit) arrays; -1 is a missed visit."""
        outcomes = np.atleast_2d(np.asarray(outcome)).astype(np.int8)
        given = np.broadcast_to(treatment, outcomes.shape).astype(np.int8)
        n_patients, n_visits = outcomes.shape
        return cls(
            patients=np.arange(1, n_patients + 1).astype(str),
            offsets=np.arange(n_patients + 1) * n_visits,
            outcome=outcomes.ravel(),
            treatment=given.ravel(),
            states=tuple(states or map(str, range(outcomes.max() + 1))),
            treatments=tuple(treatments or map(str, range(given.max() + 1))),
            covariates=covariates or Covariates.unknown(n_patients),
        )

    @staticmethod
    def from_frame(
        frame: "pd.DataFrame",
        *,
        outcome: str | Mapping[str, float],
        states: Sequence[Any],
        cuts: Sequence[float] | None = None,
        range: Sequence[float] | None = None,
        missed: str = "ignorable",
        covariate_frame: "pd.DataFrame | None" = None,
        **layout: Any,
    ) -> "Cohort":
        """Build a cohort from a long or a wide table.

        `states` are the `names` of a study file's ``[states]``. `layout` takes the keys of its
        ``[data]``: `patient`, `time`, `treatment`, `covariates`, `step`, `schedule` and so on.
        If any row is dropped, a warning gives the account.
        """
        from treatwise.core.building import cohort_from_frame

        bands = {"names": states, "cuts": cuts, "range": range, "missed": missed}
        return cohort_from_frame(frame, covariate_frame, {"outcome": outcome, **layout}, bands)

    def to_frame(self) -> "pd.DataFrame":
        """A long table with a row for each visit, made or missed.

        Its columns are `patient`, `step`, `state` and `treatment`; `score` and `reward` where the
        cohort has them; and the covariates.
        """
        import pandas as pd

        rows = np.flatnonzero(self.outcome != UNPLANNED)
        owner = self.owners(rows)
        labelled, schema = pd.Categorical.from_codes, self.covariates.schema
        columns = {
            "patient": pd.array(self.patients, "string").take(owner),
            "step": rows - self.offsets[owner],
            "state": labelled(self.outcome[rows], self.states),
            "treatment": labelled(self.treatment[rows], self.treatments),
        }
        for name, values in (("score", self.score), ("reward", self.reward)):
            if values is not None:
                columns[name] = values[rows]
        covariates = dict(zip(schema.numeric, self.covariates.numeric[owner].T, strict=True))
        for place, (name, levels) in enumerate(schema.categorical.items()):
            covariates[name] = labelled(self.covariates.categorical[owner, place], levels)
        for name, covariate in covariates.items():
            columns[f"covariate {name}" if name in columns else name] = covariate
        return pd.DataFrame(columns)

    def __repr__(self) -> str:
        schema = self.covariates.schema
        names = {
            "states": self.states,
            "treatments": self.treatments,
            "covariates": (*schema.numeric, *schema.categorical),
        }
        lines = [
            f"Cohort of {len(self):,} patients: {np.count_nonzero(self.outcome >= 0):,} outcomes, "
            f"{np.count_nonzero(self.outcome == MISSED):,} missed visits, "
            f"records of up to {self.lengths.max(initial=0):,} steps"
        ]
        lines += [f"  {kind:<10}  {', '.join(labels)}" for kind, labels in names.items() if labels]
        return "\n".join(lines)

    def __len__(self) -> int:
        return len(self.patients)

    def __getitem__(self, patients: Any) -> Self:
        """Select patients by position, slice or mask, as scikit-learn's splitters do."""
        chosen = np.atleast_1d(np.arange(len(self))[patients])
        return self._window(chosen, self.offsets[chosen + 1] - self.offsets[chosen])

    @property
    def shape(self) -> tuple[int]:
        return (len(self),)

    @property
    def lengths(self) -> Ints:
        """The number of steps in each record."""
        return np.diff(self.offsets)

    @property
    def steps(self) -> Ints:
        """Each step's number in its own record, counted from 0: (step,)."""
        return ranges(np.zeros(len(self), int), self.lengths)

    @property
    def first_visit(self) -> Ints:
        """Each patient's first step with an outcome, counted from 0; -1 if there is none."""
        seen = np.append(np.flatnonzero(self.outcome >= 0), len(self.outcome))
        earliest = seen[np.searchsorted(seen, self.offsets[:-1])]
        return np.where(earliest < self.offsets[1:], earliest - self.offsets[:-1], -1)

    @property
    def last_visit(self) -> Ints:
        """Each patient's last step with an outcome, counted from 0; -1 if there is none."""
        seen = np.flatnonzero(self.outcome >= 0)
        latest = np.concatenate([[-1], seen])[np.searchsorted(seen, self.offsets[1:])]
        return np.maximum(latest - self.offsets[:-1], -1)

    def owners(self, steps: Ints) -> Ints:
        """The patient that each of these places in the flat arrays belongs to."""
        return np.searchsorted(self.offsets, steps, side="right") - 1

    def blocks(self) -> Iterator[Self]:
        """The patients in order, few enough at a time to bound the memory of work on each step."""
        starts = range(0, len(self), PATIENTS_AT_ONCE)
        return (self[begin : begin + PATIENTS_AT_ONCE] for begin in starts)

    def at_most(self, patients: int, rng: np.random.Generator) -> Self:
        """The cohort, or a random sample of it in the same order."""
        if len(self) <= patients:
            return self
        return self[np.sort(rng.choice(len(self), patients, replace=False))]

    def until(self, step: int | Ints) -> Self:
        """The records as they stood at `step`, counted from 0: for everyone, or per patient."""
        return self._window(np.arange(len(self)), np.clip(step + 1, 1, self.lengths))

    def moves(self) -> tuple[Ints, Ints]:
        """Moves between neighbouring observed steps: whose, and which flat cell of the counts."""
        n_states = len(self.states)
        paired = np.zeros(len(self.outcome), bool)
        paired[:-1] = (self.outcome[:-1] >= 0) & (self.outcome[1:] >= 0)
        paired[self.offsets[1:] - 1] = False
        rows = self.treatment[paired].astype(np.int32) * n_states + self.outcome[paired]
        patients = np.arange(len(self), dtype=np.int32).repeat(self.lengths)[paired]
        return patients, rows * n_states + self.outcome[1:][paired[:-1]]

    def since(self, step: Ints) -> Self:
        """The records from each patient's own `step` on."""
        return self._window(np.arange(len(self)), self.lengths - step, step)

    def transition_counts(self) -> Ints:
        """Count moves between neighbouring observed steps: (treatment, state, next_state)."""
        n_states = len(self.states)
        counts = np.bincount(self.moves()[1], minlength=len(self.treatments) * n_states**2)
        return counts.reshape(-1, n_states, n_states)

    def _window(self, patients: Ints, lengths: Ints, skipped: Ints | int = 0) -> Self:
        steps = ranges(self.offsets[patients] + skipped, lengths)
        return replace(
            self,
            patients=self.patients[patients],
            offsets=offsets_of(lengths),
            outcome=self.outcome[steps],
            treatment=self.treatment[steps],
            covariates=self.covariates.take(patients),
            score=None if self.score is None else self.score[steps],
            reward=None if self.reward is None else self.reward[steps],
        )
