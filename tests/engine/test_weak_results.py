"""Numbers made from numbers stay weak, and attributes may refer to values."""

import operator

import numpy as np
import pytest

from support.checks import assert_same, refused
from tensorwire._core.arguments import Written
from tensorwire_service.engine.plan import Plan
from tensorwire_service.engine.shape_inference import InferredProgram
from tensorwire_service.frontends.v2.metadata import plan_metadata
from tensorwire_service.resources.context import ExecContext
from tensorwire_service.resources.limits import Limits
from tensorwire_service.resources.pool import Pool

X = np.arange(12, dtype=np.float32).reshape(3, 4)
CTX = ExecContext(Pool(1), Limits())


def step(name, op, attrs=None, **inputs):
    return {"id": name, "op": op, "inputs": inputs, "attrs": attrs or {}}


def plan(*steps, out=None, **params):
    return {"steps": list(steps), "outputs": {"out": out or steps[-1]["id"]}, "params": params}


def ref(text):
    return {"ref": text}


def inferred(document, **inputs):
    return InferredProgram(Plan(document, Limits()).program({}), inputs, lambda _: X, CTX)


BLEND = plan(
    step("rest", "subtract", x=1, y="alpha"),
    step("half", "true_divide", x="rest", y=2),
    step("scaled", "multiply", x="half", y="x"),
    step("blend", "add", x="scaled", y="x"),
)


@pytest.mark.parametrize(
    ("op", "function", "x", "y"),
    [
        ("add", operator.add, True, True),
        ("subtract", operator.sub, False, True),
        ("multiply", operator.mul, 3, 0.5),
        ("true_divide", operator.truediv, 2**62 + 1, 3),
        ("floor_divide", operator.floordiv, -7, 2),
        ("remainder", operator.mod, -7.5, 2),
        ("power", operator.pow, 2, -1),
        ("power", operator.pow, -1, 2**62 + 1),
        ("power", operator.pow, 0, 2**62),
        ("bitwise_xor", operator.xor, True, False),
    ],
)
def test_weak_numbers_give_pythons_answer(local, op, function, x, y):
    result = local.run(plan(step("n", op, x="a", y=y)), a=x)["out"]
    assert_same(result, np.asarray(function(x, y)))


@pytest.mark.parametrize(
    ("op", "inputs", "reason"),
    [
        ("power", {"x": 2, "y": 70}, "int64 cannot hold"),
        ("power", {"x": 3, "y": 2**62}, "too large"),
        ("power", {"x": 10.0, "y": 400}, "too large"),
        ("power", {"x": -8, "y": 0.5}, "complex"),
        ("true_divide", {"x": 1.0, "y": 0}, "division by zero"),
        ("bitwise_and", {"x": 1.0, "y": 1}, "only booleans and integers"),
        ("invert", {"x": True}, "use logical_not"),
    ],
)
def test_what_python_cannot_answer_is_refused(local, op, inputs, reason):
    with refused("invalid_input", reason):
        local.run(plan(step("n", op, **inputs)))


def test_a_weak_number_may_be_larger_than_any_integer_dtype(local):
    steps = step("n", "power", x=2, y=70), step("y", "multiply", x="x", y="n")
    assert_same(local.run(plan(*steps), x=X)["out"], X * 2**70)


def test_a_weak_result_takes_the_dtype_that_it_meets(tw):
    for alpha in (0.25, np.float64(0.25), np.float32(0.25)):
        assert_same(tw.run(BLEND, x=X, alpha=alpha)["out"], (1 - alpha) / 2 * X + X)
    assert_same(tw.run(BLEND, x=2, alpha=0.25)["out"], np.asarray(2.75))


def test_explain_shows_weak_steps_apart_from_their_chain(local):
    rows = {row["id"]: row for row in local.explain(BLEND, x=X, alpha=0.25)["steps"]}
    assert [row["fused_with"] for row in rows.values()] == [[], [], ["blend"], ["scaled"]]
    assert rows["half"]["outputs"] == {"out": {"dtype": "float64", "shape": []}}
    assert rows["scaled"]["outputs"] == {"out": {"dtype": "float32", "shape": [3, 4]}}


def test_inference_and_metadata_follow_weak_results():
    assert inferred(BLEND, x=X, alpha=0.25).steps["blend"].out.dtype == np.float32
    document = plan(
        step("rest", "subtract", x=1, y={"param": "alpha"}),
        step("y", "multiply", x="rest", y="x"),
        alpha=0.5,
    )
    document["outputs"]["rest"] = "rest"
    outputs = plan_metadata(Plan(document, Limits()), lambda _: X, CTX)["outputs"]
    assert [each["datatype"] for each in outputs] == ["FP32", "FP64"]


def test_a_size_is_a_weak_number_that_inference_knows(local):
    document = plan(
        step("n", "size", {"axis": 1}, x="x"),
        step("scaled", "true_divide", x="x", y="n"),
        step("y", "reshape", {"shape": [ref("n"), -1]}, x="scaled"),
    )
    assert_same(local.run(document, x=X)["out"], (X / 4).reshape(4, 3))
    assert repr(inferred(document, x=X).steps["y"].out) == "float32 (4, 3)"
    [output] = plan_metadata(Plan(document, Limits()), lambda _: X, CTX)["outputs"]
    assert output["datatype"] == "FP32"


def test_attributes_refer_to_steps_inputs_and_columns(either):
    either.tables.put("orders_of_axes", {"axes": np.array([1, 0])})
    document = plan(
        step("rows", "max", x="sizes"),
        step("shaped", "reshape", {"shape": [ref("rows"), -1]}, x="x"),
        step("turned", "transpose", {"axes": ref("@orders_of_axes.axes")}, x="shaped"),
        step("first", "slice", {"stop": ref("n"), "axis": 0}, x="turned"),
    )
    result = either.run(document, x=X, sizes=np.array([1, 2], np.uint8), n=5)["out"]
    either.tables.delete("orders_of_axes")
    assert_same(result, X.reshape(2, -1).T[:5])


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_search_stays_fused_with_weak_results_and_references(local, dtype):
    table = np.random.default_rng(0).normal(size=(4000, 4)).astype(dtype)
    local.tables.put("items", table)
    document = plan(
        step("product", "matmul", {"transpose_y": True}, x="q", y="@items"),
        step("rest", "subtract", x=1, y={"param": "alpha"}),
        step("scores", "multiply", x="product", y="rest"),
        step("twice", "multiply", x=2, y={"param": "k"}),
        step("most", "minimum", x="twice", y=100),
        step("best", "topk", {"k": ref("most")}, x="scores"),
        out="best.indices",
        alpha=0.5,
        k=2,
    )
    q = X.astype(dtype)
    expected = np.argsort(-(X @ table.astype(np.float32).T), axis=1)[:, :4]
    assert_same(local.run(document, q=q)["out"], expected)
    assert local.explain(document, q=q)["steps"][-1]["fused_with"] == ["product", "scores"]


@pytest.mark.parametrize(
    ("shape", "n", "code", "reason"),
    [
        (ref("n"), np.ones((1, 1), int), "invalid_attribute", r"refers to int64 (1, 1)"),
        (ref("n"), np.ones(5000, int), "invalid_attribute", "a vector of at most 4,096"),
        (ref("n"), np.array(["a"]), "invalid_attribute", "give a number"),
        ([ref("n")], np.ones(1, int), "invalid_attribute", "an item of shape"),
        ([ref("n")], 1.5, "invalid_attribute", "shape=[1.5] is invalid"),
        ({"ref": 1}, 1, "invalid_plan", "REFERENCE"),
        (ref("y"), 1, "invalid_plan", "does not come before"),
    ],
)
def test_a_bad_reference_is_refused(local, shape, n, code, reason):
    with refused(code, reason):
        local.run(plan(step("y", "reshape", {"shape": shape}, x="x")), x=X, n=n)


def test_a_parameters_value_is_never_a_reference(local):
    document = plan(step("y", "reshape", {"shape": "$shape"}, x="x"))
    with refused("invalid_attribute", "is invalid"):
        local.run(document, {"shape": Written('[{"ref": "x"}]')}, x=np.array([1]))


def test_inference_reads_only_references_that_are_known():
    reshape = step("y", "reshape", {"shape": [ref("n"), -1]}, x="x")
    known = inferred(plan(step("n", "add", x=1, y="a"), reshape), x=X, a=5)
    assert known.steps["y"].out.shape == (6, 2)
    assert not inferred(plan(step("n", "max", x="x"), reshape), x=X).is_complete
