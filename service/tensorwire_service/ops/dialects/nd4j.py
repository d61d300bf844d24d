from typing import cast

from tensorwire._core.dtypes import Tensor

from ...resources.context import ExecContext
from .. import stack as core
from ..framework.declaration import Example, op
from ..framework.inference import Inferred
from ..framework.tensor_type import TensorType
from ..framework.text import moved


def _rule(value: TensorType, *, axis: int) -> Inferred[None]:
    return core.unstack_rule(value, axis=axis)


@op(
    Example({"value": [[1, 2], [3, 4]]}, {"axis": 1}),
    _rule,
    name="nd4j.unstack",
    aliases=["nd4j.unpack"],
    wording={"x": "value"},
    text=moved("value"),
)
def unstack(ctx: ExecContext, value: Tensor, *, axis: int) -> list[Tensor]:
    """ND4J's `unstack`: the slices along an axis, never squeezed, or none if it is empty.

    Args:
        value: A tensor of rank 1 or more.
        axis: The axis that the slices no longer have.
    """
    return cast(list[Tensor], core.unstack(ctx, value, axis=axis))
