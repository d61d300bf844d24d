"""What a worker holds of its tables' changes counts toward max_memory_bytes."""

import errno
import tracemalloc

import numpy as np
import pytest

from support.checks import refused
from support.stores import embedded_with, open_column, private_bytes
from tensorwire import Ragged, column
from tensorwire_service.resources.memory import MemoryPool, Reservation
from tensorwire_service.store.fs.folder import DataFolder

# A row of 1 KiB, so 16 MiB in all.
COUNT, WIDTH, PAGE = 16_384, 256, 4096
MIB = 1 << 20


def rows(ids, fill):
    return {"id": ids, "vector": np.full((len(ids), WIDTH), fill, np.float32)}


def scattered(pages):
    return np.arange(pages) * 8


@pytest.fixture
def opened(tmp_path, request):
    def open_table(capacity, compacts=True):
        tw = embedded_with(tmp_path, memory_pool := MemoryPool(capacity))
        request.addfinalizer(tw.close)
        tw.tables.put("t", rows(np.arange(COUNT), 0), key="id")
        if not compacts:
            tw._service.tables._compactor.tasks.stop()
        return tw, tw._service.tables, memory_pool

    return open_table


def folder_of(root, table="t"):
    return (root / "tables" / table / "current").read_text()


def test_changed_pages_are_reserved_once_and_until_nothing_views_them(opened, tmp_path):
    tw, store, memory_pool = opened(1 << 30)
    for fill in (1, 2, 3):
        tw.tables.upsert("t", rows(scattered(200), fill))
        held = open_column(store, "t", "vector").value[8]
        assert 200 * PAGE <= private_bytes(tmp_path) <= memory_pool.taken < 220 * PAGE
        assert held[0] == fill
        if fill < 3:
            del held
    tw.tables.delete("t")
    assert memory_pool.taken >= 200 * PAGE
    del held
    assert (memory_pool.taken, private_bytes(tmp_path)) == (0, 0)


def test_the_changed_pages_of_indexes_are_reserved(opened, tmp_path, tune):
    tune(min_shared_entries=1, min_shared_rows=1)
    tw, store, memory_pool = opened(1 << 30)
    for step in range(4):
        ids = np.arange(step, COUNT + 999, 999)
        tw.tables.upsert("t", rows(ids, step + 1))
        assert tw.search(np.ones(WIDTH), column("t", "vector"), k=1).indices == step
        assert tw.lookup(column("t", "id"), step) == step
        store.wait_for_indexes()
        assert private_bytes(tmp_path) <= memory_pool.taken
    assert private_bytes(tmp_path) > 4 * len(ids) * PAGE


def test_a_request_evicts_idle_buffers(opened, tmp_path):
    tw, store, memory_pool = opened(16 * MIB, compacts=False)
    tw.tables.upsert("t", rows(scattered(512), 1))
    held, request = open_column(store, "t", "vector"), Reservation(memory_pool)
    assert not request.try_cover(15 * MIB)
    del held
    assert request.try_cover(15 * MIB)
    assert private_bytes(tmp_path) == 0
    assert tw.sum(column("t", "vector")) == 512 * WIDTH
    assert memory_pool.taken <= memory_pool.capacity


def test_the_table_that_holds_the_most_is_compacted_when_memory_is_pressed(opened, tmp_path):
    tw, store, memory_pool = opened(8 * MIB)
    tw.tables.put("other", rows(np.arange(COUNT), 0), key="id")
    before = folder_of(tmp_path), folder_of(tmp_path, "other")
    for table, pages in [("t", 400), ("other", 200)]:
        assert folder_of(tmp_path) == before[0]
        tw.tables.upsert(table, rows(scattered(pages), 1))
        assert tw.sum(column(table, "vector")) == pages * WIDTH
        store.wait_for_compactions()
    assert folder_of(tmp_path) != before[0]
    assert folder_of(tmp_path, "other") == before[1]
    assert memory_pool.taken < MIB
    assert tw.sum(column("t", "vector")) == 400 * WIDTH


def test_a_writer_compacts_before_the_changes_outgrow_a_readers_memory(opened, tmp_path):
    (tw, store, _), before = opened(8 * MIB), folder_of(tmp_path)
    tw.tables.upsert("t", rows(scattered(1100), 1))
    store.wait_for_compactions()
    assert folder_of(tmp_path) != before


def test_changes_larger_than_the_memory_take_none(opened, tmp_path):
    tw, store, memory_pool = opened(4 * MIB, compacts=False)
    tw.tables.upsert("t", rows(scattered(2000), 1))
    tw.tables.upsert("t", rows(np.arange(COUNT, 3 * COUNT // 2), 2))
    tracemalloc.start()
    vectors = open_column(store, "t", "vector").value
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak + private_bytes(tmp_path) < 2 * MIB > memory_pool.taken
    assert vectors[:, 0].sum() == 2000 + COUNT


@pytest.mark.parametrize("growth", [-1, 1])
def test_a_ragged_column_moves_in_bounded_memory(tmp_path, growth):
    values = np.arange(COUNT * WIDTH, dtype=np.int32)
    with embedded_with(tmp_path, MemoryPool(4 * MIB)) as tw:
        lists = Ragged.from_lengths(values, [WIDTH] * COUNT)
        tw.tables.put("t", {"id": np.arange(COUNT), "x": lists}, key="id", ragged="x")
        before, store = folder_of(tmp_path), tw._service.tables
        tw.tables.upsert("t", {"id": [0], "x": [[7] * (WIDTH + growth)]})
        store._compactor.tasks.stop()
        tracemalloc.start()
        found = open_column(store, "t", "x").value
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert folder_of(tmp_path) == before
        assert peak + private_bytes(tmp_path) < 2 * MIB
        assert found[0].tolist() == [7] * (WIDTH + growth)
        assert np.array_equal(found.values[WIDTH + growth :], values[WIDTH:])


def test_with_no_room_for_a_scratch_file_the_limit_holds(opened, monkeypatch):
    def read_only(*_):
        raise OSError(errno.EROFS, "Read-only file system")

    tw, store, memory_pool = opened(4 * MIB, compacts=False)
    monkeypatch.setattr(DataFolder, "scratch", read_only)
    tw.tables.upsert("t", rows(scattered(700), 1))
    assert open_column(store, "t", "vector").value[:, 0].sum() == 700
    assert memory_pool.taken > 700 * PAGE
    tw.tables.upsert("t", rows(scattered(1500), 1))
    with refused("overloaded", "max_memory_bytes", "Read-only"):
        open_column(store, "t", "vector")
