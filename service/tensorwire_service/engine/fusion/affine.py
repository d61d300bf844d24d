"""Scores that are `queries @ table.T`, scaled and shifted, as a search of the table.

Scales are folded into the queries or, if they differ by row, into one weight, and terms into one
bias. The last bits of a score then differ from the separate steps', so whether a query goes this
way never depends on the rest of its batch.
"""

from typing import NamedTuple

import numpy as np

from tensorwire._core.dtypes import BOOL, FLOAT32, FLOAT64, Tensor

from ...kernels.drivers import contiguous, evaluate, extent, is_in_gpu_worker
from ...kernels.formula import one_operation
from ...kernels.layout import tabulated
from ...ops.framework.declaration import Role
from ...ops.framework.operands import as_tensor
from ...resources.context import ExecContext
from .scores import AFFINE_ROLES, Adjustment, Scoring

_SCALING = (Role.PRODUCT, Role.QUOTIENT, Role.NEGATION)
# If a scaled query's peak is below this, underflow may have taken digits that count.
_LEAST_PEAK = 2.0**-100
_ZERO = np.zeros((), FLOAT32)


class Folded(NamedTuple):
    queries: Tensor
    # These two broadcast to the scores.
    weight: Tensor | None
    bias: Tensor | None
    # The queries for which folding went out of float32's range, or the bias is not finite.
    is_unsafe: Tensor | None


def is_searchable(ctx: ExecContext, scoring: Scoring) -> bool:
    column = scoring.column
    if column is None or is_in_gpu_worker(ctx):
        return False
    dtypes = [column.value.dtype, scoring.product.out.dtype]
    dtypes += (each.elementwise.out.dtype for each in scoring.adjustments)
    table, rows = as_tensor(column.value), scoring.factors()[1].T
    is_by_rows = (table.shape, table.strides) == (rows.shape, rows.strides)
    return is_by_rows and set(dtypes) == {FLOAT32} and _can_fold(scoring.adjustments)


def _can_fold(adjustments: list[Adjustment]) -> bool:
    """Whether the steps are affine, and no weight or bias need be built for each query and row."""
    has_bias = by_query = by_row = False
    weights: list[tuple[Role | None, int]] = []
    for adjustment in adjustments:
        role, name = adjustment.bound.step.op.role, adjustment.name
        if role not in AFFINE_ROLES or (role is Role.QUOTIENT and name != "x"):
            return False
        other = _other(adjustment)
        differs_by_row = _differs_by_row(other)
        if role in _SCALING and differs_by_row:
            weights.append((role, other.ndim))
        if has_bias or role not in _SCALING:
            # Any operand of rank 2 counts, so that a batch of one goes as a larger one does.
            by_query, by_row = by_query or other.ndim == 2, by_row or differs_by_row
            if by_query and by_row and (has_bias or not _is_bias_already(adjustment, other)):
                return False
            has_bias = True
    return weights == [(Role.PRODUCT, 2)] or all(rank == 1 for _, rank in weights)


def _other(adjustment: Adjustment) -> Tensor:
    return next((each for each in adjustment.operands() if each is not None), _ZERO)


def _differs_by_row(operand: Tensor) -> bool:
    return operand.shape[-1:] not in ((), (1,))


def _weighted(ctx: ExecContext, weight: Tensor | None, role: Role | None, scale: Tensor) -> Tensor:
    """Weights are combined in float64, where no float32 factor or divisor can overflow."""
    if weight is None and role is Role.PRODUCT:
        return scale
    operation = "multiply" if role is Role.PRODUCT else "true_divide"
    weight = np.ones(()) if weight is None else weight
    formula = one_operation(operation, (weight.dtype, scale.dtype), FLOAT64)
    return evaluate(ctx, formula, (weight, scale), scale.shape, FLOAT64)


def _is_bias_already(adjustment: Adjustment, term: Tensor) -> bool:
    is_added = adjustment.bound.step.op.role is Role.SUM
    return term.dtype == FLOAT32 and (is_added or _subtracts_the_scores(adjustment))


def _subtracts_the_scores(adjustment: Adjustment) -> bool:
    return adjustment.bound.step.op.role is Role.DIFFERENCE and adjustment.name == "y"


def folded(ctx: ExecContext, scoring: Scoring, count: int) -> Folded:
    """Folds a chain that `is_searchable` into its `count` queries, one weight and one bias."""
    x, y = scoring.factors()
    queries = given = contiguous(ctx, x, FLOAT32).reshape(count, len(y))
    weight: Tensor | None = None
    bias: Tensor | None = None

    def applied(adjustment: Adjustment, tensor: Tensor) -> Tensor:
        return as_tensor(adjustment.bound.with_inputs(**{adjustment.name: tensor}).run(ctx)["out"])

    for adjustment in scoring.adjustments:
        role, term = adjustment.bound.step.op.role, _other(adjustment)
        if role in _SCALING:
            if _differs_by_row(term):
                weight = _weighted(ctx, weight, role, term)
            else:
                queries = applied(adjustment, queries)
            bias = None if bias is None else applied(adjustment, bias)
            continue
        if _subtracts_the_scores(adjustment):
            ctx.budget.reserve(queries.nbytes)
            queries = -queries
        if bias is None and _is_bias_already(adjustment, term):
            bias = term
        else:
            bias = applied(adjustment, _ZERO if bias is None else bias)
    return Folded(queries, weight, bias, _unsafe(ctx, given, queries, bias))


def _unsafe(ctx: ExecContext, given: Tensor, queries: Tensor, bias: Tensor | None) -> Tensor | None:
    if queries is given and bias is None:
        return None

    def is_out_of_range(part: slice) -> Tensor:
        before, after = _peaks(given[part]), _peaks(queries[part])
        is_lost: Tensor = (np.isfinite(before) & ~np.isfinite(after)) | (
            (before > 0) & (after < _LEAST_PEAK)
        )
        return is_lost

    is_unsafe = tabulated(ctx, len(queries), is_out_of_range, BOOL)
    if bias is not None and not np.isfinite(extent(ctx, bias)).all():
        ctx.time_slice.spend(2 * bias.nbytes)
        is_unsafe |= ~np.isfinite(_peaks(np.atleast_2d(bias)))
    return is_unsafe if is_unsafe.any() else None


def _peaks(rows: Tensor) -> Tensor:
    """The greatest magnitude in each row, or NaN."""
    peaks: Tensor = np.maximum(rows.max(axis=1, initial=0), -rows.min(axis=1, initial=0))
    return peaks
