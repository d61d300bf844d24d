"""A tensor on the device."""

from math import prod
from typing import Any, TypeAlias, cast

import numpy as np

from tensorwire._core.dtypes import BOOL, DType, Shape, Tensor, is_half

from ...resources.context import ExecContext
from ..layout import Segments
from .memory import MEMORY, Reservation
from .residents import owner_of, resident
from .runtime import Array, Pointer, address_of, xp

_VIEWS = {np.atleast_2d, np.broadcast_to, np.expand_dims, np.moveaxis}


class DeviceTensor:
    """As much of a NumPy array as an op's rules use. Only `download` and `np.asarray` copy it."""

    def __init__(self, bits: Array, dtype: DType, reservation: Reservation | None) -> None:
        self.bits, self.dtype, self._reservation = bits, dtype, reservation
        self.shape: Shape = bits.shape
        self.ndim, self.size, self.itemsize = len(self.shape), prod(self.shape), dtype.itemsize
        self.nbytes = self.size * self.itemsize

    def _viewed(self, bits: Array) -> "DeviceTensor":
        return DeviceTensor(bits, self.dtype, self._reservation)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> "DeviceTensor":
        parts = index if isinstance(index, tuple) else (index,)
        return self._viewed(self.bits[parts if ... in parts else (*parts, ...)])

    def reshape(self, *shape: Any) -> "DeviceTensor":
        return self._viewed(self.bits.reshape(*shape))

    def ravel(self) -> "DeviceTensor":
        return self.reshape(self.size)

    def swapaxes(self, first: int, second: int) -> "DeviceTensor":
        return self._viewed(self.bits.swapaxes(first, second))

    @property
    def T(self) -> "DeviceTensor":
        return self._viewed(self.bits.T)

    def view(self, dtype: DType) -> "DeviceTensor":
        """Views the bits as another dtype of the same size."""
        return DeviceTensor(self.bits, dtype, self._reservation)

    def __array_function__(self, function: Any, _kinds: Any, arguments: Any, options: Any) -> Any:
        if function not in _VIEWS:
            return NotImplemented
        return self._viewed(getattr(xp, function.__name__)(self.bits, *arguments[1:], **options))

    def __array__(self, dtype: DType | None = None, copy: bool | None = None) -> Tensor:
        self.download(out := np.empty(self.shape, self.dtype))
        return np.asarray(out, dtype)

    def download(self, out: Tensor) -> None:
        MEMORY.download(out, self.flat)

    def pointer(self, dtype: DType | None = None) -> Pointer:
        """Points to the bits in C order, which a kernel may read as another dtype."""
        return Pointer(self.bits if self.bits.flags.c_contiguous else self.flat, dtype)

    @property
    def flat(self) -> Array:
        """Gives the bits, as a kernel takes them."""
        return xp.ascontiguousarray(self.bits).reshape(self.size)

    @property
    def numbers(self) -> Array:
        """Gives `flat` in the dtype itself. Halves and booleans, which kernels lack, stay bits."""
        return (
            self.flat if is_half(self.dtype) or self.dtype == BOOL else self.flat.view(self.dtype)
        )


AnyTensor: TypeAlias = Tensor | DeviceTensor


def empty(ctx: ExecContext, shape: Shape, dtype: DType) -> DeviceTensor:
    if not (size := prod(shape)):
        ctx.budget.check_empty(shape)
    ctx.budget.ensure_room(size * dtype.itemsize, "a tensor")
    bits, reservation = MEMORY.allocate(size, dtype.itemsize)
    return DeviceTensor(bits.reshape(shape), dtype, reservation)


def fetched(x: AnyTensor) -> DeviceTensor:
    """Gives x on the device. A mapped file, which is a table or an input, is uploaded once."""
    if isinstance(x, DeviceTensor):
        return x
    whole = owner_of(x)
    is_mapped = isinstance(whole.base, memoryview) and not whole.flags.writeable
    if x.size and is_mapped and whole.itemsize == x.itemsize:
        bits, reservation = resident(whole)
        rest = bits[(address_of(x) - address_of(whole)) // x.itemsize :]
        view = xp.lib.stride_tricks.as_strided(rest, x.shape, x.strides)
        return DeviceTensor(view, x.dtype, reservation)
    bits, reservation = MEMORY.upload(np.ascontiguousarray(x))
    return DeviceTensor(bits.reshape(x.shape), x.dtype, reservation)


def segments_of(matrix: AnyTensor, offsets: Tensor) -> Segments:
    """Offsets stay on the host, where the sizes that follow from them are worked out."""
    return Segments(cast(Tensor, matrix), offsets)
