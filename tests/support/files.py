"""Reads bytes as the service does, with no server."""

import io
from itertools import pairwise
from math import inf

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tensorwire._core.rows import is_null_type
from tensorwire._core.times import dtype_name, format_times
from tensorwire._core.values import rows_of
from tensorwire_service import formats
from tensorwire_service.formats.json_text import JsonParser
from tensorwire_service.resources.budget import Budget
from tensorwire_service.resources.context import ExecContext
from tensorwire_service.resources.limits import Limits
from tensorwire_service.resources.pool import Pool


def context_within(limit=inf, time_slice=None):
    return ExecContext(
        Pool(1), Limits(max_request_bytes=limit, max_json_bytes=32 << 20), time_slice=time_slice
    )


def contents(data, ctx=None):
    view = memoryview(data)
    return formats.read(formats.detect(view), view, ctx or context_within())


def read(data, name="x", limit=inf):
    ctx = context_within(limit)
    entries = contents(data, ctx).entries
    return entries[name if name in entries else ""].read(ctx.budget)


def table(data, ctx=None):
    view, ctx = memoryview(data), ctx or context_within()
    return formats.read_table(formats.detect(view), view, ctx, JsonParser(ctx))


def listed(datum):
    """Give nested lists, with None at each null and times in ISO 8601."""
    values, offsets, nulls, null_rows = rows_of(datum)
    items = np.asarray(values).astype(object)
    if values.dtype.kind in "mM":
        items = np.array(format_times(values), object).reshape(values.shape)
    if nulls is not None:
        items[nulls] = None
    rows = items.tolist()
    rows = rows if offsets is None else [rows[a:b] for a, b in pairwise(offsets)]
    return (
        rows
        if null_rows is None
        else [None if n else x for x, n in zip(rows, null_rows, strict=True)]
    )


def typed_lists(found):
    """Give the dtype and the rows of each column."""
    columns = {name: entry.read(Budget()) for name, entry in found.entries.items()}
    return {name: typed_list(column) for name, column in columns.items()}


def typed_list(datum):
    return "null" if is_null_type(datum.dtype) else dtype_name(datum.dtype), listed(datum)


def parquet_bytes(columns, **options):
    file = io.BytesIO()
    pq.write_table(pa.table(columns), file, **options)
    return file.getvalue()
