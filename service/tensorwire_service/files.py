"""Reads a local file with the same readers as a request."""

import os
import stat
from pathlib import Path

from tensorwire import _formats
from tensorwire._budget import Budget
from tensorwire._errors import about
from tensorwire._formats.contents import Contents

from .store.version import mapped


def read_file(path: Path, budget: Budget) -> Contents:
    with path.open("rb") as file, about(str(path)):
        can_map = stat.S_ISREG(os.fstat(file.fileno()).st_mode)
        data = mapped(file) if can_map else memoryview(file.read())
        return _formats.read(_formats.detect(data), data, budget)
