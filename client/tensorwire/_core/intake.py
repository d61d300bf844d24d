"""The one place that decides which objects the SDK accepts as a value.

Nothing is left to `np.asarray` that it would coerce: it rounds integers that stand beside a float
or a null. A library is touched only if the caller has imported it.
"""

import sys
from array import array
from collections.abc import Sequence
from decimal import Decimal
from itertools import chain
from typing import Any
from uuid import UUID

import numpy as np

from .dtypes import (
    BFLOAT16,
    INT64,
    MAX_RANK,
    NAMES,
    STRING,
    DType,
    Tensor,
    checked_shape,
    is_text,
    native,
)
from .errors import TensorwireError, about, invalid_input, label, shown, unusable
from .lazy import Lazy
from .lists import LISTS, TIMES, first_present, flat_rows, is_null, nested_rows, split_nulls
from .promotion import joined_exactly
from .rows import Rows, joined, masked_rows, offsets_of
from .text import Text
from .times import as_times

_BUFFERS = (array, bytearray, memoryview)
_ARRAY_PROTOCOLS = ("__dlpack__", "__array__", "__array_interface__", "__array_struct__")
# Arrow has no type for these dtypes of polars, which holds UUIDs as objects.
BEYOND_ARROW = {"Object", "Int128", "UInt128"}
# A refusal suggests the first of these conversion methods that the object has.
_CONVERSIONS = ("collect", "to_table", "toarray", "to_tensor", "to_dense", "to_numpy", "numpy")


def read_rows(source: Any, dtype: DType | None = None) -> Rows:
    """Read a value, with no copy if possible. A `dtype` that loses a value is refused."""
    given = _accepted(source)
    if isinstance(given, Rows):
        if dtype is None or dtype == given.values.dtype:
            return given
        entries = given.masked().reshape(-1)
        items = list(entries) if entries.dtype.kind in "mM" else entries.tolist()
        values, _, nulls, _ = flat_rows(items, dtype).reshaped(given.values.shape)
        return given._replace(values=values, nulls=nulls)
    if not holds_arrays(given):
        return nested_rows(given, dtype)
    first = first_present(given)
    if isinstance(first, list | tuple) or np.ndim(first):
        return sequence_rows(given, dtype).dense_if_uniform()
    present, nulls = split_nulls(given)
    if isinstance(first, np.generic) and set(map(type, present)) == {type(first)}:
        return dense_rows(np.array(present), dtype).with_null_rows(nulls)
    scalars = {at: dense_rows(item, dtype).as_one_row() for at, item in enumerate(present)}
    return _joined(scalars).with_null_rows(nulls)


def dense_rows(source: Any, dtype: DType | None = None) -> Rows:
    rows = read_rows(source, dtype)
    if rows.offsets is not None:
        advice = "; use Ragged.from_arrow" if speaks_arrow(source) else ""
        raise invalid_input(f"the elements differ in length; only axis 1 may be ragged{advice}")
    return rows


def sequence_rows(given: Sequence[Any], dtype: DType | None = None) -> Rows:
    """Read sequences, each a list, an array or a null, as a ragged value."""
    rows, null_rows = split_nulls(given)
    kinds = set(map(type, rows))
    arrays = [x for x in rows if x.shape != (0,)] if kinds == {np.ndarray} else []
    # The dtype of strings has their width.
    forms = {("U" if x.dtype.kind == "U" else x.dtype, x.ndim, x.shape[1:]) for x in arrays}
    if kinds <= LISTS:
        steps = dense_rows(list(chain.from_iterable(rows)), dtype)
    elif len(forms) == 1 and arrays[0].ndim and (kind := arrays[0].dtype.kind) in "biufOU":
        # pandas keeps a column of vectors or of tags so.
        steps = dense_rows(np.concatenate(arrays, dtype=object if kind == "U" else None), dtype)
    else:
        telling = {}
        for number, row in enumerate(rows):
            with about(f"row {number}"):
                if not (read := dense_rows(row, dtype)).values.ndim:
                    raise invalid_input("it is one number, not a sequence")
            # An empty list says nothing about the dtype or the shape of the elements.
            if read.length or type(row) not in LISTS:
                telling[number] = read
        steps = _joined(telling)
        rows = [telling[at].values if at in telling else () for at in range(len(rows))]
    offsets = offsets_of(np.fromiter(map(len, rows), INT64, len(rows)))
    return Rows(steps.values, offsets, steps.nulls).with_null_rows(null_rows)


def _joined(rows: dict[int, Rows]) -> Rows:
    # np.array([]) is float64 only by default, so empty rows count only when all are empty.
    rows = {number: row for number, row in rows.items() if row.length} or rows
    element = next(iter(rows.values())).values.shape[1:]
    for number, row in rows.items():
        if row.values.shape[1:] != element:
            raise invalid_input(
                f"row {number} has elements of shape {row.values.shape[1:]} where others have "
                f"{element}; only axis 1 may be ragged"
            )
    return joined_exactly(list(rows.values()))


def holds_arrays(items: Any) -> bool:
    """Whether the first leaf of nested lists is an array or a NumPy number, which has a dtype."""
    for _ in range(MAX_RANK):
        items = first_present(item for item in items if type(item) not in LISTS or item)
        if type(items) not in LISTS:
            break
    is_array = hasattr(items, "__array__") or hasattr(items, "__dlpack__")
    # NumPy's strings and times have __array__ too.
    return is_array and not isinstance(items, (str, *TIMES))


def _accepted(source: Any) -> Rows | Sequence[Any]:
    if type(source) in LISTS:
        return _from_items(source)
    if isinstance(source, np.ndarray | np.generic | Text):
        return _from_numpy(source)
    if source is None or isinstance(source, str | bytes | dict):
        raise invalid_input(f"{shown(source)} is not an array, a list or a Ragged")
    if isinstance(source, (int, float, UUID, *TIMES)) or is_null(source):
        return nested_rows(source)
    if isinstance(source, Sequence) and not is_array(source):
        return _from_items(list(source))
    try:
        return _from_library(source)
    except (TensorwireError, MemoryError):
        raise
    except Exception as cause:  # Each library has exceptions of its own.
        raise refusal(source, str(cause)[:200]) from None


def is_array(source: Any) -> bool:
    return isinstance(source, _BUFFERS) or any(hasattr(source, n) for n in _ARRAY_PROTOCOLS)


def refusal(source: Any, cause: str = "") -> TensorwireError:
    kind = type(source)
    method = next((name for name in _CONVERSIONS if hasattr(kind, name)), None)
    remedy = f"with its {method}()" if method else "to a NumPy array or a list"
    reason = f" ({cause})" if cause else ""
    detail = f"this {kind.__name__} cannot be read as a tensor{reason}; convert it {remedy}"
    return invalid_input(detail)


def _from_numpy(source: Any) -> Rows | Sequence[Any]:
    tensor = np.asarray(source)
    if tensor.ndim > MAX_RANK:
        checked_shape(tensor.shape)
    is_masked = (
        type(source) is not np.ndarray and not tensor.dtype.names and np.ma.is_masked(source)
    )
    if is_masked and tensor.dtype.kind in "TU":
        return flat_rows(source.reshape(-1).tolist(), STRING).reshaped(tensor.shape)
    if is_masked and tensor.dtype.kind == "O":
        return _from_numpy(np.where(np.ma.getmaskarray(source), np.array(None), tensor))
    if is_masked:
        known = source.filled(np.zeros((), tensor.dtype))
        return masked_rows(read_rows(known).values, np.ma.getmaskarray(source))
    if tensor.dtype in NAMES:
        return Rows(tensor)
    if tensor.dtype.kind in "mM":
        return Rows(as_times(tensor))
    if tensor.dtype.kind in "UT":  # StringDType may hold nulls.
        return flat_rows(tensor.reshape(-1).tolist(), STRING).reshaped(tensor.shape)
    if tensor.dtype.kind != "O":
        return Rows(tensor.astype(native(tensor.dtype)))
    # pandas keeps arrays, text and decimals as objects.
    items = np.atleast_1d(tensor).tolist()
    return _text_column(tensor) if _has_text(items) else _from_items(items)


def _has_text(items: list[Any]) -> bool:
    for _ in range(MAX_RANK):
        kinds = set(map(type, items))
        if any(issubclass(kind, str) for kind in kinds):
            return True
        if not kinds & {list, tuple}:
            break
        items = list(chain.from_iterable(each for each in items if type(each) in (list, tuple)))
    return False


def _text_column(objects: Tensor) -> Rows:
    """In a column, unlike in a list, a string never stands for a number. NaN is a null."""
    if objects.ndim != 1:
        return flat_rows(objects.reshape(-1).tolist(), STRING).reshaped(objects.shape)
    import pyarrow as pa

    try:
        return arrow_rows(pa.array(objects.tolist(), from_pandas=True))
    except (TypeError, UnicodeError, pa.ArrowException) as cause:
        is_surrogate = isinstance(cause, UnicodeError)
        fault = "a lone surrogate, which UTF-8 cannot hold" if is_surrogate else "more than text"
        raise unusable(f"its strings make no text, since it has {fault}") from None


def _from_items(items: Sequence[Any]) -> Rows | Sequence[Any]:
    first = first_present(items)
    if isinstance(first, Lazy):
        raise invalid_input(f"a list cannot hold {first!r}; join such values with p.stack")
    if not isinstance(first, Decimal):
        return items
    import pyarrow as pa

    try:
        column = pa.array(items, from_pandas=True)
    except (TypeError, ValueError) as cause:
        raise invalid_input(f"these Decimals make no column: {str(cause)[:200]}") from None
    return arrow_rows(column)


def arrow_rows(array: Any) -> Rows:
    from .arrow_arrays import array_pieces  # pyarrow is slow to load.

    return joined(list(array_pieces(array)))


def _from_library(source: Any) -> Rows | Sequence[Any]:
    torch, pandas = sys.modules.get("torch"), sys.modules.get("pandas")
    if torch and isinstance(source, torch.Tensor):
        return _from_numpy(_from_torch(source, torch))
    if is_frame(source):
        return _matrix(source)
    dtype = getattr(source, "dtype", None)
    if str(dtype) in BEYOND_ARROW:
        return _from_items(source.to_list())
    if pandas and isinstance(dtype, pandas.SparseDtype):
        # Its gaps are NaN, which would make floats of the integers around them.
        if (dense := np.asarray(source)).dtype != dtype.subtype:
            raise invalid_input(f"{dtype} would become {dense.dtype}; fill its gaps with fillna()")
        return _from_numpy(dense)
    is_nullable = pandas and isinstance(dtype, pandas.api.extensions.ExtensionDtype)
    if is_nullable or (speaks_arrow(source) and not isinstance(dtype, np.dtype)):
        import pyarrow as pa

        is_chunked = not is_nullable and hasattr(source, "__arrow_c_stream__")
        if isinstance(source, pa.Array | pa.ChunkedArray):
            return arrow_rows(source)
        return arrow_rows(pa.chunked_array(source) if is_chunked else pa.array(source))
    if not is_array(source):
        raise refusal(source, "it is no array, and NumPy might give it the dtype 'object'")
    return _from_numpy(
        _from_dlpack(source) if hasattr(source, "__dlpack__") else np.asanyarray(source)
    )


def _from_torch(tensor: Any, torch: Any) -> Tensor:
    # Such a subclass, as a masked or a distributed tensor, keeps its numbers somewhere else.
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise refusal(tensor, "it is no plain torch.Tensor")
    if tensor.is_nested:
        raise invalid_input("a nested torch Tensor is not read; pass list(x.unbind())")
    tensor = tensor.detach().resolve_neg()
    if tensor.dtype == torch.bfloat16:  # NumPy's DLPack import has no bfloat16.
        return _from_dlpack(tensor.view(torch.int16)).view(BFLOAT16)
    return _from_dlpack(tensor)


def _from_dlpack(source: Any) -> Tensor:
    tensor = np.from_dlpack(source)
    # Given a null pointer, NumPy allocates memory and leaves in it whatever was there.
    if tensor.size and tensor.flags.owndata:
        raise refusal(source, "it exports no data")
    return tensor


def speaks_arrow(source: Any) -> bool:
    return hasattr(source, "__arrow_c_stream__") or hasattr(source, "__arrow_c_array__")


def is_frame(source: Any) -> bool:
    """Whether it has named columns, as pandas', polars' and pyarrow's tables do."""
    has_columns = hasattr(type(source), "columns")
    return has_columns and (hasattr(source, "items") or speaks_arrow(source))


def _matrix(frame: Any) -> Rows:
    """Read a frame as one operand of shape (rows, columns)."""
    if hasattr(frame, "items"):
        named = list(frame.items())
    else:
        import pyarrow as pa

        table = pa.table(frame)
        named = list(zip(table.column_names, table.columns, strict=True))
    columns = []
    for name, column in named:
        with about(f"column {label(str(name))}"):
            columns.append(rows := read_rows(column))
            if is_text(rows.values.dtype):
                raise unusable("it is text, so its frame is no matrix; pass the column alone")
            if rows.offsets is not None or rows.values.ndim > 1:
                raise unusable("it holds lists, so its frame is no matrix; pass the column alone")
    if not columns:
        return Rows(np.empty((len(frame), 0)))
    # Joining along the first axis makes each column one contiguous copy.
    values, _, nulls, _ = joined_exactly([column.as_one_row() for column in columns])
    return Rows(values.T, None, None if nulls is None else nulls.T)
