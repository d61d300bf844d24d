"""The total order: any dtype's bits become a signed integer key of the same width.

A few masks describe the dtype and the direction, so one compiled kernel serves every dtype of
a width. Keys tie -0.0 with 0.0 and give all NaNs one key.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from tensorwire._core.dtypes import DType, Tensor, is_float

LOWEST = -(2**63)
# An empty slot has this place, which any real entry beats.
NOWHERE = 2**63 - 1


class Order(NamedTuple):
    """How bits become a key, in the order in which the fields are used."""

    # Bits below this are a sign and a magnitude, as a negative float's are.
    negative_below: int
    # A magnitude above this is a NaN's.
    infinity: int
    # These bits are inverted: all of them to reverse the order, and the top one if unsigned.
    flip: int
    nan_key: int


@cache
def order_of(dtype: DType, reverse: bool = False, nan_wins: bool = False) -> Order:
    """Keys rise with the value, or fall if `reverse`. NaN is the highest value.

    With `nan_wins` it has the highest key in either direction, as argmin needs.
    """
    highest = 2 ** (8 * dtype.itemsize - 1) - 1
    flip = -1 if reverse else 0
    nan_key = highest if nan_wins else highest ^ flip
    if is_float(dtype):
        return Order(0, bits_of(np.array(np.inf, dtype)), flip, nan_key)
    return Order(~highest, highest, flip if dtype.kind == "i" else flip ^ ~highest, nan_key)


def bits_of(scalar: Tensor) -> int:
    return int(scalar.view(f"i{scalar.itemsize}"))


def values_of(keys: Tensor, dtype: DType, order: Order) -> Tensor:
    """Turns keys back into values. A zero's sign and a NaN's payload are not restored."""
    signed = np.dtype(f"i{dtype.itemsize}")
    bits = keys ^ order.flip
    if is_float(dtype):
        bits = np.where(bits < 0, np.iinfo(signed).min - bits, bits)
    values: Tensor = bits.astype(signed).view(dtype)
    return values
