"""Python's operators on references and columns, against the same ones on arrays."""

import operator

import numpy as np
import pytest

from support.checks import assert_same
from tensorwire import Pipeline, column

A, B = np.float32([[1, -2], [3, 4]]), np.float32([[3, 2], [1, 4]])
ON_NUMBERS = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow"]
ON_NUMBERS += ["eq", "ne", "lt", "le", "gt", "ge"]


def assert_as_on_arrays(tw, use, a, b, number):
    tw.tables.put("t", {"a": a, "b": b})
    p = Pipeline()
    lefts = {"input": (p.input("a"), a), "column": (column("t", "a"), a)}
    rights = {
        "input": (p.input("b"), b),
        "column": (column("t", "b"), b),
        "array": (b, b),
        **({"number": (number, number), "param": (p.param("n", number), number)} if number else {}),
    }
    want = {}
    for left, (x, x_value) in lefts.items():
        for right, (y, y_value) in rights.items():
            p.output(**{f"{left} {right}": use(x, y), f"{right} {left} reflected": use(y, x)})
            want[f"{left} {right}"] = use(x_value, y_value)
            want[f"{right} {left} reflected"] = use(y_value, x_value)
    assert_same(tw.run(p, a=a, b=b), want, "close")


@pytest.mark.parametrize("name", ON_NUMBERS)
def test_arithmetic_and_comparisons(local, name):
    assert_as_on_arrays(local, getattr(operator, name), A, B, 3)


@pytest.mark.parametrize("use", [operator.and_, operator.or_, lambda x, y: ~(x & y)])
def test_logic(local, use):
    assert_as_on_arrays(local, use, A > 1, B > 1, True)


@pytest.mark.parametrize("use", [operator.matmul, lambda x, y: abs(-x) @ y.T, lambda x, y: x.T - y])
def test_the_others(local, use):
    assert_as_on_arrays(local, use, A, B, None)


def test_a_filter_is_used_as_a_mask(either):
    either.tables.put("shop", {"id": [7, 8, 9], "price": [5.0, 60.0, 20.0]})
    ids, price = column("shop", "id"), column("shop", "price")
    p = Pipeline()
    p.output(ids=ids[(price <= p.param("most", 50)) & (ids != 7)])
    assert p.to_dict()["steps"][-1]["op"] == "compress"
    assert either.run(p)["ids"].tolist() == [9]
    assert either.run(p, {"most": float("inf")})["ids"].tolist() == [8, 9]
    assert either.sum(price[ids > 7]) == 80
