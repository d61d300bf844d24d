"""The Open Inference Protocol's routes. Each op and each stored pipeline is a model."""

from functools import partial
from typing import Any

from tensorwire import __version__
from tensorwire._core.errors import error, label, shown, suggestion

from ...engine.binding import PlanCall, bind, op_call
from ...engine.plan import Plan
from ...engine.program import Call
from ...ops.catalog import OPS
from ...ops.framework.declaration import Op
from ...resources.context import ExecContext
from ...runtime.runtime import Runtime
from ..http import declared, schema
from ..http.body import Body
from ..http.calls import answer_call
from ..http.exchange import Exchange, Reply
from ..http.routes import status
from ..http.routing import Handler, Router, json_reply
from . import inference
from .metadata import Metadata, op_metadata, plan_metadata

_VERSION = "1"
_ERROR = {
    "description": "What went wrong.",
    "content": {"application/json": {"schema": schema.record(error={"type": "string"})}},
}
_EXAMPLE = {
    "parameters": {"k": 2},
    "inputs": [{"name": "x", "shape": [1, 3], "datatype": "FP32", "data": [0.1, 0.7, 0.2]}],
}


def add_routes(router: Router) -> None:
    def add(route: declared.Route, handler: Handler, *described: Any, **content: Any) -> None:
        operation = schema.operation("v2", *described, **content)
        operation["responses"] |= {"4XX": _ERROR, "5XX": _ERROR}
        router.add(route, handler, operation)
        if "{name}" in route.path:
            router.add(declared.with_version(route), handler)

    name = schema.name_in_path("topk", {"type": "string"})
    body = {"application/json": {"schema": inference.SCHEMA, "example": _EXAMPLE}}
    result: schema.Json = {"application/json": {"schema": {}}, "application/octet-stream": {}}
    add(declared.V2_SERVER, _server, "v2_server", "The server's name, version and extensions.")
    add(declared.V2_LIVE, status.live, "v2_live", "Whether the process answers.")
    add(declared.V2_READY, status.ready, "v2_ready", "Whether the server is ready.")
    add(declared.V2_MODEL, _metadata, "v2_model", "A model's inputs and outputs.", name)
    add(declared.V2_MODEL_READY, _ready, "v2_model_ready", "Whether a model is ready.", name)
    add(declared.V2_INFER, _infer, "v2_infer", "Run.", name, body=body, result=result)


def _model(runtime: Runtime, exchange: Exchange, ctx: ExecContext) -> Op | Plan:
    """A pipeline comes first, so that an op added in a later release cannot take its place."""
    name, version = exchange.name, exchange.scope["path_params"].get("version", _VERSION)
    if version != _VERSION:
        raise error("not_found", f"a model has only version {_VERSION}, not {shown(version)}")
    if runtime.service.pipelines.has(name):
        exchange.request.label = "pipeline"
        return runtime.service.pipeline(name, ctx)
    if name not in OPS:
        raise error("not_found", f"there is no op or pipeline {label(name)}{suggestion(name, OPS)}")
    exchange.request.label = name
    return OPS[name]


async def _server(_: Runtime, __: Exchange) -> Reply:
    return json_reply(
        {"name": "tensorwire", "version": __version__, "extensions": ["binary_tensor_data"]}
    )


async def _ready(runtime: Runtime, exchange: Exchange) -> Reply:
    await runtime.read(exchange.request, partial(_model, runtime, exchange))
    exchange.request.label = "other"
    await status.ready(runtime, exchange)
    return json_reply({"name": exchange.name, "ready": True})


async def _metadata(runtime: Runtime, exchange: Exchange) -> Reply:
    def describe(ctx: ExecContext) -> Metadata:
        model = _model(runtime, exchange, ctx)
        exchange.request.label = "other"
        if isinstance(model, Op):
            return op_metadata(model, ctx)
        return runtime.service.tables.read(
            ctx,
            lambda snapshot: plan_metadata(model, lambda each: snapshot.column(each).value, ctx),
        )

    fields = {"name": exchange.name, "versions": [_VERSION], "platform": "tensorwire"}
    return json_reply(fields | await runtime.read(exchange.request, describe))


async def _infer(runtime: Runtime, exchange: Exchange) -> Reply:
    body = Body(exchange, typed=False)
    request = inference.Inference(exchange.name, exchange.header(inference.HEADER_LENGTH))

    def decode(ctx: ExecContext) -> Call:
        model = _model(runtime, exchange, ctx)
        exchange.request.pipeline = "" if isinstance(model, Op) else exchange.name
        arguments, contents = request.decode(body.data, ctx)
        if isinstance(model, Op):
            return bind(op_call(model, arguments), contents, ctx)
        return bind(PlanCall(model, arguments, stored=True), contents, ctx)

    return await answer_call(runtime, exchange, body, decode, request.encode)
