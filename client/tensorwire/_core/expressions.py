"""References, columns and parameters, and Python's operators on them.

An operator or a function only notes what was asked for. A `Pipeline` makes steps of that when it
is first used.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from copy import copy, deepcopy
from dataclasses import dataclass
from datetime import date, timedelta
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, TypeVar, overload
from uuid import UUID

import numpy as np

from . import values
from .array_protocols import SupportsArray, SupportsDLPack
from .errors import invalid_plan, shown
from .indexing import BasicIndex, has_entries, indexing_steps
from .lazy import Lazy, checked_condition
from .methods import ArrayMethods
from .origins import caller
from .ragged import Ragged

_Array: TypeAlias = list[Any] | range | Ragged | SupportsDLPack | SupportsArray
_Numbers: TypeAlias = float | tuple[float, ...] | _Array
_Times: TypeAlias = date | timedelta | str
# What an operator takes besides references, columns and parameters.
C = TypeVar("C", contravariant=True)

_COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
_BITWISE = ("bitwise_and", "bitwise_or", "bitwise_xor", "invert")
_ARITHMETIC = ("add", "subtract", "multiply", "true_divide", "floor_divide", "remainder", "power")
OPERATOR_OPS = (*_COMPARISONS, *_BITWISE, *_ARITHMETIC, "negative", "abs", "matmul")
# What stands in for each of NumPy's functions. `tensorwire._numpy` fills it in.
NUMPY_FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {}
# Under `@pipeline`, code was written for NumPy, and must mean what it means there.
IS_TRACING: ContextVar[bool] = ContextVar("is_tracing", default=False)
_LEVELS_SHOWN = 4
_SCALARS = (int, float, str, np.generic, date, timedelta, UUID)


class _BinaryOnColumns(Protocol[C]):
    @overload
    def __call__(self, other: OnColumns, /) -> ColumnExpression: ...
    @overload
    def __call__(self, other: Ref, /) -> Ref: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, other: C, /) -> ColumnExpression: ...


class _Binary(Protocol[C]):
    """A method whose result a client can run by itself if it has only columns and constants."""

    @overload
    def __get__(self, left: OnColumns, kind: Any) -> _BinaryOnColumns[C]: ...
    @overload
    def __get__(self, left: object, kind: Any) -> Callable[[Operators | C], Ref]: ...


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
    return lambda x: apply_operator(op, x)


def _binary(op: str) -> Any:
    return lambda x, y: apply_operator(op, x, y) if _is_operand(y) else NotImplemented


def _filled(x: Operators, value: object) -> Any:
    return expression("fill_null", {"x": x, "value": value})


def _reflected(op: str) -> Any:
    return lambda y, x: apply_operator(op, x, y) if _is_operand(x) else NotImplemented


def _equality(op: str) -> Any:
    def compare(x: Operators, y: object) -> Any:
        # Given NotImplemented, Python would compare the two objects and answer with a bool.
        if y is None:
            raise invalid_plan(
                f"{x!r} cannot be compared with None, since nothing equals a null; write "
                "x.is_null(), or ~x.is_null()"
            )
        if not _is_operand(y):
            raise invalid_plan(
                f"{x!r} cannot be compared with a {type(y).__name__}, only with a number, text, a "
                "time or an array. To look for several values, use x.isin([...])"
            )
        return apply_operator(op, x, y)

    return compare


def _in_place(x: Operators, _: object) -> Any:
    if IS_TRACING.get():  # In NumPy it would keep the dtype, and change every view too.
        raise TypeError(f"{x!r} cannot be changed in place; write x = x + y in place of x += y")
    return NotImplemented


def _indexed(x: Operators, key: Any) -> Any:
    if isinstance(key, Lazy) and hasattr(key, "_mask"):  # What np.nonzero gives.
        return expression("gather", {"x": x, "indices": key._mask}, {"mode": "numpy"})
    entries = key if type(key) is tuple else (key,)
    if len(entries) == 1 and has_entries(entries[0]):
        return _at(x, entries[0])
    for op, inputs, attributes in indexing_steps(entries):
        x = expression(op, {"x": x, **inputs}, attributes)
    return x


def _call_numpy(function: Any, name: str, arguments: Any, options: dict[str, Any]) -> Any:
    if (implementation := NUMPY_FUNCTIONS.get(function)) is None:
        raise TypeError(f"{name} is not supported in a plan; see what tensorwire.ops has")
    options = {k: v for k, v in options.items() if k not in ("out", "device") or v is not None}
    try:
        inspect.signature(implementation).bind(*arguments, **options)
    except TypeError as cause:
        raise TypeError(f"{name} does not support these arguments in a plan: {cause}") from None
    return implementation(*arguments, **options)


class Operators(ArrayMethods):
    """What a `Ref` and a `Column` share."""

    # Whether it may be a Python number when the plan runs, and whether it surely is boolean.
    _is_number = _is_boolean = False
    # With this, pandas leaves `series * x` to x.
    __pandas_priority__ = 5000

    __add__: _Binary[_Numbers | _Times] = _binary("add")
    __radd__: _Binary[_Numbers | _Times] = _reflected("add")
    __sub__: _Binary[_Numbers | _Times] = _binary("subtract")
    __rsub__: _Binary[_Numbers | _Times] = _reflected("subtract")
    __mul__: _Binary[_Numbers] = _binary("multiply")
    __rmul__: _Binary[_Numbers] = _reflected("multiply")
    __truediv__: _Binary[_Numbers | _Times] = _binary("true_divide")
    __rtruediv__: _Binary[_Numbers | _Times] = _reflected("true_divide")
    __floordiv__: _Binary[_Numbers | _Times] = _binary("floor_divide")
    __rfloordiv__: _Binary[_Numbers | _Times] = _reflected("floor_divide")
    __mod__: _Binary[_Numbers | _Times] = _binary("remainder")
    __rmod__: _Binary[_Numbers | _Times] = _reflected("remainder")
    __pow__: _Binary[_Numbers] = _binary("power")
    __rpow__: _Binary[_Numbers] = _reflected("power")
    __matmul__: _Binary[_Array] = _binary("matmul")
    __rmatmul__: _Binary[_Array] = _reflected("matmul")
    __neg__: _Unary = _unary("negative")
    __abs__: _Unary = _unary("abs")
    __pos__: _Unary = lambda x: x

    __eq__: _Binary[object] = _equality("equal")  # type: ignore[assignment]
    __ne__: _Binary[object] = _equality("not_equal")  # type: ignore[assignment]
    __hash__ = Lazy.__hash__
    __lt__: _Binary[_Numbers | _Times] = _binary("less")
    __le__: _Binary[_Numbers | _Times] = _binary("less_equal")
    __gt__: _Binary[_Numbers | _Times] = _binary("greater")
    __ge__: _Binary[_Numbers | _Times] = _binary("greater_equal")

    __and__: _Binary[int | _Array] = _binary("bitwise_and")
    __rand__: _Binary[int | _Array] = _reflected("bitwise_and")
    __or__: _Binary[int | _Array] = _binary("bitwise_or")
    __ror__: _Binary[int | _Array] = _reflected("bitwise_or")
    __xor__: _Binary[int | _Array] = _binary("bitwise_xor")
    __rxor__: _Binary[int | _Array] = _reflected("bitwise_xor")
    __invert__: _Unary = _unary("invert")

    __getitem__: _Binary[BasicIndex | _Array | tuple[BasicIndex | _Array | Operators, ...]] = (
        _indexed
    )
    T: _Property = property(_unary("transpose"), doc="With its axes reversed.")  # type: ignore[assignment]

    is_null: _Unary = _unary("is_null")
    fill_null: _Binary[_Numbers | _Times] = _filled

    if not TYPE_CHECKING:  # A type checker already knows that these fall back on the operators.
        __iadd__ = __isub__ = __imul__ = __itruediv__ = __ifloordiv__ = __imod__ = _in_place
        __ipow__ = __imatmul__ = __iand__ = __ior__ = __ixor__ = _in_place

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__":
            raise TypeError(f"np.{ufunc.__name__}.{method} is not supported in a plan")
        if options:
            raise TypeError(f"np.{ufunc.__name__} does not support {min(options)}= in a plan")
        return _call_numpy(ufunc, f"np.{ufunc.__name__}", inputs, {})

    def __array_function__(self, function: Any, _: Any, arguments: Any, options: Any) -> Any:
        name = f"{function.__module__.replace('numpy', 'np')}.{function.__name__}"
        return _call_numpy(function, name, arguments, options)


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

    It has the operators, indexing and methods of a NumPy array, and NumPy's functions take it.
    """

    def __init__(self, text: str, owner: Any) -> None:
        self._text = text
        self._owner = owner

    def _part(self, output: str) -> Ref:
        """One of the outputs of a step that has several."""
        return Ref(f"{self._text}.{output}", self._owner)

    def __repr__(self) -> str:
        return f"Ref({_described(self, _LEVELS_SHOWN)})"


class Param(Ref):
    """An attribute or an input whose value each run may choose; see `Pipeline.param`."""

    _is_number = True

    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return f"Param({self._name!r})"

    def __str__(self) -> str:
        # Otherwise `tenant == f"t{n}"` would compare with the parameter's name, and match nothing.
        raise TypeError(f"{self!r} has no text until the plan runs; give the whole string as one")


class Expression(Ref):
    """An operator's result. It belongs to no pipeline, though the references in it do."""

    def __init__(self, op: str, inputs: Mapping[str, Any], attributes: Mapping[str, Any]) -> None:
        self._op, self._inputs, self._attributes = op, inputs, attributes
        self._origin = caller()
        # A pipeline finds the expression's step by this. Unlike `id`, it survives a copy.
        self._key = object()
        self._output = ""
        self._is_boolean = op in (*_COMPARISONS, "is_null") or (
            op in _BITWISE and any(map(_is_boolean, inputs.values()))
        )
        self._is_number = op == "size" or (
            op in OPERATOR_OPS and all(map(is_number, inputs.values()))
        )

    def _part(self, output: str) -> Ref:
        part = copy(self)
        part._output = f".{output}"
        return part

    def _operands(self) -> Iterator[Operators]:
        return _lazy_among(self._inputs, self._attributes)


class ColumnExpression(Expression, OnColumns):
    """An expression on columns alone. Any `Pipeline` takes it, and so do a client's ops."""


Input: TypeAlias = values.ValueLike | Column | ColumnExpression


def expression(
    op: str, inputs: Mapping[str, Any], attributes: Mapping[str, Any] = {}
) -> Expression:
    if op == "matmul":
        inputs, attributes = with_transposing_folded(inputs, attributes)
    is_open = any(not isinstance(each, OnColumns) for each in _lazy_among(inputs, attributes))
    kept = {name: _snapshot(given) for name, given in inputs.items() if given is not None}
    return (Expression if is_open else ColumnExpression)(op, kept, attributes)


def _snapshot(given: Any) -> Any:
    """As in NumPy, a later change to an array does not change the result."""
    if isinstance(given, values.Several):
        return values.Several(map(_snapshot, given))
    return deepcopy(given) if isinstance(given, list | np.ndarray | Ragged) else given


def _lazy_among(inputs: Mapping[str, Any], attributes: Mapping[str, Any]) -> Iterator[Operators]:
    for arguments, lists in ((inputs, (values.Several,)), (attributes, (list, tuple))):
        for given in arguments.values():
            items = given if isinstance(given, lists) else (given,)
            yield from (each for each in items if isinstance(each, Operators))


def apply_operator(op: str, x: object, *more: object) -> Expression:
    if not more:
        return expression(op, {"x": x})
    [y] = more
    if op in _BITWISE:
        for given, other in ((x, y), (y, x)):
            is_integer = isinstance(checked_condition(given), int | np.integer)
            if isinstance(given, float | np.floating | str) or (is_integer and _is_boolean(other)):
                raise invalid_plan(
                    f"&, | and ^ take two booleans or two integers, but one side is {shown(given)}"
                    ". They bind more tightly than comparisons, so write (a == 1) & (b < 2)"
                )
    return expression(op, {"x": x, "y": y})


def with_transposing_folded(
    inputs: Mapping[str, Any], attributes: Mapping[str, Any]
) -> tuple[Mapping[str, Any], Mapping[str, Any]]:
    """For matmul. Given b rather than `b.T`, it can use the index of b, or its copy on a GPU."""
    y = inputs["y"]
    is_reversed = (
        isinstance(y, Expression) and y._op == "transpose" and y._attributes.get("axes") is None
    )
    if is_reversed and attributes.get("transpose_y", False) is False:
        return {**inputs, "y": y._inputs["x"]}, {**attributes, "transpose_y": "all"}
    return inputs, attributes


def _at(x: Operators, index: Any) -> Expression:
    if IS_TRACING.get():
        return expression("gather", {"x": x, "indices": index}, {"mode": "numpy"})
    if _is_boolean(index):
        return expression("compress", {"x": x, "mask": index})
    return expression("gather", {"x": x, "indices": index}, {"mode": "index"})


def _is_boolean(given: object) -> bool:
    return isinstance(given, Operators) and given._is_boolean


def is_number(given: object) -> bool:
    return given._is_number if isinstance(given, Operators) else values.is_weak(given)


def _is_operand(given: object) -> bool:
    return isinstance(given, _SCALARS) or has_entries(given)


def _described(given: object, levels: int) -> str:
    if not isinstance(given, Expression):
        if isinstance(given, Operators):
            is_column = isinstance(given, Column)
            return given._text if type(given) is Ref else str(given) if is_column else repr(given)
        return shown(given) if np.isscalar(given) else "[...]"
    if not levels:
        return "..."
    inputs = [_described(each, levels - 1) for each in given._inputs.values()]
    attributes = [
        f"{name}={_described(value, levels - 1) if isinstance(value, Lazy) else repr(value)}"
        for name, value in given._attributes.items()
    ]
    return f"{given._op}({', '.join(inputs + attributes)}){given._output}"
