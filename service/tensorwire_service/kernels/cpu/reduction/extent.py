"""Finds a tensor's least and greatest entry in one pass, to check indices and casts."""

from typing import Any

import numpy as np

from tensorwire._core.dtypes import BOOL, Tensor

from ....resources.context import ExecContext
from ...ordering import Order, order_of, values_of
from ..jit import Items, kernel
from ..pointwise.drivers import copied, flat_bits
from ..simd.order import key_of


def extent(ctx: ExecContext, x: Tensor) -> tuple[Any, Any]:
    bits, order = flat_bits(ctx, x), order_of(x.dtype)
    keys: list[int] = []
    ctx.split(lambda a, b: keys.extend(_ends(ctx, bits[a:b], order)), len(bits), bits.nbytes)
    if x.dtype.kind in "iu":
        return min(keys) - order.flip, max(keys) - order.flip
    low, high = values_of(np.array([min(keys), max(keys)]), x.dtype, order).tolist()
    return low, high


def canonical_bools(ctx: ExecContext, x: Tensor) -> Tensor:
    as_bytes = x.view(np.uint8)
    return copied(ctx, as_bytes, BOOL) if x.size and extent(ctx, as_bytes)[1] > 1 else x


@kernel(warm=["int8", "int16", "int32", "int64"])
def _ends(bits: Items, order: Order) -> tuple[int, int]:
    low = high = key_of(bits[0], order)
    for i in range(len(bits)):
        key = key_of(bits[i], order)
        low, high = min(low, key), max(high, key)
    return low, high
