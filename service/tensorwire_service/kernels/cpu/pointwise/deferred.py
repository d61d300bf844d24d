"""A formula's result that is never built. A reduction computes it a tile at a time instead."""

from dataclasses import dataclass, replace
from math import prod
from typing import Any, cast

import numpy as np

from tensorwire._core.dtypes import BOOL, DType, Shape, Tensor

from ....resources.context import ExecContext
from ....resources.tuning import TUNING
from ...formula import Formula, Instruction, Term
from .interpreter import Operands, evaluate


@dataclass(slots=True)
class Deferred:
    """This has as much of a contiguous tensor as the ops that reduce use, so they run unchanged."""

    formula: Formula
    operands: Operands
    # The operands broadcast to this shape, which `reshape` leaves alone.
    computed_shape: Shape
    dtype: DType
    shape: Shape
    flags = np.empty(0).flags

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    def reshape(self, *sizes: Any) -> "Deferred":
        shape = sizes[0] if isinstance(sizes[0], tuple) else sizes
        shape = tuple([self.size // -prod(shape) if size < 0 else size for size in shape])
        return Deferred(self.formula, self.operands, self.computed_shape, self.dtype, shape)

    def transpose(self, order: list[int]) -> "Deferred":
        """The operands are plain tensors, and the shape is still the computed one."""
        whole = (np.broadcast_to(cast(Tensor, each), self.computed_shape) for each in self.operands)
        operands = [each.transpose(order) for each in whole]
        shape = tuple(self.computed_shape[axis] for axis in order)
        return Deferred(self.formula, operands, shape, self.dtype, shape)


def deferred(
    ctx: ExecContext, formula: Formula, operands: Operands, shape: Shape, dtype: DType
) -> Tensor:
    """Does `evaluate`, for a result that only a reduction will read."""
    if prod(shape) * dtype.itemsize <= TUNING.deferred_tile_bytes:
        return evaluate(ctx, formula, operands, shape, dtype)
    if dtype == BOOL and formula[-1].operation == "where":  # This passes on a true byte as it is.
        formula = *formula, Instruction("to_bool", BOOL, (Term(False, len(formula) - 1),))
    return cast(Tensor, Deferred(formula, operands, shape, dtype, shape))


def square_roots(x: Tensor) -> Tensor | None:
    """If x is deferred and its last instruction squares something, gives that."""
    if not isinstance(x, Deferred):
        return None
    *before, (operation, dtype, (first, *others)) = x.formula
    if not (operation == "square" or (operation == "multiply" and others == [first])):
        return None
    if first == Term(False, len(before) - 1):
        return cast(Tensor, replace(x, formula=tuple(before)))
    roots = x.operands[first.position] if first.is_operand and not before else None
    if not isinstance(roots, np.ndarray) or (roots.dtype, roots.size) != (dtype, x.size):
        return None
    return roots.reshape(x.shape) if roots.flags.c_contiguous and roots.flags.aligned else None
