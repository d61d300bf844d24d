"""Peers that are idle, slow or never read, and servers with few descriptors and little memory."""

import asyncio
import json
import re
import resource
import select
import socket
import ssl
import time
from contextlib import ExitStack, suppress
from http.client import HTTPResponse

import httpx
import pytest
import trustme

from support.servers import Server, eventually, memory_of
from tensorwire import Client
from tensorwire_service.frontends.server.loop import Loop

MIB = 1 << 20
HEALTH = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n"
SUM = b"POST /v1/ops/sum HTTP/1.1\r\nHost: localhost\r\n"
CHUNKED = SUM + b"Transfer-Encoding: chunked\r\n\r\n3\r\n[1]\r\n0\r\n"


def large_reply(nbytes):
    """A small request for a little over that many bytes."""
    line = b"POST /v1/ops/unpack?length=%d HTTP/1.1\r\nHost: localhost\r\n" % (nbytes // 8)
    return line + b"Accept: application/x-npz\r\nContent-Length: 5\r\n\r\n[[1]]"


class Limited(Server):
    def __init__(self, folder, is_tls, *flags):
        self.tls = ssl.create_default_context() if is_tls else None
        if is_tls:
            (authority := trustme.CA()).configure_trust(self.tls)
            pem = authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem
            pem.write_to_path(folder / "pem")
            flags += ("--ssl-certfile", folder / "pem")
        super().__init__(
            folder,
            *("--max-memory-bytes", "128MiB", *flags),
            verify=self.tls,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256)),
        )

    def send(self, data):
        """A new connection. With None it sends nothing, not even a TLS handshake."""
        connection = socket.create_connection(("127.0.0.1", self.port), timeout=60)
        if data is not None:
            if self.tls:
                connection = self.tls.wrap_socket(connection, server_hostname="127.0.0.1")
            connection.sendall(data)
        return connection

    def gauge(self, name):
        with self.send(HEALTH.replace(b"healthz", b"metrics") + b"\r\n") as connection:
            text = reply_on(connection)[1].decode()
        return float(re.search(rf"^tensorwire_{name} (.*)", text, re.MULTILINE)[1])

    def private_bytes(self):
        return memory_of(self.process.pid, "RssAnon")


def reply_on(connection):
    reply = HTTPResponse(connection)
    reply.begin()
    return reply.status, reply.read()


def has_ended(connection):
    """This reads nothing, so a reader stays stalled."""
    (poll := select.poll()).register(connection, select.POLLRDHUP)
    return bool(poll.poll(0))


@pytest.fixture(scope="module", params=["plain", "tls"])
def patient(request, tmp_path_factory):
    """No peer is ever late for it."""
    folder = tmp_path_factory.mktemp("patient")
    with Limited(folder, request.param == "tls", "--upload-timeout", "3600") as server:
        yield server
        eventually(lambda: server.gauge("requests_in_flight") == server.gauge("memory_bytes") == 0)
        with ExitStack() as stack:  # Stalled peers do not hold up its end.
            for data in (None, HEALTH, large_reply(20 * MIB), SUM + b"Content-Length: 9\r\n\r\n"):
                stack.enter_context(server.send(data))
            eventually(lambda: server.gauge("requests_in_flight") == 2)
            server.process.terminate()
            server.process.wait(25)
    assert not [each for each in server.records() if each["level"] == "error"]


@pytest.fixture(scope="module")
def impatient(tmp_path_factory):
    with Limited(tmp_path_factory.mktemp("impatient"), False, "--upload-timeout", "1") as server:
        yield server


@pytest.mark.parametrize(
    "start",
    [
        None,
        HEALTH,
        HEALTH + b"\r\n",
        SUM + b"Content-Length: 9\r\n\r\n[",
        b"PUT /v1/tables/t HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n[",
        b"POST /nowhere HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n[",
    ],
    ids=["silent", "half a head", "kept alive", "half a body", "half a table", "refused"],
)
def test_waiting_connections_make_way_for_new_ones(patient, start):
    with ExitStack() as stack:
        waiting = [stack.enter_context(patient.send(start)) for _ in range(130)]
        with patient.send(SUM + b"Content-Length: 3\r\n\r\n[1]") as connection:
            assert reply_on(connection)[0] == 200
        assert has_ended(waiting[0])


def test_the_sdk_writes_after_its_idle_connection_has_made_way(impatient):
    with Client(impatient.url, retries=0) as tw, ExitStack() as stack:
        tw.tables.put("keyed", {"id": [1]}, key="id")
        waiting = [stack.enter_context(impatient.send(HEALTH + b"\r\n")) for _ in range(200)]
        eventually(lambda: has_ended(waiting[0]))
        assert tw.tables.upsert("keyed", {"id": [2]}).rows == 2


@pytest.mark.parametrize(
    ("start", "filler"),
    [
        (b"GET /healthz?", b"a"),
        (HEALTH + b"Cookie: ", b"a"),
        (HEALTH, b"a:\r\n"),
        (CHUNKED + b"Trailer: ", b"a"),
        (CHUNKED, b"a:\r\n"),
    ],
    ids=["URL", "header", "headers", "trailer", "trailers"],
)
def test_a_long_head_gets_431_and_is_not_kept(patient, start, filler):
    before = patient.private_bytes()
    with patient.send(start + filler * (24 * MIB // len(filler))) as connection:
        status, body = reply_on(connection)
        assert (status, json.loads(body)["code"]) == (431, "limit_exceeded")
        assert patient.private_bytes() - before < 8 * MIB


def test_the_sdks_longest_query_fits(patient):
    request = SUM.replace(b"sum", b"sum?x=[%s1]" % (b"0," * 29_990)) + b"\r\n"
    with patient.send(request) as connection:
        for _ in range(2):
            assert json.loads(reply_on(connection)[1])["out"]["data"] == [1]
            connection.sendall(request)


def test_a_trailer_is_no_header(patient):
    with patient.send(CHUNKED + b"Accept: text/html\r\n\r\n") as connection:
        assert reply_on(connection)[0] == 200


def test_requests_sent_end_to_end_are_all_answered_in_order(patient):
    bodies = [b"[%d]" % number + b" " * (number % 50) ** 2 for number in range(300)]
    requests = [SUM + b"Content-Length: %d\r\n\r\n%s" % (len(body), body) for body in bodies]
    with patient.send(b"".join(requests) + HEALTH + b"Connection: close\r\n\r\n") as connection:
        replies = connection.makefile("rb").read()
    assert [int(each) for each in re.findall(rb'"data":\[(\d+)\]', replies)] == [*range(300)]


def test_requests_behind_a_stalled_reply_are_not_parsed(patient):
    with patient.send(large_reply(20 * MIB)) as connection:
        assert connection.recv(12) == b"HTTP/1.1 200"
        before = patient.private_bytes()
        connection.settimeout(0.3)
        with suppress(TimeoutError):
            connection.sendall(b"GET / HTTP/1.1\r\n\r\n" * 500_000)
        assert patient.private_bytes() - before < 8 * MIB


def test_stalled_peers_share_a_bounded_amount_of_unreserved_memory(patient):
    with ExitStack() as stack:
        requests = large_reply(400_000) * 30
        stalled = [stack.enter_context(patient.send(requests)) for _ in range(30)]
        eventually(lambda: sum(map(has_ended, stalled)) >= 10)


def test_late_peers_are_dropped(impatient):
    refused = b"POST /nowhere HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99999\r\n\r\n"
    with ExitStack() as stack:
        silent = stack.enter_context(impatient.send(None))
        kept = stack.enter_context(impatient.send(HEALTH + b"\r\n"))
        assert reply_on(kept)[0] == 200
        dripping = [stack.enter_context(impatient.send(each)) for each in (HEALTH, refused)]

        def drip():
            for connection in dripping:
                with suppress(OSError):
                    connection.sendall(b"a")
            return all(map(has_ended, [silent, *dripping]))

        eventually(drip, 20)
        kept.sendall(HEALTH + b"\r\n")
        assert reply_on(kept)[0] == 200


def test_a_stalled_reader_is_aborted_and_its_memory_counts_until_then(impatient):
    before = impatient.private_bytes()
    held = impatient.gauge("memory_bytes")  # Another test may have left a table's changes.
    with ExitStack() as stack:
        for _ in range(2):
            stalled = stack.enter_context(impatient.send(large_reply(50 * MIB)))
            assert stalled.recv(12) == b"HTTP/1.1 200"
            assert impatient.gauge("memory_bytes") >= 50 * MIB or has_ended(stalled)
            eventually(lambda: impatient.gauge("memory_bytes") <= held < MIB)
            eventually(lambda stalled=stalled: has_ended(stalled), 10)
        eventually(lambda: impatient.private_bytes() - before < 32 * MIB, 20)
    assert 'code="upload_stalled",op="unpack"} 2' in httpx.get(f"{impatient.url}/metrics").text


def test_a_slow_reader_gets_its_whole_reply(impatient):
    with impatient.send(large_reply(8 * MIB)) as connection:
        (reply := HTTPResponse(connection)).begin()
        for _ in range(40):  # For twice the time-out, and less than a MiB in each.
            reply.read(32 << 10)
            time.sleep(0.05)
        assert len(reply.read()) > 8 * MIB - 40 * (32 << 10)


def test_a_body_reserves_the_huge_page_that_it_has_begun(patient):
    start = SUM + b"Content-Length: 50000000\r\n\r\n"
    before = patient.private_bytes()
    with ExitStack() as stack:
        for size in [1] * 20 + [100_000] * 20:
            stack.enter_context(patient.send(start + bytes(size)))
        eventually(lambda: patient.gauge("requests_in_flight") == 40)
        assert patient.private_bytes() - before < patient.gauge("memory_bytes") + 12 * MIB


def test_a_tables_body_counts_until_it_is_on_the_disk(patient):
    start = b"PUT /v1/tables/t HTTP/1.1\r\nHost: localhost\r\nContent-Length: 50000000\r\n\r\n"
    with patient.send(start + bytes(3_000_000)):
        eventually(lambda: patient.gauge("memory_bytes") == 3_000_000)


def test_a_slow_loop_accepts_a_crowd_in_few_iterations():
    accepted = []

    class Peer(asyncio.Protocol):
        def accepted(self, transport):
            accepted.append(transport)

    async def count_iterations():
        loop, iterations = asyncio.get_running_loop(), 0
        server = await loop.create_server(Peer, host="127.0.0.1", port=0, ssl=None, backlog=200)
        with ExitStack() as stack:
            for _ in range(100):
                stack.enter_context(socket.create_connection(server.sockets[0].getsockname()))
            while len(accepted) < 100:
                time.sleep(0.02)
                await asyncio.sleep(0)
                iterations += 1
        server.close()
        for transport in accepted:
            transport.abort()
        return iterations

    with asyncio.Runner(loop_factory=Loop) as runner:
        assert runner.run(count_iterations()) < 30
