"""Routes that run an op, a plan or a stored pipeline."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

from tensorwire._core.errors import about, invalid_plan
from tensorwire._core.info import checked_name

from ....engine.binding import UnboundCall, bind, op_call, plan_call
from ....engine.plan import Plan, plan_from
from ....engine.program import Program
from ....formats.contents import Contents, Outputs
from ....ops._catalog import OPS
from ....ops._declaration import Op
from ....resources.lane import Weight
from ....resources.work import Work
from .. import schema
from ..body import Body
from ..computing import compute
from ..exchange import Exchange, Reply, parse_query
from ..negotiation import acceptable, encoded
from ..routing import Router
from ..worker import Worker

_LONGEST_CACHED_QUERY = 256
# What checking one character of a query or a plan costs, in the units of `Work.spend`.
_TEXT_COST = 256


def add_routes(router: Router, worker: Worker) -> None:
    for name, op in OPS.items():
        handler = partial(_run_op, worker, op)
        router.add("POST", f"/v1/ops/{name}", handler, name, **schema.op_operation(op))

    example = {"plan": schema.EXAMPLE_PLAN, "inputs": {"scores": [[1, 5, 3], [4, 2, 6]]}}
    envelope = schema.record(plan=schema.ref("Plan"), inputs=schema.ref("Values"))
    operation = schema.operation(
        "plans",
        "run",
        "Run a plan. Other query parameters give its parameters, or sources for its inputs.",
        schema.text_in("query", "plan", "A short plan, as JSON, when the body has only inputs."),
        body=schema.tensors(example, envelope | {"required": ["plan"]}),
        result=schema.RESULTS,
    )
    router.add("POST", "/v1/run", partial(_run_plan, worker), "run", **operation)

    operation = schema.operation(
        "plans",
        "run_pipeline",
        "Run a stored plan as if it were an op.",
        schema.name_in_path("best"),
        body=schema.tensors(example["inputs"]),  # type: ignore[arg-type]
        result=schema.RESULTS,
    )
    router.add(
        "POST", "/v1/pipelines/{name}", partial(_run_stored, worker), "pipeline", **operation
    )


async def _run(
    worker: Worker, exchange: Exchange, find: Callable[[Body, Work], tuple[UnboundCall, Contents]]
) -> Reply:
    body, accept = Body(exchange), exchange.header(b"accept")
    acceptable(accept, body.format)

    def decode(work: Work) -> tuple[Program, dict[str, Any]]:
        call, contents = find(body, work)
        return call.program, bind(call, contents, work)

    def encode(outputs: Outputs, work: Work) -> Reply:
        return encoded(outputs, acceptable(accept, body.format if body.data else None), work)

    return await compute(worker, exchange, body, decode, encode)


@lru_cache(maxsize=1024)
def _cached_call(op: Op, query: bytes) -> UnboundCall:
    return op_call(op, parse_query(query))


async def _run_op(worker: Worker, op: Op, exchange: Exchange) -> Reply:
    query: bytes = exchange.scope["query_string"]
    is_short = len(query) <= _LONGEST_CACHED_QUERY
    call = _cached_call(op, query) if is_short else op_call(op, exchange.query)

    def find(body: Body, work: Work) -> tuple[UnboundCall, Contents]:
        work.lane.spend(len(query) * _TEXT_COST)
        with about(op.name):
            return call, body.contents(work)

    return await _run(worker, exchange, find)


async def _run_plan(worker: Worker, exchange: Exchange) -> Reply:
    query = exchange.query
    texts = [text for name, text in query if name == "plan"]
    if len(texts) > 1:
        raise invalid_plan("plan is given twice")

    def find(body: Body, work: Work) -> tuple[UnboundCall, Contents]:
        work.lane.spend(len(exchange.scope["query_string"]) * _TEXT_COST)
        if texts:
            plan, contents = plan_from(texts[0], work.limits), body.contents(work)
        else:
            work.lane.spend(len(body.data) * _TEXT_COST)
            document, contents = body.plan_and_contents(work)
            plan = Plan(document, work.limits)
        others = [pair for pair in query if pair[0] != "plan"]
        return plan_call(plan, others, stored=False), contents

    return await _run(worker, exchange, find)


async def _run_stored(worker: Worker, exchange: Exchange) -> Reply:
    name = checked_name(exchange.name, "pipeline")

    def find(body: Body, work: Work) -> tuple[UnboundCall, Contents]:
        work.lane.require(Weight.LIGHT)
        call = plan_call(worker.service.pipeline(name), exchange.query, stored=True)
        return call, body.contents(work)

    return await _run(worker, exchange, find)
