"""A request's arrays are freed as it ends, however it ends, with no help from the collector."""

import asyncio
import gc
import threading
import weakref
from concurrent.futures import Future

import numpy as np
import pytest

from tensorwire._core.errors import TensorwireError, error
from tensorwire_service.resources.lane import Lane, Weight
from tensorwire_service.resources.pool import Pool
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
        Lane().wait_for(len(array), failed)

    assert fails(request) == "compute_timeout"
    assert arrays.alive() == 0


def test_a_served_wait_that_fails(arrays, tmp_path):
    runtime = Runtime(Settings(data_dir=tmp_path, threads=1))
    loop = asyncio.new_event_loop()

    def start():
        future, failure = Future(), error("compute_timeout", "the scan took too long")
        loop.call_soon_threadsafe(future.set_exception, failure)
        return future

    def job(work):
        work.lane.wait_for(len(array := arrays()), start)
        return array

    async def request():
        ticket = runtime.open(asyncio.Event().wait, is_counted=True)
        try:
            await runtime.lanes.run(ticket, job, Weight.INLINE)
        except TensorwireError as failure:
            return failure.code

    assert loop.run_until_complete(request()) == "compute_timeout"
    assert arrays.alive() == 0
    loop.close()
