"""Loops that take a fiber's entries into a running result, such as a sum or a product.

The order in which they are taken follows from the shape alone, and so does the result.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

from tensorwire._core.dtypes import DType

from ...ordering import NOWHERE
from ..simd.emitting import I64, for_steps, for_vectors
from ..simd.loops import Loop
from ..simd.memory import Memory
from ..simd.vectors import Variable, Vector, first_lanes, where, zeros
from .loops import ACROSS_LANES, Columns, Reducing, Tile, fetch_ahead, over_segments, rows_of

# A fiber has so many partial results, which is enough to keep a CPU's adders busy.
_PARTIAL_RESULTS = 32

# These vectors hold a running result in each lane.
State: TypeAlias = tuple[Vector, ...]
# This takes the address and dtype of an array with an item for each result, and loads each lane's.
Reader: TypeAlias = Callable[[Any, DType], Vector]


class Fold(ABC):
    """Emits the steps of one reduction, for entries of the dtype of `x`."""

    # Along a long fiber, `take` is given so many vectors at once.
    depth = 1
    # Going across, a tile of one of these numbers of vectors has a loop of its own.
    narrow_tiles: tuple[int, ...] = ()

    def __init__(self, x: Memory, given: Reducing) -> None:
        self.x, self.given = x, given

    def constant(self, number: float, dtype: DType) -> Vector:
        return zeros(self.x.builder, dtype, self.x.lanes).like(number)

    def store(
        self, results: Vector, address: Any, at: Any, count: Any, dtype: DType | None = None
    ) -> None:
        dtype = results.dtype if dtype is None else dtype
        self.x._replace(address=address, dtype=dtype, lanes=results.lanes).store(results, at, count)

    @abstractmethod
    def start(self, read: Reader) -> State: ...

    def padding(self, state: State) -> Vector | None:
        """Gives entries that would change nothing, unless zeros do that."""
        return None

    def terms(self, top: Any, rows: list[Vector]) -> list[Vector]:
        """Going across, gives what to take of the rows from this position on."""
        return rows

    @abstractmethod
    def take(self, state: State, rows: list[Vector]) -> State: ...

    @abstractmethod
    def merge(self, first: State, second: State) -> State: ...

    @abstractmethod
    def write(self, state: State, length: Any, at: Any, count: Any) -> None:
        """Stores the results of fibers of this length. `count` is as `Memory.store` takes it."""


FoldFor: TypeAlias = Callable[[Memory, Reducing], Fold]


def folding_loops(fold_for: FoldFor, dtype: DType) -> dict[str, Loop]:
    return {
        name: over_segments(partial(emit, fold_for, dtype))
        for name, emit in (("along", _along), ("across", _across))
    }


def _along(
    fold_for: FoldFor, dtype: DType, context: Any, builder: Any, given: Reducing, segment: Any
) -> None:
    x = Memory(context, builder, given.x, dtype, _PARTIAL_RESULTS // 4)
    fold = fold_for(x, given)
    initial = fold.start(
        lambda address, kind: x._replace(address=address, dtype=kind).spread(segment)
    )
    quarters = [[Variable(each) for each in initial] for _ in range(4)]
    span = fold.depth * _PARTIAL_RESULTS

    def update(cells: list[Variable], rows: list[Vector]) -> None:
        state = fold.take(tuple(each.get() for each in cells), rows)
        for cell, vector in zip(cells, state, strict=True):
            cell.set(vector)

    def take_several(start: Any) -> None:
        fetch_ahead(x._replace(lanes=span), given, start)
        for number, cells in enumerate(quarters):
            steps = range(number * x.lanes, span, _PARTIAL_RESULTS)
            update(cells, [x.load(builder.add(start, I64(step))) for step in steps])

    def take(start: Any, count: Any) -> None:
        fetch_ahead(x._replace(lanes=_PARTIAL_RESULTS), given, start)
        for number, cells in enumerate(quarters):
            skipped = I64(number * x.lanes)
            left = count and builder.sub(count, skipped)
            with builder.if_then(builder.icmp_signed(">", count or I64(_PARTIAL_RESULTS), skipped)):
                entries = x.load(builder.add(start, skipped), left)
                if count and (padding := fold.padding(initial)) is not None:
                    is_there = first_lanes(builder, left, x.lanes)
                    entries = where(is_there, entries.astype(padding.dtype), padding)
                update(cells, [entries])

    first, end = rows_of(context, builder, given, segment)
    rest = first
    if fold.depth > 1:
        rest = builder.sub(end, builder.urem(builder.sub(end, first), I64(span)))
        for_steps(builder, first, rest, span, take_several)
    for_vectors(builder, rest, end, _PARTIAL_RESULTS, take)
    a, b, c, d = (tuple(each.get() for each in cells) for cells in quarters)
    state = fold.merge(fold.merge(a, c), fold.merge(b, d))
    while half := state[0].lanes // 2:
        low, high = (tuple(v.shuffled(v, range(at, at + half)) for v in state) for at in (0, half))
        state = fold.merge(low, high)
    fold.write(state, builder.sub(end, first), segment, None)


def _across(
    fold_for: FoldFor, dtype: DType, context: Any, builder: Any, given: Reducing, segment: Any
) -> None:
    fold = fold_for(Memory(context, builder, given.x, dtype, ACROSS_LANES), given)
    done, is_whole = (
        builder.append_basic_block(),
        builder.icmp_signed("==", given.bottom, I64(NOWHERE)),
    )
    for vectors in fold.narrow_tiles:
        fits = builder.icmp_signed("<=", given.width, I64(vectors * ACROSS_LANES))
        with builder.if_then(builder.and_(fits, is_whole)):
            _down_a_tile(fold, Tile(context, builder, given, segment, dtype, vectors))
            builder.branch(done)
    _down_a_tile(fold, Tile(context, builder, given, segment, dtype))
    builder.branch(done)
    builder.position_at_end(done)


def _down_a_tile(fold: Fold, tile: Tile) -> None:
    x, builder = fold.x, fold.x.builder
    scratch = tile.state(*(v.dtype for v in fold.start(lambda _, kind: fold.constant(0, kind))))

    def start(columns: Columns) -> None:
        at = builder.add(tile.place, columns.first)
        state = fold.start(
            lambda address, kind: x._replace(address=address, dtype=kind).load(at, columns.width)
        )
        for memory, vector in zip(scratch, state, strict=True):
            memory.store(vector, columns.slot)

    def take(top: Any, rows: list[Vector], slot: Any) -> None:
        rows = fold.terms(top, rows)
        before = tuple(each.load(slot) for each in scratch)
        for memory, old, new in zip(scratch, before, fold.take(before, rows), strict=True):
            if new is not old:
                memory.store(new, slot)

    def write(columns: Columns) -> None:
        state = tuple(each.load(columns.slot) for each in scratch)
        at = builder.add(tile.place, columns.first)
        fold.write(state, builder.sub(tile.end, tile.first), at, columns.width)

    tile.run(start, take, write)
