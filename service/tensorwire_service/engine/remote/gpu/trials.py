"""Made-up plans and searches, which the worker runs on either device as it starts."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tensorwire import Pipeline
from tensorwire._core.dtypes import Tensor
from tensorwire._core.values import Value

from ....kernels.backend import Lineage
from ....kernels.cuda import residents
from ....kernels.drivers import is_in_gpu_worker
from ....kernels.layout import NO_ROWS
from ....resources.context import ExecContext
from ....resources.limits import Limits
from ....search.device import search_on_device
from ....search.params import Locator, SearchColumn, SearchParams, SearchResult
from ....search.planner import search_together
from ....search.quantizers import INT8, QuantizedIndex
from ...executor import Execution
from ...plan import Plan
from ...program import Call, Program


def program_of(build: Callable[[Pipeline, Any], dict[str, Any]]) -> Program:
    """`build` is given the one input, and names the outputs."""
    p = Pipeline()
    p.output(**build(p, p.input("x")))
    return Plan(p.to_dict(), Limits()).program({})


def run(ctx: ExecContext, program: Program, x: Any) -> dict[str, Value]:
    return Execution(Call(program, {"x": x}), {}, ctx).advance()


def random_rows(rows: int, width: int) -> Tensor:
    return np.random.default_rng(0).random((rows, width), np.float32) - np.float32(0.5)


class Indexed:
    """A table with its index, as a stored column has one. The device's copies go with it."""

    def __init__(self, ctx: ExecContext, table: Tensor) -> None:
        index = QuantizedIndex(*(np.zeros(*each) for each in INT8.layout(*table.shape).values()))
        INT8.train(ctx, table, index)
        INT8.encode(ctx, table, index)
        self.table, self._index = table, index
        self._column = SearchColumn(None, None, Locator("", "", "", len(table)), lambda _: index)

    def search(self, ctx: ExecContext, params: SearchParams) -> SearchResult | None:
        if not is_in_gpu_worker(ctx):
            return search_together(ctx, self.table, self._column, [params])[0]
        lineage = Lineage(self, 0, lambda *_: NO_ROWS)
        [result] = search_on_device(ctx, self.table, self._index, lineage, [params])
        residents.end_request()
        return result
