"""`make stress`: overload a server while tables change and a worker dies; check every answer."""

import argparse
import itertools
import os
import random
import signal
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np

import kills
import processes
from processes import KEY, memory
from tensorwire import Client, Pipeline, TensorwireError, column

CONNECTIONS = 64
# Two workers can hold 2 x (1 computing + 15 waiting) requests: half of the connections.
FLAGS = ["--workers", "2", "--threads", "1", "--max-queue", "15", "--max-memory-bytes", "512MiB"]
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


def main(seconds: int) -> None:
    outcomes, resident, killed_at = [], [], None
    with processes.tensorwire(*FLAGS) as server, Client(server.url, KEY, retries=12) as admin:
        versions = itertools.count()

        def replace_table() -> None:
            admin.tables.put("t", dict.fromkeys("ab", np.full(50_000, next(versions))))

        replace_table()
        others = {"a": np.arange(2000), "b": np.zeros((2000, 256), np.int64)}
        admin.tables.put("rows", {"id": [f"row {n}" for n in range(2000)], **others}, key="id")
        started = time.monotonic()
        arguments = [(server.url, seed, started + seconds, outcomes) for seed in range(CONNECTIONS)]
        callers = [threading.Thread(target=caller, args=each, daemon=True) for each in arguments]
        for thread in callers:
            thread.start()
        while (elapsed := time.monotonic() - started) < seconds:
            replace_table()
            admin.info()
            with suppress(OSError, StopIteration):
                total = sum(memory(pid, "RssAnon") for pid in workers_of(server.pid))
                resident.append((elapsed, total))
            if killed_at is None and elapsed > seconds / 2:
                os.kill(workers_of(server.pid)[0], signal.SIGKILL)
                killed_at = time.monotonic()
            time.sleep(0.5)
        for thread in callers:
            thread.join()

    for (kind, outcome), count in sorted(Counter(each[1:] for each in outcomes).items()):
        print(f"{kind:12}{outcome:20}{count:8,}")
    peaks = [max(m for t, m in resident if int(5 * t / seconds) == fifth) for fifth in range(5)]
    print(
        f"{next(versions)} table versions; peak MiB in each fifth:", *(peak >> 20 for peak in peaks)
    )
    faults = [
        outcome
        for moment, _, outcome in outcomes
        if outcome not in EXPECTED
        and not (outcome == "connection_failed" and -1 < moment - killed_at < 10)
    ]
    if faults or peaks[-1] > 1.2 * max(peaks[:2]):
        raise SystemExit(f"FAILED: {dict(Counter(faults)) or 'memory grew'}")
    print("Every answer was right, and memory stayed flat.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=300)
    parser.add_argument("--kills", type=int, default=200, help="of a process that changes a table")
    options = parser.parse_args()
    kills.main(options.kills)
    main(options.seconds)
