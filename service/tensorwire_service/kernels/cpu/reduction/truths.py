"""Whether any or all of a fiber's entries are true. Anything but zero is."""

from functools import partial
from typing import Any

from numba.core import cgutils

from tensorwire._core.dtypes import BOOL, DType, Tensor, is_float

from ....resources.context import ExecContext
from ...layout import NO_ROWS, EvenSegments, Segments
from ..simd.blocks import BLOCK
from ..simd.emitting import I64, for_vectors
from ..simd.loops import Group, Loop
from ..simd.memory import Memory
from ..simd.vectors import Vector, first_lanes, unsigned, zeros
from .folds import Fold, Reader, State, folding_loops
from .loops import Reducing, fetch_ahead, is_needless, need_none_after, over_segments, rows_of
from .running import loop_for, pieces_of, reduce_by


def truths(ctx: ExecContext, segments: Segments | EvenSegments, needs_all: bool) -> Tensor:
    """The matrix is contiguous."""
    if (pieces := pieces_of(ctx, segments)) is not None:
        in_pieces = Segments(segments.matrix, pieces.offsets)
        of_pieces = _truths(ctx, in_pieces, needs_all, segments.batch == segments.inner == 1)
        segments = Segments(of_pieces, pieces.groups)
    return _truths(ctx, segments, needs_all)


def _truths(
    ctx: ExecContext, segments: Segments | EvenSegments, needs_all: bool, is_one_fiber: bool = False
) -> Tensor:
    out, dtype = ctx.budget.empty((segments.batch, segments.inner), BOOL), segments.matrix.dtype
    if out.size:
        group = _ALL if needs_all else _ANY
        loops = group.addresses(ctx, dtype if is_float(dtype) else unsigned(dtype.itemsize))
        reduce_by(ctx, loop_for(loops, segments), segments, NO_ROWS, out, is_one_fiber=is_one_fiber)
    return out


def _decides(needs_all: bool, x: Vector) -> Vector:
    """Tells which entries settle the answer alone."""
    return x.equals(0) if needs_all else x.differs_from(0)


class _Truth(Fold):
    """The state is whether an entry has settled the answer."""

    def __init__(self, needs_all: bool, x: Memory, given: Reducing) -> None:
        super().__init__(x, given)
        self._needs_all = needs_all

    def start(self, read: Reader) -> State:
        return (self.constant(False, BOOL),)

    def take(self, state: State, rows: list[Vector]) -> State:
        for row in rows:
            state = self.merge(state, (_decides(self._needs_all, row),))
        return state

    def merge(self, first: State, second: State) -> State:
        return (first[0] | second[0],)

    def write(self, state: State, length: Any, at: Any, count: Any) -> None:
        self.store(state[0] ^ self._needs_all, self.given.out, at, count)


def _along(
    needs_all: bool, dtype: DType, context: Any, builder: Any, given: Reducing, segment: Any
) -> None:
    """Unlike a fold, this stops at the first entry that settles the answer."""
    x, done = Memory(context, builder, given.x, dtype, BLOCK), builder.append_basic_block()
    is_settled = cgutils.alloca_once(builder, cgutils.bool_t)
    builder.store(cgutils.false_bit, is_settled)

    def leave_if(is_settling: Any) -> None:
        with builder.if_then(is_settling):
            builder.store(cgutils.true_bit, is_settled)
            need_none_after(builder, given, I64(-1))
            builder.branch(done)

    def scan(at: Any, count: Any) -> None:
        fetch_ahead(x, given, at)
        decides = _decides(needs_all, x.load(at, count))
        if count:
            builder.store((decides & first_lanes(builder, count, BLOCK)).any(), is_settled)
        else:
            leave_if(decides.any())

    leave_if(is_needless(builder, given, segment))
    for_vectors(builder, *rows_of(context, builder, given, segment), BLOCK, scan)
    builder.branch(done)
    builder.position_at_end(done)
    answer = zeros(builder, BOOL, 1).filled(builder.load(is_settled)) ^ needs_all
    Memory(context, builder, given.out, BOOL, 1).store(answer, segment)


def _loops_for(needs_all: bool, dtype: DType) -> dict[str, Loop]:
    along = over_segments(partial(_along, needs_all, dtype))
    return folding_loops(partial(_Truth, needs_all), dtype) | {"along": along}


# Booleans are read as uint8.
_ANY = Group("any_truths", partial(_loops_for, False), warm=["uint8"])
_ALL = Group("all_truths", partial(_loops_for, True), warm=["uint8"])
