"""What `explain` says of each step, and what a refusal for memory says of intermediates."""

import asyncio
import json
from concurrent.futures import Future

import numpy as np
import pytest

from support.checks import assert_problem, refused
from tensorwire import AsyncClient, Pipeline, Ragged
from tensorwire_service import AsyncEmbedded
from tensorwire_service.engine import explain
from tensorwire_service.engine.bound_step import BoundStep
from tensorwire_service.engine.plan import Plan
from tensorwire_service.engine.program import Call
from tensorwire_service.resources.limits import Limits
from tensorwire_service.resources.time_slice import (
    Interruption,
    Reschedule,
    SchedulingClass,
    WouldBlock,
)
from tensorwire_service.runtime.service import Service

TABLE = np.random.default_rng(0).normal(size=(4000, 8))
INPUTS = {"table": TABLE, "history": Ragged.from_rows([[1, 2], [3]] * 4)}
SCORES_BYTES = 8 * 4000 * 8


def recommender(between=lambda p, scores: scores):
    p = Pipeline()
    table = p.input("table")
    scores = p.mean(table[p.input("history")], axis=1) @ table.T
    p.output(best=p.topk(between(p, scores), k=p.param("k", 2)).indices)
    return p, scores


def reasons_in(explanation):
    return {step["id"]: step["reason"] for step in explanation["steps"] if "reason" in step}


def test_each_step_has_its_shapes_and_what_it_was_fused_with(either, capsys):
    p, scores = recommender()
    p.sort(scores)
    explanation = either.explain(p, **INPUTS)
    gather, mean, matmul, topk = explanation["steps"]
    assert gather == {
        "id": "gather_1",
        "op": "gather",
        "outputs": {"out": {"dtype": "float64", "shape": [8, None, 8]}},
        "ms": 0,
        "bytes": 0,
        "device": "cpu",
        "fused_with": ["mean_2"],
    }
    assert (matmul["outputs"]["out"]["shape"], matmul["fused_with"]) == ([8, 4000], ["topk_4"])
    assert topk["outputs"]["indices"] == {"dtype": "int64", "shape": [8, 2]}
    assert min(mean["ms"], topk["ms"]) > 0 and mean["bytes"] >= 8 * 8 * 8
    assert (explanation["not_run"], reasons_in(explanation)) == (["sort_5"], {})

    printed = capsys.readouterr().out
    assert printed == f"{explanation}\n"
    assert "gather  float64 (8, ragged, 8)" in printed and "test_explain.py:" in printed
    assert printed.endswith("no output needs them: sort_5.\n")


def test_a_large_intermediate_has_the_reason_why_it_was_built(either):
    p, scores = recommender()
    explanation = either.explain(p, {"k": 1000}, **INPUTS)
    assert "more than 1/64 of the 4,000 columns" in reasons_in(explanation)["matmul_3"]
    assert "matmul_3 was not fused away: topk keeps" in str(explanation)
    matmul = explanation["steps"][2]
    assert matmul["fused_with"] == [] and SCORES_BYTES <= matmul["bytes"] < 3 * SCORES_BYTES

    p.output(total=p.sum(scores))
    reason = "several steps read it: topk_4, sum_5"
    assert reasons_in(either.explain(p, **INPUTS)) == {"matmul_3": reason}
    p.output(scores=scores)
    assert "it is an output" in reasons_in(either.explain(p, **INPUTS))["matmul_3"]

    p, _ = recommender(lambda p, scores: p.sort(scores)[:, ::2])
    reasons = reasons_in(either.explain(p, **INPUTS))
    assert reasons["matmul_3"] == "no fusion joins it to step sort_4 (sort)"
    assert "slice_5" not in reasons


def test_the_routes_take_what_running_takes(remote, http):
    p = Pipeline()
    p.output(parts=p.unstack(p.input("x") * p.param("by"))[0])
    remote.pipelines.put("explained", p)
    plan, inputs = p.to_dict(), {"x": [[1, 2]]}
    replies = [
        http.post("/v1/explain?by=0.5", json={"plan": plan, "inputs": inputs}),
        http.post("/v1/explain", params={"by": 0.5, "plan": json.dumps(plan)}, json=inputs),
        http.post("/v1/explain?by=0.5", files={"plan": json.dumps(plan), "x": "[[1, 2]]"}),
        http.post("/v1/pipelines/explained/explain?by=0.5", json=inputs),
    ]
    for reply in replies:
        assert reply.headers["content-type"] == "application/json"
        assert reply.json()["steps"][1]["outputs"] == {"out0": {"dtype": "float64", "shape": [2]}}
    assert len(remote.explain("explained", {"by": 2}, **inputs)["steps"]) == 2
    assert_problem(
        http.post("/v1/pipelines/explained/explain", json=inputs), 422, "invalid_attribute"
    )
    assert_problem(http.post("/v1/pipelines/absent/explain", json=inputs), 404, "not_found")


def test_it_can_be_awaited(server, tmp_path):
    async def explain(tw):
        async with tw:
            return await tw.explain(recommender()[0], {"k": 3}, **INPUTS)

    for tw in (AsyncClient(server.url), AsyncEmbedded(tmp_path)):
        assert asyncio.run(explain(tw))["steps"][-1]["outputs"]["values"]["shape"] == [8, 3]


@pytest.mark.parametrize(
    ("interruption", "seconds"),
    [
        (lambda _: Reschedule(SchedulingClass.HEAVY), 1),
        (lambda future: WouldBlock(future, is_computing=False), 1 + 1),
        (lambda future: WouldBlock(future, is_computing=True), 1 + 10 + 1),
    ],
    ids=["dropped", "waiting for an index", "sharing a scan"],
)
def test_an_interrupted_step_has_only_the_time_of_its_work(
    local, monkeypatch, interruption, seconds
):
    now, future, run = [0], Future(), BoundStep.run
    interruptions = [interruption(future)]

    def run_for_a_second(step, ctx):
        now[0] += 1
        if step.step.op.name == "sum" and interruptions:
            raise interruptions.pop()
        return run(step, ctx)

    monkeypatch.setattr(explain, "perf_counter", lambda: now[0])
    monkeypatch.setattr(BoundStep, "run", run_for_a_second)
    p, explanation, service = Pipeline(), {}, local._service
    p.output(out=p.sum(p.sort(p.input("x"))))
    call = Call(Plan(p.to_dict(), Limits()).program({}), {"x": np.ones(3)}, explanation)
    advance = service.begin(call, service.new_context())
    with pytest.raises(Interruption):
        advance()
    now[0] += 10
    future.set_result(None)
    now[0] += 100  # In the queue for a thread.
    advance()
    assert [step["ms"] for step in explanation["steps"]] == [1000, 1000 * seconds]


def test_a_refusal_for_memory_names_the_intermediate(tmp_path):
    def run(p, limit, **parameters):
        service = Service(tmp_path, 1, Limits(max_request_bytes=limit))
        program = Plan(p.to_dict(), service.limits).program(parameters)
        service.execute(Call(program, INPUTS), service.new_context())

    with refused("limit_exceeded", "float64 (8, 4000)", "intermediate matmul_3", "topk keeps"):
        run(recommender()[0], SCORES_BYTES / 2, k=100)
    p, _ = recommender(lambda p, scores: p.concat(scores, scores))
    with refused("limit_exceeded", "step concat_4", f"matmul_3 ({SCORES_BYTES:,} bytes)"):
        run(p, 2.5 * SCORES_BYTES)
