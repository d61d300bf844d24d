"""What the clients make of each reply, including those that no tensorwire server would give."""

import gzip
import time

import httpx
import numpy as np
import pytest

from support.checks import refused
from support.mock_servers import CLOSE, INFO, at_once, echo, reply, script
from support.servers import eventually, free_port
from tensorwire import Client

CHUNKED = b"HTTP/1.1 200 X\r\nTransfer-Encoding: chunked\r\n\r\n"
CHUNKED += b'2\r\n{"\r\ne\r\nversion": "v"}\r\n0\r\n\r\n'
# Pages that are never written take no memory.
LARGE = np.zeros(1 << 28, np.uint8)


def claiming(length, status=200, body=b"{}"):
    return b"HTTP/1.1 %d X\r\nContent-Length: %d\r\n\r\n%s" % (status, length, body)


def test_retries(any_call, serve):
    busy = reply(429, b"", "Retry-After: 0", CLOSE)
    server = serve(script(busy, b"", INFO[:-3], reply(503, b"", CLOSE), INFO))
    assert any_call(f"{server.url}/behind/", api_key="k") == {"version": "v"}
    assert len(server.requests) == 5
    assert server.requests[-1].line == "GET /behind/v1/info"
    assert server.requests[-1].headers["authorization"] == "Bearer k"
    with refused("overloaded", "slow down"):
        any_call(serve(script(*[reply(429, b"slow down", CLOSE)] * 2)).url, retries=1)
    with refused("connection_failed", "127.0.0.1"):
        any_call(f"http://127.0.0.1:{free_port()}", retries=1)


@pytest.mark.parametrize(
    "answer",
    [
        CHUNKED,
        b"HTTP/1.1 100 Continue\r\n\r\n" + INFO,
        b'HTTP/1.0 200 X\r\n\r\n{"version": "v"}',
        reply(200, gzip.compress(b'{"version": "v"}'), "Content-Encoding: gzip"),
    ],
    ids=["chunked", "interim", "until closed", "gzip"],
)
def test_replies_as_a_proxy_may_frame_them(any_call, serve, answer):
    def byte_by_byte(request):
        for at in range(len(answer)):
            request.connection.sendall(answer[at : at + 1])
            time.sleep(0.0002)

    for server in (serve(script(answer)), serve(byte_by_byte)):
        assert any_call(server.url, retries=0) == {"version": "v"}


def test_what_is_not_retried(any_call, serve):
    silent = serve(script(None))
    with refused("timeout", "0.2 s"):
        any_call(silent.url, timeout=0.2)
    assert len(silent.requests) == 1
    with refused("limit_exceeded", "too large"):
        any_call(serve(script(reply(413, b"too large"))).url)
    with refused("internal", "not tensorwire's"):
        any_call(serve(script(reply(200, b"<html>"))).url)


PAGE = b"<html>\r\n<head><title>Bad</title></head><body><center><h1>No upstream</h1></center>"
ODD_REPLIES = {
    "redirect": (
        reply(308, b"", "Location: https://elsewhere.test/v1/info"),
        ["redirected", "https://elsewhere.test/v1/info", "308"],
    ),
    "page": (reply(501, PAGE), ["internal", "501 Not Implemented", "127.0.0.1", "Bad No upstream"]),
    "other json": (reply(403, b'["no"]'), ["forbidden", "403"]),
    "deep json": (reply(400, b"[" * 50_000), ["unreadable_body", "400"]),
    "long page": (claiming(1 << 50, 413, b"x" * 200_000), ["limit_exceeded", "413"]),
    "cut refusal": (claiming(99, 401, b"who"), ["unauthenticated", "401", "who"]),
    "long wait": (reply(503, b"", "Retry-After: 86400"), ["not_ready", "86,400 s"]),
    "huge length": (claiming(1 << 60), ["limit_exceeded", "Content-Length"]),
    "length past int64": (claiming(1 << 63), ["limit_exceeded", "Content-Length"]),
    "length past uint64": (claiming(1 << 70), ["connection_failed"]),
    "length too long": (claiming(99), ["connection_failed", "99"]),
    "length too short": (claiming(1), ["internal", "1 bytes", "not tensorwire's"]),
    "false gzip": (reply(200, b"{}", "Content-Encoding: gzip"), ["connection_failed"]),
    "endless head": (b"HTTP/1.1 200 X\r\n" + b"A: b\r\n" * 99_999, ["connection_failed"]),
    "not http": (b"SSH-2.0\r\n\r\n", ["connection_failed"]),
}


@pytest.mark.parametrize(("answer", "want"), ODD_REPLIES.values(), ids=ODD_REPLIES)
def test_an_odd_reply_gives_our_own_error(any_call, serve, answer, want):
    server = serve(script(answer))
    with refused(*want):
        any_call(server.url, retries=0 if want[0] == "connection_failed" else 4)
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    "asked", ["²", "-1", "1e999", "9" * 5000, "Sun, 06 Nov 1994 08:49:37 GMT"], ids=len
)
def test_an_odd_retry_after_is_ignored(call, serve, asked):
    server = serve(script(reply(429, b"", f"Retry-After: {asked}", CLOSE), INFO))
    assert call(server.url) == {"version": "v"}


def test_a_silence_within_a_reply_says_how_far_it_came(call, serve):
    with refused("timeout", "after 2 bytes", "Content-Length is 99"):
        call(serve(at_once(claiming(99))).url, timeout=0.1)


def test_the_end_of_a_refusal_is_not_awaited_for_long(call, serve, tune_sdk):
    tune_sdk(refusal_seconds=0.05)
    with refused("forbidden", "403"):
        call(serve(at_once(claiming(99, 403))).url, timeout=None)


def test_a_short_reply_shows_no_stray_memory():
    answer = httpx.Response(200, headers={"content-length": "9999"}, content=b'{"a": 1}')
    own = httpx.Client(transport=httpx.MockTransport(lambda _: answer))
    assert Client(http_client=own).info() == {"a": 1}


@pytest.mark.parametrize("tls", [False, True])
@pytest.mark.parametrize(("status", "code"), [(403, "forbidden"), (307, "redirected")])
def test_a_refused_body_is_not_sent_in_full(call, serve, tls, status, code):
    server = serve(at_once(reply(status, b"", "Location: /elsewhere")), tls)
    with refused(code):
        call(server.url, lambda tw: tw.sort(LARGE))
    eventually(lambda: not server.open)
    assert server.requests[0].body_bytes < LARGE.nbytes / 4


@pytest.mark.parametrize("tls", [False, True])
def test_a_proxy_that_refuses_and_hangs_up(call, serve, tls):
    with refused("limit_exceeded", "413", "too large"):
        call(serve(script(reply(413, b"too large", CLOSE)), tls).url, lambda tw: tw.sort(LARGE))


def test_a_proxy_that_only_hangs_up(any_call, serve):
    server = serve(lambda request: request.line.startswith("GET") and echo(request))
    with refused("connection_failed", "before the whole request was sent"):
        any_call(server.url, lambda tw: tw.sort(LARGE), retries=0)


def test_a_wrong_key_is_found_before_a_large_body_on_every_transport(any_call, serve):
    server = serve(at_once(reply(401, b"", CLOSE)))
    with refused("unauthenticated"):
        any_call(server.url, lambda tw: tw.tables.put("t", LARGE))
    eventually(lambda: not server.open)
    assert sum(request.body_bytes for request in server.requests) < LARGE.nbytes / 4
