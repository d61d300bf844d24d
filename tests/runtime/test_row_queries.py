"""Filters and updates choose the rows that pandas does, and refuse what could mean two things."""

import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from support.checks import refused
from tensorwire import InvalidRequestError, Pipeline, TensorwireError, column, ops
from tensorwire_service.resources.limits import Limits

ROWS = 40
rng = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "id": np.arange(ROWS),
        "maker": pd.array(rng.choice(["acme", "c++", "bolt", None], ROWS), "string"),
        "added": pd.date_range("2024-12-10", periods=ROWS, tz="UTC"),
        "price": rng.integers(0, 100, ROWS) / 4,
        "stock": pd.array(rng.choice([0, 1, 5, None], ROWS), "Int64"),
        "is_new": rng.random(ROWS) < 0.5,
        "tags": [["wool", "red", "linen"][n % 2 : n % 4] for n in range(ROWS)],
        "meta": [{"lang": "en" if n % 3 else "fr", "size": {"cm": n}} for n in range(ROWS)],
        "v": list(rng.integers(-3, 4, (ROWS, 3)).astype(np.float32)),
    }
)
ids, maker, added, price, stock, is_new, tags, v = (
    column("t", name) for name in ("id", "maker", "added", "price", "stock", "is_new", "tags", "v")
)
NEW_YEAR = datetime(2025, 1, 1, tzinfo=UTC)
V, F = np.stack(FRAME.v), FRAME
HAS_WOOL = F.tags.map(lambda each: "wool" in each)
IS_OLD_ACME = (F.maker == "acme") & (F.added < NEW_YEAR)
# Each has a filter, its parameters, and pandas' mask.
FILTERS = [
    ((maker == "acme") & (added < "2025-01-01T00:00Z"), None, IS_OLD_ACME),
    ((maker == "acme") & (added < NEW_YEAR), None, IS_OLD_ACME),
    ("maker == m and added < then", {"m": "acme", "then": NEW_YEAR}, IS_OLD_ACME),
    (~(stock > 0), None, F.stock <= 0),
    ("maker != 'acme'", None, F.maker != "acme"),
    ("stock is None or maker is None", None, F.stock.isna() | F.maker.isna()),
    (is_new, None, F.is_new),
    ("is_new", None, F.is_new),
    (np.sqrt(price) > 3, None, F.price > 9),
    (ids.isin(np.arange(0, 90_000, 3)), None, F.id % 3 == 0),
    ("id in some", {"some": set(range(0, 90_000, 3))}, F.id % 3 == 0),
    ("id in some", {"some": []}, F.id < 0),
    (price > Pipeline().param("least"), {"least": np.float32(9)}, F.price > 9),
    ("'wool' in tags", None, HAS_WOOL),
    (np.isin(tags, ["wool"]).any(axis=1), None, HAS_WOOL),
    ("meta.lang == 'fr' and meta.size.cm > 9", None, (F.id % 3 == 0) & (F.id > 9)),
    ('column("t", "meta.lang") == "fr"', None, F.id % 3 == 0),
    ((v * [1, 2, 3]).sum(axis=-1) > 0, None, pd.Series(V @ [1, 2, 3] > 0)),
    ("v[:, 0] > 0 and v @ [1.0, 1, 1] > 0", None, pd.Series((V[:, 0] > 0) & (V.sum(1) > 0))),
    ("price > mean(price)", None, F.price > F.price.mean()),
    ("price > mean(price, axis=-1)", None, F.price > F.price.mean()),
    ("maker != m and maker != 'NaN'", {"m": "NaN"}, F.maker.notna()),
    ("argsort(argsort(-id)) < 2", None, F.id >= ROWS - 2),
    ("id == max(id)", None, F.id == ROWS - 1),
    ("any(v > mean(v, axis=0) + p, axis=1)", {"p": 2}, pd.Series((V.mean(0) + 2 < V).any(1))),
    ("all(v >= least, axis=1)", {"least": [0, 0, -1]}, pd.Series((V >= [0, 0, -1]).all(1))),
    ("tags is not None and (id & 3) == 1 and is_new == 1", None, (F.id % 4 == 1) & F.is_new),
    ("cumsum(price) > 100", None, F.price.cumsum() > 100),
    (
        "isin(id, stock_of) or isin(id, meta.size.cm * 2)",
        {"stock_of": [1]},
        F.id.isin([1, *F.id * 2]),
    ),
]


def stored(tw, frame=FRAME):
    return tw.tables.put("t", frame, key="id").version


def by_id(tw, name):
    rows = tw.tables.download("t", ["id", name])
    return dict(sorted(zip(rows["id"].tolist(), rows[name].tolist(), strict=True)))


def check_filters(tw):
    for where, params, mask in FILTERS:
        stored(tw)
        given, wanted = {"where": where, "params": params}, F.id[mask.fillna(False)].tolist()
        assert tw.tables.download("t", ["id"], **given)["id"].tolist() == wanted, where
        page = tw.tables.download("t", ["id"], offset=2, limit=3, **given)
        assert page["id"].tolist() == wanted[2:5]
        assert tw.tables.delete_rows("t", **given).deleted == len(wanted)
        assert list(by_id(tw, "price")) == sorted(set(F.id) - set(wanted))


def test_filters(either):
    check_filters(either)


def test_filters_that_run_on_a_few_rows_at_a_time(local, tune):
    tune(filtered_bytes=100, stretch=5)
    check_filters(local)


def test_a_filter_whose_intermediates_do_not_fit_runs_in_pieces(local):
    wide = rng.standard_normal((4000, 64), np.float32)
    local.tables.put("t", {"id": np.arange(4000), "v": wide}, key="id")
    local._service.limits = Limits(max_request_bytes=wide.nbytes // 10)
    where = "sort(v, axis=1)[:, -1] > least and v is not None"
    found = local.tables.download("t", ["id"], where=where, params={"least": 3.5})
    assert found["id"].tolist() == np.flatnonzero(wide.max(axis=1) > 3.5).tolist()
    with refused("limit_exceeded", "max_request_bytes"):
        local.tables.delete_rows("t", where=np.sort(v, axis=0)[:, -1] > 3.5)


def test_an_update_computes_each_value_from_the_old_row(either):
    stored(either)
    values = {
        "price": stock * 2,
        "stock": {"expr": "10 // stock + more"},
        "maker": "price * 2",
        "added": added + timedelta(hours=1),
        "tags": ("a", "b"),
        "v": np.array([1, 2, 3]),
        "is_new": None,
        "meta.lang": maker,
    }
    done = either.tables.update("t", values, where="stock > 0", params={"more": 1})
    chosen = F[(F.stock > 0).fillna(False)]
    assert (done.updated, done.inserted, done.deleted) == (len(chosen), 0, 0)
    rows = either.tables.download("t", where=ids.isin(chosen.id))
    assert rows["price"].tolist() == (chosen.stock * 2).tolist()
    assert rows["stock"].tolist() == (10 // chosen.stock + 1).tolist()
    assert (rows["added"] == (chosen.added + timedelta(hours=1)).dt.tz_localize(None)).all()
    assert rows["meta.lang"].tolist() == [None if x is pd.NA else x for x in chosen.maker]
    for name, each in {"maker": "price * 2", "tags": ["a", "b"], "v": [1, 2, 3]}.items():
        assert rows[name].tolist() == [each] * len(chosen)
    assert rows["is_new"].tolist() == [None] * len(chosen)
    others = either.tables.download("t", ["price"], where=~ids.isin(chosen.id))
    assert others["price"].tolist() == F.price.drop(chosen.index).tolist()


@pytest.mark.parametrize(
    ("name", "value", "wanted"),
    [
        ("price", price - price.mean(), F.price[3] - F.price.mean()),
        ("price", {"expr": "max(price)"}, F.price.max()),
        ("price", {"expr": "2 * 3"}, 6),
        ("price", np.float32(0.5), 0.5),
        ("v", v.max(axis=0), V.max(axis=0).tolist()),
        ("v", -v, (-V[3]).tolist()),
        ("maker", {"expr": "'x'"}, "x"),
        ("maker", "", ""),
        ("maker", uuid.UUID(int=7), str(uuid.UUID(int=7))),
        ("maker", pd.NA, None),
        ("stock", 2**60 + 1, 2**60 + 1),
        ("tags", [], []),
        ("added", "2025-01-01 01:00+01:00", NEW_YEAR.replace(tzinfo=None)),
        ("added", pd.Timestamp(NEW_YEAR), NEW_YEAR.replace(tzinfo=None)),
        ("added", pd.NaT, None),
    ],
    ids=lambda _: "",
)
def test_values(either, name, value, wanted):
    stored(either, F.assign(added=F.added.dt.as_unit("us")))
    assert either.tables.update("t", {name: value}, where="id == 3").updated == 1
    assert by_id(either, name)[3] == (pytest.approx(wanted) if name == "price" else wanted)


DOUBTFUL_FILTERS = [
    ("", None, "empty"),
    (" \n", None, "empty"),
    (None, None, "where"),
    (True, None, "Python's True"),
    (np.True_, None, "must be an expression"),
    (F.is_new, None, "must be an expression"),
    ([1, 2], None, "must be an expression"),
    ({"maker": "acme"}, None, "must be an expression"),
    ("True", None, "reads no column"),
    ("1 == 1", None, "reads no column"),
    ("go", {"go": True}, "reads no column"),
    ("a > b", {"a": 2, "b": 1}, "reads no column"),
    (ops.arange(ROWS) >= 0, None, "reads no column"),
    ("\"maker\" != 'acme' and price > 0", None, "no quotes"),
    ("any(is_new)", None, "one boolean for each"),
    ("is_new[:3]", None, "positions"),
    (is_new & np.isin(tags, ["wool"]).any(), None, "axis=1"),
    (is_new & np.isin("wool", tags), None, "whole table"),
    (is_new | (stock > 0).any(), None, "whole table"),
    ("is_new and max(price) > 3", None, "whole table"),
    (is_new & (np.linalg.norm(v) > 0), None, "axis=1"),
    ("price > sum(v - mean(v, axis=0))", None, "axis=1"),
    ("is_new and size(tags) > 0", None, "lengths"),
    ("is_new and maker[0] != 'x'", None, "positions"),
    ("is_new and maker[:1] != 'x'", None, "positions"),
    ("any(v > price, axis=1)", None, "x[:, None]"),
    ((maker == "acme") & stock == 0, None, "(a == 1) & (b == 2)"),
    (stock != 0 | is_new, None, "(a == 1) & (b == 2)"),
    (~stock < 5, None, "~(a < b)"),
    (np.argsort(price) < 3, None, "argsort(argsort(x))"),
    (is_new[np.argsort(price)], None, "sorted order"),
    ("price != 'NaN'", None, "is_null"),
    ("maker == maker", None, "itself"),
    (price != np.nan, None, "is_null"),
    (~price.isin([1, np.nan]), None, "is_null"),
    (~ids.isin(F.price > 5), None, "True or False"),
    ("maker != m", {"m": True}, "True or False"),
    ("maker not in m", {"m": "acme,bolt"}, "one string"),
    ("id != some", {"some": list(range(1, ROWS + 1))}, "isin"),
    ("'maker' != m and price > 0", {"m": "acme"}, "no quotes"),
    ("maker not in ['acme' 'bolt']", None, "side by side"),
    ("maker != 'O''Brien'", None, "side by side"),
    ("stock", None, "one boolean for each"),
    ("maker", None, "one boolean for each"),
    (tags == "wool", None, "one boolean for each"),
    (v > 0, None, "one boolean for each"),
    (ids == list(range(ROWS)), None, "isin"),
    ((price > 0) & F.is_new.to_numpy(), None, "positions"),
    (column("other", "price") > 0, None, "no column of this table"),
    ("other.price > 0", None, "only this table's"),
    ("t.price > 0", None, "did you mean price"),
    (Pipeline().input("x") > price, None, "another Pipeline"),
    ("maker != acme", None, "neither a column nor a parameter"),
    ("price > stock", {"stock": 3}, "both a column and a parameter"),
    ("price > 0", {"least": 3}, "least is not used"),
    ("m is None or maker == m", {"m": None}, "m is null"),
    ("price != p", {"p": float("nan")}, "p is NaN"),
    ("added != p", {"p": pd.NaT}, "p is null"),
    ("price > p", [3], "params"),
    ("maker = 'acme'", None, "=="),
    ("maker == 'acme' or 'bolt'", None, "only booleans"),
    ("stock == 1 | stock == 5", None, "parentheses"),
    ("price > 0 # and is_new", None, "comments"),
    ("is_new == true", None, "True"),
    ("added < '01/03/2025'", None, "ambiguous"),
    ("added < '2025-03-01'", None, "zone"),
    ("added > 2025-01-01", None, ""),
    ("maker != 7", None, "text"),
]
DOUBTFUL_UPDATES = [
    ({"price": 1}, {}, "either where or all_rows"),
    ({"price": 1}, {"where": "is_new", "all_rows": True}, "not both"),
    ({"price": 1}, {"all_rows": "no"}, "true or false"),
    ({"price": 1}, {"all_rows": True, "params": {"p": 1}}, "p is not used"),
    *(
        (values, {"all_rows": True}, words)
        for values, words in [
            ({}, "a value for each column"),
            ("price = 3", "dict"),
            ({"id": ids + 100}, "key"),
            ({"prize": 1}, "did you mean price"),
            ({"meta": {"lang": "de"}}, "no column meta"),
            ({"price": {"exp": "1"}}, '{"expr"'),
            ({"price": {"expr": "1", "unit": "EUR"}}, '{"expr"'),
            ({"price": {"expr": ""}}, "empty"),
            ({"price": "price * 2"}, "price * 2"),
            ({"price": list(range(ROWS))}, "upsert"),
            ({"price": F.price}, "upsert"),
            ({"price": [3]}, "upsert"),
            ({"price": price * np.arange(ROWS)}, "positions"),
            ({"price": ops.arange(ROWS)}, "not plainly"),
            ({"price": price[:1]}, "positions"),
            ({"price": np.sort(price)[:1]}, "not plainly"),
            ({"price": np.max(price - 5, 0)}, "maximum"),
            ({"price": v.sum()}, "axis=1"),
            ({"tags": tags[0]}, "x[:, 0]"),
            ({"v": v * price}, "x[:, None]"),
            ({"tags": "wool"}, "holds a list"),
            ({"tags": F.tags.tolist()}, "upsert"),
            ({"tags": maker}, "shape"),
            ({"v": 0}, "holds a list"),
            ({"v": [1, 2]}, "3"),
            ({"price": 1, "stock": 0.5}, "0.5"),
            ({"stock": price / 7}, "cannot hold"),
            ({"maker": 7}, "text"),
            ({"maker": NEW_YEAR}, "text"),
            ({"added": datetime(2025, 1, 1)}, "zone"),
        ]
    ),
]


def test_whatever_could_mean_two_things_is_refused_and_changes_nothing(either):
    tables, version = either.tables, stored(either)
    tables.put("other", F[["id", "price"]], key="id")

    def check(words, write, *arguments, **options):
        with pytest.raises(TensorwireError) as caught:
            write("t", *arguments, **options)
        assert words in caught.value.detail and isinstance(caught.value, InvalidRequestError)

    for where, params, words in DOUBTFUL_FILTERS:
        check(words, tables.delete_rows, where=where, params=params)
        check(words, tables.update, {"price": 0}, where=where, params=params)
    for values, options, words in DOUBTFUL_UPDATES:
        check(words, tables.update, values, **options)
    check("not both", tables.delete_rows, [1], where="is_new")
    check("not both", tables.delete_rows, [], where="is_new")
    check("where=", tables.delete_rows, is_new)
    check("empty", tables.download, where="")
    check("not used", tables.download, params={"p": 1})
    check("offset", tables.download, offset=-1)
    check("name the columns", tables.drop_columns, [])
    check("0.5", tables.update, {"stock": 0.5}, where="id < 0")
    for write in (
        lambda: tables.delete_rows("t", where="is_new", if_match="stale"),
        lambda: tables.update("t", {"price": 0}, all_rows=True, if_match="stale"),
        lambda: tables.add_columns("t", {"id": [1], "new": [1]}, if_match="stale"),
        lambda: tables.drop_columns("t", ["price"], if_match="stale"),
    ):
        with refused("version_conflict"):
            write()
    assert tables.get("t").version == version
    tables.delete("other")


@pytest.mark.parametrize("dtype", ["uint8", "uint64"])
def test_narrow_integers_do_not_wrap_around(local, dtype):
    local.tables.put("t", {"id": [1, 2, 3], "n": [2, 200, None]}, key="id", dtypes={"n": dtype})
    for value in ("n - 5", "fill_null(n, 0) - 5", "-n"):
        with refused("invalid_input", "cannot hold"):
            local.tables.update("t", {"n": {"expr": value}}, all_rows=True)
    local.tables.update("t", {"n": {"expr": "n * 3 // 4 + 1"}}, where="n - 5 > 100 or n is None")
    assert by_id(local, "n") == {1: 2, 2: 151, 3: None}


def test_a_filter_in_the_place_of_a_key_is_refused(either):
    either.tables.put("t", {"id": ["n > 3", "Home > Garden"], "n": [1, 5]}, key="id")
    assert either.tables.delete_rows("t", "n > 3").deleted == 1
    assert either.tables.delete_rows("t", "Home > Bath").deleted == 0
    for text in ("n > 3", "(n==5)", "n = 5", "id in ['a']"):
        with refused("invalid_input", "give a filter as where"):
            either.tables.delete_rows("t", text)


def test_a_download_may_have_a_null_parameter_and_no_key(either):
    either.tables.put("t", F[["maker", "price"]], key="")
    for given, count in ((None, ROWS), ("acme", (F.maker == "acme").sum())):
        rows = either.tables.download("t", where="m is None or maker == m", params={"m": given})
        assert len(rows["price"]) == count


def test_filters_on_a_table_that_has_no_rows_or_types_yet(either):
    either.tables.put("t", {name: [] for name in ("id", "maker", "added", "tags")}, key="id")
    where = "maker == 'acme' and added < '2025-01-01' or 'wool' in tags or id in ['a']"
    assert either.tables.delete_rows("t", where=where).deleted == 0
    assert either.tables.update("t", {"maker": "bolt"}, where=where).updated == 0
    assert len(either.tables.download("t", where=where)["id"]) == 0


def test_no_increment_is_lost(either):
    either.tables.put("t", {"id": [1, 2], "n": [0, 0]}, key="id")

    def increment(_):
        either.tables.update("t", {"n": column("t", "n") + 1}, where="id == 2")

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(increment, range(40)))
    assert by_id(either, "n") == {1: 0, 2: 40}


def test_a_plans_text_names_a_structs_column(local):
    stored(local)
    plan = {"steps": [{"id": "n", "expr": "sum(t.meta.size.cm[t.meta.lang == 'fr'])"}]}
    assert local.run(plan | {"outputs": {"n": "n"}})["n"] == sum(range(0, ROWS, 3))


def test_a_filter_under_the_writers_lock_has_a_deadline(local):
    version = stored(local)
    local._service.limits = Limits(compute_timeout=1e-9)
    with refused("compute_timeout"):
        local.tables.delete_rows("t", where="price > 0")
    assert local.tables.get("t").version == version


@pytest.mark.parametrize("missing", [np.nan, pd.NaT])
def test_pandas_missing_values_give_a_column_no_type(local, missing):
    local.tables.put("t", [{"id": 0, "maker": None, "added": None, "tags": []}], key="id")
    local.tables.upsert(
        "t", pd.DataFrame({"id": [1], **dict.fromkeys(F[["maker", "added", "tags"]], missing)})
    )
    local.tables.upsert("t", [{"id": 2, "maker": "7", "added": NEW_YEAR, "tags": ["7"]}])
    assert by_id(local, "maker") == {0: None, 1: None, 2: "7"}
    assert by_id(local, "tags") == {0: [], 1: [], 2: ["7"]}
    assert local.tables.delete_rows("t", where=added.is_null() & tags.is_null()).deleted == 1


def test_an_update_does_not_round_large_integers(local):
    local.tables.put("t", {"id": [1, 2], "n": [2**60 + 1, 3]}, key="id")
    for value in ("n + 1e9", "fill_null(n, 0.0)", "n - mean(id) * 2", "max(n) / 1"):
        with refused("invalid_input", "column n", "rounded integers"):
            local.tables.update("t", {"n": {"expr": value}}, all_rows=True)
    local.tables.update("t", {"n": {"expr": "n + 1e9"}}, where="id == 2")
    assert by_id(local, "n") == {1: 2**60 + 1, 2: 10**9 + 3}


def test_a_parameter_keeps_integers_that_have_a_null_among_them(either):
    either.tables.put("t", {"id": [2**60, 2**60 + 1]}, key="id")
    some = pd.Series([2**60 + 1, None], dtype="Int64")
    rows = either.tables.download("t", where="id in some", params={"some": some})
    assert rows["id"].tolist() == [2**60 + 1]


@pytest.mark.parametrize("rows", [0, 2])
def test_a_column_with_no_values_yet_can_be_searched(either, rows):
    either.tables.put(
        "t", {"id": [1, 2][:rows], "tags": [None] * rows, "v": [None] * rows}, key="id"
    )
    steps = [{"id": "best", "expr": "t.id[search(q, t.v, where='a' not in t.tags, k=3).indices]"}]
    found = either.run({"steps": steps, "outputs": {"ids": "best"}}, q=V[:2])
    assert found["ids"].tolist() == [[], []]
    with refused("invalid_attribute", "t.v has no values yet"):
        either.sum(v, axis=1)
    assert either.tables.delete_rows("t", where="'a' in tags").deleted == 0
    assert either.tables.delete_rows("t", where="'a' not in tags").deleted == rows


def test_a_download_takes_the_name_of_a_struct(local):
    stored(local)
    assert list(local.tables.download("t", ["meta", "id"])) == ["meta.lang", "meta.size.cm", "id"]


def test_a_date_with_no_quotes_is_told_that_it_needs_them(local):
    stored(local)
    with refused("invalid_plan", "need quotes"):
        local.tables.delete_rows("t", where="added < 2025-03-01")


def test_an_update_takes_decimals_as_an_upsert_does(local):
    local.tables.put("t", {"id": [2**60, 2**60 + 1], "price": [1.0, 2.0]}, key="id")
    params = {"n": Decimal(2**60 + 1)}
    local.tables.update("t", {"price": Decimal("9.99")}, where="id == n", params=params)
    assert by_id(local, "price") == {2**60: 1.0, 2**60 + 1: 9.99}
