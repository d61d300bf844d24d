"""Reads and compares strings of bytes in kernels, eight bytes at a time."""

from typing import Any

import numpy as np

from ..jit import Items, inline
from ..simd.addresses import start_of
from ..simd.emitting import I64
from ..simd.intrinsics import bit_length, int64_intrinsic


@int64_intrinsic
def _big_endian_at(builder: Any, address: Any) -> Any:
    return builder.bswap(builder.load(builder.inttoptr(address, I64.as_pointer()), align=1))


@inline
def bytes_as_number(data: Items, start: int, count: int) -> int:
    """Gives the bits of 1 to 8 bytes, with the first as the highest."""
    number = np.uint64(0)
    if start + 8 <= len(data):
        number = np.uint64(_big_endian_at(start_of(data) + start)) >> np.uint64(64 - 8 * count)
    else:
        for at in range(start, start + count):
            number = (number << np.uint64(8)) | np.uint64(data[at])
    return int(np.int64(number))


@inline
def common_bytes(one: Items, start: int, other: Items, other_start: int, most: int) -> int:
    """Gives the length of the prefix that two strings of at least `most` bytes share."""
    for at in range(0, most, 8):
        count = min(most - at, 8)
        ours = bytes_as_number(one, start + at, count)
        differing = ours ^ bytes_as_number(other, other_start + at, count)
        if differing:
            return at + count - (bit_length(differing) + 7) // 8
    return most
