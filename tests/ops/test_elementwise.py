import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from support import reference
from support.checks import assert_same, refused
from support.elementwise import (
    ARITHMETIC,
    COMPARISONS,
    EXACT_UNARY,
    FLOORED,
    FUNCTIONS,
    LOGICAL,
    NOT_OF_BOOLEANS,
    by_numpy,
    computed_in,
    dtype_of,
    precisely,
    ulps,
)
from support.strategies import dtypes, filled, raggeds, shapes, tensors, values
from tensorwire import Pipeline, Ragged
from tensorwire._core.dtypes import BOOL, DTYPES, FLOAT64, is_float

EXACT_BINARY = [*COMPARISONS, *LOGICAL, *ARITHMETIC, *FLOORED]
binary_names = st.sampled_from(EXACT_BINARY)


@st.composite
def broadcasting_to(draw, shape):
    sizes = shape[draw(st.integers(0, 2)) :]
    return draw(tensors(tuple(draw(st.sampled_from([n, n, 1])) for n in sizes)))


def is_refused(name, x, y):
    dtype = dtype_of(x, y)
    if name == "subtract":
        return dtype == BOOL
    return name in FLOORED and not is_float(dtype) and not np.all(y)


def entries(x):
    return x.values if isinstance(x, Ragged) else x


def in_the_form_of(x, tensor):
    return Ragged(tensor, x.offsets) if isinstance(x, Ragged) else tensor


@given(binary_names, shapes(), st.data())
def test_two_operands_broadcast(tw, name, shape, data):
    x, y = data.draw(broadcasting_to(shape)), data.draw(broadcasting_to(shape))
    assume(not is_refused(name, x, y))
    assert_same(getattr(tw, name)(x, y), by_numpy(name, x, y), "value")


@given(binary_names, tensors(), st.sampled_from([2, 2.5, True, 0, 1e9, -0.1, np.nan]))
def test_plain_numbers_are_weak(tw, name, x, number):
    for operands in ((x, number), (number, x), (number, 3)):
        if not is_refused(name, *operands):
            assert_same(getattr(tw, name)(*operands), by_numpy(name, *operands), "value")


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_exact_op_on_hostile_entries(local, dtype):
    rng = np.random.default_rng(0)
    x, y = (np.concatenate([filled(rng, (333,), DTYPES[dtype]) for _ in range(9)]) for _ in "xy")
    for name in EXACT_BINARY:
        other = y if is_float(y.dtype) or name not in FLOORED else np.where(y, y, y.dtype.type(1))
        if not is_refused(name, x, other):
            assert_same(getattr(local, name)(x, other), by_numpy(name, x, other), "value")
    for name in EXACT_UNARY:
        if name not in NOT_OF_BOOLEANS or dtype != "bool":
            assert_same(getattr(local, name)(x), by_numpy(name, x), "value")


@given(st.sampled_from(EXACT_UNARY), values())
def test_exact_functions(tw, name, x):
    assume(name not in NOT_OF_BOOLEANS or x.dtype != BOOL)
    assert_same(getattr(tw, name)(x), in_the_form_of(x, by_numpy(name, entries(x))), "value")


@given(st.sampled_from(FUNCTIONS), values())
def test_functions_of_floats(tw, name, x):
    got = getattr(tw, name)(x)
    assert (got.dtype, got.shape) == (x.dtype if is_float(x.dtype) else FLOAT64, x.shape)
    assert ulps(entries(got), precisely(name, entries(x))) <= 4


@given(shapes(), st.data())
def test_power(tw, shape, data):
    x = data.draw(broadcasting_to(shape))
    y = data.draw(broadcasting_to(shape) | st.sampled_from([2, 3, 2.0, 0, 1, 5, -1.5]))
    dtype = dtype_of(x, y)
    if is_float(dtype):
        got, exact = tw.power(x, y), (computed_in(dtype, np.asarray, each) for each in (x, y))
        assert got.dtype == dtype
        assert ulps(got, precisely("power", *exact)) <= 4
    else:
        assume(np.all(y >= 0))
        assert_same(tw.power(x, y), computed_in(dtype, np.power, x, y))


@given(shapes(), st.data())
def test_arctan2(tw, shape, data):
    x = data.draw(broadcasting_to(shape))
    y = data.draw(broadcasting_to(shape) | st.sampled_from([1, -0.0, 2.5]))
    dtype = dtype_of(x, y) if is_float(dtype_of(x, y)) else FLOAT64
    got, exact = tw.arctan2(x, y), (computed_in(dtype, np.asarray, each) for each in (x, y))
    assert got.dtype == dtype
    assert ulps(got, precisely("arctan2", *exact)) <= 4


@given(st.sampled_from(["bitwise_and", "bitwise_or", "bitwise_xor"]), shapes(), st.data())
def test_bitwise_ops(tw, name, shape, data):
    kinds = data.draw(st.sampled_from(["b", "iu", "iu"]))
    of_the_kind = dtypes.filter(lambda dtype: dtype.kind in kinds)
    x, y = (data.draw(tensors(shape[at:], data.draw(of_the_kind))) for at in (0, 1))
    ragged = data.draw(raggeds(dtype=x.dtype))
    assert_same(tw.invert(ragged), in_the_form_of(ragged, ~ragged.values))
    for other in (y, np.True_ if kinds == "b" else 5):
        if is_float(dtype_of(x, other)):
            with refused("invalid_input", "no integer dtype holds both"):
                getattr(tw, name)(x, other)
        else:
            assert_same(getattr(tw, name)(x, other), by_numpy(name, x, other))


@given(dtypes.filter(is_float), st.sampled_from([0, 1, 2, 4, -1, -3]), st.data())
def test_floats_round_as_numpys_do(tw, dtype, decimals, data):
    x = data.draw(values(dtype=dtype))
    numbers, scale = entries(x), np.array(10 ** abs(decimals), float).astype(dtype)
    with np.errstate(all="ignore"):
        if dtype.name != "bfloat16":
            want = np.round(numbers, decimals)
        elif decimals < 0:
            want = np.rint(numbers / scale) * scale
        else:
            want = np.rint(numbers * scale) / scale
        want = np.where(np.isinf(want) & (decimals > 0), numbers, want)
    assert_same(tw.round(x, decimals=decimals), in_the_form_of(x, want), "value")


@given(dtypes.filter(lambda d: d.kind in "iu"), st.sampled_from([0, 2, -1, -2, -5, -18]), st.data())
def test_integers_round_exactly(tw, dtype, decimals, data):
    x, limits = data.draw(tensors(dtype=dtype)), np.iinfo(dtype)
    want = [round(each, decimals) for each in x.ravel().tolist()]
    if all(limits.min <= each <= limits.max for each in want):
        assert_same(tw.round(x, decimals=decimals), np.array(want, dtype).reshape(x.shape))
    else:
        with refused("invalid_input", f"{dtype} cannot hold"):
            tw.round(x, decimals=decimals)


def test_rounding_typed_by_hand(local):
    assert local.round([0.5, 1.5, -2.5]).tolist() == [0, 2, -2]
    assert local.round([15, 25, -15, -26], decimals=-1).tolist() == [20, 20, -20, -30]
    assert_same(local.round(np.float16([1e-7, 1000]), decimals=5), np.float16([0, 1000]))
    assert_same(local.round([True]), np.round([True]))
    assert local.round(2.567, decimals=2) == 2.57
    with refused("invalid_attribute", "decimals=-19", "-18"):
        local.round([1], decimals=-19)
    p = Pipeline()
    p.output(out=p.round(p.sin(p.input("x")) * 10, decimals=1) + 1)
    x = np.linspace(-3, 3, 50)
    assert_same(local.run(p, x=x)["out"], np.round(np.sin(x) * 10, 1) + 1, "value")


def by_where(condition, x, y):
    dtype = dtype_of(x, y)
    with np.errstate(all="ignore"):
        return np.where(condition.astype(bool), x.astype(dtype), y.astype(dtype))


def by_clip(x, low, high):
    return computed_in(dtype_of(x, low, high), np.clip, x, low, high)


@given(shapes(), st.data())
def test_three_operands_broadcast(tw, shape, data):
    operands = [data.draw(broadcasting_to(shape)) for _ in range(3)]
    assert_same(tw.where(*operands), by_where(*operands), "value")
    assert_same(tw.clip(*operands), by_clip(*operands), "value")
    x, bound, _ = operands
    assert_same(tw.clip(x, min=bound), by_numpy("maximum", x, bound), "value")
    assert_same(tw.clip(x, max=bound), by_numpy("minimum", x, bound), "value")
    assert_same(tw.clip(x), x, "value")


@given(raggeds(), st.permutations(["ragged", "ragged", "rows", "rows", "all"]), st.data())
def test_ragged_operands_in_any_place(tw, lead, kinds, data):
    assume("ragged" in kinds[:3])
    operands, by_row, element = [], [], lead.shape[2:]
    for kind in kinds[:3]:
        own = tuple(data.draw(st.sampled_from([n, 1])) for n in element)
        if kind == "ragged":
            operands.append(data.draw(raggeds(own, lengths=lead.lengths.tolist())))
        else:
            operands.append(data.draw(tensors((len(lead), 1, *own) if kind == "rows" else own)))
        by_row.append([operands[-1]] * len(lead) if kind == "all" else list(operands[-1]))
    element = np.broadcast_shapes(*(each.shape[each.ndim - len(element) :] for each in operands))
    rows = [by_where(*each) for each in zip(*by_row, strict=True)]
    want = reference.joined(rows, dtype_of(*operands[1:]), element)
    assert_same(tw.where(*operands), want, "value")


@given(values(), dtypes)
def test_astype_is_numpys_or_refuses(tw, x, target):
    numbers = entries(x)
    limits = np.iinfo(target) if target.kind in "iu" else None
    listed = numbers.ravel().tolist()
    if limits and not all(limits.min - 1 < each < limits.max + 1 for each in listed):
        with refused("invalid_input", f"{target} cannot hold"):
            tw.astype(x, target)
        return
    with np.errstate(all="ignore"):
        assert_same(tw.astype(x, target), in_the_form_of(x, numbers.astype(target)), "value")


def test_integers_compare_exactly(either):
    bytes_ = np.array([0, 44, 255], np.uint8)
    signed = np.array([-1, 2**53 + 1, 2**63 - 1, -(2**63), 7])
    unsigned = np.array([2**64 - 1, 2**53, 2**63, 2**63, 7], np.uint64)
    pairs = [(bytes_, 300), (bytes_, -1), (signed, unsigned), (signed, 2**63), (unsigned, -1)]
    for x, y in [*pairs, (np.int8([-1] * 5), unsigned), (2**63, -1), (2**53 + 1, 2**53)]:
        for name in COMPARISONS:
            assert_same(getattr(either, name)(x, y), by_numpy(name, x, y))
            assert_same(getattr(either, name)(y, x), by_numpy(name, y, x))


def test_what_meets_a_float_is_rounded_first(local):
    assert local.equal(np.float32([0.1]), 0.1).tolist() == [True]
    assert local.equal(np.float32([0.1]), np.float64([0.1])).tolist() == [False]
    assert local.less(np.float16([65504, np.inf]), 1e9).tolist() == [True, False]
    assert local.equal([2**53 + 1], [2.0**53]).tolist() == [True]
    assert local.less_equal([2, 3], 2.5).tolist() == [True, False]


def test_values_typed_by_hand(either):
    assert either.floor_divide([7, -7, -(2**63)], [-2, 2, -1]).tolist() == [-4, -4, -(2**63)]
    assert either.remainder([7, -7, -(2**63)], [-2, 2, -1]).tolist() == [-1, 1, 0]
    assert either.power(np.float32([10, -2, 9]), np.float32([3, 5, 0.5])).tolist() == [1e3, -32, 3]
    assert either.power([4, 9], 0.5).tolist() == [2, 3]
    assert either.power([3, 0], [39, 0]).tolist() == [3**39, 1]
    assert_same(either.clip(np.uint8([1, 200]), -5, 300), np.uint8([1, 200]))
    assert either.clip([1, 5], 4, 2).tolist() == [2, 2]
    assert_same(either.where([1, 0], np.float16([1, 2]), -np.inf), np.float16([1, -np.inf]))
    assert_same(either.negative([0.0]), np.array([-0.0]))
    assert_same(either.remainder([4.0, -4.0], [-2.0, 2.0]), np.array([-0.0, 0.0]))


def test_any_byte_but_zero_is_true(local):
    x, y = np.uint8([255, 2, 0]).view(bool), np.array([True, True, True])
    for name in ("equal", "logical_and", "minimum", "multiply"):
        assert_same(getattr(local, name)(x, y), np.array([True, True, False]))
    assert local.add(x, 1).tolist() == [2, 2, 1]


def test_refusals_name_their_place(tw):
    with refused("invalid_input", "division by zero, at entry 1 of y, int64 (3,)"):
        tw.floor_divide(np.ones((4, 3), int), [2, 0, 0])
    with refused("invalid_input", "division by zero, at row 1, entry 0 of y"):
        tw.remainder(5, [[1, 2], [0]])
    with refused("invalid_input", "division by zero, in y"):
        tw.remainder([1], 0)
    with refused("invalid_input", "negative power, at row 1, entry 0 of y"):
        tw.power([[1, 2], [3]], [[1], [-1]])
    with refused("invalid_input", "boolean", "logical_not"):
        tw.negative([True])
    with refused("invalid_input", "condition, bool (2,), and y, int64 (3,), do not broadcast"):
        tw.where([True, False], 1, [1, 2, 3])
    with refused("invalid_input", "min, int64 (2,), and max, int64 (3,), do not broadcast"):
        tw.clip([1], [1, 2], [1, 2, 3])
    with refused("invalid_input", "x, ", "and y, ", "row 0 has length 2 against 1"):
        tw.where(True, [[1, 2], [3]], [[1], [2, 3]])
    with refused("invalid_input", "uint8 cannot hold min"):
        tw.clip(np.uint8([1]), 300)
    assert tw.floor_divide(np.ones((0, 1), int), [0]).shape == (0, 1)
