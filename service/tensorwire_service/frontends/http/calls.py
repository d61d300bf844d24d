"""Receives a request that computes, and hands it to the runtime."""

from collections.abc import Callable

from ...engine.program import Call
from ...formats import JSON, NPY, SAFETENSORS
from ...formats.contents import Outputs
from ...resources.context import ExecContext
from ...resources.time_slice import SchedulingClass
from ...runtime.runtime import Runtime
from .body import Body
from .exchange import Exchange, Reply
from .receiving import receive

# Parsing begins on the event loop up to the first size, and on a light thread up to the second.
_INLINE_BYTES, _LIGHT_BYTES = 1 << 16, 1 << 22
_TIMING = b"decode;dur=%.3f, queue;dur=%.3f, compute;dur=%.3f, encode;dur=%.3f"


async def answer_call(
    runtime: Runtime,
    exchange: Exchange,
    body: Body,
    decode: Callable[[ExecContext], Call],
    encode: Callable[[Outputs, ExecContext], Reply],
) -> Reply:
    body.data = await receive(runtime, exchange, is_json=body.format is JSON)

    def decode_body(ctx: ExecContext) -> Call:
        body.inflate(ctx, runtime.settings.max_body_bytes)
        if body.format is not JSON:  # Binary inputs are views of the body.
            ctx.budget.hold(len(body.data), "the body")
        return decode(ctx)

    request = exchange.request
    reply = await runtime.compute(request, decode_body, encode, _first_class(body))
    decoding, queueing, computing, encoding = request.seconds
    timing = _TIMING % (1000 * decoding, 1000 * queueing, 1000 * computing, 1000 * encoding)
    reply.headers += [(b"server-timing", timing), (b"tensorwire-device", request.device.encode())]
    return reply


def _first_class(body: Body) -> SchedulingClass:
    # These formats are viewed where they lie, so their size costs nothing.
    if len(body.data) <= _INLINE_BYTES or body.format in (NPY, SAFETENSORS):
        return SchedulingClass.INLINE
    return SchedulingClass.LIGHT if len(body.data) <= _LIGHT_BYTES else SchedulingClass.HEAVY
