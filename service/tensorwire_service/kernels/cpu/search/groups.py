"""Caps the rows that each group gives, with a hash table that tallies the groups' rows.

Rows are taken best first, and a row is passed over if its group is full. So a row is out once its
group has `per_group` better ones, or once k better ones are within the caps. Dropping it changes
the fate of no other row, which is why threads and shards can each drop their own.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from tensorwire._core.dtypes import INT64, Tensor

from ....resources.context import ExecContext
from ..jit import Counts, CountsOut, inline, kernel, noinline
from ..simd.addresses import NULL, Address, address_of, int8_at, record_dtype
from ..simd.blocks import BLOCK
from ..simd.emitting import I64, load_at, spread
from ..simd.intrinsics import intrinsic, keep_small
from .filters import SEED, first_slot, true_flags
from .records import NO_ROW, Groups, Tally, as_array, groups_at, tally_at

# A table has so many tallies for each row that it may admit, and one more, which stays free.
TALLIES_A_ROW = 2
_TALLY_BYTES, _TALLYING_COST = record_dtype(Tally).itemsize, 256


def groups_record(ids: Tensor, nulls: Tensor | None, per_group: int) -> Tensor:
    """The arrays are contiguous."""
    flags = NULL if nulls is None else address_of(nulls)
    return as_array(Groups(address_of(ids), ids.itemsize, flags, per_group, SEED))


def _by_item_size(emit_for: Any) -> Any:
    """Makes `f(address, item_bytes, number)`, for integers of any width."""

    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        result, after = cgutils.alloca_once(builder, I64), builder.append_basic_block()
        switch = builder.switch(arguments[1], after)
        for size in (1, 2, 4, 8):
            switch.add_case(size, case := builder.append_basic_block())
            builder.position_at_end(case)
            first = builder.inttoptr(arguments[0], ir.IntType(8 * size).as_pointer())
            builder.store(emit_for(builder, first, ir.IntType(8 * size), arguments[2]), result)
            builder.branch(after)
        builder.position_at_end(after)
        return builder.load(result)

    return intrinsic(lambda _, _at, _size, _number: (types.int64(*[types.int64] * 3), emit))


@_by_item_size
def _id_at(builder: Any, ids: Any, item: Any, row: Any) -> Any:
    return builder.zext(load_at(builder, builder.gep(ids, [row]), item), I64)


@_by_item_size
def _equal_ids(builder: Any, ids: Any, item: Any, id: Any) -> Any:
    vector = ir.VectorType(item, BLOCK)
    wanted = spread(builder, builder.trunc(id, item), vector)
    return builder.bitcast(builder.icmp_signed("==", load_at(builder, ids, vector), wanted), I64)


@inline
def rows_of_group(groups: Groups, first: int, row: int) -> int:
    """Gives a bit for each row of a whole block that is in this row's group."""
    id, size = _id_at(groups.ids, groups.item_bytes, row), groups.item_bytes
    nulls = 0 if groups.nulls == NULL else true_flags(groups.nulls + first)
    return int(_equal_ids(groups.ids + first * size, size, id) & ~nulls)


@inline
def clear(tallies: Address, k: int) -> None:
    for slot in range(TALLIES_A_ROW * k + 1):
        tally_at(tallies, slot).count = 0


@noinline
def tally_of(groups: Groups, tallies: Address, k: int, row: int) -> Address:
    """Gives the tally of the row's group, which may be a free one. A null has none."""
    keep_small()
    if groups.nulls != NULL and int8_at(groups.nulls)[row]:
        return NULL
    id, last = _id_at(groups.ids, groups.item_bytes, row), TALLIES_A_ROW * k
    slot = first_slot(id, groups.seed, last + 1)
    while tally_at(tallies, slot).count and (
        _id_at(groups.ids, groups.item_bytes, tally_at(tallies, slot).row) != id
    ):
        slot = 0 if slot == last else slot + 1
    return tallies + slot * _TALLY_BYTES


@inline
def is_full(groups: Groups, tally: Address) -> bool:
    return tally != NULL and tally_at(tally, 0).count == groups.per_group


@inline
def admit(groups: Groups, tallies: Address, k: int, low: float, row: int) -> bool:
    """Count a row, unless its group is full. Rows come best first, and at most k are admitted."""
    found = tally_of(groups, tallies, k, row)
    if is_full(groups, found):
        return False
    if found != NULL:
        tally = tally_at(found, 0)
        tally.low, tally.count, tally.row = low, tally.count + 1, row
    return True


def cap_groups(ctx: ExecContext, record: Tensor, rows: Tensor, offsets: Tensor, k: int) -> None:
    """Each query's rows are best first. Put NO_ROW in place of all but its first k within caps."""
    k = min(k, int(np.diff(offsets).max(initial=0)))
    nbytes = _TALLY_BYTES * (TALLIES_A_ROW * k + 1)
    ctx.budget.reserve(min(ctx.pool.threads, len(offsets) - 1) * nbytes)

    def task(start: int, stop: int) -> None:
        tallies = np.empty(nbytes // 8, INT64)
        _cap(ctx, address_of(record), address_of(tallies), k, rows, offsets[start : stop + 1])

    ctx.split(task, len(offsets) - 1, len(rows) * _TALLYING_COST)


@kernel(warm=["int64"])
def _cap(record: Address, tallies: Address, most: int, rows: CountsOut, offsets: Counts) -> None:
    for i in range(len(offsets) - 1):
        left = k = min(most, offsets[i + 1] - offsets[i])
        clear(tallies, k)
        for at in range(offsets[i], offsets[i + 1]):
            if left and admit(groups_at(record, 0), tallies, k, np.float64(0), rows[at]):
                left -= 1
            else:
                rows[at] = NO_ROW
