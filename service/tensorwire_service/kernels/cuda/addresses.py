"""Reads and writes device memory by address, for a kernel that takes any number of tensors."""

import ctypes
from typing import Any

import numpy as np

from .runtime import IS_SIMULATED, device_function


def _pointer_maker(bits: int) -> Any:
    """Makes a function from an address to a pointer to signed integers of so many bits."""
    if IS_SIMULATED:  # Its device memory is the host's.
        kind = ctypes.POINTER(getattr(ctypes, f"c_int{bits}"))
        return lambda address: ctypes.cast(int(address), kind)

    from numba.cuda import extending, types

    pointer = types.CPointer(getattr(types, f"int{bits}"))

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(pointer))

    return extending.intrinsic(lambda _context, address: (pointer(types.int64), emit))


_int8_at, _int16_at, _int32_at, _int64_at = map(_pointer_maker, (8, 16, 32, 64))


@device_function
def _four(a: Any, b: Any, c: Any, d: Any) -> Any:
    return np.int64(a[0]), np.int64(b[0]), np.int64(c[0]), np.int64(d[0])


@device_function
def load_four(size: int, a: int, b: int, c: int, d: int) -> Any:
    """Gives the items at four addresses. No branch parts the reads, so they wait together."""
    if size == 4:
        return _four(_int32_at(a), _int32_at(b), _int32_at(c), _int32_at(d))
    if size == 8:
        return _four(_int64_at(a), _int64_at(b), _int64_at(c), _int64_at(d))
    if size == 1:
        return _four(_int8_at(a), _int8_at(b), _int8_at(c), _int8_at(d))
    return _four(_int16_at(a), _int16_at(b), _int16_at(c), _int16_at(d))


@device_function
def store(size: int, address: int, bits: Any) -> None:
    if size == 4:
        _int32_at(address)[0] = bits
    elif size == 8:
        _int64_at(address)[0] = bits
    elif size == 1:
        _int8_at(address)[0] = bits
    else:
        _int16_at(address)[0] = bits
