"""Random writes, reads, searches, compactions and restarts, against a dict."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest

from support.catalogue import Catalogue, rows_of
from support.compacting import compact
from support.stores import embedded_with, open_column
from support.table_model import KINDS, Model, Writer, counts_of, exported
from tensorwire import TensorwireError, column
from tensorwire_service.resources.memory import MemoryPool
from tensorwire_service.store import tables
from tensorwire_service.store.fs import files
from tensorwire_service.store.versions import publishing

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
    "min_move_bytes": 20_000,
    "min_compaction_waste": 6000,
}
# With these, its writes also go in pieces and through scratch files.
IN_PIECES = {"max_held_bytes": 300, "piece_bytes": 1000, "piece_rows": 32, "filtered_bytes": 400}


@pytest.fixture(autouse=True)
def without_syncs(monkeypatch):
    """Most writes here lead to a compaction, whose synced files are slow to delete."""
    monkeypatch.setattr(files, "_sync", lambda *_: None)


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
def test_a_table_holds_what_a_dict_does(tmp_path, tune, caplog, seed, as_text, memory):
    def worker():
        return stack.enter_context(embedded_with(tmp_path, memory and MemoryPool(memory)))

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


def assert_holds(tw, model, folder):
    assert exported(tw, folder) == model.rows
    info, store = tw.tables.get("t"), tw._service.tables
    assert (list(info.columns), info.rows) == (["id", *model.columns], len(model.rows))
    assert info.nbytes == sum(open_column(store, "t", name).value.nbytes for name in info.columns)


@pytest.mark.parametrize("seed", range(int(os.environ.get("MODELS", "3"))))
def test_nulls_times_filters_and_columns(tmp_path, monkeypatch, tune, caplog, seed):
    def write(tw):
        print((each := writer.draw()).title)
        assert counts_of(each.to_table(tw)) == each.to_model(model)

    def write_meanwhile(*arguments):
        prepare(*arguments)
        while rng.randrange(4):
            write(second)

    tune(**(SMALL | IN_PIECES) if seed % 2 else {}, compaction_score=np.inf)
    writer, prepare = Writer(seed, model := Model()), publishing.prepare
    rng, root = writer.random, tmp_path / "data"
    with embedded_with(root, MemoryPool(1 << 30)) as first, embedded_with(root, None) as second:
        workers = first, second
        writer.put(first, rng.sample([*KINDS], 7), 80 if seed % 3 else 0)
        monkeypatch.setattr(publishing, "prepare", write_meanwhile)
        for _ in range(30):
            write(rng.choice(workers)) if rng.randrange(6) else compact(first)
            if rng.randrange(2):
                assert_holds(rng.choice(workers), model, tmp_path)
    with embedded_with(root, None) as restarted:
        assert_holds(restarted, model, tmp_path)
    assert not caplog.records


def test_concurrent_writes_act_as_if_made_in_turn(tmp_path, monkeypatch, tune, caplog):
    """Each is drawn for an earlier version, and must still act on the one that it changes."""

    def commit(*arguments):
        committed = real(*arguments)
        with lock:
            own.counts = own.write.to_model(model)
        return committed

    def keep_writing(seed):
        writer, made = Writer(seed, model), 0
        with embedded_with(tmp_path / "data", None) as tw:
            for _ in range(20):
                with lock:
                    own.write, own.counts = writer.draw(), None
                try:
                    assert counts_of(own.write.to_table(tw)) == own.counts, own.write.title
                    made += 1
                except TensorwireError as failure:  # A column or a row has come or gone.
                    assert (own.counts, failure.status // 100) == (None, 4), failure
        return made

    tune(**SMALL)
    model, own, lock, real = Model(), threading.local(), threading.Lock(), tables.commit
    monkeypatch.setattr(tables, "commit", commit)
    with embedded_with(tmp_path / "data", None) as tw:
        first = Writer(0, model).put(tw, ["count", "word", "zoned", "vector", "tags"], 80).version
        with ThreadPoolExecutor(4) as pool:
            assert sum(pool.map(keep_writing, range(4))) > 30
        assert_holds(tw, model, tmp_path)
    assert (tmp_path / "data/tables/t/current").read_text().strip() != first
    assert not caplog.records
