"""The application in this process, where a test can hold its threads and its compiler."""

import asyncio
import gc
import sys
import threading
import tracemalloc
from contextlib import asynccontextmanager, contextmanager
from functools import partial

import httpx
import numpy as np
import pytest

from support.checks import assert_problem, npy_bytes, refused
from support.servers import eventually
from tensorwire import Pipeline, column
from tensorwire_service.frontends.server.app import create_app
from tensorwire_service.kernels.cpu import jit
from tensorwire_service.kernels.cpu.reduction import running
from tensorwire_service.kernels.cpu.search import passes
from tensorwire_service.resources.memory import MemoryPool, Reservation
from tensorwire_service.resources.pool import Pool
from tensorwire_service.resources.time_slice import SchedulingClass
from tensorwire_service.runtime.settings import Settings

PATIENCE = 120


@asynccontextmanager
async def served(folder, **settings):
    app = create_app(Settings(data_dir=folder, threads=2, device="cpu", **settings))
    app.state.runtime.lifecycle.is_warm = True
    transport = httpx.ASGITransport(app)
    async with asyncio.timeout(PATIENCE), httpx.AsyncClient(transport=transport) as http:
        http.base_url = "http://127.0.0.1"
        yield app.state.runtime, http


async def until(condition):
    while not condition():
        await asyncio.sleep(0.005)


@contextmanager
def gate():
    opened = threading.Event()
    try:
        yield opened
    finally:
        opened.set()


async def heavy_request(runtime, job):
    request = runtime.open(asyncio.Event().wait, is_counted=True)
    try:
        return await runtime.scheduler.run(request, job, SchedulingClass.HEAVY)
    finally:
        runtime.close(request)


def test_a_closed_reservation_cannot_grow():
    reservation = Reservation(memory_pool := MemoryPool(100))
    reservation.cover(10)
    reservation.close()
    with refused("overloaded"):
        reservation.cover(20)
    assert memory_pool.taken == 0


def test_a_cancelled_request_gives_back_what_its_job_takes_later(tmp_path):
    async def scenario():
        async with served(tmp_path, max_memory_bytes=64 << 20) as (runtime, _):
            with gate() as may_go_on:
                told = []

                def job(ctx):
                    ctx.budget.reserve(10 << 20)
                    may_go_on.wait()
                    ctx.budget.reserve(20 << 20)
                    told.append(ctx.deadline.is_abandoned)

                request = asyncio.create_task(heavy_request(runtime, job))
                await until(lambda: runtime.memory_pool.taken)
                request.cancel()
                await asyncio.wait([request])
                assert runtime.memory_pool.taken == 10 << 20  # The job still has it.
            await until(lambda: told and not runtime.memory_pool.taken)
            assert told == [True]

    asyncio.run(scenario())


def one_row():
    p = Pipeline()
    place = p.lookup(column("items", "id"), p.input("ids"))
    p.output(row=p.gather(column("items", "vector"), place))
    return p.to_dict()


async def store_items(http):
    items = {"id": np.arange(400_000) * 3, "vector": np.arange(3_200_000).reshape(-1, 8)}
    files = {name: npy_bytes(array) for name, array in items.items()}
    assert (await http.put("/v1/tables/items", files=files)).is_success
    assert (await http.put("/v1/pipelines/row", json=one_row())).is_success
    await assert_light_calls_answer(http)


async def assert_light_calls_answer(http):
    row = list(range(16, 24))
    reply = await http.post("/v1/pipelines/row", json={"ids": [6]})
    assert reply.json()["row"]["data"] == row
    reply = await http.post("/v1/ops/gather?x=@items.vector&indices=[2]")
    assert reply.json()["out"]["data"] == row
    ids = {"name": "ids", "shape": [1], "datatype": "INT64", "data": [6]}
    reply = await http.post("/v2/models/row/infer", json={"inputs": [ids]})
    assert reply.json()["outputs"][0]["data"] == row


def test_light_work_passes_heavy_work_that_has_every_thread_and_byte(tmp_path):
    async def scenario():
        async with served(tmp_path, max_queue=1, max_memory_bytes=128 << 20) as (runtime, http):
            await store_items(http)
            with gate() as may_end:

                def job(ctx):
                    ctx.budget.reserve(64 << 20)
                    may_end.wait()

                held = [asyncio.create_task(heavy_request(runtime, job)) for _ in range(2)]
                held.append(asyncio.create_task(heavy_request(runtime, lambda _: None)))
                await until(lambda: runtime.memory_pool.taken == 128 << 20)
                await assert_light_calls_answer(http)
                reply = await http.post("/v1/ops/sum?x=@items.vector")
                assert_problem(reply, 429, "overloaded", "max_queue")
            await asyncio.gather(*held)

    asyncio.run(scenario())


def test_compiling_holds_no_thread_and_does_not_count_as_computing(tmp_path, monkeypatch):
    async def scenario():
        async with served(tmp_path, compute_timeout=1) as (runtime, http):
            await store_items(http)
            with gate() as may_compile:
                compile_now = jit.Kernel.compile
                monkeypatch.setattr(
                    jit.Kernel, "compile", lambda *given: may_compile.wait() and compile_now(*given)
                )
                monkeypatch.setattr(running._reduce, "_compiled", {})
                bodies = [npy_bytes(np.arange(size)) for size in (3, 3, 3, 3, 3_000_000, 3_000_000)]
                calls = [http.post("/v1/ops/argmax", content=body) for body in bodies]
                first_calls = asyncio.gather(*calls)
                await until(lambda: runtime.scheduler._blocked.depth == len(bodies) - 2)
                await assert_light_calls_answer(http)
                await asyncio.sleep(1.1)
            assert [reply.status_code for reply in await first_calls] == [200] * len(bodies)

    asyncio.run(scenario())


@pytest.mark.parametrize(("kept", "hand_overs"), [(20_000, 4), (20, 2)], ids=["shared", "narrow"])
def test_a_search_goes_down_and_comes_back_once(tmp_path, monkeypatch, kept, hand_overs):
    table, ids = np.random.default_rng(0).random((20_000, 32), np.float32), column("items", "id")
    p, moves, submit, scan = Pipeline(), [], Pool.submit, passes.scan
    best = p.search(p.input("q"), column("items", "v"), ids < kept, k=1, metric="cosine")
    p.output(id=ids[best.indices])

    def counted(function):
        return lambda *given, **options: moves.append(function) or function(*given, **options)

    async def scenario():
        async with served(tmp_path) as (runtime, http):
            files = {"id": npy_bytes(np.arange(len(table))), "v": npy_bytes(table)}
            assert (await http.put("/v1/tables/items", files=files)).is_success
            assert (await http.put("/v1/pipelines/best", json=p.to_dict())).is_success
            search = partial(http.post, "/v1/pipelines/best", json={"q": table[7].tolist()})
            for _ in range(2):  # These compile the kernels and build the index.
                await search()
                await asyncio.to_thread(runtime.service.tables.wait_for_indexes)

            def slow_scan(*given):
                eventually(lambda: hand_overs == 2 or runtime.scheduler._blocked._members)
                scan(*given)

            loop = asyncio.get_running_loop()
            with monkeypatch.context() as patch:
                patch.setattr(passes, "scan", slow_scan)
                patch.setattr(Pool, "submit", counted(submit))
                patch.setattr(loop, "call_soon_threadsafe", counted(loop.call_soon_threadsafe))
                assert (await search()).json()["id"]["data"] == [7]

    asyncio.run(scenario())
    assert len(moves) == hand_overs


@pytest.mark.parametrize(("size", "on_loop"), [(10, True), (3_000_000, False)])
def test_a_plan_moves_to_a_thread_without_repeating_its_earlier_steps(tmp_path, size, on_loop):
    p = Pipeline()
    p.output(out=p.sum(p.unpack(p.expand_dims(p.sort(p.input("x")), 0), length=size).data))

    async def scenario():
        async with served(tmp_path) as (_, http):
            body = {"plan": p.to_dict(), "inputs": {"x": [1, 2]}}
            await http.post("/v1/run", json=body)  # It compiles.
            calls = []

            def note(frame, event, _):
                if event == "call" and "_service/ops/" in frame.f_code.co_filename:
                    calls.append((frame.f_code.co_name, threading.current_thread()))

            with profiled(note):
                assert (await http.post("/v1/run", json=body)).json()["out"]["data"] == [3]
            here = threading.current_thread()
            assert [thread for name, thread in calls if name == "sort"] == [here]
            assert (("sum_", here) in calls) == on_loop

    asyncio.run(scenario())


@contextmanager
def profiled(note):
    """Only this thread is watched."""
    sys.setprofile(note)
    try:
        yield
    finally:
        sys.setprofile(None)


def test_stored_plans_are_kept_within_a_bound(tmp_path):
    async def scenario():
        async with served(tmp_path, max_memory_bytes=16 << 20) as (_, http):
            tracemalloc.start()
            for number in range(12):
                step = {"id": "s", "op": "sum", "inputs": {"x": [number + 1000] * 15_000}}
                plan = {"steps": [step], "outputs": {"out": "s"}}
                await http.put(f"/v1/pipelines/p{number}", json=plan)
                reply = await http.post(f"/v1/pipelines/p{number}")
                assert reply.json()["out"]["data"] == [(number + 1000) * 15_000]
                if number == 1:
                    before = kept_bytes()
            assert kept_bytes() - before < 1 << 20

    def kept_bytes():
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    try:
        asyncio.run(scenario())
    finally:
        tracemalloc.stop()


def test_a_job_is_told_whether_others_wait_for_its_thread(tmp_path):
    async def scenario():
        async with served(tmp_path) as (runtime, _):
            assert not await heavy_request(runtime, lambda ctx: ctx.time_slice.is_crowded)
            with gate() as may_go_on:

                def job(ctx):
                    may_go_on.wait()
                    return ctx.time_slice.is_crowded

                jobs = asyncio.gather(*(heavy_request(runtime, job) for _ in range(6)))
                await until(lambda: runtime.scheduler.queue_depth == 4)
            assert any((await jobs)[2:])

    asyncio.run(scenario())
