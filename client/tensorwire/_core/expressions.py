"""Python's operators on references and columns.

An operator only notes what was asked for. A `Pipeline` makes steps of that when it is first used.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from copy import deepcopy
from typing import Any, Protocol, TypeAlias, TypeVar, overload

import numpy as np

from .array_protocols import SupportsArray, SupportsDLPack
from .errors import invalid_plan, shown
from .indexing import BasicIndex, indexing_steps
from .intake import is_array
from .origins import caller
from .parameters import Param
from .ragged import Ragged

_Array: TypeAlias = list[Any] | range | Ragged | SupportsDLPack | SupportsArray
_Numbers: TypeAlias = float | tuple[float, ...] | _Array
# What an operator takes besides references, columns and parameters.
C = TypeVar("C", contravariant=True)

_BOOLEAN_OPS = frozenset(
    ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
) | {"logical_and", "logical_or", "logical_not"}
_LEVELS_SHOWN = 4


class _BinaryOnColumns(Protocol[C]):
    @overload
    def __call__(self, other: OnColumns, /) -> ColumnExpression: ...
    @overload
    def __call__(self, other: Ref | Param, /) -> Ref: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, other: C, /) -> ColumnExpression: ...


class _Binary(Protocol[C]):
    """A method whose result a client can run by itself if it has only columns and constants."""

    @overload
    def __get__(self, left: OnColumns, kind: Any) -> _BinaryOnColumns[C]: ...
    @overload
    def __get__(self, left: object, kind: Any) -> Callable[[Operators | Param | C], Ref]: ...


class _Unary(Protocol):
    @overload
    def __get__(self, x: OnColumns, kind: Any) -> Callable[[], ColumnExpression]: ...
    @overload
    def __get__(self, x: object, kind: Any) -> Callable[[], Ref]: ...


class _Property(Protocol):
    @overload
    def __get__(self, x: OnColumns, kind: Any) -> ColumnExpression: ...
    @overload
    def __get__(self, x: object, kind: Any) -> Ref: ...


def _unary(op: str) -> Any:
    return lambda x: _expression(op, {"x": x})


def _binary(op: str) -> Any:
    return lambda x, y: _between(op, x, y) if _is_operand(y) else NotImplemented


def _reflected(op: str) -> Any:
    return lambda y, x: _between(op, x, y) if _is_operand(x) else NotImplemented


def _equality(op: str, truth_if_same: bool) -> Any:
    def compare(x: Operators, y: object) -> Any:
        if not _is_operand(y):
            return NotImplemented
        result = _between(op, x, y)
        if isinstance(y, Operators | str):
            is_same = isinstance(y, Operators) and x._identity() == y._identity()
            result._truth = is_same == truth_if_same
        return result

    return compare


def _indexed(x: Operators, key: Any) -> Any:
    entries = key if type(key) is tuple else (key,)
    if len(entries) == 1 and _has_entries(entries[0]):
        return _at(x, entries[0])
    for op, inputs, attributes in indexing_steps(entries):
        x = _expression(op, {"x": x, **inputs}, attributes)
    return x


class Operators:
    """What a `Ref` and a `Column` share."""

    # With these, NumPy and pandas leave `array * x` to x.
    __array_ufunc__ = None
    __pandas_priority__ = 5000
    # Without this, Python would iterate by indexing, and never stop.
    __iter__ = None

    __add__: _Binary[_Numbers] = _binary("add")
    __radd__: _Binary[_Numbers] = _reflected("add")
    __sub__: _Binary[_Numbers] = _binary("subtract")
    __rsub__: _Binary[_Numbers] = _reflected("subtract")
    __mul__: _Binary[_Numbers] = _binary("multiply")
    __rmul__: _Binary[_Numbers] = _reflected("multiply")
    __truediv__: _Binary[_Numbers] = _binary("true_divide")
    __rtruediv__: _Binary[_Numbers] = _reflected("true_divide")
    __floordiv__: _Binary[_Numbers] = _binary("floor_divide")
    __rfloordiv__: _Binary[_Numbers] = _reflected("floor_divide")
    __mod__: _Binary[_Numbers] = _binary("remainder")
    __rmod__: _Binary[_Numbers] = _reflected("remainder")
    __pow__: _Binary[_Numbers] = _binary("power")
    __rpow__: _Binary[_Numbers] = _reflected("power")
    __matmul__: _Binary[_Array] = _binary("matmul")
    __rmatmul__: _Binary[_Array] = _reflected("matmul")
    __neg__: _Unary = _unary("negative")
    __abs__: _Unary = _unary("abs")

    __eq__: _Binary[object] = _equality("equal", True)  # type: ignore[assignment]
    __ne__: _Binary[object] = _equality("not_equal", False)  # type: ignore[assignment]
    __lt__: _Binary[_Numbers | str] = _binary("less")
    __le__: _Binary[_Numbers | str] = _binary("less_equal")
    __gt__: _Binary[_Numbers | str] = _binary("greater")
    __ge__: _Binary[_Numbers | str] = _binary("greater_equal")

    __and__: _Binary[bool | _Array] = _binary("logical_and")
    __rand__: _Binary[bool | _Array] = _reflected("logical_and")
    __or__: _Binary[bool | _Array] = _binary("logical_or")
    __ror__: _Binary[bool | _Array] = _reflected("logical_or")
    __invert__: _Unary = _unary("logical_not")

    __getitem__: _Binary[BasicIndex | tuple[BasicIndex, ...] | _Array] = _indexed
    T: _Property = property(_unary("transpose"), doc="With its axes reversed.")  # type: ignore[assignment]

    def _identity(self) -> Hashable:
        """Equal for two that are the same one."""
        raise NotImplementedError

    def __hash__(self) -> int:
        return hash(self._identity())


class OnColumns(Operators):
    """A column, or an expression that needs nothing but columns."""


class Ref(Operators):
    """A value that a pipeline will have when it runs: an input, a step's output or an expression.

    It has NumPy's operators and indexing, with `&`, `|` and `~` for booleans.
    """

    def __init__(self, text: str, owner: Any) -> None:
        self._text = text
        self._owner = owner

    def _identity(self) -> Hashable:
        return self._text, self._owner

    def __repr__(self) -> str:
        return f"Ref({_spelled(self, _LEVELS_SHOWN)})"


class Expression(Ref):
    """An operator's result. It belongs to no pipeline, though the references in it do."""

    def __init__(self, op: str, inputs: Mapping[str, Any], attributes: Mapping[str, Any]) -> None:
        self._op, self._inputs, self._attributes = op, inputs, attributes
        self._origin = caller()
        self._truth: bool | None = None

    def _identity(self) -> Hashable:
        return id(self)

    def __bool__(self) -> bool:
        if self._truth is None:
            raise invalid_plan(
                f"{self!r} has no truth value until the plan runs. In place of and, or, not and "
                "0 < x < 1, use &, | and ~, with parentheses: (0 < x) & (x < 1)"
            )
        return self._truth


class ColumnExpression(Expression, OnColumns):
    """An expression on columns alone. Any `Pipeline` takes it, and so do a client's ops."""


def _expression(
    op: str, inputs: Mapping[str, Any], attributes: Mapping[str, Any] = {}
) -> Expression:
    parts = (*inputs.values(), *attributes.values())
    is_open = any(isinstance(x, Ref | Param) and not isinstance(x, OnColumns) for x in parts)
    # As in NumPy, a later change to an array does not change the result.
    kept = {
        name: deepcopy(given) if isinstance(given, list | np.ndarray | Ragged) else given
        for name, given in inputs.items()
    }
    return (Expression if is_open else ColumnExpression)(op, kept, attributes)


def _between(op: str, x: object, y: object) -> Expression:
    if op in ("logical_and", "logical_or"):
        for number in (x, y):
            if isinstance(number, int | float | np.number | str) and not isinstance(number, bool):
                raise invalid_plan(
                    f"& and | take booleans, not {shown(number)}. They bind more tightly than "
                    "comparisons, so write (a == 1) & (b < 2)"
                )
    if op == "matmul":
        return _expression(op, *with_transposing_folded({"x": x, "y": y}, {}))
    return _expression(op, {"x": x, "y": y})


def with_transposing_folded(
    inputs: Mapping[str, Any], attributes: Mapping[str, Any]
) -> tuple[Mapping[str, Any], Mapping[str, Any]]:
    """For matmul. Given b rather than `b.T`, it can use the index of b, or its copy on a GPU."""
    y = inputs["y"]
    if isinstance(y, Expression) and y._op == "transpose" and not attributes.get("transpose_y"):
        return {**inputs, "y": y._inputs["x"]}, {**attributes, "transpose_y": "all"}
    return inputs, attributes


def _at(x: Operators, index: Any) -> Expression:
    if isinstance(index, Expression) and index._op in _BOOLEAN_OPS:
        return _expression("compress", {"x": x, "mask": index})
    return _expression("gather", {"x": x, "indices": index}, {"mode": "index"})


def _has_entries(given: object) -> bool:
    # A NamedTuple is a step's outputs, or nothing of ours.
    if isinstance(given, Operators | list | range | Ragged) or type(given) is tuple:
        return True
    return is_array(given) and not isinstance(given, np.generic)


def _is_operand(given: object) -> bool:
    return isinstance(given, int | float | str | np.generic | Param) or _has_entries(given)


def _spelled(given: object, levels: int) -> str:
    if not isinstance(given, Expression):
        if isinstance(given, Operators):
            return given._text if isinstance(given, Ref) else str(given)
        return shown(given) if np.isscalar(given) or isinstance(given, Param) else "[...]"
    if not levels:
        return "..."
    inputs = [_spelled(each, levels - 1) for each in given._inputs.values()]
    attributes = [f"{name}={value!r}" for name, value in given._attributes.items()]
    return f"{given._op}({', '.join(inputs + attributes)})"
