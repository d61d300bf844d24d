"""astype, and the casts whose dtype is known only when a plan runs."""

from functools import partial
from typing import cast

import numpy as np

from tensorwire._core.dtypes import DTYPES, FLOAT64, NAMES, DType, Tensor, is_float
from tensorwire._core.errors import TensorwireError, invalid_input
from tensorwire._core.numbers import Scalar
from tensorwire._core.values import Value

from ..kernels.formula import Refused, one_cast
from ..resources.context import ExecContext
from .framework.attributes import DTypeName
from .framework.declaration import Example, op
from .framework.declaring_elementwise import unary
from .framework.elementwise import Elementwise, evaluating, result_dtype, typed
from .framework.indices import locate
from .framework.inference import Inferred, view
from .framework.operands import entries, with_ones_at_nulls
from .framework.purposes import Purpose
from .framework.stretches import first_entry
from .framework.tensor_type import TensorType

PURPOSE = Purpose.SHAPES


def _rule(x: TensorType, *, dtype: DTypeName) -> Inferred[Elementwise]:
    return evaluating(one_cast(x.dtype, DTYPES[dtype]), {"x": x}, DTYPES[dtype])


@op(Example({"x": [1.9, -2.5]}, {"dtype": "int32"}), _rule, is_elementwise=True)
def astype(ctx: ExecContext, elementwise: Elementwise, /, x: Value, *, dtype: DTypeName) -> Value:
    """Cast to another dtype.

    A cast to an integer truncates toward zero, and refuses NaN and values out of range. A cast
    to a float rounds to the nearest, and overflows to infinity. Anything but zero is true.

    Args:
        x: The value.
        dtype: The dtype of the result.
    """
    target = DTYPES[dtype]
    try:
        return elementwise.result(ctx, x=x)
    except Refused:
        raise _refusal(ctx, with_ones_at_nulls(x), target) from None


def _like_rule(x: TensorType, like: TensorType) -> Inferred[Elementwise]:
    casting = evaluating(one_cast(x.dtype, like.dtype), {"x": x}, like.dtype)
    return view(x, casting.details) if x.dtype == like.dtype else casting


@op(Example({"x": [1.9, -2.5], "like": [7]}), _like_rule, cuda="kernel", nullable_inputs=("like",))
def cast_like(ctx: ExecContext, elementwise: Elementwise, /, x: Value, like: Value) -> Value:
    """Cast to the dtype of another value, as `astype` does.

    Args:
        x: The value. If it has that dtype already, it is not copied.
        like: A value of any shape, whose entries are not read.
    """
    if x.dtype == like.dtype:
        return x
    return astype(ctx, elementwise, x, dtype=cast(DTypeName, NAMES[like.dtype]))


def _as_float_rule(x: TensorType | Scalar) -> Inferred[Elementwise]:
    dtype = result_dtype(x)
    if not is_float(dtype):
        dtype = np.promote_types(dtype, np.float16) if isinstance(x, TensorType) else FLOAT64
    known = typed(x, dtype, "x")
    return evaluating(one_cast(known.dtype, dtype), {"x": known}, dtype)


unary(
    "as_float",
    _as_float_rule,
    [1, 2],
    """Cast to the float in which NumPy computes a function such as `np.exp`.

    Floats stay as they are. Booleans and 8-bit integers give float16, 16-bit integers float32,
    and others float64.
    """,
    weak_result="of_weak_inputs",
)


def _refusal(ctx: ExecContext, x: Value, target: DType) -> TensorwireError:
    at = first_entry(ctx, entries(x), partial(_does_not_fit, target))
    return invalid_input(f"{target} cannot hold {entries(x).flat[at].item()} {locate(x, at)} <x>")


def _does_not_fit(target: DType, numbers: Tensor) -> Tensor:
    limits = np.iinfo(target)
    with np.errstate(invalid="ignore"):
        whole = np.trunc(numbers.astype(FLOAT64)) if is_float(numbers.dtype) else numbers
        fits: Tensor = (whole >= limits.min) & (whole < limits.max + 1)
    return ~fits
