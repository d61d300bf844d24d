"""The kernels that find which rows of a quantized index could be among a query's best.

Row i belongs to stripe i modulo the number of stripes. The first kernel finds each stripe's highest
lower and upper bound. The k-th highest of those lower bounds is a threshold that k rows surely
reach. The last kernel revisits the few stripes whose upper bound reaches it, and lists their rows
that do.

The bounds are those of cpu/search/bounds.py for a query that is not rounded: p = v, t = 1, f = 0.
"""

from typing import Any

import numpy as np

from ..cpu.search import tiles
from ..cpu.search.bounds import GREATEST_NORM, LEAST_BIAS, LEAST_NORM
from ..cpu.search.records import COSINE, SQEUCLIDEAN
from ..cpu.simd.blocks import BLOCK
from ..cpu.simd.floats import LANES
from .counts import is_among
from .runtime import THREADS, Array, Kernel, cuda, device_function, kernel, sized, thread_number

# A query's int64 settings. A filter is at a place in the concatenated ones, or else NONE.
METRIC, K, RANKS_NAN, IS_UNBOUNDED, WHERE, BIAS, BIAS_STEP, EXCLUDED, EXCLUDED_END = range(9)
SETTINGS, NONE = 9, -1
# A query's float32 terms are the key's sign, SLACK, |v| with its slack, and that slack alone.
SIGN, SLACK, NORM, ERROR, CENTRE_BELOW, CENTRE_ABOVE, SHIFT_BELOW, SHIFT_ABOVE = range(8)
TERMS = 8

HEADER_WORDS = tiles.HEADER_BYTES // 4
STRIP_WORDS = HEADER_WORDS * LANES // BLOCK
_SQUARES, _DISTANCE, _SCALE, _ERROR = tiles.SQUARES, tiles.DISTANCE, tiles.SCALE, tiles.ERROR
_CODE_OFFSET = tiles.CODE_OFFSET
# A thread multiplies so many rows with a group of queries, so that a load serves several sums.
_ROWS = sized(4, 2)
_GROUP = _SUMS = 0
# The threshold is sought among the maxima of this many sets of stripes, or so many a result.
_FEWEST_SETS, _SETS_A_RESULT = sized(1024, 2), 8

_ZERO, _HALF, _ONE, _INFINITY = map(np.float32, (0, 0.5, 1, np.inf))
# Less half of a float32's bits, this halves and negates its exponent.
_ROOT_GUESS = 0x5F3759DF
_LEAST_SQUARES, _MOST_SQUARES = np.float32(LEAST_NORM**2), np.float32(GREATEST_NORM**2)
_LEAST_BIAS = np.float32(LEAST_BIAS)
# An infinite bias may be a finite float64 that was rounded. It is at least this large.
_HUGE = np.float32(3e38)
_INFINITY_BITS = int(_INFINITY.view(np.int32))


@device_function
def _first_word(row: int, steps: int) -> Any:
    """Gives where the row's block starts."""
    return row // BLOCK * (HEADER_WORDS + steps * BLOCK)


@device_function
def _code(word: Any, byte: int) -> Any:
    return np.float32(np.int32(((np.int64(word) >> 8 * byte) & 255) - _CODE_OFFSET))


@device_function
def _inverse_root(x: Any) -> Any:
    """Within 4 u, by Newton's method from a guess within 4%. A root and a division take longer."""
    guess = np.int32(_ROOT_GUESS - (np.float32(x).view(np.int32) >> 1)).view(np.float32)
    for _ in range(3):
        guess += guess * (_HALF - _HALF * x * guess * guess)
    return guess


@device_function
def _interval(index: Any, queries: Any, filters: Any, query: int, row: int, product: Any) -> Any:
    """Whether `where` leaves the row and its score may be a number, and its key's two bounds."""
    (_, headers, _, steps), (_, settings, terms, _), (masks, biases, _) = index, queries, filters
    setting, term = query * SETTINGS, query * TERMS
    if settings[setting + WHERE] != NONE and masks[settings[setting + WHERE] + row] == 0:
        return False, -_INFINITY, _INFINITY
    header = _first_word(row, steps) + row % BLOCK // LANES * STRIP_WORDS + row % LANES
    squares, slack = headers[header + _SQUARES], terms[term + SLACK]
    below = above = bias = _ZERO
    if settings[setting + BIAS] != NONE:
        place = settings[setting + BIAS] + row * settings[setting + BIAS_STEP]
        bias = biases[place] * terms[term + SIGN]
        outward = slack if bias > _ZERO else -slack
        below = _HUGE if bias == _INFINITY else bias * (_ONE - outward) - _LEAST_BIAS
        above = -_HUGE if bias == -_INFINITY else bias * (_ONE + outward) + _LEAST_BIAS
    if squares != squares or bias != bias:
        return settings[setting + RANKS_NAN] != 0, -_INFINITY, _INFINITY
    has_bounds = squares == _ZERO or _LEAST_SQUARES <= squares <= _MOST_SQUARES
    if settings[setting + IS_UNBOUNDED] or not has_bounds:
        return True, -_INFINITY, _INFINITY
    weight = _ONE
    if settings[setting + METRIC] == COSINE:
        weight = _inverse_root(squares) if squares > _ZERO else _ZERO
    elif settings[setting + METRIC] == SQEUCLIDEAN:
        below, above = below - squares * (_ONE + slack), above - squares * (_ONE - slack)
    radius = headers[header + _ERROR] * weight * terms[term + NORM]
    radius += headers[header + _DISTANCE] * weight * terms[term + ERROR]
    estimate = product * (headers[header + _SCALE] * weight)
    low = below + terms[term + SHIFT_BELOW] - radius + estimate
    high = above + terms[term + SHIFT_ABOVE] + radius + estimate
    low += weight * terms[term + CENTRE_BELOW]
    return True, low, high + weight * terms[term + CENTRE_ABOVE]


@device_function
def _is_excluded(queries: Any, filters: Any, query: int, row: int) -> Any:
    settings, at = queries[1], query * SETTINGS
    return is_among(filters[2], settings[at + EXCLUDED], settings[at + EXCLUDED_END], row)


def _bound_stripes(
    index: Any, queries: Any, filters: Any, stripes: int, lows: Array, highs: Array
) -> None:
    (words, _, rows, steps), (operands, _, _, count) = index, queries
    # Blocks that run side by side take the same rows for other queries, so the cache serves them.
    groups = (count + _GROUP - 1) // _GROUP
    group, stripe = cuda.blockIdx.x % groups, cuda.blockIdx.x // groups * THREADS + cuda.threadIdx.x
    starts = cuda.local.array(_ROWS, np.int64)
    packed = cuda.local.array(_ROWS, np.int32)
    codes = cuda.local.array(_ROWS, np.float32)
    sums = cuda.local.array(_SUMS, np.float32)
    # A copy of the sums, which stay in registers only if all their loops are unrolled.
    products = cuda.local.array(_SUMS, np.float32)
    lowest = cuda.local.array(_GROUP, np.float32)
    highest = cuda.local.array(_GROUP, np.float32)
    members = min(_GROUP, count - group * _GROUP)
    for member in range(_GROUP):
        lowest[member] = highest[member] = -_INFINITY
    for first in range(stripe, rows, _ROWS * stripes):
        for i in range(_ROWS):
            row = min(first + i * stripes, rows - 1)
            starts[i] = _first_word(row, steps) + HEADER_WORDS + row % BLOCK
        for i in range(_SUMS):
            sums[i] = _ZERO
        for step in range(steps):
            for i in range(_ROWS):
                packed[i] = words[np.uint64(starts[i] + step * BLOCK)]
            own = operands[(group * steps + step) * 4 * _GROUP :]
            for byte in range(4):
                for i in range(_ROWS):
                    codes[i] = _code(packed[i], byte)
                for member in range(_GROUP):
                    for i in range(_ROWS):
                        sums[i * _GROUP + member] += own[byte * _GROUP + member] * codes[i]
        for i in range(_SUMS):
            products[i] = sums[i]
        for i in range(min(_ROWS, (rows - first + stripes - 1) // stripes)):
            for member in range(members):
                query, row = group * _GROUP + member, first + i * stripes
                product = products[i * _GROUP + member]
                qualifies, low, high = _interval(index, queries, filters, query, row, product)
                if qualifies:
                    if high > highest[member]:
                        highest[member] = high
                    if low > lowest[member] and not _is_excluded(queries, filters, query, row):
                        lowest[member] = low
    for member in range(members):
        at = (group * _GROUP + member) * stripes + stripe
        lows[at], highs[at] = lowest[member], highest[member]


# By the number of queries in a group.
BOUND_STRIPES = {
    size: Kernel(_bound_stripes, variant=str(size), _GROUP=size, _SUMS=size * _ROWS)
    for size in (1, sized(8, 2))
}


@device_function
def _rising(bits: Any) -> Any:
    """A float32's bits as an integer that rises with it, and back."""
    return np.int64(bits) ^ ((np.int64(bits) >> 31) & 0x7FFFFFFF)


@kernel(shared_items=1)
def find_thresholds(settings: Array, stripes: int, lows: Array, thresholds: Array) -> None:
    """A block for each query. Both arrays are bits, and `lows` is overwritten."""
    tally = cuda.shared.array(0, settings.dtype)
    own, first = cuda.threadIdx.x, cuda.blockIdx.x * stripes
    k = settings[cuda.blockIdx.x * SETTINGS + K]
    sets = min(stripes, max(_FEWEST_SETS, _SETS_A_RESULT * k))
    for at in range(first + own, first + sets, THREADS):
        best = _rising(lows[at])
        for other in range(at + sets, first + stripes, sets):
            best = max(best, _rising(lows[other]))
        lows[at] = best
    low, high = ~_INFINITY_BITS, _INFINITY_BITS
    while low < high:
        middle, reaching = (low + high + 1) >> 1, 0
        if own == 0:
            tally[0] = 0
        for at in range(first + own, first + sets, THREADS):
            reaching += 1 if lows[at] >= middle else 0
        cuda.syncthreads()
        if reaching:
            cuda.atomic.add(tally, 0, reaching)
        cuda.syncthreads()
        low, high = (middle, high) if tally[0] >= k else (low, middle - 1)
        cuda.syncthreads()
    if own == 0:
        thresholds[cuda.blockIdx.x] = _rising(low)


@kernel()
def list_candidates(
    index: Any,
    queries: Any,
    filters: Any,
    layout: Any,
    highs: Array,
    thresholds: Array,
    tallies: Array,
    listed: Array,
) -> None:
    """Lists query * rows + row. The last tally is the list's, and the others the queries'."""
    (words, _, rows, steps), (operands, _, _, count), (stripes, group, room) = (
        index,
        queries,
        layout,
    )
    query, stripe = thread_number() // stripes, thread_number() % stripes
    if highs[query * stripes + stripe] < thresholds[query]:
        return
    own = operands[query // group * steps * 4 * group + query % group :]
    for row in range(stripe, rows, stripes):
        if tallies[query] > room:
            return
        start, product = _first_word(row, steps) + HEADER_WORDS + row % BLOCK, _ZERO
        for step in range(steps):
            word = words[start + step * BLOCK]
            for byte in range(4):
                product += own[(4 * step + byte) * group] * _code(word, byte)
        qualifies, _, high = _interval(index, queries, filters, query, row, product)
        reaches = qualifies and high >= thresholds[query]
        is_wanted = reaches and not _is_excluded(queries, filters, query, row)
        if is_wanted and cuda.atomic.add(tallies, query, 1) < room:
            listed[cuda.atomic.add(tallies, count, 1)] = query * rows + row
