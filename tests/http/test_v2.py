import numpy as np
import pytest
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from support.checks import assert_same
from tensorwire import Pipeline, column
from tensorwire._core.dtypes import DTYPES
from tensorwire_service.ops._catalog import OPS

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


def test_health_and_metadata(client):
    assert client.is_server_live() and client.is_server_ready()
    assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
    assert all(client.is_model_ready(name) and client.get_model_metadata(name) for name in OPS)
    assert client.is_model_ready("topk", "1")
    assert not (client.is_model_ready("topk", "2") or client.is_model_ready("absent"))
    outputs = client.get_model_metadata("topk")["outputs"]
    assert [(o["name"], o["datatype"]) for o in outputs] == [
        ("values", "FP32"),
        ("indices", "INT64"),
    ]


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
            http.post("/v2/models/sort/infer", json={"inputs": [tensor | {"datatype": "BYTES"}]}),
            422,
        ),
        (http.post("/v2/models/sort/infer", json=[]), 400),
        (http.get("/v2/models/sort/infer"), 405),
        (http.get("/v2/repository/index"), 404),
    ]:
        assert (reply.status_code, list(reply.json())) == (status, ["error"])
