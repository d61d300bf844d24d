"""NumPy's broadcasting, extended to the ragged axis, which matches equal lengths or size 1."""

import numpy as np

from tensorwire._core.dtypes import Shape, Tensor
from tensorwire._core.errors import invalid_input
from tensorwire._core.ragged import Ragged
from tensorwire._core.values import Value, as_uniform

from ..kernels.drivers import take
from ..kernels.layout import repeated
from ..resources.work import Work
from ._operands import as_ragged


def broadcast_shape(first: Shape, second: Shape, names: tuple[str, str]) -> Shape:
    rank = max(len(first), len(second))
    pairs = list(zip(*((1,) * (rank - len(s)) + s for s in (first, second)), strict=True))
    for a, b in pairs:
        if a != b and 1 not in (a, b):
            raise invalid_input(f"<{names[0]}> and <{names[1]}> do not broadcast: {a} against {b}")
    return tuple(b if a == 1 else a for a, b in pairs)


def lined_up(
    work: Work, x: Value, y: Value, names: tuple[str, str]
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Two tensors that broadcast as x and y should, and the result's offsets if it is ragged."""
    if isinstance(x, Ragged) and (beside := rows_beside(work, x, y)) is not None:
        return x.values, beside, x.offsets
    if isinstance(y, Ragged) and (beside := rows_beside(work, y, x)) is not None:
        return beside, y.values, y.offsets
    first, second = (as_uniform(each) if isinstance(each, Ragged) else each for each in (x, y))
    if first is None or second is None:
        raise invalid_input(f"<{names[0]}> and <{names[1]}> do not broadcast: {_mismatch(x, y)}")
    return first, second, None


def rows_beside(work: Work, lead: Ragged, other: Value) -> Tensor | None:
    """`other` with one row for each of lead's values, or one for all; None if it cannot be."""
    if isinstance(other, Ragged):
        if other.ndim == lead.ndim and np.array_equal(other.offsets, lead.offsets):
            return other.values
        uniform = as_uniform(other)
        return None if uniform is None else rows_beside(work, lead, uniform)
    if other.ndim > lead.ndim:
        return None
    other = other.reshape((1,) * (lead.ndim - other.ndim) + other.shape)
    batch, steps = other.shape[:2]
    if batch not in (1, len(lead)):
        return None
    if steps == 1 and batch == 1:
        return other[:, 0]
    if steps == 1:
        return take(work, other[:, 0], repeated(work, np.arange(batch), lead.offsets))
    if (lead.lengths != steps).any():
        return None
    return as_ragged(work, np.broadcast_to(other, (len(lead), *other.shape[1:])), "y").values


def _mismatch(x: Value, y: Value) -> str:
    if not (isinstance(x, Ragged) and isinstance(y, Ragged)):
        return (
            "aligned from the right, the tensor needs the same batch or 1, and 1 on the ragged axis"
        )
    if x.ndim != y.ndim:
        return "ragged values need the same rank; add axes with expand_dims"
    if len(x) != len(y):
        return f"{len(x)} sequences against {len(y)}"
    row = int(np.argmax(x.lengths != y.lengths))
    return f"row {row} has length {x.lengths[row]} against {y.lengths[row]}"
