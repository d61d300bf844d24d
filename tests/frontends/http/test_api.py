import gzip
import io
import json

import numpy as np
import pyarrow as pa
import pytest
import safetensors.numpy

from support.checks import arrow_bytes, assert_problem, assert_same, npy_bytes, npz_bytes
from tensorwire_service.formats import ARROW_STREAM, JSON, NPY, NPZ, SAFETENSORS
from tensorwire_service.ops.catalog import OPS

X = np.float32([[3, 1, 2], [4, 6, 5]])
AS_JSON = {"accept": "application/json"}
SORT = {"steps": [{"id": "s", "op": "sort", "inputs": {"x": "a"}}], "outputs": {"b": "s"}}


def data(reply, name="out"):
    assert reply.status_code == 200, reply.text
    return reply.json()[name]["data"]


def test_the_main_job(http):
    logits = np.random.default_rng(0).normal(size=(64, 50_304)).astype(np.float32)
    reply = http.post("/v1/ops/topk?k=5", files={"x": ("logits.npy", npy_bytes(logits))})
    assert data(reply, "indices") == np.argsort(-logits, kind="stable")[:, :5].ravel().tolist()
    assert reply.headers["tensorwire-device"] == "cpu"
    phases = [item.split(";dur=")[0] for item in reply.headers["server-timing"].split(", ")]
    assert phases == ["decode", "queue", "compute", "encode"]


@pytest.mark.parametrize(
    ("target", "body", "accept", "want"),
    [
        ("sort", npy_bytes(X), "*/*", NPY),
        ("topk?k=1", npy_bytes(X), "*/*", NPZ),
        ("astype?dtype=bfloat16", npy_bytes(X), "*/*", SAFETENSORS),
        ("sort", npz_bytes(x=X), "", NPZ),
        ("sort", safetensors.numpy.save({"x": X}), "*/*", SAFETENSORS),
        ("sort", arrow_bytes({"x": X[0]}, pa.ipc.new_file), "*/*", ARROW_STREAM),
        ("sort", b"[2, 1]", "text/html, */*;q=0.8", JSON),
        ("sort?x=[2,1]", b"", "*/*", JSON),
        ("sort", b"[2, 1]", "application/json;q=0.5, Application/X-NPZ", NPZ),
        ("topk?k=1", b"[2, 1]", "application/x-npy, application/json", JSON),
        ("sort", b"[2, 1]", "application/json;q=0, */*", NPZ),
    ],
    ids=lambda each: "" if isinstance(each, bytes) else None,
)
def test_the_reply_format(http, target, body, accept, want):
    headers = {"accept": accept, "content-type": "application/x-www-form-urlencoded"}
    reply = http.post(f"/v1/ops/{target}", content=body, headers=headers)
    assert (reply.status_code, reply.headers["content-type"]) == (200, want.media_type)


def test_large_and_chunked_bodies_in_each_direction(http):
    x = np.arange(3_000_001, dtype=np.float32)
    body = npy_bytes(x)
    pieces = (body[at : at + 99_999] for at in range(0, len(body), 99_999))
    assert_same(np.load(io.BytesIO(http.post("/v1/ops/add?y=1", content=pieces).content)), x + 1)
    reply = http.post("/v1/ops/sort", content=arrow_bytes({"x": x[::-1]}, rows=1000))
    assert_same(pa.ipc.open_stream(reply.content).read_all()["out"].to_numpy(), x)
    zipped = {"content-encoding": "gzip"}
    assert (
        http.post("/v1/ops/add?y=0", content=gzip.compress(body, 1), headers=zipped).content == body
    )


def test_inputs_bind_by_name_by_query_or_as_the_only_one(http):
    def post(target, body):
        return http.post(f"/v1/ops/{target}", content=body, headers=AS_JSON)

    file = arrow_bytes({"title": ["a", "b"], "score": [2.0, 1.0], "0": [1, 1]})
    assert data(post("gather?x=score&indices=0", file)) == [1, 1]
    assert data(post("gather?x=score", file)) == [1, 1]
    assert data(post("gather?indices=[1]", npy_bytes(X))) == [4, 6, 5]
    assert data(post("gather?x=[7,8]", npy_bytes(np.array([1])))) == [8]
    assert post("add?y=2.5", npy_bytes(X)).json()["out"]["dtype"] == "float32"
    assert data(post("paddle.gather", b'{"input": [7, 8], "index": [1]}')) == [8]
    assert_problem(post("sort", file), 422, "invalid_input", "x is missing", "x=score")
    assert_problem(post("sort?x=title", file), 422, "invalid_input", "title", "string")
    assert_problem(post("sort?x=scores", file), 422, "invalid_input", "did you mean score")


def test_any_number_of_tensors(http):
    def concat(query="", **body):
        return http.post(f"/v1/ops/concat{query}", headers=AS_JSON, **body)

    assert data(concat(json={"b": [1], "a": [2]})) == [1, 2]
    assert data(concat("?xs=a,b,a", json={"b": [1], "a": [2]})) == [2, 1, 2]
    assert data(concat(json={"xs": [[1], [2, 3]]})) == data(concat("?xs=[[1],[2,3]]")) == [1, 2, 3]
    assert data(concat(files=[("xs", b"[1]"), ("xs", npy_bytes(np.array([2])))])) == [1, 2]
    assert data(concat(content=arrow_bytes({"b": [1], "name": ["x"], "a": [2]}))) == [1, 2]
    unordered = safetensors.numpy.save({"b": X, "a": X})
    assert_problem(concat(content=unordered), 422, "invalid_input", "no order", "xs=")


def test_multipart(http):
    files = {
        "x": ("any.bin", npz_bytes(other=X[0], x=X), "application/x-whatever"),
        "indices": (None, "[1]"),
        "left blank": (None, ""),
    }
    assert data(http.post("/v1/ops/gather", files=files)) == [4, 6, 5]
    ragged = {"x.values": npy_bytes(X[0]), "x.offsets": b"[0, 1, 3]"}
    assert data(http.post("/v1/ops/lengths", files=ragged)) == [1, 2]
    near_boundaries = np.frombuffer(b"\r\n--edg\r\n--edge-\r" * 40_000, np.uint8)
    edge = {"content-type": "multipart/form-data; boundary=edge", "accept": NPY.media_type}
    reply = http.post("/v1/ops/add?y=0", files={"x": npy_bytes(near_boundaries)}, headers=edge)
    assert reply.content == npy_bytes(near_boundaries)
    cut = b'--edge\r\nContent-Disposition: form-data; name="x"\r\n\r\n[1]'
    assert_problem(http.post("/v1/ops/sort", content=cut, headers=edge), 400, "unreadable_body")


@pytest.mark.parametrize(
    ("text", "dtype", "want"),
    [
        ("NaN", "float32", "NaN"),
        ("-Infinity", "float16", "-Infinity"),
        ("1e+20", "float64", 1e20),
        ("9007199254740993.0", "int64", 2**53 + 1),
        ("True", "bool", True),
    ],
)
def test_numbers_in_a_query(http, text, dtype, want):
    body = {"x": {"dtype": dtype, "data": [[0]]}, "lengths": [0]}
    assert data(http.post(f"/v1/ops/sequence_mask?value={text}", json=body)) == [want]


@pytest.mark.parametrize(
    ("target", "body", "code", "words"),
    [
        ("topk", {"x": [1]}, "invalid_attribute", "topk: the attribute k is required"),
        ("topk?k=1&largst=true", {"x": [1]}, "invalid_attribute", "did you mean largest"),
        ("topk?k=1&k=2", {"x": [1]}, "invalid_attribute", "twice"),
        ("topk?k=1.5", {"x": [1]}, "invalid_attribute", "k=1.5"),
        ("topk?k=-1", {"x": [1]}, "invalid_attribute", "k=-1"),
        ("topk?k=NaN", {"x": [1]}, "invalid_attribute", "k=nan"),
        ("sort?descending=2", {"x": [1]}, "invalid_attribute", "boolean"),
        ("reshape?shape=2,3", {"x": [1]}, "invalid_attribute", "[2,-1]"),
        ("unpack?padding_value=1e999", {"x": [[1]]}, "invalid_attribute", "1e999"),
        ("sort", {"x": [1], "axis": 0}, "invalid_input", "axis is an attribute"),
        ("gather", {"x": [1], "axis": 0}, "invalid_input", "axis is an attribute"),
        ("sequence_last", {"x": [[1]], "lenghts": [1]}, "invalid_input", "did you mean lengths"),
        ("gather", {"x": [1]}, "invalid_input", "indices is missing"),
        ("gather", {"x": [1], "indices": [3]}, "index_out_of_range", "x, int64 (1,)"),
        ("sort", {"x": [1], "\ud800<x>\n": [1]}, "invalid_input", "\\ud800<x>\\n"),
    ],
)
def test_bad_calls(http, target, body, code, words):
    assert_problem(http.post(f"/v1/ops/{target}", content=json.dumps(body)), 422, code, words)


def test_other_refusals(http):
    assert_problem(http.post("/v1/ops/tpok"), 404, "not_found", "did you mean topk")
    assert_problem(http.get("/nowhere"), 404, "not_found")
    assert_problem(reply := http.post("/v1/tables/a"), 405, "method_not_allowed")
    assert reply.headers["allow"] == "PUT, PATCH, GET, DELETE"
    for headers, status, code in [
        ({"content-type": "text/csv"}, 415, "unsupported_format"),
        ({"content-encoding": "br"}, 415, "unsupported_format"),
        ({"content-encoding": "gzip"}, 400, "unreadable_body"),
        ({"content-type": NPY.media_type}, 400, "unreadable_body"),
        ({"accept": "text/csv"}, 406, "not_acceptable"),
        ({"accept": NPY.media_type}, 406, "not_acceptable"),
    ]:
        assert_problem(http.post("/v1/ops/topk?k=1", content=b"[1]", headers=headers), status, code)


def test_the_three_ways_to_send_a_plan(http):
    text, body = json.dumps(SORT), npy_bytes(X[0])
    replies = [
        http.post("/v1/run", json={"plan": SORT, "inputs": {"a": [3, 1, 2]}}),
        http.post("/v1/run", files={"plan": (None, text), "a": body}),
        http.post("/v1/run", params={"plan": text}, content=body, headers=AS_JSON),
    ]
    assert [data(reply, "b") for reply in replies] == [[1, 2, 3]] * 3
    assert_problem(http.post("/v1/run", json=SORT), 422, "invalid_plan", "there is no plan")
    clash = {"plan": SORT, "inputs": {"a": [1], "s": [1]}}
    assert_problem(http.post("/v1/run", json=clash), 422, "invalid_plan", "step s")
    typo = {"plan": SORT, "inputs": {"aa": [1]}}
    assert_problem(http.post("/v1/run", json=typo), 422, "invalid_plan", "step s (sort): a is")


def test_a_stored_pipeline_runs_as_an_op(http):
    assert http.put("/v1/pipelines/sorted", json=SORT).json()["inputs"] == ["a"]
    assert data(http.post("/v1/pipelines/sorted", files={"file": npy_bytes(X[0])}), "b") == [
        1,
        2,
        3,
    ]
    assert data(http.post("/v1/pipelines/sorted?a=[2,1]"), "b") == [1, 2]


def test_tables(http):
    put = http.put("/v1/tables/web?columns=b", files={"a": b"[1]", "b": npy_bytes(X)})
    assert put.json()["columns"] == {"b": {"dtype": "float32", "shape": [2, 3]}}
    assert list(put.json()["skipped"]) == ["a"]
    etag = put.headers["etag"]
    download = http.get("/v1/tables/web/data", headers={"accept": NPY.media_type})
    assert (download.content, download.headers["etag"]) == (npy_bytes(X), etag)
    assert data(http.post("/v1/ops/sum?x=@web")) == [21]
    assert_problem(http.put("/v1/tables/web", content=npy_bytes(X)[:-1]), 400, "unreadable_body")
    assert_problem(http.put("/v1/tables/web"), 422, "invalid_input", "no column to store")
    assert_problem(
        http.delete("/v1/tables/web", headers={"if-match": '"0"'}), 412, "version_conflict"
    )
    assert http.get("/v1/tables/web").headers["etag"] == etag
    assert http.delete("/v1/tables/web", headers={"if-match": f'"0", {etag}'}).status_code == 204


def test_each_op_is_an_operation_whose_example_runs(http):
    paths = http.get("/openapi.json").json()["paths"]
    assert [op["name"] for op in http.get("/v1/ops").json()["ops"]] == list(OPS)
    assert http.get("/", follow_redirects=True).url.path == "/docs"
    for name, op in OPS.items():
        operation = paths[f"/v1/ops/{name}"]["post"]
        parameters = {each["name"]: each for each in operation["parameters"]}
        assert (
            parameters.keys() == {*op.inputs, *op.attributes.parameters} == op.argument_docs.keys()
        )
        examples = {n: p.get("content", {}).get(JSON.media_type, p) for n, p in parameters.items()}
        query = {n: str(each["example"]) for n, each in examples.items() if "example" in each}
        body = operation["requestBody"]["content"][JSON.media_type]["example"]
        assert http.post(f"/v1/ops/{name}", params=query, json=body).status_code == 200
    example = paths["/v1/run"]["post"]["requestBody"]["content"][JSON.media_type]["example"]
    assert data(http.post("/v1/run", json=example), "total") == [8, 10]
