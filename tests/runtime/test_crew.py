"""Races: helpers that share a loop with its caller, and linger for the next."""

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
from tensorwire_service.resources import work
from tensorwire_service.resources.pool import Pool


@pytest.fixture
def pool():
    pool = Pool(3)
    yield pool
    pool.close()


def test_each_seat_is_taken_once_and_the_caller_waits_for_unfinished_helpers(pool):
    together, ended = threading.Barrier(3, timeout=60), []

    def take(_turns, seat):
        together.wait()
        if seat:
            eventually(lambda: 0 in ended)
        ended.append(seat)
        return False

    pool.crew.race(take, None, (), 3)
    assert sorted(ended) == [0, 1, 2]


def test_the_caller_raises_what_a_helper_did(pool):
    together = threading.Barrier(2, timeout=60)

    def take(_turns, seat):
        together.wait()
        if seat:
            raise MemoryError
        return False

    with pytest.raises(MemoryError):
        pool.crew.race(take, None, (), 2)


@pytest.mark.parametrize("failing", [{0}, {1}, {0, 1}, "after the caller has left"], ids=str)
def test_a_failure_frees_the_arrays_without_a_garbage_collection(pool, failing):
    together, has_left = threading.Barrier(2, timeout=60), threading.Event()
    is_late = isinstance(failing, str)

    def run(array):
        def take(_turns, seat):
            together.wait()
            if is_late and seat:
                has_left.wait(60)
            if seat in ({1} if is_late else failing):
                raise MemoryError(len(array))
            return is_late

        with suppress(MemoryError):
            pool.crew.race(take, None, [array], 2)
        has_left.set()
        return weakref.ref(array)

    gc.disable()
    try:
        array = run(np.zeros(3))
        eventually(lambda: array() is None)
    finally:
        gc.enable()


def test_the_caller_does_it_all_if_no_thread_is_free_or_the_pool_is_closed(pool):
    is_over, seats = threading.Event(), []
    busy = [pool.submit(is_over.wait) for _ in range(3)]
    pool.crew.race(lambda _turns, seat: seats.append(seat), None, (), 3)
    is_over.set()
    assert all(each.result(60) for each in busy)
    eventually(lambda: not pool.crew._helpers)
    pool.close()
    pool.crew.race(lambda _turns, seat: seats.append(seat), None, (), 3)
    assert seats == [0, 0]


@pytest.mark.parametrize("threads", [2, 5])
def test_lingering_helpers_serve_many_callers_and_then_rest(tmp_path, monkeypatch, threads):
    monkeypatch.setattr(pools, "usable_cpus", lambda: threads)
    monkeypatch.setattr(work, "SPLIT_COST", 1 << 10)

    def call(seed):
        rng = np.random.default_rng(seed)
        for _ in range(60):
            x = rng.integers(-9, 9, rng.integers(1, 200, 2))
            assert np.array_equal(tw.sum(x, axis=1), x.sum(1))
            assert np.array_equal(tw.multiply(x, x[:, :1]), x * x[:, :1])
            assert np.array_equal(tw.concat([x, -x], axis=1), np.hstack([x, -x]))

    with Embedded(tmp_path, threads=threads) as tw, ThreadPoolExecutor(3) as callers:
        list(callers.map(call, range(3)))
        eventually(lambda: not tw._service.pool.crew._helpers)
