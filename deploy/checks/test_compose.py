"""The Compose file, as Compose itself resolves it."""

import json
import os
from pathlib import Path

import pytest
from programs import DEPLOY, ROOT, attempt, program

from tensorwire import __version__
from tensorwire_service.runtime.settings import PREFIX, ROLES, Settings


def resolve(*options, **keys):
    variables = {f"{PREFIX}{role.upper()}": key for role, key in keys.items()}
    command = [program("docker-compose"), "--file", DEPLOY / "compose.yaml", *options]
    command += ["--env-file", os.devnull, "config", "--format=json"]
    return attempt(*command, env={"PATH": os.environ["PATH"], **variables})


def services(*options, **keys):
    done = resolve(*options, **keys)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["services"]


def test_a_key_is_required():
    done = resolve()
    assert done.returncode
    assert "choose a key" in done.stderr


def test_the_server_alone_starts_by_default_locked_down_and_on_loopback():
    [(name, server)] = services(admin_keys="a").items()
    assert (name, server["image"]) == ("tensorwire", f"tensorwire:{__version__}")
    assert Path(server["build"]["context"]) == ROOT
    assert server["read_only"]
    assert [port["host_ip"] for port in server["ports"]] == ["127.0.0.1"]
    assert server["stop_grace_period"] == "1m15s"
    assert Settings().drain_delay + Settings().shutdown_timeout < 75


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, [[], []]),
        ({"api_keys": "b,c"}, [[], ["b", "c"]]),
        ({"metrics_key": "m"}, [["m"], []]),
        ({"api_keys": "b", "metrics_key": "m=="}, [["m=="], ["b"]]),
    ],
)
def test_keys_reach_the_server(keys, expected, monkeypatch):
    for name, value in services(admin_keys="a", **keys)["tensorwire"]["environment"].items():
        if value is not None:
            monkeypatch.setenv(name, value)
    assert [Settings().keys(role) for role in ROLES] == [*expected, ["a"]]


def test_the_monitoring_profile_gives_prometheus_its_config_and_key():
    prometheus = services("--profile=monitoring", admin_keys="a", metrics_key="m")["prometheus"]
    config = (Path(prometheus["volumes"][0]["source"]) / "prometheus.yaml").read_text()
    [secret] = prometheus["secrets"]
    assert f"credentials_file: {secret['target']}\n" in config
