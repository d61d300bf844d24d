from tensorwire._core.dtypes import BOOL
from tensorwire._core.errors import invalid_input
from tensorwire._core.ragged import Ragged
from tensorwire._core.values import Value

from ..kernels.drivers import contiguous, on_host, take, take_runs, true_places
from ..kernels.layout import running_offsets, tabulated
from ..resources.context import ExecContext
from .framework.broadcast import check_steps
from .framework.declaration import Example, op
from .framework.inference import Inferred
from .framework.operands import as_ragged, entries
from .framework.purposes import Purpose
from .framework.tensor_type import TensorType, check_same_batch
from .framework.text import moved

PURPOSE = Purpose.INDEXING

# Counting one entry of the mask, and then looking for it.
_MASK_COST = 4


def compress_rule(x: TensorType, mask: TensorType, name: str = "mask") -> Inferred[None]:
    """`name` is what the caller calls the mask."""
    if mask.dtype != BOOL:
        raise invalid_input(f"<{name}> must be boolean; compare it first, or use gather")
    if mask.ndim not in (1, 2) or x.ndim < mask.ndim:
        raise invalid_input(f"<{name}> must cover the first axis of <x> or its first two")
    check_same_batch(x, mask, name)
    if mask.ndim == 2:
        check_steps(x, mask, name)
        x = x.as_ragged("x")
    if x.ragged:
        out = TensorType.sequences(x.dtype, x.batch, x.flat_shape[0], x.shape[2:])
        assert out.ragged
        out.ragged.may_be_fewer = mask.ndim == 1
    else:
        out = TensorType(x.dtype, x.flat_shape, is_bound=True)
    return Inferred(out, cost=_MASK_COST * mask.size, scratch=0, output_bytes=0)


@op(
    Example({"x": [[1, 2, 3], [4, 5, 6]], "mask": [[True, False, True], [False, True, False]]}),
    compress_rule,
    boolean_inputs=("mask",),
    ragged_from_dense=True,
    text=moved("x"),
)
def compress(ctx: ExecContext, x: Value, mask: Value) -> Value:
    """Keep the rows, or the steps, where a mask is true.

    Args:
        x: The value.
        mask: Booleans. One of rank 1 has an entry for each row, and keeps rows. One that is
            (B, T) or ragged has one for each step; it keeps steps, and the result is ragged.
    """
    kept = true_places(ctx, contiguous(ctx, on_host(entries(mask))).ravel())
    if mask.ndim == 2:
        steps = as_ragged(ctx, x)
        bounds = steps.offsets
        offsets = tabulated(ctx, len(bounds), lambda part: kept.searchsorted(bounds[part]))
        return Ragged._trusted(take(ctx, steps.values, kept), offsets)
    if not isinstance(x, Ragged):
        return take(ctx, x, kept)
    starts = take(ctx, x.offsets, kept)
    ends = x.offsets[1:]
    lengths = tabulated(ctx, len(kept), lambda part: ends[kept[part]] - starts[part])
    offsets = running_offsets(ctx, lengths)
    return Ragged._trusted(take_runs(ctx, x.values, starts, offsets), offsets)
