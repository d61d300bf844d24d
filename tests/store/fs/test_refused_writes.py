"""The SDK sends a refused write again, so a refusal must leave everything as it was."""

import errno
import io
import os
import threading
from itertools import count

import pytest

from tensorwire import UnavailableError

PLAN = {"steps": [{"id": "s", "op": "sum", "inputs": {"x": "x"}}], "outputs": {"out": "s"}}
WRITES = {
    "create": lambda tw: tw.tables.put("new", {"x": [1]}),
    "replace": lambda tw: tw.tables.put("t", {"id": [3], "x": [3]}),
    "upsert": lambda tw: tw.tables.upsert("t", {"id": [3], "x": [3]}),
    "delete_rows": lambda tw: tw.tables.delete_rows("t", [1]),
    "delete": lambda tw: tw.tables.delete("t"),
    "put pipeline": lambda tw: tw.pipelines.put("new", PLAN),
    "delete pipeline": lambda tw: tw.pipelines.delete("p"),
}


def run_out_of_descriptors(patch, after):
    opened, thread = count(), threading.current_thread()

    def limited(call):
        def attempt(*arguments, **options):
            if threading.current_thread() is thread and next(opened) >= after:
                raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
            return call(*arguments, **options)

        return attempt

    for module, name in [(os, "open"), (os, "scandir"), (os, "listdir"), (io, "open")]:
        patch.setattr(module, name, limited(getattr(module, name)))


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_write_that_is_refused_has_changed_nothing(local, monkeypatch, write):
    def state():
        return [(t.name, t.version) for t in local.tables.list()], local.pipelines.list()

    local.tables.put("t", {"id": [1, 2], "x": [1, 2]}, key="id")
    local.pipelines.put("p", PLAN)
    before = state()
    for allowed in range(200):
        try:
            with monkeypatch.context() as patch:
                run_out_of_descriptors(patch, allowed)
                write(local)
            break
        except UnavailableError:
            assert state() == before, f"after {allowed} files"
    assert allowed
    assert state() != before
