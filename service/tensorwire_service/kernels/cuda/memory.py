"""The device's memory: a limit, and the tables that stay resident under it."""

import weakref
from collections import OrderedDict
from math import inf
from typing import NamedTuple

from tensorwire._core.dtypes import Tensor

from .runtime import Array, copy_to_device, copy_to_host, return_freed_memory, xp


class OverLimit(Exception):
    """The work does not fit, even with every other table evicted. The device is unharmed."""


class Lease:
    """Shared by all the views of one allocation, whose bytes count for as long as it lives."""

    def __init__(self, memory: "Memory", nbytes: int) -> None:
        self._memory, self.nbytes = memory, nbytes
        memory.taken += nbytes

    def __del__(self) -> None:
        self._memory.taken -= self.nbytes


class Allocation(NamedTuple):
    # Flat signed integers. CuPy flushes subnormal floats to zero, so it is shown only bits.
    bits: Array
    lease: Lease


class Memory:
    def __init__(self) -> None:
        self.limit = inf
        self.taken = self.bytes_in = self.bytes_out = 0
        # By the id of the array on the host, least recently used first.
        self._residents: OrderedDict[int, tuple[Allocation, weakref.ref[Tensor]]] = OrderedDict()
        self._in_use: set[int] = set()

    def allocate(self, count: int, itemsize: int) -> Allocation:
        nbytes = count * itemsize
        if self.taken + nbytes > self.limit:
            self._evict(self.taken + nbytes - self.limit)
        return Allocation(xp.empty(count, f"i{itemsize}"), Lease(self, nbytes))

    def _evict(self, nbytes: float) -> None:
        idle = {k: v[0].lease.nbytes for k, v in self._residents.items() if k not in self._in_use}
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
        if x.size:
            copy_to_device(allocation.bits, x.reshape(-1).view(allocation.bits.dtype))
        self.bytes_in += x.nbytes
        return allocation

    def download(self, target: Tensor, bits: Array) -> None:
        """Both are contiguous."""
        if target.size:
            copy_to_host(target.reshape(-1).view(bits.dtype), bits.reshape(-1))
        self.bytes_out += target.nbytes

    def resident(self, x: Tensor) -> Allocation:
        """A copy of an array that never changes, kept until that is gone or its room is needed."""
        key = id(x)
        if key not in self._residents:
            watch = weakref.ref(x, lambda _: self._residents.pop(key, None))
            self._residents[key] = self.upload(x), watch
        self._residents.move_to_end(key)
        self._in_use.add(key)
        return self._residents[key][0]

    def end_request(self) -> None:
        self._in_use.clear()


MEMORY = Memory()
