"""`parallel_for`: cuts a kernel's range into tiles, which threads share with no Python between."""

import struct
from bisect import bisect_left
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from tensorwire._core.dtypes import DType

from ....resources.context import ExecContext
from ....resources.team import TEAM
from ....resources.tuning import TUNING
from ..jit import Kernel
from ..simd.addresses import capturing
from ..simd.blocks import aligned
from ..simd.calls import FAILED, MOST_WORDS, as_words
from ..simd.emitting import CACHE_LINE
from .workers import FIELDS, run_region, team_size

# This is the whole cost or, for uneven work, a function that gives the cost of the first n rows.
Cost: TypeAlias = float | Callable[[int], float]

# These fractions of the split cost are worth a worker that sleeps, and one that may be spinning.
_SLEEPING_SHARE, _SPINNING_SHARE = 4, 8
# This fraction of the split cost is the least chunk.
_CHUNK_SHARE = 64
# The deadline is checked after so many chunks' worth for each thread.
_CHUNKS_A_ROUND = 2
# By the number of a kernel's words, these lay out a region.
_PACKERS = [struct.Struct(f"{FIELDS + count}q").pack for count in range(MOST_WORDS)]


def parallel_for(
    ctx: ExecContext,
    body: Kernel,
    arguments: Sequence[Any],
    rows: int,
    cost: Cost,
    *,
    columns: int = 0,
    height: int = 1,
    width: int = 0,
    scratch: tuple[int, DType] | None = None,
) -> bool:
    """Covers range(rows) with body(*arguments, start, stop). Gives whether a call returned true.

    Chunks are whole bands of `height` rows. With `columns`, the kernel also takes `left` and
    `right`, which are at most `width` apart. With `scratch`, it takes each thread's own
    array of that size and dtype before `start`.
    """
    total = cost(rows) if callable(cost) else cost
    ctx.time_slice.spend(total)
    if not rows:
        return False
    width, pool = width or TUNING.max_band_items // min(height, rows) or 1, ctx.pool
    spins = ctx.may_spin
    is_short = total * (_SPINNING_SHARE if spins else _SLEEPING_SHARE) < TUNING.split_cost
    is_one_call = is_short or (pool.threads == 1 and total < TUNING.chunk_cost)
    capture = capturing.current
    if is_one_call and columns <= width and not capture:
        if scratch:
            arguments = *arguments, aligned(*scratch)
        bounds = (0, rows, 0, columns) if columns else (0, rows)
        return bool(body.compiled(ctx, arguments)(*arguments, *bounds))

    tiles, across, pitch = -(-rows // height), 1, 0
    if columns:  # Tiles are equally wide. A few bands are cut narrower, so each thread has one.
        across = max(-(-columns // width), 1 if is_short else -(-pool.threads // tiles))
        width = min(width, -(-columns // (across * TUNING.column_group)) * TUNING.column_group)
        tiles *= (across := -(-columns // width))
    shortest = tiles if is_one_call else int(tiles * TUNING.split_cost / total) // _CHUNK_SHARE or 1
    threads = min(pool.threads, tiles // shortest) or 1
    if scratch:
        count, dtype = scratch
        pitch = -(-count * dtype.itemsize // CACHE_LINE) * CACHE_LINE
        size = threads * pitch // dtype.itemsize
        arguments = *arguments, (capture.scratch if capture else aligned)(size, dtype)[:count]
    words, run = as_words(arguments, body.is_read_only), run_region.compiled(ctx, ())
    shared = body.address(ctx, arguments), pitch, rows, columns, height, width, len(words), *words

    start, stops = 0, [tiles]
    if pauses := int(total // (threads * _CHUNKS_A_ROUND * TUNING.chunk_cost)):
        # A round has a tile for each thread at least, or some would sit idle.
        stops = _round_ends(cost, rows, height, across, min(pauses + 1, tiles // threads))
    for stop in stops:
        size = stop - start
        fields, start = (start, size, shortest, min(threads, size // shortest) or 1, *shared), stop
        if capture:
            capture.add_region(fields, total / len(stops) / threads)
            continue
        ctx.deadline.check()
        region = _PACKERS[len(words)](*fields)
        if outcome := run(region, TEAM.address, team_size(ctx, threads), spins):
            if outcome == FAILED:
                raise IndexError("a kernel failed one of Numba's bounds checks")
            return True
    return False


def _round_ends(cost: Cost, rows: int, height: int, across: int, rounds: int) -> list[int]:
    """Cuts the tiles into rounds of about the same cost."""
    tiles = -(-rows // height) * across
    if not callable(cost):
        return [tiles * n // rounds for n in range(1, rounds + 1)]

    def cost_before(tile: int) -> float:
        top, part = divmod(tile, across)
        above = cost(top * height)
        return above + (cost(min((top + 1) * height, rows)) - above) * part / across

    shares = (cost(rows) * n / rounds for n in range(1, rounds))
    return [*(bisect_left(range(tiles), each, key=cost_before) for each in shares), tiles]
