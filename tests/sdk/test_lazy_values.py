"""Python and NumPy never compute with a reference, a column or a parameter as one opaque object."""

from contextlib import suppress

import numpy as np
import pandas as pd
import pytest

from support.checks import assert_same, refused
from tensorwire import InvalidRequestError, Pipeline, column

P = Pipeline()
OK = column("docs", "size") > 0
LAZY = {
    "input": P.input("x"),
    "column": column("docs", "tenant"),
    "expression": column("docs", "tenant")[:5],
    "step": P.sort(P.input("x")),
    "parameter": P.param("tenant"),
}
FILTERS = """
    x == "a" or x == "b"
    x == "a" and OK
    x != "a" and OK
    x == x or OK
    OK if x else ~OK
    not x
    not x == "a"
    0 < x < 1
    x == 1 & OK
    x == "a" | x == "b"
    x < 0.5 & OK
    max(x, x)
    all([x == "a", OK])
    any(x == each for each in "ab")
    OK & (x in ["a"])
    OK & (x not in ["a"])
    OK & (x not in ("a", "b"))
    OK & (x not in [])
    OK & (x not in {"a"})
    OK & (x not in {"a": 1})
    OK & (x not in frozenset("a"))
    OK & (x not in range(3))
    OK & (x not in np.array(["a"]))
    OK & (x not in np.array([1]))
    OK & (x not in pd.Series(["a"]))
    OK & ("a" in x)
    OK & (x.shape == (2,))
    OK & (x.shape[1:] != (2,))
    OK & (x.dtype != bool)
    OK & ~pd.isna(x)
    OK & pd.notna(x)
    OK & ~pd.Series(x).isin(["a"])
    OK & (x != None)
    OK & (None != x)
    OK | (x == None)
    OK & (x != pd.NA)
    OK & (x is not None)
    (x is not None) & OK
    (x is None) | OK
    OK ^ (x is None)
    OK & ~(x is None)
    OK & (x != {"a"})
    OK & (x != b"a")
    x != object()
    OK[x is None]
    P.logical_and(OK, x is not None)
    P.logical_not(x is None)
    P.where(x is None, 0, 1)
    P.compress(OK, x is not None)
    P.topk(OK, where=x is not None, k=1)
    P.search([1.0], OK, where=x is not None, k=1)
""".strip().splitlines()


@pytest.mark.parametrize("kind", LAZY)
def test_a_filter_that_python_would_evaluate_raises(kind):
    names = {"x": LAZY[kind], "OK": OK, "P": P, "np": np, "pd": pd}
    passed = []
    for code in FILTERS:
        with suppress(TypeError, InvalidRequestError):
            eval(code, names)
            passed.append(code.strip())
    assert passed == []


def test_a_parameter_does_not_become_text():
    for as_text in (str, "t{}".format, lambda n: "t%s" % (n,)):  # noqa: UP031
        with pytest.raises(TypeError, match="no text"):
            as_text(LAZY["parameter"])


def test_a_refusal_names_the_way_out():
    x = LAZY["column"]
    with refused("invalid_plan", "(0 < x) & (x < 1)", "isin"):
        bool(x == "a")
    with refused("invalid_plan", "None", "is_null"):
        OK & (x != None)  # noqa: E711
    with refused("invalid_plan", "is not None", "np.True_"):
        OK & (x is not None)
    with pytest.raises(TypeError, match="isin"):
        hash(x)


def test_a_client_refuses_a_bool_as_where_and_takes_numpys(either):
    with refused("invalid_plan", "np.True_"):
        either.topk([1, 2], where=LAZY["column"] is not None, k=1)
    assert either.topk([1, 2], where=np.True_, k=1).values.tolist() == [2]
    for flag, want in ((np.True_, [1]), (np.False_, [])):
        assert either.search([1.0], [[1.0], [2.0]], where=flag, k=1).indices.tolist() == want
    either.tables.put("docs", {"size": [0, 3, 4]})
    assert either.sum(np.True_ & OK) == 2


def test_numpy_functions_that_are_operators_give_numpys_values(local):
    p, x = Pipeline(), np.float32([[1, 2], [3, 4]])
    functions = (np.subtract, np.divide, np.less, np.matmul, np.power)
    p.output(**{each.__name__: each(x.T, p.input("x")) for each in functions})
    assert_same(local.run(p, x=x), {each.__name__: each(x.T, x) for each in functions}, "close")
    with pytest.raises(TypeError, match="out="):
        x += p.input("x")


@pytest.mark.parametrize("kind", LAZY)
def test_a_list_of_lazy_values_is_no_tensor(local, kind):
    for call in (Pipeline().sum, local.sum, lambda x: local.tables.put("t", {"x": x})):
        with refused("invalid_input"):
            call([LAZY[kind], LAZY[kind]])
