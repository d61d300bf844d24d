"""any, all, prod, var, std and quantile: the reductions that have an answer for no entries."""

from collections.abc import Callable
from functools import partial
from inspect import cleandoc
from math import isfinite
from typing import Any, NamedTuple

from tensorwire._core.dtypes import BOOL, FLOAT64, DType, Tensor
from tensorwire._core.errors import invalid_attribute, shown
from tensorwire._core.values import Value

from ..kernels.drivers import products, quantiles, truths, variances
from ..kernels.layout import EvenSegments, Segments
from ..kernels.results import sum_dtype
from ..resources.context import ExecContext
from .framework.attributes import Fractions, ReducedAxes
from .framework.axis import Along, along_axes
from .framework.declaration import Example, Role, op
from .framework.elementwise import floating
from .framework.inference import Inferred
from .framework.purposes import Purpose
from .framework.tensor_type import TensorType

PURPOSE = Purpose.REDUCING

_ARGUMENTS = """Args:
    x: The value. Reducing the ragged axis gives a tensor.
    axis: The axis to reduce, or a list of them. Null reduces all.
    keepdims: Keep the reduced axis, with size 1."""
# These are the costs of sorting one entry, and of interpolating one result.
_SORT_COST, _QUANTILE_COST = 48, 256


class _Reducing(NamedTuple):
    along: Along
    out: TensorType


def _rule(
    dtype_for: Callable[[DType], DType], x: TensorType, *, axis: ReducedAxes | None, keepdims: bool
) -> Inferred[_Reducing]:
    along = along_axes(x, axis)
    out = along.reduced_type(dtype_for(x.dtype), keepdims)
    return Inferred(out, cost=x.nbytes + out.nbytes, scratch=0, details=_Reducing(along, out))


def _plain(
    name: str,
    driver: Callable[[ExecContext, Segments | EvenSegments], Tensor],
    dtype_for: Callable[[DType], DType],
    example: Any,
    doc: str,
    **options: Any,
) -> None:
    def function(
        ctx: ExecContext,
        reducing: _Reducing,
        /,
        x: Value,
        *,
        axis: ReducedAxes | None = None,
        keepdims: bool = False,
    ) -> Value:
        return reducing.out.holding(driver(ctx, reducing.along.as_stored(ctx, x)))

    function.__doc__ = f"{cleandoc(doc)}\n\n{_ARGUMENTS}"
    rule = partial(_rule, dtype_for)
    op(Example({"x": example}, {"axis": 1}), rule, name=name, role=Role.STATISTIC, **options)(
        function
    )


for _name, _doc in (
    ("any", "Whether any entry is true; false where there are none."),
    ("all", "Whether every entry is true; true where there are none."),
):
    _plain(
        _name,
        partial(truths, needs_all=_name == "all"),
        lambda _: BOOL,
        [[True, False], [], [True]],
        f"{_doc}\n\nAnything but zero is true, NaN included.",
        boolean_inputs=("x",),
    )
_plain(
    "prod",
    products,
    partial(sum_dtype, mean=False),
    [[2, 3], [], [4]],
    """Multiply the entries; 1 where there are none.

    Floats keep their dtype, but are multiplied in float64, and only the result can overflow or
    underflow. Integers give int64, or uint64 if unsigned, and wrap around as in NumPy.
    """,
)


def _spread_rule(
    x: TensorType, *, axis: ReducedAxes | None, keepdims: bool, ddof: float
) -> Inferred[_Reducing]:
    if not isfinite(ddof):
        raise invalid_attribute(f"ddof={shown(ddof)} is invalid: it should be finite")
    inferred = _rule(floating, x, axis=axis, keepdims=keepdims)
    inferred.cost = 2 * x.nbytes + 8 * FLOAT64.itemsize * inferred.out.size
    return inferred


def _spread(name: str, summary: str) -> None:
    def function(
        ctx: ExecContext,
        reducing: _Reducing,
        /,
        x: Value,
        *,
        axis: ReducedAxes | None = None,
        keepdims: bool = False,
        ddof: float = 0,
    ) -> Value:
        segments = reducing.along.as_stored(ctx, x)
        return reducing.out.holding(variances(ctx, segments, ddof, takes_root=name == "std"))

    function.__doc__ = (
        f"{summary}; NaN where there are no entries.\n\n"
        "Floats keep their dtype, and integers give float64. The mean is found first, in\n"
        f"float64, so a large one does not swamp the result.\n\n{_ARGUMENTS}\n"
        "    ddof: Divide by the number of entries less this. Use 1 for a sample."
    )
    example = Example({"x": [[1, 3], [4]]}, {"axis": 1})
    op(example, _spread_rule, name=name, role=Role.STATISTIC)(function)


_spread("var", "The variance: the mean squared distance from the mean")
_spread("std", "The standard deviation: the square root of `var`")


def _quantile_rule(
    x: TensorType, *, q: Fractions, axis: ReducedAxes | None, keepdims: bool
) -> Inferred[_Reducing]:
    for each in q if isinstance(q, list) else [q]:
        if not 0 <= each <= 1:
            raise invalid_attribute(f"q={shown(each)} is invalid: it should be from 0 to 1")
    along, out = _rule(floating, x, axis=axis, keepdims=keepdims).details
    if isinstance(q, list):
        if out.ragged:
            x = x.as_tensor("x", "for a list as q, unless its ragged axis is reduced")
            along, out = _rule(floating, x, axis=axis, keepdims=keepdims).details
        out = TensorType(FLOAT64, (len(q), *out.shape))
    cost = _SORT_COST * x.size + _QUANTILE_COST * out.size
    return Inferred(out, cost, scratch=0, details=_Reducing(along, out))


@op(Example({"x": [[4, 1, 2, 9], [5]]}, {"q": 0.5, "axis": 1}), _quantile_rule)
def quantile(
    ctx: ExecContext,
    reducing: _Reducing,
    /,
    x: Value,
    *,
    q: Fractions,
    axis: ReducedAxes | None = None,
    keepdims: bool = False,
) -> Value:
    """The value at a fraction of the way through the sorted entries, interpolated linearly.

    It is NaN where there are no entries, or one is NaN. Floats keep their dtype, and integers
    give float64. As in NumPy, a list as `q` gives float64.

    Args:
        x: The value. Reducing the ragged axis gives a tensor.
        q: From 0 to 1; the median is at 0.5. A list gives the result a new first axis.
        axis: The axis to reduce, or a list of them. Null reduces all.
        keepdims: Keep the reduced axis, with size 1.
    """
    (along, out), fractions = reducing, q if isinstance(q, list) else [q]
    return out.holding(quantiles(ctx, along.segments(ctx, x), fractions, out.dtype))
