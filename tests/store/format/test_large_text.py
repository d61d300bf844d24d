"""Text is stored, compacted and sent in bounded memory, and counts only while rows have it."""

import io
import tracemalloc
from dataclasses import replace

import httpx
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.checks import refused
from support.servers import Server
from support.stores import new_context
from tensorwire import Client
from tensorwire._core.ragged import Ragged
from tensorwire._core.text import Dictionary, Text
from tensorwire_service.formats import arrow, deferred_text
from tensorwire_service.formats.deferred import Deferred, produced
from tensorwire_service.store.maintenance import compaction

MIB = 1 << 20


def texts(count, width=1000, seed=0):
    data = np.random.default_rng(seed).integers(97, 123, count * width, np.uint8)
    return Dictionary(np.arange(count + 1) * width, data).to_arrow()


def as_arrow_file(table):
    with pa.ipc.new_file(file := io.BytesIO(), table.schema) as writer:
        writer.write_table(table)
    return file.getvalue()


def as_parquet(table):
    pq.write_table(table, file := io.BytesIO())
    return file.getvalue()


def test_a_server_takes_and_sends_more_text_than_it_has_memory(tmp_path):
    table = pa.table({"id": np.arange(60_000), "body": texts(60_000)})
    views = table.set_column(1, "body", table["body"].cast(pa.string_view()))
    with Server(tmp_path, "--max-memory-bytes", "48MiB", "--workers", "1") as server:
        url = f"{server.url}/v1/tables/t"
        for body in (as_parquet(table), as_arrow_file(views)):
            assert httpx.put(f"{url}?key=id", content=body, timeout=120).json()["rows"] == 60_000
        with Client(server.url) as tw:
            tw.tables.upsert("t", {"id": [59_999], "body": ["é"]})
            found = tw.tables.download("t")["body"]
    assert found.tolist() == [*table["body"][:-1].to_pylist(), "é"]


@pytest.mark.parametrize("is_a_table", [True, False])
def test_text_that_is_made_as_it_is_sent_has_the_same_bytes(is_a_table):
    codes = np.random.default_rng(0).integers(3, size=150_000, dtype=np.int32)
    text = Text(codes, Dictionary.of(["", "ééééé", "abc"]))
    values = {"plain": text, "empty": Text(0 * codes, text.dictionary), "n": codes}
    values |= {"pairs": Text(np.stack([codes, codes], 1), text.dictionary)}
    values |= {"lists": Ragged._trusted(text.tensor, np.arange(len(codes) + 1) // 2 * 2)}
    values |= {} if is_a_table else {"one": text[1], "none": text[:0]}
    chunks = deferred_text.write(values, new_context())
    expected = b"".join(arrow.write(values, new_context().budget))
    assert (b"".join(produced(chunks)), sum(map(len, chunks))) == (expected, len(expected))
    assert sum(isinstance(each, Deferred) for each in chunks) >= 7


def test_a_compaction_holds_little_of_the_text_or_of_what_comes_meanwhile(local, monkeypatch):
    def write_meanwhile(*arguments):
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        local.tables.delete_rows("t", np.arange(20_000))  # It moves 20 MB of text by its codes.
        tracemalloc.start()
        real(*arguments)

    def consider(version, _):
        versions.append(version)

    bodies, store, peaks, versions = texts(40_000), local._service.tables, [], []
    local.tables.put("t", pa.table({"id": np.arange(40_000), "body": bodies}), key="id")
    real = compaction.build_indexes
    monkeypatch.setattr(compaction, "build_indexes", write_meanwhile)
    monkeypatch.setattr(store._compactor, "consider", consider)
    local.tables.upsert("t", {"id": [0], "body": ["new"]})
    tracemalloc.start()
    store._compactor.start(versions[0].generation)
    store.wait_for_compactions()
    peaks.append(tracemalloc.get_traced_memory()[1])
    tracemalloc.stop()
    assert store.open("t").generation.id != versions[0].generation.id
    assert max(peaks) < 8 * MIB
    assert local.tables.download("t")["body"].tolist() == bodies[20_000:].to_pylist()


@pytest.mark.parametrize("as_lists", [False, True])
def test_only_the_text_that_rows_have_counts_toward_max_table_bytes(local, tune, as_lists):
    def rows(ids, seed):
        bodies = texts(len(ids), seed=seed).to_pylist()
        return {"id": list(ids), "body": [[each] for each in bodies] if as_lists else bodies}

    tune(compaction_score=np.inf)
    size = local.tables.put("t", rows(range(50), 0), key="id").nbytes
    local._service.limits = replace(local._service.limits, max_table_bytes=size)
    for seed in range(1, 4):
        local.tables.upsert("t", rows(range(seed, 50), seed))
    with refused("limit_exceeded", "max_table_bytes"):
        local.tables.upsert("t", rows([50], 9))
    local.tables.delete_rows("t", [3])
    assert local.tables.upsert("t", rows([50], 9)).rows == 50
    # A string that another row still has is not freed.
    shared = rows([0], 0)["body"]
    local.tables.upsert("t", {"id": [1], "body": shared})
    local.tables.upsert("t", rows([1], 10))
    with refused("limit_exceeded", "max_table_bytes"):
        local.tables.upsert("t", {"id": [1], "body": [["x" * 1001] if as_lists else "x" * 1001]})
