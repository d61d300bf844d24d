from tensorwire._core.dtypes import Tensor
from tensorwire._core.ragged import Ragged

from ..kernels.layout import lengths_of
from ..resources.work import Work
from ._declaration import Example, op


@op(Example({"x": [[1, 2], [], [3]]}), cuda="views")
def lengths(work: Work, x: Ragged) -> Tensor:
    """The length of each sequence, as int64 (B,).

    Args:
        x: B sequences.
    """
    return lengths_of(work, x.offsets)
