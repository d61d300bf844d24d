"""Reads bytes as the service does, with no server."""

import io
from math import inf

import pyarrow as pa
import pyarrow.parquet as pq

from tensorwire_service import formats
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


def parquet_bytes(columns, **options):
    file = io.BytesIO()
    pq.write_table(pa.table(columns), file, **options)
    return file.getvalue()
