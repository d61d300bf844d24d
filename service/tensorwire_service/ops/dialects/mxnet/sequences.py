from typing import Literal

import numpy as np

from tensorwire._core.dtypes import Tensor
from tensorwire._core.errors import invalid_input

from ....kernels.cpu.elementwise import copied
from ....resources.work import Work
from ..._attributes import Number, TimeAxis
from ..._declaration import Example, op
from ..._steps import batch_and_steps, checked_lengths
from ...sequence_last import sequence_last
from ...sequence_mask import sequence_mask
from ...sequence_reverse import sequence_reverse
from ._casts import number_for, truncated

_EXAMPLE = Example(
    {"data": [[1, 2], [3, 4], [5, 6]], "sequence_length": [2, 3]}, {"use_sequence_length": True}
)
_WORDING = {"x": "data", "lengths": "sequence_length"}


@op(_EXAMPLE, name="mxnet.SequenceLast", wording=_WORDING, cuda="kernel")
def last(
    work: Work,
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
    lengths = checked_lengths(
        work, data, _lengths(work, sequence_length, use_sequence_length), axis
    )
    if not lengths.all():
        source = "<data>" if sequence_length is None else "<sequence_length>"
        raise invalid_input(f"row {lengths.argmin()} of {source} has length 0, so no last step")
    return sequence_last(work, data, lengths, axis=axis)


@op(_EXAMPLE, name="mxnet.SequenceMask", wording=_WORDING, cuda="kernel")
def mask(
    work: Work,
    data: Tensor,
    sequence_length: Tensor | None = None,
    *,
    use_sequence_length: bool = False,
    value: Number = 0,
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
    _, steps = batch_and_steps(data, axis)
    lengths = _lengths(work, sequence_length, use_sequence_length)
    if lengths is None:
        return copied(work, data)
    work.budget.reserve(9 * lengths.size)
    is_over = (lengths > steps) & np.isfinite(lengths)
    if is_over.any():
        lengths = np.where(is_over, steps, lengths)
    return sequence_mask(work, data, lengths, value=number_for(data.dtype, value), axis=axis)


@op(_EXAMPLE, name="mxnet.SequenceReverse", wording=_WORDING, cuda="kernel")
def reverse(
    work: Work,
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
    lengths = _lengths(work, sequence_length, use_sequence_length)
    return np.asarray(sequence_reverse(work, data, lengths, axis=axis))


def _lengths(work: Work, lengths: Tensor | None, is_used: bool) -> Tensor | None:
    if is_used and lengths is None:
        raise invalid_input("use_sequence_length=true needs the input sequence_length")
    if lengths is not None and not is_used:
        raise invalid_input("<sequence_length> is given, so set use_sequence_length=true")
    return None if lengths is None else truncated(work, lengths)
