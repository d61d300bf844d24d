"""The other libraries, each held to the same number of threads."""

from collections.abc import Callable
from typing import Any

import faiss
import numpy as np
import onnxruntime
import torch
from onnx import helper
from threadpoolctl import threadpool_limits

from measuring import THREADS

torch.set_num_threads(THREADS)
faiss.omp_set_num_threads(THREADS)
threadpool_limits(THREADS)


def onnx_call(
    op: str, inputs: list[np.ndarray], outputs: int = 1, **attributes: Any
) -> Callable[[], Any]:
    feed = {f"in{i}": array for i, array in enumerate(inputs)}
    names = [f"out{i}" for i in range(outputs)]
    typed = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feed.items()
    ]
    node = helper.make_node(op, list(feed), names, **attributes)
    graph = helper.make_graph(
        [node], op, typed, list(map(helper.make_empty_tensor_value_info, names))
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )
    return lambda: session.run(None, feed)


def faiss_call(queries: np.ndarray, table: np.ndarray, k: int) -> Callable[[], Any]:
    index = faiss.IndexFlatIP(table.shape[1])
    index.add(table)
    return lambda: index.search(queries, k)


def numpy_topk(x: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    places = np.argpartition(x, -k)[..., -k:]
    values = np.take_along_axis(x, places, -1)
    order = np.argsort(values)[..., ::-1]
    return np.take_along_axis(values, order, -1), np.take_along_axis(places, order, -1)


def numpy_unpack(values: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    mask = np.arange(lengths.max()) < lengths[:, None]
    data = np.zeros((*mask.shape, *values.shape[1:]), values.dtype)
    data[mask] = values
    return data, mask


def numpy_reverse(x: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Time-major."""
    steps = np.arange(len(x))[:, None]
    return x[np.where(steps < lengths, lengths - 1 - steps, steps), np.arange(len(lengths))]
