"""Fuses `search` with the elementwise steps of a `where` that differs by query.

The (B, N) mask is never built. It is computed for a few queries at a time, which are then searched.
"""

from functools import partial
from typing import Any

import numpy as np

from tensorwire._core.dtypes import BOOL, Tensor
from tensorwire._core.nulls import Nullable, plain_value

from ...ops.framework.declaration import Role
from ...resources.context import ExecContext
from ...resources.tuning import TUNING
from ...search.params import SearchRequest, SearchResult, concatenated
from ...search.selectivity import share_of_scan
from ..bound_step import BoundStep
from ..nulls import holds_nulls
from ..pending_search import Outcome
from ..program import Producer, Step
from . import pointwise

# A filter that leaves more of a scan's cost is faster for a full pass of queries at once.
_WIDE_SHARE = 0.75
# Two masks are alive at once, and the search needs memory too.
_MASKS_IN_MEMORY = 4


def chain_to(step: Step, producer: Producer) -> tuple[Step, ...] | None:
    behind = [producer(step, "where")] if step.op.role is Role.SEARCH else []
    chain = [step]
    for each in behind:
        if each and each.op.is_elementwise:
            chain.append(each)
            behind += (producer(each, name) for name in each.inputs)
    return tuple(chain[::-1]) if len(chain) > 1 else None


def attempt(ctx: ExecContext, chain: list[BoundStep]) -> Outcome | str:
    *steps, search = chain
    operands = [plain_value(each) for bound in steps for each in bound.inputs.values()]
    shapes = [each.shape for each in operands if type(each) is np.ndarray]
    if not any(len(shape) == 2 and shape[0] > 1 for shape in shapes):
        return "the filter is the same for all queries"
    if not all(type(each) in (np.ndarray, bool, int, float) for each in operands):
        return "the filter reads a value that is not a tensor"
    if holds_nulls(search.inputs["table"]):
        return "the table has null integers, which join the filter"
    try:
        count, rows = np.broadcast_shapes(*shapes)
    except ValueError:
        return "the filter is not (B, N)"
    if count * rows <= TUNING.mask_entries:
        return "the filter is small"
    held = ctx.budget.held
    if isinstance(first := _mask(ctx, steps, range(1)), str) or first.dtype != BOOL:
        return "the filter has no result, or is not boolean"
    ctx.budget.release_to(held)
    request = search.with_inputs(where=np.broadcast_to(False, (count, rows))).run(ctx)
    return _Slices(ctx, steps, request).search_from(0)


def _mask(ctx: ExecContext, steps: list[BoundStep], numbers: range) -> Any:
    """The filter of these queries, or the reason why it has none."""

    def own(operand: Any) -> Any:
        if type(operand) is Nullable:
            return Nullable(own(operand.value), own(operand.nulls))
        differs = np.ndim(operand) == 2 and len(operand) > 1
        return operand[numbers.start : numbers.stop] if differs else operand

    sliced = [
        BoundStep(e.step, {n: own(x) for n, x in e.inputs.items()}, e.columns, e.parameters)
        for e in steps
    ]
    outputs = pointwise.attempt(ctx, sliced)
    return outputs if isinstance(outputs, str) else outputs["out"]


class _Slices:
    """Each search asks for the next when it finishes. Either may be interrupted and run again."""

    def __init__(
        self, ctx: ExecContext, steps: list[BoundStep], request: SearchRequest[Any]
    ) -> None:
        self._ctx, self._steps, self._request = ctx, steps, request
        self._results: dict[int, SearchResult] = {}

    def search_from(self, start: int) -> SearchRequest[Any]:
        ctx, (table, _, params, _) = self._ctx, self._request
        left, held = range(start, len(params.queries)), ctx.budget.held
        numbers = left[: max(TUNING.mask_entries // len(table), 1)]
        where = self._where(numbers)
        affordable = ctx.budget.room / (_MASKS_IN_MEMORY * len(table))
        more = left[: int(min(TUNING.full_pass_queries, affordable))]
        if len(more) > len(numbers) and share_of_scan(table, where, len(more)) > _WIDE_SHARE:
            ctx.budget.release_to(held)
            numbers, where = more, self._where(more)
        finish = partial(self._finish, numbers, held)
        params = params.for_queries(numbers)._replace(where=where)
        return self._request._replace(params=params, finish=finish)

    def _where(self, numbers: range) -> Tensor:
        if isinstance(mask := _mask(self._ctx, self._steps, numbers), str):
            results: dict[Any, Any] = {}
            for bound in self._steps:  # One of them refuses an entry, and says which.
                own = {n: results[s] for n, s in bound.step.inputs.items() if s in results}
                mask = results[bound.step.result] = bound.with_inputs(**own).run(self._ctx)["out"]
            return np.asarray(plain_value(mask))[numbers.start : numbers.stop]
        return np.asarray(plain_value(mask))

    def _finish(self, numbers: range, held: int, result: SearchResult) -> Outcome:
        ctx, self._results[numbers.start] = self._ctx, result
        if numbers.stop == len(self._request.params.queries):
            outputs: Outcome = self._request.finish(concatenated(ctx, [*self._results.values()]))
            return outputs
        # Only the result is kept. The next mask takes the place of this one in the count.
        ctx.budget.release_to(held + sum(each.nbytes for each in result))
        return self.search_from(numbers.stop)
