"""What the runtime knows of one request."""

from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from time import perf_counter
from typing import Any

from ..resources.memory import Reservation

PHASES = ("decode", "queue", "compute", "encode")
DECODE, QUEUE, COMPUTE, ENCODE = range(len(PHASES))
# This is the outcome of a request whose caller left. The others are "" or an error's code.
GONE = "disconnected"


class CallerGone(Exception):
    """The caller has disconnected, so no reply can be sent."""


class RequestContext:
    def __init__(
        self,
        reservation: Reservation,
        until_gone: Callable[[], Awaitable[object]],
        is_counted: bool,
    ) -> None:
        """`until_gone` returns when the caller leaves. It is awaited only after the body."""
        self.started = perf_counter()
        self.reservation = reservation
        self.is_counted = is_counted
        self.until_gone = until_gone
        # The metrics count the request under this label, which is one of a fixed few.
        self.label = "other"
        # This names the stored pipeline that it runs, once that is known to exist.
        self.pipeline = ""
        self.outcome = ""
        self.bytes_in = self.bytes_out = 0
        self.seconds = [0.0] * len(PHASES)
        # This names the device that ran the call. It is empty unless the call finished.
        self.device = ""
        # A job on a thread can outlast a cancelled request, and keeps the reservation meanwhile.
        self.job: Future[Any] | None = None

    def close(self) -> None:
        reservation = self.reservation
        if self.job is None:
            reservation.close()
        else:
            self.job.add_done_callback(lambda _: reservation.close())
            self.job = None
