"""Routes that run an op, a plan or a stored pipeline, and that explain the last two."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeAlias

from tensorwire._core.errors import about, invalid_plan
from tensorwire._core.info import checked_name

from ....engine.binding import PlanCall, UnboundCall, bind, by_name, op_call
from ....engine.prepared import CACHE
from ....engine.program import Call
from ....formats.contents import Contents, Outputs
from ....ops.catalog import OPS
from ....ops.framework.declaration import Op
from ....resources.context import ExecContext
from ....runtime.runtime import Runtime
from ....runtime.service import PLAN_TEXT_COST
from .. import declared, schema
from ..body import Body
from ..calls import answer_call
from ..exchange import Exchange, Reply, parse_query
from ..negotiation import acceptable, encoded
from ..preconditions import condition_of
from ..routing import Router, json_reply

# Reads a request into the call that it asks for, and the tensors that it brings.
Find: TypeAlias = Callable[[Body, ExecContext], tuple[UnboundCall | PlanCall, Contents]]
Answer: TypeAlias = Callable[[Runtime, Exchange, Find], Awaitable[Reply]]

_LONGEST_CACHED_QUERY = 256


def add_routes(router: Router) -> None:
    for name, op in OPS.items():
        route = declared.RUN_OP._replace(path=declared.RUN_OP.path.format(name=name), label=name)
        router.add(route, partial(_run_op, op), schema.op_operation(op))

    inputs = {"scores": [[1, 5, 3], [4, 2, 6]]}
    example = {"plan": schema.EXAMPLE_PLAN, "inputs": inputs}
    envelope = schema.record(
        plan=schema.ref("Plan"), inputs=schema.ref("Values"), params={"type": "object"}
    )
    in_query = schema.text_in(
        "query", "plan", "A short plan, as JSON, when the body has only inputs."
    )
    takes_plan = partial(
        schema.operation, "plans", body=schema.tensors(example, envelope | {"required": ["plan"]})
    )
    summary = "Run a plan. Other query parameters give its parameters, or sources for its inputs."
    operation = takes_plan("run", summary, in_query, result=schema.RESULTS)
    router.add(declared.RUN_PLAN, partial(_with_plan, _run), operation)
    summary = "Run a plan, and tell each step's shapes, time and memory in place of the outputs."
    operation = takes_plan("explain", summary, in_query, result=schema.EXPLANATION)
    router.add(declared.EXPLAIN_PLAN, partial(_with_plan, _explain), operation)

    in_path = schema.name_in_path("best")
    takes_inputs = partial(schema.operation, "plans", body=schema.tensors(inputs))
    summary = "Run a stored plan as if it were an op."
    operation = takes_inputs("run_pipeline", summary, in_path, result=schema.RESULTS)
    router.add(declared.RUN_PIPELINE, partial(_with_stored, _run), operation)
    summary = "Run a stored plan, and tell each step's shapes, time and memory."
    operation = takes_inputs("explain_pipeline", summary, in_path, result=schema.EXPLANATION)
    router.add(declared.EXPLAIN_PIPELINE, partial(_with_stored, _explain), operation)


async def _run(runtime: Runtime, exchange: Exchange, find: Find) -> Reply:
    body, accept = Body(exchange), exchange.header(b"accept")
    acceptable(accept, body.format)

    def decode(ctx: ExecContext) -> Call:
        return bind(*find(body, ctx), ctx)

    def encode(outputs: Outputs, ctx: ExecContext) -> Reply:
        return encoded(outputs, acceptable(accept, body.format if body.data else None), ctx)

    return await answer_call(runtime, exchange, body, decode, encode)


async def _explain(runtime: Runtime, exchange: Exchange, find: Find) -> Reply:
    body = Body(exchange)
    explanation: dict[str, Any] = {}

    def decode(ctx: ExecContext) -> Call:
        return bind(*find(body, ctx), ctx)._replace(explanation=explanation)

    return await answer_call(runtime, exchange, body, decode, lambda *_: json_reply(explanation))


def _op_call(op: Op, query: bytes) -> UnboundCall:
    with about(op.name):
        arguments = by_name(op.attributes.with_lists_joined(parse_query(query)))
    call = op_call(op, arguments)
    if len(query) <= _LONGEST_CACHED_QUERY:
        CACHE.keep((op, query), call)
    return call


async def _run_op(op: Op, runtime: Runtime, exchange: Exchange) -> Reply:
    query: bytes = exchange.scope["query_string"]
    call = CACHE.get((op, query)) or _op_call(op, query)

    def find(body: Body, ctx: ExecContext) -> tuple[UnboundCall, Contents]:
        ctx.time_slice.spend(len(query) * PLAN_TEXT_COST)
        with about(op.name):
            return call, body.contents(ctx)

    return await _run(runtime, exchange, find)


async def _with_plan(answer: Answer, runtime: Runtime, exchange: Exchange) -> Reply:
    query = exchange.query
    texts = [text for name, text in query if name == "plan"]
    if len(texts) > 1:
        raise invalid_plan("plan is given twice")

    def find(body: Body, ctx: ExecContext) -> tuple[PlanCall, Contents]:
        ctx.time_slice.spend(
            sum(len(text) for name, text in query if name != "plan") * PLAN_TEXT_COST
        )
        if texts:
            plan, contents = runtime.service.plan_in_text(texts[0], ctx), body.contents(ctx)
        else:
            document, contents = body.plan_and_contents(ctx)
            plan = runtime.service.plan_in_document(document, ctx)
        others = by_name(pair for pair in query if pair[0] != "plan")
        return PlanCall(plan, others, stored=False), contents

    return await answer(runtime, exchange, find)


async def _with_stored(answer: Answer, runtime: Runtime, exchange: Exchange) -> Reply:
    name = checked_name(exchange.name, "pipeline")

    def find(body: Body, ctx: ExecContext) -> tuple[PlanCall, Contents]:
        plan = runtime.service.pipeline(name, ctx, condition_of(exchange))
        exchange.request.pipeline = name
        ctx.time_slice.spend(len(exchange.scope["query_string"]) * PLAN_TEXT_COST)
        return PlanCall(plan, by_name(exchange.query), stored=True), body.contents(ctx)

    return await answer(runtime, exchange, find)
