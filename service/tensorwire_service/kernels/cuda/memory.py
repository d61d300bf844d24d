"""The device's memory: a limit, and the tables that stay resident under it."""

import weakref
from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass
from math import inf
from typing import Any, NamedTuple

import numpy as np

from tensorwire._core.dtypes import INT64, Tensor

from .runtime import (
    IS_SIMULATED,
    Array,
    Pointer,
    copy_to_device,
    copy_to_host,
    return_freed_memory,
    xp,
)

# CuPy rounds each allocation up to a multiple of this.
_POOL_GRAIN = 512


class OverLimit(Exception):
    """The work does not fit, even with every other table evicted. The device is unharmed."""


class Reservation:
    """All the views of one allocation share this. Its bytes count for as long as it lives."""

    def __init__(self, memory: "Memory", nbytes: int) -> None:
        self._memory, self.nbytes = memory, nbytes
        memory.taken += nbytes

    def __del__(self) -> None:
        self._memory.taken -= self.nbytes


class Allocation(NamedTuple):
    # The bits are flat signed integers, since CuPy flushes subnormal floats to zero.
    bits: Array
    reservation: Reservation


@dataclass
class Resident:
    allocation: Allocation
    # The copy is freed when its owner is.
    owner: weakref.ref[Any]
    # For a stored column, this names the version that was copied.
    patches: int = 0
    rows: int = 0


class Refusals:
    """Kernels set a flag for a bad index or a refused entry, and go on with a harmless value.

    The flag is read once, with the results. The CPU then runs the request, and words its error.
    """

    def __init__(self) -> None:
        self._flag, self._may_be_set = Pointer(xp.zeros(1, INT64)), False

    def flag(self, *, is_needed: bool = True) -> Pointer:
        self._may_be_set |= is_needed
        return self._flag

    def take(self) -> bool:
        """Gives whether anything was refused since the last call."""
        seen = np.zeros(1, INT64)
        if self._may_be_set:
            self._may_be_set = False
            MEMORY.download(seen, self._flag.array)
        if seen[0]:
            self._flag.array.fill(0)
        return bool(seen[0])


class Memory:
    def __init__(self) -> None:
        self.refusals = Refusals()
        self.limit = inf
        self.taken = self.bytes_in = self.bytes_out = 0
        # The least recently used copy comes first.
        self._residents: OrderedDict[Hashable, Resident] = OrderedDict()
        self._in_use: set[Hashable] = set()

    def set_limit(self, limit: int) -> None:
        """The limit also bounds CuPy's pool, and so its cached blocks and its own scratch."""
        self.limit = limit
        if not IS_SIMULATED:
            return_freed_memory()
            xp.get_default_memory_pool().set_limit(limit)
            xp.cuda.set_allocator(self._from_pool)

    def _from_pool(self, nbytes: int) -> Any:
        pool = xp.get_default_memory_pool()
        while True:
            try:
                return pool.malloc(nbytes)
            except xp.cuda.memory.OutOfMemoryError:
                if pool.total_bytes() + nbytes + _POOL_GRAIN <= self.limit:
                    raise  # The device itself is full.
            self._evict(1)

    def reserve(self, nbytes: int) -> Reservation:
        if self.taken + nbytes > self.limit:
            self._evict(self.taken + nbytes - self.limit)
        return Reservation(self, nbytes)

    def allocate(self, count: int, itemsize: int) -> Allocation:
        reservation = self.reserve(count * itemsize)
        return Allocation(xp.empty(count, f"i{itemsize}"), reservation)

    def _evict(self, nbytes: float) -> None:
        idle = {
            key: each.allocation.reservation.nbytes
            for key, each in self._residents.items()
            if key not in self._in_use
        }
        if sum(idle.values()) < nbytes:
            raise OverLimit(f"the work exceeds device_memory_bytes, {self.limit:,}")
        for key, size in idle.items():
            if nbytes > 0:
                self._residents.pop(key, None)
                nbytes -= size
        return_freed_memory()

    def upload(self, x: Tensor) -> Allocation:
        """x is contiguous."""
        allocation = self.allocate(x.size, x.itemsize)
        self.upload_into(allocation.bits, x)
        return allocation

    def upload_into(self, bits: Array, x: Tensor) -> None:
        """Both are contiguous, and `bits` is flat."""
        if x.size:
            copy_to_device(bits, x.reshape(-1).view(bits.dtype))
        self.bytes_in += x.nbytes

    def download(self, target: Tensor, bits: Array) -> None:
        """Both are contiguous."""
        if target.size:
            copy_to_host(target.reshape(-1).view(bits.dtype), bits.reshape(-1))
        self.bytes_out += target.nbytes

    def holds(self, key: Hashable) -> bool:
        return key in self._residents

    def take(self, key: Hashable) -> Resident | None:
        """Removes the copy, so that one that a failure leaves half changed is never used."""
        return self._residents.pop(key, None)

    def keep(self, key: Hashable, owner: object, allocation: Allocation, *version: int) -> None:
        """Keeps the copy until its owner is gone, or another request needs its room."""
        watch = weakref.ref(owner, lambda _: self._residents.pop(key, None))
        self._residents[key] = Resident(allocation, watch, *version)
        self._in_use.add(key)

    def end_request(self) -> None:
        self._in_use.clear()


MEMORY = Memory()
