"""flatten and unflatten."""

from tensorwire._core.dtypes import INT64, Tensor
from tensorwire._core.errors import invalid_input
from tensorwire._core.ragged import Ragged
from tensorwire._core.values import Value

from ..kernels.drivers import contiguous, on_host
from ..kernels.layout import running_offsets
from ..resources.context import ExecContext
from .framework.counts import check_total, natural_numbers
from .framework.declaration import Example, op
from .framework.inference import Inferred, view
from .framework.operands import as_ragged, entries
from .framework.purposes import Purpose
from .framework.tensor_type import RaggedAxis, TensorType, check_integers
from .framework.text import moved

PURPOSE = Purpose.SEQUENCES


def _flatten_rule(x: TensorType) -> Inferred[None]:
    steps = x if x.ndim == 1 else x.as_ragged("x")
    return view(TensorType(x.dtype, steps.flat_shape, is_bound=x.is_bound))


@op(Example({"x": [[1, 2], [], [3]]}), _flatten_rule, cuda="views", text=moved("x"))
def flatten(ctx: ExecContext, x: Value) -> Tensor:
    """Join the sequences end to end, as one (total, *E) tensor.

    So `tags[flatten(best.indices)]` has each hit's tags. Unlike an array's `flatten()`, it
    keeps the axes of the elements.

    Args:
        x: (B, ragged, *E) or (B, T, *E). One sequence of rank 1 stays as it is.
    """
    return entries(x if x.ndim == 1 else as_ragged(ctx, x))


def _unflatten_rule(values: TensorType, lengths: TensorType) -> Inferred[None]:
    if not values.ndim:
        raise invalid_input("<values> needs rank 1 or more")
    if lengths.ndim != 1:
        raise invalid_input("<lengths> needs rank 1: one length for each sequence")
    check_integers(lengths, "lengths")
    axis = RaggedAxis(lengths.size, values.batch)
    out = TensorType(values.dtype, values.flat_shape, axis, is_bound=True)
    return Inferred(out, cost=4 * lengths.nbytes, scratch=0, output_bytes=0)


@op(
    Example({"values": [1, 2, 3], "lengths": [2, 0, 1]}),
    _unflatten_rule,
    integer_inputs=("lengths",),
    cuda="views",
    text=moved("values"),
)
def unflatten(ctx: ExecContext, values: Tensor, lengths: Tensor) -> Ragged:
    """Cut rows into sequences of the given lengths: the inverse of `flatten`.

    Args:
        values: (total, *E).
        lengths: (B,), which add up to total.
    """
    numbers, longest = natural_numbers(ctx, on_host(lengths), "lengths")
    check_total(ctx, numbers, longest, "lengths")
    offsets = running_offsets(ctx, contiguous(ctx, numbers, INT64))
    if offsets.item(-1) != len(values):
        raise invalid_input(
            f"<lengths> adds up to {offsets.item(-1)}, not to the {len(values)} rows of <values>"
        )
    return Ragged._trusted(values, offsets)
