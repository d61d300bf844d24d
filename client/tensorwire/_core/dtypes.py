"""The dtypes and shapes that a tensor may have, and how dtypes combine."""

from collections.abc import Iterable, Sequence
from datetime import date, time, timedelta
from math import prod
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from .errors import error, invalid_input, shown, unusable

Tensor: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]

MAX_RANK = 16
# float64 holds every integer up to this one.
MAX_EXACT_FLOAT = 2**53
BOOL = np.dtype(np.bool_)
INT64 = np.dtype(np.int64)
FLOAT16 = np.dtype(np.float16)
FLOAT32 = np.dtype(np.float32)
FLOAT64 = np.dtype(np.float64)
BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
STRING: DType = np.dtypes.StringDType()

# These are the numeric dtypes. Every format holds them, and every op takes them.
DTYPES: dict[str, DType] = {
    "bool": BOOL,
    **{f"{sign}int{n}": np.dtype(f"{sign}int{n}") for sign in ("", "u") for n in (8, 16, 32, 64)},
    "float16": FLOAT16,
    "bfloat16": BFLOAT16,
    "float32": FLOAT32,
    "float64": FLOAT64,
}
# Times and durations have Arrow's units. See `times` for their zones.
TIME_DTYPES: dict[str, DType] = {
    name: np.dtype(name)
    for name in (
        "datetime64[D]",
        *(f"{kind}64[{u}]" for kind in ("datetime", "timedelta") for u in ("s", "ms", "us", "ns")),
    )
}
NAMES = {dtype: name for name, dtype in (DTYPES | TIME_DTYPES).items()} | {STRING: "string"}
# A list of floats with no dtype gets this one. Only a comparison tells it from float64.
UNTYPED_FLOAT = np.dtype(FLOAT64, metadata={"tensorwire": "untyped"})


def is_text(dtype: DType) -> bool:
    return dtype.kind == "T"


def exact_below(dtype: DType) -> float:
    """Give the magnitude from which a float of this dtype may be a rounded integer."""
    return 2.0**8 if dtype == BFLOAT16 else 2 / float(np.finfo(dtype).eps)


def is_float(dtype: DType) -> bool:
    return dtype.kind == "f" or dtype == BFLOAT16


def is_half(dtype: DType) -> bool:
    return dtype.itemsize == 2 and is_float(dtype)


def is_time(given: object) -> bool:
    """Whether it is a time or a duration, an array of these, or their dtype."""
    dtype = getattr(given, "dtype", given)
    is_numpys = isinstance(dtype, np.dtype) and dtype.kind in "mM"
    return is_numpys or isinstance(given, date | time | timedelta)


def native(dtype: DType) -> DType:
    """Give the dtype in this machine's byte order, or refuse it if no op takes it."""
    if dtype in NAMES:
        return dtype
    if dtype.kind in "biuf" and dtype.name in DTYPES:
        return DTYPES[dtype.name]
    advice = "; strings travel as JSON, Arrow or Parquet" if dtype.kind in "US" else ""
    known = TIME_DTYPES if is_time(dtype) else DTYPES
    raise unusable(f"dtype {shown(str(dtype))} is not one of {', '.join(known)}{advice}")


def promote(operands: Iterable[DType | int | float]) -> DType:
    """NumPy 2's result type, where Python numbers are weak and bfloat16 ranks as float16."""
    operands = list(operands)
    dtypes = {operand for operand in operands if isinstance(operand, np.dtype)}
    weak = {type(operand) for operand in operands if not isinstance(operand, np.dtype)}
    stand_ins = {FLOAT16 if is_half(dtype) else dtype for dtype in dtypes}
    result = np.result_type(*stand_ins, *(kind() for kind in weak))
    if result == FLOAT16 and BFLOAT16 in dtypes:
        return FLOAT32 if FLOAT16 in dtypes else BFLOAT16
    return result


def checked_shape(sizes: object) -> Shape:
    """Check that NumPy will accept a shape from a file or a caller."""
    if not isinstance(sizes, (list, tuple)) or [n for n in sizes if type(n) is not int or n < 0]:
        raise invalid_input(f"shape {shown(sizes)} is not a list of sizes, each 0 or more")
    if len(sizes) > MAX_RANK:
        raise invalid_input(f"rank {len(sizes)} is above the highest, {MAX_RANK}")
    if span(sizes) >= 2**60:
        raise error("limit_exceeded", f"shape {shown(tuple(sizes))} is too large to address")
    return tuple(sizes)


def span(shape: Sequence[int]) -> int:
    """How many entries the shape would have without its empty axes."""
    return prod(filter(None, shape))
