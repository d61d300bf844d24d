"""`@op` turns a typed function into an op. Routes, SDK methods and docs all derive from it.

The function takes a `Work`, then its inputs, then its attributes as keyword-only parameters.
An input's annotation says what it arrives as:

    Tensor        dense; a ragged value whose sequences have one length is viewed as one
    Ragged        ragged; a tensor of rank 2 or more is viewed as one
    Value         either, as it came
    Sourced       either, with the stored column that it came from, for its indexes
    Operand       either, or a weakly typed Python number
    list[Tensor]  any number of tensors

In the detail of an error, `<x>` becomes the input's name, dtype and shape.
"""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar, get_origin

import numpy as np

from tensorwire._core.dtypes import MAX_RANK, Tensor
from tensorwire._core.errors import TensorwireError, error, invalid_input
from tensorwire._core.numbers import Scalar
from tensorwire._core.ragged import Ragged
from tensorwire._core.values import Value, describe, from_nested

from ..resources.work import Work
from ._attributes import Attributes
from ._operands import as_ragged, as_tensor
from ._stored import Sourced, StoredColumn

Operand: TypeAlias = Value | Scalar
F = TypeVar("F", bound=Callable[..., Any])

DECLARED: dict[str, "Op"] = {}
_KINDS: dict[str, Any] = {"tensor": Tensor, "ragged": Ragged, "value": Value, "operand": Operand}


class Input(NamedTuple):
    name: str
    kind: str
    required: bool = True
    is_sourced: bool = False

    @property
    def variadic(self) -> bool:
        return self.kind == "tensors"


class Example(NamedTuple):
    inputs: dict[str, Any]
    attributes: Mapping[str, Any] = {}


class Variants(NamedTuple):
    """For an op whose outputs depend on one attribute, and which returns them as a dict."""

    attribute: str
    outputs: Mapping[Any, tuple[str, ...]]
    # The NamedTuple of the variant that has several.
    bundle: type


@dataclass(frozen=True, eq=False)
class Op:
    name: str
    function: Callable[..., Any]
    example: Example
    variants: Variants | None = None
    # In a dialect: its own word for each name that a core op's errors use.
    wording: Mapping[str, str] = field(default_factory=dict)
    # Other names that an input answers to.
    input_aliases: Mapping[str, str] = field(default_factory=dict)
    # Whether tensors alone can give a ragged result, which the SDK's types must then allow.
    ragged_from_dense: bool = False
    # `kernel` if a GPU speeds it up, and `views` if it can pass on a tensor that is there
    # already. With neither, and in a dialect, its inputs are first brought to the host.
    cuda: Literal["kernel", "views"] | None = None
    alias_of: str | None = None

    @cached_property
    def _signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    @cached_property
    def inputs(self) -> dict[str, Input]:
        _work, *parameters = self._signature.parameters.values()
        return {
            each.name: Input(
                each.name,
                _kind(each.annotation),
                each.default is each.empty,
                each.annotation is Sourced,
            )
            for each in parameters
            if each.kind is not each.KEYWORD_ONLY
        }

    @cached_property
    def attributes(self) -> Attributes:
        parameters = self._signature.parameters.values()
        return Attributes(each for each in parameters if each.kind is each.KEYWORD_ONLY)

    @property
    def returns(self) -> Any:
        return self.variants.bundle if self.variants else self._signature.return_annotation

    @property
    def doc(self) -> str:
        return inspect.getdoc(self.function) or ""

    @property
    def summary(self) -> str:
        return self.doc.partition("\n")[0]

    @property
    def description(self) -> str:
        return self.doc.partition("\n\nArgs:\n")[0]

    @cached_property
    def argument_docs(self) -> dict[str, str]:
        entries = re.findall(r"^    (\w+): (.*(?:\n     .*)*)", self.doc, re.MULTILINE)
        return {name: " ".join(text.split()) for name, text in entries}

    def outputs(self, attributes: Mapping[str, Any]) -> tuple[str, ...] | None:
        """The names of the outputs; None when they are out0, out1 and so on."""
        if self.variants:
            chosen = self.variants.outputs.get(attributes.get(self.variants.attribute))
            possible = (name for names in self.variants.outputs.values() for name in names)
            return chosen or tuple(dict.fromkeys(possible))
        return (
            None if get_origin(self.returns) is list else getattr(self.returns, "_fields", ("out",))
        )

    def call(
        self,
        work: Work,
        inputs: Mapping[str, Any],
        attributes: Mapping[str, Any],
        columns: Mapping[str, StoredColumn] = {},
    ) -> dict[str, Value]:
        """`columns` names the inputs that are stored columns."""
        try:
            arguments = dict(attributes)
            for name, given in inputs.items():
                declared = self.inputs[name]
                is_ready = type(given) is np.ndarray and declared.kind != "ragged"
                arguments[name] = given if is_ready else _coerced(work, declared, given)
                if declared.is_sourced:
                    arguments[name] = Sourced(arguments[name], columns.get(name))
            outputs = _named(self.function(work, **arguments))
        except TensorwireError as failure:
            raise self.explained(failure, inputs) from None
        for value in outputs.values():
            if value.ndim > MAX_RANK:
                raise invalid_input(
                    f"the result's rank {value.ndim} is above the highest, {MAX_RANK}"
                )
        return outputs

    def explained(self, failure: TensorwireError, inputs: Mapping[str, Any]) -> TensorwireError:
        def expand(match: re.Match[str]) -> str:
            name, position, after = self.wording.get(match[1], match[1]), match[2], match[3]
            if name not in inputs:
                return match[0]
            value = inputs[name][int(position[1:-1])] if position else inputs[name]
            return f"{name}{position}, {describe(value)}{',' if after else ''}{after}"

        return error(failure.code, re.sub(r"<(\w+)(\[\d+\]|)>( ?)", expand, failure.detail))


def _kind(annotation: Any) -> str:
    if annotation == list[Tensor]:
        return "tensors"
    if annotation is Sourced:
        return "value"
    return next(name for name, kind in _KINDS.items() if annotation in (kind, kind | None))


def _coerced(work: Work, declared: Input, given: Any) -> Any:
    name, kind = declared.name, declared.kind
    if kind == "tensors":
        if not given:
            raise invalid_input(f"{name} needs at least one tensor")
        work.lane.spend(len(given) << 12)
        return [_coerced(work, Input(f"{name}[{i}]", "tensor"), x) for i, x in enumerate(given)]
    if kind != "operand" and isinstance(given, int | float):
        given = from_nested(given)
    if kind == "ragged":
        return as_ragged(work, given, name)
    return as_tensor(given, name) if kind == "tensor" else given


def _named(result: Any) -> dict[str, Value]:
    if not isinstance(result, (list, tuple, dict)):
        return {"out": result}
    if isinstance(result, list):
        return {f"out{position}": value for position, value in enumerate(result)}
    return dict(result if isinstance(result, dict) else result._asdict())  # type: ignore[attr-defined]


def op(
    example: Example, *, name: str | None = None, aliases: Iterable[str] = (), **options: Any
) -> Callable[[F], F]:
    """Declare an op. `options` are further fields of `Op`."""

    def declare(function: F) -> F:
        main = name or function.__name__
        DECLARED[main] = Op(main, function, example, **options)
        for alias in aliases:
            DECLARED[alias] = Op(alias, function, example, alias_of=main, **options)
        return function

    return declare
