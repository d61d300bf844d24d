"""`@pipeline`, and `tensorwire.ops`."""

from typing import NamedTuple

import numpy as np
import pytest

from support.checks import assert_same, refused
from tensorwire import InvalidRequestError, Pipeline, Ragged, column, ops, pipeline

X = np.float32([[1, -2], [3, 4]])


def test_positional_arguments_are_inputs_and_keyword_only_ones_parameters(either):
    @pipeline
    def blend(x, unused, *, alpha, k=1, spare=None):
        return {"best": ops.topk((1 - alpha) * x, k=k + 1).values, "alpha": alpha, "two": 2}

    want = {"best": np.float32([[0.5, -1], [2, 1.5]]), "alpha": np.array(0.5), "two": np.array(2)}
    assert_same(either.run(blend, x=X, unused=[1], alpha=0.5, spare=3), want)
    either.pipelines.put("blend", blend)
    assert_same(either.run("blend", {"alpha": 0.5}, x=X, unused=[1]), want)
    with pytest.raises(InvalidRequestError, match="unused"):
        either.run(blend, x=X, alpha=0.5)


def test_a_tuple_gives_outputs_by_name_or_place(local):
    class Range(NamedTuple):
        low: object
        high: object

    assert local.run(pipeline(lambda x: Range(x.min(), x.max())), x=X) == {"low": -2, "high": 4}
    assert local.run(pipeline(lambda x: (x.min(), x.max())), x=X) == {"out0": -2, "out1": 4}


def test_a_dense_mask_flattens_only_under_the_decorator(local):
    assert local.run(pipeline(lambda x: x[x > 0]), x=X)["out"].tolist() == [1, 3, 4]
    p = Pipeline()
    p.output(out=p.input("x")[p.input("x") > 0])
    compressed = pipeline(lambda x: ops.compress(x, x > 0))
    for plan, x in ((p, X), (compressed, X), (pipeline(lambda x: x[x > 0]), [[1], [-2, 3, 4]])):
        out = local.run(plan, x=x)["out"]
        assert isinstance(out, Ragged) and out.tolist() == [[1], [3, 4]]


@pytest.mark.parametrize(
    "function",
    [
        lambda x, *, tenant=None: x if tenant is None else x[x == tenant],
        lambda x, *, tenant=None: x[(x > 0) * (tenant is not None)],
        lambda x, *, tenant=None: x * (None is tenant),
        lambda x, *, tenant=True: -x if tenant is True else x,
        lambda x, *, tenant=None: (lambda: x if tenant is not None else -x)(),
        lambda tenant: [-tenant if tenant is None else tenant for _ in "a"].pop(),
    ],
)
def test_an_argument_may_not_be_tested_with_is(function):
    with refused("invalid_plan", "tests tenant with `is`", "is_null"):
        pipeline(function)


def test_nothing_changes_in_place_under_the_decorator(local):
    def centre(x):
        x -= x.mean()
        return x

    with pytest.raises(TypeError, match=r"x = x \+ y"):
        pipeline(centre)
    p = Pipeline()
    p.output(out=centre(p.input("x")))
    assert_same(local.run(p, x=X)["out"], X - 1.5)


def test_an_error_names_the_line_within_the_function(either):
    @pipeline
    def unpacking(x):
        rows, _ = x.shape
        return x / rows

    assert_same(either.run(unpacking, x=X)["out"], X / 2)
    with pytest.raises(InvalidRequestError, match=r"(?s)rank.*rows, _ = x\.shape"):
        either.run(unpacking, x=[1, 2])


def test_a_parameter_may_be_a_list_of_positions(local):
    picked = pipeline(lambda x, *, i, j=0: x[i, j])
    assert local.run(picked, x=X, i=1)["out"] == 3
    assert local.run(picked, x=X, i=[1, 0], j=[0, 1])["out"].tolist() == [3, -2]


def test_ops_on_columns_give_expressions_that_a_client_runs(either):
    either.tables.put("shop", {"price": np.float32([3, 1, 2])})
    price = column("shop", "price")
    cheapest = ops.topk(price, k=2, largest=False)
    assert either.add(cheapest.values, cheapest.indices).tolist() == [2, 4]
    assert either.sum(ops.mxnet.sort(price)[1:] - price.mean()) == 1
    assert either.sum(ops.unstack(price)[2]) == 2
