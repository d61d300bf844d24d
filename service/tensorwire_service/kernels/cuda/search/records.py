"""The records through which the driver and the kernels of a search share their state.

A pass serves many callers, each with arrays of its own. So a kernel is given only the address of
the pass's record, which also makes it quick to launch. An array that was left out is at NULL.
"""

from typing import Any, TypeAlias

import numpy as np

from tensorwire._core.dtypes import FLOAT32, FLOAT64, INT64

from ..addresses import record_dtype, records

Record: TypeAlias = Any
NULL = 0
INFINITY, NAN = np.float32(np.inf), np.float32(np.nan)

PASS = record_dtype(
    blocks=INT64,
    rows=INT64,
    width=INT64,
    # This is the table's `dtype_code`.
    dtype=INT64,
    count=INT64,
    queries=INT64,
    tallies=INT64,
    # These are the queries' codes, in the order in which `scan` reads them.
    codes=INT64,
    # These are the queries as float64, `width` apart.
    vectors=INT64,
    has_cosine=INT64,
    conversions=INT64,
    # A listed row has a float64 lower bound, a float32 upper bound and an int32 position. Once it
    # is scored, both bounds are its key. The upper one is NaN if it does not qualify.
    lows=INT64,
    highs=INT64,
    listed=INT64,
    # These are int32 places in those lists, of the rows that reach their query's threshold.
    chosen=INT64,
    positions=INT64,
    scores=INT64,
    slack=FLOAT32,
)

QUERY = record_dtype(
    # These are its numbers in `bounds`. The factors of |x|² are zero but for `sqeuclidean`.
    scale=FLOAT32,
    coded_norm=FLOAT32,
    coded_error=FLOAT32,
    centre_above=FLOAT32,
    shift_above=FLOAT32,
    squares_above=FLOAT32,
    # The scan lists the rows that may reach this. With NaN it lists none, as once the list is full.
    threshold=FLOAT32,
    metric=np.dtype(np.int32),
    centre_below=FLOAT32,
    shift_below=FLOAT32,
    squares_below=FLOAT32,
    sign=FLOAT32,
    # The query's sums start at this, which takes the offset out of the rows' codes.
    first_sum=np.dtype(np.int32),
    ranks_nan=np.dtype(np.int32),
    # This is `where`, as a bit for each row.
    mask=INT64,
    # The scan reads a bias and a weight as float32, and `score` reads them as they were given.
    bias_floats=INT64,
    weight_floats=INT64,
    bias_step=INT64,
    weight_step=INT64,
    bias=INT64,
    weight=INT64,
    bias_dtype=INT64,
    weight_dtype=INT64,
    group=INT64,
    group_step=INT64,
    group_dtype=INT64,
    group_nulls=INT64,
    per_group=INT64,
    # These are rising int64 positions.
    excluded=INT64,
    excluded_count=INT64,
    # Its lists start at this place, and have room for so many rows.
    first=INT64,
    room=INT64,
    # Its results start at this place.
    slot=INT64,
    k=INT64,
    norm=FLOAT64,
    # A row qualifies only if its key is at least this.
    floor=FLOAT64,
    # No row with a lower key is among the results.
    proved=FLOAT32,
)

# A query has listed so many rows, or tried to. It has chosen so many, and found so many results.
# Its candidates are those that it chose by their bounds.
TALLY = record_dtype(listed=INT64, chosen=INT64, found=INT64, candidates=INT64)
LISTED, CHOSEN, FOUND = range(0, 24, 8)
TALLY_BYTES = TALLY.itemsize

# This is an array with an entry for each row, and where the scan will read it.
CONVERSION = record_dtype(source=INT64, step=INT64, dtype=INT64, is_mask=INT64, target=INT64)

pass_at, query_at, tally_at, conversion_at = map(records, (PASS, QUERY, TALLY, CONVERSION))
