"""nonzero and argwhere."""

import numpy as np

from tensorwire._core.dtypes import BOOL, INT64, Shape, Tensor
from tensorwire._core.errors import invalid_input
from tensorwire._core.ragged import Ragged
from tensorwire._core.values import Value

from ..kernels.drivers import apply_into, contiguous, evaluate, true_places
from ..kernels.formula import one_cast
from ..kernels.layout import even_offsets, repeated, stretches, tabulated
from ..resources.context import ExecContext
from ..resources.tuning import TUNING
from .framework.declaration import Example, op
from .framework.inference import Inferred
from .framework.operands import entries
from .framework.purposes import Purpose
from .framework.tensor_type import TensorType

PURPOSE = Purpose.INDEXING

# Testing an entry, counting it, and then looking for it.
_ENTRY_COST = 4
# A position, its quotient and their product.
_UNRAVEL_BYTES = 3 * INT64.itemsize


def _finding(x: TensorType, out: TensorType) -> Inferred[None]:
    return Inferred(out, cost=x.nbytes + _ENTRY_COST * x.size, scratch=0, output_bytes=0)


def _nonzero_rule(x: TensorType) -> Inferred[None]:
    if x.ndim == 1:
        return _finding(x, TensorType(INT64, x.flat_shape, is_bound=True))
    if x.ndim != 2:
        raise invalid_input("<x> needs rank 1 or 2; argwhere takes any rank")
    return _finding(x, TensorType.sequences(INT64, x.batch, x.size))


@op(Example({"x": [[0, 7, 8], [0], [9, 0]]}), _nonzero_rule, ragged_from_dense=True)
def nonzero(ctx: ExecContext, x: Value) -> Value:
    """The int64 positions of the entries that are true, or not zero. NaN is not zero.

    Args:
        x: Of rank 1. Or (B, T) or ragged, which gives the positions within each row, as ragged.
    """
    places = _flat_places(ctx, x)
    if x.ndim == 1:
        return places
    bounds = x.offsets if isinstance(x, Ragged) else even_offsets(ctx, *x.shape)
    offsets = tabulated(ctx, len(bounds), lambda part: places.searchsorted(bounds[part]))
    apply_into(ctx, np.subtract, (places, repeated(ctx, bounds[:-1], offsets)), places)
    return Ragged._trusted(places, offsets)


def _argwhere_rule(x: TensorType) -> Inferred[None]:
    return _finding(x, TensorType(INT64, (x.size, x.ndim), is_bound=True))


@op(Example({"x": [[0, 7, 8], [9, 0, 0]]}), _argwhere_rule)
def argwhere(ctx: ExecContext, x: Value) -> Tensor:
    """The coordinates of the entries that are true, or not zero, as int64 (count, rank).

    Args:
        x: The value. For a ragged one, the first two coordinates are the row and the step.
    """
    places = _flat_places(ctx, x)
    if x.ndim == 1:
        return places[:, None]
    out = ctx.budget.empty((len(places), x.ndim), INT64)
    ctx.budget.reserve(_UNRAVEL_BYTES * min(len(places), ctx.pool.threads * TUNING.stretch))
    shape = entries(x).shape

    def task(start: int, stop: int) -> None:
        for part in stretches(ctx, stop, start):
            _unravel(places[part], shape, out[part, x.ndim - len(shape) :])
            if isinstance(x, Ragged):
                out[part, 0] = rows = x.offsets[1:].searchsorted(out[part, 1], "right")
                out[part, 1] -= x.offsets[rows]

    ctx.split(task, len(out) if x.ndim else 0, _UNRAVEL_BYTES * out.size)
    return out


def _flat_places(ctx: ExecContext, x: Value) -> Tensor:
    mask = entries(x)
    if mask.dtype != BOOL:
        mask = evaluate(ctx, one_cast(mask.dtype, BOOL), [mask], mask.shape, BOOL)
    return true_places(ctx, contiguous(ctx, mask).reshape(-1))


def _unravel(places: Tensor, shape: Shape, out: Tensor) -> None:
    """NumPy divides by one number in vectors, which `np.unravel_index` and `divmod` do not."""
    for axis in range(len(shape) - 1, 0, -1):
        quotients = places // shape[axis]
        np.subtract(places, quotients * shape[axis], out=out[:, axis])
        places = quotients
    out[:, 0] = places
