"""Routes that tell what the server is and how it is doing."""

import asyncio
from functools import cache
from typing import Any

from tensorwire._core.errors import error

from ....ops.catalog import OPS
from ....ops.framework.reference import summary
from ....runtime.runtime import Runtime
from .. import declared, schema
from ..exchange import Exchange, Reply
from ..routing import Handler, Router, json_reply

_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"


def add_routes(router: Router) -> None:
    def add(route: declared.Route, handler: Handler, *described: Any, **content: Any) -> None:
        router.add(route, handler, schema.operation("status", *described, **content))

    add(declared.LIST_OPS, _ops, "list_ops", "Every op, with its inputs and attributes.")
    add(declared.INFO, _info, "info", "The version, the devices and the limits in force.")
    add(declared.LIVE, live, "healthz", "Whether the process answers.")
    readiness = "Whether kernels are compiled and the server is not stopping."
    add(declared.READY, ready, "readyz", readiness)
    add(declared.METRICS, _metrics, "metrics", "Prometheus metrics.", result={"text/plain": {}})
    router.add(declared.HOME, _to_docs)


@cache
def _summaries() -> list[dict[str, Any]]:
    return [summary(op) for op in OPS.values()]


async def _ops(_: Runtime, __: Exchange) -> Reply:
    return json_reply({"ops": await asyncio.to_thread(_summaries)})


async def _info(runtime: Runtime, _: Exchange) -> Reply:
    settings = runtime.settings
    return json_reply(
        runtime.service.info() | {"workers": settings.workers, "limits": settings.limits()}
    )


async def live(_: Runtime, __: Exchange) -> Reply:
    return json_reply({"live": True})


async def ready(runtime: Runtime, _: Exchange) -> Reply:
    if not runtime.lifecycle.is_ready():
        state = "shutting down" if runtime.lifecycle.is_draining else "compiling its kernels"
        raise error("not_ready", f"the server is {state}")
    return json_reply({"ready": True})


async def _metrics(runtime: Runtime, _: Exchange) -> Reply:
    runtime.publish()
    return Reply(200, _METRICS_TYPE, [await asyncio.to_thread(runtime.metrics.render)])


async def _to_docs(_: Runtime, __: Exchange) -> Reply:
    return Reply(307, "text/plain", headers=[(b"location", b"docs")])
