"""The CPU's total order, in keys of 64 bits. The best entry has the highest key."""

from typing import Any, NamedTuple

import numpy as np

from tensorwire._core.dtypes import DType

from .. import ordering
from .runtime import device_function


class Order(NamedTuple):
    """`ordering.Order`, after the mask that a key of any width needs."""

    without_sign: int
    negative_below: int
    infinity: int
    flip: int
    nan_key: int


def order_of(dtype: DType, largest: bool, nan_wins: bool = False) -> Order:
    return Order(
        2 ** (8 * dtype.itemsize - 1) - 1, *ordering.order_of(dtype, not largest, nan_wins)
    )


@device_function
def key_of(item: Any, order: Order) -> Any:
    without_sign, negative_below, infinity, flip, nan_key = order
    bits = np.int64(item)
    magnitude = bits & without_sign
    signed = -magnitude if bits < negative_below else bits
    return nan_key if magnitude > infinity else signed ^ flip


@device_function
def beats(key: int, place: int, other_key: int, other_place: int) -> bool:
    return key > other_key or (key == other_key and place < other_place)
