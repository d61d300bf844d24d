"""An interval that surely holds a row's key, from a rounded product. Exactness rests on this.

Let x be a row, and v the query times the metric's factor, so that before rounding

    key = w (v . x) + h      dot          v = ±q       w = 1        h = ±bias
                             cosine       v = q / |q|  w = 1 / |x|  h = bias
                             sqeuclidean  v = 2 q      w = 1        h = -bias - |x|² - |q|²

The int8 copy has x = s c + e, and the query is v = t p + f, where c and p are whole numbers. Then
v . x = s t (p . c) + t p . e + f . x, so by Cauchy-Schwarz the key is within

    |t p| (w |e|) + |f| (w |x|)     of     t (w s) (p . c) + h.                              (1)

The block's head has |x|², s and |e|, and `tiles` gives p . c exactly: no sum overflows int32, as a
row has at most 2^15 entries. A float32 block is the same with c = x, p = v, s = t = 1, e = f = 0.

Rounding. Let u = 2^-24, D be the width, and M = (|t p| + |f|) w (|x| + |e|). By Cauchy-Schwarz
again, M bounds the sum of the magnitudes of all the products in (1), and in v . x. So:

    v, and a float64 row, rounded to float32                                   2 u M
    c and e taken from x / s as float32 gives it, and s itself                 3 u M
    a float32 block's sum of D products, in any order, fused or not            D u M
    |x| and |e|, each the root of a sum of D squares; likewise w for a cosine  2 (D / 2 + 4) u M
    p . c and the query's numbers made float32, and the arithmetic of (1)      12 u M
    the float64 score's own roundings, and those of the query's numbers        u M

Terms of second order add under 1%, as D u <= 2^-9. The total is below SLACK M, where SLACK is
(3 D + 64) u. That is added to the radius by adding SLACK (|t p| + |f|) to both |t p| and |f|. Each
term of h is off by at most (D + 8) u of itself, the sums that it enters included, and is moved
outward by SLACK of itself. An upper bound is a float32 number, so it is also above the score once
that has been rounded to float32; likewise a lower bound.

Range. All this holds if nothing overflows or underflows. So rows and queries have bounds only if
their norms are zero or from 2^-50 to 2^50, and others are always scored. Then no product passes
2^104. An operation that underflows is off by 2^-126 at most, and a sum of 2^15 products by 2^-135,
while SLACK M leaves over 2^-120 unused. A zero row or query has no products to round. A bias is
moved outward by a further 2^-120, which covers its own underflow. A finite one is kept within
float32, after which only the bound on its own side can overflow, outward. An infinite bias gives
its own infinity for both bounds, and a NaN gives NaN, which fails every comparison, as it should.
"""

from math import isnan, sqrt

import numpy as np

from ..blocks import BLOCK
from ..jit import helper
from .addresses import ABSENT, Address, Pointer, float32_at, float64_at, int8_at, int32_at, routine
from .lanes import LANES, Lanes, filled, greater_of, lesser_of, load, square_root, store
from .numbers import convert_any
from .records import COSINE, SQEUCLIDEAN, Query, request_at
from .tiles import CODE_OFFSET, ERROR, SCALE, SQUARES, greatest_query_code

_LEAST_NORM, _GREATEST_NORM = 2.0**-50, 2.0**50
_LEAST_BIAS = 2.0**-120

# A block's terms for one metric and bias: w s, w |e|, w |x|, and h from above and from below.
_WEIGHT, _ERROR, _NORM, _ABOVE, _BELOW = range(0, 5 * BLOCK, BLOCK)
TERMS_BYTES = 5 * 4 * BLOCK


@helper
def _slack(width: int) -> float:
    return (3 * width + 64) * 2.0**-24


@routine
def code_query(query: Query, width: int, coded: Address, floats: Address) -> None:
    """Write p and v for `tiles`, over zeros, and the query's own numbers in (1)."""
    request, vector, slack = request_at(query.request, 0), float64_at(query.vector), _slack(width)
    peak = 0.0
    for i in range(width):
        peak = max(peak, abs(vector[i]))
    factor, shift = request.sign, 0.0
    if request.metric == COSINE and peak > 0:
        factor = 1 / query.norm
    elif request.metric == SQEUCLIDEAN:
        factor, shift = 2.0, -query.norm * query.norm
    norm = abs(factor) * query.norm
    query.is_unbounded = isnan(norm) or not (peak == 0 or _LEAST_NORM <= norm <= _GREATEST_NORM)
    if query.is_unbounded or peak == 0:
        return
    scale = abs(factor) * peak / greatest_query_code()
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
    query.float_error = slack * norm
    query.shift_above, query.shift_below = shift * (1 - slack), shift * (1 + slack)


@helper
def classified(block: Address) -> tuple[int, int]:
    """Masks of the rows that have bounds, and of those that hold a NaN."""
    bounded = numbers = 0
    for top in range(0, BLOCK, LANES):
        squares = load(float32_at(block), SQUARES + top)
        is_zero, is_large_enough = filled(0.0) >= squares, squares >= _LEAST_NORM**2
        bounded |= (is_zero | is_large_enough & (filled(_GREATEST_NORM**2) >= squares)) << top
        numbers |= (squares >= 0.0) << top
    return bounded, ~numbers


@routine
def write_terms(
    query: Query, block: Address, width: int, first: int, rows: int, out: Address, staging: Address
) -> None:
    """The terms of a block's rows. Queries with the same metric and bias can share them."""
    request, slack = request_at(query.request, 0), _slack(width)
    head, terms = float32_at(block), float32_at(out)
    if query.bias != ABSENT:
        size, step = request.bias_item_bytes, request.bias_row_step
        source = query.bias + first * step
        if step != size:
            for row in range(rows):
                for byte in range(size):
                    int8_at(staging)[row * size + byte] = int8_at(source)[row * step + byte]
            source = staging
        convert_any(source, request.bias_kind, size, rows, out + 4 * _ABOVE)
    for top in range(0, BLOCK, LANES):
        squares = load(head, SQUARES + top)
        weight, error, norm = load(head, SCALE + top), load(head, ERROR + top), square_root(squares)
        above = below = filled(0.0)
        if query.bias != ABSENT:
            bias = load(terms, _ABOVE + top) * request.sign
            larger, smaller = bias * (1 + slack), bias * (1 - slack)
            above = greater_of(larger, smaller) + _LEAST_BIAS
            below = lesser_of(larger, smaller) - _LEAST_BIAS
        if request.metric == COSINE:
            inverse = filled(1.0) / greater_of(norm, _LEAST_NORM)
            weight, error, norm = weight * inverse, error * inverse, norm * inverse
        elif request.metric == SQEUCLIDEAN:
            above, below = above - squares * (1 - slack), below - squares * (1 + slack)
        store(terms, _WEIGHT + top, weight)
        store(terms, _ERROR + top, error)
        store(terms, _NORM + top, norm)
        store(terms, _ABOVE + top, above)
        store(terms, _BELOW + top, below)


@helper
def interval(
    query: Query, is_coded: bool, products: Pointer, terms: Pointer, top: int
) -> tuple[Lanes, Lanes]:
    """The lower and upper bounds on the keys of LANES rows."""
    scale = query.scale if is_coded else 1.0
    error = query.coded_error if is_coded else query.float_error
    errors, norms = load(terms, _ERROR + top), load(terms, _NORM + top)
    centre = load(products, top) * load(terms, _WEIGHT + top)
    below = load(terms, _BELOW + top) + query.shift_below
    above = load(terms, _ABOVE + top) + query.shift_above
    low = below - errors * query.coded_norm - norms * error + centre * scale
    high = above + errors * query.coded_norm + norms * error + centre * scale
    return low, high
