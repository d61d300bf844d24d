"""Picks entries from each row of a matrix, and checks their places as it goes.

The places are often more bytes than the entries, so a pass of their own would be much of the time.
"""

from functools import partial
from typing import Any, NamedTuple

from tensorwire._core.dtypes import INT64, DType, Tensor

from ....resources.context import ExecContext
from ....resources.tuning import TUNING
from ..parallel.regions import loop_over, run_loop
from ..pointwise.drivers import contiguous
from ..simd.addresses import address_of
from ..simd.emitting import I64, for_steps
from ..simd.loops import Group, Loop
from ..simd.memory import Memory
from ..simd.vectors import unsigned

_PLACE_COST = 24


class _Picking(NamedTuple):
    """A loop's arguments."""

    x: Any
    width: Any
    places: Any
    count: Any
    out: Any


def pick_from_rows(ctx: ExecContext, x: Tensor, places: Tensor) -> Tensor | None:
    """Gives None for other shapes and dtypes, or a place out of range. Negatives count back."""
    if not (x.ndim == places.ndim == 2 and places.dtype == INT64 and len(x) == len(places)):
        return None
    if not (x.size and 0 < places.shape[1] <= TUNING.max_band_items):
        return None
    loop, held = _PICKS.addresses(ctx, unsigned(1))[f"pick{x.itemsize}"], ctx.budget.held
    x, places = contiguous(ctx, x), contiguous(ctx, places)
    out = ctx.budget.empty(places.shape, x.dtype)
    arguments = address_of(x), x.shape[1], address_of(places), places.shape[1], address_of(out)
    if not run_loop(ctx, loop, len(x), places.size * _PLACE_COST, (x, places, out), arguments):
        return out
    ctx.budget.release_to(held)
    return None


def _emit(dtype: DType, context: Any, builder: Any, given: _Picking, row: Any) -> None:
    memory = partial(Memory, context, builder, lanes=1)
    x, out, places = memory(given.x, dtype), memory(given.out, dtype), memory(given.places, INT64)
    start, first = builder.mul(row, given.width), builder.mul(row, given.count)

    def pick(at: Any) -> None:
        place = places.item(at)
        place = builder.add(place, builder.and_(builder.ashr(place, I64(63)), given.width))
        with builder.if_then(builder.icmp_unsigned(">=", place, given.width), likely=False):
            builder.ret(I64(1))
        out.store(x.load(builder.add(start, place)), at)

    for_steps(builder, first, builder.add(first, given.count), 1, pick)


def _loops_for(_: DType) -> dict[str, Loop]:
    return {f"pick{n}": loop_over(_Picking, partial(_emit, unsigned(n))) for n in (1, 2, 4, 8)}


_PICKS = Group("picks", _loops_for, warm=["uint8"])
