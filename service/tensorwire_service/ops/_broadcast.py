"""NumPy's broadcasting, extended to the ragged axis, which matches equal lengths or size 1."""

from typing import NamedTuple

import numpy as np

from tensorwire._core.dtypes import Shape, Tensor
from tensorwire._core.errors import invalid_input
from tensorwire._core.values import Value

from ..kernels.drivers import take
from ..kernels.layout import even_offsets, repeated
from ..resources.work import Work
from ._operands import as_ragged, as_tensor, entries
from ._specs import RaggedAxis, Spec


def broadcast_shape(first: Shape, second: Shape, names: tuple[str, str]) -> Shape:
    if first == second:
        return first
    rank = max(len(first), len(second))
    pairs = list(zip(*((1,) * (rank - len(s)) + s for s in (first, second)), strict=True))
    for a, b in pairs:
        if a != b and 1 not in (a, b):
            raise invalid_input(f"<{names[0]}> and <{names[1]}> do not broadcast: {a} against {b}")
    return tuple(b if a == 1 else a for a, b in pairs)


class Beside(NamedTuple):
    """How an operand gets a row for each step of a ragged value, or one row for all."""

    shape: Shape
    # The operand as a (batch, steps, ...) tensor; None if it is ragged in the same way.
    padded_shape: Shape | None

    def rows(self, work: Work, operand: Value, offsets: Tensor) -> Tensor:
        if self.padded_shape is None:
            return entries(operand)
        tensor = entries(operand).reshape(self.padded_shape)
        batch, steps = self.padded_shape[:2]
        if steps == 1 and batch == 1:
            return tensor[:, 0]
        if steps == 1:
            return take(
                work, tensor[:, 0], repeated(work, even_offsets(work, batch, 1)[:-1], offsets)
            )
        return as_ragged(
            work, np.broadcast_to(tensor, (len(offsets) - 1, *tensor.shape[1:]))
        ).values


def beside(lead: Spec, other: Spec) -> Beside | None:
    """None if `lead` is not ragged, or `other` cannot follow its sequences."""
    axis = lead.ragged
    if axis is None or other.ndim > lead.ndim:
        return None
    if other.ragged and other.ndim == lead.ndim and axis.matches(other.ragged):
        return Beside(other.flat_shape, None)
    if not _is_even(other):
        return None
    padded = (1,) * (lead.ndim - other.ndim) + other.as_tensor("").flat_shape
    batch, steps = padded[:2]
    if batch not in (1, axis.count) or not (steps == 1 or axis.all_have_length(steps)):
        return None
    rows = axis.count * steps if steps != 1 else 1 if batch == 1 else axis.total
    return Beside((rows, *padded[2:]), padded)


class Alignment(NamedTuple):
    """How two operands become tensors that broadcast as they should."""

    first_shape: Shape
    second_shape: Shape
    # The result's ragged axis, and how the operand that does not give it follows the other.
    ragged: RaggedAxis | None = None
    first_follows: Beside | None = None
    second_follows: Beside | None = None

    def tensors(self, work: Work, x: Value, y: Value) -> tuple[Tensor, Tensor]:
        if self.ragged is None:
            return as_tensor(x), as_tensor(y)
        offsets = self.ragged.offsets
        assert offsets is not None
        if self.first_follows:
            return self.first_follows.rows(work, x, offsets), entries(y)
        assert self.second_follows
        return entries(x), self.second_follows.rows(work, y, offsets)


def aligned(x: Spec, y: Spec, names: tuple[str, str]) -> Alignment:
    if follows := beside(x, y):
        axis, own, other = _over_steps(x, follows)
        return Alignment(own, other, axis, second_follows=follows)
    if follows := beside(y, x):
        axis, own, other = _over_steps(y, follows)
        return Alignment(other, own, axis, first_follows=follows)
    if not (_is_even(x) and _is_even(y)):
        raise invalid_input(f"<{names[0]}> and <{names[1]}> do not broadcast: {_mismatch(x, y)}")
    return Alignment(x.as_tensor(names[0]).flat_shape, y.as_tensor(names[1]).flat_shape)


def _over_steps(lead: Spec, follows: Beside) -> tuple[RaggedAxis | None, Shape, Shape]:
    """The result's ragged axis, and the flat shapes of the lead and of the other operand."""
    assert lead.ragged
    if lead.ragged.offsets is not None:
        return lead.ragged, lead.flat_shape, follows.shape
    # Its sequences may all turn out to have one step, and be stretched to the other's.
    most = max(lead.ragged.total, follows.shape[0])
    return RaggedAxis(lead.batch, most), (most, *lead.flat_shape[1:]), (most, *follows.shape[1:])


def _is_even(x: Spec) -> bool:
    return x.ragged is None or x.ragged.common_length is not None


def _mismatch(x: Spec, y: Spec) -> str:
    if not (x.ragged and y.ragged):
        return (
            "aligned from the right, the tensor needs the same batch or 1, and 1 on the ragged axis"
        )
    if x.ndim != y.ndim:
        return "ragged values need the same rank; add axes with expand_dims"
    if x.batch != y.batch:
        return f"{x.batch} sequences against {y.batch}"
    row = x.ragged.first_difference(y.ragged)
    assert row is not None
    return f"row {row} has length {x.ragged.length_of(row)} against {y.ragged.length_of(row)}"
