"""Stored text is found through its indexes, so a small request does not pay for the table."""

import numpy as np
import pandas as pd
import pytest

from support.checks import assert_same, refused
from tensorwire import Pipeline, column
from tensorwire_service import Embedded
from tensorwire_service.kernels.cpu.keys.dictionary_index import DictionaryIndex

ROWS = 50_000
IDS, KINDS, TAGS = (column("items", name) for name in ("id", "kind", "tags"))


@pytest.fixture(scope="module")
def items(tmp_path_factory):
    frame = pd.DataFrame(
        {
            "id": [f"b-{row}" for row in range(ROWS)],
            "kind": pd.Categorical(["books", "7", "", "toys"] * (ROWS // 4)),
            "tags": [["new", "sale"], [], ["sale"], ["7"]] * (ROWS // 4),
        }
    )
    with Embedded(tmp_path_factory.mktemp("items"), threads=1) as tw:
        tw.tables.put("items", frame, key="id")
        yield tw


def test_a_few_rows_take_little_memory(items):
    p = Pipeline()
    rows = p.lookup(IDS, p.input("ids"), missing="drop")
    p.output(
        joined=p.concat([IDS[rows], KINDS[rows], ["x"]]),
        padded=p.unpack(TAGS[rows], padding_value="-").data,
        same=IDS[rows] == "b-2",
        known=p.isin(p.input("ids"), IDS),
    )
    ids = ["b-49996", "b-", "b-2"]
    assert {name: x.tolist() for name, x in items.run(p, ids=ids).items()} == {
        "joined": ["b-49996", "b-2", "books", "", "x"],
        "padded": [["new", "sale"], ["sale", "-"]],
        "same": [False, True],
        "known": [True, False, True],
    }
    assert max(step["bytes"] for step in items.explain(p, ids=ids)["steps"]) < ROWS // 10


def test_a_constant_is_looked_up_once(items, monkeypatch):
    assert items.equal(IDS, "b-7").argmax() == 7
    assert items.sum(KINDS == "7") == items.sum(KINDS == "") == ROWS // 4
    hashed, probe = [], DictionaryIndex._probe

    def counting(self, ctx, sought, first, out, *, adds):
        hashed.append(len(out))
        probe(self, ctx, sought, first, out, adds=adds)

    monkeypatch.setattr(DictionaryIndex, "_probe", counting)
    assert items.sum((IDS != "b-7") & (KINDS != "absent")) == ROWS - 1
    assert hashed == [1, 1]


def test_columns_meet_each_other_and_requests(items):
    assert not items.equal(IDS, KINDS).any()
    assert items.sum(items.isin(KINDS, TAGS)) == ROWS // 4
    assert items.isin(TAGS, ["sale"]).tolist()[:4] == [[False, True], [], [True], [False]]
    assert items.lookup(KINDS, ["toys", "7"]).tolist() == [3, 1]
    chosen = items.where(KINDS == "", "none", KINDS)
    assert_same(chosen[:4], np.array(["books", "7", "none", "toys"], "T"))


@pytest.mark.parametrize("ids", [["007", "7"], ["8", "7"]])
def test_text_is_kept_without_a_key(either, ids):
    either.tables.put("no-key", {"id": ids, "price": [1, 2]})
    assert_same(either.tables.download("no-key", "id"), {"id": np.array(ids, "T")})
    either.tables.delete("no-key")


def test_a_download_with_text_is_arrow_or_json(remote, http):
    remote.tables.put("text-download", {"id": ["a"], "count": [2**63 - 1]}, key="id")

    def download(accept):
        return http.get("/v1/tables/text-download/data", headers={"accept": accept})

    columns = download("application/json;int64=string").json()
    assert (columns["id"]["data"], columns["count"]["data"]) == (["a"], [str(2**63 - 1)])
    assert "id is text" in download("application/x-safetensors").json()["detail"]
    remote.tables.delete("text-download")


def test_text_that_is_left_out_may_be_long(remote, http):
    data = {"review": ["x" * 70_000], "stars": [5]}
    with refused("limit_exceeded", "column review", "max_text_bytes", "drop=review"):
        remote.tables.put("long-text", data)
    assert http.put("/v1/tables/long-text", json=data).status_code == 413
    assert list(http.put("/v1/tables/long-text?drop=review", json=data).json()["columns"]) == [
        "stars"
    ]
    remote.tables.delete("long-text")
