"""What the runtime knows of one request."""

from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from time import perf_counter
from typing import Any

from ..resources.memory import Reservation

PHASES = ("decode", "queue", "compute", "encode")
DECODE, QUEUE, COMPUTE, ENCODE = range(len(PHASES))
# The outcome of a request whose caller left. Other outcomes are "" or an error's code.
GONE = "disconnected"


class CallerGone(Exception):
    """There is nobody to answer."""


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
        # What the metrics count this request under; one of a fixed few.
        self.label = "other"
        self.outcome = ""
        self.bytes_in = self.bytes_out = 0
        self.seconds = [0.0] * len(PHASES)
        # Where its call ran; empty unless it ran to the end.
        self.device = ""
        # Its job on a thread, which can outlast a request that is cancelled.
        self.job: Future[Any] | None = None

    def close(self) -> None:
        reservation = self.reservation
        if self.job is None:
            reservation.close()
        else:
            self.job.add_done_callback(lambda _: reservation.close())
            self.job = None
