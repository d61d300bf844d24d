"""A round trip is written once, as a generator that yields wherever it would have to wait.

The blocking transport and the asyncio one differ only in how they carry out those steps.
"""

import select
from collections.abc import Callable, Generator
from socket import socket
from typing import Any, NamedTuple, TypeAlias, TypeVar

T = TypeVar("T")


class Wait(NamedTuple):
    """A step that waits for a socket. Its answer is whether the socket became ready in time."""

    socket: socket
    to_read: bool
    to_write: bool
    seconds: float | None


# This step may block, as reading a file does. Its answer is its result.
Blocking: TypeAlias = Callable[[], Any]
# The step None only lets an event loop's other tasks run during a long transfer.
Steps: TypeAlias = Generator[Wait | Blocking | None, Any, T]


def block_until_ready(wait: Wait) -> bool:
    if hasattr(select, "poll"):  # Where there is poll, select fails on descriptors above 1,023.
        poller = select.poll()
        poller.register(wait.socket, select.POLLIN * wait.to_read | select.POLLOUT * wait.to_write)
        return bool(poller.poll(None if wait.seconds is None else 1000 * wait.seconds))
    # Windows reports a refused connection in the third list alone.
    watched = [wait.socket]
    return any(
        select.select(watched * wait.to_read, watched * wait.to_write, watched, wait.seconds)
    )
