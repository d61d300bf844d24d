"""Routes that tell what the server is and how it is doing."""

import asyncio
from functools import cache, partial
from typing import Any

from tensorwire._core.errors import error

from ....ops._catalog import OPS
from ....ops._describing import summary
from .. import metrics, schema
from ..exchange import Exchange, Reply
from ..routing import Router, json_reply
from ..worker import Worker


def add_routes(router: Router, worker: Worker) -> None:
    def add(path: str, handler: Any, *described: Any, **content: Any) -> None:
        operation = schema.operation("status", *described, **content)
        router.add("GET", path, partial(handler, worker), **operation)

    add("/v1/ops", _ops, "list_ops", "Every op, with its inputs and attributes.")
    add("/v1/info", _info, "info", "The version, the devices and the limits in force.")
    add("/healthz", live, "healthz", "Whether the process answers.")
    add("/readyz", ready, "readyz", "Whether kernels are compiled and the server is not stopping.")
    add("/metrics", _metrics, "metrics", "Prometheus metrics.", result={"text/plain": {}})
    router.add("GET", "/", _to_docs)


@cache
def _summaries() -> list[dict[str, Any]]:
    return [summary(op) for op in OPS.values()]


async def _ops(_: Worker, __: Exchange) -> Reply:
    return json_reply({"ops": await asyncio.to_thread(_summaries)})


async def _info(worker: Worker, _: Exchange) -> Reply:
    settings = worker.settings
    return json_reply(
        worker.service.info() | {"workers": settings.workers, "limits": settings.limits()}
    )


async def live(_: Worker, __: Exchange) -> Reply:
    return json_reply({"live": True})


async def ready(worker: Worker, _: Exchange) -> Reply:
    if not worker.is_ready():
        state = "shutting down" if worker.is_draining else "compiling its kernels"
        raise error("not_ready", f"the server is {state}")
    return json_reply({"ready": True})


async def _metrics(worker: Worker, _: Exchange) -> Reply:
    worker.publish()
    return Reply(200, metrics.MEDIA_TYPE, [await asyncio.to_thread(worker.metrics.render)])


async def _to_docs(_: Exchange) -> Reply:
    return Reply(307, "text/plain", headers=[(b"location", b"docs")])
