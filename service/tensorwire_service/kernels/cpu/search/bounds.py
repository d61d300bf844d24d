"""An interval that surely holds a row's key, from a rounded product. Exactness rests on this.

Let x be a row, and v the query times the metric's factor, so that before rounding

    key = w (v . x) + h      dot          v = ±q       w = 1                h = ±bias
                             cosine       v = q / |q|  w = 1 / |x|, or 0    h = bias
                             sqeuclidean  v = 2 q      w = 1                h = -bias - |x|² - |q|²

Let m be the table's centre, and y = x - m. The index has y = s c + e, and the query is
v = t p + f, where c and p are whole numbers. Then v . y = s t (p . c) + t p . e + f . y, so by
Cauchy-Schwarz the key is within

    |t p| (w |e|) + |f| (w |y|)     of     t (w s) (p . c) + h + w (v . m).                  (1)

A block's header has |x|², |y|, s and |e|. `tiles` gives p . c exactly: no sum overflows int32, as a
row has at most 2^15 entries. A float32 block is the same with c = y, p = v, s = t = 1, e = f = 0.

Rounding. Let u = 2^-24, D be the width, and M = (|t p| + |f|) w (|y| + |e|). By Cauchy-Schwarz
again, M bounds the sum of the magnitudes of the products in w (v . y), and in what stands for it
in (1). Leaving aside what is in proportion to m or h, the errors are at most:

    v, a float64 row, and y, rounded to float32                                3 u M
    c and e taken from y / s as float32 gives it, and s itself                 3 u M
    a float32 block's sum of D products, in any order, fused or not            D u M
    |y| and |e|, each the root of a sum of D squares                           (D / 2 + 4) u M
    w for a cosine, likewise                                                   (D / 2 + 4) u M
    p . c and the query's numbers made float32, and the arithmetic of (1)      16 u M
    the float64 score's own roundings, and those of the query's numbers        u M

Terms of second order add under 1%, as D u <= 2^-9. So the total is below SLACK M, where SLACK is
(2.1 D + 64) u. That is added to the radius, by adding SLACK (|t p| + |f|) to both |t p| and |f|.
In a float32 block |y| is only multiplied by that slack, so but for a cosine, D u less will do.
Each term of h is off by at most (D + 16) u of itself, counting the sums that it enters and the
score's own roundings, and v . m by as much of |v| |m|. Each is moved outward by SLACK times that.
The bounds are float32 numbers, so they also hold once the score has been rounded to float32.
A cosine is clipped to [-1, 1], where the true one lies, so clipping only makes its error smaller.

Near copies differ by less than that allows for v . m. But a dot product with a table that is not
float64 has w = 1, and no error in proportion to m but float64's, under (D + 16) 2^-52 |v| |m|.
There v . m is split into a float32 number and a rest. The rest joins h, moved outward by that error
and by SLACK of itself, and the number is added last. That one rounding is the score's own rounding
to float32, applied to a true bound, and rounding keeps order.

Range. The proof assumes gradual underflow, which means that subnormal numbers are neither
flushed to zero nor read as zero. `underflow` makes sure of that on every thread.

All the above holds if nothing overflows or underflows. So rows and queries have bounds only if
their norms are zero or from 2^-50 to 2^50, as the centre's is, and others are always scored. Then
no term but a bias passes 2^104. Unless the row or the query is zero, and so has nothing to round,
|y| is taken to be at least 2^-63. SLACK M then leaves over (D + 64) 2^-143 unused, and an operation
that underflows is off by 2^-150 at most. A bias is moved outward by a further 2^-120, for its own
underflow. A finite one is kept within float32, after which only the bound on its own side can
overflow, outward. An infinite bias gives its own infinity for both bounds, and a NaN gives NaN,
which fails every comparison, as it should. A row's least norm is needed only where |x|² enters the
key, so a dot product has bounds for smaller rows too.

Weights. With a weight g, the key is g S + h, where S is the float64 key with neither g nor a bias,
and h is the bias. All the above gives a and b, which hold S or else its rounding to float32. With
R = max(|a|, |b|, 2^-120), they then miss S by at most 2 u R. Let G be g as float32, which is zero
only if g is, and off by at most u |G| + 2^-126. For either sign of g, then, g S is within

    4 u |G| R + 2^-125 R     of the interval between G a and G b.

Computing the ends and adding h cost under 4 u |G| R more, beside what h's own slack covers, and
each underflow under 2^-149. So the ends are moved outward by (16 u |G| + F) R + F, where F is
2^-119. If G is zero then nothing is rounded and F is zero, so that such rows are seen to tie. A row
has these bounds only if |G| <= 2^100 and |G| R <= 2^104, so that nothing overflows. Any other is
always scored, as one with an infinite weight is. A NaN weight gives a NaN score.
"""

from math import isnan, sqrt

import numpy as np

from ..jit import inline, noinline
from ..simd.addresses import NULL, Address, float32_at, float64_at, int8_at, int32_at
from ..simd.blocks import BLOCK
from ..simd.floats import (
    LANES,
    Lanes,
    filled,
    greater_of,
    lesser_of,
    load,
    magnitude,
    square_root,
    store,
)
from ..simd.intrinsics import keep_small
from .conversion import FLOAT64_CODE, convert_any
from .exact import products_of, squares_of
from .records import COSINE, DOT, SQEUCLIDEAN, Query, Table, params_at
from .tiles import CODE_OFFSET, DISTANCE, ERROR, SCALE, SQUARES, header_of

LEAST_NORM, GREATEST_NORM = 2.0**-50, 2.0**50
LEAST_BIAS = 2.0**-120

# A block's terms for one metric and bias: w, w s, w |e|, w |y|, and h from above and below.
_FACTOR, _SCALE, _ERROR, _DISTANCE, _ABOVE, _BELOW = range(0, 6 * BLOCK, BLOCK)
# With a weight, it also has G, 16 u |G| + F, and F.
_WEIGHT, _GROWTH, _FLOOR = range(6 * BLOCK, 9 * BLOCK, BLOCK)
TERMS_BYTES = 9 * 4 * BLOCK


def slack_for(width: int) -> float:
    return (2.1 * width + 64) * 2.0**-24


_slack = inline(slack_for)


@noinline
def quantize_query(
    table: Table, query: Query, greatest_code: int, coded: Address, floats: Address
) -> None:
    """Write p and v for `tiles`, over zeros, and the query's own numbers in (1)."""
    keep_small()
    params, vector, width = params_at(query.params, 0), float64_at(query.vector), table.width
    peak, slack = 0.0, _slack(width)
    for i in range(width):
        peak = max(peak, abs(vector[i]))
    factor, shift = params.sign, 0.0
    if params.metric == COSINE and peak > 0:
        factor = 1 / query.norm
    elif params.metric == SQEUCLIDEAN:
        factor, shift = 2.0, -query.norm * query.norm
    norm = abs(factor) * query.norm
    query.is_unbounded = isnan(norm) or not (peak == 0 or LEAST_NORM <= norm <= GREATEST_NORM)
    if query.is_unbounded or peak == 0:
        return
    scale = abs(factor) * peak / greatest_code
    codes, entries, inverse = int8_at(coded + 4), float32_at(floats + 4), 1 / scale
    total, code_squares, error_squares = 0, 0, 0.0
    for i in range(width):
        entries[i] = entry = vector[i] * factor
        codes[i] = code = int(np.floor(entry * inverse + 0.5))
        total, code_squares = total + code, code_squares + code * code
        error_squares += (entry - code * scale) * (entry - code * scale)
    int32_at(coded)[0] = -CODE_OFFSET * total
    coded_norm, error = scale * sqrt(code_squares), sqrt(error_squares)
    query.scale = scale
    query.coded_norm = coded_norm + slack * (coded_norm + error)
    query.coded_error = error + slack * (coded_norm + error)
    query.float_error = (slack if params.metric == COSINE else slack - width * 2.0**-24) * norm

    centre = float32_at(table.centre)
    middle = factor * products_of((centre,), vector, width)[0]
    reach = norm * sqrt(squares_of((centre,), vector, width)[0])
    if params.metric == DOT and table.dtype_code != FLOAT64_CODE:
        query.centre_above = query.centre_below = float(np.float32(middle))
        shift = middle - query.centre_above
        margin = (width + 16) * 2.0**-52 * reach + slack * abs(shift)
    else:
        query.centre_above, query.centre_below = middle + slack * reach, middle - slack * reach
        margin = slack * abs(shift)
    query.shift_above, query.shift_below = shift + margin, shift - margin


@inline
def classify_rows(block: Address) -> tuple[int, int, int]:
    """Masks of the rows that have bounds for `dot` and for any metric, and that hold a NaN."""
    not_huge = not_tiny = numbers = 0
    for top in range(0, BLOCK, LANES):
        squares = load(header_of(block, top), SQUARES)
        not_huge |= (filled(GREATEST_NORM**2) >= squares) << top
        not_tiny |= ((filled(0.0) >= squares) | (squares >= LEAST_NORM**2)) << top
        numbers |= (squares >= 0.0) << top
    return not_huge, not_huge & not_tiny, ~numbers


@inline
def shares_terms(query: Query, other: Query) -> bool:
    """Two callers' biases may start at one address, and yet differ in their dtype or step."""
    own, theirs = params_at(query.params, 0), params_at(other.params, 0)
    return (
        (query.bias == other.bias)
        & (query.weight == other.weight)
        & (own.metric == theirs.metric)
        & ((query.bias == NULL) | (own.sign == theirs.sign))
        & (own.bias_dtype_code == theirs.bias_dtype_code)
        & (own.bias_row_step == theirs.bias_row_step)
        & (own.weight_dtype_code == theirs.weight_dtype_code)
        & (own.weight_row_step == theirs.weight_row_step)
    )


@noinline
def _read_floats(
    source: Address, step: int, code: int, size: int, rows: int, out: Address, staging: Address
) -> None:
    keep_small()
    if step != size:
        for row in range(rows):
            for byte in range(size):
                int8_at(staging)[row * size + byte] = int8_at(source)[row * step + byte]
        source = staging
    convert_any(source, code, size, rows, out)


@noinline
def write_terms(
    query: Query, block: Address, width: int, first: int, rows: int, out: Address, staging: Address
) -> int:
    """The terms of a block's rows. Gives a mask of those whose weight is NaN."""
    keep_small()
    params, slack = params_at(query.params, 0), _slack(width)
    terms, numbers = float32_at(out), -1 if query.weight == NULL else 0
    if query.bias != NULL:
        step, code, size = params.bias_row_step, params.bias_dtype_code, params.bias_item_bytes
        _read_floats(query.bias + first * step, step, code, size, rows, out + 4 * _ABOVE, staging)
    if query.weight != NULL:
        step, code, size = (
            params.weight_row_step,
            params.weight_dtype_code,
            params.weight_item_bytes,
        )
        _read_floats(
            query.weight + first * step, step, code, size, rows, out + 4 * _WEIGHT, staging
        )
    for top in range(0, BLOCK, LANES):  # This reads the header in order, which is fastest.
        header = header_of(block, top)
        squares, factor = load(header, SQUARES), filled(1.0)
        above = below = filled(0.0)
        if query.bias != NULL:
            bias = load(terms, _ABOVE + top) * params.sign
            larger, smaller = bias * (1 + slack), bias * (1 - slack)
            above = greater_of(larger, smaller) + LEAST_BIAS
            below = lesser_of(larger, smaller) - LEAST_BIAS
        if query.weight != NULL:
            sizes = magnitude(load(terms, _WEIGHT + top))
            floor = lesser_of(sizes * 2.0**30, 2.0**-119)
            store(terms, _GROWTH + top, sizes * 2.0**-20 + floor)
            store(terms, _FLOOR + top, floor)
            numbers |= (sizes >= 0.0) << top
        if params.metric == COSINE:
            factor = square_root(squares) / greater_of(squares, LEAST_NORM**2)
        elif params.metric == SQEUCLIDEAN:
            above, below = above - squares * (1 - slack), below - squares * (1 + slack)
        store(terms, _FACTOR + top, factor)
        store(terms, _DISTANCE + top, load(header, DISTANCE) * factor)
        store(terms, _SCALE + top, load(header, SCALE) * factor)
        store(terms, _ERROR + top, load(header, ERROR) * factor)
        store(terms, _ABOVE + top, above)
        store(terms, _BELOW + top, below)
    return ~numbers


@inline
def interval(
    query: Query, is_quantized: bool, products: Address, written: Address, top: int
) -> tuple[Lanes, Lanes, int]:
    """The lower and upper bounds on the keys of LANES rows, and a mask of those that overflow."""
    terms, scale = float32_at(written), query.scale if is_quantized else 1.0
    error = query.coded_error if is_quantized else query.float_error
    errors, distances = load(terms, _ERROR + top), load(terms, _DISTANCE + top)
    estimate = load(float32_at(products), top) * load(terms, _SCALE + top)
    below, above = load(terms, _BELOW + top), load(terms, _ABOVE + top)
    low, high = filled(query.shift_below), filled(query.shift_above)
    if query.weight == NULL:
        low, high = low + below, high + above
    low = low - errors * query.coded_norm - distances * error + estimate * scale
    high = high + errors * query.coded_norm + distances * error + estimate * scale
    factors = load(terms, _FACTOR + top)
    low, high = low + factors * query.centre_below, high + factors * query.centre_above
    if query.weight == NULL:
        return low, high, 0
    weights = load(terms, _WEIGHT + top)
    reach = greater_of(greater_of(magnitude(low), magnitude(high)), 2.0**-120)
    radius = load(terms, _GROWTH + top) * reach + load(terms, _FLOOR + top)
    overflows = magnitude(weights) * greater_of(reach, 16.0) > 2.0**104
    a, b = weights * low, weights * high
    return lesser_of(a, b) - radius + below, greater_of(a, b) + radius + above, overflows
