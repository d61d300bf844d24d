"""Reductions, maths along an axis, bags and products."""

from functools import partial

import numpy as np
import torch

from peers import Node, cast
from tensorwire import Pipeline, Ragged

from .racing import DTYPES, FLOATS, LONG, MEDIUM, SHORT, as_float, race, tensor, tw, workload

LAYOUTS = {
    "long rows": (LONG, 1),
    "short rows": (SHORT, 1),
    "axis 0": (MEDIUM, 0),
    "all": (MEDIUM, None),
}


def _widened(x: np.ndarray) -> np.dtype | None:
    """NumPy would add float16 in float16, and lose the answer."""
    return np.dtype(np.float32) if x.itemsize == 2 else None


def reduce(draw, op, widths, axis):
    x = draw.tensor(widths)
    operand, source = (lambda: tensor(x)), x
    if op == "mean" and x.dtype.kind == "i":
        operand, source = as_float(x), cast(x, np.float64)
    if op == "sum":
        node = Node("ReduceSum", source, None if axis is None else [axis], keepdims=0)
    else:
        node = Node(
            f"Reduce{op.title()}", source, axes=None if axis is None else [axis], keepdims=0
        )
    is_sum = op in ("sum", "mean")
    return race(
        x,
        lambda: getattr(tw, op)(x, axis=axis),
        lambda: getattr(x, op)(axis, **({"dtype": _widened(x)} if is_sum else {})),
        lambda: getattr(torch, op if is_sum else f"a{op}")(operand(), () if axis is None else axis),
        node,
        digits=2 if is_sum else None,
    )


def several_axes(draw, op):
    """As in a batch of images, the channels on axis 1 are kept."""
    x, axes = draw.tensor(SHORT, SHORT, SHORT), (0, 2, 3)
    return race(
        x,
        lambda: getattr(tw, op)(x, axis=axes),
        lambda: getattr(x, op)(axes, **({} if op == "max" else {"dtype": _widened(x)})),
        lambda: getattr(tensor(x), "amax" if op == "max" else op)(axes),
        digits=2,
    )


def truth(draw, op, widths, axis, share=1e-6):
    """This share of the entries settles the answer. By default, nearly all have to be read."""
    x = draw.tensor(widths)
    x = draw.rng.random((len(x) * x.itemsize, x.shape[1]), np.float32) < share
    x = ~x if op == "all" else x
    return race(
        x,
        lambda: getattr(tw, op)(x, axis=axis),
        lambda: getattr(x, op)(axis),
        lambda: getattr(tensor(x), op)(axis),
    )


def prod(draw, widths, axis):
    x = draw.tensor(widths)
    x = x | 1 if x.dtype.kind == "i" else 1 + x / 1000
    return race(
        x,
        lambda: tw.prod(x, axis=axis),
        lambda: x.prod(axis),
        lambda: tensor(x).prod(*[axis] * (axis is not None)),
        digits=2,
    )


def spread(draw, op, widths, axis):
    x = draw.tensor(widths)
    operand = as_float(x)
    return race(
        x,
        lambda: getattr(tw, op)(x, axis=axis),
        lambda: getattr(x, op)(axis, _widened(x)),
        lambda: getattr(operand(), op)(axis, correction=0),
        digits=2,
    )


def quantile(draw, q, widths, axis):
    """PyTorch sorts, and takes several times as long as NumPy."""
    x = draw.tensor(widths)
    theirs = partial(np.median, x) if q == 0.5 else partial(np.quantile, x, q)
    return race(x, lambda: tw.quantile(x, q, axis=axis), lambda: theirs(axis=axis), digits=4)


def arg_extreme(draw, op, widths, axis):
    x = draw.tensor(widths, whole_range=True)
    flat, name = x.reshape(-1) if axis is None else x, {"argmax": "ArgMax", "argmin": "ArgMin"}[op]
    return race(
        x,
        lambda: getattr(tw, op)(x, axis=axis),
        lambda: getattr(x, op)(axis),
        lambda: getattr(tensor(x), op)(axis),
        # It overlooks NaN.
        None if draw.pattern == "NaN" else Node(name, flat, axis=axis or 0, keepdims=0),
    )


def argmax_channel(draw):
    x = draw.tensor(SHORT, MEDIUM, whole_range=True)
    node = Node("ArgMax", x, axis=1, keepdims=0)
    return race(
        x, lambda: tw.argmax_channel(x), lambda: x.argmax(1), lambda: tensor(x).argmax(1), node
    )


def reduce_ragged(draw, op):
    x = draw.ragged((16, 130))
    values, offsets = x.values, x.offsets.copy()
    ufunc, dtype = (np.add, _widened(values)) if op == "sum" else (np.maximum, None)
    steps = torch.arange(len(values))

    def as_bags():
        return torch.nn.functional.embedding_bag(
            steps, tensor(values), tensor(offsets[:-1]), mode=op
        )

    return race(
        values,
        lambda: getattr(tw, op)(x, axis=1),
        lambda: ufunc.reduceat(values, offsets[:-1], dtype=dtype),
        as_bags if values.dtype.kind == "f" else None,
        digits=1 if values.itemsize == 2 else 3,
    )


def cumsum(draw, widths, axis):
    x = draw.tensor(widths)
    return race(
        x,
        lambda: tw.cumsum(x, axis=axis),
        lambda: x.cumsum(axis, _widened(x)).astype(x.dtype, copy=False),
        lambda: tensor(x).cumsum(axis),
        Node("CumSum", x, np.int64(axis)),
        digits=2,
    )


def along_axis(draw, op, widths, axis):
    x = draw.tensor(widths)

    def by_numpy():
        wide = x.astype(np.float32, copy=False)
        if op == "normalize":
            return wide / np.linalg.norm(wide, axis=axis, keepdims=True)
        shifted = wide - (most := wide.max(axis, keepdims=True))
        total = (powers := np.exp(shifted)).sum(axis, keepdims=True)
        if op == "logsumexp":
            return (np.log(total) + most).squeeze(axis)
        return powers / total if op == "softmax" else shifted - np.log(total)

    theirs = getattr(torch.nn.functional if op == "normalize" else torch, op)
    nodes = {
        "softmax": Node("Softmax", x, axis=axis),
        "log_softmax": Node("LogSoftmax", x, axis=axis),
        "logsumexp": Node("ReduceLogSumExp", x, axes=[axis], keepdims=0),
        "normalize": Node("LpNormalization", x, axis=axis),
    }
    ours = getattr(tw, op)
    return race(
        x,
        lambda: ours(x, axis=axis),
        by_numpy,
        lambda: theirs(tensor(x), dim=axis),
        nodes[op],
        digits=4,
    )


def bags(draw, widths, count=None, op="sum"):
    table = draw.tensor(widths)
    lengths = draw.rng.integers(0, 129, count or len(table) // 64 + 1)
    ids = Ragged.from_lengths(draw.rng.integers(0, len(table), lengths.sum()), lengths)
    p = Pipeline()
    p.output(out=getattr(p, op)(p.gather(p.input("table"), p.input("ids")), axis=1))
    arguments = tensor(ids.values), tensor(table), tensor(ids.offsets[:-1].copy())
    return race(
        table,
        lambda: tw.run(p, table=table, ids=ids)["out"],
        pytorch=lambda: torch.nn.functional.embedding_bag(*arguments, mode=op),
        digits=1 if table.itemsize == 2 else 4,
    )


def weighted_bags(draw):
    table = draw.tensor((32, 128))
    ids = draw.rng.integers(0, len(table), (len(table) // 64 + 1, 64))
    weights, p = draw.values(*ids.shape, 1), Pipeline()
    p.output(out=p.sum(p.gather(p.input("table"), p.input("ids")) * p.input("weights"), axis=1))
    arguments = {"mode": "sum", "per_sample_weights": tensor(weights[..., 0])}
    return race(
        table,
        lambda: tw.run(p, table=table, ids=ids, weights=weights)["out"],
        pytorch=lambda: torch.nn.functional.embedding_bag(tensor(ids), tensor(table), **arguments),
        digits=4,
    )


def sum_of_squares(draw, widths, axis):
    x, p = draw.tensor(widths), Pipeline()
    p.output(out=p.sum(p.input("x") * p.input("x"), axis=axis))
    subscripts = "ij,ij->" + {0: "j", 1: "i"}[axis]
    return race(
        x,
        lambda: tw.run(p, x=x)["out"],
        lambda: np.einsum(subscripts, x, x),
        lambda: tensor(x).square().sum(axis),
        digits=3,
    )


def reduced_chain(draw, function):
    """`function` takes a matrix, a row and a module with `sum`, `amax` and `abs`."""
    x, p = draw.tensor(MEDIUM), Pipeline()
    y = draw.values(x.shape[1])
    p.output(out=function(p.input("x"), p.input("y"), np))
    return race(
        x,
        lambda: tw.run(p, x=x, y=y)["out"],
        lambda: function(x, y, np),
        lambda: function(tensor(x), tensor(y), torch),
        digits=3,
    )


_REDUCED_CHAINS = {
    "squared distances": lambda x, y, m: m.sum((x - y) ** 2, 1),
    "greatest differences": lambda x, y, m: m.amax(m.abs(x - y), 1),
    "count by a filter": lambda x, y, m: m.sum((x > y) & (x < 1)),
}


def weighted_rows(draw, *leading):
    table = draw.tensor((64, 400))
    weights = draw.values(*leading, len(table)) / 64
    theirs = partial(torch.matmul, tensor(weights), tensor(table))
    case = race(table, lambda: tw.matmul(weights, table), None, theirs, digits=3)
    case.calls["NumPy (BLAS)"] = lambda: weights @ table
    return case


def matmul(draw, columns):
    x = draw.tensor((100, 500))
    y = draw.values(x.shape[1], draw.size(columns))
    case = race(
        x,
        lambda: tw.matmul(x, y),
        None,
        lambda: tensor(x) @ tensor(y),
        Node("MatMul", x, y),
        digits=3,
    )
    if x.dtype == np.float32:  # For the others it has only a plain loop, which takes minutes.
        case.calls["NumPy (BLAS)"] = lambda: x @ y
    return case


FAMILIES = {
    "Sums": {
        **{f"sum, {name}": workload(reduce, "sum", *each) for name, each in LAYOUTS.items()},
        "mean, rows": workload(reduce, "mean", MEDIUM, 1),
        "mean, axis 0": workload(reduce, "mean", MEDIUM, 0),
        "sum, three axes": workload(several_axes, "sum"),
        "sum, ragged": workload(reduce_ragged, "sum"),
        "cumsum, rows": workload(cumsum, MEDIUM, 1),
        "cumsum, axis 0": workload(cumsum, MEDIUM, 0),
    },
    "Extremes": {
        **{f"max, {name}": workload(reduce, "max", *each) for name, each in LAYOUTS.items()},
        "min, rows": workload(reduce, "min", MEDIUM, 1),
        "max, three axes": workload(several_axes, "max"),
        "max, ragged": workload(reduce_ragged, "max"),
        **{f"argmax, {n}": workload(arg_extreme, "argmax", *each) for n, each in LAYOUTS.items()},
        "argmin, rows": workload(arg_extreme, "argmin", MEDIUM, 1),
        "argmax_channel": workload(argmax_channel),
    },
    "Statistics": {
        **{f"any, {n}": workload(truth, "any", *e, dtypes=DTYPES[:1]) for n, e in LAYOUTS.items()},
        "any, an early true": workload(truth, "any", MEDIUM, None, 0.01, dtypes=DTYPES[:1]),
        "all, rows": workload(truth, "all", MEDIUM, 1, dtypes=DTYPES[:1]),
        # The peers' products of float16 lose all their digits.
        **{f"prod, {n}": workload(prod, *each, dtypes=DTYPES[::2]) for n, each in LAYOUTS.items()},
        **{f"var, {name}": workload(spread, "var", *each) for name, each in LAYOUTS.items()},
        "std, rows": workload(spread, "std", MEDIUM, 1),
        **{f"median, {name}": workload(quantile, 0.5, *each) for name, each in LAYOUTS.items()},
        "three quantiles, rows": workload(quantile, [0.1, 0.5, 0.99], MEDIUM, 1),
    },
    "Softmax and its kin": {
        **{
            f"softmax, {name}": workload(along_axis, "softmax", *LAYOUTS[name], dtypes=FLOATS)
            for name in ("long rows", "short rows", "axis 0")
        },
        **{
            f"{op}, rows": workload(along_axis, op, MEDIUM, 1, dtypes=FLOATS)
            for op in ("softmax", "log_softmax", "logsumexp", "normalize")
        },
    },
    "Bags": {
        **{
            f"gather + sum, width {low} to {high}": workload(bags, (low, high), dtypes=FLOATS)
            for low, high in ((16, 16), (17, 31), (32, 63), (65, 127), (128, 255), (256, 384))
        },
        "gather + mean": workload(bags, (16, 384), op="mean", dtypes=FLOATS),
        "gather + multiply + sum": workload(weighted_bags, dtypes=DTYPES[:1]),
    },
    "Chains that are reduced": {
        **{
            f"sum of squares, {name}": workload(sum_of_squares, *each, dtypes=DTYPES[::2])
            for name, each in {**LAYOUTS, "rows": (MEDIUM, 1)}.items()
            if name != "all"
        },
        **{n: workload(reduced_chain, f, dtypes=DTYPES[::2]) for n, f in _REDUCED_CHAINS.items()},
    },
    "Products": {
        "matmul": workload(matmul, (100, 300)),
        "matmul, few columns": workload(matmul, (2, 12)),
        "a vector times a tall matrix": workload(weighted_rows, dtypes=DTYPES[:1]),
        "four vectors times a tall matrix": workload(weighted_rows, 4, dtypes=DTYPES[:1]),
    },
}
