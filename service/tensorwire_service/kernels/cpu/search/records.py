"""What the kernels of one pass over a table are told, and what they keep as they go."""

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from tensorwire._core.dtypes import Tensor

from ..simd.addresses import Address, address_of, record_dtype, records

DOT, COSINE, SQEUCLIDEAN = range(3)
METRICS = {"dot": DOT, "cosine": COSINE, "sqeuclidean": SQEUCLIDEAN}


class Table(NamedTuple):
    entries: Address
    rows: int
    width: int
    dtype_code: int
    item_bytes: int
    # What is taken from each row before it is multiplied: float32, and zeros to a multiple of four.
    centre: Address


class Params(NamedTuple):
    """One caller's search. Steps are in bytes, and an input that was left out is NULL."""

    # Contiguous, and float64 if the table is, else float32.
    queries: Address
    metric: int
    # A row's key is its score times this, 1 or -1. The greatest key is always the best.
    sign: float
    # Whether a NaN score is the greatest, as in `topk`. If not, its row does not qualify.
    ranks_nan: bool
    where: Address
    where_query_step: int
    where_row_step: int
    bias: Address
    bias_query_step: int
    bias_row_step: int
    bias_dtype_code: int
    bias_item_bytes: int
    # Each query's set, as `excluded` makes it.
    excluded: Address
    excluded_offsets: Address
    seed: int
    # Query i may fill the scores and positions from slots[i] to slots[i + 1], and fills counts[i].
    slots: Address
    scores: Address
    positions: Address
    counts: Address


class Query:
    """One query of a pass. The driver gives the first two fields, and kernels derive the rest."""

    params: Address
    number: int
    k: int
    where: Address
    bias: Address
    # As float64, with zeros up to a multiple of PARTIAL_SUMS.
    vector: Address
    norm: float
    # In entries: where its shortlist starts among a thread's, and its room for doubtful rows.
    heap_start: int
    room: int
    # The highest of the threads' bars. They write it without a lock, since any of them is true.
    threshold: float
    # Whether it is too large or too small for `bounds`, which then say nothing of its scores.
    is_unbounded: bool
    # In the terms of `bounds`, with their slack: t, |t p|, |f|, |f| for a float32 block, v . m, and
    # the query's own part of h.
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
    # The table's int8 copy, or NULL.
    blocks: Address
    queries: Address
    query_count: int
    # For `tiles`: the queries as int8 and as float32, each `operand_bytes` after the last.
    coded_queries: Address
    float_queries: Address
    operand_bytes: int
    # The table is cut into runs of blocks. Each turn takes the run `run_step` after the last.
    run_blocks: int
    runs: int
    run_step: int
    next_run: Address
    threads: Address
    thread_count: int


class Thread:
    """One thread's part in a pass."""

    # The turn that it has taken and not yet scanned, or -1 before the first.
    run: int
    # How many more rows it may score before it gives up on the int8 copy for a while.
    credit: float
    rows_scored: int
    heaps: Address
    # For each query, how many of its shortlist's doubtful entries are in use.
    pending_counts: Address
    # Scratch.
    float_block: Address
    staging: Address
    products: Address
    terms: Address
    bounds: Address
    # The keys of a block, and then one more for `rerank`.
    keys: Address


class Candidate:
    """A row whose key is from `low` to `high`. Once it is scored, `high` is EXACT."""

    low: float
    high: float
    row: int


table_at, params_at, query_at = records(Table), records(Params), records(Query)
scan_at, thread_at, candidate_at = records(Scan), records(Thread), records(Candidate)


class Queries(NamedTuple):
    """Some queries of one search, as a driver takes them."""

    # One `Params` record.
    params: Tensor
    # No query has more results than this.
    k: int
    numbers: range


def as_array(record: object) -> Tensor:
    """A record in memory, where a kernel can read it."""
    return np.array([record], record_dtype(cast(type, type(record))))


def query_records(batch: Sequence[Queries]) -> Tensor:
    queries = np.zeros(sum(len(each.numbers) for each in batch), record_dtype(Query))
    queries["params"] = [at for e in batch for at in [address_of(e.params)] * len(e.numbers)]
    queries["number"] = [number for each in batch for number in each.numbers]
    return queries
