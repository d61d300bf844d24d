"""A table with no key takes every write that names no key."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support.checks import refused
from support.table_model import KINDS, Model, Writer, counts_of, exported
from tensorwire import column
from tensorwire_service.resources.limits import Limits


def files_of(root):
    current = (root / "data/tables/t/current").read_text().strip()
    return {path.name: path.stat().st_ino for path in root.glob(f"data/tables/t/{current}/*.npy")}


@pytest.mark.parametrize("seed", range(2))
def test_its_rows_change_and_keep_their_order(local, tmp_path, tune, seed):
    if seed % 2:
        tune(max_held_bytes=100, piece_bytes=1000, stretch=7, min_mapped_copy_bytes=64)
    writer = Writer(seed, model := Model())
    writer.put(local, list(KINDS)[seed::2], 150, key="")
    for draw in [writer.update, writer.update, writer.delete_where] * 3 + [writer.drop]:
        writer.null_share = writer.random.choice([0, 0.3, 1])
        write = draw()
        assert counts_of(write.to_table(local)) == write.to_model(model), write.title
        assert [*exported(local, tmp_path).items()] == [*model.rows.items()], write.title


def test_a_write_leaves_the_other_columns_files(local, tmp_path):
    first = local.tables.put("t", {"a": [1, 2], "b": ["x", "y"], "c": [0.5, 1.5]})
    before = files_of(tmp_path)
    assert local.tables.delete_rows("t", where="a > 2").version == first.version
    local.tables.update("t", {"a": None}, where="b == 'y'", if_match=first.version)
    assert local.tables.add_columns("t", {"d": [True, None]}).updated == 2
    local.tables.drop_columns("t", ["c"])
    after = files_of(tmp_path)
    assert {name for name in after if before.get(name) == after[name]} == {
        name for name in before if name.startswith("1.")
    }
    found = {name: value.tolist() for name, value in local.tables.download("t").items()}
    assert found == {"a": [1, None], "b": ["x", "y"], "d": [True, None]}
    assert local.lookup(column("t", "b"), ["y"]).tolist() == [1]


def test_what_needs_a_key_or_common_rows_is_refused(local):
    tables = local.tables
    before = tables.put("t", {"id": [1, 2], "x": [5, 6]})
    with refused("invalid_input", "no key"):
        tables.upsert("t", {"id": [1], "x": [7]})
    with refused("invalid_input", "has id already", "no key to join on"):
        tables.add_columns("t", {"id": [2, 1], "y": [7, 8]})
    with refused("invalid_input", "column y", "1 rows, but the table has 2"):
        tables.add_columns("t", {"y": [7]})
    assert tables.get("t") == before
    before = tables.put("t", {"x": [5, 6], "scale": 0.5})
    with refused("invalid_input", "no rows in common"):
        tables.delete_rows("t", where="x > 5")
    with refused("invalid_input", "no rows in common"):
        tables.update("t", {"x": 1}, all_rows=True)
    assert tables.get("t") == before


def test_the_quota_counts_the_columns_that_stay(local):
    local._service.limits = Limits(max_table_bytes=1000)
    before = local.tables.put("t", {"a": np.arange(100)})
    with refused("limit_exceeded", "max_table_bytes"):
        local.tables.add_columns("t", {"b": np.arange(100)})
    assert local.tables.get("t") == before


def test_no_increment_is_lost(local):
    local.tables.put("t", {"n": [0], "other": [1]})
    with ThreadPoolExecutor(4) as pool:
        more = {"n": {"expr": "n + 1"}}
        list(pool.map(lambda _: local.tables.update("t", more, all_rows=True), range(12)))
    assert local.tables.download("t")["n"].tolist() == [12]
