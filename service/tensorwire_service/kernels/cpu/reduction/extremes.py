"""Finds each fiber's greatest or least entry and its first position. NaN wins both."""

from collections.abc import Callable
from functools import partial
from math import inf
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from tensorwire._core.dtypes import BOOL, INT64, DType, Tensor, is_float

from ....resources.context import ExecContext
from ...layout import NO_ROWS, EvenSegments, Segments
from ..jit import Counts, CountsOut, kernel
from ..parallel.regions import parallel_for
from ..parallel.split import ROW_COST
from ..pointwise.drivers import contiguous
from ..simd.blocks import BLOCK
from ..simd.emitting import I32, I64, for_steps, for_vectors, is_set, least
from ..simd.loops import Group, Loop
from ..simd.memory import Memory, computed_as, decoded, stored_as
from ..simd.vectors import Variable, Vector, first_lanes, signed, unsigned, where, zeros
from .loops import (
    Columns,
    Reducing,
    Tile,
    fetch_ahead,
    is_needless,
    need_none_after,
    over_segments,
    rows_of,
)
from .running import loop_for, pieces_of, reduce_by

# A fiber's best is found a stretch at a time, so that only one has to be read again for its place.
_STRETCH = 2048
_NAN_LANES = 16
# The vectors that go along a short fiber have this many lanes.
_NARROW = 8
# This writes a fiber's best and leaves, when nothing needs its place.
_Give: TypeAlias = Callable[[Vector], None]


def extremes(
    ctx: ExecContext,
    segments: Segments | EvenSegments,
    largest: bool,
    rows: Tensor = NO_ROWS,
    *,
    wants_places: bool = True,
) -> tuple[Tensor, Tensor]:
    """With `rows`, the segments are runs of that list of rows, and not of the matrix itself."""
    if (pieces := pieces_of(ctx, segments)) is None:
        return _extremes(ctx, segments, largest, rows, wants_places)
    in_pieces = Segments(segments.matrix, pieces.offsets)
    is_one_fiber = segments.batch == segments.inner == 1
    bests, places = _extremes(ctx, in_pieces, largest, rows, wants_places, is_one_fiber)
    values, winners = _extremes(ctx, Segments(bests, pieces.groups), largest, NO_ROWS, wants_places)
    if wants_places:
        arguments = places.ravel(), pieces.groups, pieces.shifts, segments.inner, winners.ravel()
        parallel_for(ctx, _place_winners, arguments, winners.size, winners.size * ROW_COST)
    return values, winners


@kernel(warm=["int64"])
def _place_winners(
    places: Counts,
    groups: Counts,
    shifts: Counts,
    inner: int,
    out: CountsOut,
    start: int,
    stop: int,
) -> None:
    """Replaces the number of each fiber's best piece by the best entry's place in the fiber."""
    for at in range(start, stop):
        segment, column = divmod(at, inner)
        if groups[segment] < groups[segment + 1]:  # An empty segment's winner is unset.
            piece = groups[segment] + out[at]
            out[at] = shifts[piece] + places[piece * inner + column]


def _extremes(
    ctx: ExecContext,
    segments: Segments | EvenSegments,
    largest: bool,
    rows: Tensor,
    wants_places: bool,
    is_one_fiber: bool = False,
) -> tuple[Tensor, Tensor]:
    matrix, inner = contiguous(ctx, segments.matrix), segments.inner
    values = ctx.budget.empty((segments.batch, inner), matrix.dtype)
    places = ctx.budget.empty(values.shape, INT64) if wants_places else NO_ROWS
    if values.size and matrix.size:
        if matrix is not segments.matrix:
            segments = segments._replace(matrix=matrix)
        dtype = unsigned(1) if matrix.dtype == BOOL else matrix.dtype
        loops = (_GREATEST if largest else _LEAST).addresses(ctx, dtype)
        loop = loop_for(loops, segments, rows)
        reduce_by(ctx, loop, segments, rows, values, places, is_one_fiber=is_one_fiber)
    return values, places


class _Along:
    """Emits the search of one fiber."""

    def __init__(self, dtype: DType, largest: bool, context: Any, builder: Any, given: Reducing):
        self._largest, self._builder, self._given = largest, builder, given
        self._x = Memory(context, builder, given.x, dtype, BLOCK)
        self._worst = -inf if largest else inf
        if not is_float(dtype):
            self._worst = np.iinfo(dtype).min if largest else np.iinfo(dtype).max

    def _beats(self, x: Vector, other: Vector) -> Vector:
        return x > other if self._largest else x < other

    def _better(self, other: Vector, x: Vector) -> Vector:
        """A NaN in x is ignored."""
        return where(self._beats(x, other), x, other)

    def _load(self, at: Any, count: Any, lanes: int = BLOCK) -> Vector:
        x = self._x._replace(lanes=lanes).load(at, count)
        return (
            x if count is None else where(first_lanes(self._builder, count, lanes), x, self._worst)
        )

    def _matches(self, x: Vector, best: Vector, has_nan: Any) -> Any:
        """Gives a mask of the entries that equal the best. Padding may too, but comes later."""
        builder, flags = self._builder, x.equals(x.filled(best.item()))
        masks = (builder.bitcast(e.value, ir.IntType(x.lanes)) for e in (x.is_nan, flags))
        return builder.zext(builder.select(has_nan, *masks), I64)

    def _give_unless_placed(self, best: Vector, has_nan: Any, give: _Give) -> None:
        builder = self._builder
        needs_place = builder.or_(is_set(builder, self._given.beside), has_nan)
        if best.is_float:  # Of 0.0 and -0.0, the first wins.
            needs_place = builder.or_(needs_place, best.equals(0).any())
        with builder.if_then(builder.not_(needs_place)):
            give(best)

    def _tiny(self, first: Any, end: Any, place: Any, give: _Give) -> None:
        builder = self._builder
        x = self._load(first, builder.sub(end, first), _NARROW)
        best, has_nan = x.folded(self._better), x.is_nan.any()
        self._give_unless_placed(best, has_nan, give)
        matches = self._matches(x, best, has_nan)
        builder.store(builder.add(first, builder.cttz(matches, cgutils.false_bit)), place)

    def _short(self, first: Any, end: Any, place: Any, give: _Give) -> None:
        """Searches fewer entries than a mask has bits. The last vector overlaps the one before."""
        builder, last = self._builder, self._builder.sub(end, I64(_NARROW))
        final = self._load(last, None, _NARROW)
        tops, nans = Variable(final), Variable(abs(final))

        def take(at: Any) -> None:
            tops.set(self._better(tops.get(), x := self._load(at, None, _NARROW)))
            nans.set(nans.get() + abs(x))

        for_steps(builder, first, last, _NARROW, take)
        best, has_nan = tops.get().folded(self._better), nans.get().is_nan.any()
        self._give_unless_placed(best, has_nan, give)
        matches = cgutils.alloca_once_value(builder, I64(0))

        def seek(step: Any) -> None:
            at = least(builder, step, last)
            found = self._matches(self._load(at, None, _NARROW), best, has_nan)
            found = builder.shl(found, builder.sub(at, first))
            builder.store(builder.or_(builder.load(matches), found), matches)

        for_steps(builder, first, end, _NARROW, seek)
        skipped = builder.cttz(builder.load(matches), cgutils.false_bit)
        builder.store(builder.add(first, skipped), place)

    def _long(self, segment: Any, first: Any, end: Any, place: Any, give: _Give) -> None:
        builder, dtype = self._builder, computed_as(self._x.dtype)
        best = Variable(zeros(builder, dtype, 1).like(self._worst))
        has_nan = cgutils.alloca_once_value(builder, cgutils.false_bit)
        builder.store(first, place)
        found, placed = builder.append_basic_block(), builder.append_basic_block()

        def leave_if_nan(x: Vector, start: Any) -> None:
            with builder.if_then(x.is_nan.any(), likely=False):
                builder.store(cgutils.true_bit, has_nan)
                builder.store(start, place)
                need_none_after(builder, self._given, segment)
                builder.branch(found)

        def stretch(start: Any) -> None:
            tops = Variable(zeros(builder, dtype, BLOCK).like(self._worst))
            nans = Variable(zeros(builder, dtype, _NAN_LANES))

            def take(at: Any, count: Any) -> None:
                fetch_ahead(self._x, self._given, at)
                x = self._load(at, count)
                tops.set(self._better(tops.get(), x))
                if x.is_float:  # Magnitudes add up to NaN only if one of them is NaN.
                    nans.set(nans.get() + abs(x).folded(Vector.__add__, _NAN_LANES))

            stop = least(builder, builder.add(start, I64(_STRETCH)), end)
            for_vectors(builder, start, stop, BLOCK, take)
            leave_if_nan(nans.get(), start)
            top = tops.get().folded(self._better)
            is_better = self._beats(top, best.get()).any()
            builder.store(builder.select(is_better, start, builder.load(place)), place)
            best.set(self._better(best.get(), top))

        with builder.if_then(is_needless(builder, self._given, segment)):
            builder.branch(placed)  # Any entry will do, since an earlier piece has a NaN.
        leave_if_nan(self._load(first, None), first)
        for_steps(builder, first, end, _STRETCH, stretch)
        self._give_unless_placed(best.get(), cgutils.false_bit, give)
        builder.branch(found)
        builder.position_at_end(found)

        def seek(at: Any, count: Any) -> None:
            matches = self._matches(self._load(at, count), best.get(), builder.load(has_nan))
            with builder.if_then(is_set(builder, matches)):
                builder.store(builder.add(at, builder.cttz(matches, cgutils.false_bit)), place)
                builder.branch(placed)

        for_vectors(builder, builder.load(place), end, BLOCK, seek)
        builder.branch(placed)
        builder.position_at_end(placed)

    def emit(self, segment: Any) -> None:
        builder, given, x = self._builder, self._given, self._x
        first, end = rows_of(x.context, builder, given, segment)
        length, place = builder.sub(end, first), cgutils.alloca_once(builder, I64)
        done = builder.append_basic_block()

        def give(best: Vector) -> None:
            x._replace(address=given.out, lanes=1).store(best, segment)
            builder.branch(done)

        with builder.if_then(is_set(builder, length)):
            with builder.if_else(builder.icmp_signed("<", length, I64(BLOCK))) as (short, long):
                with short:
                    fetch_ahead(x._replace(lanes=_NAN_LANES), given, first)
                    is_tiny = builder.icmp_signed("<", length, I64(_NARROW))
                    with builder.if_else(is_tiny) as branches:
                        for branch, search in zip(branches, (self._tiny, self._short), strict=True):
                            with branch:
                                search(first, end, place, give)
                with long:
                    self._long(segment, first, end, place, give)
            bits = x._replace(dtype=stored_as(x.dtype), lanes=1)
            bits._replace(address=given.out).store(bits.load(builder.load(place)), segment)
            with builder.if_then(is_set(builder, given.beside)):
                places = Memory(x.context, builder, given.beside, INT64, 1)
                step = builder.sub(builder.load(place), first)
                places.store(zeros(builder, INT64, 1).filled(step), segment)
        builder.branch(done)
        builder.position_at_end(done)


def _along(
    dtype: DType, largest: bool, context: Any, builder: Any, given: Reducing, segment: Any
) -> None:
    _Along(dtype, largest, context, builder, given).emit(segment)


def _across(
    dtype: DType, largest: bool, context: Any, builder: Any, given: Reducing, segment: Any
) -> None:
    """The best are kept as they are stored, so that a half's NaN keeps its bits."""
    tile = Tile(context, builder, given, segment, stored_as(dtype))
    bests, steps = tile.state(stored_as(dtype), signed(4))

    def start(columns: Columns) -> None:
        bests.store(first_row.load(columns.first, columns.width), columns.slot)
        steps.store(zeros(builder, steps.dtype, steps.lanes), columns.slot)

    def take(top: Any, rows: list[Vector], slot: Any) -> None:
        best, step = bests.load(slot), steps.load(slot)
        number = decoded(context, best, dtype)
        here = step.filled(builder.trunc(builder.sub(top, tile.first), I32))
        for below, stored in enumerate(rows):
            x = decoded(context, stored, dtype)
            wins = ~(x <= number if largest else x >= number) & ~number.is_nan
            number, best = where(wins, x, number), where(wins, stored, best)
            step = where(wins, here + below, step)
        bests.store(best, slot)
        steps.store(step, slot)

    def write(columns: Columns) -> None:
        at = builder.add(tile.place, columns.first)
        bests._replace(address=given.out).store(bests.load(columns.slot), at, columns.width)
        with builder.if_then(is_set(builder, given.beside)):
            places = steps._replace(address=given.beside, dtype=INT64)
            places.store(steps.load(columns.slot), at, columns.width)

    with builder.if_then(builder.icmp_signed("<", tile.first, tile.end)):
        [first_row] = tile.rows(tile.first, 1)
        tile.run(start, take, write)


def _loops_for(largest: bool, dtype: DType) -> dict[str, Loop]:
    return {
        name: over_segments(partial(emit, dtype, largest))
        for name, emit in (("along", _along), ("across", _across))
    }


_GREATEST = Group("greatest", partial(_loops_for, True), warm=["float32", "int64"])
_LEAST = Group("least", partial(_loops_for, False), warm=["float32", "int64"])
