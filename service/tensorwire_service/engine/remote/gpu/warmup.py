"""Calls that reach every CUDA kernel, so that none is compiled while a request waits."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from tensorwire import Pipeline
from tensorwire._core.dtypes import DTYPES

from ....kernels.cuda.search import has_tensor_cores
from ....resources.context import ExecContext
from ....search.params import SearchParams
from .trials import Indexed, program_of, run


def compile_kernels(new_context: Callable[[], ExecContext], dtypes: Iterable[str]) -> None:
    for dtype in dtypes:
        # Rows move in the widest machine words that fit, and long fibers have their own kernels.
        for steps, inner in ((3, 1), (3, 2), (40_000, 1)):
            x = np.ones((2, steps, inner), DTYPES[dtype])
            run(new_context(), program_of(partial(_ops, steps)), x)
    for count in (1, 9) if has_tensor_cores() else ():
        ctx, table = new_context(), np.eye(4, dtype=np.float32)
        params = SearchParams(table[:1].repeat(count, 0), k=2, bias=table[0], group=np.arange(4))
        Indexed(ctx, table).search(ctx, params)


def _ops(steps: int, p: Pipeline, x: Any) -> dict[str, Any]:
    rows, lengths = p.sum(x, axis=2), [1, 2]
    results = [
        *(op(x, axis=1) for op in (p.sort, p.argmax, p.mean, p.softmax)),
        *(op(x, lengths) for op in (p.pack, p.sequence_mask, p.sequence_reverse)),
        p.sequence_mask(p.reshape(x, [steps, 2, -1]), lengths, axis=0),
        p.unpack(x).mask,
        p.gather(x, p.argmax(rows, axis=0)) if steps < 9 else p.topk(rows, k=1).values,
        p.batch_take(x, lengths),
        p.topk(rows, [[0], [1]], k=1).values,
        p.mean(p.multiply(p.gather(x, [[0], []]), 2), axis=1),
        p.matmul(rows, rows, transpose_y=True),
    ]
    return {f"out{number}": result for number, result in enumerate(results)}
