"""Routes that store, show and remove plans."""

import asyncio
from typing import Any

from tensorwire._core.errors import error
from tensorwire._core.info import checked_name

from ....formats import JSON
from ....resources.work import Work
from ....runtime.runtime import Runtime
from .. import declared, schema
from ..body import Body
from ..exchange import Exchange, Reply
from ..receiving import receive
from ..routing import Handler, Router, json_reply


def add_routes(router: Router) -> None:
    def add(route: declared.Route, handler: Handler, *described: Any, **content: Any) -> None:
        router.add(route, handler, schema.operation("plans", *described, **content))

    name = schema.name_in_path("best")
    body = {JSON.media_type: {"schema": schema.ref("Plan"), "example": schema.EXAMPLE_PLAN}}
    add(declared.LIST_PIPELINES, _list, "list_pipelines", "Name every stored plan.")
    add(declared.PUT_PIPELINE, _put, "put_pipeline", "Check a plan and store it.", name, body=body)
    add(declared.GET_PIPELINE, _get, "get_pipeline", "A stored plan.", name)
    add(declared.DELETE_PIPELINE, _delete, "delete_pipeline", "Remove a stored plan.", name)


async def _list(runtime: Runtime, _: Exchange) -> Reply:
    names = await asyncio.to_thread(runtime.service.pipelines.names)
    return json_reply({"pipelines": [{"name": name} for name in names]})


async def _put(runtime: Runtime, exchange: Exchange) -> Reply:
    name, body = checked_name(exchange.name, "pipeline"), Body(exchange)
    if body.is_multipart or body.format not in (None, JSON):
        raise error("unsupported_format", "a plan is stored from a JSON body")
    body.data = await receive(runtime, exchange, is_json=True)

    def job(work: Work) -> Reply:
        body.inflate(work, runtime.settings.max_body_bytes)
        document = body.document(work)
        if isinstance(document, dict) and document.keys() == {"plan"}:  # As /v1/run takes it.
            document = document["plan"]
        plan = runtime.service.put_pipeline(name, document)
        names = {"inputs": [*plan.inputs], "params": [*plan.parameters], "outputs": [*plan.outputs]}
        return json_reply({"name": name, **names})

    return await runtime.write(exchange.ticket, job)


async def _get(runtime: Runtime, exchange: Exchange) -> Reply:
    return json_reply(await asyncio.to_thread(runtime.service.pipelines.get, exchange.name))


async def _delete(runtime: Runtime, exchange: Exchange) -> Reply:
    await asyncio.to_thread(runtime.service.pipelines.delete, exchange.name)
    return Reply(204)
