from typing import cast

from tensorwire._core.dtypes import Tensor

from ...resources.work import Work
from .. import unstack as core
from .._declaration import Example, op
from .._forecast import Forecast
from .._specs import Spec
from .._text import moved


def _rule(value: Spec, *, axis: int) -> Forecast[None]:
    return core.unstack_rule(value, axis=axis)


@op(
    Example({"value": [[1, 2], [3, 4]]}, {"axis": 1}),
    _rule,
    name="nd4j.unstack",
    aliases=["nd4j.unpack"],
    wording={"x": "value"},
    text=moved("value"),
)
def unstack(work: Work, value: Tensor, *, axis: int) -> list[Tensor]:
    """ND4J's `unstack`: the slices along an axis, never squeezed, or none if it is empty.

    Args:
        value: A tensor of rank 1 or more.
        axis: The axis that the slices no longer have.
    """
    return cast(list[Tensor], core.unstack(work, value, axis=axis))
