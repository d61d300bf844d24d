"""NumPy's broadcasting, extended to the ragged axis, which matches equal lengths or size 1."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tensorwire._core.dtypes import Shape, Tensor
from tensorwire._core.errors import invalid_input
from tensorwire._core.values import Value

from ...kernels.drivers import take
from ...kernels.formula import PerSequence
from ...kernels.layout import even_offsets, repeated
from ...resources.context import ExecContext
from .operands import as_ragged, as_tensor, entries
from .tensor_type import RaggedAxis, TensorType, check_same_batch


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

    def rows(self, ctx: ExecContext, operand: Value, offsets: Tensor) -> Tensor:
        if self.padded_shape is None:
            return entries(operand)
        tensor = entries(operand).reshape(self.padded_shape)
        batch, steps = self.padded_shape[:2]
        if steps == 1 and batch == 1:
            return tensor[:, 0]
        if steps == 1:
            return take(ctx, tensor[:, 0], repeated(ctx, even_offsets(ctx, batch, 1)[:-1], offsets))
        if batch == 1:
            tensor = np.broadcast_to(tensor, (len(offsets) - 1, *tensor.shape[1:]))
        return as_ragged(ctx, tensor).values


def beside(lead: TensorType, other: TensorType) -> Beside | None:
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
    """How operands become tensors, of these shapes, that broadcast as they should."""

    shapes: list[Shape]
    # The result's ragged axis, and how each operand follows it.
    ragged: RaggedAxis | None = None
    following: Sequence[Beside] = ()

    def tensors(self, ctx: ExecContext, *operands: Value) -> list[Tensor]:
        if self.ragged is None:
            return list(map(as_tensor, operands))
        offsets, pairs = self.ragged.offsets, zip(self.following, operands, strict=True)
        assert offsets is not None
        return [follows.rows(ctx, operand, offsets) for follows, operand in pairs]

    def for_formula(self, ctx: ExecContext, position: int, operand: Value) -> Tensor | PerSequence:
        """One of `tensors`, except that a row for each sequence is not repeated."""
        if self.ragged is None:
            return as_tensor(operand)
        offsets, follows = self.ragged.offsets, self.following[position]
        assert offsets is not None
        if (padded := follows.padded_shape) and padded[0] != 1 and padded[1] == 1:
            return PerSequence(entries(operand).reshape(padded)[:, 0], offsets)
        return follows.rows(ctx, operand, offsets)


def aligned(operands: Mapping[str, TensorType]) -> Alignment:
    """The result is ragged if there is a ragged operand that all the others can follow."""
    for lead in operands.values():
        if lead.ragged:
            following = [each for other in operands.values() if (each := beside(lead, other))]
            if len(following) == len(operands):
                return Alignment([each.shape for each in following], lead.ragged, following)
    for name, lead in operands.items():
        if not _is_even(lead):
            misfit = next(
                other for other, tensor_type in operands.items() if not beside(lead, tensor_type)
            )
            x, y = (each for each in operands if each in (name, misfit))
            reason = _mismatch(operands[x], operands[y])
            raise invalid_input(f"<{x}> and <{y}> do not broadcast: {reason}")
    return Alignment(
        [tensor_type.as_tensor(name).flat_shape for name, tensor_type in operands.items()]
    )


def check_steps(x: TensorType, other: TensorType, name: str) -> None:
    """Refuses an input of rank 2 unless it has the first two axes of x, with no broadcasting."""
    check_same_batch(x, other, name)
    if x.ragged and other.ragged:
        fits = x.ragged.matches(other.ragged)
    elif axis := x.ragged or other.ragged:
        fits = axis.all_have_length(x.shape[1] if other.ragged else other.shape[1])
    else:
        fits = x.shape[1] == other.shape[1]
    if not fits:
        raise invalid_input(f"<{name}> needs an entry for each step of <x>, row by row")


def _is_even(x: TensorType) -> bool:
    return x.ragged is None or x.ragged.common_length is not None


def _mismatch(x: TensorType, y: TensorType) -> str:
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
