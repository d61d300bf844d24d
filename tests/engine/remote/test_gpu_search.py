"""`search` with its scan on the device gives the CPU's bits."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support.checks import assert_same
from support.gpus import DEVICE, ON_HARDWARE, with_gpu
from support.searching import (
    MAKERS,
    METRICS,
    TABLE_DTYPES,
    best_of,
    hard_case,
    hard_filters,
    hard_options,
)
from support.servers import eventually
from tensorwire import Pipeline, Ragged, column

VECTORS = column("catalogue", "vectors")
# These rows are sampled twice, and are far more than a query's list holds.
MANY_ROWS = 300_000 if ON_HARDWARE else 1000


@pytest.fixture(scope="module")
def gpu_service(tmp_path_factory):
    """These tests get a worker of their own, since they leave many tables behind."""
    with with_gpu(tmp_path_factory.mktemp("gpu")) as embedded:
        yield embedded


def assert_found_there(gpu, queries, table, **options):
    before = gpu._service.gpu.requests
    assert_same(gpu.search(queries, VECTORS, **options), best_of(queries, table, **options))
    assert gpu._service.gpu.requests == before + 1


@pytest.mark.parametrize("maker", MAKERS, ids=lambda maker: maker.__name__.strip("_"))
def test_tables_made_to_defeat_the_bounds(gpu, maker):
    first = MAKERS.index(maker)
    for seed in range(first, first + (6 if ON_HARDWARE else 2)):
        rng = np.random.default_rng([first, seed])
        rows = rng.choice([1, 65, 4000] if ON_HARDWARE else [1, 70, 127])
        count, width = rng.choice([1, 3, 41] if ON_HARDWARE else [1, 3]), rng.choice([1, 7, 37])
        dtype = TABLE_DTYPES[seed % 6 if seed > first else 0]
        table, queries = hard_case(rng, maker, dtype, rows, width, count)
        gpu.tables.put("catalogue", {"vectors": table}, key="")
        for metric in METRICS:
            assert_found_there(gpu, queries, table, k=int(rng.choice([1, 2, 10])), metric=metric)
            assert_found_there(gpu, queries, table, **hard_options(rng, queries, table, metric))


def test_the_bounds_allow_for_a_rows_rounding(gpu):
    """The best row's codes all round down, and those of the next round up."""
    table = np.array([[127] + [0.49] * 8, [127] + [0.51] * 7 + [0]], np.float32)
    table = np.concatenate([table, -table])
    gpu.tables.put("catalogue", {"vectors": table}, key="")
    assert_found_there(gpu, np.array([[0] + [1] * 8]), table, k=1)


def test_each_query_of_a_large_batch_meets_each_row(gpu):
    rng, count = np.random.default_rng(0), 35
    table = rng.normal(size=(count + 64, 40)).astype(np.float32)
    gpu.tables.put("catalogue", {"vectors": table}, key="")
    assert_found_there(gpu, table[::-1][:count], table, k=1)


def test_a_cosine_is_from_minus_one_to_one(gpu):
    gpu.tables.put("catalogue", {"vectors": np.array([[1.0] * 3, [-1.0] * 3])}, key="")
    before = gpu._service.gpu.requests
    assert gpu.search(np.ones(3), VECTORS, k=2, metric="cosine").values.tolist() == [1, -1]
    assert gpu._service.gpu.requests == before + 1


def catalogue(rows, width=8, seed=0):
    rng = np.random.default_rng(seed)
    return {
        "id": np.arange(rows),
        "vectors": rng.normal(size=(rows, width)).astype(np.float32),
        "wanted": rng.random(rows) < 0.7,
        "boost": rng.random(rows).astype(np.float32),
    }


def test_only_a_few_rows_are_scored_and_only_the_results_come_back(gpu):
    table, moved = catalogue(MANY_ROWS)["vectors"], gpu._service.gpu.transferred
    gpu.tables.put("catalogue", {"vectors": table}, key="")
    moved.clear()
    queries, p = np.eye(8)[:2] * [[1], [-1]], Pipeline()
    assert_found_there(gpu, queries, table, k=2)
    assert 0 < moved["out"] < 600
    p.output(best=p.search(queries, VECTORS, k=2).indices)
    assert 4 <= gpu.explain(p)["steps"][0]["search"]["rows_scored"] < 50


def test_a_filter_that_hides_from_the_samples_is_scanned_again(gpu):
    table, blocks = catalogue(MANY_ROWS)["vectors"], np.arange(MANY_ROWS) // 64
    gpu.tables.put("catalogue", {"vectors": table}, key="")
    assert_found_there(gpu, np.ones((1, 8)), table, where=np.gcd(blocks, 2 * 3 * 13) == 1, k=2)


def test_null_rows_weights_and_queries_take_no_room_in_the_lists(gpu):
    items = catalogue(MANY_ROWS)
    table, weight = items["vectors"], items["boost"]
    table[::3], weight[1::3] = np.nan, np.nan
    gpu.tables.put("catalogue", {"vectors": table}, key="")
    assert_found_there(gpu, np.ones((2, 8)) * [[1], [np.nan]], table, weight=weight, k=2)


def test_a_group_that_has_the_best_rows_does_not_raise_the_threshold(gpu):
    table = catalogue(MANY_ROWS)["vectors"]
    group = np.ma.masked_array(np.arange(MANY_ROWS) % 50, np.arange(MANY_ROWS) % 7 == 0)
    group.data[table.sum(1).argsort()[-40:]] = 3
    gpu.tables.put("catalogue", {"vectors": table}, key="")
    assert_found_there(gpu, np.ones((1, 8)), table, group=group, per_group=2, k=9)


def test_a_query_with_too_many_candidates_is_left_to_the_cpu(gpu):
    gpu.tables.put("catalogue", {"vectors": np.ones((MANY_ROWS, 1), np.float32)}, key="")
    p = Pipeline()
    p.output(best=p.search([1], VECTORS, k=2).indices)
    assert gpu.run(p)["best"].tolist() == [0, 1]
    assert gpu.explain(p)["steps"][0]["device"] == "cpu"


def test_a_range_is_whole_if_the_gpu_declines_some_of_its_queries(gpu, tune):
    tune(max_pass_queries=1)
    rows, before = 5000 if ON_HARDWARE else 150, gpu._service.gpu.requests
    table = np.arange(rows, dtype=np.float32)[:, None]
    gpu.tables.put("catalogue", {"vectors": table}, key="")
    queries = np.array([[1], [rows], [1.01]])
    want = best_of(queries, table, threshold=rows - 5)
    assert_same(gpu.search(queries, VECTORS, threshold=rows - 5), want)
    assert gpu._service.gpu.requests == before + 2


def test_a_column_that_does_not_fit_has_its_candidates_sent(tmp_path):
    rng = np.random.default_rng(0)
    table = rng.normal(size=(20_000 if ON_HARDWARE else 200, 64))
    with with_gpu(tmp_path, memory_limit=table.nbytes) as gpu:
        assert gpu._service.gpu.has_started.wait(600)
        gpu.tables.put("catalogue", {"vectors": table}, key="")
        assert_found_there(gpu, table[:2], table, bias=rng.random(len(table)), k=3)
        assert 0 < gpu._service.gpu.transferred["in"] < table.nbytes / 2


def test_the_cpu_scans_for_a_card_without_tensor_cores(gpu, monkeypatch):
    gpu.tables.put("catalogue", {"vectors": np.eye(3)}, key="")
    monkeypatch.setattr(gpu._service.gpu, "scans", False)
    before = gpu._service.gpu.requests
    assert gpu.search([0, 1, 0], VECTORS, k=1).indices.tolist() == [1]
    assert gpu._service.gpu.requests == before


def test_a_change_uploads_only_its_rows(gpu, local):
    rows, moved = 50_000 if ON_HARDWARE else 600, gpu._service.gpu.transferred
    filters = {"where": column("catalogue", "wanted"), "bias": column("catalogue", "boost")}

    def uploaded_after(change):
        for tw in (gpu, local):
            change(tw.tables)
        moved.clear()
        got, want = (
            (tw.search(np.ones(8), VECTORS, **filters, k=3), tw.gather(VECTORS, [0, 5, -1]))
            for tw in (gpu, local)
        )
        assert_same(got, want)
        return moved["in"]

    def upsert(*ids):
        new = catalogue(len(ids), seed=sum(ids)) | {"id": ids, "wanted": [True] * len(ids)}
        return lambda tables: tables.upsert("catalogue", new | {"vectors": abs(new["vectors"]) * 9})

    assert (
        uploaded_after(lambda tables: tables.put("catalogue", catalogue(rows), key="id"))
        > 50 * rows
    )
    for change in (
        upsert(5),
        upsert(*range(rows, rows + 3)),
        lambda tables: tables.delete_rows("catalogue", [0, rows + 1]),
        upsert(7, rows + 9),
    ):
        assert uploaded_after(change) < 5000
    # Past the end of the quantized index's last block.
    assert uploaded_after(upsert(*range(2 * rows, 2 * rows + 70))) < 70 * 150


def test_callers_share_a_scan_and_keep_their_own_arguments(gpu, monkeypatch):
    items, scanner = catalogue(90), gpu._service.scanner
    gpu.tables.put("catalogue", items, key="")
    rng, sizes, may_go = np.random.default_rng(1), [], threading.Event()
    scan = scanner.scan

    def held_back(ctx, locator, table, searches):
        sizes.append(len(searches))
        may_go.wait(60)
        return scan(ctx, locator, table, searches)

    monkeypatch.setattr(scanner, "scan", held_back)
    calls = [
        (rng.normal(size=(n, 8)), hard_filters(rng, 90, n) | {"k": n + 1, "metric": METRICS[n % 3]})
        for n in (1, 2, 3, 1)
    ]
    with ThreadPoolExecutor(4) as pool:
        answers = [pool.submit(gpu.search, calls[0][0], VECTORS, **calls[0][1])]
        eventually(lambda: sizes)
        answers += [pool.submit(gpu.search, q, VECTORS, **options) for q, options in calls[1:]]
        queues = gpu._service._batcher._queues.values()
        eventually(lambda: sum(len(queue.callers) for queue in queues) == 4)
        may_go.set()
    assert sizes == [1, 3]
    for answer, (queries, options) in zip(answers, calls, strict=True):
        assert_same(answer.result(), best_of(queries, items["vectors"], **options))


@pytest.mark.parametrize("largest", [True, False])
def test_matmul_and_topk_of_a_large_column_scan_there_too(gpu, local, tune, largest):
    tune(min_shared_entries=0, min_shared_rows=1)
    items, p = catalogue(80), Pipeline()
    items["vectors"][[3, 70], 0] = np.nan, np.inf
    for tw in (gpu, local):
        tw.tables.put("catalogue", items, key="")
    user = p.sum(VECTORS[p.input("seen")], axis=1)
    best = p.topk(user @ VECTORS.T * 2 + 1, p.input("seen"), k=3, largest=largest)
    p.output(values=best.values, indices=best.indices)
    seen = Ragged.from_rows([[1, 2], [9]])
    assert_same(gpu.run(p, seen=seen), local.run(p, seen=seen))
    devices = {step["op"]: step["device"] for step in gpu.explain(p, seen=seen)["steps"]}
    assert (devices["sum"], devices["topk"]) == ("cpu", DEVICE)
