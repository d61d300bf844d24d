import numpy as np
import pytest

from support.checks import assert_same, refused
from tensorwire import Pipeline, Ragged
from tensorwire_service.engine.plan import Plan
from tensorwire_service.engine.program import Call
from tensorwire_service.resources.limits import Limits
from tensorwire_service.runtime.service import Service


def step(id, op, attrs=None, **inputs):
    return {"id": id, "op": op, "inputs": inputs, "attrs": attrs or {}}


def plan(*steps, outputs=None, **more):
    return {"steps": list(steps), "outputs": outputs or {"out": steps[-1]["id"]}, **more}


def test_only_named_outputs_return_in_order(either):
    document = plan(
        step("best", "topk", {"k": "$k"}, x="x"),
        step("parts", "unstack", x="best.values"),
        step("joined", "concat", xs=["parts.out1", [9.0], "parts.out0"]),
        step("half", "multiply", x="joined.out", y=0.5),
        outputs={"z": "half", "a": "best.indices", "same": "x"},
        params={"k": 1},
    )
    x = np.float32([[1, 4, 2], [8, 6, 7]])
    want = {"z": np.array([4, 4.5, 2]), "a": np.array([[1], [0]]), "same": x}
    assert_same(either.run(document, x=x), want)
    assert either.run(document, {"k": 2}, x=x)["a"].tolist() == [[1, 2], [0, 2]]


def test_the_builder_keeps_literals_exact_and_numbers_weak(either):
    p = Pipeline()
    x = p.input("x")
    p.output(
        weak=p.add(p.multiply(x, p.input("scale")), float("-inf")),
        shaped=p.reshape(x, [p.param("rows", 2), -1]),
        padded=p.unpack(Ragged.from_rows([[1], []], "float16"), padding_value=float("nan")).data,
        long=p.sum(np.full(3000, 2**53 + 1, np.uint64), axis=p.param("axis")),
    )
    want = {
        "weak": np.float32([-np.inf] * 2),
        "shaped": np.float32([[1], [2]]),
        "padded": np.float16([[1], [np.nan]]),
        "long": np.array(3000 * (2**53 + 1) % 2**64, np.uint64),
    }
    assert_same(either.run(p, {"axis": None}, x=np.float32([1, 2]), scale=2.5), want, "value")


def test_the_builder_refuses_misuse():
    p = Pipeline()
    with refused("invalid_plan", "another Pipeline"):
        p.sort(Pipeline().input("x"))
    with refused("invalid_plan", "choose one"):
        p.sort(p.topk(p.input("x"), k=1))


FAILS_AT_RUN_TIME = step("first", "gather", x="x", indices=[99])


@pytest.mark.parametrize(
    ("second", "code", "words"),
    [
        (step("b", "topkk", x="x"), "invalid_plan", ["step b", "did you mean topk"]),
        (step("b", "topk", {"kk": 1}, x="x"), "invalid_attribute", ["step b (topk)", "kk"]),
        (step("b", "topk", {"k": "5"}, x="x"), "invalid_attribute", ["step b", "integer"]),
        (step("b", "topk", x="x"), "invalid_attribute", ["step b", "k is required"]),
        (
            step("b", "argmax", {"axis": "$a"}, x="x"),
            "invalid_attribute",
            ["step b", "parameter a"],
        ),
        (step("b", "sort", x="frist"), "invalid_plan", ["step b", "did you mean first"]),
        (step("b", "sort", x="b"), "invalid_plan", ["step b", "does not come before"]),
        (step("b", "sort", x="first.values"), "invalid_plan", ["step b", "no output values"]),
        (step("b", "sort", x="x", axis=0), "invalid_plan", ["step b", "goes in attrs"]),
        (step("b", "gather", x="x"), "invalid_plan", ["step b", "indices is missing"]),
        (step("b", "sort", x=[1, None]), "invalid_input", ["step b", "null"]),
        (step("b", "sort", x="@absent.x"), "not_found", ["step b", "table absent"]),
        (step("b", "sort", x="@../x"), "invalid_input", ["step b", "no table name"]),
        (step("b", "topk", {"k": 1}, x="x"), "invalid_plan", ["output out", "b.values, b.indices"]),
        (step("first", "sort", x="x"), "invalid_plan", ["two steps", "first"]),
        (step("a.b", "sort", x="x"), "invalid_plan", ["'a.b'", "no dot"]),
        ({"id": "b", "op": "sort", "input": {}}, "invalid_plan", ["step b", "input is not one of"]),
    ],
)
def test_the_whole_plan_is_checked_before_any_step_runs(either, second, code, words):
    with refused(code, *words):
        either.run(plan(FAILS_AT_RUN_TIME, second), x=[1, 2])


def test_an_error_at_run_time_names_its_step(either):
    with refused(
        "invalid_attribute", "step best (topk): k=12 exceeds the 10 entries on axis 1 of x"
    ):
        either.run(
            plan(step("best", "topk", {"k": 12}, x="x"), outputs={"v": "best.values"}),
            x=np.ones((4, 10)),
        )
    with refused("invalid_plan", "step b", "parts gave no output out2"):
        either.run(plan(step("parts", "unstack", x="x"), step("b", "sum", x="parts.out2")), x=[1])
    for stray in ({"params": {"kk": 1}}, {"y": [1]}):
        with refused("invalid_attribute", "the plan has no"):
            either.run(plan(step("a", "sort", x="x")), stray.pop("params", None), x=[1], **stray)


def test_stored_pipelines(either):
    document = plan(step("a", "sort", {"descending": "$down"}, x="x"), params={"down": False})
    either.pipelines.put("order", document)
    assert either.pipelines.get("order") == document
    assert "order" in either.pipelines.list()
    assert either.run("order", {"down": True}, x=[1, 2])["out"].tolist() == [2, 1]
    with refused("invalid_attribute", "descending"):
        either.pipelines.put("order", document | {"params": {"down": "yes"}})
    either.pipelines.put("order", plan(step("a", "sum", x="x")))
    assert either.run("order", x=[1, 2])["out"] == 3
    either.pipelines.delete("order")
    for call in (either.run, either.pipelines.get, either.pipelines.delete):
        with refused("not_found", "no pipeline order"):
            call("order")


def test_intermediates_count_against_the_budget_until_their_last_use(tmp_path):
    x = np.zeros(100_000)
    service = Service(tmp_path, 1, Limits(max_request_bytes=3.5 * x.nbytes))

    def run(document):
        program = Plan(document, service.limits).program({})
        return service.execute(Call(program, {"s0": x}), service.new_context())

    # With a cumsum between them, the additions are no chain, so each result is built.
    steps = [
        step(f"s{i + 1}", "add", x=f"s{i}", y=1)
        if i % 2
        else step(f"s{i + 1}", "cumsum", x=f"s{i}")
        for i in range(20)
    ]
    assert run(plan(*steps))["out"][0] == 10
    with refused("limit_exceeded", "step s4 (add)", "max_request_bytes"):
        run(plan(*steps, outputs={f"o{i}": f"s{i}" for i in (1, 2, 3, 20)}))
    views = [step(f"v{i}", "reshape", {"shape": [-1, 2]}, x="s1") for i in range(9)]
    assert len(run(plan(steps[0], *views, outputs={f"o{i}": f"v{i}" for i in range(9)}))) == 9


def test_an_integer_attribute_may_be_written_with_a_point(either):
    def run(op, **attrs):
        step = {"id": "s", "op": op, "inputs": {"x": [[1.0, 2.0], [3.0]]}, "attrs": attrs}
        return either.run({"steps": [step], "outputs": {"out": "s.data"}})["out"]

    padded = run("unpack", length=3.0, padding_value=-0.0)
    assert_same(padded, np.array([[1.0, 2.0, -0.0], [3.0, -0.0, -0.0]]))
    assert either.reshape([1, 2], [2.0, -1.0]).shape == (2, 1)
    with refused("invalid_attribute", "length=2.5"):
        run("unpack", length=2.5)


def test_a_step_that_no_output_needs_is_not_run(either):
    after = step("after", "sum", x="first")
    document = plan(FAILS_AT_RUN_TIME, after, step("b", "sort", x="x"))
    assert either.run(document, x=[2, 1])["out"].tolist() == [1, 2]
    assert either.run(plan(FAILS_AT_RUN_TIME, outputs={"x": "x"}), x=[2])["x"].tolist() == [2]


@pytest.mark.parametrize(
    ("unneeded", "code"),
    [
        (step("a", "sortt", x="x"), "invalid_plan"),
        (step("a", "sort", {"axis": "1"}, x="x"), "invalid_attribute"),
        (step("a", "sort", x="xx"), "invalid_plan"),
        (step("a", "sort", x="@absent.x"), "not_found"),
        (step("a", "sort", x={"param": "p"}), "invalid_attribute"),
    ],
)
def test_a_step_that_no_output_needs_is_checked(either, unneeded, code):
    with refused(code, "step a"):
        either.run(plan(unneeded, step("b", "sort", x="x")), x=[2, 1])


def test_a_parameter_may_be_an_input(either):
    document = plan(step("a", "multiply", x="x", y={"param": "by"}), params={"by": 2})
    x = np.float32([1, 2])
    assert_same(either.run(document, x=x)["out"], x * 2)
    assert_same(either.run(document, {"by": 0.5}, x=x)["out"], x * 0.5)
    assert_same(either.run(document, {"by": -np.inf}, x=x)["out"], x * -np.inf)
    assert_same(either.run(document, {"by": [3, 4]}, x=x)["out"], np.array([3.0, 8.0]))
    for by, nulls in ((None, [True, True]), ([1, None], [False, True])):
        assert np.isnan(either.run(document, {"by": by}, x=x)["out"]).tolist() == nulls
    with refused("invalid_input", "step a (multiply)", "parameter by"):
        either.run(document, {"by": [1, "a"]}, x=x)
    with refused("invalid_plan", "x cannot be a parameter"):
        either.run(plan(step("a", "multiply", x="x", y={"param": "x"})), x=x)
    with refused("invalid_input", "step a", '{"param": NAME}'):
        either.run(plan(step("a", "multiply", x="x", y={"param": 3})), x=x)


def test_a_null_parameter_leaves_out_an_optional_input(either):
    best = step("a", "topk", {"k": 1}, x=[[1, 3, 2]], exclude={"param": "seen"})
    document = plan(best, outputs={"best": "a.indices"}, params={"seen": None})
    assert either.run(document)["best"].tolist() == [[1]]
    assert either.run(document, {"seen": [[1]]})["best"].tolist() == [[2]]


def test_a_text_literal_of_digits_is_the_integer_that_it_meets(either):
    document = plan(step("a", "lookup", keys="keys", ids={"text": str(2**53 + 1)}))
    assert either.run(document, keys=[2**53, 2**53 + 1])["out"] == 1


def test_a_model_with_a_parameter_as_an_input_has_metadata(remote, http):
    document = plan(step("a", "multiply", x="x", y={"param": "by"}), params={"by": 2})
    remote.pipelines.put("scaled", document)
    [output] = http.get("/v2/models/scaled").json()["outputs"]
    assert output["datatype"] == "FP32"


def test_only_the_steps_that_a_parameter_bears_on_are_checked_again():
    steps = [
        step("fixed", "sort", x="x"),
        step("scaled", "multiply", x="fixed", y={"param": "by"}),
        step("best", "mxnet.topk", {"ret_typ": "$kind", "k": "$k"}, data="scaled"),
        step("chosen", "sort", x="best.values"),
    ]
    checked = Plan(plan(*steps), Limits())
    first, second, third = (
        checked.program({"by": by, "kind": "both", "k": k}).steps
        for by, k in ((1, 1), (2, 1), (2, 2))
    )
    assert all(a is b for a, b in zip(first, second, strict=True))
    assert [a is b for a, b in zip(first, third, strict=True)] == [True, True, False, False]
    with refused("invalid_plan", "no output values"):
        checked.program({"by": 1, "kind": "mask", "k": 1})
