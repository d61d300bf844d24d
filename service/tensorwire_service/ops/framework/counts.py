"""Inputs whose entries decide a result's size: lengths, repeats and group ids."""

from tensorwire._core.dtypes import FLOAT64, Tensor
from tensorwire._core.errors import error
from tensorwire._core.values import Value

from ...kernels.drivers import extent
from ...kernels.layout import stretches
from ...resources.context import ExecContext
from .indices import locate, whole_numbers
from .stretches import first_entry

# A rule gives this as the bound of such a size. No memory holds more, and no sum of it overflows.
MOST_ROWS = 2**48


def natural_numbers(
    ctx: ExecContext, x: Value, name: str, code: str = "invalid_input"
) -> tuple[Tensor, int]:
    """Refuses fractions and negative entries. Gives the entries, and the greatest or else -1."""
    numbers = whole_numbers(ctx, x, name)
    low, high = extent(ctx, numbers) if numbers.size else (0, -1)
    if low < 0:
        at = first_entry(ctx, numbers, lambda part: part < 0)
        raise error(code, f"{int(numbers.flat[at])} {locate(x, at)} <{name}> is below 0")
    return numbers, int(high)


def check_rows(rows: float, name: str) -> None:
    if rows > MOST_ROWS:
        raise error("limit_exceeded", f"<{name}> asks for more rows than any memory holds")


def check_total(ctx: ExecContext, counts: Tensor, greatest: int, name: str) -> None:
    """Refuses flat counts whose sum could overflow."""
    check_rows(greatest, name)
    if greatest * len(counts) > MOST_ROWS:
        check_rows(sum(counts[p].sum(dtype=FLOAT64) for p in stretches(ctx, len(counts))), name)
