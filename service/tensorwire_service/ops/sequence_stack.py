from tensorwire._core.dtypes import Tensor
from tensorwire._core.ragged import Ragged

from ..resources.context import ExecContext
from .framework.declaration import Example, op
from .framework.inference import Inferred, view
from .framework.purposes import Purpose
from .framework.tensor_type import TensorType
from .framework.text import moved

PURPOSE = Purpose.SEQUENCES


def _rule(x: TensorType) -> Inferred[None]:
    return view(TensorType(x.dtype, x.flat_shape))


@op(Example({"x": [[[1, 2], [3, 4]], [[5, 6]]]}), _rule, cuda="views", text=moved("x"))
def sequence_stack(ctx: ExecContext, x: Ragged) -> Tensor:
    """Every element of every sequence, in order, as one (N, *E) tensor.

    One sequence of vectors is a batch of one: `[[[1, 2], [3, 4], [5, 6]]]` gives (3, 2).

    Args:
        x: Sequences of elements of shape E.
    """
    return x.values
