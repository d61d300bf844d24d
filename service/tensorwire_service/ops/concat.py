from collections.abc import Sequence

from tensorwire._core.dtypes import Tensor, promote
from tensorwire._core.errors import invalid_input
from tensorwire._core.ragged import Ragged
from tensorwire._core.values import Value

from ..kernels.drivers import contiguous, joined, take_runs
from ..kernels.layout import lengths_of, running_offsets
from ..resources.context import ExecContext
from .framework.axis import checked_axis
from .framework.declaration import Example, op
from .framework.inference import Inferred, copying
from .framework.operands import as_ragged, as_tensor, entries
from .framework.purposes import Purpose
from .framework.tensor_type import TensorType
from .framework.text import moved

PURPOSE = Purpose.SHAPES


def _rule(xs: list[TensorType], *, axis: int | None) -> Inferred[TensorType]:
    if axis is None:
        xs, axis = [x.flattened() for x in xs], 0
    at = checked_axis(axis, xs[0].ndim, "xs[0]")
    out = _as_one_tensor(xs, at) or _as_sequences(xs, at)
    rows = len(xs) * out.batch if out.ragged else 0
    inferred = copying(out, rows, details=out)
    inferred.output_bytes = out.nbytes
    return inferred


def _misfit(shapes: Sequence[tuple[int | None, ...]], at: int) -> int | None:
    """Give the position of the first shape that differs from shapes[0] on an axis but `at`."""
    others = [(len(shape), shape[:at], shape[at + 1 :]) for shape in shapes]
    return next((position for position, each in enumerate(others) if each != others[0]), None)


def _as_one_tensor(xs: list[TensorType], at: int) -> TensorType | None:
    """Sequences of one length serve as a tensor, if the sizes then fit."""
    axes = [x.ragged for x in xs if x.ragged]
    if any(each.offsets is None or each.common_length is None for each in axes):
        return None
    shapes = [x.as_tensor("xs").shape for x in xs]
    if _misfit(shapes, at) is not None and axes:
        return None
    _check_fit(shapes, at)
    shape = (*shapes[0][:at], sum(each[at] for each in shapes), *shapes[0][at + 1 :])
    return TensorType(promote(x.dtype for x in xs), shape)


def _check_fit(shapes: Sequence[tuple[int | None, ...]], at: int) -> None:
    if (position := _misfit(shapes, at)) is not None:
        raise invalid_input(f"<xs[{position}]> may differ from <xs[0]> only on axis {at}")


def _as_sequences(xs: list[TensorType], at: int) -> TensorType:
    batches = [x.as_ragged(f"xs[{position}]") for position, x in enumerate(xs)]
    _check_fit([x.shape for x in batches], at)
    dtype, (steps, *element) = promote(x.dtype for x in xs), batches[0].flat_shape
    if at < 2:
        count = xs[0].batch if at else sum(x.batch for x in xs)
        return TensorType.sequences(
            dtype, count, sum(x.flat_shape[0] for x in batches), (*element,)
        )
    axis = next(x.ragged for x in xs if x.ragged)
    for position, x in enumerate(xs):
        if not (axis.matches(x.ragged) if x.ragged else axis.all_have_length(x.shape[1])):
            raise invalid_input(f"<xs[{position}]> needs the lengths of the others for axis {at}")
    element[at - 2] = sum(x.shape[at] for x in xs)
    return TensorType(dtype, (steps, *element), axis)


@op(Example({"a": [1, 2], "b": [3]}), _rule, cuda="views", text=moved("xs"))
def concat(ctx: ExecContext, out: TensorType, /, xs: list[Value], *, axis: int | None = 0) -> Value:
    """Join values along an axis that they have, as `np.concatenate`.

    Of ragged values, axis 0 joins the batches, and axis 1 joins each row's sequences. The
    result is a tensor if each value can serve as one and their sizes then fit, or else ragged.

    Args:
        xs: One or more values. Their dtypes are promoted to a common one.
        axis: The only axis on which their sizes may differ. Null flattens them first.
    """
    if axis is None:
        return joined(ctx, [contiguous(ctx, entries(x)).ravel() for x in xs], 0)
    at = axis % xs[0].ndim
    if out.ragged is None:
        return joined(ctx, [as_tensor(x) for x in xs], at)
    batches = [as_ragged(ctx, x) for x in xs]
    values = joined(ctx, [x.values for x in batches], max(at - 1, 0))
    if at > 1:
        return Ragged._trusted(values, batches[0].offsets)
    lengths = joined(ctx, [lengths_of(ctx, x.offsets) for x in batches], 0)
    one_after_another = Ragged._trusted(values, running_offsets(ctx, lengths))
    return _row_by_row(ctx, one_after_another, lengths, len(xs)) if at else one_after_another


def _row_by_row(ctx: ExecContext, runs: Ragged, lengths: Tensor, batches: int) -> Ragged:
    """Interleave the batches: row 0 of each, then row 1 of each, and so on."""

    def by_row(per_run: Tensor) -> Tensor:
        return contiguous(ctx, per_run.reshape(batches, len(per_run) // batches).T).ravel()

    bounds = running_offsets(ctx, by_row(lengths))
    values = take_runs(ctx, runs.values, by_row(runs.offsets[:-1]), bounds)
    return Ragged._trusted(values, contiguous(ctx, bounds[::batches]))
