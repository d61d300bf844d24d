from math import prod

from tensorwire._core.ragged import Ragged
from tensorwire._core.values import Value

from ..kernels.drivers import pick
from ..kernels.layout import Segments, even_offsets
from ..resources.work import Work
from ._declaration import Example, op
from ._indices import Mode, row_positions
from ._operands import as_ragged, check_same_batch, row_lengths


@op(Example({"x": [[1, 2], [3, 4], [5, 6]], "indices": [0, 1, 0]}), cuda="kernel")
def batch_take(work: Work, x: Value, indices: Value) -> Value:
    """Take from each row its own positions: `out[i] = x[i][indices[i]]`.

    The result is ragged if `indices` is.

    Args:
        x: B rows, ragged or of rank 2 or more.
        indices: (B,), (B, K) or ragged. A negative one counts from the end of its row.
    """
    return from_each_row(work, x, indices, "raise")


def from_each_row(work: Work, x: Value, indices: Value, mode: Mode) -> Value:
    rows = as_ragged(work, x, "x")
    check_same_batch(x, indices, "indices")
    places = row_positions(work, indices, row_lengths(x), mode)
    if isinstance(indices, Ragged):
        slots = indices.offsets * prod(places.shape[1:])
    else:
        slots = even_offsets(work, len(x), prod(places.shape[1:]))
    element = rows.values.shape[1:]
    segments = Segments(rows.values.reshape(len(rows.values), prod(element)), rows.offsets)
    out = pick(work, segments, places.reshape(-1, 1), slots).reshape(*places.shape, *element)
    return Ragged._trusted(out, indices.offsets) if isinstance(indices, Ragged) else out
