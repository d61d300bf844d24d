"""Parallel regions: workers share a loop with its caller, and spin for the next."""

import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support.servers import eventually
from tensorwire_service import Embedded
from tensorwire_service.kernels.cpu.jit import CountsOut, kernel
from tensorwire_service.kernels.cpu.parallel import regions
from tensorwire_service.kernels.cpu.parallel.regions import parallel_for
from tensorwire_service.kernels.cpu.simd.addresses import atomic_add, atomic_load, pause, start_of
from tensorwire_service.resources import pool as pools
from tensorwire_service.resources.context import ExecContext
from tensorwire_service.resources.limits import Limits
from tensorwire_service.resources.pool import Pool
from tensorwire_service.resources.team import IS_ASLEEP, MAILBOX, TEAM

INT64 = np.dtype(np.int64)


@kernel(warm=[])
def meet(
    arrived: CountsOut, count: int, out: CountsOut, own: CountsOut, start: int, stop: int
) -> bool:
    """Waits for `count` chunks, and notes whose scratch each had. The last ends well after."""
    atomic_add(start_of(arrived), 1)
    for _ in range(1 << 30):
        if atomic_load(start_of(arrived)) >= count:
            break
        pause()
    for _ in range((stop == len(out)) << 18):
        pause()
    for row in range(start, stop):
        out[row] = start_of(own)
    return stop == len(out)


def threads_that_ran(pool, expected):
    arrived, out = np.zeros(1, INT64), np.zeros(pool.threads, INT64)
    ctx, arguments = ExecContext(pool, Limits()), (arrived, expected, out)
    assert parallel_for(ctx, meet, arguments, len(out), len(out) << 22, scratch=(1, INT64))
    assert out.all()
    return len(set(out.tolist()))


@pytest.mark.parametrize("threads", [2, 7])
def test_every_worker_joins_and_the_caller_waits_for_the_last(threads):
    for _ in range(3):
        assert threads_that_ran(Pool(threads), threads) == threads


def test_only_as_many_workers_join_as_the_pool_has_idle_threads():
    pool, is_over = Pool(4), threading.Event()
    busy = [pool.submit(is_over.wait) for _ in range(3)]
    assert threads_that_ran(pool, 2) == 2
    busy.append(pool.submit(is_over.wait))
    assert threads_that_ran(pool, 1) == 1
    is_over.set()
    assert all(each.result(60) for each in busy)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_starts_a_team_of_its_own():
    def in_child():
        assert threads_that_ran(Pool(3), 3) == 3

    in_child()
    (child := multiprocessing.get_context("fork").Process(target=in_child)).start()
    child.join(120)
    assert child.exitcode == 0


@pytest.mark.parametrize("threads", [2, 9])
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
    workers = TEAM.lines[1 : TEAM.size]
    eventually(lambda: all(each[IS_ASLEEP] and not each[MAILBOX] for each in workers))


def test_a_long_loop_of_few_tiles_has_one_for_each_thread_in_every_round(local, tune, monkeypatch):
    tune(max_bucket=8192, split_cost=1 << 10, chunk_cost=1 << 12)
    cut, ends = regions._round_ends, []
    monkeypatch.setattr(regions, "_round_ends", lambda *given: ends.append(cut(*given)) or ends[-1])
    x = np.random.default_rng(0).random(20_000)
    assert (local.sort(x) == np.sort(x)).all()
    assert min(np.diff(each, prepend=0).min() for each in ends) >= 3
