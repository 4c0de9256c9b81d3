"""Posterior draws of a model: the only thing that crosses from fitting to deciding."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Protocol, Self

import numpy as np

from treatwise.core.arrays import Floats, Ints
from treatwise.core.covariates import CovariateSchema

if TYPE_CHECKING:
    import xarray as xr

DIMS: dict[str, tuple[str, ...]] = {
    "weight": ("class",),
    "start": ("class", "state"),
    "transition": ("class", "treatment", "state", "next_state"),
    "period_transition": ("class", "period", "treatment", "state", "next_state"),
    "emission": ("class", "state", "band"),
    "score_mean": ("state",),
    "score_sd": ("state",),
    "meaning": ("state", "band"),
    "feature_mean": ("class", "feature"),
    "feature_sd": ("class", "feature"),
    "level_probability": ("class", "level"),
    "concentration": (),
    "pull": (),
    "blend": ("class", "basis"),
    "reward_mean": ("class", "treatment", "band"),
    "reward_sd": ("class", "band"),
    "chain": (),
    "serial": (),
}
"""The axes of each array of `Draws`, after the leading draw axis."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Draws:
    """Plausible worlds, one per draw. An EM fit is one draw. `DIMS` names the axes.

    A patient belongs to a class, drawn by `weight`, that gives rise to their covariates
    (`feature_mean`, `feature_sd`, `level_probability`). In a latent-class model they follow that
    class's `start` and `transition` for life. In a mixed-membership model they follow an average of
    all classes, with shares drawn from Dirichlet(`concentration` x `weight`, plus `pull` for their
    own class).

    bands      the outcomes that a visit can show; the same as `states` unless states are hidden
    breaks     where moves change over follow-up, the steps at which a new period begins
    period_transition
               each period's own matrices, of which `transition` is the average
    emission   the chance of each band in each state; None where states are observed
    score_mean, score_sd
               of the raw score in each state, where hidden states emit it
    meaning    the bands whose utility a state earns; None where each state is its own band
    blend      where classes stand in for another model's, each one's shares of the originals
    reward_mean, reward_sd
               of the reward observed on arriving in a band, where the study records one
    chain      the Markov chain that made each draw
    serial     each draw's number, which it keeps in any selection
    """

    states: tuple[str, ...]
    bands: tuple[str, ...]
    treatments: tuple[str, ...]
    covariates: CovariateSchema = field(default_factory=CovariateSchema)
    breaks: tuple[int, ...] = ()
    weight: Floats
    start: Floats
    transition: Floats
    period_transition: Floats | None = None
    emission: Floats | None = None
    score_mean: Floats | None = None
    score_sd: Floats | None = None
    meaning: Floats | None = None
    feature_mean: Floats | None = None
    feature_sd: Floats | None = None
    level_probability: Floats | None = None
    concentration: Floats | None = None
    pull: Floats | None = None
    blend: Floats | None = None
    reward_mean: Floats | None = None
    reward_sd: Floats | None = None
    chain: Ints | None = None
    serial: Ints | None = None

    def __len__(self) -> int:
        return len(self.weight)

    def __getitem__(self, draws: Any) -> Self:
        """Select draws by position, slice or mask."""
        chosen = np.atleast_1d(np.arange(len(self))[draws])
        arrays = {**self.arrays, "serial": self.serials}
        return self.with_arrays({name: array[chosen] for name, array in arrays.items()})

    def __repr__(self) -> str:
        return (
            f"Draws({len(self)} draws, {self.n_classes} classes, "
            f"{'mixed' if self.mixed else 'class'} membership, "
            f"{'hidden' if self.hidden else 'observed'} states {list(self.states)}, "
            f"treatments {list(self.treatments)}"
            f"{f', breaks {list(self.breaks)}' * bool(self.breaks)})"
        )

    @property
    def draws(self) -> Self:
        return self

    @property
    def n_classes(self) -> int:
        return int(self.weight.shape[1])

    @property
    def hidden(self) -> bool:
        return self.emission is not None

    @property
    def mixed(self) -> bool:
        return self.concentration is not None

    @property
    def serials(self) -> Ints:
        return np.arange(len(self)) if self.serial is None else self.serial

    @property
    def band_probability(self) -> Floats:
        """`emission`, with the identity for observed states: (draw, class, state, band)."""
        if self.emission is not None:
            return self.emission
        return np.broadcast_to(np.eye(len(self.states)), (*self.start.shape, len(self.bands)))

    @property
    def timed_transition(self) -> Floats:
        """Every period's matrices: (draw, class, period x treatment, state, next_state)."""
        if self.period_transition is None:
            return self.transition
        return self.period_transition.reshape(*self.weight.shape, -1, *self.transition.shape[-2:])

    def period(self, step: int | Ints) -> Ints:
        """The period of the move from `step` of a record. The last period never ends."""
        return np.asarray(np.searchsorted(self.breaks, step, "right"))

    def timed(self, treatment: Ints, step: int | Ints) -> Ints:
        """Where `timed_transition` holds a treatment that is given at `step` of a record."""
        return treatment + len(self.treatments) * self.period(step) if self.breaks else treatment

    def transition_at(self, step: int) -> Floats:
        """The matrices for the move from `step` of a record, shaped like `transition`."""
        if self.period_transition is None:
            return self.transition
        return self.period_transition[:, :, int(self.period(step))]

    def clock(self, step: int | Ints) -> Ints:
        """The earliest step from which the future is the same as from `step`."""
        return np.asarray(np.clip(step, 0, max(self.breaks, default=0)), np.int64)

    @property
    def arrays(self) -> dict[str, Any]:
        """The arrays that this model has, by name."""
        return {name: array for name in DIMS if (array := getattr(self, name)) is not None}

    @property
    def coords(self) -> dict[str, list[Any]]:
        """Labels for the axes of `DIMS`. Classes count from 1; a period goes by its first step."""
        n_bases = self.n_classes if self.blend is None else self.blend.shape[-1]
        return {
            "class": list(range(1, self.n_classes + 1)),
            "basis": list(range(1, n_bases + 1)),
            "period": [0, *self.breaks],
            "treatment": list(self.treatments),
            "state": list(self.states),
            "next_state": list(self.states),
            "band": list(self.bands),
            "feature": list(self.covariates.numeric),
            "level": list(self.covariates.level_names),
        }

    def with_arrays(self, arrays: Mapping[str, Any]) -> Self:
        return replace(self, **arrays)

    def thinned(self, at_most: int) -> Self:
        """Evenly spaced draws."""
        if len(self) <= at_most:
            return self
        return self[np.arange(at_most) * len(self) // at_most]

    def mean(self) -> Self:
        """The one draw that averages all of them."""
        means = {name: array.mean(axis=0, keepdims=True) for name, array in self.arrays.items()}
        return self.with_arrays({**means, "chain": None, "serial": None})

    def to_dataset(self) -> "xr.Dataset":
        import xarray as xr

        variables = {name: (("draw", *DIMS[name]), array) for name, array in self.arrays.items()}
        used = {dim for name in variables for dim in DIMS[name]}
        labels = {
            "states": self.states,
            "bands": self.bands,
            "treatments": self.treatments,
            "numeric": self.covariates.numeric,
            "categorical": self.covariates.categorical,
        }
        coords = {dim: values for dim, values in self.coords.items() if dim in used}
        return xr.Dataset(variables, coords, attrs={"labels": json.dumps(labels)})

    @classmethod
    def from_dataset(cls, dataset: "xr.Dataset") -> Self:
        labels = json.loads(dataset.attrs["labels"])
        levels = {name: tuple(values) for name, values in labels["categorical"].items()}
        return cls(
            states=tuple(labels["states"]),
            bands=tuple(labels["bands"]),
            treatments=tuple(labels["treatments"]),
            covariates=CovariateSchema(tuple(labels["numeric"]), levels),
            breaks=tuple(np.asarray(dataset.get("period", []))[1:].tolist()),
            **{name: dataset[name].to_numpy() for name in DIMS if name in dataset},
        )


class Fit(Protocol):
    """Anything that offers draws: a posterior, a fitted estimator, or `Draws` itself."""

    @property
    def draws(self) -> Draws: ...


def joined(parts: Sequence[Draws]) -> Draws:
    """The draws of one model, end to end, numbered afresh."""
    names = parts[0].arrays.keys() - {"serial"}
    arrays = {name: np.concatenate([getattr(part, name) for part in parts]) for name in names}
    return parts[0].with_arrays({**arrays, "serial": None})
