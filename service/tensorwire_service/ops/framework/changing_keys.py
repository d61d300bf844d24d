"""How the index of `lookup` and `isin` follows the changes to a keyed table."""

from collections.abc import Callable
from math import prod

import numpy as np

from tensorwire._core.dtypes import INT64, DType, Shape, Tensor
from tensorwire._core.ragged import Ragged
from tensorwire._core.values import Value

from ...kernels.drivers import ChangingKeys, KeyIndex
from ...resources.context import ExecContext
from .operands import entries
from .stored import Following, Index

# Converting so many takes a few megabytes, and hashing them a few milliseconds.
_KEYS_AT_ONCE = 1 << 16


def _size(value: Value) -> int:
    return entries(value).size


def _layout(room: int, _: Value) -> dict[str, tuple[Shape, DType]]:
    sizes = ChangingKeys._fields, (room, KeyIndex.slots_for(room), 1, room, 1)
    return {name: ((size,), INT64) for name, size in zip(*sizes, strict=True)}


def following_keys(bits_at: Callable[[ExecContext, Value, Tensor], Tensor]) -> Following:
    """`bits_at` gives the bits of a value's entries at some flat positions."""

    def assign_all(ctx: ExecContext, value: Value, index: ChangingKeys) -> None:
        size, held = _size(value), ctx.budget.held
        for start in range(0, size or 1, _KEYS_AT_ONCE):
            places = np.arange(start, min(start + _KEYS_AT_ONCE, size))
            index.assign(ctx, size, places, bits_at(ctx, value, places))
            ctx.budget.release_to(held)

    def fill(ctx: ExecContext, value: Value, arrays: Index) -> None:
        index = ChangingKeys(**arrays)
        index.clear()
        assign_all(ctx, value, index)

    def update(ctx: ExecContext, value: Value, arrays: Index, rows: Tensor) -> None:
        index = ChangingKeys(**arrays)
        if isinstance(value, Ragged):  # Its entries may have moved. Only those are hashed again.
            assign_all(ctx, value, index)
            return
        width = prod(value.shape[1:])
        places = (rows[:, None] * width + np.arange(width)).reshape(-1)
        index.assign(ctx, value.size, places, bits_at(ctx, value, places))

    return Following(_size, _layout, fill, update)
