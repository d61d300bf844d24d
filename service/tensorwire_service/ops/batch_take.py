from math import prod

from tensorwire._core.ragged import Ragged
from tensorwire._core.values import Value

from ..kernels.drivers import pick, pick_from_rows
from ..kernels.layout import Segments, even_offsets
from ..resources.context import ExecContext
from .framework.declaration import Example, op
from .framework.indices import Mode, row_positions
from .framework.inference import Inferred, copying
from .framework.operands import as_ragged, row_lengths
from .framework.purposes import Purpose
from .framework.tensor_type import TensorType, check_integers, check_same_batch
from .framework.text import moved

PURPOSE = Purpose.INDEXING


def batch_take_rule(x: TensorType, indices: TensorType) -> Inferred[None]:
    element = x.as_ragged("x").flat_shape[1:]
    check_same_batch(x, indices, "indices")
    check_integers(indices, "indices")
    return copying(
        TensorType(x.dtype, (*indices.flat_shape, *element), indices.ragged), indices.size
    )


@op(
    Example({"x": [[1, 2], [3, 4], [5, 6]], "indices": [0, 1, 0]}),
    batch_take_rule,
    integer_inputs=("indices",),
    cuda="kernel",
    text=moved("x"),
)
def batch_take(ctx: ExecContext, x: Value, indices: Value) -> Value:
    """Take from each row its own positions: `out[i] = x[i][indices[i]]`.

    The result is ragged if `indices` is.

    Args:
        x: B rows, ragged or of rank 2 or more.
        indices: (B,), (B, K) or ragged. A negative one counts from the end of its row.
    """
    return from_each_row(ctx, x, indices, "raise")


def from_each_row(ctx: ExecContext, x: Value, indices: Value, mode: Mode) -> Value:
    if mode == "raise" and (picked := pick_from_rows(ctx, x, indices)) is not None:
        return picked
    rows = as_ragged(ctx, x)
    places = row_positions(ctx, indices, row_lengths(ctx, x), mode)
    if isinstance(indices, Ragged):
        slots = indices.offsets * prod(places.shape[1:])
    else:
        slots = even_offsets(ctx, len(x), prod(places.shape[1:]))
    element = rows.values.shape[1:]
    segments = Segments(rows.values.reshape(len(rows.values), prod(element)), rows.offsets)
    out = pick(ctx, segments, places.reshape(-1, 1), slots).reshape(*places.shape, *element)
    return Ragged._trusted(out, indices.offsets) if isinstance(indices, Ragged) else out
