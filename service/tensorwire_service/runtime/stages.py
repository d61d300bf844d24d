"""A call's three stages. Each may run on another thread, with waits between them."""

from collections.abc import Callable
from time import perf_counter
from typing import Generic, TypeVar

import numpy as np

from tensorwire._core.values import Value

from ..engine.program import Call
from ..kernels.drivers import contiguous
from ..resources.context import ExecContext
from ..resources.time_slice import INLINE_COST
from .request_context import COMPUTE, DECODE, ENCODE, RequestContext
from .service import Service

T = TypeVar("T")


class Stages(Generic[T]):
    def __init__(
        self,
        service: Service,
        request: RequestContext,
        decode: Callable[[ExecContext], Call],
        encode: Callable[[dict[str, Value], ExecContext], T],
    ) -> None:
        self._service = service
        self._request = request
        self._decode, self._encode = decode, encode
        self._call: Call | None = None
        self._execute: Callable[[], dict[str, Value]] | None = None
        self._outputs: dict[str, Value] | None = None
        self._held_before_encoding = 0

    def advance(self, ctx: ExecContext) -> T:
        """Runs as far as the time slice allows. An interrupted stage has freed its memory."""
        seconds, phase, since = self._request.seconds, DECODE, perf_counter()
        try:
            if self._call is None:
                ctx.budget.held = 0
                self._call = self._decode(ctx)
            if self._outputs is None:
                seconds[phase] += (now := perf_counter()) - since
                phase, since = COMPUTE, now
                self._execute = self._execute or self._service.begin(self._call, ctx)
                self._outputs = self._execute()
                self._held_before_encoding = ctx.budget.held
            seconds[phase] += (now := perf_counter()) - since
            phase, since = ENCODE, now
            ctx.budget.held = self._held_before_encoding
            reply = self._encode(_in_c_order(self._outputs, ctx), ctx)
            self._request.device = ctx.device
            return reply
        finally:
            seconds[phase] += perf_counter() - since


def _in_c_order(outputs: dict[str, Value], ctx: ExecContext) -> dict[str, Value]:
    """A format would copy a large view too, but on one thread, and slowly if it is transposed."""
    ordered = dict(outputs)
    for name, value in outputs.items():
        if type(value) is np.ndarray and value.nbytes > INLINE_COST:
            ordered[name] = contiguous(ctx, value)
    return ordered
