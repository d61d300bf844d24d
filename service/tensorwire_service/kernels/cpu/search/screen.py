"""A table's rows as the blocks that `tiles` multiply: in float32, or as the int8 copy to keep."""

import numpy as np

from tensorwire._core.dtypes import FLOAT32, Shape, Tensor

from ....resources.work import Work
from ..blocks import BLOCK, aligned
from ..intrinsics import CACHE_LINE
from ..jit import helper, kernel
from .addresses import Address, address_of, float32_at, record_dtype, routine
from .lanes import (
    LANES,
    Lanes,
    filled,
    greater_of,
    lesser_of,
    load,
    magnitude,
    packed_bytes,
    square_root,
    store,
)
from .numbers import FLOAT32_KIND, KINDS, convert_rows
from .records import Table, table_at
from .tiles import CODE_OFFSET, ERROR, HEAD_BYTES, SCALE, SQUARES, STEP_BYTES, STRIP_STEP_BYTES, block_bytes, transpose

# Wider rows are not multiplied in blocks. The sums of 255 * 127 times this many fit in int32.
WIDEST = 1 << 15
_GREATEST_CODE = 127.0
# Adding this and taking it away rounds a small float32 number to a whole one.
_ROUNDER = 1.5 * 2**23
# Keeps a zero row's scale finite. Any other row this small has no bounds anyway.
_LEAST_PEAK = 2.0**-100
# Coding an entry takes about as long as moving this many bytes.
_CODING_COST = 8


def described(table: Tensor) -> Tensor:
    """The record of a contiguous table."""
    rows, width = table.shape
    record = Table(address_of(table), rows, width, KINDS[table.dtype], table.itemsize)
    return np.array([record], record_dtype(Table))


def screen_shape(rows: int, width: int) -> Shape:
    """In bytes, a block to a line."""
    return -(-rows // BLOCK), HEAD_BYTES + -(-width // 4) * STEP_BYTES


def float_block_bytes(width: int) -> int:
    return screen_shape(BLOCK, 4 * (width + -width % 4))[1]


def staging_bytes(width: int) -> int:
    """For a strip's rows as float32, one row as float64, or a block's biases of any dtype."""
    return 4 * LANES * width + 16 * BLOCK


def fill_screen(work: Work, table: Tensor, screen: Tensor) -> None:
    """Each block depends on its own rows alone."""
    width, record = table.shape[1], described(table)

    def task(start: int, stop: int) -> None:
        block, staging = (
            aligned(f(width) // 4, FLOAT32) for f in (float_block_bytes, staging_bytes)
        )
        _encode(work, *map(address_of, (record, screen, block, staging)), start, stop)

    work.split(task, len(screen), _CODING_COST * screen.size)


@helper
def coded_steps(width: int) -> int:
    return (width + 3) // 4


@helper
def float_steps(width: int) -> int:
    return (width + 3) & -4


@routine
def read_block(
    table: Table, first: int, block: Address, staging: Address, ahead: Address, stride: int
) -> Address:
    """Make a float32 block of the rows from `first`. Gives how far it has prefetched."""
    width, steps, head = table.width, float_steps(table.width), float32_at(block)
    for top in range(0, BLOCK, LANES):
        left = max(table.rows - first - top, 0) * width
        source = table.entries + (first + top) * width * table.item_bytes
        if table.kind != FLOAT32_KIND or left < LANES * width + 3:
            count = min(left, LANES * width)
            convert_rows(source, table.kind, table.item_bytes, count, staging)
            for start in range(count, LANES * width, LANES):
                store(float32_at(staging), start, filled(0.0))
            source = staging
        strip = block + HEAD_BYTES + top // LANES * steps * STRIP_STEP_BYTES
        transpose((width, stride, source, strip, block + 4 * (SQUARES + top), ahead))
        ahead += stride * (steps * STRIP_STEP_BYTES // CACHE_LINE)
        store(head, SCALE + top, filled(1.0))
        store(head, ERROR + top, filled(0.0))
    return ahead


@helper
def _nearest_code(scaled: Lanes) -> Lanes:
    """NaN gives a code too."""
    inside = lesser_of(greater_of(filled(-_GREATEST_CODE), scaled), _GREATEST_CODE)
    return inside + _ROUNDER - _ROUNDER


@kernel(warm=["int64"])
def _encode(
    record: Address, screen: Address, block: Address, staging: Address, start: int, stop: int
) -> None:
    table = table_at(record, 0)
    steps = coded_steps(table.width)
    for number in range(start, stop):
        ahead = table.entries + (number + 1) * BLOCK * table.width * table.item_bytes
        read_block(table, number * BLOCK, block, staging, ahead, LANES * table.item_bytes)
        coded = screen + number * block_bytes(steps)
        for top in range(0, BLOCK, LANES):
            entries = float32_at(block + HEAD_BYTES + top * steps * 16)
            codes, head = float32_at(coded + HEAD_BYTES + 4 * top), float32_at(coded)
            peak, errors = filled(_LEAST_PEAK), filled(0.0)
            for at in range(0, 4 * steps * LANES, LANES):
                peak = greater_of(peak, magnitude(load(entries, at)))
            factor = filled(_GREATEST_CODE) / peak
            for at in range(0, steps * LANES, LANES):
                w, x = load(entries, 4 * at) * factor, load(entries, 4 * at + LANES) * factor
                y = load(entries, 4 * at + 2 * LANES) * factor
                z = load(entries, 4 * at + 3 * LANES) * factor
                a, b, c, d = _nearest_code(w), _nearest_code(x), _nearest_code(y), _nearest_code(z)
                w, x, y, z = w - a, x - b, y - c, z - d
                errors = errors + (w * w + x * x + y * y + z * z)
                a, b, c, d = a + CODE_OFFSET, b + CODE_OFFSET, c + CODE_OFFSET, d + CODE_OFFSET
                store(codes, at // LANES * BLOCK, packed_bytes(a, b, c, d))
            store(head, SQUARES + top, load(float32_at(block), SQUARES + top))
            store(head, SCALE + top, filled(1.0) / factor)
            store(head, ERROR + top, square_root(errors) / factor)
