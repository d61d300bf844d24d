import numpy as np
import pytest
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException, np_to_triton_dtype, triton_to_np_dtype

from support.checks import assert_same
from tensorwire import Pipeline, Ragged, column, ops, pipeline
from tensorwire._core.dtypes import DTYPES
from tensorwire_service.formats.json import to_value
from tensorwire_service.ops.catalog import OPS

X = np.float32([[3, 1, 2], [4, 6, 5]])


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(f"127.0.0.1:{server.port}") as connected:
        yield connected


def inputs(binary=True, **arrays):
    made = [
        triton.InferInput(n, list(a.shape), np_to_triton_dtype(a.dtype)) for n, a in arrays.items()
    ]
    return [each.set_data_from_numpy(arrays[each.name()], binary) for each in made]


def test_health_and_readiness(client):
    assert client.is_server_live() and client.is_server_ready()
    assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
    assert all(client.is_model_ready(name) for name in OPS)
    assert client.is_model_ready("topk", "1")
    assert not (client.is_model_ready("topk", "2") or client.is_model_ready("absent"))


def datatypes(tensors):
    return {each["name"]: each["datatype"] for each in tensors}


def example_for(op, declared):
    """The op's example, as the tensors and dtypes that its metadata lists."""
    values = {name: to_value(each) for name, each in op.example.inputs.items()}
    if any(slot.variadic for slot in op.inputs.values()):
        values = dict.fromkeys(op.inputs, next(iter(values.values())))
    arrays = {}
    for name, value in values.items():
        if not isinstance(value, Ragged):
            arrays[name] = value
        elif name in declared:
            arrays[name] = np.stack([value[0]] * len(value))
        else:
            arrays |= {f"{name}.values": value.values, f"{name}.offsets": value.offsets}
    return {n: each.astype(triton_to_np_dtype(declared[n])) for n, each in arrays.items()}


def test_an_op_gives_what_its_metadata_says(client):
    for name, op in OPS.items():
        metadata = client.get_model_metadata(name)
        assert metadata["name"] == name
        parameters = {n: str(given) for n, given in op.example.attributes.items() if n != "missing"}
        arrays = example_for(op, datatypes(metadata["inputs"]))
        reply = client.infer(name, inputs(**arrays), parameters=parameters).get_response()
        given, declared = datatypes(reply["outputs"]), datatypes(metadata["outputs"])
        # Metadata lists every variant's outputs, and only the first of the slices.
        assert (
            given.items() <= declared.items() if op.variants else declared.items() <= given.items()
        )
        assert op.outputs({}) is None or op.variants or given == declared


@pytest.mark.parametrize(
    ("name", "listed"),
    [
        (
            "topk",
            {
                "x": "FP32",
                "exclude": "INT64",
                "where": "BOOL",
                "values": "FP32",
                "indices": "INT64",
            },
        ),
        ("lookup", {"keys": "INT64", "ids": "INT64", "out": "INT64"}),
        ("unpack", {"x.values": "FP32", "x.offsets": "INT64", "data": "FP32", "mask": "BOOL"}),
        ("pack", {"x": "FP32", "lengths": "INT64", "out.values": "FP32", "out.offsets": "INT64"}),
        ("mxnet.topk", dict.fromkeys(["data", "indices", "values", "mask"], "FP32")),
    ],
)
def test_the_metadata_of_an_op(client, name, listed):
    metadata = client.get_model_metadata(name)
    assert datatypes(metadata["inputs"] + metadata["outputs"]) == listed


def test_a_pipeline_gives_what_its_metadata_says(client, remote):
    p = Pipeline()
    vectors, ids = column("typed", "vectors"), column("typed", "ids")
    rows = p.gather(vectors, p.reshape(p.input("seen"), [-1]))
    best = p.topk(p.matmul(p.input("queries"), vectors, transpose_y=True), k=p.param("k"))
    p.output(
        indices=best.values,
        best=best.indices,
        ids=p.add(p.gather(ids, best.indices), 1),
        rows=p.unstack(rows)[1],
        count=p.sum(p.astype(rows, p.param("dtype", "bool"))),
        joined=p.concat([ids, p.input("seen")], axis=None),
        order=p.mxnet.argsort(rows, dtype="int64"),
    )
    remote.pipelines.put("typed", p)
    assert datatypes(client.get_model_metadata("typed")["outputs"])["best"] == "INT64"

    remote.tables.put("typed", {"vectors": X.astype(np.float16), "ids": np.uint8([7, 9])})
    metadata = client.get_model_metadata("typed")
    assert datatypes(metadata["inputs"]) == {"seen": "INT64", "queries": "FP32"}
    reply = client.infer("typed", inputs(seen=np.array([[1, 0]]), queries=X), parameters={"k": 1})
    assert datatypes(metadata["outputs"]) == datatypes(reply.get_response()["outputs"])
    assert list(datatypes(metadata["outputs"]).values()) == [
        *("FP32", "INT64", "UINT8", "FP16", "INT64", "INT64", "INT64")
    ]


@pytest.mark.parametrize("binary", [True, False])
def test_times_are_text_and_nulls_are_refused(client, remote, binary):
    days = np.array(["2025-03-01", "2025-03-03", "NaT"], "M8[D]")
    remote.tables.put("dated", {"added": days, "stock": [1, None, 3]})
    added, stock = column("dated", "added"), column("dated", "stock")

    @pipeline
    def dated(since, *, now, wait="P1D"):
        newest = ops.topk(added, k=1)
        return {
            "added": added[added >= since.reshape(-1)],
            "due": (added + wait).max(),
            "newest": newest.values,
            "place": newest.indices,
            "age": (now - added) / np.timedelta64(1, "D"),
            "filled": stock.fill_null(0),
            "is_null": added.is_null(),
            "stock": stock,
            "all": added,
        }

    def infer(*names):
        wanted = [triton.InferRequestedOutput(name, binary) for name in names]
        since = inputs(binary, since=np.array([["2025-03-02"]], object))
        return client.infer("dated", since, outputs=wanted, parameters={"now": "2025-03-04"})

    remote.pipelines.put("dated", dated)
    metadata = client.get_model_metadata("dated")
    declared = datatypes(metadata["outputs"])
    assert datatypes(metadata["inputs"]) == {"since": "BYTES"}
    assert (declared.pop("stock"), declared.pop("all")) == ("INT64", "BYTES")
    reply = infer(*declared)
    assert datatypes(reply.get_response()["outputs"]) == declared
    assert reply.as_numpy("added").astype(str).tolist() == ["2025-03-03"]
    assert reply.as_numpy("due").astype(str) == "2025-03-04T00:00:00"
    assert_same(reply.as_numpy("age"), np.array([3, 1, np.nan]))
    for name in ("stock", "all"):
        with pytest.raises(InferenceServerException, match=rf"406.*{name} has nulls.*fill_null"):
            infer(name)
    remote.pipelines.delete("dated")
    remote.tables.delete("dated")


@pytest.mark.parametrize("dtype", DTYPES.values(), ids=str)
def test_every_dtype(client, dtype):
    x, pad = X.astype(dtype), np.int8([1])
    result = client.infer("gather", inputs(indices=pad, x=x))
    assert_same(result.as_numpy("out"), x[[1]])


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
def test_infer(client, binary, compression):
    result = client.infer(
        "topk",
        inputs(binary, x=X),
        model_version="1",
        outputs=[triton.InferRequestedOutput("indices", binary)],
        request_id="r1",
        priority=1,
        parameters={"k": 2, "largest": False},
        request_compression_algorithm=compression,
    )
    assert result.get_response()["id"] == "r1"
    assert_same(result.as_numpy("indices"), np.array([[1, 2], [0, 2]]))
    assert result.as_numpy("values") is None


def test_ragged_values_dialects_and_pipelines(client, remote):
    ragged = inputs(**{"x.values": X[0], "x.offsets": np.array([0, 2, 2, 3])})
    result = client.infer("sort", ragged)
    assert result.as_numpy("out.values").tolist() == [1, 3, 2]
    assert result.as_numpy("out.offsets").tolist() == [0, 2, 2, 3]
    result = client.infer("mxnet.sort", inputs(data=X), parameters={"axis": "null"})
    assert result.as_numpy("out").tolist() == [1, 2, 3, 4, 5, 6]

    remote.tables.put("v2", X)
    p = Pipeline()
    p.output(rows=p.reshape(p.gather(column("v2"), p.input("ids")), p.param("shape")))
    remote.pipelines.put("rows", p)
    assert [each["name"] for each in client.get_model_metadata("rows")["inputs"]] == ["ids"]
    result = client.infer("rows", inputs(ids=np.array([1])), parameters={"shape": "[3,1]"})
    assert result.as_numpy("rows").tolist() == [[4], [6], [5]]


def test_errors_reach_the_client_as_text(client, http):
    for model, words in (("topk", "k is required"), ("tpok", "did you mean topk")):
        with pytest.raises(InferenceServerException, match=words):
            client.infer(model, inputs(x=X))
    tensor = {"name": "x", "shape": [2], "datatype": "FP32", "parameters": {"binary_data_size": 8}}
    for reply, status in [
        (http.post("/v2/models/sort/infer", json={"inputs": [tensor]}), 400),
        (
            http.post("/v2/models/sort/infer", json={"inputs": [tensor | {"datatype": "FP8"}]}),
            422,
        ),
        (http.post("/v2/models/sort/infer", json=[]), 400),
        (http.get("/v2/models/sort/infer"), 405),
        (http.get("/v2/repository/index"), 404),
    ]:
        assert (reply.status_code, list(reply.json())) == (status, ["error"])
