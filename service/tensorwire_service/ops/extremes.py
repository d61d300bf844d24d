"""argmax, argmin, argmax_channel, max and min."""

from typing import cast

from tensorwire._core.dtypes import Tensor
from tensorwire._core.errors import invalid_input
from tensorwire._core.numbers import Scalar
from tensorwire._core.values import Value

from ..kernels.drivers import extremes
from ..resources.work import Work
from ._attributes import Number
from ._axis import Along
from ._declaration import Example, op

_SCORES = {"x": [[0.1, 0.7, 0.2], [0.5, 0.3, 0.5]]}
_SEQUENCES = {"x": [[-3, -1], [], [4]]}


@op(Example(_SCORES, {"axis": 1}), cuda="kernel")
def argmax(
    work: Work,
    x: Value,
    *,
    axis: int | None = None,
    keepdims: bool = False,
    fill: Number | None = None,
) -> Value:
    """The int64 position of the first greatest entry, or of the first NaN.

    Args:
        x: The value. Reducing the ragged axis gives a tensor.
        axis: The axis to reduce. Null gives the position among all entries.
        keepdims: Keep the reduced axis, with size 1.
        fill: The result for an empty sequence or axis, which is refused without it.
    """
    return _extreme(work, x, axis, keepdims, fill, largest=True, position=True)


@op(Example(_SCORES, {"axis": 1}), cuda="kernel")
def argmin(
    work: Work,
    x: Value,
    *,
    axis: int | None = None,
    keepdims: bool = False,
    fill: Number | None = None,
) -> Value:
    """The int64 position of the first least entry, or of the first NaN.

    Args:
        x: The value. Reducing the ragged axis gives a tensor.
        axis: The axis to reduce. Null gives the position among all entries.
        keepdims: Keep the reduced axis, with size 1.
        fill: The result for an empty sequence or axis, which is refused without it.
    """
    return _extreme(work, x, axis, keepdims, fill, largest=False, position=True)


@op(Example(_SCORES), cuda="kernel")
def argmax_channel(work: Work, x: Tensor) -> Tensor:
    """`argmax` over axis 1.

    Args:
        x: A tensor of rank 2 or more.
    """
    if x.ndim < 2 or not x.shape[1]:
        raise invalid_input("<x> needs rank 2 or more, and at least one channel on axis 1")
    return cast(Tensor, argmax(work, x, axis=1))


@op(Example(_SEQUENCES, {"axis": 1, "fill": 0}), name="max", cuda="kernel")
def max_(
    work: Work,
    x: Value,
    *,
    axis: int | None = None,
    keepdims: bool = False,
    fill: Number | None = None,
) -> Value:
    """The greatest entry, or NaN if there is one.

    Args:
        x: The value. Reducing the ragged axis gives a tensor.
        axis: The axis to reduce. Null reduces all.
        keepdims: Keep the reduced axis, with size 1.
        fill: The result for an empty sequence or axis, which is refused without it.
    """
    return _extreme(work, x, axis, keepdims, fill, largest=True, position=False)


@op(Example(_SEQUENCES, {"axis": 1, "fill": 0}), name="min", cuda="kernel")
def min_(
    work: Work,
    x: Value,
    *,
    axis: int | None = None,
    keepdims: bool = False,
    fill: Number | None = None,
) -> Value:
    """The least entry, or NaN if there is one.

    Args:
        x: The value. Reducing the ragged axis gives a tensor.
        axis: The axis to reduce. Null reduces all.
        keepdims: Keep the reduced axis, with size 1.
        fill: The result for an empty sequence or axis, which is refused without it.
    """
    return _extreme(work, x, axis, keepdims, fill, largest=False, position=False)


def _extreme(
    work: Work,
    x: Value,
    axis: int | None,
    keepdims: bool,
    fill: Scalar | None,
    *,
    largest: bool,
    position: bool,
) -> Value:
    along = Along(work, x, axis)
    values, places = extremes(work, along.segments(), largest)
    rows = places if position else values
    along.fill_empty(rows, fill)
    return along.reduced(rows, keepdims)
