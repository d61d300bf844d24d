"""Steps that are written as text."""

import json
import warnings

import numpy as np
import pytest

from support.checks import assert_problem, assert_same, refused
from tensorwire import Pipeline, column
from tensorwire_service import Embedded
from tensorwire_service.engine.expressions import translation
from tensorwire_service.engine.plan import Plan
from tensorwire_service.frontends.cli import main
from tensorwire_service.ops.catalog import OPS
from tensorwire_service.resources.context import ExecContext
from tensorwire_service.resources.limits import Limits
from tensorwire_service.resources.pool import Pool
from tensorwire_service.resources.time_slice import Reschedule, SchedulingClass, TimeSlice

ITEMS = {
    "id": [7, 8, 9],
    "price": np.array([10, 60, 0.1], "float32"),
    "rating": [4.0, np.nan, 5.0],
    "kind": ["books", "books", "toys"],
    "tags": [["red", "books"], [], ["wool"]],
    "pair": np.array([[1, 2], [3, 1], [4, 4]]),
    "sold": [True, False, True],
    "embedding": np.array([[1, 0], [2, 0], [0.5, 1]], "float32"),
    **{name: [1, 2, 3] for name in ("size", "shape", "T", "a b", "a.b", "\N{MICRO SIGN}")},
}
X = np.array([[3, 1, 2], [4, 6, 5]], "float32")
Q = np.array([[1, 0]], "float32")
SEARCH = {
    "steps": [
        {
            "id": "best",
            "expr": "search(q, items.embedding, "
            "where=items.price < max_price and items.kind in kinds, k=10)",
        },
        {"id": "ids", "expr": "items.id[best.indices]"},
    ],
    "outputs": {"ids": "ids"},
    "params": {"max_price": 50, "kinds": ["books"]},
}


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    with Embedded(tmp_path_factory.mktemp("shop")) as embedded:
        embedded.tables.put("items", ITEMS, key="id")
        yield embedded


def plan(text=None, params=None, **earlier):
    """Its output is the step `out`. A step is its text, or its other fields."""
    given = earlier | ({"out": text} if text is not None else {})
    steps = [{"id": n, **(s if isinstance(s, dict) else {"expr": s})} for n, s in given.items()]
    return {"steps": steps, "outputs": {"out": "out"}, "params": params or {}}


def result(tw, document, **inputs):
    return tw.run(document, **inputs)["out"].tolist()


def test_the_same_steps_as_the_sdks(shop):
    p = Pipeline()
    ids, vectors, price, kind = (column("items", n) for n in ("id", "embedding", "price", "kind"))
    wanted = (price < p.param("max_price", 50)) & kind.isin(p.param("kinds", ["books"]))
    p.output(ids=ids[p.search(p.input("q"), vectors, where=wanted, k=10).indices])

    def steps(document):
        rows = shop.explain(document, q=Q)["steps"]
        return [(row["op"], row["outputs"], len(row["fused_with"])) for row in rows]

    assert steps(SEARCH) == steps(p)
    assert shop.run(SEARCH, q=Q)["ids"].tolist() == [[7]]
    assert shop.run(SEARCH, q=Q, kinds=["toys", "books"], max_price=99)["ids"].tolist() == [
        [8, 7, 9]
    ]
    rows = shop.explain(plan("topk(q @ items.embedding.T, k=1).indices"), q=Q)["steps"]
    assert [(row["op"], row["expr"]) for row in rows] == [
        ("matmul", "q @ items.embedding.T"),
        ("topk", "topk(q @ items.embedding.T, k=1)"),
    ]


def test_every_op_can_be_called():
    for name, op in OPS.items():
        inputs = [each for each, slot in op.inputs.items() if slot.required]
        attributes = [f"{n}={given!r}" for n, given in op.example.attributes.items()]
        document = plan("x", called=f"{name}({', '.join(inputs + attributes)})")
        [step] = Plan(document, Limits()).steps.values()
        assert (step.id, step.op, list(step.inputs)) == ("called", op, inputs)
        assert step.attributes == op.example.attributes


@pytest.mark.parametrize(
    ("text", "want"),
    [
        ("topk(x, k=1).values", [[3], [6]]),
        ("topk(x, k=k + 1)[1]", [[0, 2], [1, 2]]),
        ("mxnet.topk(x, 1, 1, 'both').values", [[3], [6]]),
        ("mxnet.topk(x, k=1, ret_typ='value')", [[3], [6]]),
        ("unstack(x)[1] + unstack(x).out0", [7, 7, 7]),
        ("concat(x[0], [9]) - concat([x[1], [0]])", [-1, -5, -3, 9]),
        ("reshape(x, (x.shape[1], -1))[k]", [2, 4]),
        ("x[0][x[0] > 1]", [3, 2]),
        ("[10, 20, 30][argmax(x, axis=1)]", [10, 20]),
        ("where(x[0] > 2, x[0], -float('inf'))", [3, -np.inf, -np.inf]),
        ("(x[0] > 1) & True", [True, False, True]),
        ("(astype(x[0], 'int64') & 1) == 1", [True, True, False]),
        ("\n  x[0] > 1\r\n  and \\\n  x[1] < 5\n", [True, False, False]),
        ("x[0, 0] < 4 and '#{(\\n' == \"#{(\\n\"", True),
        ("-" * 64 + "x", X.tolist()),
        ("(" * 64 + "x" + ")" * 64, X.tolist()),
    ],
)
def test_calls_and_indexing(shop, text, want):
    assert result(shop, plan(text, {"k": 1}), x=X) == want


@pytest.mark.parametrize(
    ("text", "want"),
    [
        ("'red' in items.tags", [1, 0, 0]),
        ("tag not in items.tags", [1, 1, 0]),
        ("'none' in items.tags", [0, 0, 0]),
        ("items.kind in items.tags", [1, 0, 0]),
        ("1 in items.pair", [1, 1, 0]),
        ("items.price in [0.1, 60]", [0, 1, 1]),
        ("items.id in items.id[:2]", [1, 1, 0]),
        ("items.sold and not off or items.price > 50", [1, 1, 1]),
        ("1 < items.price < 50", [1, 0, 0]),
        ("items.rating is None", [0, 1, 0]),
        ("items.id is not None", [1, 1, 1]),
        ("items.embedding is None or items.kind is None", [0, 0, 0]),
        ("nothing is None and items.sold", [1, 0, 1]),
        ("tag is None or kinds is None or off is None or items.sold", [1, 0, 1]),
    ],
)
def test_keywords_work_entry_by_entry(shop, text, want):
    params = {"tag": "wool", "off": False, "nothing": None, "kinds": []}
    assert_same(shop.run(plan(text, params))["out"], np.array(want, bool))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("items.id and items.size", "take only booleans"),
        ("items.sold or items.id", "take only booleans"),
        ("not items.price", "take only booleans"),
        ("not items.id + 1 and items.sold", "take only booleans"),
        ("items.sold and k", "take only booleans"),
        ("not k", "take only booleans"),
        ("'books' in items.kind", "isin"),
        ("items.id in items.id", "isin"),
        ("'red' in items.tags[:2]", "any(values == x, axis=1)"),
        ("[1, 2] in items.pair", "any(isin(column, values), axis=1)"),
    ],
)
def test_what_keywords_refuse_when_the_plan_runs(shop, text, words):
    with refused("invalid_input", "step out (", "at line 1, column ", words):
        shop.run(plan(text, {"k": 1}))


def test_an_error_at_run_time_has_its_place(shop):
    with refused("index_out_of_range", "step out (gather at line 2, column 11: 'x[k + 4]'): "):
        shop.run(plan("add(\n'é' == w, x[k + 4])", {"k": 1, "w": "é"}), x=X)
    with refused("not_found", "step out (less at line 1, column 5: 'items.prise < 1')", "price"):
        shop.run(plan("not items.prise < 1"))
    with refused("invalid_plan", "step out (abs at line 1, column 5: 'abs(y)'): y is neither"):
        shop.run(plan("x + abs(y)"), x=X)


@pytest.mark.parametrize(
    ("text", "at", "words"),
    [
        ("", 1, "invalid syntax"),
        ("é + é $", 7, "invalid syntax"),
        ("a) + (b", 2, "unmatched"),
        ("a; b", 2, "invalid syntax"),
        ("a == 7 & b == 3", 6, "`and`"),
        ("(a) | (b) < 3", 1, "`and`"),
        ("a in b ^ (c)", 6, "`and`"),
        ("1 + (a if b else c)", 6, "where("),
        ("a << 1", 1, "shift"),
        ("[a for a in b]", 1, "not allowed"),
        ("(lambda: 1)()", 2, "only ops"),
        ("a in {1}", 6, "write a list"),
        ("a + f'{b}'", 5, "f-strings"),
        ("a + b'c'", 5, "not allowed"),
        ("a + 1j", 5, "not allowed"),
        ("a < 1 # and b", 7, "comments"),
        ("a == '''b\nc'''", 6, "its own line"),
        ("a == '\\d'", 6, "invalid escape"),
        ("a == 1or b", 6, "invalid decimal"),
        ("a + \0", 5, "not allowed"),
        ("a + '\ud800'", 6, "not allowed"),
        ("a + 0x" + "f" * 9000, 5, "integer"),
        ("1 + items.\N{MICRO SIGN}", 5, "column("),
        ("1 + \N{LATIN SMALL LIGATURE FI}t", 5, "'fit'"),
        ("a == None", 6, "is None"),
        ("a is 1", 1, "only None"),
        ("a in 'abc'", 1, "=="),
        ("a in [b, c]", 6, "stack"),
        ("[1] + [2]", 1, "joined"),
        ("'a' * 9999999999", 1, "repeated"),
        ("reshape(a, b.shape + (1,))", 12, "shape(x)"),
        ("reshape(a, b.shape[1:] + (1,))", 12, "shape(x)"),
        ("a[1.5]", 1, "not an integer"),
        ("a[True]", 1, "not an integer"),
        ("1 + a.mean(axis=1)", 5, "write mean(x, *, axis=None"),
        ("np.concatenate([a, b])", 1, "write concat("),
        ("(a + 1).size", 1, "size(x)"),
        ("__import__('os')", 1, "there is no op"),
        ("sofmax(a)", 1, "softmax"),
        ("sum(a, 1)", 1, "write sum(x, *, axis"),
        ("sum(a, axes=1)", 1, "did you mean axis"),
        ("sum(a, axis=0, axis=1)", 16, "once"),
        ("sum(*a)", 5, "not allowed"),
        ("sum(a, **b)", 8, "**"),
        ("unpack(a, value='$b')", 1, "$"),
        ("topk(a, k=1) + 1", 1, "values, indices"),
        ("sum(a, keepdims=true)", 17, "True"),
        ("maximum(a, np.nan)", 12, 'float("nan")'),
        ("column(a, 'b')", 1, "strings"),
        ("1 + out", 5, "does not come before"),
        ("-" * 65 + "a", 66, "64 levels"),
        ("(" * 65 + "a" + ")" * 65, 65, "64 levels"),
        ("-" * 60_000 + "a", 1, "64 levels"),
        ("a" + "+a" * 30_000, 1, "64 levels"),
    ],
    ids=lambda given: ascii(given)[:30],
)
def test_a_refusal_has_its_place_and_a_way_out(text, at, words):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with refused("invalid_plan", f"step out (at line 1, column {at}: ", words):
            Plan(plan(text), Limits())
    assert not caught


@pytest.mark.parametrize(
    ("document", "want"),
    [
        (plan("k + 1", {"k": 1}, k="k * 10"), 11),
        (plan("items.size"), [1, 2, 3]),
        (plan("items.T + items.shape + items.id"), [9, 12, 15]),
        (plan("items.a.b + column('items', 'a b') + column('items', '\N{MICRO SIGN}')"), [3, 6, 9]),
        (plan("items.id[items]", {"items": 1}), 8),
        (plan("items.id[items.indices]", items="topk([1, 5, 2], k=1)"), [8]),
        (plan("best.T[0]", best="items.pair"), [1, 3, 4]),
        (plan("k * 2", a={"op": "abs", "inputs": {"x": {"param": "k"}}}, params={"k": 3}), 6),
    ],
)
def test_what_a_name_means(shop, document, want):
    assert result(shop, document) == want


@pytest.mark.parametrize(
    ("document", "words"),
    [
        (plan("items.T[items] + items.id"), "transpose(items)"),
        (plan("sum(x) / x.size"), "size(x)"),
        (plan("best.indeces", best="topk(x, k=1)"), "did you mean indices"),
        (plan("best.values", best="max(x)"), "are: out"),
        (plan("x", first="best.indices", best="topk(x, k=1)"), "does not come before"),
        (plan("items.shape == 'round'"), "shape(x)"),
    ],
)
def test_a_name_that_could_mean_two_things_is_refused(document, words):
    with refused("invalid_plan", "at line 1", words, "column("):
        Plan(document, Limits())


@pytest.mark.parametrize(
    ("text", "want"),
    [
        ("items.size", [1, 2, 3]),
        ("topk([1, 5], k=1).indices", [1]),
        ("k", 4),
        ("-2", -2),
        ("[[1], [2, 3]]", [[1], [2, 3]]),
    ],
)
def test_a_text_with_no_op_of_its_own_serves_as_any_step(shop, text, want):
    document = plan(params={"k": 4}, a=text, b="+a", out={"op": "abs", "inputs": {"x": "b.out"}})
    document["steps"].append({"id": "c", "op": "stack", "inputs": {"xs": ["a"]}})
    outputs = shop.run(document | {"outputs": {name: name for name in ("a", "b", "out")}})
    assert outputs["a"].tolist() == outputs["b"].tolist() == want
    assert outputs["out"].tolist() == (2 if want == -2 else want)


def test_a_number_that_has_a_step_stays_weak_and_a_column_stays_stored(shop):
    times = {"op": "multiply", "inputs": {"x": "x", "y": "half"}}
    cut = {"op": "slice", "inputs": {"x": "scaled"}, "attrs": {"stop": {"ref": "one"}}}
    assert_same(shop.run(plan(half="0.5", one="1", scaled=times, out=cut), x=X)["out"], X[:1] / 2)
    assert result(shop, plan("word in tags", word="'red'", tags="items.tags")) == [1, 0, 0]


def test_new_ids_are_nobodys(shop):
    total = {"op": "add", "inputs": {"x": "a", "y": "a#2"}}
    document = plan(**{"a": "(x + 1) * 2 - 1", "a#1": "x", "out": total})
    assert result(shop, document, **{"x": [1], "a#2": [100]}) == [103]
    with refused("invalid_plan", "two steps have the id out"):
        Plan(plan("x") | {"steps": [{"id": "out", "expr": "x"}] * 2}, Limits())
    with refused("invalid_plan", "step out: op is not one of id and expr"):
        Plan(plan(out={"expr": "x", "op": "abs"}), Limits())


def test_limits(monkeypatch):
    limits = Limits(max_steps=3)
    assert len(Plan(plan("a @ b.T * a.shape[0]"), limits).steps) == 3
    negative = {"op": "negative", "inputs": {"x": "a"}}
    for document in (plan("-(-(-(-a)))"), plan("a.T.T.T.T"), plan(a="x + 1 + 1 + 1", out=negative)):
        with refused("limit_exceeded", "step out (", "max_steps"):
            Plan(document, limits)

    made, make = [], translation.expression
    monkeypatch.setattr(translation, "expression", lambda *a: made.append(a) or make(*a))
    with refused("limit_exceeded", "max_steps"):
        Plan(plan(" or ".join("a" * 5000)), limits)
    assert len(made) == 4

    assert Plan(plan("a".ljust(65_536)), limits).inputs.keys() == {"a"}
    with refused("limit_exceeded", "step out (at line 1", "65,536 bytes"):
        Plan(plan("é".ljust(65_536)), limits)
    with refused("limit_exceeded", "in all"):
        Plan(plan("a", **{f"s{n}": "a".ljust(65_536) for n in range(16)}), Limits())


def test_text_is_not_read_on_the_event_loop(shop):
    ctx = ExecContext(Pool(1), Limits(), time_slice=TimeSlice(SchedulingClass.INLINE))
    with pytest.raises(Reschedule):
        shop._service.plan_in_document(plan("x" + "+x" * 20), ctx)


def test_a_parameter_is_never_parsed(shop):
    document = plan("items.kind == kind", {"kind": "toys"})
    assert result(shop, document) == [0, 0, 1]
    assert result(shop, document, kind="items.kind") == [0, 0, 0]


def test_stored_and_served(http, remote):
    remote.tables.put("shelf", ITEMS, key="id")
    document = json.loads(json.dumps(SEARCH).replace("items.", "shelf."))
    nested = {"accept": "application/json; shape=nested"}
    reply = http.put("/v1/pipelines/shelf", json=document).json()
    assert (reply["inputs"], reply["params"]) == (["q"], ["max_price", "kinds"])
    assert http.get("/v1/pipelines/shelf").json() == document
    reply = http.post("/v1/pipelines/shelf?max_price=99", json={"q": [[1, 0]]}, headers=nested)
    assert reply.json() == {"ids": [[8, 7]]}

    # With no defaults in the plan, the body's parameters are its inputs.
    bare = {"plan": document | {"params": {}}, "inputs": {"q": [[1, 0]]}}
    reply = http.post("/v1/run", json=bare | {"params": document["params"]}, headers=nested)
    assert reply.json() == {"ids": [[7]]}
    assert_problem(http.post("/v1/run", json=bare), 422, "invalid_plan", "column 34", "max_price")

    metadata = http.get("/v2/models/shelf").json()
    assert [(t["name"], t["datatype"]) for t in metadata["inputs"] + metadata["outputs"]] == [
        ("q", "FP32"),
        ("ids", "INT64"),
    ]
    q = {"name": "q", "datatype": "FP32", "shape": [1, 2], "data": [1, 0]}
    reply = http.post("/v2/models/shelf/infer", json={"inputs": [q]})
    assert reply.json()["outputs"][0]["data"] == [7]

    words = "'red' in shelf.tags and k is None or shelf.rating is None and shelf.id not in ids"
    http.put("/v1/pipelines/shelf", json=plan(words, {"k": None}))
    assert http.get("/v2/models/shelf").json()["outputs"][0]["datatype"] == "BOOL"
    remote.pipelines.delete("shelf")
    remote.tables.delete("shelf")


def test_on_the_command_line(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("os.environ", {"TENSORWIRE_DATA_DIR": str(tmp_path / "data")})
    (tmp_path / "plan.json").write_text(json.dumps(plan("sum(x[:, :k] * 2)", {"k": 1})))
    np.save("x.npy", X)
    assert main(["run", "plan.json", "x=x.npy", "k=2"]) == 0
    assert "28." in capfd.readouterr().out
    assert main(["run", "plan.json", "x=x.npy", "--explain"]) == 0
    assert "out#2" in capfd.readouterr().out


def test_in_the_gpu_worker(gpu):
    document = plan("sum(x @ x.T * (1 - alpha), axis=1)", {"alpha": 0.5})
    assert_same(gpu.run(document, x=X)["out"], (X @ X.T / 2).sum(axis=1), "close")
    assert gpu.explain(document, x=X)["steps"][0]["device"] != "cpu"
