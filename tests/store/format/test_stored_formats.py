"""The folders in tests/data, which earlier code wrote, open whole and take every write."""

import json
import shutil
from contextlib import ExitStack
from datetime import UTC, date, datetime, timedelta

import numpy as np
import pyarrow as pa
import pytest

from support.checks import DATA, assert_same
from support.compacting import compact
from tensorwire import Ragged, column
from tensorwire._core.dtypes import BFLOAT16
from tensorwire_service import Embedded
from tensorwire_service.store.format.manifest import FORMAT

ITEMS_2 = {
    "id": ["née", "b-17", "c"],
    "price": [4, 12.5, 3],
    "embedding": [[2, 2], [0.5, 0.5], [0, -2]],
    "tags": [["new"], ["sale", "red"], ["red"]],
}


@pytest.fixture
def opened(tmp_path, tune):
    """Each call gives another worker on one copy of that format's folder."""

    def opened(format):
        if not (root := tmp_path / "data").exists():
            shutil.copytree(DATA / f"store-format-{format}", root, copy_function=shutil.copy)
        return workers.enter_context(Embedded(root, threads=1))

    tune(compaction_score=np.inf)
    with ExitStack() as workers:
        yield opened


@pytest.fixture
def exported(tmp_path):
    def exported(tw, name):
        tw.tables.export(name, path := tmp_path / "table.arrows")
        return pa.ipc.open_stream(path.read_bytes()).read_all()

    return exported


def noon(day):
    return datetime(2025, 3, day, 12, tzinfo=UTC)


def test_the_latest_format_has_a_folder():
    manifests = DATA.glob("store-format-*/tables/*/*/manifest.json")
    assert {json.loads(path.read_text())["format"] for path in manifests} == {*range(1, FORMAT + 1)}


def test_format_1(opened):
    tw = opened(1)
    want = {
        "id": np.array([700, 30, 2**53 + 1]),
        "embedding": np.array([[1, 0], [0.5, 0.5], [0, -2]], BFLOAT16),
        "tokens": Ragged.from_rows([[1, 2], [], [3]], "int32"),
        "scale": np.array(0.5, np.float32),
    }
    assert_same(tw.tables.download("items"), want)
    assert tw.run("nearest", query=[[0.0, 1.0]])["id"].tolist() == [[30]]
    assert tw.run("nearest", {"k": 2}, query=[[1.0, 0.0]])["id"].tolist() == [[700, 30]]

    tw.tables.drop_columns("items", ["scale"])
    tw.tables.add_columns("items", {"stock": [1, None, 3]})
    tw.tables.update("items", {"tokens": [9], "stock": {"expr": "stock + 1"}}, where="id < 1000")
    tw.tables.delete_rows("items", where="stock == 2")
    assert {name: value.tolist() for name, value in opened(1).tables.download("items").items()} == {
        "id": [30, 2**53 + 1],
        "embedding": [[0.5, 0.5], [0, -2]],
        "tokens": [[9], [3]],
        "stock": [None, 3],
    }


def test_format_2(opened, exported):
    tw = opened(2)
    assert exported(tw, "items").to_pydict() == ITEMS_2
    assert tw.tables.download("labels")["name"].tolist() == ["cat", "", "cat"]
    assert tw.run("cheap", query=[1.0, 1.0])["id"].tolist() == ["c"]
    assert tw.run("cheap", {"most": 20, "seen": ["c"]}, query=[1.0, 1.0])["score"].tolist() == [1]
    assert tw.tables.delete_rows("items", "née").rows == 2
    assert tw.lookup(column("items", "id"), ["c"]).tolist() == [0]
    tw.tables.update("labels", {"name": None}, where="name == ''")
    assert tw.tables.download("labels")["name"].tolist() == ["cat", None, "cat"]


WRITES = {
    "upsert": ([[{"id": "c", "tags": None}]], {}, {"tags": [["new"], ["sale", "red"], None]}),
    "update": ([{"price": {"expr": "price * 2"}}], {"where": "price < 5"}, {"price": [8, 12.5, 6]}),
    "delete_rows": ([], {"where": "'red' in tags"}, {n: x[:1] for n, x in ITEMS_2.items()}),
    "add_columns": ([{"id": ["c"], "seen": [noon(1)]}], {}, {"seen": [None, None, noon(1)]}),
    "drop_columns": ([["price"]], {}, {"price": None}),
}


@pytest.mark.parametrize("verb", WRITES)
def test_any_write_may_follow_the_pending_log_of_format_2(opened, exported, tmp_path, verb):
    writer, reader, (arguments, options, changed) = opened(2), opened(2), WRITES[verb]
    assert exported(reader, "items").to_pydict() == ITEMS_2
    getattr(writer.tables, verb)("items", *arguments, **options)
    want = {name: rows for name, rows in (ITEMS_2 | changed).items() if rows}
    [manifest] = tmp_path.glob("data/tables/items/*/manifest.json")
    assert json.loads(manifest.read_text())["format"] == FORMAT  # An older release refuses it.
    assert [exported(tw, "items").to_pydict() for tw in (reader, opened(2))] == [want] * 2
    compact(reader, "items")
    assert exported(writer, "items").to_pydict() == want


def test_format_3(opened, exported):
    """Its log has a first null, a move, and columns that are added, dropped and given a type."""
    tw = opened(3)
    want = {
        "id": ["née", "b-17", "c", "d"],
        "stock": [5, None, 3, 0],
        "maker": [None, "acme", "", "new"],
        "added": [noon(4), noon(2), None, noon(5)],
        "embedding": [[0, -2], [0.5, 0.5], None, [2, 2]],
        "tags": [[], ["sale", None], None, ["red"]],
        "note": [None, None, True, None],
        "later": [None] * 4,
        "rating": [5, 4, None, None],
    }
    items = exported(tw, "items")
    assert items.to_pydict() == want
    types = [items[name].type for name in ("added", "later", "rating")]
    assert types == [pa.timestamp("ms", "Europe/Paris"), pa.null(), pa.int8()]
    assert exported(tw, "days").to_pydict() == {
        "day": [date(2025, 3, 1), None],
        "wait": [None, timedelta(seconds=90)],
        "n": [None, 2**53 + 1],
    }
    tw.tables.update("items", {"later": "x"}, where="rating > 4")
    compact(tw, "items")
    assert exported(opened(3), "items").to_pydict() == want | {"later": ["x", None, None, None]}
