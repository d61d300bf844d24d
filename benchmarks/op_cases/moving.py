"""Ops that index, pad or join. Those that only give a view copy nothing, and are left out."""

import numpy as np
import torch

import peers
from peers import Node
from tensorwire import Ragged

from .racing import MEDIUM, SHORT, race, tensor, tw, workload

STEPS, ELEMENT = (30, 200), (8, 100)


def gather(draw, widths, axis=0, count=None):
    x = draw.tensor(*widths)
    ids = draw.rng.integers(0, x.shape[axis], count or x.shape[axis])
    return race(
        x,
        lambda: tw.gather(x, ids, axis=axis),
        lambda: x.take(ids, axis),
        lambda: tensor(x).index_select(axis, tensor(ids)),
        Node("Gather", x, ids, axis=axis),
    )


def take_along_rows(draw, op):
    x = draw.tensor(MEDIUM)
    places = draw.rng.integers(0, x.shape[1], (len(x), x.shape[1] // 2))
    return race(
        x,
        lambda: getattr(tw, op)(x, places),
        lambda: np.take_along_axis(x, places, 1),
        lambda: tensor(x).gather(1, tensor(places)),
        Node("GatherElements", x, places, axis=1),
    )


def compress(draw, widths):
    x = draw.tensor(*widths)
    mask = draw.mask(len(x))
    return race(
        x,
        lambda: tw.compress(x, mask),
        lambda: x.compress(mask, 0),
        lambda: tensor(x)[tensor(mask)],
        Node("Compress", x, mask, axis=0),
    )


def strided(draw, op):
    """Any side could answer with a view, so each has to give a contiguous result."""
    x = draw.tensor(MEDIUM)
    if op == "transpose":
        ours, view, node = lambda: tw.transpose(x), x.T, Node("Transpose", x)
    else:
        ours, view = lambda: tw.slice(x, start=3, step=2, axis=1), x[:, 3::2]
        node = Node("Slice", x, [3], [x.shape[1]], [1], [2])
    return race(
        x,
        lambda: tw.reshape(ours(), view.shape),  # That copies it, as a server does for its reply.
        lambda: np.ascontiguousarray(view),
        lambda: tensor(view).contiguous(),
        node,
    )


def join(draw, op, widths, axis):
    xs = [x := draw.tensor(widths), draw.values(*x.shape)]
    parts = [Node("Unsqueeze", each, [axis]) for each in xs] if op == "stack" else xs
    return race(
        x,
        lambda: getattr(tw, op)(xs, axis=axis),
        lambda: getattr(np, op)(xs, axis),
        lambda: getattr(torch, op)(list(map(tensor, xs)), axis),
        Node("Concat", *parts, axis=axis),
    )


def unpack(draw, element, batch=None):
    if batch:
        lengths = draw.rng.integers(0, 129, batch)
        x = Ragged.from_lengths(draw.values(lengths.sum(), *map(draw.size, element)), lengths)
    else:
        x = draw.ragged(*element)
    lengths = np.diff(x.offsets)

    def by_torch():
        mask = torch.arange(lengths.max()) < tensor(lengths)[:, None]
        padded = tensor(x.values).new_zeros((*mask.shape, *x.values.shape[1:]))
        return padded.index_put_([mask], tensor(x.values)), mask

    return race(
        x.values, lambda: tw.unpack(x), lambda: peers.numpy_unpack(x.values, lengths), by_torch
    )


def padded(draw, op):
    x = draw.tensor(STEPS, ELEMENT)
    lengths, steps = draw.rng.integers(1, x.shape[1] + 1, len(x)), np.arange(x.shape[1])

    def by_numpy():
        real = steps < lengths[:, None]
        return x[real] if op == "pack" else np.where(real[..., None], x, 0)

    def by_torch():
        real = tensor(steps) < tensor(lengths)[:, None]
        return tensor(x)[real] if op == "pack" else torch.where(real[..., None], tensor(x), 0)

    node = Node("Where", Node("Less", steps[:, None], lengths[:, None, None]), x, x.dtype.type(0))
    ours = getattr(tw, op)
    return race(x, lambda: ours(x, lengths), by_numpy, by_torch, None if op == "pack" else node)


def last(draw):
    x = draw.tensor((2, 6), ELEMENT)
    lengths, rows = draw.rng.integers(1, x.shape[1] + 1, len(x)), np.arange(len(x))
    return race(
        x,
        lambda: tw.sequence_last(x, lengths),
        lambda: x[rows, lengths - 1],
        lambda: tensor(x)[tensor(rows), tensor(lengths) - 1],
        Node("GatherND", x, lengths[:, None] - 1, batch_dims=1),
    )


def reverse(draw):
    x = draw.tensor(MEDIUM, ELEMENT)
    lengths = draw.rng.integers(1, len(x) + 1, x.shape[1])
    return race(
        x,
        lambda: tw.sequence_reverse(x, lengths, axis=0),
        lambda: peers.numpy_reverse(x, lengths),
        onnx=Node("ReverseSequence", x, lengths),
    )


def ngrams(draw):
    x = draw.tensor(STEPS, ELEMENT)
    windows, shape = np.lib.stride_tricks.sliding_window_view(x, 2, 1), (-1, 2, x.shape[2])
    return race(
        x,
        lambda: tw.ngrams(x, 2),
        lambda: windows.swapaxes(2, 3).reshape(shape),
        lambda: tensor(x).unfold(1, 2, 1).swapaxes(2, 3).reshape(shape),
    )


def positions(draw):
    x = draw.ragged()
    starts, lengths, count = x.offsets[:-1].copy(), np.diff(x.offsets), len(x.values)
    return race(
        x.values,
        lambda: tw.positions(x),
        lambda: np.arange(count) - starts.repeat(lengths),
        lambda: torch.arange(count) - tensor(starts).repeat_interleave(tensor(lengths)),
    )


def lengths(draw):
    offsets = np.arange(draw.entries)
    x = Ragged.from_lengths(draw.values(draw.entries - 1), np.diff(offsets))
    return race(offsets, lambda: tw.lengths(x), lambda: np.diff(offsets), tensor(offsets).diff)


def gather_nd(draw):
    x = draw.tensor(MEDIUM)
    i, j = (draw.rng.integers(0, size, x.size // 4) for size in x.shape)
    return race(
        x,
        lambda: tw.gather_nd(x, i, j, axes=[0, 1]),
        lambda: x[i, j],
        lambda: tensor(x)[tensor(i), tensor(j)],
    )


def arange(draw):
    x = np.arange(draw.entries)
    return race(
        x, lambda: tw.arange(x.size), lambda: np.arange(x.size), lambda: torch.arange(x.size)
    )


FAMILIES = {
    "Indexing": {
        "gather rows": workload(gather, [(40, 400)]),
        "gather short rows": workload(gather, [SHORT]),
        "gather entries": workload(gather, []),
        "gather columns": workload(gather, [MEDIUM], 1),
        "take_along_axis": workload(take_along_rows, "take_along_axis"),
        "batch_take": workload(take_along_rows, "batch_take"),
        "gather_nd": workload(gather_nd),
        "compress rows": workload(compress, [MEDIUM]),
        "compress entries": workload(compress, []),
    },
    "Sequences": {
        "unpack": workload(unpack, [ELEMENT]),
        "unpack entries": workload(unpack, []),
        "pack": workload(padded, "pack"),
        "sequence_mask": workload(padded, "sequence_mask"),
        "sequence_last": workload(last),
        "sequence_reverse": workload(reverse),
        "ngrams": workload(ngrams),
        "positions": workload(positions, dtypes=["int64"]),
        "lengths": workload(lengths, dtypes=["int64"]),
    },
    "Shapes": {
        "concat, axis 0": workload(join, "concat", MEDIUM, 0),
        "concat, short rows": workload(join, "concat", SHORT, 1),
        "stack, axis 1": workload(join, "stack", MEDIUM, 1),
        "stack, last axis": workload(join, "stack", MEDIUM, 2),
        "arange": workload(arange, dtypes=["int64"]),
        "transpose": workload(strided, "transpose"),
        "slice, every other column": workload(strided, "slice"),
    },
}
