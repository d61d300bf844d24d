"""A write touches the files, buffers and indexes of the columns that it changes, and no others."""

import numpy as np
import pytest

from support.compacting import compact
from support.stores import open_column
from tensorwire import column
from tensorwire_service.store.indexes import building
from tensorwire_service.store.versions import cache

ROWS = 9000
IDS = np.arange(ROWS)


@pytest.fixture
def files(local, tmp_path, tune):
    """Stores the table `t`. Gives a function for its files' inodes and sizes, by name."""

    def files():
        folder = tmp_path / "data/tables/t"
        paths = (folder / (folder / "current").read_text().strip()).iterdir()
        return {path.name: (path.stat().st_ino, path.stat().st_size) for path in paths}

    tune(compaction_score=np.inf)
    vectors = np.random.default_rng(0).standard_normal((ROWS, 64), np.float32)
    data = {"id": IDS, "vector": vectors, "n": IDS % 100, "word": (IDS % 7).astype(str)}
    local.tables.put("t", data, key="id")
    return files


def test_other_columns_and_their_indexes_outlast_writes_and_compaction(local, files, monkeypatch):
    def search():
        found = local.search(np.ones(64), column("t", "vector"), k=3).indices.tolist()
        local._service.tables.wait_for_indexes()
        return found

    def those_of_the_others():
        return {name: file for name, file in files().items() if name.startswith(("0.", "1."))}

    best, store = search(), local._service.tables
    before, vector = those_of_the_others(), open_column(store, "t", "vector")
    assert sum(name.endswith(".index") for name in before) == 2
    monkeypatch.setattr(building.ColumnIndexes, "_fill", lambda *_: pytest.fail("a new index"))
    local.tables.add_columns("t", {"id": IDS[::-2], "rating": IDS[::2]})
    local.tables.update("t", {"n": None}, where="n < 50")
    local.tables.drop_columns("t", ["word"])
    assert open_column(store, "t", "vector") is vector
    log = files()["changes"]
    compact(local)
    assert (search(), those_of_the_others()) == (best, before)
    assert files()["changes"] != log
    assert not any(name.startswith("3.") for name in files())
    assert local.lookup(column("t", "id"), [7]).tolist() == [7]


def test_a_column_has_a_mask_only_while_it_has_a_null(local, files):
    def masks():
        compact(local)
        return [name for name in files() if ".null." in name]

    local.tables.upsert("t", {"id": [1], "n": [5], "word": ["x"]})
    assert masks() == []
    local.tables.update("t", {"n": None}, where="id == 1")
    assert masks() == ["2.null.rows.npy"]
    local.tables.delete_rows("t", where="n is None")
    assert masks() == []
    stored = open_column(local._service.tables, "t", "n")
    assert stored.datum is stored.value


def test_a_delete_by_filter_opens_only_its_column_and_logs_each_move_once(
    local, files, monkeypatch
):
    def unmasked(self, version, field, *arguments, **options):
        opened.add(field.name)
        return real(self, version, field, *arguments, **options)

    opened, real = set(), cache.TableCache.unmasked
    monkeypatch.setattr(cache.TableCache, "unmasked", unmasked)
    assert local.tables.delete_rows("t", where="n == 3").deleted == 90
    assert opened == {"n"}
    assert files()["changes"][1] < 90 * 16 + 400
    found = local.tables.download("t")
    assert sorted(found["id"].tolist()) == IDS[IDS % 100 != 3].tolist()
    assert found["word"].tolist() == (found["id"] % 7).astype(str).tolist()
