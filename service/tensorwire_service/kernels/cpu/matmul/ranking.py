"""The best entries of a product's rows, after elementwise steps and a mask, a tile at a time."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorwire._core.dtypes import DType, Tensor
from tensorwire._core.ragged import Ragged

from ....resources.work import Work
from ...formula import Formula, FormulaBuilder, operand
from ...layout import Exclusions
from ...ordering import Order
from ..indexing.gather import take
from ..pointwise.interpreter import cost_of_an_entry, evaluate
from ..topk.exclusions import kept
from ..topk.heaps import Heaps
from ..topk.masked import Mask, filled_slots, offer_wanted
from .products import Product

# Of an entry of a tile: its new score at the widest, a copy of that in row order, and its flag.
_SCRATCH_AN_ENTRY = 8 + 8 + 1


class Stage(NamedTuple):
    """An elementwise step that refuses no entry, and keeps the shape of the scores."""

    formula: Formula
    # Each broadcasts to the scores. None stands for the scores so far.
    operands: Sequence[Tensor | None]
    dtype: DType


class _Rescored(Product):
    def __init__(
        self,
        work: Work,
        x: Tensor,
        y: Tensor,
        dtype: DType,
        stages: Sequence[Stage],
        where: Tensor | None,
    ) -> None:
        super().__init__(work, x, y, dtype)
        shape, builder, scores = (len(x), y.shape[1]), FormulaBuilder(), operand(0)
        self._operands: list[Tensor] = []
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
        at_once = min(work.pool.threads, self._down * self._across)
        work.budget.reserve(at_once * self._tile.height * self._tile.width * _SCRATCH_AN_ENTRY)

    def _offer(self, heaps: Heaps, tile: Tensor, order: Order, top: int, left: int) -> None:
        work, (height, width) = self._work.for_tile(), tile.shape
        window = np.s_[top : top + height, left : left + width]
        if self._formula:
            operands = [tile, *(each[window] for each in self._operands)]
            if self._is_flipped and self._where is None:  # In the order in which the tile lies.
                flipped = [each.T for each in operands]
                tile = evaluate(work, self._formula, flipped, (width, height), self._ranked_as).T
            else:
                tile = evaluate(work, self._formula, operands, tile.shape, self._ranked_as)
        if self._where is None:
            super()._offer(heaps, tile, order, top, left)
            return
        offsets, flags = np.arange(0, tile.size + 1, width), self._where[window]
        if flags.strides[0]:
            mask = Mask(flags.ravel(), offsets)
        else:
            mask = Mask(flags[0].ravel(), np.zeros_like(offsets))
        bits = tile.ravel().view(f"i{tile.itemsize}")
        offer_wanted(work, heaps, bits, offsets, mask, order, top, left)


def best_rescored(
    work: Work,
    x: Tensor,
    y: Tensor,
    dtype: DType,
    stages: Sequence[Stage],
    where: Tensor | None,
    slots: Tensor,
    largest: bool,
    exclusions: Exclusions | None,
) -> tuple[Ragged, Ragged]:
    """As `best_products`, except that `where` may leave a row fewer entries than it has slots."""
    found = slots if exclusions is None else exclusions.widened(work, slots)
    values, places = _Rescored(work, x, y, dtype, stages, where).best(found, largest)
    if exclusions is not None:
        allowed = kept(work, exclusions, places, found, slots)
        values, places = take(work, values, allowed), take(work, places, allowed)
    if where is not None:
        filled, slots = filled_slots(work, places, slots)
        values, places = take(work, values, filled), take(work, places, filled)
    return Ragged._trusted(values, slots), Ragged._trusted(places, slots)
