"""A method's arguments as the plain values that every way of running an op shares."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias
from uuid import UUID

import numpy as np

from . import expressions
from .dtypes import MAX_RANK, NAMES, is_time
from .errors import TensorwireError, about, invalid_attribute, invalid_input, label, shown
from .formats.json import from_value
from .lazy import Lazy
from .lists import is_null
from .nulls import Datum
from .numbers import Scalar
from .ragged import holds_arrays
from .values import ColumnName, Several, as_value, is_weak, untyped

Operand: TypeAlias = Datum | Scalar | ColumnName
Progress: TypeAlias = Callable[[int], None]

# The column that an upload of one unnamed tensor makes.
ONLY_COLUMN = "data"
# What a client calls the keys of rows to delete, since it does not know the name of the key.
KEYS_COLUMN = "keys"
# In front of a source, it says that the body's float64 tensor was a list with no dtype.
UNTYPED_SOURCE = "untyped:"


class Written(str):
    """A parameter as a query or a command line has it: JSON, unless it is or meets text."""

    __slots__ = ()

    def __repr__(self) -> str:
        return f"Written({super().__repr__()})"


def given_twice(name: str) -> TensorwireError:
    return invalid_attribute(f"{label(name)} is given twice; give it in one place")


def plan_arguments(params: Mapping[str, Any] | None, keywords: Mapping[str, Any]) -> dict[str, Any]:
    """What `run` was given, by name. Only the plan can tell its parameters from its inputs."""
    arguments = dict(params or {})
    if twice := arguments.keys() & keywords.keys():
        raise given_twice(min(twice))
    arguments |= keywords
    for name, given in arguments.items():
        if isinstance(given, np.dtype | type) or is_null(given):
            arguments[name] = plain(given)
    return arguments


def several(first: Any, more: Sequence[Any]) -> Several:
    """`stack([a, b])` and `stack(a, b)` are the same call."""
    return Several(first if not more and isinstance(first, list | tuple) else [first, *more])


def operands(inputs: Mapping[str, Any]) -> dict[str, Any]:
    """Each input that was given, as an Operand, or as `Several` of them."""
    converted: dict[str, Any] = {}
    for name, given in inputs.items():
        if type(given) is np.ndarray and given.dtype in NAMES and given.ndim <= MAX_RANK:
            converted[name] = given
        elif given is not None:
            with about(label(name)):
                many = isinstance(given, Several)
                converted[name] = Several(map(_operand, given)) if many else _operand(given)
    return converted


def _operand(given: Any) -> Operand:
    if isinstance(given, expressions.Column):
        return ColumnName(given.table, given.name)
    if isinstance(given, Lazy):
        raise invalid_input(f"{given!r} has no value yet; use it in a step of its Pipeline")
    if type(given) in (list, tuple) and not holds_arrays(given):
        return untyped(as_value(given))
    return given if is_weak(given) or isinstance(given, ColumnName) else as_value(given)


def plain(attribute: Any) -> Any:
    """An attribute in JSON's types, though NaN and the infinities stay floats.

    Times keep their dtype, in JSON's form of a tensor.
    """
    if attribute is None or type(attribute) in (bool, int, float, str):
        return attribute
    if is_null(attribute):
        return None
    if holds_times(attribute):  # NumPy would give some as bare integers.
        return from_value(as_value(attribute))
    if isinstance(attribute, UUID):
        return str(attribute)
    if isinstance(attribute, np.generic | np.ndarray) and not attribute.dtype.names:
        items = attribute.tolist()
        return plain(items) if attribute.dtype.kind in "OS" else items
    if isinstance(attribute, list | tuple):
        return [plain(each) for each in attribute]
    if isinstance(attribute, np.dtype | type):
        return np.dtype(attribute).name
    for kind in (int, float, str):
        if isinstance(attribute, kind):
            return attribute if kind is str else kind(attribute)
    raise invalid_attribute(f"{shown(attribute)} is not a number, a word or a list of numbers")


def holds_times(given: Any) -> bool:
    return any(map(holds_times, given)) if isinstance(given, list | tuple) else is_time(given)


def bundled(outputs: dict[str, Any], bundle: Any) -> Any:
    """The result of a method: one value, a list, or the NamedTuple `bundle`."""
    if bundle is list:
        return list(outputs.values())
    return next(iter(outputs.values())) if len(outputs) == 1 else bundle(**outputs)
