"""The asyncio client against the blocking one, with and without TLS."""

import asyncio
import os
import statistics
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import trustme
import uvloop

import processes
import report
from measuring import THREADS
from processes import KEY
from tensorwire import AsyncClient, Client

LOOPS = {"asyncio": asyncio.new_event_loop, "uvloop": uvloop.new_event_loop}
TARGET = 1.3
CALLS_AT_ONCE = (50, 500, 1500)
_ROUNDS = 9
_SECONDS_A_TURN = 0.1

rng = np.random.default_rng(0)
TINY = rng.standard_normal((8, 128), np.float32)
# Makes one call on either client.
Call = Callable[[Any], Any]


@contextmanager
def _server(*, tls: bool) -> Iterator[str]:
    """Gives its URL. With TLS, clients made inside trust its certificate, by SSL_CERT_FILE."""
    with ExitStack() as stack:
        flags = ["--threads", str(THREADS)]
        if tls:
            authority, folder = trustme.CA(), stack.enter_context(tempfile.TemporaryDirectory())
            trusted, chain = Path(folder, "authority.pem"), Path(folder, "server.pem")
            authority.cert_pem.write_to_path(trusted)
            authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(chain)
            stack.enter_context(mock.patch.dict(os.environ, SSL_CERT_FILE=str(trusted)))
            flags += ["--ssl-certfile", str(chain)]
        scheme = "https" if tls else "http"
        running = stack.enter_context(processes.tensorwire(*flags, scheme=scheme))
        yield f"{scheme}://127.0.0.1:{running.port}"


def _workloads() -> Iterator[tuple[str, Call, np.ndarray]]:
    yield "argmax (8, 128)", lambda tw: tw.argmax(TINY, axis=-1), TINY.argmax(-1)
    for mib in (1, 64):
        x = rng.standard_normal((256 * mib, 1024), np.float32)
        yield f"{mib} MiB each way", lambda tw, x=x: tw.reshape(x, [-1]), x.reshape(-1)


async def _turn(call: Callable[[], Awaitable[Any]], want: np.ndarray) -> float:
    """The median seconds of a call, after one that warms up and is checked."""
    assert np.array_equal(await call(), want)
    times: list[float] = []
    while sum(times) < _SECONDS_A_TURN:
        started = time.perf_counter()
        await call()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def _round_trip_rows(url: str, label: str) -> Iterator[list[str]]:
    with ExitStack() as stack:
        blocking, awaiting = stack.enter_context(Client(url, KEY)), AsyncClient(url, KEY)
        runners = [stack.enter_context(asyncio.Runner(loop_factory=new)) for new in LOOPS.values()]
        for name, call, want in _workloads():

            async def block(call: Call = call) -> Any:
                return call(blocking)

            rivals = [(runners[0], block)]
            rivals += [(runner, lambda call=call: call(awaiting)) for runner in runners]
            rounds = [[on.run(_turn(rival, want)) for on, rival in rivals] for _ in range(_ROUNDS)]
            ours, *others = map(statistics.median, zip(*rounds, strict=True))
            cells = [f"{1000 * each:.3g}: {_marked(each / ours, TARGET)}" for each in others]
            yield [name + label, f"{1000 * ours:.3g}", *cells]
        runners[0].run(awaiting.aclose())


def _marked(ratio: float, most: float) -> str:
    return f"**{ratio:.2f}x**" if ratio > most else f"{ratio:.2f}x"


def async_round_trips() -> str:
    rows = []
    for tls in (False, True):
        with _server(tls=tls) as url:
            rows += _round_trip_rows(url, ", TLS" if tls else "")
    loops = [f"`AsyncClient` on {name}, ms and ratio" for name in LOOPS]
    return report.table(["workload", "`Client`, ms", *loops], rows)


async def _cpu_seconds_a_call(url: str) -> list[float]:
    """For each of CALLS_AT_ONCE, on connections that are already open. None may be retried."""
    async with AsyncClient(url, KEY, retries=0) as tw:

        async def cost(at_once: int) -> float:
            started, results = time.process_time(), []
            for _ in range(max(CALLS_AT_ONCE) // at_once):
                results += await asyncio.gather(*(tw.argmax(TINY, axis=-1) for _ in range(at_once)))
            seconds = time.process_time() - started
            assert (np.array(results) == TINY.argmax(-1)).all()
            return seconds / len(results)

        await cost(max(CALLS_AT_ONCE))
        rounds = [[await cost(at_once) for at_once in CALLS_AT_ONCE] for _ in range(_ROUNDS)]
    return list(map(statistics.median, zip(*rounds, strict=True)))


def calls_at_once() -> str:
    rows = []
    with _server(tls=False) as url:
        for name, new_loop in LOOPS.items():
            with asyncio.Runner(loop_factory=new_loop) as runner:
                costs = runner.run(_cpu_seconds_a_call(url))
            rows.append([name, *(f"{1e6 * each:.0f} µs" for each in costs)])
    return report.table(
        ["the client's CPU for a call", *(f"{n:,} at once" for n in CALLS_AT_ONCE)], rows
    )
