"""Writes rows as Arrow arrays, which share their memory where they can."""

from typing import Any

import numpy as np
import pyarrow as pa

from .arrow_arrays import uncounted
from .arrow_text import Reserve, TextEncoder, text_array, validity
from .dtypes import INT64, Tensor, is_text
from .errors import error
from .rows import Rows, is_null_type
from .text import Text
from .times import unit_of, zone_of

_MAX_FIXED_SIZE = 2**31 - 1
_PURPOSE = "the Arrow reply"


def rows_array(rows: Rows, reserve: Reserve = uncounted, encode: TextEncoder = text_array) -> Any:
    values, offsets, nulls, null_rows = rows
    if offsets is not None:
        return _lists(rows_array(Rows(values, None, nulls), reserve, encode), offsets, null_rows)
    if is_text(values.dtype):
        rows = rows._replace(values=(values := Text.of(values).tensor))
    elif not values.flags.c_contiguous:
        reserve(values.nbytes, _PURPOSE)
        rows = rows._replace(values=(values := values.copy()))
    if values.ndim == 1:
        return _leaves(values, nulls, reserve, encode)
    count, size, *element = values.shape
    items = rows_array(rows.reshaped((count * size, *element)), reserve, encode)
    return equal_lists(items, count, size, null_rows, reserve)


def equal_lists(items: Any, count: int, size: int, nulls: Tensor | None, reserve: Reserve) -> Any:
    if size > _MAX_FIXED_SIZE:
        raise error("not_acceptable", f"an axis of {size:,} is too long for Arrow; accept npz")
    if not size:  # polars cannot read a fixed size of 0.
        reserve(8 * count, _PURPOSE)
        return _lists(items, np.zeros(count + 1, INT64), nulls)
    kind = pa.list_(items.type, size)
    return pa.Array.from_buffers(kind, count, [validity(nulls)], children=[items])


def _lists(items: Any, offsets: Tensor, nulls: Tensor | None) -> Any:
    buffers = [validity(nulls), pa.py_buffer(np.ascontiguousarray(offsets))]
    kind = pa.large_list(items.type)
    return pa.Array.from_buffers(kind, len(offsets) - 1, buffers, children=[items])


def _leaves(values: Tensor, nulls: Tensor | None, reserve: Reserve, encode: TextEncoder) -> Any:
    dtype, count = values.dtype, len(values)
    if is_text(dtype):
        return encode(Text.of(values), nulls, reserve)
    if is_null_type(dtype) and (not count or (nulls is not None and nulls.all())):
        return pa.nulls(count)
    if dtype.kind in "mM":
        reserve(count, _PURPOSE)
        nulls = is_nat if (is_nat := np.isnat(values)).any() else None
        kind, values = _ticks(values, is_nat, reserve)
    else:
        kind = pa.from_numpy_dtype(dtype)
        # What stands under a null may be left from a deleted row, so it is not sent.
        if nulls is not None and dtype.kind in "iu" and values.any(where=nulls):
            reserve(values.nbytes, _PURPOSE)
            values = values * ~nulls
    data = np.packbits(values, bitorder="little") if dtype.kind == "b" else values
    return pa.Array.from_buffers(kind, count, [validity(nulls), pa.py_buffer(data)])


def _ticks(times: Tensor, nulls: Tensor, reserve: Reserve) -> tuple[Any, Tensor]:
    unit, ticks = unit_of(times.dtype), times.view(INT64)
    if times.dtype.kind == "m":
        return pa.duration(unit), ticks
    if unit != "D":
        return pa.timestamp(unit, zone_of(times.dtype)), ticks
    reserve(ticks.nbytes, _PURPOSE)
    if (is_far := ((days := ticks.astype(np.int32)) != ticks) & ~nulls).any():
        detail = f"the date {times[is_far.argmax()]} is beyond what Arrow holds; accept npz"
        raise error("not_acceptable", detail)
    return pa.date32(), days
