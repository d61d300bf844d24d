"""Sixteen float32 numbers as one Numba value, for vector code in the body of a kernel.

`+ - * /` take two of them, or one and then a number, and a product may be fused into a sum. A
comparison gives a mask with one bit a lane. Everything is lowered through `Vector`.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

from llvmlite import ir
from numba import extending, types

from tensorwire._core.dtypes import FLOAT32

from .emitting import load_at, spread, store_at
from .intrinsics import intrinsic
from .vectors import Vector, signed, where

Lanes: TypeAlias = Any
LANES = 16
_VECTOR = ir.VectorType(ir.FloatType(), LANES)


class _LanesType(types.Type):  # type: ignore[misc]
    pass


_TYPE = _LanesType("Lanes")
_FLOATS = types.CPointer(types.float32)
extending.register_model(_LanesType)(
    lambda manager, kind: extending.models.PrimitiveModel(manager, kind, _VECTOR)
)


def _lowered(function: Callable[..., Any]) -> Callable[..., Any]:
    """Lowers a function of vectors. A number among its arguments fills every lane."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def as_vector(value: Any, kind: Any) -> Vector:
            if kind != _TYPE:
                value = spread(builder, context.cast(builder, value, kind, types.float32), _VECTOR)
            return Vector(builder, value, FLOAT32)

        result = function(*map(as_vector, arguments, signature.args))
        return result.value if isinstance(result, Vector) else result

    return emit


def _define(symbol: Any, result: Any, function: Callable[[Vector, Vector], Any]) -> None:
    extending.type_callable(symbol)(lambda _: lambda x, y: result if x == _TYPE else None)
    extending.lower_builtin(symbol, _LanesType, types.Any)(_lowered(function))


def _contracted(name: str, x: Vector, y: Vector) -> Any:
    return getattr(x.builder, name)(x.value, y.value, flags=["contract"])


_define(operator.add, _TYPE, partial(_contracted, "fadd"))
_define(operator.sub, _TYPE, partial(_contracted, "fsub"))
_define(operator.mul, _TYPE, partial(_contracted, "fmul"))
_define(operator.truediv, _TYPE, partial(_contracted, "fdiv"))
_define(operator.ge, types.int64, lambda x, y: (x >= y).mask())
_define(operator.gt, types.int64, lambda x, y: (x > y).mask())


def _unary(function: Callable[[Vector], Vector]) -> Callable[[Any], Lanes]:
    return intrinsic(lambda _, x: (_TYPE(x), _lowered(function)))


def _binary(function: Callable[[Vector, Vector], Vector]) -> Callable[[Lanes, Any], Lanes]:
    return intrinsic(lambda _, x, y: (_TYPE(x, y), _lowered(function)))


filled, square_root, magnitude = _unary(lambda x: x), _unary(lambda x: x.call("sqrt")), _unary(abs)
# Both keep a NaN in x.
greater_of = _binary(lambda x, y: where(y > x, y, x))
lesser_of = _binary(lambda x, y: where(y < x, y, x))


@intrinsic
def load(_: Any, _floats: Any, _start: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return load_at(builder, builder.gep(arguments[0], [arguments[1]]), _VECTOR)

    return _TYPE(_FLOATS, types.int64), emit


@intrinsic
def store(_: Any, _floats: Any, _start: Any, _lanes: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        store_at(builder, arguments[2], builder.gep(arguments[0], [arguments[1]]))

    return types.void(_FLOATS, types.int64, _TYPE), emit


@intrinsic
def packed_bytes(_: Any, _first: Any, _second: Any, _third: Any, _fourth: Any) -> Any:
    """Packs four whole numbers from 0 to 255 in each lane into the bytes of that lane."""

    def pack(*numbers: Vector) -> Vector:
        a, b, c, d = (each.astype(signed(4)) << 8 * byte for byte, each in enumerate(numbers))
        return (a | b | c | d).viewed_as(FLOAT32)

    return _TYPE(_TYPE, _TYPE, _TYPE, _TYPE), _lowered(pack)
