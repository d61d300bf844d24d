"""Times compare, sort, move and subtract exactly, and never meet a number."""

import operator
from datetime import UTC, date, datetime, timedelta, timezone
from itertools import product

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from support.checks import refused
from tensorwire import Pipeline, column, ops, pipeline

NANOSECONDS = {"D": 86_400 * 10**9, "s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
DAYS = np.array(["2025-03-02", "NaT", "1969-12-31", "2025-03-01"], "M8[D]")
NOON = DAYS + np.timedelta64(12 * 3600 * 10**6, "us")
day, local, added = (column("times", name) for name in ("day", "local", "added"))


@pytest.fixture
def value_of(either):
    zoned = pa.array(NOON).cast(pa.timestamp("us", "Europe/Paris"))
    either.tables.put("times", pa.table({"day": DAYS, "local": NOON, "added": zoned}))

    def value_of(expression, **params):
        if isinstance(expression, str):
            steps = [{"id": "out", "expr": expression}]
            return either.run({"steps": steps, "outputs": {"out": "out"}, "params": params})["out"]
        p = Pipeline()
        p.output(out=expression)
        return either.run(p, **params)["out"]

    return value_of


def assert_times(found, expected):
    assert found.dtype == expected.dtype
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(("first", "second"), list(product(NANOSECONDS, repeat=2)))
def test_any_two_units_compare_exactly(local, first, second):
    most = 2**63 - 1
    ticks = [0, 1, -1, 1000, 86_400, 106_751, 106_752, most // 1000 + 1, most, -most]
    x, y = np.array(ticks)[:, None].view(f"M8[{first}]"), np.array(ticks).view(f"M8[{second}]")
    for op, compare in (("less", operator.lt), ("equal", operator.eq)):
        expected = [
            [compare(a * NANOSECONDS[first], b * NANOSECONDS[second]) for b in ticks] for a in ticks
        ]
        assert getattr(local, op)(x, y).tolist() == expected
        assert [getattr(local, op)(each[0], y).tolist() for each in x] == expected


@pytest.mark.parametrize(
    "limit",
    [
        "2025-03-02",
        "2025-03-02 00:00",
        "2025-03-01T23:59:59.999999999",
        date(2025, 3, 2),
        datetime(2025, 3, 1, 23),
        np.datetime64("2025-03-02T00"),
        pd.Timestamp("2025-03-02"),
    ],
    ids=repr,
)
def test_a_time_may_be_written_in_any_usual_way(either, value_of, limit):
    p, expected = Pipeline(), [False, None, True, True]
    for each in (day, local):
        assert value_of(each < limit).tolist() == expected
        assert value_of(~(limit <= each)).tolist() == expected
        assert value_of(each < p.param("limit"), limit=limit).tolist() == expected
        assert either.less(each, limit).tolist() == expected
    assert value_of("times.day < limit", limit=limit).tolist() == expected


@pytest.mark.parametrize(
    "noon",
    [
        "2025-03-01T12:00Z",
        "2025-03-01 13:00:00+01:00",
        datetime(2025, 3, 1, 7, tzinfo=timezone(timedelta(hours=-5))),
        pd.Timestamp("2025-03-01 21:00", tz="Asia/Tokyo"),
    ],
    ids=repr,
)
def test_zoned_times_compare_as_instants_and_never_with_naive_ones(value_of, noon):
    assert value_of(added == noon).tolist() == [False, None, False, True]
    assert value_of(added.isin([noon])).tolist() == [False, None, False, True]
    with refused("invalid_input", "with no zone", "with a zone"):
        value_of(local == noon)


def test_pandas_nulls_are_null_parameters(value_of):
    for null in (pd.NaT, pd.NA):
        assert value_of(day < Pipeline().param("limit"), limit=null).tolist() == [None] * 4
        assert value_of("times.day < limit", limit=null).tolist() == [None] * 4


def test_a_query_and_a_json_body_give_times_as_strings(http, remote):
    remote.tables.put("stamps", {"at": NOON})
    steps = [{"id": "out", "expr": 'stamps.at > now - "P1D"'}]
    plan = {"steps": steps, "outputs": {"out": "out"}, "params": {"now": "2025-03-02 13:00"}}
    nested = {"accept": "application/json; shape=nested"}
    for query, expected in (("", [True, None, False, False]), ("?now=2025-03-02", [True, None])):
        reply = http.post(f"/v1/run{query}", json={"plan": plan}, headers=nested)
        assert reply.json()["out"][: len(expected)] == expected


def test_arithmetic_gives_numpys_answers(value_of):
    hour, now = np.timedelta64(1, "h"), np.datetime64("2025-04-01T00:00:00.001")
    assert_times(value_of(now - local), now - NOON)
    assert_times(value_of(day + hour), (DAYS + hour).astype("M8[s]"))
    assert_times(value_of(timedelta(hours=1) + local), NOON + hour)
    assert_times(value_of(abs(day - day[0])), abs(DAYS - DAYS[0]).astype("m8[s]"))
    assert_times(value_of((local - day) % timedelta(hours=5)), (NOON - DAYS) % (5 * hour))
    assert_times(value_of((now - day) / pd.Timedelta("1h")), (now - DAYS) / hour)
    assert value_of((day - local) // "PT5H").tolist() == [-3, None, -3, -3]
    assert_times(value_of(np.maximum(day, local[3])), np.maximum(DAYS, NOON[3]))
    assert_times(value_of(day.fill_null(date(2000, 1, 1)))[1], np.datetime64("2000-01-01"))
    assert value_of((now - local > "P30D") | day.is_null()).tolist() == [False, True, True, True]


def test_a_decay_with_age(either, value_of):
    @pipeline
    def fresh(*, now):
        return np.exp(-((now - added) / np.timedelta64(1, "D")) / 30).fill_null(0.5)

    found = either.run(fresh, now=datetime(2025, 3, 31, 12, tzinfo=UTC))["out"]
    np.testing.assert_allclose(found[[0, 1, 3]], [np.exp(-29 / 30), 0.5, np.exp(-1)])


def test_a_result_keeps_its_zone(value_of):
    for moved in (added[::-1], added + timedelta(1), np.concatenate([added, added]), added.max()):
        assert value_of(moved).dtype.metadata == {"zone": "Europe/Paris"}
    assert not value_of(local[::-1]).dtype.metadata


def test_nulls_come_last_in_either_order_and_are_no_extreme(value_of):
    assert_times(value_of(np.sort(local)), np.sort(NOON))
    assert value_of(np.argsort(day)).tolist() == [2, 3, 0, 1]
    assert value_of(ops.argsort(day, descending=True)).tolist() == [0, 3, 2, 1]
    assert_times(value_of(ops.topk(day, k=2).values), DAYS[[0, 3]])
    assert_times(value_of(ops.topk(day, k=2, largest=False).values), DAYS[[2, 3]])
    assert_times(value_of(np.stack([day.min(), day.max(), day[1:2].min()])), DAYS[[2, 0, 1]])
    assert value_of(np.stack([day.argmin(), day.argmax()])).tolist() == [2, 0]
    assert_times(value_of(ops.segment_min(day, [0, 0, 2, 0])), DAYS[[3, 1, 2]])
    assert_times(value_of(np.unique(day)), np.unique(DAYS))
    assert value_of(np.searchsorted(np.sort(local), "2025-03-02")).tolist() == 2


def test_moving_joins_units_and_pads_with_nat(value_of):
    assert_times(value_of(np.concatenate([day, local])), np.concatenate([DAYS, NOON]))
    assert_times(value_of(ops.unpack(day[[[0, 2], [3]]]).data), DAYS[[[0, 2], [3, 1]]])
    padded = ops.unpack(day[[[0, 2], [3]]], padding_value="2025-03-02").data
    assert_times(value_of(padded), DAYS[[[0, 2], [3, 0]]])


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        (day > 5, "never meets a number"),
        (day + 1, "never meets a number"),
        ((day - day) / 2, "never meets a number"),
        (day.isin([20_000]), "never meets a number"),
        (np.concatenate([day, [1]]), "never meets a number"),
        (day + day, "a duration is added to a time"),
        (day < timedelta(1), "but y, timedelta64[us] (), is a duration"),
        (added - local, "give a zone to both"),
        (added < "2025-03-01", "give a zone to both"),
        (day < "01/03/2025", "ambiguous"),
        (day == "2025-02-30", "is no time"),
        (day.sum(), "does not take there"),
        (np.exp(day - day), "divide by a duration"),
        (ops.gather([1, 2], day), "does not take there"),
        ((day - day) // timedelta(0), "divided by zero"),
        (np.datetime64("9999-12-31") - (local + np.timedelta64(1, "ns")), "beyond the range"),
        (local + np.timedelta64(2**63 - 1, "us"), "beyond the range"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_what_has_no_exact_meaning_is_refused(value_of, expression, words):
    with refused("invalid_input", words):
        value_of(expression)


@pytest.mark.parametrize(
    "given",
    [NOON[0], NOON[0] - DAYS[0], pd.Timedelta(1), [date(2025, 4, 1)], pd.Series(NOON[:1])],
    ids=lambda each: type(each).__name__,
)
def test_a_time_is_never_read_as_a_number_wherever_it_is_given(either, given):
    def later_than(limit):
        p = Pipeline()
        p.output(out=p.greater(p.input("x"), limit(p)))
        return p

    by_parameter = later_than(lambda p: p.param("since"))
    for call in (
        lambda: either.run(by_parameter, {"since": given}, x=[1]),
        lambda: either.run(by_parameter, {"since": 1}, x=given),
        lambda: either.run(later_than(lambda p: p.param("since", given)), x=[1]),
        lambda: either.run(later_than(lambda _: given), x=[1]),
        lambda: either.run({**by_parameter.to_dict(), "params": {"since": given}}, x=[1]),
        lambda: either.greater([1], given),
    ):
        with refused("invalid_input", "never meets a number"):
            call()
    with refused("invalid_attribute", "padding_value"):
        either.unpack([[1], []], padding_value=given)
