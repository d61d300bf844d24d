from tensorwire._core.dtypes import INT64, Tensor
from tensorwire._core.ragged import Ragged

from ..kernels.drivers import evaluate
from ..kernels.formula import one_operation
from ..resources.context import ExecContext
from .framework.declaration import Example, op
from .framework.inference import Inferred, copying
from .framework.purposes import Purpose
from .framework.tensor_type import TensorType
from .framework.text import ignored

PURPOSE = Purpose.SEQUENCES

_DIFFERENCE = one_operation("subtract", (INT64, INT64), INT64)


def _rule(x: TensorType) -> Inferred[None]:
    return copying(TensorType(INT64, (x.batch,)))


@op(Example({"x": [[1, 2], [], [3]]}), _rule, cuda="views", text=ignored("x"))
def lengths(ctx: ExecContext, x: Ragged) -> Tensor:
    """The length of each sequence, as int64 (B,).

    Args:
        x: B sequences.
    """
    ends = x.offsets[1:]
    return evaluate(ctx, _DIFFERENCE, (ends, x.offsets[:-1]), ends.shape, INT64)
