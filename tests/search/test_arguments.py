"""Shapes, refusals and limits."""

import ctypes
import mmap
import tracemalloc

import numpy as np
import pytest

from support.checks import assert_same, refused
from support.searching import METRICS, TABLE_DTYPES, best_of, index_of, searched
from tensorwire import Pipeline, Ragged
from tensorwire._core.dtypes import DTYPES
from tensorwire_service.kernels.cpu.search import passes
from tensorwire_service.resources.context import ExecContext
from tensorwire_service.resources.deadline import Deadline
from tensorwire_service.resources.limits import Limits
from tensorwire_service.resources.pool import Pool
from tensorwire_service.search.params import score_dtype

TABLE = np.float32([[0, 1], [0.5, 0.5], [2, 0]])
QUERIES = np.float32([[1, 0], [0, 1]])


def test_a_batch_is_ragged_and_one_query_has_rank_1(either):
    values, indices = either.search(
        QUERIES, TABLE, where=[True, True, False], exclude=[[], [-3]], k=2
    )
    assert (values.tolist(), indices.tolist()) == ([[0.5, 0], [0.5]], [[1, 0], [1]])
    assert isinstance(either.search(QUERIES, TABLE, k=1).indices, Ragged)
    found = either.search([1, 0], TABLE, bias=[9, 0, 0], exclude=[2, 2], k=5, metric="sqeuclidean")
    assert_same(found, (np.float32([0.5, 11]), np.array([1, 0])))
    assert either.search([1, 0], TABLE, exclude=[], k=1).indices.tolist() == [2]


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(
    "shape", [(0, 3, 2, 5), (2, 0, 2, 5), (2, 3, 0, 2), (2, 3, 2, 0), (0, 0, 0, 0)]
)
def test_any_size_may_be_zero(tiny, shape, metric):
    count, rows, width, k = shape
    queries, table = np.ones((count, width)), np.ones((rows, width), np.float16)
    filters = {"where": np.ones(rows, bool), "bias": np.ones((count, rows))}
    want = best_of(queries, table, **filters, k=k, metric=metric)
    assert_same(tiny.search(queries, table, **filters, k=k, metric=metric), want)


def test_queries_of_any_dtype_are_rounded_to_float32_first(local):
    for dtype in DTYPES.values():
        assert local.search(np.array([1, 0], dtype), TABLE, k=1).values.tolist() == [2]
    assert local.search([2**24 + 1, -(2**24)], [[1.0, 1.0]], k=1).values.tolist() == [1]
    assert local.search([2**24 + 1, -(2**24)], np.float32([[1, 1]]), k=1).values.tolist() == [0]


def test_a_table_may_be_a_view_in_a_plan(local):
    p = Pipeline()
    p.output(best=p.search(QUERIES, p.input("columns").T, k=1).indices)
    assert local.run(p, columns=TABLE.T.copy())["best"].tolist() == [[2], [0]]


@pytest.mark.parametrize(
    ("given", "code", "words"),
    [
        ({"table": TABLE[0]}, "invalid_input", ["table, float32 (2,)", "rank 2"]),
        ({"table": TABLE.astype(int)}, "invalid_input", ["table, int64", "floats, int8 or uint8"]),
        ({"table": [[1.0, 2.0], [3.0]]}, "invalid_input", ["table", "row 1 has 1"]),
        ({"queries": QUERIES[None]}, "invalid_input", ["queries", "(B, D)"]),
        ({"queries": [1, 2, 3]}, "invalid_input", ["3 entries a query", "2 a row"]),
        ({"where": [True] * 2}, "invalid_input", ["where", "(3,) or (2, 3)"]),
        ({"where": [1, 0, 1]}, "invalid_input", ["where", "booleans"]),
        ({"bias": np.ones((3, 3))}, "invalid_input", ["bias", "(3,) or (2, 3)"]),
        ({"bias": 1.0}, "invalid_input", ["bias", "(3,) or (2, 3)"]),
        ({"exclude": [0, 1]}, "invalid_input", ["exclude", "for each of the 2"]),
        ({"exclude": [[0]]}, "invalid_input", ["exclude", "for each of the 2"]),
        ({"queries": [1, 0], "exclude": [[0]]}, "invalid_input", ["exclude", "rank 1"]),
        ({"exclude": [[True], [False]]}, "invalid_input", ["exclude", "integers"]),
        ({"exclude": [[0.5], [1]]}, "invalid_input", ["0.5", "whole number"]),
        ({"exclude": [[0], [1, 3]]}, "index_out_of_range", ["index 3 at row 1", "3 entries"]),
        ({"k": -1}, "invalid_attribute", ["k"]),
        ({"metric": "l2"}, "invalid_attribute", ["metric", "sqeuclidean"]),
    ],
)
def test_refusals_name_the_cause(local, given, code, words):
    with refused(code, *words):
        local.search(**{"queries": QUERIES, "table": TABLE, "k": 1} | given)


@pytest.mark.parametrize("k", [5, 10**9])
def test_memory_does_not_grow_with_queries_times_rows(local, k):
    count, rows = 200, 100_000
    table, queries = np.ones((rows, 1), np.float32), np.ones((count, 1))
    where = np.zeros((rows, count), bool).T
    where[:, 7::20_000] = True
    bias = np.broadcast_to(np.arange(rows, dtype=np.uint32), (count, rows))
    local.search(queries, table[:9], k=1)
    tracemalloc.start()
    indices = local.search(queries, table, where, bias, k=k).indices
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert indices.tolist() == [list(range(80_007, 0, -20_000))] * count
    assert peak < count * rows / 4


@pytest.mark.parametrize(("count", "k"), [(1, 10), (300, 10), (20, 1000), (3, 20_000)])
def test_all_that_is_allocated_is_reserved(count, k):
    table, queries = (np.random.default_rng(0).random((n, 40), np.float32) for n in (30_000, count))
    searched(ExecContext(pool := Pool(2), Limits()), table, None, queries, k)
    tracemalloc.start()
    searched(ExecContext(pool, Limits()), table, None, queries, k)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    with refused("limit_exceeded", "max_request_bytes"):
        searched(ExecContext(pool, Limits(max_request_bytes=0.8 * peak)), table, None, queries, k)


def test_a_long_scan_stops_at_its_deadline(monkeypatch):
    """A table of no width can have any number of rows."""
    deadline, calls, kernel = Deadline(), [], passes.scan_runs

    def leaving(*arguments):
        deadline.is_abandoned = True
        calls.append(kernel(*arguments))
        return calls[-1]

    monkeypatch.setattr(passes, "scan_runs", leaving)
    ctx = ExecContext(Pool(1), Limits(), deadline=deadline)
    with refused("compute_timeout"):
        searched(ctx, np.empty((10**12, 0), np.float32), None, np.empty((4, 0), np.float32), 1)
    assert calls == [True]


def _fenced(array):
    """A copy that ends where a page begins that cannot be read."""
    size = array.nbytes + -array.nbytes % mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    fence = ctypes.c_void_p(pages.ctypes.data + size)
    assert ctypes.CDLL(None).mprotect(fence, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    copy = pages[size - array.nbytes : size].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


@pytest.mark.parametrize("dtype", TABLE_DTYPES, ids=str)
@pytest.mark.usefixtures("tiny")
def test_nothing_is_read_past_the_end_of_an_array(dtype):
    rng, ctx = np.random.default_rng(0), ExecContext(Pool(1), Limits())
    for rows, width, k in [
        (1, 1, 1),
        (16, 3, 2),
        (64, 16, 3),
        (65, 1, 3),
        (130, 19, 9),
        (300, 5, 300),
    ]:
        table = _fenced(rng.integers(0, 99, (rows, width)).astype(dtype))
        queries = _fenced(rng.normal(size=(3, width)).astype(score_dtype(dtype)))
        where, bias = _fenced(rng.random((3, rows)) < 0.9), _fenced(table[:, 0])
        want = best_of(queries, table, where, bias, k=k, metric="cosine")
        for index in (None, index_of(ctx, table, _fenced)):
            found = searched(ctx, table, index, queries, k, "cosine", where=where, bias=bias)
            assert_same(found, want)
