"""Builds and runs the image with Docker."""

import json
import secrets
import shutil

from programs import ROOT, attempt, run

_TAG = "tensorwire:check"


def docker_answers():
    return bool(shutil.which("docker")) and attempt("docker", "info", timeout=30).returncode == 0


class DockerImage:
    def __init__(self):
        run("docker", "build", "--tag", _TAG, ROOT)
        [described] = json.loads(run("docker", "image", "inspect", _TAG))
        self.config, self.size = described["Config"], described["Size"]
        self._volumes = []

    def new_volume(self):
        self._volumes.append(run("docker", "volume", "create"))
        return self._volumes[-1]

    def start(self, volume, environment, port=None, secrets_folder=None):
        return _Container(volume, environment, port, secrets_folder)

    def remove(self):
        for volume in self._volumes:
            run("docker", "volume", "rm", volume)


class _Container:
    def __init__(self, volume, environment, port, secrets_folder):
        self._name = f"tensorwire-check-{secrets.token_hex(4)}"
        options = ["--read-only", "--tmpfs=/tmp", "--cap-drop=ALL", "--cpus=1", "--memory=2g"]
        options += ["--security-opt=no-new-privileges", f"--volume={volume}:/data"]
        options += [f"--publish=127.0.0.1:{port}:8000" if port else "--network=none"]
        options += [f"--volume={secrets_folder}:/run:ro"] if secrets_folder else []
        options += [f"--env={name}={value}" for name, value in environment.items()]
        run("docker", "run", "--detach", "--name", self._name, *options, _TAG)

    def execute(self, *command):
        return attempt("docker", "exec", self._name, *command)

    def terminate(self):
        run("docker", "kill", "--signal=TERM", self._name)

    def wait(self, seconds):
        return int(run("docker", "wait", self._name, timeout=seconds))

    def log(self):
        done = attempt("docker", "logs", self._name)
        return done.stdout + done.stderr

    def remove(self):
        run("docker", "rm", "--force", self._name)
