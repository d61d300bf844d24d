"""What a worker has made of a table is not made again: buffers, manifests and indexes."""

import numpy as np
import pytest

from support.stores import new_context, open_column
from tensorwire_service.ops.framework.quantized import ranges_of
from tensorwire_service.store.fs import mapping
from tensorwire_service.store.indexes import building
from tensorwire_service.store.versions import generation
from tensorwire_service.store.wal import reader


def test_every_column_that_stays_open_keeps_its_changes(local, monkeypatch, tune):
    def read_patch(*arguments):
        reads.append(1)
        return real(*arguments)

    reads, real, store = [], reader.read_patch, local._service.tables
    names = [f"c{number}" for number in range(1100)]
    tune(compaction_score=np.inf)
    monkeypatch.setattr("os.fsync", lambda _: None)
    local.tables.put("t", {"id": [1]} | {name: np.zeros(1) for name in names}, key="id")
    local.tables.upsert("t", {"id": [1]} | {name: np.ones(1) for name in names})
    monkeypatch.setattr(reader, "read_patch", read_patch)
    for _ in range(2):
        assert sum(open_column(store, "t", name).value[0] for name in names) == len(names)
    assert len(reads) == len(names)


def test_manifests_are_kept_in_a_share_of_the_memory(tmp_path, monkeypatch, tune, request):
    def parse(self, table, *arguments):
        parsed.append(table)
        real(self, table, *arguments)

    tune(min_manifest_cache_bytes=1)
    local, parsed, real = request.getfixturevalue("local"), [], generation.Generation.__init__
    for name in "ab":
        local.tables.put(name, [1])
    monkeypatch.setattr(generation.Generation, "__init__", parse)
    for name in "abab":
        local.tables.get(name)
    assert parsed == ["a", "b"]


def test_idle_buffers_go_before_the_mappings_run_out(local, tune):
    names, store = [f"c{number}" for number in range(20)], local._service.tables
    numbers = np.arange(10_000)
    local.tables.put("t", dict.fromkeys(["id", *names], numbers), key="id")
    local.tables.upsert("t", {"id": [0]} | {name: [7] for name in names})
    tune(max_mappings=len(mapping._addresses) + 30)
    assert [open_column(store, "t", name).value[0] for name in names] == [7] * 20


@pytest.mark.parametrize("added", [0, 100])
def test_a_compaction_builds_the_indexes_of_shards(local, monkeypatch, tune, added):
    def index_each_range():
        vectors = open_column(store, "t", "vector")
        for each in ranges_of(vectors.locator.first_rows, 3):
            vectors.index(new_context(), each.kind)
        return vectors.locator.folder

    def rows(ids):
        return {"id": ids, "vector": np.ones((len(ids), 8), np.float32)}

    store, builds = local._service.tables, []
    local.tables.put("t", rows(np.arange(1000)), key="id")
    before = index_each_range()
    tune(compaction_score=0)
    local.tables.upsert("t", rows(np.arange(999, 1000 + added)))
    store.wait_for_compactions()
    monkeypatch.setattr(
        building.ColumnIndexes, "_fill", lambda _, kind, *__: builds.append(kind.name)
    )
    assert index_each_range() != before
    assert builds == []
