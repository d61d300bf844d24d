"""An export is a plain file, which also notes what `put` needs to restore its table."""

import io

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.checks import refused
from support.files import context_within, parquet_bytes, table, typed_list, typed_lists
from tensorwire import Ragged
from tensorwire._core.dtypes import BFLOAT16
from tensorwire._core.times import dtype_named
from tensorwire._core.values import as_value, datum_of, rows_of
from tensorwire_service import formats
from tensorwire_service.formats.contents import TableNotes
from tensorwire_service.formats.table_columns import named_columns
from tensorwire_service.resources.budget import Budget

BIG = 2**53 + 1
COLUMNS = {
    "id": ["a", "b", "c"],
    "stock": [BIG, 2, None],
    "sold": [True, False, None],
    "added": np.array([1, 2, "NaT"], dtype_named("datetime64[s, Europe/Paris]")),
    "half": np.array([[0.5], [3], [np.nan]], BFLOAT16),
    "steps": Ragged(np.ones((3, 2), np.float32), [0, 1, 2, 3]),
    "image": np.ma.MaskedArray(np.ones((3, 1, 2), np.uint8), np.arange(6) > 3),
    "narrow": np.ones((3, 0)),
    "later": [None] * 3,
    "tags": pa.array([[], None, []]),
}
VALUES = {name: as_value(column) for name, column in COLUMNS.items()}
NOTES = TableNotes("id", (), ("later", "tags"), ("stock",), ("stock", "sold", "image"))


def exported(format, values=VALUES, runs=(slice(0, 2), slice(2, 3))):
    pieces = ({n: datum_of(rows_of(x).take(run)) for n, x in values.items()} for run in runs)
    return b"".join(formats.stream(format, pieces, NOTES, Budget()))


@pytest.mark.parametrize("format", formats.STREAMED, ids=formats.STREAMED.get)
def test_it_is_read_back_whole(format):
    contents = table(data := exported(format))
    assert str(typed_lists(contents)) == str({name: typed_list(x) for name, x in VALUES.items()})
    assert contents.notes == TableNotes("id", ("steps", "tags"), optional=("stock",))
    empty = table(exported(format, runs=[slice(0, 0)])).entries
    for name, value in VALUES.items():
        none = empty[name].read(Budget())
        assert (typed_list(none)[0], none.shape[1:]) == (typed_list(value)[0], value.shape[1:])
    with refused("unreadable_body"):
        named_columns(table(data[:-8]), context_within())


def test_other_tools_read_it(tmp_path):
    (path := tmp_path / "export.parquet").write_bytes(exported(formats.PARQUET))
    arrow = exported(formats.ARROW_FILE)
    for frame in (pd.read_parquet(path), pd.read_feather(io.BytesIO(arrow))):
        assert frame["stock"].tolist() == [BIG, 2, pd.NA]
        assert (frame["sold"].dtype, str(frame["added"].dt.tz)) == ("boolean", "Europe/Paris")
        assert frame["half"][0].tolist() == [0.5]
    want = pq.read_table(path).drop_columns(["half"]).to_pylist()
    for frame in (pl.read_parquet(path), pl.read_ipc(arrow)):
        assert frame.drop("half").to_dicts() == want
    assert (
        duckdb.read_parquet(str(path)).to_arrow_table().drop_columns(["half"]).to_pylist() == want
    )


def test_notes_do_not_outlive_their_columns():
    whole = pq.read_table(io.BytesIO(exported(formats.PARQUET)))
    assert table(parquet_bytes(whole.drop_columns(["id"]))).notes.key is None
    assert table(parquet_bytes(whole.set_column(0, "id", [[1, 1, 1]]))).notes.key is None
    assert table(parquet_bytes(whole.rename_columns({"id": "sku"})[1:])).notes.key == "sku"
    changes = {"added": [1, 2, 3], "half": [[0.1]] * 3}
    for name, rows in changes.items():
        field = whole.schema.field(name)
        whole = whole.set_column(whole.column_names.index(name), field, pa.array(rows, field.type))
    edited = typed_lists(table(parquet_bytes(whole)))
    assert [edited[name][0] for name in changes] == ["datetime64[ms, Europe/Paris]", "float32"]


@pytest.mark.parametrize("format", formats.STREAMED, ids=formats.STREAMED.get)
def test_a_piece_has_only_its_own_strings(format):
    values = {"text": as_value([f"{n:0100}" for n in range(20_000)])}
    pieces = ({"text": values["text"][at : at + 1000]} for at in range(0, 20_000, 1000))
    chunks = list(formats.stream(format, pieces, TableNotes(), Budget(1 << 19)))
    assert sum(map(len, chunks)) < 1.1 * values["text"].nbytes
    assert typed_lists(table(b"".join(chunks))) == {"text": typed_list(values["text"])}


def test_parquet_ten_times_the_memory_is_written_and_read_within_it():
    limit, rows = 2 << 20, 20_000
    values = {"text": as_value([f"{n:01000}" for n in range(rows)]), "n": np.arange(rows)}
    pieces = ({n: x[at : at + 40] for n, x in values.items()} for at in range(0, rows, 40))
    written = b"".join(formats.stream(formats.PARQUET, pieces, TableNotes(), Budget(limit)))
    one_group = parquet_bytes(pq.read_table(io.BytesIO(written)), dictionary_pagesize_limit=4096)
    for data in (written, one_group):
        ctx, strings = context_within(limit), []
        text = formats.PARQUET.read(memoryview(data), ctx).entries["text"]
        held = ctx.budget.held
        for piece in text.pieces(ctx.budget):
            strings += np.asarray(piece).tolist()
            ctx.budget.release_to(held)
        assert list(map(int, strings)) == list(range(rows))
