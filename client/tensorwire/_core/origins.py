"""Which line of the caller's code made a step."""

import linecache
import sys
from pathlib import Path
from typing import NamedTuple

_OWN_PACKAGES = frozenset(("tensorwire", "tensorwire_service"))
_LONGEST_CODE = 120


class Origin(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        code = linecache.getline(self.file, self.line).strip()[:_LONGEST_CODE]
        return f"{self.file}:{self.line}{code and ': '}{code}"

    @property
    def brief(self) -> str:
        return f"{Path(self.file).name}:{self.line}"


def caller() -> Origin:
    """Give the innermost line outside tensorwire. Its file is read only when it is shown."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in _OWN_PACKAGES:
        frame = frame.f_back
    return Origin(frame.f_code.co_filename, frame.f_lineno)
