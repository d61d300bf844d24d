import gzip
import json
import select
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import numpy as np
import pytest

from support.checks import arrow_bytes, assert_problem, npy_bytes, npz_bytes
from support.servers import Server, eventually
from tensorwire import Pipeline

LIMITS = {
    "max_body_bytes": 4_000_000,
    "max_json_bytes": 100_000,
    "max_text_bytes": 1000,
    "max_table_bytes": 5_000_000,
    "max_request_bytes": 12_000_000,
    "max_memory_bytes": 16_000_000,
    "max_steps": 3,
    "max_outputs": 5,
    "max_queue": 1,
    "queue_timeout": 20,
    "upload_timeout": 3,
    "min_upload_rate": 1000,
    "compute_timeout": 50,
}


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    env = {f"TENSORWIRE_{name.upper()}": str(value) for name, value in LIMITS.items()}
    with Server(tmp_path_factory.mktemp("strict"), env=env) as server:
        yield server


@pytest.fixture
def http(strict):
    with httpx.Client(base_url=strict.url, timeout=60) as client:
        yield client
        eventually(
            lambda: gauge(client, "memory_bytes") == gauge(client, "requests_in_flight") == 0
        )


def gauge(http, name):
    lines = http.get("/metrics").text.splitlines()
    return float(next(line for line in lines if line.startswith(f"tensorwire_{name} ")).split()[1])


def zeros(megabytes):
    return np.zeros(int(megabytes * 1e6), np.int8)


def test_info_shows_the_limits(http):
    assert http.get("/v1/info").json()["limits"] == LIMITS


STEPS = [{"id": f"s{i}", "op": "sum", "inputs": {"x": 1}} for i in range(4)]


@pytest.mark.parametrize(
    ("target", "body", "limit"),
    [
        ("ops/sort", lambda: npy_bytes(zeros(5)), "max_body_bytes"),
        ("ops/sort", lambda: iter([npy_bytes(zeros(5))]), "max_body_bytes"),
        ("ops/sort", lambda: json.dumps([0] * 50_000), "max_json_bytes"),
        ("ops/unpack?length=60000", lambda: b"[[1]]", "max_json_bytes"),
        ("ops/unpack?length=1000000000000", lambda: b"[[1]]", "max_request_bytes"),
        ("ops/argsort", lambda: npy_bytes(zeros(2)), "max_request_bytes"),
        ("ops/sum", lambda: npz_bytes(np.savez_compressed, x=zeros(20)), "max_request_bytes"),
        ("ops/sum", lambda: arrow_bytes({"x": zeros(20)}, compression="zstd"), "max_request_bytes"),
        ("ops/sum?axis=0", lambda: npy_bytes(np.empty((0, 2**40))), "max_request_bytes"),
        ("ops/lengths", lambda: npy_bytes(np.empty((10**7, 0))), "max_request_bytes"),
        ("ops/reshape?shape=[0,1000000000000]", lambda: b"[]", "max_request_bytes"),
        ("ops/unstack", lambda: b"[1, 2, 3, 4, 5, 6]", "max_outputs"),
        (
            "run",
            lambda: json.dumps({"plan": {"steps": STEPS, "outputs": {"a": "s0"}}}),
            "max_steps",
        ),
    ],
)
def test_a_refusal_names_its_limit(http, target, body, limit):
    assert_problem(http.post(f"/v1/{target}", content=body()), 413, "limit_exceeded", limit)


def test_a_compressed_body_counts_at_its_inflated_size(http):
    body, headers = gzip.compress(npy_bytes(zeros(5))), {"content-encoding": "gzip"}
    reply = http.post("/v1/ops/sum", content=body, headers=headers)
    assert_problem(reply, 413, "limit_exceeded", "max_body_bytes")


def test_a_table_has_its_own_limit_and_is_then_free(http):
    for body in (npy_bytes(zeros(6)), arrow_bytes({"x": zeros(6)}, compression="zstd")):
        assert_problem(
            http.put("/v1/tables/t", content=body), 413, "limit_exceeded", "max_table_bytes"
        )
    for name in "abc":
        assert http.put(f"/v1/tables/{name}", content=npy_bytes(zeros(4.5))).is_success
    steps = [{"id": name, "op": "max", "inputs": {"x": f"@{name}"}} for name in "abc"]
    assert http.post("/v1/run", json={"plan": {"steps": steps, "outputs": {"a": "a"}}}).is_success


def test_a_claimed_size_is_refused_without_waiting_for_the_body(strict):
    with strict.connect(f"POST /v1/ops/sort\nContent-Length: {10**15}") as connection:
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


@pytest.mark.parametrize("start", ["POST /v1/ops/sort", "PUT /v1/tables/stalled"])
def test_a_stalled_upload(strict, http, start):
    with strict.connect(f"{start}\nContent-Length: 1000000", b"[1,") as connection:
        assert b"upload_stalled" in connection.makefile("rb").read()


def test_overload_waits_in_a_bounded_queue_and_then_gets_429(strict, http):
    body = npy_bytes(zeros(3.9))
    head = "POST /v1/ops/sum\nContent-Length: 4000000"
    holders = [strict.connect(head, bytes(3_999_999)) for _ in range(3)]
    eventually(lambda: gauge(http, "memory_bytes") == 3 * 3_999_999)
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(http.post, "/v1/ops/sum", content=body)
        eventually(lambda: gauge(http, "queue_depth") == 1)
        refusal = http.post("/v1/ops/sum", content=body)
        assert_problem(refusal, 429, "overloaded", "max_queue")
        assert refusal.headers["retry-after"] == "1"
        assert http.get("/readyz").is_success
        assert http.post("/v1/ops/sum", json=[1]).is_success
        for holder in holders:
            holder.close()
        assert waiting.result().is_success


def test_bodies_that_are_only_declared_hold_no_memory(strict, http):
    idle = [strict.connect("POST /v1/ops/sum\nContent-Length: 4000000", b" ") for _ in range(6)]
    eventually(lambda: gauge(http, "requests_in_flight") == 6)
    assert gauge(http, "memory_bytes") == 0
    assert http.post("/v1/ops/sum", content=npy_bytes(zeros(3.9))).is_success
    for connection in idle:
        connection.close()


@pytest.mark.parametrize("framing", ["Content-Length: 4000000", "Transfer-Encoding: chunked"])
def test_a_body_that_trickles_is_ended_however_fast_it_began(strict, framing):
    start = b"%x\r\n" % 4_000_000 * ("chunked" in framing) + b" " * 3_000_000
    with strict.connect(f"POST /v1/ops/sum\n{framing}", start) as connection:
        for _ in range(300):
            if select.select([connection], [], [], 0.2)[0]:
                break
            connection.sendall(b" ")
        assert b"min_upload_rate" in connection.makefile("rb").read()


def test_half_received_bodies_never_wait_for_each_other(tmp_path):
    body = npy_bytes(np.ones(4_000_000, np.int8))
    halfway = threading.Barrier(6)

    def send(url):
        def pieces():
            yield body[:2_000_000]
            with suppress(threading.BrokenBarrierError):  # Some may be held back before that.
                halfway.wait(1)
            yield body[2_000_000:]

        headers = {"content-length": str(len(body)), "accept": "application/json"}
        return httpx.post(f"{url}/v1/ops/max", content=pieces(), headers=headers, timeout=120)

    with (
        Server(tmp_path, "--max-memory-bytes", "12MB", wait_for="/healthz") as server,
        ThreadPoolExecutor(6) as senders,
    ):
        assert httpx.post(f"{server.url}/v1/ops/max", content=body, timeout=120).is_success
        replies = list(senders.map(send, [server.url] * 6))
    assert [reply.json().get("out", {}).get("data") for reply in replies] == [[1]] * 6


def endless():
    """One step that would take many minutes."""
    p = Pipeline()
    square = p.add(np.zeros((6000, 1), int), np.zeros((1, 6000), int))
    p.output(out=p.sum(p.matmul(square, square)))
    return {"plan": p.to_dict()}


def test_the_compute_time_out_stops_a_step(tmp_path):
    with Server(tmp_path, "--compute-timeout", "2") as server:
        reply = httpx.post(f"{server.url}/v1/run", json=endless(), timeout=60)
        assert_problem(reply, 422, "compute_timeout", "compute_timeout, 2 s")


def test_a_caller_who_leaves_stops_costing(tmp_path):
    flags = ["--threads", "1", "--queue-timeout", "0.2", "--compute-timeout", "3600"]
    with Server(tmp_path, *flags) as server, httpx.Client(base_url=server.url, timeout=60) as http:
        body = json.dumps(endless()).encode()
        with server.connect(f"POST /v1/run\nContent-Length: {len(body)}", body):
            eventually(lambda: gauge(http, "memory_bytes") > 5e8)
            reply = http.post("/v1/ops/sort", content=npy_bytes(zeros(1)))
            assert_problem(reply, 429, "overloaded", "queue_timeout")
            assert http.get("/healthz").is_success
        eventually(lambda: gauge(http, "memory_bytes") == gauge(http, "requests_in_flight") == 0)
        assert 'code="disconnected",op="run"} 1' in http.get("/metrics").text
