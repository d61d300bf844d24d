"""A stored column's quantized index, which `search` and the fused `topk` both use."""

import re
from itertools import pairwise
from typing import NamedTuple

from tensorwire._core.dtypes import Tensor, is_text
from tensorwire._core.ragged import Ragged
from tensorwire._core.text import Text
from tensorwire._core.values import Value, as_uniform

from ...resources.context import ExecContext
from ...search.params import SearchColumn
from ...search.quantizers import INT8, QuantizedIndex
from .operands import as_tensor
from .stored import ArrayTypes, Index, IndexKind, StoredColumn

_RANGE_IN_NAME = re.compile(rf"{INT8.NAME}-rows-(\d+)-to-(\d+|last)")
_MOST_SHARDS = 256


class RowRange(NamedTuple):
    """The rows that one index covers. With no `stop`, it grows with the column."""

    start: int = 0
    stop: int | None = None

    def of(self, value: Value) -> Tensor:
        return as_tensor(value)[self.start : self.stop]

    @property
    def kind(self) -> IndexKind:
        part = "" if self == RowRange() else f"-rows-{self.start}-to-{self.stop or 'last'}"
        steps = self._size, self._layout, self._fill, self._update
        return IndexKind(INT8.NAME + part, *steps, _can_update)

    def view(self, value: Value, arrays: Index) -> QuantizedIndex:
        """View the arrays without their spare blocks."""
        shape, _ = self._layout(value)["blocks"]
        return QuantizedIndex(arrays["centre"], arrays["blocks"][: shape[0]])

    def _size(self, value: Value) -> int:
        return len(self.of(value))

    def _layout(self, value: Value, capacity: int | None = None) -> ArrayTypes:
        rows, width = self.of(value).shape
        return INT8.layout(capacity or rows, width)

    def _fill(self, ctx: ExecContext, value: Value, arrays: Index) -> None:
        table, index = self.of(value), self.view(value, arrays)
        INT8.train(ctx, table, index)
        INT8.encode(ctx, table, index)

    def _update(self, ctx: ExecContext, value: Value, arrays: Index, changed: Tensor) -> None:
        table, index = self.of(value), self.view(value, arrays)
        first, end = changed.searchsorted([self.start, self.start + len(table)])
        rows = changed[first:end] - self.start

        def encode(start: int, stop: int) -> None:
            INT8.encode_rows(ctx.for_tile(), table, index, rows[start:stop])

        # A row's codes lie all over its block, whose pages may all have to be copied.
        ctx.split(encode, len(rows), len(rows) * index.blocks.shape[1])


def ranges_of(first_rows: int, count: int) -> list[RowRange]:
    """The ranges stay put as rows come and go, so that each index can be updated."""
    starts = [first_rows * number // count for number in range(count)]
    return [RowRange(*pair) for pair in pairwise([*starts, None])]  # type: ignore[arg-type]


def range_after_compaction(index_name: str, old_rows: int, rows: int) -> RowRange | None:
    """Return the rows that this index's shard will scan once the column's files have `rows`."""
    if found := _RANGE_IN_NAME.match(index_name):
        old = RowRange(int(found[1]), None if found[2] == "last" else int(found[2]))
        for count in range(2, _MOST_SHARDS + 1):
            if old in (ranges := ranges_of(old_rows, count)):
                return ranges_of(rows, count)[ranges.index(old)]
    return None


def _can_update(first: Value, now: Value) -> bool:
    """A ragged column is a matrix only while its rows have one length, which may change."""
    matrix = as_uniform(first) if isinstance(first, Ragged) else first
    return matrix is not None and matrix.shape[1:] == as_tensor(now).shape[1:]


ALL_ROWS = RowRange()
QUANTIZED_INDEX = ALL_ROWS.kind


def numbers_of(column: Value) -> Tensor:
    """A column as a search reads it beside the table: text is its codes."""
    tensor = as_tensor(column)
    return Text.of(tensor).codes if is_text(tensor.dtype) else tensor


def search_column(column: StoredColumn, rows: RowRange = ALL_ROWS) -> SearchColumn:
    def get_index(ctx: ExecContext) -> QuantizedIndex | None:
        index = column.index_if_ready(ctx, QUANTIZED_INDEX if rows is ALL_ROWS else rows.kind)
        return None if index is None else rows.view(column.value, index)

    # A scan holds the column through `get_index`, so no other column can get its id.
    return SearchColumn(column.subject, id(column), column.locator, get_index)
