"""Real sizes, on both sides of each block, batch, piece and thread threshold."""

import numpy as np
import pytest

from support.checks import assert_same, refused
from support.gpus import ON_HARDWARE
from support.strategies import filled
from tensorwire import Ragged
from tensorwire._core.dtypes import DTYPES, is_float
from tensorwire_service import Embedded

PATTERNS = ["random", "hostile", "rising", "falling", "constant", "clustered"]


@pytest.fixture
def local(request, local):
    return request.getfixturevalue("gpu") if ON_HARDWARE else local


def patterned(pattern, shape, dtype):
    rng, dtype = np.random.default_rng(1), DTYPES[dtype]
    if pattern == "hostile":
        return np.where(rng.random(shape) < 0.01, filled(rng, shape, dtype), np.ones((), dtype))
    bits = np.dtype(f"i{dtype.itemsize}")
    if pattern == "clustered":  # Keys that differ only in bits that packing drops.
        x = (np.ones((), dtype).view(bits) + rng.integers(0, 100, shape, bits)).view(dtype)
        x[..., 0] = -np.inf if is_float(dtype) else np.iinfo(dtype).min
        return x
    x = rng.normal(size=shape) if is_float(dtype) else rng.integers(-(2**63), 2**63, shape)
    x = x.astype(dtype)
    if pattern == "constant":
        return np.full(shape, x.flat[0])
    order = stable_order(x, pattern == "falling")
    return x if pattern == "random" else np.take_along_axis(x, order, -1)


def stable_order(x, descending):
    with np.errstate(invalid="ignore"):
        keys = x.astype(float) if is_float(x.dtype) else x
    if not descending:
        return np.argsort(keys, kind="stable")
    return x.shape[-1] - 1 - np.argsort(keys[..., ::-1], kind="stable")[..., ::-1]


def check_ordering(tw, x, ks):
    for descending in (False, True):
        order = stable_order(x, descending)
        ordered = np.take_along_axis(x, order, -1)
        assert_same(tw.argsort(x, descending=descending), order)
        assert_same(tw.sort(x, descending=descending), ordered, "value")
        for k in ks:
            assert_same(tw.topk(x, k=k, largest=descending), [ordered[:, :k], order[:, :k]])
    with np.errstate(invalid="ignore"):
        exact = x.astype(float) if is_float(x.dtype) else x
    assert_same(tw.argmax(x, axis=1), exact.argmax(1))
    assert_same(tw.argmin(x.T, axis=0), exact.argmin(1))


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("dtype", ["float32", "int64", "float64", "bfloat16", "uint8", "int16"])
def test_ordering_around_the_block_and_packing_sizes(local, pattern, dtype):
    for length in (63, 64, 65, 129, 512, 513, 2048, 2049, 65_537):
        ks = {1, length // 64, length // 64 + 1, min(length, 50)}
        check_ordering(local, patterned(pattern, (3, length), dtype), ks)


@pytest.mark.parametrize("pattern", ["random", "hostile", "clustered"])
@pytest.mark.parametrize("dtype", ["float32", "int64"])
@pytest.mark.parametrize("shape", [(1, (1 << 20) + 77), (700, 1000), (100_000, 3)])
def test_ordering_split_over_threads(local, pattern, dtype, shape):
    check_ordering(local, patterned(pattern, shape, dtype), [2])


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("dtype", ["float32", "int64", "float16", "uint8"])
def test_topk_by_a_threshold(local, pattern, dtype):
    for length in (64, 130, 3001):
        check_ordering(
            local, patterned(pattern, (40, length), dtype), {3, length // 9, length // 2}
        )


def test_a_threshold_suits_sequences_of_any_length(local):
    lengths = [700, 0, 3, 64, 2000, 21]
    x = Ragged.from_lengths(patterned("clustered", (1, sum(lengths)), "float64")[0], lengths)
    want = [np.argsort(-row, kind="stable")[:20] for row in x]
    assert_same(local.topk(x, k=20).indices, Ragged.from_rows(want))


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16", "int8", "uint64"])
def test_extremes_of_lanes_around_the_vector_and_stretch_sizes(local, dtype):
    for length in (1, 7, 8, 9, 15, 16, 17, 63, 64, 65, 2048, 2049, 5000):
        for pattern in PATTERNS:
            x = patterned(pattern, (3, length), dtype)
            with np.errstate(invalid="ignore"):
                numbers = x.astype(float) if is_float(x.dtype) else x
            for name in ("max", "min"):
                places = getattr(numbers, f"arg{name}")(1)
                assert_same(getattr(local, f"arg{name}")(x, axis=1), places)
                assert_same(getattr(local, name)(x, axis=1), x[[0, 1, 2], places])


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
def test_each_place_of_a_short_lane_counts_once(local, dtype):
    for length in range(1, 72):
        x = np.eye(length, dtype=dtype)
        assert local.sum(x, axis=1).tolist() == local.max(x, axis=1).tolist() == [1] * length
        assert local.argmax(x, axis=1).tolist() == list(range(length))
        if is_float(x.dtype):
            x = np.where(np.tri(length).T, np.nan, np.inf).astype(dtype)
            assert local.argmin(x, axis=1).tolist() == list(range(length))
            assert np.isnan(local.max(x, axis=1)).all()


@pytest.mark.parametrize("op", ["take_along_axis", "batch_take"])
@pytest.mark.parametrize("dtype", ["bool", "float16", "float32", "int64"])
def test_picking_from_many_rows(local, op, dtype):
    rng = np.random.default_rng(0)
    x, places = filled(rng, (3001, 77), dtype), rng.integers(-77, 77, (3001, 130))
    assert_same(getattr(local, op)(x, places), np.take_along_axis(x, places, 1))
    for outside in (77, -78, 2**63 - 1, -(2**63)):
        places[2000, 129] = outside
        with refused("index_out_of_range", f"index {outside} at row 2000, entry 129"):
            getattr(local, op)(x, places)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("length", [5, 20, 200])
def test_of_two_zeros_the_first_is_a_lanes_extreme(local, dtype, length):
    x = np.full((2, length), -1, dtype)
    x[:, [length // 3, -2]] = [[0.0, -0.0], [-0.0, 0.0]]
    assert np.signbit(local.max(x, axis=1)).tolist() == [False, True]
    assert np.signbit(local.min(-x, axis=1)).tolist() == [True, False]


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "int64"])
@pytest.mark.parametrize("shape", [(517, 300), (5, 40_001), (3, 17, 2803), (2, 3, 5, 9001)])
def test_copies_between_layouts(local, dtype, shape):
    x = filled(np.random.default_rng(0), shape, dtype)
    for view in (x.T, x.swapaxes(-1, -2), x[::-1, ..., ::-1], x[..., 1::2], x[..., 1:]):
        assert_same(local.reshape(view, [-1]), view.reshape(-1))
    for axis in range(x.ndim):
        parts = [x, x.take([], axis), x.take([0], axis), x]
        assert_same(local.concat(parts, axis=axis), np.concatenate(parts, axis))
    assert_same(local.stack([x, x[::-1].copy()], axis=-1), np.stack([x, x[::-1]], -1))


@pytest.mark.parametrize("columns", [2, 16, 17, 32])
def test_many_rows_times_a_few_columns(local, columns):
    rng = np.random.default_rng(columns)
    x, y = (filled(rng, shape, "float32", tame=True) for shape in ((1001, 37), (37, columns)))
    assert_same(local.matmul(x, y), x @ y, "close")


@pytest.mark.parametrize("columns", [1, 15, 17, 63, 64, 65, 1024, 1100])
@pytest.mark.parametrize("dtype", ["float32", "float16", "int8", "int64"])
def test_reductions_around_the_sweep_sizes(local, dtype, columns):
    for rows in (7, 8, 9, 32, 33, 64, 130):
        x = filled(np.random.default_rng(rows), (2, rows, columns), dtype, tame=True)
        assert_same(local.sum(x, axis=1), x.sum(1))
        assert_same(local.argmax(x, axis=1), x.argmax(1))
        assert_same(local.min(x, axis=1), x.min(1))


@pytest.mark.parametrize("queries", [2, 15, 16, 17, 32, 33, 70])
@pytest.mark.parametrize("depth", [1, 5, 128])
def test_products_around_the_strip_sizes(local, queries, depth):
    rng = np.random.default_rng(depth)
    for rows in (1200, 1201, 1247):
        x, table = (filled(rng, (n, depth), "float32", tame=True) for n in (queries, rows))
        assert_same(local.matmul(x, table, transpose_y=True), x @ table.T, "value")


@pytest.mark.parametrize("vectors", [2, 6, 7, 32])
@pytest.mark.parametrize("depth", [128, 129, 513, 3000])
def test_a_few_vectors_times_a_table(local, tune, vectors, depth):
    tune(product_tile_items=1 << 12)  # The wider tables take several passes.
    rng = np.random.default_rng(depth)
    for columns in (2, 15, 16, 17, 32, 33, 1100):
        x, y = (filled(rng, s, "float32", tame=True) for s in ((vectors, depth), (depth, columns)))
        # Neither may reach another row or column of the result.
        x[1, -1], y[0, 1] = np.nan, np.inf
        with np.errstate(invalid="ignore"):
            want = x @ y
        for weights in (x, x, x, np.asfortranarray(x)):  # The third call runs from a graph.
            assert_same(local.matmul(weights, y), want, "value")


@pytest.mark.parametrize("at", [0, 510, 511, 512, 1023, 1098])
def test_a_lane_that_is_sorted_but_for_one_pair(local, at):
    ordered = np.arange(2200.0).reshape(2, -1)
    x = ordered.copy()
    x[1, [at, at + 1]] = x[1, [at + 1, at]]
    assert_same(local.sort(x), ordered)


def test_ordering_of_very_unequal_sequences(local):
    rng = np.random.default_rng(2)
    lengths = [*rng.integers(0, 200, 2000), 300_000, 0, 1]
    x = Ragged.from_lengths(rng.integers(0, 5000, sum(lengths)).astype(np.float32), lengths)
    orders = [stable_order(row, True) for row in x]
    assert_same(local.argsort(x, descending=True), Ragged.from_rows(orders))
    assert_same(local.sort(x), Ragged.from_rows([np.sort(row) for row in x]))
    assert_same(local.topk(x, k=3).indices, Ragged.from_rows([order[:3] for order in orders]))
    assert local.argmax(x, axis=1, fill=-1).tolist() == [o[0] if len(o) else -1 for o in orders]
    assert_same(local.sum(x, axis=1), np.array([row.sum(dtype=float) for row in x], np.float32))


@pytest.mark.parametrize("dtype", ["float32", "int64", "float16", "bool"])
@pytest.mark.parametrize("element", [(), (3,), (200,)])
def test_moving_data_split_over_threads(local, dtype, element):
    rng = np.random.default_rng(3)
    batch, steps = 2_000_000 // 37 // (np.prod(element, dtype=int)), 37
    x = filled(rng, (batch, steps, *element), dtype)
    lengths = rng.integers(0, steps + 1, batch)
    lengths[0] = steps
    real = np.arange(steps) < lengths[:, None]
    masked = np.where(real.reshape(real.shape + (1,) * len(element)), x, np.zeros((), dtype))
    origin = np.where(real, lengths[:, None] - 1 - np.arange(steps), np.arange(steps))
    backwards = x[np.arange(batch)[:, None], origin]
    for axis, laid in ((1, np.asarray), (0, lambda t: t.swapaxes(0, 1))):
        packed = local.pack(laid(x), lengths, axis=axis)
        assert_same(packed, Ragged.from_lengths(x[real], lengths))
        assert_same(local.sequence_mask(laid(x), lengths, axis=axis), laid(masked))
        assert_same(local.sequence_reverse(laid(x), lengths, axis=axis), laid(backwards))
    assert_same(local.unpack(packed), [masked, real])
    assert_same(local.batch_take(x, origin), backwards)
    wanted = rng.integers(-steps, steps, 50)
    assert_same(local.gather(x, wanted, axis=1), x[:, wanted])
    assert_same(local.stack([x, x], axis=-1), np.stack([x, x], -1))
    assert_same(local.unstack(x, axis=1), list(x.swapaxes(0, 1)))


@pytest.mark.parametrize("shape", [(3_000_000,), (5000, 300), (3, 600_000), (300_000, 3)])
def test_results_do_not_depend_on_the_thread_count(shape):
    x = np.random.default_rng(4).normal(size=shape)
    results = []
    for threads in (1, 2, 5):
        with Embedded(threads=threads) as tw:
            square = tw.matmul(x.T, x) if x.shape[-1] < 1000 else tw.matmul(x, x.T)
            results.append([tw.sum(x, axis=0), tw.mean(x), square, tw.true_divide(x, x[-1])])
    assert_same(results[1:], results[:1] * 2)
    assert_same(results[0][:2], [np.asarray(x.sum(0)), np.asarray(x.mean())], "close")
    assert_same(results[0][3], x / x[-1])


@pytest.mark.parametrize("shape", [(0, 2**40), (2**40, 0)])
def test_an_empty_tensor_with_a_huge_axis_costs_nothing(local, shape):
    x = np.empty(shape, np.float32)
    for axis in (0, 1):
        assert local.sort(x, axis=axis).shape == local.argsort(x, axis=axis).shape == shape
    assert local.add(x, 1).shape == local.astype(x, "int8").shape == shape
    assert local.argmax(x, axis=shape.index(2**40)).shape == (0,)


@pytest.mark.parametrize("dtype", ["float32", "float16", "float64"])
@pytest.mark.parametrize(("rows", "columns"), [(1, 1), (1, 37), (5, 37), (37, 1), (40, 40)])
def test_a_deep_product_is_the_same_on_any_number_of_threads(local, dtype, rows, columns):
    rng, depth = np.random.default_rng(0), 300_007 // max(rows, columns) * 3
    x, y = (rng.random((n, depth)).astype(dtype) / 4 for n in (rows, columns))
    with Embedded(threads=1) as alone:
        for right in (y.T, y.T.copy()):
            got = local.matmul(x, right)
            assert_same(got, alone.matmul(x, right))
            want = x.astype(float) @ right.astype(float)
            np.testing.assert_allclose(got, want, max(np.finfo(dtype).eps, 1e-5))


@pytest.mark.parametrize("nans", [[0], [63, 64], [70_000, 900_000], [500_000, 500_001], [999_999]])
def test_pieces_after_the_first_nan_do_not_matter(local, nans):
    x = np.arange(1_000_000, dtype=np.float32)
    x[nans] = np.nan
    assert local.argmax(x) == local.argmin(x) == nans[0]
    assert np.isnan(local.max(x)) and np.isnan(local.min(x))
    assert_same(local.argmax(x.reshape(4, -1), axis=1), x.reshape(4, -1).argmax(1))


def test_an_empty_tensor_whose_sum_is_huge_is_refused():
    """A GPU would leave it to the CPU, which test_gpu_plans.py shows."""
    with Embedded() as tw, refused("limit_exceeded", "memory"):
        tw.sum(np.empty((0, 2**58), np.int8), axis=0)
