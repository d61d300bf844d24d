"""Finds and runs the programs that the checks need, and keeps what is slow to make."""

import hashlib
import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import platformdirs
import pytest

ROOT = Path(__file__).resolve().parents[2]
DEPLOY = ROOT / "deploy"
CACHE = platformdirs.user_cache_path("tensorwire-checks")

_TOOLS = CACHE / "tools"
_FROM_DEBIAN = {
    "buildah": "buildah",
    "bwrap": "bubblewrap",
    "debootstrap": "debootstrap",
    "ip": "iproute2",
    "nsenter": "util-linux",
    "openssl": "openssl",
    "prometheus": "prometheus",
    "promtool": "prometheus",
    "unshare": "util-linux",
}
_FROM_CONDA_FORGE = {
    "docker-compose": "docker-compose",
    "etcd": "etcd",
    "kube-apiserver": "kubernetes-server",
    "kubectl": "kubernetes-client",
}


def program(name):
    folders = [str(_TOOLS / "bin"), *os.get_exec_path(), "/usr/sbin"]
    if found := shutil.which(name, path=os.pathsep.join(folders)):
        return found
    if name in _FROM_DEBIAN:
        command = f"apt-get install --no-install-recommends {_FROM_DEBIAN[name]}"
    else:
        packages = " ".join(_FROM_CONDA_FORGE.values())
        command = f"micromamba create -y -p {_TOOLS} -c conda-forge {packages}"
    pytest.fail(f"{name} is missing. Install it with: {command}", pytrace=False)


def attempt(*command, timeout=900, **options):
    words = list(map(str, command))
    return subprocess.run(words, capture_output=True, text=True, timeout=timeout, **options)


def run(*command, **options):
    """The output of a command that must succeed."""
    done = attempt(*command, **options)
    if done.returncode:
        output = (done.stdout + done.stderr)[-12_000:]
        pytest.fail(f"{' '.join(done.args)} gave {done.returncode}:\n{output}", pytrace=False)
    return done.stdout.strip()


@contextmanager
def running(*command, log):
    with log.open("w") as file:
        process = subprocess.Popen(list(map(str, command)), stdout=file, stderr=file)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def wait_until(condition, what, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        time.sleep(0.2)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def cached(name, recipe, make):
    """A folder that `make` fills, again only when the recipe changes."""
    folder, stamp = CACHE / name, CACHE / f"{name}.recipe"
    digest = hashlib.sha256(repr(recipe).encode()).hexdigest()
    if not (folder.exists() and stamp.exists() and stamp.read_text() == digest):
        stamp.unlink(missing_ok=True)
        folder.mkdir(parents=True, exist_ok=True)
        make(folder)
        stamp.write_text(digest)
    return folder
