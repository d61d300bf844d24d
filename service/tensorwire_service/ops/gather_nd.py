from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from tensorwire._core.dtypes import BOOL, INT64, Shape, Tensor
from tensorwire._core.errors import invalid_attribute, invalid_input
from tensorwire._core.values import Value

from ..kernels.drivers import contiguous, evaluate, take, true_places
from ..kernels.formula import FormulaBuilder, operand
from ..resources.context import ExecContext
from .framework.attributes import Axes
from .framework.axis import checked_axis
from .framework.declaration import Example, op
from .framework.indices import positions
from .framework.inference import ROW_COST, Inferred
from .framework.operands import as_tensor
from .framework.purposes import Purpose
from .framework.tensor_type import TensorType
from .framework.text import moved
from .gather import gather, gather_rule

PURPOSE = Purpose.INDEXING


class Indexing(NamedTuple):
    # They are counted from the front.
    axes: list[int]
    # The indices' shape stands after so many of the other axes. None gathers one index at a time.
    place: int | None


def _rule(
    x: TensorType,
    i: TensorType,
    j: TensorType | None,
    k: TensorType | None,
    m: TensorType | None,
    *,
    axes: list[int],
) -> Inferred[Indexing]:
    named = {name: each for name, each in zip("ijkm", (i, j, k, m), strict=True) if each}
    indices = list(named.values())
    at = [checked_axis(axis, x.ndim) for axis in axes]
    if len(at) != len(indices) or at != sorted(set(at)):
        raise invalid_attribute(f"axes={axes} must name one axis of <x> for each index, in order")
    for axis, (name, index) in zip(at, named.items(), strict=True):
        if index.dtype == BOOL and index.shape != (x.shape[axis],):
            raise invalid_input(
                f"the mask <{name}> needs rank 1 and the size of axis {axis} of <x>"
            )
    is_ragged = any(each.ragged and each.ragged.common_length is None for each in (x, *indices))
    if is_ragged or len(at) == 1:
        out, place = _one_by_one_type(x, indices, at), None
    else:
        is_adjacent = axes == list(range(axes[0], axes[0] + len(axes)))
        place = at[0] if is_adjacent else 0
        x = x.as_tensor("x")
        tensors = [each.as_tensor(name) for name, each in named.items()]
        shape = _common_shape([(1,) if each.dtype == BOOL else each.shape for each in tensors])
        if masks := [each.size for each in tensors if each.dtype == BOOL]:
            shape = (*shape[:-1], max(shape[-1], *masks))
        others = [size for axis, size in enumerate(x.shape) if axis not in at]
        out = TensorType(x.dtype, (*others[:place], *shape, *others[place:]), is_bound=bool(masks))
    cost = ROW_COST * sum(each.size for each in indices)
    output_bytes = 0 if out.is_bound else None
    return Inferred(out, cost, scratch=0, output_bytes=output_bytes, details=Indexing(at, place))


def _one_by_one_type(x: TensorType, indices: list[TensorType], axes: list[int]) -> TensorType:
    if sum(each.ndim > 0 for each in indices) > 1:
        raise invalid_input("with a ragged value only one index may be an array; use batch_take")
    shift, is_bound = 0, False
    for axis, index in zip(axes, indices, strict=True):
        x = gather_rule(x, index.with_dtype(INT64), axis=axis + shift).out
        shift, is_bound = shift + index.ndim - 1, is_bound or x.is_bound or index.dtype == BOOL
        if x.ragged and index.dtype == BOOL and axis == 0:
            x.ragged.may_be_fewer = True
    return TensorType(x.dtype, x.flat_shape, x.ragged, is_bound=is_bound)


def _common_shape(shapes: Sequence[Shape]) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        listed = " and ".join(map(str, shapes))
        raise invalid_input(f"indices of the shapes {listed} do not broadcast") from None


@op(
    Example({"x": [[1, 2], [3, 4]], "i": [0, 1, 1], "j": [1, 0, 1]}, {"axes": [0, 1]}),
    _rule,
    integer_inputs=("i", "j", "k", "m"),
    wording={"indices": "i"},
    text=moved("x"),
)
def gather_nd(
    ctx: ExecContext,
    indexing: Indexing,
    /,
    x: Value,
    i: Value,
    j: Value | None = None,
    k: Value | None = None,
    m: Value | None = None,
    *,
    axes: Axes,
) -> Value:
    """Index several axes at once, as NumPy's `x[i, j]` does.

    The indices broadcast, and their shape replaces those axes. If the axes are not consecutive,
    it comes first. Where `x` or an index is ragged, all but one index must be single numbers.

    Args:
        x: The value to take from.
        i: Positions along the first of `axes`, or a mask of rank 1.
        j: Likewise, along the second.
        k: Likewise, along the third.
        m: Likewise, along the fourth.
        axes: The axes that they point along, in order.
    """
    given = zip("ijkm", (i, j, k, m), strict=True)
    named = {name: _as_positions(ctx, each) for name, each in given if each is not None}
    if indexing.place is None:
        shift = 0
        for axis, index in zip(indexing.axes, named.values(), strict=True):
            x, shift = gather(ctx, x, index, axis=axis + shift), shift + index.ndim - 1
        return x
    x, place = as_tensor(x), indexing.place
    others = [axis for axis in range(x.ndim) if axis not in indexing.axes]
    order = [*others[:place], *indexing.axes, *others[place:]]
    sizes = [x.shape[axis] for axis in indexing.axes]
    checked = [
        positions(ctx, as_tensor(index), x.shape[axis], f"on axis {axis} of <x>", name=name)
        for axis, (name, index) in zip(indexing.axes, named.items(), strict=True)
    ]
    x = contiguous(ctx, x.transpose(order))
    merged = x.reshape(*x.shape[:place], prod(sizes), *x.shape[place + len(sizes) :])
    return take(ctx, merged, _flat_positions(ctx, checked, sizes), place)


def _as_positions(ctx: ExecContext, index: Value) -> Value:
    return true_places(ctx, contiguous(ctx, as_tensor(index))) if index.dtype == BOOL else index


def _flat_positions(ctx: ExecContext, checked: list[Tensor], sizes: list[int]) -> Tensor:
    builder, total, count = FormulaBuilder(), operand(0), len(checked)
    for number in range(1, count):
        scaled = builder.apply("multiply", INT64, total, operand(count + number - 1))
        total = builder.apply("add", INT64, scaled, operand(number))
    operands = [*checked, *(np.array(size, INT64) for size in sizes[1:])]
    return evaluate(
        ctx, builder.formula, operands, _common_shape([x.shape for x in checked]), INT64
    )
