"""Random writes, reads, searches, compactions and restarts, against a dict."""

from contextlib import ExitStack

import numpy as np
import pytest

from support.catalogue import Catalogue, rows_of
from support.stores import embedded_with
from tensorwire import column
from tensorwire_service.resources.memory import MemoryPool
from tensorwire_service.store.fs import files

SPAN = 300
# With these, a table of a hundred rows takes the paths of a large one.
SMALL = {
    "min_shared_entries": 1,
    "min_shared_rows": 1,
    "min_mapped_copy_bytes": 64,
    "min_spare_index_entries": 2,
    "replay_bytes": 500,
    "replay_entries": 16,
    "dictionary_run_entries": 40,
    "dictionary_run_bytes": 100,
    "max_dictionary_slots": 64,
    "catch_up_bytes": 300,
    "min_compaction_waste": 6000,
}


def check(tw, table):
    found = rows_of(tw)
    assert found == table.rows
    rows = [*found.values()]
    sought = table.some_ids(30, SPAN)
    places = {id: place for place, id in enumerate(found)}
    known = [places[id] for id in sought if id in places]
    assert tw.lookup(column("t", "id"), sought, missing="drop").tolist() == known

    kinds, words = [row["kind"] for row in rows], [table.word(n) for n in range(60)]
    firsts = [kinds.index(word) for word in words if word in kinds]
    assert tw.lookup(column("t", "kind"), words, missing="drop").tolist() == firsts
    tags = {tag for row in rows for tag in row["tags"]}
    assert tw.isin(words, column("t", "tags")).tolist() == [word in tags for word in words]
    prices = {row["price"] for row in rows}
    assert tw.isin(range(100), column("t", "price")).tolist() == [n in prices for n in range(100)]

    query = table.random.integers(-3, 4, table.width).astype(np.float32)
    scores = np.array([row["vector"] for row in rows]).reshape(-1, table.width) @ query
    best = tw.search(query, column("t", "vector"), k=7)
    assert best.indices.tolist() == np.argsort(-scores, kind="stable")[:7].tolist()


@pytest.mark.parametrize(
    ("seed", "as_text", "memory"), [(0, False, 1 << 30), (1, True, None), (2, True, 120_000)]
)
def test_a_table_holds_what_a_dict_does(tmp_path, monkeypatch, tune, caplog, seed, as_text, memory):
    def worker():
        return stack.enter_context(embedded_with(tmp_path, memory and MemoryPool(memory)))

    # Under tight memory most writes lead to a compaction, whose synced files are slow to delete.
    monkeypatch.setattr(files, "_sync", lambda *_: None)
    tune(**SMALL, keys_scanned_per_probe=seed % 2)
    table, held, folders = Catalogue(seed, as_text), [], set()
    draw = table.random.integers
    with ExitStack() as stack:
        workers = [worker() for _ in range(3)]
        info = table.put(workers[0], 100)
        for step in range(120):
            tw, action = workers[draw(3)], draw(10)
            if step == 60:
                info = table.delete(tw, [*table.rows])
            elif action < 3:
                info = table.upsert(tw, table.some_ids(draw(1, 80 if action else 3), SPAN))
            elif action < 6 and table.rows:
                names = table.random.permutation(["kind", "price", "vector", "tags"])[: draw(1, 3)]
                ids = [[*table.rows][at] for at in draw(len(table.rows), size=draw(1, 9))]
                info = table.upsert(tw, ids, names.tolist())
            elif action < 8:
                info = table.delete(tw, table.some_ids(draw(40), SPAN))
            elif action == 8:
                workers.pop(0).close()
                workers.append(worker())
            else:
                values = tw.tables.download("t")
                held.append((values, {name: value.tolist() for name, value in values.items()}))
            reader = workers[draw(3)]
            assert (reader.tables.get("t").version, info.rows) == (info.version, len(table.rows))
            if draw(3):
                check(reader, table)
            folders.add((tmp_path / "tables/t/current").read_text())
    for values, lists in held:
        assert {name: value.tolist() for name, value in values.items()} == lists
    assert len(folders) > 3
    assert not caplog.records
