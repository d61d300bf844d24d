"""Counts one request's bytes against its own limit, and reserves them from the memory pool."""

from math import inf, prod

import numpy as np

from tensorwire._core.dtypes import DType, Shape, Tensor, checked_shape, span
from tensorwire._core.errors import error
from tensorwire._core.text import Dictionary

from .buffers import BUFFERS, SMALLEST_KEPT
from .limits import Limits
from .memory import Reservation
from .time_slice import INLINE_COST, SchedulingClass, TimeSlice


def allocate(shape: Shape, dtype: DType) -> Tensor:
    """Gives uninitialized memory that a budget has counted already."""
    if (nbytes := prod(shape) * dtype.itemsize) > SMALLEST_KEPT:
        return BUFFERS.empty(nbytes).view(dtype).reshape(shape)
    return np.empty(shape, dtype)


class Budget:
    """Counts bytes before they are allocated."""

    def __init__(self, limit: float = inf, max_text_bytes: float = inf) -> None:
        self.limit = limit
        self.max_text_bytes = max_text_bytes
        self.held = 0

    def ensure_room(self, nbytes: int, purpose: str) -> None:
        """Raise now if reserving these bytes would fail, but count nothing as held."""
        if self.held + nbytes > self.limit:
            raise error(
                "limit_exceeded",
                f"{purpose} needs {nbytes:,} bytes; with the {self.held:,} in use, that exceeds "
                f"max_request_bytes, {self.limit:,}",
            )

    def reserve(self, nbytes: int, purpose: str = "working memory") -> None:
        self.ensure_room(nbytes, purpose)
        self.held += nbytes

    def reserve_tensor(self, shape: Shape, dtype: DType) -> None:
        nbytes = prod(shape) * dtype.itemsize
        fits = self.held + nbytes <= self.limit
        # Formatting a dtype is slow, so only a refusal does it.
        self.reserve(nbytes, "" if fits else f"a tensor of {dtype} {shape}")
        if not nbytes:
            self.check_empty(shape)

    def check_empty(self, shape: Shape) -> None:
        """An empty tensor holds nothing, yet a loop over its other axes could run for days."""
        if span(checked_shape(shape)) > self.limit:
            raise error(
                "limit_exceeded",
                f"the empty shape {shape} spans more than max_request_bytes, {self.limit:,}",
            )

    def check_dictionary(self, dictionary: Dictionary) -> None:
        if dictionary.nbytes > self.max_text_bytes:
            self.check_string(dictionary.longest)

    def check_string(self, nbytes: int) -> None:
        if nbytes > self.max_text_bytes:
            raise error(
                "limit_exceeded",
                f"a string of {nbytes:,} bytes exceeds max_text_bytes, {self.max_text_bytes:,}",
            )

    def empty(self, shape: Shape, dtype: DType) -> Tensor:
        self.reserve_tensor(shape, dtype)
        try:
            return allocate(shape, dtype)
        except (MemoryError, ValueError):
            detail = f"a tensor of {dtype} {shape} does not fit in memory"
            raise error("limit_exceeded", detail) from None


class RequestBudget(Budget):
    def __init__(
        self, limits: Limits, time_slice: TimeSlice, reservation: Reservation | None
    ) -> None:
        super().__init__(limits.max_request_bytes, limits.max_text_bytes)
        self._time_slice = time_slice
        self._reservation = reservation
        self.is_unlimited = reservation is None and self.limit == inf

    def ensure_room(self, nbytes: int, purpose: str) -> None:
        if self.held + nbytes > self.limit:
            super().ensure_room(nbytes, purpose)
        if nbytes > self._time_slice.allowance:  # Filling memory takes time too.
            self._time_slice.ensure_room(nbytes)
        if self._reservation:
            self._cover(self.held + nbytes)

    def _cover(self, nbytes: int) -> None:
        # Small requests reserve nothing, so they run even while heavy ones hold all the memory.
        if self._reservation and (
            nbytes > INLINE_COST or self._time_slice.scheduling_class is SchedulingClass.HEAVY
        ):
            self._reservation.cover(nbytes)

    def reserve(self, nbytes: int, purpose: str = "working memory") -> None:
        self.ensure_room(nbytes, purpose)
        self.held += nbytes
        self._time_slice.allowance -= nbytes

    def empty(self, shape: Shape, dtype: DType) -> Tensor:
        nbytes, time_slice = prod(shape) * dtype.itemsize, self._time_slice
        is_small = 0 < nbytes <= INLINE_COST and nbytes <= time_slice.allowance
        if not is_small or self.held + nbytes > self.limit:
            return super().empty(shape, dtype)
        # This does what `reserve` does in fewer calls, since a tiny op allocates several times.
        if self._reservation:
            self._cover(self.held + nbytes)
        self.held += nbytes
        time_slice.allowance -= nbytes
        return np.empty(shape, dtype)

    def hold(self, nbytes: int, purpose: str) -> None:
        """Reserve memory that is already filled, and so costs no time."""
        self._time_slice.allowance += nbytes
        self.reserve(nbytes, purpose)

    @property
    def room(self) -> float:
        """The most bytes that could still be reserved."""
        return min(self.limit, self._reservation.capacity if self._reservation else inf) - self.held

    def borrow(self, nbytes: int) -> None:
        """Reserve a parser's temporary memory, which does not count toward the request's limit."""
        self._time_slice.spend(nbytes)
        if self._reservation:
            self._cover(min(self.held + nbytes, self._reservation.capacity))

    def release_to(self, nbytes: int) -> None:
        """Record that all but this many bytes have been freed."""
        self.held = nbytes
        if self._reservation:
            self._reservation.shrink_to(nbytes)
