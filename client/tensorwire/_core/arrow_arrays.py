"""Arrow arrays as tensors, and back."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from .dtypes import BFLOAT16, FLOAT64, INT64, MAX_RANK, Tensor, checked_shape
from .errors import error, invalid_input, shown

_VIEWS = (pa.ListViewType, pa.LargeListViewType)
_VARIABLE_LISTS = (pa.ListType, pa.LargeListType, *_VIEWS)
_LISTS = (pa.FixedSizeListType, *_VARIABLE_LISTS)
_MAX_FIXED_SIZE = 2**31 - 1

# Maps a position in a nested array to the row of the column that holds it.
_RowOf: TypeAlias = Callable[[int], int]
# Is told of memory before it is taken, and of what it is for.
Reserve: TypeAlias = Callable[[int, str], None]


class Rows(NamedTuple):
    """A tensor or, with offsets, the two halves of a ragged value."""

    values: Tensor
    offsets: Tensor | None = None


def _uncounted(_nbytes: int, _purpose: str) -> None:
    pass


def storage_type(kind: Any) -> Any:
    return kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind


def is_list(kind: Any) -> bool:
    return isinstance(kind, _LISTS) and not isinstance(kind, pa.MapType)


def type_problem(kind: Any) -> str | None:
    """Why a column of this type is no tensor."""
    leaf, depth = storage_type(kind), 0
    while is_list(leaf):
        leaf, depth = storage_type(leaf.value_type), depth + 1
    if depth >= MAX_RANK:
        return f"its lists nest deeper than the highest rank, {MAX_RANK}"
    if pa.types.is_dictionary(leaf):
        leaf = leaf.value_type
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal)
    # Lists that are all empty have the item type null.
    if any(test(leaf) for test in tests) or (depth and pa.types.is_null(leaf)):
        return None
    return f"its type is {shown(str(kind))}, not numbers or lists of numbers; cast it first"


def array_pieces(array: Any) -> Iterator[Rows]:
    if not isinstance(array, pa.Array | pa.ChunkedArray):
        raise invalid_input(f"expected a pyarrow array, not {type(array).__name__}")
    if problem := type_problem(array.type):
        raise invalid_input(problem)
    chunks = array.chunks if isinstance(array, pa.ChunkedArray) else [array]
    return column_pieces(chunks, array.type, _uncounted)


def column_pieces(arrays: Iterable[Any], kind: Any, reserve: Reserve) -> Iterator[Rows]:
    """Convert a column's validated chunks, which must agree on the shape of an element."""
    first_row, element, any_chunk = 0, None, False
    for array in arrays:
        piece = _rows(array, first_row.__add__, reserve)
        values = piece.values
        if len(values) and element not in (None, values.shape[1:]):
            raise _unequal(first_row, values.shape[1:], element)
        element = values.shape[1:] if len(values) else element
        first_row, any_chunk = first_row + len(array), True
        yield piece
    if not any_chunk:
        yield _rows(pa.nulls(0, kind), int, reserve)


def _unequal(row: int, found: object, expected: object) -> Exception:
    return invalid_input(
        f"row {row} has an inner list of size {found} where others have {expected}; "
        "only the outermost list may vary, so pad the inner ones"
    )


def _rows(array: Any, row_of: _RowOf, reserve: Reserve) -> Rows:
    if not isinstance(storage_type(array.type), _VARIABLE_LISTS):
        return Rows(_tensor(array, row_of, reserve))
    items, lengths = _flatten(getattr(array, "storage", array), row_of, reserve)
    offsets = np.cumulative_sum(lengths, include_initial=True)
    values = _tensor(items, lambda i: row_of(int(offsets.searchsorted(i, "right")) - 1), reserve)
    checked_shape((0, *values.shape))
    return Rows(values, offsets)


def _tensor(array: Any, row_of: _RowOf, reserve: Reserve) -> Tensor:
    kind = array.type
    if isinstance(kind, pa.FixedShapeTensorType):
        shape = checked_shape((len(array), *kind.shape))
        stored = _tensor(array.storage, row_of, reserve).reshape(shape)
        # By the specification, logical axis i is stored axis permutation[i].
        order = kind.permutation or range(len(kind.shape))
        return stored.transpose(0, *(axis + 1 for axis in order))
    if isinstance(kind, pa.BaseExtensionType):
        tensor = _tensor(array.storage, row_of, reserve)
        return tensor != 0 if isinstance(kind, pa.Bool8Type) else tensor
    if not is_list(kind):
        return _numbers(array, row_of, reserve)
    if isinstance(kind, pa.FixedSizeListType):
        _refuse_null_lists(array, row_of)
        items, size = array.flatten(), kind.list_size
    else:
        items, lengths = _flatten(array, row_of, reserve)
        size = int(lengths[0]) if len(lengths) else 0
        if (lengths != size).any():
            odd = int(np.argmax(lengths != size))
            raise _unequal(row_of(odd), lengths[odd], size)
    inner = _tensor(items, lambda i: row_of(i // size), reserve)
    return inner.reshape(checked_shape((len(array), size, *inner.shape[1:])))


def _flatten(array: Any, row_of: _RowOf, reserve: Reserve) -> tuple[Any, Tensor]:
    _refuse_null_lists(array, row_of)
    reserve(16 * len(array), "decoding it")
    if not isinstance(array.type, _VIEWS):
        bounds = _view(array.offsets) if len(array) else np.zeros(1, INT64)
        return array.flatten(), np.diff(bounds).astype(INT64)
    lengths = _view(array.sizes).astype(INT64)
    # Views may overlap, so flattening them can multiply the data.
    item_bytes = array.values.get_total_buffer_size() / (len(array.values) or 1)
    nested_views = is_list(storage_type(array.type.value_type))
    reserve(int(lengths.sum(dtype=FLOAT64) * max(item_bytes, 8 * nested_views)), "a list view")
    return array.flatten(), lengths


def _refuse_null_lists(array: Any, row_of: _RowOf) -> None:
    if array.null_count:
        row = row_of(_first_null(array))
        raise invalid_input(f"row {row} has a null list; drop the row or fill it, such as with []")


def _first_null(array: Any) -> int:
    return int(array.is_null().index(True).as_py())


def _numbers(array: Any, row_of: _RowOf, reserve: Reserve) -> Tensor:
    if pa.types.is_dictionary(array.type):
        reserve(len(array) * max(array.type.value_type.bit_width // 8, 1), "decoding it")
        array = array.dictionary_decode()
    if pa.types.is_null(array.type):
        if len(array):
            raise invalid_input(f"row {row_of(0)} has a null; drop or fill the nulls")
        return np.empty(0, FLOAT64)
    if pa.types.is_decimal(array.type):
        reserve(len(array) * (16 + array.type.precision), "decoding it")
        # Arrow's direct cast can miss the nearest double; its text parser does not.
        array = array.cast(pa.large_string()).cast(pa.float64())
    if array.null_count and not pa.types.is_floating(array.type):
        row = row_of(_first_null(array))
        raise invalid_input(
            f"row {row} has a null, which {array.type} cannot hold; "
            "drop or fill the nulls, or cast the column to a float"
        )
    if pa.types.is_boolean(array.type):
        reserve(len(array), "decoding it")
        return _view(array.cast(pa.uint8())).view(np.bool_)
    numbers = _view(array)
    if not array.null_count:
        return numbers
    reserve(numbers.nbytes + len(array), "decoding it")
    return np.where(_view(array.is_null().cast(pa.uint8())), np.nan, numbers)


def _view(array: Any) -> Tensor:
    """A primitive array's data. Not to_numpy, which imports pandas and copies around nulls."""
    family = "f" if pa.types.is_floating(array.type) else str(array.type)[0]
    dtype = np.dtype(f"{family}{array.type.byte_width}")
    if not len(array):
        return np.empty(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)


def ragged_array(values: Tensor, offsets: Tensor, reserve: Reserve = _uncounted) -> Any:
    return pa.LargeListArray.from_arrays(tensor_array(offsets), tensor_array(values, reserve))


def tensor_array(tensor: Tensor, reserve: Reserve = _uncounted) -> Any:
    """A column whose rows are the first axis."""
    if tensor.dtype == BFLOAT16:
        raise error("not_acceptable", "Arrow has no bfloat16; accept safetensors or JSON")
    if max(tensor.shape[1:], default=0) > _MAX_FIXED_SIZE:
        raise error(
            "not_acceptable", f"an axis of {tensor.shape} is too long for Arrow; accept npz"
        )
    if not tensor.flags.c_contiguous:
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
    child = tensor_array(items, reserve)
    return pa.Array.from_buffers(pa.list_(child.type, size), rows, [None], children=[child])
