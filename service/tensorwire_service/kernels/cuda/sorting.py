"""Sorts fibers: in shared memory where they fit, and else by CuPy's stable sort of their keys."""

from typing import Any

import numpy as np

from tensorwire._core.dtypes import INT64, Tensor

from ...resources.context import ExecContext
from ..layout import Segments, lengths_of
from ..ordering import LOWEST, NOWHERE
from .casts import contiguous
from .counts import count_at, counts, span_at
from .memory import MEMORY
from .moving import pick
from .order import beats, key_of, order_of
from .runtime import (
    THREADS,
    Array,
    cuda,
    device_function,
    kernel,
    power_of_two,
    sized,
    thread_number,
    xp,
)
from .tensor import DeviceTensor, empty, segments_of

# One block sorts this many entries.
TILE = sized(2048, 8)
# For an entry, CuPy's sort takes a copy of the key, its position, and a second buffer for both.
_SORTING_BYTES = 32
_LOW_WORD = 2**32


def argsort(ctx: ExecContext, segments: Segments, descending: bool) -> DeviceTensor:
    return sorted_places(ctx, segments, segments.offsets, descending)


def sort(ctx: ExecContext, segments: Segments, descending: bool) -> DeviceTensor:
    segments = segments_of(contiguous(ctx, segments.matrix), segments.offsets)
    return pick(ctx, segments, argsort(ctx, segments, descending), segments.offsets)


def sorted_places(
    ctx: ExecContext, segments: Segments, slots: Tensor, largest: bool
) -> DeviceTensor:
    """Gives each fiber's positions, best first, as many as `slots` has room for."""
    inner, lengths = segments.inner, lengths_of(ctx, segments.offsets)
    out = empty(ctx, (int(slots[-1]), inner), INT64)
    if not out.size:
        return out
    matrix = contiguous(ctx, segments.matrix)
    source = (matrix.pointer(), counts(segments.offsets), order_of(matrix.dtype, largest))
    target = (counts(slots), out.pointer())
    # Fibers are padded to one width, so those within a factor of two go together.
    classes = np.frexp(lengths - 1)[1]
    for each in np.unique(classes[lengths > 0]):
        batch = np.flatnonzero((classes == each) & (lengths > 0))
        fibers, width = (counts(batch), len(batch), inner), int(lengths[batch].max())
        if width <= TILE:
            width = power_of_two(width)
            blocks = -(-len(batch) * inner * width // TILE)
            _sort_in_blocks(ctx, blocks * THREADS, source, fibers, width, target)
            continue
        keys = empty(ctx, (len(batch) * inner, width), INT64)
        has_room = matrix.itemsize <= 4 and len(keys) < _LOW_WORD // 2
        _rising_keys(ctx, keys.size, source, fibers, width, has_room, keys.flat)
        # Only rank 1 gets CuPy's radix sort. So a key leads with its fiber, if there is room for
        # that, and otherwise a second sort brings each fiber's entries together.
        scratch = MEMORY.reserve(_SORTING_BYTES * keys.size)
        places = xp.argsort(keys.flat, kind="stable")
        if len(keys) > 1 and not has_room:
            xp.floor_divide(places, width, out=keys.flat)
            second = MEMORY.reserve(places.nbytes)
            places = places[xp.argsort(keys.flat, kind="stable")]
            del second
        _put_places(ctx, keys.size, places, fibers, width, target)
        del scratch, places
    return out


@device_function
def _entry(number: int, source: Any, fibers: Any, width: int) -> Any:
    """Gives the key and the place of an entry of the padded fibers."""
    (bits, offsets, order), (batch, count, inner) = source, fibers
    fiber, at = number // width, number % width
    if fiber < count * inner:
        first, length = span_at(offsets, count_at(batch, fiber // inner))
        if at < length:
            return key_of(bits[(first + at) * inner + fiber % inner], order), at
    return LOWEST, NOWHERE


@device_function
def _put(number: int, place: int, fibers: Any, width: int, target: Any) -> None:
    (slots, out), (batch, count, inner) = target, fibers
    fiber, rank = number // width, number % width
    if fiber < count * inner:
        first, room = span_at(slots, count_at(batch, fiber // inner))
        if rank < room:
            out[(first + rank) * inner + fiber % inner] = place


@device_function
def sort_shared(shared: Array, count: int, width: int) -> None:
    """Sorts each `width` of `count` entries bitonically. Keys are at 0, and places at TILE."""
    size = 2
    while size <= width:
        step = size >> 1
        while step:
            cuda.syncthreads()
            for pair in range(cuda.threadIdx.x, count >> 1, THREADS):
                low = 2 * pair - (pair & (step - 1))
                high = low ^ (size - 1 if 2 * step == size else step)
                key, place = shared[high], shared[TILE + high]
                if beats(key, place, shared[low], shared[TILE + low]):
                    shared[high], shared[TILE + high] = shared[low], shared[TILE + low]
                    shared[low], shared[TILE + low] = key, place
            step >>= 1
        size <<= 1
    cuda.syncthreads()


@kernel(shared_items=2 * TILE)
def _sort_in_blocks(source: Any, fibers: Any, width: int, target: Any) -> None:
    shared = cuda.shared.array(0, INT64)
    first = thread_number() // THREADS * TILE
    for at in range(cuda.threadIdx.x, TILE, THREADS):
        shared[at], shared[TILE + at] = _entry(first + at, source, fibers, width)
    sort_shared(shared, TILE, width)
    for at in range(cuda.threadIdx.x, TILE, THREADS):
        _put(first + at, shared[TILE + at], fibers, width, target)


@kernel()
def _rising_keys(source: Any, fibers: Any, width: int, leads_with_fiber: bool, out: Array) -> None:
    at = thread_number()
    if at < len(out):
        key = ~_entry(at, source, fibers, width)[0]
        out[at] = (
            at // width * _LOW_WORD + min(key, _LOW_WORD // 2 - 1) if leads_with_fiber else key
        )


@kernel()
def _put_places(places: Array, fibers: Any, width: int, target: Any) -> None:
    at = thread_number()
    if at < len(places):
        _put(at, places[at] % width, fibers, width, target)
