import json
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings

from support.checks import arrow_bytes, assert_same, refused
from support.stores import new_context, open_store
from support.strategies import values
from tensorwire import ColumnInfo, Pipeline, Ragged, TensorwireError, column
from tensorwire._core.errors import invalid_input
from tensorwire._core.upload.choosing import Choices
from tensorwire_service import Embedded
from tensorwire_service.formats.contents import Contents, Entry
from tensorwire_service.store import tables
from tensorwire_service.store.conditions import ALWAYS

ITEMS = {"id": np.array([700, 30]), "tokens": Ragged.from_rows([[1.5], []], "float32")}


@settings(max_examples=60)
@given(values(), values())
def test_any_value_comes_back_whole(either, first, second):
    columns = {"z": first, "a/../b.c": second}
    either.tables.put("any", columns)
    assert_same(either.tables.download("any"), columns)


def test_life_of_a_table(either):
    info = either.tables.put("life", ITEMS, overwrite=False)
    assert info.columns == {
        "id": ColumnInfo("int64", (2,)),
        "tokens": ColumnInfo("float32", (2, None)),
    }
    assert either.tables.get("life") == info
    assert info in either.tables.list()
    assert either.lookup(column("life", "id"), [30]).tolist() == [1]
    with refused("invalid_input", "id, tokens", "name one"):
        either.lengths(column("life"))
    with refused("not_found", "did you mean tokens"):
        either.lengths(column("life", "token"))

    newer = either.tables.put("life", ITEMS, columns=["tokens"], if_match=info.version)
    assert list(newer.skipped) == ["id"]
    assert either.lengths(column("life")).tolist() == [1, 0]
    for stale in ({"if_match": info.version}, {"overwrite": False}):
        with refused("version_conflict", newer.version):
            either.tables.put("life", ITEMS, **stale)
    with refused("version_conflict"):
        either.tables.delete("life", if_match=info.version)
    either.tables.delete("life", if_match=newer.version)
    for call in (either.tables.get, either.tables.delete, lambda name: either.sum(column(name))):
        with refused("not_found", "no table life"):
            call("life")
    with refused("version_conflict", "does not exist"):
        either.tables.put("life", ITEMS, if_match=newer.version)


@pytest.mark.parametrize("name", ["", "..", "a/b", "-a", "a.b", "a" * 65, "é", "a\n"])
def test_names(either, name):
    with refused("invalid_input", "no table name"):
        either.tables.put(name, ITEMS)


def test_a_file_in_batches(either, tmp_path):
    path, sent = tmp_path / "items.arrows", []
    columns = {"title": ["a", "b", "c"], "vectors": [[], [[1, 2]], [[3, 4]]], "n": [1, 2, None]}
    path.write_bytes(arrow_bytes(columns, rows=1))
    either.tables.put("batches", path, columns=["vectors", "n"])
    assert either.tables.download("batches")["n"].tolist() == [1, 2, None]
    assert either.tables.put("batches", path, columns=["title"]).columns["title"].dtype == "string"
    info = either.tables.put("batches", str(path), columns=["vectors"], progress=sent.append)
    assert list(info.skipped) == ["title", "n"]
    assert sent and sent == sorted(sent)
    assert_same(
        either.tables.download("batches"), {"vectors": Ragged([[1, 2], [3, 4]], [0, 0, 1, 2])}
    )


def test_a_column_that_proves_unusable_midway_refuses_the_table(tmp_path):
    def pieces(_):
        yield Ragged.from_rows([[1] * 90])
        raise invalid_input("row 1 has a date")

    entries = {"kept": Entry.of(np.arange(90)), "n": Entry(pieces)}
    with open_store(tmp_path) as store:
        with refused("invalid_input", "column n: row 1 has a date", "drop=n"):
            store.put("t", Contents(entries), Choices(), ALWAYS, new_context())
        assert not list(tmp_path.rglob("*.npy"))


def test_of_writers_with_one_version_only_one_wins(either):
    version = either.tables.put("race", [0]).version

    def write(number):
        try:
            return either.tables.put("race", [number], if_match=version) and number
        except TensorwireError as failure:
            assert failure.code == "version_conflict"

    with ThreadPoolExecutor(6) as pool:
        winners = list(filter(None, pool.map(write, range(1, 7))))
    assert winners == either.tables.download("race")["data"].tolist()


def test_a_request_sees_one_version(local, monkeypatch):
    local.tables.put("t", {"a": [1], "b": [1]})
    read = tables.Snapshot.column

    def read_then_replace(snapshot, wanted):
        value = read(snapshot, wanted)
        local.tables.put("t", {"a": [2], "b": [2]})
        return value

    monkeypatch.setattr(tables.Snapshot, "column", read_then_replace)
    assert local.add(column("t", "a"), column("t", "b")).tolist() == [2]


def flip_last_byte(path):
    with path.open("r+b") as file:
        file.seek(-1, os.SEEK_END)
        file.write(b"\x7f")
    os.utime(path, (1, 1))


@pytest.mark.parametrize(
    ("file", "damage"),
    [
        ("*/1.npy", lambda path: os.truncate(path, 0)),
        ("*/1.npy", flip_last_byte),
        ("*/1.offsets.npy", flip_last_byte),
        ("*/1.offsets.npy", lambda path: path.unlink()),
        ("*/manifest.json", lambda path: path.write_text("[]")),
        ("*/manifest.json", lambda path: path.write_text(json.dumps({"format": 99}))),
        ("current", lambda path: path.write_bytes(b"\xff")),
    ],
)
def test_damage_touches_one_table_alone(local, tmp_path, file, damage):
    for name in ("good", "bad"):
        local.tables.put(name, ITEMS)
    if file.endswith(".npy"):  # Also when it is already mapped.
        local.sum(column("bad", "tokens"))
    damage(next((tmp_path / "data/tables/bad").glob(file)))
    with refused("damaged_table", "table bad"):
        local.sum(column("bad", "tokens"))
    assert [table.name for table in local.tables.list()] == ["bad", "good"]
    local.tables.put("bad", ITEMS)
    assert local.add(column("good", "id"), column("bad", "id")).tolist() == [1400, 60]


def test_reading_creates_no_folder(tmp_path):
    with Embedded(tmp_path / "absent") as tw:
        p = Pipeline()
        p.output(out=p.sort([2, 1]))
        assert (tw.tables.list(), tw.pipelines.list(), len(tw.run(p))) == ([], [], 1)
    assert not (tmp_path / "absent").exists()
