"""Multiplies the quantized index with the queries, and lists the rows that may be among the best.

A warp takes a block of 64 rows and some tiles of queries. Which row a register stands for is free
to choose, so each load brings four neighbouring rows straight from the index, and nothing passes
through shared memory. Quad g has the rows from 4 g and from 32 + 4 g.

The bounds are those of cpu/search/bounds.py, with two differences that its proof covers. The
factor w multiplies the sum of its terms, and not each. And a bias is always added as it is after a
weight, which is 1 if there is none, and whose F is never zero.
"""

from collections.abc import Callable
from math import sqrt
from typing import Any

import numpy as np

from ...cpu.search import tiles
from ...cpu.search.bounds import GREATEST_NORM, LEAST_BIAS, LEAST_NORM
from ...cpu.search.records import COSINE
from ...cpu.search.tiles import HEADER_BYTES, STEP_BYTES
from ...cpu.simd.blocks import BLOCK
from ...cpu.simd.floats import LANES
from ..addresses import atomic_add, float32_at, float64_at, int32_at, int64_at, vector_loader
from ..counts import quotient
from ..runtime import Kernel, cuda, device_function, sized
from .ptx import DEPTH, TILE, WARP, add_products
from .records import INFINITY, LISTED, NAN, NULL, TALLY_BYTES, Record, pass_at, query_at

# In the simulator a block is one warp, as `ptx` needs.
_BLOCK_THREADS = sized(4 * WARP, WARP)
# A warp takes so many tiles of queries. Each kernel has its own number.
_TILES = 0
_HALF, _STEPS_AT_ONCE = BLOCK // 2, DEPTH // 4
_SQUARES, _DISTANCE, _SCALE, _ERROR = (
    4 * each for each in (tiles.SQUARES, tiles.DISTANCE, tiles.SCALE, tiles.ERROR)
)

_ZERO, _ONE = np.float32(0), np.float32(1)
_LEAST_SQUARES, _MOST_SQUARES = np.float32(LEAST_NORM**2), np.float32(GREATEST_NORM**2)
_LEAST_BIAS = np.float32(LEAST_BIAS)
# In the terms of `bounds`, these are 16 u, F, the least R, and the limits of |G| and of |G| R.
_GROWTH, _FLOOR, _LEAST_REACH, _MOST_WEIGHT, _MOST_WEIGHTED = map(
    np.float32, (2.0**-20, 2.0**-119, 2.0**-120, 2.0**100, 2.0**104)
)

_four_floats, _four_words = vector_loader("float32", 4), vector_loader("int32", 4)
_two_words = vector_loader("int32", 2)


@device_function
def _eight(x: Any) -> Any:
    return x, x, x, x, x, x, x, x


@device_function
def _own_floats(address: int) -> Any:
    """Reads four bytes for each of a thread's rows, from where those of the first one are."""
    return _four_floats(address) + _four_floats(address + 4 * _HALF)


@device_function
def _own_words(address: int) -> Any:
    return _four_words(address) + _four_words(address + 4 * _HALF)


@device_function
def _own_bits(mask: Any, own: int) -> Any:
    """Takes a bit for each of a block's rows, and gives those of a thread's."""
    return mask >> own & 0xF | mask >> (own + _HALF - 4) & 0xF0


@device_function
def _header(address: int) -> Any:
    return _four_floats(address) + _four_floats(address + HEADER_BYTES // 2)


def _for_each_row(function: Callable[..., Any]) -> Callable[..., Any]:
    """Turns `function(shared, x, y)` of one row into one that takes and gives tuples of eight.

    The compiler would not unroll a loop, and would then keep the operands out of registers.
    """
    one = device_function(function)

    def each(shared: Any, x: Any, y: Any) -> Any:
        a, b, c = one(shared, x[0], y[0]), one(shared, x[1], y[1]), one(shared, x[2], y[2])
        d, e, f = one(shared, x[3], y[3]), one(shared, x[4], y[4]), one(shared, x[5], y[5])
        return a, b, c, d, e, f, one(shared, x[6], y[6]), one(shared, x[7], y[7])

    return device_function(each)


@device_function
def _bits(flags: Any) -> Any:
    a, b, c, d, e, f, g, h = flags
    return np.int32(a | b << 1 | c << 2 | d << 3 | e << 4 | f << 5 | g << 6 | h << 7)


@_for_each_row
def _paired(_: Any, x: Any, y: Any) -> Any:
    return x, y


@_for_each_row
def _with_factors(has_cosine: int, sizes: Any, coding: Any) -> Any:
    (squares, distance), (scale, error) = sizes, coding
    factor = np.float32(sqrt(squares)) / max(squares, _LEAST_SQUARES) if has_cosine else _ONE
    return squares, distance, scale, error, factor


@_for_each_row
def _is_unbounded(_: Any, squares: Any, _same: Any) -> Any:
    return not (squares == _ZERO) | (squares >= _LEAST_SQUARES) & (squares <= _MOST_SQUARES)


@_for_each_row
def _differs(_: Any, x: Any, y: Any) -> Any:
    return x != y


@device_function
def _read_rows(scan: Record, start: int, block: int, own: int) -> Any:
    """Gives the numbers of a thread's rows, and their bits: real, unbounded, and with a NaN."""
    at = start + own // LANES * (HEADER_BYTES * LANES // BLOCK) + own % LANES * 4
    squares, left = _header(at + _SQUARES), scan.rows - block * BLOCK
    sizes = _paired(0, squares, _header(at + _DISTANCE))
    coding = _paired(0, _header(at + _SCALE), _header(at + _ERROR))
    real = 0xFF if left >= BLOCK else _own_bits((1 << left) - 1, own)
    kinds = real, _bits(_is_unbounded(0, squares, squares)), _bits(_differs(0, squares, squares))
    return _with_factors(scan.has_cosine, sizes, coding), kinds


@_for_each_row
def _intervals(query: Record, numbers: Any, product: Any) -> Any:
    """Gives the bounds on a row's key, before any weight or bias."""
    squares, distance, scale, error, factor = numbers
    factor = factor if query.metric == COSINE else _ONE
    estimate = np.float32(product) * scale * query.scale
    radius = error * query.coded_norm + distance * query.coded_error
    low = query.shift_below + squares * query.squares_below + factor * (estimate - radius)
    high = query.shift_above + squares * query.squares_above + factor * (estimate + radius)
    return low + factor * query.centre_below, high + factor * query.centre_above


@_for_each_row
def _adjusted(shared: Any, interval: Any, adjustment: Any) -> Any:
    """Gives the bounds after a weight and a bias. They are NaN if the row does not qualify."""
    (query, slack), (low, high), (weight, bias) = shared, interval, adjustment
    size, bias = abs(weight), bias * query.sign
    reach = max(max(abs(low), abs(high)), _LEAST_REACH)
    radius = (size * _GROWTH + _FLOOR) * reach + _FLOOR
    outward = slack if bias > _ZERO else -slack
    a, b = weight * low, weight * high
    below = min(a, b) - radius + (bias * (_ONE - outward) - _LEAST_BIAS)
    above = max(a, b) + radius + (bias * (_ONE + outward) + _LEAST_BIAS)
    is_number = (high == high) & (weight == weight) & (bias == bias)
    has_bounds = is_number & (size <= _MOST_WEIGHT) & (size * reach <= _MOST_WEIGHTED)
    unknown = INFINITY if is_number | (query.ranks_nan != 0) else NAN
    return below if has_bounds else -unknown, above if has_bounds else unknown


@_for_each_row
def _reaches(threshold: Any, interval: Any, _same: Any) -> Any:
    return interval[1] >= threshold


@device_function
def _reaching(threshold: Any, intervals: Any) -> Any:
    return _bits(_reaches(threshold, intervals, intervals))


@device_function
def _append(scan: Record, number: int, first: int, bits: Any, intervals: Any) -> None:
    """Few rows come this far, so their bounds may go through memory, where they have an index."""
    query, (kept, unbounded) = query_at(scan.queries, number), bits
    x = cuda.local.array(16, np.float32)
    (x[0], x[1]), (x[2], x[3]), (x[4], x[5]), (x[6], x[7]) = intervals[:4]
    (x[8], x[9]), (x[10], x[11]), (x[12], x[13]), (x[14], x[15]) = intervals[4:]
    at = atomic_add(scan.tallies + number * TALLY_BYTES + LISTED, cuda.popc(kept))
    while kept and at < query.room:
        i, place = cuda.ffs(kept) - 1, query.first + at
        float64_at(scan.lows)[place] = -INFINITY if unbounded >> i & 1 else x[2 * i]
        float32_at(scan.highs)[place] = INFINITY if unbounded >> i & 1 else x[2 * i + 1]
        int32_at(scan.listed)[place] = first + (i & 3) + (i >> 2) * _HALF
        kept, at = kept & (kept - 1), at + 1
    if kept:
        query.threshold = NAN


@device_function
def _list_rows(scan: Record, number: int, block: int, own: int, rows: Any, products: Any) -> None:
    """Lists those of a thread's rows that may reach one query's threshold."""
    query, (numbers, (kept, unbounded, with_nan)) = query_at(scan.queries, number), rows
    threshold, first = query.threshold, block * BLOCK + own
    if threshold != threshold:
        return
    if query.mask != NULL:
        kept &= _own_bits(int64_at(query.mask)[block], own)
    unbounded &= 0xFF if query.ranks_nan else ~with_nan
    if query.weight_floats | query.bias_floats == NULL:
        # Only the second call uses the lower bounds, so they are seldom computed.
        if kept := kept & (_reaching(threshold, _intervals(query, numbers, products)) | unbounded):
            _append(scan, number, first, (kept, unbounded), _intervals(query, numbers, products))
        return
    weights, biases = _eight(_ONE), _eight(_ZERO)
    if query.weight_floats != NULL:
        weights = _own_floats(query.weight_floats + (4 * first if query.weight_step else 0))
    if query.bias_floats != NULL:
        biases = _own_floats(query.bias_floats + (4 * first if query.bias_step else 0))
    intervals, adjustments = _intervals(query, numbers, products), _paired(0, weights, biases)
    intervals = _adjusted((query, scan.slack), intervals, adjustments)
    if kept := kept & (_reaching(threshold, intervals) | unbounded):
        _append(scan, number, first, (kept, unbounded), intervals)


@device_function
def _list_tile(scan: Record, number: int, block: int, own: int, rows: Any, sums: Any) -> None:
    _list_rows(scan, number, block, own, rows, sums[0])
    _list_rows(scan, number + 1, block, own, rows, sums[1])


@device_function
def _first_sums(scan: Record, number: int) -> Any:
    even, odd = query_at(scan.queries, number), query_at(scan.queries, number + 1)
    return _eight(even.first_sum), _eight(odd.first_sum)


def _scan(record: int, stride: int, walkers: int) -> None:
    """Takes one block in `stride`. So many warps share the blocks, for each group of queries."""
    scan, lane = pass_at(record, 0), cuda.threadIdx.x % WARP
    warp = quotient(cuda.blockIdx.x * _BLOCK_THREADS + cuda.threadIdx.x, WARP)
    # Neighbouring warps take the same rows for other queries, so the cache serves them.
    groups = quotient(scan.count + _TILES * TILE - 1, _TILES * TILE)
    walker = quotient(warp, groups)
    if walker >= walkers:
        return
    tile, own, steps = (warp - walker * groups) * _TILES, lane // 4 * 4, (scan.width + 3) // 4
    number, tile_bytes = (
        tile * TILE + lane % 4 * 2,
        (scan.width + DEPTH - 1) // DEPTH * DEPTH * TILE,
    )
    for block in range(walker * stride, (scan.rows + BLOCK - 1) // BLOCK, walkers * stride):
        start = scan.blocks + block * (HEADER_BYTES + steps * STEP_BYTES)
        body, codes = start + HEADER_BYTES + 4 * own, scan.codes + tile * tile_bytes + 8 * lane
        # Sums stay in registers only if each has a name of its own.
        a = b = c = d = _first_sums(scan, number)
        if _TILES > 1:
            b, c = _first_sums(scan, number + TILE), _first_sums(scan, number + 2 * TILE)
            d = _first_sums(scan, number + 3 * TILE)
        for first_step in range(0, steps, _STEPS_AT_ONCE):
            # Past a row's end, its last step is read again, and the queries' codes are zero.
            step = first_step + lane % 4 * 2
            words = (
                _own_words(body + min(step, steps - 1) * STEP_BYTES),
                _own_words(body + min(step + 1, steps - 1) * STEP_BYTES),
            )
            a = add_products(lane, a, words, _two_words(codes))
            if _TILES > 1:
                b = add_products(lane, b, words, _two_words(codes + tile_bytes))
                c = add_products(lane, c, words, _two_words(codes + 2 * tile_bytes))
                d = add_products(lane, d, words, _two_words(codes + 3 * tile_bytes))
            codes += DEPTH * TILE
        rows = _read_rows(scan, start, block, own)
        _list_tile(scan, number, block, own, rows, a)
        if _TILES > 1:
            _list_tile(scan, number + TILE, block, own, rows, b)
            _list_tile(scan, number + 2 * TILE, block, own, rows, c)
            _list_tile(scan, number + 3 * TILE, block, own, rows, d)


# These are by the number of queries that a warp takes.
SCANS = {
    count * TILE: Kernel(_scan, variant=str(count), block_threads=_BLOCK_THREADS, _TILES=count)
    for count in (1, 4)
}
