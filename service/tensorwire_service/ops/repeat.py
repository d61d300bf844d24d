from tensorwire._core.dtypes import INT64, Tensor
from tensorwire._core.errors import invalid_input
from tensorwire._core.ragged import Ragged
from tensorwire._core.values import Value

from ..kernels.drivers import contiguous, repeat_rows, take, take_runs
from ..kernels.layout import lengths_of, running_offsets, tabulated
from ..resources.context import ExecContext
from .framework.axis import checked_axis
from .framework.broadcast import check_steps
from .framework.counts import MOST_ROWS, check_rows, check_total, natural_numbers
from .framework.declaration import Example, op
from .framework.inference import Inferred
from .framework.operands import as_ragged, entries
from .framework.purposes import Purpose
from .framework.tensor_type import TensorType, check_integers
from .framework.text import moved

PURPOSE = Purpose.SHAPES


def _rule(x: TensorType, repeats: TensorType, *, axis: int | None) -> Inferred[int | None]:
    """Its details are the axis, counted from the front, or None if x is flattened."""
    is_flattened = axis is None or not x.ndim
    at = checked_axis(axis or 0, max(x.ndim, 1))
    if is_flattened:
        x = x.flattened()
    check_integers(repeats, "repeats")
    if repeats.ndim == 2 and at == 1:
        check_steps(x, repeats, "repeats")
        x = x.as_ragged("x")
    elif repeats.shape not in ((), (1,)):
        if x.shape[at] is None:
            raise invalid_input("<repeats> must be one number, or have one for each step of <x>")
        if repeats.shape != (x.shape[at],):
            place = "entries of <x>" if is_flattened else f"on axis {at} of <x>"
            raise invalid_input(
                f"<repeats> must be one number, or one for each of the {x.shape[at]} {place}"
            )
    if x.ragged and at < 2:
        out = TensorType.sequences(x.dtype, x.batch if at else MOST_ROWS, MOST_ROWS, x.shape[2:])
        assert out.ragged
        out.ragged.may_be_fewer = not at
    else:
        shape = list(x.flat_shape)
        shape[at - bool(x.ragged)] = MOST_ROWS
        out = TensorType(x.dtype, tuple(shape), x.ragged, is_bound=True)
    cost = 2 * (x.nbytes + repeats.nbytes)
    return Inferred(out, cost, scratch=0, output_bytes=0, details=None if is_flattened else at)


@op(
    Example({"x": [7, 8, 9], "repeats": [2, 0, 1]}),
    _rule,
    integer_inputs=("repeats",),
    ragged_from_dense=True,
    text=moved("x"),
)
def repeat(
    ctx: ExecContext, at: int | None, /, x: Value, repeats: Value, *, axis: int | None = None
) -> Value:
    """Repeat each entry along an axis, as `np.repeat`.

    Args:
        x: The value.
        repeats: One count for all, or one for each entry along the axis. For axis 1, it may be
            (B, T) or ragged, with a count for each step of each row; the result is then ragged.
        axis: The axis. Null flattens `x` first.
    """
    if at is None:
        x, at = contiguous(ctx, entries(x)).reshape(-1), 0
    if repeats.ndim == 2:
        x = as_ragged(ctx, x)
    if not isinstance(x, Ragged):
        return repeat_rows(ctx, x, _runs(ctx, repeats, x.shape[at]), at)
    if at == 0:
        return _sequences(ctx, x, _runs(ctx, repeats, len(x)))
    runs, bounds = _runs(ctx, repeats, x.values.shape[at - 1]), x.offsets
    values = repeat_rows(ctx, x.values, runs, at - 1)
    if at > 1:
        return Ragged._trusted(values, bounds)
    if isinstance(runs, int):
        return Ragged._trusted(values, tabulated(ctx, len(bounds), lambda p: bounds[p] * runs))
    return Ragged._trusted(values, take(ctx, runs, bounds))


def _runs(ctx: ExecContext, repeats: Value, size: int) -> int | Tensor:
    """Gives the one count, or the offsets of each entry's run."""
    numbers, most = natural_numbers(ctx, repeats, "repeats")
    if numbers.size == 1:
        check_rows(most * max(size, 1), "repeats")
        return most
    counts = contiguous(ctx, numbers).reshape(-1)
    check_total(ctx, counts, most, "repeats")
    return running_offsets(ctx, contiguous(ctx, counts, INT64))


def _sequences(ctx: ExecContext, x: Ragged, runs: int | Tensor) -> Ragged:
    lengths = repeat_rows(ctx, lengths_of(ctx, x.offsets), runs)
    check_total(ctx, lengths, len(x.values), "repeats")
    starts, offsets = repeat_rows(ctx, x.offsets[:-1], runs), running_offsets(ctx, lengths)
    return Ragged._trusted(take_runs(ctx, x.values, starts, offsets), offsets)
