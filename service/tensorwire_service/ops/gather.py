from dataclasses import replace
from math import prod
from typing import Any, Literal, NamedTuple

import numpy as np

from tensorwire._core.dtypes import BOOL, Shape, Tensor
from tensorwire._core.errors import invalid_input
from tensorwire._core.ragged import Ragged
from tensorwire._core.values import Value

from ..kernels.drivers import contiguous, copied, on_host, take, take_runs
from ..kernels.layout import running_offsets, tabulated
from ..resources.context import ExecContext
from .batch_take import from_each_row
from .compress import compress, compress_rule
from .framework.axis import checked_axis
from .framework.declaration import Example, Role, op
from .framework.indices import Mode, positions
from .framework.inference import ROW_COST, Inferred, copying
from .framework.operands import as_tensor, entries
from .framework.purposes import Purpose
from .framework.tensor_type import TensorType, check_integers
from .framework.text import moved

PURPOSE = Purpose.INDEXING


class Gathering(NamedTuple):
    # Counted from the front; None if x is flattened first.
    axis: int | None
    # Whether the indices turned out to be a mask, so that this is `compress`.
    is_masking: bool = False


def _rule(x: TensorType, indices: TensorType, *, axis: int | None, mode: str) -> Inferred[Any]:
    if not _is_mask(indices, axis, mode):
        return gather_rule(x, indices, axis=axis)
    if _flattens(x, indices, mode):
        if x.shape[: indices.ndim] != indices.shape:
            raise invalid_input(
                "<indices> is a mask, so it needs the shape of the first axes of <x>"
            )
        x, indices = TensorType(x.dtype, _merged(x, indices)), indices.flattened()
    masking: Inferred[Any] = compress_rule(x, indices, "indices")
    return replace(masking, details=Gathering(0, is_masking=True))


def _is_mask(indices: TensorType | Value, axis: int | None, mode: str) -> bool:
    return mode in ("index", "numpy") and axis == 0 and indices.dtype == BOOL


def _flattens(x: TensorType | Value, mask: TensorType | Value, mode: str) -> bool:
    return mode == "numpy" and None not in (*x.shape, *mask.shape)


def _merged(x: TensorType | Value, mask: TensorType | Value) -> Shape:
    """The shape of `x`, with one axis for all that the mask covers."""
    shape: tuple[Any, ...] = x.shape
    return (prod(shape[: mask.ndim]), *shape[mask.ndim :])


def gather_rule(x: TensorType, indices: TensorType, *, axis: int | None) -> Inferred[Gathering]:
    if axis is None:
        x = x.flattened()
    at = checked_axis(axis or 0, x.ndim)
    gathering = Gathering(None if axis is None else at)
    if at:
        indices = indices.as_tensor("indices", f"for axis {at}")
    elif indices.ndim > 1:
        if x.ragged and x.ragged.common_length is None:
            raise invalid_input(
                "<x> is ragged and <indices> has rank 2 or more, so the result would have two "
                "ragged axes; take flatten(indices), which gives a sequence for each index, or "
                "pad x with unpack"
            )
        x = x.as_tensor("x")
    check_integers(indices, "indices")
    if at == 0 and x.ragged:
        return _sequences_rule(x, indices, gathering)
    if at == 1 and x.ragged:
        before, after, ragged = x.shape[:1], x.flat_shape[1:], None
    else:
        at -= x.ragged is not None
        before, after, ragged = (
            x.flat_shape[:at],
            x.flat_shape[at + 1 :],
            x.ragged or indices.ragged,
        )
    out = TensorType(x.dtype, (*before, *indices.flat_shape, *after), ragged)
    return copying(out, prod(before) * indices.size if out.size else 0, gathering)


def _sequences_rule(
    x: TensorType, indices: TensorType, gathering: Gathering
) -> Inferred[Gathering]:
    """Finding the longest sequence would read a whole table, so the bound is a loose one."""
    if indices.ndim:
        out = TensorType.sequences(
            x.dtype, indices.size, indices.size * x.flat_shape[0], x.shape[2:]
        )
    else:
        out = TensorType(x.dtype, x.flat_shape, is_bound=True)
    cost = indices.size * (ROW_COST + 2 * x.nbytes / (x.batch or 1))
    return Inferred(out, cost, scratch=0, output_bytes=0, details=gathering)


@op(
    Example({"x": [[1, 2], [3, 4], [5, 6]], "indices": [2, 0]}),
    _rule,
    aliases=["take"],
    role=Role.GATHER,
    integer_inputs=("indices",),
    cuda="kernel",
    text=moved("x"),
)
def gather(
    ctx: ExecContext,
    x: Value,
    indices: Value,
    *,
    axis: int | None = 0,
    mode: Literal[Mode, "index", "numpy"] = "raise",
) -> Value:
    """Take entries along an axis, as `np.take`.

    The axis is replaced by the shape of `indices`. On axis 0, ragged indices give a ragged
    result, and rank-1 indices into a ragged `x` give those sequences. On the ragged axis, the
    same positions are taken from every sequence.

    Args:
        x: The value to take from.
        indices: Integers, or floats that hold whole numbers.
        axis: The axis that the indices point along. Null flattens `x` first.
        mode: For an index outside the axis. `raise` counts a negative one from the end and
            refuses any other; `clip` takes the nearest end; `wrap` takes the remainder.
            `index` is a pipeline's `x[indices]`: as `raise`, but on axis 0 booleans are the
            mask of `compress`. `numpy` is the same under `@pipeline`, where a dense mask of any
            rank flattens the axes that it covers.
    """
    if _is_mask(indices, axis, mode):
        x, mask = on_host(x), on_host(indices)
        if _flattens(x, mask, mode):
            x = contiguous(ctx, as_tensor(x)).reshape(_merged(x, mask))
            mask = contiguous(ctx, as_tensor(mask)).ravel()
        return compress(ctx, x, mask)
    mode = out_of_range_mode(mode)
    if axis is None:
        x, axis = contiguous(ctx, entries(x)).ravel(), 0
    at = axis % x.ndim
    where = f"on axis {at} of <x>"
    if at == 0 and isinstance(x, Ragged) and indices.ndim < 2:
        return _sequences(ctx, x, positions(ctx, indices, len(x), where, mode))
    if at == 0:
        table = as_tensor(x)
        rows = take(ctx, table, positions(ctx, indices, len(table), where, mode))
        return Ragged._trusted(rows, indices.offsets) if isinstance(indices, Ragged) else rows
    wanted = as_tensor(indices)
    if not isinstance(x, Ragged):
        return take(ctx, x, positions(ctx, wanted, x.shape[at], where, mode), at)
    if at == 1:
        ctx.budget.reserve_tensor((len(x), *wanted.shape), wanted.dtype)
        return from_each_row(ctx, x, np.broadcast_to(wanted, (len(x), *wanted.shape)), mode)
    found = positions(ctx, wanted, x.values.shape[at - 1], where, mode)
    return Ragged._trusted(take(ctx, x.values, found, at - 1), x.offsets)


def out_of_range_mode(mode: Literal[Mode, "index", "numpy"]) -> Mode:
    return "raise" if mode == "index" or mode == "numpy" else mode


def _sequences(ctx: ExecContext, x: Ragged, rows: Tensor) -> Value:
    rows = on_host(rows)  # They decide the result's offsets.
    if rows.ndim == 0:
        return copied(ctx, x[int(rows)])
    starts, offsets = chosen_runs(ctx, x.offsets, rows)
    return Ragged._trusted(take_runs(ctx, x.values, starts, offsets), offsets)


def chosen_runs(ctx: ExecContext, bounds: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
    """Where these sequences start, and their offsets once they are put end to end."""
    starts = tabulated(ctx, len(rows), lambda part: bounds[rows[part]])
    lengths = tabulated(ctx, len(rows), lambda part: bounds[1:][rows[part]] - starts[part])
    return starts, running_offsets(ctx, lengths)
