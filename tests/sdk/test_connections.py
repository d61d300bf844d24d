"""No call gets another's answer, and no connection is left behind."""

import asyncio
import multiprocessing
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest
import uvloop

from support.checks import assert_same, refused
from support.mock_servers import INFO, echo, reply, script, tunnel
from support.servers import eventually
from tensorwire import AsyncClient, Client, _requests
from tensorwire._transport.messages import Body

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
# Several pieces, and more than a socket's buffers hold.
MEDIUM = np.arange(1_500_001)
ROUTES = ["plain", "tls", "user in url", "proxy", "tunnel", "tls proxy"]


@pytest.fixture(params=ROUTES)
def route(request, serve, monkeypatch):
    """`route(answer)` gives a URL, and the mock server that answers for it."""

    def start(answer):
        server = serve(answer, tls=request.param in ("tls", "tunnel", "tls proxy"))
        if request.param == "tunnel":
            monkeypatch.setenv("https_proxy", serve(tunnel).url)
        elif "proxy" in request.param:
            monkeypatch.setenv("http_proxy", server.url)
            return serve(script()).url, server
        user = "me:secret@" * (request.param == "user in url")
        return server.url.replace("//", f"//{user}"), server

    return start


def test_every_route_carries_tensors_and_ends_its_connections(call, route):
    url, server = route(echo)
    assert_same(call(url, lambda tw: tw.sort(MEDIUM), retries=0), MEDIUM)
    eventually(lambda: not server.open)


def test_certificates_are_verified(call, serve, monkeypatch):
    misnamed, unknown = serve(echo, tls=True, name="other.test"), serve(echo, tls=True)
    with refused("connection_failed", "certificate is not valid for '127.0.0.1'"):
        call(misnamed.url)
    monkeypatch.delenv("SSL_CERT_FILE")
    with refused("connection_failed", "CERTIFICATE_VERIFY_FAILED"):
        call(unknown.url)
    assert (unknown.accepted, unknown.requests, misnamed.requests) == (1, [], [])


def test_a_user_in_the_url_is_sent_but_never_shown(any_call, serve):
    server = serve(script(reply(401)))
    with refused("unauthenticated", f"from {server.url}"):
        any_call(server.url.replace("//", "//me:p%40ss@"), api_key="k")
    assert server.requests[0].headers.get_all("authorization") == ["Basic bWU6cEBzcw=="]


def test_proxies_in_the_environment(call, serve, monkeypatch):
    proxy, server = serve(echo), serve(echo)
    monkeypatch.setenv("all_proxy", f"me:p%40ss@127.0.0.1:{proxy.port}")
    assert call(f"{server.url}/behind") == {"version": "v"}
    for exempt in ("127.0.0.1", f"a.test, 127.0.0.1:{server.port}", "a.test,*", "http://127.0.0.1"):
        monkeypatch.setenv("no_proxy", exempt)
        call(server.url)
    [seen] = proxy.requests
    assert seen.line == f"GET {server.url}/behind/v1/info"
    assert seen.headers["proxy-authorization"] == "Basic bWU6cEBzcw=="
    assert [each.headers["proxy-authorization"] for each in server.requests] == [None] * 4


def test_each_end_of_a_tunnel_sees_only_its_own_key(call, serve, monkeypatch):
    proxy, server = serve(tunnel), serve(echo, tls=True)
    monkeypatch.setenv("https_proxy", f"me:p%40ss@127.0.0.1:{proxy.port}")
    call(server.url, api_key="k")
    keys = ("authorization", "proxy-authorization")
    assert [proxy.requests[0].headers[key] for key in keys] == [None, "Basic bWU6cEBzcw=="]
    assert [server.requests[0].headers[key] for key in keys] == ["Bearer k", None]
    monkeypatch.setenv("https_proxy", serve(script(reply(407))).url)
    with refused("connection_failed", "proxy", "407"):
        call(server.url)


def test_a_callers_own_client():
    transport = httpx.MockTransport(lambda request: httpx.Response(200, json=dict(request.headers)))
    own = httpx.Client(transport=transport, headers={"x-team": "a"})
    with Client(http_client=own) as tw:
        assert tw.info()["x-team"] == "a"
    assert not own.is_closed


@pytest.mark.parametrize("tls", [False, True])
def test_a_connection_that_the_server_has_closed_is_not_reused(serve, tls):
    server = serve(script(*[INFO] * 4), tls)
    blocking, awaiting = Client(server.url, retries=0), AsyncClient(server.url, retries=0)
    for info in [blocking.info] * 2 + [lambda: asyncio.run(awaiting.info())] * 2:
        assert info() == {"version": "v"}
        eventually(lambda: not server.open)


def test_a_connection_is_reused_until_it_is_old(serve, tune_sdk):
    server = serve(echo, tls=True)
    with Client(server.url) as tw:
        assert (tw.info(), server.accepted) == (tw.info(), 1)
        tune_sdk(max_connection_seconds=0)
        tw.info()
        assert server.accepted == 2
    with pytest.raises(RuntimeError, match="closed"):
        tw.info()


@pytest.mark.parametrize("size", [0, 100_000])
def test_a_reply_that_nobody_asked_for_is_never_an_answer(serve, size):
    twice = INFO.replace(b"16", b"%d" % (16 + size)) + b" " * size + reply(200, b"{}")
    with Client(serve(lambda r: r.connection.sendall(twice) or True).url, retries=0) as tw:
        assert tw.info() == tw.info() == {"version": "v"}


def test_an_answer_that_comes_after_its_time_out_goes_to_nobody(route):
    given_up = threading.Event()
    url, server = route(lambda request: given_up.wait() and echo(request))
    with Client(url, timeout=0.1) as tw:
        with refused("timeout"):
            tw.sort([1])
        tw._endpoint.timeout = None
        threading.Timer(0.05, given_up.set).start()
        assert tw.sort([2]) == 2
    eventually(lambda: not server.open)


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run])
@pytest.mark.parametrize("tls", [False, True])
def test_calls_cancelled_at_any_point(serve, tls, run):
    server = serve(echo, tls)

    async def cancel_each_later():
        async with AsyncClient(server.url, retries=0) as tw:
            for iterations in (*range(8), 12, 20, 40):
                tasks = [asyncio.create_task(tw.sort(x)) for x in (MEDIUM, [-1])]
                for _ in range(iterations):
                    await asyncio.sleep(0)
                for task in tasks:
                    task.cancel()
                await asyncio.wait(tasks)
                assert await tw.sort([iterations]) == iterations
            return tasks

    held = run(cancel_each_later())
    eventually(lambda: not server.open, 10)
    assert all(task.done() for task in held)


def test_threads_and_event_loops_share_a_client(route):
    url, server = route(echo)
    blocking, awaiting = Client(url, retries=0), AsyncClient(url, retries=0)

    async def several(numbers):
        return await asyncio.gather(*(awaiting.sort([each]) for each in numbers))

    def ctx(start):
        numbers = range(start, start + 3)
        for run in (asyncio.run, uvloop.run):
            assert np.ravel(run(several(numbers))).tolist() == list(numbers)
            assert [blocking.sort([each]) for each in numbers] == list(numbers)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(ctx, [10, 20, 30]))
    blocking.close()
    asyncio.run(awaiting.aclose())
    eventually(lambda: not server.open, 10)


def in_a_forked_process(ctx):
    child = multiprocessing.get_context("fork").Process(target=ctx)
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_a_forked_process_has_its_own_connections(route):
    url, server = route(echo)
    blocking, awaiting = Client(url, retries=0), AsyncClient(url, retries=0)

    def ctx(run=asyncio.run):
        assert (blocking.sort([1]), run(awaiting.sort([2]))) == (1, 2)

    with asyncio.Runner() as runner:
        ctx(runner.run)
        in_a_forked_process(lambda: (ctx(), blocking.close()))
        ctx(runner.run)
    before, child, after = ([r.connection for r in server.requests[i : i + 2]] for i in (0, 2, 4))
    assert before == after
    assert not set(before) & set(child)


def test_a_callers_own_client_is_refused_after_a_fork(serve):
    url, own = serve(echo).url, httpx.Client()
    blocking, awaiting = (
        Client(url, http_client=own),
        AsyncClient(url, http_client=httpx.AsyncClient()),
    )

    def ctx():
        for info in (
            blocking.info,
            Client(url, http_client=own).info,
            lambda: asyncio.run(awaiting.info()),
        ):
            with refused("connection_failed", "http_client", "fork"):
                info()
        assert Client(url, http_client=httpx.Client()).info()

    assert blocking.info()
    in_a_forked_process(ctx)
    assert blocking.info()


def test_many_more_calls_at_once_than_the_server_would_queue(server):
    x = np.arange(20_000, dtype=np.float32)

    async def run():
        async with AsyncClient(server.url, retries=0) as tw:
            return await asyncio.gather(*(tw.argmax(x[: len(x) - n]) for n in range(1500)))

    assert asyncio.run(run()) == [len(x) - n - 1 for n in range(1500)]


def test_a_line_of_calls_times_out_only_behind_a_silent_server(serve, tune_sdk):
    tune_sdk(calls_at_once=1)

    async def run(server, timeout):
        async with AsyncClient(server.url, timeout=timeout) as tw:
            return await asyncio.gather(*(tw.info() for _ in range(12)), return_exceptions=True)

    slow, silent = serve(lambda r: time.sleep(0.05) or echo(r)), serve(script(*[None] * 12))
    assert asyncio.run(run(slow, 0.5)) == [{"version": "v"}] * 12
    assert {each.code for each in asyncio.run(run(silent, 0.05))} == {"timeout"}
    assert slow.accepted == 1 and silent.accepted <= 2


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run])
def test_a_loop_that_was_held_up_is_no_time_out(serve, run):
    async def hold_up():
        loop = asyncio.get_running_loop()

        def answer(request):
            loop.call_soon_threadsafe(time.sleep, 0.4)
            time.sleep(0.05)
            return echo(request)

        async with AsyncClient(serve(answer).url, timeout=0.3) as tw:
            return await tw.sort([1])

    assert run(hold_up()) == 1


def send(pieces, size, progress=None):
    request = _requests.Request("PUT", "/t", bytes, body=Body(pieces, size, True, progress))
    return lambda tw: tw._send(request)


def test_a_body_of_unknown_size_is_sent_in_chunks_and_again_on_a_retry(any_call, serve):
    parts, progress = [b"a", b"", bytes(range(256)) * 999, memoryview(b"bc")], []

    def busy_once(request):
        if [each.line for each in server.requests].count("PUT /t") == 1 and request.body():
            return request.connection.sendall(reply(503))
        return echo(request)

    server = serve(busy_once)
    assert any_call(server.url, send(lambda: iter(parts), None, progress.append)) == b"".join(parts)
    assert progress[-1] == sum(map(len, parts))


@pytest.mark.parametrize("size", [100_000, 150_000, 200_001])
def test_a_file_that_changes_is_never_taken_for_whole(any_call, serve, size):
    bodies = []
    server = serve(lambda request: bodies.append(request.body()))
    with refused("invalid_input", "changed while"):
        any_call(server.url, send(lambda: iter([bytes(100_000)] * 2), size))
    eventually(lambda: not server.open)
    assert all(len(body) < size for body in bodies)


def test_files_are_read_off_the_loop_and_their_errors_are_not_the_servers(serve):
    def pieces():
        assert threading.current_thread() is not threading.main_thread()
        yield bytes(100_000)
        raise PermissionError("the disk")

    server = serve(script(None, None))
    for own in (None, httpx.AsyncClient()):
        with pytest.raises(PermissionError, match="the disk"):
            asyncio.run(send(pieces, 200_000)(AsyncClient(server.url, http_client=own)))
    eventually(lambda: not server.open)


AS_ON_WINDOWS = """
import os, select, sys

for name in ("fork", "register_at_fork", "getuid", "pread", "readv", "writev", "sendfile"):
    delattr(os, name)
for name in [each for each in dir(select) if "poll" in each.lower()]:
    delattr(select, name)

import asyncio, socket

del socket.MSG_DONTWAIT, socket.MSG_NOSIGNAL
socket.socket.sendmsg = socket.socket.recvmsg_into = None
sys.modules.update(dict.fromkeys(["fcntl", "resource", "termios", "pwd", "uvloop"]))


class LikeAProactor(asyncio.SelectorEventLoop):
    add_reader = asyncio.AbstractEventLoop.add_reader
    add_writer = asyncio.AbstractEventLoop.add_writer


import numpy as np, tensorwire

x = np.arange(1_500_001)
with asyncio.Runner(loop_factory=LikeAProactor) as runner:
    for url in sys.argv[2:]:
        blocking, awaiting = tensorwire.Client(url), tensorwire.AsyncClient(url)
        for _ in range(2):
            assert (blocking.sort(x) == x).all() and (runner.run(awaiting.sort(x)) == x).all()
    try:
        runner.run(tensorwire.AsyncClient(sys.argv[1], timeout=0.3).info())
    except tensorwire.UnavailableError as failure:
        print(failure.code)
"""


def test_without_what_windows_lacks(serve):
    urls = [serve(script(None)).url, serve(echo).url, serve(echo, tls=True).url]
    done = subprocess.run(
        [sys.executable, "-c", AS_ON_WINDOWS, *urls], capture_output=True, text=True
    )
    assert done.stdout == "timeout\n", done.stderr
