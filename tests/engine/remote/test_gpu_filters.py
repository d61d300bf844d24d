"""A search's filter, weight and bias are computed on the device, from the columns that it holds."""

import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest

from support.checks import assert_same, refused
from support.gpus import DEVICE, ON_HARDWARE, with_gpu
from support.servers import eventually
from tensorwire import column, ops, pipeline

ROWS = 3000 if ON_HARDWARE else 40
NAMES = ("vectors", "price", "stock", "maker", "added")
vectors, price, stock, maker, added = (column("shop", name) for name in NAMES)
QUERIES, DAY = np.float32([[1, 2], [-1, 0.5]]), np.timedelta64(1, "D")
NOW = datetime(2026, 3, 1, tzinfo=UTC)


def shop(ids):
    rng, count = np.random.default_rng(ids[0]), len(ids)
    frame = pd.DataFrame(
        {
            "stock": pd.array(rng.integers(0, 5, count), "Int32"),
            "maker": rng.choice(["acme", "bolt", f"new {ids[0]}"], count),
            "added": pd.Timestamp(NOW) - pd.to_timedelta(rng.integers(0, 99, count), "D"),
        }
    ).mask(rng.random((count, 3)) < 0.2)
    rows = list(rng.normal(size=(count, 2)).astype(np.float32))
    return frame.assign(id=ids, vectors=rows, price=rng.random(count, np.float32))


@pytest.fixture(scope="module")
def gpu_service(tmp_path_factory):
    with with_gpu(tmp_path_factory.mktemp("gpu")) as embedded:
        embedded.tables.put("shop", shop(range(ROWS)), key="id")
        yield embedded


def searching(**options):
    @pipeline
    def search(queries):
        best = ops.search(queries, vectors, k=3, **options)
        return {"values": best.values, "indices": best.indices}

    return search


def run(gpu, monkeypatch, plan):
    """Checks the answer against the CPU's, and gives the sizes of the tensors that were sent."""
    worker, sent = gpu._service.gpu, []
    request = worker.request

    def watched(header, tensors, ctx):
        sent.append({name.removeprefix("0."): each.size for name, each in tensors.items()})
        return request(header, tensors, ctx)

    with monkeypatch.context() as patched:
        patched.setattr(worker, "request", watched)
        before, got = worker.requests, gpu.run(plan, queries=QUERIES)
        patched.setattr(gpu._service, "scanner", None)
        assert_same(got, gpu.run(plan, queries=QUERIES))
    assert worker.requests == before + len(sent) == before + 1
    return sent[0]


ON_THE_DEVICE = {
    "numbers": {"where": (price < 0.5) | (price > 0.9)},
    "nulls": {"where": ~(stock > 2) | stock.is_null(), "bias": stock * 2},
    "text": {"where": (maker != "acme") & (maker != "absent")},
    "lists": {"where": np.isin(maker, ["bolt", "absent"]) | ~np.isin(stock, [1, 2, 2**40])},
    "times": {"where": added < "2026-02-01T00:00Z"},
    "decay": {"weight": np.exp((added - NOW) / DAY / 30).fill_null(0.5), "bias": np.log1p(price)},
    "a column with nulls": {"weight": stock},
    "groups": {"where": price > 0.2, "group": maker, "threshold": 0.1},
    "by query": {"where": stock == np.array([[1], [3]]), "weight": price - np.float32([[0], [1]])},
}


@pytest.mark.parametrize("options", ON_THE_DEVICE.values(), ids=ON_THE_DEVICE)
def test_only_queries_and_constants_are_sent(gpu, monkeypatch, options):
    sent = run(gpu, monkeypatch, searching(**options))
    assert sent.pop("queries") == QUERIES.size
    assert max(sent.values()) <= len(QUERIES) and not sent.keys() & options.keys()


def test_the_device_follows_changes_to_columns_and_their_nulls(gpu, monkeypatch):
    plan = searching(where=(stock > 0) & (maker != "acme") & (maker != f"new {ROWS - 2}"))
    for change in (
        lambda tables: tables.upsert("shop", shop(range(ROWS - 2, ROWS + 7))),
        lambda tables: tables.update("shop", {"stock": None}, where=stock == 4),
        lambda tables: tables.delete_rows("shop", [0, 5]),
    ):
        change(gpu.tables)
        assert "where" not in run(gpu, monkeypatch, plan)


def test_what_the_device_cannot_give_the_cpus_bits_for_is_sent_whole(gpu, monkeypatch):
    plan = searching(where=(price < 0.9) & (np.cumsum(price) > 1), bias=np.sin(price * 2))
    assert run(gpu, monkeypatch, plan).keys() == {"queries", "where", "bias"}


def test_callers_with_their_own_filters_share_a_pass(gpu, monkeypatch):
    scanner, sizes, may_go = gpu._service.scanner, [], threading.Event()
    plans = [searching(where=price < most, bias=price * 2) for most in (1, 0.3, 0.6, 0.3)]
    plans.append(searching(**ON_THE_DEVICE["by query"]))
    scan = scanner.scan

    def held_back(ctx, locator, table, searches):
        sizes.append(sum(bool(each.formulas) for each in searches))
        may_go.wait(60)
        return scan(ctx, locator, table, searches)

    monkeypatch.setattr(scanner, "scan", held_back)
    with ThreadPoolExecutor(len(plans)) as pool:
        answers = [pool.submit(gpu.run, plans[0], queries=QUERIES)]
        eventually(lambda: sizes)
        answers += [pool.submit(gpu.run, plan, queries=QUERIES) for plan in plans[1:]]
        queues = gpu._service._batcher._queues.values()
        eventually(lambda: sum(len(queue.callers) for queue in queues) == len(plans))
        may_go.set()
    assert sizes == [1, 4]
    monkeypatch.setattr(gpu._service, "scanner", None)
    for answer, plan in zip(answers, plans, strict=True):
        assert_same(answer.result(), gpu.run(plan, queries=QUERIES))


def test_a_refused_entry_gives_the_cpus_error(gpu):
    with refused("invalid_input", "floor_divide", "by zero"):
        gpu.run(searching(where=8 // stock > 2), queries=QUERIES)


def test_the_cpu_computes_the_filter_if_the_worker_declines(gpu, monkeypatch):
    plan = searching(where=price < 0.5, bias=-price)
    want = gpu.run(plan, queries=QUERIES)
    assert {step["device"] for step in gpu.explain(plan, queries=QUERIES)["steps"]} == {DEVICE}
    monkeypatch.setattr(gpu._service.gpu, "request", lambda *_: None)
    assert_same(gpu.run(plan, queries=QUERIES), want)
    assert {step["device"] for step in gpu.explain(plan, queries=QUERIES)["steps"]} == {"cpu"}
