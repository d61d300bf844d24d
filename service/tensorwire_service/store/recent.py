"""What the store keeps open between requests, and the lock of all its bookkeeping."""

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

# Never held across a wait or a read of the disk. A fork waits for it.
BOOKKEEPING = threading.RLock()
if hasattr(os, "register_at_fork"):
    # A forked child has only the thread that forked, which is the one that holds the lock.
    os.register_at_fork(
        before=BOOKKEEPING.acquire,
        after_in_parent=BOOKKEEPING.release,
        after_in_child=BOOKKEEPING.release,
    )


class Recent(Generic[K, V]):
    """The values used last, up to a total weight. The very last is kept whatever it weighs."""

    def __init__(self, capacity: int, weigh: Callable[[V], int] = lambda _: 1) -> None:
        self._capacity = capacity
        self._weigh = weigh
        self._weight = 0
        self._values: OrderedDict[K, V] = OrderedDict()

    def get(self, key: K) -> V | None:
        with BOOKKEEPING:
            if key in self._values:
                self._values.move_to_end(key)
            return self._values.get(key)

    def __iter__(self) -> Iterator[K]:
        with BOOKKEEPING:
            return iter(list(self._values))

    def put(self, key: K, value: V) -> None:
        with BOOKKEEPING:
            dropped = [self.pop(key)]
            self._values[key] = value
            self._weight += self._weigh(value)
            while self._weight > self._capacity and len(self._values) > 1:
                dropped.append(self.pop(next(iter(self._values))))
        del dropped  # Unmapping takes time, so it happens outside the lock.

    def pop(self, key: K) -> V | None:
        with BOOKKEEPING:
            value = self._values.pop(key, None)
            if value is not None:
                self._weight -= self._weigh(value)
            return value
