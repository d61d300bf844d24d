"""The shipped Serve config on a real Ray node. Only test_ray.py runs this file, in isolation."""

import os
import select
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import httpx
import numpy as np
import pytest
import ray
import yaml
from programs import DEPLOY, wait_until
from ray import serve
from ray.serve.scripts import cli

from tensorwire import AccessDeniedError, Client, ServerError, column
from tensorwire_service.resources.machine import usable_cpus, usable_memory

CONFIG = DEPLOY / "ray/serve.yaml"
MOST_REPLICAS = 3
URL = "http://127.0.0.1:8000"
VECTORS = np.random.default_rng(0).standard_normal((50_000, 64), np.float32)
ITEMS = column("items", "embedding")


@pytest.fixture(scope="module", autouse=True)
def node():
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run this through test_ray.py"
    hook = "tensorwire_service.ray_serve.proxy_middleware"
    os.environ["RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH"] = hook
    ray.init(
        address="local",
        include_dashboard=False,
        _node_ip_address="127.0.0.1",
        num_cpus=MOST_REPLICAS,
    )
    yield
    serve.shutdown()
    ray.shutdown()


def deploy(folder, host=None, **settings):
    config = yaml.safe_load(CONFIG.read_text())
    if host:
        config["http_options"]["host"] = host
    variables = {f"TENSORWIRE_{name.upper()}": str(value) for name, value in settings.items()}
    [app] = config["applications"]
    app["runtime_env"]["env_vars"] |= variables
    app["deployments"][0]["autoscaling_config"]["max_replicas"] = MOST_REPLICAS
    (folder / "serve.yaml").write_text(yaml.safe_dump(config))
    cli(["run", "--non-blocking", str(folder / "serve.yaml")], standalone_mode=False)


def application():
    return serve.context._get_global_client().get_serve_details()["applications"]["tensorwire"]


def replicas():
    """The process ids of the replicas that take requests."""
    listed = application()["deployments"].get("tensorwire", {}).get("replicas", [])
    return {each["pid"] for each in listed if each["state"] == "RUNNING"}


def stalled(request_line, *headers):
    """A request that keeps its place, since its body never ends."""
    connection = socket.create_connection(("127.0.0.1", 8000), timeout=30)
    lines = [f"{request_line} HTTP/1.1", "Host: x", "Authorization: Bearer writer", *headers]
    connection.sendall("\r\n".join([*lines, "Content-Length: 1000", "", "["]).encode())
    return connection


def answered(connections):
    return select.select(connections, [], [], 0)[0]


class TestServing:
    @pytest.fixture(scope="class", autouse=True)
    @staticmethod
    def tw(tmp_path_factory):
        folder, started = tmp_path_factory.mktemp("shared"), time.monotonic()
        deploy(folder, data_dir=folder / "data", admin_keys="writer", upload_timeout=200)
        wait_until(lambda: application()["status"] != "DEPLOYING", "the deployment", 400)
        assert application()["status"] == "RUNNING", application()
        print(f"Ray: {len(replicas())} replicas ready after {time.monotonic() - started:.0f} s")
        with Client(URL, "writer") as client:
            client.tables.put("items", {"embedding": VECTORS})
            yield client
        serve.shutdown()
        # That call may return early, and Serve ignores a new config until it has gone.
        wait_until(lambda: not ray.util.list_named_actors(all_namespaces=True), "shutdown", 150)

    def test_replicas_are_warm_guarded_and_sized(self, tw):
        assert len(replicas()) == 2
        replies = [httpx.get(f"{URL}/readyz") for _ in range(20)]
        assert {reply.status_code for reply in replies} == {200}
        assert len(replies[0].headers.get_list("x-request-id")) == 1
        with Client(URL) as stranger, pytest.raises(AccessDeniedError):
            stranger.info()
        info = tw.info()
        assert info["threads"] == 1
        share = usable_memory() / 2 / usable_cpus()
        assert info["limits"]["max_memory_bytes"] == pytest.approx(share)

    def test_large_bodies_pass_both_ways(self, tw):
        np.testing.assert_array_equal(tw.sort(VECTORS), np.sort(VECTORS))

    def test_a_table_put_through_one_replica_is_seen_by_both(self, tw):
        for value in (1, 2):
            version = tw.tables.put("shared", {"x": np.full(100_000, value)}).version
            for _ in range(40):
                assert tw.sum(column("shared", "x")) == 100_000 * value
            assert [version in Path(f"/proc/{p}/maps").read_text() for p in replicas()] == [1, 1]

    def test_killing_a_replica_under_load_loses_no_call(self):
        statuses, is_killed, is_done = [], threading.Event(), threading.Event()
        http = httpx.Client(event_hooks={"response": [lambda r: statuses.append(r.status_code)]})
        tw = Client(URL, "writer", http_client=http)

        def call_until_done(seed):
            rows, calls = np.random.default_rng(seed).integers(len(VECTORS), size=2000), 0
            while not is_done.is_set():
                np.testing.assert_array_equal(tw.gather(ITEMS, rows), VECTORS[rows])
                calls += 1
            return calls

        def upload_across_the_kill(name):
            """A quick call may slip past the kill, but these wait for it on both replicas."""
            try:
                tw.tables.put(name, {"x": VECTORS[:10_000]}, progress=lambda _: is_killed.wait(60))
            except ServerError as lost:
                assert "may have been done" in str(lost)
                tw.tables.put(name, {"x": VECTORS[:10_000]})
            np.testing.assert_array_equal(tw.tables.download(name)["x"], VECTORS[:10_000])
            return 2

        victim = min(replicas())
        with http, ThreadPoolExecutor(8) as pool:
            callers = [pool.submit(upload_across_the_kill, f"upload{n}") for n in range(4)]
            callers += [pool.submit(call_until_done, seed) for seed in range(4)]
            try:
                wait_until(lambda: len(statuses) > 100, "the load")
                os.kill(victim, signal.SIGKILL)
                is_killed.set()
                started = time.monotonic()
                wait_until(lambda: len(replicas() - {victim}) >= 2, "a new replica", 120)
                seconds = time.monotonic() - started
            finally:
                is_done.set()
            calls = sum(caller.result() for caller in callers)
        lost = statuses.count(502) + statuses.count(503)  # A lost upload gets a 502.
        print(f"Ray: {calls} calls right, {lost} sent again, replaced in {seconds:.0f} s")
        assert lost

    def test_a_request_that_is_lost_before_its_body_ends_may_be_retried(self):
        expected = {
            ("POST /v1/ops/sum",): b"503",
            ("PUT /v1/tables/new",): b"503",
            ("PUT /v1/tables/new", "If-None-Match: *"): b"503",
        }
        with ExitStack() as stack:
            connections = [stack.enter_context(stalled(*request)) for request in expected]
            time.sleep(2)
            victims = replicas()
            for victim in victims:
                os.kill(victim, signal.SIGKILL)
            assert [each.recv(1000).split()[1] for each in connections] == list(expected.values())
        wait_until(lambda: len(replicas() - victims) >= 2, "new replicas", 120)

    def test_overload_is_refused_and_adds_a_replica(self, tw):
        wait_until(lambda: httpx.get(f"{URL}/readyz", timeout=30).is_success, "the proxy")
        assert len(replicas()) < MOST_REPLICAS
        with ExitStack() as stack:
            connections = [stack.enter_context(stalled("POST /v1/ops/sum")) for _ in range(120)]
            room = MOST_REPLICAS * 8 + 64
            wait_until(lambda: len(answered(connections)) >= 120 - room, "refusals")
            for connection in answered(connections):
                reply = connection.recv(1000).lower()
                assert reply.split()[1] == b"429"
                assert b"retry-after: 1" in reply
                assert b"application/problem+json" in reply
            wait_until(lambda: len(replicas()) == MOST_REPLICAS, "a third replica", 120)
        assert tw.sum([1, 2]) == 3


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"data_dir": "data"}, "listening on 0.0.0.0 with no key"),
        ({"no_auth": 1}, "set TENSORWIRE_DATA_DIR"),
        ({"no_auth": 1, "data_dir": "data", "device": "cuda"}, "needs num_gpus"),
        ({"no_auth": 1, "data_dir": "data", "ssl_certfile": CONFIG}, "set TLS in http_options"),
    ],
)
def test_unsafe_settings_are_refused(tmp_path, settings, reason):
    deploy(tmp_path, host="0.0.0.0", **settings)  # Loopback is the only interface here.
    wait_until(lambda: reason in str(application()), f"the refusal: {reason}", 90)
    assert not replicas()


def test_ray_tried_to_reach_no_other_host():
    names, counts = Path("/proc/net/snmp").read_text().splitlines()[:2]
    assert dict(zip(names.split(), counts.split(), strict=True))["OutNoRoutes"] == "0"
