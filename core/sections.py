"""What every section of a study file shares: its kinds of value, and how faults are worded."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Annotated, Any, Self, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic_core import ErrorDetails

from treatwise.core.errors import InputError
from treatwise.core.labels import as_label, did_you_mean, quoted


def _label(value: Any) -> str:
    if isinstance(value, list | tuple | Mapping) or value is None or not as_label(value):
        raise ValueError("should be a name, in quotes")
    return as_label(value)


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number, not true or false")
    return value


def _within_reason(number: float) -> float:
    if number and not 1e-15 < abs(number) < 1e15:
        raise ValueError("is too large or too small to work with")
    return number


def _several(value: Any) -> Any:
    if isinstance(value, set | frozenset):
        raise ValueError("has no order, so give a list")
    return [value] if isinstance(value, str | int | float) else value


type Label = Annotated[str, BeforeValidator(_label)]
type Labels = Annotated[tuple[Label, ...], BeforeValidator(_several)]
type Number = Annotated[
    float, BeforeValidator(_not_boolean), Field(allow_inf_nan=False), AfterValidator(_within_reason)
]
type Numbers = Annotated[tuple[Number, ...], BeforeValidator(_several)]
type Positive = Annotated[Number, Field(gt=0)]
type NotNegative = Annotated[Number, Field(ge=0)]
type Whole = Annotated[int, BeforeValidator(_not_boolean), Field(ge=0, lt=2**63)]
type Count = Annotated[Whole, Field(ge=1)]


class Section(BaseModel):
    """A frozen group of settings that refuses keys it does not know."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    @classmethod
    def checked(cls, settings: Mapping[str, Any], source: str = "") -> Self:
        """Validate `settings`, and word every fault for the person who wrote them."""
        try:
            return cls.model_validate(settings)
        except ValidationError as error:
            found = error.errors()
            # A misspelt key is also a missing one; the misspelling is the useful half.
            unknown = [fault for fault in found if fault["type"] == "extra_forbidden"]
            faults = list(dict.fromkeys(_worded(cls, fault) for fault in unknown or found))[:8]
            opening = f"{source}:{' ' if len(faults) == 1 else '\n  '}" if source else ""
            raise InputError(opening + "\n  ".join(faults)) from None


def require(condition: object, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


def require_distinct(values: Iterable[object], key: str) -> None:
    for value, times in Counter(values).items():
        require(times == 1, f"{key} has {quoted(as_label(value))} more than once.")


def require_known(labels: Iterable[str], known: Sequence[str], key: str, noun: str) -> None:
    for label in labels:
        if label not in known:
            raise InputError(
                f"{key} names {quoted(label)}, which is not {noun}. {did_you_mean(label, known)}"
            )


def _worded(root: type[Section], fault: ErrorDetails) -> str:
    section, path, rest = root, [], list(fault["loc"])
    while rest and (inner := _subsection(section, str(rest[0]))):
        is_table_of_sections = rest[0] == "derived"
        path += [str(rest.pop(0)) for _ in range(min(1 + is_table_of_sections, len(rest)))]
        section = inner
    heading = f"[{'.'.join(path)}] " if path else ""
    message = fault["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if fault["type"] == "missing" and len(rest) <= 1:
        return f"{heading}`{rest[0]}` is missing." if rest else f"The section {heading}is missing."
    if not rest:
        if fault["type"] in ("model_type", "dict_type"):
            return f"{heading}should be a section with keys of its own."
        return heading + message
    key = str(rest[0])
    if fault["type"] == "extra_forbidden":
        homes = [name for name, keys in _keys_by_section(root) if key in keys]
        advice = did_you_mean(
            key, [k for k, field in section.model_fields.items() if not field.exclude]
        )
        if homes:
            advice = f"It belongs under [{homes[0]}]."
        return f"{heading}{quoted(key)} is not a known key. {advice}"
    if isinstance(fault["input"], dict) and len(rest) > 1:
        return (
            f'{heading}`{key}` has a table inside it. Quote a name that has a point: "bdi.pre" = 0.'
        )
    message = _PLAINER.get(fault["type"], message[0].lower() + message[1:])
    return f"{heading}`{key}` has {quoted(fault['input'])}, which {message}."


_PLAINER = {
    "tuple_type": "should be a list in square brackets",
    "dict_type": "should be a table such as { name = 1 }",
    "float_parsing": "should be a number",
    "float_type": "should be a number",
    "int_parsing": "should be a whole number",
    "int_type": "should be a whole number",
    "int_from_float": "should be a whole number",
    "bool_parsing": "should be true or false",
    "bool_type": "should be true or false",
    "string_type": "should be text, in quotes",
    "missing": "should be a pair such as [from, to]",
    "too_long": "should be a pair such as [from, to]",
}


def _subsection(section: type[Section], key: str) -> type[Section] | None:
    field = section.model_fields.get(key)
    kinds = (field.annotation, *get_args(field.annotation)) if field else ()
    return next((k for k in kinds if isinstance(k, type) and issubclass(k, Section)), None)


def _keys_by_section(section: type[Section], path: str = "") -> Iterator[tuple[str, list[str]]]:
    for key in section.model_fields:
        if inner := _subsection(section, key):
            yield path + key, list(inner.model_fields)
            yield from _keys_by_section(inner, f"{path}{key}.")
