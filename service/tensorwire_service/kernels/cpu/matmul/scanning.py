"""The best float32 products of a few queries with a table's rows, with no Python between chunks."""

import numpy as np

from tensorwire._core.dtypes import FLOAT32, INT64, Tensor

from ....resources.context import ExecContext
from ....resources.tuning import TUNING
from ...ordering import Order
from ..jit import Counts, CountsOut, Items, ItemsOut, kernel
from ..parallel.regions import parallel_for
from ..simd.addresses import atomic_store, compare_and_swap, start_of
from ..simd.blocks import BLOCK
from ..simd.calls import call_kernel
from ..topk.heaps import Heaps, offer_columns
from .scores import ROWS_KEPT, packed_queries, score_rows

# A tile of scores is this fraction of a product's, so that it stays in the cache with its rows.
_TILE_SHARE = 4


def best_rows(
    ctx: ExecContext, queries: Tensor, rows: Tensor, order: Order, slots: Tensor, cost: float
) -> list[Heaps]:
    """Gives each thread's heaps, still to be merged. `rows` is contiguous, and no heap is empty."""
    packed, count = packed_queries(queries), len(queries)
    threads = min(ctx.pool.threads, -(-len(rows) // ROWS_KEPT))
    keys, places = ctx.budget.empty((2, threads, slots.item(-1)), INT64)
    heaps = [Heaps(ctx, slots, *each) for each in zip(keys, places, strict=True)]
    for each in heaps:
        each.clear(0, count)
    tile_rows = min(max(TUNING.product_tile_items // (_TILE_SHARE * count), 1), len(rows))
    scratch = (tile_rows + 1) * count + BLOCK, FLOAT32
    ctx.budget.reserve(threads * scratch[0] * FLOAT32.itemsize)
    bits = packed.view(np.int32)
    score = score_rows.address(ctx, (packed, 0, packed, 0, packed))
    offer = offer_columns.address(ctx, (bits, order, 0, slots, keys, places, bits))
    product = score, rows.ravel(), rows.shape[1], packed, tile_rows
    ranking = offer, order, slots, keys.ravel(), places.ravel(), np.zeros(threads, INT64)
    parallel_for(
        ctx, _scan, (*product, *ranking), len(rows), cost, height=ROWS_KEPT, scratch=scratch
    )
    return heaps


@kernel(warm=["float32"])
def _scan(
    score: int,
    rows: Items,
    depth: int,
    packed: Items,
    tile_rows: int,
    offer: int,
    order: Order,
    slots: Counts,
    keys: CountsOut,
    places: CountsOut,
    in_use: CountsOut,
    scratch: ItemsOut,
    start: int,
    stop: int,
) -> int:
    """A chunk borrows heaps that no other thread is using."""
    queries, own, outcome = len(slots) - 1, 0, 0
    while not compare_and_swap(start_of(in_use) + 8 * own, 0, 1):
        own = (own + 1) % len(in_use)
    heaps = slots, keys[own * slots[queries] :], places[own * slots[queries] :]
    for top in range(start, stop, tile_rows):
        count = min(tile_rows, stop - top)
        tile, floors = scratch[: count * queries], scratch[count * queries :]
        outcome |= call_kernel(score, (rows[top * depth :], depth, packed, queries, tile, 0, count))
        outcome |= call_kernel(offer, (tile, order, top, heaps, floors))
    atomic_store(start_of(in_use) + 8 * own, 0)
    return outcome
