"""The kernels' workloads. Each is built only when its turn comes."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch

import peers
from measuring import THREADS, US, Case
from peers import onnx_call
from tensorwire import Pipeline, Ragged
from tensorwire_service import Embedded

tw = Embedded(threads=THREADS)
rng = np.random.default_rng(0)
tensor = torch.from_numpy


def data(shape, dtype="float32", pattern="random") -> np.ndarray:
    if np.dtype(dtype).kind == "i":
        x = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)
    else:
        x = rng.standard_normal(shape, np.float32).astype(dtype, copy=False)
    if pattern == "sorted":
        x.sort()
    elif pattern == "reversed":
        x = np.sort(x)[..., ::-1].copy()
    elif pattern == "constant":
        x[...] = 1
    elif pattern == "NaN":
        x[rng.random(shape, np.float32) < 0.1] = np.nan
    return x


def titled(op: str, x: np.ndarray, pattern: str = "random") -> str:
    notes = [each for each in (x.dtype.name, pattern) if each not in ("float32", "random")]
    return ", ".join([f"{op}, {x.shape}", *notes])


def topk(shape, k, target=None, **kind) -> Case:
    x = data(shape, **kind)
    calls = {US: lambda: tw.topk(x, k=k), "NumPy": lambda: peers.numpy_topk(x, k)}
    if target:
        calls["PyTorch"] = lambda: tensor(x).topk(k)
        calls["ONNX Runtime"] = onnx_call("TopK", [x, np.array([k])], 2)
    name = titled(f"topk k={k}", x, kind.get("pattern", "random"))
    return Case(name, calls, x.nbytes, target, essence=lambda result: result[0])


def topk_where(shape, k, share) -> Case:
    x, where = data(shape), np.random.default_rng(1).random(shape) < share
    calls = {
        US: lambda: tw.topk(x, where=where, k=k).values.values.reshape(-1, k),
        "NumPy": lambda: peers.numpy_topk(np.where(where, x, -np.inf), k)[0],
    }
    return Case(titled(f"topk k={k}, where {share:.0%}", x), calls, x.nbytes)


def argmax(shape, axis, target=None, **kind) -> Case:
    x = data(shape, **kind)
    calls = {US: lambda: tw.argmax(x, axis=axis), "NumPy": lambda: x.argmax(axis)}
    if target:
        calls["PyTorch"] = lambda: tensor(x).argmax(axis)
        calls["ONNX Runtime"] = onnx_call("ArgMax", [x], axis=axis, keepdims=0)
    return Case(
        titled(f"argmax axis {axis}", x, kind.get("pattern", "random")), calls, x.nbytes, target
    )


def sort(shape, target=None, axis=-1, **kind) -> Case:
    x = data(shape, **kind)
    calls = {US: lambda: tw.sort(x, axis=axis), "NumPy": lambda: np.sort(x, axis)}
    if target:
        calls["PyTorch"] = lambda: tensor(x).sort()[0]
    name = titled("sort" if axis else "sort axis 0", x, kind.get("pattern", "random"))
    # With AVX-512, NumPy 2.4 leaves some neighbouring float16 values out of order.
    return Case(name, calls, 2 * x.nbytes, target, tolerance=0.01 * (x.itemsize == 2))


def argsort(shape, target=None, **kind) -> Case:
    x = data(shape, **kind)
    calls = {US: lambda: tw.argsort(x), "NumPy": lambda: np.argsort(x, kind="stable")}
    if target:
        calls["PyTorch"] = lambda: tensor(x).argsort(stable=True)
    name = titled("stable argsort", x, kind.get("pattern", "random"))
    return Case(name, calls, x.nbytes + 8 * x.size, target)


def gather(shape, count, target=None, axis=0, **kind) -> Case:
    x, ids = data(shape, **kind), rng.integers(0, shape[axis], count)
    calls = {US: lambda: tw.gather(x, ids, axis=axis), "NumPy": lambda: x.take(ids, axis)}
    if target:
        calls["PyTorch"] = lambda: tensor(x).index_select(0, tensor(ids))
        calls["ONNX Runtime"] = onnx_call("Gather", [x, ids])
    name = titled(f"gather {count:,} on axis {axis}", x)
    return Case(name, calls, 2 * x.nbytes // shape[axis] * count, target)


def unpack(batch, longest, element, target=None, **kind) -> Case:
    lengths = rng.integers(0, longest + 1, batch)
    x = Ragged.from_lengths(data((lengths.sum(), *element), **kind), lengths)
    calls = {US: lambda: tw.unpack(x), "NumPy": lambda: peers.numpy_unpack(x.values, lengths)}
    if target:

        def by_torch():
            rows = tensor(x.values).split(lengths.tolist())
            mask = torch.arange(longest) < tensor(lengths)[:, None]
            return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True), mask

        calls["PyTorch"] = by_torch
    name = f"unpack {batch:,} sequences of 0-{longest} x {element}, {x.dtype}"
    return Case(name.removesuffix(", float32"), calls, 3 * x.values.nbytes, target)


def reverse(shape, target=None, **kind) -> Case:
    x, lengths = data(shape, **kind), rng.integers(1, shape[0] + 1, shape[1])
    calls = {
        US: lambda: tw.sequence_reverse(x, lengths, axis=0),
        "NumPy": lambda: peers.numpy_reverse(x, lengths),
    }
    if target:
        calls["ONNX Runtime"] = onnx_call("ReverseSequence", [x, lengths])
    return Case(titled("sequence_reverse time-major", x), calls, 2 * x.nbytes, target)


def bags(shape, count, target=None, **kind) -> Case:
    table, lengths = data(shape, **kind), rng.integers(0, 129, count)
    ids = Ragged.from_lengths(rng.integers(0, len(table), lengths.sum()), lengths)
    p = Pipeline()
    p.output(out=p.sum(p.gather(p.input("table"), p.input("ids")), axis=1))
    arguments = tensor(ids.values), tensor(table), tensor(ids.offsets[:-1].copy())
    calls = {
        US: lambda: tw.run(p, table=table, ids=ids)["out"],
        "PyTorch": lambda: torch.nn.functional.embedding_bag(*arguments, mode="sum"),
    }
    name = titled(f"gather + sum, {count:,} bags of 0-128", table)
    nbytes = len(ids.values) * table[0].nbytes
    return Case(name, calls, nbytes, target, tolerance=1e-4 if table.itemsize > 2 else 0.1)


def nearest(shape, count, target=None, **kind) -> Case:
    table, queries = data(shape, **kind), data((count, shape[1]))
    p = Pipeline()
    best = p.topk(p.matmul(p.input("queries"), p.input("table"), transpose_y=True), k=10)
    p.output(values=best.values, indices=best.indices)
    calls = {
        US: lambda: tuple(tw.run(p, queries=queries, table=table).values()),
        "faiss": peers.faiss_call(queries, table.astype(np.float32, copy=False), 10),
    }
    if table.dtype == np.float32:
        calls["PyTorch"] = lambda: (tensor(queries) @ tensor(table).T).topk(10)
    name = titled(f"matmul + topk k=10, {count} {'query' if count == 1 else 'queries'}", table)
    return Case(name, calls, table.nbytes, target, lambda result: result[0], 1e-4)


LOGITS, ROWS, LONG = (256, 50304), (2048, 1024), (1, 1 << 22)

TARGETS: list[Callable[[], Case]] = [
    partial(topk, LOGITS, 10, 3),
    partial(topk, LOGITS, 50, 2.5),
    partial(argmax, LOGITS, 1, 1),
    partial(argmax, LOGITS, 0, 3),
    partial(sort, ROWS, 1.2),
    partial(argsort, ROWS, 3),
    partial(gather, (1_000_000, 64), 100_000, 1),
    partial(unpack, 4096, 128, (16,), 2),
    partial(reverse, (128, 512, 64), 1.8),
    partial(bags, (1_000_000, 64), 4096, 1),
    partial(nearest, (500_000, 128), 32, 1),
]


def variations() -> Iterator[Callable[[], Case]]:
    """Other sizes, shapes, dtypes and patterns, in search of cliffs."""
    dtypes = [{"dtype": name} for name in ("float16", "int64")]
    patterns = [{"pattern": name} for name in ("sorted", "reversed", "constant", "NaN")]
    for kind in dtypes + patterns:
        yield partial(topk, (64, 50304), 10, **kind)
        yield from (partial(argmax, (64, 50304), axis, **kind) for axis in (1, 0))
        yield from (partial(op, shape, **kind) for op in (sort, argsort) for shape in (ROWS, LONG))
    for shape in ((8, 128), (256, 1024), LONG, (1 << 19, 8), (20480, 1024)):
        yield from (partial(op, shape) for op in (sort, argsort, partial(topk, k=3)))
        yield from (partial(argmax, shape, axis) for axis in (1, 0) if shape[axis] > 1)
    yield from (partial(topk_where, (64, 50304), 10, share) for share in (0.01, 0.9))
    yield partial(sort, ROWS, axis=0)
    yield from (partial(topk, (64, 50304), k) for k in (1000, 2000, 25_000))
    yield from (partial(topk, shape, k) for shape, k in ((LONG, 10_000), ((2560, 50304), 10)))
    for kind in dtypes:
        yield partial(gather, (1_000_000, 64), 100_000, **kind)
        yield partial(unpack, 4096, 128, (16,), **kind)
        yield partial(reverse, (128, 512, 64), **kind)
    yield from (partial(gather, (1_000_000, 64), count) for count in (10, 4096, 1_000_000))
    yield from (partial(gather, (1 << 22,), 1 << 20), partial(gather, ROWS, 1024, axis=1))
    yield from (partial(unpack, 40960, 128, (16,)), partial(unpack, 1 << 19, 8, ()))
    yield from (partial(reverse, (1280, 512, 64)), partial(reverse, (128, 32768)))
    yield partial(bags, (1_000_000, 64), 4096, dtype="float16")
    yield from (partial(nearest, (500_000, 128), count) for count in (1, 256))
    yield partial(nearest, (500_000, 128), 32, dtype="float16")


def other_ops(dtype: str, megabytes: int = 16) -> Iterator[Callable[[], Case]]:
    """Each remaining op against NumPy. Views are copied on neither side."""
    x = data((megabytes * 1024 // np.dtype(dtype).itemsize // 4, 64, 64), dtype)
    x = x % 1000 if dtype == "int64" else x
    flat, lengths = x.reshape(len(x), -1), rng.integers(1, 65, len(x))
    real, rows = np.arange(64) < lengths[:, None], np.arange(len(x))
    ragged, places = Ragged.from_lengths(x[real], lengths), rng.integers(0, 4096, flat.shape)
    starts, keys = ragged.offsets[:-1], rng.permutation(x.nbytes // 16) * 7
    windows, ids = np.lib.stride_tricks.sliding_window_view(x, 2, 1), rng.permutation(keys)

    def search():
        order = keys.argsort()
        return order[keys[order].searchsorted(ids)]

    pairs = {
        "pack": (lambda: tw.pack(x, lengths), lambda: x[real]),
        "sequence_mask": (
            lambda: tw.sequence_mask(x, lengths),
            lambda: np.where(real[..., None], x, 0),
        ),
        "sequence_last": (lambda: tw.sequence_last(x, lengths), lambda: x[rows, lengths - 1]),
        "sequence_stack": (lambda: tw.sequence_stack(x), lambda: x.reshape(-1, 64)),
        "lengths": (lambda: tw.lengths(ragged), lambda: np.diff(ragged.offsets)),
        "ngrams": (lambda: tw.ngrams(x, 2), lambda: windows.swapaxes(2, 3).reshape(-1, 2, 64)),
        "stack": (lambda: tw.stack([x, x], axis=1), lambda: np.stack([x, x], 1)),
        "concat": (lambda: tw.concat([x, x]), lambda: np.concatenate([x, x])),
        "unstack": (lambda: tw.unstack(x, axis=1), lambda: np.unstack(x, axis=1)),
        "reshape": (lambda: tw.reshape(x, [-1]), lambda: x.reshape(-1)),
        "expand_dims": (lambda: tw.expand_dims(x, 0), lambda: np.expand_dims(x, 0)),
        "astype float64": (lambda: tw.astype(x, "float64"), lambda: x.astype("float64")),
        "astype int32": (lambda: tw.astype(x, "int32"), lambda: x.astype("int32")),
        "take_along_axis": (
            lambda: tw.take_along_axis(flat, places),
            lambda: np.take_along_axis(flat, places, 1),
        ),
        "batch_take": (lambda: tw.batch_take(flat, places), lambda: flat[rows[:, None], places]),
        "argmin": (lambda: tw.argmin(x), x.argmin),
        "argmax_channel": (lambda: tw.argmax_channel(x), lambda: x.argmax(1)),
        "max axis 0": (lambda: tw.max(x, axis=0), lambda: x.max(0)),
        "min axis 2": (lambda: tw.min(x, axis=2), lambda: x.min(2)),
        "sum": (lambda: tw.sum(flat, axis=1), lambda: flat.sum(1)),
        "sum ragged": (
            lambda: tw.sum(ragged, axis=1),
            lambda: np.add.reduceat(ragged.values, starts),
        ),
        "mean axis 0": (lambda: tw.mean(x, axis=0), lambda: x.mean(0)),
        "add": (lambda: tw.add(x, x), lambda: x + x),
        "subtract": (lambda: tw.subtract(x, x[0]), lambda: x - x[0]),
        "multiply": (lambda: tw.multiply(x, 3), lambda: x * 3),
        "true_divide": (lambda: tw.true_divide(x, 3), lambda: x / 3),
    }
    if dtype == "float32":
        square = flat.T.copy()
        pairs["matmul"] = (lambda: tw.matmul(flat, square), lambda: flat @ square)
    if dtype == "int64":
        pairs["lookup"] = (lambda: tw.lookup(keys, ids), search)
    for name, (ours, numpy) in pairs.items():
        calls = {US: ours, "NumPy (BLAS)" if name == "matmul" else "NumPy": numpy}
        tolerance = 0.1 * name.startswith(("sum", "mean", "matmul"))
        yield partial(Case, name, calls, tolerance=tolerance, group=dtype)
