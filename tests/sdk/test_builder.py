"""References, columns and expressions as Python objects, and the steps that they become."""

import asyncio
import copy
import inspect
import pickle
import pydoc

import numpy as np
import pandas as pd
import pytest

from support.checks import assert_same, refused
from tensorwire import (
    AsyncClient,
    Client,
    InvalidRequestError,
    NotFoundError,
    Pipeline,
    Ref,
    column,
)
from tensorwire_service import AsyncEmbedded

PRICE = column("shop", "price")


def ops_of(p):
    return [step["op"] for step in p.to_dict()["steps"]]


def next_line():
    return inspect.currentframe().f_back.f_lineno + 1


def test_a_column_says_which_it_is():
    assert (str(PRICE), PRICE.table, PRICE.name) == ("@shop.price", "shop", "price")


@pytest.mark.parametrize("x", [Pipeline().input("x"), PRICE], ids=repr)
def test_what_is_no_operand_or_index_is_refused_at_once(x):
    for use in (lambda: x + None, lambda: {} * x, lambda: list(x), lambda: 1 in x, lambda: len(x)):
        with pytest.raises(TypeError):
            use()
    for key in (
        "a",
        0.5,
        True,
        np.timedelta64(1, "ns"),
        (0, 0.5),
        np.s_[0.5:],
        np.s_[::0],
    ):
        with refused("invalid_plan"):
            x[key]
    with refused("invalid_plan", "one ellipsis"):
        x[..., 0, ...]


def test_an_expression_is_one_step_however_often_it_is_used():
    p = Pipeline()
    x = p.input("x")
    shifted, _unused = x + 1, x * 3
    assert ops_of(p) == []
    p.output(square=shifted * shifted, total=p.sum(shifted), shifted=shifted)
    assert ops_of(p) == ["add", "sum", "multiply"]


def test_long_and_widely_shared_expressions_are_built_in_linear_time(local):
    p = Pipeline()
    doubled = x = p.input("x")
    for _ in range(60):
        doubled = doubled + doubled
    p.output(doubled=doubled, total=sum([x] * 2000))
    assert len(repr(doubled)) < 500
    assert local.run(p, x=1) == {"doubled": 2**60, "total": 2000}


def test_an_expression_on_columns_serves_any_pipeline_but_one_on_references_does_not():
    doubled, first, second = PRICE * 2, Pipeline(), Pipeline()
    for p in (first, second):
        p.output(doubled=doubled)
    assert first.to_dict() == second.to_dict()
    with refused("invalid_plan", "another Pipeline"):
        second.output(wrong=doubled + first.input("x"))


def test_parameters_and_text_are_spelled_out():
    p = Pipeline()
    p.output(out=(PRICE <= p.param("most", 50)) & ("books" == column("shop", "kind")))  # noqa: SIM300
    assert [step["inputs"] for step in p.to_dict()["steps"][:2]] == [
        {"x": "@shop.price", "y": {"param": "most"}},
        {"x": "@shop.kind", "y": {"text": "books"}},
    ]


@pytest.mark.parametrize("left", [np.float32([1, 2]), np.float32(3), pd.Series([1, 2]), [1, 2], 2])
def test_an_array_may_stand_on_the_left(local, left):
    p, x = Pipeline(), np.int8([5, 7])
    difference = left - p.input("x")
    assert isinstance(difference, Ref)
    p.output(out=difference)
    assert_same(local.run(p, x=x)["out"], np.asarray(left - x))


def test_changing_an_array_does_not_change_an_expression_made_of_it(local):
    p, weights = Pipeline(), np.ones(2)
    weighted = p.input("x") * weights
    weights[:] = 0
    p.output(out=weighted)
    assert local.run(p, x=[3, 4])["out"].tolist() == [3, 4]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda given: pickle.loads(pickle.dumps(given))])
def test_a_copy_can_be_built_upon(clone):
    p = Pipeline()
    shifted = p.input("x") + PRICE
    p.output(shifted=shifted)
    twin, its_shifted = clone((p, shifted))
    twin.output(doubled=its_shifted * 2)
    assert (ops_of(p), ops_of(twin)) == (["add"], ["add", "multiply"])


def test_a_pipeline_that_has_run_can_still_be_changed(either):
    p = Pipeline()
    p.output(out=(x := p.input("x")) + p.param("more", 1))
    assert either.run(p, x=[1])["out"] == 2
    p.param("more", 5)
    assert either.run(p, x=[1])["out"] == 6
    p.output(out=x)
    copy.copy(p).output(other=PRICE)
    assert either.run(p, x=[1]) == {"out": 1}
    p.add(x, column("nowhere", "x"))
    with pytest.raises(NotFoundError):
        either.run(p, x=[1])


def test_a_client_takes_an_expression_on_columns(either):
    price = np.float32([3, 1, 2])
    either.tables.put("shop", {"price": price})
    assert_same(either.add(PRICE * 2, price), price * 3)
    assert_same(either.topk(1 - PRICE, k=2), either.topk(1 - price, k=2))
    assert_same(either.concat(PRICE[1:], price, PRICE), np.concatenate([price[1:], price, price]))
    for kind in ("value", "both"):
        want = either.mxnet.topk(price * 2, ret_typ=kind)
        assert_same(either.mxnet.topk(PRICE * 2, ret_typ=kind), want)
    p = Pipeline()
    for call in (
        lambda: either.unstack(PRICE * 2),
        lambda: either.sum(p.input("x")),
        lambda: either.sum(PRICE * p.param("by", 2)),
        lambda: either.add(PRICE * 2, p.input("x")),
        lambda: either.run({"steps": [], "outputs": {"x": "x"}}, x=PRICE * 2),
    ):
        with refused("invalid_input", "Pipeline"):
            call()


def failing_pipeline():
    p = Pipeline()
    line = next_line()
    rows = p.input("x")[p.input("i")]
    p.output(out=p.sum(rows, axis=p.param("axis", 1)))
    return p, line


def test_an_error_says_which_line_made_its_step(either):
    p, line = failing_pipeline()
    for call in (either.run, either.explain):
        with pytest.raises(InvalidRequestError, match="step gather_1") as caught:
            call(p, x=[[1.0]], i=[[5]])
        assert str(caught.value).endswith(f'{__file__}:{line}: rows = p.input("x")[p.input("i")]')
    with pytest.raises(InvalidRequestError, match=rf"test_builder\.py:{line + 1}: p\.output"):
        either.run(p, {"axis": 7}, x=[[1.0]], i=[[0]])
    line = next_line()
    p.output(bad=p.mxnet.sort(p.input("x"), axis="last"))
    with pytest.raises(InvalidRequestError, match=rf"test_builder\.py:{line}:"):
        either.pipelines.put("bad", p)


def test_so_does_one_that_is_awaited(server, tmp_path):
    p, line = failing_pipeline()

    async def run(tw):
        async with tw:
            with pytest.raises(InvalidRequestError, match=rf"test_builder\.py:{line}:"):
                await tw.run(p, x=[[1.0]], i=[[5]])

    asyncio.run(run(AsyncClient(server.url)))
    asyncio.run(run(AsyncEmbedded(tmp_path)))


def test_the_plan_does_not_depend_on_its_lines():
    first, second = Pipeline(), Pipeline()
    first.output(out=first.input("x") + 1)
    second.output(out=second.input("x") + 1)
    assert first.to_dict() == second.to_dict()


def test_reprs(local):
    p = Pipeline()
    best = p.topk(p.input("scores"), k=1)
    p.output(best=best.indices)
    assert repr(p) == "<Pipeline of 1 step; inputs: scores; outputs: best>"
    assert repr(best.values) == "Ref(topk_1.values)"
    assert repr(PRICE[:2] * p.param("by")) == (
        "Ref(multiply(slice(@shop.price, stop=2, axis=0), Param('by')))"
    )
    assert repr(Client("https://user:secret@host/api", "key")) == "Client('https://host/api')"
    assert repr(AsyncClient()) == "AsyncClient('http://127.0.0.1:8000')"
    assert repr(local).startswith("Embedded('") and repr(local).endswith("', threads=3)")


def test_help_opens_with_a_short_signature(local):
    for method in (Client().topk, AsyncClient().run, local.topk, local.run, Pipeline().topk):
        text = pydoc.render_doc(method, renderer=pydoc.plaintext)
        assert len(text.partition(method.__doc__[:20])[0]) < 400
