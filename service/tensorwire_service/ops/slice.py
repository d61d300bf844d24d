from tensorwire._core.dtypes import Tensor
from tensorwire._core.errors import invalid_attribute
from tensorwire._core.ragged import Ragged
from tensorwire._core.values import Value

from ..kernels.drivers import take_runs
from ..kernels.layout import running_offsets, tabulated
from ..resources.context import ExecContext
from .framework.axis import checked_axis
from .framework.declaration import Example, op
from .framework.inference import ROW_COST, Inferred, view
from .framework.operands import map_entries
from .framework.purposes import Purpose
from .framework.tensor_type import TensorType
from .framework.text import moved

PURPOSE = Purpose.INDEXING

# No axis is this long, and sums of two such numbers still fit in int64.
_FAR = 2**61


def _python_slice(start: int | None, stop: int | None, step: int) -> slice:
    return slice(*(None if n is None else max(-_FAR, min(n, _FAR)) for n in (start, stop, step)))


def _is_whole(cut: slice) -> bool:
    return not cut.start and cut.stop is None and cut.step == 1


def _rule(
    x: TensorType, *, start: int | None, stop: int | None, step: int, axis: int
) -> Inferred[None]:
    at, cut = checked_axis(axis, x.ndim), _python_slice(start, stop, step)
    if not step:
        raise invalid_attribute("step=0 is invalid: it may be negative, but not zero")
    if _is_whole(cut):
        return view(TensorType(x.dtype, x.flat_shape, x.ragged, is_bound=x.is_bound))
    if x.ragged and at < 2:
        count = len(range(x.batch)[cut]) if at == 0 else x.batch
        out = TensorType.sequences(x.dtype, count, x.flat_shape[0], x.shape[2:])
        return Inferred(out, cost=ROW_COST * count, scratch=0, output_bytes=0)
    at, shape = at - (x.ragged is not None), x.flat_shape
    size = len(range(shape[at])[cut])
    return view(TensorType(x.dtype, (*shape[:at], size, *shape[at + 1 :]), x.ragged))


@op(
    Example({"x": [[1, 2, 3], [4]]}, {"start": -2, "axis": 1}),
    _rule,
    name="slice",
    cuda="views",
    text=moved("x"),
)
def slice_(
    ctx: ExecContext,
    x: Value,
    *,
    start: int | None = None,
    stop: int | None = None,
    step: int = 1,
    axis: int = 0,
) -> Value:
    """Python's `start:stop:step` along an axis. A tensor is not copied.

    On the ragged axis it cuts each sequence: `start=-50` keeps the last 50 steps.

    Args:
        x: The value.
        start: The first position; a negative one counts from the end.
        stop: The position to stop before. Either may lie outside the axis.
        step: The distance between positions. A negative one goes backwards.
        axis: The axis.
    """
    at, cut = axis % x.ndim, _python_slice(start, stop, step)
    if _is_whole(cut):
        return x
    if isinstance(x, Ragged) and at < 2:
        return _steps(ctx, x, cut) if at else _sequences(ctx, x, cut)
    before = (slice(None),) * (at - isinstance(x, Ragged))
    return map_entries(x, lambda values: values[(*before, cut)])


def _sequences(ctx: ExecContext, x: Ragged, cut: slice) -> Ragged:
    starts, ends = x.offsets[:-1][cut], x.offsets[1:][cut]
    lengths = tabulated(ctx, len(starts), lambda part: ends[part] - starts[part])
    offsets = running_offsets(ctx, lengths)
    if cut.step == 1 and len(starts):
        return Ragged._trusted(x.values[starts[0] : ends[-1]], offsets)
    starts = tabulated(ctx, len(starts), lambda part: starts[part].copy())
    return Ragged._trusted(take_runs(ctx, x.values, starts, offsets), offsets)


def _steps(ctx: ExecContext, x: Ragged, cut: slice) -> Ragged:
    starts, ends = x.offsets[:-1], x.offsets[1:]
    is_backward = cut.step < 0

    def place(part: slice, index: int | None, is_stop: bool) -> Tensor:
        """Do as `slice.indices` does for each sequence, as positions among all the steps."""
        low: Tensor = starts[part] - is_backward
        high: Tensor = ends[part] - is_backward
        if index is None:
            return high if is_stop != is_backward else low
        unclipped: Tensor = (ends if index < 0 else starts)[part] + index
        return unclipped.clip(low, high)

    firsts = tabulated(ctx, len(x), lambda part: place(part, cut.start, False))

    def kept(part: slice) -> Tensor:
        rounded_up: Tensor = -((firsts[part] - place(part, cut.stop, True)) // cut.step)
        return rounded_up.clip(0)

    offsets = running_offsets(ctx, tabulated(ctx, len(x), kept))
    return Ragged._trusted(take_runs(ctx, x.values, firsts, offsets, cut.step), offsets)
