"""What `search` must give, by NumPy alone, and tables made to defeat its bounds."""

from collections import Counter

import numpy as np

from tensorwire import Ragged, column
from tensorwire._core.dtypes import DTYPES
from tensorwire_service.search import planner
from tensorwire_service.search.params import SearchColumn, SearchParams
from tensorwire_service.search.quantizers import INT8, QuantizedIndex
from tensorwire_service.search.tasks import SearchTask

METRICS = ["dot", "cosine", "sqeuclidean"]
TABLE_DTYPES = [DTYPES[e] for e in ("float32", "float64", "float16", "bfloat16", "int8", "uint8")]

# With these, a table of a few hundred rows takes every path that is meant for millions.
TINY_THRESHOLDS = {
    "split_cost": 8,
    "min_shared_entries": 0,
    "min_shared_rows": 1,
    "min_quantized_width": 0,
    "max_shared_k": 20,
    "small_search_k": 40,
    "max_pass_queries": 7,
    "min_run_blocks": 1,
    "spare_candidates": 1,
    "max_sorted_keys": 600,
    "range_rows": 30,
    "range_rows_a_query": 2,
    "mask_entries": 900,
}


def stored(tw, table, name="items"):
    """A column whose quantized index is ready."""
    tw.tables.put(name, {"vectors": table})
    vectors = column(name, "vectors")
    tw.search(np.zeros(table[0].shape), vectors, k=1)
    tw._service.tables.wait_for_indexes()
    return vectors


def index_of(ctx, table, place=np.asarray):
    """`place` may move the index's arrays."""
    index = QuantizedIndex(*(place(np.zeros(*e)) for e in INT8.layout(*table.shape).values()))
    INT8.train(ctx, table, index)
    INT8.encode(ctx, table, index)
    return index


def searched(ctx, table, index, queries, k, metric="dot", **filters):
    """A search with no op or store around it."""
    column = index and SearchColumn("subject", 0, None, lambda _: index)
    params = SearchParams(queries, k, metric, metric != "sqeuclidean", **filters)
    planner.search_alone(ctx, task := SearchTask(ctx, table, params), column)
    return planner.result_of(ctx, task, column).as_ragged()


def _total(terms):
    """Over the last axis, in the order of docs/internals.md."""
    sums = np.zeros((*terms.shape[:-1], 16))
    for start in range(0, terms.shape[-1], 16):
        some = terms[..., start : start + 16]
        sums[..., : some.shape[-1]] += some
    for half in (8, 4, 2, 1):
        sums = sums[..., :half] + sums[..., half : 2 * half]
    return sums[..., 0]


def _in_range(vectors):
    squares = _total(vectors * vectors)[..., None]
    return vectors * np.select([squares < 2.0**-900, squares > 2.0**900], [2.0**600, 2.0**-600], 1)


@np.errstate(all="ignore")
def scores_of(queries, table, metric="dot", bias=None, weight=None):
    dtype = np.float64 if table.dtype == np.float64 else np.float32
    q, x = np.atleast_2d(queries).astype(dtype).astype(float)[:, None], table.astype(float)
    if metric == "cosine":
        q, x = _in_range(q), _in_range(x)
        norms = np.sqrt(_total(q * q)) * np.sqrt(_total(x * x))
        scores = np.where(norms == 0, 0, _total(q * x) / norms).clip(-1, 1)
    else:
        scores = _total(q * x if metric == "dot" else (q - x) * (q - x))
    scores = scores if weight is None else scores * weight.astype(float)
    return (scores if bias is None else scores + bias.astype(float)).astype(dtype)


def _within_caps(rows, group, per_group):
    """A null, which is None or masked, is a group of its own."""
    ids, seen, kept = group.tolist(), Counter(), []
    for row in rows:
        seen[ids[row]] += 1
        if ids[row] is None or seen[ids[row]] <= per_group:
            kept.append(row)
    return np.array(kept, int)


@np.errstate(over="ignore")
def best_of(
    queries,
    table,
    where=None,
    bias=None,
    exclude=None,
    weight=None,
    group=None,
    *,
    k=None,
    metric="dot",
    threshold=None,
    per_group=1,
):
    scores = scores_of(queries, table, metric, bias, weight)
    qualifies = ~np.isnan(scores) & (True if where is None else where)
    if threshold is not None:
        qualifies &= scores <= threshold if metric == "sqeuclidean" else scores >= threshold
    for row, skipped in zip(qualifies, [] if exclude is None else exclude, strict=False):
        row[np.asarray(skipped, int)] = False
    orders = np.argsort(scores if metric == "sqeuclidean" else -scores, kind="stable")
    best = [order[row[order]] for order, row in zip(orders, qualifies, strict=True)]
    best = [(rows if group is None else _within_caps(rows, group, per_group))[:k] for rows in best]
    lengths = np.array([len(each) for each in best], int)
    indices = np.concatenate([np.empty(0, int), *best])
    values = scores[np.arange(len(scores)).repeat(lengths), indices]
    return Ragged.from_lengths(values, lengths), Ragged.from_lengths(indices, lengths)


def _plain(rng, table, queries):
    return table, queries


def _near_copies(rng, table, queries):
    return table[:1] + table * 10.0 ** rng.integers(-9, -1), queries + table[:1].sum(0)


def _copies(rng, table, queries):
    return table[rng.integers(0, rng.integers(1, 5), len(table)) % len(table)], queries


def _small_integers(rng, table, queries):
    return table.round(), queries.round()


def _one_huge_coordinate(rng, table, queries):
    for each in (table, queries)[: rng.integers(1, 3)]:
        each[:, :1] = each[:, :1] * rng.integers(2) * 1e4 + 1e4
    return table, queries


def _far_from_the_origin(rng, table, queries):
    offset = 10.0 ** rng.integers(1, 6)
    return table + offset, queries + offset


def _extreme_scales(rng, table, queries):
    """At the edges of what has bounds, of float32 and its subnormals, and of float64."""
    powers = [-1070, -540, -147, -128, -105, -76, -66, -62, -53, -50, -25, 0, 47, 50, 62, 125]
    powers += [510, 1020]
    sizes = [(len(table) if rng.integers(2) else 1, 1), (len(queries), 1)]
    return (e * 2.0 ** rng.choice(powers, n) for e, n in zip((table, queries), sizes, strict=True))


def _not_finite(rng, table, queries):
    for each in (table, queries):
        is_odd = rng.random(each.shape) * each.shape[1] < rng.choice([0.02, 0.3, 2])
        each[is_odd] = rng.choice([np.nan, np.inf, -np.inf], is_odd.sum())
        each[rng.random(len(each)) < 0.2] = 0
    return table, queries


def _sorted_by_score(rng, table, queries):
    return table[np.argsort(table @ queries[0] * rng.choice([-1, 1]))], queries


def _rounded_along_the_query(rng, table, queries):
    """Each row's rounding error is parallel to the queries, so Cauchy-Schwarz is an equality."""
    signs = np.sign(queries[0])
    signs[:1] = 0
    rows = rng.integers(-1, 2, table.shape) * (rng.random(table.shape) * table.shape[1] < 4)
    rows = rows + signs * rng.choice([0.499, 0.501], (len(table), 1))
    rows[:, :1] = rng.choice([-127, 127], (len(table), 1))
    return rows, signs * rng.choice([-1, 1], (len(queries), 1))


def _rounded_along_the_rows(rng, table, queries):
    """Likewise for the queries' rounding error, whether their greatest code is 64 or 127."""
    signs = np.sign(queries[0])
    signs[:1] = 0
    queries = np.tile(signs * 0.499 / 127, (len(queries), 1))
    queries[:, :1] = 1
    rows = signs * rng.choice([-127, 127], (len(table), 1))
    rows[:, :1] = rng.integers(-127, 128, (len(table), 1))[:, : table.shape[1]]
    return rows * rng.uniform(0.99, 1, (len(table), 1)), queries


def _cancelling(rng, table, queries):
    """Large terms that cancel, so that float32's rounding is most of a product."""
    half = table.shape[1] // 2
    table[:, :half] *= 1e6
    table[:, half : 2 * half] -= table[:, :half]
    queries[:, half : 2 * half] = queries[:, :half]
    return table, queries


MAKERS = [
    _plain,
    _near_copies,
    _copies,
    _small_integers,
    _one_huge_coordinate,
    _far_from_the_origin,
    _extreme_scales,
    _not_finite,
    _sorted_by_score,
    _rounded_along_the_query,
    _rounded_along_the_rows,
    _cancelling,
]


@np.errstate(all="ignore")
def hard_case(rng, maker, dtype, rows, width, count):
    """A table of this dtype, and float64 queries."""
    table, queries = maker(rng, rng.normal(size=(rows, width)), rng.normal(size=(count, width)))
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        table = np.nan_to_num(table * rng.choice([1, 60])).clip(limits.min, limits.max)
    return table.astype(dtype), queries


def _laid_out(rng, array):
    """In any layout that a plan can give it."""
    return [array[0], array, np.asfortranarray(array), array[::-1, ::-1]][rng.integers(4)]


@np.errstate(all="ignore")
def hard_numbers(rng, rows, count):
    """A bias or a weight: of any dtype, and perhaps zero, tiny, huge, infinite or NaN."""
    dtype, powers = rng.choice(list(DTYPES)), [-320, -50, -42, -3, 0, 0, 0, 3, 9, 29, 38, 50, 305]
    scales = 10.0 ** rng.choice(powers, rows if rng.random() < 0.2 else 1)
    numbers = rng.normal(size=(count, rows)) * scales + rng.choice([0, 0, 1e7])
    if "float" in dtype:
        is_odd = rng.random(numbers.shape) < rng.choice([0, 0.02, 0.95])
        numbers[is_odd] = rng.choice([np.nan, np.inf, -np.inf, -np.inf, 0, -0.0], is_odd.sum())
    return _laid_out(rng, numbers.astype(DTYPES[dtype]))


def hard_filters(rng, rows, count):
    """Some of `where`, `bias` and `exclude`."""
    filters = {}
    if rng.integers(2):
        where = rng.random((count, rows)) < rng.choice([0.02, 0.5, 0.98])
        filters["where"] = _laid_out(rng, np.sort(where) if rng.random() < 0.3 else where)
    if rng.integers(2):
        filters["bias"] = hard_numbers(rng, rows, count)
    if rng.integers(2):
        lengths = rng.integers(0, rng.choice([3, 2 * rows]), count)
        filters["exclude"] = Ragged.from_lengths(rng.integers(-rows, rows, lengths.sum()), lengths)
    return filters


def hard_options(rng, queries, table, metric):
    """`hard_filters`, and some of `weight`, `group` and `threshold`, with a `k` and the metric."""
    rows, count = len(table), len(queries)
    options = hard_filters(rng, rows, count) | {"metric": metric}
    options["k"] = int(rng.choice([1, 2, 3, 10, 30, rows, rows + 1]))
    if metric != "sqeuclidean" and rng.integers(2):
        options["weight"] = hard_numbers(rng, rows, count)
    scores = scores_of(queries, table, metric, options.get("bias"), options.get("weight"))
    if rng.integers(2):
        ids = rng.integers(-(2**63), 2**63, rng.choice([1, 3, 20, 500]))
        group = rng.choice(ids, rows)
        if rng.integers(2):  # One group has the best quarter, or the worst.
            group[scores[0].argsort()[:: rng.choice([-1, 1])][: rows // 4]] = ids[0]
        dtype = rng.choice(["int64", "uint64", "int32", "int16", "uint8", "bool", "T"])
        group = group > 0 if dtype == "bool" else group.astype(dtype)
        options |= {"group": group, "per_group": int(rng.choice([1, 1, 2, 7]))}
    if rng.integers(2):  # The threshold is mostly some row's own score.
        threshold = rng.choice([*rng.choice(scores.ravel(), 9), 0, np.inf, -np.inf])
        options["threshold"] = 0.1 if np.isnan(threshold) else float(threshold)
        options["k"] = rng.choice([options["k"], None])
    return options
