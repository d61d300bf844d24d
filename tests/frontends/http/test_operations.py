import os
import resource
import signal
import socket
import ssl
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import httpx
import numpy as np
import pytest
import trustme
from prometheus_client.parser import text_string_to_metric_families

from support.checks import assert_problem, npy_bytes, refused
from support.servers import Server, eventually
from tensorwire import Client, column
from tensorwire_service.resources import machine
from tensorwire_service.runtime.settings import Settings


def samples(text):
    counts = Counter()
    for family in text_string_to_metric_families(text):
        counts.update({(s.name, *sorted(s.labels.values())): s.value for s in family.samples})
    return counts


def test_keys_tls_and_logs(tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(context)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "pem")
    (tmp_path / "keys").write_text("\ufeffsecret-admin\r\n")
    flags = ["--ssl-certfile", tmp_path / "pem", "--admin-keys-file", tmp_path / "keys"]
    env = {"TENSORWIRE_API_KEYS": "secret-one, secret-two"}
    with (
        Server(tmp_path, *flags, env=env, verify=context) as server,
        httpx.Client(base_url=server.url, verify=context) as http,
    ):
        for path in ("/healthz", "/readyz", "/docs", "/openapi.json", "/v2/health/ready"):
            assert http.get(path).is_success
        for path in ("/metrics", "/v1/info", "/v1/tables/t", "/nowhere", "/docs/../v1/ops"):
            assert_problem(http.get(path), 401, "unauthenticated")
        assert http.get("/v2").json().keys() == {"error"}
        admin, reader, stranger = (
            Client(server.url, f"secret-{name}", http_client=http)
            for name in ("admin", "two", "tw")
        )
        admin.tables.put("t", [1, 2])
        assert reader.sum(column("t")) == admin.sum(column("t")) == 3
        with refused("unauthenticated"):
            stranger.sum([1])
        for write in (
            reader.tables.delete,
            lambda name: reader.tables.upsert(name, {"id": [1]}),
            lambda name: reader.tables.delete_rows(name, [1]),
            lambda name: reader.pipelines.put(name, {}),
        ):
            with refused("forbidden", "admin key"):
                write("t")
        reply = http.get("/a%0Ab%22?key=secret-one", headers={"x-request-id": "mine-1"})
        assert reply.headers["x-request-id"] == "mine-1"
        assert (
            http.get("/healthz", headers={"x-request-id": 'a"b'}).headers["x-request-id"] != 'a"b'
        )
    [record] = [each for each in server.records() if each.get("request_id") == "mine-1"]
    assert (record["path"], record["status"], record["code"]) == ('/a\nb"', 401, "unauthenticated")
    assert "secret" not in server.log.read_text()


def test_workers_share_metrics_and_tables_and_one_can_die(tmp_path):
    with Server(tmp_path, "--workers", "2") as server:
        for number in range(30):  # Each on a new connection, so either worker may take it.
            httpx.put(f"{server.url}/v1/tables/t", json=[number])
            reply = httpx.post(f"{server.url}/v1/ops/sum?x=@t")
            assert reply.json()["out"]["data"] == [number]
            httpx.post(f"{server.url}/v1/ops/stray{number}")
        httpx.post(f"{server.url}/v1/ops/sum?axis=9&x=1")

        def counts():
            return samples(httpx.get(f"{server.url}/metrics").text)

        eventually(lambda: counts()["tensorwire_errors_total", "invalid_attribute", "sum"] == 1)
        victim = server.worker_ids()[0]
        os.kill(victim, signal.SIGKILL)
        eventually(lambda: victim not in server.worker_ids() and len(server.worker_ids()) == 2)
        eventually(lambda: counts()["tensorwire_ready_workers",] == 2)
        seen = counts()
        assert seen["tensorwire_requests_total", "200", "sum"] == 30
        assert seen["tensorwire_requests_total", "404", "other"] == 30
        assert seen["tensorwire_phase_seconds_bucket", "+Inf", "compute", "sum"] == 30
        assert seen["tensorwire_phase_seconds_count", "sum", "total"] == 31
        assert seen["tensorwire_bytes_total", "in", "tables"] == 110
        assert "stray" not in str(seen)


def test_a_worker_that_hung_is_replaced_and_workers_end_with_their_parent(tmp_path):
    with Server(tmp_path, "--workers", "2", wait_for="/healthz") as server:
        stopped, other = eventually(lambda: len(ids := server.worker_ids()) == 2 and ids)
        os.kill(stopped, signal.SIGSTOP)
        time.sleep(1)  # The parent is now waiting for its answer.
        for victim in (other, stopped):
            os.kill(victim, signal.SIGKILL)
            # Far sooner than the minute after which a silent worker is given up.
            eventually(lambda victim=victim: victim not in server.worker_ids(), 30)
        workers = eventually(lambda: len(ids := server.worker_ids()) == 2 and ids)
        assert server.log.read_text().count("startup complete") == 4
        unfinished = server.connect("POST /v1/ops/lengths\nContent-Length: 5", b"[[1")
        eventually(lambda: "in_flight 1" in httpx.get(f"{server.url}/metrics").text)
        server.process.kill()
        eventually(lambda: "Shutting down" in server.log.read_text())
        unfinished.sendall(b"]]")
        assert b'"data":[1]' in unfinished.makefile("rb").read()
        eventually(lambda: not any(map(is_running, workers)))
        socket.create_server(("127.0.0.1", server.port)).close()


def is_running(pid):
    """An orphan that has ended may wait a long time to be reaped."""
    with suppress(OSError):
        return "State:\tZ" not in Path(f"/proc/{pid}/status").read_text()
    return False


def test_sigterm_drains(tmp_path):
    with Server(tmp_path, "--drain-delay", "3", "--upload-timeout", "3600") as server:
        stalled = server.connect("PUT /v1/tables/t\nContent-Length: 100", b"[")
        unfinished = server.connect("POST /v1/ops/sum\nContent-Length: 1000", b"[1, 2")
        eventually(lambda: "in_flight 2" in httpx.get(f"{server.url}/metrics").text)
        unfinished.sendall(b" ")
        server.process.terminate()
        with httpx.Client(base_url=server.url) as http:
            eventually(lambda: http.get("/readyz").status_code == 503)
            assert http.get("/healthz").is_success
        for _ in range(12):  # Slow, and for longer than a body may now be silent.
            unfinished.sendall(b" ")
            time.sleep(0.25)
        unfinished.sendall(b"]".rjust(982))
        assert b'"data":[3]' in unfinished.makefile("rb").read()
        assert b"upload_stalled" in stalled.makefile("rb").read()
        assert server.process.wait(60) in (0, -signal.SIGTERM)


def files_in(folder):
    return {path.relative_to(folder) for path in folder.rglob("*") if path.is_file()}


def test_a_failed_upload_leaves_the_old_table_and_no_litter(tmp_path):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (3 << 20, 3 << 20))

    with Server(tmp_path, preexec_fn=small_disk) as server, Client(server.url) as tw:
        old = tw.tables.put("t", [1, 2])
        before = files_in(server.data_dir)
        np.savez_compressed(tmp_path / "small.npz", a=np.zeros(9), b=np.zeros(1 << 20))
        for too_large in (np.zeros(1 << 20), tmp_path / "small.npz"):
            with refused("storage_full", "no room"):
                tw.tables.put("t", too_large)
        server.connect("PUT /v1/tables/t\nContent-Length: 99999", npy_bytes(np.zeros(9))).close()
        eventually(lambda: '"disconnected"' in server.log.read_text())
        assert (tw.tables.get("t"), files_in(server.data_dir)) == (old, before)


def test_kill_9_during_an_upload(tmp_path):
    np.savez_compressed(tmp_path / "slow.npz", **{f"c{i}": np.zeros(99) for i in range(3000)})
    body = (tmp_path / "slow.npz").read_bytes()
    with Server(tmp_path, wait_for="/healthz") as server, Client(server.url) as tw:
        old = tw.tables.put("t", [1, 2])
        before = files_in(server.data_dir)
        with server.connect(f"PUT /v1/tables/t\nContent-Length: {len(body)}", body):
            while not list(server.data_dir.glob("staging/*/*/0.npy")):
                assert tw.tables.get("t") == old
            server.kill()
    assert files_in(server.data_dir) > before
    with Server(tmp_path, wait_for="/healthz") as server, Client(server.url) as tw:
        assert (tw.tables.get("t"), files_in(server.data_dir)) == (old, before)


@pytest.mark.parametrize(
    ("files", "cpus"),
    [
        ({"proc/self/cgroup": "0::/a/b", "sys/fs/cgroup/a/cpu.max": "150000 100000"}, 2),
        ({"proc/self/cgroup": "0::/", "sys/fs/cgroup/cpu.max": "max 100000"}, 8),
        (
            {
                "proc/self/cgroup": "3:cpu,cpuacct:/docker/1",
                "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "50000",
                "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000",
            },
            1,
        ),
        ({}, 8),
    ],
)
def test_threads_follow_the_quota_or_else_affinity(tmp_path, monkeypatch, files, cpus):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    for name, text in {**files, "sys/fs/cgroup/memory.max": "4096"}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert machine.usable_cpus(tmp_path) == cpus
    assert (machine.usable_memory(tmp_path) == 4096) == files.get(
        "proc/self/cgroup", " "
    ).startswith("0")


def test_settings(monkeypatch, tmp_path):
    monkeypatch.setenv("TENSORWIRE_PORT", "tcp://127.0.0.1:80")
    monkeypatch.setenv("TENSORWIRE_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("TENSORWIRE_MAX_BODY_BYTES", "2MiB")
    assert (Settings().port, Settings().max_body_bytes) == (8000, 2 << 20)
    with pytest.raises(ValueError, match="--no-auth"):
        Settings(host="0.0.0.0")
    assert "hush" not in repr(Settings(host="0.0.0.0", api_keys="hush"))
    (tmp_path / "empty").touch()
    with pytest.raises(ValueError, match="holds no key"):
        Settings(api_keys="a", admin_keys_file=tmp_path / "empty")
