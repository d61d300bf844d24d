"""Runs the Ray checks in an environment with Ray, cut off from every network but loopback."""

import os
import sys
import tempfile
import tomllib
from pathlib import Path

from programs import CACHE, DEPLOY, ROOT, cached, program, run


def python_with_ray():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    wanted = [*project["dependencies"], *project["optional-dependencies"]["ray"]]
    wanted += ["psutil", "pytest"]
    constraints = DEPLOY / "constraints.txt"

    def make(folder):
        run(sys.executable, "-m", "venv", folder)
        run(folder / "bin/pip", "install", "--constraint", constraints, *wanted)

    return cached("ray", (wanted, constraints.read_text()), make) / "bin/python"


def test_ray_serve(report):
    run_in_isolation("ray_cluster.py", report)


def test_shards_on_three_nodes(report):
    run_in_isolation("ray_shards.py", report)


def run_in_isolation(checks, report):
    python = python_with_ray()
    # Ray asks cloud metadata services about its host, and listens on every interface. Its
    # processes all end with the process namespace, however the run does.
    isolated = [program("unshare"), "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    isolated += ["--map-root-user"] if os.geteuid() else []
    isolated += ["sh", "-c", f'{program("ip")} link set lo up && "$@"; exit', "sh"]
    with tempfile.TemporaryDirectory() as home:  # Short, since it holds Unix sockets.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        environment = {
            "PATH": os.environ["PATH"],
            "HOME": home,
            "RAY_TMPDIR": home,
            "PYTHONPATH": f"{ROOT}/client:{ROOT}/service",
            "NUMBA_CACHE_DIR": str(CACHE / "kernels"),
            "RAY_worker_niceness": "0",  # By default, other work on the machine starves replicas.
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }
        tests = ["-m", "pytest", DEPLOY / "checks" / checks, "--noconftest", "--tb=short"]
        tests += ["-rPfE", "--show-capture=stdout", "--disable-warnings"]
        output = run(*isolated, python, *tests, env=environment)
    for line in output.splitlines():
        if line.startswith("Ray: "):
            report(line)
    report(f"Ray: {output.splitlines()[-1].strip('= ')}")
