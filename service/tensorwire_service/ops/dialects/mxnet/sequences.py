from typing import Any, Literal

import numpy as np

from tensorwire._core.dtypes import Tensor
from tensorwire._core.errors import invalid_input
from tensorwire._core.numbers import Scalar

from ....kernels.drivers import copied
from ....kernels.layout import tabulated
from ....resources.context import ExecContext
from ...framework.attributes import Fill, TimeAxis
from ...framework.declaration import Example, op
from ...framework.inference import Inferred, copying
from ...framework.padding import batch_and_steps, checked_lengths
from ...framework.tensor_type import TensorType
from ...framework.text import moved
from ...sequences import (
    sequence_last,
    sequence_last_rule,
    sequence_mask,
    sequence_mask_rule,
    sequence_reverse,
    sequence_reverse_rule,
)
from ._casts import number_for, truncated

_EXAMPLE = Example(
    {"data": [[1, 2], [3, 4], [5, 6]], "sequence_length": [2, 3]}, {"use_sequence_length": True}
)
_OPTIONS: dict[str, Any] = {
    "wording": {"x": "data", "lengths": "sequence_length"},
    "integer_inputs": ("sequence_length",),
    "cuda": "kernel",
    "needs_host_inputs": True,
}


def _check_use(lengths: TensorType | None, is_used: bool) -> None:
    if is_used and lengths is None:
        raise invalid_input("use_sequence_length=true needs the input sequence_length")
    if lengths is not None and not is_used:
        raise invalid_input("<sequence_length> is given, so set use_sequence_length=true")


def _last_rule(
    data: TensorType, sequence_length: TensorType | None, *, use_sequence_length: bool, axis: int
) -> Inferred[Tensor | None]:
    _check_use(sequence_length, use_sequence_length)
    return sequence_last_rule(data, sequence_length, axis=axis, fill=None)


def _mask_rule(
    data: TensorType,
    sequence_length: TensorType | None,
    *,
    use_sequence_length: bool,
    value: Scalar,
    axis: int,
) -> Inferred[Tensor]:
    batch_and_steps(data, None, axis)
    _check_use(sequence_length, use_sequence_length)
    if sequence_length is None:
        return copying(data)
    return sequence_mask_rule(data, sequence_length, value=number_for(data.dtype, value), axis=axis)


def _reverse_rule(
    data: TensorType, sequence_length: TensorType | None, *, use_sequence_length: bool, axis: int
) -> Inferred[None]:
    _check_use(sequence_length, use_sequence_length)
    return sequence_reverse_rule(data, sequence_length, axis=axis)


@op(_EXAMPLE, _last_rule, name="mxnet.SequenceLast", text=moved("data"), **_OPTIONS)
def last(
    ctx: ExecContext,
    data: Tensor,
    sequence_length: Tensor | None = None,
    *,
    use_sequence_length: bool = False,
    axis: TimeAxis = 0,
) -> Tensor:
    """MXNet's `SequenceLast`: the last real step of each sequence, as (B, ...).

    Args:
        data: (T, B, ...), or (B, T, ...) with `axis=1`.
        sequence_length: (B,), each from 1 to T. Fractions are truncated.
        use_sequence_length: Must be true exactly when `sequence_length` is given.
        axis: The time axis.
    """
    lengths = checked_lengths(ctx, data, _lengths(ctx, sequence_length), axis)
    if not lengths.all():
        source = "<data>" if sequence_length is None else "<sequence_length>"
        raise invalid_input(f"row {lengths.argmin()} of {source} has length 0, so no last step")
    return sequence_last(ctx, None, data, lengths, axis=axis)


@op(_EXAMPLE, _mask_rule, name="mxnet.SequenceMask", text=moved("data", fill="value"), **_OPTIONS)
def mask(
    ctx: ExecContext,
    fill: Tensor,
    /,
    data: Tensor,
    sequence_length: Tensor | None = None,
    *,
    use_sequence_length: bool = False,
    value: Fill = 0,
    axis: TimeAxis = 0,
) -> Tensor:
    """MXNet's `SequenceMask`: set the steps past each length to `value`.

    Args:
        data: (T, B, ...), or (B, T, ...) with `axis=1`.
        sequence_length: (B,), each 0 or more; over T masks nothing. Fractions are truncated.
        use_sequence_length: Must be true exactly when `sequence_length` is given.
        value: What those steps become, truncated toward zero for integer data.
        axis: The time axis.
    """
    steps = data.shape[axis]
    if sequence_length is None:
        return copied(ctx, data)
    given = truncated(ctx, sequence_length)

    def clipped(part: slice) -> Tensor:
        # An infinity stays, to be refused.
        is_over = (given[part] > steps) & np.isfinite(given[part])
        return np.where(is_over, steps, given[part]) if is_over.any() else given[part]

    lengths = tabulated(ctx, len(given), clipped, given.dtype)
    return sequence_mask(ctx, fill, data, lengths, axis=axis)


@op(_EXAMPLE, _reverse_rule, name="mxnet.SequenceReverse", text=moved("data"), **_OPTIONS)
def reverse(
    ctx: ExecContext,
    data: Tensor,
    sequence_length: Tensor | None = None,
    *,
    use_sequence_length: bool = False,
    axis: Literal[0] = 0,
) -> Tensor:
    """MXNet's `SequenceReverse`: reverse the real steps and leave the rest in place.

    Args:
        data: (T, B, ...).
        sequence_length: (B,), each from 0 to T. Fractions are truncated.
        use_sequence_length: Must be true exactly when `sequence_length` is given.
        axis: The time axis, which can only be 0.
    """
    lengths = _lengths(ctx, sequence_length)
    return np.asarray(sequence_reverse(ctx, data, lengths, axis=axis))


def _lengths(ctx: ExecContext, lengths: Tensor | None) -> Tensor | None:
    return None if lengths is None else truncated(ctx, lengths)
