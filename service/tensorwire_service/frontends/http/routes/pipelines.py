"""Routes that store, show and remove plans."""

import asyncio
from typing import Any

from tensorwire._core.errors import error
from tensorwire._core.info import checked_name

from ....formats import JSON, json_documents
from ....resources.context import ExecContext
from ....runtime.runtime import Runtime
from ....store.pipelines import plan_in, version_of
from .. import declared, schema
from ..body import Body
from ..exchange import Exchange, Reply
from ..preconditions import (
    HEADERS,
    NO_VERSION,
    condition_of,
    if_modified,
    refuse_partial_put,
    with_version,
)
from ..receiving import receive
from ..routing import Handler, Router, json_reply


def add_routes(router: Router) -> None:
    def add(route: declared.Route, handler: Handler, *described: Any, **content: Any) -> None:
        router.add(route, handler, schema.operation("plans", *described, **content))

    name = schema.name_in_path("best")
    body = {JSON.media_type: {"schema": schema.ref("Plan"), "example": schema.EXAMPLE_PLAN}}
    add(declared.LIST_PIPELINES, _list, "list_pipelines", "Name every stored plan.")
    summary = "Check a plan and store it."
    add(declared.PUT_PIPELINE, _put, "put_pipeline", summary, name, *HEADERS, body=body)
    add(declared.GET_PIPELINE, _get, "get_pipeline", "A stored plan.", name, *HEADERS)
    summary = "Remove a stored plan."
    add(declared.DELETE_PIPELINE, _delete, "delete_pipeline", summary, name, *HEADERS)


async def _list(runtime: Runtime, exchange: Exchange) -> Reply:
    def reply() -> Reply:
        return json_reply({"pipelines": [{"name": n} for n in runtime.service.pipelines.names()]})

    return await asyncio.to_thread(if_modified, exchange, "the list", NO_VERSION, reply)


async def _put(runtime: Runtime, exchange: Exchange) -> Reply:
    name, body = checked_name(exchange.name, "pipeline"), Body(exchange)
    if body.is_multipart or body.format not in (None, JSON):
        raise error("unsupported_format", "a plan is stored from a JSON body")
    refuse_partial_put(exchange)
    condition = condition_of(exchange)
    await asyncio.to_thread(runtime.service.pipelines.check, name, condition)
    body.data = await receive(runtime, exchange, is_json=True)

    def job(ctx: ExecContext) -> Reply:
        body.inflate(ctx, runtime.settings.max_body_bytes)
        document = body.document(ctx)
        if isinstance(document, dict) and document.keys() == {"plan"}:
            # /v1/run takes this form too.
            document = document["plan"]
        plan, version = runtime.service.put_pipeline(name, document, condition)
        names = {"inputs": [*plan.inputs], "params": [*plan.parameters], "outputs": [*plan.outputs]}
        return with_version(json_reply({"name": name, **names}), version)

    return await runtime.write(exchange.request, f"pipeline {name}", job)


async def _get(runtime: Runtime, exchange: Exchange) -> Reply:
    def job(name: str) -> Reply:
        text = runtime.service.pipelines.text(name)

        def reply() -> Reply:
            return Reply(200, JSON.media_type, [json_documents.dumps(plan_in(name, text))])

        return if_modified(exchange, f"pipeline {name}", version_of(text), reply)

    return await asyncio.to_thread(job, exchange.name)


async def _delete(runtime: Runtime, exchange: Exchange) -> Reply:
    await asyncio.to_thread(runtime.service.pipelines.delete, exchange.name, condition_of(exchange))
    return Reply(204)
