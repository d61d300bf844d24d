"""Lets a kernel reach memory by its address, so that one compiled kernel serves every dtype.

Whoever passes an address keeps its array alive. Numba's bounds checks cannot see these accesses,
so the tests put arrays against a page that cannot be read.
"""

import ctypes
import inspect
import threading
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeAlias, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from tensorwire._core.dtypes import FLOAT64, INT64, DType, Tensor

from .emitting import CACHE_LINE, I64, call_llvm, prefetch_at
from .intrinsics import int64_intrinsic, intrinsic

Address: TypeAlias = int
# Inside a kernel, a pointer is indexed as an array is, but it has no length.
Pointer: TypeAlias = Any
NULL: Address = 0

R = TypeVar("R")

_pointer_at = ctypes.c_int64.from_address
HEADER_BYTES = object.__basicsize__


class _Capturing(threading.local):
    # While this thread captures a graph, that must know of every address that is taken.
    current: Any = None


capturing = _Capturing()


def address_of(array: Tensor, is_read_only: bool = False) -> Address:
    """Gives `array.ctypes.data` in a fifth of the time. NumPy's ABI puts it after the header.

    If no kernel will write to the array, a graph may keep a copy of it as a constant.
    """
    if capturing.current:
        return cast(Address, capturing.current.address_of(array, is_read_only))
    return _pointer_at(id(array) + HEADER_BYTES).value


def word_array(words: Sequence[int]) -> Tensor:
    """Gives int64 for a kernel, of which some are addresses."""
    if capturing.current:
        return cast(Tensor, capturing.current.word_array(words))
    return np.array(words, INT64)


@intrinsic
def start_of(_: Any, array: Any) -> Any:
    """This is `address_of` inside a kernel."""

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.ptrtoint(context.make_array(array)(context, builder, arguments[0]).data, I64)

    return types.int64(array), emit


@cache
def record_dtype(record: type) -> DType:
    """Lays out a class whose fields are numbers, at eight bytes each."""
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

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(kind))

    return intrinsic(lambda _, _address: (kind(types.int64), emit))


int8_at, int32_at, int64_at = map(_pointers_to, (types.int8, types.int32, types.int64))
float32_at, float64_at = map(_pointers_to, (types.float32, types.float64))


@int64_intrinsic
def on_stack(builder: Any, nbytes: Any) -> Any:
    """Gives room that starts a cache line, until the kernel returns. It is not for use in loops."""
    room = builder.alloca(ir.IntType(8), nbytes)
    room.align = CACHE_LINE
    return builder.ptrtoint(room, I64)


@int64_intrinsic
def copy_bytes(builder: Any, target: Any, source: Any, count: Any) -> None:
    pointers = (builder.inttoptr(each, cgutils.voidptr_t) for each in (target, source))
    cgutils.raw_memcpy(builder, *pointers, count, 1)


@int64_intrinsic
def prefetch(builder: Any, address: Any) -> None:
    """Loads a line into the second-level cache. An address that cannot be read is ignored."""
    prefetch_at(builder, builder.inttoptr(address, cgutils.voidptr_t), level=2)


def _atomic(operation: str) -> Callable[[Address, int], int]:
    def emit(builder: Any, address: Any, term: Any) -> Any:
        pointer = builder.inttoptr(address, I64.as_pointer())
        return builder.atomic_rmw(operation, pointer, term, "seq_cst")

    return int64_intrinsic(emit)


# Each gives the value that it replaces.
atomic_add, atomic_min, atomic_max, atomic_store = map(_atomic, ("add", "min", "max", "xchg"))


@int64_intrinsic
def compare_and_swap(builder: Any, address: Any, expected: Any, new: Any) -> Any:
    """Gives whether the word was as expected, and so has been replaced."""
    pointer = builder.inttoptr(address, I64.as_pointer())
    outcome = builder.cmpxchg(pointer, expected, new, "seq_cst")
    return builder.zext(builder.extract_value(outcome, 1), I64)


@int64_intrinsic
def atomic_load(builder: Any, address: Any) -> Any:
    return builder.load_atomic(builder.inttoptr(address, I64.as_pointer()), "seq_cst", 8, typ=I64)


@int64_intrinsic
def pause(builder: Any) -> None:
    """In a spin loop, this leaves the core to its other hardware thread."""
    if builder.module.triple.startswith("x86"):
        call_llvm(builder, "llvm.x86.sse2.pause", ir.VoidType())


@int64_intrinsic
def finish_streaming(builder: Any) -> None:
    """Other threads may not see streamed stores before this."""
    if builder.module.triple.startswith("x86"):  # LLVM's fence does not cover such stores there.
        call_llvm(builder, "llvm.x86.sse.sfence", ir.VoidType())
    builder.fence("release")
