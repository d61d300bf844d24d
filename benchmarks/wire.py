"""Round trips, request rates and memory, against real servers."""

import os
import re
import shutil
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import flight

import processes
from measuring import THREADS, US, Case
from peer_servers import flight_call
from processes import KEY, Running, memory, reset_peak
from tensorwire import Client, Pipeline, column

MIB = 1 << 20
Row = tuple[str, str, str]
rng = np.random.default_rng(0)
TINY = rng.standard_normal((8, 128), np.float32)


def server():
    return processes.tensorwire("--threads", str(THREADS))


def round_trips(ours: Running, theirs: Running) -> Iterator[Case]:
    tw, peer = Client(ours.url, KEY), flight.connect(f"grpc://127.0.0.1:{theirs.port}")
    medium, large = (rng.standard_normal((256 * n, 1024), np.float32) for n in (1, 64))
    for name, op, x, target in [
        ("argmax (8, 128)", "argmax", TINY, 1),
        ("1 MiB each way", "reshape", medium, 1),
        ("argmax of 64 MiB", "argmax", large, 2),
        ("64 MiB each way", "reshape", large, 2),
    ]:
        attributes = {"axis": -1} if op == "argmax" else {"shape": [-1]}
        calls = {
            US: partial(getattr(tw, op), x, **attributes),
            "Flight, whole": partial(flight_call, peer, op, x, len(x)),
        }
        for kib in (each for each in (256, 1024, 4096) if each << 10 < x.nbytes):
            rows = (kib << 10) // x[0].nbytes
            calls[f"Flight, {kib:,} KiB pieces"] = partial(flight_call, peer, op, x, rows)
        yield Case(name, calls, target=target)


def request_rate(ours: Running, folder: Path) -> Iterator[Row]:
    if not shutil.which("wrk"):
        raise SystemExit("The request rate needs wrk: apt-get install wrk")
    np.save(folder / "tiny.npy", TINY)
    (folder / "post.lua").write_text(
        f'wrk.method = "POST"\nwrk.body = io.open("{folder}/tiny.npy", "rb"):read("*a")\n'
        f'wrk.headers["Authorization"] = "Bearer {KEY}"\n'
    )

    def rate(target: Running) -> float:
        command = ["wrk", "-t1", "-c16", "-d3s", "-s", folder / "post.lua"]
        report = subprocess.check_output(
            [*command, f"{target.url}/v1/ops/argmax?axis=1"], text=True
        )
        assert "Non-2xx" not in report, report
        return float(re.search(r"Requests/sec:\s*(\S+)", report)[1])

    with processes.peer("fastapi") as usual:
        rates = [(rate(ours), rate(usual)) for _ in range(5)]
    us, them = map(statistics.median, zip(*rates, strict=True))
    yield (
        "Tiny requests a second, over a usual FastAPI route's",
        f"{us:,.0f} over {them:,.0f}: {us / them:.2f}x",
        "1.5x",
    )


def _p99_beside(call, load, copies: int) -> str:
    """Of `call`, while this many threads each run `load` again and again."""
    call(), load()
    is_over, times = threading.Event(), []

    def keep_loading() -> None:
        while not is_over.is_set():
            load()

    loaders = [threading.Thread(target=keep_loading) for _ in range(copies)]
    for thread in loaders:
        thread.start()
    try:
        for _ in range(1500):
            time.sleep(0.002)
            started = time.perf_counter()
            call()
            times.append(time.perf_counter() - started)
    finally:
        is_over.set()
        for thread in loaders:
            thread.join()
    return f"{1000 * np.quantile(times, 0.99):.1f} ms"


def tail_latency(ours: Running) -> Iterator[Row]:
    tw, large = Client(ours.url, KEY), rng.standard_normal((16384, 1024), np.float32)
    p99 = _p99_beside(lambda: tw.argmax(TINY, axis=1), lambda: tw.argsort(large), 1)
    yield "p99 of a tiny call, beside argsorts of 64 MiB", p99, "10 ms"

    tw.tables.put("items", {"id": rng.permutation(len(large)), "embedding": large})
    one_row, heavy = Pipeline(), Pipeline()
    place = one_row.lookup(column("items", "id"), one_row.input("ids"))
    one_row.output(row=one_row.gather(column("items", "embedding"), place))
    tw.pipelines.put("one_row", one_row)
    heavy.output(out=heavy.max(heavy.argsort(column("items", "embedding"), axis=0)))
    p99 = _p99_beside(lambda: tw.run("one_row", ids=[7]), lambda: tw.run(heavy), THREADS)
    name = "p99 of a stored pipeline that looks up and gathers a row, with every thread sorting"
    yield name, p99, "15 ms"


def transfer_memory(ours: Running) -> Iterator[Row]:
    tw, x = Client(ours.url, KEY), np.ones(64 * MIB, np.float32)
    time.sleep(1.5)
    before, own = reset_peak(ours.pid), reset_peak(os.getpid())
    tw.add(x, 1)
    peak = (memory(ours.pid, "VmHWM") - before) / (2 * x.nbytes)
    yield "256 MiB each way: the server's peak, over their sum", f"{peak:.2f}x", "1.2x"
    peak = (memory(os.getpid(), "VmHWM") - own) / x.nbytes
    yield "The client's peak, over the reply", f"{peak:.2f}x", "1.2x"
    time.sleep(1.5)
    yield (
        "What the server still holds afterwards",
        f"{(memory(ours.pid, 'VmRSS') - before) / MIB:.0f} MiB",
        "",
    )


def _anonymous_rise(pid: int, call) -> float:
    """In MiB. Mapped files are left out, since the system can drop them at will."""
    time.sleep(1.5)
    before, seen, done = memory(pid, "RssAnon"), [], threading.Event()

    def watch() -> None:
        while not done.wait(0.002):
            seen.append(memory(pid, "RssAnon"))

    threading.Thread(target=watch, daemon=True).start()
    try:
        call()
    finally:
        done.set()
    return (max(seen) - before) / MIB


def table_memory(ours: Running, folder: Path) -> Iterator[Row]:
    tw, block = Client(ours.url, KEY, timeout=600), rng.standard_normal((1 << 18, 128), np.float32)
    tw.tables.put("t", np.tile(block, (8, 1))[:2_000_000])
    p = Pipeline()
    p.output(best=p.topk(p.matmul(p.input("q"), column("t"), transpose_y=True), k=10).indices)
    rise = _anonymous_rise(ours.pid, lambda: tw.run(p, q=block[:256]))
    yield "256 queries against a (2M, 128) table: memory beyond it", f"{rise:.0f} MiB", "190 MiB"

    batch = pa.record_batch({"x": pa.FixedSizeListArray.from_arrays(block.reshape(-1), 128)})
    writers = {
        "Arrow": pa.ipc.new_file,
        "Parquet": lambda path, schema: pq.ParquetWriter(path, schema, use_dictionary=False),
    }
    for name, new_writer in writers.items():
        with new_writer(str(folder / "table"), batch.schema) as writer:
            for _ in range(32):
                writer.write_batch(batch)
        rise = _anonymous_rise(ours.pid, lambda: tw.tables.put("t", folder / "table"))
        yield f"Storing a 4 GiB table from {name}: memory", f"{rise:.0f} MiB", "512 MiB"


def start_up() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as cache:
        for state, target in (("cold", "60 s"), ("warm", "5 s")):
            with processes.tensorwire(NUMBA_CACHE_DIR=cache) as running:
                yield (
                    f"Until ready, with a {state} kernel cache",
                    f"{running.seconds_to_ready:.1f} s",
                    target,
                )
