from tensorwire._core.dtypes import Tensor
from tensorwire._core.ragged import Ragged

from ..resources.work import Work
from ._declaration import Example, op
from ._forecast import Forecast, view
from ._purposes import Purpose
from ._specs import Spec
from ._text import moved

PURPOSE = Purpose.SEQUENCES


def _rule(x: Spec) -> Forecast[None]:
    return view(Spec(x.dtype, x.flat_shape))


@op(Example({"x": [[[1, 2], [3, 4]], [[5, 6]]]}), _rule, cuda="views", text=moved("x"))
def sequence_stack(work: Work, x: Ragged) -> Tensor:
    """Every element of every sequence, in order, as one (N, *E) tensor.

    One sequence of vectors is a batch of one: `[[[1, 2], [3, 4], [5, 6]]]` gives (3, 2).

    Args:
        x: Sequences of elements of shape E.
    """
    return x.values
