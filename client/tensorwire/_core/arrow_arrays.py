"""Reads Arrow arrays as rows."""

from collections.abc import Callable, Iterable, Iterator
from math import prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from .arrow_text import (
    Reserve,
    TextReader,
    longest_string,
    null_mask,
    primitive_view,
    uuid_text,
)
from .arrow_types import (
    LIST_VIEWS,
    VARIABLE_LISTS,
    is_list,
    is_spark_vector,
    is_text_type,
    leaf_type,
    storage_type,
    time_dtype_of,
    type_problem,
)
from .dtypes import FLOAT64, INT64, MAX_EXACT_FLOAT, DType, Tensor, checked_shape
from .errors import UnusableColumn, invalid_input, unusable
from .rows import Rows, all_null, offsets_of
from .times import NANOSECONDS

INTERVAL = np.dtype([("months", "<i4"), ("days", "<i4"), ("nanoseconds", "<i8")])
# A duration in microseconds holds this many days, with room for any interval's nanoseconds.
_MAX_DAYS = 100_000_000

# This maps a position in a nested array to the row of the column that holds it.
_RowOf: TypeAlias = Callable[[int], int]


def uncounted(_nbytes: int, _purpose: str) -> None:
    pass


def array_pieces(array: Any) -> Iterator[Rows]:
    if not isinstance(array, pa.Array | pa.ChunkedArray):
        raise invalid_input(f"expected a pyarrow array, not {type(array).__name__}")
    if problem := type_problem(array.type):
        raise unusable(problem)
    chunks = array.chunks if isinstance(array, pa.ChunkedArray) else [array]
    as_integers = needs_integers(chunks, array.type, uncounted)
    return column_pieces(chunks, array.type, uncounted, as_integers)


def needs_integers(arrays: Iterable[Any], kind: Any, reserve: Reserve) -> bool:
    """Whether a column is decimals that int64 holds and float64 may not.

    The whole column decides, so that its dtype does not depend on where its batches end.
    """
    leaf, _ = leaf_type(kind)
    if not pa.types.is_decimal(leaf) or 10 ** (leaf.precision - leaf.scale) <= MAX_EXACT_FLOAT:
        return False
    is_large = False
    try:
        for values, *_ in column_pieces(arrays, kind, reserve, decimals_as_integers=True):
            is_large |= bool(((values > MAX_EXACT_FLOAT) | (values < -MAX_EXACT_FLOAT)).any())
    except UnusableColumn:
        return False
    return is_large


def column_pieces(
    arrays: Iterable[Any], kind: Any, reserve: Reserve, decimals_as_integers: bool
) -> Iterator[Rows]:
    """Convert a column's validated chunks, which must agree on the shape of an element."""
    converter = _Converter(reserve, decimals_as_integers, TextReader(reserve))
    first_row, element, any_chunk = 0, None, False
    for array in arrays:
        piece = converter.rows(array, first_row.__add__)
        values = piece.values
        if len(values) and element not in (None, values.shape[1:]):
            raise _unequal(first_row, values.shape[1:], element)
        element = values.shape[1:] if len(values) else element
        first_row, any_chunk = first_row + len(array), True
        yield piece
    if not any_chunk:
        yield converter.rows(pa.nulls(0, kind), int)


class _Converter(NamedTuple):
    reserve: Reserve
    decimals_as_integers: bool
    text: TextReader

    def rows(self, array: Any, row_of: _RowOf) -> Rows:
        kind = storage_type(array.type)
        if is_spark_vector(kind):
            return self.rows(_dense_vectors(getattr(array, "storage", array), row_of), row_of)
        if not isinstance(kind, VARIABLE_LISTS):
            return self._tensor(array, row_of)
        items, lengths, null_rows = self._flatten(getattr(array, "storage", array))
        offsets = offsets_of(lengths)
        steps = self._tensor(items, lambda i: row_of(int(offsets.searchsorted(i, "right")) - 1))
        checked_shape((0, *steps.values.shape))
        return Rows(steps.values, offsets, steps.nulls, null_rows)

    def _tensor(self, array: Any, row_of: _RowOf) -> Rows:
        kind = array.type
        if isinstance(kind, pa.FixedShapeTensorType):
            flat = self._tensor(array.storage, row_of)
            values, _, nulls, _ = flat.reshaped(checked_shape((len(array), *kind.shape)))
            # By the specification, logical axis i is stored axis permutation[i].
            axes = (0, *(axis + 1 for axis in kind.permutation or range(len(kind.shape))))
            nulls = None if nulls is None else nulls.transpose(axes)
            return Rows(values.transpose(axes), None, nulls, flat.null_rows if kind.shape else None)
        if isinstance(kind, pa.UuidType):
            text = uuid_text(array.storage.drop_null(), self.reserve)
            return self._spread(Rows(text.tensor), null_mask(array.storage))
        if isinstance(kind, pa.BaseExtensionType):
            rows = self._tensor(array.storage, row_of)
            return (
                rows._replace(values=rows.values != 0) if isinstance(kind, pa.Bool8Type) else rows
            )
        if not is_list(kind):
            return self._leaves(array, row_of)
        items, lengths, nulls = self._flatten(array)
        places = range(len(array)) if nulls is None else np.flatnonzero(~nulls)
        if isinstance(kind, pa.FixedSizeListType):
            size = kind.list_size
        else:
            size = int(lengths[places[0]]) if len(places) else 0
            if (is_odd := (lengths if nulls is None else lengths[places]) != size).any():
                odd = int(places[is_odd.argmax()])
                raise _unequal(row_of(odd), lengths[odd], size)
        inner = self._tensor(items, lambda i: row_of(int(places[i // size])))
        shape = checked_shape((len(places), size, *inner.values.shape[1:]))
        return self._spread(inner.reshaped(shape), nulls)

    def _spread(self, present: Rows, nulls: Tensor | None) -> Rows:
        if nulls is not None:
            shape = checked_shape((len(nulls), *present.values.shape[1:]))
            width = getattr(present.values, "codes", present.values).itemsize
            self.reserve(prod(shape) * (width + 1) + 2 * len(nulls), "decoding it")
        return present.with_null_rows(nulls)

    def _flatten(self, array: Any) -> tuple[Any, Tensor, Tensor | None]:
        """Give the items of the lists that are not null, all lengths, and which lists are null."""
        is_fixed, lengths = isinstance(array.type, pa.FixedSizeListType), np.zeros(0, INT64)
        if array.null_count or not is_fixed:
            self.reserve(17 * len(array), "decoding it")  # Lengths and offsets are int64.
        nulls = null_mask(array)
        if isinstance(array.type, LIST_VIEWS):
            lengths = primitive_view(array.sizes).astype(INT64)
        elif len(array) and not is_fixed:
            lengths = np.diff(primitive_view(array.offsets)).astype(INT64)
        if nulls is not None:
            self.reserve(array.nbytes, "decoding it")  # The items around a null are copied.
            lengths = lengths if is_fixed else lengths * ~nulls
        if isinstance(array.type, LIST_VIEWS):
            # Views may overlap, so flattening them can multiply the data.
            item_bytes = array.values.get_total_buffer_size() / (len(array.values) or 1)
            nested_views = is_list(storage_type(array.type.value_type))
            most = max(item_bytes, 8 * nested_views, longest_string(array))
            self.reserve(int(lengths.sum(dtype=FLOAT64) * most), "a list view")
        return array.flatten(), lengths, nulls

    def _leaves(self, array: Any, row_of: _RowOf) -> Rows:
        if pa.types.is_null(leaf_type(array.type)[0]):
            self.reserve(len(array) * (FLOAT64.itemsize + 3), "decoding it")
            return all_null(len(array))
        if is_text_type(array.type):
            return self._spread(Rows(self.text.read(array).tensor), null_mask(array))
        if pa.types.is_dictionary(array.type):
            self.reserve(len(array) * max(array.type.value_type.bit_width // 8, 1), "decoding it")
            array = array.dictionary_decode()
        if pa.types.is_decimal(array.type):
            # Each becomes text of as many digits, with an offset, and then a float.
            self.reserve(len(array) * (16 + array.type.precision), "decoding it")
            array = _as_integers(array) if self.decimals_as_integers else _as_floats(array, row_of)
        nulls = null_mask(array)
        if pa.types.is_boolean(array.type):
            self.reserve(len(array), "decoding it")
            values = primitive_view(array.cast(pa.uint8())).view(np.bool_)
        elif dtype := time_dtype_of(array.type):
            values = self._times(array, dtype, nulls, row_of)
        else:
            values = primitive_view(array)
        if nulls is None:
            return Rows(values)
        self.reserve(values.nbytes + len(array), "decoding it")
        return Rows(values).with_nulls_at(nulls)

    def _times(self, array: Any, dtype: DType, nulls: Tensor | None, row_of: _RowOf) -> Tensor:
        if pa.types.is_timestamp(array.type) or pa.types.is_duration(array.type):
            return primitive_view(array).view(dtype)
        self.reserve(4 * len(array) * INT64.itemsize, "decoding it")
        if pa.types.is_date(array.type):
            ticks_a_day = 1 if pa.types.is_date32(array.type) else 86_400_000
            return (primitive_view(array).astype(INT64) // ticks_a_day).view(dtype)
        parts = primitive_view(array, INTERVAL)
        days, (micros, rest) = parts["days"].astype(INT64), divmod(parts["nanoseconds"], 1000)
        is_odd = (parts["months"] != 0) | (rest != 0) | (abs(days) > _MAX_DAYS)
        if (is_odd := is_odd if nulls is None else is_odd & ~nulls).any():
            raise unusable(
                f"row {row_of(int(is_odd.argmax()))} is an interval that no duration in "
                "microseconds equals, as one with months is; convert it to seconds"
            )
        durations: Tensor = (days * (NANOSECONDS["D"] // 1000) + micros).view(dtype)
        return durations


def _dense_vectors(vectors: Any, row_of: _RowOf) -> Any:
    """Spark's VectorUDT has the type 1 and only `values`, or the type 0 if it is sparse."""
    kinds, _, _, values = vectors.flatten()
    if not pa.types.is_integer(kinds.type) or kinds.null_count > vectors.null_count:
        raise unusable("it has the fields of a Spark vector, but its types are not 0 or 1")
    if (is_sparse := primitive_view(kinds.fill_null(1)) != 1).any():
        raise unusable(
            f"row {row_of(int(is_sparse.argmax()))} is a sparse Spark vector; "
            "save the column after pyspark.ml.functions.vector_to_array"
        )
    return values


def _as_integers(decimals: Any) -> Any:
    try:
        return decimals.cast(pa.int64())
    except pa.ArrowInvalid:
        raise unusable("int64 cannot hold these decimals") from None


def _as_floats(decimals: Any, row_of: _RowOf) -> Any:
    # Arrow's direct cast can miss the nearest double; its text parser does not.
    floats = decimals.cast(pa.large_string()).cast(pa.float64())
    for position in map(int, np.flatnonzero(abs(primitive_view(floats)) >= MAX_EXACT_FLOAT)):
        number = decimals[position].as_py()
        if number and number == int(number) != float(number):
            raise unusable(
                f"row {row_of(position)} has the whole decimal {int(number)}, which float64 would "
                "change, and int64 cannot hold the column, for a fraction or its range; "
                "mend those, or cast the column to a float"
            )
    return floats


def _unequal(row: int, found: object, expected: object) -> Exception:
    return unusable(
        f"row {row} has an inner list of size {found} where others have {expected}; "
        "only the outermost list may vary, so pad the inner ones"
    )
