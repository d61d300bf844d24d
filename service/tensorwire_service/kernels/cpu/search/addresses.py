"""Lets a kernel reach memory by its address.

One scan serves many callers, each with arrays of its own dtypes and strides, which no fixed list of
arguments could describe. So it is handed records of addresses, and is compiled once for all dtypes.
Whoever passes an address keeps its array alive. Numba's bounds checks cannot see these reads, so
the tests put each array against a page that cannot be read.
"""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any, TypeAlias, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from tensorwire._core.dtypes import FLOAT64, INT64, DType, Tensor

from ..simd.emitting import I32, I64, call_llvm
from ..simd.intrinsics import intrinsic

Address: TypeAlias = int
# Inside a kernel: indexed as an array is, but with no length.
Pointer: TypeAlias = Any
ABSENT: Address = 0

R = TypeVar("R")


def address_of(array: Tensor) -> Address:
    return array.ctypes.data


@cache
def record_dtype(record: type) -> DType:
    """The layout of a class whose fields are numbers. Each takes eight bytes."""
    fields = inspect.get_annotations(record).items()
    kinds = [(name, FLOAT64 if kind is float else INT64) for name, kind in fields]
    return np.dtype(kinds, align=True)


def records(record: type[R]) -> Callable[[Address, int], R]:
    """Makes `at(address, position)`, with which a kernel reads and writes an array of records."""
    dtype = record_dtype(cast(type, record))
    kind = numba.from_dtype(dtype)

    @intrinsic
    def at(_: Any, _address: Any, _position: Any) -> Any:
        def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
            address = builder.add(arguments[0], builder.mul(arguments[1], I64(dtype.itemsize)))
            return builder.inttoptr(address, context.get_value_type(kind))

        return kind(types.int64, types.int64), emit

    return at


def _pointers_to(item: Any) -> Callable[[Address], Pointer]:
    kind = types.CPointer(item)

    @intrinsic
    def at(_: Any, _address: Any) -> Any:
        def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
            return builder.inttoptr(arguments[0], context.get_value_type(kind))

        return kind(types.int64), emit

    return at


int8_at, int32_at, int64_at = map(_pointers_to, (types.int8, types.int32, types.int64))
float32_at, float64_at = map(_pointers_to, (types.float32, types.float64))


def emit_prefetch(builder: Any, pointer: Any) -> None:
    """Into the second-level cache. The first is needed for the block at hand."""
    to_read, second_level, as_data = I32(0), I32(2), I32(1)
    call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, to_read, second_level, as_data)


@intrinsic
def prefetch(_: Any, _address: Any) -> Any:
    """Any address will do: one that cannot be read is ignored."""

    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        emit_prefetch(builder, builder.inttoptr(arguments[0], cgutils.voidptr_t))

    return types.void(types.int64), emit


@intrinsic
def take_turn(_: Any, _counter: Any) -> Any:
    """Add one to a counter that threads share, and give what it held."""

    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        counter = builder.inttoptr(arguments[0], I64.as_pointer())
        return builder.atomic_rmw("add", counter, I64(1), "monotonic")

    return types.int64(types.int64), emit
