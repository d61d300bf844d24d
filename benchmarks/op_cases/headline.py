"""Eleven workloads of fixed shapes, as models have them; and other patterns of data."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from math import prod

from measuring import Case

from .moving import gather, reverse, unpack
from .ordering import argsort, nearest, sort, topk
from .racing import LONG, MEDIUM, Draw
from .reducing import along_axis, arg_extreme, bags

LOGITS, ROWS, TABLE = (256, 50304), (2048, 1024), (1_000_000, 64)
_HEADLINE = [
    ("topk k=10", LOGITS, lambda draw: topk(draw, LONG, 10)),
    ("topk k=50", LOGITS, lambda draw: topk(draw, LONG, 50)),
    ("argmax axis 1", LOGITS, lambda draw: arg_extreme(draw, "argmax", LONG, 1)),
    ("argmax axis 0", LOGITS, lambda draw: arg_extreme(draw, "argmax", LONG, 0)),
    ("sort", ROWS, lambda draw: sort(draw, [])),
    ("stable argsort", ROWS, lambda draw: argsort(draw, [])),
    ("gather 100,000 rows", TABLE, lambda draw: gather(draw, [], count=100_000)),
    ("unpack 4,096 sequences of 0-128", None, lambda draw: unpack(draw, [(16, 16)], 4096)),
    ("sequence_reverse time-major", (128, 512, 64), reverse),
    ("gather + sum, 4,096 bags of 0-128", TABLE, lambda draw: bags(draw, LONG, 4096)),
    ("matmul + topk k=10, 32 queries", (500_000, 128), lambda draw: nearest(draw, 32)),
]
_SENSITIVE_TO_ORDER = [
    ("topk k=10", lambda draw: topk(draw, LONG, 10)),
    ("topk k=1000", lambda draw: topk(draw, LONG, 1000)),
    ("argmax, long rows", lambda draw: arg_extreme(draw, "argmax", LONG, 1)),
    ("argmax, axis 0", lambda draw: arg_extreme(draw, "argmax", MEDIUM, 0)),
    ("sort, rows", lambda draw: sort(draw, [MEDIUM])),
    ("sort, one row", lambda draw: sort(draw, [])),
    ("argsort, rows", lambda draw: argsort(draw, [MEDIUM])),
    ("argsort, one row", lambda draw: argsort(draw, [])),
]


def _built(label, build, seed, shape=None, pattern="random") -> Case:
    draw = Draw(f"{seed} {label}", "float32")
    draw.shape, draw.pattern = shape, pattern
    case = build(draw)
    return replace(case, name=f"{label}, {case.name}", family=pattern)


def headline(seed: int) -> Iterator[tuple[str, Callable[[], Case]]]:
    for label, shape, build in _HEADLINE:
        yield label, partial(_built, label, build, seed, shape)


def headline_of_size(seed: int, mib: int) -> Iterator[tuple[str, Callable[[], Case]]]:
    """The same workloads and softmax, with as many rows as give an input this size."""
    softmax = "softmax", ROWS, lambda draw: along_axis(draw, "softmax", LONG, 1)
    for label, shape, build in (*_HEADLINE, softmax):
        resized = shape and ((mib << 18) // prod(shape[1:]), *shape[1:])
        yield label, partial(_built, label, build, seed, resized)


def patterns(seed: int) -> Iterator[tuple[str, Callable[[], Case]]]:
    for pattern in ("sorted", "reversed", "constant", "NaN"):
        for label, build in _SENSITIVE_TO_ORDER:
            yield f"{pattern}: {label}", partial(_built, label, build, seed, pattern=pattern)
