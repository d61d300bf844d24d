"""What would limit the headline ops on many cores, as far as two cores can show it."""

import ctypes
import re
import threading
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from statistics import mean, median
from unittest.mock import patch

import numba
import numpy as np

import report
from measuring import THREADS, US
from op_cases.headline import headline_of_size
from op_cases.racing import tw
from tensorwire_service.engine.prepared import CACHE
from tensorwire_service.kernels.cpu.parallel import graphs
from tensorwire_service.kernels.cpu.parallel.workers import COUNT, SHORTEST, run_region

_POOL = tw._service.pool
_MANY_THREADS = 64
_SECONDS = 0.5
# A probe that finds the interpreter's lock free has it sooner than the second of these.
_PROBE_PERIOD_NS, _LATE_NS = 200_000, 6_000
_clock_gettime = ctypes.CDLL(None).clock_gettime
_clock_gettime.argtypes, _clock_gettime.restype = [ctypes.c_int, ctypes.c_void_p], ctypes.c_int


def _chunks_of_region(fields: bytes, *_: int) -> int:
    words = np.frombuffer(fields, np.int64)
    return words[COUNT] // words[SHORTEST]


@contextmanager
def _shared_loops(threads: int) -> Iterator[list[tuple[float, int]]]:
    """Lists the seconds and the most chunks of each shared loop, or the seconds of each graph."""
    loops, caller = [], threading.current_thread()

    def timed(run, chunks_of):
        def call(*arguments):
            started, before = time.perf_counter(), len(loops)
            run(*arguments)
            if threading.current_thread() is caller:  # A loop replaces those within it.
                loops[before:] = [(time.perf_counter() - started, chunks_of(*arguments))]

        return call

    in_kernel = timed(run_region.compile(()), _chunks_of_region)
    in_kernel.overloads = run_region.compile(()).overloads  # A graph calls it by its address.
    CACHE.clear()  # A graph keeps the kernel that it was captured with.
    with (
        patch.object(_POOL, "threads", threads),
        patch.dict(graphs._run._compiled, {(): timed(graphs._run.compile(()), lambda *_: 0)}),
        patch.dict(run_region._compiled, {(): in_kernel}),
        patch.object(_POOL, "share", timed(_POOL.share, lambda _, count: count)),
    ):
        yield loops
    CACHE.clear()


def _repeated(call: Callable[[], object]) -> Iterator[float]:
    """Gives the time of each call, for a while."""
    ends = time.perf_counter() + _SECONDS
    while (started := time.perf_counter()) < ends:
        call()
        yield time.perf_counter() - started


def _serial_seconds(call: Callable[[], object]) -> float:
    samples = []
    with _shared_loops(THREADS) as loops:
        for whole in _repeated(call):
            samples.append(whole - sum(seconds for seconds, _ in loops))
            loops.clear()
    return median(samples)


@numba.njit(nogil=True)
def _spin_until(moment, clock, now):
    while now[0] * 10**9 + now[1] < moment:
        _clock_gettime(clock, now.ctypes)


def _locked_share(call: Callable[[], object]) -> float:
    """The share of moments at which a thread on another core has to wait for the lock."""
    is_over, waited, now = threading.Event(), [], np.zeros(2, np.int64)

    def probe() -> None:
        rng = np.random.default_rng(0)
        while not is_over.is_set():
            moment = time.monotonic_ns() + int(rng.uniform(0.5, 1.5) * _PROBE_PERIOD_NS)
            _spin_until(moment, time.CLOCK_MONOTONIC, now)
            waited.append(time.monotonic_ns() > now.item(0) * 10**9 + now.item(1) + _LATE_NS)

    _spin_until(0, 0, now)
    (prober := threading.Thread(target=probe)).start()
    try:
        list(_repeated(call))
    finally:
        is_over.set()
        prober.join()
    return mean(waited)


def serial_shares(options: Namespace) -> str:
    rows = []
    for title, build in headline_of_size(options.seed, 16):
        if not re.search(options.only, title):
            continue
        case = build()
        (call := case.calls[US])()
        with _shared_loops(_MANY_THREADS) as loops:
            call()
        serial = _serial_seconds(call)
        with patch.object(_POOL, "threads", 1):
            alone, locked = median(_repeated(call)), _locked_share(call)
        shares = f"{serial / alone:.1%}", f"{locked:.0%}"
        rows.append([case.name, f"{1000 * alone:.3g}", *shares, str(max(loops)[1])])
    head = ["workload", "on one thread, ms", "not shared", "holding the lock"]
    return report.table([*head, f"chunks for {_MANY_THREADS} threads"], rows)
