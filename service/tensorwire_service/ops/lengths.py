"""lengths and positions, which read only a ragged value's offsets."""

from tensorwire._core.dtypes import INT64, Tensor
from tensorwire._core.ragged import Ragged

from ..kernels.drivers import evaluate, step_numbers
from ..kernels.formula import one_operation
from ..resources.context import ExecContext
from .framework.declaration import Example, op
from .framework.inference import Inferred, copying
from .framework.purposes import Purpose
from .framework.tensor_type import TensorType
from .framework.text import ignored

PURPOSE = Purpose.SEQUENCES

_DIFFERENCE = one_operation("subtract", (INT64, INT64), INT64)


def _lengths_rule(x: TensorType) -> Inferred[None]:
    return copying(TensorType(INT64, (x.batch,)))


@op(Example({"x": [[1, 2], [], [3]]}), _lengths_rule, cuda="views", text=ignored("x"))
def lengths(ctx: ExecContext, x: Ragged) -> Tensor:
    """The length of each sequence, as int64 (B,).

    Args:
        x: B sequences.
    """
    ends = x.offsets[1:]
    return evaluate(ctx, _DIFFERENCE, (ends, x.offsets[:-1]), ends.shape, INT64)


def _positions_rule(x: TensorType) -> Inferred[None]:
    assert x.ragged
    shape = x.flat_shape[:1]
    return copying(TensorType(INT64, shape, x.ragged, is_bound=x.ragged.offsets is None))


@op(Example({"x": [[7, 8, 9], [], [5]]}), _positions_rule, cuda="views", text=ignored("x"))
def positions(ctx: ExecContext, x: Ragged) -> Ragged:
    """Each step's position in its sequence, as int64 (B, ragged).

    Args:
        x: B sequences.
    """
    return Ragged._trusted(step_numbers(ctx, x.offsets), x.offsets)
