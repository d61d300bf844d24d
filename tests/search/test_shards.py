"""Scans that are split by rows. These shards are in this process; deploy/checks has Ray's."""

import asyncio
import pickle
import threading
from concurrent.futures import Future

import numpy as np
import pytest

from support.checks import assert_same, refused
from support.searching import MAKERS, METRICS, TABLE_DTYPES, best_of, hard_case, hard_options
from support.servers import eventually
from tensorwire import Pipeline, Ragged, column
from tensorwire_service import Embedded
from tensorwire_service.engine.remote.shards import scanner
from tensorwire_service.engine.remote.shards.shard import Shard
from tensorwire_service.kernels.cpu.search import passes
from tensorwire_service.resources.limits import Limits
from tensorwire_service.search import merge

VECTORS, WANTED, BOOST = (column("items", name) for name in ("vectors", "wanted", "boost"))


class LocalShards:
    count = 3

    def __init__(self, folder):
        self.shards = [Shard(folder, 2, Limits(), f"node{n}") for n in range(self.count)]
        self.lost, self.requests, self.before_each = set(), [], lambda: None
        self.hung, self.unanswered = set(), []

    def call(self, number, request, _ctx):
        self.before_each()
        self.requests.append(request := pickle.loads(pickle.dumps(request)))
        reply = Future()
        if number in self.lost:
            reply.set_exception(ConnectionError("its node has gone"))
        elif number in self.hung:
            self.unanswered.append((number, request, reply))
        else:
            reply.set_result(asyncio.run(self.shards[number].scan(request)))
        return reply

    def wake(self):
        self.hung.clear()
        for number, request, reply in self.unanswered:
            if not reply.cancelled():
                reply.set_result(asyncio.run(self.shards[number].scan(request)))

    def find_again(self):
        self.requests.append("found again")

    def wait_for_indexes(self):
        for shard in self.shards:
            shard.tables.wait_for_indexes()


@pytest.fixture
def shards(tiny, tmp_path, tune):
    tune(min_sharded_entries=1)
    shards = LocalShards(tmp_path / "data")
    tiny._service.scanner = scanner.ShardedScanner(shards)
    yield shards
    for shard in shards.shards:
        shard.close()


def catalogue(ids, seed=0):
    rng, rows = np.random.default_rng(seed), len(ids)
    return {
        "id": np.array(ids),
        "vectors": rng.normal(size=(rows, 9)).round(1).astype(np.float32),
        "wanted": rng.random(rows) < 0.7,
        "boost": rng.random(rows).round(1),
    }


def assert_right(tw, items, k=5):
    queries = np.eye(9)[:2]
    want = best_of(queries, items["vectors"], items["wanted"], items["boost"], k=k)
    assert_same(tw.search(queries, VECTORS, WANTED, BOOST, k=k), want)


@pytest.mark.parametrize("maker", MAKERS, ids=lambda maker: maker.__name__.strip("_"))
def test_the_answer_is_that_of_one_machine(tiny, shards, maker):
    for seed, dtype in enumerate(TABLE_DTYPES):
        rng = np.random.default_rng([MAKERS.index(maker), seed])
        rows, count = rng.choice([1, 2, 65, 200, 500]), rng.choice([1, 2, 9])
        table, queries = hard_case(rng, maker, dtype, rows, rng.choice([1, 7, 40]), count)
        tiny.tables.put("items", {"vectors": table})
        for metric in METRICS:  # The first is answered without the shards' indexes.
            options = hard_options(rng, queries, table, metric)
            assert_same(
                tiny.search(queries, VECTORS, **options), best_of(queries, table, **options)
            )
            shards.wait_for_indexes()
    assert shards.requests


def test_stored_groups_and_weights_with_nulls_are_those_of_one_machine(tiny, shards):
    items, rng = catalogue(range(300)), np.random.default_rng(1)
    maker = np.where(rng.random(300) < 0.1, None, rng.choice(["a", "b", "c"], 300))
    stars = np.ma.array(rng.integers(-2, 5, 300), mask=rng.random(300) < 0.1)
    tiny.tables.put("items", items | {"maker": maker.tolist(), "stars": stars}, key="id")
    stored = {"group": column("items", "maker"), "weight": column("items", "stars")}
    given = {"group": maker, "weight": stars.astype(float).filled(np.nan)}
    for options in ({"k": 12}, {"threshold": 1.0}):
        want = best_of(np.eye(9), items["vectors"], **given, **options)
        assert_same(tiny.search(np.eye(9), VECTORS, **stored, **options), want)
    assert all("group" in each.searches.headers[0]["columns"] for each in shards.requests)


@pytest.mark.parametrize("rows", [6000, 18_000], ids=["all together", "each alone"])
def test_too_many_rows_within_a_threshold_are_refused_before_they_are_merged(
    tiny, shards, monkeypatch, rows
):
    tiny.tables.put("items", {"vectors": np.ones((rows, 1), np.float32)})
    tiny._service.limits = Limits(max_request_bytes=1 << 20)
    monkeypatch.setattr(merge, "select", None)
    with refused("limit_exceeded", "threshold", "max_request_bytes"):
        tiny.search(np.ones((7, 1)), VECTORS, threshold=0)


def test_a_cosine_is_at_most_one(tiny, shards):
    tiny.tables.put("items", {"vectors": np.ones((3, 3))})
    assert tiny.search(np.ones(3), VECTORS, k=3, metric="cosine").values.tolist() == [1] * 3
    assert shards.requests


@pytest.mark.parametrize("largest", [True, False])
def test_matmul_and_topk_keep_their_order_for_nan(tiny, shards, tmp_path, largest):
    items, p = catalogue(range(300)), Pipeline()
    items["vectors"][[3, 150, 290], 0] = np.nan, np.inf, np.nan
    tiny.tables.put("items", items)
    best = p.topk(p.input("q") @ VECTORS.T + 1, [[3], [-1]], WANTED, k=4, largest=largest)
    p.output(values=best.values, indices=best.indices)
    queries = np.float32([np.ones(9), -np.ones(9)])
    with Embedded(tmp_path / "data") as alone:
        assert_same(tiny.run(p, q=queries), alone.run(p, q=queries))
    assert shards.requests[0].searches.headers[0]["columns"].keys() == {"where"}


def test_stored_filters_go_by_name_and_a_computed_mask_as_bits(tiny, shards):
    tiny.tables.put("items", items := catalogue(range(2400)))
    assert_right(tiny, items)
    assert {tuple(each.searches.tensors) for each in shards.requests} == {("0.queries",)}
    tiny.search(np.ones(9), VECTORS, BOOST > 0.5, k=1)
    assert [each.searches.tensors["0.where"].nbytes for each in shards.requests[-3:]] == [100] * 3


def test_each_shard_indexes_its_own_rows_and_follows_their_changes(tiny, shards, tmp_path):
    rng = np.random.default_rng(0)
    tiny.tables.put("items", items := catalogue(range(3000)), key="id")
    assert_right(tiny, items)
    shards.wait_for_indexes()
    indexes = sorted((tmp_path / "data").rglob("*screen*"))
    assert [path.name.split("rows-")[1].split("-for")[0] for path in indexes] == [
        "0-to-1000",
        "1000-to-2000",
        "2000-to-last",
    ]
    for seed in range(8):
        new = catalogue(rng.integers(0, 3100, 9), seed)
        tiny.tables.upsert("items", new | {"vectors": abs(new["vectors"]) * 3})
        tiny.tables.delete_rows("items", rng.integers(0, 3100, 4))
        assert_right(tiny, tiny.tables.download("items"))
    assert sorted((tmp_path / "data").rglob("*screen*")) == indexes


def test_a_table_that_shrinks_leaves_a_shard_without_rows(tiny, shards, monkeypatch):
    monkeypatch.setattr(tiny._service.tables._compactor, "consider", lambda *_: None)
    tiny.tables.put("items", catalogue(range(300)), key="id")
    tiny.tables.delete_rows("items", np.arange(0, 300, 2))
    assert_right(tiny, tiny.tables.download("items"), k=200)
    assert {request.rows.start for request in shards.requests} == {0, 100}


@pytest.mark.parametrize("key", [None, "id"])
def test_shards_scan_the_version_that_the_request_holds(tiny, shards, key):
    tiny.tables.put("items", items := catalogue(range(300)), key=key)
    write, others = tiny.tables.upsert if key else tiny.tables.put, [catalogue(range(300), 1)]
    shards.before_each = lambda: others and write("items", others.pop())
    assert_right(tiny, items)
    assert_right(tiny, catalogue(range(300), 1))


def test_a_version_that_has_gone_is_never_answered_from_another(tiny, shards):
    tiny.tables.put("items", catalogue(range(300)))

    def replace():
        tiny.tables.put("items", catalogue(range(300), 1))
        tiny._service.tables.sweep(grace=0)

    shards.before_each = replace
    with refused("not_ready", "version of table items"):
        tiny.search(np.ones(9), VECTORS, k=1)


def test_the_rows_of_a_lost_shard_are_scanned_by_another(tiny, shards):
    tiny.tables.put("items", items := catalogue(range(300)))
    p = Pipeline()
    p.output(best=p.search(np.ones(9), VECTORS, exclude=[1], k=2).indices)

    def who_scanned():
        assert_right(tiny, items)
        explanation = tiny.explain(p)
        assert "scanned rows 200 to 300 on shard" in str(explanation)
        return [(each["shard"], each["rows"]) for each in explanation["steps"][0]["shards"]]

    assert who_scanned() == [(0, [0, 100]), (1, [100, 200]), (2, [200, 300])]
    shards.lost = {1, 2}
    assert who_scanned() == [(0, [0, 100]), (0, [100, 200]), (0, [200, 300])]
    shards.lost = {0, 1, 2}
    with refused("not_ready", "no shard"):
        tiny.search(np.ones(9), VECTORS, k=1)
    assert "found again" in shards.requests


def _scanning_shards(tw):
    p = Pipeline()
    p.output(best=p.search(np.ones(9), VECTORS, k=2).indices)
    return [each["shard"] for each in tw.explain(p)["steps"][0]["shards"]]


@pytest.mark.parametrize("hung", [{1}, {1, 2}])
def test_a_shard_that_hangs_is_left_out_until_it_answers(tiny, shards, tune, hung):
    tune(shard_overdue_seconds=0, shard_overdue_factor=0)
    tiny.tables.put("items", items := catalogue(range(300)))
    shards.hung |= hung
    assert_right(tiny, items)
    left = [(number, request) for number, request, reply in shards.unanswered if not reply.done()]
    assert sorted((number, request.searches.headers) for number, request in left) == [
        (number, []) for number in sorted(hung)
    ]
    calls = len(shards.unanswered)
    assert hung.isdisjoint(_scanning_shards(tiny))
    assert len(shards.unanswered) == calls
    shards.wake()
    assert _scanning_shards(tiny) == [0, 1, 2]


def test_an_overdue_shard_still_answers_if_no_other_can(tiny, shards, tune):
    tune(shard_overdue_seconds=0)
    tiny.tables.put("items", items := catalogue(range(300)))
    shards.hung = {2}
    shards.before_each = lambda: shards.unanswered and shards.lost.update({0, 1})
    shards.find_again = shards.wake
    assert_right(tiny, items)


def test_a_cancelled_scan_stops_and_holds_up_no_other(tiny, shards, monkeypatch):
    tiny.tables.put("items", items := catalogue(range(300)))
    assert_right(tiny, items)
    shard, request = shards.shards[0], shards.requests[0]
    answer, has_begun, scans = passes.scan, threading.Event(), []

    def endless_at_first(ctx, *arguments):
        scans.append(ctx)
        if len(scans) == 1:
            has_begun.set()
            eventually(ctx.deadline.check)
        answer(ctx, *arguments)

    async def cancel_two_of_three():
        running, queued, last = (asyncio.create_task(shard.scan(request)) for _ in range(3))
        await asyncio.to_thread(has_begun.wait, 60)
        queued.cancel()
        await asyncio.wait([queued])
        running.cancel()
        return await asyncio.wait_for(last, 20)

    monkeypatch.setattr(passes, "scan", endless_at_first)
    assert asyncio.run(cancel_two_of_three()).results
    assert len(scans) == 2


def test_a_small_table_stays_here(tiny, shards, tune):
    tune(min_sharded_entries=301 * 9)
    tiny.tables.put("items", items := catalogue(range(300)))
    assert_right(tiny, items)
    assert not shards.requests


def test_a_ragged_column_of_one_length_is_sharded_too(tiny, shards):
    table = catalogue(range(90))["vectors"]
    tiny.tables.put("items", {"vectors": Ragged.from_lengths(table.ravel(), [9] * 90)})
    assert_same(tiny.search(table[:2], VECTORS, k=3), best_of(table[:2], table, k=3))
    assert {request.rows.start for request in shards.requests} == {0, 30, 60}
