"""NumPy checks over arrays that may hold gigabytes, which must stop when the time is up."""

from collections.abc import Callable

from tensorwire._core.dtypes import Tensor

from ...kernels.layout import stretches
from ...resources.context import ExecContext

# Checking an entry takes a few of NumPy's passes, within the cache.
_CHECK_COST = 16


def first_where(ctx: ExecContext, count: int, mask_at: Callable[[slice], Tensor]) -> int | None:
    """Give the first position at which the mask is true. The mask is built a stretch at a time."""
    ctx.time_slice.spend(count * _CHECK_COST)
    for part in stretches(ctx, count):
        mask = mask_at(part)
        if mask[at := int(mask.argmax())]:
            return int(part.start) + at
    return None


def first_entry(ctx: ExecContext, x: Tensor, test: Callable[[Tensor], Tensor]) -> int:
    """Give the flat position of the first entry that passes the test. One must pass."""
    at = first_where(ctx, x.size, lambda part: test(x.flat[part]))
    assert at is not None
    return at
