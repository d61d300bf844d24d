"""The table store by itself, and an index whose build a test can hold up."""

import threading
from contextlib import closing
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np

from tensorwire._core.upload.choosing import Choices
from tensorwire._core.values import ColumnName, as_value
from tensorwire_service import Embedded
from tensorwire_service.formats.contents import Contents, Entry
from tensorwire_service.ops.framework.stored import IndexKind
from tensorwire_service.resources.context import ExecContext
from tensorwire_service.resources.limits import Limits
from tensorwire_service.resources.pool import Pool
from tensorwire_service.runtime.service import Service
from tensorwire_service.store.conditions import ALWAYS
from tensorwire_service.store.fs.folder import DataFolder
from tensorwire_service.store.tables import Snapshot, TableStore


def open_store(root, **options):
    return closing(TableStore(DataFolder(root), **options))


def embedded_with(root, memory_pool):
    """Its store reserves memory as a server's does."""
    with patch(
        "tensorwire_service.frontends.embedded.Service", partial(Service, memory_pool=memory_pool)
    ):
        return Embedded(root, threads=1)


def private_bytes(folder):
    """Of this process's mappings of the folder's files."""
    total, is_ours = 0, False
    for line in Path("/proc/self/smaps").read_text().splitlines():
        if not line.split()[0].endswith(":"):
            is_ours = str(folder) in line
        elif is_ours and line.startswith("Anonymous:"):
            total += 1024 * int(line.split()[1])
    return total


def new_context(time_slice=None, **limits):
    return ExecContext(Pool(1), Limits(**limits), time_slice=time_slice)


def put(store, name, data):
    """Gives the version."""
    columns = data if isinstance(data, dict) else {"data": data}
    contents = Contents({key: Entry.of(as_value(value)) for key, value in columns.items()})
    return store.put(name, contents, Choices(), ALWAYS, new_context())["version"]


def open_column(store, table, name=None, ctx=None):
    return Snapshot(store, ctx or new_context()).column(ColumnName(table, name))


def staged_files(root):
    return list(root.glob("staging/*"))


class Doubling:
    def __init__(self, is_held=False, failure=None, name="twice-1"):
        self.kind = IndexKind(name, len, self._layout, self._fill, None, lambda *_: False)
        self.failure = failure
        self.builds = 0
        self.has_started, self.may_go_on = threading.Event(), threading.Event()
        if not is_held:
            self.may_go_on.set()

    def _layout(self, x, capacity):
        return {"twice": (x.shape, x.dtype)}

    def _fill(self, ctx, x, arrays):
        self.builds += 1
        self.has_started.set()
        while not self.may_go_on.wait(0.005):
            ctx.deadline.check()
        if self.failure:
            raise self.failure
        np.multiply(x, 2, out=arrays["twice"])
