"""Compares the GPU's answers with the CPU's, since a driver, compiler or card may be faulty."""

from typing import Any

import numpy as np

from tensorwire import Pipeline

from ....kernels.cuda.runtime import sized
from ....kernels.cuda.search import has_tensor_cores
from ....resources.context import ExecContext
from ....search.params import SearchParams
from .trials import Indexed, program_of, random_rows, run

_ROWS, _WIDTH = sized(700, 5), sized(100, 2)
# These add in another order. The tolerance still shows a product that is done in TF32.
_SUMS, _TOLERANCE = ("sum", "softmax", "matmul"), 1e-5


def what_differs(on_gpu: ExecContext, on_cpu: ExecContext) -> list[str]:
    """Names the ops that gave another answer on the GPU."""
    x, program = random_rows(_ROWS, _WIDTH), program_of(_ops)
    got, want = (run(ctx, program, x) for ctx in (on_gpu, on_cpu))
    wrong = [name for name in want if not _agree(got[name], want[name], name in _SUMS)]
    if has_tensor_cores():
        table, params = Indexed(on_cpu, x), SearchParams(x[:2], k=3, where=x[:, 0] < 0.4)
        found, best = (table.search(ctx, params) for ctx in (on_gpu, on_cpu))
        if not (found and best and all(map(np.array_equal, found[:3], best[:3]))):
            wrong.append("search")
    return wrong


def _ops(p: Pipeline, x: Any) -> dict[str, Any]:
    return {
        "exp": p.exp(x * 9),
        "argmax": p.argmax(x, axis=0),
        "topk": p.topk(x, k=2).indices,
        "gather": p.gather(x, [3, 0]),
        "sum": p.sum(x, axis=0),
        "softmax": p.softmax(x[:1]),
        "matmul": x[:64] @ x.T,
    }


def _agree(got: Any, want: Any, is_a_sum: bool) -> bool:
    tolerance = _TOLERANCE * is_a_sum
    return np.allclose(np.asarray(got), want, tolerance, tolerance)
