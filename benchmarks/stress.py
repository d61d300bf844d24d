"""`make stress`: overload a server while tables change, peers stall and a worker dies.

It checks every answer, the workers' private memory, and that `/healthz` stays quick.
"""

import argparse
import itertools
import math
import os
import random
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, suppress
from http.client import HTTPConnection
from multiprocessing import get_context
from pathlib import Path

import numpy as np

import bad_peers
import kills
import processes
from processes import KEY, memory
from tensorwire import Client, Pipeline, TensorwireError, column

CONNECTIONS = 64
MAX_MEMORY_BYTES = 512 << 20
# Two workers can hold 2 x (2 computing + 14 waiting) requests: half of the connections.
FLAGS = ["--workers", "2", "--threads", "2", "--max-queue", "14", "--upload-timeout", "10"]
FLAGS += ["--max-memory-bytes", str(MAX_MEMORY_BYTES)]
SLOWEST_HEALTH_SECONDS = 1
EXPECTED = {"right", "refused", "overloaded"}

LARGE = np.random.default_rng(0).standard_normal((2048, 1024), np.float32)
SORTED, ORDER = np.sort(LARGE), np.argsort(LARGE, kind="stable")


def tiny(tw: Client, rng: random.Random) -> bool:
    rows = slice(start := rng.randrange(2000), start + 4)
    return np.array_equal(tw.argmax(LARGE[rows], axis=1), ORDER[rows, -1])


def large(tw: Client, rng: random.Random) -> bool:
    rows = slice(rng.randrange(1024), None)
    op, want = rng.choice([(tw.sort, SORTED), (tw.argsort, ORDER)])
    return np.array_equal(op(LARGE[rows]), want[rows])


def from_table(tw: Client, _: random.Random) -> bool:
    """Both columns hold the version's number, so a mixture of versions shows."""
    p = Pipeline()
    p.output(low=p.min(column("t", "a")), high=p.max(column("t", "b")))
    low, high = tw.run(p).values()
    return low == high


def by_key(tw: Client, rng: random.Random) -> bool:
    """Each caller has a row of its own, and any worker must show its last write at once."""
    id, number = threading.current_thread().name, rng.randrange(1 << 30)
    is_kept = rng.random() < 0.8
    if is_kept:
        tw.tables.upsert("rows", {"id": [id], "a": [number], "b": np.full((1, 256), number)})
    else:
        tw.tables.delete_rows("rows", id)
    p = Pipeline()
    row = p.lookup(column("rows", "id"), p.input("id"), missing="drop")
    p.output(a=column("rows", "a")[row], b=p.min(column("rows", "b")[row], axis=1))
    return all(each.tolist() == [number] * is_kept for each in tw.run(p, id=[id]).values())


def bad(tw: Client, rng: random.Random) -> bool:
    if rng.random() < 0.5:
        tw.gather(LARGE[:64], [10**9])
    else:
        tw.unpack([[1]], length=2**40)
    return False


def caller(url: str, seed: int, deadline: float, outcomes: list[tuple[float, str, str]]) -> None:
    rng = random.Random(seed)
    with Client(url, KEY, retries=0) as tw:
        while time.monotonic() < deadline:
            [call] = rng.choices([tiny, large, from_table, by_key, bad], [4, 3, 2, 2, 1])
            try:
                outcome = "right" if call(tw, rng) else "WRONG"
            except TensorwireError as failure:
                is_due = call is bad and failure.code in ("index_out_of_range", "limit_exceeded")
                outcome = "refused" if is_due else failure.code
            outcomes.append((time.monotonic(), call.__name__, outcome))
            time.sleep(0.1 * (outcome not in ("right", "refused")))


def workers_of(parent: int) -> list[int]:
    children = []
    for path in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            is_child = f"\nPPid:\t{parent}\n" in (path / "status").read_text()
            if is_child and b"spawn_main" in (path / "cmdline").read_bytes():
                children.append(int(path.name))
    return children


def private_bytes(parent: int) -> int:
    total = 0
    for pid in workers_of(parent):
        with suppress(OSError, StopIteration):  # It has just been killed.
            total += memory(pid, "RssAnon")
    return total


def idle_bytes(server: processes.Running) -> int:
    """Once each worker has loaded what the calls need, and has handed back what they freed."""
    for seed in range(8):
        with Client(server.url, KEY) as tw:
            for call in (tiny, large, from_table, by_key):
                call(tw, random.Random(seed))
    time.sleep(3)
    return private_bytes(server.pid)


def watch_memory(parent: int, deadline: float) -> list[tuple[float, int]]:
    samples = []
    while (now := time.monotonic()) < deadline:
        samples.append((now, private_bytes(parent)))
        time.sleep(0.05)
    return samples


def watch_health(port: int, deadline: float) -> list[tuple[float, float]]:
    """When each probe began, and its seconds: infinite if it failed. Each connects anew."""
    probes = []
    while (began := time.monotonic()) < deadline:
        is_live = False
        with suppress(OSError), closing(HTTPConnection("127.0.0.1", port, timeout=30)) as probe:
            probe.request("GET", "/healthz")
            is_live = probe.getresponse().status == 200
        probes.append((began, time.monotonic() - began if is_live else math.inf))
        time.sleep(0.1)
    return probes


def main(seconds: int) -> None:
    outcomes, killed_at = [], None
    with (
        processes.tensorwire(*FLAGS) as server,
        Client(server.url, KEY, retries=12) as admin,
        # In processes of their own, so that the callers' threads cannot delay them.
        ProcessPoolExecutor(3, get_context("spawn")) as beside,
    ):
        versions = itertools.count()

        def replace_table() -> None:
            admin.tables.put("t", dict.fromkeys("ab", np.full(50_000, next(versions))))

        replace_table()
        others = {"a": np.arange(2000), "b": np.zeros((2000, 256), np.int64)}
        admin.tables.put("rows", {"id": [f"row {n}" for n in range(2000)], **others}, key="id")
        list(beside.map(time.sleep, [1] * 3))  # That starts them.
        idle = idle_bytes(server)
        started = time.monotonic()
        deadline = started + seconds
        resident = beside.submit(watch_memory, server.pid, deadline)
        probes = beside.submit(watch_health, server.port, deadline)
        peers = beside.submit(bad_peers.run, server.port, deadline)
        arguments = [(server.url, seed, deadline, outcomes) for seed in range(CONNECTIONS)]
        callers = [threading.Thread(target=caller, args=each, daemon=True) for each in arguments]
        for thread in callers:
            thread.start()
        while (elapsed := time.monotonic() - started) < seconds:
            try:
                replace_table()
                admin.info()
            except TensorwireError as failure:
                outcomes.append((time.monotonic(), "replacing", failure.code))
            if killed_at is None and elapsed > seconds / 2:
                os.kill(workers_of(server.pid)[0], signal.SIGKILL)
                killed_at = time.monotonic()
            time.sleep(0.5)
        for thread in callers:
            thread.join()

    for (kind, outcome), count in sorted(Counter(each[1:] for each in outcomes).items()):
        print(f"{kind:12}{outcome:20}{count:8,}")
    for kind, count in sorted(peers.result().items()):
        print(f"{kind:32}{count:8,}")
    peaks = [0] * 5
    for moment, nbytes in resident.result():
        fifth = int(5 * (moment - started) / seconds)
        peaks[fifth] = max(peaks[fifth], nbytes)
    print(f"{next(versions)} table versions")
    print(f"private MiB: {idle >> 20} idle; peak in each fifth:", *(peak >> 20 for peak in peaks))
    slowest = max(
        taken
        for began, taken in probes.result()
        if not (taken == math.inf and abs(began - killed_at) < SLOWEST_HEALTH_SECONDS)
    )
    print(f"slowest of {len(probes.result()):,} health checks: {slowest:.3f} s")
    faults = Counter(
        outcome
        for moment, _, outcome in outcomes
        if outcome not in EXPECTED
        and not (outcome == "connection_failed" and -1 < moment - killed_at < 10)
    )
    checks = {
        f"calls failed: {dict(faults)}": faults,
        "memory grew": peaks[-1] > 1.2 * max(peaks[:2]),
        "memory exceeded max_memory_bytes plus the idle size": max(peaks) > MAX_MEMORY_BYTES + idle,
        "/healthz was slow": slowest > SLOWEST_HEALTH_SECONDS,
    }
    if failed := [words for words, has_failed in checks.items() if has_failed]:
        raise SystemExit(f"FAILED: {'; '.join(failed)}")
    print("Every answer was right, memory stayed within its limit, and /healthz stayed quick.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=300)
    parser.add_argument("--kills", type=int, default=200, help="of a process that changes a table")
    options = parser.parse_args()
    kills.main(options.kills)
    main(options.seconds)
