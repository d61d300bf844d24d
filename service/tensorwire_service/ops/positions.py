from tensorwire._core.dtypes import INT64
from tensorwire._core.ragged import Ragged

from ..kernels.drivers import step_numbers
from ..resources.context import ExecContext
from .framework.declaration import Example, op
from .framework.inference import Inferred, copying
from .framework.purposes import Purpose
from .framework.tensor_type import TensorType
from .framework.text import ignored

PURPOSE = Purpose.SEQUENCES


def _rule(x: TensorType) -> Inferred[None]:
    assert x.ragged
    shape = x.flat_shape[:1]
    return copying(TensorType(INT64, shape, x.ragged, is_bound=x.ragged.offsets is None))


@op(Example({"x": [[7, 8, 9], [], [5]]}), _rule, cuda="views", text=ignored("x"))
def positions(ctx: ExecContext, x: Ragged) -> Ragged:
    """Each step's position in its sequence, as int64 (B, ragged).

    Args:
        x: B sequences.
    """
    return Ragged._trusted(step_numbers(ctx, x.offsets), x.offsets)
