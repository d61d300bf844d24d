"""Finds a tensor's least and greatest entry in one pass, to check indices and casts."""

from typing import Any, NamedTuple

import numpy as np

from tensorwire._core.dtypes import BOOL, INT64, Tensor

from ....resources.context import ExecContext
from ...ordering import LOWEST, NOWHERE, Order, order_of, values_of
from ..jit import CountsOut, Items, kernel
from ..parallel.regions import parallel_for
from ..pointwise.deferred import Deferred
from ..pointwise.drivers import copied, flat_bits
from ..simd.addresses import atomic_add, atomic_max, atomic_min, start_of, word_array
from ..simd.order import key_of

# Each byte is made part of a key twice.
_SURVEY_COST = 3


class Survey(NamedTuple):
    lowest: int
    highest: int
    # So many keys are below the one before.
    falls: int


def survey(ctx: ExecContext, bits: Tensor, order: Order) -> Survey:
    found = np.array((NOWHERE, LOWEST, 0), INT64)
    parallel_for(ctx, _survey, (bits, order, found), len(bits), _SURVEY_COST * bits.nbytes)
    return Survey(*found.tolist())


def extent(ctx: ExecContext, x: Tensor) -> tuple[Any, Any]:
    bits, order = flat_bits(ctx, x), order_of(x.dtype)
    if x.dtype.kind in "iu":  # `survey` would take three times as long.
        found = np.array((NOWHERE, LOWEST), INT64)
        arguments = bits, order.flip, LOWEST, NOWHERE, found
        parallel_for(ctx, _integer_extent, arguments, len(bits), bits.nbytes)
        return found.item(0) - order.flip, found.item(1) - order.flip
    low, high, _ = survey(ctx, bits, order)
    low, high = values_of(np.array([low, high]), x.dtype, order).tolist()
    return low, high


def is_within(ctx: ExecContext, x: Tensor, size: int) -> bool:
    """Whether all are integers in [0, size). The kernel decides, so a graph can hold the check."""
    if x.dtype.kind not in "iu" or not size:
        return False
    bits, flip = flat_bits(ctx, x), order_of(x.dtype).flip
    arguments = bits, flip, flip, flip + size - 1, word_array((NOWHERE, LOWEST))
    return not parallel_for(ctx, _integer_extent, arguments, len(bits), bits.nbytes)


def canonical_bools(ctx: ExecContext, x: Tensor) -> Tensor:
    if isinstance(x, Deferred):
        return x
    as_bytes = x.view(np.uint8)
    return x if is_within(ctx, as_bytes, 2) else copied(ctx, as_bytes, BOOL)


@kernel(warm=["int8", "int16", "int32", "int64"])
def _integer_extent(
    bits: Items, flip: int, least: int, most: int, found: CountsOut, start: int, stop: int
) -> bool:
    """Gives whether a key is below `least` or above `most`."""
    own = bits[start:stop]
    low = high = bits.dtype.type(own[0] ^ flip)
    for i in range(len(own)):
        key = bits.dtype.type(own[i] ^ flip)
        low, high = min(low, key), max(high, key)
    atomic_min(start_of(found), low)
    atomic_max(start_of(found) + 8, high)
    return low < least or high > most  # type: ignore[no-any-return]


@kernel()
def _survey(bits: Items, order: Order, found: CountsOut, start: int, stop: int) -> None:
    low = high = key_of(bits[start], order)
    own, following, falls = bits[start:], bits[start + 1 : stop + 1], 0
    for i in range(len(following)):
        key = key_of(following[i], order)
        low, high = min(low, key), max(high, key)
        falls += key < key_of(own[i], order)
    atomic_min(start_of(found), low)
    atomic_max(start_of(found) + 8, high)
    atomic_add(start_of(found) + 16, falls)
