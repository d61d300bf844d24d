"""Matrix products, tile by tile, so that an operand is never converted whole."""

from math import prod
from typing import Any

import numpy as np

from tensorwire._core.dtypes import BOOL, FLOAT32, DType, Tensor, is_float

from ....resources.context import ExecContext
from ....resources.tuning import TUNING
from ...results import product_shape
from ..parallel import blas
from ..parallel.regions import parallel_for
from ..parallel.split import split_slabs, touch_pages
from ..pointwise.drivers import converted
from ..simd import memory
from . import tiles
from .deep import is_deep, write_deep
from .integers import SCRATCH_BYTES, integer_product
from .scores import DEEPEST, ROWS_KEPT, is_ready, packed_queries, score_rows, scores

_NARROW_COLUMNS = 32


class Product:
    """Multiplies x (M, K) by y (K, N)."""

    def __init__(self, ctx: ExecContext, x: Tensor, y: Tensor, dtype: DType) -> None:
        self._ctx, self._x, self._y, self._dtype = ctx, x, y, dtype
        self._computed_as = memory.computed_as(dtype)
        (rows, depth), columns = x.shape, y.shape[1]
        # A deep product is one tile, so that a fused chain gets the bits of the separate step.
        self._is_deep = is_deep(x, y, dtype)
        self._tile = (
            tiles.Tile(rows, columns, depth)
            if self._is_deep
            else tiles.tile_for(rows, depth, columns, dtype, y.dtype != self._computed_as)
        )
        self._down, self._across = -(-rows // self._tile.height), -(-columns // self._tile.width)
        self._cost = tiles.cost(rows, depth, columns, dtype)
        suits_kernel = self._computed_as == FLOAT32 and 0 < depth <= DEEPEST and not self._is_deep
        # A few queries against a table's rows have a kernel of their own, for the transpose.
        self._is_flipped = (
            suits_kernel
            and 1 < rows <= columns // TUNING.flip_ratio
            and y.strides[0] < y.strides[1]
        )
        # The same kernel serves many rows against a few columns, which BLAS would first copy.
        self._is_narrow = (
            suits_kernel
            and 1 < columns <= min(rows // TUNING.flip_ratio, _NARROW_COLUMNS)
            and x.strides[1] < x.strides[0]
            and not self._is_flipped
        )
        self._packed: dict[int, Tensor] = {}
        ctx.budget.reserve(0 if self._is_deep else self._scratch_bytes())

    def _scratch_bytes(self) -> int:
        (height, width, depth), computed_as = self._tile, self._computed_as
        # A thread holds the result's tile, and perhaps a term to add to it.
        items = height * width * (1 if depth >= len(self._y) else 2)
        if is_float(self._dtype):
            items += depth * height * (self._x.dtype != computed_as)
            items += depth * width * (self._y.dtype != computed_as)
            a_tile = items * computed_as.itemsize
        else:
            a_tile = (items + depth * (height + width)) * SCRATCH_BYTES
        # The queries are copied twice as they are packed.
        packed = 2 * self._x.size * FLOAT32.itemsize * self._is_flipped
        packed += 2 * _NARROW_COLUMNS * len(self._y) * FLOAT32.itemsize * self._is_narrow
        return min(self._ctx.pool.threads, self._down * self._across) * a_tile + packed

    def _stripe(self, top: int) -> Tensor:
        return self._x[top : top + self._tile.height]

    def _multiply(self, top: int, left: int, out: Tensor | None = None) -> Tensor:
        self._ctx.deadline.check()
        x, y = self._stripe(top), self._y[:, left : left + self._tile.width]
        with np.errstate(all="ignore"):
            if self._is_deep:
                product = self._ctx.budget.empty((len(x), y.shape[1]), self._dtype)
                write_deep(self._ctx, x, y, product)
            elif self._is_flipped:
                if top not in self._packed:
                    self._packed[top] = packed_queries(x)
                table = converted(self._ctx, y, FLOAT32).T
                product = scores(self._ctx, table, self._packed[top], len(x)).T
            elif self._is_narrow:
                if left not in self._packed:
                    self._packed[left] = packed_queries(y.T)
                rows = converted(self._ctx, x, FLOAT32)
                product = scores(self._ctx, rows, self._packed[left], y.shape[1])
            elif len(y) > self._tile.depth:
                product = self._add_terms(x, y)
            else:
                product = _product(self._ctx, x, y, self._computed_as, out)
            if out is None:
                return product.astype(self._dtype, copy=False)
            if product is not out:
                out[...] = product
            return out

    def _add_terms(self, x: Tensor, y: Tensor) -> Tensor:
        ctx, step = self._ctx, self._tile.depth
        total = _product(ctx, x[:, :step], y[:step], self._computed_as)
        for at in range(step, len(y), step):
            if total.dtype == BOOL and total.all():
                break
            ctx.deadline.check()
            total += _product(ctx, x[:, at : at + step], y[at : at + step], self._computed_as)
        return total

    def write(self, out: Tensor) -> None:
        x, y, (height, width, _) = self._x, self._y, self._tile
        if self._is_narrow and is_ready(x) and is_ready(out):
            arguments = x.ravel(), len(y), packed_queries(y.T), y.shape[1], out.ravel()
            parallel_for(self._ctx, score_rows, arguments, len(x), self._cost, height=ROWS_KEPT)
            return

        def task(start: int, stop: int) -> None:
            for down, along in (divmod(tile, self._across) for tile in range(start, stop)):
                top, left = down * height, along * width
                self._multiply(top, left, out[top : top + height, left : left + width])

        touch_pages(self._ctx, out)
        with blas.single_threaded():
            self._ctx.split(task, self._down * self._across, self._cost)


def _write_product(ctx: ExecContext, x: Tensor, y: Tensor, out: Tensor) -> None:
    if is_deep(x, y, out.dtype):
        write_deep(ctx, x, y, out)
    else:
        Product(ctx, x, y, out.dtype).write(out)


def multiplied(ctx: ExecContext, x: Tensor, y: Tensor, dtype: DType) -> Tensor:
    out = ctx.budget.empty(product_shape(x.shape, y.shape), dtype)
    batch, (rows, columns), depth = out.shape[:-2], out.shape[-2:], x.shape[-1]
    if not batch:
        _write_product(ctx, x, y, out)
        return out
    x, y = (np.broadcast_to(each, (*batch, *each.shape[-2:])) for each in (x, y))
    if max(rows * columns, rows * depth, depth * columns) >= TUNING.product_tile_items:
        held = ctx.budget.held
        for index in np.ndindex(batch):
            _write_product(ctx, x[index], y[index], out[index])
            ctx.budget.release_to(held)
        return out
    computed_as = memory.computed_as(out.dtype)
    if is_float(dtype):
        items = sum(each.size for each in (x, y, out) if each.dtype != computed_as)
        scratch = items * computed_as.itemsize
    else:
        scratch = (x.size + y.size + out.size) * SCRATCH_BYTES
    # Each thread converts one slab at a time, and an item costs at least a quarter of its scratch.
    ctx.budget.reserve(min(scratch, ctx.pool.threads * 4 * TUNING.max_chunk_cost))

    def task(index: Any) -> None:
        target = out[index]
        with np.errstate(all="ignore"):
            if (product := _product(ctx, x[index], y[index], computed_as, target)) is not target:
                target[...] = product

    with blas.single_threaded():
        split_slabs(ctx, task, batch, prod(batch) * tiles.cost(rows, depth, columns, out.dtype))
    return out


def _product(
    ctx: ExecContext, x: Tensor, y: Tensor, computed_as: DType, out: Tensor | None = None
) -> Tensor:
    """Multiplies in one call of NumPy. Floats are written to `out`, if there is one."""
    x, y = converted(ctx, x, computed_as), converted(ctx, y, computed_as)
    if not is_float(computed_as):
        return integer_product(x, y)
    product: Tensor = np.matmul(x, y, out=out, casting="unsafe")
    return product
