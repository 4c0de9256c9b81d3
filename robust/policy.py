"""A policy is a graph: a node gives a treatment, and each observation leads to a next node."""

import json
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from treatwise.core.arrays import Floats, Ints
from treatwise.core.cohort import UNTREATED, Cohort
from treatwise.core.covariates import CovariateSchema
from treatwise.core.draws import Draws
from treatwise.core.errors import InputError
from treatwise.robust.clinical_limits import Limits

FORMAT = 1
END = -1
"""The successor of a node that takes the last step."""
UNKNOWN = -1
"""The band of a patient who has not been seen, and of a root that serves every band."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Policy:
    """What to give now, and where to go after each observation.

    The graph:

    treatment   (node,) a position in `treatments`
    successor   (node, observation), or `END`
    steps_left  (node,) counting the node's own; None in a cyclic graph, which never ends
    roots       (root,) the nodes where a patient may begin

    A rule begins by looking up `entry`, and a planned policy at its best root for the belief:

    entry       (kind of patient, band + 1, current treatment + 1) nodes, the last two indexed like
                `Limits.allowed`. With several kinds, a patient's is their best row of `alpha`.
    alpha       (root, state) the planner's score of each root; `states` names the columns, which
                run over (class, state) in a policy planned from a fit
    root_band   (root,) the band that each root was planned for, or `UNKNOWN`
    limits      what may be given first; the edges already obey them
    switch      what a change of treatment adds to the first step
    model       one draw that turns a record into the belief that `alpha` expects. The policy
                carries it so that the first node never depends on the world it is tried in.
    seen        fingerprints of the draws that took part in choosing this policy

    A policy from `solve` also has:

    start       (state,) the belief that it was solved for
    upper       a value that no policy can exceed from there
    """

    treatments: tuple[str, ...]
    observations: tuple[str, ...]
    treatment: Ints
    successor: Ints
    steps_left: Ints | None
    roots: Ints
    name: str = "policy"
    entry: Ints | None = None
    states: tuple[str, ...] = ()
    alpha: Floats = field(default_factory=lambda: np.zeros((0, 0)))
    root_band: Ints | None = None
    limits: Limits | None = None
    switch: float = 0.0
    model: Draws | None = None
    seen: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    start: Floats | None = None
    upper: float | None = None

    def __len__(self) -> int:
        return len(self.treatment)

    def __repr__(self) -> str:
        span = "no horizon" if self.horizon is None else f"horizon {self.horizon}"
        return f"Policy({self.name!r}, {len(self)} nodes, {span})"

    @property
    def horizon(self) -> int | None:
        return None if self.steps_left is None else int(self.steps_left[self.roots[0]])

    def value(self, belief: ArrayLike | None = None) -> float:
        """The planner's score at one belief, by default `start`.

        For an ordinary POMDP this is the expected return.
        """
        belief = self.start if belief is None else belief
        if belief is None:
            raise InputError(f"Policy {self.name!r} has no start belief. Give `value` one.")
        return float(self.scores(np.reshape(belief, (1, -1))).max())

    def first_node(
        self, belief: ArrayLike, band: ArrayLike = UNKNOWN, current: ArrayLike = UNTREATED
    ) -> Ints:
        """Where each patient begins: (patient,), from beliefs (patient, state)."""
        beliefs = np.atleast_2d(np.asarray(belief, float))
        if self.entry is not None:
            kind = np.zeros(len(beliefs), int)
            if len(self.entry) > 1:
                kind = (beliefs @ self.alpha.T).argmax(axis=1)
            return np.asarray(self.entry[kind, np.asarray(band), np.asarray(current)])
        nodes, scores = self.openings(beliefs, band, current)
        return np.asarray(nodes[np.arange(len(nodes)), scores.argmax(axis=1)])

    def first_nodes(self, patients: Cohort) -> Ints:
        """Where each patient begins, on the step after their last visit: (patient,)."""
        nodes = [self.first_node(self.beliefs(some), *standing(some)) for some in patients.blocks()]
        return np.concatenate([np.empty(0, int), *nodes])

    def beliefs(self, patients: Cohort) -> Floats:
        """What the policy makes of each record: (patient, state)."""
        from treatwise.core.conditioning import condition

        if self.entry is not None and len(self.entry) == 1:
            return np.ones((len(patients), 1))
        if self.model is None:
            raise InputError("This policy was not planned from a fit: give `first_node` a belief.")
        return np.asarray(condition(self.model, patients).belief[0].reshape(len(patients), -1))

    def scores(
        self, belief: Floats, band: ArrayLike = UNKNOWN, current: ArrayLike = UNTREATED
    ) -> Floats:
        """The score of beginning with each treatment, or -inf: (patient, treatment)."""
        return self.openings(belief, band, current)[1]

    def openings(
        self, belief: Floats, band: ArrayLike = UNKNOWN, current: ArrayLike = UNTREATED
    ) -> tuple[Ints, Floats]:
        """The best root that begins with each treatment, and its score: (patient, treatment).

        The score is -inf where the limits bar the treatment, and also where no root has it.
        A rule scores its own choice 0 and the others -inf.
        """
        if self.entry is not None:
            roots = np.full(len(self.treatments), END)
            roots[self.treatment[self.roots]] = self.roots
            chosen = self.first_node(belief, band, current)[:, None]
            return np.tile(roots, (len(belief), 1)), np.where(roots == chosen, 0.0, -np.inf)
        belief = belief.reshape(len(belief), -1)
        if belief.shape[1] != self.alpha.shape[1]:
            raise InputError(
                f"The belief has {belief.shape[1]} entries, but policy {self.name!r} scores "
                f"{self.alpha.shape[1]} states."
            )
        bands, currents = np.broadcast_to(band, len(belief)), np.broadcast_to(current, len(belief))
        nodes = np.full((len(belief), len(self.treatments)), END)
        scores = np.full(nodes.shape, -np.inf)
        opens_with = self.treatment[self.roots]
        for seen in np.unique(bands):
            rows = np.flatnonzero(bands == seen)
            beliefs = belief[rows]
            serves = np.ones(len(self.roots), bool)
            if self.root_band is not None and seen != UNKNOWN:
                serves = (self.root_band == seen) | (self.root_band == UNKNOWN)
            for treatment in np.unique(opens_with[serves]):
                roots = np.flatnonzero(serves & (opens_with == treatment))
                values = beliefs @ self.alpha[roots].T
                best = values.argmax(axis=1)
                nodes[rows, treatment] = self.roots[roots[best]]
                scores[rows, treatment] = values[np.arange(len(rows)), best]
        changed = (currents[:, None] != np.arange(nodes.shape[1])) & (currents[:, None] >= 0)
        scores += self.switch * changed
        if self.limits is not None:
            scores[~self.limits.allowed[bands, currents]] = -np.inf
        return nodes, scores

    def renamed(self, name: str) -> Self:
        return replace(self, name=name)

    def renumbered(self, kept: Ints, number: Ints) -> Self:
        """The graph on the nodes `kept`, with every link to node ``n`` led to ``number[n]``."""
        number = np.append(number, END)
        return replace(
            self,
            treatment=self.treatment[kept],
            successor=number[self.successor[kept]],
            steps_left=None if self.steps_left is None else self.steps_left[kept],
            roots=number[self.roots],
            entry=None if self.entry is None else number[self.entry],
        )

    def trimmed(self) -> Self:
        """The same policy without the nodes that no root leads to."""
        reached = np.zeros(len(self) + 1, bool)
        reached[END] = True
        frontier = self.roots
        while len(frontier):
            reached[frontier] = True
            following = self.successor[frontier].ravel()
            frontier = np.unique(following[~reached[following]])
        return self.renumbered(np.flatnonzero(reached[:-1]), reached[:-1].cumsum() - 1)

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT, **_plain(self)}, separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str) -> Self:
        try:
            stored = json.loads(text)
            if (found := stored.pop("format")) != FORMAT:
                raise ValueError(f"its format is {found}, and this version reads {FORMAT}")
            if limits := stored.get("limits"):
                stored["limits"] = Limits(**_restored(limits))
            if model := stored.get("model"):
                schema = model.pop("covariates")
                levels = {name: tuple(values) for name, values in schema["categorical"].items()}
                covariates = CovariateSchema(tuple(schema["numeric"]), levels)
                stored["model"] = Draws(covariates=covariates, **_restored(model))
            return cls(**_restored(stored))
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"This is not a saved policy: {error}.") from error


def standing(patients: Cohort) -> tuple[Ints, Ints]:
    """Each patient's band at their last visit, and the treatment that brought them to it."""
    last = patients.last_visit
    step = patients.offsets[:-1] + np.maximum(last, 0)
    band = np.where(last >= 0, patients.outcome[step], UNKNOWN)
    return band, np.where(last > 0, patients.treatment[step - 1], UNTREATED)


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return {"type": value.dtype.name, "shape": value.shape, "values": value.ravel().tolist()}
    if isinstance(value, Policy | Limits | Draws | CovariateSchema):
        parts = {part.name: getattr(value, part.name) for part in fields(value)}
        return {name: _plain(part) for name, part in parts.items()}
    return value


def _restored(stored: dict[str, Any]) -> dict[str, Any]:
    def restore(value: Any) -> Any:
        if isinstance(value, dict):
            return np.array(value["values"], value["type"]).reshape(value["shape"])
        return tuple(value) if isinstance(value, list) else value

    return {name: restore(value) for name, value in stored.items()}
