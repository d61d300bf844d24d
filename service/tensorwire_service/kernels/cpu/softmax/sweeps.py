"""Makes each stage of a recipe a loop over a tile: a few segments, and some of their columns.

A fiber is one column of one segment. Where there is only one column, vectors run along the fiber.
Otherwise they lie across neighbouring fibers, and go down the rows.
"""

from collections.abc import Callable
from functools import cache, partial
from math import inf
from typing import Any, NamedTuple, TypeAlias

from tensorwire._core.dtypes import FLOAT64, INT64, DType, is_float, is_half

from ....resources.context import ExecContext
from ..simd.emitting import CACHE_LINE, I32, I64, for_steps, for_vectors, least, prefetch_at
from ..simd.loops import Group, Loop
from ..simd.memory import Memory, computed_as
from ..simd.vectors import VECTOR_BYTES, Variable, Vector, first_lanes, register_bytes, where, zeros
from .recipes import Finish, Gives, Sweep, recipes

# Going across, so many rows are read side by side. Prefetchers follow about that many streams.
_BAND_ROWS = 8
# Going along, entries this far ahead are fetched. That is a later tile, if fibers are short.
_ITEMS_AHEAD = 1024
# Terms have one sign, so a lane may add this many in their own dtype before float64 takes over.
_RUN_TERMS = 16
# Going along, a fiber's total is kept in so many lanes.
_TOTAL_LANES = 4
# One sweep over an entry costs this much.
SWEEP_COST = 8

# This emits the work on the vector at a position, with a count unless it is whole.
_Take: TypeAlias = Callable[[Any, Any], None]
_Steps: TypeAlias = Callable[[_Take], None]


class _Tile(NamedTuple):
    """A loop's arguments. The statistics are (segments, width), with room for a vector more."""

    x: Any
    out: Any
    offsets: Any
    segments: Any
    inner: Any
    width: Any
    peaks: Any
    totals: Any


def _running_totals(before: Vector, terms: Vector) -> Vector:
    """Adds to each lane's term all the earlier ones, and the last lane of `before`."""
    builder, totals = terms.builder, terms.value
    add = builder.fadd if terms.is_float else builder.add
    total = before.item(terms.lanes - 1)
    for lane in range(terms.lanes):
        total = add(total, terms.item(lane))
        totals = builder.insert_element(totals, total, I32(lane))
    return terms.holding(totals)


def _later(_earlier: Vector, later: Vector) -> Vector:
    return later


class _Emitter:
    def __init__(
        self, sweep: Sweep, dtype: DType, is_along: bool, context: Any, builder: Any, tile: _Tile
    ) -> None:
        # Running totals are added in order, which keeps them rising if the entries are positive.
        # Vectors then help only to convert halves.
        self._is_serial = is_along and sweep.gives is Gives.RUNNING_TOTALS
        self._adds = sweep.gives in (Gives.TOTAL, Gives.TOTAL_AND_RESULT)
        lanes = register_bytes(context) // computed_as(dtype).itemsize
        if self._is_serial:
            lanes = lanes if is_half(dtype) else 1
        elif is_along:  # Each step of a series waits for the last, so one vector leaves a CPU idle.
            lanes *= 2
        self._sweep, self._builder, self._tile, self._lanes = sweep, builder, tile, lanes
        memory = partial(Memory, context, builder, lanes=lanes)
        self._x = memory(tile.out if sweep.reads_result else tile.x, dtype)
        self._out = memory(tile.out, dtype)
        self._peaks = memory(tile.peaks, FLOAT64)
        self._totals = memory(tile.totals, FLOAT64 if is_float(dtype) else dtype)
        self._statistic = self._peaks if sweep.gives is Gives.PEAK else self._totals
        self._offsets = memory(tile.offsets, INT64)

    def _rows_of(self, segment: Any) -> tuple[Any, Any]:
        return self._offsets.item(segment), self._offsets.item(self._builder.add(segment, I64(1)))

    def _fetch(self, at: Any, x_ahead: Any, out_ahead: Any) -> None:
        """Sweeps that compute much, or write as they go, do so while later entries are fetched."""
        gives, builder = self._sweep.gives, self._builder
        if gives not in (Gives.PEAK, Gives.RESULT) and self._lanes > 1:
            for item in range(0, self._lanes, CACHE_LINE // self._x.dtype.itemsize):
                for memory, ahead in ((self._x, x_ahead), (self._out, out_ahead)):
                    prefetch_at(
                        builder, memory.pointer(builder.add(at, builder.add(ahead, I64(item)))), 2
                    )

    def _combined(self, so_far: Vector, term: Vector) -> Vector:
        if self._sweep.gives is Gives.PEAK:  # This ignores a NaN, which the total then meets.
            return where(term > so_far, term, so_far)
        term = term.astype(so_far.dtype)
        return _running_totals(so_far, term) if self._is_serial else so_far + term

    def _step(self, at: Any, count: Any, peak: Vector, total: Vector, so_far: Variable) -> None:
        gives = self._sweep.gives
        term = self._sweep.term(self._x.load(at, count), peak, total)
        if gives is not Gives.RESULT:
            if count is not None:
                is_real = first_lanes(self._builder, count, self._lanes)
                term = where(is_real, term, -inf if gives is Gives.PEAK else 0)
            so_far.set(self._combined(so_far.get(), term))
        if gives not in (Gives.PEAK, Gives.TOTAL):
            self._out.store(so_far.get() if gives is Gives.RUNNING_TOTALS else term, at, count)

    def _run(self, peak: Vector, total: Vector, so_far: Variable, steps: _Steps) -> None:
        """Emits steps(take) over a few vectors, whose terms are then added to `so_far` at once."""
        run = Variable(self._sweep.term(peak, peak, total).like(0)) if self._adds else so_far
        steps(lambda at, count: self._step(at, count, peak, total, run))
        if self._adds:
            terms = run.get().folded(Vector.__add__, so_far.get().lanes)
            so_far.set(self._combined(so_far.get(), terms))

    def along(self) -> None:
        builder, gives = self._builder, self._sweep.gives

        def fiber(segment: Any) -> None:
            peak = self._peaks.spread(segment).astype(computed_as(self._x.dtype))
            total = self._totals.spread(segment)
            starts = {Gives.PEAK: peak, Gives.RUNNING_TOTALS: total}
            so_far = Variable(starts.get(gives, zeros(builder, FLOAT64, _TOTAL_LANES)))
            first, end = self._rows_of(segment)
            # A long fiber is in the cache after its first sweep, so the next one is fetched.
            x_ahead = builder.neg(least(builder, builder.sub(first, end), I64(-_ITEMS_AHEAD)))

            def run(start: Any, stop: Any) -> None:
                def steps(take: _Take) -> None:
                    def step(at: Any, count: Any) -> None:
                        self._fetch(at, x_ahead, I64(_ITEMS_AHEAD))
                        take(at, count)

                    for_vectors(builder, start, stop, self._lanes, step)

                self._run(peak, total, so_far, steps)

            def short_run(at: Any) -> None:
                run(at, least(builder, builder.add(at, I64(_RUN_TERMS * self._lanes)), end))

            if self._adds:
                for_steps(builder, first, end, _RUN_TERMS * self._lanes, short_run)
            else:
                run(first, end)
            if gives is not Gives.RESULT:
                one = self._statistic._replace(lanes=1)
                one.store(
                    so_far.get().folded(_later if self._is_serial else self._combined), segment
                )

        for_steps(self._builder, I64(0), self._tile.segments, 1, fiber)

    def across(self) -> None:
        builder, tile = self._builder, self._tile

        def columns(segment: Any, first: Any, end: Any, column: Any, count: Any) -> None:
            place = builder.add(builder.mul(segment, tile.width), column)
            peak = self._peaks.load(place).astype(computed_as(self._x.dtype))
            total = self._totals.load(place)
            so_far = Variable(peak if self._sweep.gives is Gives.PEAK else total)

            def row(take: _Take, position: Any) -> None:
                at = builder.add(builder.mul(position, tile.inner), column)
                self._fetch(at, *[builder.mul(tile.inner, I64(_BAND_ROWS))] * 2)
                take(at, count)

            self._run(
                peak,
                total,
                so_far,
                lambda take: for_steps(builder, first, end, 1, partial(row, take)),
            )
            if self._sweep.gives is not Gives.RESULT:
                self._statistic.store(so_far.get(), place, count)

        def fibers(segment: Any) -> None:
            first, end = self._rows_of(segment)

            def band(top: Any) -> None:
                bottom = builder.add(top, I64(_BAND_ROWS))
                bottom = builder.select(builder.icmp_signed("<", bottom, end), bottom, end)
                across = partial(columns, segment, top, bottom)
                for_vectors(builder, I64(0), tile.width, self._lanes, across)

            for_steps(builder, first, end, _BAND_ROWS, band)

        for_steps(builder, I64(0), tile.segments, 1, fibers)


def _emit_sweep(
    sweep: Sweep, dtype: DType, is_along: bool, context: Any, builder: Any, *arguments: Any
) -> None:
    emitter = _Emitter(sweep, dtype, is_along, context, builder, _Tile(*arguments))
    (emitter.along if is_along else emitter.across)()


def _emit_finish(finish: Finish, context: Any, builder: Any, *arguments: Any) -> None:
    tile, lanes = _Tile(*arguments), VECTOR_BYTES // FLOAT64.itemsize
    peaks, totals = (
        Memory(context, builder, at, FLOAT64, lanes) for at in (tile.peaks, tile.totals)
    )

    def step(at: Any) -> None:
        totals.store(finish.new_total(peaks.load(at), totals.load(at)), at)

    for_steps(builder, I64(0), builder.mul(tile.segments, tile.width), lanes, step)


@cache
def _stages(dtype: DType) -> list[Sweep | Finish]:
    return list(dict.fromkeys(stage for recipe in recipes(dtype).values() for stage in recipe))


def _loops_for(is_along: bool, dtype: DType) -> dict[str, Loop]:
    return {
        f"stage{position}": Loop(
            len(_Tile._fields),
            partial(_emit_finish, stage)
            if isinstance(stage, Finish)
            else partial(_emit_sweep, stage, dtype, is_along),
        )
        for position, stage in enumerate(_stages(dtype))
    }


_WARM = ["float32", "float64", "int64"]
_ALONG = Group("along", partial(_loops_for, True), _WARM)
_ACROSS = Group("across", partial(_loops_for, False), _WARM)


@cache
def _loop_names(name: str, dtype: DType) -> list[str]:
    return [f"stage{_stages(dtype).index(stage)}" for stage in recipes(dtype)[name]]


def addresses_of(ctx: ExecContext, name: str, dtype: DType, is_along: bool) -> list[int]:
    """Gives the loops of a recipe's stages."""
    addresses = (_ALONG if is_along else _ACROSS).addresses(ctx, dtype)
    return [*map(addresses.__getitem__, _loop_names(name, dtype))]
