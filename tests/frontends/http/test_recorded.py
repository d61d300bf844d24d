"""Calls recorded from the home frameworks, and files as real tools save them."""

import json

import numpy as np
import pyarrow as pa
import pytest

from support.checks import DATA, assert_same
from tensorwire import Ragged
from tensorwire._core.dtypes import DTYPES

CASES = [
    json.loads(line)
    for path in sorted((DATA / "cases").glob("*.jsonl"))
    for line in path.read_text().splitlines()
]
FILES = json.loads((DATA / "files/manifest.json").read_text())


def value_of(fields):
    if "offsets" in fields:
        return Ragged(value_of(fields["values"]), fields["offsets"])
    data = [float(item) if isinstance(item, str) else item for item in fields["data"]]
    return np.array(data, DTYPES[fields["dtype"]]).reshape(fields["shape"])


def assert_refusal(reply, words):
    assert reply.status_code in (400, 415, 422)
    assert words in reply.json()["detail"].lower()


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_case(http, case):
    query = {k: v if isinstance(v, str) else json.dumps(v) for k, v in case["attrs"].items()}
    reply = http.post(f"/v1/ops/{case['op']}", params=query, json=case["inputs"])
    if case.get("error"):
        assert_refusal(reply, case.get("names", ""))
        return
    assert reply.status_code == 200, reply.text
    got, want = list(map(value_of, reply.json().values())), list(map(value_of, case["outputs"]))
    assert_same(got, want, "close" if "rtol" in case else "value")


@pytest.mark.parametrize("name", FILES)
def test_file_as_a_body_a_part_and_a_table(http, remote, local, name):
    path, entry = DATA / "files" / name, FILES[name]
    url, headers = "/v1/ops/expand_dims?axis=-1", {"accept": "application/json"}
    replies = [
        http.post(url, content=path.read_bytes(), headers=headers),
        http.post(url, files={"x": path.read_bytes()}),
    ]
    if "refuse" in entry:
        for reply in (*replies, http.put("/v1/tables/refused", content=path.read_bytes())):
            assert_refusal(reply, entry["refuse"])
        return
    if "with_nulls" in entry:  # An op takes these only from one who means them, as the SDK does.
        for reply in replies:
            assert_refusal(reply, entry["op_refuses"])
        for tw in (remote, local):
            got = tw.expand_dims(pa.array(entry["with_nulls"]), -1)
            assert got.tolist() == [[[x] for x in row or []] for row in entry["with_nulls"]]
        remote.tables.put("sample", path)
        arrow = {"accept": "application/vnd.apache.arrow.stream"}
        exported = pa.ipc.open_stream(http.get("/v1/tables/sample/data", headers=arrow).content)
        assert exported.read_all()["x"].to_pylist() == entry["with_nulls"]
        return
    want = value_of(entry["tensor"])
    for reply in replies:
        assert_same(value_of(reply.json()["out"]), local.expand_dims(want, -1), "value")
    for tw in (remote, local):
        columns = tw.tables.put("sample", path).columns
        stored = tw.tables.download("sample")["x" if "x" in columns else "data"]
        assert_same(stored, want, "value")
