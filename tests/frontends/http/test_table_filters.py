"""Writes by filter, as they are typed for curl."""

import json

import httpx
import pytest

from support.checks import assert_problem

TABLE = {"id": [1, 2, 3], "lang": ["c++", "c  ", "go"], "size": [1, 2, 3], "where": ["a", "b", "c"]}
NESTED = {"accept": "application/json; shape=nested"}


@pytest.fixture
def post(http, server):
    """Sends the target as it is. Gives the reply, and the table's rows after it."""

    def send(target, body=""):
        http.put("/v1/tables/typed?key=id", json=TABLE).raise_for_status()
        data = (body if isinstance(body, str) else json.dumps(body)).encode()
        head = f"POST /v1/tables/typed/{target}\nContent-Length: {len(data)}\nConnection: close"
        with server.connect(head, data) as connection:
            top, _, content = connection.makefile("rb").read().partition(b"\r\n\r\n")
        first, *lines = top.decode().split("\r\n")
        headers = [line.split(": ", 1) for line in lines]
        reply = httpx.Response(int(first.split()[1]), headers=headers, content=content)
        return reply, http.get("/v1/tables/typed/data", headers=NESTED).json()

    return send


@pytest.mark.parametrize(
    ("target", "body", "left"),
    [
        ("delete?where=size>1", "", [1]),
        ("delete?where=size+>+1+and+lang+==+'go'", "", [1, 2]),
        ('delete?where=lang=="c%2B%2B"', "", [2, 3]),
        ("delete?where=lang+%3D%3D+%22c++%22", "", [1, 3]),
        ('delete?where=size>n&params={"n":+2}', "", [1, 2]),
        ("delete?where=size>n", {"params": {"n": 2}}, [1, 2]),
        ("delete", {"where": "where == w", "params": {"w": "b"}}, [1, 3]),
        ("delete", {"id": [1], "where": ["b"]}, [2, 3]),
    ],
)
def test_deletes(post, target, body, left):
    reply, rows = post(target, body)
    assert (reply.json()["deleted"], sorted(rows["id"])) == (3 - len(left), left)


def test_updates_and_columns(post):
    values = {"size": {"expr": "size + n"}, "lang": "size + n"}
    rows = post("update?where=id==2", {"values": values, "params": {"n": 5}})[1]
    assert (rows["size"], rows["lang"]) == ([1, 7, 3], ["c++", "size + n", "go"])
    assert post("update?all_rows=true", {"values": {"size": None}})[1]["size"] == [None] * 3
    assert post("columns", [{"id": 2, "rating": 4}])[1]["rating"] == [None, 4, None]
    for names in (["size", "where"], {"columns": ["size", "where"]}):
        assert list(post("columns/delete", names)[1]) == ["id", "lang"]


@pytest.mark.parametrize(
    ("target", "body", "words"),
    [
        ("delete", "", "either"),
        ("delete", {}, "key"),
        ("delete?where=", "", "empty"),
        ("delete?where", "", "empty"),
        ("delete?wehre=size>1", "[1]", "wehre"),
        ("delete?where=size>1&where=size<3", "", "twice"),
        ("delete?where=size>1", {"where": "size < 3"}, "twice"),
        ("delete?where=size>1", "[1]", "no keys"),
        ("delete?where=size>1", {"id": [1]}, "not both"),
        ("delete?where=(size>1)&(size<3)", "", "%26"),
        ("delete?where=size>1&limit=1", "", "limit"),
        ('delete?where=lang!="c++"', "", "%2B"),
        ("delete?where=size+(1)>2", "", "%2B"),
        ('delete?where=lang!=x&params={"x":"c++"}', "", "%2B"),
        ("delete?where=lang%20!%3D%20%22c++%22", "", "%2B"),
        ('delete?params={"n":1}', "[1]", "JSON object"),
        ("delete", "where=size>1", "form"),
        ("delete", {"where": None}, "None"),
        ("delete", {"where": True}, "True"),
        ("delete", {"where": {"lang": "go"}}, "give an expression"),
        ("delete", {"id": [1], "where": "size > 1"}, "not both"),
        ("delete", {"id": [1], "params": {"n": 1}}, "not both"),
        ("delete", {"where": "size > 1", "dry_run": True}, "dry_run"),
        ("delete", {"Where": "size > 1"}, "key"),
        ("update?all_rows=true", {"size": 3}, "under values"),
        ("update?all_rows=false", {"values": {"size": 3}}, "either"),
        ("update?all_rows", {"values": {"size": 3}}, "true or false"),
        ("delete", {"where": "size > 1", "params": None}, "params"),
        ("update?all_rows=1", {"values": {"size": 3}}, "true or false"),
        ("update?all_rows=true", {"values": {"size": 3}, "wehre": "id == 1"}, "did you mean where"),
        ("update?all_rows=true", {"values": {"size": 3}, "where": None}, "not both"),
        ("update?where=id==1", "", "values"),
        ("update?where=id==1", {"values": {"size": {"dtype": "int64", "data": 1}}}, "expr"),
        ("columns/delete", '"size"', "JSON object"),
        ("columns/delete", ["id"], "key"),
        ("columns/delete?where=size>1", ["size"], "where"),
        ("data", TABLE, "not id"),
    ],
)
def test_a_doubtful_request_changes_nothing(post, target, body, words):
    reply, rows = post(target, body)
    assert_problem(reply, 422, reply.json().get("code"), words)
    assert rows == TABLE


def test_a_download_takes_a_filter_and_a_page(post, http):
    post("data")
    query = {"where": "size > n", "params": '{"n": 1}', "offset": 1, "limit": 5, "columns": "lang"}
    assert http.get("/v1/tables/typed/data", params=query, headers=NESTED).json() == {
        "lang": ["go"]
    }
