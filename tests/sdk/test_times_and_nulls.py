"""Times, durations and nulls are refused by name, and never read as something else."""

from datetime import UTC, date, datetime, time, timedelta

import numpy as np
import pandas as pd
import pytest

from support.checks import assert_problem, assert_same, refused
from tensorwire import Pipeline, Ragged

STAMP, SPAN = np.datetime64("2025-04-01", "ns"), np.timedelta64(5, "ns")
SCALARS = [STAMP, SPAN, np.datetime64("NaT", "ns"), np.datetime64("2025"), np.timedelta64(1, "M")]
SCALARS += [datetime.now(UTC), date(2025, 4, 1), time(1), timedelta(1)]
SCALARS += [pd.Timestamp(0), pd.Timedelta(1), pd.NaT]
LISTS = [[STAMP], [1, SPAN], [[date(2025, 4, 1)]], (pd.Timestamp(0),), np.array([SPAN, 1], object)]
LISTS += [np.array([STAMP]), np.array(SPAN), pd.Series([STAMP]), pd.to_timedelta([1])]


def later_than(limit):
    p = Pipeline()
    p.output(out=p.greater(p.input("x"), limit(p)))
    return p


@pytest.mark.parametrize("given", SCALARS + LISTS, ids=lambda each: type(each).__name__)
def test_a_time_is_refused_wherever_it_is_given(either, given):
    by_parameter = later_than(lambda p: p.param("since"))
    for call in (
        lambda: either.run(by_parameter, {"since": given}, x=[1]),
        lambda: either.run(by_parameter, {"since": 1}, x=given),
        lambda: either.run(later_than(lambda p: p.param("since", given)), x=[1]),
        lambda: either.run(later_than(lambda _: given), x=[1]),
        lambda: either.run({**by_parameter.to_dict(), "params": {"since": given}}, x=[1]),
        lambda: either.greater([1], given),
        lambda: either.unpack([[1], []], padding_value=given),
        lambda: Ragged.from_rows([given], "int64"),
    ):
        with pytest.raises(ValueError, match=r"a time or a duration.*convert it to a number"):
            call()


@pytest.mark.parametrize(
    "given", [["a", None], [["7"], [None, "8"]], np.array([["a", None]], object)], ids=str
)
def test_a_null_among_text_is_refused(either, given):
    with refused("invalid_input", "entry 1 is null, which text cannot hold", "fill"):
        either.equal(given, "")


@pytest.mark.parametrize("count", [1, 100_000])
def test_a_null_in_json_is_nan_among_floats_and_refused_elsewhere(http, count):
    def last_of(x):
        return http.post("/v1/ops/gather?indices=-1", json={"x": x})

    for x in ([0.5] * count + [None], {"dtype": "float32", "data": [None] * count}):
        assert last_of(x).json()["out"]["data"] == ["NaN"]
    for entry, words in (("a", "text cannot"), ("7", "text cannot"), (7, "only floats")):
        reply = last_of([entry] * count + [None])
        assert_problem(reply, 422, "invalid_input", f"entry {count} is null, which {words}")
        assert "NaN" not in reply.text


@pytest.mark.parametrize("given", [[[1.0, 2.0], None], [None, [1.0, 2.0]]], ids=str)
def test_a_null_among_vectors_is_refused(either, given):
    with refused("invalid_input", "a null stands where a list belongs"):
        either.sum(given)


def test_none_among_floats_is_nan(either):
    assert_same(either.negative([None, 1, 0.5]), -np.array([np.nan, 1, 0.5]))
