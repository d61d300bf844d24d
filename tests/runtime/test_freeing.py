"""A request's arrays are freed as it ends, however it ends, with no help from the collector."""

import asyncio
import gc
import io
import json
import threading
import weakref
from concurrent.futures import Future

import httpx
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.checks import arrow_bytes, npy_bytes, npz_bytes
from tensorwire._core.errors import TensorwireError, error
from tensorwire_service.formats.contents import Contents, Entry
from tensorwire_service.frontends.server.app import create_app
from tensorwire_service.resources.context import ExecContext
from tensorwire_service.resources.pool import Pool
from tensorwire_service.resources.time_slice import SchedulingClass, TimeSlice
from tensorwire_service.runtime.runtime import Runtime
from tensorwire_service.runtime.settings import Settings


@pytest.fixture(autouse=True)
def no_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.fixture
def arrays():
    """Gives a function that makes an array; its `alive` counts those not yet freed."""
    made = []

    def make():
        made.append(weakref.ref(array := np.zeros(9)))
        return array

    make.alive = lambda: sum(each() is not None for each in made)
    return make


def fails(call):
    """Unlike `pytest.raises`, this keeps no traceback."""
    try:
        call()
    except TensorwireError as failure:
        return failure.code


@pytest.mark.parametrize("failing", [{0}, {1}, {0, 1}], ids=["caller", "helper", "both"])
def test_shared_work_that_fails(arrays, failing):
    pool, both, caller = Pool(2), threading.Barrier(2), threading.current_thread()

    def request():
        array = arrays()

        def chunk(_):
            both.wait(60)
            if int(threading.current_thread() is not caller) in failing:
                raise error("compute_timeout", f"{len(array)}")

        pool.share(chunk, 2)

    assert fails(request) == "compute_timeout"
    assert arrays.alive() == 0
    pool.close()


def failed():
    (future := Future()).set_exception(error("compute_timeout", "the scan took too long"))
    return future


def test_a_blocking_wait_that_fails(arrays):
    def request():
        array = arrays()
        TimeSlice().wait_for(len(array), failed)

    assert fails(request) == "compute_timeout"
    assert arrays.alive() == 0


def test_a_served_wait_that_fails(arrays, tmp_path):
    runtime = Runtime(Settings(data_dir=tmp_path, threads=1))
    loop = asyncio.new_event_loop()

    def start():
        future, failure = Future(), error("compute_timeout", "the scan took too long")
        loop.call_soon_threadsafe(future.set_exception, failure)
        return future

    def job(ctx):
        ctx.time_slice.wait_for(len(array := arrays()), start)
        return array

    async def request():
        request = runtime.open(asyncio.Event().wait, is_counted=True)
        try:
            await runtime.scheduler.run(request, job, SchedulingClass.INLINE)
        except TensorwireError as failure:
            return failure.code

    assert loop.run_until_complete(request()) == "compute_timeout"
    assert arrays.alive() == 0
    loop.close()


ROWS = np.arange(100_000)


def parquet_bytes(columns):
    pq.write_table(pa.table(columns), file := io.BytesIO())
    return file.getvalue()


BODIES = {
    "npy": lambda: npy_bytes(ROWS),
    "npz": lambda: npz_bytes(np.savez_compressed, id=ROWS),
    "arrow": lambda: arrow_bytes({"id": ROWS}),
    "parquet": lambda: parquet_bytes({"id": ROWS}),
    "json": lambda: json.dumps({"id": ROWS.tolist()}).encode(),
}


@pytest.mark.parametrize("format", BODIES)
def test_no_route_leaves_its_body_to_the_collector(tmp_path, format):
    """Whatever a reader keeps of a body leads to its `ExecContext`, so that is looked for."""
    app, body = create_app(Settings(data_dir=tmp_path, device="cpu")), BODIES[format]()
    source = "" if format == "npy" else "x=id&"
    requests = [
        ("POST", f"/v1/ops/reshape?{source}shape=-1", body, 200),
        ("POST", f"/v1/ops/reshape?{source}shape=7", body, 422),
        ("POST", f"/v1/ops/reshape?{source}shape=-1", body[:-20], 400),
        ("PUT", "/v1/tables/t", body, 200),
        ("PUT", "/v1/tables/t?columns=absent,too", body, 422),
        ("PATCH", "/v1/tables/absent", body, 404),
    ]

    async def send_all():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as http:
            for method, target, content, status in requests:
                reply = await http.request(method, f"http://localhost{target}", content=content)
                assert reply.status_code == status, reply.text

    gc.collect()
    asyncio.run(send_all())
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        gc.collect()
        assert not [each for each in gc.garbage if isinstance(each, ExecContext | Contents | Entry)]
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
