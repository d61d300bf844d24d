"""Valid requests, mutated by a seeded generator."""

import copy
import io
import json

import numpy as np
import polars as pl

from support.checks import DATA, npy_bytes, npz_bytes
from tensorwire_service.ops.catalog import OPS

_NUMBERS = [0, 1, -1, 2, 3, 255, 2**31 - 1, 2**31, 2**40, 2**63 - 1, -(2**63), 2**64, 10**400]
_VALUES = [
    *_NUMBERS,
    *(0.5, 1e308, float("nan"), True, None, "", "x", "$k", "@t", "@", "a.out", "\ud800", "NaN"),
    *([], [[]], {}, [0], [[1], []], [[[0.5]]], [None], [2**40, 0], ["a", "x"], {"rows": []}),
    *(
        {"dtype": d, "shape": s, "data": []}
        for d in ("bool", "bfloat16")
        for s in ([0, 2**31], [9, 0])
    ),
    *OPS,
]
_PLAN = {
    "steps": [
        {"id": "a", "op": "gather", "inputs": {"x": "x", "indices": [[0], [1, 0]]}},
        {"id": "w", "op": "multiply", "inputs": {"x": "a", "y": 2}},
        {"id": "b", "op": "mean", "inputs": {"x": "w"}, "attrs": {"axis": 1}},
        {"id": "c", "op": "matmul", "inputs": {"x": "b", "y": "x"}, "attrs": {"transpose_y": True}},
        {"id": "d", "op": "topk", "inputs": {"x": "c", "exclude": [[0], []]}, "attrs": {"k": "$k"}},
    ],
    "outputs": {"best": "d.indices"},
    "params": {"k": 1},
}
_X = {"dtype": "float32", "shape": [2, 2], "data": [1, 2, 3, 4]}
_INFER = {
    "id": "1",
    "parameters": {"axis": 0},
    "inputs": [{"name": "x", "datatype": "FP32", "shape": [2], "data": [1, 2], "parameters": {}}],
    "outputs": [{"name": "out", "parameters": {"binary_data": True}}],
}
_ACCEPTS = ["*/*", "application/json", "application/x-npz", "application/vnd.apache.arrow.stream"]


def files():
    parquet = io.BytesIO()
    pl.DataFrame({"x": [[1.5], [], [2.0, None]], "name": list("abc")}).write_parquet(parquet)
    part = b'--b\r\nContent-Disposition: form-data; name="x"\r\n\r\n%s\r\n--b--\r\n'
    return [
        *(path.read_bytes() for path in sorted((DATA / "files").glob("*_*"))),
        *(path.read_bytes() for path in sorted((DATA / "golden").iterdir())),
        npz_bytes(np.savez_compressed, x=np.arange(50)),
        parquet.getvalue(),
        part % npy_bytes(np.arange(3)),
    ]


def mutated_bytes(rng, data):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 4])):
        at, kind = rng.randrange(len(data) or 1), rng.random()
        if kind < 0.55:
            data[at : at + 1] = rng.choice([rng.randbytes(1), b"\0", b"\xff", b"9", b"\1"])
        elif kind < 0.85:
            width = rng.choice([2, 4, 8])
            at -= at % width
            data[at : at + width] = (rng.choice(_NUMBERS) % 256**width).to_bytes(width, "little")
        else:
            data[at : at + rng.choice([0, 8, len(data)])] = rng.randbytes(rng.choice([0, 0, 8]))
    return bytes(data)


def mutated_json(rng, document):
    holder = [copy.deepcopy(document)]
    for _ in range(rng.choice([1, 1, 2, 3])):
        node, key = holder, 0
        while isinstance(node[key], dict | list) and node[key] and rng.random() < 0.8:
            node = node[key]
            key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
        if node is not holder and rng.random() < 0.15:
            del node[key]
        else:
            node[key] = copy.deepcopy(rng.choice(_VALUES))
    return holder[0]


def request(rng, samples):
    """Keyword arguments for httpx's `request`."""
    kind, headers = rng.random(), {"accept": rng.choice(_ACCEPTS)}
    if kind < 0.45:
        sample = rng.choice(samples)
        if sample.startswith(b"--b"):
            headers["content-type"] = "multipart/form-data; boundary=b"
        method, url = ("PUT", "/v1/tables/fuzz") if kind < 0.04 else ("POST", "/v1/ops/sort")
        return {
            "method": method,
            "url": url,
            "headers": headers,
            "content": mutated_bytes(rng, sample),
        }
    params = {}
    if kind < 0.65:
        url, body = "/v1/run", mutated_json(rng, {"plan": _PLAN, "inputs": {"x": _X}})
    elif kind < 0.72:
        url, body = "/v2/models/sort/infer", mutated_json(rng, _INFER)
    else:
        op = rng.choice(list(OPS.values()))
        url, body, given = f"/v1/ops/{op.name}", op.example.inputs, dict(op.example.attributes)
        body = mutated_json(rng, body) if rng.random() < 0.7 else body
        given |= {
            n: rng.choice(_VALUES[:30]) for n in op.attributes.parameters if rng.random() < 0.15
        }
        params = {name: json.dumps(value) for name, value in given.items()}
    return {
        "method": "POST",
        "url": url,
        "params": params,
        "headers": headers,
        "content": json.dumps(body),
    }
