"""Parquet, read one column and a few megabytes at a time."""

from collections.abc import Iterator
from functools import cache
from itertools import accumulate
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tensorwire._core.arrow_arrays import storage_type

from ..resources.budget import Budget
from .arrow_columns import arrow_errors, table_contents
from .contents import Contents

_BATCH_BYTES = 16 << 20
_WIDTHS = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4, "INT64": 8, "DOUBLE": 8}


def read(data: memoryview, _: Budget) -> Contents:
    with arrow_errors("Parquet"):
        file = pq.ParquetFile(pa.BufferReader(pa.py_buffer(data)), pre_buffer=False)
        schema, metadata = file.schema_arrow, file.metadata
        # A usable column has one leaf, but a struct before it has several.
        leaves = list(accumulate((_leaf_count(field.type) for field in schema), initial=0))

        @cache
        def group_bytes(position: int) -> list[int]:
            groups = map(metadata.row_group, range(metadata.num_row_groups))
            return [_decoded_bytes(group.column(leaves[position])) for group in groups]

        def chunks_of(position: int, budget: Budget) -> Iterator[Any]:
            for group, nbytes in enumerate(group_bytes(position)):
                rows = max(metadata.row_group(group).num_rows, 1)
                batch_rows = min(max(rows * _BATCH_BYTES // max(nbytes, 1), 1), 1 << 20)
                for batch in file.reader.iter_batches(
                    batch_rows, [group], [leaves[position]], use_threads=False
                ):
                    # The footer was only a forecast, so count what really came.
                    budget.reserve(batch.get_total_buffer_size(), "decoding it")
                    yield batch.column(0)

        return table_contents("Parquet", schema, chunks_of, lambda p: sum(group_bytes(p)))


def _decoded_bytes(chunk: Any) -> int:
    width = _WIDTHS.get(chunk.physical_type, 2)
    return int(max(chunk.num_values * width, chunk.total_uncompressed_size))


def _leaf_count(kind: Any) -> int:
    kind = storage_type(kind)
    return sum(_leaf_count(kind.field(i).type) for i in range(kind.num_fields)) or 1
