"""The other libraries, each held to the same number of threads."""

from collections.abc import Callable
from typing import Any

import faiss
import numpy as np
import onnxruntime
import torch
from onnx import helper, numpy_helper
from onnxruntime.capi import onnxruntime_pybind11_state as onnx_errors
from threadpoolctl import threadpool_limits

from measuring import THREADS

torch.set_num_threads(THREADS)
faiss.omp_set_num_threads(THREADS)
threadpool_limits(THREADS)


class Node:
    """An ONNX op. Its inputs are arrays, other nodes, or None where one is left out."""

    def __init__(self, op: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> None:
        self.op, self.inputs, self.outputs, self.attributes = op, inputs, outputs, attributes


def cast(x: Any, dtype: Any) -> Node:
    return Node("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def _model(last: Node) -> tuple[bytes, dict[str, np.ndarray]]:
    nodes, constants, feed, names = [], [], {}, {}

    def named(value: Any) -> str:
        if value is None or id(value) in names:
            return names.get(id(value), "")
        name = names[id(value)] = f"v{len(names)}"
        if isinstance(value, Node):
            outputs = [name + "_" * n for n in range(value.outputs)]
            inputs = list(map(named, value.inputs))
            nodes.append(helper.make_node(value.op, inputs, outputs, **value.attributes))
        elif np.size(value) < 8:  # Axes and scalars are part of a model, which may fold them.
            constants.append(numpy_helper.from_array(np.asarray(value), name))
        else:
            feed[name] = value
        return name

    named(last)
    typed = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feed.items()
    ]
    outputs = list(map(helper.make_empty_tensor_value_info, nodes[-1].output))
    graph = helper.make_graph(nodes, last.op, typed, outputs, constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    return model.SerializeToString(), feed


def onnx_call(last: Node) -> Callable[[], Any] | None:
    """None if ONNX Runtime lacks the op for this dtype."""
    model, feed = _model(last)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = THREADS, 4
    try:
        session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    except (onnx_errors.NotImplemented, onnx_errors.InvalidGraph):
        return None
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
