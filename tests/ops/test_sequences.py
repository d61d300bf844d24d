import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import reference, strategies
from support.checks import assert_same, refused
from support.strategies import raggeds, tensors
from tensorwire import Ragged

batches = raggeds() | tensors(min_rank=2)


@st.composite
def padded(draw):
    """A batch-major tensor, its lengths, a time axis, and the tensor laid out for that axis."""
    x = draw(tensors(min_rank=2))
    lengths = np.array([draw(st.integers(0, x.shape[1])) for _ in x], draw(strategies.index_dtypes))
    axis = draw(st.sampled_from([1, 0]))
    return x, lengths, axis, x if axis else x.swapaxes(0, 1)


@given(
    batches,
    st.none() | st.integers(0, 8),
    st.sampled_from(["right", "left"]),
    st.sampled_from(["first", "last"]),
)
def test_unpack(tw, x, length, side, keep):
    steps = max(map(len, x), default=0) if length is None else length
    data = np.ones((len(x), steps, *x.shape[2:]), x.dtype)
    mask = np.zeros((len(x), steps), bool)
    for i, row in enumerate(x):
        kept = row[:steps] if keep == "first" else row[max(len(row) - steps, 0) :]
        place = slice(len(kept)) if side == "right" else slice(steps - len(kept), steps)
        data[i, place], mask[i, place] = kept, True
    assert_same(tw.unpack(x, padding_value=1, length=length, side=side, keep=keep), [data, mask])


@given(padded())
def test_ops_on_a_padded_batch(tw, case):
    x, lengths, axis, sent = case
    rows = [row[: int(n)] for row, n in zip(x, lengths, strict=True)]
    assert_same(tw.pack(sent, lengths, axis=axis), reference.joined(rows, x.dtype, x.shape[2:]))

    masked, backwards = np.ones_like(x), x.copy()
    last = np.ones((len(x), *x.shape[2:]), x.dtype)
    for i, row in enumerate(rows):
        masked[i, : len(row)], backwards[i, : len(row)] = row, row[::-1]
        if len(row):
            last[i : i + 1] = row[-1:]
    as_sent = (lambda t: t) if axis else (lambda t: t.swapaxes(0, 1))
    assert_same(tw.sequence_mask(sent, lengths, value=1, axis=axis), as_sent(masked))
    assert_same(tw.sequence_reverse(sent, lengths, axis=axis), as_sent(backwards))
    assert_same(tw.sequence_last(sent, lengths, axis=axis, fill=1), last)
    assert_same(tw.sequence_reverse(sent, axis=axis), np.flip(sent, axis))


@given(batches, st.integers(1, 4))
def test_ops_on_sequences(tw, x, n):
    element = x.shape[2:]
    assert_same(tw.lengths(x), np.array([len(row) for row in x], np.int64))
    assert_same(tw.sequence_stack(x), reference.joined(list(x), x.dtype, element).values)
    assert_same(tw.sequence_reverse(x), reference.along(np.flip, x, 1))
    last = [row[-1, ...] if len(row) else np.ones(element, x.dtype) for row in x]
    assert_same(tw.sequence_last(x, fill=1), reference.stacked(last, x.dtype, element))
    windows = [
        reference.stacked([row[i : i + n] for i in range(len(row) - n + 1)], x.dtype, (n, *element))
        for row in x
    ]
    assert_same(tw.ngrams(x, n), reference.joined(windows, x.dtype, (n, *element)))


@pytest.mark.parametrize(
    ("dtype", "number"),
    [("int64", 2**63 - 1), ("int64", -(2**63)), ("uint64", 2**64 - 1), ("float64", 0.1)],
)
def test_a_scalar_attribute_is_exact(either, dtype, number):
    x = Ragged.from_rows([[], [1]], dtype)
    assert either.unpack(x, padding_value=number).data[0, 0].item() == number
    assert either.sequence_mask(np.ones((1, 1), dtype), [0], value=number).item() == number
    assert either.sequence_last(x, fill=number)[0].item() == number
    assert either.max(x, axis=1, fill=number)[0].item() == number


@pytest.mark.parametrize(
    ("dtype", "number"),
    [
        ("uint8", 300),
        ("uint64", -1),
        ("int32", 0.5),
        ("int64", 2**63),
        ("int64", float("nan")),
        ("float16", 1e9),
        ("float32", 1e39),
        ("bool", 2),
    ],
)
def test_a_scalar_that_the_dtype_cannot_hold_is_refused(either, dtype, number):
    with refused("invalid_attribute", f"{dtype} cannot hold padding_value"):
        either.unpack(np.ones((1, 1), dtype), padding_value=number)


@pytest.mark.parametrize("name", ["pack", "sequence_mask", "sequence_last", "sequence_reverse"])
def test_lengths_are_checked(local, name):
    op, x = getattr(local, name), np.zeros((2, 3))
    for bad in (-1, 4, 2**62):
        with refused("invalid_input", f"length {bad} in row 1 of lengths"):
            op(x, [1, bad])
    with refused("invalid_input", f"length {2**64 - 1} in row 0"):
        op(x, np.array([2**64 - 1, 1], np.uint64))
    with refused("invalid_input", "1.5", "not a whole number"):
        op(x, [1.5, 1])
    with refused("invalid_input", "lengths, int64 (3,), must have shape (2,)"):
        op(x, [1, 1, 1])
    with refused("invalid_input", "rank 2 or more"):
        op([1, 2], [1])
    with refused("invalid_attribute", "axis=2"):
        op(x, [1, 1], axis=2)
