"""The CPU's total order, in keys of 64 bits. The best entry has the highest key."""

from typing import Any

import numpy as np

from tensorwire._core.dtypes import DType

from ..cpu.order import order_of as cpu_order_of
from .runtime import helper

Order = tuple[int, int, int, int, int]

LOWEST = -(2**63)
# The place of a slot that is still empty, which any real entry beats.
NOWHERE = 2**63 - 1


def order_of(dtype: DType, largest: bool, nan_wins: bool = False) -> Order:
    return (2 ** (8 * dtype.itemsize - 1) - 1, *cpu_order_of(dtype, not largest, nan_wins))


@helper
def key_of(item: Any, order: Order) -> Any:
    without_sign, negative_below, infinity, flip, nan_key = order
    bits = np.int64(item)
    magnitude = bits & without_sign
    signed = -magnitude if bits < negative_below else bits
    return nan_key if magnitude > infinity else signed ^ flip


@helper
def beats(key: int, place: int, other_key: int, other_place: int) -> bool:
    return key > other_key or (key == other_key and place < other_place)
