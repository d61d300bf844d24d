"""A null behaves as in SQL, and NaN as in NumPy."""

import operator
import random

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from support.checks import refused
from tensorwire import Pipeline, column, ops, pipeline

ITEMS = pa.table(
    {
        "id": [0, 1, 2, 3],
        "stock": [5, None, 0, 7],
        "sold": [True, None, False, None],
        "maker": ["acme", None, "", "bolt"],
        "price": [1.5, None, np.nan, 4.0],
        "tags": [["red"], None, [], ["blue", None]],
        "vector": pa.array([[1, 0], None, [np.nan, 1], [0, 1]], pa.list_(pa.float32(), 2)),
        "unknown": [None] * 4,
    }
)
ids, stock, sold, maker, price, tags, vector, unknown = (
    column("nulls", name) for name in ITEMS.column_names
)


@pytest.fixture
def value_of(either):
    either.tables.put("nulls", ITEMS, key="id")

    def value_of(expression, **params):
        if isinstance(expression, str):
            steps = [{"id": "out", "expr": expression}]
            plan = {"steps": steps, "outputs": {"out": "out"}, "params": params}
            return either.run(plan)["out"].tolist()
        p = Pipeline()
        p.output(out=expression)
        return either.run(p, **params)["out"].tolist()

    return value_of


def passing_nulls(function):
    return lambda *operands: None if None in operands else function(*operands)


def sql_and(x, y):
    return False if False in (x, y) else None if None in (x, y) else True


def sql_or(x, y):
    return True if True in (x, y) else None if None in (x, y) else False


# For each kind of result: the kinds of the operands, the lazy function, and that of one row.
COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.ge]
RULES = {
    "bool": [
        *((("int", "int"), each, passing_nulls(each)) for each in COMPARISONS),
        *((("text", "text"), each, passing_nulls(each)) for each in COMPARISONS[:2]),
        (("bool", "bool"), operator.and_, sql_and),
        (("bool", "bool"), operator.or_, sql_or),
        (("bool", "bool"), operator.xor, passing_nulls(operator.xor)),
        (("bool",), operator.invert, passing_nulls(operator.not_)),
        (("int",), lambda x: x / 2 > 1, passing_nulls(lambda x: x > 2)),
        (("int",), lambda x: x.isin([0, 2]), passing_nulls(lambda x: x in (0, 2))),
        (("text",), lambda x: x.isin(["", "a"]), passing_nulls(lambda x: x in ("", "a"))),
        (("int",), lambda x: x.isin([1, None]), lambda x: x == 1 or None),
    ],
    "int": [
        (("int", "int"), operator.sub, passing_nulls(operator.sub)),
        (("int", "int"), np.maximum, passing_nulls(max)),
        (("int", "int"), lambda x, y: x // (y | 1), passing_nulls(lambda x, y: x // (y | 1))),
        (("bool",), lambda x: x.astype("int64"), passing_nulls(int)),
    ],
    "text": [],
}
for kind, rules in RULES.items():
    RULES["bool"].append(((kind,), lambda x: x.is_null(), lambda x: x is None))
    rules.append((("bool", kind, kind), np.where, lambda c, x, y: x if c else y))
    rules.append(((kind, kind), ops.fill_null, lambda x, y: y if x is None else x))
ENTRIES = {"bool": [False, True], "int": [-1, 0, 1, 2, 3], "text": ["", "a", "b"]}
TYPES = {"bool": pa.bool_(), "int": pa.int64(), "text": pa.string()}


@pytest.mark.parametrize("seed", range(40))
def test_any_expression_gives_what_sql_gives_row_by_row(tw, seed):
    rng, p, inputs, parts = random.Random(seed), Pipeline(), {}, []
    rows = rng.choice([1, 7, 150])

    def drawn(kind, depth):
        if not depth or rng.random() < 0.15:
            entries = rng.choices(ENTRIES[kind] + [None] * rng.randrange(3), k=rows)
            inputs[name := f"x{len(inputs)}"] = pa.array(entries, TYPES[kind])
            return p.input(name), entries
        kinds, lazy, by_row = rng.choice(RULES[kind])
        operands, columns = zip(*(drawn(each, depth - 1) for each in kinds), strict=True)
        parts.append((lazy(*operands), list(map(by_row, *columns))))
        return parts[-1]

    result, expected = drawn("bool", 4)
    p.output(out=ops.nonzero(result))
    assert tw.run(p, **inputs)["out"].tolist() == [at for at, x in enumerate(expected) if x]
    p.output(out=result)
    assert tw.run(p, **inputs)["out"].tolist() == expected
    p.output(**{f"part{at}": part for at, (part, _) in enumerate(parts)})  # Nothing is fused now.
    outputs = tw.run(p, **inputs)
    assert [outputs[f"part{at}"].tolist() for at in range(len(parts))] == [x for _, x in parts]


def test_neither_a_comparison_with_a_null_nor_its_negation_matches(value_of):
    for condition in (stock > 0, maker == "acme", sold, stock * 0.5 > 0, stock.isin([5])):
        assert 1 not in value_of(ids[condition]) + value_of(ids[~condition])
    assert value_of(ids[maker == ""]) == [2]
    assert value_of(ids[~(price > 2)]) == [0, 1, 2]  # A null float is NaN.


def test_is_null_counts_nan_and_asks_of_whole_lists_and_vectors(value_of):
    for each in (stock, maker, tags, vector):
        assert value_of(each.is_null()) == [False, True, False, False]
    assert value_of(price.is_null()) == [False, True, True, False]
    assert value_of(ids.is_null()) == [False] * 4
    assert value_of("nulls.tags is not None and nulls.stock > 0") == [True, False, False, True]
    assert value_of(tags[3].is_null()) == [False, True]


def test_fill_null_takes_any_dtype(value_of):
    assert value_of(stock.fill_null(-1).sum()) == 11
    assert value_of(stock.fill_null(0.5)) == [5, 0.5, 0, 7]
    assert value_of(price.fill_null(stock))[:3:2] == [1.5, 0]
    assert value_of(maker.fill_null("none")) == ["acme", "none", "", "bolt"]
    assert value_of(tags.fill_null("?")) == [["red"], [], [], ["blue", "?"]]
    assert value_of("fill_null(nulls.sold, True)") == [True, True, False, True]


def test_ops_that_move_data_move_nulls(value_of):
    assert value_of(stock[[[1, 0], [3]]]) == [[None, 5], [7]]
    assert value_of(maker[::-1]) == ["bolt", "", None, "acme"]
    assert value_of(np.concatenate([sold[:2], ids[:1]])) == [1, None, 0]
    assert value_of(np.stack([stock, ids]).T[1]) == [None, 1]
    assert value_of(ops.unpack(tags, padding_value="-").data[2:]) == [["-", "-"], ["blue", None]]
    assert np.isnan(value_of(np.concatenate([stock, price]))).nonzero()[0].tolist() == [1, 5, 6]
    assert value_of(ops.lengths(tags)) == [1, 0, 0, 2]


def test_a_result_with_no_null_left_is_plain(either, value_of):
    assert type(either.gather(stock, [0, 2])) is np.ndarray
    assert value_of(stock[stock > 0].sum()) == 12


def test_any_and_all_skip_nulls_as_pandas_does(either):
    rows = [[None], [None, True], [None, False], []]
    given = pa.array(rows, pa.list_(pa.bool_()))
    assert either.any(given, axis=1).tolist() == [pd.array(x, "boolean").any() for x in rows]
    assert either.all(given, axis=1).tolist() == [pd.array(x, "boolean").all() for x in rows]


def test_in_a_column_of_lists_is_sqls_in(value_of):
    assert value_of('"red" in nulls.tags') == [True, False, False, None]
    assert value_of("tag not in nulls.tags", tag=None) == [None, True, True, None]


@pytest.mark.parametrize(
    "expression",
    [stock.sum(), np.sort(stock), sold.mean(), ops.unique(maker).counts, ids[stock], stock.any()],
    ids=repr,
)
def test_any_other_op_refuses_a_null_by_name(value_of, expression):
    with refused("invalid_input", "takes no null", "entry 1", "fill_null"):
        value_of(expression)


def test_what_stands_at_a_null_is_never_refused(value_of):
    assert value_of(70 // stock[[0, 1, 3]]) == [14, None, 10]
    assert value_of((stock[:2] - 1).astype("uint8")) == [4, None]
    assert value_of((stock / 1).astype("int8")) == [5, None, 0, 7]
    with refused("invalid_input", "division by zero", "entry 2"):
        value_of(70 // stock)
    with refused("invalid_input", "cannot hold -1", "entry 2"):
        value_of((stock - 1).astype("uint8"))


def test_a_null_parameter_matches_nothing_either_way(value_of):
    for text in ("nulls.id == p", "nulls.price < p + 1", "nulls.maker != p", "nulls.maker in p"):
        assert value_of(text, p=None) == value_of(f"not ({text})", p=None) == [None] * 4
    assert value_of("p is None or nulls.id + 1 < p", p=None) == [True] * 4
    assert value_of("p is None or nulls.id + 1 < p", p=2) == [True, False, False, False]
    assert value_of("p is None", p=[1.5, None]) is False
    assert value_of("nulls.id[:fill_null(k, 2)]", k=None) == [0, 1]


def test_a_null_parameter_is_no_filter(value_of):
    with refused("invalid_attribute", "the parameter p is null", "is_null"):
        value_of("topk(nulls.id, where=p, k=1).indices", p=None)
    for text in ("nulls.id[p]", "sum(p)", "where(p, 1, nulls.id)"):
        with refused("invalid_input", "is null", "fill_null"):
            value_of(text, p=None)


def test_an_optional_filter_under_pipeline(either, value_of):
    @pipeline
    def tagged(*, wanted=None):
        return ids[wanted.is_null() | np.isin(tags, wanted).any(axis=1)]

    assert either.run(tagged)["out"].tolist() == [0, 1, 2, 3]
    assert either.run(tagged, wanted=["blue"])["out"].tolist() == [3]
    assert either.run(tagged, wanted=[])["out"].tolist() == []


def test_a_column_with_no_values_yet_is_null_of_any_dtype(value_of):
    for condition in (unknown == "a", unknown < np.datetime64("2025"), unknown > 1, ~unknown):
        assert value_of(condition) == [None] * 4
    assert value_of(-unknown + (unknown - unknown) * np.sign(unknown)) == [None] * 4
    assert value_of(unknown.fill_null("a")) == ["a"] * 4
    assert value_of(unknown.is_null()) == [True] * 4


def test_a_column_with_nulls_still_tells_its_dtype(value_of):
    assert value_of(np.full_like(stock, 2.5)) == [2] * 4
    assert value_of(np.nanmean(stock)) == 4
    assert value_of(np.nan_to_num(stock)) == [5, 0, 0, 7]


def test_search_leaves_out_rows_with_a_null(either, value_of):
    query = np.ones(2, np.float32)
    assert either.search(query, vector, k=4).indices.tolist() == [0, 3]
    assert either.search(query, np.ones((4, 2)), bias=stock, k=4).indices.tolist() == [3, 0, 2]
    assert either.search(query, np.ones((4, 2)), where=~sold, k=4).indices.tolist() == [2]
    codes = pa.array([[-1, -1], None, [-2, 0]], pa.list_(pa.int8(), 2))
    assert either.search(query, codes, k=4).indices.tolist() == [0, 2]


def test_text_with_nulls_is_refused_as_a_weight_because_it_is_text(either, value_of):
    with refused("invalid_input", "weight, string (4,), is text"):
        either.search(np.ones(2), vector, weight=maker, k=4)
