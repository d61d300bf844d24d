"""Callers that wait on one column share a pass, and each gets what it would have got alone."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from support.checks import assert_same, refused
from support.searching import METRICS, best_of, hard_filters, hard_options, scores_of, stored
from support.servers import eventually
from tensorwire import Pipeline, Ragged, column
from tensorwire_service.kernels.cpu.search import passes
from tensorwire_service.resources.time_slice import TimeSlice


def _nearest(vectors):
    p = Pipeline()
    values, indices = p.topk(p.input("queries") @ vectors.T, k=4, largest=False)
    p.output(values=values, indices=indices)
    return p


def test_unlike_callers_share_one_pass(local, monkeypatch, tune):
    tune(narrow_share=-1)
    rng = np.random.default_rng(0)
    table = rng.standard_normal((4500, 120), np.float32)
    table[rng.integers(0, 4500, 9)] = np.nan
    vectors, calls = stored(local, table), []
    for number in range(12):
        queries = rng.normal(size=(count := number % 3 + 1, 120))
        options = hard_filters(rng, 4500, count) | {
            "k": 3**number % 50,
            "metric": METRICS[number // 4],
        }
        calls.append((queries, options))
    for metric in METRICS * 3:
        options = hard_options(rng, queries, table, metric)
        calls.append((queries, options | {"k": options["k"] and min(options["k"], 30)}))
    # Two biases that start at one address.
    bits = rng.integers(0, 50, 4500, np.int16)
    calls += [(queries, {"k": 3, "bias": each}) for each in (bits, bits.view(np.int8)[:4500])]

    answer, all_waiting, sizes = passes.scan, threading.Event(), []

    def held(ctx, table, index, batch):
        sizes.append(len(batch))
        assert all_waiting.wait(60)
        answer(ctx, table, index, batch)

    monkeypatch.setattr(passes, "scan", held)
    with ThreadPoolExecutor(len(calls) + 2) as threads:
        threads.submit(local.search, table[0], vectors, k=1)
        eventually(lambda: sizes)
        found = [threads.submit(local.search, q, vectors, **options) for q, options in calls]
        fused = threads.submit(local.run, _nearest(vectors), queries=table[:2])
        with refused("index_out_of_range"):
            local.search(table[0], vectors, exclude=[4500], k=1)
        (queue,) = local._service._batcher._queues.values()
        eventually(lambda: len(queue.callers) == len(calls) + 2)
        all_waiting.set()
    assert sizes == [1, len(calls) + 1]
    for (queries, options), each in zip(calls, found, strict=True):
        assert_same(each.result(), best_of(queries, table, **options))
    want = local.topk(scores_of(table[:2], table), k=4, largest=False)
    assert_same(fused.result(), want._asdict())


def test_narrow_searches_share_a_pass_when_threads_are_crowded(local, monkeypatch):
    rng = np.random.default_rng(2)
    table, tenant = rng.standard_normal((20_000, 64), np.float32), np.arange(20_000) % 199
    vectors = stored(local, table)
    answer, all_waiting, sizes = passes.scan, threading.Event(), []

    def held(ctx, table, index, batch):
        sizes.append(len(batch))
        assert all_waiting.wait(60)
        answer(ctx, table, index, batch)

    monkeypatch.setattr(passes, "scan", held)
    monkeypatch.setattr(TimeSlice.enter, "__defaults__", (True,))
    with ThreadPoolExecutor(10) as threads:
        threads.submit(local.search, table[0], vectors, tenant == 0, k=1)
        eventually(lambda: sizes)
        found = [
            threads.submit(local.search, table[[n]], vectors, tenant == n, k=5) for n in range(9)
        ]
        try:
            (queue,) = local._service._batcher._queues.values()
            eventually(lambda: len(queue.callers) == 10)
        finally:
            all_waiting.set()
    assert sizes == [1, 9]
    for n, each in enumerate(found):
        assert_same(each.result(), best_of(table[[n]], table, tenant == n, k=5))


def test_concurrent_callers_of_a_server(remote, http, local):
    def passes_and_queries():
        page = http.get("/metrics").text
        found = (
            re.search(rf"^tensorwire_scan_queries_{e} (\S+)", page, re.M) for e in ("count", "sum")
        )
        return np.array([float(each[1]) if each else 0 for each in found])

    rng = np.random.default_rng(1)
    table, in_stock = rng.standard_normal((100_000, 64), np.float32), rng.random(100_000) < 0.5
    remote.tables.put("shop", {"embedding": table, "in_stock": in_stock})
    p, vectors = Pipeline(), column("shop", "embedding")
    seen = p.input("history")
    values, indices = p.search(p.mean(vectors[seen], axis=1), vectors, exclude=seen, k=5)
    p.output(values=values, indices=indices)
    url = "/v1/ops/search?table=@shop.embedding&where=@shop.in_stock&k=10&metric=cosine"

    def call(row):
        if row % 2:
            return remote.run(p, history=Ragged.from_rows([[row]]))["indices"][0].tolist()
        return http.post(url, json={"queries": table[row].tolist()}).json()["indices"]

    before = passes_and_queries()
    with ThreadPoolExecutor(32) as threads:
        found = list(threads.map(call, range(192)))
    for row, got in enumerate(found):
        options = {"where": in_stock, "k": 10, "metric": "cosine"}
        options = {"exclude": [row], "k": 5} if row % 2 else options
        want = local.search(table[row], table, **options).indices.tolist()
        assert (got if row % 2 else got["data"]) == want
    eventually(lambda: (passes_and_queries() - before)[1] == 192)
    assert (passes_and_queries() - before)[0] < 192
    remote.tables.delete("shop")
