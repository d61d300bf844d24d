"""The best entries of a product's rows, after elementwise steps and a mask, a tile at a time."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorwire._core.dtypes import FLOAT32, DType, Tensor
from tensorwire._core.ragged import Ragged

from ....resources.context import ExecContext
from ...formula import Formula, FormulaBuilder, operand
from ...layout import Exclusions, Segments, tabulated
from ...ordering import Order, order_of, values_of
from ..indexing.gather import take
from ..parallel import blas
from ..pointwise.interpreter import cost_of_an_entry, evaluate
from ..topk.exclusions import kept, widened
from ..topk.heaps import Heaps, Mask
from .products import Product
from .scanning import best_rows
from .scores import is_ready

# A tile's entry needs its new score at the widest, a copy of that in row order, and its flag.
_SCRATCH_AN_ENTRY = 8 + 8 + 1


class Stage(NamedTuple):
    """An elementwise step that refuses no entry, and keeps the shape of the scores."""

    formula: Formula
    # Each operand broadcasts to the scores. None stands for the scores so far.
    operands: Sequence[Tensor | None]
    dtype: DType


class _RankedProduct(Product):
    def __init__(
        self,
        ctx: ExecContext,
        x: Tensor,
        y: Tensor,
        dtype: DType,
        stages: Sequence[Stage],
        where: Tensor | None,
    ) -> None:
        super().__init__(ctx, x, y, dtype)
        shape, builder, scores = (len(x), y.shape[1]), FormulaBuilder(), operand(0)
        self._operands: list[Tensor] = []
        self._ranked_as = dtype
        for stage in stages:
            terms = []
            for each in stage.operands:
                if each is not None:
                    self._operands.append(np.broadcast_to(each, shape))
                terms.append(scores if each is None else operand(len(self._operands)))
            scores, self._ranked_as = builder.inline(stage.formula, terms), stage.dtype
        self._formula = builder.formula
        self._where = None if where is None else np.broadcast_to(where, shape)
        self._cost += len(x) * y.shape[1] * cost_of_an_entry(self._formula)
        if stages or where is not None:
            at_once = min(ctx.pool.threads, self._down * self._across)
            ctx.budget.reserve(at_once * self._tile.height * self._tile.width * _SCRATCH_AN_ENTRY)

    def best(self, slots: Tensor, largest: bool) -> tuple[Tensor, Tensor]:
        """Gives the values and columns of each row's best entries, and never holds a row whole."""
        ctx, dtype, rows = self._ctx, self._ranked_as, self._y.T
        order = order_of(dtype, reverse=not largest)
        is_plain = self._is_flipped and not self._formula and self._where is None
        if is_plain and self._down == 1 and dtype == FLOAT32 and is_ready(rows):
            *others, merged = best_rows(ctx, self._x, rows, order, slots, self._cost)
        else:
            *others, merged = self._by_tiles(slots, order)
        merged.merge(others, slots)
        keys = merged.keys
        values = tabulated(ctx, len(keys), lambda part: values_of(keys[part], dtype, order), dtype)
        return values, merged.places

    def _by_tiles(self, slots: Tensor, order: Order) -> list[Heaps]:
        """Each tile borrows heaps that no other thread is using for its rows."""
        ctx, (height, width, _) = self._ctx, self._tile
        heaps = [Heaps(ctx, slots) for _ in range(min(ctx.pool.threads, self._across))]
        for each in heaps:
            each.clear(0, len(self._x))
        idle = [heaps.copy() for _ in range(self._down)]

        def task(start: int, stop: int) -> None:
            for stripe, along in (divmod(tile, self._across) for tile in range(start, stop)):
                top, left = stripe * height, along * width
                tile, own = self._rescored(top, left), idle[stripe].pop()
                try:
                    self._offer(own, tile, order, top, left)
                finally:
                    idle[stripe].append(own)

        with blas.single_threaded():
            ctx.split(task, self._down * self._across, self._cost)
        return heaps

    def _rescored(self, top: int, left: int) -> Tensor:
        tile = self._multiply(top, left)
        if not self._formula:
            return tile
        ctx, (height, width) = self._ctx.for_tile(), tile.shape
        window = np.s_[top : top + height, left : left + width]
        operands = [tile, *(each[window] for each in self._operands)]
        if self._is_flipped and self._where is None:  # This keeps the tile's order in memory.
            flipped = [each.T for each in operands]
            return evaluate(ctx, self._formula, flipped, (width, height), self._ranked_as).T
        return evaluate(ctx, self._formula, operands, tile.shape, self._ranked_as)

    def _offer(self, heaps: Heaps, tile: Tensor, order: Order, top: int, left: int) -> None:
        bits, (height, width) = tile.view(f"i{tile.itemsize}"), tile.shape
        if self._is_flipped and self._where is None:
            heaps.offer_columns(np.ascontiguousarray(bits.T), order, top, left)
            return
        offsets, mask = np.arange(0, tile.size + 1, width), None
        if self._where is not None:
            flags = self._where[top : top + height, left : left + width]
            shared = not flags.strides[0]
            mask = Mask(flags[0].ravel(), 0 * offsets) if shared else Mask(flags.ravel(), offsets)
        heaps.offer(Segments(bits.reshape(-1, 1), offsets), order, top, np.full(height, left), mask)


def best_products(
    ctx: ExecContext,
    x: Tensor,
    y: Tensor,
    dtype: DType,
    slots: Tensor,
    largest: bool,
    exclusions: Exclusions | None,
) -> tuple[Tensor, Tensor]:
    values, places = best_rescored(ctx, x, y, dtype, (), None, slots, largest, exclusions)
    return values.values, places.values


def best_rescored(
    ctx: ExecContext,
    x: Tensor,
    y: Tensor,
    dtype: DType,
    stages: Sequence[Stage],
    where: Tensor | None,
    slots: Tensor,
    largest: bool,
    exclusions: Exclusions | None,
) -> tuple[Ragged, Ragged]:
    """Adjusts the scores by the stages first. `where` may leave a row fewer entries than slots."""
    found = widened(ctx, slots, exclusions)
    values, places = _RankedProduct(ctx, x, y, dtype, stages, where).best(found, largest)
    if exclusions is not None or where is not None:
        chosen, slots = kept(ctx, exclusions, places, found, slots)
        values, places = take(ctx, values, chosen), take(ctx, places, chosen)
    return Ragged._trusted(values, slots), Ragged._trusted(places, slots)
