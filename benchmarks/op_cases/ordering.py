"""Ranking, sorting and finding keys."""

import numpy as np
import torch

import peers
from peers import Node
from tensorwire import Pipeline

from .racing import LONG, MEDIUM, SHORT, race, tensor, tw, workload


def _values(result):
    """Rivals break ties in different ways."""
    return result[0]


def topk(draw, widths, k):
    x = draw.tensor(widths, whole_range=True)
    return race(
        x,
        lambda: tw.topk(x, k=k),
        lambda: peers.numpy_topk(x, k),
        lambda: tensor(x).topk(k),
        # It has no order for NaN.
        None if draw.pattern == "NaN" else Node("TopK", x, [k], outputs=2),
        essence=_values,
    )


def topk_where(draw, share):
    x = draw.tensor(LONG)
    where, least = draw.rng.random(x.shape) < share, x.min()
    return race(
        x,
        lambda: [tw.topk(x, where=where, k=10).values.values.reshape(-1, 10)],
        lambda: peers.numpy_topk(np.where(where, x, least), 10),
        lambda: torch.where(tensor(where), tensor(x), least.item()).topk(10),
        Node("TopK", Node("Where", where, x, least), [10], outputs=2),
        essence=_values,
    )


def sort(draw, widths, axis=-1):
    x = draw.tensor(*widths, whole_range=True)
    return race(
        x,
        lambda: tw.sort(x, axis=axis),
        lambda: np.sort(x, axis),
        lambda: tensor(x).sort(axis)[0],
        # With AVX-512, NumPy 2.4 leaves some neighbouring float16 values out of order.
        digits=2 if x.itemsize == 2 else None,
    )


def argsort(draw, widths):
    x = draw.tensor(*widths, whole_range=True)
    return race(
        x,
        lambda: tw.argsort(x),
        lambda: np.argsort(x, kind="stable"),
        lambda: tensor(x).argsort(stable=True),
    )


def nearest(draw, count):
    table = draw.tensor((100, 400))
    queries, p = draw.values(count, table.shape[1]).astype(np.float32), Pipeline()
    best = p.topk(p.matmul(p.input("queries"), p.input("table"), transpose_y=True), k=10)
    p.output(values=best.values, indices=best.indices)
    floats = table.astype(np.float32, copy=False)
    case = race(
        table,
        lambda: tuple(tw.run(p, queries=queries, table=table).values()),
        None,
        lambda: (tensor(queries) @ tensor(table).float().T).topk(10),
        Node("TopK", Node("Gemm", queries, floats, transB=1), [10], outputs=2),
        digits=4,
        essence=_values,
    )
    case.calls["faiss"] = peers.faiss_call(queries, floats, 10)
    return case


def lookup(draw):
    keys = draw.rng.permutation(draw.entries) * 7919
    ids = draw.rng.permutation(keys)

    def by_sorting(keys, ids, searchsorted):
        order = keys.argsort()
        return order[searchsorted(keys[order], ids)]

    return race(
        keys,
        lambda: tw.lookup(keys, ids),
        lambda: by_sorting(keys, ids, np.searchsorted),
        lambda: by_sorting(tensor(keys), tensor(ids), torch.searchsorted),
    )


def isin(draw):
    x = draw.tensor(MEDIUM)
    values = draw.values(draw.size(MEDIUM))
    return race(
        x,
        lambda: tw.isin(x, values),
        lambda: np.isin(x, values),
        lambda: torch.isin(tensor(x), tensor(values)),
    )


FAMILIES = {
    "Top k": {
        "topk k=10": workload(topk, LONG, 10),
        "topk k=100": workload(topk, LONG, 100),
        "topk k=1000": workload(topk, LONG, 1000),
        "topk k=10000": workload(topk, LONG, 10_000),
        "topk k=20, rows": workload(topk, MEDIUM, 20),
        "topk k=3, short rows": workload(topk, SHORT, 3),
        "topk k=10, where": workload(topk_where, 0.5),
    },
    "Sorts": {
        "sort, rows": workload(sort, [MEDIUM]),
        "sort, short rows": workload(sort, [SHORT]),
        "sort, one row": workload(sort, []),
        "sort, axis 0": workload(sort, [MEDIUM], 0),
        "argsort, rows": workload(argsort, [MEDIUM]),
        "argsort, short rows": workload(argsort, [SHORT]),
        "argsort, one row": workload(argsort, []),
    },
    "Keys": {
        "lookup": workload(lookup, dtypes=["int64"]),
        "isin": workload(isin, dtypes=["int64"]),
    },
}
