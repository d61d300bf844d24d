"""What the loops that reduce segments share: their arguments, and the way down a tile's rows.

With one column, vectors run along a segment. Otherwise they lie across a tile of columns, whose
running results stay in the first-level cache while a few rows at a time are taken into them.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from numba.core import cgutils

from tensorwire._core.dtypes import INT64, DType

from ....resources.tuning import Tuning
from ..simd.emitting import CACHE_LINE, I64, for_steps, is_set, least, prefetch_at
from ..simd.loops import Loop
from ..simd.memory import Memory
from ..simd.vectors import Variable, Vector, zeros

_STATISTIC_BYTES = Tuning().reduce_tile_columns * 8
# A column's running results are at most two numbers.
STATE_BYTES = 2 * _STATISTIC_BYTES
ACROSS_LANES = 16
ROWS_AT_ONCE = 4
# As a divisor, this stands for each segment's length.
OWN_LENGTH = -1


class Reducing(NamedTuple):
    """A loop's arguments. Those before `inner` differ from call to call."""

    # The chunk's columns start here in row 0, and its rows are `pitch` items apart.
    x: Any
    pitch: Any
    left: Any
    width: Any
    # What is read later lies this many bytes after what is read now.
    fetch: Any
    # Going across, only these rows are taken. The running results wait in `state` for the next.
    top: Any
    bottom: Any
    state: Any
    inner: Any
    # This is 0 if every segment has `length` rows.
    offsets: Any
    length: Any
    # Unless this is 0, the segments are runs of this list of rows, which ends at `last_listed`.
    listed: Any
    last_listed: Any
    # Going across, the row this far ahead is prefetched. That is of whole rows from x + `fetch`.
    ahead: Any
    out: Any
    # This is 0, or has an item for each result: an extreme's position, a product's exponent, or
    # the mean that deviations are taken from. A weighted sum has a factor for each row here.
    beside: Any
    # A sum is divided by this, unless it is 0.
    divisor: Any
    # This tells a sum to round to x's dtype, or from float64 to float32. It tells a product that
    # its exponents are to be read and not written.
    rounds: Any
    # If the segments are pieces of one fiber, those after some piece may not change the result.
    is_one_fiber: Any
    # A loop is given the address of that piece's number, since threads lower it.
    last_needed: Any


def over_segments(body: Callable[[Any, Any, Reducing, Any], None]) -> Loop:
    """Makes a loop that emits body(context, builder, arguments, segment) over a chunk."""

    def emit(context: Any, builder: Any, address: Any, start: Any, stop: Any, *own: Any) -> None:
        shared = Memory(context, builder, address, INT64, 1)
        last = len(Reducing._fields) - len(own) - 1
        fields = [
            *(shared.item(I64(at)) for at in range(last)),
            builder.add(address, I64(8 * last)),
        ]
        given = Reducing(*own, *fields)
        for_steps(builder, start, stop, 1, partial(body, context, builder, given))

    return Loop(3 + Reducing._fields.index("inner"), emit)


def rows_of(context: Any, builder: Any, given: Reducing, segment: Any) -> tuple[Any, Any]:
    """Gives the rows at which a segment starts and ends."""
    first = builder.mul(segment, given.length)
    cells = [cgutils.alloca_once(builder, I64) for _ in range(2)]
    for cell, bound in zip(cells, (first, builder.add(first, given.length)), strict=True):
        builder.store(bound, cell)
    with builder.if_then(is_set(builder, given.offsets)):
        offsets = Memory(context, builder, given.offsets, INT64, 1)
        for step, cell in enumerate(cells):
            builder.store(offsets.item(builder.add(segment, I64(step))), cell)
    return builder.load(cells[0]), builder.load(cells[1])


def is_needless(builder: Any, given: Reducing, piece: Any) -> Any:
    answer = cgutils.alloca_once_value(builder, cgutils.false_bit)
    with builder.if_then(is_set(builder, given.is_one_fiber)):
        pointer = builder.inttoptr(given.last_needed, I64.as_pointer())
        last = builder.load_atomic(pointer, "monotonic", 8, typ=I64)
        builder.store(builder.icmp_signed(">", piece, last), answer)
    return builder.load(answer)


def need_none_after(builder: Any, given: Reducing, piece: Any) -> None:
    with builder.if_then(is_set(builder, given.is_one_fiber)):
        pointer = builder.inttoptr(given.last_needed, I64.as_pointer())
        builder.atomic_rmw("min", pointer, piece, "monotonic")


def fetch_ahead(x: Memory, given: Reducing, at: Any) -> None:
    """Prefetches for a long scan that is reading the vector at `at`."""
    builder = x.builder
    first = builder.bitcast(x.pointer(at), cgutils.voidptr_t)
    for line in range(0, x.lanes * x.dtype.itemsize, CACHE_LINE):
        prefetch_at(builder, builder.gep(first, [builder.add(given.fetch, I64(line))]))


class Columns(NamedTuple):
    """A vector across a tile."""

    # Its running results start here in the tile's scratch.
    slot: Any
    first: Any
    # This is None for a whole vector.
    width: Any


class _Registers:
    """Stands in for the memory of a few vectors of running results."""

    def __init__(self, builder: Any, dtype: DType, vectors: int) -> None:
        self._cells = [Variable(zeros(builder, dtype, ACROSS_LANES)) for _ in range(vectors)]

    def load(self, slot: Any) -> Vector:
        return self._cells[int(slot.constant) // ACROSS_LANES].get()

    def store(self, x: Vector, slot: Any) -> None:
        self._cells[slot.constant // ACROSS_LANES].set(x)


class Tile:
    """Some columns of one segment.

    If so many `vectors` cover them, and all the segment's rows are to be taken at once, their
    running results can stay in registers.
    """

    def __init__(
        self,
        context: Any,
        builder: Any,
        given: Reducing,
        segment: Any,
        dtype: DType,
        vectors: int = 0,
    ) -> None:
        self._context, self._builder, self._given = context, builder, given
        self._width, self._vectors = given.width, vectors
        self._x = Memory(context, builder, given.x, dtype, ACROSS_LANES)
        self.first, self.end = rows_of(context, builder, given, segment)
        # The tile's first result has this position.
        self.place = builder.add(builder.mul(segment, given.inner), given.left)

    def state(self, *dtypes: DType) -> list[Any]:
        """Gives an item of each dtype for each column, with room for whole vectors."""
        if self._vectors:
            return [_Registers(self._builder, dtype, self._vectors) for dtype in dtypes]
        starts = (self._builder.add(self._given.state, I64(at)) for at in (0, _STATISTIC_BYTES))
        return [self._x._replace(address=a, dtype=d) for a, d in zip(starts, dtypes, strict=False)]

    def run(
        self,
        start: Callable[[Columns], None],
        take: Callable[[Any, list[Vector], Any], None],
        write: Callable[[Columns], None],
    ) -> None:
        """Emits take(position, entries, slot) for each few rows and each vector across."""
        builder, given = self._builder, self._given
        is_start = builder.icmp_signed(">=", self.first, given.top)
        with builder.if_then(is_start):
            self._for_columns(start)
        top = builder.select(is_start, self.first, given.top)
        self._for_bands(top, least(builder, self.end, given.bottom), take)
        with builder.if_then(builder.icmp_signed("<=", self.end, given.bottom)):
            self._for_columns(write)

    def _for_columns(self, body: Callable[[Columns], None]) -> None:
        """The last vector overlaps the one before, which is quicker than masking it."""
        builder = self._builder
        last = builder.sub(self._width, I64(ACROSS_LANES))

        def whole(slot: Any) -> None:
            body(Columns(slot, least(builder, slot, last), None))

        if self._vectors == 1:
            body(Columns(I64(0), I64(0), self._width))
        elif self._vectors:
            for vector in range(self._vectors):
                whole(I64(vector * ACROSS_LANES))
        else:
            with builder.if_else(builder.icmp_signed("<", last, I64(0))) as (narrow, wide):
                with narrow:
                    body(Columns(I64(0), I64(0), self._width))
                with wide:
                    for_steps(builder, I64(0), self._width, ACROSS_LANES, whole)

    def rows(self, top: Any, count: int, is_later: bool = False) -> list[Memory]:
        """Gives a few rows from this position on, or those to prefetch while they are read."""
        builder, given = self._builder, self._given
        x, pitch = self._x, given.inner if is_later else given.pitch
        if is_later:
            x = x._replace(address=builder.add(x.address, given.fetch))
            top = builder.add(top, given.ahead)
        numbers = [cgutils.alloca_once(builder, I64) for _ in range(count)]
        for step, number in enumerate(numbers):
            builder.store(builder.add(top, I64(step)), number)
        with builder.if_then(is_set(builder, given.listed)):
            listed = Memory(self._context, builder, given.listed, INT64, 1)
            if is_later:
                top = least(builder, top, builder.sub(given.last_listed, I64(count - 1)))
            for step, number in enumerate(numbers):
                builder.store(listed.item(builder.add(top, I64(step))), number)
        starts = (x.pointer(builder.mul(builder.load(number), pitch)) for number in numbers)
        return [x._replace(address=builder.ptrtoint(start, I64)) for start in starts]

    def _for_bands(self, first: Any, end: Any, body: Callable[..., None]) -> None:
        builder = self._builder

        def band(size: int, top: Any) -> None:
            rows, later = self.rows(top, size), self.rows(top, size, is_later=True)

            def fetch(column: Any) -> None:
                for each in later:
                    for item in range(0, ACROSS_LANES, CACHE_LINE // self._x.dtype.itemsize):
                        prefetch_at(builder, each.pointer(builder.add(column, I64(item))))

            def across(columns: Columns) -> None:
                fetch(columns.first)
                body(top, [row.load(columns.first, columns.width) for row in rows], columns.slot)

            self._for_columns(across)
            for each in later:  # A row that starts within a line ends in one more.
                prefetch_at(builder, each.pointer(builder.sub(self._width, I64(1))))

        if not self._vectors:  # Several rows share a load and a store of the running results.
            last = builder.sub(end, builder.and_(builder.sub(end, first), I64(ROWS_AT_ONCE - 1)))
            for_steps(builder, first, last, ROWS_AT_ONCE, lambda top: band(ROWS_AT_ONCE, top))
            first = last
        for_steps(builder, first, end, 1, lambda top: band(1, top))
