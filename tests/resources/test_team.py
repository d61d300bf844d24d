"""Parallel regions: workers share a loop with its caller, and spin for the next."""

import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest

from support.servers import eventually
from tensorwire_service import Embedded
from tensorwire_service.resources import pool as pools
from tensorwire_service.resources.pool import Pool


@pytest.fixture
def pool():
    pool = Pool(3)
    yield pool
    pool.close()


def test_each_thread_id_is_taken_once_and_the_caller_waits_for_unfinished_workers(pool):
    together, ended = threading.Barrier(3, timeout=60), []

    def body(_state, thread_id):
        together.wait()
        if thread_id:
            eventually(lambda: 0 in ended)
        ended.append(thread_id)
        return False

    pool.team.run(body, None, (), 3)
    assert sorted(ended) == [0, 1, 2]


def test_the_caller_raises_what_a_worker_did(pool):
    together = threading.Barrier(2, timeout=60)

    def body(_state, thread_id):
        together.wait()
        if thread_id:
            raise MemoryError
        return False

    with pytest.raises(MemoryError):
        pool.team.run(body, None, (), 2)


@pytest.mark.parametrize("failing", [{0}, {1}, {0, 1}, "after the caller has left"], ids=str)
def test_a_failure_frees_the_arrays_without_a_garbage_collection(pool, failing):
    together, has_left = threading.Barrier(2, timeout=60), threading.Event()
    is_late = isinstance(failing, str)

    def run(array):
        def body(_state, thread_id):
            together.wait()
            if is_late and thread_id:
                has_left.wait(60)
            if thread_id in ({1} if is_late else failing):
                raise MemoryError(len(array))
            return is_late

        with suppress(MemoryError):
            pool.team.run(body, None, [array], 2)
        has_left.set()
        return weakref.ref(array)

    gc.disable()
    try:
        array = run(np.zeros(3))
        eventually(lambda: array() is None)
    finally:
        gc.enable()


def test_the_caller_does_it_all_if_no_thread_is_free_or_the_pool_is_closed(pool):
    is_over, thread_ids = threading.Event(), []
    busy = [pool.submit(is_over.wait) for _ in range(3)]
    pool.team.run(lambda _state, thread_id: thread_ids.append(thread_id), None, (), 3)
    is_over.set()
    assert all(each.result(60) for each in busy)
    eventually(lambda: not pool.team._workers)
    pool.close()
    pool.team.run(lambda _state, thread_id: thread_ids.append(thread_id), None, (), 3)
    assert thread_ids == [0, 0]


@pytest.mark.parametrize("threads", [2, 5])
def test_spinning_workers_serve_many_callers_and_then_rest(tmp_path, tune, monkeypatch, threads):
    monkeypatch.setattr(pools, "usable_cpus", lambda: threads)
    tune(split_cost=1 << 10)

    def call(seed):
        rng = np.random.default_rng(seed)
        for _ in range(60):
            x = rng.integers(-9, 9, rng.integers(1, 200, 2))
            assert np.array_equal(tw.sum(x, axis=1), x.sum(1))
            assert np.array_equal(tw.multiply(x, x[:, :1]), x * x[:, :1])
            assert np.array_equal(tw.concat([x, -x], axis=1), np.hstack([x, -x]))

    with Embedded(tmp_path, threads=threads) as tw, ThreadPoolExecutor(3) as callers:
        list(callers.map(call, range(3)))
        eventually(lambda: not tw._service.pool.team._workers)


def test_a_long_loop_of_few_tiles_is_shared_in_every_round(local, tune, monkeypatch):
    tune(max_bucket=8192, split_cost=1 << 10, chunk_cost=1 << 12)
    team, sizes = local._service.pool.team, []
    run = team.run
    monkeypatch.setattr(team, "run", lambda *given: (sizes.append(given[-1]), run(*given)))
    x = np.random.default_rng(0).random(20_000)
    assert (local.sort(x) == np.sort(x)).all()
    assert set(sizes) == {3}
