"""The functions against long double, over their whole range, and the kernels at real sizes."""

import ml_dtypes
import numpy as np
import pytest

from support.checks import assert_same, python, refused
from support.elementwise import FLOORED, FUNCTIONS, TRIGONOMETRIC, by_numpy, precisely, ulps
from support.strategies import filled
from tensorwire import Ragged
from tensorwire._core.dtypes import BFLOAT16, DTYPES, FLOAT16, is_float

FLOATS = ["float16", "bfloat16", "float32", "float64"]
COUNT = 20_000


def neighbours(x, reach):
    bits = x.view(f"i{x.itemsize}")
    return (bits[:, None] + np.arange(-reach, reach + 1, dtype=bits.dtype)).ravel().view(x.dtype)


def whole_range(name):
    """Every half. Otherwise any bits, all of exp's range, and the floats around each edge."""
    dtype, rng = DTYPES[name], np.random.default_rng(0)
    if dtype.itemsize == 2:
        return np.arange(1 << 16, dtype=np.uint16).view(dtype)
    limits = np.finfo(dtype)
    ends = np.array([limits.max, limits.smallest_normal, limits.smallest_subnormal], float)
    edges = np.array([*ends, *np.log(ends), np.log(ends[2]) - np.log(2), 0.5, 1, 2**0.5, 20], dtype)
    parts = [
        np.frombuffer(rng.bytes(COUNT * dtype.itemsize), dtype),
        rng.uniform(-1.1, 1.1, COUNT) * np.log(ends[2]),
        rng.normal(size=COUNT),
        rng.uniform(-7, 7, COUNT),
        rng.random(COUNT) * ends[1],
        neighbours(np.concatenate([edges, -edges]), 100),
    ]
    return np.concatenate([part.astype(dtype) for part in parts])


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_are_within_4_ulp(local, name, dtype):
    x = whole_range(dtype)
    assert ulps(getattr(local, name)(x), precisely(name, x)) <= 4


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_functions_of_angles_near_quarter_turns_and_huge(local, dtype):
    rng, quarter_turn = np.random.default_rng(3), np.arccos(np.longdouble(0))
    turns = np.append(np.arange(1, 2000), np.round(2 ** rng.uniform(10, 60, COUNT)))
    x = neighbours(np.array([*turns * quarter_turn, 2.0**24, 1e22, 1e38], dtype), 1)
    x = np.append(rng.permutation(x), 2 ** rng.uniform(-2, 26, COUNT).astype(dtype))
    for name in TRIGONOMETRIC:
        assert ulps(getattr(local, name)(x), precisely(name, x)) <= 4
    assert abs(local.sin(x)).max() == abs(local.cos(x)).max() == 1


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_functions_are_exact_where_users_expect_it(local, dtype):
    limits = np.finfo(dtype)
    powers = np.arange(int(np.log10(limits.smallest_normal)), int(np.log10(limits.max)) + 1)
    tens = np.array([f"1e{power}" for power in powers]).astype(dtype)
    assert_same(local.log10(tens), powers.astype(dtype))
    powers = np.arange(limits.minexp - limits.nmant, limits.maxexp)
    assert_same(local.log2(np.ldexp(np.ones(1, dtype), powers)), powers.astype(dtype))
    assert_same(local.cos(np.array([0, np.pi], dtype)), np.array([1, -1], dtype))
    assert_same(local.arccos(np.array([1, -1], dtype)), np.array([0, np.pi], dtype))


@pytest.mark.parametrize("dtype", FLOATS)
def test_arctan2_is_within_4_ulp(local, dtype):
    x, rng = whole_range(dtype), np.random.default_rng(4)
    limits = ml_dtypes.finfo(x.dtype)
    special = np.array([0, 1, np.inf, np.nan, limits.max, limits.smallest_subnormal], x.dtype)
    special = np.concatenate([special, -special])
    with np.errstate(all="ignore"):
        similar = (x.astype(float) * rng.normal(size=len(x))).astype(x.dtype)
    for a, b in ((x, rng.permutation(x)), (x, similar), (special, special[:, None])):
        assert ulps(local.arctan2(a, b), precisely("arctan2", a, b)) <= 4


@pytest.mark.parametrize("dtype", FLOATS)
def test_power_is_within_4_ulp(local, dtype):
    x, rng = whole_range(dtype), np.random.default_rng(1)
    least = np.log(float(ml_dtypes.finfo(x.dtype).smallest_subnormal))
    with np.errstate(all="ignore"):  # Exponents that spread the results over the whole range.
        spreading = (rng.uniform(-1.1, 1.1, len(x)) * least / np.log(abs(x.astype(float)))).astype(
            x.dtype
        )
    special = np.array([0, 1, 0.5, 2, 3, 2.0**15, np.inf, np.nan])
    special = np.concatenate([special, -special]).astype(x.dtype)
    for base, y in ((x, spreading), (x, np.floor(spreading)), (x, 3), (special, special[:, None])):
        assert ulps(local.power(base, y), precisely("power", base, y)) <= 4


@pytest.mark.parametrize("dtype", ["int64", "uint64", "int32", "float32"])
def test_division_is_exact_at_every_scale(local, dtype):
    rng = np.random.default_rng(2)
    if dtype == "float32":
        x, y = np.ldexp(rng.normal(size=(2, COUNT)), rng.integers(-20, 20, (2, COUNT))).astype(
            dtype
        )
    else:
        x, y = np.frombuffer(rng.bytes(2 * COUNT * 8), dtype)[: 2 * COUNT].reshape(2, -1)
        x, y = (t >> rng.integers(0, 8 * t.itemsize, COUNT).astype(dtype) for t in (x, y))
        y[y == 0] = 1
    multiples = by_numpy("floor_divide", x, y) * y
    for dividends in (x, *neighbours(multiples, 1).reshape(-1, 3).T):
        for name in FLOORED:
            assert_same(getattr(local, name)(dividends, y), by_numpy(name, dividends, y), "value")


@pytest.mark.parametrize("half", [FLOAT16, BFLOAT16], ids=str)
def test_casts_to_halves_round_as_numpys_do(local, half):
    with np.errstate(all="ignore"):
        every = whole_range(half.name)
        assert_same(local.astype(every, "float32"), every.astype(np.float32), "value")
        assert_same(local.astype(every, half), every)
        exact = every[np.isfinite(every)].astype(float)
        ties = np.append((exact[1:] + exact[:-1]) / 2, [65520, 1e300, np.inf])
        for dtype in (np.float32, np.float64):
            x = neighbours(ties.astype(dtype), 1)
            x = np.append(x[~np.isnan(x)], dtype([np.nan, -np.nan]))
            assert_same(local.astype(x, half), x.astype(half))


@pytest.mark.parametrize("source", DTYPES)
def test_casts_at_the_ends_of_each_range(local, source):
    source = DTYPES[source]
    for target in (each for each in DTYPES.values() if each.kind in "iu"):
        least, most = np.iinfo(target).min, np.iinfo(target).max
        near = [end + step for end in (least, most) for step in (-1, -0.5, 0, 0.5, 1)]
        with np.errstate(all="ignore"):
            if is_float(source):
                x = neighbours(np.array(near, float).astype(source), 1)
            else:
                x = np.array([int(each) % 2**64 for each in near], np.uint64).astype(source)
        for number, one in zip(x.tolist(), x[:, None], strict=True):
            if least - 1 < number < most + 1:
                assert local.astype(one, target).tolist() == [int(number)]
            else:
                with refused("invalid_input", f"{target} cannot hold"):
                    local.astype(one, target)


@pytest.mark.parametrize("dtype", ["float32", "float16", "int64", "uint8"])
@pytest.mark.parametrize("width", [1, 3, 12, 64, 513, 2047, 2049, 5000])
def test_layouts_over_many_blocks(local, tune, dtype, width):
    tune(streamed_bytes=0)
    rng, rows = np.random.default_rng(width), 60_000 // width
    x = filled(rng, (rows, 2, width), dtype, tame=True)
    backwards, turned = x[::-1, :, ::-1], np.asfortranarray(x)
    for y in (x, x[0], x[0, 0], x[:, :1], x[..., :1], x[:, :1, :1], backwards, turned):
        assert_same(local.subtract(x, y), x - y)
        assert_same(local.less(y, x), y < x)
    lengths = np.diff(np.sort(rng.integers(0, 2 * rows, rows - 1)), prepend=0, append=2 * rows)
    ragged = Ragged.from_lengths(x.reshape(-1, width), lengths)
    for y in (x[:, :1], x[:, :1, :1]):
        want = ragged.values - y[:, 0].repeat(lengths, axis=0)
        assert_same(local.subtract(ragged, y), Ragged(want, ragged.offsets))


def test_a_refused_entry_is_found_in_any_chunk(local):
    y = np.ones(1_500_001, np.int64)
    y[[1_200_000, -1]] = 0
    with refused("invalid_input", "at entry 1200000 of y"):
        local.remainder(5, y)


def test_on_a_cpu_without_fma_or_f16c():
    chosen = "(functions and float32) or (halves and float16 and not bfloat16)"
    arguments = "-m", "pytest", "-q", __file__, "-k", chosen
    status, output = python(*arguments, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="")
    assert status == 0, output[-4000:]
