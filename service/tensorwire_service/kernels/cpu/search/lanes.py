"""Sixteen float32 numbers as one value, so that vector code in a kernel reads as arithmetic.

`+ - * /` take two of them, or one and then a number. A comparison gives a mask, one bit a lane.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import extending, types

from ..simd.emitting import I64, call_llvm, spread
from ..simd.intrinsics import intrinsic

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


def _as_vector(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if kind == _TYPE:
        return value
    return spread(builder, context.cast(builder, value, kind, types.float32), _VECTOR)


def _lowered(build: Callable[..., Any]) -> Callable[..., Any]:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = zip(arguments, signature.args, strict=True)
        return build(builder, *(_as_vector(context, builder, *pair) for pair in pairs))

    return emit


def _define(function: Any, result: Any, build: Callable[[Any, Any, Any], Any]) -> None:
    extending.type_callable(function)(lambda _: lambda x, y: result if x == _TYPE else None)
    extending.lower_builtin(function, _LanesType, types.Any)(_lowered(build))


def _arithmetic(name: str) -> Callable[[Any, Any, Any], Any]:
    return lambda builder, x, y: getattr(builder, name)(x, y, flags=["contract"])


def _comparison(symbol: str) -> Callable[[Any, Any, Any], Any]:
    def build(builder: Any, x: Any, y: Any) -> Any:
        flags = builder.fcmp_ordered(symbol, x, y)
        return builder.zext(builder.bitcast(flags, ir.IntType(LANES)), I64)

    return build


_define(operator.add, _TYPE, _arithmetic("fadd"))
_define(operator.sub, _TYPE, _arithmetic("fsub"))
_define(operator.mul, _TYPE, _arithmetic("fmul"))
_define(operator.truediv, _TYPE, _arithmetic("fdiv"))
_define(operator.ge, types.int64, _comparison(">="))
_define(operator.gt, types.int64, _comparison(">"))


def _of_one(build: Callable[[Any, Any], Any]) -> Callable[[Any], Lanes]:
    return intrinsic(lambda _, x: (_TYPE(x), _lowered(build)))


def _choice(symbol: str) -> Callable[[Lanes, Any], Lanes]:
    """Gives y where `y symbol x` holds. So a NaN in x is kept."""

    def build(builder: Any, x: Any, y: Any) -> Any:
        return builder.select(builder.fcmp_ordered(symbol, y, x), y, x)

    return intrinsic(lambda _, x, y: (_TYPE(x, y), _lowered(build)))


def _llvm(name: str) -> Callable[[Any, Any], Any]:
    return lambda builder, x: call_llvm(builder, f"llvm.{name}.v{LANES}f32", _VECTOR, x)


filled = _of_one(lambda _builder, x: x)
square_root, magnitude = _of_one(_llvm("sqrt")), _of_one(_llvm("fabs"))
greater_of, lesser_of = _choice(">"), _choice("<")


@intrinsic
def load(_: Any, _floats: Any, _start: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        first = builder.gep(arguments[0], [arguments[1]])
        return builder.load(builder.bitcast(first, _VECTOR.as_pointer()), align=1)

    return _TYPE(_FLOATS, types.int64), emit


@intrinsic
def store(_: Any, _floats: Any, _start: Any, _lanes: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        first = builder.gep(arguments[0], [arguments[1]])
        builder.store(arguments[2], builder.bitcast(first, _VECTOR.as_pointer()), align=1)

    return types.void(_FLOATS, types.int64, _TYPE), emit


@intrinsic
def packed_bytes(_: Any, _first: Any, _second: Any, _third: Any, _fourth: Any) -> Any:
    """Four whole numbers from 0 to 255 in each lane, as the bytes of that lane."""
    words = ir.VectorType(ir.IntType(32), LANES)

    def build(builder: Any, *numbers: Any) -> Any:
        packed = words(None)
        for byte, each in enumerate(numbers):
            whole = builder.fptosi(each, words)
            packed = builder.or_(packed, builder.shl(whole, words([8 * byte] * LANES)))
        return builder.bitcast(packed, _VECTOR)

    return _TYPE(_TYPE, _TYPE, _TYPE, _TYPE), _lowered(build)


@intrinsic
def bit_count(_: Any, _mask: Any) -> Any:
    return types.int64(types.int64), lambda _context, builder, _kinds, mask: builder.ctpop(mask[0])
