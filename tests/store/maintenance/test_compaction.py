"""What a change costs, and what goes on beside it."""

import fcntl
import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support.catalogue import Catalogue, rows_of
from support.stores import Doubling, new_context, open_column, private_bytes
from tensorwire import Client, Ragged, TensorwireError, column
from tensorwire_service import Embedded
from tensorwire_service.store.indexes import building
from tensorwire_service.store.maintenance import compaction

COUNT, WIDTH = 20_000, 64


def wide(ids, fill):
    return {"id": ids, "vector": np.full((len(ids), WIDTH), fill, np.float32)}


def nbytes_in(folder):
    total = 0
    for path in folder.rglob("*"):
        try:
            total += path.stat().st_size if path.is_file() and "index" not in path.name else 0
        except FileNotFoundError:
            continue
    return total


def test_a_write_costs_what_it_changes(local, tmp_path, monkeypatch, tune):
    def search_and_look_up(id):
        [found] = local.search(np.ones(WIDTH), column("t", "vector"), k=1).indices
        assert found == local.lookup(column("t", "id"), id)

    def fill(*arguments):
        builds.append(arguments[1].name)
        real(*arguments)

    builds, real, store = [], building.ColumnIndexes._fill, local._service.tables
    monkeypatch.setattr(building.ColumnIndexes, "_fill", fill)
    size = local.tables.put("t", wide(np.arange(COUNT), 0), key="id").nbytes
    search_and_look_up(0)
    store.wait_for_indexes()
    built, before = [*builds], nbytes_in(tmp_path)
    for step in range(1, 21):
        id = 997 * step + COUNT * (step % 2)
        local.tables.upsert("t", wide([id], step))
        local.tables.delete_rows("t", [step])
        search_and_look_up(id)
    assert (len(built), builds) == (2, built)
    assert nbytes_in(tmp_path) - before < 40 * 600
    assert 0 < private_bytes(tmp_path) < size / 4

    # Compaction builds both again before anybody can need them.
    tune(compaction_score=0)
    local.tables.upsert("t", wide([0], 99))
    store.wait_for_compactions()
    assert len(builds) == 4
    search_and_look_up(0)
    store.wait_for_indexes()
    assert len(builds) == 4


@pytest.mark.parametrize("lengths", [[], [8] * 9000, [WIDTH] * 8999 + [1], [WIDTH] * 9000])
def test_a_ragged_column_is_searched_whatever_its_first_lengths(local, tune, lengths):
    tune(compaction_score=np.inf)
    first = Ragged.from_lengths(np.zeros(sum(lengths), np.float32), lengths)
    local.tables.put("t", {"id": np.arange(len(first)), "vector": first}, key="id", ragged="vector")
    local.tables.upsert("t", wide(np.arange(9000), 0))
    for best in (5, 8000, 77):
        local.tables.upsert("t", wide([best], 1))
        assert local.search(np.ones(WIDTH), column("t", "vector"), k=1).indices.tolist() == [best]
        local.tables.upsert("t", wide([best], 0))
        local._service.tables.wait_for_indexes()


def test_a_request_keeps_its_version_and_may_index_it_late(local):
    local.tables.put("t", {"id": [1, 2, 3], "x": [10, 20, 30]}, key="id")
    store, doubling, held = local._service.tables, Doubling(), []
    for step in range(20):
        local.tables.upsert("t", {"id": [2], "x": [step]})
        held.append((open_column(store, "t", "x"), open_column(store, "t", "id")))
    assert len({id(key) for _, key in held}) == 1  # So searches of it still share their scans.
    for step, (x, _) in enumerate(held):
        assert x.index(new_context(), doubling.kind)["twice"].tolist() == [20, 2 * step, 60]
        assert not x.value.flags.writeable


def test_the_folder_stays_small_under_steady_writes(local, tmp_path):
    size, rng = (
        local.tables.put("t", wide(np.arange(4000), 0), key="id").nbytes,
        np.random.default_rng(0),
    )
    peak, folders = 0, set()
    for step in range(300):
        local.tables.upsert("t", wide(rng.integers(4000, size=10), step))
        folders.add((tmp_path / "data/tables/t/current").read_text())
        if step % 10 == 0:
            local._service.tables.wait_for_compactions()
            peak = max(peak, nbytes_in(tmp_path))
    assert 3 < len(folders) < 10
    assert peak < 2.5 * size
    local.tables.delete_rows("t", np.arange(400, 4000))
    local._service.tables.wait_for_compactions()
    local._service.tables.sweep(grace=0)
    assert nbytes_in(tmp_path) < 0.12 * size


@pytest.mark.parametrize("meanwhile", ["changed", "replaced", "deleted"])
def test_writers_go_on_during_a_compaction(local, tmp_path, monkeypatch, tune, caplog, meanwhile):
    def held_up(*arguments):
        is_copied.set()
        assert may_go_on.wait(60)

    is_copied, may_go_on, table = threading.Event(), threading.Event(), Catalogue(3, as_text=True)
    first = table.put(local, 50).version
    table.delete(local, table.some_ids(20, 50))  # Their words are dropped, and some come back.
    monkeypatch.setattr(compaction, "build_indexes", held_up)
    tune(compaction_score=0)
    table.upsert(local, table.some_ids(5, 50))
    tune(compaction_score=1)
    assert is_copied.wait(60)
    try:
        for _ in range(3):
            table.upsert(local, table.some_ids(10, 70))
            info = table.delete(local, table.some_ids(5, 70))
        if meanwhile == "replaced":
            info = table.put(local, 5)
        order = [*rows_of(local)]
        if meanwhile == "deleted":
            local.tables.delete("t")
    finally:
        may_go_on.set()
    local._service.tables.wait_for_compactions()
    assert not caplog.records
    if meanwhile == "deleted":
        assert local.tables.list() == []
        return
    assert (tmp_path / "data/tables/t/current").read_text().strip() != first
    assert (local.tables.get("t").version, [*rows_of(local)]) == (info.version, order)
    assert rows_of(local) == table.rows


def count_up(root, times):
    with Embedded(root, threads=1) as tw:
        while times:
            version = tw.tables.get("t").version
            count = tw.tables.download("t")["count"] + 1
            try:
                tw.tables.upsert("t", {"id": [0], "count": count}, if_match=version)
                times -= 1
            except TensorwireError as failure:
                assert failure.code == "version_conflict"


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_processes_that_write_and_compact_lose_no_update(local, tmp_path, tune):
    tune(min_compaction_waste=1000)
    local.tables.put("t", {"id": [0], "count": [0]}, key="id")
    count_up(tmp_path / "data", 1)
    fork = multiprocessing.get_context("fork")
    writers = [fork.Process(target=count_up, args=[tmp_path / "data", 30]) for _ in range(3)]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join(120)
        writer.kill()
    assert [writer.exitcode for writer in writers] == [0, 0, 0]
    assert local.tables.download("t")["count"].tolist() == [91]


def test_writers_to_one_table_hold_up_none_to_another(server, remote):
    for name in ("held", "free"):
        remote.tables.put(name, wide([1], 0), key="id")
    # The server is shared, and may still keep a retired table of this name.
    table = server.data_dir / "tables/held"
    version = table / (table / "current").read_text().strip()
    with (
        ThreadPoolExecutor(6) as pool,
        (version / "writers.lock").open("wb") as file,
        Client(server.url, timeout=30) as tw,
    ):
        fcntl.flock(file, fcntl.LOCK_EX)
        waiting = [pool.submit(remote.tables.upsert, "held", wide([n], 1)) for n in range(6)]
        assert [tw.tables.upsert("free", wide([n], 1)).rows for n in range(2, 9)][-1] == 8
        assert tw.tables.download("held")["id"].tolist() == [1]
        assert not any(each.done() for each in waiting)
    assert remote.tables.get("held").rows == 6
    for name in ("held", "free"):
        remote.tables.delete(name)


def test_the_gpu_answers_from_the_latest_version(gpu):
    gpu.tables.put("changing", wide(np.arange(300), 0), key="id")
    for step in range(1, 4):
        gpu.tables.upsert("changing", wide([7], step))
        for _ in range(2):
            assert gpu.gather(column("changing", "vector"), [7])[0, 0] == step
