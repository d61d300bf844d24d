"""A filter saves work: which way a search goes, what it waits for, and the mask that it spares."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support.checks import assert_same, refused
from support.fusing import peak_memory
from support.searching import best_of, stored
from support.servers import eventually
from tensorwire import Pipeline, column, ops
from tensorwire_service.kernels.cpu.search import passes
from tensorwire_service.resources.time_slice import TimeSlice

ROWS = 20_011
TABLE = np.random.default_rng(0).standard_normal((ROWS, 64), np.float32)
POSITIONS = np.arange(ROWS)


def _plan(*inputs, **options):
    p = Pipeline()
    p.output(**p.search(p.input("q"), *inputs, **options)._asdict())
    return p


@pytest.mark.parametrize(
    ("where", "way", "read"),
    [
        (None, "full scan", ROWS),
        (POSITIONS % 2 == 0, "full scan", ROWS),
        (POSITIONS % 100 == 7, "kept rows", 201),
        (POSITIONS < 0, "kept rows", 0),
        (POSITIONS // 640 % 3 == 1, "skipping blocks", 6400 + 171),
    ],
)
def test_the_filter_decides_what_is_read(local, where, way, read):
    p, queries = _plan(stored(local, TABLE), where, k=5), TABLE[:1]
    assert_same(tuple(local.run(p, q=queries).values()), best_of(queries, TABLE, where, k=5))
    explanation = local.explain(p, q=queries)
    report = explanation["steps"][-1]["search"]
    assert (report["way"], report["rows_read"]) == (way, read)
    assert report["rows_scored"] == read if way == "kept rows" else 5 <= report["rows_scored"] < 200
    assert f"read {read:,} rows ({way})" in str(explanation)


@pytest.mark.parametrize("is_crowded", [False, True])
def test_a_narrow_search_does_not_wait_for_a_full_scan(local, monkeypatch, is_crowded):
    monkeypatch.setattr(TimeSlice.enter, "__defaults__", (is_crowded,))
    vectors, scan, held, may_scan = stored(local, TABLE), passes.scan, [], threading.Event()

    def first_is_held(*given):
        if not held:
            held.append(True)
            assert may_scan.wait(60)
        scan(*given)

    monkeypatch.setattr(passes, "scan", first_is_held)
    with ThreadPoolExecutor(1) as threads:
        wide = threads.submit(local.search, TABLE[0], vectors, k=1)
        eventually(lambda: held)
        for where in (POSITIONS % 200 == 3, POSITIONS < 600):
            assert local.search(TABLE[3], vectors, where, k=1).indices.tolist() == [3]
        assert not wide.done()
        may_scan.set()


@pytest.mark.parametrize(("tenants", "dtype"), [(2, int), (100, "T")], ids=["wide", "narrow"])
def test_a_filter_for_each_query_is_never_built_whole(local, tenants, dtype):
    rng, table, count = np.random.default_rng(1), np.tile(TABLE[:, :8], (5, 1)), 600
    tenant, own = (rng.integers(0, tenants, n) for n in (len(table), count))
    stock = np.ma.array(np.ones(len(table), int), mask=table[:, 0] >= 1)
    items = {"v": table, "tenant": tenant.astype(dtype), "stock": stock}
    local.tables.put("items", items)
    p = Pipeline()
    where = (column("items", "tenant") == p.input("own")[:, None]) & (column("items", "stock") > 0)
    p.output(**p.search(p.input("q"), column("items", "v"), where, k=3)._asdict())
    inputs = {"q": table[:count], "own": own.astype(dtype)}
    assert peak_memory(lambda: local.run(p, **inputs)) < count * len(table) / 5
    found = local.run(p, **inputs)["indices"]
    for at in (0, 31, 32, 599):
        mask = (tenant == own[at]) & (table[:, 0] < 1)
        assert_same(found[at], best_of(table[at], table, mask, k=3)[1][0])


def test_a_filter_in_slices_keeps_each_querys_own_arguments(tiny):
    rng, table = np.random.default_rng(2), TABLE[:300]
    tiny.tables.put("items", {"v": table, "n": (numbers := rng.integers(0, 60, 300))})
    limits, queries = rng.choice([1, 1, 50], (41, 1)), TABLE[-41:]
    options = {"weight": rng.normal(size=(41, 300)), "exclude": rng.integers(0, 300, (41, 90))}
    for more in ({"k": 4, "group": numbers % 3}, {"threshold": 2.5}):
        p = _plan(column("items", "v"), column("items", "n") < limits, **options, **more)
        want = best_of(queries, table, numbers < limits, **options, **more)
        assert_same(tuple(tiny.run(p, q=queries).values()), want)
        assert tiny.explain(p, q=queries)["steps"][-1]["fused_with"]


def test_a_filter_in_slices_is_refused_as_its_steps_would_be(tiny):
    tiny.tables.put("items", {"v": TABLE[:300], "n": np.arange(300)})
    vectors, numbers, powers = column("items", "v"), column("items", "n"), np.ones((41, 1), int)
    with refused("invalid_input", "where", "booleans"):
        tiny.search(TABLE[:41], vectors, numbers + powers, k=1)
    with refused("invalid_input", "where", "(300,) or (40, 300)"):
        tiny.search(TABLE[:40], vectors, numbers > powers, k=1)
    powers[40] = -1
    with refused("invalid_input", "negative"):
        tiny.search(TABLE[:41], vectors, ops.power(numbers, powers) > 5, k=1)
