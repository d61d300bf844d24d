"""`Accept: application/json; shape=nested`."""

import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import strategies
from support.checks import assert_problem, refused
from tensorwire import Ragged
from tensorwire._core.values import as_value
from tensorwire_service.formats import json_writer
from tensorwire_service.resources.budget import Budget

NESTED = {"accept": "application/json; shape=nested"}


def plain(item, convert):
    if isinstance(item, list):
        return [plain(each, convert) for each in item]
    return convert(item) if math.isfinite(item) else json.dumps(item)


def nested(value, items_at_once=8192, budget=None, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_writer, "_ITEMS_AT_ONCE", items_at_once)
        chunks = json_writer.write({"x": value}, budget or Budget(), is_nested=True, **options)
    return b"".join(chunks)


@given(strategies.values(), st.sampled_from([2, 5, 30, 8192]), st.booleans())
def test_it_is_what_tolist_gives(x, items_at_once, as_strings):
    is_wide = as_strings and x.dtype.name in ("int64", "uint64")
    want = plain(x.tolist(), str if is_wide else lambda entry: entry)
    got = json.loads(nested(x, items_at_once, int64_as_strings=as_strings))["x"]
    assert repr(got) == repr(want)


@pytest.mark.parametrize("items_at_once", [2, 8192])
@pytest.mark.parametrize(
    "text", ['"é\n', ["a", ""], [["a", "b"], ["],[", "a"]], [["a"], [], ["b", "\0", "c"]]]
)
def test_text(text, items_at_once):
    assert json.loads(nested(as_value(text), items_at_once)) == {"x": text}


def test_a_reply_may_fill_its_limit():
    for x in (np.empty((50, 2, 0)), np.ones((7, 3), int), Ragged.from_lengths([1], [0, 1, 0])):
        size = len(nested(x))
        assert len(nested(x, max_bytes=size)) == size
        with refused("limit_exceeded", "max_json_bytes"):
            nested(x, max_bytes=size - 1)


@pytest.mark.parametrize(
    "x",
    [
        np.empty((10**9, 0)),
        np.empty((2, 10**9, 0, 5)),
        Ragged.from_lengths(np.empty((10**9, 0)), [10**9]),
    ],
)
def test_empty_lists_are_counted_before_they_are_made(x):
    budget = Budget(1 << 20)
    with refused("limit_exceeded", "max_json_bytes"):
        nested(x, budget=budget, max_bytes=1 << 20)
    with refused("limit_exceeded", "max_request_bytes"):
        nested(x, budget=budget)
    assert budget.held < 100
    assert nested(np.empty((2, 0, 10**12)), budget=budget) == b'{"x":[[],[]]}'


def test_on_every_route_that_gives_values(http):
    x = {"x": [[1.5, "NaN"], [], ["-Infinity"]]}
    reply = http.post("/v1/ops/negative", json=x, headers=NESTED)
    assert reply.headers["content-type"] == "application/json"
    assert reply.json() == {"out": [[-1.5, "NaN"], [], ["Infinity"]]}

    steps = [{"id": "total", "op": "sum", "inputs": {"x": "x"}}]
    plan, x = {"steps": steps, "outputs": {"total": "total", "x": "x"}}, {"x": [[2**60, 1]]}
    both = {"accept": 'application/json;int64=string; Shape="nested"'}
    reply = http.post("/v1/run", json={"plan": plan, "inputs": x}, headers=both)
    assert reply.json() == {"total": str(2**60 + 1), "x": [[str(2**60), "1"]]}
    http.put("/v1/pipelines/nested", json=plan)
    reply = http.post("/v1/pipelines/nested", json=x, headers=NESTED)
    assert reply.json() == {"total": 2**60 + 1, **x}

    table = {"id": ["a", "b"], "tags": [["red", "wool"], []], "vector": [[1.0, 2.0], [3.0, 4.0]]}
    http.put("/v1/tables/nested?key=id", json=table)
    assert http.get("/v1/tables/nested/data", headers=NESTED).json() == table
    http.delete("/v1/pipelines/nested")
    http.delete("/v1/tables/nested")

    empty = {"x": {"dtype": "int8", "shape": [10**8, 0], "data": []}}
    reply = http.post("/v1/ops/negative", json=empty, headers=NESTED)
    assert_problem(reply, 413, "limit_exceeded", "max_json_bytes")


@pytest.mark.parametrize(
    ("accept", "is_nested"),
    [
        ("application/json; shape=flat", False),
        ("application/json; shape=nested, application/json", True),
        ("application/json, application/json; shape=nested, */*", True),
        ("application/json; shape=nested; q=0.5, application/json", False),
        ("application/json, application/json; shape=nested; q=0", False),
        ("application/x-npy; shape=nested; q=0.1, application/json", False),
    ],
)
def test_the_best_item_of_accept_chooses_the_shape(http, accept, is_nested):
    reply = http.post("/v1/ops/abs", json={"x": [1]}, headers={"accept": accept})
    assert isinstance(reply.json()["out"], list) == is_nested


def test_an_unknown_shape_is_refused(http):
    reply = http.post("/v1/ops/abs", json=[1], headers={"accept": "application/json; shape=deep"})
    assert_problem(reply, 406, "not_acceptable", "flat or nested", "deep")


def test_it_is_in_openapi(http):
    document = http.get("/openapi.json").json()
    paths = document["paths"]
    routes = [paths[path]["post"] for path in ("/v1/ops/abs", "/v1/run", "/v1/pipelines/{name}")]
    for route in [*routes, paths["/v1/tables/{name}/data"]["get"]]:
        assert "shape=nested" in route["responses"]["200"]["description"]
    assert "NestedResults" in document["components"]["schemas"]
