"""A parameter, and a number with no dtype, mean the same by every route."""

import io
import json

import numpy as np
import pandas as pd
import pytest

from support.checks import assert_problem, npy_bytes, refused
from support.files import parquet_bytes
from tensorwire import Client, Pipeline, column
from tensorwire_service import Embedded
from tensorwire_service.frontends.cli import main

TENANTS = ["a", "b", "tenant", "7", "null", '["a"]', '"a"', "@rents.tenant", "", "é" * 300]
PRICES = np.arange(1, 11, dtype=np.float32) / np.float32(10)
TENANT, PRICE = column("rents", "tenant"), column("rents", "price")


def plan_of(output):
    p = Pipeline()
    p.output(out=output(p))
    return p.to_dict()


PLANS = {
    "of-tenants": plan_of(lambda p: p.isin(TENANT, p.param("tenant", "a"))),
    "of-any": plan_of(lambda p: p.isin(TENANT, p.param("tenant"))),
    "dearest": plan_of(
        lambda p: p.topk(PRICE[None], exclude=p.param("but", [[9]]), k=p.param("k", 1))[1]
    ),
    "param-at-most": plan_of(lambda p: p.less_equal(PRICE, p.param("price"))),
    "input-at-most": plan_of(lambda p: p.less_equal(PRICE, p.input("price"))),
    "param-among": plan_of(lambda p: p.isin(PRICE, p.param("price"))),
    "input-among": plan_of(lambda p: p.isin(PRICE, p.input("price"))),
}


@pytest.fixture(scope="module")
def embedded(remote, tmp_path_factory):
    with Embedded(tmp_path_factory.mktemp("rents"), threads=1) as tw:
        for each in (tw, remote):
            each.tables.put("rents", {"tenant": TENANTS, "price": PRICES}, key="tenant")
            for name, plan in PLANS.items():
                each.pipelines.put(name, plan)
        yield tw
    for name in PLANS:
        remote.pipelines.delete(name)
    remote.tables.delete("rents")


@pytest.fixture
def by_every_route(embedded, remote, http, server, tmp_path, capsys):
    """Runs one of the plans in every way, and gives the one answer."""

    def post(path, **request):
        reply = http.post(path, **request)
        assert reply.is_success, reply.text
        document = reply.json()
        return (document["out"] if "out" in document else document["outputs"][0])["data"]

    def command(*words):
        assert main(["run", *words, "-o", "-"]) == 0
        return json.loads(capsys.readouterr().out)["out"]["data"]

    def run(name, **given):
        plan, stored = PLANS[name], f"/v1/pipelines/{name}"
        texts = {key: json.dumps(value) for key, value in given.items()}
        sources = {f"${key}": text for key, text in texts.items()}
        (file := tmp_path / "body.json").write_text(json.dumps(given))
        answers = {
            "stored body": post(stored, json=given),
            "run's body": post("/v1/run", json={"plan": plan, "params": given}),
            "multipart": post(stored, files={key: text.encode() for key, text in texts.items()}),
            "query": post(stored, params=sources),
            "v2": post(f"/v2/models/{name}/infer", json={"inputs": [], "parameters": sources}),
            "file": command(name, str(file), "--url", server.url),
        }
        for tw in (embedded, remote):
            for what in (name, plan):
                answers[f"keyword {tw} {type(what)}"] = (
                    tw.run(what, **given)["out"].ravel().tolist()
                )
                answers[f"dict {tw} {type(what)}"] = tw.run(what, given)["out"].ravel().tolist()
        tenant = given.get("tenant")
        is_ambiguous = tenant == '["a"]' or (name == "of-tenants" and isinstance(tenant, list))
        if None not in given.values() and not is_ambiguous:
            bare = {key: v if isinstance(v, str) else texts[key] for key, v in given.items()}
            words = [f"{key}={text}" for key, text in bare.items()]
            native = {"inputs": [], "parameters": given}
            answers |= {
                "bare query": post(stored, params=bare),
                "bare v2": post(f"/v2/models/{name}/infer", json=native),
                "command": command(name, *words, "--url", server.url),
                "own command": command(name, *words, "--data-dir", str(folder)),
            }
        assert answers == dict.fromkeys(answers, answers["query"])
        return answers["query"]

    folder = embedded._service.folder.root
    return run


@pytest.mark.parametrize("given", [*TENANTS, 7, ["b", "7"], ["7"], []], ids=lambda x: repr(x)[:20])
def test_a_parameter_is_the_value_that_was_given(by_every_route, given):
    wanted = given if isinstance(given, list) else [str(given)]
    for name in ("of-tenants", "of-any"):
        assert by_every_route(name, tenant=given) == [each in wanted for each in TENANTS]


def test_a_parameter_may_be_an_attribute_a_list_or_null(by_every_route):
    assert by_every_route("dearest", k=2) == [8, 7]
    assert by_every_route("dearest", k=2, but=[[8, 7]]) == [9, 6]
    assert by_every_route("dearest", but=None) == [9]


@pytest.mark.parametrize("name", [name for name in PLANS if name.startswith(("param", "input"))])
@pytest.mark.parametrize("price", [0.1, [0.1]], ids=str)
def test_a_float_with_no_dtype_finds_the_float32_that_it_stands_for(by_every_route, name, price):
    assert by_every_route(name, price=price) == [True] + [False] * 9


def test_so_does_a_literal_or_an_ops_input(either, http):
    prices, p = PRICES[:2], Pipeline()
    p.output(among=p.isin(p.input("x"), [0.1, np.inf]), same=p.input("x") == [0.1, 0.3])
    for got in (
        *either.run(p, x=prices).values(),
        either.isin(prices, [[0.1], []]),
        either.isin([0.1, 0.3], prices),
        either.greater_equal([0.1], prices),
        either.equal(prices.astype(np.float16), (0.1, 1e300)),
    ):
        assert got.tolist() == [True, False]
    body = {"x": {"dtype": "float32", "data": [0.1, 0.2]}}
    for query, more in (("?y=[0.1]", {}), ("", {"y": 0.1}), ("", {"y": {"data": 0.1}})):
        reply = http.post(f"/v1/ops/less_equal{query}", json=body | more)
        assert reply.json()["out"]["data"] == [True, False]


def test_a_list_is_rounded_in_a_chain_and_after_it_is_moved(either):
    p = Pipeline()
    x, limits = p.input("x"), p.input("limits")
    p.output(chain=x * 1 <= limits, rows=x <= limits[:, None], first=x <= limits[0])
    got = either.run(p, x=PRICES[:2], limits=[0.1, 0.2])
    assert {name: each.tolist() for name, each in got.items()} == {
        "chain": [True, True],
        "rows": [[True, False], [True, True]],
        "first": [True, False],
    }


def test_the_gpu_worker_is_sent_no_list_that_must_be_rounded(local):
    class Worker:
        always = True

        def run(self, *_):
            pytest.fail("it would have compared float64")

        def close(self):
            pass

    local._service.gpu, p = Worker(), Pipeline()
    p.output(out=p.sum(p.input("x") <= p.input("limits")[:, None]))
    assert local.run(p, x=PRICES, limits=[0.1])["out"] == 1


def test_a_list_is_otherwise_float64_as_in_numpy(either):
    p = Pipeline()
    p.output(same=p.input("x"), sum=p.input("x") + PRICES[:1], view=p.input("x")[:1])
    for result in (*either.run(p, x=[0.1]).values(), either.reshape([0.1], shape=[1])):
        assert result.dtype == np.float64
        assert not either.equal(PRICES[:1], result).any()
    assert not either.isin(PRICES, np.float64([0.1])).any()
    assert either.less([1, 2], [1.5]).tolist() == [True, False]


def test_a_number_in_a_body_is_weak_but_stays_a_float(http, either):
    def product(x, y):
        reply = http.post("/v1/ops/multiply", json={"x": {"dtype": x, "data": [2]}, "y": y})
        return reply.json()["out"]["dtype"]

    assert [product("float32", 0.5), product("int8", 3)] == ["float32", "int8"]
    assert product("int8", 2.0) == product("int64", 1e18) == "float64"
    assert product("float32", {"dtype": "float64", "data": 0.5}) == "float64"
    assert either.multiply(np.int64([20]), 1e18).tolist() == [2e19]


def test_arrays_and_long_lists_are_parameters_too(embedded, remote):
    many = [*map(str, range(30_000)), "b"]
    for tw in (embedded, remote):
        for given in (np.array(["7", "b"]), pd.Series(["7", "b"]), ("7", "b"), many):
            assert tw.run("of-tenants", tenant=given)["out"].nonzero()[0].tolist() == [1, 3]
        assert tw.run("dearest", k=np.int8(2), but=np.array([[8]]))["out"].tolist() == [[9, 7]]


def test_what_is_no_parameter_is_refused(embedded: Embedded, remote: Client):
    for tw in (embedded, remote):
        with refused("invalid_attribute", "tenant is given twice"):
            tw.run("of-tenants", {"tenant": "a"}, tenant="b")
        with refused("invalid_attribute", "tennant", "did you mean tenant"):
            tw.run("of-tenants", tennant=["b"])
        with refused("invalid_attribute", "cannot be a column"):
            tw.run("of-tenants", tenant=TENANT)
        assert tw.run("of-tenants", tenant=None)["out"].mask.all()
        with refused("invalid_attribute", "k='2'"):
            tw.run("dearest", k="2")


@pytest.mark.usefixtures("embedded")
def test_a_parameter_in_two_places_is_refused(http):
    plan, given = PLANS["of-tenants"], {"tenant": "b"}
    for reply in (
        http.post("/v1/pipelines/of-tenants?tenant=a", json=given),
        http.post("/v1/pipelines/of-tenants?tenant=a&$tenant=7"),
        http.post("/v1/run?tenant=a", json={"plan": plan, "params": given}),
        http.post("/v1/run", json={"plan": plan, "params": given, "inputs": given}),
    ):
        assert_problem(reply, 422, "invalid_attribute", "tenant is given twice")
    reply = http.post("/v1/pipelines/of-tenants", json={"tennant": "b"})
    assert_problem(reply, 422, "invalid_input", "did you mean tenant")


def test_a_files_column_is_no_parameter(http):
    plan = json.dumps(plan_of(lambda p: p.multiply(p.input("x"), p.param("by", 2))))
    body, accept = parquet_bytes({"x": [1], "by": [5]}), {"accept": "application/json"}
    reply = http.post("/v1/run", params={"plan": plan}, content=body, headers=accept)
    assert reply.json()["out"]["data"] == [2]


@pytest.mark.usefixtures("embedded")
def test_text_pasted_into_a_query_never_becomes_a_list(http):
    reply = http.post("/v1/pipelines/of-tenants", params={"tenant": '["a","b"]'})
    assert_problem(reply, 422, "invalid_attribute", "a list or one string")


def test_an_archives_tensor_is_not_passed_over(http):
    def post(path, params, **tensors):
        np.savez(body := io.BytesIO(), x=[1, 2], **tensors)
        accept = {"accept": "application/json"}
        return http.post(path, params=params, content=body.getvalue(), headers=accept)

    plan = json.dumps(plan_of(lambda p: p.multiply(p.input("x"), p.param("by", 2))))
    assert post("/v1/run", {"plan": plan}, by=5, spare=[0]).json()["out"]["data"] == [5, 10]
    assert_problem(post("/v1/ops/sort", {}, descending=True), 422, "invalid_input", "attribute")
    reply = post("/v1/ops/topk", {"k": 1}, wher=[True, False])
    assert_problem(reply, 422, "invalid_input", "did you mean where")


def test_a_body_of_which_nothing_is_used_is_refused(http):
    for body in (npy_bytes(np.ones(2)), parquet_bytes({"y": [1]})):
        reply = http.post("/v1/ops/sum?x=[1]", content=body)
        assert_problem(reply, 422, "invalid_input", "is not used")
