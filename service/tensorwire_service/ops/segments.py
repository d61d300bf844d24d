"""segment_sum, segment_mean, segment_max and segment_min."""

from functools import partial
from typing import NamedTuple

import numpy as np

from tensorwire._core.dtypes import INT64, Tensor
from tensorwire._core.errors import error, invalid_input
from tensorwire._core.numbers import Scalar
from tensorwire._core.ragged import Ragged
from tensorwire._core.values import Value

from ..kernels.drivers import (
    GroupReduction,
    apply_into,
    contiguous,
    extremes,
    group_dtype,
    reduce_groups,
)
from ..kernels.layout import Segments, even_offsets, repeated, running_offsets
from ..resources.context import ExecContext
from .framework.attributes import Count, Number
from .framework.broadcast import check_steps
from .framework.counts import MOST_ROWS, check_rows, check_total, natural_numbers
from .framework.declaration import Example, op
from .framework.indices import locate
from .framework.inference import ROW_COST, Inferred
from .framework.operands import as_ragged, as_tensor, entries, scalar_as
from .framework.purposes import Purpose
from .framework.reductions import fill_empty_rows
from .framework.stretches import first_entry
from .framework.tensor_type import TensorType, check_integers, check_same_batch

PURPOSE = Purpose.REDUCING


class Grouping(NamedTuple):
    how: GroupReduction
    fill: Tensor | None


def _rule(
    how: GroupReduction, x: TensorType, ids: TensorType, *, count: int | None, fill: Scalar | None
) -> Inferred[Grouping]:
    check_integers(ids, "ids")
    if ids.ndim not in (1, 2) or 0 < x.ndim < ids.ndim:
        raise invalid_input("<ids> must cover the first axis of <x> or its first two")
    if x.ndim and ids.ndim == 2:
        check_steps(x, ids, "ids")
    elif x.ndim:
        check_same_batch(x, ids, "ids")
        x = x.as_tensor("x", "for ids of rank 1")
    dtype, element = group_dtype(x.dtype, how), x.shape[ids.ndim :]
    grouping = Grouping(how, None if fill is None else scalar_as(dtype, fill, "fill"))
    cost = x.nbytes + ROW_COST * ids.size
    if count is not None:
        out = TensorType(dtype, (*ids.shape[:-1], count, *element))
        return Inferred(out, cost + out.nbytes, scratch=0, details=grouping)
    if ids.ndim == 2:
        out = TensorType.sequences(dtype, ids.batch, MOST_ROWS, element)
    else:
        out = TensorType(dtype, (MOST_ROWS, *element), is_bound=True)
    return Inferred(out, cost, scratch=0, output_bytes=0, details=grouping)


def _reduce(ctx: ExecContext, grouping: Grouping, x: Value, ids: Value, count: int | None) -> Value:
    how, fill = grouping
    numbers, greatest = _checked_ids(ctx, ids, count)
    if not x.ndim:
        rows = np.broadcast_to(entries(x), (numbers.size,))
    else:
        rows = as_tensor(x) if ids.ndim == 1 else as_ragged(ctx, x).values
    if ids.ndim == 1:
        total = greatest + 1 if count is None else count
        out, empty = reduce_groups(ctx, rows, numbers, total, how, fill)
        if empty is not None:
            raise invalid_input(f"no entry of <ids> is {empty}, so that group is empty; give fill")
        return out

    # The groups of all sequences are numbered in one run.
    steps = ids.offsets if isinstance(ids, Ragged) else even_offsets(ctx, *ids.shape)
    numbers = contiguous(ctx, numbers, INT64).reshape(-1)
    if count is None:
        offsets = _own_groups(ctx, numbers, steps, greatest)
    else:
        check_rows(len(ids) * count, "ids")
        offsets = even_offsets(ctx, len(ids), count)
    overall = repeated(ctx, offsets[:-1], steps)
    apply_into(ctx, np.add, (overall, numbers), overall)
    out, empty = reduce_groups(ctx, rows, overall, offsets.item(-1), how, fill)
    if empty is not None:
        row = int(offsets.searchsorted(empty, "right")) - 1
        raise invalid_input(
            f"no entry in row {row} of <ids> is {empty - offsets[row]}, so that group is empty; "
            "give fill"
        )
    if count is None:
        return Ragged._trusted(out, offsets)
    return out.reshape(len(ids), count, *out.shape[1:])


def _checked_ids(ctx: ExecContext, ids: Value, count: int | None) -> tuple[Tensor, int]:
    numbers, greatest = natural_numbers(ctx, ids, "ids", "index_out_of_range")
    if count is not None and greatest >= count:
        at = first_entry(ctx, numbers, lambda part: part == greatest)
        detail = f"{greatest} {locate(ids, at)} <ids> is not below count={count}"
        raise error("index_out_of_range", detail)
    check_rows(greatest + 1, "ids")
    return numbers, greatest


def _own_groups(ctx: ExecContext, ids: Tensor, steps: Tensor, greatest: int) -> Tensor:
    """Gives the offsets of the groups, where each sequence has up to its own greatest id."""
    lasts, _ = extremes(ctx, Segments(ids[:, None], steps), True, wants_places=False)
    fill_empty_rows(ctx, lasts, steps, np.array(-1, INT64))
    counts = lasts.reshape(-1)
    apply_into(ctx, np.add, (counts, np.array(1, INT64)), counts)
    check_total(ctx, counts, greatest + 1, "ids")
    return running_offsets(ctx, counts)


_DOC = """{summary}

Row i of `x` goes to group `ids[i]`, in any order. To group by text or by sparse numbers,
use the `inverse` of `unique`.
{detail}

Args:
    x: (N, *E), which gives (count, *E). One number stands for every row.
    ids: (N,), each from 0 and below `count`. Or (B, T) or ragged, as the first two axes
        of `x` are; each sequence then has groups of its own, which gives (B, count, *E).
    count: How many groups there are. Null is the greatest id plus 1. With sequences,
        that is each one's own, and the result is ragged.
    fill: The result for an empty group. Null refuses one.
"""


def _declare(how: GroupReduction, default: int | None, summary: str, detail: str) -> None:
    def function(
        ctx: ExecContext,
        grouping: Grouping,
        /,
        x: Value,
        ids: Value,
        *,
        count: Count | None = None,
        fill: Number | None = default,
    ) -> Value:
        return _reduce(ctx, grouping, x, ids, count)

    function.__doc__ = _DOC.format(summary=summary, detail=detail)
    example = Example({"x": [1, 2, 4, 8], "ids": [1, 0, 1, 0]})
    rule, name = partial(_rule, how), f"segment_{how}"
    op(example, rule, name=name, integer_inputs=("ids",), ragged_from_dense=True)(function)


_DTYPES_OF = "Dtypes are those of `{}`, and floats are added in float64."
_declare("sum", 0, "Add up the rows of each group.", _DTYPES_OF.format("sum"))
_declare("mean", 0, "The mean of the rows of each group.", _DTYPES_OF.format("mean"))
_declare("max", None, "The greatest entries of each group.", "NaN wins.")
_declare("min", None, "The least entries of each group.", "NaN wins.")
