from tensorwire._core.dtypes import Tensor
from tensorwire._core.ragged import Ragged

from ..resources.work import Work
from ._declaration import Example, op


@op(Example({"x": [[[1, 2], [3, 4]], [[5, 6]]]}), cuda="views")
def sequence_stack(work: Work, x: Ragged) -> Tensor:
    """Every element of every sequence, in order, as one (N, *E) tensor.

    One sequence of vectors is a batch of one: `[[[1, 2], [3, 4], [5, 6]]]` gives (3, 2).

    Args:
        x: Sequences of elements of shape E.
    """
    return x.values
