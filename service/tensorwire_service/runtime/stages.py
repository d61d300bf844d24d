"""A call's three stages. Each may run on another thread, with waits between them."""

from collections.abc import Callable
from time import perf_counter
from typing import Generic, TypeVar

import numpy as np

from tensorwire._core.values import Value

from ..engine.program import Call
from ..kernels.drivers import contiguous
from ..resources.context import Work
from ..resources.time_slice import INLINE_COST
from .request_context import COMPUTE, DECODE, ENCODE, Ticket
from .service import Service

T = TypeVar("T")


class Stages(Generic[T]):
    def __init__(
        self,
        service: Service,
        ticket: Ticket,
        decode: Callable[[Work], Call],
        encode: Callable[[dict[str, Value], Work], T],
    ) -> None:
        self._service = service
        self._ticket = ticket
        self._decode, self._encode = decode, encode
        self._call: Call | None = None
        self._execute: Callable[[], dict[str, Value]] | None = None
        self._outputs: dict[str, Value] | None = None
        self._held_before_encoding = 0

    def advance(self, work: Work) -> T:
        """Go as far as the lane allows. An interrupted stage has freed what it had reserved."""
        seconds, phase, since = self._ticket.seconds, DECODE, perf_counter()
        try:
            if self._call is None:
                work.budget.held = 0
                self._call = self._decode(work)
            if self._outputs is None:
                seconds[phase] += (now := perf_counter()) - since
                phase, since = COMPUTE, now
                self._execute = self._execute or self._service.begin(self._call, work)
                self._outputs = self._execute()
                self._held_before_encoding = work.budget.held
            seconds[phase] += (now := perf_counter()) - since
            phase, since = ENCODE, now
            work.budget.held = self._held_before_encoding
            reply = self._encode(_in_c_order(self._outputs, work), work)
            self._ticket.device = work.device
            return reply
        finally:
            seconds[phase] += perf_counter() - since


def _in_c_order(outputs: dict[str, Value], work: Work) -> dict[str, Value]:
    """A format would copy a large view too, but on one thread, and slowly if it is transposed."""
    ordered = dict(outputs)
    for name, value in outputs.items():
        if type(value) is np.ndarray and value.nbytes > INLINE_COST:
            ordered[name] = contiguous(work, value)
    return ordered
