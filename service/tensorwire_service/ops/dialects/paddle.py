import numpy as np

from tensorwire._core.dtypes import Tensor
from tensorwire._core.errors import invalid_input

from ...resources.context import ExecContext
from .. import gather as core
from ..framework.declaration import Example, op
from ..framework.inference import Inferred
from ..framework.tensor_type import TensorType
from ..framework.text import moved


def _rule(x: TensorType, index: TensorType, *, axis: int | None) -> Inferred[core.Gathering]:
    if index.dtype not in (np.int32, np.int64):
        raise invalid_input("<index> must be int32 or int64")
    if index.shape[1:] not in ((), (1,)):
        raise invalid_input("<index> must have shape (), (K,) or (K, 1)")
    return core.gather_rule(x, TensorType(index.dtype, index.shape[:1]), axis=axis or 0)


@op(
    Example({"x": [[1, 2], [3, 4], [5, 6]], "index": [2, 0]}),
    _rule,
    name="paddle.gather",
    wording={"indices": "index"},
    input_aliases={"input": "x"},
    integer_inputs=("index",),
    cuda="kernel",
    needs_host_inputs=True,
    text=moved("x"),
)
def gather(ctx: ExecContext, x: Tensor, index: Tensor, *, axis: int | None = None) -> Tensor:
    """Paddle's `gather`: take entries along an axis. Negative indices count from the end.

    Args:
        x: A tensor of rank 1 or more. It also answers to `input`, its name in the 2018 API.
        index: int32 or int64: (K,) or (K, 1), or rank 0 to drop the axis.
        axis: The axis that the indices point along. Null means 0.
    """
    return np.asarray(
        core.gather(ctx, x, index[:, 0] if index.ndim == 2 else index, axis=axis or 0)
    )
