"""Matrix products, tile by tile, so that an operand is never converted whole."""

from math import prod
from typing import Any

import numpy as np

from tensorwire._core.dtypes import FLOAT32, DType, Shape, Tensor, is_float, is_half
from tensorwire._core.ragged import offsets_of

from ...resources.work import Work
from ..layout import even_offsets, lengths_of, repeated
from . import blas
from .elementwise import split_slabs
from .halves import converted
from .heaps import Heaps
from .order import order_of, values_of
from .scores import DEEPEST, packed_queries, scores
from .topk import Exclusions, merge

TILE_ITEMS = 1 << 18
TILE_SIDE = 256
FLIP_RATIO = 16
_LARGEST_TILE_FLOPS = 1 << 32


class Product:
    """x (M, K) times y (K, N). Tiles follow from the shapes alone, not from the thread count."""

    def __init__(self, work: Work, x: Tensor, y: Tensor, dtype: DType) -> None:
        self._work, self._x, self._y, self.dtype = work, x, y, dtype
        self._computed_as = _computed_as(dtype)
        (rows, depth), columns = x.shape, y.shape[1]
        self.shape: tuple[int, int] = (rows, columns)
        depth = max(depth, 1)
        side = max(min(TILE_SIDE, int((_LARGEST_TILE_FLOPS / depth) ** 0.5)), 1)
        # A tile that is converted should stay in the cache until it is multiplied.
        tile_of_y = TILE_ITEMS * (8 if y.dtype == self._computed_as else 1)
        widest = max(side, min(TILE_ITEMS // max(min(rows, side), 1), tile_of_y // depth))
        self.width: int = max(min(columns, widest - widest % side), 1)
        self.height: int = max(min(rows, max(2 * side, TILE_ITEMS // max(depth, self.width))), 1)
        # A few queries against a table's rows have a kernel of their own, for the transpose.
        self._is_flipped = (
            1 < rows <= columns // FLIP_RATIO
            and y.strides[0] < y.strides[1]
            and self._computed_as == FLOAT32
            and 0 < len(y) <= DEEPEST
        )
        self._packed: dict[int, Tensor] = {}
        self.cost = _cost(rows, depth, columns, dtype)
        items = self.height * self.width
        items += depth * self.height * (x.dtype != self._computed_as)
        items += depth * self.width * (y.dtype != self._computed_as)
        items = min(work.pool.threads, self.tiles) * items + 2 * x.size * self._is_flipped
        work.budget.reserve(items * self._computed_as.itemsize)

    @property
    def across(self) -> int:
        return -(-self.shape[1] // self.width)

    @property
    def tiles(self) -> int:
        return self.across * -(-self.shape[0] // self.height)

    def tile(self, top: int, left: int, out: Tensor | None = None) -> Tensor:
        x = self._x[top : top + self.height]
        y = converted(self._work, self._y[:, left : left + self.width], self._computed_as)
        with np.errstate(all="ignore"):
            if not self._is_flipped:
                x = converted(self._work, x, self._computed_as)
                product: Tensor = np.matmul(x, y, out=out, casting="unsafe")
            else:
                if top not in self._packed:
                    self._packed[top] = packed_queries(x)
                product = scores(self._work, y.T, self._packed[top], len(x)).T
                if out is not None:
                    out[...] = product
            return product.astype(self.dtype, copy=False)

    def write(self, out: Tensor) -> None:
        def task(start: int, stop: int) -> None:
            for down, along in (divmod(tile, self.across) for tile in range(start, stop)):
                top, left = down * self.height, along * self.width
                self.tile(top, left, out[top : top + self.height, left : left + self.width])

        with blas.single_threaded():
            self._work.split(task, self.tiles, self.cost)

    def best(self, wanted: Tensor, largest: bool) -> tuple[Tensor, Tensor]:
        """The values and columns of the best wanted[i] entries of row i, never holding a row whole.

        Each thread keeps heaps for the tiles that it takes, and the heaps are merged.
        """
        work, order = self._work, order_of(self.dtype, reverse=not largest)
        slots, rows = offsets_of(wanted), self.shape[0]
        takers = min(work.pool.threads, self.across)
        heaps = [Heaps(work, slots) for _ in range(takers)]
        stripes = -(-rows // self.height)
        # Shared, so that a thread on a slow or busy core takes fewer tiles.
        untaken = [iter(range(self.across)) for _ in range(stripes)]

        def task(start: int, stop: int) -> None:
            for stripe, taker in (divmod(part, takers) for part in range(start, stop)):
                top, bottom = stripe * self.height, min((stripe + 1) * self.height, rows)
                heaps[taker].clear(top, bottom)
                for along in untaken[stripe]:
                    work.deadline.check()
                    tile = self.tile(top, left := along * self.width)
                    bits = tile.view(f"i{tile.itemsize}")
                    if self._is_flipped:
                        heaps[taker].offer_columns(np.ascontiguousarray(bits.T), order, top, left)
                    else:
                        offsets = np.arange(0, bits.size + 1, bits.shape[1])
                        heaps[taker].offer(bits.ravel(), offsets, order, top, left)
                heaps[taker].finish(top, bottom)

        with blas.single_threaded():
            work.split(task, stripes * takers, self.cost)
        keys, places = _side_by_side(work, heaps, slots, wanted)
        chosen = merge(work, keys, slots * takers, slots)
        return values_of(keys[chosen], self.dtype, order), places[chosen]


def _side_by_side(
    work: Work, heaps: list[Heaps], slots: Tensor, wanted: Tensor
) -> tuple[Tensor, Tensor]:
    """Every thread's candidates for row 0, then for row 1, and so on."""
    rows = repeated(work, even_offsets(work, len(wanted), 1)[:-1], slots)
    work.budget.reserve(40 * len(rows) * len(heaps))
    keys = np.concatenate([each.keys for each in heaps])
    places = np.concatenate([each.places for each in heaps])
    # Sorting by place too sends the slots that a thread left unfilled to the back.
    arrangement = np.lexsort((places, np.tile(rows, len(heaps))))
    return keys[arrangement], places[arrangement]


def best_products(
    work: Work,
    x: Tensor,
    y: Tensor,
    dtype: DType,
    slots: Tensor,
    largest: bool,
    exclusions: Exclusions | None,
) -> tuple[Tensor, Tensor]:
    """As `best_entries`, for the rows of x @ y."""
    found = slots if exclusions is None else slots + offsets_of(exclusions.counts)
    values, places = Product(work, x, y, dtype).best(lengths_of(work, found), largest)
    if exclusions is None:
        return values, places
    kept = exclusions.kept(places, found, slots)
    return values[kept], places[kept]


def product_shape(x: Shape, y: Shape) -> Shape:
    batch = np.broadcast_shapes(x[:-2], y[:-2]) if len(x) + len(y) > 4 else ()
    return (*batch, x[-2], y[-1])


def multiplied(work: Work, x: Tensor, y: Tensor, dtype: DType) -> Tensor:
    """x @ y, not empty, for operands of rank 2 or more whose leading axes broadcast."""
    out = work.budget.empty(product_shape(x.shape, y.shape), dtype)
    batch, (rows, columns), depth = out.shape[:-2], out.shape[-2:], x.shape[-1]
    x, y = (np.broadcast_to(each, (*batch, *each.shape[-2:])) for each in (x, y))
    if max(rows * columns, rows * depth, depth * columns) >= TILE_ITEMS or not batch:
        held = work.budget.held
        for index in np.ndindex(batch):
            Product(work, x[index], y[index], out.dtype).write(out[index])
            work.budget.release_to(held)
        return out
    computed_as = _computed_as(out.dtype)
    work.budget.reserve(
        sum(e.size for e in (x, y, out) if e.dtype != computed_as) * computed_as.itemsize
    )

    def task(index: Any) -> None:
        left, right = [converted(work, each[index], computed_as) for each in (x, y)]
        with np.errstate(all="ignore"):
            np.matmul(left, right, out=out[index], casting="unsafe")

    with blas.single_threaded():
        split_slabs(work, task, batch, prod(batch) * _cost(rows, depth, columns, out.dtype))
    return out


def _computed_as(dtype: DType) -> DType:
    return FLOAT32 if is_half(dtype) else dtype


def _cost(rows: int, depth: int, columns: int, dtype: DType) -> int:
    multiplications = rows * depth * columns
    moved = dtype.itemsize * (rows * depth + depth * columns + rows * columns)
    return moved + (multiplications // 4 if is_float(dtype) else multiplications * 8)
