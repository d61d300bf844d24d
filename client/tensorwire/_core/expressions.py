"""Python's operators on references and columns.

An operator only notes what was asked for. A `Pipeline` makes steps of that when it is first used.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias, TypeVar, overload

import numpy as np

from . import values
from .array_protocols import SupportsArray, SupportsDLPack
from .errors import invalid_plan, shown
from .indexing import BasicIndex, indexing_steps
from .intake import is_array
from .lazy import Lazy, checked_condition
from .origins import caller
from .parameters import Param
from .ragged import Ragged

_Array: TypeAlias = list[Any] | range | Ragged | SupportsDLPack | SupportsArray
_Numbers: TypeAlias = float | tuple[float, ...] | _Array
# What an operator takes besides references, columns and parameters.
C = TypeVar("C", contravariant=True)

_COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
_BITWISE = ("bitwise_and", "bitwise_or", "bitwise_xor", "invert")
_ARITHMETIC = ("add", "subtract", "multiply", "true_divide", "floor_divide", "remainder", "power")
# NumPy calls one of these for `array * x`.
_OP_OF_UFUNC = {getattr(np, op): op for op in (*_COMPARISONS, *_BITWISE, *_ARITHMETIC, "matmul")}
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


def _equality(op: str) -> Any:
    def compare(x: Operators, y: object) -> Any:
        # Given NotImplemented, Python would compare the two objects and answer with a bool.
        if y is None:
            raise invalid_plan(
                f"{x!r} cannot be compared with None. Tables hold no nulls, so there is no is_null "
                "yet; a missing float is NaN, which p.isnan(x) finds"
            )
        if not _is_operand(y):
            raise invalid_plan(
                f"{x!r} cannot be compared with a {type(y).__name__}, only with a number, text or "
                "an array. To look for several values, use p.isin(x, [...])"
            )
        return _between(op, x, y)

    return compare


def _indexed(x: Operators, key: Any) -> Any:
    entries = key if type(key) is tuple else (key,)
    if len(entries) == 1 and _has_entries(entries[0]):
        return _at(x, entries[0])
    for op, inputs, attributes in indexing_steps(entries):
        x = _expression(op, {"x": x, **inputs}, attributes)
    return x


class Operators(Lazy):
    """What a `Ref` and a `Column` share."""

    # With this, pandas leaves `series * x` to x.
    __pandas_priority__ = 5000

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

    __eq__: _Binary[object] = _equality("equal")  # type: ignore[assignment]
    __ne__: _Binary[object] = _equality("not_equal")  # type: ignore[assignment]
    __hash__ = Lazy.__hash__
    __lt__: _Binary[_Numbers | str] = _binary("less")
    __le__: _Binary[_Numbers | str] = _binary("less_equal")
    __gt__: _Binary[_Numbers | str] = _binary("greater")
    __ge__: _Binary[_Numbers | str] = _binary("greater_equal")

    __and__: _Binary[int | _Array] = _binary("bitwise_and")
    __rand__: _Binary[int | _Array] = _reflected("bitwise_and")
    __or__: _Binary[int | _Array] = _binary("bitwise_or")
    __ror__: _Binary[int | _Array] = _reflected("bitwise_or")
    __xor__: _Binary[int | _Array] = _binary("bitwise_xor")
    __rxor__: _Binary[int | _Array] = _reflected("bitwise_xor")
    __invert__: _Unary = _unary("invert")

    __getitem__: _Binary[BasicIndex | tuple[BasicIndex, ...] | _Array] = _indexed
    T: _Property = property(_unary("transpose"), doc="With its axes reversed.")  # type: ignore[assignment]

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        op, name = _OP_OF_UFUNC.get(ufunc), f"np.{ufunc.__name__}"
        if method != "__call__":
            self._refuse_numpy(f"{name}.{method}")
        if not op or options or len(inputs) != 2 or not all(map(_is_operand, inputs)):
            self._refuse_numpy(name + "".join(f" with {option}=" for option in options))
        return _between(op, *inputs)


class OnColumns(Operators):
    """A column, or an expression that needs nothing but columns."""


@dataclass(frozen=True, eq=False)
class Column(OnColumns):
    """A column of a table on the server; see `column`. It has the operators of a `Ref`."""

    table: str
    name: str | None = None

    def __str__(self) -> str:
        return str(values.ColumnName(self.table, self.name))


def column(table: str, name: str | None = None) -> Column:
    """Use a stored table's column as an input. `name` may be left out if it is the only one."""
    return Column(table, name)


class Ref(Operators):
    """A value that a pipeline will have when it runs: an input, a step's output or an expression.

    It has NumPy's operators and indexing.
    """

    def __init__(self, text: str, owner: Any) -> None:
        self._text = text
        self._owner = owner

    def __repr__(self) -> str:
        return f"Ref({_spelled(self, _LEVELS_SHOWN)})"


class Expression(Ref):
    """An operator's result. It belongs to no pipeline, though the references in it do."""

    def __init__(self, op: str, inputs: Mapping[str, Any], attributes: Mapping[str, Any]) -> None:
        self._op, self._inputs, self._attributes = op, inputs, attributes
        self._origin = caller()
        # A pipeline finds the expression's step by this. Unlike `id`, it survives a copy.
        self._key = object()
        self._is_boolean: bool = op in _COMPARISONS or (
            op in _BITWISE and any(map(_is_boolean, inputs.values()))
        )


class ColumnExpression(Expression, OnColumns):
    """An expression on columns alone. Any `Pipeline` takes it, and so do a client's ops."""


Input: TypeAlias = values.ValueLike | Column | ColumnExpression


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
    if op in _BITWISE:
        for given, other in ((x, y), (y, x)):
            is_integer = isinstance(checked_condition(given), int | np.integer)
            if isinstance(given, float | np.floating | str) or (is_integer and _is_boolean(other)):
                raise invalid_plan(
                    f"&, | and ^ take two booleans or two integers, but one side is {shown(given)}"
                    ". They bind more tightly than comparisons, so write (a == 1) & (b < 2)"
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
    if _is_boolean(index):
        return _expression("compress", {"x": x, "mask": index})
    return _expression("gather", {"x": x, "indices": index}, {"mode": "index"})


def _is_boolean(given: object) -> bool:
    return isinstance(given, Expression) and given._is_boolean


def _has_entries(given: object) -> bool:
    # A NamedTuple is a step's outputs, or nothing of ours.
    if isinstance(given, Operators | list | range | Ragged) or type(given) is tuple:
        return True
    return is_array(given) and not isinstance(given, np.generic | Lazy)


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
