"""Arrow arrays as tensors, and back."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from .arrow_text import (
    TEXT_TYPES,
    Reserve,
    TextEncoder,
    TextReader,
    leaf_array,
    longest_string,
    primitive_view,
    text_array,
)
from .dtypes import FLOAT64, INT64, MAX_EXACT_FLOAT, MAX_RANK, Tensor, checked_shape, is_text
from .errors import UnusableColumn, error, invalid_input, shown, unusable
from .text import Text

_VIEWS = (pa.ListViewType, pa.LargeListViewType)
_VARIABLE_LISTS = (pa.ListType, pa.LargeListType, *_VIEWS)
_LISTS = (pa.FixedSizeListType, *_VARIABLE_LISTS)
_NUMERIC = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal)
# decimal256 has this many digits. A declared scale of billions would build a huge number.
_MAX_DECIMAL_DIGITS = 76
_MAX_FIXED_SIZE = 2**31 - 1

# This maps a position in a nested array to the row of the column that holds it.
_RowOf: TypeAlias = Callable[[int], int]


class Rows(NamedTuple):
    """A tensor or, with offsets, the two halves of a ragged value."""

    values: Tensor
    offsets: Tensor | None = None


def uncounted(_nbytes: int, _purpose: str) -> None:
    pass


def storage_type(kind: Any) -> Any:
    return kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind


def is_list(kind: Any) -> bool:
    return isinstance(kind, _LISTS) and not isinstance(kind, pa.MapType)


def is_spark_vector(kind: Any) -> bool:
    fields = ["type", "size", "indices", "values"]
    return isinstance(kind, pa.StructType) and list(kind.names) == fields


def _leaf_type(kind: Any) -> tuple[Any, int]:
    """Give the type inside all of a column's lists, and the depth of those lists."""
    leaf, depth = storage_type(kind), 0
    if is_spark_vector(leaf) and is_list(leaf.field("values").type):
        leaf = leaf.field("values").type
    while is_list(leaf):
        leaf, depth = storage_type(leaf.value_type), depth + 1
    return leaf.value_type if pa.types.is_dictionary(leaf) else leaf, depth


def has_no_type(kind: Any) -> bool:
    """Whether a column has only nulls, or lists of them."""
    return bool(pa.types.is_null(_leaf_type(kind)[0]))


def is_text_type(kind: Any) -> bool:
    return _leaf_type(kind)[0] in TEXT_TYPES


def type_problem(kind: Any) -> str | None:
    """Say why a column of this type cannot be a tensor, if it cannot."""
    leaf, depth = _leaf_type(kind)
    if depth >= MAX_RANK:
        return f"its lists nest deeper than the highest rank, {MAX_RANK}"
    if pa.types.is_decimal(leaf) and abs(leaf.scale) > _MAX_DECIMAL_DIGITS:
        return f"its type, {leaf}, has a scale beyond {_MAX_DECIMAL_DIGITS} digits"
    # Lists that are all empty have the item type null.
    is_known = leaf in TEXT_TYPES or any(test(leaf) for test in _NUMERIC)
    if is_known or (depth and pa.types.is_null(leaf)):
        return None
    if pa.types.is_null(leaf):
        return "it has no values to tell its type; fill it, or in a table give it one with dtypes"
    advice = "make columns of its fields" if leaf.num_fields else "cast it to integers or text"
    return f"its type is {shown(str(kind))}, not numbers, text or lists of them; {advice} first"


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
    leaf, _ = _leaf_type(kind)
    if not pa.types.is_decimal(leaf) or 10 ** (leaf.precision - leaf.scale) <= MAX_EXACT_FLOAT:
        return False
    is_large = False
    try:
        for values, _offsets in column_pieces(arrays, kind, reserve, decimals_as_integers=True):
            is_large |= bool(((values > MAX_EXACT_FLOAT) | (values < -MAX_EXACT_FLOAT)).any())
    except UnusableColumn:
        return False
    return is_large


def column_pieces(
    arrays: Iterable[Any],
    kind: Any,
    reserve: Reserve,
    decimals_as_integers: bool,
    as_floats: bool = False,
) -> Iterator[Rows]:
    """Convert a column's validated chunks, which must agree on the shape of an element.

    With `as_floats`, integers and booleans become float64, so that their nulls can be NaN.
    """
    converter = _Converter(reserve, decimals_as_integers, as_floats, TextReader(reserve))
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
    as_floats: bool
    text: TextReader

    def rows(self, array: Any, row_of: _RowOf) -> Rows:
        kind = storage_type(array.type)
        if is_spark_vector(kind):
            return self.rows(_dense_vectors(getattr(array, "storage", array), row_of), row_of)
        if not isinstance(kind, _VARIABLE_LISTS):
            return Rows(self._tensor(array, row_of))
        items, lengths = self._flatten(getattr(array, "storage", array), row_of)
        offsets = np.cumulative_sum(lengths, include_initial=True)
        values = self._tensor(items, lambda i: row_of(int(offsets.searchsorted(i, "right")) - 1))
        checked_shape((0, *values.shape))
        return Rows(values, offsets)

    def _tensor(self, array: Any, row_of: _RowOf) -> Tensor:
        kind = array.type
        if isinstance(kind, pa.FixedShapeTensorType):
            shape = checked_shape((len(array), *kind.shape))
            stored = self._tensor(array.storage, row_of).reshape(shape)
            # By the specification, logical axis i is stored axis permutation[i].
            order = kind.permutation or range(len(kind.shape))
            return stored.transpose(0, *(axis + 1 for axis in order))
        if isinstance(kind, pa.BaseExtensionType):
            tensor = self._tensor(array.storage, row_of)
            return tensor != 0 if isinstance(kind, pa.Bool8Type) else tensor
        if not is_list(kind):
            return (self._text if is_text_type(kind) else self._numbers)(array, row_of)
        if isinstance(kind, pa.FixedSizeListType):
            _refuse_null_lists(array, row_of)
            items, size = array.flatten(), kind.list_size
        else:
            items, lengths = self._flatten(array, row_of)
            size = int(lengths[0]) if len(lengths) else 0
            if (lengths != size).any():
                odd = int(np.argmax(lengths != size))
                raise _unequal(row_of(odd), lengths[odd], size)
        inner = self._tensor(items, lambda i: row_of(i // size))
        return inner.reshape(checked_shape((len(array), size, *inner.shape[1:])))

    def _flatten(self, array: Any, row_of: _RowOf) -> tuple[Any, Tensor]:
        _refuse_null_lists(array, row_of)
        self.reserve(16 * len(array), "decoding it")  # Lengths and offsets are int64.
        if not isinstance(array.type, _VIEWS):
            bounds = primitive_view(array.offsets) if len(array) else np.zeros(1, INT64)
            return array.flatten(), np.diff(bounds).astype(INT64)
        lengths = primitive_view(array.sizes).astype(INT64)
        # Views may overlap, so flattening them can multiply the data.
        item_bytes = array.values.get_total_buffer_size() / (len(array.values) or 1)
        nested_views = is_list(storage_type(array.type.value_type))
        nbytes = lengths.sum(dtype=FLOAT64) * max(
            item_bytes, 8 * nested_views, longest_string(array)
        )
        self.reserve(int(nbytes), "a list view")
        return array.flatten(), lengths

    def _text(self, array: Any, row_of: _RowOf) -> Tensor:
        # A null may also stand in a dictionary, where null_count does not see it.
        has_nulls = array.null_count or leaf_array(array).null_count
        if has_nulls and (at := _first_null(array)) >= 0:
            raise unusable(
                f"row {row_of(at)} has a null, which text cannot hold; leave out such rows, "
                "or fill them with a string of your choice"
            )
        return self.text.read(array).tensor

    def _numbers(self, array: Any, row_of: _RowOf) -> Tensor:
        if pa.types.is_dictionary(array.type):
            self.reserve(len(array) * max(array.type.value_type.bit_width // 8, 1), "decoding it")
            array = array.dictionary_decode()
        if pa.types.is_null(array.type):
            if len(array) and not self.as_floats:
                raise unusable(
                    f"row {row_of(0)} has a null, which only floats can hold; leave out such "
                    "rows, or fill them"
                )
            self.reserve(len(array) * FLOAT64.itemsize, "decoding it")
            return np.full(len(array), np.nan)
        if pa.types.is_decimal(array.type):
            # Each becomes text of as many digits, with an offset, and then a float.
            self.reserve(len(array) * (16 + array.type.precision), "decoding it")
            array = _as_integers(array) if self.decimals_as_integers else _as_floats(array, row_of)
        if self.as_floats and not pa.types.is_floating(array.type):
            self.reserve(3 * len(array) * FLOAT64.itemsize, "decoding it")
            array = _widened(array, row_of)
        if array.null_count and not pa.types.is_floating(array.type):
            raise unusable(
                f"row {row_of(_first_null(array))} has a null, which {array.type} cannot hold; "
                "leave out such rows, or fill them"
            )
        if pa.types.is_boolean(array.type):
            self.reserve(len(array), "decoding it")
            return primitive_view(array.cast(pa.uint8())).view(np.bool_)
        numbers = primitive_view(array)
        if not array.null_count:
            return numbers
        self.reserve(numbers.nbytes + len(array), "decoding it")
        return np.where(primitive_view(array.is_null().cast(pa.uint8())), np.nan, numbers)


def _dense_vectors(vectors: Any, row_of: _RowOf) -> Any:
    """Spark's VectorUDT has the type 1 and only `values`, or the type 0 if it is sparse."""
    _refuse_null_lists(vectors, row_of)
    kinds = vectors.field("type")
    if not pa.types.is_integer(kinds.type) or kinds.null_count:
        raise unusable("it has the fields of a Spark vector, but its types are not 0 or 1")
    if (is_sparse := primitive_view(kinds) != 1).any():
        raise unusable(
            f"row {row_of(int(is_sparse.argmax()))} is a sparse Spark vector; "
            "save the column after pyspark.ml.functions.vector_to_array"
        )
    return vectors.field("values")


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
                "change, and int64 cannot hold the column, for a null, a fraction or its range; "
                "mend those, or cast the column to a float"
            )
    return floats


def _widened(integers: Any, row_of: _RowOf) -> Any:
    floats = integers.cast(pa.float64(), safe=False)
    for position in map(int, np.flatnonzero(abs(primitive_view(floats)) >= MAX_EXACT_FLOAT)):
        if (number := integers[position].as_py()) and number != float(number):
            raise unusable(f"row {row_of(position)} has {number}, which a float would change")
    return floats


def _unequal(row: int, found: object, expected: object) -> Exception:
    return unusable(
        f"row {row} has an inner list of size {found} where others have {expected}; "
        "only the outermost list may vary, so pad the inner ones"
    )


def _refuse_null_lists(array: Any, row_of: _RowOf) -> None:
    if array.null_count:
        row = row_of(_first_null(array))
        raise unusable(f"row {row} has a null list; drop the row or fill it, such as with []")


def _first_null(array: Any) -> int:
    return int(array.is_null().index(True).as_py())


def ragged_array(
    values: Tensor, offsets: Tensor, reserve: Reserve = uncounted, encode: TextEncoder = text_array
) -> Any:
    return pa.LargeListArray.from_arrays(
        tensor_array(offsets), tensor_array(values, reserve, encode)
    )


def tensor_array(
    tensor: Tensor, reserve: Reserve = uncounted, encode: TextEncoder = text_array
) -> Any:
    """A column whose rows are the first axis."""
    if max(tensor.shape[1:], default=0) > _MAX_FIXED_SIZE:
        raise error(
            "not_acceptable", f"an axis of {tensor.shape} is too long for Arrow; accept npz"
        )
    if is_text(tensor.dtype):
        tensor = Text.of(tensor).tensor
        if tensor.ndim == 1:
            return encode(Text.of(tensor), reserve)
    elif not tensor.flags.c_contiguous:
        reserve(tensor.nbytes, "the Arrow reply")
        tensor = tensor.copy()
    if tensor.ndim == 1:
        data = np.packbits(tensor, bitorder="little") if tensor.dtype.kind == "b" else tensor
        kind = pa.from_numpy_dtype(tensor.dtype)
        return pa.Array.from_buffers(kind, len(tensor), [None, pa.py_buffer(data)])
    rows, size, *element = tensor.shape
    items = tensor.reshape(rows * size, *element)
    if not size:  # polars cannot read a fixed size of 0.
        reserve(8 * rows, "the Arrow reply")
        return ragged_array(items, np.zeros(rows + 1, INT64), reserve)
    child = tensor_array(items, reserve, encode)
    return pa.Array.from_buffers(pa.list_(child.type, size), rows, [None], children=[child])
