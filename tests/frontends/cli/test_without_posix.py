"""The commands that take --url work with none of what Windows lacks."""

import json
import platform
import subprocess
import sys

import numpy as np

from tensorwire_service.frontends.cli import main

AS_ON_WINDOWS = """
import os, select, signal, sys

sys.modules.update(dict.fromkeys(["fcntl", "resource", "termios", "pwd", "grp", "uvloop"]))
for module, names in [
    (os, ("O_DIRECTORY", "O_CLOEXEC", "pread", "pwrite", "fdatasync", "posix_f", "sched_")),
    (os, ("register_at_fork", "fork", "sysconf", "statvfs")),
    (select, ("PIPE_BUF",)),
    (signal, ("SIGKILL", "SIGHUP")),
]:
    for name in [name for name in dir(module) if name.startswith(names)]:
        delattr(module, name)

from tensorwire_service.frontends.cli import main

for line in sys.argv[2:]:
    assert main([*line.split(), "--url", sys.argv[1]]) == 0, line
"""
COMMANDS = [
    "run sum x=x.npy",
    "run sum x=x.npy --explain",
    "run plan.json x=x.npy -o out.parquet",
    "pipelines put windows plan.json",
    "run windows x=x.npy -o out.npy",
    "pipelines ls",
    "pipelines rm windows",
    "tables put windows rows.json --key id",
    "tables upsert windows rows.json",
    "tables delete-rows windows --file keys.json",
    "tables ls windows",
    "tables rm windows",
]


def test_every_command_works_on_a_server(server, tmp_path):
    np.save(tmp_path / "x.npy", [3, 1, 2])
    plan = {"steps": [{"id": "s", "op": "sort", "inputs": {"x": "x"}}], "outputs": {"out": "s"}}
    for name, document in {"plan": plan, "rows": {"id": [1, 2]}, "keys": [1]}.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(document))
    command = [sys.executable, "-W", "error::UserWarning", "-c", AS_ON_WINDOWS, server.url]
    done = subprocess.run([*command, *COMMANDS], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert np.load(tmp_path / "out.npy").tolist() == [1, 2, 3]


def test_without_a_server_the_command_asks_for_one(monkeypatch, capsys):
    monkeypatch.setattr(platform, "system", lambda: "Windows")
    assert main(["tables", "ls"]) == 1
    assert "--url" in capsys.readouterr().err
