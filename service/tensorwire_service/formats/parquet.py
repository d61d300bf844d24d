"""Parquet, read one column and a few megabytes at a time."""

from collections.abc import Iterator
from functools import cache, partial
from itertools import accumulate, pairwise, starmap
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tensorwire._core.arrow_arrays import INTERVAL
from tensorwire._core.arrow_text import leaf_array, longest_string, null_mask, validity
from tensorwire._core.arrow_types import is_text_type, leaf_type, storage_type
from tensorwire._core.errors import invalid_input

from ..resources.budget import Budget
from ..resources.context import ExecContext
from ..resources.time_slice import SchedulingClass
from .arrow_columns import Column, arrow_errors, flat_columns, struct_field, table_contents
from .contents import Contents
from .parquet_footer import Footer

# A batch takes this share of the memory that the request has left, within these sizes.
_BATCH_SHARE, _SMALLEST_BATCH, _LARGEST_BATCH = 16, 64 << 10, 16 << 20
# pyarrow cannot read a delta encoding as a dictionary, so a batch has only this many such strings.
_DELTA_STRINGS = 1024
_INTERVALS = pa.month_day_nano_interval()
_NULL_ARRAYS = (
    "DuckDB saves a null ARRAY in a way that Arrow cannot read; cast it to a list first, as with "
    "::FLOAT[], or give the SDK the relation itself"
)
_WIDTHS = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4, "INT64": 8, "DOUBLE": 8, "BYTE_ARRAY": 4}


def read(data: memoryview, ctx: ExecContext) -> Contents:
    ctx.time_slice.require(SchedulingClass.HEAVY)  # A small one can still take long to inflate.
    with arrow_errors("Parquet"):
        footer = Footer(data)
        footer.admit(ctx)
        open_file = partial(
            pq.ParquetFile,
            pa.BufferReader(pa.py_buffer(data)),
            pre_buffer=False,
            # Spark's timestamps count microseconds. As nanoseconds, the year 9999 would wrap.
            coerce_int96_timestamp_unit="us",
            page_checksum_verification=True,
            thrift_container_size_limit=footer.longest_list,
        )
        file = open_file()
        schema, metadata = file.schema_arrow, file.metadata
        buffering = open_file(metadata=metadata, pre_buffer=True)
        _check_chunks(buffering, range(metadata.num_columns)[-1:])
        footer.check_coverage(_data_end(metadata), ctx)
        # Most columns have one leaf, but a Spark vector or a list of structs has several.
        columns = flat_columns(schema, ctx.budget)
        bounds = accumulate((_leaf_count(column.field.type) for column in columns), initial=0)
        leaves = dict(
            zip((each.path for each in columns), starmap(range, pairwise(bounds)), strict=True)
        )
        columns = [
            _with_intervals(each, metadata.schema.column(leaves[each.path][0])) for each in columns
        ]

        @cache
        def group_bytes(own: range) -> list[int]:
            ctx.deadline.check()
            groups = map(metadata.row_group, range(metadata.num_row_groups))
            _check_chunks(buffering, own)
            return [sum(_decoded_bytes(group.column(leaf)) for leaf in own) for group in groups]

        @cache
        def file_of_dictionaries() -> Any:
            texts = [leaves[each.path][0] for each in columns if is_text_type(each.field.type)]
            return open_file(metadata=metadata, read_dictionary=texts)

        def chunks_of(column: Column, budget: Budget) -> Iterator[Any]:
            own, kind = list(leaves[column.path]), column.field.type
            share = ctx.budget.room / _BATCH_SHARE
            most_bytes = int(np.clip(share, _SMALLEST_BATCH, _LARGEST_BATCH))
            for group, nbytes in enumerate(group_bytes(leaves[column.path])):
                rows = metadata.row_group(group).num_rows
                batch_rows = min(max(rows * most_bytes // max(nbytes, 1), 1), 1 << 20)
                reader = file.reader
                # Many rows may share a long string, so it must not be copied for each.
                if is_text_type(kind):
                    chunk = metadata.row_group(group).column(own[0])
                    if any("DELTA" in each for each in chunk.encodings):
                        batch_rows = min(batch_rows, _rows_holding(_DELTA_STRINGS, rows, chunk))
                    elif chunk.has_dictionary_page:
                        reader = file_of_dictionaries().reader
                        # Plain pages may follow, all of which pyarrow would add to the dictionary.
                        if chunk.total_uncompressed_size > most_bytes:
                            most = most_bytes // _longest_in_dictionary(reader, group, own, ctx)
                            batch_rows = min(batch_rows, _rows_holding(most, rows, chunk))
                            reader = file.reader
                for batch in _batches(reader, batch_rows, group, own):
                    ctx.deadline.check()
                    # The footer gave only an estimate, so the real size is reserved.
                    budget.reserve(batch.get_total_buffer_size(), "decoding it")
                    rows -= len(batch)
                    # Each struct comes with only the field that was asked for.
                    array = struct_field(batch.column(0), [0] * (len(column.path) - 1))
                    yield _intervals(array, budget) if leaf_type(kind)[0] == _INTERVALS else array
                if rows:
                    raise EOFError(f"row group {group} has not the rows that the footer gives it")

        total = sum(metadata.row_group(group).num_rows for group in range(metadata.num_row_groups))

        def bytes_of(column: Column) -> int:
            return sum(group_bytes(leaves[column.path]))

        return table_contents("Parquet", schema, columns, total, chunks_of, bytes_of, ctx)


def _batches(reader: Any, rows: int, group: int, leaves: list[int]) -> Iterator[Any]:
    try:
        yield from reader.iter_batches(rows, [group], leaves, use_threads=False)
    except pa.ArrowInvalid as cause:
        is_duckdbs = reader.metadata.created_by.startswith("DuckDB")
        if is_duckdbs and "Length spanned by list offsets" in str(cause):
            raise invalid_input(_NULL_ARRAYS) from None
        raise


def _with_intervals(column: Column, leaf: Any) -> Column:
    """DuckDB saves durations as Parquet's intervals, which pyarrow gives as bytes."""
    if leaf.converted_type != "INTERVAL":
        return column
    return column._replace(field=column.field.with_type(_interval_type(column.field.type)))


def _interval_type(kind: Any) -> Any:
    if pa.types.is_list(kind):
        return pa.list_(_interval_type(kind.value_type))
    return _INTERVALS if kind == pa.binary(12) else kind


def _intervals(array: Any, budget: Budget) -> Any:
    if pa.types.is_list(array.type):
        kind, items = _interval_type(array.type), [_intervals(array.values, budget)]
        return pa.Array.from_buffers(kind, len(array), array.buffers()[:2], -1, array.offset, items)
    budget.reserve(2 * INTERVAL.itemsize * len(array), "decoding it")
    counts = np.frombuffer(array.buffers()[1], "<i4", 3 * len(array), 12 * array.offset)
    parts = np.empty(len(array), INTERVAL)
    parts["months"], parts["days"] = counts[::3], counts[1::3]
    parts["nanoseconds"] = counts[2::3].view("<u4") * np.int64(10**6)
    buffers = [validity(null_mask(array)), pa.py_buffer(parts.view(np.uint8))]
    return pa.Array.from_buffers(_INTERVALS, len(array), buffers)


def _rows_holding(strings: int, rows: int, chunk: Any) -> int:
    return int(strings * rows // (chunk.num_values or 1)) or 1


def _longest_in_dictionary(reader: Any, group: int, leaves: list[int], ctx: ExecContext) -> int:
    """Give the length of the longest string. The first string read brings the whole dictionary."""
    for batch in _batches(reader, 1, group, leaves):
        ctx.deadline.check()
        array = batch.column(0)
        while pa.types.is_struct(array.type):
            array = array.field(0)
        if len(leaf_array(array)):
            return max(longest_string(array), 1)
    return 1


def _check_chunks(buffering: Any, leaves: range) -> None:
    """Asked for a column chunk whose metadata is damaged, pyarrow aborts the process.

    A reader that buffers ahead looks at the same metadata, and raises. Batches of 0 decode nothing.
    """
    if leaves and (groups := list(range(buffering.num_row_groups))):
        list(buffering.reader.iter_batches(0, groups, list(leaves), use_threads=False))


def _data_end(metadata: Any) -> int:
    """Estimate where the last row group ends."""
    if not (metadata.num_row_groups and metadata.num_columns):
        return 0
    chunk = metadata.row_group(metadata.num_row_groups - 1).column(metadata.num_columns - 1)
    start = chunk.dictionary_page_offset or chunk.data_page_offset
    return int(start + chunk.total_compressed_size)


def _decoded_bytes(chunk: Any) -> int:
    width = _WIDTHS.get(chunk.physical_type, 2)
    return int(max(chunk.num_values * width, chunk.total_uncompressed_size))


def _leaf_count(kind: Any) -> int:
    kind = storage_type(kind)
    return sum(_leaf_count(kind.field(i).type) for i in range(kind.num_fields)) or 1
