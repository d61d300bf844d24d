"""Builds the image with buildah and runs it with bubblewrap, where no Docker engine answers."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from programs import DEPLOY, ROOT, attempt, cached, program, run, wait_until

_BASE, _TAG = "localhost/base", "localhost/tensorwire"
_DEBIAN = ["--variant=minbase", "--include=python3,python3-venv,ca-certificates", "bookworm"]


def _buildah(store, *arguments):
    places = ["--root", store / "root", "--runroot", store / "run", "--storage-driver=vfs"]
    return run(
        program("buildah"), *places, *arguments, env=os.environ | {"BUILDAH_ISOLATION": "chroot"}
    )


def _make_base(store):
    """Debian's Python 3.11 stands in for the public base, so that no registry is needed."""
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder, "root")
        run(program("debootstrap"), *_DEBIAN, root)
        for downloads in ("var/cache/apt", "var/lib/apt/lists"):
            shutil.rmtree(root / downloads)
        container = _buildah(store, "from", "scratch")
        _buildah(store, "add", container, root, "/")
    _buildah(store, "config", "--env=PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", container)
    _buildah(store, "commit", "--format=docker", "--rm", container, _BASE)


def _wheels():
    constraints = DEPLOY / "constraints.txt"
    wanted = ["--python-version=3.11", "--only-binary=:all:", "-r", constraints, "hatchling"]
    download = [sys.executable, "-m", "pip", "download", *wanted, "--dest"]
    return cached("wheels", constraints.read_text(), lambda folder: run(*download, folder))


class BuildahImage:
    def __init__(self):
        if os.geteuid():
            pytest.fail("no Docker engine answers, and buildah needs root here", pytrace=False)
        for name in ("buildah", "bwrap", "nsenter"):
            program(name)
        self._store = store = cached("images", _DEBIAN, _make_base)
        arguments = [f"BASE={_BASE}", "PIP_NO_INDEX=1", "PIP_FIND_LINKS=/wheels"]
        options = ["--pull-never", "--format=docker", f"--volume={_wheels()}:/wheels:ro"]
        options += [f"--build-arg={each}" for each in arguments]
        _buildah(store, "build", *options, "--tag", _TAG, ROOT)
        described = json.loads(_buildah(store, "inspect", "--type=image", _TAG))
        self.config = described["Docker"]["config"]
        self.size = sum(layer["size"] for layer in json.loads(described["Manifest"])["layers"])
        self._unpacked = _buildah(store, "from", "--pull-never", _TAG)
        self.root = Path(_buildah(store, "mount", self._unpacked))
        self.scratch = Path(tempfile.mkdtemp(prefix="tensorwire-check-"))

    def new_volume(self):
        """Like Docker's, it takes its owner from the image."""
        volume = Path(tempfile.mkdtemp(dir=self.scratch))
        owner = (self.root / "data").stat()
        os.chown(volume, owner.st_uid, owner.st_gid)
        return volume

    def start(self, volume, environment, port=None, secrets_folder=None):
        return _Container(self, volume, environment, port, secrets_folder)

    def remove(self):
        _buildah(self._store, "rm", self._unpacked)
        _buildah(self._store, "rmi", _TAG)
        shutil.rmtree(self.scratch)


class _Container:
    """The entry point as process 1 and the image's user, on a read-only root."""

    def __init__(self, image, volume, environment, port, secrets_folder):
        config = image.config
        self._environment = dict(each.split("=", 1) for each in config["Env"]) | environment
        if port:  # Nothing forwards ports here, so the server shares the host's loopback.
            self._environment |= {"TENSORWIRE_HOST": "127.0.0.1", "TENSORWIRE_PORT": str(port)}
        user, group = config["User"].split(":")
        self._as_user = ["setpriv", f"--reuid={user}", f"--regid={group}", "--clear-groups"]
        self._as_user += ["--no-new-privs", "--"]
        folder = Path(tempfile.mkdtemp(dir=image.scratch))
        options = ["--ro-bind", image.root, "/", "--proc", "/proc", "--dev", "/dev"]
        options += ["--perms", "1777", "--tmpfs", "/tmp", "--bind", volume, "/data"]
        options += ["--ro-bind", _limit_files(folder), "/sys", "--chdir", "/"]
        options += ["--ro-bind", secrets_folder, "/run"] if secrets_folder else []
        options += ["--unshare-pid", "--as-pid-1", "--die-with-parent"]
        options += [] if port else ["--unshare-net"]
        self._log, report = folder / "log", folder / "report"
        with self._log.open("w") as log, report.open("w") as file:
            command = [program("bwrap"), *options, "--info-fd", file.fileno(), *self._as_user]
            self._process = subprocess.Popen(
                list(map(str, [*command, *config["Entrypoint"], *config["Cmd"]])),
                env=self._environment,
                stdout=log,
                stderr=log,
                pass_fds=[file.fileno()],
            )
        wait_until(lambda: "}" in report.read_text(), "bubblewrap to start", 10)
        self._pid = json.loads(report.read_text())["child-pid"]

    def execute(self, *command):
        enter = [program("nsenter"), f"--target={self._pid}", "--mount", "--pid", "--net"]
        return attempt(*enter, "--root", "--wd", *self._as_user, *command, env=self._environment)

    def terminate(self):
        os.kill(self._pid, signal.SIGTERM)

    def wait(self, seconds):
        return self._process.wait(seconds)

    def log(self):
        return self._log.read_text()

    def remove(self):
        if self._process.poll() is None:
            os.kill(self._pid, signal.SIGKILL)
        self._process.wait()


def _limit_files(folder):
    """What `--cpus=1 --memory=2g` shows a container under /sys. Nothing enforces it here."""
    cgroup = folder / "sys/fs/cgroup"
    cgroup.mkdir(parents=True)
    (cgroup / "cpu.max").write_text("100000 100000\n")
    (cgroup / "memory.max").write_text(f"{2 << 30}\n")
    return folder / "sys"
