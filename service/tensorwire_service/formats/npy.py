"""NumPy's .npy, which holds one unnamed tensor. np.load would allocate whatever a header says."""

import io
import warnings
from collections.abc import Mapping
from functools import lru_cache
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.lib import format as numpy_format

from tensorwire._core.dtypes import BFLOAT16, NAMES, DType, Shape, Tensor, checked_shape, native
from tensorwire._core.errors import error, invalid_input, unreadable
from tensorwire._core.formats import Chunks
from tensorwire._core.ragged import Ragged
from tensorwire._core.times import as_times
from tensorwire._core.values import Value

from ..resources.budget import Budget
from ..resources.context import ExecContext
from .contents import UNNAMED, Contents, Entry, raw_bytes

SIGNATURE = b"\x93NUMPY"
PREFIX_BYTES = 12
_MAX_HEADER_BYTES = 10_000


class Header(NamedTuple):
    shape: Shape
    fortran_order: bool
    dtype: DType

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize

    def check_size(self, nbytes: int) -> None:
        if nbytes != self.nbytes:
            raise unreadable(
                f"the npy header says {self.dtype} {self.shape}, which is {self.nbytes:,} bytes, "
                f"but {nbytes:,} follow it"
            )

    def view(self, data: memoryview) -> Tensor:
        order = "F" if self.fortran_order else "C"
        return np.frombuffer(data, self.dtype).reshape(self.shape, order=order)  # type: ignore[call-overload,no-any-return]


def header_size(prefix: bytes | memoryview) -> int:
    if len(prefix) < PREFIX_BYTES or prefix[:6] != SIGNATURE or prefix[6] not in (1, 2, 3):
        raise unreadable("this does not start as an npy file does")
    end = 10 if prefix[6] == 1 else 12
    size = end + int.from_bytes(prefix[8:end], "little")
    if not PREFIX_BYTES <= size <= _MAX_HEADER_BYTES:
        raise unreadable(f"the npy header claims to be {size:,} bytes long")
    return size


@lru_cache(maxsize=256)
def parse_header(raw: bytes) -> Header:
    parse = (
        numpy_format.read_array_header_1_0 if raw[6] == 1 else numpy_format.read_array_header_2_0
    )
    try:
        with warnings.catch_warnings(action="ignore"):
            shape, fortran_order, dtype = parse(io.BytesIO(raw[8:]))
    except Exception:  # The header is evaluated as Python, which can fail in a dozen ways.
        raise unreadable("the npy header is damaged or cut short") from None
    if dtype.hasobject:
        raise invalid_input(
            "it is an object array, which is a pickle and is never loaded; "
            "save a ragged value as the keys x.values and x.offsets of an npz"
        )
    if dtype == np.dtype("V2"):
        raise invalid_input("npy records only the dtype V2; send bfloat16 as safetensors")
    if dtype.kind not in "mM":
        native(dtype)
    return Header(checked_shape(shape), fortran_order, dtype)


def read_tensor(data: memoryview) -> Tensor:
    start = header_size(data[:PREFIX_BYTES])
    header = parse_header(bytes(data[:start]))
    header.check_size(len(data) - start)
    return header.view(data[start:])


def read(data: memoryview, ctx: ExecContext) -> Contents:
    return Contents({UNNAMED: Entry.of(with_known_unit(read_tensor(data), ctx.budget))})


def with_known_unit(tensor: Tensor, budget: Budget) -> Tensor:
    """NumPy has units of time, such as hours, that tables and Arrow lack."""
    if tensor.dtype.kind not in "mM" or tensor.dtype in NAMES:
        return tensor
    budget.reserve(3 * tensor.nbytes, "decoding it")
    return as_times(tensor)


@lru_cache(maxsize=256)
def header_bytes(dtype: DType, shape: Shape) -> bytes:
    if dtype == BFLOAT16:
        raise error("not_acceptable", "npy and npz cannot name bfloat16; accept safetensors")
    stream = io.BytesIO()
    fields = {"descr": dtype.str, "fortran_order": False, "shape": shape}
    numpy_format.write_array_header_1_0(stream, fields)
    return stream.getvalue()


def write(outputs: Mapping[str, Value], budget: Budget) -> Chunks:
    value = next(iter(outputs.values()), None)
    if value is None or len(outputs) > 1 or isinstance(value, Ragged):
        found = "is ragged" if len(outputs) == 1 else f"has {len(outputs)} outputs"
        raise error("not_acceptable", f"npy holds one tensor and this result {found}; accept npz")
    return [header_bytes(value.dtype, value.shape), raw_bytes(value, budget)]
