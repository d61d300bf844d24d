from math import prod
from typing import Literal

import numpy as np

from tensorwire._core.dtypes import BOOL, INT64, Tensor
from tensorwire._core.errors import invalid_input
from tensorwire._core.ragged import Ragged
from tensorwire._core.values import Value

from ..kernels.drivers import bisection_cost, canonical_bools, contiguous, insertion_places
from ..kernels.layout import even_offsets, tabulated
from ..resources.context import ExecContext
from .framework.declaration import Example, op
from .framework.inference import Inferred
from .framework.operands import entries, map_entries
from .framework.purposes import Purpose
from .framework.tensor_type import TensorType

PURPOSE = Purpose.RANKING


def _rule(x: TensorType, values: TensorType) -> Inferred[None]:
    if x.ndim not in (1, 2):
        raise invalid_input("<x> must be one sorted row, of rank 1, or a batch of them, of rank 2")
    if x.ndim == 2 and (values.ndim == 0 or values.batch != x.batch):
        raise invalid_input(f"<values> needs a row for each of the {x.batch} of <x>")
    length = x.size if x.ndim == 1 else x.size // (x.batch or 1)
    return Inferred(values.with_dtype(INT64), cost=bisection_cost(length, values.size), scratch=0)


@op(Example({"x": [10, 20, 20, 30], "values": [[5, 20], [35]]}), _rule)
def searchsorted(
    ctx: ExecContext, x: Value, values: Value, *, side: Literal["left", "right"] = "left"
) -> Value:
    """The int64 position in a sorted `x` at which each value would keep it sorted.

    Numbers are compared exactly, whatever their dtypes. As in NumPy, the order of `x` is not
    checked.

    Args:
        x: Of rank 1, and rising, with NaN last, as `sort` leaves it. Or (B, T) or ragged, and
            then row i of `values` is sought in row i.
        values: In any shape, or ragged. The result has that shape.
        side: Whether a value goes before the entries that equal it, or after them.
    """
    flat, sought = (contiguous(ctx, entries(each)).reshape(-1) for each in (x, values))
    if flat.dtype == BOOL:
        flat = canonical_bools(ctx, flat)
    if x.ndim == 1:
        offsets, slots = np.array([0, len(flat)], INT64), np.array([0, len(sought)], INT64)
    else:
        offsets, slots = _row_offsets(ctx, x), _row_offsets(ctx, values)
    places = insertion_places(ctx, flat, offsets, sought, slots, side == "right")
    return map_entries(values, lambda each: places.reshape(each.shape))


def _row_offsets(ctx: ExecContext, x: Value) -> Tensor:
    """Gives where each row starts among the flat entries."""
    inner = prod(entries(x).shape[1:])
    if not isinstance(x, Ragged):
        return even_offsets(ctx, len(x), inner)
    return tabulated(ctx, len(x.offsets), lambda part: x.offsets[part] * inner)
