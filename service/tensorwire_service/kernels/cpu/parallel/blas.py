"""Keeps BLAS on the calling thread while the pool runs products, so cores are not shared twice."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_users = 0
# For each library, the threads that it had before.
_restored: dict[Any, int] = {}


@cache
def libraries() -> Any:
    return ThreadpoolController().select(user_api="blas").lib_controllers


@contextmanager
def single_threaded() -> Iterator[None]:
    """The setting is process-wide, so it is restored for a program that embeds the service."""
    global _users
    with _lock:
        _users += 1
        if _users == 1:
            for each in libraries():
                _restored[each] = each.get_num_threads()
                each.set_num_threads(1)
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if _users == 0:
                for each, threads in _restored.items():
                    each.set_num_threads(threads)
