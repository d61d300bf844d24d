"""A real server with a GPU worker."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from support.checks import assert_problem
from support.gpus import DEVICE, ENVIRONMENT, ON_HARDWARE
from support.servers import Server, eventually
from tensorwire import Client

simulated = pytest.mark.skipif(ON_HARDWARE, reason="it needs the simulator's slowness")
# The simulator takes minutes over this.
SLOW = {"x": list(range(200_000)), "y": [1]}


class GpuServer(Server):
    def __init__(self, folder, *flags):
        super().__init__(folder, "--device", "cuda", *flags, env=ENVIRONMENT)

    def call(self, op, body=None, **query):
        return httpx.post(f"{self.url}/v1/ops/{op}", json=body, params=query, timeout=120)

    def device_of_a_call(self):
        reply = self.call("argmax", {"x": [1, 3, 2]})
        assert reply.json()["out"]["data"] == [1]
        return reply.headers["tensorwire-device"]

    def metric(self, name, **labels):
        families = text_string_to_metric_families(httpx.get(f"{self.url}/metrics").text)
        samples = (sample for family in families for sample in family.samples)
        return next(s.value for s in samples if s[:2] == (f"tensorwire_gpu_{name}", labels))

    def child(self):
        messages = [record["message"] for record in self.records()]
        return int([text for text in messages if "GPU worker is ready" in text][-1].split()[-1])


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with GpuServer(tmp_path_factory.mktemp("gpu"), "--device-memory-bytes", "4MB") as server:
        yield server


def test_a_reply_tells_where_it_ran(running):
    assert httpx.get(f"{running.url}/v1/info").json()["devices"] == ["cpu", DEVICE]
    assert running.device_of_a_call() == DEVICE
    assert running.call("reshape", [1], shape="[1,1]").headers["tensorwire-device"] == "cpu"
    assert_problem(running.call("topk", [1], k=2), 422, "invalid_attribute", "k=2 exceeds")
    assert_problem(running.call("unpack", [[1]], length=2**40), 413, "limit_exceeded")


def test_the_least_recently_used_table_is_evicted(running):
    def is_uploaded(name):
        before = running.metric("bytes_total", direction="in")
        reply = running.call("gather", x=f"@{name}", indices="[-1]")
        assert reply.json()["out"]["data"] == [ord(name)]
        return running.metric("bytes_total", direction="in") - before > 1e6

    with Client(running.url) as tw:
        for name, size in zip("abcd", [1_500_000] * 3 + [5_000_000], strict=True):
            tw.tables.put(name, np.full(size, ord(name), np.uint8))
    assert [is_uploaded(name) for name in "abacab"] == [True, True, False, True, False, True]
    assert running.metric("memory_bytes") == 3_000_000
    # One that can never fit is left to the CPU, and costs the others nothing.
    assert [is_uploaded(name) for name in "dab"] == [False] * 3
    assert running.metric("fallbacks_total", reason="out_of_memory") == 1


def test_a_worker_that_is_killed_comes_back(running):
    restarts = running.metric("restarts_total")
    os.kill(running.child(), signal.SIGKILL)
    assert running.device_of_a_call() == "cpu"
    eventually(lambda: running.device_of_a_call() == DEVICE, 600)
    assert running.metric("restarts_total") == restarts + 1


def test_a_request_outlives_the_worker(running):
    eventually(lambda: running.metric("up"), 600)
    deaths, child = running.metric("fallbacks_total", reason="died"), running.child()
    os.kill(child, signal.SIGSTOP)
    with ThreadPoolExecutor() as pool:
        device = pool.submit(running.device_of_a_call)
        with pytest.raises(TimeoutError):
            device.result(1)
        os.kill(child, signal.SIGKILL)
        assert device.result() == "cpu"
    assert running.metric("fallbacks_total", reason="died") == deaths + 1
    eventually(lambda: running.metric("up"), 600)


@simulated
def test_a_time_out_frees_the_worker_and_it_ends_with_the_server(tmp_path):
    with GpuServer(tmp_path, "--compute-timeout", "2") as server:
        assert_problem(server.call("add", SLOW), 422, "compute_timeout")
        eventually(lambda: server.device_of_a_call() == DEVICE)
        child = server.child()
        server.process.kill()
        status = f"/proc/{child}/status"
        eventually(lambda: subprocess.run(["grep", "-qs", "State:.[RS]", status]).returncode)


@simulated
def test_auto_never_chooses_the_simulator(tmp_path):
    with Server(tmp_path, "--device", "auto", env=ENVIRONMENT) as server, Client(server.url) as tw:
        assert tw.info()["devices"] == ["cpu"]


@pytest.mark.parametrize(
    ("flags", "message"), [([], "no GPU was found"), (["--workers", "2"], "one worker")]
)
def test_device_cuda_fails_at_the_start_with_the_reason(flags, message):
    done = subprocess.run(
        [sys.executable, "-m", "tensorwire_service", "serve", "--port=0", "--device=cuda", *flags],
        env=os.environ | {"CUDA_VISIBLE_DEVICES": "", "NUMBA_ENABLE_CUDASIM": "0"},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode
    assert message in done.stderr
    assert "Traceback" not in done.stderr


MISSING = "import sys; sys.modules['tensorwire_service.engine.remote.gpu.worker_loop'] = None"
WRONG = """import sys
if "gpu.child" in " ".join(sys.orig_argv):
    from tensorwire_service.kernels import cuda
    cuda.take = lambda ctx, x, positions, axis=0: x[: len(positions)]
"""


@simulated
@pytest.mark.parametrize(
    ("breaks", "message"),
    [
        (MISSING, "the GPU worker ended with status 1 as it started"),
        (WRONG, "the GPU's answers differ from the CPU's in gather"),
    ],
    ids=["missing", "wrong"],
)
def test_a_worker_that_fails_as_it_starts_ends_the_server(tmp_path, breaks, message):
    (tmp_path / "sitecustomize.py").write_text(breaks)
    path = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
    flags = ["--port=0", "--device=cuda", f"--data-dir={tmp_path}/data"]
    done = subprocess.run(
        [sys.executable, "-m", "tensorwire_service", "serve", *flags],
        env=os.environ | ENVIRONMENT | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 3
    assert message in done.stdout + done.stderr


def test_the_server_itself_imports_nothing_of_cuda():
    code = "import sys, tensorwire_service.frontends.server.app; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not [name for name in loaded if name.startswith(("numba.cuda", "cupy", "cuda."))]
