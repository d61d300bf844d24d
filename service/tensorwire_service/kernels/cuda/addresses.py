"""Reads and writes device memory by address, for a kernel that takes any number of tensors.

The simulator's device memory is the host's, so there `ctypes` does the same.
"""

import ctypes
import threading
from typing import Any

import numpy as np
from llvmlite import ir

from tensorwire._core.dtypes import DType

from .runtime import IS_SIMULATED, device_function

if not IS_SIMULATED:
    from numba.cuda import extending, types
    from numba.cuda.np.numpy_support import from_dtype

# This is LLVM's address space for global memory, and the bytes of the widest load from it.
_GLOBAL, _WIDEST_LOAD = 1, 16
_ADDING = threading.Lock()


def _global_pointer(builder: Any, address: Any, item: Any) -> Any:
    return builder.inttoptr(address, item.as_pointer(_GLOBAL))


def _pointer_maker(name: str) -> Any:
    """Makes a function from an address to a pointer to numbers of this dtype."""
    if IS_SIMULATED:
        kind = ctypes.POINTER(np.ctypeslib.as_ctypes_type(np.dtype(name)))
        return lambda address: ctypes.cast(int(address), kind)

    pointer = types.CPointer(getattr(types, name))

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(pointer))

    return extending.intrinsic(lambda _context, address: (pointer(types.int64), emit))


int8_at, int16_at, int32_at, int64_at = (_pointer_maker(f"int{bits}") for bits in (8, 16, 32, 64))
float32_at, float64_at = map(_pointer_maker, ("float32", "float64"))


def vector_loader(name: str, count: int) -> Any:
    """Makes a function that gives so many numbers from an address that their bytes divide."""
    if IS_SIMULATED:
        kind = np.ctypeslib.as_ctypes_type(np.dtype(name)) * count
        return lambda address: tuple(np.frombuffer(kind.from_address(int(address)), name))

    result = types.UniTuple(getattr(types, name), count)

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(context.get_value_type(result.dtype), count)
        pointer = _global_pointer(builder, arguments[0], vector)
        loaded = builder.load(pointer, align=count * np.dtype(name).itemsize)
        items = [builder.extract_element(loaded, ir.IntType(32)(i)) for i in range(count)]
        return context.make_tuple(builder, result, items)

    return extending.intrinsic(lambda _context, address: (result(types.int64), emit))


def record_dtype(**fields: DType) -> DType:
    """Lays out the fields in order. Its size lets a kernel read several with one load."""
    packed = np.dtype([*fields.items()], align=True)
    spare = np.dtype((np.uint8, (-packed.itemsize % _WIDEST_LOAD,)))
    return np.dtype([*fields.items(), ("_spare", spare)], align=True) if spare.itemsize else packed


def records(dtype: DType) -> Any:
    """Makes `at(address, position)`, with which a kernel reads and writes an array of records."""
    if IS_SIMULATED:
        kind = np.ctypeslib.as_ctypes_type(dtype)
        return lambda address, at: kind.from_address(int(address + at * dtype.itemsize))

    record = from_dtype(dtype)

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        first, at = arguments
        address = builder.add(first, builder.mul(at, at.type(dtype.itemsize)))
        # This changes no address, and tells the compiler how they are aligned.
        address = builder.and_(address, at.type(-_WIDEST_LOAD))
        pointer = context.get_value_type(record)
        return builder.addrspacecast(_global_pointer(builder, address, pointer.pointee), pointer)

    signature = record(types.int64, types.int64)
    return extending.intrinsic(lambda _context, address, at: (signature, emit))


if IS_SIMULATED:

    def atomic_add(address: int, term: int) -> int:
        """Adds to an int64, and gives what it was."""
        with _ADDING:
            before: int = int64_at(address)[0]
            int64_at(address)[0] = before + term
        return before

else:

    def _emit_add(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        address, term = arguments
        pointer = _global_pointer(builder, address, term.type)
        return builder.atomic_rmw("add", pointer, term, "monotonic")

    _INTEGERS = types.int64(types.int64, types.int64)
    atomic_add = extending.intrinsic(lambda _context, address, term: (_INTEGERS, _emit_add))


@device_function
def _four(a: Any, b: Any, c: Any, d: Any) -> Any:
    return np.int64(a[0]), np.int64(b[0]), np.int64(c[0]), np.int64(d[0])


@device_function
def load_four(size: int, a: int, b: int, c: int, d: int) -> Any:
    """Gives the items at four addresses. No branch parts the reads, so they wait together."""
    if size == 4:
        return _four(int32_at(a), int32_at(b), int32_at(c), int32_at(d))
    if size == 8:
        return _four(int64_at(a), int64_at(b), int64_at(c), int64_at(d))
    if size == 1:
        return _four(int8_at(a), int8_at(b), int8_at(c), int8_at(d))
    return _four(int16_at(a), int16_at(b), int16_at(c), int16_at(d))


@device_function
def store(size: int, address: int, bits: Any) -> None:
    if size == 4:
        int32_at(address)[0] = bits
    elif size == 8:
        int64_at(address)[0] = bits
    elif size == 1:
        int8_at(address)[0] = bits
    else:
        int16_at(address)[0] = bits
