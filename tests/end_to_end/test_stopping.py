"""No shape makes one long chunk. Thresholds shrink here, so that N entries stand for billions."""

from itertools import count

import numpy as np
import pytest

from support.tuning import SCALED_DOWN
from tensorwire import Ragged
from tensorwire._core.dtypes import FLOAT32, INT64
from tensorwire_service.kernels import drivers, layout
from tensorwire_service.kernels.cpu.matmul import tiles
from tensorwire_service.kernels.cpu.parallel import split
from tensorwire_service.kernels.cpu.sort import buckets
from tensorwire_service.kernels.formula import one_operation
from tensorwire_service.kernels.layout import Segments, Weights
from tensorwire_service.kernels.ordering import order_of
from tensorwire_service.resources.context import ExecContext
from tensorwire_service.resources.deadline import Deadline
from tensorwire_service.resources.limits import Limits
from tensorwire_service.resources.pool import Pool
from tensorwire_service.resources.time_slice import Interruption, SchedulingClass, TimeSlice
from tensorwire_service.resources.tuning import TUNING

N = 1 << 16
THREADS = Pool(3)
rng = np.random.default_rng(0)


def frozen(x):
    x.flags.writeable = False
    return x


# Whole numbers, so that every order of adding them gives the same sum.
X = frozen(rng.integers(1, 12, N).astype(FLOAT32))
SPREAD = frozen(rng.standard_normal(N, FLOAT32))
# Far apart and close together at once, so that no key fits beside its position.
CLUSTERED = frozen(rng.integers(1, 900, N) + (rng.integers(0, 2, N) << 62))
WIDE = frozen(rng.integers(-(2**62), 2**62, N))
RISING = frozen(np.arange(1, N + 1))
ONE = np.array(1, FLOAT32)


def ints(*numbers):
    return np.array(numbers, INT64)


def fiber(x, inner=1):
    return Segments(x.reshape(-1, inner), ints(0, x.size // inner))


def product(x, y):
    return (lambda w: drivers.multiplied(w, x, y, x.dtype)), x @ y


def sorts(x):
    return (lambda w: drivers.sort(w, fiber(x), False)), np.sort(x)


def argsorts(x):
    return (lambda w: drivers.argsort(w, fiber(x), False)), x.argsort(kind="stable")


def best(x, k, skipped=0):
    ranked = (-x).argsort(kind="stable")

    def call(w):
        skip = Ragged.from_rows([ranked[:skipped]])
        exclusions = drivers.sorted_exclusions(w, skip) if skipped else None
        return drivers.best_entries(w, fiber(x), ints(0, k), True, exclusions)[1]

    return call, ranked[skipped : skipped + k]


def filled(w):
    rows = w.budget.empty((1, N), FLOAT32)
    drivers.fill_rows(w, rows, np.array([True]), ONE)
    return rows


def weighted_bag(w):
    weights = Weights(np.full((1, 1), 2, FLOAT32), (N // 16,), (N // 16,), FLOAT32)
    return drivers.reduce_bags(w, fiber(X, N // 16), np.arange(16), weights, "sum")


def swept(name, x, inner):
    return lambda w: drivers.along_fibers(w, name, x.reshape(1, -1, inner), None, FLOAT32)


SUM = one_operation("add", (FLOAT32, FLOAT32), FLOAT32)
CUBE = X.reshape((2,) * 16)
CASES = {
    "a cast with no long axis": (lambda w: drivers.copied(w, CUBE.T, INT64), CUBE.T),
    "a formula with no long axis": (
        lambda w: drivers.evaluate(w, SUM, [CUBE.T, ONE], CUBE.shape, FLOAT32),
        CUBE.T + 1,
    ),
    "a cumsum of one fiber": (swept("cumsum", X, 1), X.cumsum()),
    "a softmax of one fiber": (swept("softmax", 0 * X, 1), np.full(N, 1 / N)),
    "a softmax of two fibers": (swept("softmax", 0 * X, 2), np.full(N, 2 / N)),
    "a softmax of many fibers": (swept("softmax", 0 * X, N // 16), np.full(N, 1 / 16)),
    "a fill of one row": (filled, np.ones(N)),
    "a take of one row": (lambda w: drivers.take(w, X[None], ints(0)), X),
    "a pick of one row": (lambda w: drivers.pick(w, fiber(X, N), ints(0)[None], ints(0, 1)), X),
    "one run": (lambda w: drivers.take_runs(w, X, ints(0), ints(0, N)), X),
    "a run of one row": (lambda w: drivers.take_runs(w, X[None], ints(0), ints(0, 1)), X),
    "one sequence padded": (
        lambda w: drivers.pad(w, X, ints(0), ints(N), 2 * N, ONE, True),
        np.append(np.ones(N), X),
    ),
    "one step padded": (
        lambda w: drivers.pad(w, X[None], ints(0), ints(1), 2, ONE, False),
        np.append(X, np.ones(N)),
    ),
    "one sequence's mask": (
        lambda w: drivers.real_steps(w, ints(3 * N), 4 * N, False),
        np.arange(4 * N) < 3 * N,
    ),
    "one sequence reversed": (lambda w: drivers.reverse(w, X, ints(0, N), ints(N)), X[::-1]),
    "two steps reversed": (
        lambda w: drivers.reverse(w, X.reshape(2, -1), ints(0, 2), ints(2)),
        X.reshape(2, -1)[::-1],
    ),
    "one step of many sequences": (
        lambda w: drivers.time_major(w, X[None], np.ones(N, INT64), None),
        X,
    ),
    "one step of one sequence": (lambda w: drivers.time_major(w, X[None, None], ints(1), ONE), X),
    "a sum of one fiber": (lambda w: drivers.sums(w, fiber(X), False), X.sum()),
    "a product of one fiber": (lambda w: drivers.products(w, fiber(0 * X + 1)), 1),
    "a variance of one fiber": (lambda w: drivers.variances(w, fiber(0 * X), 0, False), 0),
    "any of one fiber": (lambda w: drivers.truths(w, fiber(0 * X), False), False),
    "a median of one fiber": (
        lambda w: drivers.quantiles(w, fiber(X), [0.5], FLOAT32),
        np.median(X),
    ),
    "sums of nothing": (
        lambda w: drivers.sums(w, Segments(X[:0, None], np.zeros(N + 1, INT64)), False),
        np.zeros(N),
    ),
    "a wide segment among empty ones": (
        lambda w: drivers.sums(w, Segments(X.reshape(-1, 128), ints(*[0] * 16, N // 128)), False),
        np.append(np.zeros(15 * 128), X.reshape(-1, 128).sum(0)),
    ),
    "an argmax of two fibers": (
        lambda w: drivers.extremes(w, fiber(SPREAD, 2), True)[1],
        SPREAD.reshape(-1, 2).argmax(0),
    ),
    "one weighted bag": (weighted_bag, 2 * X.reshape(16, -1).sum(0)),
    "a sort of one fiber": sorts(SPREAD),
    "a sort of few values": sorts(X),
    "a sort of a sorted fiber": sorts(RISING),
    "a sort of two columns": (
        lambda w: drivers.sort(w, fiber(SPREAD, 2), True),
        np.sort(SPREAD.reshape(-1, 2), axis=0)[::-1],
    ),
    "an argsort of one fiber": argsorts(SPREAD),
    "an argsort of few values": argsorts(X),
    "an argsort of clusters": argsorts(CLUSTERED),
    "an argsort of runs": argsorts(frozen(RISING % (N // 2))),
    "an argsort of a falling fiber": argsorts(frozen(-RISING)),
    "a top third": best(SPREAD, N // 3),
    "a large k": best(SPREAD[:-7], N // 100),
    "a large k among ties": best(X, N // 100),
    "a large k of a rising fiber": best(RISING[:-7], N // 100),
    "most of a fiber excluded": best(SPREAD, 5, N - 9),
    "a deep float product": product(X.reshape(4, -1), X.reshape(-1, 4)),
    "a deep integer product": product(WIDE.reshape(4, -1), WIDE.reshape(-1, 4)),
    "a deep boolean product": product(X.reshape(4, -1) < 0, X.reshape(-1, 4) > 0),
    "a batch with no long axis": product(*[WIDE.reshape(*(2,) * 10, 8, 8)] * 2),
    "the best of a deep product": (
        lambda w: drivers.best_products(
            w, X.reshape(4, -1), X.reshape(-1, 4), FLOAT32, np.arange(5), True, None
        )[1],
        (X.reshape(4, -1) @ X.reshape(-1, 4)).argmax(1),
    ),
}


@pytest.fixture
def scaled_down(tune):
    tune(**SCALED_DOWN)


class Watch(Deadline):
    """Sees how much of each tensor that the work allocates is written between two checks."""

    def __init__(self):
        super().__init__()
        self.checks, self.largest_share, self._tensors = 0, 0, []

    def allocate(self, shape, dtype):
        tensor = np.zeros(shape, dtype)
        if tensor.size >= N // 2:
            self._tensors.append((tensor, tensor.copy()))
        return tensor

    def check(self):
        self.checks += 1
        for tensor, before in self._tensors:
            self.largest_share = max(self.largest_share, (tensor != before).mean())
            before[...] = tensor


@pytest.mark.parametrize("case", CASES)
def test_the_deadline_is_checked_all_along(case, scaled_down, monkeypatch):
    (call, expected), watch = CASES[case], Watch()
    ctx = ExecContext(Pool(1), Limits(), deadline=watch)
    monkeypatch.setattr(type(ctx.budget), "empty", lambda _, *given: watch.allocate(*given))
    assert np.array_equal(call(ctx).ravel(), np.ravel(expected))
    watch.check()
    assert watch.checks >= 32
    assert watch.largest_share <= 1 / 8


def test_no_one_chunk_is_the_first_to_write_every_page(scaled_down, monkeypatch):
    out, written = np.full(N, np.nan, FLOAT32), [0]

    class PageWatch(Deadline):
        def check(self):
            written.append((~np.isnan(out)).reshape(64, -1).any(axis=1).sum())

    ctx = ExecContext(Pool(1), Limits(), deadline=PageWatch())
    monkeypatch.setattr(split, "PAGESIZE", out.nbytes // 64)
    buckets.partition(
        ctx,
        buckets.Entries(SPREAD.view(np.int32), layout.NO_ROWS),
        order_of(FLOAT32),
        N,
        lambda _: buckets.Entries(out.view(np.int32), layout.NO_ROWS),
    )
    assert written[-1] == 64
    assert np.diff(written).max() <= 2


class Interrupting(Deadline):
    def __init__(self, *checks_failing):
        super().__init__()
        self._checks_failing, self._checks = checks_failing, count()

    def check(self):
        if next(self._checks) in self._checks_failing:
            raise Interruption


@pytest.mark.parametrize("case", CASES)
def test_an_interrupted_driver_can_run_again(case, scaled_down):
    (call, expected), ctx = (
        CASES[case],
        ExecContext(THREADS, Limits(), deadline=Interrupting(3, 20)),
    )
    with pytest.raises(Interruption):
        call(ctx)
    try:
        result = call(ctx)
    except Interruption:
        result = call(ctx)
    assert np.array_equal(result.ravel(), np.ravel(expected))


@pytest.mark.parametrize("dtype", ["bool", "int8", "int32", "uint64", "float16", "float64"])
def test_a_tile_of_a_product_is_bounded_at_any_size(dtype):
    sizes = [1, 3, 256, 4096, 1 << 16, 1 << 24, 1 << 34]
    most = TUNING.float_multiplications if "float" in dtype else TUNING.integer_multiplications
    for rows, depth, columns in rng.choice(sizes, (500, 3)).tolist():
        tile = tiles.tile_for(rows, depth, columns, np.dtype(dtype), rows % 2 == 1)
        assert tile.height * tile.width * tile.depth <= most
        assert tile.depth * max(tile.height, tile.width) <= 1 << 24


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "int64", "uint64"])
@pytest.mark.parametrize("shape", [(40, 64, 40), (1, 700, 90), (90, 700, 1), (4000, 3, 3)])
def test_integer_products_are_exact_or_wrap_around_by_every_route(local, dtype, shape):
    limits, (rows, depth, columns) = np.iinfo(dtype), shape
    # Sums of products reach 2**53, the last that float64 holds, from about the second of these.
    for size in (5, 11_863_283, 2**25, 2**64):
        low, high = max(-size, limits.min), min(size, limits.max)
        x, y = (
            rng.integers(high - 4, high, each, dtype, endpoint=True)
            for each in ((rows, depth), (depth, columns))
        )
        x[0] = low
        want = np.matmul(x, y, dtype=x.sum().dtype if x.itemsize <= 2 else dtype)
        assert np.array_equal(local.matmul(x, y), want)
        assert np.array_equal(local.matmul(x, y.T.copy(), transpose_y=True), want)


def test_a_few_rows_of_a_huge_table_are_light_work():
    table = np.zeros((1 << 20, 64), FLOAT32)  # Its pages are never touched.
    rows, weights = np.arange(50), Weights(np.ones((50, 1), FLOAT32), (64,), (64,), FLOAT32)
    for call in (
        lambda w: drivers.take(w, table, rows),
        lambda w: drivers.take_runs(w, table, ints(7), ints(0, 50)),
        lambda w: drivers.reduce_bags(w, Segments(table, ints(0, 50)), rows, None, "max"),
        lambda w: drivers.reduce_bags(w, Segments(table, ints(0, 50)), rows, weights, "mean"),
    ):
        call(ExecContext(THREADS, Limits()))  # It may have to compile.
        time_slice = TimeSlice(SchedulingClass.INLINE)
        before = time_slice.allowance
        call(ExecContext(Pool(64), Limits(), time_slice=time_slice))
        assert before - time_slice.allowance < 32 * table[:50].nbytes
