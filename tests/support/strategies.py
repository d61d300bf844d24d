"""Values full of ties, extremes and NaNs, in every dtype and layout."""

import numpy as np
from hypothesis import strategies as st

from tensorwire import Ragged
from tensorwire._core.dtypes import DTYPES, is_float

dtypes = st.sampled_from(list(DTYPES.values()))
index_dtypes = st.sampled_from(["int8", "int32", "int64", "float32", "float64"]).map(np.dtype)
sizes = st.sampled_from([2, 3, 1, 5, 4, 7, 0])
seeds = st.integers(0, 2**32 - 1)


def shapes(min_rank=0, max_rank=4):
    return st.lists(sizes, min_size=min_rank, max_size=max_rank).map(tuple)


def filled(rng, shape, dtype, tame=False):
    """`tame` values are small whole numbers, whose sums and products are exact."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    values = np.asarray(rng.integers(0 if dtype.kind == "u" else -3, 4, shape)).astype(dtype)
    if tame:
        return values
    if is_float(dtype):
        special = np.array([np.nan, -np.nan, np.inf, -np.inf, -0.0, 0.0], dtype)
    else:
        special = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
    # Random bits bring subnormals, and NaNs with payloads.
    any_bits = np.frombuffer(rng.bytes(values.nbytes), dtype).reshape(shape)
    chance = rng.random(shape) / rng.choice([1e-9, 0.2, 1.0])
    return np.where(
        chance < 0.4, rng.choice(special, shape), np.where(chance < 1, any_bits, values)
    )


def laid_out(x, layout):
    if layout == "fortran":
        return np.array(x, order="F")
    if layout == "strided" and x.ndim:
        return x[::-1].repeat(2, axis=-1)[::-1, ..., ::2] if x.ndim > 1 else x.repeat(2)[::2]
    if layout == "unaligned":
        return np.frombuffer(b"?" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)
    return x


@st.composite
def tensors(draw, shape=None, dtype=None, tame=False, min_rank=0):
    shape = draw(shapes(min_rank)) if shape is None else shape
    dtype = draw(dtypes) if dtype is None else dtype
    x = filled(np.random.default_rng(draw(seeds)), shape, dtype, tame)
    x = laid_out(x, draw(st.sampled_from(["c", "c", "fortran", "strided", "unaligned"])))
    x.flags.writeable = False
    return x


@st.composite
def raggeds(draw, element=None, dtype=None, tame=False, lengths=None):
    lengths = draw(st.lists(sizes, max_size=5)) if lengths is None else lengths
    element = draw(shapes(0, 2)) if element is None else element
    return Ragged.from_lengths(draw(tensors((sum(lengths), *element), dtype, tame)), lengths)


def values(min_rank=0, **options):
    return tensors(min_rank=min_rank, **options) | raggeds(**options)


def axes(x):
    """Any axis of a tensor; for a ragged value, any but the batch."""
    first = int(isinstance(x, Ragged))
    return st.sampled_from([*range(first, x.ndim), *range(first - x.ndim, 0)])


@st.composite
def indices(draw, shape, size, margin=0):
    """Indices into `size` entries, negatives too. An array of sizes broadcasts."""
    rng = np.random.default_rng(draw(seeds))
    bound = np.maximum(np.asarray(size) + margin, 1)
    return np.asarray(rng.integers(-bound, bound, shape)).astype(draw(index_dtypes))
