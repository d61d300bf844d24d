"""Computes the filters, weights and biases of a scan's searches on the device."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import cache
from typing import Any

from tensorwire._core.dtypes import Shape, Tensor

from ....kernels.cuda.interpreter import Job, evaluate_together
from ....kernels.cuda.tensor import fetched
from ....resources.context import ExecContext
from ....search.params import Locator, RowFormula, SearchParams


def with_formulas_computed(
    ctx: ExecContext, searches: Sequence[SearchParams], read: Callable[[Locator], Tensor]
) -> list[SearchParams]:
    """Callers with the same formula and constants share one result. `read` gives a column."""
    column = cache(lambda locator: fetched(read(locator)))
    keys = [{name: _key(each) for name, each in params.formulas.items()} for params in searches]
    jobs: dict[Shape, dict[Hashable, Job]] = defaultdict(dict)
    for params, own in zip(searches, keys, strict=True):
        for name, (formula, given, dtype) in params.formulas.items():
            operands = [column(x) if isinstance(x, Locator) else x for x in given]
            rows = max(each.shape[-1] for each in operands if each.ndim)
            count = max(len(each) if each.ndim == 2 else 1 for each in operands)
            shape: Shape = (count, rows) if count > 1 else (rows,)
            jobs[shape][own[name]] = Job(formula, operands, dtype)
    results: dict[Hashable, Any] = {}
    for shape, some in jobs.items():
        results.update(zip(some, evaluate_together(ctx, [*some.values()], shape), strict=True))
    return [
        params._replace(formulas={}, **{name: results[key] for name, key in own.items()})
        for params, own in zip(searches, keys, strict=True)
    ]


def _key(given: RowFormula) -> Hashable:
    operands = (x if isinstance(x, Locator) else x.tobytes() for x in given.operands)
    return given.formula, *operands
