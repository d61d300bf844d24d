"""Writes to a table against LanceDB's, what they cost searches, and what nulls cost a filter."""

import os
import statistics
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

import report
import wire
from measuring import THREADS, US, Case, measure
from processes import KEY
from tensorwire import Client, Pipeline, column, pipeline
from tensorwire_service import Embedded

SMALL, LARGE, SEARCHED, WIDTH = 10_000, 1_000_000, 250_000, 64
SEARCHED_WIDTH = 384
ROUNDS, WRITES_A_ROUND = 5, 12
WRITES_A_SECOND, SEARCHERS, SECONDS_A_TURN = 20, 8, 3

Row = list[str]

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


def lance_table(folder: str, data: pa.Table) -> Any:
    os.environ["LANCE_CPU_THREADS"] = str(THREADS)
    import lancedb

    return lancedb.connect(folder).create_table("items", data)


def _lance(folder: str, data: pa.Table) -> Callable[[pa.Table], object]:
    table = lance_table(folder, data)
    table.create_scalar_index("id")
    return lambda change: (
        table.merge_insert("id")
        .when_matched_update_all()
        .when_not_matched_insert_all()
        .execute(change)
    )


def _seconds(write: Callable[..., object], *arguments: object) -> float:
    started = time.perf_counter()
    write(*arguments)
    return time.perf_counter() - started


def upserts(tw: Client) -> Iterator[Row]:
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


def _in_turn(*writes: Callable[[int], object]) -> list[str]:
    """Ours, the first, against each of LanceDB's. Each is given the round; round 0 warms up."""
    os.sync()  # LanceDB syncs nothing, so our first syncs would wait for its earlier files.
    rounds = [[_seconds(write, n) for write in writes] for n in range(ROUNDS + 1)]
    ours, *theirs = 1000 * np.median(rounds[1:], axis=0)
    return [f"{ours:.1f} ms; LanceDB {each:.1f} ms; {each / ours:.2f}x" for each in theirs]


def columns_and_filters(tw: Client) -> Iterator[Row]:
    """The rows of one document or tenant lie all over the table."""
    ids, numbers = np.arange(LARGE), rng.permutation(LARGE)
    entries = rng.random(LARGE * SEARCHED_WIDTH, np.float32)
    columns = {"id": ids, "document": numbers // 20, "tenant": numbers % 100}
    data = pa.table(columns | {"v": pa.FixedSizeListArray.from_arrays(entries, SEARCHED_WIDTH)})
    tw.tables.put("wide", data, key="id")
    size = f"({LARGE:,}, {SEARCHED_WIDTH})"
    with tempfile.TemporaryDirectory() as folder:
        lance = lance_table(folder, data)
        del data, entries
        joined, computed = _in_turn(
            lambda n: tw.tables.add_columns("wide", {"id": ids, f"new{n}": numbers}),
            lambda n: lance.merge(pa.table({"id": ids, f"new{n}": numbers}), "id"),
            lambda n: lance.add_columns({f"computed{n}": "id * 7"}),
        )
        yield [f"adding a column of integers to {size}, by key", joined, "1x"]
        yield ["the same, where LanceDB computes them and is sent nothing", computed, ""]
        for name, count in (("document", 20), ("tenant", LARGE // 100)):
            [result] = _in_turn(
                lambda n, name=name: tw.tables.delete_rows("wide", where=f"{name} == {n}"),
                lambda n, name=name: lance.delete(f"{name} = {n}"),
            )
            yield [f"delete by a filter of {count:,} rows of {size}", result, "1x"]
        assert lance.count_rows() == tw.tables.get("wide").rows < LARGE
    tw.tables.delete("wide")


def filters_with_nulls() -> Iterator[Row]:
    """One row in ten is null, and in the other table has a value that does not match."""
    is_null, stock = rng.random(LARGE) < 0.1, rng.integers(0, 50, LARGE)
    stock[is_null] = 0
    makers = np.array([f"maker-{n}" for n in range(50)])[stock]
    tests = {
        "integers": lambda table: column(table, "stock") > 20,
        "text": lambda table: column(table, "maker") == "maker-7",
        "both": lambda t: (column(t, "stock") < 30) & (column(t, "maker") == "maker-7"),
    }
    with tempfile.TemporaryDirectory() as folder, Embedded(folder, THREADS) as tw:
        for table, mask in (("nulls", is_null), ("plain", None)):
            columns = {"stock": pa.array(stock, mask=mask), "maker": pa.array(makers, mask=mask)}
            tw.tables.put(table, pa.table({"id": np.arange(LARGE), **columns}), key="id")
        for kind, test in tests.items():
            plans = {US: _keys_where("nulls", test), "plain": _keys_where("plain", test)}
            case = Case(kind, {name: partial(tw.run, plan) for name, plan in plans.items()})
            case.essence = lambda result: result["out"]
            nulls, plain = (1000 * each for each in measure(case, 2 * ROUNDS).seconds.values())
            title = f"filter of {LARGE:,} rows on {kind}: with nulls over without"
            yield [title, f"{nulls:.2f} ms over {plain:.2f} ms: {nulls / plain:.2f}x", "1.3x"]


def _keys_where(table: str, test: Callable[[str], Any]) -> Pipeline:
    return pipeline(lambda: column(table, "id")[test(table)])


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


def searches_under_writes(tw: Client) -> Iterator[Row]:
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
        results = [*upserts(tw), *searches_under_writes(tw), *columns_and_filters(tw)]
    results += filters_with_nulls()
    return report.table(["measure", "result", "target"], results)
