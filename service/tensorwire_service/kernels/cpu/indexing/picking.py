"""Picks entries from each row of a matrix, and checks their places as it goes.

The places are often more bytes than the entries, so a pass of their own would be much of the time.
"""

import numpy as np

from tensorwire._core.dtypes import INT64, Tensor

from ....resources.context import ExecContext
from ....resources.tuning import TUNING
from ..jit import Counts, Items, ItemsOut, kernel
from ..parallel.regions import parallel_for
from ..pointwise.drivers import flat_bits

_PLACE_COST = 24


def pick_from_rows(ctx: ExecContext, x: Tensor, places: Tensor) -> Tensor | None:
    """Gives None for other shapes and dtypes, or a place out of range. Negatives count back."""
    if not (x.ndim == places.ndim == 2 and places.dtype == INT64 and len(x) == len(places)):
        return None
    if not (x.size and 0 < places.shape[1] <= TUNING.max_band_items):
        return None
    held, out = ctx.budget.held, ctx.budget.empty(places.shape, x.dtype)
    arguments = *(flat_bits(ctx, each) for each in (x, places, out)), x.shape[1], places.shape[1]
    if not parallel_for(ctx, _pick_checked, arguments, len(x), places.size * _PLACE_COST):
        return out
    ctx.budget.release_to(held)
    return None


@kernel()
def _pick_checked(
    x: Items, places: Counts, out: ItemsOut, width: int, count: int, start: int, stop: int
) -> bool:
    for row in range(start, stop):
        for at in range(row * count, (row + 1) * count):
            place = places[np.uint64(at)]
            place += place >> 63 & width
            if np.uint64(place) >= np.uint64(width):
                return True
            out[np.uint64(at)] = x[np.uint64(row * width + place)]
    return False
