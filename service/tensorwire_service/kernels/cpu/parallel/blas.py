"""Keeps BLAS on the calling thread while the pool runs products, so cores are not shared twice."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_users = 0
_limiter: Any = None


@cache
def libraries() -> Any:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def single_threaded() -> Iterator[None]:
    """The setting is process-wide, so it is restored for a program that embeds the service."""
    global _users, _limiter
    with _lock:
        _users += 1
        if _users == 1:
            _limiter = libraries().limit(limits=1)
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if _users == 0:
                _limiter.restore_original_limits()
