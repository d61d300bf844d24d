"""Python's operators on references and columns, against the same ones on arrays."""

import operator

import numpy as np
import pytest

from support.checks import assert_same, refused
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


@pytest.mark.parametrize("use", [operator.and_, operator.or_, operator.xor, lambda x, y: ~(x & y)])
@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int64", "uint64"])
def test_logic_is_bitwise_on_integers(local, use, dtype):
    a, b = np.array([[0, 1], [6, -4]]).astype(dtype), np.array([[3, 0], [5, -1]]).astype(dtype)
    assert_as_on_arrays(local, use, a, b, np.True_ if dtype == "bool" else 5)


def test_an_access_mask_keeps_only_the_rows_with_its_bits(either):
    either.tables.put("docs", {"acl": [1, 2, 6, 0]})
    acl, p = column("docs", "acl"), Pipeline()
    p.output(out=acl[(acl & p.param("mask")) != 0])
    assert either.run(p, {"mask": 4})["out"].tolist() == [6]


@pytest.mark.parametrize(
    ("x", "y", "cause"),
    [
        ([np.nan, 0.0], [True, True], "booleans or integers"),
        ([True, True], [2, 1], "both be booleans or both integers"),
        ([True, True], 2, "both be booleans or both integers"),
        (np.uint64([1]), [1], "no integer dtype"),
    ],
)
def test_logic_refuses_what_has_no_bits_in_common(local, x, y, cause):
    p = Pipeline()
    p.output(out=p.input("x") & p.input("y"))
    with refused("invalid_input", cause):
        local.run(p, x=x, y=y)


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
