"""Offsets, lengths and positions as kernels take them. Those of dense values are not uploaded.

Such numbers rise evenly, or do so within periods, as the pieces of rows of one length do. So a
kernel is given the pattern, and works out the number that it needs.
"""

from typing import Any, TypeAlias

import numpy as np

from tensorwire._core.dtypes import INT64, Tensor

from ...resources.tuning import TUNING
from .runtime import Array, Pointer, device_function, xp
from .tensor import AnyTensor, fetched

# This is an array, a period, the first number, the step within a period and the leap to the
# next. With a period of 0, the numbers are the array's.
Counts: TypeAlias = tuple[Array, int, int, int, int]

# Numbers with no pattern nearly always show that within so many.
_GLANCE = 256
_UNUSED = Pointer(xp.empty(1, INT64))


def counts(x: AnyTensor) -> Counts:
    assert x.dtype == INT64
    pattern = _pattern_of(x.ravel()) if isinstance(x, np.ndarray) else None
    return (fetched(x).pointer(), 0, 0, 0, 0) if pattern is None else (_UNUSED, *pattern)


def multiples(step: int) -> Counts:
    return _UNUSED, 1, 0, 0, step


def _pattern_of(x: Tensor) -> tuple[int, int, int, int] | None:
    first = x.item(0) if len(x) else 0
    step = x.item(1) - first if len(x) > 1 else 0
    if (period := _first_break(x, 1, step)) is None:
        return 1, first, 0, step
    leap = x.item(period) - first
    return (period, first, step, leap) if _first_break(x, period, leap) is None else None


def _first_break(x: Tensor, distance: int, rise: int) -> int | None:
    """Finds the first number that is not `rise` above the one `distance` before it."""
    for start in (distance, *range(distance + _GLANCE, len(x), TUNING.stretch)):
        later = x[start : start + (_GLANCE if start == distance else TUNING.stretch)]
        breaks = later - x[start - distance :][: len(later)] != rise
        if breaks.any():
            return start + int(breaks.argmax())
    return None


@device_function
def quotient(x: Any, y: Any) -> Any:
    """Neither is negative, which spares the steps that round Python's quotients down."""
    return np.int64(np.uint64(x) // np.uint64(y))


@device_function
def count_at(numbers: Counts, at: int) -> Any:
    array, period, first, step, leap = numbers
    if period == 0:
        return array[at]
    if period == 1:
        return first + at * leap
    periods = quotient(at, period)
    return first + periods * leap + (at - periods * period) * step


@device_function
def span_at(offsets: Counts, segment: int) -> Any:
    """Gives a segment's start and length."""
    start = count_at(offsets, segment)
    return start, count_at(offsets, segment + 1) - start


@device_function
def segment_at(offsets: Counts, batch: int, row: int) -> Any:
    _, period, first, _, leap = offsets
    if period == 1:
        return quotient(row - first, leap)
    segment, above = 0, batch
    while above - segment > 1:
        middle = (segment + above) >> 1
        segment, above = (middle, above) if count_at(offsets, middle) <= row else (segment, middle)
    return segment


@device_function
def is_among(rising: Array, start: int, stop: int, number: int) -> bool:
    low, high = start, stop
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if rising[middle] < number else (low, middle)
    return bool(low < stop and rising[low] == number)
