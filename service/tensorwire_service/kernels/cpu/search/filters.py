"""Tells which rows `where` and `exclude` leave.

Each query's excluded positions are a hash set. Top k sorts its own and selects that many more
entries, which here would lower the threshold, and a set is also several times faster to make.
"""

import secrets
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from tensorwire._core.dtypes import INT64, Tensor

from ....resources.context import ExecContext
from ...layout import stretches
from ..jit import Counts, inline, kernel
from ..parallel.split import segment_at
from ..simd.addresses import NULL, Address, Pointer, address_of, int8_at, int64_at, prefetch
from ..simd.blocks import BLOCK
from ..simd.emitting import CACHE_LINE, I64
from ..simd.intrinsics import intrinsic
from .records import Query, params_at

# The set of the positions from offsets[i] on has the slots from _SLOTS_A_POSITION * offsets[i] on.
_SLOTS_A_POSITION = 2
_FREE = -1
_INSERTING_COST = 32
# The seed is random, so that no list of positions is slow in every process.
SEED = secrets.randbits(63)


def excluded_sets(ctx: ExecContext, positions: Tensor, offsets: Tensor) -> Tensor:
    """Takes contiguous int64 arrays. Positions must be in range, and may be in any order."""
    ctx.time_slice.spend(_INSERTING_COST * len(positions))
    slots = ctx.budget.empty((_SLOTS_A_POSITION * len(positions),), INT64)
    for part in stretches(ctx, len(slots)):
        slots[part] = _FREE
    for part in stretches(ctx, len(positions)):
        _insert(ctx, positions, offsets, address_of(slots), SEED, part.start, part.stop)
    return slots


@inline
def first_slot(key: int, seed: int, slots: int) -> int:
    mixed = np.uint64(key ^ seed) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    return int(np.int64(mixed >> np.uint64(24)) * 2.0**-40 * slots)


@inline
def _slot(slots: Pointer, start: int, stop: int, seed: int, row: int) -> int:
    """Finds the row's slot, or a free one, in the set of the positions from `start` to `stop`."""
    first, last = _SLOTS_A_POSITION * start, _SLOTS_A_POSITION * stop - 1
    slot = first + first_slot(row, seed, last + 1 - first)
    while (slots[slot] != _FREE) & (slots[slot] != row):
        slot = first if slot == last else slot + 1
    return slot


@kernel(warm=["int64"])
def _insert(
    positions: Counts, offsets: Counts, sets: Address, seed: int, start: int, stop: int
) -> None:
    query, slots = segment_at(offsets, start), int64_at(sets)
    for at in range(start, stop):
        while offsets[query + 1] <= at:
            query += 1
        slots[_slot(slots, offsets[query], offsets[query + 1], seed, positions[at])] = positions[at]


@inline
def is_excluded(query: Query, row: int) -> bool:
    params = params_at(query.params, 0)
    if params.excluded == NULL:
        return False
    slots, offsets = int64_at(params.excluded), int64_at(params.excluded_offsets)
    start, stop = offsets[query.number], offsets[query.number + 1]
    return bool(start < stop and slots[_slot(slots, start, stop, params.seed, row)] == row)


@intrinsic
def true_flags(_: Any, _address: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(ir.IntType(8), BLOCK)
        flags = builder.load(builder.inttoptr(arguments[0], vector.as_pointer()), align=1)
        return builder.bitcast(builder.icmp_signed("!=", flags, vector(None)), I64)

    return types.int64(types.int64), emit


@inline
def where_mask(query: Query, first: int, rows: int) -> int:
    """Gives a bit for each of up to BLOCK rows, which is set if `where` leaves the row."""
    if query.where == NULL:
        return -1 if rows == BLOCK else (1 << rows) - 1
    step = params_at(query.params, 0).where_row_step
    if step == 1 and rows == BLOCK:
        return int(true_flags(query.where + first))
    mask = 0
    for row in range(rows):
        mask |= int(int8_at(query.where)[(first + row) * step] != 0) << row
    return mask


@inline
def prefetch_filters(query: Query, first: int) -> None:
    """If each query has its own filters, there are more streams than the hardware follows."""
    params = params_at(query.params, 0)
    if query.where != NULL:
        prefetch(query.where + first * params.where_row_step)
        prefetch(query.where + (first + BLOCK - 1) * params.where_row_step)
    if query.bias != NULL:
        for byte in range(0, BLOCK * params.bias_item_bytes + 1, CACHE_LINE):
            prefetch(query.bias + first * params.bias_row_step + byte)
    if query.weight != NULL:
        for byte in range(0, BLOCK * params.weight_item_bytes + 1, CACHE_LINE):
            prefetch(query.weight + first * params.weight_row_step + byte)
