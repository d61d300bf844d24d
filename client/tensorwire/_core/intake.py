"""The one place that decides which objects the SDK accepts as a value.

Nothing is left to `np.asarray` that it would coerce: it rounds integers that stand beside a float
or a null. A library is touched only if the caller has imported it.
"""

import sys
from array import array
from collections.abc import Sequence
from decimal import Decimal
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from .dtypes import (
    BFLOAT16,
    MAX_RANK,
    NAMES,
    STRING,
    Tensor,
    checked_shape,
    is_text,
    is_time,
    native,
    time_refusal,
)
from .errors import TensorwireError, about, invalid_input, label, shown, unusable
from .lazy import Lazy
from .numbers import flat_tensor, joined_exactly
from .text import Text

_BUFFERS = (array, bytearray, memoryview)
_ARRAY_PROTOCOLS = ("__dlpack__", "__array__", "__array_interface__", "__array_struct__")
# A refusal suggests the first of these conversion methods that the object has.
_CONVERSIONS = ("collect", "to_table", "toarray", "to_tensor", "to_dense", "to_numpy", "numpy")


class ArrowColumn(NamedTuple):
    """A pyarrow array, chunked or not."""

    array: Any


def accepted(source: Any) -> Tensor | Sequence[Any] | ArrowColumn:
    """Give a tensor (a view if possible), a list or tuple, or a column that may have nulls."""
    if type(source) in (list, tuple):
        return _from_items(source)
    if isinstance(source, np.ndarray | np.generic | Text):
        return _from_numpy(source)
    if isinstance(source, int | float):
        return flat_tensor([source]).reshape(())
    if source is None or isinstance(source, str | bytes | dict):
        raise invalid_input(f"{shown(source)} is not an array, a list or a Ragged")
    if is_time(source):
        raise unusable(time_refusal(source))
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


def _from_numpy(source: Tensor | np.generic | Text) -> Tensor | Sequence[Any] | ArrowColumn:
    if type(source) is not np.ndarray and np.ma.is_masked(source):
        raise invalid_input("masked entries would be lost; use the array's filled()")
    tensor = np.asarray(source)
    if tensor.ndim > MAX_RANK:
        checked_shape(tensor.shape)
    if tensor.dtype in NAMES:
        return tensor
    if tensor.dtype.kind == "U":
        return np.asarray(Text.of(tensor))
    # pandas keeps arrays, text and decimals as objects, and StringDType may hold nulls.
    if tensor.dtype.kind in "OT":
        items = np.atleast_1d(tensor).tolist()
        return _text_column(tensor) if _has_text(items) else _from_items(items)
    return tensor.astype(native(tensor.dtype))


def _has_text(items: list[Any]) -> bool:
    for _ in range(MAX_RANK):
        kinds = set(map(type, items))
        if any(issubclass(kind, str) for kind in kinds):
            return True
        if not kinds & {list, tuple}:
            break
        items = list(chain.from_iterable(each for each in items if type(each) in (list, tuple)))
    return False


def _text_column(objects: Tensor) -> ArrowColumn | Tensor:
    """In a column, unlike in a list, a string never stands for a number. NaN is a null."""
    import pyarrow as pa

    try:
        column = pa.array(objects.ravel().tolist(), from_pandas=True)
        if objects.ndim == 1:
            return ArrowColumn(column)
        strings = column.cast(pa.large_string()).to_pylist()
    except (TypeError, ValueError, pa.ArrowException) as cause:
        is_surrogate = isinstance(cause, UnicodeError)
        fault = "a lone surrogate, which UTF-8 cannot hold" if is_surrogate else "more than text"
        raise unusable(f"its strings make no text, since it has {fault}") from None
    return np.asarray(flat_tensor(strings, STRING)).reshape(objects.shape)


def _from_items(items: Sequence[Any]) -> Sequence[Any] | ArrowColumn:
    first = next((item for item in items if item is not None), None)
    if isinstance(first, Lazy):
        raise invalid_input(f"a list cannot hold {first!r}; join such values with p.stack")
    if not isinstance(first, Decimal):
        return items
    import pyarrow as pa

    try:
        return ArrowColumn(pa.array(items, from_pandas=True))
    except (TypeError, ValueError) as cause:
        raise invalid_input(f"these Decimals make no column: {str(cause)[:200]}") from None


def _from_library(source: Any) -> Tensor | Sequence[Any] | ArrowColumn:
    torch, pandas = sys.modules.get("torch"), sys.modules.get("pandas")
    if torch and isinstance(source, torch.Tensor):
        return _from_numpy(_from_torch(source, torch))
    if is_frame(source):
        return _matrix(source)
    dtype = getattr(source, "dtype", None)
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
            return ArrowColumn(source)
        return ArrowColumn(pa.chunked_array(source) if is_chunked else pa.array(source))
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


def _matrix(frame: Any) -> Tensor:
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
            columns.append(_numbers(accepted(column)))
            if is_text(columns[-1].dtype):
                raise unusable("it is text, so its frame is no matrix; pass the column alone")
    if not columns:
        return np.empty((len(frame), 0))
    # Joining along the first axis makes each column one contiguous copy.
    return joined_exactly([column[np.newaxis] for column in columns]).T


def _numbers(column: Tensor | Sequence[Any] | ArrowColumn) -> Tensor:
    if not isinstance(column, ArrowColumn):
        return column if isinstance(column, np.ndarray) else flat_tensor(column)
    from .arrow_arrays import array_pieces

    pieces = list(array_pieces(column.array))
    if pieces[0].offsets is not None or pieces[0].values.ndim > 1:
        raise invalid_input("it holds lists, so its frame is no matrix; pass the column alone")
    return np.concatenate([piece.values for piece in pieces])
