"""Turns each `where` into bits, and each bias and weight into float32, as the scan reads them."""

from typing import Any

import numpy as np

from ...cpu.simd.blocks import BLOCK
from ..addresses import float32_at, int8_at, int64_at, load_four
from ..counts import quotient
from ..encoding import FLOAT, FLOAT64_CODE, SIZE, as_float, as_integer, flip_of, from_integer
from ..runtime import THREADS, cuda, device_function, kernel
from .records import conversion_at, pass_at

# A thread converts this many rows.
ROWS_A_THREAD = 8

_GREATEST = float(np.finfo(np.float32).max)
_LOW_SEVEN, _LOWEST_BITS = 0x7F7F7F7F7F7F7F7F, 0x0101010101010101
# A product with this has the lowest bit of each byte in its highest byte.
_GATHERER = 0x0102040810204080


@device_function
def as_number(bits: Any, dtype: int) -> Any:
    """Gives an item of any dtype as float64."""
    if dtype >= FLOAT:
        return as_float(bits, dtype)
    wide = from_integer(as_integer(bits, dtype), flip_of(dtype) != 0, FLOAT64_CODE)
    return as_float(wide, FLOAT64_CODE)


@device_function
def bits_at(address: int, dtype: int) -> Any:
    return load_four(dtype & SIZE, address, address, address, address)[0]


@device_function
def _eight_flags(source: int, step: int, count: int) -> Any:
    if step == 1 and count == ROWS_A_THREAD and source % 8 == 0:
        flags = np.int64(int64_at(source)[0])
        flags = ((flags & _LOW_SEVEN) + _LOW_SEVEN | flags) >> 7 & _LOWEST_BITS
        return flags * _GATHERER >> 56
    flags = np.int64(0)
    for i in range(count):
        flags |= np.int64(int8_at(source + i * step)[0] != 0) << i
    return flags


@kernel()
def convert(record: int, blocks_each: int) -> None:
    """It fills whole blocks of rows. Numbers that are the same for all rows fill only the first."""
    scan, number = pass_at(record, 0), quotient(cuda.blockIdx.x, blocks_each)
    job = conversion_at(scan.conversions, number)
    rows = scan.rows if job.step or job.is_mask else BLOCK
    own = (cuda.blockIdx.x - number * blocks_each) * THREADS + cuda.threadIdx.x
    for at in range(own, (rows + BLOCK - 1) // BLOCK * (BLOCK // 8), blocks_each * THREADS):
        first = at * ROWS_A_THREAD
        source, count = job.source + first * job.step, min(rows - first, ROWS_A_THREAD)
        if job.is_mask:
            int8_at(job.target)[at] = _eight_flags(source, job.step, count)
            continue
        for i in range(ROWS_A_THREAD):
            x = (
                as_number(bits_at(source + i * job.step, job.dtype), job.dtype)
                if i < count
                else 0.0
            )
            if _GREATEST < abs(x) < np.inf:  # The bounds need a finite number to stay finite.
                x = _GREATEST if x > 0 else -_GREATEST
            float32_at(job.target)[first + i] = x
