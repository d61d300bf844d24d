"""The image as a user runs it: a read-only root, one CPU, 2 GiB and a data volume."""

import json
import re
import socket
import time

import httpx
import numpy as np
import pytest
from programs import DEPLOY, free_port, program, run, running, wait_until

from tensorwire import AccessDeniedError, Client, Ragged, column

KEYS = {"TENSORWIRE_API_KEYS": "reader", "TENSORWIRE_ADMIN_KEYS": "writer"}
KEYS["TENSORWIRE_METRICS_KEYS"] = "scraper"
VECTORS = np.random.default_rng(0).standard_normal((1000, 64), np.float32)


def readiness(port):
    try:
        return httpx.get(f"http://127.0.0.1:{port}/readyz").status_code
    except httpx.TransportError:
        return None


def wait_until_ready(port):
    wait_until(lambda: readiness(port) == 200, "the server to be ready", 300)


def start_up(container, port):
    started = time.monotonic()
    wait_until_ready(port)
    seconds = time.monotonic() - started
    [kib] = re.findall(r"VmRSS:\s+(\d+)", container.execute("cat", "/proc/1/status").stdout)
    return f"ready after {seconds:.1f} s, with {int(kib) * 1024 / 1e6:.0f} MB resident"


def is_healthy(image, container):
    kind, *command = image.config["Healthcheck"]["Test"]
    assert kind == "CMD"
    return container.execute(*command).returncode == 0


@pytest.fixture(scope="module")
def volume(image, report):
    """What an earlier container left: compiled kernels and a table."""
    volume, port = image.new_volume(), free_port()
    container = image.start(volume, KEYS, port)
    try:
        report(f"on an empty volume: {start_up(container, port)}")
        with Client(f"127.0.0.1:{port}", "writer") as tw:
            tw.tables.put("items", {"embedding": VECTORS})
    finally:
        print(container.log()[-4000:])
        container.remove()
    return volume


@pytest.fixture
def port():
    return free_port()


@pytest.fixture
def container(start, volume, port):
    container = start(volume, KEYS, port)
    wait_until_ready(port)
    return container


def test_size(image):
    assert 100e6 < image.size < 900e6


def test_without_a_key_it_refuses_to_start(image, start):
    container = start(image.new_volume(), {})
    assert container.wait(30) != 0
    assert "with no key" in container.log()


def test_serves_the_sdk_with_a_key(container, port):
    with Client(f"127.0.0.1:{port}", "reader") as tw:
        np.testing.assert_array_equal(tw.topk(VECTORS, k=3).indices, np.argsort(-VECTORS)[:, :3])
        padded, _ = tw.unpack(Ragged.from_rows([[1, 2], [], [3]]))
        assert padded.tolist() == [[1, 2], [0, 0], [3, 0]]
        stored = tw.gather(column("items", "embedding"), np.arange(1000))
        np.testing.assert_array_equal(stored, VECTORS)
        with pytest.raises(AccessDeniedError):
            tw.tables.delete("items")
    with Client(f"127.0.0.1:{port}") as tw, pytest.raises(AccessDeniedError):
        tw.info()


def test_threads_and_memory_follow_the_limits(container, port):
    with Client(f"127.0.0.1:{port}", "reader") as tw:
        info = tw.info()
    assert (info["threads"], info["limits"]["max_memory_bytes"]) == (1, 1 << 30)


def test_the_server_is_an_unprivileged_process_1_on_a_read_only_root(container):
    assert "tensorwire\0serve" in container.execute("cat", "/proc/1/cmdline").stdout
    status = container.execute("cat", "/proc/1/status").stdout
    assert re.search(r"Uid:\s+10001\s", status)
    assert re.search(r"CapEff:\s+0+\n", status)
    assert "Read-only file system" in container.execute("touch", "/var/tmp/file").stderr


def test_every_package_is_pinned(container):
    listing = "import importlib.metadata as m\nfor d in m.distributions(): print(d.name, d.version)"
    lines = container.execute("python3", "-c", listing).stdout.lower().replace("_", "-")
    installed = dict(line.split() for line in lines.splitlines())
    del installed["tensorwire"]
    pins = (DEPLOY / "constraints.txt").read_text().lower().replace("_", "-").splitlines()
    assert installed == dict(pin.split("==") for pin in pins if not pin.startswith("#"))


def test_a_restart_compiles_nothing(start, volume, port, report):
    started = time.time()
    container = start(volume, KEYS, port)
    report(f"on a used volume: {start_up(container, port)}")
    kernels = ["find", "/data/kernel-cache", "-name", "*.nbc", "-printf", r"%T@\n"]
    assert max(map(float, container.execute(*kernels).stdout.split())) < started


def test_sigterm_drains(image, start, volume, port):
    container = start(volume, KEYS | {"TENSORWIRE_DRAIN_DELAY": "4"}, port)
    wait_until_ready(port)
    assert is_healthy(image, container)
    container.terminate()
    wait_until(lambda: readiness(port) == 503, "readiness to be withdrawn", 3)
    assert not is_healthy(image, container)
    head = "POST /v1/ops/sum HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer reader\r\n"
    head += "Content-Type: application/json\r\nTransfer-Encoding: chunked\r\n\r\n"
    with socket.create_connection(("127.0.0.1", port), timeout=10) as slow:
        slow.sendall(f"{head}3\r\n[1,\r\n".encode())
        deadline = time.monotonic() + 15
        while readiness(port):  # The request outlasts the listener.
            assert time.monotonic() < deadline
            slow.sendall(b"1\r\n \r\n")
            time.sleep(0.2)
        slow.sendall(b"2\r\n2]\r\n0\r\n\r\n")
        reply = slow.makefile("rb").read()
    assert json.loads(reply.partition(b"\r\n\r\n")[2])["out"]["data"] == [3]
    assert container.wait(15) == 0


def test_starts_with_the_variables_of_a_service_of_its_name(image, start, volume):
    link = "tcp://10.96.0.7:80"
    links = {
        "TENSORWIRE_PORT": link,
        "TENSORWIRE_PORT_80_TCP": link,
        "TENSORWIRE_PORT_80_TCP_PORT": "80",
        "TENSORWIRE_SERVICE_HOST": "10.96.0.7",
        "TENSORWIRE_SERVICE_PORT": "80",
    }
    container = start(volume, KEYS | links | {"TENSORWIRE_WORKERS": "2"})
    wait_until(lambda: is_healthy(image, container), "the health check to pass")
    assert "0.0.0.0:8000" in container.log()


def test_the_health_check_follows_tls(image, start, volume, tmp_path):
    request = ["req", "-x509", "-newkey=rsa:2048", "-nodes", "-subj=/CN=tensorwire"]
    run(program("openssl"), *request, "-keyout=key.pem", "-out=chain.pem", cwd=tmp_path)
    for path in (tmp_path, *tmp_path.iterdir()):
        path.chmod(0o755)
    tls = {"TENSORWIRE_SSL_CERTFILE": "/run/chain.pem", "TENSORWIRE_SSL_KEYFILE": "/run/key.pem"}
    for extra in ({}, {"TENSORWIRE_SSL_CA_CERTS": "/run/chain.pem"}):
        container = start(volume, KEYS | tls | extra, secrets_folder=tmp_path)
        wait_until(lambda it=container: is_healthy(image, it), "the health check to pass")
        assert "https://" in container.log()


def test_prometheus_scrapes_every_metric_that_an_alert_uses(container, port, tmp_path):
    with Client(f"127.0.0.1:{port}", "reader") as tw:
        tw.sum([1, 2])
        with pytest.raises(AccessDeniedError):
            tw.tables.delete("items")
    rules = (DEPLOY / "prometheus/alerts.yaml").read_text()
    config = (DEPLOY / "prometheus/prometheus.yaml").read_text()
    config = config.replace("tensorwire:8000", f"127.0.0.1:{port}").replace("15s", "1s")
    (tmp_path / "prometheus.yaml").write_text(config.replace("/run/secrets/", ""))
    (tmp_path / "alerts.yaml").write_text(rules)
    (tmp_path / "metrics_key").write_text("scraper")
    address = f"127.0.0.1:{free_port()}"
    options = [f"--config.file={tmp_path}/prometheus.yaml", f"--storage.tsdb.path={tmp_path}/data"]
    options += [f"--web.listen-address={address}"]

    def scraped():
        try:
            return httpx.get(f"http://{address}/api/v1/label/__name__/values").json()["data"]
        except (httpx.TransportError, ValueError):
            return []

    with running(program("prometheus"), *options, log=tmp_path / "log"):
        wait_until(lambda: "up" in scraped(), "a scrape")
        names = scraped()
    used = set(re.findall(r"tensorwire_\w+", rules)) - {"tensorwire_gpu_up"}  # It needs a GPU.
    assert used
    assert used <= set(names)
