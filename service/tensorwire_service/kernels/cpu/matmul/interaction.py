"""The greatest or least products of each sequence's rows with a matrix, a tile at a time."""

from typing import NamedTuple

import numpy as np

from tensorwire._core.dtypes import DType, Tensor

from ....resources.context import ExecContext
from ...layout import Segments
from ..indexing.gather import take_runs
from ..parallel import blas
from ..reduction.extremes import extremes
from .products import Product

# A tile's entry needs at most a copy in row order, and an extreme with its int64 place.
_SCRATCH_AN_ENTRY = 3 * 8
# A sequence needs three int64 temporaries while a stripe's bounds are worked out.
_SCRATCH_A_SEQUENCE = 3 * 8


class Sequences(NamedTuple):
    """Runs of the rows of a matrix, as if they were copied end to end and cut by `offsets`."""

    rows: Tensor
    offsets: Tensor
    # Each run starts here in `rows`. This is None if they lie end to end already.
    starts: Tensor | None = None


class _Interaction(Product):
    """This product has the tiles of the whole one, and so the same bits."""

    def __init__(self, ctx: ExecContext, x: Sequences, y: Tensor, dtype: DType) -> None:
        rows, offsets, starts = self._sequences = x
        if starts is not None:  # Only the shape and dtype of this are used.
            rows = np.broadcast_to(np.zeros((), rows.dtype), (offsets.item(-1), len(y)))
        super().__init__(ctx, rows, y, dtype)
        a_row = self._tile.width * _SCRATCH_AN_ENTRY + len(y) * rows.itemsize * (starts is not None)
        at_once = min(ctx.pool.threads, self._down * self._across)
        ctx.budget.reserve(at_once * self._tile.height * a_row + len(offsets) * _SCRATCH_A_SEQUENCE)

    def _pieces(self, top: int) -> tuple[Tensor, Tensor]:
        """Gives the sequences that have rows in this stripe, and the offsets that cut it."""
        offsets, bottom = self._sequences.offsets, min(top + self._tile.height, len(self._x))
        first, end = offsets.searchsorted([top + 1, bottom]) - [1, 0]
        numbers = first + np.flatnonzero(offsets[first:end] != offsets[first + 1 : end + 1])
        return numbers, np.append(np.maximum(offsets[numbers], top), bottom) - top

    def _stripe(self, top: int) -> Tensor:
        rows, offsets, starts = self._sequences
        if starts is None:
            return super()._stripe(top)
        numbers, bounds = self._pieces(top)
        firsts = starts[numbers] + np.maximum(top - offsets[numbers], 0)
        return take_runs(self._ctx.for_tile(), rows, firsts, bounds)

    def extremes(self, largest: bool) -> Tensor:
        ctx, offsets, (height, width, _) = self._ctx, self._sequences.offsets, self._tile
        out = ctx.budget.empty((len(offsets) - 1, self._y.shape[1]), self._dtype)
        # A stripe that starts within a sequence notes that sequence, and what it found for it.
        continued: dict[int, int] = {}
        rests = ctx.budget.empty((self._down, out.shape[1]), self._dtype)

        def task(start: int, stop: int) -> None:
            for stripe, along in (divmod(tile, self._across) for tile in range(start, stop)):
                top, columns = stripe * height, slice(along * width, (along + 1) * width)
                tile = np.ascontiguousarray(self._multiply(top, columns.start))
                numbers, bounds = self._pieces(top)
                found, _ = extremes(ctx.for_tile(), Segments(tile, bounds), largest)
                if offsets[numbers[0]] < top:
                    continued[stripe], rests[stripe, columns] = numbers[0], found[0]
                    numbers, found = numbers[1:], found[1:]
                out[numbers, columns] = found

        with blas.single_threaded():
            ctx.split(task, self._down * self._across, self._cost)
        with np.errstate(invalid="ignore"):
            for stripe, number in sorted(continued.items()):
                ctx.deadline.check()
                best, rest = out[number], rests[stripe]
                # As in `extremes`, the first NaN wins, and so does the first of a tie.
                stays = (best >= rest if largest else best <= rest) | np.isnan(best)
                np.copyto(best, rest, where=~stays)
        return out


def extreme_products(
    ctx: ExecContext, x: Sequences, y: Tensor, dtype: DType, largest: bool
) -> Tensor:
    """Gives (sequences, columns of y) for a nonempty product. An empty sequence's are unset."""
    return _Interaction(ctx, x, y, dtype).extremes(largest)
