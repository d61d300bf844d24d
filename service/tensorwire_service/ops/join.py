"""stack and concat."""

from itertools import accumulate

import numpy as np

from tensorwire._dtypes import Tensor, promote
from tensorwire._errors import invalid_input

from ..kernels.cpu.elementwise import contiguous, copy_into
from ..work import Work
from ._axis import checked_axis
from ._declaration import Example, op


@op(Example({"a": [1, 2], "b": [3, 4]}))
def stack(work: Work, xs: list[Tensor], *, axis: int = 0) -> Tensor:
    """Join tensors of one shape along a new axis, as `np.stack`.

    Args:
        xs: One or more tensors. Their dtypes are promoted to a common one.
        axis: Where the new axis stands in the result.
    """
    at = checked_axis(axis, xs[0].ndim + 1, "xs[0]")
    for position, x in enumerate(xs):
        if x.shape != xs[0].shape:
            raise invalid_input(f"<xs[{position}]> must have the shape of <xs[0]>")
    return _joined(work, [np.expand_dims(x, at) for x in xs], at)


@op(Example({"a": [1, 2], "b": [3]}))
def concat(work: Work, xs: list[Tensor], *, axis: int | None = 0) -> Tensor:
    """Join tensors along an axis that they have, as `np.concatenate`.

    Args:
        xs: One or more tensors. Their dtypes are promoted to a common one.
        axis: The only axis on which their sizes may differ. Null flattens them first.
    """
    if axis is None:
        return _joined(work, [contiguous(work, x).ravel() for x in xs], 0)
    first = xs[0].shape
    at = checked_axis(axis, len(first), "xs[0]")
    for position, x in enumerate(xs):
        if x.ndim != len(first) or (*x.shape[:at], first[at], *x.shape[at + 1 :]) != first:
            raise invalid_input(f"<xs[{position}]> may differ from <xs[0]> only on axis {at}")
    return _joined(work, xs, at)


def _joined(work: Work, xs: list[Tensor], axis: int) -> Tensor:
    bounds = list(accumulate((x.shape[axis] for x in xs), initial=0))
    shape = (*xs[0].shape[:axis], bounds[-1], *xs[0].shape[axis + 1 :])
    out = work.empty(shape, promote(x.dtype for x in xs))
    before = (slice(None),) * axis

    def task(start: int, stop: int) -> None:
        for i in range(start, stop):
            copy_into(work, out[(*before, slice(bounds[i], bounds[i + 1]))], xs[i])

    work.split(task, len(xs), 2 * out.nbytes)
    return out
