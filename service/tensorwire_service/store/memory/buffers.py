"""Copy-on-write buffers of a column or an index, which change only while nothing pins them.

A buffer maps its file privately, so all processes share the pages that have not changed.
"""

import weakref
from contextlib import suppress
from dataclasses import dataclass
from math import prod
from mmap import PAGESIZE
from time import monotonic
from typing import Generic, Literal, TypeAlias, TypeVar

import numpy as np

from tensorwire._core.dtypes import Tensor
from tensorwire._core.errors import error

from ...resources.tuning import TUNING
from ..format.rows import expand_ranges
from ..fs.mapping import SourceFile, Stamp, bytes_at, mapped_privately, private_zeros
from ..locks import STATE_LOCK
from .accounting import Account, Charge

T = TypeVar("T")
# This says where an array's bytes can be had without a copy, if anywhere.
Source: TypeAlias = SourceFile | Literal["zeros"] | None

# This is a cache line, which is also the widest vector.
ALIGNMENT = 64
# Two buffers alternate under steady load. A burst needs more, which go once they are idle so long.
_ALWAYS_KEPT, _MAX_KEPT, _IDLE_SECONDS = 2, 16, 10
# A buffer in a scratch file has room for a quarter more.
_SPILLED_SPARE_SHARE = 4


def aligned(memory: Tensor) -> Tensor:
    """Return an aligned view of these bytes, which is ALIGNMENT bytes shorter."""
    return memory[-memory.ctypes.data % ALIGNMENT :][: len(memory) - ALIGNMENT]


def _mapped_copy(array: Tensor, source: Source, spare: int) -> Tensor | None:
    """Return the contiguous array's bytes, and then so many more."""
    if source and array.nbytes >= TUNING.min_mapped_copy_bytes:
        if source == "zeros":
            return np.frombuffer(private_zeros(array.nbytes + spare), np.uint8)
        # A file is deleted with its generation, which a request may outlast.
        with suppress(FileNotFoundError), source.path.open("rb", buffering=0) as file:
            if source.is_unchanged(Stamp.of(file.fileno())):
                whole = np.frombuffer(mapped_privately(file, spare), np.uint8)
                return whole[source.stamp.size - array.nbytes :]
    return None


class CowArray:
    """A private copy of an array, whose first axis can change. Pages are reserved as they change.

    The methods may move the array, so a caller must not keep `array` across a call.
    """

    def __init__(
        self, array: Tensor, source: Source, account: Account, spare: int | None = None
    ) -> None:
        self.array = array
        self._account = account
        self._charge = Charge(account)
        # A mapped copy has a flag for each page. Any other is reserved as a whole, or not counted.
        self._is_reserved: Tensor | None = None
        spare = array.nbytes if spare is None else spare
        if (memory := _mapped_copy(array, source, spare)) is None:
            self._move(array.nbytes + spare, array.nbytes)
        else:
            self._use(memory)
            if account.memory.is_counted:
                self._is_reserved = np.zeros(len(memory) // PAGESIZE + 2, bool)

    def resize(self, length: int) -> None:
        shape, dtype = (length, *self.array.shape[1:]), self.array.dtype
        nbytes = prod(shape) * dtype.itemsize
        if nbytes > len(self._memory):
            self._move(2 * nbytes, nbytes)
        self.array = self._memory[:nbytes].view(dtype).reshape(shape)

    def extend(self, more: Tensor) -> None:
        if len(more):
            length = len(self.array)
            self.resize(length + len(more))
            self.for_writing(length, len(self.array))[length:] = more

    def for_writing(self, starts: Tensor | int, stops: Tensor | int) -> Tensor:
        """Return the array, in which these ranges of rows may now be written."""
        if self._is_reserved is not None:
            row, offset = self.array[:1].nbytes, self._memory.ctypes.data % PAGESIZE
            firsts = np.atleast_1d(offset + row * starts) // PAGESIZE
            pages = expand_ranges(firsts, (offset + row * stops - 1) // PAGESIZE + 1 - firsts)
            if len(fresh := pages[~self._is_reserved[pages]]):
                self._is_reserved[fresh] = True
                self._reserve(self._charge, PAGESIZE * len(np.unique(fresh)), self.array.nbytes)
        return self.array

    def allow_writes(self, nbytes: int) -> None:
        """Reserve so many more bytes of pages, wherever in the array they lie."""
        if self._is_reserved is not None:
            nbytes = min(nbytes, len(self._memory) - self._charge.reserved)
            self._reserve(self._charge, nbytes, self.array.nbytes)

    def _move(self, nbytes: int, needed: int) -> None:
        if self._reserve(charge := Charge(self._account), nbytes, needed):
            self._copy_to(aligned(np.empty(nbytes + ALIGNMENT, np.uint8)), charge)

    def _reserve(self, charge: Charge, nbytes: int, needed: int) -> bool:
        """If the memory is refused, spill to a file of the `needed` bytes, and return False."""
        if charge.try_reserve(nbytes):
            return True
        try:
            spilled, size = Charge(self._account), needed + needed // _SPILLED_SPARE_SHARE
            self._copy_to(spilled.spill(size + PAGESIZE), spilled)
        except OSError as cause:  # The data folder is read-only or full.
            if charge.try_reserve(nbytes, is_last_resort=True):
                return True
            raise error(
                "overloaded",
                "the table's changes since its last compaction fit neither in max_memory_bytes nor "
                f"in the data folder ({cause.strerror}); raise that limit, or make room there",
            ) from None
        return False

    def _copy_to(self, memory: Tensor, charge: Charge) -> None:
        memory[: self.array.nbytes] = self.array.reshape(-1).view(np.uint8)
        self._use(memory)
        self._charge, self._is_reserved = charge, None

    def _use(self, memory: Tensor) -> None:
        self._memory = memory
        self.array = memory[: self.array.nbytes].view(self.array.dtype).reshape(self.array.shape)


class Pin:
    """A pin lives for as long as any view that it has given, or any view of such a view."""

    def __init__(self, contents: object) -> None:
        self._contents = contents  # Their memory stays reserved for as long.

    def view(self, array: Tensor) -> Tensor:
        """Return a read-only view of a contiguous array."""
        # The view is over a memoryview, as a mapped file is, or a GPU would not keep its upload.
        data = bytes_at(array.ctypes.data, array.nbytes, owner=(array, self), writable=False)
        return np.frombuffer(data, array.dtype).reshape(array.shape)


@dataclass(eq=False)
class Buffer(Generic[T]):
    contents: T
    # The buffer has had this many of its column's patches, and the column then had these rows.
    patches: int
    rows: int
    pin: weakref.ref[Pin] | None = None
    pinned_at: float = 0

    @property
    def is_idle(self) -> bool:
        return self.pin is None or self.pin() is None


class BufferSet(Generic[T]):
    """A buffer leaves the set while it changes, so a change that fails halfway is never seen."""

    def __init__(self) -> None:
        self._buffers: list[Buffer[T]] = []

    def nearest_idle(self, patches: int, *, may_be_later: bool) -> Buffer[T] | None:
        idle = [b for b in self._buffers if b.is_idle and (may_be_later or b.patches <= patches)]
        return min(idle, key=lambda buffer: abs(buffer.patches - patches), default=None)

    def pinned(self, patches: int) -> tuple[Buffer[T], Pin] | None:
        """Return a buffer that is in use after exactly so many patches, which can be shared."""
        for buffer in self._buffers:
            if buffer.patches == patches and buffer.pin and (pin := buffer.pin()):
                return buffer, pin
        return None

    def remove(self, buffer: Buffer[T]) -> None:
        with STATE_LOCK:
            self._buffers = [each for each in self._buffers if each is not buffer]

    def drop_idle(self) -> None:
        with STATE_LOCK:
            before = self._buffers
            self._buffers = [each for each in before if not each.is_idle]
        del before  # Unmapping takes time, so it happens outside the lock.

    def add_pinned(self, buffer: Buffer[T]) -> Pin:
        pin, now = Pin(buffer.contents), monotonic()
        buffer.pin, buffer.pinned_at = weakref.ref(pin), now
        with STATE_LOCK:
            before = self._buffers
            self._buffers = [
                each
                for place, each in enumerate([buffer, *before][:_MAX_KEPT])
                if place < _ALWAYS_KEPT or now - each.pinned_at < _IDLE_SECONDS
            ]
        return pin
