"""Strings with no dtype are text, unless they meet numbers."""

import numpy as np
import pyarrow as pa
import pytest

from support.checks import assert_same, refused
from tensorwire import Pipeline, Ragged, column

BIG = 2**53 + 1
KEYS = np.int64([BIG - 1, BIG, -5])


def test_they_are_text_where_they_meet_no_number(either):
    assert_same(either.sequence_last([["10", "9"], ["NaN"]]), np.array(["9", "NaN"], "T"))
    assert either.concat(["1"], ["2"], []).tolist() == ["1", "2"]
    assert either.unpack([["1"], []]).data.tolist() == [["1"], [""]]
    assert either.equal(["NaN", "1"], "NaN").tolist() == [True, False]
    assert Ragged.from_rows([["1"], []]).tolist() == [["1"], []]
    for call in (lambda: either.sort(["10", "9"]), lambda: either.less(["10"], ["9"])):
        with refused("invalid_input", "is text"):
            call()


def test_they_are_numbers_where_they_meet_numbers(either):
    ids = [str(BIG), "-5"]
    assert either.lookup(KEYS, ids).tolist() == either.lookup(KEYS, [ids])[0].tolist() == [1, 2]
    assert either.isin(KEYS, ids).tolist() == [False, True, True]
    assert either.isin(ids, KEYS[:2]).tolist() == [True, False]
    assert either.equal(KEYS, str(BIG)).tolist() == [False, True, False]
    assert either.lookup(np.uint64([1, 2**64 - 1]), str(2**64 - 1)) == 1
    assert either.gather(["a", "b"], ["1"]).tolist() == ["b"]
    assert_same(either.concat(KEYS[:1], ids), KEYS)
    assert_same(either.astype(ids, dtype="int64"), KEYS[1:])
    assert_same(either.add(np.int8([1]), "2"), np.int8([3]))
    assert either.unpack([["1"], []], padding_value=-1).data.tolist() == [[1], [-1]]
    assert either.isnan(["NaN", "-Infinity"]).tolist() == [True, False]


@pytest.mark.parametrize(
    "ids", [["07"], ["5", "x"], ["1.0"], ["-1", str(2**63)], [str(BIG), "NaN"]]
)
def test_those_that_no_dtype_holds_exactly_meet_no_number(either, ids):
    with refused("invalid_input", "is text", "is not"):
        either.isin(KEYS, ids)


def test_they_stay_untyped_as_they_are_moved(either):
    p = Pipeline()
    ids = p.input("ids")
    recent = p.reshape(p.concat([ids[1:], ["-5"]]), shape=[1, -1])
    p.output(found=p.lookup(KEYS, recent), last=ids[-1] == BIG, recent=recent)
    got = either.run(p, ids=["header", str(BIG)])
    assert {name: x.tolist() for name, x in got.items()} == {
        "found": [[1, 2]],
        "last": True,
        "recent": [[str(BIG), "-5"]],
    }
    with refused("invalid_input", "is text"):
        either.lookup(KEYS, got["recent"])


@pytest.mark.parametrize("copies", [1, 20_000])
def test_javascript_finds_and_changes_rows_by_int64_keys(remote, http, copies):
    remote.tables.put("by-strings", {"id": KEYS, "seller": [1, 2, 3]}, key="id")
    ids = {"values": [str(BIG)] * copies, "offsets": ["0", str(copies)]}
    reply = http.post("/v1/ops/lookup?keys=@by-strings.id", json={"ids": ids})
    assert reply.json()["out"]["values"]["data"] == [1] * copies
    rows = {"id": [str(BIG)] * copies, "seller": [str(BIG)] * copies}
    assert http.patch("/v1/tables/by-strings", json=rows).is_success
    assert http.post("/v1/tables/by-strings/delete", json=[str(BIG - 1)] * copies).is_success
    remote.tables.upsert("by-strings", {"id": ["8"], "seller": ["9"]})
    remote.tables.delete_rows("by-strings", ["-5"])
    assert sorted(remote.add(column("by-strings", "seller"), 0)) == [9, BIG]
    remote.tables.delete("by-strings")


def test_strings_that_were_sent_as_numbers_are_not_stored_as_numbers(local):
    field = pa.field("id", pa.int64(), metadata={"tensorwire.spelled": "true"})
    with refused("invalid_input", "upgrade the SDK"):
        local.tables.put("t", pa.table([[7]], schema=pa.schema([field])), key="id")
