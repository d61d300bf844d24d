"""Starts servers on loopback, and watches their memory."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import httpx

KEY = "benchmark"
AUTHORIZATION = {"authorization": f"Bearer {KEY}"}


class Running(NamedTuple):
    port: int
    pid: int
    seconds_to_ready: float

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"


@contextmanager
def _running(arguments: list[str], is_ready, **env: str) -> Iterator[Running]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w+") as log:
        env = os.environ | {"TENSORWIRE_DATA_DIR": folder, **env}
        started = time.monotonic()
        process = subprocess.Popen(
            [sys.executable, *arguments, str(port)], env=env, stdout=log, stderr=log
        )
        try:
            while True:
                with suppress(OSError, httpx.TransportError):
                    if is_ready(port):
                        break
                if process.poll() is not None or time.monotonic() - started > 300:
                    raise RuntimeError(f"the server did not start:\n{Path(log.name).read_text()}")
                time.sleep(0.1)
            yield Running(port, process.pid, time.monotonic() - started)
        finally:
            process.terminate()
            process.wait()


def tensorwire(*flags: str, scheme: str = "http", **env: str):
    """With a key, metrics and the access log, as in production."""
    http = httpx.Client()
    return _running(
        ["-m", "tensorwire_service", "serve", *flags, "--port"],
        lambda port: http.get(f"{scheme}://127.0.0.1:{port}/readyz").is_success,
        TENSORWIRE_ADMIN_KEYS=KEY,
        **env,
    )


def peer(kind: str):
    script = str(Path(__file__).with_name("peer_servers.py"))
    return _running(
        [script, kind], lambda port: not socket.create_connection(("127.0.0.1", port)).close()
    )


def memory(pid: int, field: str) -> int:
    """A field of /proc/PID/status, in bytes."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return 1024 * int(next(line for line in lines if line.startswith(f"{field}:")).split()[1])


def reset_peak(pid: int) -> int:
    """Start VmHWM again from the memory in use now, which is returned."""
    Path(f"/proc/{pid}/clear_refs").write_text("5")
    return memory(pid, "VmRSS")
