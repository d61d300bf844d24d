"""sum and mean."""

from tensorwire._core.values import Value

from ..kernels.drivers import sums
from ..resources.work import Work
from ._attributes import Number
from ._axis import Along
from ._declaration import Example, op

_EXAMPLE = Example({"x": [[1, 2], [], [4]]}, {"axis": 1})


@op(_EXAMPLE, name="sum", cuda="kernel")
def sum_(work: Work, x: Value, *, axis: int | None = None, keepdims: bool = False) -> Value:
    """Add up the entries; 0 where there are none.

    Floats keep their dtype, but are added in float64. Integers give int64, or uint64 if
    unsigned, and wrap around as in NumPy.

    Args:
        x: The value. Reducing the ragged axis gives a tensor.
        axis: The axis to reduce. Null reduces all.
        keepdims: Keep the reduced axis, with size 1.
    """
    along = Along(work, x, axis)
    return along.reduced(sums(work, along.segments(), mean=False), keepdims)


@op(_EXAMPLE, cuda="kernel")
def mean(
    work: Work,
    x: Value,
    *,
    axis: int | None = None,
    keepdims: bool = False,
    fill: Number | None = 0,
) -> Value:
    """The mean of the entries. Floats keep their dtype; integers give float64.

    Args:
        x: The value. Reducing the ragged axis gives a tensor.
        axis: The axis to reduce. Null reduces all.
        keepdims: Keep the reduced axis, with size 1.
        fill: The result for an empty sequence or axis. Null refuses one.
    """
    along = Along(work, x, axis)
    rows = sums(work, along.segments(), mean=True)
    along.fill_empty(rows, fill)
    return along.reduced(rows, keepdims)
