"""Random writes, reads, searches, compactions and restarts, against a dict."""

from contextlib import ExitStack

import numpy as np
import pytest

from support.catalogue import Catalogue, rows_of
from support.stores import embedded_with
from tensorwire import column
from tensorwire_service.kernels.cpu.keys import changing as keys
from tensorwire_service.resources.memory import MemoryPool
from tensorwire_service.resources.tuning import TUNING
from tensorwire_service.store.format import writer
from tensorwire_service.store.maintenance import compaction, compactor
from tensorwire_service.store.memory import buffers
from tensorwire_service.store.versions import column as following
from tensorwire_service.store.versions import replay

SPAN = 300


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
def test_a_table_holds_what_a_dict_does(tmp_path, monkeypatch, caplog, seed, as_text, memory):
    def worker():
        return stack.enter_context(embedded_with(tmp_path, memory and MemoryPool(memory)))

    for module, name, value in [
        (TUNING, "min_shared_entries", 1),
        (TUNING, "min_shared_rows", 1),
        (buffers, "_SMALLEST_MAPPED", 64),
        (following, "_LEAST_SPARE", 2),
        (following, "_REPLAYED_AT_ONCE", 500),
        (writer, "_ENTRIES_AT_ONCE", 40),
        (writer, "_BYTES_AT_ONCE", 100),
        (writer, "_MOST_SLOTS_IN_MEMORY", 64),
        (compaction, "_BYTES_AT_ONCE", 300),
        (replay, "_ENTRIES_AT_ONCE", 16),
        (keys, "_SCANNED_FOR_A_PROBE", seed % 2),
        (compactor, "LEAST_WASTE", 6000),
    ]:
        monkeypatch.setattr(module, name, value)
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
