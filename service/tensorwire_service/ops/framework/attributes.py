"""The types that an attribute may have, and how attributes are read and checked."""

import json
import re
from collections.abc import Collection, Iterable, Mapping
from inspect import Parameter
from math import inf, isinf, nan
from typing import Annotated, Any, Literal, TypeAlias, get_args, get_origin

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    ValidationError,
    WithJsonSchema,
    create_model,
)

from tensorwire._core.dtypes import MAX_RANK
from tensorwire._core.errors import invalid_attribute, label, listed, shown, suggestion
from tensorwire._core.numbers import NON_FINITE, Scalar, exact_number, number_from_text


def _number(given: object) -> Scalar:
    number = number_from_text(given) if isinstance(given, str) else given
    if not isinstance(number, int | float):
        raise ValueError("Input should be a number, NaN, Infinity or -Infinity")
    return number


def _one_or_more(*kinds: type, wanted: str, most: int) -> BeforeValidator:
    """Pydantic would give one reason for each side of the union, of which one misleads."""

    def checked(given: object) -> object:
        items = given if isinstance(given, list) else [given]
        if len(items) > most or not all(type(each) in kinds for each in items):
            raise ValueError(f"Input should be {wanted}, or a list of up to {most:,}")
        return given

    return BeforeValidator(checked)


_NUMBER_SCHEMA = {"anyOf": [{"type": "number"}, {"type": "string", "enum": list(NON_FINITE)}]}
_LARGEST = 2**63 - 1
_MOST_FRACTIONS = 4096

Number: TypeAlias = Annotated[int | float, PlainValidator(_number), WithJsonSchema(_NUMBER_SCHEMA)]
# An entry of the result, which is a number or text as the other entries are.
Fill: TypeAlias = Annotated[
    int | float | str,
    PlainValidator(lambda given: given if isinstance(given, str) else _number(given)),
    WithJsonSchema({"anyOf": [{"type": "number"}, {"type": "string"}]}),
]
Count: TypeAlias = Annotated[int, Field(ge=0, le=_LARGEST)]
PositiveCount: TypeAlias = Annotated[int, Field(ge=1, le=_LARGEST)]
TimeAxis: TypeAlias = Annotated[int, Field(ge=0, le=1)]
Sizes: TypeAlias = Annotated[
    list[Annotated[int, Field(ge=-1, le=_LARGEST)]],
    Field(max_length=MAX_RANK),
    BeforeValidator(lambda given: [given] if type(given) is int else given),
]
Axes: TypeAlias = Annotated[
    list[Annotated[int, Field(ge=-MAX_RANK, lt=MAX_RANK)]],
    Field(max_length=MAX_RANK),
    BeforeValidator(lambda given: [given] if type(given) is int else given),
]
ReducedAxes: TypeAlias = Annotated[
    int | list[int], _one_or_more(int, wanted="an integer", most=MAX_RANK)
]
Fractions: TypeAlias = Annotated[
    float | list[float], _one_or_more(int, float, wanted="a number", most=_MOST_FRACTIONS)
]
DTypeName: TypeAlias = Literal[
    "bool",
    "int8",
    "int16",
    "int32",
    "int64",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "float16",
    "bfloat16",
    "float32",
    "float64",
]

# What Python's HTTP libraries write for these values.
_PYTHON_SPELLINGS = {
    "True": True,
    "False": False,
    "None": None,
    "nan": nan,
    "inf": inf,
    "-inf": -inf,
}


def _finite_number(text: str) -> Scalar:
    if isinf(number := exact_number(text)):
        raise ValueError
    return number


def from_text(text: str) -> Any:
    """An attribute as a query or a command line spells it: JSON, or else a bare word."""
    if text in _PYTHON_SPELLINGS:
        return _PYTHON_SPELLINGS[text]
    try:
        # A query decodes the plus sign of 1e+20 as a space.
        return json.loads(re.sub(r"(?<=\d[eE]) (?=\d)", "+", text), parse_float=_finite_number)
    except (ValueError, RecursionError):
        return text


def _whole(given: Any) -> Any:
    """Where numbers are doubles, as in R, MATLAB and Lua, k=5 can be written as 5.0."""
    if isinstance(given, list):
        return [each if isinstance(each, list) else _whole(each) for each in given]
    return int(given) if isinstance(given, float) and given.is_integer() else given


def _may_be_list(annotation: Any) -> bool:
    return get_origin(annotation) is list or any(map(_may_be_list, get_args(annotation)))


class Attributes:
    def __init__(self, parameters: Iterable[Parameter]) -> None:
        self.parameters = {parameter.name: parameter for parameter in parameters}
        fields: dict[str, Any] = {
            name: (each.annotation, ... if each.default is each.empty else each.default)
            for name, each in self.parameters.items()
        }
        numbers = (Number, Number | None, Fill, Fill | None)
        self._numbers = {name for name, (kind, _) in fields.items() if kind in numbers}
        self._lists = {n for n, (kind, _) in fields.items() if _may_be_list(kind)}
        config = ConfigDict(strict=True, defer_build=True)
        self.model = create_model("Attributes", __config__=config, **fields)

    def __contains__(self, name: object) -> bool:
        return name in self.parameters

    def with_lists_joined(self, query: Iterable[tuple[str, str]]) -> list[tuple[str, Any]]:
        """OpenAPI's clients send a list as `shape=2&shape=-1`."""
        pairs: list[tuple[str, Any]] = []
        lists: dict[str, list[str]] = {}
        for name, text in query:
            if name in self._lists:
                lists.setdefault(name, []).append(text)
            else:
                pairs.append((name, text))
        for name, texts in lists.items():
            pairs.append((name, texts[0] if len(texts) == 1 else list(map(from_text, texts))))
        return pairs

    def checked(self, given: Mapping[str, Any], later: Collection[str] = ()) -> dict[str, Any]:
        """Every attribute's value, defaults included. Those in `later` have no value yet."""
        for name in (*given, *later):
            if name not in self:
                raise invalid_attribute(
                    f"there is no attribute {label(name)}{suggestion(name, self.parameters)}; "
                    f"the attributes are: {listed(self.parameters)}"
                )
        given = {n: v if n in self._numbers else _whole(v) for n, v in given.items()}
        try:
            return dict(vars(self.model.model_validate(given)))
        except ValidationError as failure:
            faults = [fault for fault in failure.errors() if fault["loc"][0] not in later]
        if not faults:
            defaults = {name: each.default for name, each in self.parameters.items()}
            return {name: v for name, v in (defaults | dict(given)).items() if name not in later}
        name = str(faults[0]["loc"][0])
        if faults[0]["type"] == "missing":
            raise invalid_attribute(f"the attribute {name} is required")
        reason = faults[0]["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        hint = f", such as {name}=[2,-1]" if faults[0]["type"] == "list_type" else ""
        raise invalid_attribute(f"{name}={shown(given[name])} is invalid: {reason}{hint}")
