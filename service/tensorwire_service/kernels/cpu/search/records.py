"""The records through which the search's drivers and kernels share their state.

One scan serves many callers, each with arrays of its own dtypes and strides, which no fixed list of
arguments could describe. So a kernel is given addresses, and is compiled once for all dtypes.
"""

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from tensorwire._core.dtypes import Tensor

from ..simd.addresses import Address, address_of, record_dtype, records

DOT, COSINE, SQEUCLIDEAN = range(3)
METRICS = {"dot": DOT, "cosine": COSINE, "sqeuclidean": SQEUCLIDEAN}
# An empty place among a query's results has this row, which any real row beats.
NO_ROW = 2**63 - 1


class Table(NamedTuple):
    entries: Address
    rows: int
    width: int
    dtype_code: int
    item_bytes: int
    # This is subtracted from each row. It is float32, with zeros up to a multiple of four.
    centre: Address


class Params(NamedTuple):
    """A `SearchParams` and its collector, by address. Steps are in bytes."""

    # The queries are contiguous, and float32 unless the table is float64.
    queries: Address
    metric: int
    # A row's key is its score times this, 1 or -1. The greatest key is always the best.
    sign: float
    # Whether a NaN score is the greatest, as in `topk`. If not, its row does not qualify.
    ranks_nan: bool
    # A row qualifies only if its key is at least this.
    floor: float
    # An array that was left out is NULL.
    where: Address
    where_query_step: int
    where_row_step: int
    bias: Address
    bias_query_step: int
    bias_row_step: int
    bias_dtype_code: int
    bias_item_bytes: int
    weight: Address
    weight_query_step: int
    weight_row_step: int
    weight_dtype_code: int
    weight_item_bytes: int
    groups: Address
    # Each query has a hash set here, which `excluded_sets` made.
    excluded: Address
    excluded_offsets: Address
    seed: int
    # Query i may fill the scores and positions from slots[i] to slots[i + 1], and fills counts[i].
    slots: Address
    scores: Address
    positions: Address
    counts: Address
    # Each query has a `Work` record here.
    work: Address
    # A range search has a number here. It lists rows in any order, as query * rows + row, and goes
    # on counting them past its slots. It takes each of those off the number, and stops at zero.
    overflow_left: Address


class Groups(NamedTuple):
    """Each row's group, as contiguous integers, and perhaps flags of the rows that have none."""

    ids: Address
    item_bytes: int
    nulls: Address
    per_group: int
    seed: int


class Work:
    """How many rows a query read in blocks, read one by one, and scored exactly."""

    in_blocks: int
    one_by_one: int
    scored: int


class Query:
    """One query of a pass. The driver gives the first two fields, and kernels derive the rest."""

    params: Address
    number: int
    # This is its place in the pass. Queries with the same `terms` share a block's terms.
    place: int
    terms: int
    k: int
    where: Address
    bias: Address
    weight: Address
    # The query is here as float64, with zeros up to a multiple of PARTIAL_SUMS.
    vector: Address
    norm: float
    # Its heap starts at this one of a thread's candidates, and has room for so many pending rows.
    heap_start: int
    room: int
    # This is the highest of the threads' thresholds. Any of them is valid, so it needs no lock.
    threshold: float
    # Whether it is too large or too small for `bounds`, which then say nothing of its scores.
    is_unbounded: bool
    # In the terms of `bounds`, these are t, |t p|, |f|, |f| for a float32 block, v . m, and the
    # query's own part of h. They include their slack.
    scale: float
    coded_norm: float
    coded_error: float
    float_error: float
    centre_above: float
    centre_below: float
    shift_above: float
    shift_below: float


class Scan(NamedTuple):
    table: Address
    # These are the quantized index's blocks, or NULL.
    blocks: Address
    queries: Address
    query_count: int
    # `tiles` reads the queries here, as int8 and as float32, `operand_bytes` apart.
    coded_queries: Address
    float_queries: Address
    operand_bytes: int
    # The table is cut into runs of blocks. Each is taken `run_step` runs after the last.
    run_blocks: int
    runs: int
    run_step: int
    next_run: Address
    # The cost of reading rows one by one is multiplied by this.
    kept_rows_factor: float
    threads: Address
    thread_count: int


class Thread:
    """One thread's state in a pass."""

    # It has taken this run and not yet scanned it. Before the first, this is -1.
    run: int
    # It may score this many more rows before it gives up on the quantized index for a while.
    credit: float
    # Its last run in the quantized index scored so many rows for each block.
    scored_a_block: float
    rows_scored: int
    heaps: Address
    # Each query has a `Progress` here.
    progress: Address
    # The rest is scratch.
    float_block: Address
    staging: Address
    products: Address
    terms: Address
    bounds: Address
    # The first holds one row and its key. The others have room for the rows and keys of a run.
    one_row: Address
    rows: Address
    keys: Address


class Progress:
    """One query's state on one thread: its pending rows, and the fields of `Work`."""

    pending: int
    # This is a mask of the rows of the block at hand that are to be scored.
    undecided: int
    in_blocks: int
    one_by_one: int
    scored: int


class Candidate:
    """A row whose key is from `low` to `high`. Once it is scored, `high` is EXACT."""

    low: float
    high: float
    row: int


class Tally:
    """A group has so many rows among the best, and this is the worst, laid out as a `Candidate`."""

    low: float
    count: int
    row: int


groups_at, work_at = records(Groups), records(Work)
progress_at, tally_at = records(Progress), records(Tally)
table_at, params_at, query_at = records(Table), records(Params), records(Query)
scan_at, thread_at, candidate_at = records(Scan), records(Thread), records(Candidate)


class Queries(NamedTuple):
    """Some queries of one search, as a driver takes them."""

    # One `Params` record.
    params: Tensor
    # No query has more results than this.
    k: int
    numbers: Sequence[int]
    has_groups: bool = False
    # Their filter leaves about this share of the cost of reading every block.
    share: float = 1


def as_array(record: object) -> Tensor:
    """A record in memory, where a kernel can read it."""
    return np.array([record], record_dtype(cast(type, type(record))))


def query_records(batch: Sequence[Queries]) -> Tensor:
    queries = np.zeros(sum(len(each.numbers) for each in batch), record_dtype(Query))
    queries["params"] = [at for e in batch for at in [address_of(e.params)] * len(e.numbers)]
    queries["number"] = [number for each in batch for number in each.numbers]
    return queries
