"""Calls that reach every CUDA kernel, so that none is compiled while a request waits."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tensorwire import Pipeline, Ragged
from tensorwire._core.dtypes import DTYPES

from ....kernels.backend import Lineage
from ....kernels.cuda.search import has_tensor_cores
from ....kernels.layout import NO_ROWS
from ....resources.context import ExecContext
from ....resources.limits import Limits
from ....search.device import search_on_device
from ....search.params import SearchParams
from ....search.quantizers import INT8, QuantizedIndex
from ....store.tables import TableStore
from ...executor import execute
from ...plan import Plan
from ...program import Call


def compile_kernels(
    tables: TableStore, new_context: Callable[[], ExecContext], dtypes: Iterable[str]
) -> None:
    for dtype in dtypes:
        # Rows move in the widest machine words that fit, and long fibers have their own kernels.
        for steps, inner in ((3, 1), (3, 2), (40_000, 1)):
            x = np.ones((2, steps, inner), DTYPES[dtype])
            inputs: dict[str, Any] = {"x": x, "rows": x[..., 0], "ids": Ragged.from_rows([[0], []])}
            program = Plan(_plan(steps).to_dict(), Limits()).program({})
            execute(Call(program, inputs), tables, new_context())
    for count in (1, 9) if has_tensor_cores() else ():
        _search(new_context(), count)


def _search(ctx: ExecContext, count: int) -> None:
    table = np.eye(4, dtype=np.float32)
    index = QuantizedIndex(*(np.zeros(*each) for each in INT8.layout(*table.shape).values()))
    INT8.encode(ctx, table, index)
    lineage = Lineage(table, 0, lambda *_: NO_ROWS)
    params = SearchParams(table[:1].repeat(count, 0), k=2, bias=table[0], group=np.arange(4))
    search_on_device(ctx, table, index, lineage, [params])


def _plan(steps: int) -> Pipeline:
    p, lengths = Pipeline(), [1, 2]
    x, rows, ids = p.input("x"), p.input("rows"), p.input("ids")
    time_major = p.reshape(x, [steps, 2, -1])
    results = [
        *(op(x, axis=1) for op in (p.sort, p.argmax, p.sum, p.mean)),
        *(op(x, x) for op in (p.add, p.multiply, p.true_divide)),
        *(op(x, lengths) for op in (p.pack, p.sequence_mask, p.sequence_reverse)),
        p.subtract(x, 1),
        p.sequence_mask(time_major, lengths, axis=0),
        p.unpack(x).mask,
        p.gather(x, p.argmax(rows, axis=0)) if steps < 9 else p.topk(rows, k=1).values,
        p.batch_take(x, lengths),
        p.topk(rows, [[0], [1]], k=1).values,
        p.mean(p.multiply(p.gather(x, ids), 2), axis=1),
        p.matmul(rows, rows, transpose_y=True),
        p.astype(p.astype(p.sort(x), "float16"), "float32"),
        p.astype(p.astype(p.sort(x), "float64"), "bool"),
    ]
    p.output(**{f"out{number}": result for number, result in enumerate(results)})
    return p
