"""Reads a local file with the same readers as a request."""

import os
import stat
from pathlib import Path

from tensorwire._core.errors import about

from .. import formats
from ..formats.contents import Contents
from ..resources.budget import Budget
from ..store.version import mapped


def read_file(path: Path, budget: Budget) -> Contents:
    with path.open("rb") as file, about(str(path)):
        can_map = stat.S_ISREG(os.fstat(file.fileno()).st_mode)
        data = mapped(file) if can_map else memoryview(file.read())
        return formats.read(formats.detect(data), data, budget)
