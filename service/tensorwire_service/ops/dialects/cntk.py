from dataclasses import replace

from tensorwire._core.dtypes import Tensor
from tensorwire._core.numbers import Scalar
from tensorwire._core.ragged import Ragged

from ...kernels.drivers import copied
from ...resources.context import ExecContext
from .. import pack as core
from ..framework.attributes import Number
from ..framework.declaration import Example, Variants, op
from ..framework.inference import Inferred
from ..framework.tensor_type import TensorType


def _rule(x: TensorType, *, padding_value: Scalar, no_mask_output: bool) -> Inferred[core.Padding]:
    unpacked = core.unpack_rule(x, padding_value=padding_value, length=None)
    outputs = {"data": unpacked.named["data"]}
    if not no_mask_output:
        outputs["mask"] = unpacked.named["mask"].with_dtype(x.dtype)
    return replace(unpacked, outputs=outputs)


@op(
    Example({"x": [[1.0, 2.0], [3.0]]}, {"padding_value": -1}),
    _rule,
    name="cntk.unpack",
    variants=Variants("no_mask_output", {False: ("data", "mask"), True: ("data",)}, core.Unpacked),
    cuda="kernel",
    needs_host_inputs=True,
)
def unpack(
    ctx: ExecContext,
    padding: core.Padding,
    /,
    x: Ragged,
    *,
    padding_value: Number,
    no_mask_output: bool = False,
) -> dict[str, Tensor]:
    """CNTK's `sequence.unpack`: pad sequences at the end, to (B, T, *E).

    The mask is (B, T) in the dtype of `x`: 1 on real steps and 0 on padding.

    Args:
        x: B sequences of elements of shape E.
        padding_value: What the padding holds, rounded to the dtype of `x`.
        no_mask_output: Give `data` alone.
    """
    data, mask = core.unpack(ctx, padding, x)
    return {"data": data} if no_mask_output else {"data": data, "mask": copied(ctx, mask, x.dtype)}
