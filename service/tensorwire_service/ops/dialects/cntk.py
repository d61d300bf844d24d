from tensorwire._core.dtypes import Tensor
from tensorwire._core.ragged import Ragged

from ...kernels.drivers import copied
from ...resources.work import Work
from .. import unpack as core
from .._attributes import Number
from .._declaration import Example, Variants, op


@op(
    Example({"x": [[1.0, 2.0], [3.0]]}, {"padding_value": -1}),
    name="cntk.unpack",
    variants=Variants("no_mask_output", {False: ("data", "mask"), True: ("data",)}, core.Unpacked),
    cuda="kernel",
)
def unpack(
    work: Work, x: Ragged, *, padding_value: Number, no_mask_output: bool = False
) -> dict[str, Tensor]:
    """CNTK's `sequence.unpack`: pad sequences at the end, to (B, T, *E).

    The mask is (B, T) in the dtype of `x`: 1 on real steps and 0 on padding.

    Args:
        x: B sequences of elements of shape E.
        padding_value: What the padding holds, rounded to the dtype of `x`.
        no_mask_output: Give `data` alone.
    """
    data, mask = core.unpack(work, x, padding_value=padding_value)
    return {"data": data} if no_mask_output else {"data": data, "mask": copied(work, mask, x.dtype)}
