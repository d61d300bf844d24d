"""Code written for NumPy arrays gives NumPy's answer as a plan, or raises."""

import re
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from support.numpy_code import EXACT, ROUNDED, assert_as_numpy, function_of, on_arrays
from tensorwire import InvalidRequestError, Pipeline
from tensorwire._core.expressions import NUMPY_FUNCTIONS

DTYPES = ["bool", "int8", "uint8", "int32", "int64", "float16", "float32", "float64"]
# NumPy answers these with a wrapped or arbitrary number, or they need a rank that a plan can check.
REFUSED_ON_PURPOSE = re.compile(
    "zero|cannot hold|out of range|negative power|boolean|rank|batched|no integer dtype"
)
PRODUCTS = re.compile("@|dot|inner|matmul|einsum")


def array(random, dtype, shape):
    numbers = random.integers(0 if dtype in ("bool", "uint8") else -3, 4, shape)
    if not dtype.startswith("float"):
        return np.asarray(numbers).astype(dtype)
    special = random.choice([np.nan, np.inf, -np.inf], shape)
    is_special = random.random(shape) < random.choice([0, 0, 0.2])
    return np.where(is_special, special, numbers / 2).astype(dtype)


def compare(tw, code, a, b):
    """Whether NumPy and the plan both gave an answer, which is then the same."""
    function = function_of(code)
    try:
        want = on_arrays(function, a=a, b=b)
    except (TypeError, ValueError, IndexError, ArithmeticError):
        return False
    if re.search("quantile|percentile", code) and any(np.isnan(x).any() for x in want.values()):
        return False  # Beside an infinity NumPy gives NaN, and a plan the right value.
    is_narrow = any(x.dtype.kind in "iu" and x.itemsize < 4 for x in (a, b, *want.values()))
    if is_narrow and PRODUCTS.search(code):  # These widen, where NumPy's wrap around.
        return False
    try:
        assert_as_numpy(tw, function, want, a=a, b=b)
    except InvalidRequestError as refusal:
        assert REFUSED_ON_PURPOSE.search(refusal.detail), (code, a, b)
        return False
    except AssertionError as failure:
        failure.add_note(f"{code}\na = {a!r}\nb = {b!r}")
        raise
    return True


@pytest.mark.parametrize("code", [*EXACT, *ROUNDED])
def test_each_piece(local, code):
    random, answers = np.random.default_rng(0), 0
    for dtype in DTYPES:
        for shape in ((4,), (2, 2), (2, 3, 3)):
            answers += compare(
                local, code, array(random, dtype, shape), array(random, dtype, shape)
            )
    assert answers


@settings(max_examples=10 * settings.default.max_examples)
@given(
    st.sampled_from(EXACT + ROUNDED),
    st.lists(st.sampled_from(EXACT), max_size=2),
    st.tuples(st.sampled_from(DTYPES), st.sampled_from(DTYPES)),
    st.lists(st.sampled_from([0, 1, 2, 2, 3, 3]), max_size=3),
    st.integers(0, 2**32),
)
def test_random_expressions(local, code, inner, dtypes, shape, seed):
    random = np.random.default_rng(seed)
    a, b = (array(random, dtype, tuple(shape)) for dtype in dtypes)
    for piece in inner:
        with suppress(TypeError, ValueError, IndexError, ArithmeticError):
            [result] = on_arrays(function_of(piece), a=a, b=b).values()
            assume(result.itemsize >= 4 or not PRODUCTS.search(piece))
            if result.ndim:
                code = f"(lambda a: {code})({piece})"
    compare(local, code, a, b)


def test_isnat_which_takes_only_times(local):
    times = np.array(["2025-03-01", "NaT"], "datetime64[s]")
    assert compare(local, "np.isnat(a)", times, times)


def test_the_pieces_call_every_supported_function():
    named = set(re.findall(r"np\.([\w.]+)\(", " ".join(EXACT + ROUNDED)))
    called = {np.isnat, *(eval(f"np.{name}") for name in named)}
    methods = set(re.findall(r"\.(\w+)\(", " ".join(EXACT + ROUNDED)))
    assert [f for f in NUMPY_FUNCTIONS if f not in called and f.__name__ not in methods] == []


def numpy_functions():
    for module in (np, np.linalg, np.strings, np.fft):
        for name in module.__all__:
            if callable(function := getattr(module, name)) and function not in NUMPY_FUNCTIONS:
                yield function


@pytest.mark.filterwarnings("ignore")
def test_every_other_function_of_numpy_raises_a_type_error():
    x, answered = Pipeline().input("x"), set()
    for function in numpy_functions():
        # These let an argument decide what they do. The others convert it, or take no array.
        if isinstance(function, np.ufunc) or hasattr(function, "_implementation"):
            for count in (1, 2, 3):
                with suppress(TypeError):
                    function(*[x] * count)
                    answered.add(function.__name__)
    for convert in (np.asarray, np.array, np.float32, np.ascontiguousarray, np.zeros, np.arange):
        with pytest.raises(TypeError):
            convert(x)
    assert answered == set()


@pytest.mark.parametrize(
    ("code", "named"),
    [
        ("np.cumprod(a)", "np.cumprod"),
        ("np.linalg.svd(a)", "np.linalg.svd"),
        ("np.add.at(a, b, 1)", "np.add.at"),
        ("np.var(a, where=b)", "where"),
        ("np.exp(a, out=b)", "out"),
        ("np.quantile(a, 0.5, method='lower')", "method"),
        ("np.asarray(a)", "np.asarray"),
        ("np.arange(a.shape[0])", "like="),
        ("len(a)", r"x\.shape\[0\]"),
        ("range(a.shape[0])", "np.arange"),
        ("a.sort()", "np.sort"),
        ("a.__setitem__(0, 1)", "np.where"),
        ("(*a.shape, 1)", "length"),
        ("a.dtype == np.float32", "not known"),
    ],
)
def test_what_is_missing_is_named(code, named):
    p = Pipeline()
    with pytest.raises(TypeError, match=named):
        function_of(code)(p.input("a"), p.input("b"))
