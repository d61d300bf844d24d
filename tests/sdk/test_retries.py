"""Which calls are sent again, and on which connection."""

import json
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pytest

from support.checks import refused
from support.mock_servers import INFO, echo, reply
from tensorwire import Client, TensorwireError
from tensorwire._transport import connections

TABLE = reply(200, b'{"name": "t", "columns": {}, "key": "id", "rows": 0}')
WRITES = {
    "put": lambda tw: tw.tables.put("t", {"id": [1]}),
    "conditional put": lambda tw: tw.tables.put("t", {"id": [1]}, overwrite=False),
    "upsert": lambda tw: tw.tables.upsert("t", {"id": [1]}),
    "delete_rows": lambda tw: tw.tables.delete_rows("t", [1]),
    "delete by filter": lambda tw: tw.tables.delete_rows("t", where="id > 1"),
    "update": lambda tw: tw.tables.update("t", {"n": {"expr": "n + 1"}}, all_rows=True),
    "add_columns": lambda tw: tw.tables.add_columns("t", {"id": [1], "n": [1]}),
    "drop_columns": lambda tw: tw.tables.drop_columns("t", ["n"]),
    "delete": lambda tw: tw.tables.delete("t"),
    "put pipeline": lambda tw: tw.pipelines.put("p", {}),
    "delete pipeline": lambda tw: tw.pipelines.delete("p"),
}
each_write = pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)


def problem(status, code):
    return reply(status, json.dumps({"code": code, "detail": "why"}).encode())


BUSY = problem(429, "overloaded")
FROM_PROXIES = [
    *(reply(status, b"upstream reset", "Retry-After: 0") for status in (429, 502, 503, 504)),
    problem(503, "unavailable"),
    b"",
]


def in_turn(*replies):
    """Reads each request whole, and keeps the connection unless the reply is empty."""
    remaining = iter(replies)

    def answer(request):
        request.body()
        request.connection.sendall(each := next(remaining))
        return bool(each)

    return answer


@each_write
def test_a_write_that_may_have_been_done_is_not_sent_again(call, serve, write):
    server = serve(in_turn(*FROM_PROXIES))
    for sent in range(1, len(FROM_PROXIES) + 1):
        with pytest.raises(TensorwireError, match="may have been done"):
            call(server.url, write)
        assert len(server.requests) == sent


@each_write
def test_a_write_is_sent_again_on_the_servers_own_refusals(call, serve, write):
    server = serve(in_turn(BUSY, problem(503, "not_ready"), TABLE))
    call(server.url, write)
    assert len(server.requests) == 3


def test_a_write_whose_body_was_cut_off_is_sent_again(any_call, serve):
    def hang_up_once(request):
        is_first = [each.line[:3] for each in server.requests].count("PUT") == 1
        if not (request.line.startswith("PUT") and is_first):
            return in_turn(TABLE)(request)
        return False

    server = serve(hang_up_once)
    assert any_call(server.url, lambda tw: tw.tables.put("t", np.zeros(1 << 22))).name == "t"


def test_other_calls_are_sent_again_whoever_refuses(any_call, serve):
    failures = in_turn(*FROM_PROXIES)
    server = serve(lambda r: (failures if len(server.requests) <= len(FROM_PROXIES) else echo)(r))
    assert any_call(server.url, lambda tw: tw._run_op("sum", {"x": [7]}, {}), retries=6)["x"] == 7
    with refused("internal", "502 Bad Gateway"):
        any_call(serve(in_turn(reply(502), reply(502))).url, retries=1)


def test_each_retry_connects_anew(any_call, serve):
    server = serve(in_turn(BUSY, BUSY, BUSY, INFO))
    assert any_call(server.url) == {"version": "v"}
    assert server.accepted == 4


def test_a_retry_passes_over_idle_connections(serve):
    together, replies = Barrier(3), in_turn(INFO, INFO, INFO, BUSY, INFO)

    def answer(request):
        if len(server.requests) <= 3:
            together.wait(30)
        return replies(request)

    server = serve(answer)
    with Client(server.url) as tw, ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: tw.info(), range(3)))
        assert (tw.info(), server.accepted) == ({"version": "v"}, 4)


def test_a_connection_that_is_never_idle_is_still_replaced(serve, monkeypatch):
    server, now = serve(echo), 0
    monkeypatch.setattr(connections, "monotonic", lambda: now)
    with Client(server.url) as tw:
        while now < 100:
            tw.info()
            now += 10
    assert server.accepted == 2
