"""Turns a table's rows into the blocks that `tiles` multiplies: as int8 codes, or as float32."""

from typing import NamedTuple

import numpy as np

from tensorwire._core.dtypes import FLOAT32, DType, Shape, Tensor

from ....resources.context import ExecContext
from ..jit import Counts, inline, kernel, noinline
from ..pointwise.drivers import contiguous
from ..simd import floats
from ..simd.addresses import NULL, Address, address_of, float32_at, float64_at
from ..simd.blocks import BLOCK, aligned
from ..simd.emitting import CACHE_LINE
from ..simd.floats import LANES, filled, greater_of, lesser_of, load, store
from ..simd.intrinsics import keep_small
from . import tiles
from .bounds import GREATEST_NORM, LEAST_NORM
from .conversion import DTYPE_CODES, FLOAT32_CODE, convert_rows
from .exact import squares_of
from .records import Table, as_array, table_at
from .tiles import CODE_OFFSET, HEADER_BYTES, STRIP_STEP_BYTES, block_bytes, header_of
from .underflow import with_gradual_underflow

# Data folders already have index files with this name.
NAME = "screen-2"
# Wider rows are not multiplied in blocks. The sums of 255 * 127 times this many fit in int32.
WIDEST = 1 << 15
_GREATEST_CODE = 127.0
# Adding this and taking it away rounds a small float32 number to a whole one.
_ROUNDER = 1.5 * 2**23
# This keeps the scale finite for a row at the centre.
_LEAST_PEAK = 2.0**-100
# Encoding an entry takes about as long as moving this many bytes.
_ENCODING_COST = 8
# The centre is the mean of so many rows, if that holds this share of their squares; else zero.
_SAMPLED_ROWS, _CENTRED_SHARE = 32, 1 / 3
# Changed rows are encoded a few megabytes at a time.
_ENTRIES_AT_ONCE = 1 << 20


class QuantizedIndex(NamedTuple):
    """A table as int8 codes. A row's codes depend on that row and the centre alone."""

    centre: Tensor
    # Each row of this has the bytes of one block.
    blocks: Tensor


def table_record(table: Tensor, centre: Address = NULL) -> Tensor:
    """The record of a contiguous table."""
    rows, width = table.shape
    return as_array(
        Table(address_of(table), rows, width, DTYPE_CODES[table.dtype], table.itemsize, centre)
    )


def code_size(width: int) -> int:
    return HEADER_BYTES // BLOCK + width + -width % 4


def layout(rows: int, width: int) -> dict[str, tuple[Shape, DType]]:
    blocks = -(-rows // BLOCK), BLOCK * code_size(width)
    return {"centre": ((width + -width % 4,), FLOAT32), "blocks": (blocks, np.dtype(np.uint8))}


def float_block_bytes(width: int) -> int:
    return HEADER_BYTES + (width + -width % 4) * tiles.STEP_BYTES


def staging_bytes(width: int) -> int:
    """Room for a strip's rows as float32, one row as float64, or a block's biases."""
    return 4 * LANES * width + 16 * BLOCK


def train(ctx: ExecContext, table: Tensor, index: QuantizedIndex) -> None:
    record = table_record(table, address_of(index.centre))
    staging = ctx.budget.empty((staging_bytes(table.shape[1]),), np.dtype(np.uint8))
    find_centre(ctx, address_of(record), address_of(staging))


def encode(ctx: ExecContext, table: Tensor, index: QuantizedIndex) -> None:
    ctx.budget.reserve(8 * len(index.blocks))
    _encode_blocks(ctx, table, index, np.arange(len(index.blocks)))


def _encode_blocks(ctx: ExecContext, table: Tensor, index: QuantizedIndex, numbers: Tensor) -> None:
    """Write the blocks with these int64 numbers from the table's rows, and keep the centre."""
    width, record = table.shape[1], table_record(table, address_of(index.centre))
    sizes, numbers = (float_block_bytes(width), staging_bytes(width)), contiguous(ctx, numbers)
    ctx.budget.reserve(ctx.pool.threads * sum(sizes))

    def task(start: int, stop: int) -> None:
        block, staging = (aligned(size // 4, FLOAT32) for size in sizes)
        _encode(ctx, *map(address_of, (record, index.blocks, block, staging)), numbers[start:stop])

    ctx.split(task, len(numbers), _ENCODING_COST * len(numbers) * index.blocks.shape[1])


@with_gradual_underflow
@kernel(warm=["int64"])
def find_centre(record: Address, staging: Address) -> None:
    """Any centre gives true bounds. If the rows are all alike, their mean gives far closer ones."""
    table = table_at(record, 0)
    width, centre = table.width, float32_at(table.centre)
    sums, row = float64_at(staging), float32_at(staging + 8 * width)
    for i in range(width):
        sums[i] = 0.0
    taken, all_squares = 0, 0.0
    for number in range(0, table.rows, table.rows // _SAMPLED_ROWS + 1):
        source = table.entries + number * width * table.item_bytes
        convert_rows(source, table.dtype_code, table.item_bytes, width, staging + 8 * width)
        squares = squares_of((row,), sums, width)[0]
        if _CENTRED_SHARE * squares >= LEAST_NORM**2 and squares <= GREATEST_NORM**2:
            taken, all_squares = taken + 1, all_squares + squares
            for i in range(width):
                sums[i] += row[i]
    is_centred = squares_of((sums,), sums, width)[0] > _CENTRED_SHARE * taken * all_squares
    for i in range(float_steps(width)):
        centre[i] = sums[i] / taken if is_centred and i < width else 0.0


@inline
def coded_steps(width: int) -> int:
    return (width + 3) // 4


@inline
def float_steps(width: int) -> int:
    return (width + 3) & -4


@noinline
def read_block(
    table: Table, first: int, block: Address, staging: Address, ahead: Address, stride: int
) -> Address:
    """Make a float32 block of the rows from `first`. Gives how far it has prefetched."""
    keep_small()
    width, steps = table.width, float_steps(table.width)
    for top in range(0, BLOCK, LANES):
        left = max(table.rows - first - top, 0) * width
        source = table.entries + (first + top) * width * table.item_bytes
        if table.dtype_code != FLOAT32_CODE or left < LANES * width + 3:
            count = min(left, LANES * width)
            convert_rows(source, table.dtype_code, table.item_bytes, count, staging)
            for start in range(count, LANES * width, LANES):
                store(float32_at(staging), start, filled(0.0))
            source = staging
        strip = block + HEADER_BYTES + top // LANES * steps * STRIP_STEP_BYTES
        header = block + HEADER_BYTES // BLOCK * top
        tiles.transpose((width, stride, source, table.centre, strip, header, ahead))
        ahead += stride * (steps * STRIP_STEP_BYTES // CACHE_LINE)
        store(float32_at(header), tiles.SCALE, filled(1.0))
        store(float32_at(header), tiles.ERROR, filled(0.0))
    return ahead


@inline
def _nearest_code(scaled: floats.Lanes) -> floats.Lanes:
    """NaN gives a code too."""
    inside = lesser_of(greater_of(filled(-_GREATEST_CODE), scaled), _GREATEST_CODE)
    return inside + _ROUNDER - _ROUNDER


@with_gradual_underflow
@kernel(warm=["int64"])
def _encode(
    record: Address, index: Address, block: Address, staging: Address, numbers: Counts
) -> None:
    table = table_at(record, 0)
    steps = coded_steps(table.width)
    for number in numbers:
        ahead = table.entries + (number + 1) * BLOCK * table.width * table.item_bytes
        read_block(table, number * BLOCK, block, staging, ahead, LANES * table.item_bytes)
        coded = index + number * block_bytes(steps)
        for top in range(0, BLOCK, LANES):
            entries = float32_at(block + HEADER_BYTES + top * steps * 16)
            codes, header = float32_at(coded + HEADER_BYTES + 4 * top), header_of(coded, top)
            peak, errors = filled(_LEAST_PEAK), filled(0.0)
            for at in range(0, 4 * steps * LANES, LANES):
                peak = greater_of(peak, floats.magnitude(load(entries, at)))
            factor = filled(_GREATEST_CODE) / peak
            for at in range(0, steps * LANES, LANES):
                w, x = load(entries, 4 * at) * factor, load(entries, 4 * at + LANES) * factor
                y = load(entries, 4 * at + 2 * LANES) * factor
                z = load(entries, 4 * at + 3 * LANES) * factor
                a, b, c, d = _nearest_code(w), _nearest_code(x), _nearest_code(y), _nearest_code(z)
                w, x, y, z = w - a, x - b, y - c, z - d
                errors = errors + (w * w + x * x + y * y + z * z)
                a, b, c, d = a + CODE_OFFSET, b + CODE_OFFSET, c + CODE_OFFSET, d + CODE_OFFSET
                store(codes, at // LANES * BLOCK, floats.packed_bytes(a, b, c, d))
            store(header, tiles.SQUARES, load(header_of(block, top), tiles.SQUARES))
            store(header, tiles.DISTANCE, load(header_of(block, top), tiles.DISTANCE))
            store(header, tiles.SCALE, filled(1.0) / factor)
            store(header, tiles.ERROR, floats.square_root(errors) / factor)


def encode_rows(ctx: ExecContext, table: Tensor, index: QuantizedIndex, rows: Tensor) -> None:
    """A row's codes depend on no other row, so they are encoded side by side and then moved."""
    count, block_bytes = max(_ENTRIES_AT_ONCE // table.shape[1], BLOCK), index.blocks.shape[1]
    headers, steps = _by_row(index.blocks)
    for start in range(0, len(rows), count):
        chosen = rows[start : start + count]
        numbers = np.arange(-(-len(chosen) // BLOCK))
        coded = aligned(len(numbers) * block_bytes, index.blocks.dtype).reshape(-1, block_bytes)
        _encode_blocks(ctx, table[chosen], QuantizedIndex(index.centre, coded), numbers)
        (block, row), (source, place) = divmod(chosen, BLOCK), divmod(np.arange(len(chosen)), BLOCK)
        new_headers, new_steps = _by_row(coded)
        headers[block, row // LANES, :, row % LANES] = new_headers[
            source, place // LANES, :, place % LANES
        ]
        steps[block, :, row] = new_steps[source, :, place]


def _by_row(blocks: Tensor) -> tuple[Tensor, Tensor]:
    """Views of four bytes an entry: (block, strip, number, row) and (block, step, row)."""
    headers, steps = (part.view(np.uint32) for part in np.split(blocks, [HEADER_BYTES], axis=1))
    numbers = headers.shape[1] // BLOCK
    return (
        headers.reshape(len(blocks), BLOCK // LANES, numbers, LANES),
        steps.reshape(len(blocks), steps.shape[1] // BLOCK, BLOCK),
    )
