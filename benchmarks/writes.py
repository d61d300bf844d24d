"""Upserts by a text id against LanceDB's `merge_insert`, and what they cost searches."""

import os
import statistics
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa

import report
import wire
from measuring import THREADS
from processes import KEY
from tensorwire import Client, column

SMALL, LARGE, SEARCHED, WIDTH = 10_000, 1_000_000, 250_000, 64
SEARCHED_WIDTH = 384
ROUNDS, WRITES_A_ROUND = 5, 12
WRITES_A_SECOND, SEARCHERS, SECONDS_A_TURN = 20, 8, 3

rng = np.random.default_rng(0)


def rows(numbers: np.ndarray, width: int) -> pa.Table:
    entries = rng.standard_normal(len(numbers) * width, np.float32)
    return pa.table(
        {
            "id": [f"item-{number}" for number in numbers.tolist()],
            "price": rng.random(len(numbers), np.float32),
            "embedding": pa.FixedSizeListArray.from_arrays(entries, width),
        }
    )


def changes(size: int, count: int, width: int = WIDTH) -> pa.Table:
    """New values for some rows all over a table. One id in ten is new to it."""
    return rows(rng.choice(size + size // 9, count, replace=False), width)


def _lance(folder: str, data: pa.Table) -> Callable[[pa.Table], object]:
    os.environ["LANCE_CPU_THREADS"] = str(THREADS)
    import lancedb

    table = lancedb.connect(folder).create_table("items", data)
    table.create_scalar_index("id")
    return lambda change: (
        table.merge_insert("id")
        .when_matched_update_all()
        .when_not_matched_insert_all()
        .execute(change)
    )


def _seconds(write: Callable[[pa.Table], object], change: pa.Table) -> float:
    started = time.perf_counter()
    write(change)
    return time.perf_counter() - started


def upserts(tw: Client) -> Iterator[list[str]]:
    large = rows(np.arange(LARGE), WIDTH)
    tw.tables.put("large", large, key="id")
    tw.tables.put("small", large[:SMALL], key="id")
    for count in (1, 100):
        with tempfile.TemporaryDirectory() as folder:
            rivals = [
                (LARGE, lambda change: tw.tables.upsert("large", change)),
                (SMALL, lambda change: tw.tables.upsert("small", change)),
                (LARGE, _lance(folder, large)),
            ]
            samples: list[list[float]] = [[] for _ in rivals]
            for _ in range(ROUNDS):
                for (size, write), times in zip(rivals, samples, strict=True):
                    times += [_seconds(write, changes(size, count)) for _ in range(WRITES_A_ROUND)]
        ours, small, theirs = (1000 * statistics.median(times) for times in samples)
        title = f"upsert of {count} in {LARGE:,} rows"
        yield [title, f"{ours:.1f} ms; LanceDB {theirs:.1f} ms; {theirs / ours:.2f}x", "1x"]
        spread = max(ours, small) / min(ours, small)
        yield [f"the same in {SMALL:,} rows", f"{small:.1f} ms; within {spread:.2f}x", "2x"]
    for name in ("large", "small"):
        tw.tables.delete(name)


def _searches_a_second(tw: Client, seconds: float) -> float:
    queries, ends = (
        rng.standard_normal((64, SEARCHED_WIDTH), np.float32),
        time.monotonic() + seconds,
    )

    def search(_: int) -> int:
        count = 0
        while time.monotonic() < ends:
            tw.search(queries[count % len(queries)], column("items", "embedding"), k=10)
            count += 1
        return count

    with ThreadPoolExecutor(SEARCHERS) as pool:
        return sum(pool.map(search, range(SEARCHERS))) / seconds


def _keep_writing(tw: Client, waiting: list[pa.Table]) -> None:
    started = time.monotonic()
    for number, change in enumerate(waiting):
        time.sleep(max(started + number / WRITES_A_SECOND - time.monotonic(), 0))
        tw.tables.upsert("items", change)


def searches_under_writes(tw: Client) -> Iterator[list[str]]:
    tw.tables.put("items", rows(np.arange(SEARCHED), SEARCHED_WIDTH), key="id")
    _searches_a_second(tw, SECONDS_A_TURN)  # Its index is built meanwhile.
    for count in (1, 100):
        alone, beside = [], []
        for _ in range(3):
            alone.append(_searches_a_second(tw, SECONDS_A_TURN))
            turn = range(SECONDS_A_TURN * WRITES_A_SECOND)
            waiting = [changes(SEARCHED, count, SEARCHED_WIDTH) for _ in turn]
            (writer := threading.Thread(target=_keep_writing, args=[tw, waiting])).start()
            beside.append(_searches_a_second(tw, SECONDS_A_TURN))
            writer.join()
        before, during = statistics.median(alone), statistics.median(beside)
        title = f"searches a second, under {WRITES_A_SECOND} upserts of {count} a second"
        yield [title, f"{during:,.0f} of {before:,.0f}; {during / before:.0%}", "80%"]


def writes() -> str:
    with wire.server() as ours, Client(ours.url, KEY) as tw:
        results = [*upserts(tw), *searches_under_writes(tw)]
    return report.table(["measure", "result", "target"], results)
