"""Bytes that are not UTF-8 are refused wherever a request's bytes become text."""

import pytest

from support.checks import assert_problem

PLAN = '{"steps":[{"id":"s","op":"sum","inputs":{"x":"x"}}],"outputs":{"out":"s"}}'


@pytest.mark.parametrize(
    "line",
    [
        'POST /v1/ops/equal?x="%E9"&y="%E8"',
        'POST /v1/ops/equal?x="%C3"&y="%ED%A0%80"',
        "POST /v1/ops/sum?%E9=1",
        f"POST /v1/run?plan={PLAN}&x=%FF",
        f"POST /v1/explain?plan={PLAN}&x=%FF",
        "PUT /v1/tables/latin?key=%E9",
        "GET /v1/tables/latin/data?columns=%E9",
    ],
)
def test_a_query(http, line):
    assert_problem(http.request(*line.split()), 400, "unreadable_body", "query is not UTF-8")


def test_a_query_of_utf8_is_read_as_it_is(http):
    reply = http.post('/v1/ops/equal?x=["%C3%A9","%EF%BF%BD"]&y="%EF%BF%BD"')
    assert reply.json()["out"]["data"] == [False, True]


@pytest.mark.parametrize("line", ["POST /v1/ops/sum", "PUT /v1/tables/latin"])
def test_a_parts_name(http, line):
    body = b'--b\r\nContent-Disposition: form-data; name="caf\xe9"\r\n\r\n[1]\r\n--b--\r\n'
    headers = {"content-type": "multipart/form-data; boundary=b"}
    reply = http.request(*line.split(), content=body, headers=headers)
    assert_problem(reply, 400, "unreadable_body", "part's name is not UTF-8", r"caf\xe9")
