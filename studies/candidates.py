"""The models that a comparison tries."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Literal, Self

from treatwise.core import limits
from treatwise.core.errors import InputError
from treatwise.core.limits import Limit
from treatwise.core.study import Model, Study
from treatwise.studies.yardsticks import ONE_CHAIN

type Membership = Literal["class", "mixed"]
type States = Literal["observed", "hidden"]
type Rows = Literal["shared", "flat"]

MODELS = Limit(64, "models")
USUAL_CLASSES = 4
"""Unless asked for more, a grid stops here, since each further class is slow to sample."""


@dataclass(frozen=True)
class Candidate:
    """One model of the grid. Whatever it does not say is as in the study."""

    classes: int
    membership: Membership
    states: States
    prior: Rows

    @property
    def family(self) -> str:
        """What sets it apart from plain latent classes, whatever their number."""
        marks = {
            "mixed": self.membership == "mixed",
            "hidden": self.states == "hidden",
            "flat prior": self.prior == "flat",
        }
        return ", ".join(mark for mark, applies in marks.items() if applies)

    @property
    def name(self) -> str:
        size = f"{self.classes} classes" if self.classes > 1 else "1 class"
        if self.family:
            return f"{size}, {self.family}"
        return size if self.classes > 1 else ONE_CHAIN

    @property
    def without_prior(self) -> Self:
        """The model as EM sees it."""
        return replace(self, prior="shared")

    def within(self, study: Study) -> Model:
        """The study's ``[model]``, changed to this one."""
        changes: dict[str, Any] = {
            "classes": self.classes,
            "membership": self.membership,
            "hidden": self.states == "hidden",
            "prior": study.model.prior.model_copy(update={"rows": self.prior}),
        }
        if self.states == "observed":
            changes |= {"hidden_states": None, "emission": "bands", "emission_by_class": False}
            if study.model.hidden_states not in (None, len(study.states.names)):
                # The study's pseudo-counts are of states that this model does not have.
                changes["prior"] = changes["prior"].model_copy(update={"pseudo_counts": None})
        return study.model.model_copy(update=changes)


def grid(
    study: Study,
    classes: Sequence[int] | None = None,
    membership: Sequence[Membership] | None = None,
    states: Sequence[States] | None = None,
    prior: Sequence[Rows] | None = None,
) -> list[Candidate]:
    """Every combination of the choices, after the one-class chain. The rest are the study's.

    With no choices at all: the study's model with up to four classes and with its own number, and
    then with the other membership, states and prior in turn, each at the study's number or two.
    """
    model = study.model
    stated = 2 if model.classes == "auto" else max(model.classes, 2)
    own = Candidate(
        stated, model.membership, "hidden" if model.hidden else "observed", model.prior.rows
    )
    numbers = {*range(1, min(model.max_classes, USUAL_CLASSES) + 1)}
    numbers |= set() if model.classes == "auto" else {model.classes}
    choices = (
        _numbers(sorted(numbers) if classes is None else classes),
        _chosen("membership", membership, own.membership, ("class", "mixed")),
        _chosen("states", states, own.states, ("observed", "hidden")),
        _chosen("prior", prior, own.prior, ("shared", "flat")),
    )
    candidates = [Candidate(*choice) for choice in product(*choices)]
    if all(choice is None for choice in (classes, membership, states, prior)):
        candidates += [
            replace(own, membership="mixed" if own.membership == "class" else "class"),
            replace(own, states="observed" if model.hidden else "hidden", classes=1),
            replace(own, states="observed" if model.hidden else "hidden"),
            replace(own, prior="flat" if own.prior == "shared" else "shared"),
        ]
    # With one class there is nothing to mix.
    candidates = [c if c.classes > 1 else replace(c, membership="class") for c in candidates]
    distinct = list(dict.fromkeys([Candidate(1, "class", "observed", "shared"), *candidates]))
    MODELS.check(len(distinct), "The grid has", "Make fewer choices.")
    return distinct


def _numbers(classes: Sequence[int] | int) -> list[int]:
    numbers = [classes] if isinstance(classes, int) else list(classes)
    if not numbers or any(isinstance(n, str) or n % 1 or n < 1 for n in numbers):
        raise InputError(f"`classes` is {numbers}. Give whole numbers from 1.")
    limits.CLASSES.check(max(numbers), "`classes` asks for", "")
    return sorted(map(int, numbers))


def _chosen(name: str, given: Any, own: str, options: tuple[str, str]) -> list[Any]:
    values = [own] if given is None else [given] if isinstance(given, str) else list(given)
    if not values or any(value not in options for value in values):
        raise InputError(f'`{name}` is {values}. Choose "{options[0]}", "{options[1]}" or both.')
    return values
