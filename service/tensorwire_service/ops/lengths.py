from tensorwire._core.dtypes import INT64, Tensor
from tensorwire._core.ragged import Ragged

from ..kernels.drivers import evaluate
from ..kernels.formula import one_operation
from ..resources.context import Work
from .framework.declaration import Example, op
from .framework.inference import Forecast, copying
from .framework.purposes import Purpose
from .framework.tensor_type import Spec
from .framework.text import ignored

PURPOSE = Purpose.SEQUENCES

_DIFFERENCE = one_operation("subtract", (INT64, INT64), INT64)


def _rule(x: Spec) -> Forecast[None]:
    return copying(Spec(INT64, (x.batch,)))


@op(Example({"x": [[1, 2], [], [3]]}), _rule, cuda="views", text=ignored("x"))
def lengths(work: Work, x: Ragged) -> Tensor:
    """The length of each sequence, as int64 (B,).

    Args:
        x: B sequences.
    """
    ends = x.offsets[1:]
    return evaluate(work, _DIFFERENCE, (ends, x.offsets[:-1]), ends.shape, INT64)
