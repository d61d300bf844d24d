"""softmax, log_softmax, logsumexp, normalize and cumsum: the ops that sweep along an axis."""

from collections.abc import Callable
from functools import partial
from inspect import cleandoc
from typing import Any, NamedTuple

from tensorwire._core.dtypes import DType, Tensor
from tensorwire._core.values import Value

from ..kernels.drivers import along_fibers, fiber_totals
from ..kernels.results import sum_dtype
from ..resources.context import ExecContext
from .framework.attributes import ReducedAxes
from .framework.axis import Along, along_axes
from .framework.declaration import Example, op
from .framework.elementwise import floating
from .framework.inference import Inferred
from .framework.purposes import Purpose
from .framework.tensor_type import TensorType

PURPOSE = Purpose.ALONG_AN_AXIS

_ARGUMENTS = """Args:
    x: The value.
    axis: The axis to work along. On the ragged axis, each sequence stands alone."""
_FLOATS = "Floats keep their dtype, and integers give float64."
# Of an entry or a result: up to three sweeps, of which one may take an exponential.
_ENTRY_COST = 24


class _Sweeping(NamedTuple):
    along: Along
    out: TensorType

    def fibers(self, ctx: ExecContext, x: Value) -> tuple[Tensor, Tensor | None]:
        """As the drivers take them."""
        along, data = self.along, self.along.in_order(ctx, x)
        if along.size is None:
            return data.reshape(1, len(data), along.inner), along.offsets
        return data.reshape(along.count, along.size, along.inner), None


def _inferred(x: TensorType, along: Along, out: TensorType) -> Inferred[_Sweeping]:
    cost = _ENTRY_COST * (x.size + out.size)
    return Inferred(out, cost, scratch=0, details=_Sweeping(along, out))


def _keeping_shape(name: str, dtype_for: Callable[[DType], DType], example: Any, doc: str) -> None:
    def rule(x: TensorType, *, axis: int) -> Inferred[_Sweeping]:
        along = Along(x, axis)
        like = x.as_tensor("x") if along.axis == 0 else x
        return _inferred(x, along, like.with_dtype(dtype_for(x.dtype)))

    def function(ctx: ExecContext, sweeping: _Sweeping, /, x: Value, *, axis: int = -1) -> Value:
        out = sweeping.out
        return out.holding(along_fibers(ctx, name, *sweeping.fibers(ctx, x), out.dtype))

    function.__doc__ = f"{cleandoc(doc)}\n\n{_ARGUMENTS}"
    cuda = None if name == "cumsum" else "kernel"
    op(Example({"x": example}), rule, name=name, cuda=cuda)(function)


_keeping_shape(
    "softmax",
    floating,
    [[0.0, 0.0], [1000.0]],
    f"""Probabilities from logits: `exp(x) / sum(exp(x))` along an axis, without overflow.

    -inf has probability 0, even where every entry is -inf. With a NaN or +inf, all are NaN.
    {_FLOATS}
    """,
)
_keeping_shape(
    "log_softmax",
    floating,
    [[0.0, 0.0], [1000.0]],
    f"""The logarithm of `softmax`, which stays accurate where the probability would underflow.

    {_FLOATS}
    """,
)
_keeping_shape(
    "normalize",
    floating,
    [[3.0, 4.0], [0.0, 0.0]],
    f"""Divide by the L2 norm along an axis. A vector of zeros stays as it is.

    The norm neither overflows nor underflows.
    {_FLOATS}
    """,
)
_keeping_shape(
    "cumsum",
    partial(sum_dtype, mean=False),
    [[1, 2, 3], [4]],
    """The running totals along an axis, added in order.

    As in `sum`, floats keep their dtype but are added in float64. Integers give int64, or
    uint64 if unsigned, and wrap around.
    """,
)


def _logsumexp_rule(
    x: TensorType, *, axis: ReducedAxes | None, keepdims: bool
) -> Inferred[_Sweeping]:
    along = along_axes(x, axis)
    return _inferred(x, along, along.reduced_type(floating(x.dtype), keepdims))


@op(Example({"x": [[0.0, 0.0], [1000.0]]}), _logsumexp_rule, cuda="kernel")
def logsumexp(
    ctx: ExecContext,
    sweeping: _Sweeping,
    /,
    x: Value,
    *,
    axis: ReducedAxes | None = -1,
    keepdims: bool = False,
) -> Value:
    """`log(sum(exp(x)))` along an axis, without overflow; -inf where there are no entries.

    Floats keep their dtype, and integers give float64.

    Args:
        x: The value. Reducing the ragged axis gives a tensor.
        axis: The axis to reduce, or a list of them. Null reduces all.
        keepdims: Keep the reduced axis, with size 1.
    """
    out = sweeping.out
    return out.holding(fiber_totals(ctx, "logsumexp", *sweeping.fibers(ctx, x), out.dtype))
