import numpy as np

from tensorwire._core.dtypes import Tensor
from tensorwire._core.errors import invalid_input

from ....kernels.cpu.elementwise import apply
from ....resources.work import Work
from ... import arithmetic as core
from ..._broadcast import broadcast_shape
from ..._declaration import Example, Operand, op
from ..._indices import locate
from ..._operands import as_tensor
from ._casts import number_for


@op(
    Example({"lhs": [7, -7], "rhs": [2]}),
    name="mxnet.true_divide",
    wording={"x": "lhs", "y": "rhs"},
    cuda="kernel",
)
def true_divide(work: Work, lhs: Operand, rhs: Operand) -> Tensor:
    """MXNet's `true_divide`, in which integers keep their dtype and truncate: -7 / 2 is -3.

    An integer division by zero is refused, and so is one that overflows.

    Args:
        lhs: A tensor, or a number, which is first cast to the dtype of the other side.
        rhs: Likewise. The two broadcast as in NumPy.
    """
    tensors = [each for each in (lhs, rhs) if not isinstance(each, int | float)]
    if not tensors:
        return np.asarray(core.true_divide(work, lhs, rhs))
    dtype = core.result_dtype(*tensors)

    def side(operand: Operand, name: str) -> Tensor:
        is_number = isinstance(operand, int | float)
        cast = number_for(dtype, operand) if is_number else operand  # type: ignore[arg-type]
        return as_tensor(core.typed(cast, dtype, name), name)

    x, y = side(lhs, "lhs"), side(rhs, "rhs")
    if dtype.kind not in "iu":
        return np.asarray(core.true_divide(work, x, y))
    out = work.budget.empty(broadcast_shape(x.shape, y.shape, ("lhs", "rhs")), dtype)
    if not out.size:
        return out
    if not y.all():
        place = locate(y, int(np.argmax(y == 0)))
        raise invalid_input(f"integer division by zero, {place} <rhs>")
    work.budget.reserve(3 * out.size)
    if dtype.kind == "i" and ((x == np.iinfo(dtype).min) & (y == -1)).any():
        raise invalid_input(f"{np.iinfo(dtype).min} in <lhs> divided by -1 overflows {dtype}")
    # Without its remainder, x divides exactly, so flooring no longer differs from truncating.
    apply(work, np.fmod, (x, y), out)
    apply(work, np.subtract, (x, out), out)
    apply(work, np.floor_divide, (out, y), out)
    return out
