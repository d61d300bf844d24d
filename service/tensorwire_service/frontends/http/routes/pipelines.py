"""Routes that store, show and remove plans."""

import asyncio
from functools import partial
from typing import Any

from tensorwire._core.errors import error
from tensorwire._core.info import checked_name

from ....formats import JSON
from ....resources.work import Work
from .. import schema
from ..body import Body
from ..computing import receive_body
from ..exchange import Exchange, Reply
from ..routing import Router, json_reply
from ..worker import Worker


def add_routes(router: Router, worker: Worker) -> None:
    def add(method: str, path: str, handler: Any, *described: Any, **content: Any) -> None:
        operation = schema.operation("plans", *described, **content)
        router.add(
            method, f"/v1/pipelines{path}", partial(handler, worker), "pipelines", **operation
        )

    name = schema.name_in_path("best")
    body = {JSON.media_type: {"schema": schema.ref("Plan"), "example": schema.EXAMPLE_PLAN}}
    add("GET", "", _list, "list_pipelines", "Name every stored plan.")
    add("PUT", "/{name}", _put, "put_pipeline", "Check a plan and store it.", name, body=body)
    add("GET", "/{name}", _get, "get_pipeline", "A stored plan.", name)
    add("DELETE", "/{name}", _delete, "delete_pipeline", "Remove a stored plan.", name)


async def _list(worker: Worker, _: Exchange) -> Reply:
    names = await asyncio.to_thread(worker.service.pipelines.names)
    return json_reply({"pipelines": [{"name": name} for name in names]})


async def _put(worker: Worker, exchange: Exchange) -> Reply:
    name, body = checked_name(exchange.name, "pipeline"), Body(exchange)
    if body.is_multipart or body.format not in (None, JSON):
        raise error("unsupported_format", "a plan is stored from a JSON body")
    await receive_body(worker, exchange, body, is_json=True)

    def job(work: Work) -> Reply:
        body.inflate(work, worker.settings.max_body_bytes)
        document = body.document(work)
        if isinstance(document, dict) and document.keys() == {"plan"}:  # As /v1/run takes it.
            document = document["plan"]
        plan = worker.service.put_pipeline(name, document)
        names = {"inputs": [*plan.inputs], "params": [*plan.parameters], "outputs": [*plan.outputs]}
        return json_reply({"name": name, **names})

    return await worker.admission.write(exchange, job)


async def _get(worker: Worker, exchange: Exchange) -> Reply:
    return json_reply(await asyncio.to_thread(worker.service.pipelines.get, exchange.name))


async def _delete(worker: Worker, exchange: Exchange) -> Reply:
    await asyncio.to_thread(worker.service.pipelines.delete, exchange.name)
    return Reply(204)
