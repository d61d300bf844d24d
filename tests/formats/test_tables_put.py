"""`tables.put` takes what people hold."""

from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.checks import assert_same, refused
from tensorwire import Ragged
from tensorwire._core.errors import suggestion
from tensorwire_service.frontends.cli import main

BIG = 2**53 + 1
NUMBERS = {"id": np.array([BIG, 5, 7]), "score": np.array([0.5, 1, 2])}
NAMES = np.array(["007", "7", ""], "T")
TABLE = pa.table({**NUMBERS, "name": ["007", "7", ""], "count": [1, 2, None]})


class OnlyArrow:
    def __arrow_c_stream__(self, requested_schema=None):
        return TABLE.__arrow_c_stream__(requested_schema)


def stored(tw, data, **options):
    tw.tables.put("held", data, **options)
    values = tw.tables.download("held")
    tw.tables.delete("held")
    return values


def frame():
    return TABLE.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get)


HOLDERS = {
    "pyarrow": lambda: TABLE,
    "batch": lambda: TABLE.to_batches()[0],
    "batches": lambda: iter(TABLE.to_batches(2)),
    "reader": lambda: TABLE.to_reader(1),
    "protocol": OnlyArrow,
    "polars": lambda: pl.from_arrow(TABLE),
    "pandas": frame,
    "pandas with an index": lambda: frame().set_index("score"),
    "frames": lambda: [frame()[:2], frame()[2:]],
    "dict": lambda: {**NUMBERS, "name": ["007", "7", ""], "count": TABLE["count"]},
}


@pytest.mark.parametrize("held", HOLDERS.values(), ids=HOLDERS)
def test_tables_keep_their_columns(either, held):
    assert stored(either, held())["count"].tolist() == [1, 2, None]
    info = either.tables.put("held", held(), drop=["count"])
    assert info.skipped == {"count": "drop names it"}
    assert either.tables.get("held") == info
    assert_same(either.tables.download("held", [*NUMBERS, "name"]), NUMBERS | {"name": NAMES})
    assert_same(stored(either, held(), columns=["id"]), {"id": NUMBERS["id"]})
    whole = stored(either, held(), dtypes={"count": "float32"})
    assert_same(whole["count"], np.float32([1, 2, np.nan]), "value")
    with refused("invalid_input", "scores", "did you mean score"):
        either.tables.put("held", held(), columns=["scores"])


def test_one_column_is_one_column(either):
    ids = NUMBERS["id"]
    for column in (pd.Series(ids, list("abc")), pl.Series("id", ids), TABLE["id"], ids.tolist()):
        assert_same(stored(either, column), {"data": ids})
    for text in (["7"], pd.Series(["7"]), np.array(["7"])):
        assert_same(stored(either, text), {"data": np.array(["7"], "T")})
    with refused("invalid_input", "no file 'a'", "in a dict"):
        either.tables.put("held", ["a"])


def test_records_and_columns_of_objects(either):
    assert_same(stored(either, np.rec.fromarrays(NUMBERS.values(), names=[*NUMBERS])), NUMBERS)
    data = {"id": [Decimal(BIG)], "vector": [np.float32([1, 2])], "day": [date(2020, 1, 1)]}
    for held in (data, pd.DataFrame(data)):
        assert stored(either, held)["day"].tolist() == data["day"]
        got = stored(either, held, drop="day")
        assert_same(got, {"id": np.array([BIG]), "vector": np.float32([[1, 2]])})
    with refused("invalid_input", "column id", str(BIG)):
        either.tables.put("held", {"id": [BIG, 0.5], "x": [1, 2]})


def test_a_folder_and_a_list_of_parts(either, tmp_path):
    folder = tmp_path / "saved"
    folder.mkdir()
    for number in (1, 10, 2):
        rows = [[number] * (number - 1)]  # The first has no values, and so the item type null.
        pq.write_table(pa.table({"n": [number], "rows": rows}), folder / f"part-{number}.parquet")
    pq.write_table(pa.table({"n": pa.nulls(0)}), folder / "part-0.parquet")
    for marker in ("_SUCCESS", ".part-1.parquet.crc"):
        (folder / marker).write_text("")
    want = {"n": np.array([1, 2, 10]), "rows": Ragged([2] + [10] * 9, [0, 0, 1, 10])}
    for data in (folder, str(folder), folder.glob("part*"), [*map(str, folder.glob("part*"))]):
        assert_same(stored(either, data), want)
    pq.write_table(pa.table({"n": [0.5]}), folder / "part-11.parquet")
    joined = {
        "n": np.array([1, 2, 10, 0.5]),
        "rows": Ragged(want["rows"].values, [0, 0, 1, 10, 10]),
    }
    assert_same(stored(either, folder), joined)
    pq.write_table(pa.table({"n": ["a"]}), folder / "part-11.parquet")
    with refused("invalid_input", "column n", "part-11.parquet", "string", "int64"):
        either.tables.put("held", folder)
    (folder / "_delta_log").mkdir()
    with refused("invalid_input", "Delta Lake"):
        either.tables.put("held", folder)


def test_parts_in_other_formats_and_in_partitions(either, tmp_path):
    x = np.arange(12, dtype=np.float32).reshape(4, 3)
    for name, rows in (("a.npy", x[:1]), ("b.npy", np.asfortranarray(x[1:]))):
        np.save(tmp_path / name, rows)
    assert_same(stored(either, [tmp_path / "a.npy", tmp_path / "b.npy"]), {"data": x})
    pq.write_to_dataset(pa.table({"x": [1, 2], "day": ["mo", "tu"]}), tmp_path / "days", ["day"])
    days = tmp_path / "days"
    for data in (days, list(days.iterdir()), list(days.rglob("*.parquet"))):
        with refused("invalid_input", "column day", "folders' names", "read_table", "drop=day"):
            either.tables.put("held", data)
        assert_same(stored(either, data, drop=["day"]), {"x": np.array([1, 2])})
    assert stored(either, pq.read_table(days))["day"].tolist() == ["mo", "tu"]


def test_spark_vectors(either, tmp_path):
    kind = pa.struct(
        {
            "type": pa.int8(),
            "size": pa.int32(),
            "indices": pa.list_(pa.int32()),
            "values": pa.list_(pa.float64()),
        }
    )
    dense, sparse = (1, None, None, [1, 2]), (0, 2, [1], [3])
    columns = {
        "v": pa.array([dense, dense], kind),
        "s": pa.array([dense, sparse], kind),
        "n": [1, 2],
    }
    pq.write_table(pa.table(columns), path := tmp_path / "spark.parquet")
    want = {"v": Ragged([1.0, 2, 1, 2], [0, 2, 4]), "n": np.array([1, 2])}
    assert_same(stored(either, path, columns=["v", "n"]), want)
    with refused("invalid_input", "column s", "row 1 is a sparse Spark vector"):
        either.tables.put("held", path, columns=["s"])


def test_errors_use_the_callers_names(remote):
    plan = {
        "steps": [{"id": "s", "op": "add", "inputs": {"x": "left", "y": "right"}}],
        "outputs": {"s": "s"},
    }
    with refused("invalid_plan", "right", "the body has", "left"):
        remote.run(plan, left=np.ones(2))


@pytest.mark.parametrize(
    ("typed", "hint"),
    [("softmax", ""), ("cumsum", ""), ("smu", "sum"), ("TopK", "topk"), ("arg_max", "argmax")],
)
def test_a_hint_is_never_far_fetched(typed, hint):
    want = f" (did you mean {hint}?)" if hint else ""
    assert suggestion(typed, ["max", "sum", "topk", "argmax"]) == want


def test_the_command_takes_parts(tmp_path, capsys):
    (folder := tmp_path / "saved").mkdir()
    files = [str(folder / f"part-{number}.parquet") for number in range(2)]
    for file in files:
        pq.write_table(TABLE, file)
    for given in ([str(folder)], files):
        put = ["tables", "put", "held", *given, "--data-dir", str(tmp_path / "data")]
        assert main([*put, "--drop", "name", "--dtypes", "count:float32,score:float16"]) == 0
        printed = capsys.readouterr().out
        assert "count: float32 (6,)" in printed and "score: float16 (6,)" in printed
        assert "skipped name: drop names it" in printed
