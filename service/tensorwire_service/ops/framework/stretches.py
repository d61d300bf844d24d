"""NumPy checks over arrays that may hold gigabytes, which must stop when the time is up."""

from collections.abc import Callable

from tensorwire._core.dtypes import Tensor

from ...kernels.layout import stretches
from ...resources.context import ExecContext

# Of an entry: a few of NumPy's passes over it, within the cache.
_CHECK_COST = 16


def first_where(ctx: ExecContext, count: int, mask_at: Callable[[slice], Tensor]) -> int | None:
    """The first of `count` positions at which the mask is true. It is made a stretch at a time."""
    ctx.time_slice.spend(count * _CHECK_COST)
    for part in stretches(ctx, count):
        mask = mask_at(part)
        if mask[at := int(mask.argmax())]:
            return int(part.start) + at
    return None


def first_entry(ctx: ExecContext, x: Tensor, test: Callable[[Tensor], Tensor]) -> int:
    """The number of the first entry that passes a test, when one is known to."""
    at = first_where(ctx, x.size, lambda part: test(x.flat[part]))
    assert at is not None
    return at
