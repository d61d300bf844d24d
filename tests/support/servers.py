"""A real `tensorwire serve`, on a free loopback port."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)
    return result


class Server:
    def __init__(self, folder, *flags, env=None, wait_for="/readyz", verify=None, preexec_fn=None):
        self.data_dir = Path(folder) / "data"
        self.port = free_port()
        self.url = f"http{'s' * bool(verify)}://127.0.0.1:{self.port}"
        self.log = Path(folder) / f"server-{self.port}.log"
        self._wait_for, self._verify = wait_for, verify or False
        command = [sys.executable, "-m", "tensorwire_service", "serve", "--port", str(self.port)]
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("TENSORWIRE_")}
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(
                [*command, "--data-dir", str(self.data_dir), *flags],
                env=inherited | {"TENSORWIRE_DEVICE": "cpu"} | (env or {}),
                stdout=log,
                stderr=log,
                start_new_session=True,
                preexec_fn=preexec_fn,
            )

    def _answers(self):
        assert self.process.poll() is None, self.log.read_text()
        with suppress(httpx.TransportError):
            return httpx.get(self.url + self._wait_for, verify=self._verify).is_success

    def __enter__(self):
        try:
            eventually(self._answers, 300)
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_):
        self.process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(20)
        self.kill()

    def kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def records(self):
        return [json.loads(line) for line in self.log.read_text().splitlines()]

    def worker_ids(self):
        """Of the living workers that have finished starting."""
        started = [r["pid"] for r in self.records() if "startup complete" in r["message"]]
        return [pid for pid in started if Path(f"/proc/{pid}").exists()]

    def connect(self, head, body=b""):
        """Send the start of a request by hand, to stall or to lie."""
        connection = socket.create_connection(("127.0.0.1", self.port), timeout=60)
        lines = head.strip().replace("\n", " HTTP/1.1\nHost: localhost\n", 1).replace("\n", "\r\n")
        connection.sendall(lines.encode() + b"\r\n\r\n" + body)
        return connection


def memory_of(pid, field):
    """A field of /proc/PID/status, in bytes."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return 1024 * int(next(line for line in lines if line.startswith(f"{field}:")).split()[1])
