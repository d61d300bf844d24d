"""Reduces rows by group id in one pass, with running results for the groups and no sorting.

Threads share a few groups by pieces of the rows, and many groups by ranges of the ids. Within a
piece, a group's rows are added in order. Only the shapes decide the pieces, and so the result.
"""

from math import inf, prod
from typing import Literal, TypeAlias

import numpy as np

from tensorwire._core.dtypes import FLOAT32, INT64, DType, Tensor, is_float, is_half

from ....resources.context import ExecContext
from ....resources.tuning import TUNING
from ...layout import Segments, running_offsets, stretches
from ...results import sum_dtype
from ..indexing.gather import PREFETCH_AHEAD, take
from ..jit import Counts, Items, ItemsOut, inline, kernel
from ..parallel.split import ROW_COST
from ..pointwise.drivers import contiguous, converted, fill_rows
from ..reduction.bags import reduce_bags
from ..reduction.sums import accumulator
from ..simd.addresses import prefetch, start_of
from ..simd.intrinsics import item_bytes, prefetch_items
from ..sort.sorting import argsort

GroupReduction: TypeAlias = Literal["sum", "mean", "max", "min"]

_UINT64 = np.dtype(np.uint64)
_MAX_PIECES = 64
# A piece has this many rows for each group, so that merging the pieces costs little.
_ROWS_A_GROUP = 32
# The running results of many groups take at most this fraction of the result's memory.
_RESULT_SHARE = 4
# Each range reads all the ids, so ranges make only rows of this many bytes faster.
_WIDE_ROW_BYTES = 64
# An item of a stretch is gathered and converted. Its id is converted, tested and gathered.
_ITEM_BYTES, _ID_BYTES = 16, 40
# A kernel call takes this many stretches of items if they need no copy.
_READY_STRETCHES = 8
# A state of so many items stays in the second-level cache, and needs no prefetching.
_CACHED_ITEMS = 1 << 15
# Rows of one number go by so fast that their groups are fetched from further ahead.
_NUMBERS_AHEAD = 48
_COMBINE = {"sum": np.add, "mean": np.add, "max": np.maximum, "min": np.minimum}


def group_dtype(dtype: DType, how: GroupReduction) -> DType:
    return dtype if how in ("max", "min") else sum_dtype(dtype, how == "mean")


def reduce_groups(
    ctx: ExecContext, x: Tensor, ids: Tensor, count: int, how: GroupReduction, fill: Tensor | None
) -> tuple[Tensor, int | None]:
    """Gives (count, *E) for whole ids in range, and the first empty group if there is no fill."""
    has_long_rows = prod(x.shape[1:]) >= TUNING.group_bag_row_items and is_float(x.dtype)
    if has_long_rows and _is_contiguous(x) and 0 < count <= len(x) <= TUNING.stretch:
        return _as_bags(ctx, x, contiguous(ctx, ids, INT64), count, how, fill)
    out = ctx.budget.empty((count, *x.shape[1:]), group_dtype(x.dtype, how))
    if not out.size:
        return out, None
    groups = _Groups(x, ids, how, fill, out.reshape(count, -1))
    state_bytes = count * groups.state_row_bytes
    pieces = min(
        x.size // TUNING.group_piece_items,
        TUNING.group_pieces_bytes // state_bytes,
        len(x) // (_ROWS_A_GROUP * count),
        _MAX_PIECES,
    )
    if pieces > 1:
        _by_pieces(ctx, groups, pieces)
    else:
        _by_ranges(ctx, groups, max(TUNING.group_state_bytes, out.nbytes // _RESULT_SHARE))
    return out, min(groups.empty, default=None)


def _as_bags(
    ctx: ExecContext, x: Tensor, ids: Tensor, count: int, how: GroupReduction, fill: Tensor | None
) -> tuple[Tensor, int | None]:
    """Sorting the ids of long rows costs less than fetching a running result for each row."""
    rows = argsort(ctx, Segments(ids[:, None], np.array([0, len(ids)])), False).ravel()
    lengths = np.bincount(ids, minlength=count)
    bags = Segments(x.reshape(len(x), -1), running_offsets(ctx, lengths))
    out = reduce_bags(ctx, bags, rows, None, how).reshape(count, *x.shape[1:])
    [empty] = (lengths == 0).nonzero()
    if fill is None:
        return out, min(empty.tolist(), default=None)
    out[empty] = fill
    return out, None


class _Groups:
    """A state has a row for each group: its running results, and a last entry that counts rows.

    For max and min, that entry is only set to 1. So states merge by one operation, and an empty
    group still has `identity` there.
    """

    def __init__(
        self, x: Tensor, ids: Tensor, how: GroupReduction, fill: Tensor | None, out: Tensor
    ) -> None:
        self.x, self.ids, self.how, self.fill, self.out = x, ids, how, fill, out
        self.count, self.inner = out.shape
        self.empty: list[int] = []
        self.adds = how in ("sum", "mean")
        wide = accumulator(x.dtype, how == "mean")
        self.term_dtype = FLOAT32 if is_half(x.dtype) else x.dtype if is_float(x.dtype) else wide
        self.state_dtype: DType = wide if self.adds else self.term_dtype
        self.state_row_bytes = (self.inner + 1) * self.state_dtype.itemsize
        self.identity = np.array(0 if self.adds else self._worst(), self.state_dtype)
        self.is_ready = _is_contiguous(x) and x.dtype == self.term_dtype
        self.cost = x.nbytes + ROW_COST * len(x) + self.count * self.state_row_bytes

    def _worst(self) -> float:
        if is_float(self.state_dtype):
            return -inf if self.how == "max" else inf
        limits = np.iinfo(self.state_dtype)
        return limits.min if self.how == "max" else limits.max

    def scratch(self, selects: bool) -> int:
        """Gives the bytes that one thread needs for a stretch."""
        items, ids = max(TUNING.stretch, self.inner), min(TUNING.stretch, len(self.x))
        are_ids_ready = _is_contiguous(self.ids) and self.ids.dtype == INT64 and not selects
        most_items = max(self.out.size, 0 if self.is_ready and not selects else self.x.size)
        return _ITEM_BYTES * min(items, most_items) + (0 if are_ids_ready else _ID_BYTES * ids)

    def accumulate(self, ctx: ExecContext, rows: range, first: int, state: Tensor) -> None:
        """Sets the state of the groups from `first` on, from these rows."""
        fill_rows(ctx.for_tile(), state, None, self.identity)
        selects = len(state) < self.count
        items = TUNING.stretch * (_READY_STRETCHES if self.is_ready and not selects else 1)
        at_once = max(items // self.inner, 1)
        for part in stretches(ctx, rows.stop, rows.start):
            x, ids, chosen = self.x[part], np.require(self.ids[part], INT64, ("C", "A")), None
            if selects:
                ids = ids - first
                [chosen] = (ids.view(_UINT64) < len(state)).nonzero()
                ids = ids.take(chosen)
            for top in range(0, len(ids), at_once):
                alone, used = ctx.for_tile(), slice(top, top + at_once)
                terms = x[used] if chosen is None else _rows_at(alone, x, chosen[used])
                terms = contiguous(alone, terms, self.term_dtype).reshape(-1)
                if self.adds:
                    _add(ctx, terms, ids[used], self.inner, state.reshape(-1))
                else:
                    _keep(ctx, terms, ids[used], self.inner, self.how == "max", state.reshape(-1))

    def finish(self, ctx: ExecContext, first: int, state: Tensor) -> None:
        """Writes the results of the groups from `first` on."""
        at_once = max(TUNING.stretch // self.inner, 1)
        for top in range(0, len(state), at_once):
            ctx.deadline.check()
            results, counts = state[top : top + at_once, :-1], state[top : top + at_once, -1]
            out = self.out[first + top : first + top + len(counts)]
            with np.errstate(all="ignore"):
                if self.how == "mean":
                    results = results / counts[:, None]
                # NumPy would round twice on the way to bfloat16.
                out[...] = converted(ctx, results, out.dtype) if is_half(out.dtype) else results
            [empty] = (counts == self.identity).nonzero()
            if self.fill is not None:
                out[empty] = self.fill
            elif len(empty):
                self.empty.append(first + top + empty.item(0))


def _is_contiguous(x: Tensor) -> bool:
    return x.flags.c_contiguous and x.flags.aligned


def _rows_at(ctx: ExecContext, x: Tensor, rows: Tensor) -> Tensor:
    """`take` would first copy all of a strided x."""
    return take(ctx, x, rows) if _is_contiguous(x) else x[rows]


def _by_pieces(ctx: ExecContext, groups: _Groups, pieces: int) -> None:
    states = ctx.budget.empty((pieces, groups.count, groups.inner + 1), groups.state_dtype)
    threads, rows = min(ctx.pool.threads, pieces), len(groups.x)
    ctx.budget.reserve(threads * (groups.scratch(selects=False) + states[0].nbytes))

    def task(start: int, stop: int) -> None:
        # Threads would slow each other by writing to neighbouring states.
        own = np.empty_like(states[0])
        for piece in range(start, stop):
            groups.accumulate(
                ctx, range(rows * piece // pieces, rows * (piece + 1) // pieces), 0, own
            )
            states[piece] = own

    ctx.split(task, pieces, groups.cost)
    with np.errstate(all="ignore"):
        groups.finish(ctx, 0, _COMBINE[groups.how].reduce(states))


def _by_ranges(ctx: ExecContext, groups: _Groups, max_state_bytes: int) -> None:
    rounds = -(-groups.count * groups.state_row_bytes // max_state_bytes)
    is_wide = groups.inner * groups.x.itemsize >= _WIDE_ROW_BYTES
    is_shared = rounds > 1 or (is_wide and ctx.is_worth_splitting(groups.cost))
    threads = min(ctx.pool.threads, groups.count) if is_shared else 1
    size = -(-groups.count // (rounds * threads))
    firsts, shape = range(0, groups.count, size), (size, groups.inner + 1)
    state_bytes = prod(shape) * groups.state_dtype.itemsize
    ctx.budget.reserve(threads * (groups.scratch(selects=len(firsts) > 1) + state_bytes))

    def task(start: int, stop: int) -> None:
        room = ctx.for_tile().budget.empty(shape, groups.state_dtype)
        for first in firsts[start:stop]:
            state = room[: groups.count - first]
            groups.accumulate(ctx, range(len(groups.x)), first, state)
            groups.finish(ctx, first, state)

    ctx.split(task, len(firsts), groups.cost + len(firsts) * groups.ids.nbytes)


@inline
def _fetch_number(ids: Counts, i: int, state: ItemsOut) -> None:
    if len(state) > _CACHED_ITEMS and i + _NUMBERS_AHEAD < len(ids):
        prefetch(start_of(state) + 2 * item_bytes(state) * ids[np.uint64(i + _NUMBERS_AHEAD)])


@inline
def _fetch_row(ids: Counts, i: int, inner: int, state: ItemsOut) -> None:
    if len(state) > _CACHED_ITEMS and i + PREFETCH_AHEAD < len(ids):
        prefetch_items(state, ids[np.uint64(i + PREFETCH_AHEAD)] * (inner + 1), inner + 1)


@kernel(warm=["float32 float64", "int64"])
def _add(terms: Items, ids: Counts, inner: int, state: ItemsOut) -> None:
    one = state.dtype.type(1)
    if inner == 1:
        for i in range(len(ids)):
            _fetch_number(ids, i, state)
            state[np.uint64(2 * ids[i])] += terms[i]
            state[np.uint64(2 * ids[i] + 1)] += one
        return
    for i in range(len(ids)):
        _fetch_row(ids, i, inner, state)
        at = ids[i] * (inner + 1)
        for column in range(inner):
            state[np.uint64(at + column)] += terms[np.uint64(i * inner + column)]
        state[np.uint64(at + inner)] += one


@kernel(warm=["float32", "int64"])
def _keep(terms: Items, ids: Counts, inner: int, largest: bool, state: ItemsOut) -> None:
    """Keeps each group's greatest or least term. NaN wins both."""
    if inner == 1:
        for i in range(len(ids)):
            _fetch_number(ids, i, state)
            term, best = terms[i], state[np.uint64(2 * ids[i])]
            wins = (term > best if largest else term < best) | (term != term)
            state[np.uint64(2 * ids[i])] = term if wins else best
            state[np.uint64(2 * ids[i] + 1)] = 1
        return
    for i in range(len(ids)):
        _fetch_row(ids, i, inner, state)
        at = ids[i] * (inner + 1)
        for column in range(inner):
            term, best = terms[np.uint64(i * inner + column)], state[np.uint64(at + column)]
            wins = (term > best if largest else term < best) | (term != term)
            state[np.uint64(at + column)] = term if wins else best
        state[np.uint64(at + inner)] = 1
