"""NumPy checks over arrays that may hold gigabytes, which must stop when the time is up."""

from collections.abc import Callable

from tensorwire._core.dtypes import Tensor

from ...kernels.layout import stretches
from ...resources.context import Work

# Of an entry: a few of NumPy's passes over it, within the cache.
_CHECK_COST = 16


def first_where(work: Work, count: int, mask_at: Callable[[slice], Tensor]) -> int | None:
    """The first of `count` positions at which the mask is true. It is made a stretch at a time."""
    work.lane.spend(count * _CHECK_COST)
    for part in stretches(work, count):
        mask = mask_at(part)
        if mask[at := int(mask.argmax())]:
            return int(part.start) + at
    return None


def first_entry(work: Work, x: Tensor, test: Callable[[Tensor], Tensor]) -> int:
    """The number of the first entry that passes a test, when one is known to."""
    at = first_where(work, x.size, lambda part: test(x.flat[part]))
    assert at is not None
    return at
