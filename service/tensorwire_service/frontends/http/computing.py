"""The one path of a request that computes: receive, decode, execute, encode."""

from collections.abc import Callable, Mapping
from time import perf_counter
from typing import Any

from ...engine.program import Program
from ...formats import JSON, NPY, SAFETENSORS
from ...formats.contents import Outputs
from ...resources.work import Work
from .body import Body
from .exchange import Exchange, Reply
from .receiving import LIGHT_BYTES, receive
from .worker import Worker

# These formats are viewed where they lie, so their size costs the event loop nothing.
_LIGHT_VIEW_BYTES = 4 << 20
_TIMING = b"decode;dur=%.3f, queue;dur=%.3f, compute;dur=%.3f, encode;dur=%.3f"


async def receive_body(worker: Worker, exchange: Exchange, body: Body, is_json: bool) -> None:
    settings = worker.settings
    if is_json and settings.max_json_bytes < settings.max_body_bytes:
        limit = (settings.max_json_bytes, "max_json_bytes")
    else:
        limit = (settings.max_body_bytes, "max_body_bytes")
    body.data = await receive(exchange, worker.admission, *limit)


async def compute(
    worker: Worker,
    exchange: Exchange,
    body: Body,
    decode: Callable[[Work], tuple[Program, Mapping[str, Any]]],
    encode: Callable[[Outputs, Work], Reply],
) -> Reply:
    await receive_body(worker, exchange, body, body.format is JSON)

    def job(work: Work) -> Reply:
        started = perf_counter()
        body.inflate(work, worker.settings.max_body_bytes)
        if body.format is not JSON:  # Binary inputs are views of the body.
            work.lane.allowance += len(body.data)
            work.budget.reserve(len(body.data), "the body")
        program, inputs = decode(work)
        decoded = perf_counter()
        outputs = worker.service.execute(program, inputs, work)
        computed = perf_counter()
        reply = encode(outputs, work)
        encoding = perf_counter() - computed
        exchange.seconds = (decoded - started, exchange.queued, computed - decoded, encoding)
        timing = _TIMING % tuple([1000 * each for each in exchange.seconds])
        reply.headers += [(b"server-timing", timing), (b"tensorwire-device", work.device.encode())]
        return reply

    longest = _LIGHT_VIEW_BYTES if body.format in (NPY, SAFETENSORS) else LIGHT_BYTES
    is_light = worker.is_warm and len(body.data) <= longest
    return await worker.admission.compute(exchange, job, light=is_light)
