"""Callers other than the SDK: other HTTP stacks, proxies and browser pages."""

import asyncio
import io
import json
import platform
import re
import socket
import time
from http.client import HTTPResponse

import httpx
import numpy as np
import pytest

from support.checks import assert_problem
from support.servers import Server
from tensorwire_service.frontends.cli import main
from tensorwire_service.frontends.http import declared
from tensorwire_service.frontends.server.app import create_app
from tensorwire_service.runtime.settings import Settings

OFFER = (
    b"POST /v1/ops/sum HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade, HTTP2-Settings\r\n"
    b"Upgrade: h2c\r\nHTTP2-Settings: AAEAAEAAAAIAAAAB\r\n"
)
SIZED = OFFER + b"Content-Length: 9\r\n\r\n[1, 2, 3]"
CHUNKED = OFFER + b"Transfer-Encoding: chunked\r\n\r\n4\r\n[1, \r\n5\r\n2, 3]\r\n0\r\n\r\n"


def reply_on(connection):
    reply = HTTPResponse(connection)
    reply.begin()
    return reply.status, reply.read()


@pytest.mark.parametrize("request_bytes", [SIZED, CHUNKED], ids=["sized", "chunked"])
def test_an_offer_to_upgrade_is_ignored_wherever_the_packets_are_cut(server, request_bytes):
    with socket.create_connection(("127.0.0.1", server.port), timeout=60) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for cut in range(0, len(request_bytes), 3):
            connection.sendall(request_bytes[:cut])
            time.sleep(0.002)
            connection.sendall(request_bytes[cut:])
            status, body = reply_on(connection)
            assert (status, json.loads(body)["out"]["data"]) == (200, [6])


def test_an_offer_with_a_cut_body_is_not_taken_for_a_whole_one(server, http):
    request = SIZED.replace(b"POST /v1/ops/sum", b"PUT /v1/tables/cut").replace(b": 9", b": 99")
    with socket.create_connection(("127.0.0.1", server.port), timeout=60) as connection:
        connection.sendall(request)
        connection.shutdown(socket.SHUT_WR)
        assert connection.recv(100) == b""
    assert_problem(http.get("/v1/tables/cut"), 404, "not_found")


def large_sum(count, offer=False):
    """A request for the sum of 0 to count - 1."""
    np.save(body := io.BytesIO(), np.arange(count))
    head = OFFER if offer else b"POST /v1/ops/sum HTTP/1.1\r\nHost: localhost\r\n"
    head += b"Accept: application/json\r\nContent-Length: %d\r\n\r\n" % body.tell()
    return head + body.getvalue()


def test_large_bodies_sent_end_to_end_are_told_apart(server):
    counts = [700_001, 3, 9000, 400_000, 400_003, 0, 131_056]
    requests = b"".join(large_sum(count, offer=count % 2) for count in counts)
    requests += b"GET /healthz HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n"
    with socket.create_connection(("127.0.0.1", server.port), timeout=60) as connection:
        connection.sendall(requests)
        replies = connection.makefile("rb").read()
    sums = [int(each) for each in re.findall(rb'"data":\[(\d+)\]', replies)]
    assert sums == [sum(range(count)) for count in counts]
    assert replies.count(b"HTTP/1.1 200") == len(counts) + 1


@pytest.mark.parametrize("missing", [1, 2, 1 << 20])
def test_a_large_body_is_waited_for_to_its_last_byte(server, missing):
    request = large_sum(500_000)
    with socket.create_connection(("127.0.0.1", server.port), timeout=60) as connection:
        connection.sendall(request[:-missing])
        time.sleep(0.1)
        connection.sendall(request[-missing:])
        assert json.loads(reply_on(connection)[1])["out"]["data"] == [sum(range(500_000))]
        connection.sendall(request[:-missing])
        connection.shutdown(socket.SHUT_WR)
        assert connection.recv(100) == b""


def test_connect_is_refused(server):
    with server.connect("CONNECT test:1\nAccept: */*") as connection:
        assert reply_on(connection)[0] == 400


@pytest.mark.parametrize("path", ["/healthz", "/readyz", "/v2/health/live", "/v2/health/ready"])
def test_health_answers_head(http, path):
    reply = http.head(path)
    assert (reply.status_code, reply.content) == (200, b"")


@pytest.mark.parametrize(
    "origin", ["http://evil.example:8000", "null", "http://localhost.example", "http://["]
)
def test_a_keyless_server_turns_away_pages_from_elsewhere(http, origin):
    headers = {"origin": origin, "host": origin.removeprefix("http://")}  # As after rebinding.
    for method, path in [("PUT", "tables/page"), ("DELETE", "tables/page"), ("POST", "ops/sum")]:
        reply = http.request(method, f"/v1/{path}", json=[1], headers=headers)
        assert_problem(reply, 403, "forbidden", "allowed_origins")


@pytest.mark.parametrize("origin", ["http://localhost:3000", "http://127.0.0.1", "http://[::1]:1"])
def test_a_page_on_loopback_may_call(http, origin):
    assert http.post("/v1/ops/sum", json=[1], headers={"origin": origin}).is_success


def test_behind_a_proxy_and_from_an_allowed_page(tmp_path):
    page = "https://app.example"
    flags = ["--root-path", "tw/", "--allowed-origins", page, "--allowed-hosts", "api.example"]
    with (
        Server(tmp_path, *flags, env={"TENSORWIRE_ADMIN_KEYS": "k"}, wait_for="/healthz") as server,
        httpx.Client(base_url=server.url, headers={"origin": page}, timeout=120) as http,
    ):
        assert "'/tw/openapi.json'" in http.get("/docs").text
        assert http.get("/openapi.json").json()["servers"] == [{"url": "/tw"}]
        asking = {"access-control-request-method": "PUT"}
        asking["access-control-request-headers"] = "authorization"
        assert http.options("/v1/tables/t", headers=asking).is_success
        refusal = http.put("/v1/tables/t", json=[1])
        assert_problem(refusal, 401, "unauthenticated")
        assert refusal.headers["access-control-allow-origin"] == page
        http.headers["authorization"] = "Bearer k"
        stored = http.put("/v1/tables/t", json=[1], headers={"host": "API.example:443"})
        assert stored.is_success
        assert "ETag" in stored.headers["access-control-expose-headers"]
        other = http.get("/v1/tables/t", headers={"origin": "https://other.example"})
        assert other.is_success
        assert "access-control-allow-origin" not in other.headers
        stranger = {"host": "evil.example"}
        assert_problem(
            http.get("/v1/tables/t", headers=stranger), 403, "forbidden", "allowed_hosts"
        )
        assert http.get("/healthz", headers=stranger).is_success


@pytest.mark.parametrize("path", ["/healthz", "/v1/tables/absent"])
def test_middleware_that_a_host_such_as_ray_adds_sees_every_request(tmp_path, path):
    def noting(app):
        async def call(scope, receive, send):
            seen.append(scope["path"])
            await app(scope, receive, send)

        return call

    app, seen = create_app(Settings(data_dir=tmp_path)), []
    app.add_middleware(noting)
    http = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://127.0.0.1")
    asyncio.run(http.get(path))
    assert seen == [path]


def test_an_origin_with_a_path_is_refused_at_start():
    with pytest.raises(ValueError, match="no origin"):
        Settings(allowed_origins="https://app.example/page")


def test_serve_on_windows_says_where_it_runs(monkeypatch, capsys):
    monkeypatch.setattr(platform, "system", lambda: "Windows")
    assert main(["serve"]) == 1
    assert "Linux" in capsys.readouterr().err


def test_every_route_is_declared(tmp_path):
    routes = create_app(Settings(data_dir=tmp_path)).routes
    served = {(method, route.path) for route in routes for method in route.methods - {"HEAD"}}
    ops = {pair for pair in served if pair[1].startswith("/v1/ops/")}
    known = {(each.method, each.path) for each in declared.ROUTES if each != declared.RUN_OP}
    assert served - ops == known
