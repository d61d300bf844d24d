"""The segment ops and `unique`, against plain NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.checks import assert_same, refused
from support.strategies import filled, index_dtypes, laid_out, raggeds, seeds, shapes, tensors
from support.tuning import SCALED_DOWN
from tensorwire import Pipeline, Ragged, column
from tensorwire._core.dtypes import is_float
from tensorwire._core.values import ColumnName
from tensorwire_service import Embedded
from tensorwire_service.engine.executor import execute
from tensorwire_service.engine.program import Call, single_op
from tensorwire_service.ops.catalog import OPS
from tensorwire_service.resources.context import ExecContext
from tensorwire_service.resources.deadline import Deadline
from tensorwire_service.resources.limits import Limits
from tensorwire_service.resources.pool import Pool

hows = st.sampled_from(["sum", "mean", "max", "min"])


def by_groups(how, x, ids, count, fill):
    adds_floats = is_float(x.dtype) and how in ("sum", "mean")
    wide = x.astype(np.float64) if adds_floats else x
    dtype = x.dtype if adds_floats else getattr(np, how)(np.zeros(1, x.dtype)).dtype
    out = np.full((count, *x.shape[1:]), fill, dtype)
    with np.errstate(all="ignore"):
        for group in set(ids.tolist()):
            out[int(group)] = getattr(np, how)(wide[ids == group], axis=0)
    return out


@given(st.data(), hows, st.sampled_from([0, 1, 3, 40]), st.sampled_from([1, 2, 9]), seeds)
def test_rows_are_reduced_by_group(tw, data, how, rows, groups, seed):
    x = data.draw(tensors((rows, *data.draw(shapes(0, 2))), tame=how == "mean"))
    ids = np.random.default_rng(seed).integers(0, groups, rows).astype(data.draw(index_dtypes))
    ids = laid_out(ids, data.draw(st.sampled_from(["c", "strided", "unaligned"])))
    count = data.draw(st.sampled_from([None, groups, groups + 2]))
    want = by_groups(how, x, ids, count or int(ids.max(initial=-1)) + 1, 1)
    got = getattr(tw, f"segment_{how}")(x, ids, count=count, fill=1)
    assert_same(got, want, "close" if how in ("sum", "mean") else "value")


@given(raggeds(tame=True), hows, st.sampled_from([None, 4]), seeds)
def test_each_sequence_has_its_own_groups(tw, x, how, count, seed):
    ids = Ragged(np.random.default_rng(seed).integers(0, 4, len(x.values)), x.offsets)
    pairs = zip(x, ids, strict=True)
    rows = [by_groups(how, a, b, count or b.max(initial=-1) + 1, 0) for a, b in pairs]
    values = np.concatenate([by_groups(how, x.values[:0], ids.values[:0], 0, 0), *rows])
    want = Ragged.from_lengths(values, [len(row) for row in rows])
    if count:
        want = values.reshape(len(x), count, *values.shape[1:])
    assert_same(getattr(tw, f"segment_{how}")(x, ids, count=count, fill=0), want, "close")


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "float64"])
@pytest.mark.parametrize("how", ["sum", "mean", "max", "min"])
def test_groups_of_long_rows(local, dtype, how):
    rng, reduce = np.random.default_rng(0), getattr(local, f"segment_{how}")
    x = filled(rng, (3000, 3, 101), dtype, tame=True)
    x[5, 1, 7] = np.nan
    # One group is long enough to be cut into pieces, and three are empty.
    ids = rng.choice([1, 1, 1, 2, 4], len(x)).astype(np.uint8)
    assert_same(reduce(x, ids, count=6, fill=7), by_groups(how, x, ids, 6, 7), "close")
    with refused("invalid_input", "is 0, so that group is empty"):
        reduce(x, ids, fill=None)


def test_groups_of_plain_lists_and_numbers(tw):
    assert tw.segment_sum(1, [2, 0, 2]).tolist() == [1, 0, 2]
    assert tw.segment_sum([], []).tolist() == []
    assert tw.segment_mean([[1, 2], [3, 6]], [[1, 1], [0, 0]]).tolist() == [[0, 1.5], [4.5]]
    assert tw.segment_max(Ragged.from_rows([[1, 5], [3, 2]]), [0, 0]).tolist() == [[3, 5]]
    assert tw.segment_sum(np.float32([1e8, 1, -1e8]), [0, 0, 0]).tolist() == [1]


def test_bad_groups_are_refused(tw):
    with refused("index_out_of_range", "-1 at entry 1 of ids", "below 0"):
        tw.segment_sum([1, 2], [0, -1])
    with refused("index_out_of_range", "3 at row 1, entry 0 of ids", "count=3"):
        tw.segment_sum([[1, 2], [3]], [[0, 2], [3]], count=3)
    with refused("invalid_input", "0.5", "whole number"):
        tw.segment_sum([1, 2], [0, 0.5])
    with refused("invalid_input", "is 1, so that group is empty; give fill"):
        tw.segment_max([1, 2], [0, 30])
    with refused("invalid_input", "row 1 of ids", "is 0, so that group is empty"):
        tw.segment_mean([[1, 2], [3]], [[0, 1], [1]], fill=None)
    with refused("invalid_input", "ids", "an entry for each step"):
        tw.segment_min([[1, 2], [3]], [[0], [0, 1]])
    for ids in ([2**40], [2**63 - 1], [1e300], np.uint64([2**64 - 1]), [[2**47]] * 2**17):
        with refused("limit_exceeded"):
            tw.segment_sum(1, ids)


@pytest.mark.parametrize("groups", [3, 500])
def test_group_sums_do_not_depend_on_threads(groups, tune):
    tune(split_cost=64, group_piece_items=1000, group_state_bytes=4096)
    rng = np.random.default_rng(0)
    x, ids = rng.lognormal(0, 9, (2000, 9)), rng.integers(0, groups, 2000)
    with Embedded(threads=1) as one, Embedded(threads=5) as five:
        assert_same(five.segment_sum(x, ids), one.segment_sum(x, ids))


@pytest.mark.parametrize("groups", [10, 20_000])
def test_group_means_of_a_table_need_little_more_memory_than_their_result(local, tune, groups):
    tune(stretch=1 << 10, group_state_bytes=1 << 16)
    rng = np.random.default_rng(0)
    x = rng.integers(0, 9, (200_000, 8)).astype(np.float16)
    ids = rng.integers(0, groups, len(x), np.int32)
    local.tables.put("t", {"x": x, "ids": ids})
    inputs = {name: ColumnName("t", name) for name in ("x", "ids")}
    ctx = ExecContext(local._service.pool, Limits(max_request_bytes=groups * 16 + (1 << 18)))
    got = execute(Call(single_op(OPS["segment_mean"], {}), inputs), local._service.tables, ctx)[
        "out"
    ]
    assert_same(got[:10], by_groups("mean", x[ids < 10], ids[ids < 10], 10, 0), "close")


def numpys_unique(x):
    """NumPy's own bfloat16 sort has no place for NaN."""
    with np.errstate(invalid="ignore"):
        wide = x.astype(np.float64) if is_float(x.dtype) else x
        values, inverse, counts = np.unique(wide, return_inverse=True, return_counts=True)
        return values.astype(x.dtype), inverse, counts


@given(st.data(), st.sampled_from([0, 1, 7, 300]), st.booleans())
def test_unique_entries(tw, data, size, tame):
    x = data.draw(tensors((size,), tame=tame))
    assert_same(tw.unique(x), numpys_unique(x), "value")


@given(raggeds(element=()) | shapes(2, 2).flatmap(tensors))
def test_unique_entries_of_each_row(tw, x):
    got = tw.unique(x)
    assert all(isinstance(each, Ragged) and len(each) == len(x) for each in got)
    for i, row in enumerate(x):
        assert_same([each[i] for each in got], numpys_unique(row), "value")


@pytest.mark.parametrize("distinct", [511, 512, 513, 4096, 5000, 5001, 30_000])
def test_unique_as_its_hash_table_grows_and_gives_way(local, distinct):
    rng = np.random.default_rng(0)
    x = rng.permutation(np.resize(rng.integers(-(2**62), 2**62, distinct), 40_000))
    assert_same(local.unique(x), numpys_unique(x))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int64", "uint64"])
def test_unique_integers_at_either_end_of_their_range(local, dtype):
    steps = np.random.default_rng(0).choice([0, 1, 5, 127], 999).astype(dtype)
    low, high = np.iinfo(dtype).min + steps, np.iinfo(dtype).max - steps
    for x in (low, high, np.r_[low, high]):
        assert_same(local.unique(x), numpys_unique(x))


def test_unique_of_one_number_and_of_booleans_saved_as_255(tw):
    assert_same(tw.unique(5), np.unique(5, return_inverse=True, return_counts=True))
    assert tw.unique(np.uint8([255, 0, 1]).view(bool)).counts.tolist() == [1, 2]
    with refused("invalid_input", "rank 1", "reshape"):
        tw.unique(filled(np.random.default_rng(0), (2, 2, 2), "int8"))


parts = st.sampled_from(["", "\0", "a", "b", "é", "\uffff", "𝄞", "abcdefg", "x" * 20])
strings = st.lists(parts, max_size=4).map("".join)


def assert_sorted_by_bytes(got, given):
    values = sorted(set(given), key=str.encode)
    want = values, [values.index(each) for each in given], [given.count(each) for each in values]
    assert tuple(each.tolist() for each in got) == want


@given(st.lists(st.lists(strings, max_size=20), min_size=1, max_size=3))
def test_unique_text_is_sorted_by_its_bytes(tw, rows):
    text = Ragged.from_rows(rows, str)
    assert_sorted_by_bytes(tw.unique(text.values), text.values.tolist())
    got = tw.unique(text)
    for i, row in enumerate(rows):
        assert_sorted_by_bytes([each[i] for each in got], row)


def test_means_by_a_stored_text_column(either):
    makers = ["zed", "acme", "gone", "zed", "Bolt"]
    either.tables.put("by_maker", {"id": range(5), "maker": makers, "n": range(5)}, key="id")
    either.tables.delete_rows("by_maker", [2])
    p = Pipeline()
    groups = p.unique(column("by_maker", "maker"))
    p.output(maker=groups.values, mean=p.segment_mean(column("by_maker", "n"), groups.inverse))
    got = either.run(p)
    either.tables.delete("by_maker")
    assert (got["maker"].tolist(), got["mean"].tolist()) == (["Bolt", "acme", "zed"], [4, 1, 1.5])


class CountedDeadline(Deadline):
    checks = 0

    def check(self):
        self.checks += 1


NUMBERS = np.arange(1 << 16)
LONG_CALLS = {
    "few groups": ("segment_sum", {"x": NUMBERS, "ids": NUMBERS % 3}),
    "many groups": ("segment_max", {"x": NUMBERS, "ids": NUMBERS}),
    "empty groups": ("segment_mean", {"x": NUMBERS[:1], "ids": NUMBERS[-1:]}),
    "counting": ("unique", {"x": NUMBERS % 7}),
    "hashing": ("unique", {"x": NUMBERS % 7 / 2}),
    "sorting": ("unique", {"x": np.sin(NUMBERS)}),
    "nonzero": ("nonzero", {"x": NUMBERS > 0}),
    "argwhere": ("argwhere", {"x": NUMBERS.reshape(1, -1)}),
    "searchsorted": ("searchsorted", {"x": NUMBERS, "values": NUMBERS / 2}),
    "one long run": ("repeat", {"x": NUMBERS[:1], "repeats": NUMBERS[-1:]}),
}


@pytest.mark.parametrize("case", LONG_CALLS)
def test_long_work_checks_its_deadline_all_along(local, tune, case):
    tune(**SCALED_DOWN)
    (name, inputs), deadline = LONG_CALLS[case], CountedDeadline()
    ctx = ExecContext(Pool(1), Limits(), deadline=deadline)
    execute(Call(single_op(OPS[name], {}), inputs), local._service.tables, ctx)
    assert deadline.checks >= 128


def test_many_distinct_strings_come_back_whole(local):
    words = ["", *(f"é{number * 7919:x}\0" for number in range(40_000))]
    assert local.unique(words).values.tolist() == sorted(words)
